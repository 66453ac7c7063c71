//! Where the time went: each thread's running, queued and blocked time, and the critical path.

mod findings;
mod path;
mod resources;
mod tables;
mod text;
mod threads;

use anyhow::Result;

use super::{Doubt, Observer, Weighed, Weigher, doubt_after_loss};
use crate::model::{Body, Event, Kind, Pid, Record, Stack, Switch, Tid, WakerKind, Wants};
use crate::output::Output;
use crate::system::{Change, System};
use findings::{CriticalPath, Totals};
use tables::Waker;
pub use tables::Who;
use threads::Threads;

pub const WANTS: Wants = Wants::SWITCHES.union(Wants::CHANGES).union(Wants::ENTRIES);
/// A coroutine's call can end while its thread is still noted as asleep.
const MOST_UNEXPLAINED: usize = 1024;

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Whether each timed event that is shown gets a critical path of its own.
    pub explains_events: bool,
    /// Not in a trace of the whole machine, or where only the events' paths are asked for.
    pub has_root: bool,
}

/// A call, a span or a request that has been shown.
pub struct Slow {
    name: String,
    who: Who,
    start: u64,
    end: u64,
}

/// A period in which a thread did one thing.
pub struct Period<'a> {
    pub who: Who,
    pub start: u64,
    pub end: u64,
    pub label: Vec<u8>,
    pub stack: Option<&'a Stack>,
    /// The thread that has ended it.
    pub waker: Option<Who>,
}

#[derive(Default)]
pub struct WallTime {
    options: Options,
    threads: Threads,
    /// When the first traced thread was seen.
    origin: Option<u64>,
    /// The process whose critical path is the answer, and the thread that has ended it.
    root: Option<(Pid, Tid)>,
    /// Each waits for the record of its thread's last sleep.
    unexplained: Vec<Slow>,
    lacks_wakers: bool,
}

impl WallTime {
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    /// One that keeps each period until `take_periods`.
    pub fn for_picture() -> Self {
        let mut new = Self::default();
        new.threads.stretches = Some(Vec::new());
        new
    }

    pub fn take_periods(&mut self, mut each: impl FnMut(Period<'_>)) {
        let tables = &self.threads.tables;
        for stretch in self.threads.stretches.iter_mut().flat_map(|all| all.drain(..)) {
            let part = tables.part(stretch.part);
            let waker = match part.waker {
                Some(Waker::Thread(who)) => Some(*tables.who(who)),
                _ => None,
            };
            let (who, label) = (*tables.who(part.who), text::activity(part, tables));
            each(Period {
                who,
                start: stretch.start,
                end: stretch.end,
                label,
                stack: tables.stack(part.stack),
                waker,
            });
        }
    }

    /// The first record of a traced thread whose start was not seen.
    fn meet(&mut self, who: Who, time: u64) {
        let origin = *self.origin.get_or_insert(time);
        self.root.get_or_insert((who.pid, who.pid.main_thread()));
        self.threads.add(who, origin, false);
    }

    fn switch(&mut self, record: &Record<'_>, system: &System<'_>) {
        let Body::Switch { comm, is_outsider, copied } = record.body else { return };
        let (who, time) = (Who { pid: record.pid, tid: record.tid, comm }, record.time.0);
        match self.threads.by_id.get(&record.tid) {
            Some(known) if known.pid == record.pid => self.threads.rename(who, 0),
            _ if is_outsider => {
                let woken = Switch::all(copied).find_map(|switch| match switch {
                    Switch::Resumption(resumption) => Some(resumption.woken),
                    _ => None,
                });
                self.threads.add(who, woken.filter(|&woken| woken > 0).unwrap_or(time), true);
            }
            _ => self.meet(who, time),
        }
        for switch in Switch::all(copied) {
            match switch {
                Switch::Sleep(sleep) => self.threads.sleep(record, &sleep, copied, system),
                Switch::Waking(waking) => self.threads.note_waking(
                    record,
                    (Tid(waking.tid), waking.woken),
                    copied,
                    system,
                ),
                Switch::Resumption(resumption) => {
                    self.lacks_wakers |= resumption.waker() == WakerKind::Unseen;
                    self.threads.resume(record, &resumption, copied, system);
                }
            }
        }
    }

    fn explain(&mut self, output: &mut Output, is_forced: bool) {
        let Threads { by_id, tables, .. } = &self.threads;
        self.unexplained.retain(|slow| {
            let Some(thread) = by_id.get(&slow.who.tid) else { return false };
            if thread.is_asleep_before(slow.end) && !is_forced {
                return true;
            }
            output.answer(&CriticalPath::new(
                &thread.path,
                slow.start,
                slow.end,
                Some(slow),
                tables,
                output.options.clock,
            ));
            false
        });
    }

    /// Ends the time of every thread. Returns the root's path, with its start and its end.
    pub fn close(&mut self, system: &System<'_>) -> Option<(path::Path, u64, u64)> {
        let now = system.now.0;
        let root = self.root.and_then(|(_, tid)| {
            let end = self.threads.by_id.get(&tid)?.end.unwrap_or(now);
            Some((self.threads.close(tid, now)?, self.origin?, end))
        });
        let mut others = Vec::from_iter(self.threads.by_id.keys().copied());
        tiny_sort::stable::sort(&mut others);
        for tid in others {
            self.threads.close(tid, now);
        }
        root
    }
}

impl Observer for WallTime {
    fn record(&mut self, record: &Record<'_>, _: usize, system: &System<'_>) {
        let (pid, tid, time) = (record.pid, record.tid, record.time.0);
        match &record.body {
            Body::Switch { .. } => self.switch(record, system),
            Body::CallEntry(entry) if !self.threads.by_id.contains_key(&tid) => {
                self.meet(Who { pid, tid, comm: entry.comm }, time)
            }
            &Body::Renamed { comm, by_exec: true } => {
                let who = Who { pid, tid, comm };
                if self.root.is_none() {
                    self.meet(who, time);
                }
                self.threads.rename(who, time);
                self.threads.forget_addresses(pid);
            }
            Body::Death(death) => {
                self.threads.rename(Who { pid, tid, comm: death.comm }, 0);
                self.threads.end(tid, time);
                // A first thread that has left early has not held the end up.
                let first = self.threads.by_id.get(&pid.main_thread());
                if self.root == Some((pid, tid))
                    && !death.last_thread
                    && death.process_status.is_none()
                    && first.is_some()
                {
                    self.root = Some((pid, Tid(0)));
                } else if self.root == Some((pid, Tid(0)))
                    && (death.last_thread || death.process_status.is_some())
                {
                    self.root = Some((pid, tid));
                }
            }
            _ => {}
        }
    }

