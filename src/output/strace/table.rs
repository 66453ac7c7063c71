//! The summary as strace lays it out, with `-S` and `-U`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Personality;
use crate::model::{Event, Kind, Outcome};
use crate::output::Append;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableColumn {
    Percent,
    Time(Statistic),
    WallTime(Statistic),
    Calls,
    Errors,
    Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Total,
    Least,
    Most,
    Mean,
}

/// Each column's title and least width, and the names that options know it by.
#[rustfmt::skip]
const COLUMNS: [(TableColumn, &str, usize, &[&str]); 12] = {
    use {Statistic::*, TableColumn::*};
    [
        (Percent, "% time", 6, &["time", "time-percent"]),
        (Time(Total), "seconds", 11, &["total-time", "time-total"]),
        (Time(Least), "shortest", 8, &["min-time", "shortest", "time-min"]),
        (Time(Most), "longest", 8, &["max-time", "longest", "time-max"]),
        (Time(Mean), "usecs/call", 11, &["avg-time", "time-avg"]),
        (WallTime(Total), "wall-total", 11, &["wall-total", "total-wall"]),
        (WallTime(Least), "wall-min", 8, &["wall-min", "min-wall"]),
        (WallTime(Most), "wall-max", 8, &["wall-max", "max-wall"]),
        (WallTime(Mean), "wall-avg", 11, &["wall-avg", "avg-wall"]),
        (Calls, "calls", 9, &["calls", "count"]),
        (Errors, "errors", 9, &["errors", "error"]),
        (Name, "syscall", 16, &["name", "syscall", "syscall-name"]),
    ]
};

impl TableColumn {
    pub const USUAL: [Self; 6] = [
        Self::Percent,
        Self::Time(Statistic::Total),
        Self::Time(Statistic::Mean),
        Self::Calls,
        Self::Errors,
        Self::Name,
    ];

    pub fn names() -> impl Iterator<Item = &'static str> {
        COLUMNS.iter().map(|(.., names)| names[0])
    }

    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_ascii_lowercase().replace('_', "-");
        COLUMNS.iter().find(|(.., names)| names.contains(&name.as_str())).map(|found| found.0)
    }

    fn heading(self) -> (&'static str, usize) {
        COLUMNS.iter().find(|found| found.0 == self).map_or(("", 0), |found| (found.1, found.2))
    }
}

#[derive(Clone, Debug)]
pub struct TableOptions {
    pub columns: Vec<TableColumn>,
    /// Without it, calls are in the order of their numbers.
    pub sorted_by: Option<TableColumn>,
    /// Otherwise the time is what the kernel spent on the CPU.
    pub is_wall_clock: bool,
    /// Taken off each call's time, in nanoseconds.
    pub overhead: u64,
}

#[derive(Clone, Copy, Default)]
struct Times {
    total: u64,
    least: Option<u64>,
    most: u64,
}

impl Times {
    fn add(&mut self, other: Self) {
        self.total = self.total.saturating_add(other.total);
        self.least = self.least.into_iter().chain(other.least).min();
        self.most = self.most.max(other.most);
    }
}

#[derive(Clone, Default)]
struct Row {
    name: String,
    calls: u64,
    errors: u64,
    times: Times,
    wall_times: Times,
}

