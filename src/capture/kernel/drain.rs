//! The threads that empty the kernel's rings. They only copy, so that they always keep up.
//!
//! Each CPU's lane has one. Another passes over all the rings at each tick, which settles the
//! order of the records up to then, and ends the capture.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollEvent};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::lane::{self, Lane};
use super::writers::Leases;
use crate::capture::bpf::Tracer;
use crate::capture::perf::Events;
use crate::capture::transport::backlog::Backlog;
use crate::capture::transport::batch::Batch;
use crate::model::{Clock, Timestamp};
use crate::os::{limits, procfs, real_time};
use crate::target::{Order, Progress};

/// A ring wakes us only as it fills, so this is how late a lone event can be.
const TICK_MS: u16 = 20;
/// The reader holds all that came between two ticks, which with stacks is megabytes in each millisecond.
const BUSY_TICK_MS: u16 = 4;
/// After this many passes in a row with nothing urgent, the next ones are a pause apart. A target
/// that only forks would otherwise pay for waking us twice for each child.
const PATIENT_AFTER: u32 = 16;
const PAUSE: Duration = Duration::from_millis(4);

struct Switchboard {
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
pub struct Remote(Arc<Switchboard>);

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
    board: Arc<Switchboard>,
    thread: Option<JoinHandle<Vec<String>>>,
}

impl Drain {
    /// Starts the lanes' threads, and the one that spills the backlog.
    pub fn prepare(events: &mut Events, tracer: Option<&Tracer>, clock: Clock) -> Result<Self> {
        keep_freed_memory();
        let event = || EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let (bell, closing) = (event()?, event()?);
        let instances = tracer.map(Tracer::map_rings).transpose()?.unwrap_or_default();
        let mut instances: Vec<_> = instances.into_iter().map(Vec::into_iter).collect();
        let mut samples = events.take_sample_rings().into_iter().peekable();
        let mut lanes = Vec::new();
        for cpu in procfs::cpus("present")? {
            let bpf: Vec<_> = instances.iter_mut().filter_map(Iterator::next).collect();
            let samples = samples.next_if(|ring| ring.cpu() == cpu);
            if !bpf.is_empty() || samples.is_some() {
                lanes.push(Lane::new(cpu, bpf, samples, closing.as_fd())?);
            }
        }
        let wakeups = lane::watch(events.descriptors().chain([bell.as_fd()]))?;
        let [stop, stop_when_idle, ended, cleaned_up] = [false; 4].map(AtomicBool::new);
        let board = Switchboard {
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
        let drain = Self { board: Arc::new(board), thread: None };
        for index in 0..drain.board.lanes.len() {
            drain.spawn(move |board| board.lanes[index].run(&board.backlog, clock))?;
        }
        let board = drain.board.clone();
        real_time::spawn("spill", move || board.backlog.spill_until_closed())?;
        Ok(drain)
    }

    pub fn start(
        &mut self,
        events: Events,
        tracer: Option<Tracer>,
        leases: Leases,
        clock: Clock,
    ) -> Result<()> {
        self.thread = Some(self.spawn(move |board| {
            let warnings = run(board, events, tracer, leases, clock);
            board.cleaned_up.store(true, Ordering::Release);
            warnings
        })?);
        Ok(())
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Switchboard) -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        let board = self.board.clone();
        real_time::spawn("drain", move || {
            grow_heap(board.lanes.len() + 1);
            work(&board)
        })
    }

    pub fn backlog(&self) -> &Backlog {
        &self.board.backlog
    }

    pub fn remote(&self) -> Remote {
        Remote(self.board.clone())
    }

