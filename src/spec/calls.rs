//! Which system calls and signals the specs select.

use std::collections::BTreeMap;

use anyhow::Result;
use wildmatch::WildMatch;

use super::condition::{ERRNO, RESULT};
use super::operations::is_operation;
use super::regex::Regex;
use super::{
    CallGraph, CallSet, CallStyle, Domain, EventConfig, EventSpec, Qualifiers, Sampling, Selector,
    Terms,
};
use crate::abi::{self, Call, Classes};
use crate::error::suggestion;
use crate::model::Abi;

const ABIS: [Abi; 2] = [Abi::Native, Abi::Compat];

/// The kernel makes these calls itself, to run probes.
const PROBE_MACHINERY: [&str; 2] = ["uprobe", "uretprobe"];

/// The configuration of each selected call, by ABI and number. The last number stands for all
/// greater ones.
#[derive(Clone, Debug)]
pub struct CallSelection {
    calls: [Vec<Option<EventConfig>>; 2],
    /// Those of io_uring, by code.
    pub operations: BTreeMap<u32, EventConfig>,
    /// That of the signals, which come with the calls.
    pub signals: Option<EventConfig>,
    /// That of the threads' waits, where those are captured.
    pub switches: Option<EventConfig>,
    /// The same for requests.
    pub requests: Option<EventConfig>,
}

impl CallSelection {
    /// Where no spec names a call, or the first one to do so is negated, `default_all` decides.
    pub fn new(specs: &[EventSpec], global: &Terms, default_all: bool) -> Result<Self> {
        let patterns: Vec<_> = specs
            .iter()
            .filter_map(|spec| match &spec.selector {
                Selector::Calls { pattern, negated } => Some((spec, pattern.as_str(), *negated)),
                _ => None,
            })
            .collect();
        let all = default_all && patterns.first().is_none_or(|(_, _, negated)| *negated);
        let mut chosen = ABIS.map(|_| vec![all.then(Terms::default); abi::NUMBERS as usize]);
        for (spec, pattern, negated) in patterns {
            if is_operation(pattern) {
                continue;
            }
            let (pattern, abis) = match pattern.rsplit_once('@') {
                None => (pattern, &ABIS[..]),
                Some((pattern, "64")) => (pattern, &ABIS[..1]),
                Some((pattern, "32")) => (pattern, &ABIS[1..]),
                Some(_) => {
                    return Err(spec.span.error("only @64 and @32 can follow a system call"));
                }
            };
            let covers = matcher(spec, pattern)?;
            check_terms(spec, &covers)?;
            for &abi in abis {
                for (number, terms) in (0..).zip(&mut chosen[abi as usize]) {
                    if covers(abi::lookup(abi, number)) {
                        *terms =
                            (!negated).then(|| spec.terms.over(&terms.take().unwrap_or_default()));
                    }
                }
            }
        }
        for (number, _) in
            abi::calls(Abi::Native).filter(|(_, call)| PROBE_MACHINERY.contains(&call.name))
        {
            chosen[Abi::Native as usize][number as usize] = None;
        }
        let configure = |terms: Option<Terms>| Some(EventConfig::new(&terms?, global));
        let calls = chosen.map(|table| table.into_iter().map(configure).collect());
        Ok(Self {
            calls,
            operations: BTreeMap::new(),
            signals: configure(default_all.then(Terms::default)),
            switches: None,
            requests: None,
        })
    }

    pub fn empty() -> Self {
        Self {
            calls: ABIS.map(|_| vec![None; abi::NUMBERS as usize]),
            operations: BTreeMap::new(),
            signals: None,
            switches: None,
            requests: None,
        }
    }

    /// A number that no ABI has is left out.
    pub fn insert(&mut self, abi: Abi, number: u32, config: EventConfig) {
        if let Some(place) = self.calls[abi as usize].get_mut(number as usize) {
            *place = Some(config);
        }
    }

    /// For a selection of all calls: keeps those in `set`. As in strace, a number that has no name
    /// is always kept.
    pub fn narrow(&mut self, set: &CallSet) {
        for (abi, table) in ABIS.into_iter().zip(&mut self.calls) {
            let config = table.last().cloned().flatten();
            for (number, _) in abi::calls(abi) {
                table[number as usize] =
                    if set.contains(abi, number) { config.clone() } else { None };
            }
        }
    }

    pub fn set_styles(&mut self, asked: &Qualifiers, needs_numbers: bool) {
        for (abi, table) in ABIS.into_iter().zip(&mut self.calls) {
            for (number, config) in (0..).zip(table) {
                let Some(config) = config else { continue };
                config.style = CallStyle {
                    is_unabridged: asked.unabridged.contains(abi, number),
                    is_shallow: asked.shallow.contains(abi, number),
                    is_raw: asked.raw.contains(abi, number),
                    needs_numbers,
                    ..CallStyle::default()
                };
            }
        }
    }

