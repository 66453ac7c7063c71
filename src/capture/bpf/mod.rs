//! System calls, signals and exits, from the BPF program in `program/`.

mod btf;
mod indexed;
mod loader;
mod ring;
mod settings;
mod sys;
mod wire;

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use aya_obj::generated::bpf_prog_type;

use loader::{Loader, MapSize};
pub use ring::Ring;
use settings::Settings;
pub use sys::try_calling;
pub use wire::{BlockedThread, decode};

use super::Request;
use super::transport::batch::{Batch, Origin};
use super::transport::shared_memory::SharedMemory;
use crate::error::note;
use crate::model::Timestamp;
use crate::os::procfs;
use crate::probe::{Location, Site, Source};
use crate::target::Scope;

/// Threads are followed before their calls are, and an exit is heard before any entry is.
const TRACEPOINTS: [&str; 7] = [
    "sched_process_exit",
    "sched_process_fork",
    "sched_process_exec",
    "signal_generate",
    "signal_deliver",
    "sys_exit",
    "sys_enter",
];

const MOST_THREADS: u32 = 1 << 16;
const MOST_RINGS: usize = 32;

/// Offsets in the program's `struct status`.
const LOST: usize = 0;
const LIVE_THREADS: usize = 8;
const UNTRACKED_THREADS: usize = 16;
const LAUNCHED_PID: usize = 24;

pub struct Tracer {
    loader: Loader,
    rings: Vec<Ring>,
    status: SharedMemory,
    programs: Vec<OwnedFd>,
    links: Vec<OwnedFd>,
    reported_lost: u64,
}

impl Tracer {
    pub fn load(request: &Request<'_>) -> Result<Self> {
        let possible_cpus = procfs::cpus("possible")?.last().map_or(1, |last| last + 1);
        let ring_count = procfs::cpus("online")?.len().clamp(1, MOST_RINGS);
        let wanted = match request.follow_threads {
            false => 1 << 20,
            true if request.calls.have_stacks() || request.copying.limit > 4096 => 8 << 20,
            true => 2 << 20,
        };
        let ring_size = request.ring_size(wanted, ring_count);
        let settings = Settings::new(request, ring_count, ring_size)?;
        let plans = super::plan::Plans::new(request.calls, request.copying);
        let listed = settings::listed(request);
        if request.verbosity > 0 {
            note(format_args!("system calls: {ring_count} BPF rings of {ring_size} bytes"));
        }

        let loader = Loader::new(bytemuck::bytes_of(&settings), |name| match name {
            "scratches" => MapSize::Values(2 * possible_cpus, settings.scratch_size()),
            "indexed" => MapSize::Entries(request.plan.sources.len().max(1) as u32),
            "threads" => MapSize::Entries(MOST_THREADS),
            "listed" => MapSize::Entries(listed.len().max(1) as u32),
            "command_plans" => MapSize::Entries(plans.by_command.len().max(1) as u32),
            _ => match name.strip_prefix("ring_").and_then(|index| index.parse::<usize>().ok()) {
                Some(index) if index < ring_count => MapSize::Entries(ring_size as u32),
                Some(_) => MapSize::Unused,
                None => MapSize::AsDeclared,
            },
        })?;
        let by_number: &[u8] = bytemuck::cast_slice(&plans.by_number);
        SharedMemory::map(loader.map("plans")?, 0, by_number.len(), true)?.write(0, by_number);
        for (key, plan) in &plans.by_command {
            sys::update(loader.map("command_plans")?, key, plan)?;
        }
        for key in &listed {
            sys::update(loader.map("listed")?, key, &0_u8)?;
        }
        let status = SharedMemory::map(loader.map(".bss")?, 0, LAUNCHED_PID + 8, true)?;
        // Only the tracepoints see an exec, so without them the process counts from now.
        if let Scope::Launched(pid) | Scope::System { launched: Some(pid), .. } = request.scope
            && request.follow_threads
        {
            status.word(LAUNCHED_PID).store(pid.0.into(), Ordering::Release);
        }
        let ring = |index| {
            Ring::map(loader.map(&format!("ring_{index}"))?, ring_size)
                .context("cannot map a BPF ring")
        };
        let rings = (0..ring_count).map(ring).collect::<Result<_>>()?;
        Ok(Self {
            loader,
            rings,
            status,
            programs: Vec::new(),
            links: Vec::new(),
            reported_lost: 0,
        })
    }

