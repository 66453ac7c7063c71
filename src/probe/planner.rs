//! From the targets that the specs come down to, to a plan.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, bail};

use super::function::Role;
use super::programs::{self, EntryFetch, ReadAtReturn};
use super::returns::{self, Exit, ExitKind};
use super::target::{Target, Wanted, check_count};
use super::{Feed, Location, Meaning, Parameter, Plan, ProbeEvent, Site, Source, TrackedCall};
use crate::error::{Failure, note, suggestion};
use crate::fetch::Type;
use crate::fetch::values::{Argument, FIRST_ARGUMENT};
use crate::model::{FileAddress, Operand, ProbeClass};
use crate::spec::{Comparison, Condition, EventConfig, Sampling, Terms};

/// Samples a second, for a counter that ticks too fast to show each tick.
const DEFAULT_RATE: u64 = 1000;
/// What a lasting probe's filter may name beside its values.
pub const CONTEXT_FIELDS: [&str; 3] = ["comm", "cpu", "common_pid"];
/// Events share their exits, so what each reads there has tags of its own, from here on.
const FIRST_AT_RETURN: u16 = 4096;

struct Planner {
    plan: Plan,
    string_limit: usize,
    /// Whether any event's returns are wanted.
    tracks_calls: bool,
    exits: Vec<(Location, Exit, ReadAtReturn)>,
    next_tag_at_return: u16,
    /// The first site of each name that is sampled.
    counting_sites: HashMap<(Rc<str>, Sampling), usize>,
    /// The functions whose returns are wanted, but that have only inlined copies or some.
    inlined: BTreeSet<String>,
}

/// Where two specs cover one event, the later one's terms win.
pub fn plan(wanted: Vec<Wanted>, global: &Terms, string_limit: usize) -> Result<Plan> {
    let (mut merged, mut positions) = (Vec::<Wanted>::new(), HashMap::new());
    for later in wanted {
        let position = *positions.entry(later.target.identity()).or_insert(merged.len());
        match merged.get_mut(position) {
            Some(earlier) => *earlier = Wanted { terms: later.terms.over(&earlier.terms), ..later },
            None => merged.push(later),
        }
    }
    check_count(merged.len()).context("cannot probe all of these")?;
    let mut planner = Planner {
        plan: Plan::default(),
        string_limit,
        tracks_calls: merged.iter().any(|found| found.terms.returns || found.target.only_return()),
        exits: Vec::new(),
        next_tag_at_return: FIRST_AT_RETURN,
        counting_sites: HashMap::new(),
        inlined: BTreeSet::new(),
    };
    for wanted in &merged {
        planner
            .add(wanted, EventConfig::new(&wanted.terms, global))
            .with_context(|| format!("cannot trace {}", wanted.name))?;
    }
    if let Some(first) = planner.inlined.first() {
        let others = match planner.inlined.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} other functions"),
        };
        note(format_args!("the inlined copies of {first}{others} have no return to show"));
    }
    planner.add_exits();
    Ok(planner.plan)
}

impl Planner {
    fn add(&mut self, wanted: &Wanted, config: EventConfig) -> Result<()> {
        let (target, name) = (&wanted.target, config.name.clone());
        let event = ProbeEvent {
            function: target.function().map(Rc::from),
            shows_entry: !target.only_return(),
            is_lasting: matches!(target, Target::Lasting(_)),
            ..ProbeEvent::new(name.as_ref().unwrap_or(&wanted.name), ProbeClass::Probe, config)
        };
        match target.location() {
            Some(location) => self.add_entry(target, location, event),
            None => self.add_ready_made(target, event),
        }
    }

    /// The owner of the target's calls, and where they end. None for an inlined copy.
    fn find_exits(&mut self, target: &Target) -> Result<Option<Exits>> {
        match target {
            Target::Code(point) => match point.role {
                Role::Entry { start, .. } => {
                    let exits = returns::exits(&point.file.binary, start)?.into_iter();
                    let locate = |(address, exit)| (Location::in_file(&point.file, address), exit);
                    Ok(Some((start, exits.map(locate).collect())))
                }
                Role::Inlined(_) => {
                    self.inlined.insert(point.function.clone());
                    Ok(None)
                }
                Role::Inside => {
                    bail!(Failure::usage("only a whole function returns, not a line or an offset"))
                }
            },
            Target::Kernel(point) if point.is_entry => {
                let owner = FileAddress(self.plan.events.len() as u64);
                let exit = Exit { kind: ExitKind::Return, owners: vec![owner] };
                Ok(Some((owner, vec![(point.location(true), exit)])))
            }
            Target::Kernel(_) => {
                bail!(Failure::usage("only a whole function returns, not an offset"))
            }
            _ => bail!(Failure::usage("a marker does not return")),
        }
    }

