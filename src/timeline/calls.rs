//! Pairs each system call's entry with its exit, and reports how threads end.

use rustc_hash::FxHashMap;

use super::{Settings, event, stacks, trapped};
use crate::abi::{self, errno};
use crate::decode::syscall::{self, Invocation};
use crate::model::{
    Body, CallEntry, CallExit, Comm, Death, Ending, Event, Field, Kind, Notice, Outcome, Pid,
    Record, SlotKind, Slots, Stack, StackEnd, Tid, Timestamp, Value, WholeCall, little_endian,
};
use crate::process::Processes;
use crate::unwind::Origin;

/// A call is shown as unfinished after this long.
const BLOCKED_AFTER_NS: u64 = 150_000_000;
const SCAN_INTERVAL_NS: u64 = 20_000_000;

#[derive(Default)]
struct Thread {
    call: Option<Pending>,
    /// The bytes copied at the entry of `call`. The buffer is kept for the next.
    copied: Vec<u8>,
    /// The call that `restart_syscall` would resume.
    interrupted: Option<&'static str>,
    /// The last call that looked trapped. Its bytes are in `copied` until the next call.
    doubted: Option<CallEntry<'static>>,
    comm: Comm,
}

struct Pending {
    time: Timestamp,
    cpu: u32,
    pid: Pid,
    /// Without its copied bytes.
    entry: CallEntry<'static>,
    depth: usize,
    stack: Option<Stack>,
    announced: bool,
}

pub struct Calls<'a> {
    settings: &'a Settings<'a>,
    threads: FxHashMap<Tid, Thread>,
    /// First threads that ended before the others. Theirs is the process's status, known last.
    ended_leaders: FxHashMap<Pid, Death>,
    /// A call from before this time may have lost its exit.
    last_loss: Timestamp,
    last_scan: Timestamp,
    /// The thread that entered a call last.
    latest: Option<Tid>,
    /// How many calls left something out for want of room.
    pub without_room: u64,
}

impl<'a> Calls<'a> {
    pub fn new(settings: &'a Settings<'a>) -> Self {
        let (threads, ended_leaders, last_loss, last_scan) = Default::default();
        Self {
            settings,
            threads,
            ended_leaders,
            last_loss,
            last_scan,
            latest: None,
            without_room: 0,
        }
    }

    pub fn enter(
        &mut self,
        record: &Record<'_>,
        entry: &CallEntry<'_>,
        depth: usize,
        processes: &Processes,
    ) {
        let thread = self.threads.entry(record.tid).or_default();
        // What was read while it was blocked is nearer to what the call was given.
        if entry.entered_earlier
            && thread.call.as_ref().is_some_and(|call| call.entry.entered_earlier)
        {
            return;
        }
        let stack = stack_of(self.settings, record, entry, processes);
        (self.latest, thread.comm) = (Some(record.tid), entry.comm);
        thread.copied.clear();
        thread.copied.extend_from_slice(entry.copied.0);
        let entry = CallEntry { copied: Slots::default(), ..*entry };
        thread.call = Some(Pending {
            time: record.time,
            cpu: record.cpu,
            pid: record.pid,
            entry,
            depth,
            stack,
            announced: false,
        });
    }

    pub fn leave(
        &mut self,
        record: &Record<'_>,
        exit: &CallExit<'_>,
        emit: &mut impl FnMut(Event),
    ) {
        let Some(thread) = self.threads.get_mut(&record.tid) else { return };
        let Some(call) = thread.call.take() else { return };
        self.without_room +=
            u64::from(Slots(&thread.copied).lacked_room() || exit.copied.lacked_room());
        let name = || abi::lookup(call.entry.abi, call.entry.number).map(|call| call.name);
        let interrupted =
            (errno::of_result(exit.result) == Some(errno::RESTART_BLOCK)).then(name).flatten();
        if trapped::looks_trapped(&call.entry, exit.result) {
            thread.doubted = Some(call.entry);
        }
        let duration = (!call.entry.entered_earlier && !exit.killed)
            .then(|| record.time.nanos_since(call.time));
        if let Some(mut decoded) = decode(self.settings, thread, &call, Some(*exit)) {
            decoded.duration = duration;
            emit(call.into_event(record.tid, Kind::Syscall(decoded)));
        }
        thread.interrupted =
            interrupted.filter(|&name| name != "restart_syscall").or(thread.interrupted);
    }

    /// For a call that `is_ordinary`, in a trace that has no probes for it to be nested in.
    #[inline]
    pub fn complete(
        &mut self,
        record: &Record<'_>,
        call: &WholeCall<'_>,
        emit: &mut impl FnMut(Event),
    ) {
        let thread = self.threads.entry(record.tid).or_default();
        thread.comm = call.entry.comm;
        // The exit of any earlier one has been lost.
        if thread.call.is_some() {
            thread.call = None;
        }
        self.without_room += u64::from(call.exit.copied.lacked_room());
        let decoded = decode_entry(self.settings, call.entry, Some(call.exit), thread.interrupted);
        if let Some(mut decoded) = decoded {
            decoded.duration = Some(record.time.nanos_since(call.entered));
            emit(Event {
                time: call.entered,
                ..event(record, call.entry.comm, Kind::Syscall(decoded))
            });
        }
    }

