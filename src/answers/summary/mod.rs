//! The one engine of every summary: events fall into groups, and each group has a tally. The plain
//! table, the one by keys, strace's and that of a report differ only in their groups and their layout.

mod keys;
mod rows;
mod strace_table;
mod tally;
mod text;

use std::cmp::Reverse;

use anyhow::Result;
pub use keys::SummaryKey;
use rustc_hash::FxHashMap;
pub use strace_table::{TableColumn, TableOptions};
use tally::Tally;

use super::Observer;
use crate::model::{
    Clock, Comm, Event, Kind, Outcome, Personality, Stack, Tid, Timestamp, Value, Wants,
};
use crate::output::{self, Format, Notation, Output};
use crate::system::System;

/// Past this many rows, each event's other keys share one.
const MOST_KEYS: usize = 10_000;
/// A call that was left by a jump never returns, so no more are remembered of one thread.
const MOST_OPEN_CALLS: usize = 4096;

#[derive(Clone, Default)]
pub struct Options {
    pub per_thread: bool,
    pub errnos: bool,
    pub keys: Vec<SummaryKey>,
    pub has_histograms: bool,
    /// In nanoseconds.
    pub interval: Option<u64>,
    /// For strace's layout.
    pub table: Option<TableOptions>,
}

impl Options {
    /// Such a summary has columns for bytes and for its keys.
    pub fn is_breakdown(&self) -> bool {
        !self.keys.is_empty() || self.has_histograms || self.interval.is_some()
    }

    pub fn wants(&self) -> Wants {
        let mut wants = Wants::EVENTS | Wants::EACH_SAMPLE | Wants::SAMPLE_STACKS;
        wants.set(Wants::EACH_CALL, self.per_thread || self.is_breakdown() || self.table.is_some());
        wants.set(Wants::ARGUMENTS, !self.keys.is_empty());
        wants
            .set(Wants::SYSTEM_TIME, self.table.as_ref().is_some_and(|table| !table.is_wall_clock));
        wants
    }
}

/// The groups of one section make one table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Section {
    Thread(Tid),
    All,
    Personality(Personality),
}

/// One row.
struct Group {
    section: Section,
    name: String,
    /// Of the system call.
    number: u32,
    /// One for each key. None for the row that stands for all keys past the limit.
    values: Option<Vec<Option<Value>>>,
    stack: Option<Stack>,
    /// It stands for the rows past `--top`.
    is_rest: bool,
    tally: Tally,
}

impl Group {
    fn rank(&self) -> impl Ord + use<> {
        (self.section, self.is_rest, Reverse((self.tally.wall.figures(), self.tally.calls)))
    }
}

#[derive(Default)]
pub struct Summary {
    options: Options,
    clock: Clock,
    notation: Notation,
    /// By all that tells them apart, which starts with the name.
    groups: FxHashMap<Vec<u8>, Group>,
    /// That of the event in hand. It is kept so that no event allocates.
    identity: Vec<u8>,
    thread_names: FxHashMap<Tid, Comm>,
    /// The depth, the event and the stack of each thread's probe entries, for their returns, which have none.
    entries: FxHashMap<Tid, Vec<(usize, usize, Option<Stack>)>>,
    /// When the first interval began, and when the present one did.
    began: Option<(Timestamp, Timestamp)>,
    /// When the interval that is being written ended.
    ended: Option<Timestamp>,
    lost: u64,
    is_cut_to_screen: bool,
    /// The arguments that no event has had so far.
    unmet: Vec<SummaryKey>,
}

