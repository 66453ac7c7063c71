//! System calls, probe hits, signals and exits, from the BPF program in `program/`.

mod btf;
mod bulk;
mod errands;
#[cfg(test)]
mod executor_tests;
mod instance;
mod layouts;
mod load;
mod loader;
mod prune;
mod ring;
mod settings;
mod sites;
mod sys;
mod unsent;
mod wire;

use std::fs::File;
use std::io::Read;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};

use instance::{Instance, MOST_THREADS};
pub use layouts::BlockedThread;
use layouts::Status;
pub use loader::Compiled;
pub use ring::Ring;
pub use sites::Hook;
pub use sys::try_calling;
pub use wire::{blocked_threads, decode};

use super::transport::batch::{Batch, Origin};
use super::transport::shared_memory::SharedMemory;
use crate::model::Timestamp;

/// The programs of one capture, loaded but not yet attached.
pub struct Tracer {
    /// Any that follows threads comes first.
    instances: Vec<Instance>,
    status: SharedMemory,
    /// None where every entry is sent at once.
    unsent: Option<unsent::Unsent>,
    /// In the order in which they are attached.
    tracepoints: Vec<(&'static str, OwnedFd)>,
    /// For uprobes, and for kprobes.
    probe_programs: [Option<OwnedFd>; 2],
    hooks: Vec<Hook>,
    links: Vec<OwnedFd>,
    /// Keep the threads that run errands alive.
    _errands: Vec<std::io::PipeWriter>,
    _bulk_links: Option<bulk::Links>,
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
        let program = self.probe_programs[usize::from(hook.is_in_kernel)].as_ref();
        sys::attach_to_event(program.context("no program is loaded")?.as_fd(), event, hook.cookie)
            .context("cannot attach a BPF program to a probe")
    }

    pub fn enable(&mut self) -> Result<()> {
        for (name, program) in &self.tracepoints {
            let link = sys::attach_to_tracepoint(program.as_fd(), name);
            self.links.push(link.with_context(|| format!("cannot use the tracepoint {name}"))?);
        }
        self.status(offset_of!(Status, probes_are_on)).store(1, Ordering::Release);
        Ok(())
    }

    /// To detach a probe's program waits for the kernel, so it is only told to stop.
    pub fn disable(&mut self) {
        self.status(offset_of!(Status, probes_are_on)).store(0, Ordering::Release);
        while self.links.pop().is_some() {}
    }

    /// What `blocked_threads` reads.
    pub fn list_blocked(&self) -> Result<Vec<u8>> {
        let program = self.instances[0].loader.program("list_blocked", loader::Kind::Iterator)?;
        let mut listing = Vec::new();
        File::from(sys::iterate(program.as_fd()).context("cannot list the blocked threads")?)
            .read_to_end(&mut listing)?;
        Ok(listing)
    }

    /// For each instance, one for each of the first CPUs. Any further CPUs share them.
    pub fn map_rings(&self) -> Result<Vec<Vec<Ring>>> {
        self.instances.iter().map(Instance::map_rings).collect()
    }

    /// Puts the entries of the calls that seem to be blocked in the stream, in time to be shown so.
    pub fn take_old_entries(&self, batch: &mut Batch, now: Timestamp) {
        const LONGEST_HELD_NS: u64 = 100_000_000;
        let limit = Timestamp(now.0.saturating_sub(LONGEST_HELD_NS));
        self.unsent.iter().for_each(|unsent| unsent.take_entries(limit, batch));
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
        let lost = self.count(offset_of!(Status, lost));
        if lost > self.reported_lost {
            batch.push(now, Origin::LostEvents, &(lost - self.reported_lost).to_le_bytes());
            self.reported_lost = lost;
        }
    }

    pub fn is_idle(&self) -> bool {
        self.count(offset_of!(Status, live_threads)) == 0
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
        let programs = self.tracepoints.iter().map(|(_, program)| program);
        let programs = programs.chain(self.probe_programs.iter().flatten());
        let skipped: u64 = programs.filter_map(|found| sys::skipped_runs(found.as_fd()).ok()).sum();
        if skipped > 0 {
            warnings.push(format!("the kernel skipped the tracer {skipped} times, for any process, while it was preempted; up to that many events are missing"));
        }
        let unraised = self.count(offset_of!(Status, unraised_semaphores));
        if unraised > 0 {
            warnings.push(format!("{unraised} times a marker's semaphore could not be raised, so it did not fire in that process; use --engine ptrace"));
        }
        let unlinked = self.count(offset_of!(Status, unlinked_processes));
        if unlinked > 0 {
            warnings.push(format!("{unlinked} new processes could not wait until their probes were in place, so their first hits are missing; probe fewer functions"));
        }
        let blind = self.count(offset_of!(Status, blind_losses));
        if blind > 0 {
            warnings.push(format!("{blind} hits were lost because too many threads were in a probe at once; any returns that were due then are missing too"));
        }
        warnings
    }
}
