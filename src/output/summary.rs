//! Counts and times for each kind of event, in total and per thread.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Append, escape};
use crate::model::{Comm, DURATION_BITS, Durations, Event, Kind, Outcome, Tid};

#[derive(Clone, Copy, Debug)]
pub struct SummaryOptions {
    pub per_thread: bool,
    pub errnos: bool,
}

#[derive(Default)]
struct Tally {
    calls: u64,
    errnos: BTreeMap<String, u64>,
    total: u64,
    /// The part of that which was in no timed event within. None for what has no returns.
    own: Option<u64>,
    shortest: Option<u64>,
    longest: u64,
    /// How many durations were rounded up to each value.
    durations: FxHashMap<u64, u64>,
}

type Tallies = FxHashMap<String, Tally>;

pub struct Summary {
    options: SummaryOptions,
    all: Tallies,
    threads: BTreeMap<Tid, (Comm, Tallies)>,
}

pub struct Table<'a> {
    /// None for the totals.
    pub thread: Option<(Tid, Comm)>,
    pub rows: Vec<Row<'a>>,
}

pub struct Row<'a> {
    pub name: &'a str,
    pub calls: u64,
    pub errors: u64,
    /// In nanoseconds: total, least, mean, 99th percentile and most. None if nothing was timed.
    pub times: Option<[u64; 5]>,
    /// The total without the time of the timed events within. Only functions and spans have one.
    pub self_time: Option<u64>,
    pub errnos: &'a BTreeMap<String, u64>,
}

impl Tally {
    fn add(&mut self, event: &Event, is_counted: bool) {
        self.count(event, is_counted.into());
        if let Some(duration) = event.duration() {
            if let Kind::Return(returned) = &event.kind {
                let own = duration.saturating_sub(returned.time_within);
                self.own = Some(own.saturating_add(self.own.unwrap_or(0)));
            }
            self.time(Durations {
                count: 1,
                total: duration,
                shortest: duration,
                longest: duration,
            });
        }
    }

    fn count(&mut self, event: &Event, calls: u64) {
        self.calls += calls;
        if let Kind::Syscall(call) = &event.kind
            && let Outcome::Failed(errno) | Outcome::Interrupted(errno) = &call.outcome
        {
            *self.errnos.entry(errno.name.to_string()).or_default() += calls;
        }
    }

    fn time(&mut self, Durations { count, total, shortest, longest }: Durations) {
        self.total = self.total.saturating_add(total);
        self.shortest = Some(self.shortest.map_or(shortest, |known| known.min(shortest)));
        self.longest = self.longest.max(longest);
        let dropped = (u64::BITS - longest.leading_zeros()).saturating_sub(DURATION_BITS);
        *self.durations.entry(longest | ((1 << dropped) - 1)).or_default() += count;
    }

    fn times(&self) -> Option<[u64; 5]> {
        let sorted: BTreeMap<_, _> = self.durations.iter().collect();
        let count: u64 = self.durations.values().sum();
        let mut seen = 0;
        let (p99, _) = sorted.into_iter().find(|(_, times)| {
            seen += **times;
            seen * 100 >= count * 99
        })?;
        Some([self.total, self.shortest?, self.total / count, self.longest.min(*p99), self.longest])
    }
}

impl Summary {
    pub fn new(options: SummaryOptions) -> Self {
        Self { options, all: Tallies::default(), threads: BTreeMap::new() }
    }

    pub fn add(&mut self, event: &Event) {
        if event.is_occurrence() || event.duration().is_some() {
            self.tally(event, event.is_occurrence());
        }
    }

    /// For a summary that is given no entries, and so counts calls by their ends.
    pub fn add_timed(&mut self, event: &Event) {
        self.tally(event, true);
    }

    /// For calls like `example`, of whatever thread.
    pub fn add_counted(&mut self, example: &Event, durations: Durations) {
        let tally = self.all.entry(example.name().into()).or_default();
        tally.count(example, durations.count);
        tally.time(durations);
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    fn tally(&mut self, event: &Event, is_counted: bool) {
        let thread = self.options.per_thread.then(|| {
            let (comm, tallies) = self.threads.entry(event.tid).or_default();
            *comm = event.comm;
            tallies
        });
        for tallies in thread.into_iter().chain([&mut self.all]) {
            match tallies.get_mut(event.name()) {
                Some(tally) => tally.add(event, is_counted),
                None => tallies.entry(event.name().into()).or_default().add(event, is_counted),
            }
        }
    }

    /// Each thread's, then the totals; in each, the most time first.
    pub fn tables(&self) -> Vec<Table<'_>> {
        let threads =
            self.threads.iter().map(|(tid, (comm, tallies))| (Some((*tid, *comm)), tallies));
        threads
            .chain([(None, &self.all)])
            .map(|(thread, tallies)| Table { thread, rows: rows(tallies) })
            .collect()
    }

