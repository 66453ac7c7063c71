//! The threads that empty the kernel's rings. They only copy, so that they always keep up.
//!
//! Each CPU's lane has one. Another passes over all the rings at each tick, which settles the
//! order of the records up to then, and ends the capture.

use std::os::fd::AsFd;
use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use nix::sys::epoll::{Epoll, EpollEvent};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::backlog::Backlog;
use super::batch::Batch;
use super::lane::{self, Lane};
use crate::capture::bpf::Tracer;
use crate::capture::perf::Events;
use crate::model::{Clock, Timestamp};
use crate::os::procfs;
use crate::target::{Order, Progress};

/// A ring wakes us only as it fills, so this is how late a lone event can be.
const TICK_MS: u16 = 20;

struct Shared {
    backlog: Backlog,
    lanes: Vec<Lane>,
    wakeups: Epoll,
    bell: EventFd,
    /// Ends the lanes' threads.
    closing: EventFd,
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
    /// Starts the lanes' threads.
    pub fn prepare(events: &mut Events, tracer: Option<&mut Tracer>) -> Result<Self> {
        keep_freed_memory();
        let event = || EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let (bell, closing) = (event()?, event()?);
        let mut calls = tracer.map(Tracer::take_rings).unwrap_or_default().into_iter();
        let mut samples = events.take_sample_rings().into_iter();
        let rings =
            procfs::cpus("online")?.into_iter().map(|cpu| (cpu, calls.next(), samples.next()));
        let rings = rings.filter(|(_, calls, samples)| calls.is_some() || samples.is_some());
        let lanes = rings
            .map(|(cpu, calls, samples)| Lane::new(cpu, calls, samples, closing.as_fd()))
            .collect::<Result<_>>()?;
        let wakeups = lane::watch(events.descriptors().chain([bell.as_fd()]))?;
        let [stop, stop_when_idle, ended, cleaned_up] = [false; 4].map(AtomicBool::new);
        let shared = Shared {
            backlog: Backlog::default(),
            lanes,
            wakeups,
            bell,
            closing,
            stop,
            stop_when_idle,
            ended,
            cleaned_up,
        };
        let drain = Self { shared: Arc::new(shared), thread: None };
        for index in 0..drain.shared.lanes.len() {
            drain.spawn(move |shared| shared.lanes[index].run(&shared.backlog))?;
        }
        Ok(drain)
    }

    pub fn start(&mut self, events: Events, tracer: Option<Tracer>, clock: Clock) -> Result<()> {
        self.thread = Some(self.spawn(move |shared| {
            let warnings = run(shared, events, tracer, clock);
            shared.cleaned_up.store(true, Ordering::Release);
            warnings
        })?);
        Ok(())
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        let shared = self.shared.clone();
        let thread = std::thread::Builder::new()
            .name("drain".into())
            .spawn(move || work(&shared))
            .context("cannot start a thread")?;
        lane::prioritise(thread.as_pthread_t());
        Ok(thread)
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
        let warnings =
            self.thread.take().map_or_else(Vec::new, |thread| thread.join().unwrap_or_else(failed));
        let _ = self.shared.closing.write(1);
        warnings
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.finish();
    }
}

/// Giving memory back to the kernel takes locks that a lane then waits for, behind a thread that
/// the target's load keeps from running.
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only tune the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
    }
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
    let drain_lanes =
        |force| shared.lanes.iter().filter(|lane| !lane.drain(&shared.backlog, force)).count() == 0;
    let mut batch = Batch::default();
    let mut ready = [EpollEvent::empty(); 64];
    loop {
        let _ = shared.wakeups.wait(&mut ready, TICK_MS);
        let is_idle = || events.is_idle() && tracer.as_ref().is_none_or(Tracer::is_idle);
        if shared.stop.load(Ordering::Acquire)
            || (shared.stop_when_idle.load(Ordering::Acquire) && is_idle())
        {
            break;
        }
        if batch.bytes.is_empty() {
            let began = clock.now();
            events.drain(&mut batch);
            if drain_lanes(false) {
                batch.settled = began;
            }
            tracer.iter_mut().for_each(|tracer| tracer.mark_loss(&mut batch, began));
        }
        shared.backlog.push(&mut batch, false);
    }

    shared.ended.store(true, Ordering::Release);
    events.disable();
    tracer.iter_mut().for_each(Tracer::detach);
    // A program that was preempted in the middle of a record needs the CPU to finish it.
    for _ in (0..100).take_while(|_| !drain_lanes(true)) {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    events.drain(&mut batch);
    tracer.iter_mut().for_each(|tracer| tracer.mark_loss(&mut batch, clock.now()));
    let warnings = events
        .finish(&mut batch, clock.now())
        .into_iter()
        .chain(tracer.iter().flat_map(Tracer::warnings))
        .collect();
    batch.settled = Timestamp(u64::MAX);
    shared.backlog.push(&mut batch, true);
    // The reader goes on while the kernel takes its time to remove the probes.
    drop(closing);
    warnings
}
