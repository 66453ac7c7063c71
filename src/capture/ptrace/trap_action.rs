//! Ignoring SIGTRAP for a process that asked for that.
//!
//! A hit makes the kernel reset an ignored SIGTRAP to its default. And ignoring it discards the traps
//! that other threads have pending, which then resume inside an instruction. So we remember the
//! choice, keep it from the kernel where there are other threads, drop the signal ourselves, and
//! correct what sigaction reports.

use super::tracer::Tracer;
use super::trap_mask::TRAP;
use crate::arch::EmulatedMemory as _;
use crate::capture::memory::ThreadMemory;
use crate::model::{CallEntry, Pid, Tid};
use crate::os::procfs;

/// The structure of each sigaction starts with the handler. `signal` takes it bare.
pub const ACTIONS: [&str; 3] = ["rt_sigaction", "sigaction", "signal"];

const IGNORE: u64 = libc::SIG_IGN as u64;
const DEFAULT: u64 = libc::SIG_DFL as u64;

/// A call about the action of SIGTRAP that is in progress.
#[derive(Clone)]
pub struct ActionChange {
    was_ignored: bool,
    /// None if the call only asks.
    ignores: Option<bool>,
    /// Where we have put the default in the place of the handler that was asked for.
    replaced: Option<u64>,
    /// Where the kernel will write the former handler.
    old: Option<u64>,
    word: usize,
}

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

    /// At the entry of one of `ACTIONS`.
    pub fn begin_action(&mut self, tid: Tid, name: &str, call: &CallEntry<'_>) {
        let ([signal, new, old, ..], word) = (call.registers, call.abi.word_size());
        if signal as i32 != libc::SIGTRAP || self.setup.points.is_empty() {
            return;
        }
        let Some(pid) = self.threads.get(&tid).map(|thread| thread.pid) else { return };
        let is_bare = name == "signal";
        let handler = if is_bare { Some(new) } else { ThreadMemory(tid).read(new, word) };
        let (was_ignored, ignores) = (self.ignores_trap(tid), handler.map(|new| new == IGNORE));
        let mut replaced = None;
        if ignores == Some(true) {
            self.trap_ignorers.insert(pid);
            let has_company = self.threads.iter().any(|(id, other)| *id != tid && other.pid == pid);
            if has_company
                && !is_bare
                && ThreadMemory(tid).write(new, &DEFAULT.to_le_bytes()[..word])
            {
                replaced = Some(new);
            }
        }
        let old = Some(old).filter(|&old| old != 0 && !is_bare);
        let change = ActionChange { was_ignored, ignores, replaced, old, word };
        self.threads.entry(tid).and_modify(|thread| thread.action_change = Some(change));
    }

    /// At the exit of any call.
    pub fn end_action(&mut self, tid: Tid, has_succeeded: bool) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let Some(change) = thread.action_change.take() else { return };
        let written = if has_succeeded { change.old } else { None };
        let replaced = change.replaced.filter(|&address| Some(address) != written);
        let reported = if change.was_ignored { written } else { None };
        for address in replaced.into_iter().chain(reported) {
            ThreadMemory(tid).write(address, &IGNORE.to_le_bytes()[..change.word]);
        }
        let has_ended = match has_succeeded {
            true => change.ignores == Some(false),
            false => change.ignores == Some(true) && !change.was_ignored,
        };
        if has_ended {
            self.trap_ignorers.remove(&thread.pid);
        }
    }

    /// The processes that ignore SIGTRAP only through us.
    pub fn unprotected_ignorers(&self) -> Vec<Pid> {
        let is_reset = |pid: &Pid| {
            let mut threads = procfs::threads(*pid).into_iter();
            threads.next_back().and_then(kernel_ignores_trap) == Some(false)
        };
        self.trap_ignorers.iter().copied().filter(is_reset).collect()
    }
}
