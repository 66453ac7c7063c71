//! From the options to which events are captured, and which of those are shown.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::engine::Chosen;
use crate::abi::{signal, uring};
use crate::capture::Engine;
use crate::config::Config;
use crate::decode::syscall;
use crate::error::{Failure, note};
use crate::model::{FAULTS_PER_SAMPLE, HEAP_FAULTS, HeapCall, Timestamp, Wants};
use crate::probe::{self, Plan, Program};
use crate::recording::Catalog;
use crate::spec::{
    self, CallGraph, CallSelection, EventConfig, EventSpec, Selector, SignalSelection, StackMode,
    Terms,
};
use crate::system;
use crate::timeline::{Criteria, Presentation, Trigger};

/// What can be settled without looking at any file.
pub struct Specs {
    pub specs: Vec<EventSpec>,
    calls: CallSelection,
    signals: SignalSelection,
}

pub struct Selection {
    pub calls: CallSelection,
    /// Where the model needs more calls than are shown.
    pub captured: Option<CallSelection>,
    pub signals: SignalSelection,
    pub probes: Plan,
    pub follows_threads: bool,
    /// The names of the events that switch the output on and off.
    switches: [Option<String>; 2],
    hidden: Vec<String>,
    triggers: Vec<Trigger>,
}

pub fn parse(config: &Config) -> Result<Specs> {
    let specs = spec::parse_all(&config.events.specs)?;
    let (calls, others): (Vec<_>, Vec<_>) = specs.iter().partition(|spec| {
        matches!(spec.selector, Selector::Calls { .. } | Selector::Signals { .. })
    });
    match calls.first() {
        Some(spec) if config.events.no_syscalls => {
            // A name that no call has may be a function's, and that message says how to write it.
            CallSelection::new(&specs, &config.events.terms, true)?;
            return Err(spec.span.error("--no-syscalls rules out this event"));
        }
        None if config.events.no_syscalls
            && others.is_empty()
            && !config.captured_wants().follows_calls() =>
        {
            return Err(Failure::usage(
                "--no-syscalls leaves nothing to trace; name an event with -e",
            ));
        }
        _ => {}
    }
    let mut calls = CallSelection::new(&specs, &config.events.terms, !config.events.no_syscalls)?;
    if wants_operations(config, &specs) {
        calls.select_operations(&specs, &config.events.terms)?;
    }
    if config.events.requests {
        calls.requests = Some(EventConfig::new(&Terms::default(), &config.events.terms));
    }
    let asked = &config.events.qualifiers;
    if let Some(traced) = &asked.traced {
        calls.narrow(traced);
    }
    calls.set_styles(asked, config.output.constants != crate::output::ConstantStyle::Abbrev);
    let signals = asked.signals.map_or_else(|| SignalSelection::new(&specs), Ok)?;
    calls.signals.take_if(|_| signals.0 == 0);
    Ok(Specs { signals, calls, specs })
}

/// As `-e` takes them.
fn heap_events(programs: &[Program], has_stacks: bool, engine: Engine) -> Vec<String> {
    let mut found = probe::allocators(programs, has_stacks);
    let lack = match found.runtime_with_heap {
        Some("Python") => {
            "Python keeps small objects in a heap of its own, unless PYTHONMALLOC=malloc is set"
                .into()
        }
        Some(runtime) => format!("{runtime} keeps its objects in a heap of its own"),
        None if found.events.is_empty() => "the program has no allocator that rtrace knows".into(),
        None => return found.events,
    };
    if engine == Engine::Kernel {
        note(format_args!("{lack}, so the answer also shows where it first touches memory"));
        let stack = if has_stacks { "dwarf" } else { "no" };
        found.events.push(format!(
            "page-faults/name={HEAP_FAULTS},period={FAULTS_PER_SAMPLE},call-graph={stack}/"
        ));
    } else {
        note(format_args!("{lack}; as root, the answer also shows where it first touches memory"));
    }
    found.events
}