    pub fn write_tables(&self, out: &mut Vec<u8>) {
        for table in self.tables() {
            out.push(b'\n');
            match table.thread {
                Some((tid, comm)) => {
                    escape::name(out, comm.as_bytes());
                    out.format(format_args!("/{tid}:\n"));
                }
                None if self.options.per_thread => out.text("all threads:\n"),
                None => {}
            }
            self.write_table(out, &table.rows);
        }
    }

    fn write_table(&self, out: &mut Vec<u8>, rows: &[Row<'_>]) {
        const TIME_WIDTH: usize = 12;
        let width = rows.iter().map(|row| row.name.len()).max().unwrap_or(0).max(16);
        let counts = |out: &mut Vec<u8>,
                      name: &str,
                      calls: &dyn std::fmt::Display,
                      errors: &dyn std::fmt::Display| {
            let start = out.len();
            escape::name(out, name.as_bytes());
            out.pad_to(start + width);
            out.format(format_args!(" {calls:>9} {errors:>9}"));
        };
        let time = |out: &mut Vec<u8>, nanos: u64| {
            out.push(b' ');
            out.fixed(nanos / 100, 4, TIME_WIDTH);
        };
        counts(out, "event", &"calls", &"errors");
        let has_functions = rows.iter().any(|row| row.self_time.is_some());
        ["total ms", "self ms", "min ms", "mean ms", "p99 ms", "max ms"]
            .iter()
            .filter(|title| has_functions || **title != "self ms")
            .for_each(|title| out.format(format_args!(" {title:>TIME_WIDTH$}")));
        out.push(b'\n');
        for row in rows {
            counts(out, row.name, &row.calls, &row.errors);
            if let Some([total, rest @ ..]) = row.times {
                let own = has_functions.then(|| row.self_time.unwrap_or(total));
                [total].into_iter().chain(own).chain(rest).for_each(|nanos| time(out, nanos));
            }
            out.push(b'\n');
            for (name, count) in row.errnos.iter().filter(|_| self.options.errnos) {
                counts(out, &format!("  {name}"), &"", count);
                out.push(b'\n');
            }
        }
        counts(
            out,
            "total",
            &rows.iter().map(|row| row.calls).sum::<u64>(),
            &rows.iter().map(|row| row.errors).sum::<u64>(),
        );
        time(out, rows.iter().filter_map(|row| Some(row.times?[0])).fold(0, u64::saturating_add));
        if has_functions {
            let own = |row: &Row<'_>| Some(row.self_time.unwrap_or(row.times?[0]));
            time(out, rows.iter().filter_map(own).fold(0, u64::saturating_add));
        }
        out.push(b'\n');
    }
}

fn rows(tallies: &Tallies) -> Vec<Row<'_>> {
    let mut rows: Vec<_> = tallies
        .iter()
        .map(|(name, tally)| Row {
            name,
            calls: tally.calls,
            errors: tally.errnos.values().sum(),
            times: tally.times(),
            self_time: tally.own,
            errnos: &tally.errnos,
        })
        .collect();
    rows.sort_by_key(|row| (std::cmp::Reverse((row.times, row.calls)), row.name));
    rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Syscall;

    #[test]
    fn the_figures_are_those_of_the_durations() {
        let mut summary = Summary::new(SummaryOptions { per_thread: false, errnos: false });
        for micros in 1..=1000 {
            let (outcome, duration) = (Outcome::Pending, Some(micros * 1000));
            let call = Syscall {
                name: "read".into(),
                args: Vec::new(),
                inputs: 0,
                outcome,
                duration,
                announced: false,
                notes: Default::default(),
            };
            summary.add(&Event::new(Kind::Syscall(call)));
        }
        let [total, least, mean, p99, most] = summary.tables()[0].rows[0].times.unwrap();
        assert_eq!([total, least, mean, most], [500_500_000, 1000, 500_500, 1_000_000]);
        assert!((990_000..=999_900).contains(&p99), "{p99}");
    }
}
