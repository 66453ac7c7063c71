//! From samples to the events of probes, their returns, tracepoints and counters.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Settings;
use super::frames::{Frames, Key, OpenCall};
use super::stacks::Unwinder;
use crate::arch;
use crate::model::{
    Event, Field, Hit, Kind, Operand, Pid, Probe, ProcessAddress, Record, Return, Sample, Stack,
    Tid, Value,
};
use crate::probe::{Argument, Exit, ExitKind, Feed, Location, Plan, Site, Source};
use crate::process::Processes;
use crate::spec::Sampling;

/// One stack of calls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Context {
    User(Tid),
    Kernel(Tid),
    Goroutine(Pid, u64),
}

pub struct Probes<'a> {
    plan: &'a Plan,
    string_limit: usize,
    prints_formats: bool,
    pub unwinder: Unwinder,
    frames: FxHashMap<Context, Frames>,
    /// What the BPF program read for each thread's next hit.
    indexed: FxHashMap<Tid, Vec<Option<u64>>>,
    /// How many hits of each event have passed its filter.
    passed: Vec<u64>,
}

/// One hit of one of our own probes.
struct Visit<'a> {
    record: &'a Record<'a>,
    site: &'a Site,
    hit: Hit<'a>,
    indexed: Vec<Option<u64>>,
    processes: &'a Processes,
}

impl Visit<'_> {
    fn read(&self, operand: &Operand) -> Option<u64> {
        self.site.read(operand, &self.hit, &self.indexed)
    }

    /// None where no call is tracked.
    fn frame(&self) -> Option<(Context, Key)> {
        let (operands, top) = (self.site.frame_key(), self.read(&arch::STACK_POINTER)?);
        let (context, position) = match (&operands.goroutine, &self.site.location) {
            // A goroutine's stack moves, but not its frames' distance from the top.
            (Some([goroutine, base]), _) => (
                Context::Goroutine(self.record.pid, self.read(goroutine)?),
                top.wrapping_sub(self.read(base)?),
            ),
            // By then the return address has been popped.
            (_, Location::Kernel { on_return, .. }) => (
                Context::Kernel(self.record.tid),
                top.wrapping_sub(
                    arch::pushed_by_call(self.site.abi()) as u64 * u64::from(*on_return),
                ),
            ),
            _ => (Context::User(self.record.tid), top),
        };
        Some((
            context,
            Key {
                position,
                return_address: arch::without_signature(self.read(&operands.return_address)?),
            },
        ))
    }

    fn event(&self, kind: Kind, depth: usize, stack: Option<Stack>) -> Event {
        Event {
            depth,
            stack,
            ..super::event(self.record, self.processes.comm(self.record.tid), kind)
        }
    }
}

impl<'a> Probes<'a> {
    pub fn new(settings: &Settings<'a>) -> Self {
        let (frames, indexed) = Default::default();
        Self {
            plan: settings.probes,
            string_limit: settings.decoding.limit,
            prints_formats: settings.prints_formats,
            unwinder: Unwinder::new(&settings.environment),
            frames,
            indexed,
            passed: vec![0; settings.probes.events.len()],
        }
    }

    /// How many shown calls a thread is inside of, with its stack pointer where that is known.
    pub fn depth(&mut self, tid: Tid, stack_pointer: Option<u64>) -> usize {
        let frames =
            if self.frames.is_empty() { None } else { self.frames.get_mut(&Context::User(tid)) };
        frames.map_or(0, |frames| {
            stack_pointer.map_or(frames.depth(), |position| frames.depth_at(position))
        })
    }

    /// After a loss, a return could belong to a call that we never saw.
    pub fn forget_all(&mut self) {
        self.frames.clear();
        self.indexed.clear();
    }

    pub fn forget_thread(&mut self, pid: Pid, tid: Tid) {
        self.frames.remove(&Context::User(tid));
        self.indexed.remove(&tid);
        self.unwinder.forget_pages(tid);
        if tid == pid.main_thread() {
            self.frames.retain(
                |context, _| !matches!(context, Context::Goroutine(owner, _) if *owner == pid),
            );
        }
    }

    /// A thread is still inside its kernel calls after exec, but not after its end.
    pub fn forget_kernel_calls(&mut self, tid: Tid) {
        self.frames.remove(&Context::Kernel(tid));
    }

    pub fn expect_operands(&mut self, tid: Tid, values: Vec<Option<u64>>) {
        self.indexed.insert(tid, values);
    }

