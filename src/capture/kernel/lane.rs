//! One CPU's rings, and the real-time thread on that CPU that empties them as they fill.
//!
//! While it copies, nothing else runs there to fill them further. So it keeps up with any load,
//! and the target is delayed only as by any other task of higher priority.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use crate::capture::transport::backlog::Backlog;
use crate::capture::transport::batch::Batch;
use crate::capture::{bpf, perf};
use crate::os::real_time;

/// How long the thread keeps its CPU while another one is emptying the same rings.
const LONGEST_SPIN: Duration = Duration::from_millis(20);
const CLOSING: u64 = 1;

pub struct Lane {
    cpu: u32,
    wakeups: Epoll,
    rings: Mutex<Rings>,
}

struct Rings {
    bpf: Vec<bpf::Ring>,
    samples: Option<perf::SampleRing>,
    /// Not empty only while the backlog has no room for it.
    batch: Batch,
}

/// Edge-triggered, because a BPF ring counts as readable from its first byte.
pub fn watch<'a>(fds: impl Iterator<Item = BorrowedFd<'a>>) -> Result<Epoll> {
    let wakeups = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    for fd in fds {
        wakeups.add(fd, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
    }
    Ok(wakeups)
}

impl Lane {
    /// Its thread ends when `closing` becomes readable.
    pub fn new(
        cpu: u32,
        bpf: Vec<bpf::Ring>,
        samples: Option<perf::SampleRing>,
        closing: BorrowedFd<'_>,
    ) -> Result<Self> {
        let wakeups = watch(bpf.iter().map(AsFd::as_fd).chain(samples.iter().map(AsFd::as_fd)))?;
        wakeups.add(closing, EpollEvent::new(EpollFlags::EPOLLIN, CLOSING))?;
        Ok(Self {
            cpu,
            wakeups,
            rings: Mutex::new(Rings { bpf, samples, batch: Batch::default() }),
        })
    }

    pub fn run(&self, backlog: &Backlog) {
        real_time::stay_on(self.cpu);
        let mut ready = [EpollEvent::empty(); 5];
        loop {
            let count = self.wakeups.wait(&mut ready, EpollTimeout::NONE).unwrap_or(0);
            if ready[..count].iter().any(|event| event.data() == CLOSING) {
                return;
            }
            self.drain(backlog, false);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Rings> {
        let began = Instant::now();
        while began.elapsed() < LONGEST_SPIN {
            match self.rings.try_lock() {
                Ok(rings) => return rings,
                Err(_) => std::thread::yield_now(),
            }
        }
        self.rings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether all that the rings held is now in the backlog. With that full and `force`
    /// not set, they are left to overflow, which the kernel counts.
    pub fn drain(&self, backlog: &Backlog, force: bool) -> bool {
        let Rings { bpf, samples, batch } = &mut *self.lock();
        if !batch.bytes.is_empty() && !backlog.push(batch, force) {
            return false;
        }
        if let Some(ring) = samples {
            ring.drain(batch);
        }
        let is_whole = bpf.iter_mut().fold(true, |is_whole, ring| ring.drain(batch) & is_whole);
        (batch.bytes.is_empty() || backlog.push(batch, force)) && is_whole
    }
}
