//! Pairs each system call with its exit, and says how threads end.

use rustc_hash::FxHashMap;

use super::{Change, Listener, System};
use crate::abi::{self, errno};
use crate::decode::syscall::{self, Invocation};
use crate::model::{
    Body, CallEntry, CallExit, Comm, Death, Machine, Pid, Record, SlotKind, Slots, Tid, Timestamp,
    WholeCall, little_endian,
};

/// A system call, as it was entered.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub time: Timestamp,
    pub cpu: u32,
    pub pid: Pid,
    pub tid: Tid,
    /// The thread's name now, which an exec has changed since the entry.
    pub comm: Comm,
    pub entry: CallEntry<'a>,
    /// The call that `restart_syscall` would resume.
    interrupted: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum CallEnd<'a> {
    Returned {
        time: Timestamp,
        exit: CallExit<'a>,
        /// Seccomp may have trapped it. `Change::Settled` will tell.
        may_be_trapped: bool,
    },
    /// Its thread has died.
    NeverReturned,
    /// The tracing of it ended first.
    Unseen,
}

impl<'a> Call<'a> {
    fn new(record: &Record<'_>, entry: CallEntry<'a>, interrupted: Option<&'static str>) -> Self {
        let &Record { time, cpu, pid, tid, .. } = record;
        Self { time, cpu, pid, tid, comm: entry.comm, entry, interrupted }
    }

    pub fn with_copied<'b>(&self, copied: &'b [u8]) -> Call<'b> {
        Call { entry: CallEntry { copied: Slots(copied), ..self.entry }, ..*self }
    }

    #[inline]
    pub fn invocation(&self, exit: Option<CallExit<'a>>, machine: &'a Machine) -> Invocation<'a> {
        Invocation { exit, interrupted: self.interrupted, machine, ..Invocation::begun(self.entry) }
    }

    pub fn name(&self) -> &'static str {
        abi::lookup(self.entry.abi, self.entry.number).map_or("", |row| row.name)
    }

    /// None for any call but a clone.
    pub fn clone_flags(&self) -> Option<u64> {
        let first = self.entry.registers[0];
        match self.name() {
            "clone" => Some(first),
            "clone3" => {
                let mut copies = self.entry.copied.of_kind(SlotKind::Memory);
                copies.find(|(address, _)| *address == first).map(|(_, bytes)| little_endian(bytes))
            }
            _ => None,
        }
    }

    /// The kernel puts a trapped call's registers back, so its result reads as its number on x86-64
    /// and as its first argument on arm64. Only the SIGSYS that follows says that it never ran.
    fn looks_trapped(&self, result: i64) -> bool {
        if crate::arch::RESULT_REPLACES_FIRST_ARGUMENT {
            result as u64 == self.entry.registers[0]
        } else {
            result == i64::from(self.entry.number)
        }
    }

    /// `next` is the record that follows it in its thread.
    fn was_trapped(&self, next: &Record<'_>) -> bool {
        const SYS_SECCOMP: u64 = 1;
        match &next.body {
            Body::Signal { info, .. } => {
                let int = |at: usize| info.get(at..at + 4).map(little_endian);
                let trap = [libc::SIGSYS as u64, SYS_SECCOMP, self.entry.number.into()];
                [int(0), int(8), int(24)] == trap.map(Some)
            }
            Body::Death(death) => {
                !death.in_call && libc::WTERMSIG(death.status as i32) == libc::SIGSYS
            }
            _ => false,
        }
    }
}

#[derive(Default)]
struct Thread {
    comm: Comm,
    /// The call that it is in, or else its last one if that may have been trapped.
    call: Option<Call<'static>>,
    has_left_call: bool,
    /// The bytes that were copied at the entry of `call`.
    copied: Vec<u8>,
    interrupted: Option<&'static str>,
}

impl Thread {
    fn open_call(&self) -> Option<Call<'_>> {
        if self.has_left_call { None } else { Some(self.call?.with_copied(&self.copied)) }
    }
}

#[derive(Default)]
pub struct Threads {
    by_id: FxHashMap<Tid, Thread>,
    /// How many of them have left a call that may have been trapped.
    unsettled: usize,
    /// First threads that ended before the others.
    ended_leaders: FxHashMap<Pid, Death>,
    /// Changes places with a thread's buffer, so that no call allocates.
    spare: Vec<u8>,
}

