//! The default format: time, duration, thread, then the event and its stack.

use super::notation::{Notation, early_end};
use super::palette::{Palette, Role};
use super::time::{self, Stamper};
use super::written_places::WrittenPlaces;
use super::{Append, Extras, Formatter, Options, dump, escape};
use crate::model::{
    Comm, Event, Kind, Outcome, Place, Probe, Return, Stack, Syscall, Tid, Timestamp,
};

const DURATION_WIDTH: usize = "( 0.006 ms)".len();
const FRAME_INDENT: usize = 35;
const DEEPEST_INDENT: usize = 40;

pub struct Text {
    pub(super) notation: Notation,
    pub(super) stamper: Option<Stamper>,
    first: Option<Timestamp>,
    /// The latest event's thread, and how it is written.
    label: (Option<(Comm, Tid)>, Vec<u8>),
    extras: Extras,
    places: WrittenPlaces,
}

impl Text {
    pub fn new(options: &Options) -> Self {
        let notation = Notation::new(options, options.colour);
        Self {
            notation,
            stamper: options.time.map(|style| Stamper::new(style, options.clock)),
            first: None,
            label: Default::default(),
            extras: options.extras,
            places: WrittenPlaces::default(),
        }
    }

    fn prefix(&mut self, out: &mut Vec<u8>, event: &Event) {
        self.notation.palette.paint(out, Role::Faint, |out| {
            match &mut self.stamper {
                Some(stamper) => stamper.write(out, event.time),
                None => time::offset(
                    out,
                    event.time,
                    *self.first.get_or_insert(event.time),
                    |out, nanos| out.fixed(nanos / 1000, 3, 10),
                ),
            }
            out.push(b' ');
            match event.duration() {
                Some(duration) => {
                    out.push(b'(');
                    out.fixed(duration / 1000, 3, 6);
                    out.text(" ms) ");
                }
                None => out.pad_to(out.len() + DURATION_WIDTH + 1),
            }
            if !matches!(event.kind, Kind::Lost(_)) {
                let (thread, label) = &mut self.label;
                if thread.replace((event.comm, event.tid)) != *thread {
                    label.clear();
                    escape::name(label, event.comm.as_bytes());
                    label.push(b'/');
                    label.number(event.tid.0);
                    label.push(b' ');
                }
                out.raw(label);
            }
        });
    }

    pub(super) fn call(&self, out: &mut Vec<u8>, call: &Syscall) {
        self.notation.palette.paint(out, Role::Call, |out| out.text(&call.name));
        out.push(b'(');
        self.notation.arguments(out, &call.args, self.extras.argument_names);
        out.push(b')');
    }

    /// The rest of the line, from the event's name on.
    pub(super) fn body(&self, out: &mut Vec<u8>, event: &Event) {
        self.extras.write_for(out, event);
        let notation = &self.notation;
        match &event.kind {
            Kind::Syscall(call) | Kind::Operation(call) => {
                self.call(out, call);
                if matches!(call.outcome, Outcome::Pending) {
                    out.text(" <detached ...>");
                } else {
                    out.text(" = ");
                    notation.outcome(out, &call.outcome);
                    dump::marks(out, &call.notes);
                }
            }
            Kind::Unfinished(call) => {
                self.call(out, call);
                out.text(" <unfinished ...>");
            }
            Kind::Probe(probe) => self.probe(out, probe, None),
            Kind::Return(returned) => self.probe(out, &returned.call, Some(returned)),
            Kind::Request(request) => notation.request(out, request),
            Kind::Signal { name, info } => notation.signal(out, name, info),
            Kind::Exit(ending) => notation.ending(out, ending),
            Kind::Lost(count) => notation.loss(out, *count),
            Kind::Notice(_) => {}
        }
        out.push(b'\n');
        if let Kind::Syscall(call) = &event.kind {
            dump::data(out, event.tid, &call.notes);
        }
    }

    fn probe(&self, out: &mut Vec<u8>, probe: &Probe, returned: Option<&Return>) {
        let notation = &self.notation;
        notation.palette.paint(out, Role::Probe, |out| escape::name(out, probe.name.as_bytes()));
        out.push(b'(');
        if returned.is_some_and(|returned| returned.entry_shown) {
            notation.repeated_fields(out, &probe.args);
        } else {
            notation.fields(out, &probe.args, ": ");
        }
        out.push(b')');
        if let Some(returned) = returned {
            notation.returned(out, returned);
        }
    }

    pub(super) fn stack(&mut self, out: &mut Vec<u8>, stack: &Stack, indent: usize) {
        for frame in &stack.frames {
            out.pad_to(out.len() + indent);
            let write = |out: &mut Vec<u8>| Self::place(out, &self.notation.palette, &frame.place);
            self.places.append(out, &frame.place, write);
            out.push(b'\n');
        }
        if let Some(reason) = early_end(stack) {
            out.pad_to(out.len() + indent);
            self.notation
                .palette
                .paint(out, Role::Error, |out| out.format(format_args!("[{reason}]")));
            out.push(b'\n');
        }
    }

    fn place(out: &mut Vec<u8>, palette: &Palette, place: &Place) {
        palette.paint(out, Role::Symbol, |out| match &place.symbol {
            Some(symbol) => escape::name(out, symbol),
            None if place.language.is_some() => out.push(b'?'),
            None => out.format(format_args!("[{:#x}]", place.file_offset.0)),
        });
        palette.paint(out, Role::Faint, |out| {
            out.text(" (");
            escape::name(out, place.origin().unwrap_or(b"unknown"));
            out.push(b')');
        });
        if let (Some(file), Some(line)) = (place.file_name(), place.line) {
            out.push(b' ');
            escape::name(out, file);
            out.push(b':');
            out.number(line);
        }
    }
}

impl Formatter for Text {
    fn begin(&mut self, origin: Timestamp) {
        self.first = Some(origin);
    }

    fn event(&mut self, out: &mut Vec<u8>, event: &Event) {
        self.prefix(out, event);
        let indent = 2 * event.depth.min(DEEPEST_INDENT);
        out.pad_to(out.len() + indent);
        self.body(out, event);
        if let Some(stack) = event.unshown_stack() {
            self.stack(out, stack, FRAME_INDENT + indent);
        }
    }
}
