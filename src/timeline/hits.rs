//! From the hits of our own probes to their events: pairs each return with its call.

use rustc_hash::FxHashMap;

use super::frames::{Frames, Key, OpenCall, Spans};
use super::occurrence::{Occurrence, Sieve};
use super::stacks::Unwinder;
use super::{Emit, Settings};
use crate::fetch::values::{GOROUTINE, POSITION, RETURN_ADDRESS};
use crate::model::{
    Event, Field, FileAddress, Hit, Kind, Pid, Record, SlotKind, Slots, Stack, Tid, Value,
};
use crate::probe::{CONTEXT_FIELDS, Exit, ExitKind, Location, Meaning, Plan, Site};
use crate::process::Processes;
use crate::symbols::Mode;

/// One stack of calls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Context {
    User(Tid),
    Kernel(Tid),
    Goroutine(Pid, u64),
}

pub struct Hits<'a> {
    plan: &'a Plan,
    string_limit: usize,
    /// Whether the events go to a recording, which wants the copied stack.
    keeps_stack_copies: bool,
    frames: FxHashMap<Context, Frames>,
    spans: FxHashMap<Tid, Spans>,
    sieve: Sieve,
    blind_losses: u64,
    /// How many hits left something out for want of room.
    pub without_room: u64,
}

impl<'a> Hits<'a> {
    pub fn new(settings: &Settings<'a>) -> Self {
        Self {
            plan: settings.probes,
            string_limit: settings.decoding.limit,
            keeps_stack_copies: matches!(settings.environment.mode, Mode::Record),
            frames: FxHashMap::default(),
            spans: FxHashMap::default(),
            sieve: Sieve::new(settings.probes),
            blind_losses: 0,
            without_room: 0,
        }
    }

    /// How many shown calls a thread is inside of, with its stack pointer where that is known.
    pub fn depth(&mut self, tid: Tid, stack_pointer: Option<u64>) -> usize {
        self.call_depth(tid, stack_pointer) + self.span_depth(tid)
    }

    fn span_depth(&self, tid: Tid) -> usize {
        if self.spans.is_empty() { 0 } else { self.spans.get(&tid).map_or(0, Spans::depth) }
    }

    fn call_depth(&mut self, tid: Tid, stack_pointer: Option<u64>) -> usize {
        let frames =
            if self.frames.is_empty() { None } else { self.frames.get_mut(&Context::User(tid)) };
        frames.map_or(0, |frames| {
            stack_pointer.map_or(frames.depth(), |position| frames.depth_at(position))
        })
    }

    /// The same, with the calls of kernel functions.
    pub fn whole_depth(&mut self, tid: Tid) -> usize {
        self.depth(tid, None) + self.frames.get(&Context::Kernel(tid)).map_or(0, Frames::depth)
    }

