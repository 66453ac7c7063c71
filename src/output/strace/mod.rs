//! strace's lines. `--format strace` is what `strace -f -o FILE` writes, and `exact` is strace mode.

mod exact;

pub use exact::{Exact, ExactLayout};

use super::notation::{Notation, early_end};
use super::time::{self, Stamper};
use super::{Append, Extras, Formatter, Options, dump, escape};
use crate::model::{Event, Field, Kind, Outcome, Probe, Return, Stack, Syscall};

const TID_WIDTH: usize = 5;

/// The parts of a line that both layouts have.
struct Lines {
    notation: Notation,
    stamper: Option<Stamper>,
    duration_decimals: Option<u32>,
    result_column: usize,
    extras: Extras,
    has_colour: bool,
}

impl Lines {
    fn new(options: &Options, has_colour: bool) -> Self {
        Self {
            notation: Notation::new(options, has_colour),
            stamper: options.time.map(|style| Stamper::new(style, options.clock)),
            duration_decimals: options.duration_decimals,
            result_column: options.result_column,
            extras: options.extras,
            has_colour,
        }
    }

    /// The name and the arguments that are known at entry.
    fn opening(&self, out: &mut Vec<u8>, call: &Syscall) {
        out.text(&call.name);
        out.push(b'(');
        self.arguments(out, &call.args[..call.inputs]);
    }

    fn arguments(&self, out: &mut Vec<u8>, arguments: &[Field]) {
        self.notation.arguments(out, arguments, self.extras.argument_names);
    }

    /// How many columns the text takes.
    fn width(&self, text: &[u8]) -> usize {
        if !self.has_colour {
            return text.len();
        }
        let sequences = text.split(|&byte| byte == 0x1b).skip(1);
        let length =
            |rest: &[u8]| rest.iter().position(|&byte| byte == b'm').map_or(0, |at| at + 2);
        text.len() - sequences.map(length).sum::<usize>()
    }

    /// The line goes on from `start`, after `earlier_width` columns that are written already.
    fn result(&self, out: &mut Vec<u8>, call: &Syscall, start: usize, earlier_width: usize) {
        out.text(") ");
        let width = earlier_width + self.width(&out[start..]);
        out.pad_to(out.len() + self.result_column.saturating_sub(width));
        out.text("= ");
        self.notation.outcome(out, &call.outcome);
        dump::marks(out, &call.notes);
    }

    fn duration(&self, out: &mut Vec<u8>, event: &Event) {
        if let Some((duration, decimals)) = event.duration().zip(self.duration_decimals) {
            out.text(" <");
            time::seconds(out, duration, decimals, 0);
            out.push(b'>');
        }
    }

    /// An event that is no system call.
    fn other(&self, out: &mut Vec<u8>, event: &Event) {
        match &event.kind {
            Kind::Probe(probe) => self.probe(out, probe, None),
            Kind::Return(returned) => self.probe(out, &returned.call, Some(returned)),
            Kind::Request(request) => {
                out.text("--- ");
                self.notation.request(out, request);
                out.text(" ---");
            }
            Kind::Signal { name, info } => self.notation.signal(out, name, info),
            Kind::Exit(ending) => self.notation.ending(out, ending),
            Kind::Lost(count) => self.notation.loss(out, *count),
            Kind::Syscall(_) | Kind::Operation(_) | Kind::Unfinished(_) | Kind::Notice(_) => {}
        }
    }

    fn probe(&self, out: &mut Vec<u8>, probe: &Probe, returned: Option<&Return>) {
        out.text("--- ");
        escape::name(out, probe.name.as_bytes());
        out.text(" {");
        self.notation.fields(out, &probe.args, "=");
        out.push(b'}');
        if let Some(returned) = returned {
            self.notation.returned(out, returned);
        }
        out.text(" ---");
    }

    /// strace has no inlined frames.
    fn stack(out: &mut Vec<u8>, stack: &Stack) {
        for place in stack.frames.iter().map(|frame| &frame.place).filter(|place| !place.inlined) {
            out.text(" > ");
            if let Some(language) = place.language {
                escape::name(out, place.file.as_deref().unwrap_or_default());
                if let Some(line) = place.line {
                    out.format(format_args!(":{line}"));
                }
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

pub struct Strace(Lines);

impl Strace {
    pub fn new(options: &Options) -> Self {
        Self(Lines::new(options, false))
    }

    fn opening(&self, out: &mut Vec<u8>, call: &Syscall) {
        self.0.opening(out, call);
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
            _ => self.0.arguments(out, &call.args[call.inputs..]),
        }
        self.0.result(out, call, line_start, 0);
    }
}

impl Formatter for Strace {
    fn event(&mut self, out: &mut Vec<u8>, event: &Event) {
        let line_start = out.len();
        out.number(event.tid.0);
        out.pad_to(line_start + TID_WIDTH);
        out.push(b' ');
        if let Some(stamper) = &mut self.0.stamper {
            stamper.write(out, if event.was_announced() { event.end_time() } else { event.time });
            out.push(b' ');
        }
        self.0.extras.write_for(out, event);
        match &event.kind {
            Kind::Syscall(call) | Kind::Operation(call) => self.call(out, call, line_start),
            Kind::Unfinished(call) => {
                self.opening(out, call);
                out.text(" <unfinished ...>");
            }
            _ => self.0.other(out, event),
        }
        self.0.duration(out, event);
        out.push(b'\n');
        if let Kind::Syscall(call) = &event.kind {
            dump::data(out, event.tid, &call.notes);
        }
        if let Some(stack) = event.unshown_stack() {
            Lines::stack(out, stack);
        }
    }
}