    /// Whether the record ends a call with what a trapped one has as its result.
    pub fn may_end_trapped(&self, record: &Record<'_>) -> bool {
        let Body::CallExit(exit) = &record.body else { return false };
        let call = self.threads.get(&record.tid).and_then(|thread| thread.call.as_ref());
        !self.settings.presentation.keeps_trapped_results
            && call.is_some_and(|call| trapped::looks_trapped(&call.entry, exit.result))
    }

    /// `next` is the record that follows the call in its thread.
    pub fn correct_if_trapped(&self, event: &mut Event, next: &Record<'_>) {
        let Kind::Syscall(call) = &mut event.kind else { return };
        if trapped::confirms(next, call.notes.number)
            && let Some(thread) = self.threads.get(&event.tid)
            && let Some(entry) = thread.doubted
        {
            let entry = CallEntry { copied: Slots(&thread.copied), ..entry };
            let invocation = Invocation { entry, exit: None, interrupted: None };
            let style = self.settings.calls.get(entry.abi, entry.number).map(|config| config.style);
            let unmade = syscall::decode_in_style(
                &invocation,
                self.settings.decoding,
                style.unwrap_or_default(),
            );
            (call.args, call.inputs, call.duration) = (unmade.args, unmade.inputs, None);
            (call.outcome, call.notes.is_trapped) = (Outcome::NeverReturned, true);
        }
    }

    pub fn comm(&self, tid: Tid) -> Comm {
        self.threads.get(&tid).map(|thread| thread.comm).unwrap_or_default()
    }

    /// The thread runs on untraced.
    pub fn detach(&mut self, tid: Tid, emit: &mut impl FnMut(Event)) {
        if let Some(thread) = self.threads.remove(&tid) {
            self.cut_short(tid, thread, Outcome::Pending, emit);
        }
    }

    /// Announces the call that was entered last, if `record` is of another thread.
    pub fn announce_overtaken(&mut self, record: &Record<'_>, emit: &mut impl FnMut(Event)) {
        if let Some(tid) = self.latest.take_if(|tid| *tid != record.tid) {
            self.announce(tid, emit);
        }
    }

    pub fn exec(
        &mut self,
        record: &Record<'_>,
        comm: Comm,
        former_tid: Tid,
        emit: &mut impl FnMut(Event),
    ) {
        if former_tid != record.tid {
            let thread = self.threads.remove(&former_tid).unwrap_or_default();
            if self.settings.presentation.reports_stops {
                let notice = Kind::Notice(Notice::Renumbered { to: record.tid });
                emit(Event { tid: former_tid, ..event(record, thread.comm, notice) });
            }
            self.threads.insert(record.tid, thread);
            let leader = self.ended_leaders.remove(&record.pid).map_or(comm, |death| death.comm);
            emit(event(record, leader, Kind::Exit(Ending::Superseded { by: former_tid })));
        }
        if let Some(call) =
            self.threads.get_mut(&record.tid).and_then(|thread| thread.call.as_mut())
        {
            // strace starts the call's line before the name changes.
            if !self.settings.presentation.splits_overtaken_calls {
                call.entry.comm = comm;
            }
        }
    }

    pub fn end_thread(&mut self, record: &Record<'_>, death: &Death, emit: &mut impl FnMut(Event)) {
        if let Some(thread) = self.threads.remove(&record.tid).filter(|_| death.in_call) {
            self.cut_short(record.tid, thread, Outcome::NeverReturned, emit);
        }
        let status = death.process_status.unwrap_or(death.status);
        let is_leader = record.tid == record.pid.main_thread();
        if is_leader && !death.last_thread {
            self.ended_leaders.insert(record.pid, *death);
            return;
        }
        emit(event(record, death.comm, Kind::Exit(syscall::ending(status))));
        if let Some(leader) =
            death.last_thread.then(|| self.ended_leaders.remove(&record.pid)).flatten()
        {
            let status = death.process_status.unwrap_or(leader.status);
            emit(Event {
                tid: record.pid.main_thread(),
                ..event(record, leader.comm, Kind::Exit(syscall::ending(status)))
            });
        }
    }

    pub fn note_loss(&mut self, time: Timestamp) {
        self.last_loss = time;
    }

    pub fn announce_blocked(&mut self, now: Timestamp, emit: &mut impl FnMut(Event)) {
        if now.nanos_since(self.last_scan) < SCAN_INTERVAL_NS {
            return;
        }
        self.last_scan = now;
        let is_due = |call: &Pending| {
            let waited =
                call.entry.entered_earlier || now.nanos_since(call.time) >= BLOCKED_AFTER_NS;
            waited && !call.announced && call.time > self.last_loss
        };
        let mut due: Vec<_> = self
            .threads
            .iter()
            .filter_map(|(tid, thread)| {
                Some((thread.call.as_ref().filter(|call| is_due(call))?.time, *tid))
            })
            .collect();
        due.sort();
        due.into_iter().for_each(|(_, tid)| self.announce(tid, emit));
    }

