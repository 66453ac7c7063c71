//! The rows of a breakdown as a table, as JSON and as CSV.

use std::cmp::Reverse;

use super::{Breakdown, Group, SummaryKey};
use crate::model::{Timestamp, Value};
use crate::output::json::{self, array, object};
use crate::output::summary::Row;
use crate::output::{Append, Format, csv, escape};

const REST: &str = "(all other keys)";
const STACK_INDENT: usize = 8;

type Rows<'a> = [(Row<'a>, &'a Group)];

impl Breakdown {
    pub(super) fn write(&mut self, out: &mut Vec<u8>, end: Option<Timestamp>) {
        let needs_header = !std::mem::replace(&mut self.has_header, true);
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|(identity, _)| *identity);
        let rows = groups.into_iter().map(|(_, group)| (group.figures.tables().pop(), group));
        let mut rows: Vec<_> =
            rows.filter_map(|(table, group)| Some((table?.rows.pop()?, group))).collect();
        rows.sort_by_key(|(row, _)| Reverse((row.times, row.calls)));
        let end = end.map(|end| self.clock.shown(end));
        match self.format {
            Format::Json => rows.iter().for_each(|(row, group)| self.json(out, row, group, end)),
            Format::Csv => self.csv(out, &rows, end, needs_header),
            _ => self.table(out, &rows),
        }
    }

    /// The text of a group's value for one key. A stack has none.
    fn cell(&self, group: &Group, index: usize) -> Vec<u8> {
        let (mut cell, key) = (Vec::new(), &self.options.keys[index]);
        match group.values.as_ref().map(|values| &values[index]) {
            None => cell.text(if index == 0 { REST } else { "" }),
            Some(None) => cell.text(if *key == SummaryKey::Stack { "" } else { "-" }),
            Some(Some(Value::Bytes(text)))
                if !text.truncated && !matches!(key, SummaryKey::Argument(_)) =>
            {
                escape::name(&mut cell, &text.data)
            }
            Some(Some(value)) => self.notation.value(&mut cell, value),
        }
        cell
    }

    fn table(&self, out: &mut Vec<u8>, rows: &Rows<'_>) {
        let width = rows.iter().map(|(row, _)| row.name.len()).max().unwrap_or(0).max(12);
        let line = |out: &mut Vec<u8>, name: &str, figures: &[String], keys: &[u8]| {
            let start = out.len();
            escape::name(out, name.as_bytes());
            out.pad_to(start + width);
            for (figure, width) in figures.iter().zip([8, 7, 11, 11, 10, 10, 10, 11]) {
                out.format(format_args!(" {figure:>width$}"));
            }
            out.text("  ");
            out.extend_from_slice(keys);
            out.truncate(out.trim_ascii_end().len());
            out.push(b'\n');
        };
        let millis = |nanos: u64| format!("{}.{:04}", nanos / 1_000_000, nanos % 1_000_000 / 100);
        let titles = ["calls", "errors", "bytes", "total ms", "mean ms", "p99 ms", "max ms"];
        let names: Vec<_> = self.options.keys.iter().map(SummaryKey::name).collect();
        out.push(b'\n');
        let has_functions = rows.iter().any(|(row, _)| row.self_time.is_some());
        let titles = titles.into_iter().chain(has_functions.then_some("self ms")).map(String::from);
        line(out, "event", &titles.collect::<Vec<_>>(), names.join("  ").as_bytes());
        let mut sums = [0_u64; 4];
        for (row, group) in rows {
            let mut figures = vec![row.calls.to_string(), row.errors.to_string()];
            figures.push(group.bytes.map(|bytes| bytes.to_string()).unwrap_or_default());
            let time = |at: usize| row.times.map(|times| millis(times[at])).unwrap_or_default();
            figures.extend([0, 2, 3, 4].map(time));
            figures.extend(has_functions.then(|| row.self_time.map_or_else(|| time(0), millis)));
            let cells: Vec<_> = (0..names.len()).map(|index| self.cell(group, index)).collect();
            line(out, row.name, &figures, &cells.join(&b"  "[..]));
            for (name, count) in row.errnos.iter().filter(|_| self.summary.errnos) {
                line(out, &format!("  {name}"), &[String::new(), count.to_string()], b"");
            }
            group.stack.iter().for_each(|stack| self.text.stack(out, stack, STACK_INDENT));
            if self.options.has_histograms {
                group.histogram.draw(out);
            }
            let total = row.times.map_or(0, |times| times[0]);
            let own = [row.calls, row.errors, group.bytes.unwrap_or(0), total];
            sums = std::array::from_fn(|at| sums[at].saturating_add(own[at]));
        }
        let [calls, errors, bytes, _] = sums.map(|sum| sum.to_string());
        line(out, "total", &[calls, errors, bytes, millis(sums[3])], b"");
        if self.lost > 0 {
            self.notation.loss(out, self.lost);
            out.push(b'\n');
        }
    }

    fn json(&self, out: &mut Vec<u8>, row: &Row<'_>, group: &Group, end: Option<u64>) {
        object(out, |outer| {
            json::summary_row(outer, None, row);
            outer.optional("bytes", group.bytes, Append::number);
            if !self.options.keys.is_empty() {
                outer.optional("key", group.values.as_ref(), |out, values| {
                    object(out, |object| {
                        for (key, value) in self.options.keys.iter().zip(values) {
                            match group.stack.as_ref().filter(|_| *key == SummaryKey::Stack) {
                                Some(stack) => json::stack(object, stack),
                                None => object.optional(key.name(), value.as_ref(), json::value),
                            }
                        }
                    })
                });
            }
            if self.options.has_histograms {
                array(outer.key("histogram"), group.histogram.buckets(), |out, bucket| {
                    object(out, |object| {
                        let keys = ["from_ns", "to_ns", "count"].into_iter();
                        keys.zip(bucket).for_each(|(key, number)| object.key(key).number(number))
                    })
                });
            }
            end.into_iter().for_each(|end| outer.key("interval_end_ns").number(end));
        });
        out.push(b'\n');
    }

    fn csv(&self, out: &mut Vec<u8>, rows: &Rows<'_>, end: Option<u64>, needs_header: bool) {
        let keys = &self.options.keys;
        if needs_header {
            out.text("event,calls,errors,total,min,mean,p99,max,bytes,interval_end");
            keys.iter().for_each(|key| out.format(format_args!(",{}", key.name())));
            out.push(b'\n');
        }
        for (row, group) in rows {
            let mut name = Vec::new();
            escape::name(&mut name, row.name.as_bytes());
            csv::write_cell(out, &name);
            out.format(format_args!(",{},{},", row.calls, row.errors));
            for index in 0..5 {
                row.times.into_iter().for_each(|times| out.fixed(times[index], 9, 0));
                out.push(b',');
            }
            group.bytes.into_iter().for_each(|bytes| out.number(bytes));
            out.push(b',');
            end.into_iter().for_each(|end| out.fixed(end, 9, 0));
            for (index, key) in keys.iter().enumerate() {
                let mut cell = self.cell(group, index);
                cell.truncate(if cell == b"-" { 0 } else { cell.len() });
                let stack = group.stack.iter().filter(|_| *key == SummaryKey::Stack);
                for (depth, frame) in stack.flat_map(|stack| &stack.frames).enumerate() {
                    cell.extend((depth > 0).then_some(b';'));
                    escape::name(&mut cell, frame.place.symbol.as_deref().unwrap_or(b"?"));
                }
                out.push(b',');
                csv::write_cell(out, &cell);
            }
            out.push(b'\n');
        }
    }
}
