//! From the hits of our own probes to their events: pairs each return with its call.

use rustc_hash::FxHashMap;

use super::Settings;
use super::frames::{Frames, Key, OpenCall, Spans};
use super::occurrence::{Occurrence, Sieve};
use crate::fetch::values::{GOROUTINE, POSITION, RETURN_ADDRESS};
use crate::model::{
    CallEntry, Comm, Event, Field, FileAddress, Hit, Kind, Notice, Pid, Record, SlotKind, Slots,
    Stack, Tid, Value, Wants,
};
use crate::probe::{CONTEXT_FIELDS, Exit, ExitKind, Location, Meaning, Plan, Site};
use crate::system::{Copied, System};

/// Takes an event, and the slots that it was made from.
pub trait Emit: FnMut(Event, Slots<'_>) {}

impl<F: FnMut(Event, Slots<'_>)> Emit for F {}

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
    wants: Wants,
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
            wants: settings.wants,
            frames: FxHashMap::default(),
            spans: FxHashMap::default(),
            sieve: Sieve::new(settings.probes),
            blind_losses: 0,
            without_room: 0,
        }
    }

    /// How many shown calls and spans a thread is inside of.
    #[inline]
    pub fn depth(&self, tid: Tid) -> usize {
        self.call_depth(Context::User(tid)) + self.span_depth(tid)
    }

    /// The same, with the calls of kernel functions.
    pub fn whole_depth(&self, tid: Tid) -> usize {
        self.depth(tid) + self.call_depth(Context::Kernel(tid))
    }

    fn span_depth(&self, tid: Tid) -> usize {
        self.spans.get(&tid).map_or(0, Spans::depth)
    }

    fn call_depth(&self, context: Context) -> usize {
        self.frames.get(&context).map_or(0, Frames::depth)
    }

    /// A system call tells where its thread's stack is. Returns the notices that this leads to.
    #[inline]
    pub fn move_to(&mut self, record: &Record<'_>, entry: &CallEntry<'_>) -> Vec<Event> {
        let context = Context::User(record.tid);
        let Some(frames) = self.frames.get_mut(&context) else { return Vec::new() };
        frames.move_to(entry.stack_pointer);
        self.notices(record, entry.comm, context)
    }

    /// A goroutine has one stack, and the kernel's calls are in no tree of their own.
    #[inline]
    fn notices(&mut self, record: &Record<'_>, comm: Comm, context: Context) -> Vec<Event> {
        let Some(frames) = self.frames.get_mut(&context) else { return Vec::new() };
        let news = std::mem::take(&mut frames.news);
        if news.is_empty() || !matches!(context, Context::User(_)) {
            return Vec::new();
        }
        news.into_iter()
            .map(|it| super::event(record, comm, Kind::Notice(Notice::Suspension(it))))
            .collect()
    }

    fn tell_of_suspensions(&mut self, visit: &Visit<'_, '_>, emit: &mut impl Emit) {
        let Some((context, _)) = visit.frame else { return };
        for notice in self.notices(visit.record, visit.hit.comm, context) {
            emit(notice, Slots::default());
        }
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
        system: &System<'_>,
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
        let visit = Visit { record, hit, site, frame, system };
        match &site.meaning {
            Meaning::Entry(event) => {
                let is_unwound = self.wants.contains(Wants::EVENTS) && site.allocation.is_none();
                let graph = if is_unwound { site.call_graph } else { None };
                let copied =
                    Copied::Hit { slots: hit.copied, in_kernel: site.location.is_in_kernel() };
                let stack = || system.stack(record.pid, record.time, copied, graph?);
                self.enter(&visit, *event, stack, emit)
            }
            Meaning::Exit { exit, .. } => self.leave(&visit, exit, emit),
            Meaning::LoopBack | Meaning::Plaintext => {}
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
    fn outer_depth(&self, visit: &Visit<'_, '_>) -> usize {
        match visit.frame {
            Some((Context::Kernel(tid), _)) => self.depth(tid),
            _ => self.span_depth(visit.record.tid),
        }
    }

    fn enter(
        &mut self,
        visit: &Visit<'_, '_>,
        index: usize,
        stack: impl FnOnce() -> Option<Stack>,
        emit: &mut impl Emit,
    ) {
        let (event, Visit { record, hit, frame, .. }) = (&self.plan.events[index], *visit);
        let occurrence = Occurrence {
            plan: self.plan,
            index,
            copied: hit.copied,
            limit: self.string_limit,
            record,
            system: visit.system,
        };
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
                    _ => {
                        frames.move_to(key.position);
                        frames.depth()
                    }
                },
                None => 0,
            };
        self.tell_of_suspensions(visit, emit);
        let (mut stack, outer_depth) = (is_shown.then(stack).flatten(), self.outer_depth(visit));
        let mut unseen = None;
        if let Some(((context, key), call)) = frame.zip(event.call.as_ref()) {
            let keeps_stack = self.wants.contains(Wants::RECORDS) && !event.shows_entry;
            let opened = OpenCall {
                key,
                owner: call.owner,
                event: index,
                time: record.time,
                copied: is_shown.then(|| {
                    hit.copied.without(if keeps_stack { &[] } else { &SlotKind::OF_STACKS })
                }),
                stack: if event.shows_entry { None } else { stack.take() },
                depth,
                outer_depth,
                indents: is_shown && event.shows_entry,
                in_tail_call: false,
                is_suspended: false,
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
        if let Some(call) = unseen {
            self.end(visit, call, false, emit);
        }
    }

    fn leave(&mut self, visit: &Visit<'_, '_>, exit: &Exit, emit: &mut impl Emit) {
        if let Some(owner) = self.span_of(visit.site) {
            let span = self.spans.get_mut(&visit.record.tid).and_then(|spans| spans.close(owner));
            if let Some(span) = span {
                self.end(visit, span, true, emit);
            }
            return;
        }
        let Some((context, key)) = visit.frame else { return };
        let Some(frames) = self.frames.get_mut(&context) else { return };
        let ended = frames.close(key, &exit.owners);
        match exit.kind {
            ExitKind::TailCall { followed: true, .. } => {
                let reopen = |call| frames.open(OpenCall { in_tail_call: true, ..call });
                ended.into_iter().rev().for_each(reopen);
                return self.tell_of_suspensions(visit, emit);
            }
            ExitKind::AfterCall { is_landing: true, .. } => frames.discard(key),
            _ => {}
        }
        // A thread is likely to make another call, and its end removes it.
        if frames.is_empty() && matches!(context, Context::Goroutine(..)) {
            self.frames.remove(&context);
        }
        self.tell_of_suspensions(visit, emit);
        let has_returned = !matches!(exit.kind, ExitKind::TailCall { .. });
        ended.into_iter().for_each(|call| self.end(visit, call, has_returned, emit));
    }

    fn end(&self, visit: &Visit<'_, '_>, call: OpenCall, has_returned: bool, emit: &mut impl Emit) {
        let (Visit { record, hit, .. }, Some(mut copied)) = (*visit, call.copied) else { return };
        if matches!(visit.site.meaning, Meaning::Exit { .. }) {
            copied.extend_from_slice(hit.copied.0);
        }
        let occurrence = Occurrence {
            plan: self.plan,
            index: call.event,
            copied: Slots(&copied),
            limit: self.string_limit,
            record,
            system: visit.system,
        };
        let duration = has_returned.then(|| record.time.nanos_since(call.time));
        let kind = occurrence.returned(hit.address, duration);
        let (depth, stack) = (call.depth + call.outer_depth, call.stack);
        emit(Event { depth, stack, ..super::event(record, hit.comm, kind) }, Slots(&copied));
    }
}

#[derive(Clone, Copy)]
struct Visit<'a, 's> {
    system: &'a System<'s>,
    record: &'a Record<'a>,
    hit: &'a Hit<'a>,
    site: &'a Site,
    /// None where no call is tracked.
    frame: Option<(Context, Key)>,
}

impl Visit<'_, '_> {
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
