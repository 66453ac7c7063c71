//! CSV as RFC 4180 has it, in which no text from the target can become a formula.

use super::notation::Notation;
use super::summary::Summary;
use super::{Append, Formatter, Options, Totals, escape};
use crate::model::{Event, Field, Kind, NO_CPU, Outcome, Return, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Column {
    Time,
    Comm,
    Pid,
    Tid,
    Cpu,
    Type,
    Event,
    Args,
    Ret,
    Errno,
    Duration,
    Ip,
    Sym,
    Stack,
}

const DEFAULT_COLUMNS: [Column; 10] = {
    use Column::*;
    [Time, Comm, Pid, Tid, Type, Event, Args, Ret, Errno, Duration]
};

pub struct Csv {
    notation: Notation,
    columns: Vec<Column>,
    clock: crate::model::Clock,
    needs_header: bool,
    cell: Vec<u8>,
}

impl Csv {
    pub fn new(options: &Options) -> Self {
        let columns = if options.columns.is_empty() {
            DEFAULT_COLUMNS.to_vec()
        } else {
            options.columns.clone()
        };
        let notation = Notation::new(options, false);
        Self {
            notation,
            columns,
            clock: options.clock,
            needs_header: options.show_events,
            cell: Vec::new(),
        }
    }

    fn header(&mut self, out: &mut Vec<u8>) {
        if std::mem::take(&mut self.needs_header) {
            let names: Vec<_> =
                self.columns.iter().map(|column| format!("{column:?}").to_lowercase()).collect();
            out.format(format_args!("{}\n", names.join(",")));
        }
    }

    fn fill(&self, cell: &mut Vec<u8>, column: Column, event: &Event) {
        let innermost = event.stack.as_ref().and_then(|stack| stack.frames.first());
        match (column, &event.kind) {
            (Column::Time, _) => cell.fixed(self.clock.shown(event.time), 9, 0),
            (Column::Type, kind) => cell.text(kind.label()),
            (Column::Args, Kind::Lost(count)) => cell.number(*count),
            // Whichever columns were chosen, a loss must show in one of them.
            (Column::Event | Column::Comm | Column::Sym, Kind::Lost(count)) => {
                cell.format(format_args!("lost {count} events"))
            }
            (_, Kind::Lost(_)) => {}
            (Column::Comm, _) => escape::name(cell, event.comm.as_bytes()),
            (Column::Pid, _) => cell.number(event.pid.0),
            (Column::Tid, _) => cell.number(event.tid.0),
            (Column::Cpu, _) if event.cpu == NO_CPU => {}
            (Column::Cpu, _) => cell.number(event.cpu),
            (Column::Event, _) => escape::name(cell, event.name().as_bytes()),
            (Column::Args, Kind::Exit(ending)) => {
                self.notation.ending(cell, ending);
                *cell = cell[4..cell.len() - 4].to_vec();
            }
            (Column::Args, Kind::Return(returned)) if !returned.after.is_empty() => {
                let after = Field::new("after", Value::Record(returned.after.clone()));
                self.notation.fields(cell, &[event.args(), &[after]].concat(), "=")
            }
            (Column::Args, _) => self.notation.fields(cell, event.args(), "="),
            (Column::Ret | Column::Errno, Kind::Syscall(call)) => match (&call.outcome, column) {
                (Outcome::Returned { number, .. }, Column::Ret) => cell.number(*number),
                (Outcome::Failed(_) | Outcome::Interrupted(_), Column::Ret) => cell.text("-1"),
                (Outcome::Failed(errno) | Outcome::Interrupted(errno), _) => cell.text(&errno.name),
                _ => {}
            },
            (Column::Ret, Kind::Return(returned)) => match (returned.number, &returned.value) {
                (Some(number), _) => cell.number(number),
                (_, None | Some(Value::Unknown(_))) => {}
                (_, Some(value)) => self.notation.value(cell, value),
            },
            (Column::Ret | Column::Errno, _) => {}
            (Column::Duration, _) => {
                event.duration().into_iter().for_each(|duration| cell.fixed(duration, 9, 0))
            }
            (Column::Ip, Kind::Probe(probe) | Kind::Return(Return { call: probe, .. })) => {
                cell.hex(probe.address.0)
            }
            (Column::Ip, _) => innermost.into_iter().for_each(|frame| cell.hex(frame.address.0)),
            (Column::Sym, Kind::Probe(probe) | Kind::Return(Return { call: probe, .. })) => {
                escape::name(cell, probe.function.as_deref().unwrap_or_default().as_bytes())
            }
            (Column::Sym, _) => escape::name(
                cell,
                innermost.and_then(|frame| frame.place.symbol.as_deref()).unwrap_or_default(),
            ),
            (Column::Stack, _) => {
                for (index, frame) in event.stack.iter().flat_map(|stack| &stack.frames).enumerate()
                {
                    cell.extend((index > 0).then_some(b';'));
                    match &frame.place.symbol {
                        Some(symbol) => escape::name(cell, symbol),
                        None if frame.place.language.is_some() => cell.push(b'?'),
                        None => cell.hex(frame.address.0),
                    }
                }
            }
        }
    }
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
pub(super) fn write_cell(out: &mut Vec<u8>, cell: &[u8]) {
    let is_number = cell
        .strip_prefix(b"-")
        .is_some_and(|digits| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit));
    let is_formula =
        matches!(cell.trim_ascii_start().first(), Some(b'=' | b'+' | b'-' | b'@')) && !is_number;
    // Where the decimal mark is a comma, spreadsheets split cells at semicolons.
    let quote = cell.iter().any(|byte| b"\",;".contains(byte)).then_some(b'"');
    out.extend(quote.into_iter().chain(is_formula.then_some(b'\'')));
    for &byte in cell {
        out.extend((byte == b'"').then_some(byte).into_iter().chain([byte]));
    }
    out.extend(quote);
}

impl Formatter for Csv {
    fn event(&mut self, out: &mut Vec<u8>, event: &Event) {
        self.header(out);
        let mut cell = std::mem::take(&mut self.cell);
        for (index, &column) in self.columns.iter().enumerate() {
            cell.clear();
            self.fill(&mut cell, column, event);
            out.extend((index > 0).then_some(b','));
            write_cell(out, &cell);
        }
        self.cell = cell;
        out.push(b'\n');
    }

    fn summary(&mut self, out: &mut Vec<u8>, summary: &Summary) {
        let name = |out: &mut Vec<u8>, bytes: &[u8]| {
            let mut cell = Vec::new();
            escape::name(&mut cell, bytes);
            write_cell(out, &cell);
            out.push(b',');
        };
        let tables = summary.tables();
        let has_functions =
            tables.iter().flat_map(|table| &table.rows).any(|row| row.self_time.is_some());
        out.text("tid,comm,event,calls,errors,total,min,mean,p99,max");
        out.text(if has_functions { ",self\n" } else { "\n" });
        for table in tables {
            for row in &table.rows {
                name(
                    out,
                    table.thread.map(|(tid, _)| tid.to_string()).unwrap_or_default().as_bytes(),
                );
                name(out, table.thread.unwrap_or_default().1.as_bytes());
                name(out, row.name.as_bytes());
                out.format(format_args!("{},{}", row.calls, row.errors));
                for index in 0..5 {
                    out.push(b',');
                    row.times.into_iter().for_each(|times| out.fixed(times[index], 9, 0));
                }
                if has_functions {
                    out.push(b',');
                    row.self_time.into_iter().for_each(|nanos| out.fixed(nanos, 9, 0));
                }
                out.push(b'\n');
            }
        }
    }

    fn end(&mut self, out: &mut Vec<u8>, _: Totals) {
        self.header(out);
    }
}
