//! Raising the semaphores that the kernel raises in the wrong mapping.
//!
//! A BPF program may not write to a process under lockdown. So it asks this thread, and waits.

use std::fs::OpenOptions;
use std::io::PipeWriter;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::Ring;
use super::layouts::{SEMAPHORE_WAIT_NS, SemaphoreRequest};
use crate::capture::transport::shared_memory::page_size;
use crate::model::Clock;

/// Enough for some thousands of processes that start at once.
pub fn ring_size() -> usize {
    page_size().max(64 << 10)
}

/// The thread ends when the result is dropped.
pub fn serve(requests: BorrowedFd<'_>) -> Result<PipeWriter> {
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
            ring.for_each(|record| drop(raise(bytemuck::pod_read_unaligned(record))));
        }
    };
    std::thread::Builder::new()
        .name("semaphores".into())
        .spawn(work)
        .context("cannot start a thread")?;
    Ok(running)
}

/// The program counts any failure, since it sees no change.
fn raise(request: SemaphoreRequest) -> std::io::Result<()> {
    let memory = OpenOptions::new().write(true).open(format!("/proc/{}/mem", request.tid))?;
    // Only while the thread still waits is it sure not to have run another program since.
    if Clock::new(libc::CLOCK_MONOTONIC, true).now().0 < request.time + SEMAPHORE_WAIT_NS / 2 {
        memory
            .write_all_at(&(request.count as u16).wrapping_add(1).to_ne_bytes(), request.address)?;
    }
    Ok(())
}
