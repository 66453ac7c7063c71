//! Mapping files that someone else may shorten while we read them.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Once;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// Opens a regular file. A FIFO or a device in its place is neither waited on nor woken.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let not_regular = || io::Error::other("it is not a regular file");
    path.metadata()?.is_file().then_some(()).ok_or_else(not_regular)?;
    let file =
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    file.metadata()?.is_file().then_some(file).ok_or_else(not_regular)
}

pub fn map(file: &File) -> io::Result<memmap2::Mmap> {
    static GUARD: Once = Once::new();
    GUARD.call_once(|| {
        let action = SigAction::new(
            SigHandler::SigAction(fill_with_zeros),
            SaFlags::empty(),
            SigSet::empty(),
        );
        // SAFETY: the handler makes only system calls.
        let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
    });
    // Shared, because the kernel puts other tracers' breakpoints in a private mapping.
    // SAFETY: the bytes are only parsed, by code that checks every bound, and the handler below
    // keeps them readable.
    unsafe { memmap2::MmapOptions::new().map(file) }
}

/// Replaces a page past a file's new end, which would otherwise kill us.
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
