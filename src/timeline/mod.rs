//! From records to events: follows threads and mappings over time, and pairs each call's entry
//! with its exit.
//!
//! Depends on `model`, `abi`, `spec`, `fetch`, `probe`, `process`, `decode`, `unwind`,
//! `interpreter` and `symbols`.

mod calls;
mod filter;
mod frames;
mod hits;
mod occurrence;
mod operations;
mod pids;
mod prelude;
mod repeats;
mod samples;
mod self_time;
mod slow_calls;
mod stacks;
#[cfg(test)]
mod tests;
mod trapped;
mod unknowns;

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::process::Processes;
use calls::Calls;
pub use filter::{Criteria, Filter, Subset};
pub use prelude::{InProgress, Prelude};

use crate::abi;
use crate::decode::syscall;
use crate::model::{
    Abi, Body, CallEntry, CallExit, Comm, Event, Kind, Notice, Pid, PidDetails, Record, Sample,
    Slots, Stack, Timestamp,
};
use crate::probe::Plan;
use crate::process::AddressSpace;
use crate::spec::{CallSelection, CallSet, SignalSelection};
use crate::symbols::{Environment, Mode};

pub struct Settings<'a> {
    pub calls: &'a CallSelection,
    pub probes: &'a Plan,
    pub signals: SignalSelection,
    pub decoding: syscall::Options,
    pub subjects: &'a syscall::SubjectFilter,
    pub presentation: Presentation<'a>,
    /// A tracepoint is shared with other tools, so it cannot be filtered for us in the kernel.
    pub excluded: &'a [Pid],
    /// Whether trace events are also to be printed as their formats say.
    pub prints_formats: bool,
    /// Whether samples that are alike may come as one event, and out of order.
    pub merges_repeats: bool,
    pub environment: Rc<Environment>,
}

/// What the way of showing events needs to be told.
#[derive(Clone, Copy, Default)]
pub struct Presentation<'a> {
    pub reports_stops: bool,
    pub splits_overtaken_calls: bool,
    /// A call that seccomp trapped keeps the result that its register held, as in strace.
    pub keeps_trapped_results: bool,
    pub needs_numbers: bool,
    pub pids: PidDetails,
    /// Decides for x32's calls, which the selection has no places for.
    pub traced: Option<&'a CallSet>,
    /// More calls are captured than are selected.
    pub hides_unselected: bool,
}

