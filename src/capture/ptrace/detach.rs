//! Letting go of the threads, with their memory as it was.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::interruption::undo_interruption;
use super::sys::{self, Call, Stop};
use super::tracer::Tracer;
use super::trap_handover;
use super::trap_mask::TRAP;
use crate::abi::errno;
use crate::error::note;
use crate::model::{Body, Pid, Tid};
use crate::os::procfs;

/// A thread that is stuck in the kernel for longer is left to the kernel.
const PATIENCE: Duration = Duration::from_secs(2);

impl Tracer<'_> {
    pub fn detach(&mut self) {
        self.settle_all_accounts();
        self.is_muted = true;
        self.restore_all();
        self.end_delays();
        let held: HashSet<_> = self.threads.values().map(|thread| thread.pid).collect();
        self.running().for_each(sys::interrupt);
        let deadline = Instant::now() + PATIENCE;
        while !self.threads.is_empty() || !self.backlog.is_empty() {
            match self.next_stop(false) {
                Ok(Some((tid, stop))) => self.let_go(tid, stop),
                Ok(None) | Err(Errno::EINTR) if Instant::now() < deadline && self.awaits_any() => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                _ => break,
            }
        }
        self.release_traps(|_| true);
        for pid in self.unprotected_ignorers().into_iter().filter(|pid| held.contains(pid)) {
            self.let_go_of(pid);
            trap_handover::ignore_again(pid);
        }
        for pid in self.unprotected_ignorers() {
            note(format_args!(
                "process {pid} no longer ignores SIGTRAP: breakpoints need its default action"
            ));
        }
    }

    pub fn restore_all(&self) {
        self.threads.keys().for_each(|&tid| self.restore(tid));
    }

    /// A first thread that has ended has no mappings to read.
    fn restore(&self, tid: Tid) {
        if let Some(thread) = self.threads.get(&tid)
            && !self.setup.points.is_empty()
            && procfs::start_time(tid).is_some()
        {
            thread.space.borrow_mut().restore(tid, &self.setup.points);
        }
    }

    /// For `-b execve`. The thread is the only one of its process by now.
    pub fn detach_at_exec(&mut self, tid: Tid) {
        self.on_exec(tid);
        self.emit_now(tid, Body::Detached);
        self.restore(tid);
        sys::detach(tid, 0);
        self.remove(tid);
    }

    /// Lets go of one process, while the others stay traced.
    pub fn let_go_of(&mut self, pid: Pid) {
        let own = |tracer: &Self| -> Vec<Tid> {
            let threads = tracer.threads.iter().filter(|(_, thread)| thread.pid == pid);
            threads.map(|(tid, _)| *tid).filter(|&tid| procfs::start_time(tid).is_some()).collect()
        };
        for tid in own(self) {
            self.restore(tid);
            sys::interrupt(tid);
        }
        let (deadline, mut of_others) = (Instant::now() + PATIENCE, Vec::new());
        while !own(self).is_empty() && Instant::now() < deadline {
            match self.next_stop(false) {
                Ok(Some((tid, stop)))
                    if self.threads.get(&tid).is_some_and(|thread| thread.pid != pid) =>
                {
                    of_others.push((tid, stop))
                }
                Ok(Some((tid, stop))) => self.let_go(tid, stop),
                _ => std::thread::sleep(Duration::from_micros(200)),
            }
        }
        self.release_traps(|other| other == pid);
        self.backlog.extend(of_others);
    }

    /// Those that may have hit a breakpoint or copied one, or whose arguments we have changed. Any
    /// other is in a call, which a stop would disturb. The kernel lets go of it as our thread ends.
    fn running(&self) -> impl Iterator<Item = Tid> {
        let running = self.threads.iter().filter(|(_, thread)| {
            thread.call.is_none()
                || thread.fork.is_some()
                || thread.action_change.is_some()
                || thread.transfer.is_some()
        });
        running.map(|(tid, _)| *tid)
    }

    /// A first thread that has ended before the others never stops.
    fn awaits_any(&self) -> bool {
        self.running().any(|tid| procfs::start_time(tid).is_some())
    }

    fn let_go(&mut self, tid: Tid, stop: Stop) {
        let mut signal = 0;
        match stop {
            Stop::Ended(status) => return self.on_end(tid, status),
            Stop::Exec => self.on_exec(tid),
            _ if !self.threads.contains_key(&tid) => return self.on_stranger(tid, stop),
            Stop::Forked => self.on_fork(tid),
            Stop::Signal(number) => {
                match sys::signal_info(tid).and_then(|info| self.breakpoint(tid, number, &info)) {
                    Some((_, registers)) => sys::set_registers(tid, registers),
                    None => signal = number,
                }
            }
            // It hit a breakpoint just before we stopped it, and would die of that.
            Stop::Interrupted | Stop::Group(_)
                if !self.setup.points.is_empty() && has_trapped(tid) =>
            {
                return sys::resume(tid, false, 0);
            }
            Stop::Interrupted => {
                let interrupted = self.threads[&tid].interrupted;
                undo_interruption(tid, interrupted.map(|(_, arguments)| arguments[0]));
            }
            Stop::Call => match sys::call(tid) {
                // To detach wakes a thread as a signal does, which would fail the call ahead of it.
                Some(Call::Entry { arguments, number, .. }) => {
                    self.restore_trap_block(tid);
                    let interrupted = Some((number, arguments));
                    self.threads.entry(tid).and_modify(|thread| thread.interrupted = interrupted);
                    sys::resume(tid, true, 0);
                    return sys::interrupt(tid);
                }
                Some(Call::Exit(result)) => {
                    self.end_action(tid, errno::of_result(result).is_none());
                    self.end_transfer(tid, result);
                    let thread = &self.threads[&tid];
                    let arguments = thread.call.map(|(call, _)| call.registers);
                    let arguments =
                        arguments.or(thread.interrupted.map(|(_, arguments)| arguments));
                    undo_interruption(tid, arguments.map(|arguments| arguments[0]));
                }
                None => {}
            },
            Stop::Group(_) => {}
        }
        self.restore(tid);
        self.end_fork(tid);
        self.end_transfer(tid, 0);
        self.restore_trap_block(tid);
        sys::detach(tid, signal);
        self.remove(tid);
    }
}

fn has_trapped(tid: Tid) -> bool {
    let has_trap = |set| procfs::signals(tid, set).is_some_and(|bits| bits & TRAP != 0);
    has_trap("SigPnd") && !has_trap("SigBlk")
}
