//! The descriptors that were left open, by the stack that opened them.

use std::cmp::Reverse;
use std::rc::Rc;

use anyhow::Result;

use super::{Doubt, Observer, doubt_after_loss, grouped};
use crate::output::{Answer, Append, Cells, Output, Page, Role};
use crate::system::{LeftOpen, System};

/// A program is meant to leave its standard streams open.
const FIRST_REPORTED: i32 = 3;
/// Of each group. The rows have them all.
const LISTED: usize = 5;

pub struct Leaks;

impl Observer for Leaks {
    fn finish(&mut self, system: &System<'_>, output: &mut Output) -> Result<()> {
        let Some(descriptors) = &system.descriptors else { return Ok(()) };
        let leaks = descriptors.left_open().into_iter().filter(|leak| leak.fd >= FIRST_REPORTED);
        let mut groups =
            grouped(leaks, |leak| (leak.opening.call, leak.opening.stack.as_ref().map(Rc::as_ptr)));
        tiny_sort::stable::sort_by_key(&mut groups, |group| Reverse(group.len()));
        output.answer(&Groups(groups));
        descriptors.doubts.iter().for_each(|reason| output.answer(&Doubt(reason.clone())));
        doubt_after_loss(system, output);
        Ok(())
    }
}

struct Groups(Vec<Vec<LeftOpen>>);

impl Answer for Groups {
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>)) {
        for LeftOpen { pid, comm, fd, has_ended, opening } in self.0.iter().flatten() {
            let tid = if opening.pid == *pid { opening.tid } else { pid.main_thread() };
            each(
                Cells::row("leak")
                    .with_thread(*pid, Some(tid), comm)
                    .with("fd", *fd)
                    .with("path", opening.path.as_deref())
                    .with("name", opening.call)
                    .with("opened_by", opening.pid)
                    .with("ended", *has_ended)
                    .with("stack", opening.stack.as_deref()),
            );
        }
    }

    fn write_text(&self, page: &mut Page<'_>) {
        let listed = page.listed(usize::MAX);
        for group in self.0.iter().take(listed) {
            page.push(b'\n');
            page.count(group.len(), "descriptor from ", "descriptors from ");
            page.paint(Role::Call, group[0].opening.call);
            page.text(":\n");
            group.iter().take(LISTED).for_each(|leak| write_line(page, leak));
            if group.len() > LISTED {
                page.format(format_args!("    and {} more\n", group.len() - LISTED));
            }
            page.stack(group[0].opening.stack.as_deref());
        }
        page.push(b'\n');
        page.count(self.0.iter().map(Vec::len).sum(), "descriptor", "descriptors");
        page.text(" left open");
        if self.0.len() > listed {
            page.format(format_args!(", from these and {} more stacks", self.0.len() - listed));
        }
        page.push(b'\n');
    }
}

fn write_line(page: &mut Page<'_>, leak: &LeftOpen) {
    page.text("    ");
    page.thread(leak.comm, leak.pid.0);
    page.format(format_args!(" fd {} ", leak.fd));
    page.name(leak.opening.path.as_deref().unwrap_or(b"?"));
    if leak.opening.pid != leak.pid {
        page.format(format_args!(", inherited from {}", leak.opening.pid));
    }
    page.text(if leak.has_ended { ", until it ended\n" } else { "\n" });
}
