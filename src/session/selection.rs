//! From the options to which events are captured, and which of those are shown.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use crate::cli::TraceArgs;
use crate::decode::syscall;
use crate::error::Failure;
use crate::model::Timestamp;
use crate::probe::{self, Plan, Program, Source};
use crate::spec::{self, CallSelection, EventConfig, EventSpec, Selector, SignalSelection};
use crate::timeline::{Criteria, OutcomeFilter};

/// What can be settled without looking at any file.
pub struct Specs {
    pub specs: Vec<EventSpec>,
    calls: CallSelection,
    signals: SignalSelection,
}

pub struct Selection {
    pub calls: CallSelection,
    pub signals: SignalSelection,
    pub probes: Plan,
    pub follows_threads: bool,
    /// The names of the events that switch the output on and off.
    switches: [Option<String>; 2],
    hidden: Vec<String>,
}

pub fn parse(args: &TraceArgs) -> Result<Specs> {
    let specs: Vec<_> = args.event_texts().map(spec::parse).collect::<Result<Vec<_>>>()?.concat();
    let (calls, others): (Vec<_>, Vec<_>) = specs.iter().partition(|spec| {
        matches!(spec.selector, Selector::Calls { .. } | Selector::Signals { .. })
    });
    match calls.first() {
        Some(spec) if args.no_syscalls => {
            return Err(spec.span.error("--no-syscalls rules out this event"));
        }
        None if args.no_syscalls && others.is_empty() => {
            return Err(Failure::usage(
                "--no-syscalls leaves nothing to trace; name an event with -e",
            ));
        }
        _ => {}
    }
    let calls = CallSelection::new(&specs, &args.global_terms(), !args.no_syscalls)?;
    Ok(Specs { signals: SignalSelection::new(&specs)?, calls, specs })
}

impl Selection {
    /// The system calls and signals of a recording. Its other events need no resolving.
    pub fn recorded(args: &TraceArgs) -> Result<Self> {
        let specs = args.event_texts().map(spec::parse).collect::<Result<Vec<_>>>()?.concat();
        let (calls, signals) = (
            CallSelection::new(&specs, &args.global_terms(), !args.no_syscalls)?,
            SignalSelection::new(&specs)?,
        );
        let (probes, switches, hidden) = Default::default();
        Ok(Self { calls, signals, probes, follows_threads: !args.no_syscalls, switches, hidden })
    }

    pub fn resolve(
        args: &TraceArgs,
        Specs { mut specs, calls, signals }: Specs,
        programs: &[Program],
    ) -> Result<Self> {
        let global = args.global_terms();
        let probes = probe::resolve(&specs, &global, programs)?;
        let mut selection = Self {
            calls,
            signals,
            probes,
            follows_threads: !args.no_syscalls,
            switches: [None, None],
            hidden: Vec::new(),
        };
        for (index, text) in [&args.switch_on, &args.switch_off].into_iter().enumerate() {
            let Some(text) = text.as_deref().map(str::trim) else { continue };
            if selection.events().any(|(name, _)| name == text) {
                selection.switches[index] = Some(text.into());
                continue;
            }
            // An event that was not asked for is captured too, but not shown.
            let added = spec::parse(text)?;
            let added_calls = CallSelection::new(&added, &global, false)?;
            let names: BTreeSet<_> =
                events(&added_calls, &probe::resolve(&added, &global, programs)?)
                    .map(|(name, _)| name)
                    .collect();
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
                selection.probes = probe::resolve(&specs, &global, programs)?;
            }
            selection.switches[index] = Some(name.clone());
        }
        Ok(selection)
    }

    /// Each event's name as it is shown, and its configuration.
    pub fn events(&self) -> impl Iterator<Item = (String, &EventConfig)> {
        events(&self.calls, &self.probes)
    }

    pub fn needs_mappings(&self) -> bool {
        self.calls.have_stacks() || self.probes.sources.iter().any(Source::needs_mappings)
    }

    pub fn criteria(&self, args: &TraceArgs, start: Timestamp) -> Criteria {
        let [switch_on, switch_off] = self.switches.clone();
        Criteria {
            outcome: args
                .show
                .succeeded
                .then_some(OutcomeFilter::Succeeded)
                .or(args.show.failed.then_some(OutcomeFilter::Failed)),
            least_duration: args.show.duration,
            least_frames: args.show.min_stack.unwrap_or(0),
            not_before: args.delay.map_or(Timestamp(0), |delay| Timestamp(start.0 + delay)),
            switch_on,
            switch_off,
            hidden: self.hidden.iter().cloned().collect(),
            limits: self
                .events()
                .filter_map(|(name, config)| Some((name, config.limit?)))
                .collect(),
            // The end of a launched target is still to come, and to be shown.
            all_limited: (args.command.is_empty() || !self.follows_threads)
                && self.events().next().is_some()
                && self.events().all(|(_, config)| config.limit.is_some()),
            periods: events(&self.calls, &Plan::default())
                .filter_map(|(name, config)| Some((name, config.sampling?.count())))
                .collect(),
            with_returns: self.probes.events.iter().any(|event| event.call.is_some()),
            most_events: args.show.max_events,
            hide_exits: args.quiet > 1 || args.no_syscalls,
        }
    }
}

fn events<'a>(
    calls: &'a CallSelection,
    probes: &'a Plan,
) -> impl Iterator<Item = (String, &'a EventConfig)> {
    let calls = calls.iter().map(|(abi, number, config)| {
        (config.name.clone().unwrap_or_else(|| syscall::name(abi, number).into()), config)
    });
    calls.chain(probes.events.iter().map(|event| (event.name.to_string(), &event.config)))
}

/// Each `-P` path as it was typed, made whole, and with its links followed.
pub fn paths(args: &TraceArgs) -> Vec<Vec<u8>> {
    let forms = args.paths.iter().flat_map(|path| {
        [Some(path.clone()), std::path::absolute(path).ok(), path.canonicalize().ok()]
    });
    forms.flatten().map(|path| path.as_os_str().as_bytes().to_vec()).collect()
}