    /// Plans the sites at which the event's calls end, and says what is read there.
    fn track(&mut self, target: &Target, event: &mut ProbeEvent) -> Result<Option<ReadAtReturn>> {
        let Some((owner, exits)) = self.find_exits(target)? else { return Ok(None) };
        let result = match target {
            Target::Code(point) => point.result_kind(),
            _ => Some(Type::Hex(8)),
        };
        let after = event.config.after.as_deref().map(|text| target.read_at_return(text, &result));
        let arguments = after.transpose()?.unwrap_or_default();
        let first_tag = self.next_tag_at_return;
        self.next_tag_at_return = first_tag
            .checked_add(2 * arguments.len() as u16)
            .context("after= names too many values, in all functions together")?;
        let read = ReadAtReturn { arguments: tagged(arguments, first_tag), result };
        let after = read.arguments.iter().map(|(_, parameter)| parameter.clone()).collect();
        event.call = Some(TrackedCall { owner, result: read.result.clone(), after });
        self.exits.extend(exits.into_iter().map(|(location, exit)| (location, exit, read.clone())));
        Ok(Some(read))
    }

    fn add_entry(
        &mut self,
        target: &Target,
        location: Location,
        mut event: ProbeEvent,
    ) -> Result<()> {
        if event.is_lasting {
            check_not_for_functions(&event.config)?;
        }
        let wants_return = event.config.returns || target.only_return();
        let at_return = if wants_return { self.track(target, &mut event)? } else { None };
        let config = &mut event.config;
        let arguments = tagged(target.arguments(config.args.as_deref())?, FIRST_ARGUMENT);
        let mut names: Vec<_> = arguments.iter().map(|(found, _)| found.name.as_str()).collect();
        if event.is_lasting {
            names.extend(CONTEXT_FIELDS);
        }
        check_names(config.filter.as_ref(), &names)?;

        // Otherwise the hits are picked after they have been filtered and paired.
        let sampling = config.sampling.take_if(|_| at_return.is_none() && config.filter.is_none());
        if let Some(Sampling::Frequency(_)) = config.sampling {
            bail!(Failure::usage("freq cannot be combined with return or filter; use period"));
        }
        let sampling = sampling.map(|sampling| {
            let counting = self.counting_sites.entry((event.name.clone(), sampling));
            (sampling, *counting.or_insert(self.plan.sites.len()))
        });
        let wanted = EntryFetch {
            arguments: &arguments,
            filter: config.filter.as_ref(),
            at_return: at_return.as_ref(),
            needs_frame: self.tracks_calls,
            string_limit: self.string_limit,
        };
        // An inlined copy has no return, and so nothing to show if only that is wanted.
        if event.shows_entry || at_return.is_some() {
            self.plan.sites.push(Site {
                program: programs::entry(&location, &wanted),
                location,
                meaning: Meaning::Entry(self.plan.events.len()),
                call_graph: config.call_graph,
                sampling,
            });
        }
        event.parameters = arguments.into_iter().map(|(_, parameter)| parameter).collect();
        self.plan.events.push(event);
        Ok(())
    }

