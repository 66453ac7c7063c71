//! Each thread's calls, nested in braces. A call with nothing inside takes one line.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::folds::{Fold, Folds};
use super::palette::Role;
use super::text::Text;
use super::{Append, Formatter, Options, escape};
use crate::model::{Event, Exchange, Kind, Notice, Probe, Strand, Suspension, Timestamp};

/// How long an entry waits for its return, so that both can share a line.
const PATIENCE_NS: u64 = 100_000_000;
const DURATION_WIDTH: usize = "999.999 ms".len();
const THREAD_WIDTH: usize = 20;
const DEEPEST_INDENT: usize = 100;

pub struct Tree {
    text: Text,
    strands: BTreeMap<Strand, Calls>,
    folds: Folds,
}

#[derive(Default)]
struct Calls {
    /// The entries whose braces are open, outermost first.
    open: Vec<Event>,
    /// The latest entry, while nothing has happened within it.
    waiting: Option<Event>,
    /// The entries whose braces stay open while the thread is on another stack, by their times.
    suspended: BTreeMap<Timestamp, Event>,
}

impl Calls {
    fn is_empty(&self) -> bool {
        self.waiting.is_none() && self.open.is_empty() && self.suspended.is_empty()
    }

    /// Whether `event` is the return of a suspended call, which is then forgotten.
    fn resume(&mut self, event: &Event) -> bool {
        let Kind::Return(returned) = &event.kind else { return false };
        let entered =
            returned.duration.map(|lasted| Timestamp(event.time.0.saturating_sub(lasted)));
        let is_its_entry = |(time, entry): &(&Timestamp, &Event)| {
            entered.is_none_or(|entered| entered == **time) && ends(event, entry)
        };
        let time = self.suspended.iter().rfind(is_its_entry).map(|(time, _)| *time);
        time.is_some_and(|time| self.suspended.remove(&time).is_some())
    }
}

/// The file's part of an event's name would be the same on every line.
fn short_name(probe: &Probe) -> Arc<str> {
    match probe.name.split_once(':') {
        Some((group, name)) if group.starts_with("probe_") => name.into(),
        _ => probe.name.clone(),
    }
}

fn ends(event: &Event, entry: &Event) -> bool {
    matches!(event.kind, Kind::Return(_))
        && (event.depth, event.name()) == (entry.depth, entry.name())
}

fn write_duration(out: &mut Vec<u8>, nanos: u64) {
    let (thousandths, unit) = match nanos {
        ..1_000_000 => (nanos, " us"),
        1_000_000..1_000_000_000 => (nanos / 1000, " ms"),
        _ => (nanos / 1_000_000, " s "),
    };
    out.fixed(thousandths, 3, DURATION_WIDTH - unit.len());
    out.text(unit);
}

impl Tree {
    pub fn new(options: &Options) -> Self {
        Self { text: Text::new(options), strands: BTreeMap::new(), folds: Folds::default() }
    }

    /// Returns the width of the line so far.
    fn start_line(&mut self, out: &mut Vec<u8>, event: &Event) -> usize {
        let (mut width, indent) = (0, 2 * event.depth.min(DEEPEST_INDENT));
        self.text.notation.palette.paint(out, Role::Faint, |out| {
            let line = out.len();
            if let Some(stamper) = &mut self.text.stamper {
                stamper.write(out, event.time);
                out.push(b' ');
            }
            let start = out.len();
            if let Some(nanos) = event.duration() {
                write_duration(out, nanos);
            }
            out.pad_to(start + DURATION_WIDTH + 1);
            if !matches!(event.kind, Kind::Lost(_)) {
                escape::name(out, event.comm.as_bytes());
                out.push(b'/');
                out.number(event.tid.0);
            }
            out.pad_to(start + DURATION_WIDTH + THREAD_WIDTH);
            out.text(" | ");
            width = out.len() - line + indent;
        });
        out.pad_to(out.len() + indent);
        width
    }

    /// `entry` has the stack, and `event` all else.
    fn line(&mut self, out: &mut Vec<u8>, event: &Event, entry: &Event) {
        let (width, notation) = (self.start_line(out, event), &self.text.notation);
        if let Some(probe) = event.probe() {
            let name = short_name(probe);
            notation.palette.paint(out, Role::Probe, |out| escape::name(out, name.as_bytes()));
            out.push(b'(');
            notation.fields(out, &probe.args, ": ");
            out.push(b')');
            match &event.kind {
                Kind::Return(returned) => notation.returned(out, returned),
                _ if event.opens_call() => out.text(" {"),
                _ => {}
            }
            out.push(b'\n');
        } else {
            self.text.body(out, event);
        }
        if let Some(stack) = entry.unshown_stack() {
            self.text.stack(out, stack, width + 4);
        }
    }

    fn close(&mut self, out: &mut Vec<u8>, event: &Event, remark: &str) {
        self.start_line(out, event);
        let notation = &self.text.notation;
        out.push(b'}');
        if let Kind::Return(returned) = &event.kind {
            notation.returned(out, returned);
        }
        notation.palette.paint(out, Role::Faint, |out| {
            out.text(" /* ");
            if let Some(probe) = event.probe() {
                escape::name(out, short_name(probe).as_bytes());
            }
            out.text(remark);
            out.text(" */");
        });
        out.push(b'\n');
    }

