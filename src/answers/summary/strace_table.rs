//! The summary as strace lays it out, with `-S` and `-U`.

use std::cmp::Reverse;

use super::tally::{Spread, Tally};
use super::{Group, Section};
use crate::model::Personality;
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

impl TableOptions {
    fn number(&self, tally: &Tally, column: TableColumn) -> u64 {
        let time = if self.is_wall_clock { &tally.wall } else { &tally.system };
        let of = |spread: &Spread, statistic| match statistic {
            Statistic::Total => spread.total,
            Statistic::Least => spread.shortest.unwrap_or(0),
            Statistic::Most => spread.longest,
            Statistic::Mean => spread.total / tally.calls.max(1),
        };
        match column {
            TableColumn::Percent => time.total,
            TableColumn::Time(statistic) => of(time, statistic),
            TableColumn::WallTime(statistic) => of(&tally.wall, statistic),
            TableColumn::Calls => tally.calls,
            TableColumn::Errors => tally.errors,
            TableColumn::Name => 0,
        }
    }

    fn cell(&self, name: &str, tally: &Tally, column: TableColumn, total: &Tally) -> String {
        let number = self.number(tally, column);
        match column {
            TableColumn::Percent if std::ptr::eq(tally, total) => "100.00".into(),
            TableColumn::Percent => {
                format!("{:.2}", 100.0 * number as f64 / self.number(total, column).max(1) as f64)
            }
            TableColumn::Time(Statistic::Mean) | TableColumn::WallTime(Statistic::Mean) => {
                (number / 1000).to_string()
            }
            TableColumn::Time(_) | TableColumn::WallTime(_) => {
                format!("{:.6}", number as f64 / 1e9)
            }
            TableColumn::Errors if number == 0 => String::new(),
            TableColumn::Calls | TableColumn::Errors => number.to_string(),
            TableColumn::Name => name.into(),
        }
    }

    pub(super) fn write(&self, out: &mut Vec<u8>, tables: Vec<(Section, Vec<&Group>)>) {
        for (section, mut rows) in tables {
            if let Section::Personality(personality) = section
                && personality != Personality::Native
            {
                out.format(format_args!(
                    "System call usage summary for {} mode:\n",
                    personality.name()
                ));
            }
            tiny_sort::stable::sort_by_key(&mut rows, |row| row.number);
            match self.sorted_by {
                Some(TableColumn::Name) => {
                    tiny_sort::stable::sort_by_key(&mut rows, |row| &row.name)
                }
                Some(column) => tiny_sort::stable::sort_by_key(&mut rows, |row| {
                    Reverse(self.number(&row.tally, column))
                }),
                None => {}
            }
            self.write_rows(out, &rows);
        }
    }

    fn write_rows(&self, out: &mut Vec<u8>, rows: &[&Group]) {
        let total = Tally::sum(rows.iter().map(|row| &row.tally));
        let row_cell = |row: &Group, column| self.cell(&row.name, &row.tally, column, &total);
        let total_cell = |column| self.cell("total", &total, column, &total);
        let width = |&column: &TableColumn| {
            let cells = rows.iter().map(|row| row_cell(row, column)).chain([total_cell(column)]);
            (column, cells.map(|cell| cell.len()).fold(column.heading().1, usize::max))
        };
        let columns: Vec<_> = self.columns.iter().map(width).collect();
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
        rows.iter().for_each(|row| line(&|column, _| row_cell(row, column)));
        line(&|_, width| "-".repeat(width));
        line(&|column, _| total_cell(column));
    }
}
