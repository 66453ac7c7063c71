//! The layout of `perf script`, which many other tools read.

use super::escape::{self, HEX_DIGITS};
use super::notation::Notation;
use super::{Append, Formatter, Options};
use crate::model::{Clock, Event, Kind, NO_CPU, Place, ProbeClass, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    Comm,
    Pid,
    Tid,
    Cpu,
    Time,
    Period,
    Event,
    Trace,
    Addr,
    Ip,
    Sym,
    Symoff,
    Dso,
    Srcline,
}

/// Which parts of a line are shown. Those in neither list are if they suit the event.
#[derive(Clone, Default)]
pub struct PerfLayout {
    pub shown: Vec<Part>,
    pub hidden: Vec<Part>,
    pub nanoseconds: bool,
    pub hide_inlined: bool,
    /// Names of events are aligned in this.
    pub name_width: usize,
}

#[derive(Clone, Copy)]
struct Parts(u32);

impl Parts {
    fn of(parts: &[Part]) -> u32 {
        parts.iter().fold(0, |bits, part| bits | 1 << *part as u32)
    }

    fn has(self, part: Part) -> bool {
        self.0 >> part as u32 & 1 == 1
    }
}

pub struct Perf {
    layout: PerfLayout,
    /// For a counter's sample, for another event with a stack, and for the rest.
    parts: [Parts; 3],
    notation: Notation,
    clock: Clock,
}

impl Perf {
    pub fn new(options: &Options, layout: PerfLayout) -> Self {
        use Part::*;
        let usual: [&[Part]; 3] =
            [&[Period, Ip, Sym, Symoff, Dso], &[Trace, Ip, Sym, Symoff, Dso], &[Trace]];
        let parts = usual.map(|own| {
            let usual = Parts::of(own) | Parts::of(&[Comm, Tid, Cpu, Time, Event]);
            Parts((usual | Parts::of(&layout.shown)) & !Parts::of(&layout.hidden))
        });
        let notation = Notation::new(options, options.colour);
        Self { layout, parts, notation, clock: options.clock }
    }

    fn prefix(&self, out: &mut Vec<u8>, event: &Event, parts: Parts) {
        if parts.has(Part::Comm) {
            let width = if parts.has(Part::Ip) && event.stack.is_some() { 0 } else { 16 };
            right_aligned(out, width, |out| escape::name(out, event.comm.as_bytes()));
            out.push(b' ');
        }
        let [pid, tid] = [event.pid.0 as i32, event.tid.0 as i32];
        match (parts.has(Part::Pid), parts.has(Part::Tid)) {
            (true, true) => out.format(format_args!("{pid:5}/{tid:<5} ")),
            (false, false) => {}
            (is_pid, _) => {
                right_aligned(out, 5, |out| out.number(if is_pid { pid } else { tid }));
                out.push(b' ');
            }
        }
        if parts.has(Part::Cpu) && event.cpu != NO_CPU {
            out.text(["[00", "[0", "["][event.cpu.clamp(1, 100).ilog10() as usize]);
            out.number(event.cpu);
            out.text("] ");
        }
        if parts.has(Part::Time) {
            match self.clock.shown(event.time) {
                time if self.layout.nanoseconds => out.fixed(time, 9, 15),
                time => out.fixed(time / 1000, 6, 12),
            }
            out.text(": ");
        }
        if parts.has(Part::Period) {
            right_aligned(out, 10, |out| out.number(event.probe().map_or(1, |probe| probe.period)));
            out.push(b' ');
        }
        if parts.has(Part::Event) {
            right_aligned(out, self.layout.name_width.min(100), |out| {
                escape::name(out, event.name().as_bytes());
                if matches!(event.kind, Kind::Return(_)) && !out.ends_with(b"__return") {
                    out.text("__return");
                }
            });
            out.text(": ");
        }
    }

