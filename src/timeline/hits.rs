//! From the hits of our own probes to their events: pairs each return with its call.

use rustc_hash::FxHashMap;

use super::frames::{Frames, Key, OpenCall};
use super::occurrence::{Occurrence, Sieve};
use super::stacks::Unwinder;
use super::{Emit, Settings};
use crate::fetch::values::{GOROUTINE, POSITION, RETURN_ADDRESS};
use crate::model::{Event, Field, Hit, Kind, Pid, Record, SlotKind, Slots, Stack, Tid, Value};
use crate::probe::{CONTEXT_FIELDS, Exit, ExitKind, Meaning, Plan, Site};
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
            sieve: Sieve::new(settings.probes),
            blind_losses: 0,
            without_room: 0,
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

    /// The same, with the calls of kernel functions.
    pub fn whole_depth(&mut self, tid: Tid) -> usize {
        self.depth(tid, None) + self.frames.get(&Context::Kernel(tid)).map_or(0, Frames::depth)
    }

    pub fn forget_thread(&mut self, pid: Pid, tid: Tid) {
        self.frames.remove(&Context::User(tid));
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
        }
        let frame = frame(record, site, hit.copied);
        if let Some((context, key)) = frame.filter(|_| hit.follows_loss) {
            self.frames.entry(context).or_default().discard(key);
        }
        let visit = Visit { record, hit, frame };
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

    /// The calls of a program that are around a kernel function's.
    fn outer_depth(&mut self, visit: &Visit<'_>) -> usize {
        match visit.frame {
            Some((Context::Kernel(tid), _)) => self.depth(tid, None),
            _ => 0,
        }
    }

    fn enter(
        &mut self,
        visit: &Visit<'_>,
        index: usize,
        stack: impl FnOnce() -> Option<Stack>,
        emit: &mut impl Emit,
    ) {
        let (event, Visit { record, hit, frame }) = (&self.plan.events[index], *visit);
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
                    Some(call) => frames.clear_place(key, call.owner, index),
                    None => frames.depth_at(key.position),
                },
                None => 0,
            };
        let mut stack = is_shown.then(stack).flatten();
        if let Some(((context, key), call)) = frame.zip(event.call.as_ref()) {
            let keeps_stack = self.keeps_stack_copies && !event.shows_entry;
            self.frames.entry(context).or_default().open(OpenCall {
                key,
                owner: call.owner,
                event: index,
                time: record.time,
                copied: is_shown.then(|| {
                    hit.copied.without(if keeps_stack { &[] } else { &SlotKind::OF_STACKS })
                }),
                stack: stack.take_if(|_| !event.shows_entry),
                depth,
                indents: is_shown && event.shows_entry,
                in_tail_call: false,
            });
        }
        if is_shown && event.shows_entry {
            let mut probe = occurrence.probe(hit.address, args);
            probe.period *= hit.period;
            let event = super::event(record, hit.comm, Kind::Probe(probe));
            emit(Event { depth: depth + self.outer_depth(visit), stack, ..event }, hit.copied);
        }
    }

    fn leave(&mut self, visit: &Visit<'_>, exit: &Exit, emit: &mut impl Emit) {
        let (Visit { record, hit, frame }, outer_depth) = (*visit, self.outer_depth(visit));
        let Some((context, key)) = frame else { return };
        let Some(frames) = self.frames.get_mut(&context) else { return };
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
        let has_returned = matches!(exit.kind, ExitKind::Return);
        for call in ended {
            let Some(mut copied) = call.copied else { continue };
            copied.extend_from_slice(hit.copied.0);
            let occurrence = Occurrence {
                plan: self.plan,
                index: call.event,
                copied: Slots(&copied),
                limit: self.string_limit,
            };
            let duration = has_returned.then(|| record.time.nanos_since(call.time));
            let kind = occurrence.returned(hit.address, duration);
            let (depth, stack) = (call.depth + outer_depth, call.stack);
            emit(Event { depth, stack, ..super::event(record, hit.comm, kind) }, Slots(&copied));
        }
    }
}

#[derive(Clone, Copy)]
struct Visit<'a> {
    record: &'a Record<'a>,
    hit: &'a Hit<'a>,
    /// None where no call is tracked.
    frame: Option<(Context, Key)>,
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
