//! The answer's rows.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::path::Path;
use super::tables::{Part, PartId, ResourceId, StackId, State, Tables, Waker, WhoId};
use super::threads::{Tally, Threads, Times};
use super::{Slow, text};
use crate::answers::Weighed;
use crate::model::{Clock, Timestamp};
use crate::output::{Answer, Cell, Cells, Page};

pub struct CriticalPath<'a> {
    /// None for that of the whole command.
    pub of: Option<&'a Slow>,
    pub length: u64,
    /// The longest first.
    pub parts: Vec<(&'a Part, u64)>,
    pub tables: &'a Tables,
    clock: Clock,
}

/// A thread's waits for one resource from one stack.
pub struct Blocked {
    pub part: Part,
    pub tally: Tally,
    /// The longest first, each with its stack.
    pub wakers: Vec<(Waker, Option<StackId>, u64)>,
}

pub struct Totals<'a> {
    /// The busiest first.
    pub threads: Vec<(WhoId, Times)>,
    /// The longest first.
    pub blocked: Vec<Blocked>,
    pub tables: &'a Tables,
}

impl<'a> CriticalPath<'a> {
    pub fn new(
        path: &Path,
        from: u64,
        to: u64,
        of: Option<&'a Slow>,
        tables: &'a Tables,
        clock: Clock,
    ) -> Self {
        let mut totals = FxHashMap::<PartId, u64>::default();
        for (start, end, part) in path.between(from, to) {
            *totals.entry(part).or_default() += end - start;
        }
        let mut totals = Vec::from_iter(totals);
        tiny_sort::stable::sort_by_key(&mut totals, |&(part, total)| (Reverse(total), part));
        let parts: Vec<_> =
            totals.into_iter().map(|(part, total)| (tables.part(part), total)).collect();
        Self { of, length: parts.iter().map(|(_, total)| total).sum(), parts, tables, clock }
    }
}

impl<'a> Totals<'a> {
    pub fn new(all: &'a Threads) -> Self {
        let mut threads = Vec::from_iter(all.times.iter().map(|(who, times)| (*who, *times)));
        tiny_sort::stable::sort_by_key(&mut threads, |(who, times)| {
            (Reverse(times.life.saturating_sub(times.blocked)), *who)
        });
        let mut waits = Vec::from_iter(&all.waits);
        tiny_sort::stable::sort_by_key(&mut waits, |(key, tally)| (Reverse(tally.total), **key));
        let without_waker = |id: PartId| Part { waker: None, ..*all.tables.part(id) };
        let mut blocked = Vec::new();
        for same in crate::answers::grouped(waits, |((part, _), _)| without_waker(*part)) {
            let mut row = Blocked {
                part: without_waker(same[0].0.0),
                tally: Tally::default(),
                wakers: Vec::new(),
            };
            for (&(part, stack), tally) in same {
                row.tally.total = row.tally.total.saturating_add(tally.total);
                row.tally.count += tally.count;
                row.wakers.push((
                    all.tables.part(part).waker.unwrap_or(Waker::Unknown),
                    stack,
                    tally.total,
                ));
            }
            blocked.push(row);
        }
        tiny_sort::stable::sort_by_key(&mut blocked, |row| Reverse(row.tally.total));
        Self { threads, blocked, tables: &all.tables }
    }

    pub fn weigh(&self, each: &mut dyn FnMut(Weighed<'_>)) {
        let tables = self.tables;
        let mut add = |part: &Part, Tally { total, count }| {
            let (who, label) = (tables.who(part.who), text::activity(part, tables));
            let (pid, tid, comm, stack) = (who.pid, who.tid, who.comm, tables.stack(part.stack));
            if total > 0 {
                each(Weighed { pid, tid, comm, label: &label, stack, count, weight: total });
            }
        };
        for &(who, times) in &self.threads {
            let queued = times.queued.saturating_sub(times.throttled);
            for (state, total) in [
                (State::Running, times.running()),
                (State::Queued, queued),
                (State::Throttled, times.throttled),
            ] {
                add(&Part::plain(who, state), Tally { total, count: 1 });
            }
        }
        self.blocked.iter().for_each(|row| add(&row.part, row.tally));
    }
}

fn with_thread<'a>(cells: Cells<'a>, who: WhoId, tables: &'a Tables) -> Cells<'a> {
    let who = tables.who(who);
    cells.with_thread(who.pid, Some(who.tid), &who.comm)
}

fn resource(id: Option<ResourceId>, tables: &Tables) -> Option<Cells<'_>> {
    let resource = tables.resource(id?);
    Some(Cells::default().with("kind", resource.kind).with("name", &resource.name[..]))
}

fn waker(waker: Waker, tables: &Tables) -> Cells<'_> {
    let kind = match waker {
        Waker::Thread(who) => {
            return with_thread(Cells::default().with("kind", "thread"), who, tables);
        }
        Waker::Interrupt => "interrupt",
        Waker::Unknown | Waker::Unseen => "unknown",
        Waker::NotYet => "none",
    };
    ["pid", "tid", "comm"]
        .into_iter()
        .fold(Cells::default().with("kind", kind), |cells, key| cells.with(key, Cell::Null))
}

impl Answer for CriticalPath<'_> {
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>)) {
        let tables = self.tables;
        for &(part, total) in &self.parts {
            let (state, resource_cells) = match part.state {
                State::Running => ("running", None),
                State::Queued => ("queued", None),
                State::Throttled => {
                    ("queued", Some(Cells::default().with("kind", "quota").with("name", "cpu")))
                }
                State::Blocked => ("blocked", resource(part.resource, tables)),
            };
            let of = self.of.map(|slow| {
                let start = Cell::Time(self.clock.shown(Timestamp(slow.start)));
                Cells::default()
                    .with("name", slow.name.as_str())
                    .with("tid", slow.who.tid)
                    .with("time_ns", start)
            });
            each(
                with_thread(Cells::row("critical"), part.who, tables)
                    .with("state", state)
                    .with("resource", resource_cells)
                    .with("total_ns", Cell::Time(total))
                    .with("waker", part.waker.map(|it| waker(it, tables)))
                    .with("holds_up", resource(part.holds_up, tables))
                    .with("of", of)
                    .with("stack", tables.stack(part.stack)),
            );
        }
    }

    fn write_text(&self, page: &mut Page<'_>) {
        text::write_path(page, self);
    }
}

impl Answer for Totals<'_> {
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>)) {
        let tables = self.tables;
        for (who, times) in &self.threads {
            each(
                with_thread(Cells::row("thread_time"), *who, tables)
                    .with("running_ns", Cell::Time(times.running()))
                    .with("queued_ns", Cell::Time(times.queued))
                    .with("blocked_ns", Cell::Time(times.blocked))
                    .with("throttled_ns", Cell::Time(times.throttled)),
            );
        }
        for Blocked { part, tally, wakers } in &self.blocked {
            let wakers = wakers.iter().map(|&(who, stack, total)| {
                waker(who, tables)
                    .with("total_ns", Cell::Time(total))
                    .with("stack", tables.stack(stack))
            });
            each(
                with_thread(Cells::row("blocked"), part.who, tables)
                    .with("resource", resource(part.resource, tables))
                    .with("total_ns", Cell::Time(tally.total))
                    .with("count", tally.count)
                    .with("wakers", Cell::from_iter(wakers))
                    .with("stack", tables.stack(part.stack)),
            );
        }
    }

    fn write_text(&self, page: &mut Page<'_>) {
        text::write_totals(page, self);
    }
}
