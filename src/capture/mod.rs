//! Getting records out of the kernel, and into one order.
//!
//! System calls come from BPF; probes and mappings come from perf events. Threads of their own drain
//! the rings into a backlog, and the caller's thread merges the batches by time. Depends on
//! `model`, `abi`, `arch`, `wire`, `spec`, `probe` and `target`.

mod backlog;
mod batch;
mod bpf;
mod drain;
mod lane;
mod merge;
mod perf;
mod privilege;
mod shared_memory;

use anyhow::{Result, bail};

use batch::Origin;
pub use bpf::BlockedThread;
pub use drain::Remote;

use crate::model::{Body, Clock, Pid, Record, Tid, Timestamp};
use crate::probe::{Plan, Source};
use crate::spec::CallSelection;
use crate::target::{Scope, procfs};

const OLDEST_KERNEL: (u32, u32) = (6, 1);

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
    /// Whether mappings and names are wanted even if no event needs them.
    pub watch_mappings: bool,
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
    fn calls_have_stacks(&self) -> bool {
        self.calls.iter().any(|(.., config)| config.call_graph.is_some())
    }

    pub fn needs_mappings(&self) -> bool {
        self.watch_mappings
            || self.calls_have_stacks()
            || self.plan.sources.iter().any(Source::needs_mappings)
    }

    /// The size of each of `count` rings, which together stay within a budget.
    fn ring_size(&self, wanted: usize, count: usize) -> usize {
        const BUDGET: usize = 256 << 20;
        let share = 1 << (BUDGET / count.max(1)).ilog2();
        self.ring_size.unwrap_or(wanted.min(share))
    }
}

/// Dropping it ends the tracing and removes our probes.
pub struct Capture {
    drain: drain::Drain,
    merger: merge::Merger,
    decoder: perf::Decoder,
}

impl Capture {
    /// Also returns the attached threads that are asleep in a system call.
    pub fn start(request: &Request<'_>) -> Result<(Self, Vec<BlockedThread>)> {
        let (major, minor) = procfs::kernel_version();
        if (major, minor) < OLDEST_KERNEL {
            bail!("cannot trace on Linux {major}.{minor}: rtrace needs 6.1 or later");
        }
        privilege::check()?;
        let assists_probes = request
            .plan
            .sources
            .iter()
            .any(|source| bpf::assistants(request, source).next().is_some());
        let mut tracer = (request.follow_threads || assists_probes)
            .then(|| bpf::Tracer::load(request))
            .transpose()?;
        let (mut events, decoder) = perf::Events::open(request, tracer.as_ref())?;
        let mut drain = drain::Drain::prepare(&mut events, tracer.as_mut())?;
        let mut blocked = Vec::new();
        if let Some(tracer) = tracer.as_mut().filter(|_| request.follow_threads) {
            tracer.attach()?;
            if matches!(request.scope, Scope::Listed { .. }) {
                blocked = tracer.blocked_threads()?;
            }
        }
        events.enable()?;
        drain.start(events, tracer, request.clock)?;
        Ok((Self { drain, merger: merge::Merger::default(), decoder }, blocked))
    }

    pub fn remote(&self) -> Remote {
        self.drain.remote()
    }

    /// Waits for the next records, passes them to `each` in order, and returns the time up to
    /// which all records have now been passed. None after the last.
    pub fn advance(&mut self, mut each: impl FnMut(&Record<'_>)) -> Result<Option<Timestamp>> {
        let backlog = self.drain.backlog();
        let batches = lane::urgently(|| backlog.pop_settled())?;
        if batches.is_empty() {
            return Ok(None);
        }
        let settled = self.merger.merge(&batches, |time, origin, payload| {
            let record = match origin {
                Origin::Bpf => bpf::decode(payload),
                Origin::Perf => self.decoder.decode(payload),
                Origin::LostEvents => Some(loss(time, Body::LostEvents, payload)),
                Origin::LostContext => Some(loss(time, Body::LostContext, payload)),
            };
            record.iter().for_each(&mut each);
        });
        lane::urgently(|| batches.into_iter().for_each(|batch| backlog.recycle(batch)));
        Ok(Some(settled))
    }

    /// Ends the tracing, and returns what else the user should know about its completeness.
    pub fn finish(mut self) -> Vec<String> {
        self.drain.finish()
    }
}

fn loss(time: Timestamp, body: fn(u64) -> Body<'static>, count: &[u8]) -> Record<'static> {
    Record {
        time,
        cpu: 0,
        pid: Pid(0),
        tid: Tid(0),
        body: body(crate::model::little_endian(count)),
    }
}
