//! What the program cannot do itself, and asks a thread of ours to do at once.
//!
//! It may not write to a process under lockdown, as raising a semaphore takes. Nor can it hold a
//! program that has no path, and that will be gone with its process.

use std::fs::OpenOptions;
use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::Ring;
use super::layouts::{ERRAND_WAIT_NS, SemaphoreRequest};
use super::sys::Map;
use crate::model::{Clock, Tid, little_endian};
use crate::os::kernel::page_size;
use crate::os::{held_mounts, real_time, unlinked};

/// Enough for some thousands of processes that start at once.
pub fn ring_size() -> usize {
    page_size().max(64 << 10)
}

/// Passes each record of the ring to `errand`. The thread ends when the result is dropped.
pub fn serve(requests: &Map, errand: fn(&[u8]) -> io::Result<()>) -> Result<PipeWriter> {
    serve_on(&[None], PollTimeout::NONE, requests, move |record| drop(errand(record)))
}

/// The same with a thread on each of `cpus`, which also looks at the ring after each `tick`.
pub fn serve_on(
    cpus: &[Option<u32>],
    tick: PollTimeout,
    requests: &Map,
    errand: impl Fn(&[u8]) + Send + Sync + 'static,
) -> Result<PipeWriter> {
    let ring = Mutex::new(Ring::map(requests).context("cannot map a BPF ring")?);
    let requests = requests.clone();
    let (ended, running) = io::pipe().context("cannot make a pipe")?;
    let work = Arc::new(move || {
        loop {
            let mut polls =
                [requests.as_fd(), ended.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(&mut polls, tick);
            if polls[1].any() == Some(true) {
                return;
            }
            // An errand can block, and must not keep the other thread from the ring.
            let mut records = Vec::new();
            let take = |record: &[u8]| records.push(record.to_vec());
            ring.lock().unwrap_or_else(PoisonError::into_inner).for_each(take);
            records.iter().for_each(|record| errand(record));
        }
    });
    for &cpu in cpus {
        let work = work.clone();
        real_time::spawn("errands", move || {
            if let Some(cpu) = cpu {
                real_time::stay_on(cpu);
            }
            work()
        })?;
    }
    Ok(running)
}

/// For one that the kernel raises in the wrong mapping. The program counts any failure, since it
/// sees no change.
pub fn raise_semaphore(record: &[u8]) -> io::Result<()> {
    let request: SemaphoreRequest = bytemuck::pod_read_unaligned(record);
    let memory = OpenOptions::new().write(true).open(format!("/proc/{}/mem", request.tid))?;
    // Only while the thread still waits is it sure not to have run another program since.
    if Clock::new(libc::CLOCK_MONOTONIC, true).now().0 < request.time + ERRAND_WAIT_NS / 2 {
        memory
            .write_all_at(&(request.count as u16).wrapping_add(1).to_ne_bytes(), request.address)?;
    }
    Ok(())
}

/// The record is the id of a process that has just started it.
pub fn keep_program(record: &[u8]) -> io::Result<()> {
    unlinked::program(Tid(little_endian(record) as u32)).open().map(|file| unlinked::keep(&file))
}

/// The record is the id of a thread that has come into another mount namespace.
pub fn keep_mounts(record: &[u8]) -> io::Result<()> {
    held_mounts::hold(Tid(little_endian(record) as u32))
}
