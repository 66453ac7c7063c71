//! Telling a signal sent to rtrace alone from one sent to its whole process group.
//!
//! The first must be passed on to the target. The second has reached the target already, and a
//! second Ctrl-C makes many programs skip their clean-up. A signal does not say which it is, so
//! an idle child in the same group is asked whether it got one too.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{self, ForkResult};

/// Senders such as timeout(1) signal their child first and its group right after.
const PATIENCE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 20_000_000 };

pub struct GroupSignalDetector {
    pid: unistd::Pid,
    line: UnixStream,
}

impl GroupSignalDetector {
    /// Call with the signals of interest blocked.
    pub fn fork() -> Result<Self> {
        let (line, far_end) = UnixStream::pair().context("cannot make a socket pair")?;
        line.set_read_timeout(Some(Duration::from_secs(1)))?;
        match crate::os::own_process::fork()? {
            ForkResult::Parent { child } => Ok(Self { pid: child, line }),
            ForkResult::Child => answer(far_end),
        }
    }

    pub fn pid(&self) -> crate::model::Pid {
        crate::model::Pid(self.pid.as_raw() as u32)
    }

    pub fn also_got(&self, signal: Signal) -> bool {
        let mut answer = [0];
        (&self.line)
            .write_all(&[signal as u8])
            .and_then(|()| (&self.line).read_exact(&mut answer))
            .is_ok()
            && answer == [1]
    }
}

impl Drop for GroupSignalDetector {
    fn drop(&mut self) {
        // If it has been killed and reaped, its id may be another's.
        if waitpid(self.pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive) {
            let _ = kill(self.pid, Signal::SIGKILL);
            let _ = waitpid(self.pid, None);
        }
    }
}

fn answer(mut line: UnixStream) -> ! {
    // Under another name, it is not hit by a signal meant for every process called rtrace.
    let _ = nix::sys::prctl::set_name(c"signal-witness");
    let own = line.as_raw_fd() as u32;
    // SAFETY: the child uses no other descriptor, and never returns to the code that owns them.
    unsafe {
        libc::syscall(libc::SYS_close_range, 0, own - 1, 0);
        libc::syscall(libc::SYS_close_range, own + 1, u32::MAX, 0);
    }
    let mut question = [0];
    while line.read_exact(&mut question).is_ok() {
        let asked: SigSet = Signal::try_from(i32::from(question[0])).into_iter().collect();
        // SAFETY: the set and the time are live values, and no information is asked for.
        let got =
            unsafe { libc::sigtimedwait(asked.as_ref(), std::ptr::null_mut(), &PATIENCE) } > 0;
        let _ = line.write_all(&[got.into()]);
    }
    // SAFETY: _exit runs none of the parent's clean-up.
    unsafe { libc::_exit(0) }
}
