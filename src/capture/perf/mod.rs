//! Mappings, tracepoints and counters, and the events that put our probes in place (perf_event_open(2)).
//!
//! Depends on `arch`, `model`, `os`, `probe`, `spec`, `target`, `capture::bpf`,
//! `capture::transport` and `capture::wire`.

mod attr;
mod cpus;
mod definitions;
mod event;
mod janitor;
mod opener;
mod ring;
mod samples;
mod wire;

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{self, perf_event_attr};

pub use cpus::CpuWatch;
use definitions::Definitions;
use event::{Event, Owner};
use opener::{Opener, Refusal};
use ring::Ring;
pub use samples::SampleRing;
pub use wire::Decoder;
use wire::Layouts;

use super::Request;
use super::bpf::{Hook, Tracer};
use super::transport::batch::{Batch, EntryKind};
use crate::capture::bpf::Departure;
use crate::error::Explained;
use crate::model::{Pid, Timestamp, little_endian};
use crate::target::{Scope, privileged};

/// How often to look again for threads that started while we were attaching.
const ATTACH_PASSES: usize = 8;
const MOST_WARNINGS: usize = 10;

#[derive(Default)]
pub struct Events {
    /// The attachments of the BPF program to our probes, by the ids of their trace events. Each
    /// keeps its own event open.
    links: Vec<(u64, OwnedFd)>,
    /// The trace events of uprobes, each with our descriptor of a file that it has places in.
    files: Vec<(u64, RawFd)>,
    /// They keep our uprobes' breakpoints in the traced processes, and deliver nothing.
    hooks: Vec<Event>,
    samplers: Vec<Event>,
    /// They report mappings, forks and names, into rings of their own so that an overflow of
    /// samples spoils no later stack.
    watchers: Vec<Event>,
    guard: Guard,
    sample_rings: Vec<Ring>,
    context_rings: Vec<Ring>,
    layouts: Layouts,
    tally: Arc<samples::Tally>,
    enable_at_start: bool,
    /// Whether our probes concern nobody once the watched threads are gone.
    may_be_left: bool,
    /// The loss of context records that has been put in the stream.
    marked_lost_context: u64,
    /// A warning for each process whose events the kernel has ended early.
    detached: Vec<String>,
    /// The folder and the id of a cgroup to which the samplers are bound.
    sampled_group: Option<(std::path::PathBuf, u64)>,
    /// Last, since a definition cannot be removed while an event uses it.
    definitions: Option<Definitions>,
}

/// Keeps an inherited uprobe in place in every process.
///
/// The kernel swaps the events of two tasks that inherited the same ones, to save time in a
/// context switch. An exiting task then closes the other's event, and that takes the breakpoint
/// out of a process that still runs, with nothing counted as lost.
#[derive(Default)]
struct Guard {
    /// Since Linux 6.12 an inherited event that samples its own count turns the swap off.
    swap_stoppers: Vec<Event>,
    /// Before that, each process gets a disabled copy of the probe, which is not inherited.
    pin_attrs: Vec<perf_event_attr>,
    pins: HashMap<Pid, Vec<Event>>,
}

impl Guard {
    fn pin(&mut self, pid: Pid) {
        if self.pin_attrs.is_empty() {
            return;
        }
        let open = |attr| Event::open(attr, Owner::Thread(pid.main_thread()), None, false).ok();
        self.pins.insert(pid, self.pin_attrs.iter().filter_map(open).collect());
    }
}

impl Events {
    pub fn are_needed(request: &Request<'_>) -> bool {
        !request.plan.is_empty() || request.needs_mappings
    }

    /// `tracer` has the BPF program for any probes of our own.
    pub fn open(
        request: &Request<'_>,
        cpus: &[u32],
        tracer: Option<&Tracer>,
    ) -> Result<(Self, Decoder)> {
        let mut hooks = tracer.map_or(&[][..], Tracer::hooks).to_vec();
        loop {
            let error = match Self::open_with(request, cpus, tracer, &hooks) {
                Err(error) => error,
                opened => return opened,
            };
            let Some(refusal) = error.downcast_ref::<Refusal>() else { return Err(error) };
            if let Some(tracer) = tracer {
                tracer.mender.stop_replanting(|_| true);
            }
            if !refusal.leave_out(request, &mut hooks) {
                return Err(error);
            }
        }
    }

