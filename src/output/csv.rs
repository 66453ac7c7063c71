//! CSV as RFC 4180 has it, in which no text from the target can become a formula.

use super::notation::Notation;
use super::{Answer, Append, Cell, Formatter, Options, Table, escape};
use crate::model::{Event, Field, Kind, NO_CPU, Outcome, Stack, Value};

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
        Self { notation, columns, clock: options.clock, needs_header: true, cell: Vec::new() }
    }

    fn header(&mut self, out: &mut Vec<u8>) {
        if std::mem::take(&mut self.needs_header) {
            write_row(out, self.columns.iter().map(|column| format!("{column:?}").to_lowercase()));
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
            (Column::Args, Kind::Request(request)) => {
                self.notation.fields(cell, &request.fields(), "=")
            }
            (Column::Ret, Kind::Request(request)) => {
                escape::name(cell, request.status().unwrap_or_default().as_bytes())
            }
            (Column::Args, _) => self.notation.fields(cell, event.args(), "="),
            (Column::Ret | Column::Errno, Kind::Syscall(call) | Kind::Operation(call)) => {
                match (&call.outcome, column) {
                    (Outcome::Returned { number, .. }, Column::Ret) => cell.number(*number),
                    (Outcome::Failed(_) | Outcome::Interrupted(_), Column::Ret) => cell.text("-1"),
                    (Outcome::Failed(errno) | Outcome::Interrupted(errno), _) => {
                        cell.text(&errno.name)
                    }
                    _ => {}
                }
            }
            (Column::Ret, Kind::Return(returned)) => match (returned.number, &returned.value) {
                (Some(number), _) => cell.number(number),
                (_, None | Some(Value::Unknown(_))) => {}
                (_, Some(value)) => self.notation.value(cell, value),
            },
            (Column::Ret | Column::Errno, _) => {}
            (Column::Duration, _) => {
                if let Some(duration) = event.duration() {
                    cell.fixed(duration, 9, 0);
                }
            }
            (Column::Ip, _) => {
                let probed = event.probe().map(|probe| probe.address);
                if let Some(address) = probed.or(innermost.map(|frame| frame.address)) {
                    cell.hex(address.0);
                }
            }
            (Column::Sym, Kind::Probe(_) | Kind::Return(_)) => {
                let function = event.probe().and_then(|probe| probe.function.as_deref());
                escape::name(cell, function.unwrap_or_default().as_bytes())
            }
            (Column::Sym, _) => escape::name(
                cell,
                innermost.and_then(|frame| frame.place.symbol.as_deref()).unwrap_or_default(),
            ),
            (Column::Stack, _) => {
                if let Some(stack) = &event.stack {
                    frames(cell, stack);
                }
            }
        }
    }
}

fn frames(cell: &mut Vec<u8>, stack: &Stack) {
    for (index, frame) in stack.frames.iter().enumerate() {
        cell.extend((index > 0).then_some(b';'));
        match &frame.place.symbol {
            Some(symbol) => escape::name(cell, symbol),
            None if frame.place.language.is_some() => cell.push(b'?'),
            None => cell.hex(frame.address.0),
        }
    }
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn write_cell(out: &mut Vec<u8>, cell: &[u8]) {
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

    fn finish(&mut self, out: &mut Vec<u8>) {
        self.header(out);
    }
}

/// The answers of one run, under one header.
pub struct Sheet {
    notation: Notation,
    has_header: bool,
    /// Each key that a gathered row has, in the order in which they came.
    keys: Vec<String>,
    gathered: Vec<Vec<Vec<u8>>>,
}

impl Sheet {
    pub fn new(options: &Options) -> Self {
        let notation = Notation::new(options, false);
        Self { notation, has_header: false, keys: Vec::new(), gathered: Vec::new() }
    }

    pub fn write_table(&mut self, out: &mut Vec<u8>, table: &Table<'_>) {
        if !std::mem::replace(&mut self.has_header, true) {
            write_row(out, &table.titles);
        }
        for row in &table.rows {
            write_row(out, row.iter().map(|cell| self.text(cell)));
        }
    }

    /// Rows of several types share the sheet, so its columns are known only at the end.
    pub fn gather(&mut self, answer: &dyn Answer) {
        if self.keys.is_empty() {
            self.keys.push("type".into());
        }
        answer.rows(&mut |row| {
            let mut texts = Vec::new();
            for (key, cell) in &row.0 {
                let column =
                    self.keys.iter().position(|known| known == key).unwrap_or(self.keys.len());
                if column == self.keys.len() {
                    self.keys.push(key.to_string());
                }
                texts.resize(self.keys.len(), Vec::new());
                texts[column] = self.text(cell);
            }
            self.gathered.push(texts);
        });
    }

    pub fn write_gathered(&mut self, out: &mut Vec<u8>) {
        if !self.keys.is_empty() {
            write_row(out, &self.keys);
        }
        for mut row in self.gathered.drain(..) {
            row.resize(self.keys.len(), Vec::new());
            write_row(out, row);
        }
    }

    fn text(&self, cell: &Cell<'_>) -> Vec<u8> {
        let mut out = Vec::new();
        match cell {
            Cell::Null => {}
            Cell::Flag(flag) => out.format(format_args!("{flag}")),
            Cell::Number(number) => out.number(*number),
            Cell::Time(nanos) => out.fixed(*nanos, 9, 0),
            Cell::Text(bytes) => escape::name(&mut out, bytes),
            Cell::Value(value) => self.notation.value(&mut out, value),
            Cell::Fields(fields) => self.notation.fields(&mut out, fields, "="),
            Cell::Stack(stack) => frames(&mut out, stack),
            Cell::List(items) => {
                out = items.iter().map(|item| self.text(item)).collect::<Vec<_>>().join(&b';')
            }
            Cell::Object(members) => {
                let member =
                    |(key, cell): &(&str, _)| [key.as_bytes(), b"=", &self.text(cell)].concat();
                out = members.0.iter().map(member).collect::<Vec<_>>().join(&b' ');
            }
        }
        out
    }
}

fn write_row(out: &mut Vec<u8>, cells: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    for (index, cell) in cells.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_cell(out, cell.as_ref());
    }
    out.push(b'\n');
}