impl System<'_> {
    pub fn call_of(&self, tid: Tid) -> Option<Call<'_>> {
        self.threads.by_id.get(&tid)?.open_call()
    }

    /// None unless it was captured with one.
    pub fn stack_of(&self, call: &Call<'_>) -> Option<crate::model::Stack> {
        let graph = self.settings.captured.get(call.entry.abi, call.entry.number)?.call_graph?;
        self.stack(call.pid, call.time, super::Copied::Call(call.entry.copied), graph)
    }

    /// For an answer, which `--max-stack` and `--no-native` must not change.
    pub fn uncut_stack_of(&self, call: &Call<'_>) -> Option<crate::model::Stack> {
        let graph = self.settings.captured.get(call.entry.abi, call.entry.number)?.call_graph?;
        self.uncut_stack((call.pid, call.time), super::Copied::Call(call.entry.copied), graph)
    }

    /// It has the terms of the anonymous mappings, which are allocations too.
    pub fn stack_of_allocation(
        &self,
        pid: Pid,
        time: Timestamp,
        slots: Slots<'_>,
    ) -> Option<crate::model::Stack> {
        let graph = self
            .settings
            .captured
            .get(crate::model::Abi::Native, libc::SYS_mmap as u32)?
            .call_graph?;
        self.stack(pid, time, super::Copied::Hit { slots, in_kernel: false }, graph)
    }

    /// That among the slots of a switch, if there is one.
    pub fn stack_of_switch(
        &self,
        record: &Record<'_>,
        copied: Slots<'_>,
    ) -> Option<crate::model::Stack> {
        let graph = self.settings.captured.switch_stack().filter(|_| copied.has_stack())?;
        self.stack(record.pid, record.time, super::Copied::Signal(copied), graph)
    }

    /// In no order.
    pub fn open_calls(&self) -> impl Iterator<Item = Call<'_>> {
        self.threads.by_id.values().filter_map(Thread::open_call)
    }

    /// As of its latest call.
    pub fn comm(&self, tid: Tid) -> Comm {
        self.threads.by_id.get(&tid).map(|thread| thread.comm).unwrap_or_default()
    }

    #[inline]
    pub(super) fn make_whole_call(
        &mut self,
        record: &Record<'_>,
        whole: &WholeCall<'_>,
        each: &mut impl Listener,
    ) {
        let at_entry =
            Record { time: whole.entered, body: Body::CallEntry(whole.entry), ..*record };
        let mut call = Call::new(&at_entry, whole.entry, None);
        let result = whole.exit.result;
        if call.looks_trapped(result) || errno::of_result(result) == Some(errno::RESTART_BLOCK) {
            // The thread must remember such a call.
            self.enter(&at_entry, &whole.entry, each);
            return self.leave(record, &whole.exit, each);
        }
        self.settle(record, each);
        self.mappings.recover(record);
        let thread = self.threads.by_id.entry(record.tid).or_default();
        // The exit of any earlier call has been lost.
        (thread.call, thread.comm, call.interrupted) = (None, call.comm, thread.interrupted);
        let end = CallEnd::Returned { time: record.time, exit: whole.exit, may_be_trapped: false };
        self.publish(record, &Change::Ended(&call, end), each);
    }

    pub(super) fn enter(
        &mut self,
        record: &Record<'_>,
        entry: &CallEntry<'_>,
        each: &mut impl Listener,
    ) {
        self.settle(record, each);
        self.mappings.recover(record);
        let thread = self.threads.by_id.entry(record.tid).or_default();
        // What was read while it was blocked is nearer to what the call was given.
        if entry.entered_earlier && thread.call.is_some_and(|call| call.entry.entered_earlier) {
            return;
        }
        let call = Call::new(record, *entry, thread.interrupted);
        (thread.call, thread.comm) = (Some(call.with_copied(&[])), entry.comm);
        entry.copied.0.clone_into(&mut thread.copied);
        self.publish(record, &Change::Entered(&call), each);
    }

    pub(super) fn leave(
        &mut self,
        record: &Record<'_>,
        exit: &CallExit<'_>,
        each: &mut impl Listener,
    ) {
        let Some(thread) = self.threads.by_id.get_mut(&record.tid) else { return };
        let Some(call) = thread.call.take_if(|_| !thread.has_left_call) else { return };
        if errno::of_result(exit.result) == Some(errno::RESTART_BLOCK)
            && call.name() != "restart_syscall"
        {
            thread.interrupted = Some(call.name());
        }
        let mut copied = std::mem::take(&mut self.threads.spare);
        let may_be_trapped = call.looks_trapped(exit.result);
        if may_be_trapped {
            (thread.call, thread.has_left_call) = (Some(call), true);
            self.threads.unsettled += 1;
            copied.clone_from(&thread.copied);
        } else {
            std::mem::swap(&mut copied, &mut thread.copied);
        }
        let end = CallEnd::Returned { time: record.time, exit: *exit, may_be_trapped };
        self.publish(record, &Change::Ended(&call.with_copied(&copied), end), each);
        self.threads.spare = copied;
    }

    /// The record tells whether its thread's last call was trapped.
    #[inline]
    pub(super) fn settle(&mut self, record: &Record<'_>, each: &mut impl Listener) {
        if self.threads.unsettled > 0
            && let Some(thread) = self.threads.by_id.get_mut(&record.tid)
            && std::mem::take(&mut thread.has_left_call)
            && let Some(call) = thread.call.take()
        {
            self.threads.unsettled -= 1;
            let copied =
                std::mem::replace(&mut thread.copied, std::mem::take(&mut self.threads.spare));
            let (call, was_trapped) = (&call.with_copied(&copied), call.was_trapped(record));
            self.publish(record, &Change::Settled { call, was_trapped }, each);
            self.threads.spare = copied;
        }
    }

    pub(super) fn exec(
        &mut self,
        record: &Record<'_>,
        comm: Comm,
        former_tid: Tid,
        each: &mut impl Listener,
    ) {
        self.settle(record, each);
        let mut thread = self.threads.by_id.remove(&former_tid).unwrap_or_default();
        let former_comm = std::mem::replace(&mut thread.comm, comm);
        if let Some(call) = &mut thread.call {
            (call.tid, call.comm) = (record.tid, comm);
        }
        self.threads.by_id.insert(record.tid, thread);
        self.publish(record, &Change::Executed { former_tid, former_comm }, each);
        let leader = self.threads.ended_leaders.remove(&record.pid);
        if former_tid != record.tid {
            let comm = leader.map_or(comm, |death| death.comm);
            let ending = &crate::model::Ending::Superseded { by: former_tid };
            self.publish(record, &Change::ThreadEnded { tid: record.tid, comm, ending }, each);
        }
    }

    /// Forgets the record's thread.
    pub(super) fn give_up_call(
        &mut self,
        record: &Record<'_>,
        end: CallEnd<'_>,
        each: &mut impl Listener,
    ) {
        self.settle(record, each);
        let thread = self.threads.by_id.remove(&record.tid);
        if let Some(call) = thread.as_ref().and_then(Thread::open_call) {
            self.publish(record, &Change::Ended(&call, end), each);
        }
    }

    pub(super) fn end_thread(
        &mut self,
        record: &Record<'_>,
        death: &Death,
        each: &mut impl Listener,
    ) {
        self.settle(record, each);
        if death.in_call {
            self.give_up_call(record, CallEnd::NeverReturned, each);
        }
        self.threads.by_id.remove(&record.tid);
        let leader = record.pid.main_thread();
        let mut ended = vec![(record.tid, *death)];
        if death.last_thread {
            ended.extend(
                self.threads.ended_leaders.remove(&record.pid).map(|death| (leader, death)),
            );
        } else if record.tid == leader {
            self.threads.ended_leaders.insert(record.pid, *death);
            ended.clear();
        }
        if let Some(lineage) = &mut self.lineage {
            lineage.add_cpu_time(record.pid, death.cpu_time);
        }
        if let Some(descriptors) = &mut self.descriptors {
            descriptors.end_thread(record.pid, record.tid, death.last_thread);
        }
        for (tid, Death { comm, status, .. }) in ended {
            let ending = &syscall::ending(death.process_status.unwrap_or(status));
            self.publish(record, &Change::ThreadEnded { tid, comm, ending }, each);
        }
    }

    /// Ends every call and operation that is still in progress.
    pub fn finish(&mut self, each: &mut impl Listener) {
        let mut threads: Vec<_> = self.open_calls().map(|call| (call.tid, call.pid)).collect();
        tiny_sort::stable::sort(&mut threads);
        for (tid, pid) in threads {
            self.give_up_call(
                &Record::made_up(self.now, pid, tid, Body::Detached),
                CallEnd::Unseen,
                each,
            );
        }
        self.give_up_operations(each);
    }
}
