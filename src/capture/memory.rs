//! The memory of a thread that is stopped or asleep, with the rights that the thread itself has.

use std::io::{IoSlice, IoSliceMut};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};

use crate::model::{Pid, Tid, little_endian};
use crate::os::descriptors;
use crate::{arch, fetch};

#[derive(Clone, Copy)]
pub struct ThreadMemory(pub Tid);

/// The same, with its descriptors, which belong to its process.
pub struct ThreadView(pub Pid, pub Tid);

impl ThreadMemory {
    fn pid(self) -> nix::unistd::Pid {
        nix::unistd::Pid::from_raw(self.0.0 as i32)
    }

    /// Returns how many bytes could be read.
    fn read_into(self, address: u64, buffer: &mut [u8]) -> usize {
        let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
        process_vm_readv(self.pid(), &mut [IoSliceMut::new(buffer)], &remote).unwrap_or(0)
    }

    /// As many of the bytes as can be read.
    pub fn bytes(self, address: u64, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        let read = self.read_into(address, &mut bytes);
        bytes.truncate(read);
        bytes
    }

    /// Fills each buffer from its address, up to one that cannot be read. Returns how many are full.
    pub fn read_pieces<'a>(self, pieces: impl Iterator<Item = (u64, &'a mut [u8])>) -> usize {
        let ends = |(address, buffer): (u64, &'a mut [u8])| {
            (RemoteIoVec { base: address as usize, len: buffer.len() }, IoSliceMut::new(buffer))
        };
        let (remote, mut local): (Vec<_>, Vec<_>) = pieces.map(ends).unzip();
        if remote.is_empty() {
            return 0;
        }
        let read = process_vm_readv(self.pid(), &mut local, &remote).unwrap_or(0);
        let left_after = |left: &mut usize, piece: &RemoteIoVec| {
            left.checked_sub(piece.len).map(|rest| *left = rest)
        };
        remote.iter().scan(read, left_after).count()
    }
}

impl fetch::Memory for ThreadView {
    fn read_exact(&self, address: u64, buffer: &mut [u8]) -> bool {
        ThreadMemory(self.1).read_into(address, buffer) == buffer.len()
    }

    fn describe(&self, fd: i32) -> Option<Vec<u8>> {
        descriptors::describe(self.0, self.1, fd)
    }

    fn is_socket(&self, fd: i32) -> bool {
        let target = std::fs::read_link(format!("/proc/{}/fd/{fd}", self.1));
        target.is_ok_and(|it| it.as_os_str().as_encoded_bytes().starts_with(b"socket:"))
    }

    fn is_netlink(&self, fd: i32) -> bool {
        descriptors::is_netlink(self.1, fd)
    }
}

impl arch::EmulatedMemory for ThreadMemory {
    fn read(&self, address: u64, size: usize) -> Option<u64> {
        Some(self.bytes(address, size))
            .filter(|bytes| bytes.len() == size)
            .map(|bytes| little_endian(&bytes))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> bool {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        process_vm_writev(self.pid(), &[IoSlice::new(bytes)], &remote) == Ok(bytes.len())
    }
}