    fn write_folds(&mut self, out: &mut Vec<u8>, folds: Vec<Fold>, depth: usize) {
        for Fold { event, count } in folds {
            let event = Event { depth, ..event };
            self.start_line(out, &event);
            let (Some(request), notation) = (event.request(), &self.text.notation) else {
                continue;
            };
            if count > 1 {
                out.format(format_args!("{count} x "));
            }
            notation.request_name(out, request);
            notation.request_status(out, request);
            if let Some(text) = &request.text {
                out.push(b' ');
                notation.value(out, &crate::model::Value::text(text));
            }
            if let Some(stack) = &event.stack {
                out.text("  ");
                notation.site(out, stack);
            }
            out.push(b'\n');
        }
    }

    fn request(&mut self, out: &mut Vec<u8>, event: &Event, request: &Exchange) {
        let inner = if request.is_server { self.folds.take_within(request.id) } else { Vec::new() };
        if inner.is_empty() {
            let due = self.folds.add(event);
            return self.write_folds(out, due, 0);
        }
        let earlier = self.folds.take_repeats(event.tid);
        self.write_folds(out, earlier, 0);
        let kind = Kind::Request(Box::default());
        self.start_line(out, &Event { kind, stack: None, ..*event });
        self.text.notation.request_name(out, request);
        out.text(" {\n");
        self.write_folds(out, inner, 1);
        self.start_line(out, event);
        out.push(b'}');
        self.text.notation.request_status(out, request);
        out.push(b'\n');
    }

    fn open_waiting(&mut self, out: &mut Vec<u8>, calls: &mut Calls) {
        if let Some(mut entry) = calls.waiting.take() {
            self.line(out, &entry, &entry);
            entry.stack = None;
            calls.open.push(entry);
        }
    }

    /// Closes the brace of a call, though no return was seen.
    fn abandon(&mut self, out: &mut Vec<u8>, entry: Event, time: Option<Timestamp>) {
        self.close(out, &Event { time: time.unwrap_or(entry.time), ..entry }, ": no return seen");
    }

    fn abandon_all(&mut self, out: &mut Vec<u8>, mut calls: Calls, time: Option<Timestamp>) {
        self.open_waiting(out, &mut calls);
        for entry in calls.suspended.into_values().chain(calls.open).rev() {
            self.abandon(out, entry, time);
        }
    }

    fn nest(&mut self, out: &mut Vec<u8>, calls: &mut Calls, event: &Event) {
        let is_resumed = calls.resume(event);
        if !is_resumed && let Some(entry) = calls.waiting.take_if(|entry| ends(event, entry)) {
            return self.line(out, event, &entry);
        }
        self.open_waiting(out, calls);
        // The return of a call that was never open here says nothing of the others.
        let is_known = is_resumed
            || !matches!(&event.kind, Kind::Return(returned) if returned.entry_shown)
            || calls.open.iter().rev().any(|entry| ends(event, entry));
        let is_its_entry = |entry: &Event| !is_resumed && ends(event, entry);
        let is_over = |entry: &Event| {
            event.is_nested() && is_known && entry.depth >= event.depth && !is_its_entry(entry)
        };
        while let Some(entry) = calls.open.pop_if(|entry| is_over(entry)) {
            self.abandon(out, entry, Some(event.time));
        }
        if is_resumed || calls.open.pop_if(|entry| is_its_entry(entry)).is_some() {
            self.close(out, event, "");
        } else if event.opens_call() {
            calls.waiting = Some(event.clone());
        } else {
            self.line(out, event, event);
        }
    }
}

impl Formatter for Tree {
    fn event(&mut self, out: &mut Vec<u8>, event: &Event) {
        if let Some(request) = event.request() {
            return self.request(out, event, request);
        }
        let earlier = self.folds.take_repeats(event.tid);
        self.write_folds(out, earlier, 0);
        let mut calls = self.strands.remove(&event.strand()).unwrap_or_default();
        if matches!(event.kind, Kind::Exit(_)) {
            self.abandon_all(out, calls, Some(event.time));
            return self.line(out, event, event);
        }
        self.nest(out, &mut calls, event);
        if !calls.is_empty() {
            self.strands.insert(event.strand(), calls);
        }
    }

    fn notice(&mut self, out: &mut Vec<u8>, event: &Event) {
        let Kind::Notice(Notice::Suspension(Suspension { entered, is_abandoned })) = event.kind
        else {
            return;
        };
        let Some(mut calls) = self.strands.remove(&event.strand()) else { return };
        self.open_waiting(out, &mut calls);
        if let Some(at) = calls.open.iter().rposition(|entry| entry.time == entered) {
            calls.suspended.insert(entered, calls.open.remove(at));
        }
        if is_abandoned && let Some(entry) = calls.suspended.remove(&entered) {
            self.abandon(out, entry, Some(event.time));
        }
        self.strands.insert(event.strand(), calls);
    }

    fn advance(&mut self, out: &mut Vec<u8>, now: Timestamp) {
        let due = self.folds.take_due(now);
        self.write_folds(out, due, 0);
        let mut strands = std::mem::take(&mut self.strands);
        for calls in strands.values_mut() {
            if calls.waiting.as_ref().is_some_and(|entry| now.nanos_since(entry.time) > PATIENCE_NS)
            {
                self.open_waiting(out, calls);
            }
        }
        self.strands = strands;
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        let rest = self.folds.take_due(Timestamp(u64::MAX));
        self.write_folds(out, rest, 0);
        for calls in std::mem::take(&mut self.strands).into_values() {
            self.abandon_all(out, calls, None);
        }
    }
}
