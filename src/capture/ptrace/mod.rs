//! The engine that needs no privilege: ptrace(2) stops each thread at its system calls, its
//! signals and our breakpoints.
//!
//! One thread of a separate process, the holder, does all the tracing. It queues what it sees, and
//! when the queue is full the target waits. So nothing is ever lost.
//!
//! Depends on `abi`, `arch`, `binary`, `fetch`, `interpreter`, `model`, `os`, `probe`, `spec` and `target`.

mod accounts;
mod attach;
mod calls;
mod causes;
mod checks;
mod code_memory;
mod debuggers;
mod detach;
mod dumps;
mod ends;
mod foreign;
mod forks;
mod hits;
mod holder;
mod ignored_signals;
mod injection;
mod interruption;
mod job_control;
mod notes;
mod points;
mod polling;
mod queue;
mod seccomp;
mod sharing;
mod space;
pub(super) mod sys;
mod time_limits;
mod tracer;
mod transfers;
mod trap_action;
mod trap_handover;
mod trap_mask;
mod trap_pending;
mod verdicts;
mod waiting;

use std::io::{PipeReader, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail};

pub use checks::{check, never_does};
pub use code_memory::CodeMemory;
use holder::news;
pub use seccomp::filter as seccomp_filter;

use super::Request;
use crate::fetch::Copying;
use crate::model::{
    CallEntry, Clock, DescriptorDetails, Pid, PidDetails, Record, Statuses, Timestamp,
};
use crate::os::own_process;
use crate::spec::{CallSelection, Qualifiers};
use crate::target::{Order, Progress, Scope};

/// What only this engine can be asked for.
#[derive(Clone, Copy)]
pub struct PtraceOptions<'a> {
    pub qualifiers: &'a Qualifiers,
    /// A call that `-P` or `-e trace-fds=` hides is not tampered with.
    pub passes_filters: &'a (dyn Fn(&CallEntry<'_>) -> bool + Sync),
    pub reads_instruction_pointers: bool,
    pub measures_system_time: bool,
    /// Whether the end of each process comes with its CPU time.
    pub measures_cpu_time: bool,
    pub detaches_at_exec: bool,
    pub kills_on_exit: bool,
    /// Tracing ends at once when so many calls have passed the filters, with one of these statuses.
    pub call_limit: Option<(u64, Option<Statuses>)>,
    /// Stops are reported, and so is the end of a command that could not be started.
    pub reports_stops: bool,
    /// A signal and an end come with the number of the last call.
    pub reports_last_calls: bool,
    /// A refusal to attach is worded as strace words it.
    pub words_as_strace: bool,
    /// Nothing is said of a program that runs differently under ptrace.
    pub omits_side_effects: bool,
    /// A command that is traced beside the threads that are attached to.
    pub also_launched: Option<Pid>,
}

impl<'a> PtraceOptions<'a> {
    pub fn new(qualifiers: &'a Qualifiers) -> Self {
        Self {
            qualifiers,
            passes_filters: &|_| true,
            reads_instruction_pointers: false,
            measures_system_time: false,
            measures_cpu_time: false,
            detaches_at_exec: false,
            kills_on_exit: false,
            call_limit: None,
            reports_stops: false,
            reports_last_calls: false,
            words_as_strace: false,
            omits_side_effects: false,
            also_launched: None,
        }
    }

    /// The first of these that can be had only by stopping the target.
    pub fn needs_stops(&self) -> Option<&'static str> {
        let asked = self.qualifiers;
        let states =
            DescriptorDetails::EVENTFD | DescriptorDetails::PIDFD | DescriptorDetails::SIGNALFD;
        let reads_state =
            asked.descriptor_details.is_some_and(|details| details.intersects(states));
        let needs = [
            (!asked.injections.is_empty(), "injection"),
            (asked.dumps_data(), "a dump of data"),
            (asked.pid_details.contains(PidDetails::TRANSLATION), "translating process ids"),
            (asked.shows_namespaces, "namespace="),
            (reads_state, "describing an eventfd, a pidfd or a signalfd"),
            (self.reads_instruction_pointers, "-i"),
            (self.detaches_at_exec, "-b"),
            (self.kills_on_exit, "--kill-on-exit"),
            (self.measures_system_time, "-c without -w"),
        ];
        needs.into_iter().find_map(|(is_needed, what)| is_needed.then_some(what))
    }
}

