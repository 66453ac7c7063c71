//! The observer that writes a recording, and keeps the files that its stacks will need.

use std::path::Path;

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;

use super::{Session, request};
use crate::answers::Observer;
use crate::binary::Cache;
use crate::config::Recording;
use crate::decode::environment;
use crate::model::{
    Body, CallChain, CallEntry, CallExit, Event, FileIdentity, Kind, Mapping, Notice, Pid, Record,
    SlotKind, Slots, Tid, Timestamp,
};
use crate::os::kallsyms;
use crate::output::Output;
use crate::probe::Meaning;
use crate::recording::{RecordingFile, Request, Writer};
use crate::spec::{CallGraph, CallSelection, Traffic};
use crate::symbols::ModuleId;
use crate::system::{Copied, System};
use crate::timeline::{Criteria, Filter};

pub struct Recorder {
    writer: Writer,
    /// Applies the limits of probes. Those of system calls are applied when the calls are decoded.
    filter: Filter,
    calls: CallSelection,
    /// For each planned event of our own probes.
    hit_graphs: Vec<Option<CallGraph>>,
    /// For each source of samples, also whether it is a probe.
    sample_graphs: Vec<(Option<CallGraph>, bool)>,
    /// The threads that are in a call which is captured only for its traffic.
    unrecorded: FxHashSet<Tid>,
    keeps_copies: bool,
    keeper: Keeper,
    /// Whether a system call alone puts its process's files in the cache, as a hit or a stack does.
    keeps_every_program: bool,
    /// Whether the JIT maps have been read in this batch of records.
    has_followed_maps: bool,
    /// The recording's name, where that is to be announced.
    name: Option<String>,
}

/// Adds files to the build-id cache as soon as they have events, since the recorder may be killed.
#[derive(Default)]
struct Keeper {
    is_on: bool,
    /// Those that have mapped nothing since their files were added.
    processes: FxHashSet<Pid>,
    modules: FxHashSet<ModuleId>,
    failure: Option<String>,
}

impl Keeper {
    fn keep(&mut self, pid: Pid, system: &System<'_>) {
        if !self.is_on || !self.processes.insert(pid) {
            return;
        }
        for module in system.mappings.space(pid).modules() {
            if let Some(binary) = module.binary()
                && self.modules.insert(module.id())
            {
                self.store(&binary.elf.path, |cache| cache.keep(binary));
            }
        }
    }

    fn store(&mut self, path: &Path, store: impl FnOnce(Cache) -> Result<()>) {
        if self.is_on
            && let Err(error) = Cache::locate().and_then(store)
        {
            self.failure.get_or_insert(format!(
                "cannot add {} to the build-id cache: {error:#}",
                path.display()
            ));
        }
    }
}

impl Recorder {
    pub fn new(recording: &Recording, session: &Session<'_>) -> Result<Self> {
        let Session { config, selection, clock, .. } = session;
        let (file, plan) = (RecordingFile::create(&recording.path)?, &selection.probes);
        let request = Request {
            events: config.events.specs.clone(),
            has_calls: selection.follows_threads,
            string_limit: config.decoding.limit as u64,
            descriptors: config.decoding.descriptors.level(),
            has_attached: session.has_attached(),
            has_paths: request::copying(config).descriptors,
            has_causes: request::copying(config).causes,
            has_programs: request::copying(config).programs,
            keeps_last: config.filters.criteria.last.is_some(),
            bytes_per_stack: config.bytes_per_stack(),
            ..Request::default()
        };
        let Criteria { limits, all_limited, with_returns, .. } =
            selection.criteria(config, Timestamp(0));
        let all_limited = all_limited && !selection.follows_threads;
        let mut hit_graphs = vec![None; plan.events.len()];
        for site in &plan.sites {
            if let Meaning::Entry(event) = site.meaning {
                hit_graphs[event] = site.call_graph;
            }
        }
        let selected = (&selection.calls, selection.captured.as_ref(), selection.signals);
        let mut recorder = Self {
            name: (!config.remarks.omits_advice).then(|| file.name()),
            writer: Writer::new(file, plan, selected, request, *clock, recording.keeps_copies)?,
            keeps_copies: recording.keeps_copies,
            filter: Filter::new(Criteria {
                limits,
                all_limited,
                with_returns,
                ..Criteria::default()
            }),
            calls: selection.captured().clone(),
            hit_graphs,
            unrecorded: FxHashSet::default(),
            sample_graphs: plan
                .sources
                .iter()
                .map(|source| (source.call_graph, source.is_probe()))
                .collect(),
            keeper: Keeper { is_on: recording.uses_cache, ..Keeper::default() },
            keeps_every_program: !config.target.is_system_wide(),
            has_followed_maps: false,
        };
        if let Some(count) = config.filters.criteria.last {
            recorder.writer.keep_only_last(count);
        }
        recorder.describe_kernel(plan.has_sites_in_kernel() || !plan.sources.is_empty());
        Ok(recorder)
    }

