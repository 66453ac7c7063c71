//! From the options to which events are captured, and which of those are shown.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use crate::capture::CallNeeds;
use crate::config::Config;
use crate::decode::syscall;
use crate::error::Failure;
use crate::model::Timestamp;
use crate::probe::{self, Plan, Program};
use crate::spec::{
    self, CallGraph, CallSelection, EventConfig, EventSpec, Selector, SignalSelection,
};
use crate::timeline::{Criteria, Presentation};

/// What can be settled without looking at any file.
pub struct Specs {
    pub specs: Vec<EventSpec>,
    calls: CallSelection,
    signals: SignalSelection,
}

pub struct Selection {
    pub calls: CallSelection,
    /// Where an answer needs more calls than are shown.
    captured: Option<CallSelection>,
    pub signals: SignalSelection,
    pub probes: Plan,
    pub follows_threads: bool,
    /// The names of the events that switch the output on and off.
    switches: [Option<String>; 2],
    hidden: Vec<String>,
}

pub fn parse(config: &Config) -> Result<Specs> {
    let specs = spec::parse_all(&config.events.specs)?;
    let (calls, others): (Vec<_>, Vec<_>) = specs.iter().partition(|spec| {
        matches!(spec.selector, Selector::Calls { .. } | Selector::Signals { .. })
    });
    match calls.first() {
        Some(spec) if config.events.no_syscalls => {
            return Err(spec.span.error("--no-syscalls rules out this event"));
        }
        None if config.events.no_syscalls && others.is_empty() && !config.questions.any() => {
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
    let asked = &config.events.qualifiers;
    asked.traced.iter().for_each(|traced| calls.narrow(traced));
    calls.set_styles(asked, config.output.constants != crate::output::ConstantStyle::Abbrev);
    let signals = asked.signals.map_or_else(|| SignalSelection::new(&specs), Ok)?;
    Ok(Specs { signals, calls, specs })
}

/// To name an operation of io_uring is to ask for them.
pub fn wants_operations(config: &Config, specs: &[EventSpec]) -> bool {
    let names_one = |spec: &EventSpec| matches!(&spec.selector, Selector::Calls { pattern, negated: false } if spec::is_operation(pattern));
    config.events.io_uring || specs.iter().any(names_one)
}

impl Selection {
    /// The system calls and signals of a recording. Its other events need no resolving.
    pub fn recorded(calls: CallSelection, signals: SignalSelection, follows_threads: bool) -> Self {
        let (probes, switches, hidden) = Default::default();
        Self { calls, captured: None, signals, probes, follows_threads, switches, hidden }
    }

    pub fn resolve(
        config: &Config,
        Specs { mut specs, calls, signals }: Specs,
        programs: &[Program],
    ) -> Result<Self> {
        let global = config.events.terms.clone();
        let plan =
            |specs: &[EventSpec]| probe::resolve(specs, &global, programs, config.decoding.limit);
        let probes = plan(&specs)?;
        let mut selection = Self {
            calls,
            captured: None,
            signals,
            probes,
            follows_threads: !config.events.no_syscalls,
            switches: [None, None],
            hidden: Vec::new(),
        };
        for (index, text) in
            [&config.filters.switch_on, &config.filters.switch_off].into_iter().enumerate()
        {
            let Some(text) = text.as_deref().map(str::trim) else { continue };
            if selection.events().any(|(name, _)| name == text) {
                selection.switches[index] = Some(text.into());
                continue;
            }
            // An event that was not asked for is captured too, but not shown.
            let added = spec::parse(text)?;
            let added_calls = CallSelection::new(&added, &global, false)?;
            let names: BTreeSet<_> =
                events(&added_calls, &plan(&added)?).map(|(name, _)| name).collect();
            let (Some(name), 1) = (names.first(), names.len()) else {
                return Err(Failure::usage(format!(
                    "a switch needs exactly one event, and {text} is {}",
                    names.len()
                )));
            };
            if selection.events().all(|(known, _)| known != *name) {
                selection.hidden.push(name.clone());
                selection.follows_threads |= added_calls.iter().next().is_some();
                selection.calls.include(&added_calls);
                specs.extend(added);
                selection.probes = plan(&specs)?;
            }
            selection.switches[index] = Some(name.clone());
        }
        if config.questions.any() {
            // An answer has stacks unless `--call-graph no` is given.
            let usual =
                spec::Terms { call_graph: Some(spec::StackMode::Dwarf), ..Default::default() };
            let captured = config
                .questions
                .captured(&selection.calls, EventConfig::new(&global, &usual).call_graph);
            (selection.captured, selection.follows_threads) = (Some(captured), true);
            if config.events.no_syscalls {
                selection.signals = SignalSelection(0);
            }
        }
        Ok(selection)
    }

    pub fn captured(&self) -> &CallSelection {
        self.captured.as_ref().unwrap_or(&self.calls)
    }

    /// Each event's name as it is shown, and its configuration.
    pub fn events(&self) -> impl Iterator<Item = (String, &EventConfig)> {
        events(&self.calls, &self.probes)
    }

    pub fn needs_mappings(&self) -> bool {
        self.captured().have_stacks() || self.probes.needs_mappings()
    }

    /// For a trace that is shown as it comes.
    pub fn call_needs(&self, config: &Config) -> CallNeeds {
        if config.events.splits_overtaken_calls || config.questions.any() || !self.probes.is_empty()
        {
            return CallNeeds::EntriesInOrder;
        }
        let is_plain_summary = !config.output.show_events
            && config.output.summary.is_some_and(|summary| !summary.per_thread)
            && config.output.breakdown.is_none()
            && config.output.table.is_none();
        let takes_all = || {
            config.filters.paths.is_empty()
                && config.events.qualifiers.descriptors.is_none()
                && self.calls.iter().all(|(.., config)| config.filter.is_none())
                && self.criteria(config, Timestamp(0)).passes_all_calls()
        };
        if is_plain_summary && takes_all() { CallNeeds::Tallies } else { CallNeeds::WholeCalls }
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

    pub fn criteria(&self, config: &Config, start: Timestamp) -> Criteria {
        let [switch_on, switch_off] = self.switches.clone();
        Criteria {
            not_before: config
                .filters
                .delay
                .map_or(Timestamp(0), |delay| Timestamp(start.0 + delay)),
            switch_on,
            switch_off,
            hidden: self.hidden.iter().cloned().collect(),
            limits: self
                .events()
                .filter_map(|(name, config)| Some((name, config.limit?)))
                .collect(),
            // The end of a launched target is still to come, and to be shown.
            all_limited: (config.target.command.is_none() || !self.follows_threads)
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

fn events<'a>(
    calls: &'a CallSelection,
    probes: &'a Plan,
) -> impl Iterator<Item = (String, &'a EventConfig)> {
    let calls = calls.with_operations().map(|(abi, number, config)| {
        (config.name.clone().unwrap_or_else(|| syscall::name(abi, number).into()), config)
    });
    calls.chain(probes.events.iter().map(|event| (event.name.to_string(), &event.config)))
}

/// Has each `-P` path as it was typed, made whole, and with its links followed.
pub fn subjects(config: &Config) -> syscall::SubjectFilter {
    let is_literal = config.filters.paths_are_literal;
    let forms = config.filters.paths.iter().flat_map(|path| {
        let whole = std::path::absolute(path).ok().filter(|_| !is_literal);
        [Some(path.clone()), whole, path.canonicalize().ok()]
    });
    syscall::SubjectFilter {
        paths: forms.flatten().map(|path| path.as_os_str().as_bytes().to_vec()).collect(),
        descriptors: config.events.qualifiers.descriptors.clone(),
        is_literal,
    }
}

pub fn presentation(config: &Config) -> Presentation<'_> {
    let asked = &config.events.qualifiers;
    Presentation {
        reports_stops: config.events.reports_stops,
        splits_overtaken_calls: config.events.splits_overtaken_calls,
        keeps_trapped_results: config.output.format == crate::output::Format::Strace,
        needs_numbers: config.output.constants != crate::output::ConstantStyle::Abbrev,
        pids: asked.pid_details,
        traced: asked.traced.as_ref(),
        hides_unselected: config.questions.any(),
    }
}
