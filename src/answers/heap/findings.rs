//! The answer's rows and its text.

use std::cmp::Reverse;

use super::ledger::{Memory, Site};
use crate::model::Pid;
use crate::output::{Answer, Append, Cells, Page};

/// In text. The rows have them all.
const LISTED: usize = 10;
const LISTED_AS_TOUCHED: usize = 5;
const LISTED_AS_GROWN: usize = 3;

/// What is left at the end.
pub struct Left {
    pub sites: Vec<(Pid, Site)>,
    pub is_sampled: bool,
    /// How many have ended, where they were asked for.
    pub intervals: Option<u64>,
}

/// The sites that have passed their peak in one interval, each with how far.
pub struct Grown<'a> {
    pub sites: Vec<(Pid, &'a Site, u64)>,
    pub interval: u64,
}

impl Left {
    pub fn sort(&mut self) {
        // A cache that has filled once is no leak.
        tiny_sort::stable::sort_by_key(&mut self.sites, |(pid, site)| {
            (site.memory == Memory::Touched, Reverse((site.rises, site.bytes, site.blocks)), *pid)
        });
    }

    fn is_estimated(&self, site: &Site) -> bool {
        site.memory == Memory::Touched || (self.is_sampled && site.memory == Memory::Blocks)
    }

    fn write_site(&self, page: &mut Page<'_>, (pid, site): &(Pid, Site)) {
        page.text(if self.is_estimated(site) { "\nabout " } else { "\n" });
        page.format(format_args!("{} bytes ", site.bytes));
        match site.memory {
            Memory::Touched => page.text("first touched by "),
            memory => {
                page.text("in ");
                let [one, many] = if memory == Memory::Blocks {
                    ["block of ", "blocks of "]
                } else {
                    ["mapping of ", "mappings of "]
                };
                page.count(site.blocks as usize, one, many);
            }
        }
        page.thread(site.comm, pid.0);
        if let Some(intervals @ 1..) = self.intervals {
            page.format(format_args!(", which grew in {} of {intervals} intervals", site.rises));
        }
        page.text(":\n");
        page.stack(site.stack.as_ref());
    }
}

fn row<'a>(kind: &'a str, pid: Pid, site: &'a Site) -> Cells<'a> {
    Cells::row(kind)
        .with_thread(pid, Some(pid.main_thread()), &site.comm)
        .with("bytes", site.bytes)
        .with("blocks", (site.memory != Memory::Touched).then_some(site.blocks))
        .with("mapped", site.memory == Memory::Mappings)
}

impl Answer for Left {
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>)) {
        for (pid, site) in &self.sites {
            each(
                row(
                    if site.memory == Memory::Touched { "touched" } else { "allocation" },
                    *pid,
                    site,
                )
                .with("estimated", self.is_estimated(site))
                .with_any("grew", self.intervals.map(|_| site.rises))
                .with("stack", site.stack.as_ref()),
            );
        }
    }

    fn write_text(&self, page: &mut Page<'_>) {
        let (kept, touched) = self
            .sites
            .split_at(self.sites.partition_point(|(_, site)| site.memory != Memory::Touched));
        let (listed, as_touched) = (page.listed(LISTED), page.listed(LISTED_AS_TOUCHED));
        for site in kept.iter().take(listed).chain(touched.iter().take(as_touched)) {
            self.write_site(page, site);
        }
        let bytes = kept.iter().fold(0_u64, |sum, (_, site)| sum.saturating_add(site.bytes));
        page.text(if self.is_sampled { "\nabout " } else { "\n" });
        page.format(format_args!("{bytes} bytes not freed, from "));
        page.count(kept.len(), "stack", "stacks");
        page.text(if kept.len() > listed { ", which --format json lists\n" } else { "\n" });
    }
}

impl Answer for Grown<'_> {
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>)) {
        for &(pid, site, rise) in &self.sites {
            let row =
                row("growth", pid, site).with("interval", self.interval).with("grown_bytes", rise);
            each(row.with("grew", site.rises).with("stack", site.stack.as_ref()));
        }
    }

    fn write_text(&self, page: &mut Page<'_>) {
        page.format(format_args!("interval {}:", self.interval));
        page.text(if self.sites.is_empty() { " nothing has grown\n" } else { "\n" });
        for &(pid, site, rise) in self.sites.iter().take(page.listed(LISTED_AS_GROWN)) {
            let verb = if site.memory == Memory::Touched { "touched" } else { "kept" };
            page.format(format_args!("{rise:>12} more bytes {verb}, {} in all, by ", site.bytes));
            page.thread(site.comm, pid.0);
            if let Some(stack) = &site.stack {
                page.push(b' ');
                page.site(stack);
            }
            page.push(b'\n');
        }
    }
}
