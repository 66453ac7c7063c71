//! Keeping SIGTRAP unblocked while a thread runs its own code.
//!
//! A breakpoint that is hit while the signal is blocked makes the kernel unblock it, and reset its
//! handler for the whole process. So we lift the block, and put it back wherever the kernel reads
//! the mask: for each system call, for each signal, and as we detach.

use super::sys;
use super::tracer::Tracer;
use crate::abi::errno;
use crate::model::Tid;
use crate::os::procfs;

pub const TRAP: u64 = 1 << (libc::SIGTRAP - 1);

/// The calls that read the mask, besides the forks. A seccomp filter must stop at them.
pub const MASKS: [&str; 14] = [
    "rt_sigprocmask",
    "sigprocmask",
    "sgetmask",
    "ssetmask",
    "rt_sigreturn",
    "sigreturn",
    "rt_sigsuspend",
    "sigsuspend",
    "rt_sigpending",
    "sigpending",
    "rt_sigtimedwait",
    "rt_sigtimedwait_time64",
    "execve",
    "execveat",
];

/// These do so only if the argument at that index is not null, which in most event loops it is.
pub const MASKED_WAITS: [(&str, u32); 9] = [
    ("ppoll", 3),
    ("ppoll_time64", 3),
    ("pselect6", 5),
    ("pselect6_time64", 5),
    ("epoll_pwait", 4),
    ("epoll_pwait2", 4),
    ("io_pgetevents", 5),
    ("io_pgetevents_time64", 5),
    ("io_uring_enter", 4),
];

impl Tracer<'_> {
    fn lifts_trap_blocks(&self) -> bool {
        !self.setup.points.is_empty()
    }

    /// `result` is that of the call which the thread is leaving, if any.
    pub fn lift_trap_block(&mut self, tid: Tid, result: Option<i64>) {
        let mask = self.lifts_trap_blocks().then(|| sys::blocked_signals(tid)).flatten();
        let Some(mask) = mask.filter(|mask| mask & TRAP != 0) else { return };
        // A call like sigsuspend keeps a mask of its own until its signal has been delivered.
        // ptrace does not show that one, and setting another would end it.
        let was_interrupted = result
            .and_then(errno::of_result)
            .is_some_and(|number| number == libc::EINTR as u32 || errno::is_restart(number));
        if was_interrupted && procfs::signals(tid, "SigBlk") != Some(mask) {
            return;
        }
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.has_lifted_block = true;
            sys::block_signals(tid, mask & !TRAP);
        }
    }

    pub fn restore_trap_block(&mut self, tid: Tid) {
        let thread = self.threads.get_mut(&tid);
        let was_lifted = thread.is_some_and(|thread| std::mem::take(&mut thread.has_lifted_block));
        if let Some(mask) = was_lifted.then(|| sys::blocked_signals(tid)).flatten() {
            sys::block_signals(tid, mask | TRAP);
        }
    }

    /// Before any signal is delivered. A trap of the thread's own code takes no heed of the mask.
    pub fn prepare_delivery(&mut self, tid: Tid, is_forced: bool) {
        if !is_forced {
            self.restore_trap_block(tid);
        }
        // This stops it at the start of the handler, which has a mask of its own.
        if self.lifts_trap_blocks() {
            sys::interrupt(tid);
        }
    }
}
