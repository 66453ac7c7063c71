//! Getting records from the target, in one order, by either of two engines.
//!
//! Depends on `model`, `abi`, `arch`, `wire`, `tracefs`, `spec`, `probe` and `target`.

mod bpf;
mod kernel;
pub mod obstacles;
mod perf;
mod plan;
mod ptrace;
mod transport;
pub mod wire;

use std::sync::Arc;

use anyhow::Result;

pub use bpf::BlockedThread;
pub use ptrace::seccomp_filter;

use crate::model::{Clock, Record, Timestamp};
use crate::probe::Plan;
use crate::spec::CallSelection;
use crate::target::{ExitStatusSource, Order, Progress, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Kernel,
    Ptrace {
        /// The launched target has `seccomp_filter`.
        is_filtered: bool,
    },
}

pub struct Request<'a> {
    pub scope: &'a Scope,
    pub inherit: bool,
    /// None for all of them.
    pub cpus: Option<&'a [u32]>,
    pub clock: Clock,
    pub calls: &'a CallSelection,
    /// Whether signals and exits are wanted even if no call is.
    pub follow_threads: bool,
    pub copying: Copying,
    pub plan: &'a Plan,
    pub needs_mappings: bool,
    pub ring_size: Option<usize>,
    pub verbosity: u8,
}

/// What is copied for a system call, beside its registers.
#[derive(Clone, Copy, Debug)]
pub struct Copying {
    pub arguments: bool,
    /// The most bytes of a string and items of an array.
    pub limit: usize,
    pub descriptors: bool,
    /// The working directory of each call that takes a path.
    pub directory: bool,
}

impl Request<'_> {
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
}

impl Capture {
    /// Also returns the attached threads that are asleep in a call which will have no entry record.
    pub fn start(request: &Request<'_>, engine: Engine) -> Result<(Self, Vec<BlockedThread>)> {
        Ok(match engine {
            Engine::Ptrace { is_filtered } => {
                (Self(Running::Ptrace(ptrace::Ptrace::start(request, is_filtered)?)), Vec::new())
            }
            Engine::Kernel => {
                let (kernel, blocked) = kernel::Kernel::start(request)?;
                (Self(Running::Kernel(Box::new(kernel))), blocked)
            }
        })
    }

    /// Lets another thread end the capture. It is told how far that had come.
    pub fn remote(&self) -> Box<dyn Fn(Order) -> Progress + Send> {
        match &self.0 {
            Running::Kernel(engine) => Box::new(engine.remote()),
            Running::Ptrace(engine) => Box::new(engine.remote()),
        }
    }

    /// Set where the engine itself waits for the launched target.
    pub fn exit_status(&self) -> Option<Arc<ExitStatusSource>> {
        if let Running::Ptrace(engine) = &self.0 { Some(engine.exit_status()) } else { None }
    }

    /// Waits for the next records, passes them to `each` in order, and returns the time up to
    /// which all records have now been passed. After the last, that is the greatest time.
    pub fn advance(&mut self, each: impl FnMut(&Record<'_>)) -> Result<Timestamp> {
        match &mut self.0 {
            Running::Kernel(engine) => engine.advance(each),
            Running::Ptrace(engine) => Ok(engine.advance(each)),
        }
    }

    /// Ends the tracing, and returns what else the user should know about its completeness.
    pub fn finish(mut self) -> Vec<String> {
        match &mut self.0 {
            Running::Kernel(engine) => engine.finish(),
            Running::Ptrace(engine) => engine.finish(),
        }
    }
}