    pub fn sample(
        &mut self,
        record: &Record<'_>,
        sample: &Sample<'_>,
        processes: &Processes,
        emit: &mut impl FnMut(Event),
    ) {
        let (plan, space) = (self.plan, processes.view(record));
        let source = &plan.sources[sample.source];
        let period = sample.period.unwrap_or(source.sampling.count());
        let noted = sample.noted.and_then(|noted| noted.kind.as_ref());
        let (index, address, mut args) = match &source.feed {
            Feed::Sites(_) => {
                let Some((hit, site)) =
                    sample.hit.and_then(|hit| Some((hit, plan.sites.get(hit.site)?)))
                else {
                    return;
                };
                let indexed =
                    if site.indexed.is_empty() { None } else { self.indexed.remove(&record.tid) };
                let visit =
                    Visit { record, site, hit, indexed: indexed.unwrap_or_default(), processes };
                site.entry.iter().for_each(|(index, arguments)| {
                    self.enter(&visit, *index, arguments, (source, sample), emit)
                });
                return site.exit.iter().for_each(|exit| self.leave(&visit, exit, emit));
            }
            Feed::Defined { event, format } => (
                *event,
                format.probed_address(sample.raw).unwrap_or(sample.ip.0),
                if noted.is_some() { Vec::new() } else { format.decode(sample.raw) },
            ),
            Feed::Counter { event, counter } if counter.has_address => (
                *event,
                sample.ip.0,
                vec![Field::new("address", Value::Address(sample.data_address))],
            ),
            Feed::Counter { event, .. } => {
                (*event, sample.ip.0, vec![Field::new("period", Value::Uint(period))])
            }
        };
        let place = self.unwinder.function_at(address, space);
        let symbol = place.as_ref().and_then(|place| place.symbol.as_deref());
        let symbol = symbol.filter(|_| noted.is_none()).map(String::from_utf8_lossy);
        let function = symbol.as_deref().map(Rc::from);
        if matches!(source.feed, Feed::Counter { .. }) {
            let symbol =
                symbol.map_or(Value::Unknown, |name| Value::Name(name.into_owned().into()));
            args.extend([Field::new("ip", Value::Address(address)), Field::new("symbol", symbol)]);
        }
        if !self.passes(index, &args) {
            return;
        }
        let stack = source
            .call_graph
            .map(|graph| self.unwinder.stack(record.tid, sample, graph, space, None));
        let mut kind = noted.cloned().unwrap_or_else(|| {
            Kind::Probe(Probe { function, ..probe(plan, index, address, args) })
        });
        if let Kind::Probe(probe) | Kind::Return(Return { call: probe, .. }) = &mut kind {
            (probe.address, probe.period, probe.place) = (ProcessAddress(address), period, place);
            probe.repeats = sample.repeats;
            if let (Feed::Defined { format, .. }, true) = (&source.feed, self.prints_formats) {
                probe.printed = format.print(sample.raw, &mut |at| self.unwinder.kernel.place(at));
            }
        }
        let depth = sample.noted.map_or(0, |noted| noted.depth)
            + self.depth(record.tid, None)
            + self.frames.get(&Context::Kernel(record.tid)).map_or(0, Frames::depth);
        emit(Event { depth, stack, ..super::event(record, processes.comm(record.tid), kind) });
    }

    fn passes(&mut self, index: usize, args: &[Field]) -> bool {
        let config = &self.plan.events[index].config;
        if config.filter.as_ref().is_some_and(|filter| filter.holds(args) != Some(true)) {
            return false;
        }
        self.passed[index] += 1;
        !matches!(config.sampling, Some(Sampling::Period(period)) if !self.passed[index].is_multiple_of(period))
    }

