//! What rtrace was given at its start, and must pass on to the target unchanged.

use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};

/// Signals whose disposition rtrace or Rust's runtime changes.
const CHANGED: [Signal; 5] =
    [Signal::SIGPIPE, Signal::SIGCHLD, Signal::SIGXFSZ, Signal::SIGBUS, Signal::SIGSEGV];

static IGNORED_SIGNALS: AtomicU8 = AtomicU8::new(0);
static CLOSED_STREAMS: AtomicU8 = AtomicU8::new(0);

/// Before `main`, Rust ignores SIGPIPE and opens /dev/null over closed standard streams. This
/// runs before that.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_AT_START: extern "C" fn() = {
    extern "C" fn note() {
        for (bit, signal) in CHANGED.into_iter().enumerate() {
            IGNORED_SIGNALS.fetch_or(u8::from(is_ignored(signal)) << bit, Ordering::Relaxed);
        }
        for fd in 0..3 {
            // SAFETY: F_GETFD changes nothing.
            let closed = unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0;
            CLOSED_STREAMS.fetch_or(u8::from(closed) << fd, Ordering::Relaxed);
        }
    }
    note
};

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

pub struct Inherited {
    mask: SigSet,
    descriptor_limit: (u64, u64),
    /// Blocked from now on, for the supervisor to read.
    pub(super) watched: SigSet,
}

impl Inherited {
    /// Sets this process up for tracing, and remembers how it was. Call before any thread starts.
    pub fn take_over() -> Result<Self> {
        let mut watched: SigSet =
            [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM].into_iter().collect();
        if !is_ignored(Signal::SIGHUP) {
            watched.add(Signal::SIGHUP);
        }
        let mask = watched.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: neither disposition is a function.
        unsafe {
            // Ignoring SIGCHLD would discard the target's status.
            signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
            signal(Signal::SIGXFSZ, SigHandler::SigIgn)?;
        }
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        // Each event takes a descriptor per CPU and attached thread.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        Ok(Self { mask, descriptor_limit: (soft, hard), watched })
    }

    /// For a forked child: makes system calls only.
    pub(super) fn restore(&self) {
        let _ =
            setrlimit(Resource::RLIMIT_NOFILE, self.descriptor_limit.0, self.descriptor_limit.1);
        for (bit, changed) in CHANGED.into_iter().enumerate() {
            let ignored = IGNORED_SIGNALS.load(Ordering::Relaxed) >> bit & 1 == 1;
            // SAFETY: neither disposition is a function.
            let _ = unsafe {
                signal(changed, if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl })
            };
        }
        for fd in (0..3).filter(|fd| CLOSED_STREAMS.load(Ordering::Relaxed) >> fd & 1 == 1) {
            // SAFETY: the child uses no standard stream before its exec.
            unsafe { libc::close(fd) };
        }
        let _ = self.mask.thread_set_mask();
    }
}
