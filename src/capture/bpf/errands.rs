//! What the program cannot do itself, and asks a thread of ours to do at once.
//!
//! It may not write to a process under lockdown, as raising a semaphore takes. Nor can it hold a
//! program that has no path, and that will be gone with its process.

use std::fs::OpenOptions;
use std::io::PipeWriter;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::thread::JoinHandleExt;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::Ring;
use super::layouts::{SEMAPHORE_WAIT_NS, SemaphoreRequest};
use crate::capture::transport::lane::prioritise;
use crate::capture::transport::shared_memory::page_size;
use crate::model::{Clock, Tid, little_endian};
use crate::os::unlinked;

/// Enough for some thousands of processes that start at once.
pub fn ring_size() -> usize {
    page_size().max(64 << 10)
}

/// Passes each record of the ring to `errand`. The thread ends when the result is dropped.
pub fn serve(
    requests: BorrowedFd<'_>,
    errand: fn(&[u8]) -> std::io::Result<()>,
) -> Result<PipeWriter> {
    let mut ring = Ring::map(requests, ring_size()).context("cannot map a BPF ring")?;
    let (ended, running) = std::io::pipe().context("cannot make a pipe")?;
    let work = move || {
        loop {
            let mut polls =
                [ring.as_fd(), ended.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(&mut polls, PollTimeout::NONE);
            if polls[1].any() == Some(true) {
                return;
            }
            ring.for_each(|record| drop(errand(record)));
        }
    };
    let thread = std::thread::Builder::new().name("errands".into()).spawn(work);
    prioritise(thread.context("cannot start a thread")?.into_pthread_t());
    Ok(running)
}

/// For one that the kernel raises in the wrong mapping. The program counts any failure, since it
/// sees no change.
pub fn raise_semaphore(record: &[u8]) -> std::io::Result<()> {
    let request: SemaphoreRequest = bytemuck::pod_read_unaligned(record);
    let memory = OpenOptions::new().write(true).open(format!("/proc/{}/mem", request.tid))?;
    // Only while the thread still waits is it sure not to have run another program since.
    if Clock::new(libc::CLOCK_MONOTONIC, true).now().0 < request.time + SEMAPHORE_WAIT_NS / 2 {
        memory
            .write_all_at(&(request.count as u16).wrapping_add(1).to_ne_bytes(), request.address)?;
    }
    Ok(())
}

/// The record is the id of a process that has just started it.
pub fn keep_program(record: &[u8]) -> std::io::Result<()> {
    unlinked::program(Tid(little_endian(record) as u32)).open().map(|file| unlinked::keep(&file))
}