    pub fn attach(&mut self) -> Result<()> {
        // Verifying the two large ones is most of rtrace's start, so that is done side by side.
        let load =
            |name| self.loader.program(name, bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT, None);
        let [small @ .., exit, enter] = TRACEPOINTS;
        self.programs = std::thread::scope(|scope| {
            let aside = std::thread::Builder::new().spawn_scoped(scope, || load(exit))?;
            let (small, enter) = (small.map(load), load(enter));
            let exit = aside.join().map_err(|_| anyhow::anyhow!("cannot load the BPF programs"))?;
            small.into_iter().chain([exit, enter]).collect::<Result<_>>()
        })?;
        for (name, program) in TRACEPOINTS.iter().zip(&self.programs) {
            let link = sys::attach_to_tracepoint(program.as_fd(), name);
            self.links.push(link.with_context(|| format!("cannot use the tracepoint {name}"))?);
        }
        Ok(())
    }

    /// Attaches the programs that the source at `index` needs to one of its events.
    pub fn assist(
        &self,
        event: BorrowedFd<'_>,
        index: usize,
        request: &Request<'_>,
    ) -> Result<Vec<OwnedFd>> {
        let source = &request.plan.sources[index];
        let indexed = request.plan.first_site(source).map_or(&[][..], |site| &site.indexed);
        sys::update(
            self.loader.map("indexed")?,
            &(index as u32),
            &indexed::indexed_loads(indexed),
        )?;
        let cookie =
            index as u64 | u64::from(source.call_graph.map_or(0, |graph| graph.stack_size)) << 32;
        let attach = |name| {
            let program = self.loader.program(name, bpf_prog_type::BPF_PROG_TYPE_KPROBE, None)?;
            sys::attach_to_event(program.as_fd(), event, cookie)
                .context("cannot attach a BPF program to a probe")
        };
        assistants(request, source).map(attach).collect()
    }

    pub fn blocked_threads(&self) -> Result<Vec<BlockedThread>> {
        let program = self.loader.program(
            "list_blocked",
            bpf_prog_type::BPF_PROG_TYPE_TRACING,
            Some("bpf_iter_task"),
        )?;
        let mut listing = Vec::new();
        File::from(sys::iterate(program.as_fd()).context("cannot list the blocked threads")?)
            .read_to_end(&mut listing)?;
        Ok(wire::blocked_threads(&listing))
    }

    /// One for each of the first online CPUs. Any further CPUs share them.
    pub fn take_rings(&mut self) -> Vec<Ring> {
        std::mem::take(&mut self.rings)
    }

    /// Puts what has been lost since the last call in the stream.
    pub fn mark_loss(&mut self, batch: &mut Batch, now: Timestamp) {
        let lost = self.status.word(LOST).load(Ordering::Acquire);
        if lost > self.reported_lost {
            batch.push(now, Origin::LostEvents, &(lost - self.reported_lost).to_le_bytes());
            self.reported_lost = lost;
        }
    }

    pub fn is_idle(&self) -> bool {
        self.status.word(LIVE_THREADS).load(Ordering::Acquire) == 0
    }

    pub fn detach(&mut self) {
        while self.links.pop().is_some() {}
    }

    pub fn warnings(&self) -> Vec<String> {
        let untracked = self.status.word(UNTRACKED_THREADS).load(Ordering::Acquire);
        let skipped: u64 = self
            .programs
            .iter()
            .filter_map(|program| sys::skipped_runs(program.as_fd()).ok())
            .sum();
        let untracked = (untracked > 0).then(|| {
            format!("{untracked} times a thread could not be followed; at most {MOST_THREADS} can be traced at once")
        });
        let skipped = (skipped > 0).then(|| {
            format!("the kernel skipped the tracer {skipped} times, for any process, while it was preempted; up to that many events are missing")
        });
        untracked.into_iter().chain(skipped).collect()
    }
}

/// The programs that run ahead of a source's samples. Only probes of our own can have any.
pub fn assistants(
    request: &Request<'_>,
    source: &Source,
) -> impl Iterator<Item = &'static str> + use<> {
    // Their records are ordered by the one clock that BPF has.
    let has_clock = request.clock.id == libc::CLOCK_MONOTONIC;
    let copies_stack = source.call_graph.is_some_and(|graph| !graph.frame_pointers);
    let needs = |site: &Site| {
        [
            ("read_indexed", has_clock && !site.indexed.is_empty()),
            (
                "bridge_stack",
                has_clock && copies_stack && matches!(site.location, Location::User { .. }),
            ),
            ("keep_traced", matches!(request.scope, Scope::System { .. })),
        ]
    };
    request
        .plan
        .first_site(source)
        .map(needs)
        .into_iter()
        .flatten()
        .filter_map(|(name, is_needed)| is_needed.then_some(name))
}
