//! Reading a BPF ring buffer (Documentation/bpf/ringbuf.rst).

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering;

use super::sys::Map;
use super::wire;
use crate::capture::transport::batch::{Batch, EntryKind};
use crate::capture::transport::shared_memory::{ReadOnlyMemory, SharedMemory};
use crate::os::kernel::page_size;

const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;
const HEADER: usize = 8;

pub struct Ring {
    fd: OwnedFd,
    /// Our position.
    consumer: SharedMemory,
    /// The kernel's position, then the data and its start again, so that no record wraps.
    producer: ReadOnlyMemory,
    data_start: usize,
    size: usize,
}

impl Ring {
    pub fn map(map: &Map) -> std::io::Result<Self> {
        Self::for_records_up_to(map.entries(), map)
    }

    /// What is mapped twice counts twice as resident, and takes twice the time.
    pub fn for_records_up_to(largest: usize, map: &Map) -> std::io::Result<Self> {
        let (fd, size, page) = (map.as_fd(), map.entries(), page_size());
        let consumer = SharedMemory::map(fd, page)?;
        Ok(Self {
            fd: fd.try_clone_to_owned()?,
            consumer,
            producer: ReadOnlyMemory::map(fd, page, page + size + size.min(largest))?,
            data_start: page,
            size,
        })
    }

    /// Returns false if it stopped at a record that is still being written.
    pub fn drain(&mut self, batch: &mut Batch) -> bool {
        self.for_each(|record| batch.push(wire::time(record), EntryKind::Bpf, record))
    }

    /// The same, for whatever its records are.
    pub fn for_each(&mut self, mut each: impl FnMut(&[u8])) -> bool {
        let end = self.producer.load_word(0);
        let mut position = self.consumer.word(0).load(Ordering::Relaxed);
        while position < end {
            let at = self.data_start + (position as usize & (self.size - 1));
            let header = self.producer.load_half_word(at);
            if header & BUSY != 0 {
                break;
            }
            let size = (header & !DISCARDED) as usize;
            if header & DISCARDED == 0 {
                // SAFETY: the record is committed, and stays until our position passes it.
                each(unsafe { self.producer.bytes(at + HEADER, size) });
            }
            position += (HEADER + size).next_multiple_of(8) as u64;
        }
        self.consumer.word(0).store(position, Ordering::Release);
        position >= end
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
