//! Taking turns with a busy thread of the target on its own CPU, so that no idle CPU is ever woken.
//!
//! The scheduler wakes a thread where it last ran if only `SCHED_IDLE` threads are running there. So
//! the tracing thread goes to that CPU, in that class. Any other work would starve it there, and the
//! target with it, so a thread of normal priority makes both changes and undoes them when stops get rare.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{Pid, gettid};

use crate::model::Tid;
use crate::os::{own_process, procfs};

/// About the longest that the tracing thread can be starved.
const TICK: Duration = Duration::from_millis(2);
/// In ticks, after tries that have all failed at once.
const LONGEST_REST: u32 = 512;
const SCORE_TO_BEGIN: i64 = 256;
/// In each tick.
const SCORE_TO_GO_ON: i64 = 16;
/// Threads that run side by side are better served from a CPU apart.
const COST_OF_A_CHANGE: i64 = 8;

/// What the tracing thread has seen of late.
#[derive(Default)]
struct Stops {
    last: AtomicU32,
    /// One for each stop of the same thread as the one before.
    score: AtomicI64,
    /// The steward has been called, and has not finished.
    is_watched: AtomicBool,
}

/// Only for the tracing thread.
#[derive(Default)]
pub struct Sharing {
    stops: Arc<Stops>,
    steward: Option<(SyncSender<()>, JoinHandle<Option<()>>)>,
}

impl Sharing {
    pub fn note_stop(&mut self, tid: Tid, has_spare_cpus: bool) {
        let gain =
            if self.stops.last.swap(tid.0, Relaxed) == tid.0 { 1 } else { -COST_OF_A_CHANGE };
        let score = (self.stops.score.load(Relaxed) + gain).max(0);
        self.stops.score.store(score, Relaxed);
        if score >= SCORE_TO_BEGIN && has_spare_cpus && !self.stops.is_watched.swap(true, Relaxed) {
            self.call_steward();
        }
    }

    fn call_steward(&mut self) {
        if self.steward.is_none() {
            let ((bell, calls), stops, tracer) =
                (mpsc::sync_channel(1), self.stops.clone(), gettid());
            let thread = own_process::spawn("steward", move || serve(tracer, &stops, &calls));
            self.steward = thread.ok().map(|thread| (bell, thread));
        }
        if let Some((bell, _)) = &self.steward {
            let _ = bell.try_send(());
        }
    }
}

impl Drop for Sharing {
    /// The steward knows the tracing thread by an id, which must not outlive it.
    fn drop(&mut self) {
        if let Some((bell, thread)) = self.steward.take() {
            drop(bell);
            let _ = thread.join();
        }
    }
}

fn serve(tracer: Pid, stops: &Stops, calls: &Receiver<()>) -> Option<()> {
    let allowed = sched_getaffinity(tracer).ok().filter(|_| can_come_back())?;
    let pause = |ticks| calls.recv_timeout(TICK * ticks) != Err(RecvTimeoutError::Disconnected);
    let mut rest = 0;
    while calls.recv().is_ok() {
        let (mut ticks, mut place) = (0, None);
        while stops.score.swap(0, Relaxed) >= SCORE_TO_GO_ON
            && let Some(cpu) = procfs::last_cpu(Tid(stops.last.load(Relaxed)))
            && allowed.is_set(cpu) == Ok(true)
            && (place.replace(cpu) == Some(cpu) || join(tracer, cpu).is_some())
            && pause(1)
        {
            ticks += 1;
        }
        set_class(tracer, libc::SCHED_OTHER);
        let _ = sched_setaffinity(tracer, &allowed);
        rest = if ticks > 2 { 0 } else { (2 * rest).clamp(1, LONGEST_REST) };
        pause(rest);
        stops.is_watched.store(false, Relaxed);
    }
    None
}

fn join(tracer: Pid, cpu: usize) -> Option<()> {
    let mut only = CpuSet::new();
    only.set(cpu).and_then(|()| sched_setaffinity(tracer, &only)).ok()?;
    set_class(tracer, libc::SCHED_IDLE).then_some(())
}

/// To leave `SCHED_IDLE` takes the right to have the nice value that the thread has. Asking for
/// a better one shows that right, unless there is none.
fn can_come_back() -> bool {
    const BEST_NICE: i32 = -20;
    // SAFETY: these calls take no pointer, and change only this thread, and that only for a moment.
    unsafe {
        let (own, nice) = (gettid().as_raw() as _, libc::nice(0));
        libc::syscall(libc::SYS_sched_getscheduler, 0) == i64::from(libc::SCHED_OTHER)
            && nice > BEST_NICE
            && libc::setpriority(libc::PRIO_PROCESS, own, nice - 1) == 0
            && libc::setpriority(libc::PRIO_PROCESS, own, nice) == 0
    }
}

fn set_class(thread: Pid, class: i32) -> bool {
    let priority = 0;
    // SAFETY: the kernel reads one int. musl's own function only fails.
    unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, thread.as_raw(), class, &raw const priority)
            == 0
    }
}