    fn open_with(
        request: &Request<'_>,
        cpus: &[u32],
        tracer: Option<&Tracer>,
        wanted: &[Hook],
    ) -> Result<(Self, Decoder)> {
        let mut events = Self {
            enable_at_start: !matches!(request.scope, Scope::Launched(_)),
            ..Self::default()
        };
        if !Self::are_needed(request) {
            return Ok((events, Decoder::default()));
        }
        let mut hooks = Vec::new();
        for hook in wanted {
            let definitions = match &mut events.definitions {
                Some(definitions) => definitions,
                none => none.insert(Definitions::new()?),
            };
            let id = definitions.add(hook)?;
            hooks.push((hook, attr::hook(request, id)));
            events.files.extend(hook.file.map(|file| (id, file)));
        }
        for (id, location) in &request.plan.lasting_places {
            events
                .files
                .extend(location.in_program().map(|(file, _)| (*id, file.handle.as_raw_fd())));
        }
        events.may_be_left = !events.enable_at_start
            && request.inherit
            && hooks.iter().all(|(hook, _)| !hook.is_in_kernel());
        let samplers = request.plan.sources.iter().map(|source| attr::sampler(request, source));
        let samplers = &samplers.collect::<Vec<_>>();
        [events.context_rings, events.sample_rings] = ring::open_all(request, cpus)?;

        let opener = Opener { request, samplers, hooks: &hooks, tracer };
        let mut may_duplicate = false;
        match request.scope {
            Scope::System { .. } => opener.open(&mut events, Owner::All)?,
            scope => {
                let mut done = BTreeSet::new();
                for pass in 0..ATTACH_PASSES {
                    let new: Vec<_> =
                        scope.threads().into_iter().filter(|&thread| done.insert(thread)).collect();
                    // A thread that started meanwhile may have inherited the events too.
                    may_duplicate |= pass > 0 && !new.is_empty();
                    for &(pid, tid) in &new {
                        opener.open_on_thread(&mut events, pid, tid)?;
                    }
                    if new.is_empty() || !request.inherit {
                        break;
                    }
                }
            }
        }
        let decoder = Decoder::new(events.layouts.clone(), may_duplicate);
        Ok((events, decoder))
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.context_rings.iter().map(|ring| ring.owner().as_fd())
    }

    /// One for each covered CPU, if there are any sources.
    pub fn take_sample_rings(&mut self) -> Vec<SampleRing> {
        let layouts = Arc::new(std::mem::take(&mut self.layouts));
        self.sample_rings
            .drain(..)
            .map(|ring| SampleRing { ring, layouts: layouts.clone(), tally: self.tally.clone() })
            .collect()
    }

    /// A launched target's events start with its exec instead.
    pub fn enable(&self) -> Result<()> {
        if !self.enable_at_start {
            return Ok(());
        }
        let mut events = self.watchers.iter().chain(&self.samplers);
        events.try_for_each(Event::enable).context("cannot enable an event")
    }

    pub fn disable(&self) {
        self.samplers.iter().chain(&self.watchers).for_each(Event::disable);
    }

    /// Whether every thread that had our events is gone.
    pub fn is_idle(&self) -> bool {
        self.watchers.iter().step_by(self.context_rings.len().max(1)).all(Event::has_no_threads)
    }

    /// Copies out the records of mappings, forks and names. Returns whether any could not have
    /// waited: a mapped file is opened, and a new process is guarded, while it is still there.
    pub fn drain(&mut self, batch: &mut Batch) -> bool {
        let mut was_urgent = !self.guard.pin_attrs.is_empty();
        for ring in &mut self.context_rings {
            ring.drain(|kind, record| {
                let time = wire::trailing_time(record);
                match (kind, wire::changed_process(record)) {
                    (bindings::PERF_RECORD_LOST, _) => {
                        self.marked_lost_context += little_endian(wire::lost_count(record));
                        return batch.push(time, EntryKind::LostContext, wire::lost_count(record));
                    }
                    (bindings::PERF_RECORD_EXIT, Some(pid)) => {
                        if self.detached.len() < MOST_WARNINGS {
                            self.detached.extend(privileged::after_perf(pid.main_thread()));
                        }
                        self.guard.pins.remove(&pid);
                    }
                    (bindings::PERF_RECORD_FORK, Some(pid)) => self.guard.pin(pid),
                    (bindings::PERF_RECORD_FORK | bindings::PERF_RECORD_EXIT, None) => {}
                    // A second thread's exec has ended the first one, and the pin with it.
                    (bindings::PERF_RECORD_COMM, _) => {
                        let pid = wire::process(record);
                        if !self.guard.pins.contains_key(&pid) {
                            self.guard.pin(pid);
                        }
                    }
                    _ => was_urgent = true,
                }
                batch.push(time, EntryKind::Perf, record);
            });
        }
        was_urgent
    }

