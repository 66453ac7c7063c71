//! From records, and the changes that they make in the model, to events: decodes them, pairs each
//! probe's return with its call, and filters.
//!
//! Depends on `abi`, `decode`, `error`, `fetch`, `model`, `probe`, `spec` and `system`.

mod calls;
mod exec_halves;
mod explained_only;
mod filter;
mod frames;
mod hits;
mod inner;
mod last;
mod occurrence;
mod operations;
mod pids;
mod repeats;
mod samples;
mod self_time;
mod slow_calls;
#[cfg(test)]
mod tests;
mod trapped;
mod unknowns;

pub use filter::{Criteria, Filter, Subset};
pub use last::{MOST_LAST, Trigger};
pub use repeats::Repeats;

use crate::abi;
use crate::decode::syscall;
use crate::model::{
    Abi, Body, CallEntry, Comm, Event, Kind, Notice, Pid, Record, Slots, Timestamp, Wants,
};
use crate::probe::Plan;
use crate::spec::{CallGraph, CallSelection, CallSet, SignalSelection};
use crate::system::{CallEnd, Change, Copied, System};

pub struct Settings<'a> {
    pub wants: Wants,
    pub calls: &'a CallSelection,
    pub probes: &'a Plan,
    pub signals: SignalSelection,
    pub decoding: syscall::Options,
    pub subjects: syscall::SubjectFilter,
    /// A tracepoint is shared with other tools, so it cannot be filtered for us in the kernel.
    pub excluded: Vec<Pid>,
    pub presentation: Presentation<'a>,
}

/// What the way of showing events needs to be told.
#[derive(Clone, Copy, Default)]
pub struct Presentation<'a> {
    pub reports_stops: bool,
    pub splits_overtaken_calls: bool,
    /// A call that seccomp trapped keeps the result that its register held, as in strace.
    pub keeps_trapped_results: bool,
    pub needs_numbers: bool,
    /// Decides for x32's calls, which the selection has no places for.
    pub traced: Option<&'a CallSet>,
    /// More calls are captured than are selected.
    pub hides_unselected: bool,
}

/// The stage after this one.
pub trait Sink {
    fn event(&mut self, event: Event);

    /// An event of a probe or a sample, as soon as `record` has led to it. For a probe of our own,
    /// `copied` are the slots that it was made from.
    fn hit(
        &mut self,
        _event: &Event,
        _record: &Record<'_>,
        _copied: Slots<'_>,
        _system: &System<'_>,
    ) {
    }
}

pub struct Timeline<'a> {
    settings: &'a Settings<'a>,
    calls: calls::Calls<'a>,
    operations: operations::Operations<'a>,
    hits: hits::Hits<'a>,
    samples: samples::Samples<'a>,
    queue: trapped::Queue,
}

impl<'a> Timeline<'a> {
    pub fn new(settings: &'a Settings<'a>) -> Self {
        Self {
            settings,
            calls: calls::Calls::new(settings),
            operations: operations::Operations::new(settings),
            hits: hits::Hits::new(settings),
            samples: samples::Samples::new(settings),
            queue: trapped::Queue::default(),
        }
    }

    /// How many shown calls are around the one that the thread has just entered.
    pub fn depth(&self, tid: crate::model::Tid) -> usize {
        self.hits.depth(tid)
    }

    /// Comes before the model takes the record in.
    #[inline]
    pub fn prepare(&mut self, record: &Record<'_>, system: &System<'_>, sink: &mut impl Sink) {
        if self.settings.presentation.splits_overtaken_calls
            && let Some(event) = self.calls.overtaken_by(record.tid, system)
        {
            self.queue.push(event, system, sink);
        }
        if let Body::CallEntry(entry) = &record.body {
            for notice in self.hits.move_to(record, entry) {
                sink.hit(&notice, record, Slots::default(), system);
                self.queue.push(notice, system, sink);
            }
        }
    }

    #[inline]
    pub fn change(
        &mut self,
        record: &Record<'_>,
        change: &Change<'_>,
        system: &System<'_>,
        sink: &mut impl Sink,
    ) {
        if !self.settings.wants.contains(Wants::EVENTS) {
            return;
        }
        let presentation = &self.settings.presentation;
        let made = match *change {
            Change::Entered(call) => {
                return self.calls.enter(call, self.hits.depth(call.tid), system);
            }
            Change::Ended(call, end) => {
                let Some(event) = self.calls.end(call, end, system) else { return };
                if matches!(end, CallEnd::Returned { may_be_trapped: true, .. })
                    && !presentation.keeps_trapped_results
                {
                    return self.queue.push_in_doubt(event, record.time, system);
                }
                Some(event)
            }
            Change::Settled { call, was_trapped } => {
                if let Some(event) = self.queue.settle(call.tid)
                    && was_trapped
                {
                    self.calls.correct_as_trapped(event, call, system);
                }
                return self.queue.release(Timestamp(0), sink);
            }
            Change::Submitted(operation) => return self.operations.submit(operation, system),
            Change::Completed(operation, end) => self.operations.complete(operation, end, system),
            Change::Forked { .. } => self.notice(record, Notice::Attached, system),
            Change::Executed { former_tid, former_comm } => {
                self.calls.renumber(former_tid, record.tid);
                let notice = Kind::Notice(Notice::Renumbered { to: record.tid });
                (former_tid != record.tid && presentation.reports_stops)
                    .then(|| Event { tid: former_tid, ..event(record, former_comm, notice) })
            }
            Change::ThreadEnded { tid, comm, ending } => {
                Some(Event { tid, ..event(record, comm, Kind::Exit(ending.clone())) })
            }
        };
        if let Some(event) = made {
            self.queue.push(event, system, sink);
        }
    }

