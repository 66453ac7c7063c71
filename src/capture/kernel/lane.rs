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
use crate::model::{Clock, Timestamp};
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
    /// All that the rings had before the first time has been read, and before the second queued.
    read_until: Timestamp,
    queued_until: Timestamp,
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
            rings: Mutex::new(Rings {
                bpf,
                samples,
                batch: Batch::default(),
                read_until: Timestamp(0),
                queued_until: Timestamp(0),
            }),
        })
    }

    pub fn run(&self, backlog: &Backlog, clock: Clock) {
        real_time::stay_on(self.cpu);
        let mut ready = [EpollEvent::empty(); 5];
        loop {
            let count = self.wakeups.wait(&mut ready, EpollTimeout::NONE).unwrap_or(0);
            if ready[..count].iter().any(|event| event.data() == CLOSING) {
                return;
            }
            let now = clock.now();
            self.lock_keeping_cpu().drain(backlog, now, false);
        }
    }

    fn lock_keeping_cpu(&self) -> MutexGuard<'_, Rings> {
        let began = Instant::now();
        while began.elapsed() < LONGEST_SPIN {
            match self.rings.try_lock() {
                Ok(rings) => return rings,
                Err(_) => std::thread::yield_now(),
            }
        }
        self.lock()
    }

    fn lock(&self) -> MutexGuard<'_, Rings> {
        self.rings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the time before which all records are in the backlog, which is `now` or later if it
    /// had room. With that full and `force` not set, the rings overflow, which the kernel counts.
    pub fn drain(&self, backlog: &Backlog, now: Timestamp, force: bool) -> Timestamp {
        // Spinning here could preempt the very thread whose lock in malloc the lane is waiting for.
        self.lock().drain(backlog, now, force)
    }
}

impl Rings {
    fn drain(&mut self, backlog: &Backlog, now: Timestamp, force: bool) -> Timestamp {
        let Self { bpf, samples, batch, read_until, queued_until } = self;
        let queue = |batch: &mut Batch| batch.bytes.is_empty() || backlog.push(batch, force);
        if !queue(batch) {
            return *queued_until;
        }
        *queued_until = *read_until;
        if let Some(ring) = samples {
            ring.drain(batch);
        }
        if bpf.iter_mut().fold(true, |is_whole, ring| ring.drain(batch) & is_whole) {
            *read_until = now.max(*read_until);
        }
        if queue(batch) {
            *queued_until = *read_until;
        }
        *queued_until
    }
}