    /// Gives up all that keeps the uprobes in one file. They are gone once that is closed.
    pub fn withdraw(&mut self, file: RawFd) -> Vec<OwnedFd> {
        let ids: Vec<_> = self.files.iter().filter(|it| it.1 == file).map(|(id, _)| *id).collect();
        self.guard.pin_attrs.retain(|attr| !ids.contains(&attr.config));
        let links = self.links.extract_if(.., |(id, _)| ids.contains(id));
        let mut taken: Vec<_> = links.map(|(_, link)| link).collect();
        let is_meant = |event: &mut Event| event.trace_event().is_some_and(|id| ids.contains(&id));
        let lists = [&mut self.hooks, &mut self.samplers].into_iter();
        for list in lists.chain(self.guard.pins.values_mut()) {
            taken.extend(list.extract_if(.., is_meant).map(Event::into_descriptor));
        }
        taken
    }

    /// The kernel takes long to remove a uprobe, and to close `slow_links`. Another process of ours
    /// does the waiting, but for uprobes that a process still has. `leases` outlast the uprobes.
    pub fn close(
        mut self,
        mut leases: Vec<OwnedFd>,
        slow_links: Vec<OwnedFd>,
        mut linker: Option<Departure>,
    ) {
        let (mut left, mut definitions, mut awaited) = (Vec::new(), None, None);
        if self.may_be_left && self.is_idle() && self.definitions.is_some() {
            let pins = self.guard.pins.drain().flat_map(|(_, pins)| pins);
            left.extend(self.links.drain(..).map(|(_, link)| link));
            left.extend(self.hooks.drain(..).chain(pins).map(Event::into_descriptor));
            left.append(&mut leases);
            (definitions, awaited) = (self.definitions.take(), linker.take());
        }
        if let Some(linker) = &linker {
            linker.wait();
        }
        drop((self, leases));
        left.extend(slow_links);
        janitor::leave(left, definitions, awaited);
    }

    /// The kernel marks a loss only ahead of the next record, so the last one is asked for.
    pub fn finish(&self, batch: &mut Batch, now: Timestamp) -> Vec<String> {
        let unmarked = self
            .samplers
            .iter()
            .map(Event::lost)
            .sum::<u64>()
            .saturating_sub(self.tally.marked_lost.load(Ordering::Relaxed));
        if unmarked > 0 {
            batch.push(now, EntryKind::LostEvents, &unmarked.to_le_bytes());
        }
        let lost_context = self.watchers.iter().map(Event::lost).sum::<u64>();
        if let Some(unmarked @ 1..) = lost_context.checked_sub(self.marked_lost_context) {
            batch.push(now, EntryKind::LostContext, &unmarked.to_le_bytes());
        }
        let throttled =
            "the kernel paused sampling at times, because it took too long; ask for a lower rate";
        let missed =
            self.definitions.as_ref().map(Definitions::missed).filter(|&missed| missed > 0);
        let missed = missed.map(|missed| format!("the kernel missed {missed} hits or returns of our kernel probes, counting all processes; up to that many events are missing"));
        let is_gone = |(folder, id): &(std::path::PathBuf, u64)| {
            folder.metadata().map(|it| it.ino()).ok() != Some(*id)
        };
        let unbound = self.sampled_group.as_ref().is_some_and(is_gone).then(|| {
            "the cgroup was removed during the trace, so any tracepoints and counters after a restart are missing".into()
        });
        self.tally
            .throttled
            .load(Ordering::Relaxed)
            .then(|| throttled.into())
            .into_iter()
            .chain(missed)
            .chain(unbound)
            .chain(self.detached.iter().cloned())
            .collect()
    }
}

/// What can be done ahead of a capture, and beside other work since it is mostly waiting.
pub fn prepare(opens_events: bool) {
    if opens_events {
        // The first event on a thread makes the kernel wait for all CPUs. For a second after it has
        // been closed, no other does.
        let attr = attr::idle(bindings::PERF_TYPE_SOFTWARE, bindings::PERF_COUNT_SW_DUMMY);
        let _ = Event::open(&attr, Owner::Ourselves, None, false);
    }
    definitions::sweep();
}

/// One that only holds a BPF program, which then runs for all tasks on all CPUs.
pub fn open_trace_event(id: u64) -> Result<OwnedFd> {
    let attr = perf_event_attr { config: id, ..attr::idle(bindings::PERF_TYPE_TRACEPOINT, 0) };
    let event = Event::open(&attr, Owner::All, Some(own_cpu()), false).map_err(Explained)?;
    Ok(event.into_descriptor())
}

/// It is sure to be online.
fn own_cpu() -> u32 {
    nix::sched::sched_getcpu().unwrap_or(0) as u32
}

/// Whether this process may count an event, in itself and in the kernel. Nothing is enabled.
pub fn try_opening(kind: u32, config: u32) -> nix::Result<()> {
    // An event on a CPU spares the wait that one on a thread has.
    Event::open(&attr::idle(kind, config), Owner::All, Some(own_cpu()), false).map(drop)
}