    fn announce(&mut self, tid: Tid, emit: &mut impl FnMut(Event)) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let Some(mut call) = thread.call.take_if(|call| !call.announced) else { return };
        if let Some(decoded) = decode(self.settings, thread, &call, None) {
            emit(
                Pending { stack: call.stack.clone(), ..call }
                    .into_event(tid, Kind::Unfinished(decoded)),
            );
        }
        call.announced = true;
        thread.call = Some(call);
    }

    pub fn finish(&mut self, emit: &mut impl FnMut(Event)) {
        let mut threads: Vec<_> = self.threads.drain().collect();
        threads.sort_by_key(|(tid, _)| *tid);
        for (tid, thread) in threads {
            if thread.call.as_ref().is_some_and(|call| call.announced || call.time > self.last_loss)
            {
                self.cut_short(tid, thread, Outcome::Pending, emit);
            }
        }
    }

    fn cut_short(
        &self,
        tid: Tid,
        mut thread: Thread,
        outcome: Outcome,
        emit: &mut impl FnMut(Event),
    ) {
        let Some(call) = thread.call.take() else { return };
        if let Some(mut decoded) = decode(self.settings, &thread, &call, None) {
            decoded.outcome = outcome;
            emit(call.into_event(tid, Kind::Syscall(decoded)));
        }
    }
}

impl Pending {
    fn into_event(self, tid: Tid, kind: Kind) -> Event {
        Event {
            time: self.time,
            cpu: self.cpu,
            pid: self.pid,
            tid,
            comm: self.entry.comm,
            kind,
            depth: self.depth,
            stack: self.stack,
        }
    }
}

/// Whether it has simply returned, so that nothing of it need be remembered.
pub fn is_ordinary(WholeCall { entry, exit, .. }: &WholeCall<'_>) -> bool {
    entry.number < abi::NUMBERS
        && !exit.killed
        && errno::of_result(exit.result) != Some(errno::RESTART_BLOCK)
        && !trapped::looks_trapped(entry, exit.result)
}

/// None for a call that a filter hides.
fn decode(
    settings: &Settings<'_>,
    thread: &Thread,
    call: &Pending,
    exit: Option<CallExit<'_>>,
) -> Option<crate::model::Syscall> {
    let entry = CallEntry { copied: Slots(&thread.copied), ..call.entry };
    let decoded = decode_entry(settings, entry, exit, thread.interrupted)?;
    Some(crate::model::Syscall { announced: call.announced, ..decoded })
}

#[inline]
pub(super) fn decode_entry(
    settings: &Settings<'_>,
    entry: CallEntry<'_>,
    exit: Option<CallExit<'_>>,
    interrupted: Option<&'static str>,
) -> Option<crate::model::Syscall> {
    let invocation = Invocation { entry, exit, interrupted };
    let is_hidden_x32 = |traced: &crate::spec::CallSet| {
        abi::x32::call(entry.abi, entry.number).is_some()
            && !traced.contains(entry.abi, entry.number)
    };
    if !settings.subjects.passes(&invocation)
        || settings.presentation.traced.is_some_and(is_hidden_x32)
    {
        return None;
    }
    let config = settings.calls.get(entry.abi, entry.number);
    if config.is_none() && settings.presentation.hides_unselected {
        return None;
    }
    let style = config.map(|config| config.style).unwrap_or_default();
    let mut decoded = syscall::decode_in_style(&invocation, settings.decoding, style);
    let Some(config) = config else { return Some(decoded) };
    if let Some(filter) = &config.filter {
        let result = exit.map(|exit| {
            Field::new("ret", Value::Int(errno::of_result(exit.result).map_or(exit.result, |_| -1)))
        });
        filter
            .holds(&decoded.args.iter().cloned().chain(result).collect::<Vec<_>>())
            .filter(|&holds| holds)?;
    }
    if let Some(name) = &config.name {
        decoded.name = name.clone().into();
    }
    Some(decoded)
}

/// None before a launched target's exec, when the stack is still that of rtrace.
pub fn stack_of(
    settings: &Settings<'_>,
    record: &Record<'_>,
    entry: &CallEntry<'_>,
    processes: &Processes,
) -> Option<Stack> {
    let graph = settings.calls.get(entry.abi, entry.number)?.call_graph?;
    stack_with(settings, record, entry, processes, graph)
}

pub fn stack_with(
    settings: &Settings<'_>,
    record: &Record<'_>,
    entry: &CallEntry<'_>,
    processes: &Processes,
    graph: crate::spec::CallGraph,
) -> Option<Stack> {
    let (space, environment) = (processes.view(record), &*settings.environment);
    let naming = stacks::Naming { space, graph, environment, copied: entry.copied };
    if let Some((end, words)) = entry.copied.of_kind(SlotKind::Chain).next() {
        let addresses: Vec<_> = words.chunks_exact(8).map(little_endian).collect();
        return Some(naming.recorded(&addresses, Origin::Syscall, StackEnd::numbered(end as u32)));
    }
    naming.of_slots(Origin::Syscall)
}
