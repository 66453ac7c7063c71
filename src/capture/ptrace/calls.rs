//! A thread's stops at the entry and the exit of a system call.

use std::time::Instant;

use super::debuggers::{EXITS, PTRACE};
use super::forks::FORKS;
use super::interruption::as_uninterrupted;
use super::seccomp::FILTERS;
use super::sys::{self, Call};
use super::tracer::Tracer;
use super::trap_action::ACTIONS;
use crate::abi;
use crate::capture::memory::ThreadView;
use crate::fetch::{self, Moment};
use crate::model::{
    Body, CallEntry, CallExit, NoteTag, Pid, Slots, Statuses, Tampering, Tid, Timestamp,
};

/// The calls that we must see even where they are not shown.
pub const RENAMES: [&str; 1] = ["prctl"];
pub const MAPS: [&str; 9] =
    ["mmap", "mmap2", "munmap", "mprotect", "pkey_mprotect", "mremap", "madvise", "shmat", "ipc"];

/// Those by which a runtime gives its heap back.
pub const FREES: [&str; 2] = ["munmap", "exit_group"];

impl Tracer<'_> {
    pub fn on_call(&mut self, tid: Tid) {
        let current = self.threads.get(&tid).and_then(|thread| thread.call).map(|(call, _)| call);
        match sys::call(tid) {
            // A thread that stops at every call has told us of this one already.
            Some(Call::Entry { by_filter: true, .. }) if current.is_some() => {}
            Some(Call::Entry { abi, number, arguments, stack_pointer, .. }) => {
                self.restore_trap_block(tid);
                let call = CallEntry { stack_pointer, ..CallEntry::bare(abi, number, arguments) };
                self.restarts.on_entry(tid, &call);
                self.enter(tid, call);
                let name = abi::lookup(abi, number).map_or("", |found| found.name);
                self.return_traps(tid, name);
                if FREES.contains(&name) {
                    self.await_reading(tid);
                }
                if name == "exit_group" {
                    self.await_last_inspection(tid);
                }
                match name {
                    name if ACTIONS.contains(&name) => self.begin_action(tid, name, &call),
                    name if FORKS.contains(&name) => self.begin_fork(tid, name, &call),
                    name if FILTERS.contains(&name) => self.note_own_filter(tid, name, &call),
                    name if EXITS.contains(&name) => self.take_back(tid),
                    PTRACE => self.make_way(tid, &call),
                    _ => {}
                }
                if name == "exit" {
                    self.report_early_exit(tid);
                }
            }
            Some(Call::Exit(result)) => {
                let result = current.map_or(result, |call| as_uninterrupted(tid, &call, result));
                let (result, tampering) = current.map_or((result, Tampering::default()), |call| {
                    self.inject_at_exit(tid, &call, result)
                });
                // An injected result is meant, whatever it looks like.
                let result = match current {
                    Some(call) if !tampering.contains(Tampering::RESULT) => {
                        self.spare_from_ignored(tid, &call, result)
                    }
                    _ => result,
                };
                self.end_fork(tid);
                self.end_action(tid, abi::errno::of_result(result).is_none());
                self.check_returned_trap(tid, result);
                self.leave(tid, result, tampering);
                match current {
                    Some(call) => self.follow_transfer(tid, &call, result),
                    None => _ = self.end_transfer(tid, result),
                }
                self.lift_trap_block(tid, Some(result));
            }
            None => {}
        }
    }

    /// A ring with a polling thread is woken, and is given nothing to submit.
    fn note_uring(&mut self, call: &CallEntry<'_>) {
        const SQ_WAKEUP: u64 = 2;
        let [_, count, _, flags, ..] = call.registers;
        let is_enter = i64::from(call.number) == libc::SYS_io_uring_enter;
        if self.setup.names_uring && is_enter && (count as u32 > 0 || flags & SQ_WAKEUP != 0) {
            self.warn_once(crate::capture::USES_URING.into());
        }
    }

    fn enter(&mut self, tid: Tid, mut call: CallEntry<'static>) {
        self.note_uring(&call);
        let is_ours = self.is_ours(tid);
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let mut resumed = None;
        // The kernel now makes the call again that our attaching interrupted.
        if let Some((number, registers)) = thread.interrupted.take() {
            let name_of = |number| abi::lookup(call.abi, number).map(|found| found.name);
            let is_restart = name_of(call.number) == Some("restart_syscall");
            if is_restart && self.setup.options.words_as_strace {
                resumed = name_of(number).filter(|_| number != call.number);
            } else if is_restart || (number, registers) == (call.number, call.registers) {
                call = CallEntry { number, registers, entered_earlier: true, ..call };
            }
        }
        self.call_programs.include(self.setup.calls, call.abi, call.number);
        let (fetch, pid) = (*self.call_programs.of(call.abi, call.number), thread.pid);
        let is_wanted = self.setup.follows_threads && thread.is_shown && !self.is_muted;
        let is_reported =
            is_wanted && fetch.is_selected != 0 && (!is_ours || fetch.starts_program != 0);
        (thread.call, thread.last_call) = (Some((call, is_reported)), call.number);
        (thread.entered, thread.signals_at_entry) = (Instant::now(), self.signals);
        if !is_reported {
            return;
        }
        let call_graph = fetch.call_graph();
        let mut copied = self.copy_arguments(pid, tid, &call, None);
        let tampering = self.inject_at_entry(tid, &CallEntry { copied: Slots(&copied), ..call });
        if tampering.contains(Tampering::MEMORY) {
            copied = self.copy_arguments(pid, tid, &call, None);
        }
        if self.setup.options.call_limit.is_some() {
            let passes =
                (self.setup.options.passes_filters)(&CallEntry { copied: Slots(&copied), ..call });
            self.threads.entry(tid).and_modify(|thread| thread.is_counted = passes);
        }
        self.note_entry(&mut copied, tid, tampering);
        if let Some(name) = resumed {
            NoteTag::Resumed.append(&mut copied, 0, name.as_bytes());
        }
        if self.setup.copying.descriptors {
            self.note_foreign_descriptors(&mut copied, tid, &call);
        }
        // Until a launched target's exec, the stack is that of rtrace.
        if let Some(graph) = call_graph
            && !is_ours
            && let Some(saved) = sys::registers(tid)
        {
            self.copy_stack(&mut copied, tid, &saved, graph);
        }
        // The time is taken last, so that a duration leaves out the copying.
        let now = self.setup.clock.now();
        let comm = self.comm(tid, now);
        self.emit(tid, now, Body::CallEntry(CallEntry { comm, copied: Slots(&copied), ..call }));
    }

    /// `result` is None at the call's entry.
    fn copy_arguments(
        &mut self,
        pid: Pid,
        tid: Tid,
        call: &CallEntry<'_>,
        result: Option<i64>,
    ) -> Vec<u8> {
        let moment = match result {
            None => Moment::Entry,
            Some(result) if abi::errno::of_result(result).is_some() => Moment::Failure,
            Some(_) => Moment::Success,
        };
        let start = self.call_programs.start(call, moment);
        if start == 0 {
            return Vec::new();
        }
        let (calls, mut inputs) = (&self.call_programs, fetch::call_inputs(call, result));
        if self.setup.copying.traffic && result.is_none() {
            let position =
                usize::from(crate::arch::register_input(crate::arch::GOROUTINE_REGISTER));
            let read = |saved: crate::arch::Saved| {
                crate::model::little_endian(&saved.as_kernel()[8 * position..][..8])
            };
            inputs[fetch::CallInput::Goroutine as usize] = sys::registers(tid).map(read);
        }
        self.call_executor
            .run(&calls.code, start, &inputs, pid, &ThreadView(pid, tid))
            .unwrap_or_default()
    }

    fn leave(&mut self, tid: Tid, result: i64, tampering: Tampering) {
        let was_skipped = tampering.contains(Tampering::RESULT);
        let Some((pid, (call, is_reported))) =
            self.threads.get_mut(&tid).and_then(|thread| Some((thread.pid, thread.call.take()?)))
        else {
            return;
        };
        if is_reported {
            let now = self.setup.clock.now();
            let mut copied = self.copy_arguments(pid, tid, &call, Some(result));
            self.note_exit(&mut copied, tid, &call, (result, tampering));
            // An injected error has no cause to find.
            let has_causes = self.setup.copying.causes && !was_skipped;
            if has_causes || (self.setup.copying.programs && !was_skipped) {
                self.note_surroundings(&mut copied, tid, &call, result);
            }
            self.emit(
                tid,
                now,
                Body::CallExit(CallExit { result, killed: false, copied: Slots(&copied) }),
            );
            // The command's own message about its failed exec should follow the call's line.
            if self.is_ours(tid) && self.setup.options.words_as_strace {
                self.control.queue.await_decoding();
            }
            if has_causes {
                self.await_inspection(tid, &call, result);
            }
            self.count_toward_limit(tid, result);
        }
        let Some(found) = abi::lookup(call.abi, call.number) else { return };
        if found.name == PTRACE && result == -i64::from(libc::EPERM) {
            self.explain_refusal(&call);
        }
        if abi::errno::of_result(result).is_some() || was_skipped {
            return;
        }
        if RENAMES.contains(&found.name) {
            self.threads.entry(tid).and_modify(|thread| thread.named = Timestamp(0));
            self.comm(tid, self.setup.clock.now());
        } else if MAPS.contains(&found.name)
            && !self.is_launching
            && self.changes_code(tid, found.name, &call, result as u64)
        {
            self.look(tid);
        }
    }

    fn count_toward_limit(&mut self, tid: Tid, result: i64) {
        let Some((limit, statuses)) = self.setup.options.call_limit else { return };
        let status =
            abi::errno::of_result(result).map_or(Statuses::SUCCESSFUL, |_| Statuses::FAILED);
        let is_counted = self.threads.get(&tid).is_some_and(|thread| thread.is_counted);
        self.counted_calls +=
            u64::from(is_counted && statuses.is_none_or(|shown| shown.contains(status)));
        if self.counted_calls >= limit {
            self.control.stop.store(true, std::sync::atomic::Ordering::Release);
        }
    }

    /// Forgets the breakpoints that the call has wiped out.
    fn changes_code(&self, tid: Tid, name: &str, call: &CallEntry<'_>, result: u64) -> bool {
        let Some(thread) = self.threads.get(&tid) else { return false };
        let [start, size, third, fourth, ..] = call.registers;
        let forget = |start: u64| {
            let size = size.checked_next_multiple_of(crate::os::kernel::page_size() as u64);
            thread.space.borrow_mut().forget(start..start.saturating_add(size.unwrap_or(0)))
        };
        let is_executable = third & libc::PROT_EXEC as u64 != 0;
        match name {
            // i386's oldest form has its arguments in memory.
            "mmap" if call.abi != crate::model::Abi::Native => true,
            "mmap" | "mmap2" => {
                let may_have_semaphores = fourth & libc::MAP_ANONYMOUS as u64 == 0
                    && !self.setup.points.semaphores.is_empty();
                let mapped = result & u64::MAX >> (64 - 8 * call.abi.word_size());
                forget(mapped) | is_executable | may_have_semaphores
            }
            "munmap" => {
                forget(start);
                thread.space.borrow_mut().unmap(start..start.saturating_add(size));
                false
            }
            "mremap" => {
                let mut space = thread.space.borrow_mut();
                if result != start {
                    space.forget(result..result.saturating_add(third));
                    space.unmap(result..result.saturating_add(third));
                }
                space.shift(start..start.saturating_add(size.min(third)), result)
            }
            "madvise" => third == libc::MADV_DONTNEED as u64 && forget(start),
            "mprotect" | "pkey_mprotect" => is_executable,
            _ => true,
        }
    }
}
