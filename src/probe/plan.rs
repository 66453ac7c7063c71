//! The events to show, the sites that fire them, and the sources that capture those.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, bail};

use super::Argument;
use super::function::Role;
use super::returns::{self, Exit, ExitKind};
use super::site::{Location, Site};
use super::target::{Target, Wanted, check_count};
use crate::arch;
use crate::error::{Failure, note, suggestion};
use crate::fetch::Type;
use crate::model::{FileAddress, Operand, ProbeClass};
use crate::os::tracefs::{self, Format};
use crate::spec::{
    CallGraph, Comparison, Condition, Counter, EventConfig, Literal, Sampling, Terms,
};

/// Samples a second, for a counter that ticks too fast to show each tick.
const DEFAULT_RATE: u64 = 1000;

#[derive(Default)]
pub struct Plan {
    pub events: Vec<ProbeEvent>,
    pub sites: Vec<Site>,
    pub sources: Vec<Source>,
}

pub struct ProbeEvent {
    pub name: Rc<str>,
    pub class: ProbeClass,
    pub function: Option<Rc<str>>,
    pub config: EventConfig,
    pub shows_entry: bool,
    /// Set where its returns are shown.
    pub call: Option<TrackedCall>,
}

pub struct TrackedCall {
    /// The function's start. In the kernel, the event's index.
    pub owner: FileAddress,
    /// None for a function that returns nothing.
    pub result: Option<Type>,
}

/// What one perf event delivers, and how it is sampled.
pub struct Source {
    pub feed: Feed,
    pub call_graph: Option<CallGraph>,
    pub sampling: Sampling,
    /// In the kernel's syntax.
    pub filter: Option<String>,
}

pub enum Feed {
    /// Sites that are alike, and so need only one kernel event between them.
    Sites(Vec<usize>),
    Defined {
        event: usize,
        format: Rc<Format>,
    },
    Counter {
        event: usize,
        counter: Counter,
    },
}

impl Source {
    pub fn needs_mappings(&self) -> bool {
        self.call_graph.is_some() || !matches!(self.feed, Feed::Sites(_))
    }
}

/// What sites must have in common to share a source.
#[derive(Default, PartialEq)]
struct Likeness {
    call_graph: Option<CallGraph>,
    /// Each event is sampled on its own.
    sampling: Option<(Sampling, Rc<str>)>,
    filter: Option<String>,
}

#[derive(Default)]
struct Builder {
    plan: Plan,
    likenesses: Vec<Likeness>,
    exits: Vec<(Location, Exit, bool)>,
    /// The functions whose returns are wanted, but that have inlined copies.
    inlined: BTreeSet<String>,
}

impl Plan {
    /// Where two specs cover one event, the later one's terms win.
    pub(super) fn new(wanted: Vec<Wanted>, global: &Terms) -> Result<Self> {
        let (mut merged, mut positions) = (Vec::<Wanted>::new(), HashMap::new());
        for later in wanted {
            let position = *positions.entry(later.target.identity()).or_insert(merged.len());
            match merged.get_mut(position) {
                Some(earlier) => {
                    *earlier = Wanted { terms: later.terms.over(&earlier.terms), ..later }
                }
                None => merged.push(later),
            }
        }
        check_count(merged.len()).context("cannot probe all of these")?;
        let mut builder = Builder::default();
        for wanted in &merged {
            builder
                .add(wanted, EventConfig::new(&wanted.terms, global))
                .with_context(|| format!("cannot trace {}", wanted.name))?;
        }
        Ok(builder.finish())
    }

    /// A source's sites are alike, so one stands for all.
    pub fn first_site(&self, source: &Source) -> Option<&Site> {
        let Feed::Sites(sites) = &source.feed else { return None };
        self.sites.get(*sites.first()?)
    }

    /// Whether any source is a uprobe, or may be one.
    pub fn has_uprobes(&self) -> bool {
        let is_defined_probe = |source: &Source| matches!(&source.feed, Feed::Defined { format, .. } if format.is_probe());
        self.sites.iter().any(|site| matches!(site.location, Location::User { .. }))
            || self.sources.iter().any(is_defined_probe)
    }
}