impl Summary {
    pub fn new(options: Options, layout: &output::Options) -> Self {
        let unmet = options
            .keys
            .iter()
            .filter(|key| matches!(key, SummaryKey::Argument(_)))
            .cloned()
            .collect();
        Self {
            options,
            clock: layout.clock,
            notation: Notation::new(layout, false),
            unmet,
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// A probe's return adds its time to a call that its entry has counted.
    pub fn add(&mut self, event: &Event, is_counted: bool) {
        if self.options.table.is_some() {
            // strace counts only a call that has returned.
            if let Some(call) = event
                .call()
                .filter(|it| !matches!(it.outcome, Outcome::NeverReturned | Outcome::Pending))
            {
                self.add_to(Section::Personality(call.notes.personality()), event, true);
            }
            return;
        }
        if self.options.per_thread {
            self.thread_names.insert(event.tid, event.comm);
            self.add_to(Section::Thread(event.tid), event, is_counted);
        }
        self.add_to(Section::All, event, is_counted);
    }

    fn add_to(&mut self, section: Section, event: &Event, is_counted: bool) {
        let has_stacks = self.options.keys.contains(&SummaryKey::Stack);
        let at_entry = if has_stacks { self.stack_at_entry(event) } else { None };
        let mut stack = if has_stacks { at_entry.as_ref().or(event.stack.as_ref()) } else { None };
        self.unmet.retain(|key| key.value(event).is_none());
        let mut values = Some(Vec::from_iter(self.options.keys.iter().map(|key| key.value(event))));
        let identity = &mut self.identity;
        let mut name = match event.request() {
            Some(request) if self.options.keys.contains(&SummaryKey::Request) => {
                request.protocol().label()
            }
            _ => event.name(),
        };
        name.as_bytes().clone_into(identity);
        match section {
            Section::All => {}
            Section::Thread(tid) => identity.extend([0].into_iter().chain(tid.0.to_le_bytes())),
            Section::Personality(personality) => identity.extend([0, personality as u8]),
        }
        for value in values.iter().flatten() {
            identity.push(0);
            if let Some(value) = value {
                self.notation.value(identity, value);
            }
        }
        if let Some(stack) = stack {
            identity.extend(stack.identity());
        }
        if (!self.options.keys.is_empty() || event.request().is_some())
            && self.groups.len() >= MOST_KEYS
            && !self.groups.contains_key(identity)
        {
            name = event.request().map_or(name, |request| request.protocol().label());
            name.as_bytes().clone_into(identity);
            (values, stack) = (None, None);
        }
        let tally = match self.groups.get_mut(identity) {
            Some(group) => &mut group.tally,
            None => {
                let (name, number) =
                    (name.into(), event.call().map_or(0, |call| call.notes.number));
                let group = Group {
                    section,
                    name,
                    number,
                    values,
                    stack: stack.cloned(),
                    is_rest: false,
                    tally: Tally::default(),
                };
                &mut self.groups.entry(identity.clone()).or_insert(group).tally
            }
        };
        tally.add(event, is_counted, self.options.table.as_ref().map_or(0, |table| table.overhead));
        if self.options.is_breakdown()
            && let Some(moved) = keys::bytes_moved(event)
        {
            tally::add_to(&mut tally.bytes, moved);
        }
    }

    /// Remembers the stack of a probe's entry, and gives it back for its return.
    fn stack_at_entry(&mut self, event: &Event) -> Option<Stack> {
        let (probe, open) = (event.probe()?, self.entries.entry(event.tid).or_default());
        let is_same =
            |(depth, index, _): &(usize, usize, _)| (*depth, *index) == (event.depth, probe.index);
        let earlier = open.iter().rposition(is_same).map(|at| open.remove(at).2);
        if matches!(event.kind, Kind::Return(_)) {
            return earlier.flatten();
        } else if open.len() < MOST_OPEN_CALLS {
            open.push((event.depth, probe.index, event.stack.clone()));
        }
        None
    }

    /// Each section's groups, the most time first. A table of all events is there even if empty.
    fn tables(&self) -> Vec<(Section, Vec<&Group>)> {
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_cached_key(|(identity, group)| (group.rank(), *identity));
        let tables =
            super::grouped(groups.into_iter().map(|(_, group)| group), |group| group.section);
        let mut tables: Vec<_> = tables.into_iter().map(|rows| (rows[0].section, rows)).collect();
        if tables.is_empty() && self.options.table.is_none() {
            tables.push((Section::All, Vec::new()));
        }
        tables
    }

    /// Without `--top`, a summary by keys fits a terminal's screen.
    fn most_rows(&self, layout: &output::Options) -> Option<usize> {
        const FEWEST_ROWS: usize = 5;
        let is_tall = self.options.has_histograms || self.options.keys.contains(&SummaryKey::Stack);
        let is_text = !matches!(layout.format, Format::Json | Format::Csv);
        let screen = layout.screen.filter(|_| is_text && !self.options.keys.is_empty());
        let fitting = |screen| if is_tall { 0 } else { self.rows_fitting(screen) };
        layout.top.or_else(|| screen.map(|screen| fitting(screen).max(FEWEST_ROWS)))
    }

    /// Puts all rows of each table past the first `most` into one. Returns whether there were any.
    fn fold_past(&mut self, most: usize) -> bool {
        let mut folded = Vec::new();
        for (section, groups) in self.tables().into_iter().filter(|it| it.1.len() > most) {
            let rest = &groups[most..];
            let mut tally = Tally::sum(rest.iter().map(|group| &group.tally));
            tally.own = tally.own.filter(|_| rest.iter().any(|it| it.tally.own.is_some()));
            tally.bytes = tally.bytes.filter(|_| rest.iter().any(|it| it.tally.bytes.is_some()));
            let name = format!("({} more)", rest.len());
            let group =
                Group { section, name, number: 0, values: None, stack: None, is_rest: true, tally };
            folded.push(group);
        }
        let mut all: Vec<_> = self.groups.drain().collect();
        all.sort_by_cached_key(|(identity, group)| (group.rank(), identity.clone()));
        let kept = super::grouped(all, |(_, group)| group.section);
        self.groups.extend(kept.into_iter().flat_map(|table| table.into_iter().take(most)));
        let has_folded = !folded.is_empty();
        let identity = |index: usize| [&[0][..], &index.to_le_bytes()].concat();
        self.groups.extend(folded.into_iter().enumerate().map(|(index, it)| (identity(index), it)));
        has_folded
    }

    fn write(&mut self, output: &mut Output) {
        let most = self.most_rows(&output.options);
        self.is_cut_to_screen =
            most.is_some_and(|most| self.fold_past(most)) && output.options.top.is_none();
        output.whole_answer(self);
    }

    /// Those in which nothing happens are left out.
    fn write_interval(&mut self, end: Timestamp, output: &mut Output) {
        if !self.groups.is_empty() || self.lost > 0 {
            self.ended = Some(end);
            self.write(output);
            self.groups.clear();
            self.lost = 0;
        }
    }
}

impl Observer for Summary {
    /// An event belongs to the interval in which it ends.
    fn event(&mut self, event: &Event, output: &mut Output) {
        self.advance(event.end_time(), output);
        match event.kind {
            Kind::Lost(count) => self.lost = self.lost.saturating_add(count),
            Kind::Exit(_) => _ = self.entries.remove(&event.tid),
            _ if event.is_occurrence() || event.duration().is_some() => {
                self.add(event, event.is_occurrence())
            }
            _ => {}
        }
    }

    fn advance(&mut self, now: Timestamp, output: &mut Output) {
        let Some(interval) = self.options.interval else { return };
        let (first, start) = *self.began.get_or_insert((now, now));
        let passed = now.nanos_since(start);
        if passed >= interval {
            self.write_interval(Timestamp(start.0 + interval), output);
            self.began = Some((first, Timestamp(now.0 - passed % interval)));
        }
    }

    fn finish(&mut self, system: &System<'_>, output: &mut Output) -> Result<()> {
        if self.options.interval.is_some() {
            self.advance(system.now, output);
            self.write_interval(system.now, output);
        } else {
            self.write(output);
        }
        let unmet =
            self.unmet.iter().map(|key| format!("no event had an argument called {}", key.name()));
        output.warnings.extend(unmet);
        Ok(())
    }
}
