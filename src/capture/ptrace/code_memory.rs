//! The memory of a traced process, which we may write even where it may not.
//!
//! A kernel with `proc_mem.force_override=ptrace`, as Debian's newest are, allows that only through
//! the file of a thread that still lives and is traced by the writer.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;

use nix::sched::{CloneFlags, clone};
use nix::sys::signal::SigSet;
use nix::sys::wait::{WaitPidFlag, waitpid};

use super::sys;
use crate::model::Tid;

pub struct CodeMemory {
    /// Stays with this address space, whatever becomes of the thread that it was opened for.
    file: File,
    /// The thread that was last known to be in it.
    pub resident: Tid,
}

impl CodeMemory {
    pub fn open(tid: Tid) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(true).open(format!("/proc/{tid}/mem"))?;
        Ok(Self { file, resident: tid })
    }

    pub fn bytes(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.file.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> bool {
        if self.file.write_all_at(bytes, address).is_ok() {
            return true;
        }
        // The resident may have run another program since.
        let is_the_same =
            |other: &Self| other.bytes(address, bytes.len()) == self.bytes(address, bytes.len());
        let other = Self::open(self.resident).ok().filter(is_the_same);
        other.is_some_and(|other| other.file.write_all_at(bytes, address).is_ok())
    }

    /// For a thread that ptrace does not hold, and that must not be stopped. Returns whether each
    /// piece is now at its address.
    ///
    /// To seize a thread does not stop it, but to detach does, unless the tracer simply ends. So a
    /// brief process writes. A thread would not do: the kernel reports a tracee's stops to every
    /// thread of its tracer, and lets a thread be joined before it has let go of its tracees.
    pub fn write_untraced(&self, pieces: &[(u64, &[u8])]) -> bool {
        let write_all =
            || pieces.iter().all(|(at, bytes)| self.file.write_all_at(bytes, *at).is_ok());
        if write_all() {
            return true;
        }
        let (mut stack, mut is_written) = (vec![0; 64 << 10], false);
        let run = Box::new(|| {
            let _ = SigSet::all().thread_block();
            is_written = sys::seize(self.resident, 0).is_ok() && write_all();
            0
        });
        let shared = CloneFlags::CLONE_VM | CloneFlags::CLONE_FILES | CloneFlags::CLONE_VFORK;
        // SAFETY: the child only makes system calls, for which the stack is ample, and this thread
        // sleeps for as long as it uses our memory.
        if let Ok(child) = unsafe { clone(run, &mut stack, shared, None) } {
            let _ = waitpid(child, Some(WaitPidFlag::__WCLONE));
        }
        is_written
    }
}