impl Builder {
    fn add(&mut self, wanted: &Wanted, config: EventConfig) -> Result<()> {
        let (target, index) = (&wanted.target, self.plan.events.len());
        let mut event = ProbeEvent {
            name: config.name.as_deref().unwrap_or(&wanted.name).into(),
            class: ProbeClass::Probe,
            function: None,
            config,
            shows_entry: !target.only_return(),
            call: None,
        };
        let Some(location) = target.location() else { return self.add_ready_made(target, event) };
        let wants_return = event.config.returns || target.only_return();
        match target {
            Target::Code(point) => {
                event.function = Some(point.function.as_str().into());
                match point.role {
                    _ if !wants_return => {}
                    Role::Entry { start, .. } => {
                        let result = point.result_kind();
                        for (address, exit) in returns::exits(&point.file.binary, start)? {
                            let location = Location::User {
                                file: point.file.clone(),
                                address,
                                semaphore: None,
                            };
                            self.exits.push((
                                location,
                                exit,
                                matches!(result, Some(Type::Text(_))),
                            ));
                        }
                        event.call = Some(TrackedCall { owner: start, result });
                    }
                    Role::Inlined(_) => drop(self.inlined.insert(point.function.clone())),
                    Role::Inside => bail!(Failure::usage(
                        "only a whole function returns, not a line or an offset"
                    )),
                }
            }
            Target::Kernel(point) => {
                event.function = Some(point.function.as_str().into());
                if wants_return && !point.is_entry {
                    bail!(Failure::usage("only a whole function returns, not an offset"));
                } else if wants_return {
                    let owner = FileAddress(index as u64);
                    let location = Location::Kernel { place: point.place.clone(), on_return: true };
                    self.exits.push((
                        location,
                        Exit { kind: ExitKind::Return, owners: vec![owner] },
                        false,
                    ));
                    event.call = Some(TrackedCall { owner, result: Some(Type::Hex(8)) });
                }
            }
            _ if wants_return => bail!(Failure::usage("a marker does not return")),
            _ => {}
        }
        self.add_entry(location, target.arguments(event.config.args.as_deref())?, event)
    }

    fn add_entry(
        &mut self,
        location: Location,
        arguments: Vec<Argument>,
        mut event: ProbeEvent,
    ) -> Result<()> {
        let mut site = Site::new(location);
        let config = &mut event.config;
        let mut likeness = Likeness { call_graph: config.call_graph, ..Likeness::default() };
        arguments.iter().for_each(|argument| site.request_value(&argument.operand, &argument.kind));
        if config.call_graph.is_some_and(|graph| graph.frame_pointers) {
            site.request(&site.frame_key().return_address);
        }
        check_names(
            config.filter.as_ref(),
            &arguments.iter().map(|argument| argument.name.as_str()).collect::<Vec<_>>(),
        )?;
        // A call that the kernel dropped could be taken for an earlier one that never returned.
        if event.call.is_none() {
            likeness.filter = config
                .filter
                .as_ref()
                .and_then(|filter| kernel_filter(filter, &arguments, &mut site));
            if config.filter.is_none() {
                likeness.sampling =
                    config.sampling.take().map(|sampling| (sampling, event.name.clone()));
            }
        }
        if let Some(Sampling::Frequency(_)) = config.sampling {
            bail!(Failure::usage("freq cannot be combined with return or filter; use period"));
        }
        site.entry = Some((self.plan.events.len(), arguments));
        self.plan.events.push(event);
        self.plan.sites.push(site);
        self.likenesses.push(likeness);
        Ok(())
    }