    /// Adds the calls that only `other` selects.
    pub fn include(&mut self, other: &Self) {
        for (ours, theirs) in self.calls.iter_mut().flatten().zip(other.calls.iter().flatten()) {
            *ours = ours.take().or_else(|| theirs.clone());
        }
    }

    #[inline]
    pub fn get(&self, abi: Abi, number: u32) -> Option<&EventConfig> {
        self.calls[abi as usize][number.min(abi::NUMBERS - 1) as usize].as_ref()
    }

    pub fn configs_mut(&mut self) -> impl Iterator<Item = &mut EventConfig> {
        self.calls
            .iter_mut()
            .flatten()
            .flatten()
            .chain(self.operations.values_mut())
            .chain(&mut self.signals)
            .chain(&mut self.switches)
            .chain(&mut self.requests)
    }

    pub fn have_stacks(&self) -> bool {
        self.call_graphs().next().is_some()
            || self.switch_stack().is_some()
            || self.operations.values().any(|config| config.call_graph.is_some())
    }

    /// Those of the system calls and of the signals.
    pub fn call_graphs(&self) -> impl Iterator<Item = CallGraph> {
        self.iter().filter_map(|(.., config)| config.call_graph).chain(self.signal_stack())
    }

    pub fn signal_stack(&self) -> Option<CallGraph> {
        self.signals.as_ref()?.call_graph
    }

    pub fn switch_stack(&self) -> Option<CallGraph> {
        self.switches.as_ref()?.call_graph
    }

    /// Each selected call's ABI, number and configuration.
    pub fn iter(&self) -> impl Iterator<Item = (Abi, u32, &EventConfig)> {
        ABIS.into_iter().zip(&self.calls).flat_map(|(abi, table)| {
            (0..)
                .zip(table)
                .filter_map(move |(number, config)| Some((abi, number, config.as_ref()?)))
        })
    }
}

pub(super) type Matcher = Box<dyn Fn(Option<&Call>) -> bool>;

pub(super) fn check_terms(spec: &EventSpec, covers: &Matcher) -> Result<()> {
    if spec.terms.args.is_some() || matches!(spec.terms.sampling, Some(Sampling::Frequency(_))) {
        return Err(spec.span.error("args and freq are not for system calls"));
    }
    if spec.terms.from.is_some() || spec.terms.until.is_some() {
        return Err(spec.span.error("from and until are not for system calls"));
    }
    if spec.terms.after.is_some() || spec.terms.deref.is_some() {
        return Err(spec.span.error("after and deref are not for system calls"));
    }
    let Some(filter) = &spec.terms.filter else { return Ok(()) };
    let operations = (0..abi::uring::CODES).filter_map(abi::uring::lookup);
    let calls = ABIS.into_iter().flat_map(abi::calls).map(|(_, call)| call).chain(operations);
    let signatures = calls
        .filter(|call| covers(Some(call)))
        .flat_map(|call| call.specific().map(|(_, found)| found).chain([call.general()]));
    let arguments: Vec<_> =
        signatures.flat_map(|it| it.args(Abi::Native)).map(|(_, member)| member).collect();
    let names: Vec<_> = arguments.iter().map(|member| member.name).chain([RESULT, ERRNO]).collect();
    if let Some(found) =
        filter.comparisons().into_iter().find(|found| !names.contains(&found.name.as_str()))
    {
        let hint = suggestion(&found.name, names);
        return Err(spec.span.error(format!("this has no argument called {}{hint}", found.name)));
    }
    let domains = |name: &str| match name {
        RESULT | ERRNO => vec![Domain::Result],
        _ => arguments
            .iter()
            .filter(|it| it.name == name)
            .map(|it| Domain::of_argument(&it.kind))
            .collect(),
    };
    filter.obstacle(&domains).map_or(Ok(()), |reason| Err(spec.span.error(reason)))
}

