//! The signals that could end a wait without killing the process.

use libc::{
    SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGIO, SIGPIPE, SIGSEGV, SIGSYS, SIGTERM,
    SIGTRAP, SIGUSR1, SIGUSR2,
};

use crate::model::Pid;
use crate::os::procfs;

const fn set(signals: &[i32]) -> u64 {
    match signals {
        [] => 0,
        [first, rest @ ..] => 1 << (*first - 1) | set(rest),
    }
}

/// Only a running thread causes these, and the C library keeps the last three for itself.
const OWN: u64 =
    set(&[SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGPIPE, SIGSYS, 32, 33, 34]);
const REAL_TIME: u64 = u64::MAX << 34;
/// Those by which a service is told to act. Every shell and Python catches SIGINT, idle or stuck.
const COMMANDS: u64 = set(&[SIGHUP, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGIO]) | REAL_TIME;

#[derive(Clone, Copy)]
pub struct Handlers {
    caught: u64,
    has_timer: bool,
}

impl Handlers {
    pub fn of(pid: Pid) -> Self {
        let caught = procfs::signals(pid.main_thread(), "SigCgt").unwrap_or(0);
        let timers = std::fs::read(format!("/proc/{pid}/timers")).unwrap_or_default();
        Self { caught, has_timer: !timers.is_empty() }
    }

    /// One of them may write to a pipe that the process itself watches.
    pub fn has_any(self) -> bool {
        self.caught & !OWN != 0
    }

    /// One of them may make it write to another process.
    pub fn takes_commands(self) -> bool {
        self.caught & COMMANDS != 0
    }

    /// That is how a program gives a time limit to a call that has none. /proc does not show an `alarm`.
    pub fn may_time_out(self) -> bool {
        self.caught & set(&[SIGALRM]) != 0 || (self.has_timer && self.has_any())
    }
}
