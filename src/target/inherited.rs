//! What rtrace was given at its start, and must pass on to the target unchanged.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use anyhow::Result;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{close, dup2_stdin, dup2_stdout};

use crate::model::Pid;
use crate::os::procfs;

const LAST_SIGNAL: u64 = 64;
/// The size of the kernel's signal set.
const SET_SIZE: usize = 8;

/// Each a bit per signal. The C library keeps two signals to itself, and changes them when the
/// first thread starts, so these go through the kernel's own calls.
static IGNORED_SIGNALS: AtomicU64 = AtomicU64::new(0);
static BLOCKED_SIGNALS: AtomicU64 = AtomicU64::new(0);
static CLOSED_STREAMS: AtomicU8 = AtomicU8::new(0);

/// Before `main`, Rust ignores SIGPIPE and opens /dev/null over closed standard streams. This
/// runs before that.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_AT_START: extern "C" fn() = {
    extern "C" fn note() {
        IGNORED_SIGNALS.store(ignored_signals(), Ordering::Relaxed);
        // SAFETY: with no new set, the kernel only writes the current one to a live word.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_BLOCK,
                0_usize,
                BLOCKED_SIGNALS.as_ptr(),
                SET_SIZE,
            )
        };
        for fd in 0..3 {
            // SAFETY: F_GETFD changes nothing.
            let closed = unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0;
            CLOSED_STREAMS.fetch_or(u8::from(closed) << fd, Ordering::Relaxed);
        }
    }
    note
};

/// The kernel's `sigaction`, whose first word is the handler.
type Action = [usize; 4];

fn is_ignored(signal: u64) -> bool {
    let mut action = Action::default();
    // SAFETY: with no new action, the kernel only writes the current one to a live value.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, 0_usize, &raw mut action, SET_SIZE) };
    action[0] == libc::SIG_IGN
}

fn ignored_signals() -> u64 {
    (1..=LAST_SIGNAL).map(|signal| u64::from(is_ignored(signal)) << (signal - 1)).sum()
}

pub struct Inherited {
    descriptor_limit: (u64, u64),
    /// Blocked from now on, for the supervisor to read.
    pub(super) watched: SigSet,
}

impl Inherited {
    /// Sets this process up for tracing, and remembers how it was. Call while it has one thread.
    pub fn take_over() -> Result<Self> {
        let mut watched: SigSet =
            [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM].into_iter().collect();
        if !is_ignored(Signal::SIGHUP as u64) {
            watched.add(Signal::SIGHUP);
        }
        watched.thread_block()?;
        // SAFETY: neither disposition is a function.
        unsafe {
            // Ignoring SIGCHLD would discard the target's status.
            signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
            signal(Signal::SIGXFSZ, SigHandler::SigIgn)?;
        }
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        // Each event takes a descriptor per CPU and attached thread.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        // To grow the table once there are threads waits for every CPU, also one that waits for us.
        let _ = fcntl(std::io::stderr(), FcntlArg::F_DUPFD_CLOEXEC(hard.min(1024) as i32 - 1))
            .map(close);
        Ok(Self { descriptor_limit: (soft, hard), watched })
    }

    /// Closes our copies of what the command has inherited, but for standard error, so that the other
    /// end of a pipe can tell when the command closes it. Call once the outputs are open.
    pub fn leave_descriptors_to_target(&self) {
        // Their numbers stay taken, or the next file to be opened would get one.
        if let Ok((nothing, _)) = std::io::pipe() {
            let _ = dup2_stdin(&nothing).and_then(|()| dup2_stdout(&nothing));
        }
        let open: Vec<_> = procfs::descriptors(Pid(std::process::id())).collect();
        for fd in open.into_iter().map(|fd| fd as i32).filter(|&fd| fd > libc::STDERR_FILENO) {
            // SAFETY: all that rtrace opens is closed on exec, so nothing of ours owns any other.
            unsafe {
                if libc::fcntl(fd, libc::F_GETFD) == 0 {
                    libc::close(fd);
                }
            }
        }
    }

    /// A bit for each signal that is now ignored and was not at the start, or the other way round.
    pub(super) fn changed_signals(&self) -> u64 {
        ignored_signals() ^ IGNORED_SIGNALS.load(Ordering::Relaxed)
    }

    /// For a forked child: makes system calls only, and few, since a tracer stops it at each.
    pub(super) fn restore(&self, changed_signals: u64) {
        let _ =
            setrlimit(Resource::RLIMIT_NOFILE, self.descriptor_limit.0, self.descriptor_limit.1);
        // Setting even the same disposition could discard a signal that is pending.
        for signal in (1..=LAST_SIGNAL).filter(|signal| changed_signals >> (signal - 1) & 1 == 1) {
            let ignored = IGNORED_SIGNALS.load(Ordering::Relaxed) >> (signal - 1) & 1 == 1;
            let action: Action = [if ignored { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0];
            // SAFETY: the action is a live value, and its handler is no function.
            unsafe {
                libc::syscall(libc::SYS_rt_sigaction, signal, &raw const action, 0_usize, SET_SIZE)
            };
        }
        for fd in (0..3).filter(|fd| CLOSED_STREAMS.load(Ordering::Relaxed) >> fd & 1 == 1) {
            // SAFETY: the child uses no standard stream before its exec.
            unsafe { libc::close(fd) };
        }
        // SAFETY: the kernel only reads the set, from a live word.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_SETMASK,
                BLOCKED_SIGNALS.as_ptr(),
                0_usize,
                SET_SIZE,
            )
        };
    }
}