impl Row {
    fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.times.add(other.times);
        self.wall_times.add(other.wall_times);
    }

    fn number(&self, column: TableColumn) -> u64 {
        let of = |times: Times, statistic| match statistic {
            Statistic::Total => times.total,
            Statistic::Least => times.least.unwrap_or(0),
            Statistic::Most => times.most,
            Statistic::Mean => times.total / self.calls.max(1),
        };
        match column {
            TableColumn::Percent => self.times.total,
            TableColumn::Time(statistic) => of(self.times, statistic),
            TableColumn::WallTime(statistic) => of(self.wall_times, statistic),
            TableColumn::Calls => self.calls,
            TableColumn::Errors => self.errors,
            TableColumn::Name => 0,
        }
    }

    fn cell(&self, column: TableColumn, total: &Self) -> String {
        let number = self.number(column);
        match column {
            TableColumn::Percent if std::ptr::eq(self, total) => "100.00".into(),
            TableColumn::Percent => {
                format!("{:.2}", 100.0 * number as f64 / total.times.total.max(1) as f64)
            }
            TableColumn::Time(Statistic::Mean) | TableColumn::WallTime(Statistic::Mean) => {
                (number / 1000).to_string()
            }
            TableColumn::Time(_) | TableColumn::WallTime(_) => {
                format!("{:.6}", number as f64 / 1e9)
            }
            TableColumn::Errors if number == 0 => String::new(),
            TableColumn::Calls | TableColumn::Errors => number.to_string(),
            TableColumn::Name => self.name.clone(),
        }
    }
}

pub struct Table {
    options: TableOptions,
    rows: BTreeMap<Personality, BTreeMap<u32, Row>>,
}

impl Table {
    pub fn new(options: TableOptions) -> Self {
        Self { options, rows: BTreeMap::new() }
    }

    /// Only a call that has returned counts.
    pub fn add(&mut self, event: &Event) {
        let Kind::Syscall(call) = &event.kind else { return };
        let errors = match call.outcome {
            Outcome::Returned { .. } => 0,
            Outcome::Failed(_) | Outcome::Interrupted(_) => 1,
            Outcome::NeverReturned | Outcome::Pending => return,
        };
        let times = |nanos: Option<u64>| {
            let least = nanos.map(|nanos| nanos.saturating_sub(self.options.overhead));
            Times { total: least.unwrap_or(0), least, most: least.unwrap_or(0) }
        };
        let system_time = call.notes.asked.as_ref().and_then(|asked| asked.system_time);
        let own = if self.options.is_wall_clock { call.duration } else { system_time };
        let (times, wall_times) = (times(own), times(call.duration));
        let rows = self.rows.entry(Personality::of(&call.notes)).or_default();
        let named = || Row { name: call.name.to_string(), ..Row::default() };
        let row = rows.entry(call.notes.number).or_insert_with(named);
        row.add(&Row { name: String::new(), calls: 1, errors, times, wall_times });
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        for (personality, rows) in &self.rows {
            if *personality != Personality::Native {
                out.format(format_args!(
                    "System call usage summary for {} mode:\n",
                    personality.name()
                ));
            }
            let mut rows: Vec<_> = rows.values().collect();
            match self.options.sorted_by {
                Some(TableColumn::Name) => rows.sort_by_key(|row| &row.name),
                Some(column) => rows.sort_by_key(|row| Reverse(row.number(column))),
                None => {}
            }
            self.write_rows(out, &rows);
        }
    }

    fn write_rows(&self, out: &mut Vec<u8>, rows: &[&Row]) {
        let mut total = Row { name: "total".into(), ..Row::default() };
        rows.iter().for_each(|row| total.add(row));
        let width = |&column: &TableColumn| {
            let cells = rows.iter().copied().chain([&total]).map(|row| row.cell(column, &total));
            (column, cells.map(|cell| cell.len()).fold(column.heading().1, usize::max))
        };
        let columns: Vec<_> = self.options.columns.iter().map(width).collect();
        let mut line = |cell: &dyn Fn(TableColumn, usize) -> String| {
            let aligned = |(index, &(column, width)): (usize, &(TableColumn, usize))| match column {
                TableColumn::Name if index + 1 == columns.len() => cell(column, width),
                TableColumn::Name => format!("{:width$}", cell(column, width)),
                _ => format!("{:>width$}", cell(column, width)),
            };
            out.text(&columns.iter().enumerate().map(aligned).collect::<Vec<_>>().join(" "));
            out.push(b'\n');
        };
        line(&|column, _| column.heading().0.into());
        line(&|_, width| "-".repeat(width));
        rows.iter().for_each(|row| line(&|column, _| row.cell(column, &total)));
        line(&|_, width| "-".repeat(width));
        line(&|column, _| total.cell(column, &total));
    }
}