    pub fn finish(&mut self) -> Vec<String> {
        self.remote().order(Order::Stop);
        let failed = |_| vec!["the capture failed; the trace is incomplete".into()];
        let warnings =
            self.thread.take().map_or_else(Vec::new, |thread| thread.join().unwrap_or_else(failed));
        let _ = self.board.closing.write(1);
        self.board.backlog.close();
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

/// glibc grows a thread's heap with `mprotect`, which waits for the same locks. So each of the
/// real-time `threads` grows its own ahead of need. No page is used until it is written.
fn grow_heap(threads: usize) {
    const BUDGET: usize = 256 << 20;
    /// A thread's heap has up to 64 MiB, and a block of over half that would be mapped apart.
    const LARGEST_BLOCK: usize = 30 << 20;
    let size = LARGEST_BLOCK.min(BUDGET / threads / 2);
    // Under a limit on memory, the heap grows later or not at all.
    if limits::on_memory().is_none() {
        // SAFETY: the blocks are never used, and malloc's failure is no error here.
        let blocks = std::hint::black_box([(); 2].map(|()| unsafe { libc::malloc(size) }));
        // SAFETY: each is null, or came from malloc.
        blocks.into_iter().for_each(|block| unsafe { libc::free(block) });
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
    board: &Switchboard,
    mut events: Events,
    mut tracer: Option<Tracer>,
    mut leases: Leases,
    clock: Clock,
) -> Vec<String> {
    let closing = Closing(&board.backlog);
    let drain_lanes = |now, force| {
        let each = board.lanes.iter().map(|lane| lane.drain(&board.backlog, now, force));
        each.fold(now, Timestamp::min)
    };
    let mut last_settled = Timestamp(0);
    let mut batch = Batch::default();
    let mut ready = [EpollEvent::empty(); 64];
    let mut needless_wakeups = 0;
    loop {
        if needless_wakeups >= PATIENT_AFTER {
            std::thread::sleep(PAUSE);
        }
        let tick = if board.backlog.is_long() { BUSY_TICK_MS } else { TICK_MS };
        let was_woken = board.wakeups.wait(&mut ready, tick).is_ok_and(|count| count > 0);
        let mut is_idle =
            || events.is_idle() && tracer.as_mut().is_none_or(|it| it.is_idle(clock.now()));
        if board.stop.load(Ordering::Acquire)
            || (board.stop_when_idle.load(Ordering::Acquire) && is_idle())
        {
            break;
        }
        if let Some(tracer) = &tracer {
            leases.make_way(&mut events, tracer);
        }
        if batch.bytes.is_empty() {
            let began = clock.now();
            let was_urgent = events.drain(&mut batch);
            let was_needless = was_woken && !was_urgent;
            needless_wakeups =
                if was_needless { PATIENT_AFTER.min(needless_wakeups + 1) } else { 0 };
            if let Some(tracer) = &tracer {
                tracer.take_old_entries(&mut batch, began);
            }
            // Under a full backlog that lags, but the reader need not hold all that has come since.
            let settled = drain_lanes(began, false);
            if settled > last_settled {
                (batch.settled, last_settled) = (settled, settled);
            }
            if let Some(tracer) = &mut tracer {
                tracer.mark_loss(&mut batch, began);
            }
        }
        board.backlog.push(&mut batch, false);
    }

    board.ended.store(true, Ordering::Release);
    events.disable();
    if let Some(tracer) = &tracer {
        tracer.disable();
        tracer.take_the_rest(&mut batch, clock.now());
    }
    // A program that was preempted in the middle of a record needs the CPU to finish it.
    let end = clock.now();
    for _ in (0..100).take_while(|_| drain_lanes(end, true) < end) {
        std::thread::sleep(Duration::from_millis(1));
    }
    events.drain(&mut batch);
    if let Some(tracer) = &mut tracer {
        tracer.mark_loss(&mut batch, clock.now());
    }
    let warnings = events
        .finish(&mut batch, clock.now())
        .into_iter()
        .chain(tracer.iter().flat_map(Tracer::warnings))
        .collect();
    batch.settled = Timestamp(u64::MAX);
    board.backlog.push(&mut batch, true);
    // The reader goes on while the kernel takes its time to remove the probes.
    drop(closing);
    let linker = tracer.as_ref().and_then(|tracer| tracer.linker.as_ref()?.dismiss());
    let slow_links = tracer.as_mut().map(Tracer::take_slow_links).unwrap_or_default();
    events.close(leases.into_descriptors(), slow_links, linker);
    warnings
}
