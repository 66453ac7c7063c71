//! Getting records from the target, in one order, by either of two engines.
//!
//! Depends on `abi`, `arch`, `binary`, `fetch`, `interpreter`, `model`, `os`, `probe`, `spec` and
//! `target`.

mod asleep;
mod bpf;
mod engine;
mod kernel;
mod kernel_checks;
mod memory;
mod pages;
mod perf;
mod ptrace;
mod refusals;
mod stacks;
mod transport;
pub mod wire;

use anyhow::Result;

pub use asleep::sleep_slots;
pub use bpf::check_origins;
pub use engine::{Engine, Needs, Prepared, Unsupported};
pub use ptrace::{PtraceOptions, seccomp_filter};

use crate::fetch::Copying;
use crate::model::{BlockedCall, Clock, Record, Timestamp};
use crate::probe::Plan;
use crate::spec::CallSelection;
use crate::target::{Order, Progress, Scope};

const USES_URING: &str =
    "the target uses io_uring, whose operations are no system calls; --io-uring shows them";

/// What is needed of each system call. The less that is, the less a call can cost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallNeeds {
    /// Its entry comes in its place among all records.
    EntriesInOrder,
    /// Its entry may come only with its exit, or once it seems to be blocked.
    WholeCalls,
    /// It may also be counted with others like it, and have no record.
    Tallies,
}

pub struct Request<'a> {
    pub scope: &'a Scope,
    pub inherit: bool,
    /// None for all of them.
    pub cpus: Option<&'a [u32]>,
    pub clock: Clock,
    pub calls: &'a CallSelection,
    /// As they are known once the plan is.
    pub needs: Needs,
    pub call_needs: CallNeeds,
    pub copying: Copying,
    pub plan: &'a Plan,
    /// Whether each stack comes with the frames of any interpreter.
    pub copies_interpreters: bool,
    /// Whether a target that submits to a ring, unseen, earns a line that says so.
    pub names_uring: bool,
    pub needs_mappings: bool,
    /// Whether the command is known to move code that has probes.
    pub moves_probed_code: bool,
    /// Whether only the calls that threads are asleep in are wanted.
    pub is_snapshot: bool,
    pub ring_size: Option<usize>,
    pub verbosity: u8,
    pub ptrace: PtraceOptions<'a>,
}

impl Request<'_> {
    /// Whether any system call or probe of our own has one.
    fn has_stacks(&self) -> bool {
        self.calls.have_stacks() || self.plan.sites.iter().any(|site| site.call_graph.is_some())
    }

    fn copies_sampled_frames(&self) -> bool {
        self.copies_interpreters && self.plan.has_sampled_frames()
    }

    /// The size of each of `count` rings, which together stay within a budget.
    fn ring_size(&self, wanted: usize, count: usize) -> usize {
        const BUDGET: usize = 256 << 20;
        let share = 1 << (BUDGET / count.max(1)).ilog2();
        self.ring_size.unwrap_or(wanted.min(share))
    }
}

/// Dropping it ends the tracing and removes our probes.
pub struct Capture(Running);

enum Running {
    Kernel(Box<kernel::Kernel>),
    Ptrace(ptrace::Ptrace),
    /// One look at /proc, which is over.
    Glance,
}

impl Capture {
    /// Also returns the calls that attached threads are asleep in, which will have no entry record.
    /// `is_filtered` tells ptrace that the launched target has `seccomp_filter`.
    pub fn start(
        request: &Request<'_>,
        prepared: Prepared,
        is_filtered: bool,
    ) -> Result<(Self, Vec<BlockedCall>)> {
        if request.needs_mappings {
            crate::os::unlinked::start_keeping();
        }
        Ok(match prepared {
            // Even a moment's stop would cut a blocked write short.
            Prepared::Ptrace if request.is_snapshot => {
                (Self(Running::Glance), asleep::read_from_proc(request))
            }
            Prepared::Ptrace => {
                (Self(Running::Ptrace(ptrace::Ptrace::start(request, is_filtered)?)), Vec::new())
            }
            Prepared::Kernel(prepared) => {
                let (kernel, blocked) = kernel::Kernel::start(request, *prepared)?;
                (Self(Running::Kernel(Box::new(kernel))), blocked)
            }
        })
    }

    /// Lets another thread end the capture. It is told how far that had come.
    pub fn remote(&self) -> Box<dyn Fn(Order) -> Progress + Send> {
        match &self.0 {
            Running::Kernel(engine) => Box::new(engine.remote()),
            Running::Ptrace(engine) => Box::new(engine.remote()),
            Running::Glance => Box::new(|_| Progress::CleanedUp),
        }
    }

    /// Waits for the next records, passes them to `each` in order, and returns the time up to
    /// which all records have now been passed. After the last, that is the greatest time.
    pub fn advance(&mut self, each: impl FnMut(&Record<'_>)) -> Result<Timestamp> {
        match &mut self.0 {
            Running::Kernel(engine) => engine.advance(each),
            Running::Ptrace(engine) => Ok(engine.advance(each)),
            Running::Glance => Ok(Timestamp(u64::MAX)),
        }
    }

    /// Ends the tracing, and returns what else the user should know about its completeness.
    pub fn finish(mut self) -> Vec<String> {
        match &mut self.0 {
            Running::Kernel(engine) => engine.finish(),
            Running::Ptrace(engine) => engine.finish(),
            Running::Glance => Vec::new(),
        }
    }
}