    fn add_ready_made(&mut self, target: &Target, mut event: ProbeEvent) -> Result<()> {
        let (index, config) = (self.plan.events.len(), &mut event.config);
        if config.returns || config.args.is_some() {
            bail!(Failure::usage("return and args are only for functions"));
        }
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
                    Feed::Defined { event: index, format: format.clone() },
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
                    Feed::Counter { event: index, counter: *counter },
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
            call_graph: config.call_graph,
            sampling: config.sampling.take().unwrap_or(usual),
            filter,
        });
        self.plan.events.push(event);
        Ok(())
    }

    /// An instruction that is both an entry and an exit has one site, so that the entry comes first.
    fn add_exits(&mut self) {
        let key = |location: &Location| match location {
            Location::User { file, address, .. } => Some((Rc::as_ptr(file), *address)),
            Location::Kernel { .. } => None,
        };
        let is_tracked = |site: &Site| {
            site.entry.as_ref().is_some_and(|(event, _)| self.plan.events[*event].call.is_some())
        };
        let tracked = self.plan.sites.iter().enumerate().filter(|(_, site)| is_tracked(site));
        let mut positions: HashMap<_, _> =
            tracked.filter_map(|(index, site)| Some((key(&site.location)?, index))).collect();
        for (location, exit, returns_text) in std::mem::take(&mut self.exits) {
            let next = self.plan.sites.len();
            let position = key(&location).map_or(next, |key| *positions.entry(key).or_insert(next));
            if position == next {
                self.plan.sites.push(Site::new(location));
                self.likenesses.push(Likeness::default());
            }
            let site = &mut self.plan.sites[position];
            match &exit.kind {
                ExitKind::Return => site.request_value(
                    &arch::RESULT,
                    &if returns_text { Type::Text(8) } else { Type::Hex(8) },
                ),
                ExitKind::TailCall { condition, target, .. } => {
                    let tested = condition.map(|condition| condition.operand());
                    tested
                        .iter()
                        .chain(target.as_ref().map(|(target, _)| target))
                        .for_each(|operand| site.request(operand));
                }
            }
            match &mut site.exit {
                Some(known) => known.owners.extend(exit.owners),
                none => *none = Some(exit),
            }
        }
    }

    fn finish(mut self) -> Plan {
        if let Some(first) = self.inlined.first() {
            let others = if self.inlined.len() > 1 {
                format!(" and {} other functions", self.inlined.len() - 1)
            } else {
                String::new()
            };
            note(format_args!("the inlined copies of {first}{others} have no return to show"));
        }
        self.add_exits();
        let tracks_calls = self.plan.events.iter().any(|event| event.call.is_some());
        let mut groups = Vec::new();
        for (index, (site, likeness)) in self.plan.sites.iter_mut().zip(self.likenesses).enumerate()
        {
            if tracks_calls {
                site.request_frame_key();
            }
            // Narrow words come first, since a site is padded with wide ones to its source's count.
            site.words.sort_by_key(Operand::size);
            let narrow: Vec<_> =
                site.words.iter().map(Operand::size).filter(|&size| size < 8).collect();
            let compared: Vec<_> = site
                .compared
                .iter()
                .map(|fetch| fetch.rsplit(':').next().map(String::from))
                .collect();
            let kind = if let Location::Kernel { on_return, .. } = site.location {
                Some(on_return)
            } else {
                None
            };
            let shape =
                (likeness, kind, narrow, compared, (!site.indexed.is_empty()).then_some(index));
            match groups.iter_mut().find(|(known, _): &&mut (_, Vec<_>)| *known == shape) {
                Some((_, sites)) => sites.push(index),
                None => groups.push((shape, vec![index])),
            }
        }
        for ((Likeness { call_graph, sampling, filter }, ..), sites) in groups {
            let sampling = sampling.map_or(Sampling::Period(1), |(sampling, _)| sampling);
            self.plan.sources.push(Source {
                feed: Feed::Sites(sites),
                call_graph,
                sampling,
                filter,
            });
        }
        self.plan
    }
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

/// Spares the ring the hits that would be dropped later, where the kernel can judge them alike.
fn kernel_filter(filter: &Condition, arguments: &[Argument], site: &mut Site) -> Option<String> {
    let (shift, mut compared) = (site.location.file_shift(), Vec::new());
    let text = filter.spell(&mut |Comparison { name, operator, literal }| {
        let Argument { operand, kind, .. } =
            arguments.iter().find(|argument| argument.name == *name)?;
        compared.push(match (kind, literal) {
            (Type::Text(_), Literal::Text(text))
                if ["==", "!=", "~"].contains(operator)
                    && text.len() < 200
                    && !text.contains(['"', '\\', '[', '!']) =>
            {
                format!("{}:string", tracefs::spell_at(operand, shift)?)
            }
            (Type::Text(_) | Type::Float(_) | Type::Opaque, _) => return None,
            (_, Literal::Number(number))
                if *operator != "~" && kind.number(*number as u64) == *number =>
            {
                format!("{}:{}", tracefs::spell(operand, shift)?, kind.probe_type())
            }
            _ => return None,
        });
        Some(format!("c{} {operator} {literal}", compared.len() - 1))
    })?;
    site.compared = compared;
    Some(text)
}