/// Takes an event, and for one of our own probes the slots that it was made from.
pub trait Emit: FnMut(Event, Slots<'_>) {}

impl<F: FnMut(Event, Slots<'_>)> Emit for F {}

pub struct Timeline<'a> {
    settings: &'a Settings<'a>,
    calls: Calls<'a>,
    operations: operations::Operations<'a>,
    hits: hits::Hits<'a>,
    samples: samples::Samples<'a>,
    unwinder: stacks::Unwinder,
    processes: Processes,
    repeats: repeats::Repeats,
    lost_context: u64,
    held: trapped::Held,
    pids: Option<pids::Pids>,
}

impl<'a> Timeline<'a> {
    pub fn new(settings: &'a Settings<'a>) -> Self {
        Self {
            settings,
            calls: Calls::new(settings),
            operations: operations::Operations::new(settings),
            hits: hits::Hits::new(settings),
            samples: samples::Samples::new(settings),
            unwinder: stacks::Unwinder::new(&settings.environment),
            processes: Processes::new(&settings.environment),
            repeats: Default::default(),
            lost_context: 0,
            held: Default::default(),
            pids: pids::Pids::new(settings.presentation.pids),
        }
    }

    pub fn space(&self, pid: Pid) -> &AddressSpace {
        self.processes.space(pid)
    }

    /// The depth and the stack of a call that is stored, and not pushed.
    pub fn surroundings(
        &mut self,
        record: &Record<'_>,
        entry: &CallEntry<'_>,
    ) -> (usize, Option<Stack>) {
        self.processes.recover(record);
        let depth = self.hits.depth(record.tid, Some(entry.stack_pointer));
        (depth, calls::stack_of(self.settings, record, entry, &self.processes))
    }

    /// The stack of a call of the record's thread, for one who keeps its entry.
    pub fn stack(
        &self,
        record: &Record<'_>,
        entry: &CallEntry<'_>,
        graph: crate::spec::CallGraph,
    ) -> Option<Stack> {
        calls::stack_with(self.settings, record, entry, &self.processes, graph)
    }

    /// A call like those that the kernel has counted, with their name and their error.
    pub fn example(&self, number: u32, errno: u16) -> Option<Event> {
        let (registers, stack_pointer, comm, entered_earlier, depth, copied) = Default::default();
        let abi = Abi::Native;
        let entry = CallEntry {
            abi,
            number,
            registers,
            stack_pointer,
            comm,
            entered_earlier,
            depth,
            copied,
        };
        let exit = CallExit { result: -i64::from(errno), killed: false, copied };
        let call = calls::decode_entry(self.settings, entry, Some(exit), None)?;
        Some(Event::new(Kind::Syscall(call)))
    }

    /// Passes on the lines that JIT compilers have added to their maps, as records.
    pub fn follow_maps(&self, mut each: impl FnMut(&Record<'_>)) {
        for (&pid, jitted) in &self.processes.jitted {
            jitted.follow_map(|time, lines| {
                let (tid, body) = (pid.main_thread(), Body::JitNames(lines));
                each(&Record { time, cpu: crate::model::NO_CPU, pid, tid, body })
            });
        }
    }

    pub fn push(&mut self, record: &Record<'_>, emit: &mut impl FnMut(Event)) {
        let Body::Call(call) = &record.body else { return self.push_part(record, emit) };
        if self.held.is_empty() && self.pids.is_none() && calls::is_ordinary(call) {
            self.processes.recover(record);
            return self.calls.complete(record, call, emit);
        }
        let (time, body) = (call.entered, Body::CallEntry(call.entry));
        self.push_part(&Record { time, body, ..*record }, emit);
        self.push_part(&Record { body: Body::CallExit(call.exit), ..*record }, emit);
    }

    /// For any record but that of a whole call.
    fn push_part(&mut self, record: &Record<'_>, emit: &mut impl FnMut(Event)) {
        if !self.held.is_empty() {
            if let Some(event) = self.held.settled_by(record) {
                self.calls.correct_if_trapped(event, record);
            }
            self.held.release(record.time, emit);
        }
        self.pids.iter_mut().for_each(|pids| pids.observe(record));
        let doubt = self.calls.may_end_trapped(record).then_some(record.time);
        self.in_order(doubt, emit, |timeline, mut emit| {
            if timeline.settings.presentation.splits_overtaken_calls {
                timeline.calls.announce_overtaken(record, &mut emit);
            }
            timeline.push_keeping_slots(record, &mut |event, _| emit(event));
        });
    }

    /// Passes on the events that `make` gives, but none ahead of a call that may have been trapped.
    /// With `doubt`, the call among them is one.
    fn in_order(
        &mut self,
        doubt: Option<Timestamp>,
        emit: &mut impl FnMut(Event),
        make: impl FnOnce(&mut Self, &mut dyn FnMut(Event)),
    ) {
        if doubt.is_none() && self.held.is_empty() && self.pids.is_none() {
            return make(self, emit);
        }
        let (mut held, pids) = (std::mem::take(&mut self.held), self.pids.take());
        make(self, &mut |mut event| {
            pids.iter().for_each(|pids| pids.annotate(&mut event));
            let doubt = doubt.filter(|_| matches!(event.kind, Kind::Syscall(_)));
            if doubt.is_none() && held.is_empty() { emit(event) } else { held.push(event, doubt) }
        });
        (self.held, self.pids) = (held, pids);
    }

    fn notice(&self, record: &Record<'_>, notice: Notice, emit: &mut impl FnMut(Event)) {
        if self.settings.presentation.reports_stops {
            emit(event(record, self.calls.comm(record.tid), Kind::Notice(notice)));
        }
    }

    pub fn push_keeping_slots(&mut self, record: &Record<'_>, emit: &mut impl Emit) {
        if self.settings.merges_repeats {
            if self.repeats.must_release_before(record) {
                self.release_repeats(&mut |event| emit(event, Slots::default()));
            }
            if self.hold(record) {
                return;
            }
        }
        self.apply(record, emit);
    }

    fn hold(&mut self, record: &Record<'_>) -> bool {
        let Body::Sample(sample) = &record.body else { return false };
        let source = &self.settings.probes.sources[sample.source];
        let call_chain = source.call_graph.map_or(&[][..], |_| sample.call_chain);
        let is_copied = source.call_graph.is_some() && sample.registers.is_some();
        // The names of JIT code depend on the time.
        !is_copied
            && !self.processes.jitted.contains_key(&record.pid)
            && self.repeats.hold(
                record,
                sample,
                call_chain,
                sample.period.unwrap_or(source.sampling.count()),
            )
    }

    fn release_repeats(&mut self, emit: &mut impl FnMut(Event)) {
        std::mem::take(&mut self.repeats).release(|record| {
            if let Body::Sample(sample) = &record.body {
                self.sample(record, sample, emit);
            }
        });
    }

    fn sample(&mut self, record: &Record<'_>, sample: &Sample<'_>, emit: &mut impl FnMut(Event)) {
        if let Some(mut event) =
            self.samples.event(record, sample, (&mut self.unwinder, &self.processes))
        {
            event.depth += self.hits.whole_depth(record.tid);
            emit(event);
        }
    }

    fn apply(&mut self, record: &Record<'_>, emit_with_slots: &mut impl Emit) {
        let emit = &mut |event| emit_with_slots(event, Slots::default());
        if matches!(record.body, Body::CallEntry(_) | Body::Hit(_) | Body::Sample(_)) {
            self.processes.recover(record);
        }
        match &record.body {
            Body::CallEntry(entry) => {
                let depth = entry.depth + self.hits.depth(record.tid, Some(entry.stack_pointer));
                // A real call with an operation's number is unknown, as it is to the other ABI.
                let is_bogus = abi::uring::code_of(entry.abi, entry.number).is_some();
                let entry =
                    &CallEntry { abi: if is_bogus { Abi::Compat } else { entry.abi }, ..*entry };
                self.calls.enter(record, entry, depth, &self.processes);
            }
            Body::CallExit(exit) => self.calls.leave(record, exit, emit),
            Body::Exec { comm, former_tid } => self.calls.exec(record, *comm, *former_tid, emit),
            Body::Death(death) => self.calls.end_thread(record, death, emit),
            Body::Signal { comm, info } => {
                let number = crate::model::little_endian(info.get(..4).unwrap_or_default()) as u32;
                if self.settings.signals.contains(number) {
                    let (name, mut info) = (
                        abi::signal::name_or_number(number),
                        syscall::signal_fields(info, Abi::Native),
                    );
                    if self.settings.presentation.needs_numbers {
                        syscall::add_numbers(&mut info);
                    }
                    emit(event(record, *comm, Kind::Signal { name, info }));
                }
            }
            Body::Sample(_) if self.settings.excluded.contains(&record.pid) => {}
            Body::Sample(sample) => self.sample(record, sample, emit),
            Body::Hit(hit) => {
                self.hits.push(record, hit, (&mut self.unwinder, &self.processes), emit_with_slots)
            }
            Body::Submission(submission) => {
                self.operations.submit(record, submission, &self.processes, emit)
            }
            Body::Completion(completion) => self.operations.complete(record, completion, emit),
            Body::StrayTrap { .. }
            | Body::UnprobedCode(_)
            | Body::InnerId { .. }
            | Body::Call(_)
            | Body::Counted { .. } => {}
            Body::Stopped(signal) if !self.settings.signals.contains(*signal) => {}
            Body::Stopped(signal) => {
                let signal = abi::signal::name_or_number(*signal);
                self.notice(record, Notice::Stopped { signal }, emit)
            }
            Body::Located(address) => self.notice(record, Notice::Located(*address), emit),
            Body::Detached => {
                self.calls.detach(record.tid, emit);
                self.notice(record, Notice::Detached, emit)
            }
            Body::Forked { .. } => {
                self.processes.update(record);
                self.notice(record, Notice::Attached, emit)
            }
            Body::LostEvents(count) => {
                self.calls.note_loss(record.time);
                self.operations.note_loss(record.time);
                emit(event(record, Comm::default(), Kind::Lost(*count)));
            }
            Body::LostContext(count) => {
                self.lost_context += count;
                self.processes.note_loss(record.time);
            }
            Body::Renamed { by_exec: true, .. } | Body::Gone => {
                self.hits.forget_thread(record.pid, record.tid);
                if matches!(record.body, Body::Gone) {
                    self.hits.forget_kernel_calls(record.tid);
                }
                self.processes.update(record);
            }
            Body::Mapping(mapping) if record.pid == Pid::KERNEL => {
                self.unwinder.kernel.map(mapping)
            }
            Body::KernelCode { start, size, name } => {
                self.unwinder.kernel.name_code(*start, *size, *name)
            }
            Body::Mapping(_) | Body::JitNames(_) | Body::Renamed { .. } => {
                self.processes.update(record)
            }
        }
    }

    /// Every record before `now` has been pushed.
    pub fn advance(&mut self, now: Timestamp, emit: &mut impl FnMut(Event)) {
        self.held.release(now, emit);
        self.in_order(None, emit, |timeline, mut emit| {
            timeline.calls.announce_blocked(now, &mut emit)
        });
        if matches!(self.settings.environment.mode, Mode::Live { .. }) {
            self.processes.jitted.values().for_each(|jitted| jitted.keep_up());
        }
    }

    /// Shows the calls that are still in progress, and returns any warnings.
    pub fn finish(mut self, emit: &mut impl FnMut(Event)) -> Vec<String> {
        const SHOWN: usize = 10;
        self.held.release(Timestamp(u64::MAX), emit);
        self.release_repeats(emit);
        self.in_order(None, emit, |timeline, mut emit| timeline.calls.finish(&mut emit));
        self.operations.finish(emit);
        let count = self.lost_context;
        let lost = (count > 0).then(|| format!("{count} records of mappings and thread names were lost, so some frames have no name; ask for larger rings with -m"));
        let missed: BTreeSet<_> = self.processes.modules.missed().collect();
        let missed = missed.into_iter().take(SHOWN).map(|path| {
            format!("{} gives no names: the build that was recorded is neither there nor in the build-id cache", path.display())
        });
        let count = self.calls.without_room + self.hits.without_room;
        let full = (count > 0).then(|| format!("{count} events had more data than one record has room for; what is missing is marked, and a smaller -s lets more of it in"));
        lost.into_iter()
            .chain(full)
            .chain(missed)
            .chain(self.settings.environment.take_warnings())
            .collect()
    }
}

fn event(record: &Record<'_>, comm: Comm, kind: Kind) -> Event {
    Event {
        time: record.time,
        cpu: record.cpu,
        pid: record.pid,
        tid: record.tid,
        comm,
        ..Event::new(kind)
    }
}