    fn describe_kernel(&mut self, has_frames: bool) {
        kallsyms::mappings(has_frames, |mapping| {
            self.writer.record(&Record::made_up(
                Timestamp(0),
                Pid::KERNEL,
                Tid(0),
                Body::Mapping(mapping),
            ))
        });
        let is_visible =
            has_frames && kallsyms::functions().last().is_some_and(|symbol| symbol.address != 0);
        if is_visible && let Some(id) = kallsyms::build_id() {
            let (path, files) =
                (Path::new(kallsyms::KERNEL), [("kallsyms", kallsyms::text().as_bytes())]);
            self.keeper.store(path, |cache| cache.keep_files(path, &id, &files));
        }
    }

    fn is_only_traffic(&self, entry: &CallEntry<'_>) -> bool {
        self.calls
            .get(entry.abi, entry.number)
            .is_some_and(|config| config.style.traffic == Traffic::Only)
    }

    fn follow_maps(&mut self, system: &System<'_>) {
        system.mappings.follow_maps(|record| self.writer.record(record));
    }

    /// With its build-id, which the kernel cannot always read and /proc never has.
    fn mapping(&mut self, record: &Record<'_>, mapping: &Mapping<'_>, system: &System<'_>) {
        let is_dump = crate::symbols::jit::is_dump_name(mapping.name());
        let module = if is_dump {
            None
        } else {
            system.mappings.space(record.pid).module_at(mapping.start.0)
        };
        let elf = module.and_then(|module| module.binary()).map(|binary| &binary.elf);
        // The mapping that is in the recording already goes on naming code that was moved.
        if elf.is_some_and(|elf| elf.path != mapping.file()) && mapping.may_be_jitted() {
            return;
        }
        let own_id = elf.filter(|elf| elf.start == 0).and_then(|elf| elf.build_id());
        let identity = own_id.map_or(mapping.identity, FileIdentity::of_build);
        let mapping = &Mapping { identity, ..*mapping };
        self.writer
            .data_mappings(record, elf.into_iter().flat_map(|elf| elf.constant_mappings(mapping)));
        self.writer.record(&Record { body: Body::Mapping(*mapping), ..*record });
        self.has_followed_maps &= !mapping.may_be_jitted();
    }

    fn chain(
        &self,
        record: &Record<'_>,
        copied: Copied<'_>,
        graph: Option<CallGraph>,
        system: &System<'_>,
    ) -> Option<CallChain> {
        system.chain((record.pid, record.time), copied, graph?, self.keeps_copies)
    }
}

impl Observer for Recorder {
    fn event(&mut self, event: &Event, _: &mut Output) {
        self.writer.want(event);
    }

