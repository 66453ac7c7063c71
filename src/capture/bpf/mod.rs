//! System calls, probe hits, signals and exits, from the BPF program in `program/`.
//!
//! Depends on `abi`, `arch`, `binary`, `fetch`, `interpreter`, `model`, `os`, `probe`, `spec`,
//! `target`, `capture::ptrace` and `capture::transport`.

mod bulk;
mod census;
mod errands;
#[cfg(test)]
mod executor_tests;
#[cfg(test)]
mod header_test;
mod instance;
mod layouts;
mod linker;
mod load;
mod loader;
mod mender;
mod origins;
mod prune;
mod ring;
mod settings;
mod sites;
mod switches;
mod sys;
mod tracepoints;
mod unsent;
mod verifiers;
mod wanted;
mod wire;

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};

use instance::{Instance, MOST_THREADS};
pub use layouts::BlockedThread;
use layouts::Status;
pub use linker::{Departure, Linker};
pub use loader::Compiled;
use mender::Mender;
pub use origins::check as check_origins;
pub use ring::Ring;
pub use sites::Hook;
pub use sys::try_calling;
pub use tracepoints::Preempted;
use tracepoints::{EventOpener, Tracepoint};
pub use wire::{blocked_threads, decode, sampled_frames};

use super::Request;
use super::transport::batch::{Batch, EntryKind};
use super::transport::shared_memory::SharedMemory;
use crate::error::note;
use crate::model::{Pid, Timestamp};
use crate::os::procfs;
use crate::target::Scope;

/// The programs of one capture, loaded but not yet attached.
pub struct Tracer {
    /// Any that follows threads comes first.
    instances: Vec<Instance>,
    status: SharedMemory,
    /// None where every entry is sent at once.
    unsent: Option<unsent::Unsent>,
    /// In the order in which they are attached.
    tracepoints: Vec<(Tracepoint, OwnedFd)>,
    /// For uprobes, and for kprobes.
    probe_programs: [Option<OwnedFd>; 2],
    /// For the counters that have stacks.
    pub sample_program: Option<OwnedFd>,
    /// Kernel functions, and the program for their returns.
    origins: Option<(Vec<u64>, OwnedFd)>,
    hooks: Vec<Hook>,
    links: Vec<OwnedFd>,
    /// Those to trace events, which the kernel takes long to close.
    slow_links: Vec<OwnedFd>,
    census: census::Census,
    /// Keep the threads that run errands alive.
    _errands: Vec<std::io::PipeWriter>,
    pub mender: Arc<Mender>,
    /// Until they are attached, and `linker` has them.
    bulk: Option<(bulk::BulkProbes, Option<linker::Requests>)>,
    pub linker: Option<Arc<Linker>>,
    names_uring: bool,
    reported_lost: u64,
}

impl Tracer {
    fn status(&self, offset: usize) -> &AtomicU64 {
        self.status.word(offset)
    }

    fn count(&self, offset: usize) -> u64 {
        self.status(offset).load(Ordering::Acquire)
    }

    /// The trace events that our probes need.
    pub fn hooks(&self) -> &[Hook] {
        &self.hooks
    }

    /// The program then runs at each hit of the hook's trace event, in whatever process.
    pub fn attach_to(&self, hook: &Hook, event: BorrowedFd<'_>) -> Result<OwnedFd> {
        let program = self.probe_programs[usize::from(hook.is_in_kernel())].as_ref();
        sys::attach_to_event(program.context("no program is loaded")?.as_fd(), event, hook.cookie)
            .context("cannot attach a BPF program to a probe")
    }

    /// Sets the probes that need no hook.
    pub fn attach_in_bulk(&mut self, request: &Request<'_>) -> Result<()> {
        let Some((mut probes, requests)) = self.bulk.take() else { return Ok(()) };
        let processes = match request.scope {
            Scope::System { .. } => vec![Pid(0)],
            scope => scope.processes().into_iter().map(|(pid, _)| pid).collect(),
        };
        let mut first = Vec::new();
        for pid in processes {
            match probes.attach_accepted(pid, request.plan) {
                Err(_) if pid.0 != 0 && procfs::parent(pid.main_thread()).is_none() => {}
                links => first.push((pid, links?)),
            }
        }
        let failures = self.status(offset_of!(Status, unlinked_processes));
        self.linker = Some(Arc::new(Linker::start(probes, first, requests, failures)?));
        Ok(())
    }