    fn trace(&self, out: &mut Vec<u8>, event: &Event) {
        match (&event.kind, event.probe()) {
            (_, Some(probe)) if probe.class == ProbeClass::Sample => {}
            (_, Some(probe)) => match &probe.printed {
                Some(printed) => escape::name(out, printed.trim_ascii_end()),
                None => {
                    for (index, field) in probe.args.iter().enumerate() {
                        if index > 0 {
                            out.push(b' ');
                        }
                        self.notation.fields(out, std::slice::from_ref(field), "=");
                    }
                }
            },
            (Kind::Syscall(call) | Kind::Operation(call), _) => {
                out.push(b'(');
                self.notation.fields(out, &call.args, "=");
                out.text(") = ");
                self.notation.outcome(out, &call.outcome);
            }
            (Kind::Request(request), _) => self.notation.request(out, request),
            (Kind::Signal { name, info }, _) => self.notation.signal(out, name, info),
            (Kind::Exit(ending), _) => self.notation.ending(out, ending),
            _ => {}
        }
    }
}

impl Formatter for Perf {
    fn event(&mut self, out: &mut Vec<u8>, event: &Event) {
        let probe = event.probe();
        let is_sample = probe.is_some_and(|probe| probe.class == ProbeClass::Sample);
        let parts = self.parts[if is_sample { 0 } else { 1 + usize::from(event.stack.is_none()) }];
        match event.kind {
            Kind::Unfinished(_) => return,
            Kind::Lost(count) => {
                return out.format(format_args!("PERF_RECORD_LOST lost {count}\n"));
            }
            _ => self.prefix(out, event, parts),
        }
        if parts.has(Part::Trace) {
            self.trace(out, event);
        }
        if parts.has(Part::Addr) {
            let field = event.args().iter().find(|field| is_sample && field.name == "address");
            address(
                out,
                if let Some(Value::Address(at)) = field.map(|found| &found.value) {
                    *at
                } else {
                    0
                },
            );
        }
        let is_located =
            [Part::Ip, Part::Sym, Part::Dso, Part::Srcline].iter().any(|part| parts.has(*part));
        match (&event.stack, probe) {
            _ if !is_located => {}
            (Some(stack), _) => {
                out.push(b'\n');
                for frame in stack
                    .frames
                    .iter()
                    .filter(|frame| !(frame.place.inlined && self.layout.hide_inlined))
                {
                    let past = u64::from(frame.past);
                    out.push(b'\t');
                    place(
                        out,
                        parts,
                        frame.place.file_offset.0.wrapping_add(past),
                        &frame.place,
                        past,
                    );
                    out.push(b'\n');
                }
            }
            (None, Some(probe)) => {
                out.push(b' ');
                place(
                    out,
                    parts,
                    probe.address.0,
                    probe.place.as_deref().unwrap_or(&Place::default()),
                    0,
                );
            }
            (None, None) => {}
        }
        out.push(b'\n');
    }
}

/// `past` is how far the address lies after the place.
fn place(out: &mut Vec<u8>, parts: Parts, at: u64, place: &Place, past: u64) {
    if parts.has(Part::Ip) {
        address(out, at);
    }
    if parts.has(Part::Sym) {
        out.push(b' ');
        escape::name(out, place.symbol.as_deref().unwrap_or(b"[unknown]"));
        if parts.has(Part::Symoff)
            && let Some(offset) = place.symbol_offset
        {
            out.push(b'+');
            out.hex(offset.wrapping_add(past));
        }
    }
    if place.inlined {
        out.text(" (inlined)");
    } else if parts.has(Part::Dso) {
        out.text(" (");
        escape::name(out, place.origin().unwrap_or(b"[unknown]"));
        out.push(b')');
    }
    if parts.has(Part::Srcline)
        && let Some((file, line)) = place.file_name().zip(place.line)
    {
        out.text("\n  ");
        escape::name(out, file);
        out.format(format_args!(":{line}"));
    }
}

fn address(out: &mut Vec<u8>, mut address: u64) {
    let mut digits = [b' '; 16];
    for digit in digits.iter_mut().rev() {
        *digit = HEX_DIGITS[address as usize & 0xf];
        address >>= 4;
        if address == 0 {
            break;
        }
    }
    out.raw(&digits);
}

fn right_aligned(out: &mut Vec<u8>, width: usize, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    write(out);
    let size = out.len() - start;
    if size < width {
        out.pad_to(start + width);
        out.copy_within(start..start + size, start + width - size);
        out[start..start + width - size].fill(b' ');
    }
}
