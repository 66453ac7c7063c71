//! Each thread's calls, nested in braces. A call with nothing inside takes one line.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::palette::Role;
use super::text::Text;
use super::{Append, Formatter, Options, escape};
use crate::model::{Event, Kind, Probe, Return, Strand, Timestamp};

/// How long an entry waits for its return, so that both can share a line.
const PATIENCE_NS: u64 = 100_000_000;
const DURATION_WIDTH: usize = "999.999 ms".len();
const THREAD_WIDTH: usize = 20;
const DEEPEST_INDENT: usize = 100;

pub struct Tree {
    text: Text,
    strands: BTreeMap<Strand, Calls>,
}

#[derive(Default)]
struct Calls {
    /// The entries whose braces are open, outermost first.
    open: Vec<Event>,
    /// The latest entry, while nothing has happened within it.
    waiting: Option<Event>,
}

/// The file's part of an event's name would be the same on every line.
fn short_name(probe: &Probe) -> Rc<str> {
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
        Self { text: Text::new(options), strands: BTreeMap::new() }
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
            event.duration().into_iter().for_each(|nanos| write_duration(out, nanos));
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
        if let Some(stack) = entry.stack.as_ref().filter(|_| !event.was_announced()) {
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
            event
                .probe()
                .into_iter()
                .for_each(|probe| escape::name(out, short_name(probe).as_bytes()));
            out.text(remark);
            out.text(" */");
        });
        out.push(b'\n');
    }

    fn open_waiting(&mut self, out: &mut Vec<u8>, calls: &mut Calls) {
        if let Some(mut entry) = calls.waiting.take() {
            self.line(out, &entry, &entry);
            entry.stack = None;
            calls.open.push(entry);
        }
    }

    /// Closes the braces of the calls for which `is_over` holds, though no return was seen.
    fn abandon(
        &mut self,
        out: &mut Vec<u8>,
        calls: &mut Calls,
        time: Option<Timestamp>,
        is_over: impl Fn(&Event) -> bool,
    ) {
        self.open_waiting(out, calls);
        while let Some(entry) = calls.open.pop_if(|entry| is_over(entry)) {
            self.close(
                out,
                &Event { time: time.unwrap_or(entry.time), ..entry },
                ": no return seen",
            );
        }
    }
}

impl Formatter for Tree {
    fn event(&mut self, out: &mut Vec<u8>, event: &Event) {
        let mut calls = self.strands.remove(&event.strand()).unwrap_or_default();
        if let Some(entry) = calls.waiting.take_if(|entry| ends(event, entry)) {
            self.line(out, event, &entry);
        } else {
            // The return of a call that is not open here leaves the others open: its stack is another.
            let is_known = !matches!(event.kind, Kind::Return(Return { entry_shown: true, .. }))
                || calls.open.iter().rev().any(|entry| ends(event, entry));
            let is_over = |entry: &Event| {
                matches!(event.kind, Kind::Exit(_))
                    || (event.is_nested()
                        && is_known
                        && entry.depth >= event.depth
                        && !ends(event, entry))
            };
            self.abandon(out, &mut calls, Some(event.time), is_over);
            if calls.open.pop_if(|entry| ends(event, entry)).is_some() {
                self.close(out, event, "");
            } else if event.opens_call() {
                calls.waiting = Some(event.clone());
            } else {
                self.line(out, event, event);
            }
        }
        if calls.waiting.is_some() || !calls.open.is_empty() {
            self.strands.insert(event.strand(), calls);
        }
    }

    fn advance(&mut self, out: &mut Vec<u8>, now: Timestamp) {
        let mut strands = std::mem::take(&mut self.strands);
        for calls in strands.values_mut() {
            if calls.waiting.as_ref().is_some_and(|entry| now.nanos_since(entry.time) > PATIENCE_NS)
            {
                self.open_waiting(out, calls);
            }
        }
        self.strands = strands;
    }

    fn before_summary(&mut self, out: &mut Vec<u8>) {
        for mut calls in std::mem::take(&mut self.strands).into_values() {
            self.abandon(out, &mut calls, None, |_| true);
        }
    }
}
