//! The thread that empties the kernel's rings. It only copies, so that it always keeps up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::backlog::Backlog;
use super::batch::Batch;
use super::bpf::Tracer;
use super::perf::Events;
use crate::model::{Clock, Timestamp};
use crate::target::{Order, Progress};

/// A ring wakes us only as it fills, so this is how late a lone event can be.
const TICK_MS: u16 = 25;

struct Shared {
    backlog: Backlog,
    rings: Epoll,
    bell: EventFd,
    stop: AtomicBool,
    stop_when_idle: AtomicBool,
    /// Set once no more events are taken.
    ended: AtomicBool,
    /// Set once nothing of ours is left in the kernel.
    cleaned_up: AtomicBool,
}

/// Lets another thread end the capture.
pub struct Remote(Arc<Shared>);

impl Remote {
    /// Returns how far the capture had come.
    pub fn order(&self, order: Order) -> Progress {
        let progress =
            match [&self.0.ended, &self.0.cleaned_up].map(|flag| flag.load(Ordering::Acquire)) {
                [_, true] => Progress::CleanedUp,
                [true, _] => Progress::Ended,
                _ => Progress::Running,
            };
        let flag = if order == Order::Stop { &self.0.stop } else { &self.0.stop_when_idle };
        flag.store(true, Ordering::Release);
        let _ = self.0.bell.write(1);
        progress
    }
}

pub struct Drain {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Vec<String>>>,
}

impl Drain {
    pub fn prepare(events: &Events, tracer: Option<&Tracer>) -> Result<Self> {
        let rings = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        // Edge-triggered, because a BPF ring counts as readable from its first byte.
        let wake = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0);
        for fd in events.descriptors().chain(tracer.into_iter().flat_map(Tracer::descriptors)) {
            rings.add(fd, wake)?;
        }
        rings.add(&bell, wake)?;
        let [stop, stop_when_idle, ended, cleaned_up] = [false; 4].map(AtomicBool::new);
        let shared = Shared {
            backlog: Backlog::default(),
            rings,
            bell,
            stop,
            stop_when_idle,
            ended,
            cleaned_up,
        };
        Ok(Self { shared: Arc::new(shared), thread: None })
    }

    pub fn start(&mut self, events: Events, tracer: Option<Tracer>, clock: Clock) -> Result<()> {
        let shared = self.shared.clone();
        let thread = std::thread::Builder::new().name("drain".into()).spawn(move || {
            let warnings = run(&shared, events, tracer, clock);
            shared.cleaned_up.store(true, Ordering::Release);
            warnings
        });
        let thread = thread.context("cannot start a thread")?;
        prioritise(&thread);
        self.thread = Some(thread);
        Ok(())
    }

    pub fn backlog(&self) -> &Backlog {
        &self.shared.backlog
    }

    pub fn remote(&self) -> Remote {
        Remote(self.shared.clone())
    }

    pub fn finish(&mut self) -> Vec<String> {
        self.remote().order(Order::Stop);
        let failed = |_| vec!["the capture failed; the trace is incomplete".into()];
        self.thread.take().map_or_else(Vec::new, |thread| thread.join().unwrap_or_else(failed))
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.finish();
    }
}

/// At normal priority, a few hundred busy threads of the target would starve the drain.
fn prioritise(thread: &JoinHandle<Vec<String>>) {
    use std::os::unix::thread::JoinHandleExt;
    let lowest = libc::sched_param { sched_priority: 1 };
    // SAFETY: the handle keeps the thread's id valid, and the parameter is a live value.
    unsafe { libc::pthread_setschedparam(thread.as_pthread_t(), libc::SCHED_FIFO, &lowest) };
}

/// Wakes the reader of the backlog however this thread ends.
struct Closing<'a>(&'a Backlog);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

fn run(
    shared: &Shared,
    mut events: Events,
    mut tracer: Option<Tracer>,
    clock: Clock,
) -> Vec<String> {
    let closing = Closing(&shared.backlog);
    let mut batch = Batch::default();
    let mut ready = [EpollEvent::empty(); 64];
    loop {
        let _ = shared.rings.wait(&mut ready, TICK_MS);
        let is_idle = || events.is_idle() && tracer.as_ref().is_none_or(Tracer::is_idle);
        if shared.stop.load(Ordering::Acquire)
            || (shared.stop_when_idle.load(Ordering::Acquire) && is_idle())
        {
            break;
        }
        // With the backlog full the rings are left to overflow, which the kernel counts.
        if batch.bytes.is_empty() {
            let began = clock.now();
            events.drain(&mut batch);
            if tracer.as_mut().is_none_or(|tracer| tracer.drain(&mut batch, began)) {
                batch.settled = began;
            }
        }
        shared.backlog.push(&mut batch, false);
    }

    shared.ended.store(true, Ordering::Release);
    let mut warnings = Vec::new();
    events.disable();
    if let Some(tracer) = &mut tracer {
        tracer.detach();
        // A program that was preempted in the middle of a record needs the CPU to finish it.
        for _ in (0..100).take_while(|_| !tracer.drain(&mut batch, clock.now())) {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        warnings.extend(tracer.warnings());
    }
    events.drain(&mut batch);
    warnings.extend(events.finish(&mut batch, clock.now()));
    batch.settled = Timestamp(u64::MAX);
    shared.backlog.push(&mut batch, true);
    // The reader goes on while the kernel takes its time to remove the probes.
    drop(closing);
    warnings
}