    fn enter(
        &mut self,
        visit: &Visit<'_>,
        index: usize,
        arguments: &[Argument],
        (source, sample): (&Source, &Sample<'_>),
        emit: &mut impl FnMut(Event),
    ) {
        let (event, frame) = (&self.plan.events[index], visit.frame());
        let field = |found: &Argument| {
            Field::owned(
                &found.name,
                visit.site.value(&found.operand, &found.kind, &visit.hit, &visit.indexed),
            )
        };
        let mut args: Vec<_> = arguments.iter().map(field).collect();
        let is_shown = self.passes(index, &args);
        args.iter_mut().for_each(|field| field.value.shorten(self.string_limit));

        let mut depth =
            match frame.and_then(|(context, key)| Some((self.frames.get_mut(&context)?, key))) {
                Some((frames, key)) if event.call.is_some() => frames.clear_place(key),
                Some((frames, key)) => frames.depth_at(key.position),
                None => 0,
            };
        let own_depth = depth;
        if matches!(frame, Some((Context::Kernel(_), _))) {
            depth += self.depth(visit.record.tid, None);
        }
        let is_user = matches!(visit.site.location, Location::User { .. });
        let mut stack = source.call_graph.filter(|_| is_shown).map(|graph| {
            let top_word = visit
                .read(&visit.site.frame_key().return_address)
                .filter(|_| graph.frame_pointers && is_user);
            self.unwinder.stack(
                visit.record.tid,
                sample,
                graph,
                visit.processes.view(visit.record),
                top_word,
            )
        });
        if let Some(((context, key), call)) = frame.zip(event.call.as_ref()) {
            self.frames.entry(context).or_default().open(OpenCall {
                key,
                owner: call.owner,
                event: index,
                time: visit.record.time,
                args: is_shown.then(|| args.clone()),
                stack: stack.take_if(|_| !event.shows_entry),
                depth: own_depth,
                indents: is_shown && event.shows_entry,
                in_tail_call: false,
            });
        }
        if is_shown && event.shows_entry {
            let mut probe = probe(self.plan, index, visit.hit.address, args);
            probe.period *= sample.period.unwrap_or(source.sampling.count());
            emit(visit.event(Kind::Probe(probe), depth, stack));
        }
    }

    fn leave(&mut self, visit: &Visit<'_>, exit: &Exit, emit: &mut impl FnMut(Event)) {
        let Some((context, key)) = visit.frame() else { return };
        let outer_depth = if matches!(context, Context::Kernel(_)) {
            self.depth(visit.record.tid, None)
        } else {
            0
        };
        let Some(frames) = self.frames.get_mut(&context).filter(|_| is_taken(visit, &exit.kind))
        else {
            return;
        };
        let ended = frames.close(key, &exit.owners);
        if let ExitKind::TailCall { followed: true, .. } = exit.kind {
            return ended
                .into_iter()
                .rev()
                .for_each(|call| frames.open(OpenCall { in_tail_call: true, ..call }));
        }
        if frames.is_empty() {
            self.frames.remove(&context);
        }
        for call in ended {
            let (Some(args), event) = (call.args, &self.plan.events[call.event]) else { continue };
            let has_returned = matches!(exit.kind, ExitKind::Return);
            let kind =
                event.call.as_ref().and_then(|call| call.result.as_ref()).filter(|_| has_returned);
            let mut value =
                kind.map(|kind| visit.site.value(&arch::RESULT, kind, &visit.hit, &visit.indexed));
            let number = kind
                .filter(|_| value != Some(Value::Unknown))
                .and_then(|kind| Some(kind.number(visit.read(&arch::RESULT)?)));
            value.iter_mut().for_each(|value| value.shorten(self.string_limit));
            let duration = has_returned.then(|| visit.record.time.nanos_since(call.time));
            let returned = Return {
                call: probe(self.plan, call.event, visit.hit.address, args),
                value,
                number,
                duration,
                entry_shown: event.shows_entry,
            };
            emit(visit.event(Kind::Return(returned), call.depth + outer_depth, call.stack));
        }
    }
}

/// Whether control really leaves the function here.
fn is_taken(visit: &Visit<'_>, kind: &ExitKind) -> bool {
    let ExitKind::TailCall { condition, target, .. } = kind else { return true };
    let jumps = condition.is_none_or(|condition| {
        visit.read(&condition.operand()).is_some_and(|value| condition.holds(value))
    });
    let goes_outside = target.as_ref().is_none_or(|(target, inside)| {
        let in_file = visit
            .read(target)
            .zip(visit.read(&Operand::Static(Default::default())))
            .map(|(target, base)| target.wrapping_sub(base));
        in_file.is_some_and(|address| !inside.iter().any(|range| range.contains(&address)))
    });
    jumps && goes_outside
}

fn probe(plan: &Plan, index: usize, address: u64, args: Vec<Field>) -> Probe {
    let event = &plan.events[index];
    Probe {
        name: event.name.clone(),
        class: event.class,
        address: ProcessAddress(address),
        function: event.function.clone(),
        args,
        index,
        period: event.config.sampling.map_or(1, Sampling::count),
        repeats: 0,
        place: None,
        printed: None,
    }
}
