//! The memory of a traced process, which we may write even where it may not.
//!
//! A kernel with `proc_mem.force_override=ptrace`, as Debian's newest are, allows that only through
//! the file of a thread that still lives and is traced by the writer.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;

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
}
