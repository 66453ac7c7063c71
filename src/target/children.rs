//! All that becomes rtrace's child or tracee, asked for or not.
//!
//! A command can give rtrace a child with CLONE_PARENT, and can make rtrace its tracer with
//! PTRACE_TRACEME. The first would stay a zombie, and the second would stop for good.

use std::ffi::c_void;

use crate::model::Pid;

/// Reaps each child that has ended, and lets go of each tracee that has stopped. Returns the status
/// of `awaited` if that was among the first. A tracer may have yet to hear of its end, though.
pub fn tend(awaited: Option<Pid>) -> Option<i32> {
    let mut found = None;
    loop {
        let mut status = 0;
        // SAFETY: `status` is a live integer. nix's wrapper rejects real-time signals.
        let id = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL) };
        if id <= 0 {
            return found;
        } else if libc::WIFSTOPPED(status) {
            have_released(id);
        } else if awaited == Some(Pid(id as u32)) {
            found = Some(status);
        }
    }
}

/// Only the thread that forked the command can do it, and that one may be blocked in any call.
fn have_released(tracee: i32) {
    // SAFETY: the handler makes only system calls, and the structures hold only numbers.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = release as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(libc::SIGRTMIN(), &action, std::ptr::null_mut());
        let mut request: libc::siginfo_t = std::mem::zeroed();
        (request.si_code, request.si_errno) = (libc::SI_QUEUE, tracee);
        let own = std::process::id();
        libc::syscall(libc::SYS_rt_tgsigqueueinfo, own, own, libc::SIGRTMIN(), &raw const request);
    }
}

extern "C" fn release(_: i32, request: *mut libc::siginfo_t, _: *mut c_void) {
    let errno = nix::errno::Errno::last_raw();
    // SAFETY: the kernel passes a valid request, and the first call writes one siginfo_t.
    unsafe {
        let (tracee, mut stop) = ((*request).si_errno, std::mem::zeroed::<libc::siginfo_t>());
        libc::ptrace(libc::PTRACE_GETSIGINFO, tracee, 0_usize, &raw mut stop);
        // The kernel sends that one after an exec, and only because there is a tracer.
        let is_for_us = stop.si_signo == libc::SIGTRAP && stop.si_code == libc::SI_USER;
        let signal = if is_for_us { 0 } else { stop.si_signo };
        libc::ptrace(libc::PTRACE_DETACH, tracee, 0_usize, signal as usize);
    }
    nix::errno::Errno::set_raw(errno);
}
