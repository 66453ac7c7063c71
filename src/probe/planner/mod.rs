//! From the targets that the specs come down to, to a plan.

mod filters;
mod tracking;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use crate::error::{Failure, note};
use crate::fetch::Type;
use crate::fetch::values::{Argument, FIRST_ARGUMENT};
use crate::model::{FileAddress, Operand, ProbeClass, Reason};
use crate::probe::left_out::LeftOut;
use crate::probe::programs::{self, EntryFetch, ReadAtReturn};
use crate::probe::target::{Target, Wanted, check_count};
use crate::probe::{
    Feed, Location, Meaning, Parameter, PerfSource, Plan, ProbeEvent, ProbeFile, Site,
};
use crate::spec::{Comparison, EventConfig, Sampling, Terms};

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
    /// They come after the entries of functions, since one instruction can be both.
    exits: super::exits::Exits,
    /// Jumps back to an entry, and library calls. What else is at their instruction is over first.
    last_sites: Vec<Site>,
    next_tag_at_return: u16,
    /// The calls that a file makes to one function share their tags.
    tags_of_imports: HashMap<(*const ProbeFile, FileAddress), u16>,
    /// Each value of `until`, with what it stands for.
    span_ends: Vec<(String, Rc<[Target]>)>,
    left_out: LeftOut,
    /// The first site of each name that is sampled.
    counting_sites: HashMap<(Arc<str>, Sampling), usize>,
    /// The functions whose returns are wanted, but that have only inlined copies or some.
    inlined: BTreeSet<String>,
}

/// Where two specs cover one event, the later one's terms win.
pub(super) fn plan(
    wanted: Vec<Wanted>,
    span_ends: HashMap<String, Vec<Target>>,
    left_out: LeftOut,
    global: &Terms,
    string_limit: usize,
) -> Result<Plan> {
    let (mut merged, mut positions) = (Vec::<Wanted>::with_capacity(wanted.len()), HashMap::new());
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
        exits: Default::default(),
        last_sites: Vec::new(),
        tags_of_imports: HashMap::new(),
        span_ends: span_ends.into_iter().map(|(text, ends)| (text, ends.into())).collect(),
        left_out,
        next_tag_at_return: FIRST_AT_RETURN,
        counting_sites: HashMap::new(),
        inlined: BTreeSet::new(),
    };
    drop(positions);
    planner.plan.events.reserve(merged.len());
    for wanted in merged {
        planner
            .add(&wanted, EventConfig::new(&wanted.terms, global))
            .with_context(|| format!("cannot trace {}", wanted.name))?;
    }
    filters::check_can_match(&planner.plan.events)?;
    if let Some(first) = planner.inlined.first() {
        let others = match planner.inlined.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} other functions"),
        };
        note(format_args!("the inlined copies of {first}{others} have no return to show"));
    }
    planner.left_out.report();
    let Planner { mut plan, exits, last_sites, .. } = planner;
    let exits = exits.into_sites(&plan.sites, &plan.events, string_limit);
    plan.sites.extend(exits.into_iter().chain(last_sites));
    Ok(plan)
}

impl Planner {
    fn add(&mut self, wanted: &Wanted, config: EventConfig) -> Result<()> {
        let (target, name) = (&wanted.target, config.name.clone());
        let mut event = ProbeEvent {
            function: target.function().map(Arc::from),
            shows_entry: !target.only_return(),
            is_lasting: matches!(target, Target::Lasting(_)),
            ..ProbeEvent::new(name.as_ref().unwrap_or(&wanted.name), ProbeClass::Probe, config)
        };
        let Some(location) = target.location() else { return self.add_ready_made(target, event) };
        if location.is_in_checked_code() {
            self.left_out.add_checked(target.function().unwrap_or(&wanted.name));
            return Ok(());
        }
        if event.is_lasting {
            check_not_for_functions(&event.config)?;
        }
        let mut parameters = None;
        let at_return = match &wanted.terms.until {
            Some(until) => Some(self.track_span(target, until, &mut event)?),
            None if !event.config.returns && !target.only_return() => None,
            None => match (
                self.find_exits(target, crate::model::HeapCall::of_event(&event.name).is_some()),
                target,
            ) {
                (Err(_), Target::Code(point)) if point.is_optional => {
                    self.left_out.add(&point.function);
                    return Ok(());
                }
                (exits, _) => {
                    let tracked = exits?.map(|exits| self.track(target, exits, &mut event));
                    let (at_return, found) = tracked.transpose()?.unzip();
                    parameters = found.filter(|_| matches!(target, Target::Code(_)));
                    at_return
                }
            },
        };
        let arguments = match (event.config.args.as_deref(), parameters) {
            (None, Some(parameters)) => parameters,
            (asked, _) => target.arguments(asked, event.config.deref)?,
        };
        self.add_entry(target, location, event, arguments, at_return)
    }