    fn change(&mut self, record: &Record<'_>, change: &Change<'_>, system: &System<'_>) {
        let (pid, tid, time) = (record.pid, record.tid, record.time.0);
        match *change {
            Change::Forked { parent_tid, .. } if self.threads.by_id.contains_key(&parent_tid) => {
                let comm = system.mappings.comm(tid);
                self.threads.fork(Who { pid, tid, comm }, parent_tid, time);
            }
            Change::Executed { former_tid, .. } if former_tid != tid => {
                if let Some(thread) = self.threads.by_id.remove(&former_tid) {
                    self.threads.close(tid, time);
                    self.threads.by_id.insert(tid, thread);
                    self.threads.rename(Who { pid, tid, comm: system.comm(tid) }, time);
                }
            }
            _ => {}
        }
    }

    fn event(&mut self, event: &Event, output: &mut Output) {
        let Some(duration) = event.duration().filter(|_| self.options.explains_events) else {
            return;
        };
        // An operation of io_uring runs beside its thread.
        if matches!(event.kind, Kind::Operation(_)) {
            return;
        }
        let (who, end) =
            (Who { pid: event.pid, tid: event.tid, comm: event.comm }, event.end_time().0);
        self.unexplained.push(Slow {
            name: event.name().into(),
            who,
            start: end.saturating_sub(duration),
            end,
        });
        self.explain(output, self.unexplained.len() >= MOST_UNEXPLAINED);
    }

    fn advance(&mut self, now: crate::model::Timestamp, output: &mut Output) {
        self.explain(output, false);
        self.threads.forget_ended(now.0, self.root.map(|(_, tid)| tid));
    }

    fn finish(&mut self, system: &System<'_>, output: &mut Output) -> Result<()> {
        self.explain(output, true);
        let root = self.close(system);
        let tables = &self.threads.tables;
        if let Some((path, start, end)) = root.filter(|_| self.options.has_root) {
            output.answer(&CriticalPath::new(
                &path,
                start,
                end,
                None,
                tables,
                output.options.clock,
            ));
        }
        output.answer(&Totals::new(&self.threads));
        if self.lacks_wakers {
            output.warnings.push("who ended each wait is seen only by the kernel engine, which needs root; the time on `tracer` is rtrace's own stops, and any page faults".into());
        }
        if tables.has_overflowed {
            output.answer(&Doubt(
                "there were too many threads, resources or stacks, so some share a row".into(),
            ));
        }
        doubt_after_loss(system, output);
        Ok(())
    }
}

impl Weigher for WallTime {
    fn weigh(&mut self, system: &System<'_>, each: &mut dyn FnMut(Weighed<'_>)) {
        self.close(system);
        Totals::new(&self.threads).weigh(each);
    }
}