    fn add_ready_made(&mut self, target: &Target, mut event: ProbeEvent) -> Result<()> {
        let (index, config) = (self.plan.events.len(), &mut event.config);
        check_not_for_functions(config)?;
        let (feed, filter, usual) = match target {
            Target::Defined(format) => {
                event.class =
                    if format.is_probe() { ProbeClass::Probe } else { ProbeClass::Tracepoint };
                check_names(
                    config.filter.as_ref(),
                    &format.names().chain(["comm", "cpu"]).collect::<Vec<_>>(),
                )?;
                let as_typed = &mut |found: &Comparison| {
                    Some(format!("{} {} {}", found.name, found.operator, found.literal))
                };
                (
                    Feed::Defined(format.clone()),
                    config.filter.take().and_then(|filter| filter.spell(as_typed)),
                    Sampling::Period(1),
                )
            }
            Target::Counter(counter) => {
                event.class = ProbeClass::Sample;
                check_names(
                    config.filter.as_ref(),
                    &["ip", "symbol", if counter.has_address { "address" } else { "period" }],
                )?;
                (
                    Feed::Counter(*counter),
                    None,
                    if counter.is_rate {
                        Sampling::Frequency(DEFAULT_RATE)
                    } else {
                        Sampling::Period(1)
                    },
                )
            }
            _ => return Ok(()),
        };
        self.plan.sources.push(Source {
            feed,
            event: index,
            call_graph: config.call_graph,
            sampling: config.sampling.take().unwrap_or(usual),
            filter,
        });
        self.plan.events.push(event);
        Ok(())
    }

    /// They come after all entries, since one instruction can be both. Each has one site, however
    /// many events' calls end there.
    fn add_exits(&mut self) {
        let mut merged = Vec::<(Location, Exit, Vec<ReadAtReturn>)>::new();
        let mut positions = HashMap::new();
        for (location, exit, read) in std::mem::take(&mut self.exits) {
            let position = match &location {
                Location::User { file, address, .. } => {
                    *positions.entry((Rc::as_ptr(file), *address)).or_insert(merged.len())
                }
                Location::Kernel { .. } => merged.len(),
            };
            match merged.get_mut(position) {
                Some((_, known, reads)) => {
                    known.owners.extend(exit.owners);
                    reads.push(read);
                }
                None => merged.push((location, exit, vec![read])),
            }
        }
        let file = |location: &Location| match location {
            Location::User { file, .. } => Some(Rc::as_ptr(file)),
            Location::Kernel { .. } => None,
        };
        let mut tracked = HashMap::<_, usize>::new();
        for site in &self.plan.sites {
            if let Meaning::Entry(event) = site.meaning
                && let Some(call) = &self.plan.events[event].call
            {
                *tracked.entry((file(&site.location), call.owner)).or_default() += 1;
            }
        }
        for (location, mut exit, reads) in merged {
            exit.owners.sort();
            exit.owners.dedup();
            let calls_of = |owner: &FileAddress| tracked.get(&(file(&location), *owner));
            let own_calls = exit.owners.iter().filter_map(calls_of).sum();
            self.plan.sites.push(Site {
                program: programs::exit(&location, &exit.kind, &reads, self.string_limit),
                location,
                meaning: Meaning::Exit { exit, own_calls },
                call_graph: None,
                sampling: None,
            });
        }
    }
}

type Exits = (FileAddress, Vec<(Location, Exit)>);

fn tagged(arguments: Vec<Argument>, first_tag: u16) -> Vec<(Argument, Parameter)> {
    let describe = |(argument, tag): (Argument, u16)| {
        let is_nowhere = argument.operand == Operand::Unknown;
        let kind = if is_nowhere { Type::Opaque } else { argument.kind.clone() };
        let parameter = Parameter { name: argument.name.clone(), kind, tag };
        (argument, parameter)
    };
    arguments.into_iter().zip((first_tag..=u16::MAX - 1).step_by(2)).map(describe).collect()
}

fn check_not_for_functions(config: &EventConfig) -> Result<()> {
    if config.returns || config.args.is_some() {
        bail!(Failure::usage("return and args are only for functions"));
    }
    Ok(())
}

fn check_names(filter: Option<&Condition>, known: &[&str]) -> Result<()> {
    match filter
        .iter()
        .flat_map(|filter| filter.comparisons())
        .find(|found| !known.contains(&found.name.as_str()))
    {
        Some(Comparison { name, .. }) if known.is_empty() => Err(Failure::usage(format!(
            "the filter needs a value called {name}; fetch one with args="
        ))),
        Some(Comparison { name, .. }) => Err(Failure::usage(format!(
            "the filter can use {}, but not {name}{}",
            known.join(", "),
            suggestion(name, known)
        ))),
        None => Ok(()),
    }
}
