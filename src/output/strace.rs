//! What `strace -f -o FILE` writes.

use super::notation::{Notation, early_end};
use super::palette::Palette;
use super::time::Stamper;
use super::{Append, Formatter, Options, escape};
use crate::model::{Event, Kind, Outcome, Stack, Syscall};

const TID_WIDTH: usize = 5;
const RESULT_COLUMN: usize = 39;

pub struct Strace {
    notation: Notation,
    stamper: Option<Stamper>,
    durations: bool,
}

impl Strace {
    pub fn new(options: &Options) -> Self {
        let stamper = options.time.map(|style| Stamper::new(style, options.clock));
        Self {
            notation: Notation { hex: options.hex, palette: Palette::default() },
            stamper,
            durations: options.durations,
        }
    }

    /// The name and the arguments that are known at entry.
    fn opening(&self, out: &mut Vec<u8>, call: &Syscall) {
        out.text(&call.name);
        out.push(b'(');
        self.notation.fields(out, &call.args[..call.inputs], "=");
        if (1..call.args.len()).contains(&call.inputs) {
            out.text(", ");
        }
    }

    fn call(&self, out: &mut Vec<u8>, call: &Syscall, line_start: usize) {
        if call.announced {
            out.format(format_args!("<... {} resumed>", call.name));
        } else {
            self.opening(out, call);
        }
        match call.outcome {
            Outcome::Pending => return out.text(" <detached ...>"),
            Outcome::NeverReturned if call.inputs < call.args.len() => {
                out.text(" <unfinished ...>")
            }
            _ => self.notation.fields(out, &call.args[call.inputs..], "="),
        }
        out.push(b')');
        out.pad_to(line_start + RESULT_COLUMN);
        out.text(" = ");
        self.notation.outcome(out, &call.outcome);
    }

    /// strace has no inlined frames.
    fn stack(out: &mut Vec<u8>, stack: &Stack) {
        for place in stack.frames.iter().map(|frame| &frame.place).filter(|place| !place.inlined) {
            out.text(" > ");
            if let Some(language) = place.language {
                escape::name(out, place.file.as_deref().unwrap_or_default());
                place.line.into_iter().for_each(|line| out.format(format_args!(":{line}")));
                out.push(b'(');
                escape::name(out, place.symbol.as_deref().unwrap_or(b"?"));
                out.format(format_args!(") [{language}]\n"));
                continue;
            }
            escape::name(out, place.module.as_deref().unwrap_or_default());
            out.push(b'(');
            if let Some(symbol) = &place.symbol {
                escape::name(out, symbol);
                out.push(b'+');
                out.hex(place.symbol_offset.unwrap_or(0));
            }
            out.format(format_args!(") [{:#x}]\n", place.file_offset.0));
        }
        if let Some(reason) = early_end(stack) {
            out.format(format_args!(" > {reason}\n"));
        }
    }
}

impl Formatter for Strace {
    fn event(&mut self, out: &mut Vec<u8>, event: &Event) {
        let line_start = out.len();
        out.number(event.tid.0);
        out.pad_to(line_start + TID_WIDTH);
        out.push(b' ');
        if let Some(stamper) = &mut self.stamper {
            let waited = event.duration().filter(|_| event.was_announced()).unwrap_or(0);
            stamper.write(out, crate::model::Timestamp(event.time.0 + waited));
            out.push(b' ');
        }
        match &event.kind {
            Kind::Syscall(call) => self.call(out, call, line_start),
            Kind::Unfinished(call) => {
                self.opening(out, call);
                out.text(" <unfinished ...>");
            }
            Kind::Probe(probe) | Kind::Return(crate::model::Return { call: probe, .. }) => {
                out.text("--- ");
                escape::name(out, probe.name.as_bytes());
                out.text(" {");
                self.notation.fields(out, &probe.args, "=");
                out.push(b'}');
                if let Kind::Return(returned) = &event.kind {
                    self.notation.returned(out, returned);
                }
                out.text(" ---");
            }
            Kind::Signal { name, info } => self.notation.signal(out, name, info),
            Kind::Exit(ending) => self.notation.ending(out, ending),
            Kind::Lost(count) => self.notation.loss(out, *count),
        }
        if let Some(duration) = event.duration().filter(|_| self.durations) {
            out.text(" <");
            out.fixed(duration / 1000, 6, 0);
            out.push(b'>');
        }
        out.push(b'\n');
        if let Some(stack) = event.stack.as_ref().filter(|_| !event.was_announced()) {
            Self::stack(out, stack);
        }
    }
}