    fn add_entry(
        &mut self,
        target: &Target,
        location: Location,
        mut event: ProbeEvent,
        mut arguments: Vec<Argument>,
        at_return: Option<ReadAtReturn>,
    ) -> Result<()> {
        let config = &mut event.config;
        let hidden = filters::only_for_filter(target, config, &arguments, event.is_lasting)?;
        event.hidden_count = hidden.len();
        arguments.extend(hidden);
        let arguments: Vec<_> = arguments
            .into_iter()
            .zip((FIRST_ARGUMENT..FIRST_AT_RETURN).step_by(2))
            .map(|(argument, tag)| tagged(argument, tag))
            .collect();
        let loop_backs =
            if let Target::Code(point) = target { point.loop_backs() } else { Vec::new() };
        let loop_tag = (!loop_backs.is_empty()).then(|| self.take_tags(1)).transpose()?;

        let call = if let Target::Call(call) = target { Some(&call.site) } else { None };

        // Otherwise the hits are picked after they have been filtered and paired.
        let sampling = config.sampling.take_if(|sampling| {
            at_return.is_none()
                && call.is_none()
                && config.filter.is_none()
                && (loop_tag.is_none() || matches!(sampling, Sampling::Frequency(_)))
        });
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
            loop_tag,
            call,
            lacks_return: config.returns && at_return.is_none(),
            string_limit: self.string_limit,
        };
        // An inlined copy has no return, and so nothing to show if only that is wanted.
        if event.shows_entry || at_return.is_some() {
            let sites = if call.is_some() { &mut self.last_sites } else { &mut self.plan.sites };
            sites.push(Site {
                program: programs::entry(&location, &wanted),
                location,
                meaning: Meaning::Entry(self.plan.events.len()),
                call_graph: config.call_graph,
                sampling,
                allocation: None,
            });
        }
        if let (Target::Code(point), Some(tag)) = (target, loop_tag) {
            for (address, condition) in loop_backs {
                let location = Location::in_file(&point.file, address);
                let program = programs::loop_back(&location, condition, tag);
                self.last_sites.push(Site {
                    location,
                    program,
                    meaning: Meaning::LoopBack,
                    call_graph: None,
                    sampling: None,
                    allocation: None,
                });
            }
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
                filters::check_names(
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
                filters::check_names(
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
        self.plan.sources.push(PerfSource {
            feed,
            event: index,
            call_graph: config.call_graph,
            sampling: config.sampling.take().unwrap_or(usual),
            filter,
        });
        self.plan.events.push(event);
        Ok(())
    }
}

fn tagged(argument: Argument, tag: u16) -> (Argument, Parameter) {
    let is_nowhere = argument.operand == Operand::Unknown && argument.kind.is_word();
    let kind = if is_nowhere { Type::Unknown(Reason::OptimisedOut) } else { argument.kind.clone() };
    let parameter = Parameter { name: argument.name.clone(), kind, tag };
    (argument, parameter)
}

fn check_not_for_functions(config: &EventConfig) -> Result<()> {
    if config.returns || config.args.is_some() {
        bail!(Failure::usage("return and args are only for functions"));
    }
    Ok(())
}
