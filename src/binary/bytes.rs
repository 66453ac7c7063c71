//! The contents of a file, which stay in memory for as long as anything holds them.
//!
//! Someone else may shorten a mapped file while we read it.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::{Arc, Once, Weak};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

#[derive(Clone)]
pub struct Bytes(Arc<Backing>);

/// Finds [`Bytes`] again while something else holds them.
pub(super) struct WeakBytes(Weak<Backing>);

enum Backing {
    Mapped(memmap2::Mmap),
    Owned(Vec<u8>),
}

impl Bytes {
    pub(super) fn map(file: &File, start: u64) -> io::Result<Self> {
        static GUARD: Once = Once::new();
        GUARD.call_once(survive_truncation);
        // Shared, because the kernel puts other tracers' breakpoints in a private mapping.
        // SAFETY: the bytes are only parsed, by code that checks every bound, and the handler below
        // keeps them readable.
        let mapping = unsafe { memmap2::MmapOptions::new().offset(start).map(file) }?;
        Ok(Self(Arc::new(Backing::Mapped(mapping))))
    }

    /// Gives back the pages of a mapped file, which are read again if they are needed.
    pub(super) fn release(&self) {
        if let Backing::Mapped(mapping) = &*self.0 {
            // SAFETY: the mapping is shared and never written, so its bytes stay the same.
            let _ = unsafe { mapping.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }

    pub(super) fn downgrade(&self) -> WeakBytes {
        WeakBytes(Arc::downgrade(&self.0))
    }
}

impl WeakBytes {
    pub fn upgrade(&self) -> Option<Bytes> {
        self.0.upgrade().map(Bytes)
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Backing::Owned(bytes)))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.0 {
            Backing::Mapped(mapping) => mapping,
            Backing::Owned(bytes) => bytes,
        }
    }
}

/// Has zeros replace a page past a file's new end, which would otherwise kill us.
fn survive_truncation() {
    // Nested, so that only the kernel can call it.
    extern "C" fn fill_with_zeros(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: the kernel passes a valid `info`, and the page replaced is one that cannot be read.
        unsafe {
            let size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let page = (*info).si_addr().map_addr(|address| address & !(size - 1));
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            if (*info).si_code != libc::BUS_ADRERR
                || libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) != page
            {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }

    let action =
        SigAction::new(SigHandler::SigAction(fill_with_zeros), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler makes only system calls.
    let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
}
