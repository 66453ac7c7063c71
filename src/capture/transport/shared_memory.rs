//! Memory that the kernel writes while we read it.

use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

/// It has no way to store, since that would be a fault.
pub struct ReadOnlyMemory {
    start: NonNull<u8>,
    size: usize,
}

/// The same, but mapped for writing too.
pub struct SharedMemory(ReadOnlyMemory);

// SAFETY: the mapping belongs to the process, not to a thread.
unsafe impl Send for ReadOnlyMemory {}
// SAFETY: a shared reference gives only atomic access, or bytes that its caller vouches for.
unsafe impl Sync for ReadOnlyMemory {}

impl ReadOnlyMemory {
    pub fn map(fd: impl AsFd, offset: usize, size: usize) -> nix::Result<Self> {
        Self::map_with(ProtFlags::PROT_READ, fd, offset, size)
    }

    fn map_with(access: ProtFlags, fd: impl AsFd, offset: usize, size: usize) -> nix::Result<Self> {
        let length = NonZeroUsize::new(size).ok_or(nix::Error::EINVAL)?;
        // SAFETY: a new mapping at an address of the kernel's choice replaces nothing.
        let start = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, fd, offset as i64) }?;
        Ok(Self { start: start.cast(), size })
    }

    fn at(&self, offset: usize, size: usize, alignment: usize) -> *mut u8 {
        assert!(
            offset.is_multiple_of(alignment) && offset <= self.size && size <= self.size - offset
        );
        self.start.as_ptr().wrapping_add(offset)
    }

    /// A load with `Acquire` ordering. Rust allows only a relaxed one on read-only memory.
    pub fn load_word(&self, offset: usize) -> u64 {
        // SAFETY: the place is aligned and inside the mapping, and the kernel accesses it atomically.
        let word = unsafe { AtomicU64::from_ptr(self.at(offset, 8, 8).cast()) }.load(Relaxed);
        fence(Acquire);
        word
    }

    pub fn load_half_word(&self, offset: usize) -> u32 {
        // SAFETY: as for `load_word`.
        let word = unsafe { AtomicU32::from_ptr(self.at(offset, 4, 4).cast()) }.load(Relaxed);
        fence(Acquire);
        word
    }

    /// # Safety
    /// Nothing may write these bytes while the slice lives.
    pub unsafe fn bytes(&self, offset: usize, size: usize) -> &[u8] {
        // SAFETY: the range is inside the mapping, and the caller rules out writes.
        unsafe { std::slice::from_raw_parts(self.at(offset, size, 1), size) }
    }
}

impl SharedMemory {
    pub fn map(fd: impl AsFd, size: usize) -> nix::Result<Self> {
        ReadOnlyMemory::map_with(ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, fd, 0, size)
            .map(Self)
    }

    pub fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: as for `load_word`, and the mapping is writable.
        unsafe { AtomicU64::from_ptr(self.0.at(offset, 8, 8).cast()) }
    }

    pub fn read_only(&self) -> &ReadOnlyMemory {
        &self.0
    }
}

impl Drop for ReadOnlyMemory {
    fn drop(&mut self) {
        // SAFETY: every borrow of the mapping has ended.
        let _ = unsafe { munmap(self.start.cast(), self.size) };
    }
}
