//! The two ways of attaching a program to a tracepoint, and which of them this kernel needs.
//!
//! A raw tracepoint is the quick way. The kernel never runs its program twice at once on a CPU, and
//! from Linux 7.0 it can preempt the program. Until that goes on, the CPU skips it for every other
//! task. A trace event's program is never preempted, but costs more for each run, and some 200 ms
//! to detach.
//!
//! That one is still skipped while a task that reads or writes a BPF map is preempted on its CPU.
//! The kernel counts skipped runs, though not whose they were.
//!
//! A spinlock keeps a raw tracepoint's program from being preempted, except on a real-time kernel.
//! Where the trace event lacks what is needed, a second program there stands in for the first.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};

use super::loader::Kind;
use super::sys;
use crate::os::btf::KernelTypes;
use crate::os::tracefs::Tracefs;
use crate::os::{kernel, procfs};

/// It came with Linux 7.2, when the programs of system calls became preemptible too.
pub const SIGN_OF_PREEMPTED_CALLS: &str = "trace_call_bpf_faultable";

/// Opens a perf event on the trace event that has this id.
pub type EventOpener = fn(u64) -> Result<OwnedFd>;

/// Which programs on raw tracepoints the kernel can preempt.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Preempted {
    None,
    AllButCalls,
    All,
}

impl Preempted {
    /// `types` also tell of a kernel that has the change as a backport.
    pub fn here(types: Option<&KernelTypes>) -> Self {
        let has_sign = types.is_some_and(|it| it.function_id(SIGN_OF_PREEMPTED_CALLS).is_some());
        let if_at_all = match procfs::kernel_version() {
            version if version >= (7, 2) || has_sign => Self::All,
            version if version >= (7, 0) => Self::AllButCalls,
            _ => return Self::None,
        };
        if kernel::may_preempt() { if_at_all } else { Self::None }
    }
}

/// Where one program is attached.
#[derive(Clone, Copy)]
pub struct Tracepoint {
    pub name: &'static str,
    /// The id of its trace event, if that is the way.
    event: Option<u64>,
    /// Whether its program does the work of the one attached just before, when that is skipped.
    is_stand_in: bool,
}

/// Chooses the way for each tracepoint.
pub struct Ways {
    pub preempted: Preempted,
    /// Without it there is only the quick way, and its losses are counted.
    tracefs: Option<Tracefs>,
}

impl Ways {
    pub fn new(types: &KernelTypes) -> Self {
        let preempted = Preempted::here(Some(types));
        let tracefs = if preempted == Preempted::None { None } else { Tracefs::open().ok() };
        Self { preempted, tracefs }
    }

    /// The trace event where the raw tracepoint's program can be preempted.
    pub fn exact(&self, group: &str, name: &'static str) -> Tracepoint {
        let from = if group == "raw_syscalls" { Preempted::All } else { Preempted::AllButCalls };
        let event = match &self.tracefs {
            Some(tracefs) if self.preempted >= from => tracefs.format(group, name).map(|it| it.id),
            _ => None,
        };
        Tracepoint { name, event, is_stand_in: false }
    }

    /// Whether a program can be preempted under a spinlock.
    pub fn needs_stand_ins(&self) -> bool {
        self.preempted != Preempted::None && kernel::is_real_time()
    }
}

impl Tracepoint {
    /// For one that fires under a spinlock, or whose trace event lacks what the program needs.
    pub fn raw(name: &'static str) -> Self {
        Self { name, event: None, is_stand_in: false }
    }

    pub fn stand_in(self) -> Self {
        Self { is_stand_in: true, ..self }
    }

    pub fn of_event(id: u64) -> Self {
        Self { name: "that was named", event: Some(id), is_stand_in: false }
    }

    pub fn is_event(self) -> bool {
        self.event.is_some()
    }

    pub fn kind(self) -> Kind {
        if self.is_event() { Kind::TraceEvent } else { Kind::Tracepoint }
    }

    /// The program runs for every task, until the result is closed.
    pub fn attach(self, program: &OwnedFd, open_event: EventOpener) -> Result<OwnedFd> {
        let link = match self.event {
            Some(id) => open_event(id)
                .and_then(|event| sys::attach_to_event(program.as_fd(), event.as_fd(), 0)),
            None => sys::attach_to_tracepoint(program.as_fd(), self.name),
        };
        link.with_context(|| format!("cannot use the tracepoint {}", self.name))
    }
}

/// The most events that skipped runs can have cost, in any process. With a stand-in, each takes two.
pub fn most_skipped(attached: &[(Tracepoint, OwnedFd)]) -> u64 {
    let skipped = |(_, program): &(_, OwnedFd)| sys::skipped_runs(program.as_fd()).unwrap_or(0);
    let teams = attached.chunk_by(|_, (next, _)| next.is_stand_in);
    teams.filter_map(|team| team.iter().map(skipped).min()).sum()
}