    /// Comes after the model has taken the record in.
    #[inline]
    pub fn record(&mut self, record: &Record<'_>, system: &System<'_>, sink: &mut impl Sink) {
        let queue = &mut self.queue;
        let mut emit_hit = |event: Event, copied: Slots<'_>| {
            sink.hit(&event, record, copied, system);
            queue.push(event, system, sink);
        };
        match &record.body {
            Body::Call(_) | Body::CallEntry(_) | Body::CallExit(_) => {}
            Body::Hit(hit) => self.hits.push(record, hit, system, &mut emit_hit),
            Body::Sample(_) if self.settings.excluded.contains(&record.pid) => {}
            Body::Sample(sample) => {
                if let Some(mut event) = self.samples.event(record, sample, system) {
                    event.depth += self.hits.whole_depth(record.tid);
                    emit_hit(event, Slots::default());
                }
            }
            Body::Renamed { by_exec: true, .. } => self.hits.forget_thread(record.pid, record.tid),
            Body::Gone => {
                self.hits.forget_thread(record.pid, record.tid);
                self.hits.forget_kernel_calls(record.tid);
            }
            _ => {
                if let Some(event) = self.plain_event(record, system) {
                    self.queue.push(event, system, sink);
                }
            }
        }
    }

    /// For a record that is an event by itself.
    fn plain_event(&self, record: &Record<'_>, system: &System<'_>) -> Option<Event> {
        let settings = self.settings;
        match record.body {
            Body::LostEvents(count) => Some(event(record, Comm::default(), Kind::Lost(count))),
            Body::Signal { comm, info, copied } => {
                let number = crate::model::little_endian(info.get(..4).unwrap_or_default()) as u32;
                if !settings.signals.contains(number) {
                    return None;
                }
                let mut info = syscall::signal_fields(info, Abi::Native);
                if settings.presentation.needs_numbers {
                    syscall::add_numbers(&mut info);
                }
                let stack =
                    |graph| system.stack(record.pid, record.time, Copied::Signal(copied), graph);
                let kind = Kind::Signal { name: abi::signal::name_or_number(number), info };
                Some(Event {
                    stack: self.stack_of_signal(number).and_then(stack),
                    ..event(record, comm, kind)
                })
            }
            Body::Exchange { comm, exchange, copied } => {
                let graph =
                    settings.calls.requests.as_ref()?.call_graph.filter(|_| copied.has_stack());
                let time = Timestamp(record.time.0.saturating_sub(exchange.age));
                let stack = graph.and_then(|graph| {
                    system.stack(record.pid, time, Copied::Signal(copied), graph)
                });
                let kind = Kind::Request(Box::new(exchange.clone()));
                Some(Event {
                    time,
                    stack,
                    depth: exchange.parent.is_some().into(),
                    ..event(record, comm, kind)
                })
            }
            Body::Counted { number, errno, durations } => {
                self.calls.counted(CallEntry::bare(Abi::Native, number, [0; 6]), errno, durations)
            }
            Body::Stopped(signal) if settings.signals.contains(signal) => self.notice(
                record,
                Notice::Stopped { signal: abi::signal::name_or_number(signal) },
                system,
            ),
            Body::LastCall(number) => self.notice(record, Notice::LastCall(number), system),
            Body::Located(address) => self.notice(record, Notice::Located(address), system),
            Body::Detached => self.notice(record, Notice::Detached, system),
            Body::Suspension(suspension) => {
                let notice = Kind::Notice(Notice::Suspension(suspension));
                Some(event(record, system.mappings.comm(record.tid), notice))
            }
            _ => None,
        }
    }

    /// An answer takes the stacks of signals for the sake of crashes. Those of signals that are ignored
    /// by default are shown only beside the stacks of calls.
    fn stack_of_signal(&self, number: u32) -> Option<CallGraph> {
        let calls = self.settings.calls;
        let graph = calls.signal_stack()?;
        let has_plain_calls = || {
            calls.iter().next().is_some() && calls.iter().all(|(.., it)| it.call_graph.is_none())
        };
        if abi::signal::IGNORED_BY_DEFAULT.contains(&(number as i32)) && has_plain_calls() {
            return None;
        }
        Some(graph)
    }

    fn notice(&self, record: &Record<'_>, notice: Notice, system: &System<'_>) -> Option<Event> {
        let is_wanted = self.settings.presentation.reports_stops;
        is_wanted.then(|| event(record, system.comm(record.tid), Kind::Notice(notice)))
    }

    /// Every record before `now` has been pushed.
    pub fn advance(&mut self, now: Timestamp, system: &System<'_>, sink: &mut impl Sink) {
        self.queue.release(now, sink);
        if self.settings.wants.contains(Wants::EVENTS) {
            for event in self.calls.blocked(now, system) {
                self.queue.push(event, system, sink);
            }
        }
    }

    /// Returns any warning.
    pub fn finish(&mut self, sink: &mut impl Sink) -> Option<String> {
        self.queue.release(Timestamp(u64::MAX), sink);
        let count = self.calls.without_room + self.hits.without_room;
        (count > 0).then(|| format!("{count} events had more data than one record has room for; what is missing is marked, and a smaller -s lets more of it in"))
    }
}

fn event(record: &Record<'_>, comm: Comm, kind: Kind) -> Event {
    let &Record { time, cpu, pid, tid, .. } = record;
    Event { time, cpu, pid, tid, comm, kind, depth: 0, stack: None }
}
