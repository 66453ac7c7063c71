//! The memory of a thread that is stopped or asleep, with the rights that the thread itself has.

use std::io::{IoSlice, IoSliceMut};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};

use crate::arch::{self, Registers};
use crate::fetch;
use crate::model::{Pid, SlotKind, Slots, Tid, little_endian};
use crate::os::descriptors;
use crate::spec::CallGraph;

/// Enough for the frames of a C library's wrappers, which seldom keep a frame pointer.
pub const LEAF_FRAMES: usize = 1024;
pub const MOST_FRAME_RECORDS: usize = 1024;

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

    /// Adds the registers, which are the kernel's `pt_regs`, and what `graph` needs of the stack.
    pub fn copy_stack(self, copied: &mut Vec<u8>, saved: &[u8], graph: CallGraph) {
        Slots::append(copied, SlotKind::Registers, 0, saved);
        let registers = Registers::from_kernel(saved);
        let (top, word) = (registers.stack_pointer().unwrap_or(0), registers.abi.word_size());
        let size = if graph.frame_pointers { LEAF_FRAMES } else { graph.stack_size as usize };
        Slots::append(copied, SlotKind::Stack, top, &self.bytes(top, size));
        let mut frame = registers.frame_pointer().filter(|_| graph.frame_pointers);
        for _ in 0..MOST_FRAME_RECORDS.min(graph.max_frames) {
            let Some((address, record)) =
                frame.map(|address| (address, self.bytes(address, 2 * word)))
            else {
                break;
            };
            Slots::append(copied, SlotKind::Stack, address, &record);
            frame = record.get(..word).map(little_endian).filter(|&next| next > address);
        }
    }
}

impl fetch::Memory for ThreadView {
    fn read_exact(&self, address: u64, buffer: &mut [u8]) -> bool {
        ThreadMemory(self.1).read_into(address, buffer) == buffer.len()
    }

    fn describe(&self, fd: i32) -> Option<Vec<u8>> {
        descriptors::describe(self.0, self.1, fd)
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
