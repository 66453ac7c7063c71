//! Ignoring SIGTRAP for a process that asked for that.
//!
//! A hit makes the kernel reset an ignored SIGTRAP to its default. Setting it back would discard the
//! traps that other threads have pending, and they would resume inside an instruction. So we
//! remember the choice, drop the signal ourselves, and correct what sigaction reports.

use super::memory::Memory;
use super::tracer::Tracer;
use super::trap_mask::TRAP;
use crate::arch::Memory as _;
use crate::error::note;
use crate::model::{CallEntry, Tid};
use crate::target::procfs;

/// The structure of each sigaction starts with the handler. `signal` takes it bare.
pub const ACTIONS: [&str; 3] = ["rt_sigaction", "sigaction", "signal"];

const IGNORE: u64 = libc::SIG_IGN as u64;

fn kernel_ignores_trap(tid: Tid) -> Option<bool> {
    procfs::signals(tid, "SigIgn").map(|ignored| ignored & TRAP != 0)
}

impl Tracer<'_> {
    pub fn ignores_trap(&self, tid: Tid) -> bool {
        self.threads.get(&tid).is_some_and(|thread| self.trap_ignorers.contains(&thread.pid))
    }

    /// For a process that has no breakpoints yet.
    pub fn read_trap_action(&mut self, tid: Tid) {
        if !self.setup.points.is_empty() && kernel_ignores_trap(tid) == Some(true) {
            self.trap_ignorers.extend(self.threads.get(&tid).map(|thread| thread.pid));
        }
    }

    /// After one of `ACTIONS` has succeeded.
    pub fn on_action(&mut self, tid: Tid, name: &str, call: &CallEntry<'_>) {
        let [signal, new, old, ..] = call.registers;
        let is_trap = signal as i32 == libc::SIGTRAP && !self.setup.points.is_empty();
        let Some(pid) = self.threads.get(&tid).filter(|_| is_trap).map(|thread| thread.pid) else {
            return;
        };
        let (word, is_bare, was_ignored) =
            (call.abi.word_size(), name == "signal", self.ignores_trap(tid));
        // The kernel is asked last, since another thread's hit may have changed its answer.
        let is_ignored = match new {
            _ if is_bare => new == IGNORE,
            0 => was_ignored,
            _ if new != old => Memory(tid).read(new, word) == Some(IGNORE),
            _ => kernel_ignores_trap(tid) == Some(true),
        };
        if was_ignored && !is_bare && old != 0 {
            Memory(tid).write(old, &IGNORE.to_le_bytes()[..word]);
        }
        match is_ignored {
            true => self.trap_ignorers.insert(pid),
            false => self.trap_ignorers.remove(&pid),
        };
    }

    pub fn warn_of_reset_traps(&self) {
        for pid in &self.trap_ignorers {
            if kernel_ignores_trap(pid.main_thread()) == Some(false) {
                note(format_args!(
                    "process {pid} no longer ignores SIGTRAP: the kernel resets that at a probe's hit"
                ));
            }
        }
    }
}
