//! Writing to a process's read-only memory, without stopping it.
//!
//! A kernel with `proc_mem.force_override=ptrace`, as Debian's newest are, allows that only to its
//! tracer. To seize a thread does not stop it, but to detach does, unless the tracer simply ends.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::sched::{CloneFlags, clone};
use nix::sys::signal::SigSet;
use nix::sys::wait::{WaitPidFlag, waitpid};

use crate::capture::ptrace::sys::seize;
use crate::model::Tid;

/// `memory` is the thread's own file in /proc. Returns whether each piece is now at its address.
pub fn write(tid: Tid, memory: &File, pieces: &[(u64, &[u8])]) -> bool {
    let write_all =
        || pieces.iter().all(|(address, bytes)| memory.write_all_at(bytes, *address).is_ok());
    write_all() || in_brief_process(|| seize(tid, 0).is_ok() && write_all())
}

/// `work` must only make system calls. A thread would not do: the kernel reports a tracee's stops
/// to every thread of its tracer, and lets a thread be joined before it has let go of its tracees.
fn in_brief_process(work: impl Fn() -> bool) -> bool {
    let (mut stack, mut result) = (vec![0; 64 << 10], false);
    let run = Box::new(|| {
        let _ = SigSet::all().thread_block();
        result = work();
        0
    });
    let shared = CloneFlags::CLONE_VM | CloneFlags::CLONE_FILES | CloneFlags::CLONE_VFORK;
    // SAFETY: this thread sleeps for as long as the child uses its memory, and the stack is ample.
    if let Ok(child) = unsafe { clone(run, &mut stack, shared, None) } {
        let _ = waitpid(child, Some(WaitPidFlag::__WCLONE));
    }
    result
}