/// To name an operation of io_uring is to ask for them.
pub fn wants_operations(config: &Config, specs: &[EventSpec]) -> bool {
    let names_one = |spec: &EventSpec| matches!(&spec.selector, Selector::Calls { pattern, negated: false } if spec::is_operation(pattern));
    config.events.io_uring || specs.iter().any(names_one)
}

impl Selection {
    pub fn recorded(catalog: Catalog) -> Self {
        Self {
            follows_threads: catalog.request.is_some_and(|request| request.has_calls),
            calls: catalog.calls,
            captured: catalog.captured,
            signals: catalog.signals,
            probes: catalog.plan,
            switches: [None, None],
            hidden: Vec::new(),
            triggers: Vec::new(),
        }
    }

    pub(super) fn resolve(
        config: &Config,
        Specs { mut specs, calls, signals }: Specs,
        programs: &[Program],
        chosen: &Chosen,
    ) -> Result<Self> {
        let global = &config.events.terms;
        // What allocates, what opens a descriptor, and a signal that may kill, have a stack unless
        // `--call-graph no` is given.
        let usual = Terms { call_graph: Some(StackMode::Dwarf), ..Terms::default() };
        let (wants, graph) = (config.captured_wants(), EventConfig::new(global, &usual).call_graph);
        if wants.contains(Wants::HEAP) {
            specs.extend(spec::parse_all(&heap_events(programs, graph.is_some(), chosen.engine))?);
        }
        let requests = calls.requests.clone();
        let plan = |specs: &[EventSpec]| {
            let mut plan =
                probe::resolve(specs, global, programs, config.decoding.limit, requests.as_ref())?;
            if wants.contains(Wants::HEAP) {
                probe::mark_allocations(&mut plan, config.bytes_per_stack());
            }
            Ok(plan)
        };
        let mut selection = Self {
            calls,
            captured: None,
            signals,
            probes: plan(&specs)?,
            follows_threads: !config.events.no_syscalls,
            switches: [None, None],
            hidden: Vec::new(),
            triggers: Vec::new(),
        };
        for (index, text) in
            [&config.filters.switch_on, &config.filters.switch_off].into_iter().enumerate()
        {
            if let Some(text) = text {
                selection.switches[index] =
                    Some(selection.add_switch(text.trim(), &mut specs, global, plan)?);
            }
        }
        for text in &config.filters.triggers {
            selection.add_trigger(text.trim(), &mut specs, global, plan)?;
        }
        if let Some(signals) = &mut selection.calls.signals
            && (wants.contains(Wants::CAUSES) || config.filters.criteria.last.is_some())
        {
            signals.call_graph = graph;
        }
        if wants.follows_calls() {
            selection.captured =
                Some(system::captured_calls(wants, &selection.calls, graph, chosen.needs.io_uring));
            selection.follows_threads = true;
            if config.events.no_syscalls {
                selection.signals = SignalSelection(0);
            }
        }
        Ok(selection)
    }

    /// Returns the event's name. One that was not asked for is captured too, but not shown.
    fn add_switch(
        &mut self,
        text: &str,
        specs: &mut Vec<EventSpec>,
        global: &Terms,
        plan: impl Fn(&[EventSpec]) -> Result<Plan>,
    ) -> Result<String> {
        if self.events().any(|(name, _)| name == text) {
            return Ok(text.into());
        }
        let added = spec::parse(text)?;
        let added_calls = CallSelection::new(&added, global, false)?;
        let names: BTreeSet<_> =
            events(&added_calls, &plan(&added)?).map(|(name, _)| name).collect();
        let (Some(name), 1) = (names.first(), names.len()) else {
            return Err(Failure::usage(format!(
                "a switch needs exactly one event, and {text} is {}",
                names.len()
            )));
        };
        if self.events().all(|(known, _)| known != *name) {
            self.hidden.push(name.clone());
            self.follows_threads |= added_calls.iter().next().is_some();
            self.calls.include(&added_calls);
            specs.extend(added);
            self.probes = plan(specs)?;
        }
        Ok(name.clone())
    }

