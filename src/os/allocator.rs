//! The system's allocator, but for what happens when it has no memory: rtrace says why, and ends.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use super::limits;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

static RESERVE: AtomicPtr<libc::c_void> = AtomicPtr::new(std::ptr::null_mut());
static HAS_USED_RESERVE: AtomicBool = AtomicBool::new(false);

// SAFETY: each method returns what `System` has returned for the same arguments.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        insist(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        insist(|| unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are the same, and a failure leaves the block as it was.
        insist(|| unsafe { System.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline]
fn insist(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    loop {
        let block = allocate();
        if !block.is_null() {
            return block;
        }
        use_reserve();
    }
}

#[cold]
fn use_reserve() {
    let reserve = RESERVE.swap(std::ptr::null_mut(), Ordering::AcqRel);
    if reserve.is_null() {
        give_up();
    }
    HAS_USED_RESERVE.store(true, Ordering::Release);
    // SAFETY: it came from malloc, and the swap has made it ours alone.
    unsafe { libc::free(reserve) };
}

/// It allocates nothing.
fn give_up() -> ! {
    let _ = writeln!(std::io::stderr(), "{}: {Shortage}", crate::error::program_name());
    // SAFETY: _exit runs none of rtrace's clean-up.
    unsafe { libc::_exit(1) }
}

/// Says that there is no memory, and what limits it.
pub struct Shortage;

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("out of memory")?;
        limits::on_memory().map_or(Ok(()), |limit| write!(f, "; {limit}"))
    }
}

/// Call first. Does nothing unless the process's memory has a limit.
pub fn fit_within_limit() {
    if limits::on_memory().is_none() {
        return;
    }
    // glibc would set 64 MiB of addresses aside for each thread.
    #[cfg(target_env = "gnu")]
    // SAFETY: it only tunes the allocator.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
    // Rust's runtime panics if it cannot map a new thread's signal stack.
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match nix::errno::Errno::last() {
        nix::errno::Errno::ENOMEM => give_up(),
        _ => usual(panic),
    }));
}

/// For a process that has work to finish when memory runs out. It must then stop at once.
pub fn keep_reserve() {
    const SIZE: usize = 4 << 20;
    // SAFETY: the block is never written, and only `use_reserve` frees it.
    RESERVE.store(unsafe { libc::malloc(SIZE) }, Ordering::Release);
}

pub fn has_used_reserve() -> bool {
    HAS_USED_RESERVE.load(Ordering::Acquire)
}

pub fn give_back_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches no block that is in use.
    unsafe {
        libc::malloc_trim(0)
    };
}
