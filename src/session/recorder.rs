//! The sink that writes a recording, and keeps the files that its stacks will need.

use std::path::Path;

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;

use super::{Selection, Sink};
use crate::binary::Cache;
use crate::config::Config;
use crate::error::note;
use crate::model::{Body, CallEntry, FileIdentity, Mapping, NO_CPU, Pid, Record, Tid, Timestamp};
use crate::os::kallsyms;
use crate::recording::{RecordingFile, Request, Writer};
use crate::spec::CallSelection;
use crate::symbols::ModuleId;
use crate::timeline::{Criteria, Filter, Settings, Timeline};

pub struct Recorder<'a> {
    writer: Writer,
    /// Follows the mappings, and types and pairs the probes' hits. System calls pass it by.
    timeline: Timeline<'a>,
    filter: Filter,
    calls: &'a CallSelection,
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
    fn keep(&mut self, pid: Pid, timeline: &Timeline<'_>) {
        if self.is_on && self.processes.insert(pid) {
            for module in timeline.space(pid).modules() {
                if let Some(binary) = module.binary().filter(|_| self.modules.insert(module.id())) {
                    self.store(&binary.elf.path, |cache| cache.keep(binary));
                }
            }
        }
    }

    fn store(&mut self, path: &Path, store: impl FnOnce(Cache) -> Result<()>) {
        if let Some(Err(error)) = self.is_on.then(|| Cache::locate().and_then(store)) {
            self.failure.get_or_insert(format!(
                "cannot add {} to the build-id cache: {error:#}",
                path.display()
            ));
        }
    }
}

impl<'a> Recorder<'a> {
    pub fn new(
        file: RecordingFile,
        config: &Config,
        selection: &'a Selection,
        settings: &'a Settings<'a>,
        uses_cache: bool,
    ) -> Self {
        let (name, plan, clock) = (file.name(), &selection.probes, settings.environment.clock);
        let request = Request {
            events: config.events.specs.clone(),
            has_calls: selection.follows_threads,
            string_limit: config.decoding.limit as u64,
            descriptors: config.decoding.descriptors.level(),
            ..Request::default()
        };
        // Those of system calls are applied when the calls are decoded.
        let Criteria { limits, all_limited, with_returns, not_before, .. } =
            selection.criteria(config, clock.now());
        let all_limited = all_limited && !selection.follows_threads;
        let criteria =
            Criteria { limits, all_limited, with_returns, not_before, ..Criteria::default() };
        let mut recorder = Self {
            writer: Writer::new(file, plan, (&selection.calls, selection.signals), request, clock),
            timeline: Timeline::new(settings),
            filter: Filter::new(criteria),
            calls: &selection.calls,
            keeper: Keeper { is_on: uses_cache, ..Keeper::default() },
            keeps_every_program: !config.target.is_system_wide(),
            has_followed_maps: false,
            name: (!config.remarks.omits_advice).then_some(name),
        };
        recorder.describe_kernel(plan.has_sites_in_kernel() || !plan.sources.is_empty());
        recorder
    }

    fn describe_kernel(&mut self, has_frames: bool) {
        let (time, cpu, pid, tid) = (Timestamp(0), NO_CPU, Pid::KERNEL, Tid(0));
        kallsyms::mappings(has_frames, |mapping| {
            self.writer.record(&Record { time, cpu, pid, tid, body: Body::Mapping(mapping) })
        });
        let is_visible =
            has_frames && kallsyms::functions().last().is_some_and(|symbol| symbol.address != 0);
        if let Some(id) = kallsyms::build_id().filter(|_| is_visible) {
            let (path, files) =
                (Path::new(kallsyms::KERNEL), [("kallsyms", kallsyms::text().as_bytes())]);
            self.keeper.store(path, |cache| cache.keep_files(path, &id, &files));
        }
    }

    fn follow_maps(&mut self) {
        self.timeline.follow_maps(|record| self.writer.record(record));
    }

    /// With its build-id, which the kernel cannot always read and /proc never has.
    fn mapping(&mut self, record: &Record<'_>, mapping: &Mapping<'_>) {
        let module = self
            .timeline
            .space(record.pid)
            .module_at(mapping.start.0)
            .filter(|_| !crate::symbols::jit::is_dump_name(mapping.name()));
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
}

impl Sink for Recorder<'_> {
    fn push(&mut self, record: &Record<'_>) {
        // Names go ahead of the events that need them.
        if matches!(record.body, Body::Sample(_) | Body::Hit(_) | Body::CallEntry(_))
            && !std::mem::replace(&mut self.has_followed_maps, true)
        {
            self.follow_maps();
        }
        match &record.body {
            Body::CallEntry(entry) => {
                let (depth, stack) = self.timeline.surroundings(record, entry);
                let graph =
                    self.calls.get(entry.abi, entry.number).and_then(|config| config.call_graph);
                self.writer.call_entry(
                    record,
                    &CallEntry { depth, ..*entry },
                    graph,
                    stack.as_ref(),
                );
                if stack.is_some() || self.keeps_every_program {
                    self.keeper.keep(record.pid, &self.timeline);
                }
            }
            Body::Sample(_) | Body::Hit(_) => {
                self.timeline.push_keeping_slots(record, &mut |event, copied| {
                    self.filter.push(event, &mut |event| self.writer.event(event, record, copied))
                });
                self.keeper.keep(record.pid, &self.timeline);
            }
            Body::Submission(_) => {
                self.writer.record(record);
                self.keeper.keep(record.pid, &self.timeline);
            }
            Body::CallExit(_)
            | Body::Completion(_)
            | Body::Signal { .. }
            | Body::Exec { .. }
            | Body::Death(_) => self.writer.record(record),
            body => {
                self.timeline.push(record, &mut drop);
                self.keeper.processes.remove(&record.pid);
                match body {
                    Body::Mapping(mapping) => self.mapping(record, mapping),
                    _ => self.writer.record(record),
                }
            }
        }
    }

    fn advance(&mut self, _: Timestamp) -> bool {
        self.follow_maps();
        self.has_followed_maps = false;
        self.writer.end_round();
        !self.writer.has_failed() && !self.filter.is_exhausted()
    }

    fn finish(mut self, end_capture: impl FnOnce() -> Vec<String>) -> Result<u64> {
        self.follow_maps();
        self.timeline.finish(&mut drop).iter().chain(&self.keeper.failure).for_each(note);
        let totals = self
            .writer
            .finish(end_capture())
            .context("the recording has ended early, and can be read as far as it goes")?;
        if let Some(name) = self.name {
            note(format_args!(
                "recorded {} events in {name} ({:.3} MB)",
                totals.events,
                totals.bytes as f64 / 1e6
            ));
        }
        Ok(totals.lost)
    }
}