    pub fn forget_thread(&mut self, pid: Pid, tid: Tid) {
        self.frames.remove(&Context::User(tid));
        self.spans.remove(&tid);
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

    pub fn push(
        &mut self,
        record: &Record<'_>,
        hit: &Hit<'_>,
        (unwinder, processes): (&mut Unwinder, &Processes),
        emit: &mut impl Emit,
    ) {
        let Some(site) = self.plan.sites.get(hit.site) else { return };
        self.without_room += u64::from(hit.copied.lacked_room());
        if hit.blind_losses > self.blind_losses {
            // Any return could now belong to a call that we never saw.
            self.blind_losses = hit.blind_losses;
            self.frames.clear();
            self.spans.clear();
        }
        let frame = frame(record, site, hit.copied);
        match (self.span_of(site), frame) {
            _ if !hit.follows_loss => {}
            (Some(owner), _) => self.spans.entry(record.tid).or_default().discard(owner),
            (_, Some((context, key))) => self.frames.entry(context).or_default().discard(key),
            _ => {}
        }
        let visit = Visit { record, hit, site, frame };
        match &site.meaning {
            Meaning::Entry(event) => {
                let stack = || {
                    let (space, in_kernel) = (processes.view(record), site.location.is_in_kernel());
                    site.call_graph
                        .map(|graph| unwinder.of_hit(hit.copied, in_kernel, graph, space))
                };
                self.enter(&visit, *event, stack, emit)
            }
            Meaning::Exit { exit, .. } => self.leave(&visit, exit, emit),
            Meaning::LoopBack => {}
        }
    }

    /// The owner of the span that a site starts or ends.
    fn span_of(&self, site: &Site) -> Option<FileAddress> {
        match &site.meaning {
            Meaning::Entry(event) => self.plan.events[*event]
                .call
                .as_ref()
                .filter(|call| call.is_span)
                .map(|call| call.owner),
            Meaning::Exit { exit: Exit { kind: ExitKind::SpanEnd, owners }, .. } => {
                owners.first().copied()
            }
            _ => None,
        }
    }

    /// The spans around a call, and the calls of a program that are around a kernel function's.
    fn outer_depth(&mut self, visit: &Visit<'_>) -> usize {
        match visit.frame {
            Some((Context::Kernel(tid), _)) => self.depth(tid, None),
            _ => self.span_depth(visit.record.tid),
        }
    }

    fn enter(
        &mut self,
        visit: &Visit<'_>,
        index: usize,
        stack: impl FnOnce() -> Option<Stack>,
        emit: &mut impl Emit,
    ) {
        let (event, Visit { record, hit, frame, .. }) = (&self.plan.events[index], *visit);
        let occurrence =
            Occurrence { plan: self.plan, index, copied: hit.copied, limit: self.string_limit };
        let mut args = occurrence.arguments();
        let count = args.len();
        if event.is_lasting {
            let context = [
                Value::text(hit.comm.as_bytes()),
                Value::Uint(record.cpu.into()),
                Value::Uint(record.tid.0.into()),
            ];
            args.extend(
                CONTEXT_FIELDS
                    .into_iter()
                    .zip(context)
                    .map(|(name, value)| Field::new(name, value)),
            );
        }
        let is_shown = self.sieve.admits(self.plan, index, &args);
        args.truncate(count);

        let depth =
            match frame.and_then(|(context, key)| Some((self.frames.get_mut(&context)?, key))) {
                Some((frames, key)) => match &event.call {
                    Some(call) if !call.is_span => frames.clear_place(key, call.owner, index),
                    _ => frames.depth_at(key.position),
                },
                None => 0,
            };
        let (mut stack, outer_depth) = (is_shown.then(stack).flatten(), self.outer_depth(visit));
        let mut unseen = None;
        if let Some(((context, key), call)) = frame.zip(event.call.as_ref()) {
            let keeps_stack = self.keeps_stack_copies && !event.shows_entry;
            let opened = OpenCall {
                key,
                owner: call.owner,
                event: index,
                time: record.time,
                copied: is_shown.then(|| {
                    hit.copied.without(if keeps_stack { &[] } else { &SlotKind::OF_STACKS })
                }),
                stack: stack.take_if(|_| !event.shows_entry),
                depth,
                outer_depth,
                indents: is_shown && event.shows_entry,
                in_tail_call: false,
            };
            if call.is_span {
                let spans = self.spans.entry(record.tid).or_default();
                let (own, all) = (spans.depth(), depth + outer_depth);
                spans.open(OpenCall { depth: own, outer_depth: all - own, ..opened });
            } else if call.seen_returns.as_ref().is_some_and(|seen| !visit.returns_to_any(seen)) {
                unseen = Some(opened);
            } else {
                self.frames.entry(context).or_default().open(opened);
            }
        }
        if is_shown && event.shows_entry {
            let mut probe = occurrence.probe(hit.address, args);
            probe.period *= hit.period;
            let event = super::event(record, hit.comm, Kind::Probe(probe));
            emit(Event { depth: depth + outer_depth, stack, ..event }, hit.copied);
        }
        unseen.into_iter().for_each(|call| self.end(visit, call, false, emit));
    }

    fn leave(&mut self, visit: &Visit<'_>, exit: &Exit, emit: &mut impl Emit) {
        if let Some(owner) = self.span_of(visit.site) {
            let span = self.spans.get_mut(&visit.record.tid).and_then(|spans| spans.close(owner));
            return span.into_iter().for_each(|span| self.end(visit, span, true, emit));
        }
        let Some((context, key)) = visit.frame else { return };
        let Some(frames) = self.frames.get_mut(&context) else { return };
        let ended = frames.close(key, &exit.owners);
        match exit.kind {
            ExitKind::TailCall { followed: true, .. } => {
                let reopen = |call| frames.open(OpenCall { in_tail_call: true, ..call });
                return ended.into_iter().rev().for_each(reopen);
            }
            ExitKind::AfterCall { is_landing: true, .. } => frames.discard(key),
            _ => {}
        }
        // A thread is likely to make another call, and its end removes it.
        if frames.is_empty() && matches!(context, Context::Goroutine(..)) {
            self.frames.remove(&context);
        }
        let has_returned = !matches!(exit.kind, ExitKind::TailCall { .. });
        ended.into_iter().for_each(|call| self.end(visit, call, has_returned, emit));
    }

    fn end(&self, visit: &Visit<'_>, call: OpenCall, has_returned: bool, emit: &mut impl Emit) {
        let (Visit { record, hit, .. }, Some(mut copied)) = (*visit, call.copied) else { return };
        if matches!(visit.site.meaning, Meaning::Exit { .. }) {
            copied.extend_from_slice(hit.copied.0);
        }
        let occurrence = Occurrence {
            plan: self.plan,
            index: call.event,
            copied: Slots(&copied),
            limit: self.string_limit,
        };
        let duration = has_returned.then(|| record.time.nanos_since(call.time));
        let kind = occurrence.returned(hit.address, duration);
        let (depth, stack) = (call.depth + call.outer_depth, call.stack);
        emit(Event { depth, stack, ..super::event(record, hit.comm, kind) }, Slots(&copied));
    }
}

#[derive(Clone, Copy)]
struct Visit<'a> {
    record: &'a Record<'a>,
    hit: &'a Hit<'a>,
    site: &'a Site,
    /// None where no call is tracked.
    frame: Option<(Context, Key)>,
}

impl Visit<'_> {
    /// `addresses` are sorted, and in the probed file.
    fn returns_to_any(&self, addresses: &[FileAddress]) -> bool {
        let (Some((_, key)), Location::User { address, .. }) = (self.frame, &self.site.location)
        else {
            return false;
        };
        let distance = key.return_address.wrapping_sub(self.hit.address.0);
        addresses.binary_search(&FileAddress(address.0.wrapping_add(distance))).is_ok()
    }
}

fn frame(record: &Record<'_>, site: &Site, copied: Slots<'_>) -> Option<(Context, Key)> {
    let key =
        Key { position: copied.word(POSITION)?, return_address: copied.word(RETURN_ADDRESS)? };
    let context = match copied.word(GOROUTINE) {
        Some(goroutine) => Context::Goroutine(record.pid, goroutine),
        None if site.location.is_in_kernel() => Context::Kernel(record.tid),
        None => Context::User(record.tid),
    };
    Some((context, key))
}