    /// Its events are captured too, but those that were not asked for are shown only as triggers.
    fn add_trigger(
        &mut self,
        text: &str,
        specs: &mut Vec<EventSpec>,
        global: &Terms,
        plan: impl Fn(&[EventSpec]) -> Result<Plan>,
    ) -> Result<()> {
        for spec in spec::parse(text)? {
            let known: FxHashMap<_, _> =
                self.events().map(|(name, it)| (name, it.filter.is_some())).collect();
            let added = std::slice::from_ref(&spec);
            let mut calls = CallSelection::new(added, global, false)?;
            let mut names: FxHashSet<_> =
                events(&calls, &plan(added)?).map(|(name, _)| name).collect();
            if let Some(name) = names.iter().find(|name| known.get(*name) == Some(&true)) {
                return Err(Failure::usage(format!(
                    "--on cannot see all of {name}, since -e gives it a filter"
                )));
            }
            let new: Vec<_> =
                names.iter().filter(|name| !known.contains_key(*name)).cloned().collect();
            let mut condition = spec.terms.filter.clone();
            if matches!(spec.selector, Selector::Signals { .. }) {
                let signals = SignalSelection::new(added)?;
                for number in (1..=signal::LAST).filter(|&number| signals.contains(number)) {
                    let name = signal::name_or_number(number).into_owned();
                    self.hidden.extend((!self.signals.contains(number)).then(|| name.clone()));
                    names.insert(name);
                }
                (self.signals.0, self.follows_threads) = (self.signals.0 | signals.0, true);
            } else if calls.iter().next().is_some() {
                // The trigger applies the filter, so that several can share a call.
                calls.configs_mut().for_each(|config| config.filter = None);
                self.calls.include(&calls);
                self.follows_threads = true;
            } else if !new.is_empty() {
                // A probe's own filter sees its strings whole.
                condition = None;
                specs.push(spec);
                self.probes = plan(specs)?;
            }
            self.hidden.extend(new);
            self.triggers.push(Trigger { names, condition });
        }
        Ok(())
    }

    pub fn captured(&self) -> &CallSelection {
        self.captured.as_ref().unwrap_or(&self.calls)
    }

    /// Each event's name as it is shown, and its configuration.
    pub fn events(&self) -> impl Iterator<Item = (String, &EventConfig)> {
        events(&self.calls, &self.probes)
    }

    pub fn needs_mappings(&self) -> bool {
        self.captured().have_stacks()
            || self.probes.needs_mappings()
            || self.probes.shows_functions()
    }

    pub fn has_dwarf_stacks(&self) -> bool {
        let of_sites = self.probes.sites.iter().filter_map(|site| site.call_graph);
        let of_sources = self.probes.sources.iter().filter_map(|source| source.call_graph);
        let mut all = self
            .captured()
            .call_graphs()
            .chain(self.captured().switch_stack())
            .chain(of_sites)
            .chain(of_sources);
        all.any(|graph| !graph.frame_pointers)
    }

    /// For `-vv`: the stack that each event gets. Long lists of system calls are summed up.
    pub fn describe_stacks(&self) -> Vec<String> {
        const MOST_LISTED: usize = 64;
        let mut groups = Vec::<(Option<CallGraph>, BTreeSet<String>)>::new();
        for (name, config) in events(&self.calls, &Plan::default()) {
            match groups.iter_mut().find(|(graph, _)| *graph == config.call_graph) {
                Some((_, names)) => drop(names.insert(name)),
                None => groups.push((config.call_graph, [name].into())),
            }
        }
        let calls = groups.into_iter().flat_map(|(graph, names)| {
            let summed = (names.len() > MOST_LISTED)
                .then(|| [format!("{} system calls", names.len())].into());
            summed.unwrap_or(names).into_iter().map(move |name| (name, graph))
        });
        let probes = self
            .probes
            .events
            .iter()
            .map(|event| (event.name.to_string(), event.config.call_graph));
        let describe = |(name, graph): (String, Option<CallGraph>)| match graph {
            None => format!("{name}: call-graph=no"),
            Some(CallGraph { frame_pointers: true, max_frames, .. }) => {
                format!("{name}: call-graph=fp, max-stack={max_frames}")
            }
            Some(CallGraph { stack_size, max_frames, .. }) => {
                format!("{name}: call-graph=dwarf, stack-size={stack_size}, max-stack={max_frames}")
            }
        };
        let mut lines: Vec<_> = calls.chain(probes).map(describe).collect();
        lines.dedup();
        lines
    }