pub(super) fn matcher(spec: &EventSpec, pattern: &str) -> Result<Matcher> {
    // As in strace, a leading ? allows a name that this machine lacks.
    let (optional, pattern) =
        pattern.strip_prefix('?').map_or((false, pattern), |rest| (true, rest));
    if matches!(pattern, "all" | "*" | "none") {
        let all = pattern != "none";
        return Ok(Box::new(move |_| all));
    }
    let bare = pattern.strip_prefix('%').unwrap_or(pattern);
    let is_call = abi::calls(Abi::Native).any(|(_, call)| call.name == pattern);
    if let Some(&(_, class)) = Classes::NAMED.iter().find(|(name, _)| *name == bare && !is_call) {
        return Ok(Box::new(move |call| call.is_some_and(|call| call.classes.overlaps(class))));
    }
    let names = || ABIS.into_iter().flat_map(abi::calls).map(|(_, call)| call.name);
    if let Some(expression) = pattern.strip_prefix('/') {
        let regex = Regex::new(expression).map_err(|reason| spec.span.error(reason))?;
        if optional || names().any(|name| regex.matches(name)) {
            return Ok(Box::new(move |call| call.is_some_and(|call| regex.matches(call.name))));
        }
    }
    let numbered = pattern.parse().ok().and_then(|number| abi::lookup(Abi::Native, number));
    let glob = WildMatch::new(numbered.map_or(pattern, |call| call.name));
    if optional || names().any(|name| glob.matches(name)) {
        return Ok(Box::new(move |call| call.is_some_and(|call| glob.matches(call.name))));
    }
    Err(spec.span.error(if pattern.starts_with('%') {
        let classes = Classes::NAMED.map(|(name, _)| format!("%{name}"));
        format!("no class of system calls is called {pattern}{}", suggestion(pattern, classes))
    } else {
        let near =
            suggestion(pattern, names().chain(super::COUNTERS.map(|counter| counter.names[0])));
        let typed = spec.span.as_str().trim();
        let name = if typed.eq_ignore_ascii_case(pattern) { typed } else { pattern };
        format!("no system call matches {pattern}{}{near}", as_function(name))
    }))
}

/// How to write it, if it looks like the name of a function.
fn as_function(name: &str) -> String {
    let is_made_of =
        |marks: &str| name.chars().all(|it| it.is_alphanumeric() || marks.contains(it));
    if is_made_of("_") {
        format!("; a function is written probe_libc:{name}, or probe_PROGRAM:{name}")
    } else if is_made_of("_.") {
        format!("; a function is written probe_PROGRAM:{name}")
    } else if name.starts_with('/') && name.contains(':') {
        format!("; a function of that file is written uprobe:{name}")
    } else {
        String::new()
    }
}

/// A bit for each signal that is shown.
#[derive(Clone, Copy, Debug)]
pub struct SignalSelection(pub u128);

impl SignalSelection {
    pub const ALL: Self = Self(u128::MAX);

    pub fn new(specs: &[EventSpec]) -> Result<Self> {
        let mut shown = None;
        for spec in specs {
            let Selector::Signals { pattern, negated } = &spec.selector else { continue };
            let name = format!("SIG{}", pattern.to_ascii_uppercase().trim_start_matches("SIG"));
            let names = || (1..=abi::signal::LAST).map(abi::signal::name_or_number);
            let bits = match (
                pattern.to_ascii_lowercase().as_str(),
                names().position(|known| known == name),
                pattern.parse(),
            ) {
                ("all", ..) => u128::MAX,
                ("none", ..) => 0,
                (_, Some(index), _) => 2 << index,
                (_, _, Ok(number @ 1..=abi::signal::LAST)) => 1 << number,
                _ => {
                    return Err(spec.span.error(format!(
                        "no signal is called {name}{}",
                        suggestion(&name, names())
                    )));
                }
            };
            let before = shown.unwrap_or(if *negated { u128::MAX } else { 0 });
            shown = Some(if *negated { before & !bits } else { before | bits });
        }
        Ok(Self(shown.unwrap_or(u128::MAX)))
    }

    pub fn contains(self, signal: u32) -> bool {
        self.0.checked_shr(signal).is_some_and(|bits| bits & 1 == 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::parse;

    fn selected(options: &[&str]) -> Vec<(&'static str, Option<u64>)> {
        let specs: Vec<_> = options.iter().flat_map(|text| parse(text).unwrap()).collect();
        let selection = CallSelection::new(&specs, &Terms::default(), true).unwrap();
        let native = selection.iter().filter(|(abi, ..)| *abi == Abi::Native);
        native
            .filter_map(|(abi, number, config)| {
                Some((abi::lookup(abi, number)?.name, config.limit))
            })
            .collect()
    }

    #[test]
    fn the_later_spec_wins_where_two_cover_a_call() {
        assert_eq!(
            selected(&["fchmod*/nr=1/", "fchmodat/nr=2/", "fchmodat2"]),
            [("fchmod", Some(1)), ("fchmodat", Some(2)), ("fchmodat2", Some(1))]
        );
    }

    #[test]
    fn a_negation_takes_from_what_came_before_or_else_from_all() {
        assert_eq!(selected(&["fchmod*", "!fchmodat,fchmodat2"]), [("fchmod", None)]);
        assert_eq!(selected(&["!close"]).len(), selected(&[]).len() - 1);
    }
}