/// What the tracing thread works by.
struct Setup<'a> {
    scope: &'a Scope,
    calls: &'a CallSelection,
    copying: Copying,
    points: points::Points,
    follows_threads: bool,
    copies_interpreters: bool,
    names_uring: bool,
    needs_mappings: bool,
    inherit: bool,
    /// Whether a seccomp filter picks the calls to stop at. It cannot be removed.
    is_filtered: bool,
    clock: Clock,
    options: PtraceOptions<'a>,
}

/// Our end of the line to the holder.
struct Remote {
    line: UnixStream,
    is_stopping: AtomicBool,
    is_restored: AtomicBool,
}

impl Remote {
    fn order(&self, order: Order) -> Progress {
        let flags = [&self.is_stopping, &self.is_restored].map(|flag| flag.load(Ordering::Acquire));
        // The tracing ends by itself with the last thread.
        if order == Order::Stop {
            self.is_stopping.store(true, Ordering::Release);
            let _ = self.line.shutdown(Shutdown::Write);
        }
        match flags {
            [_, true] => Progress::CleanedUp,
            [true, _] => Progress::Ended,
            _ => Progress::Running,
        }
    }

    fn next_news(&self) -> Option<u8> {
        let mut news = [0];
        (&self.line).read_exact(&mut news).ok().map(|()| news[0])
    }

    /// Returns whether the holder saw its work through.
    fn listen(&self) -> bool {
        loop {
            match self.next_news() {
                Some(news::TARGET_STOPPED) => job_control::stop_with_target(),
                last => {
                    self.is_restored.store(true, Ordering::Release);
                    return last == Some(news::RESTORED);
                }
            }
        }
    }
}

pub struct Ptrace {
    remote: Arc<Remote>,
    records: Option<PipeReader>,
    listener: Option<JoinHandle<bool>>,
    /// None where it may have to outlive us.
    holder: Option<nix::unistd::Pid>,
}

impl Ptrace {
    /// It forks, and so waits for any other thread of this process to end.
    pub fn start(request: &Request<'_>, is_filtered: bool) -> Result<Self> {
        let setup = Setup {
            scope: request.scope,
            calls: request.calls,
            copying: request.copying,
            points: points::Points::new(request.plan)?,
            follows_threads: request.needs.system_calls,
            copies_interpreters: request.copies_interpreters,
            names_uring: request.names_uring,
            needs_mappings: request.needs_mappings,
            inherit: request.inherit,
            is_filtered,
            clock: request.clock,
            options: request.ptrace,
        };
        job_control::hold_stops()?;
        let (line, far_end) = UnixStream::pair().context("cannot make a socket pair")?;
        let (records, sender) = std::io::pipe().context("cannot make a pipe")?;
        let holder = holder::start(&setup, far_end, sender)?;
        // Of the three, only this process can be killed without harm to the target.
        if !request.ptrace.kills_on_exit {
            const FIRST_CHOICE: i32 = 1000;
            own_process::adjust_oom_score(FIRST_CHOICE);
        }
        let remote =
            Arc::new(Remote { line, is_stopping: false.into(), is_restored: false.into() });
        let (records, holder) = (Some(records), (!is_filtered).then_some(holder));
        let mut engine = Self { remote: remote.clone(), records, listener: None, holder };
        match remote.next_news() {
            Some(news::ATTACHED) => {}
            Some(news::FAILED) => bail!(std::io::read_to_string(&remote.line)?),
            _ => bail!("the process that was to hold the target has failed"),
        }
        engine.listener = Some(own_process::spawn("listener", move || remote.listen())?);
        Ok(engine)
    }

    pub fn remote(&self) -> impl Fn(Order) -> Progress + Send + use<> {
        let remote = self.remote.clone();
        move |order| remote.order(order)
    }

    pub fn advance(&mut self, each: impl FnMut(&Record<'_>)) -> Timestamp {
        let time = self.records.as_mut().and_then(|records| queue::receive(records, each));
        time.unwrap_or(Timestamp(u64::MAX))
    }

    pub fn finish(&mut self) -> Vec<String> {
        self.remote.order(Order::Stop);
        self.records = None;
        let failed = self.listener.take().is_some_and(|thread| !thread.join().unwrap_or(false));
        if let Some(holder) = self.holder.take() {
            let _ = nix::sys::wait::waitpid(holder, None);
        }
        failed.then(|| "the capture failed; the trace is incomplete".into()).into_iter().collect()
    }
}

impl Drop for Ptrace {
    fn drop(&mut self) {
        self.finish();
    }
}
