//! Threads that must run at once, whatever the target's load. At normal priority, a few hundred
//! busy threads of the target would starve them. Without the privilege, they stay as they are.

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

use anyhow::Result;
use nix::sched::{CpuSet, sched_setaffinity};

use super::own_process;

const LOWEST: libc::sched_param = libc::sched_param { sched_priority: 1 };

/// The parent sets the priority, since the thread itself might wait long for its first turn.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let thread = own_process::spawn(name, work)?;
    // SAFETY: a thread that has a handle has been neither joined nor detached.
    unsafe { libc::pthread_setschedparam(thread.as_pthread_t() as _, libc::SCHED_FIFO, &LOWEST) };
    Ok(thread)
}

pub fn prioritise_self() {
    // SAFETY: the thread is this one.
    unsafe { libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &LOWEST) };
}

/// Runs `work` at that priority. A thread that was preempted while it held a lock of the real-time
/// ones would stall them for as long as the target's load kept it from running.
pub fn urgently<T>(work: impl FnOnce() -> T) -> T {
    let (mut policy, mut usual) = (0, libc::sched_param { sched_priority: 0 });
    // SAFETY: the thread is this one, and both pointers are to live values.
    unsafe { libc::pthread_getschedparam(libc::pthread_self(), &mut policy, &mut usual) };
    prioritise_self();
    let result = work();
    // SAFETY: as above.
    unsafe { libc::pthread_setschedparam(libc::pthread_self(), policy, &usual) };
    result
}

/// Where that CPU is not ours to use, the calling thread goes on running on the others.
pub fn stay_on(cpu: u32) {
    let mut only = CpuSet::new();
    let own = nix::unistd::Pid::from_raw(0);
    let _ = only.set(cpu as usize).and_then(|()| sched_setaffinity(own, &only));
}