    pub fn enable(&mut self, open_event: EventOpener) -> Result<()> {
        for (tracepoint, program) in &self.tracepoints {
            let links = if tracepoint.is_event() { &mut self.slow_links } else { &mut self.links };
            links.push(tracepoint.attach(program, open_event)?);
        }
        // To close the first of two links to one tracepoint waits for the kernel, but not the second.
        self.links.reverse();
        if let Some((functions, program)) = &self.origins {
            match sys::attach_to_returns(program.as_fd(), functions) {
                Ok(link) => self.links.push(link),
                Err(error) => note(format_args!("no cause will name a kernel function: {error}")),
            }
        }
        self.status(offset_of!(Status, has_started)).store(1, Ordering::Release);
        Ok(())
    }

    /// To detach a program can wait for the kernel, so it is only told to stop.
    pub fn disable(&self) {
        self.status(offset_of!(Status, has_stopped)).store(1, Ordering::SeqCst);
        self.mender.stop_replanting(|_| true);
    }

    /// For whoever is to wait while the kernel closes them.
    pub fn take_slow_links(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.slow_links)
    }

    /// What `blocked_threads` reads.
    pub fn list_blocked(&self) -> Result<Vec<u8>> {
        let program = self.instances[0].loader.program("list_blocked", loader::Kind::Iterator)?;
        sys::iterate(program.as_fd()).context("cannot list the blocked threads")
    }

    /// For each instance, one for each of the first CPUs. Any further CPUs share them.
    pub fn map_rings(&self) -> Result<Vec<Vec<Ring>>> {
        self.instances.iter().map(Instance::map_rings).collect()
    }

    /// Puts the entries of the calls that seem to be blocked in the stream, in time to be shown so.
    pub fn take_old_entries(&self, batch: &mut Batch, now: Timestamp) {
        const LONGEST_HELD_NS: u64 = 100_000_000;
        let limit = Timestamp(now.0.saturating_sub(LONGEST_HELD_NS));
        if let Some(unsent) = &self.unsent {
            unsent.take_entries(limit, batch);
        }
    }

    /// Puts all that the program has kept back in the stream. Call after `disable`.
    pub fn take_the_rest(&self, batch: &mut Batch, now: Timestamp) {
        if let Some(unsent) = &self.unsent {
            unsent.take_entries(Timestamp(u64::MAX), batch);
            unsent.take_tallies(now, batch);
        }
    }

    /// Puts what has been lost since the last call in the stream.
    pub fn mark_loss(&mut self, batch: &mut Batch, now: Timestamp) {
        let lost = self.count(offset_of!(Status, lost)) + self.skipped_runs();
        if lost > self.reported_lost {
            batch.push(now, EntryKind::LostEvents, &(lost - self.reported_lost).to_le_bytes());
            self.reported_lost = lost;
        }
    }

    /// For any process. Each may have cost an event.
    fn skipped_runs(&self) -> u64 {
        let of_probes = self.probe_programs.iter().flatten();
        let hits: u64 = of_probes.filter_map(|it| sys::skipped_runs(it.as_fd()).ok()).sum();
        hits + tracepoints::most_skipped(&self.tracepoints)
    }

    /// Whether every traced thread has ended.
    pub fn is_idle(&mut self, now: Timestamp) -> bool {
        self.count(offset_of!(Status, live_threads)) == 0
            || (self.skipped_runs() > 0 && self.census.finds_none(&self.instances[0].loader, now))
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.names_uring && self.count(offset_of!(Status, has_used_uring)) != 0 {
            warnings.push(super::USES_URING.into());
        }
        let untracked = self.count(offset_of!(Status, untracked_threads));
        if untracked > 0 {
            warnings.push(format!("{untracked} times a thread could not be followed; at most {MOST_THREADS} can be traced at once"));
        }
        let skipped = self.skipped_runs();
        if skipped > 0 {
            warnings.push(format!("the kernel skipped the tracer {skipped} times, while BPF was in use on the same CPU; each counts as a lost event, though some may be other processes'"));
        }
        let unraised = self.count(offset_of!(Status, unraised_semaphores));
        if unraised > 0 {
            warnings.push(format!("{unraised} times a marker's semaphore could not be raised, so it did not fire in that process; use --engine ptrace"));
        }
        let unlinked = self.count(offset_of!(Status, unlinked_processes));
        if unlinked > 0 {
            warnings.push(format!("{unlinked} new processes ran before their probes were in place, so some of their hits may be missing; probe no more than 4096 places"));
        }
        let unmended = self.count(offset_of!(Status, unmended_mappings));
        if unmended > 0 {
            warnings.push(format!("{unmended} times a process went on before rtrace had checked its mapping of a probed file, and so may have read breakpoints there; use --engine ptrace"));
        }
        let blind = self.count(offset_of!(Status, blind_losses));
        if blind > 0 {
            warnings.push(format!("{blind} hits were lost because too many threads were in a probe at once; any returns that were due then are missing too"));
        }
        warnings
    }
}