    fn record(&mut self, record: &Record<'_>, depth: usize, system: &System<'_>) {
        // Names go ahead of the events that need them.
        if matches!(
            record.body,
            Body::Sample(_)
                | Body::Hit(_)
                | Body::CallEntry(_)
                | Body::Signal { .. }
                | Body::Switch { .. }
        ) && !std::mem::replace(&mut self.has_followed_maps, true)
        {
            self.follow_maps(system);
        }
        match &record.body {
            Body::CallEntry(entry) if self.is_only_traffic(entry) => {
                _ = self.unrecorded.insert(record.tid)
            }
            Body::CallExit(_) if self.unrecorded.remove(&record.tid) => {}
            Body::CallExit(exit)
                if exit.copied.iter().any(|slot| slot.kind == SlotKind::Traffic) =>
            {
                let slots = exit.copied.without(&[SlotKind::Traffic]);
                let body = Body::CallExit(CallExit { copied: Slots(&slots), ..*exit });
                self.writer.record(&Record { body, ..*record });
            }
            Body::CallEntry(entry) => {
                self.unrecorded.remove(&record.tid);
                let graph =
                    self.calls.get(entry.abi, entry.number).and_then(|config| config.call_graph);
                let chain = self.chain(record, Copied::Call(entry.copied), graph, system);
                self.writer.call_entry(
                    record,
                    &CallEntry { depth, ..*entry },
                    graph,
                    chain.as_ref(),
                );
                if chain.is_some() || self.keeps_every_program {
                    self.keeper.keep(record.pid, system);
                }
            }
            Body::CallExit(exit) if environment::is_among(exit.copied) => {
                let slots = environment::without_secrets(exit.copied);
                let body = Body::CallExit(CallExit { copied: Slots(&slots), ..*exit });
                self.writer.record(&Record { body, ..*record });
            }
            Body::Signal { copied, .. }
            | Body::Switch { copied, .. }
            | Body::Exchange { copied, .. } => {
                let config = match record.body {
                    Body::Signal { .. } => &self.calls.signals,
                    Body::Switch { .. } => &self.calls.switches,
                    _ => &self.calls.requests,
                };
                let graph = config.as_ref().and_then(|config| config.call_graph);
                let graph = graph.filter(|_| copied.has_stack());
                let chain = self.chain(record, Copied::Signal(*copied), graph, system);
                self.writer.note_with_stack(record, chain.as_ref());
                if chain.is_some() {
                    self.keeper.keep(record.pid, system);
                }
            }
            Body::Sample(_) | Body::Hit(_) | Body::Submission(_) => {
                self.writer.record(record);
                self.keeper.keep(record.pid, system);
            }
            Body::Mapping(mapping) => {
                self.keeper.processes.remove(&record.pid);
                self.mapping(record, mapping, system);
            }
            Body::Renamed { .. } | Body::Forked { .. } | Body::Gone => {
                self.keeper.processes.remove(&record.pid);
                if matches!(record.body, Body::Gone) {
                    self.unrecorded.remove(&record.tid);
                }
                self.writer.record(record);
            }
            _ => self.writer.record(record),
        }
    }

    fn hit(&mut self, event: &Event, record: &Record<'_>, slots: Slots<'_>, system: &System<'_>) {
        if let Kind::Notice(Notice::Suspension(suspension)) = event.kind {
            return self.writer.record(&Record { body: Body::Suspension(suspension), ..*record });
        }
        let Some(probe) = event.probe() else { return };
        if !self.filter.is_within_limits(event) {
            return;
        }
        let (graph, copied) = match &record.body {
            Body::Sample(sample) => {
                let (graph, is_probe) = self.sample_graphs[sample.source];
                (graph, Copied::Sample { sample, is_probe })
            }
            // The stack is that of the entry, which is stored by itself if it is shown.
            _ if !event.is_occurrence() => (None, Copied::Call(slots)),
            _ => (
                self.hit_graphs[probe.index],
                Copied::Hit { slots, in_kernel: probe.address.0 >> 63 == 1 },
            ),
        };
        let chain = self.chain(record, copied, graph, system);
        self.writer.event(event, record, copied.slots(), chain.as_ref());
    }

    fn pause(&mut self, system: &System<'_>) {
        self.follow_maps(system);
        self.has_followed_maps = false;
        self.writer.end_round();
    }

    fn is_done(&self) -> bool {
        self.writer.has_failed() || self.filter.is_exhausted()
    }

    fn finish(&mut self, system: &System<'_>, output: &mut Output) -> Result<()> {
        self.follow_maps(system);
        let written = self.writer.finish(system.now, output.warnings.clone());
        output.warnings.extend(self.keeper.failure.take());
        let totals =
            written.context("the recording has ended early, and can be read as far as it goes")?;
        if totals.missed > 0 {
            let missed = totals.missed;
            output.warnings.push(format!("{missed} events before a trigger had left the recorder's memory, and are not in the recording"));
        }
        if let Some(name) = &self.name {
            let size = totals.bytes as f64 / 1e6;
            let events =
                format!("{} event{}", totals.events, if totals.events == 1 { "" } else { "s" });
            output.warnings.push(format!("recorded {events} in {name} ({size:.3} MB)"));
        }
        Ok(())
    }
}