    pub fn presentation<'a>(&self, config: &'a Config) -> Presentation<'a> {
        let asked = &config.events.qualifiers;
        Presentation {
            reports_stops: config.events.reports_stops,
            splits_overtaken_calls: config.events.splits_overtaken_calls,
            keeps_trapped_results: config.output.format == crate::output::Format::Strace,
            needs_numbers: config.output.constants != crate::output::ConstantStyle::Abbrev,
            traced: asked.traced.as_ref(),
            hides_unselected: self.captured.is_some(),
        }
    }

    pub fn criteria(&self, config: &Config, start: Timestamp) -> Criteria {
        let [switch_on, switch_off] = self.switches.clone();
        let of_heap = self.probes.events.iter().filter(|event| {
            HeapCall::of_event(&event.name).is_some() || &*event.name == HEAP_FAULTS
        });
        Criteria {
            not_before: config
                .filters
                .delay
                .map_or(Timestamp(0), |delay| Timestamp(start.0 + delay)),
            switch_on,
            switch_off,
            hidden: self
                .hidden
                .iter()
                .cloned()
                .chain(of_heap.map(|event| event.name.to_string()))
                .collect(),
            triggers: self.triggers.clone(),
            limits: self
                .events()
                .filter_map(|(name, config)| Some((name, config.limit?)))
                .collect(),
            // The end of a launched target is still to come, and to be shown.
            all_limited: (config.target.command.is_none() || !self.follows_threads)
                && self.calls.requests.is_none()
                && self.events().next().is_some()
                && self.events().all(|(_, config)| config.limit.is_some()),
            periods: events(&self.calls, &Plan::default())
                .filter_map(|(name, config)| Some((name, config.sampling?.count())))
                .collect(),
            with_returns: (self.probes.events.iter().enumerate())
                .filter_map(|(index, event)| event.call.is_some().then_some(index))
                .collect(),
            ..config.filters.criteria.clone()
        }
    }
}

pub fn events<'a>(
    calls: &'a CallSelection,
    probes: &'a Plan,
) -> impl Iterator<Item = (String, &'a EventConfig)> {
    let operation_name = |code| {
        uring::lookup(code).map_or_else(|| format!("IORING_OP_{code:#x}"), |row| row.name.into())
    };
    let operations =
        calls.operations.iter().map(move |(&code, config)| (operation_name(code), config));
    let calls =
        calls.iter().map(|(abi, number, config)| (syscall::name(abi, number).into(), config));
    let calls =
        calls.chain(operations).map(|(name, config)| (config.name.clone().unwrap_or(name), config));
    calls.chain(probes.events.iter().map(|event| (event.name.to_string(), &event.config)))
}

/// Has each `-P` path as it was typed, made whole, and with its links followed.
pub fn subjects(config: &Config) -> syscall::SubjectFilter {
    let is_literal = config.filters.paths_are_literal;
    let forms = config.filters.paths.iter().flat_map(|path| {
        let whole = if is_literal { None } else { std::path::absolute(path).ok() };
        [Some(path.clone()), whole, path.canonicalize().ok()]
    });
    syscall::SubjectFilter {
        paths: forms.flatten().map(|path| path.as_os_str().as_bytes().to_vec()).collect(),
        descriptors: config.events.qualifiers.descriptors.clone(),
        is_literal,
    }
}
