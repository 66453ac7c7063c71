//! Memory that the kernel writes while we read it.

use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

pub struct SharedMemory {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: the mapping belongs to the process, not to a thread.
unsafe impl Send for SharedMemory {}
// SAFETY: a shared reference gives only atomics, or bytes that its caller vouches for.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    pub fn map(
        fd: BorrowedFd<'_>,
        offset: usize,
        size: usize,
        writable: bool,
    ) -> nix::Result<Self> {
        let access = if writable {
            ProtFlags::PROT_READ | ProtFlags::PROT_WRITE
        } else {
            ProtFlags::PROT_READ
        };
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

    pub fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the place is aligned and inside the mapping, and the kernel accesses it atomically.
        unsafe { AtomicU64::from_ptr(self.at(offset, 8, 8).cast()) }
    }

    pub fn half_word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: as for `word`.
        unsafe { AtomicU32::from_ptr(self.at(offset, 4, 4).cast()) }
    }

    /// # Safety
    /// The kernel must not write these bytes while the slice lives.
    pub unsafe fn bytes(&self, offset: usize, size: usize) -> &[u8] {
        // SAFETY: the range is inside the mapping, and the caller rules out writes.
        unsafe { std::slice::from_raw_parts(self.at(offset, size, 1), size) }
    }

    /// For a writable mapping that no program reads yet.
    pub fn write(&mut self, offset: usize, data: &[u8]) {
        // SAFETY: the range is inside the mapping, and `&mut self` rules out other borrows.
        unsafe {
            self.at(offset, data.len(), 1).copy_from_nonoverlapping(data.as_ptr(), data.len())
        };
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: every borrow of the mapping has ended.
        let _ = unsafe { munmap(self.start.cast(), self.size) };
    }
}
