//! A stopped thread's memory, with the rights that the thread itself has.

use std::io::{IoSlice, IoSliceMut};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};

use crate::arch::{self, Registers};
use crate::model::{SegmentKind, Segments, Tid, little_endian};
use crate::spec::CallGraph;

/// No page is smaller.
const PAGE: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Memory(pub Tid);

impl Memory {
    fn pid(self) -> nix::unistd::Pid {
        nix::unistd::Pid::from_raw(self.0.0 as i32)
    }

    /// As many of the bytes as can be read.
    pub fn bytes(self, address: u64, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        let remote = [RemoteIoVec { base: address as usize, len: size }];
        let read = process_vm_readv(self.pid(), &mut [IoSliceMut::new(&mut bytes)], &remote);
        bytes.truncate(read.unwrap_or(0));
        bytes
    }

    /// Up to and with the first item of zeros, or `most` bytes.
    pub fn until_zero(self, address: u64, item: usize, most: usize) -> Vec<u8> {
        const FIRST_READ: usize = 256;
        let (mut bytes, mut searched) = (Vec::new(), 0);
        while bytes.len() < most {
            let at = address.wrapping_add(bytes.len() as u64);
            let size =
                (most - bytes.len()).min((PAGE - at % PAGE) as usize).min(FIRST_READ + bytes.len());
            let more = self.bytes(at, size);
            bytes.extend(&more);
            let found = bytes[searched..]
                .chunks_exact(item)
                .position(|found| found.iter().all(|&byte| byte == 0));
            if let Some(index) = found {
                bytes.truncate(searched + (index + 1) * item);
            }
            if found.is_some() || more.len() < size {
                break;
            }
            searched = bytes.len() / item * item;
        }
        bytes
    }

    /// Adds what `graph` needs of the stack to `copied`.
    pub fn copy_stack(self, copied: &mut Vec<u8>, registers: &Registers, graph: CallGraph) {
        /// Enough for the frames of a C library's wrappers, which seldom keep a frame pointer.
        const LEAF_FRAMES: usize = 1024;
        const MOST_RECORDS: usize = 1024;
        let (top, word) = (registers.stack_pointer().unwrap_or(0), registers.abi.word_size());
        let size = if graph.frame_pointers { LEAF_FRAMES } else { graph.stack_size as usize };
        Segments::append(copied, SegmentKind::Stack, top, &self.bytes(top, size));
        let mut frame = registers.frame_pointer().filter(|_| graph.frame_pointers);
        for _ in 0..MOST_RECORDS.min(graph.max_frames) {
            let Some((address, record)) =
                frame.map(|address| (address, self.bytes(address, 2 * word)))
            else {
                break;
            };
            Segments::append(copied, SegmentKind::Stack, address, &record);
            frame = record.get(..word).map(little_endian).filter(|&next| next > address);
        }
    }
}

impl arch::Memory for Memory {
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
