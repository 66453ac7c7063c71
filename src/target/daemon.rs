//! `-D`: the command keeps rtrace's process id and parent, and rtrace goes on as another process.

use nix::sys::wait::waitpid;
use nix::unistd::{self, ForkResult, Pid};

/// How far the tracer moves away from the command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Daemon {
    Grandchild,
    OwnGroup,
    OwnSession,
}

impl Daemon {
    /// A fork with the parts exchanged: this process gets `Child`, and a grandchild that it cannot
    /// wait for gets `Parent`.
    ///
    /// # Safety
    /// This process must have one thread.
    pub(super) unsafe fn fork(self) -> nix::Result<ForkResult> {
        let command = unistd::getpid();
        // SAFETY: the caller vouches for the one thread.
        if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
            waitpid(child, None)?;
            return Ok(ForkResult::Child);
        }
        // SAFETY: a child of a fork has one thread. _exit runs none of rtrace's clean-up.
        unsafe {
            if !matches!(unistd::fork(), Ok(ForkResult::Child)) {
                libc::_exit(0);
            }
        }
        match self {
            Self::Grandchild => {}
            Self::OwnGroup => unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0))?,
            Self::OwnSession => _ = unistd::setsid()?,
        }
        Ok(ForkResult::Parent { child: command })
    }
}
