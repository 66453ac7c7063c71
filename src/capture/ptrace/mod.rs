//! The engine that needs no privilege: ptrace(2) stops each thread at its system calls, its
//! signals and our breakpoints.
//!
//! One thread does all the tracing, since only the thread that attached may. It queues what it
//! sees, and when the queue is full the target waits. So nothing is ever lost.

mod attach;
mod calls;
mod checks;
mod detach;
mod hits;
mod job_control;
mod points;
mod queue;
mod seccomp;
mod space;
mod sys;
mod tracer;
mod trap_action;
mod trap_mask;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};

pub use checks::{check, never_does};
pub use seccomp::filter as seccomp_filter;

use super::Request;
use crate::fetch::CallPrograms;
use crate::model::{Clock, Record, Tid, Timestamp};
use crate::target::{ExitStatusSource, Order, Progress, Scope};

/// What the tracing thread works by.
struct Setup {
    calls: CallPrograms,
    points: points::Points,
    follows_threads: bool,
    needs_mappings: bool,
    inherit: bool,
    /// Whether a seccomp filter picks the calls to stop at. It cannot be removed.
    is_filtered: bool,
    clock: Clock,
}

#[derive(Default)]
struct Control {
    queue: queue::Queue,
    exit_status: Arc<ExitStatusSource>,
    stop: AtomicBool,
    /// Set once the tracing thread has seen that, or has ended.
    stopping: AtomicBool,
    ended: AtomicBool,
    thread: OnceLock<Tid>,
}

impl Control {
    fn order(&self, order: Order) -> Progress {
        let progress = match [&self.stopping, &self.ended].map(|flag| flag.load(Ordering::Acquire))
        {
            [_, true] => Progress::CleanedUp,
            [true, _] => Progress::Ended,
            _ => Progress::Running,
        };
        // The tracing ends by itself with the last thread.
        if order == Order::Stop {
            self.stop.store(true, Ordering::Release);
            while let Some(&thread) =
                self.thread.get().filter(|_| !self.stopping.load(Ordering::Acquire))
            {
                sys::wake(thread);
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        progress
    }
}

/// Marks the end however the tracing thread ends.
struct Ending<'a>(&'a Control);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.stopping.store(true, Ordering::Release);
        self.0.ended.store(true, Ordering::Release);
        self.0.exit_status.release();
        self.0.queue.close();
    }
}

pub struct Ptrace {
    control: Arc<Control>,
    thread: Option<JoinHandle<()>>,
    clock: Clock,
}

impl Ptrace {
    /// Call while this process has one thread.
    pub fn start(request: &Request<'_>, is_filtered: bool) -> Result<Self> {
        let setup = Setup {
            calls: CallPrograms::new(request.calls, request.copying),
            points: points::Points::new(request.plan)?,
            follows_threads: request.needs.system_calls,
            needs_mappings: request.needs_mappings,
            inherit: request.inherit,
            is_filtered,
            clock: request.clock,
        };
        let (launched, processes, threads) = match request.scope {
            Scope::Launched(pid) => (Some(*pid), Vec::new(), Vec::new()),
            Scope::Listed { processes, threads } => (None, processes.clone(), threads.clone()),
            Scope::System { .. } => anyhow::bail!("ptrace cannot trace the whole system"),
        };
        job_control::hold_stops()?;
        sys::allow_waking()?;
        let (control, (ready, attached)) = (Arc::<Control>::default(), mpsc::channel());
        let theirs = control.clone();
        let work = move || {
            let _ending = Ending(&theirs);
            theirs.thread.get_or_init(sys::own_thread);
            let mut tracer = tracer::Tracer::new(&setup, &theirs, launched);
            let result = tracer.attach(&processes, &threads);
            let is_attached = result.is_ok();
            if ready.send(result).is_ok() && is_attached {
                tracer.run();
            }
        };
        let thread = std::thread::Builder::new()
            .name("ptrace".into())
            .spawn(work)
            .context("cannot start a thread")?;
        let engine = Self { control, thread: Some(thread), clock: request.clock };
        attached.recv().context("the tracing thread failed")?.map(|()| engine)
    }

    pub fn exit_status(&self) -> Arc<ExitStatusSource> {
        self.control.exit_status.clone()
    }

    pub fn remote(&self) -> impl Fn(Order) -> Progress + Send + use<> {
        let control = self.control.clone();
        move |order| control.order(order)
    }

    pub fn advance(&mut self, mut each: impl FnMut(&Record<'_>)) -> Timestamp {
        let (seen, is_last) = self.control.queue.take();
        let now = self.clock.now();
        seen.iter().for_each(|seen| each(&seen.as_record()));
        if is_last { Timestamp(u64::MAX) } else { now }
    }

    pub fn finish(&mut self) -> Vec<String> {
        self.control.order(Order::Stop);
        let failed = self.thread.take().is_some_and(|thread| thread.join().is_err());
        failed.then(|| "the capture failed; the trace is incomplete".into()).into_iter().collect()
    }
}

impl Drop for Ptrace {
    fn drop(&mut self) {
        self.finish();
    }
}
