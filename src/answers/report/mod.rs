//! What a whole recording adds up to: tables and trees, folded stacks, a flame graph, or a
//! Perfetto trace.

mod flame_graph;
mod folded;
mod perfetto;
mod profile;
mod tables;
mod trie;

use std::io::Write;

use anyhow::Result;

use super::heap::{self, Heap};
use super::summary::Summary;
use super::wall_time::{self, WallTime};
use super::{Observer, Weigher};
use crate::model::{Clock, Event, Kind, Record, Slots, Timestamp, Wants};
use crate::output::{Output, Totals};
use crate::system::{Change, System};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Tables of overhead and latency
    Text,
    /// One line per stack, with its count
    Folded,
    /// An interactive SVG picture
    Flamegraph,
    /// A trace for ui.perfetto.dev
    Perfetto,
    /// The rows of the tables, one JSON object per line
    Json,
}

impl Format {
    pub fn is_table(self) -> bool {
        matches!(self, Self::Text | Self::Json)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    Comm,
    Pid,
    Tid,
    #[value(alias = "dso")]
    Module,
    #[value(alias = "sym")]
    Symbol,
    Event,
}

/// What an event adds to its share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Weight {
    #[default]
    Samples,
    Period,
    Duration,
    /// Each thread's time, from a recording made with --wall-time
    WallTime,
    /// The bytes that were not freed, from a recording made with --heap
    Heap,
}

#[derive(Clone, Copy, Debug)]
pub struct Trees {
    /// From the outermost caller down, not from the sampled function up.
    pub callers_first: bool,
    /// Smaller branches are left out.
    pub least_percent: f64,
}

#[derive(Clone)]
pub struct Options {
    pub format: Format,
    /// Empty for the usual ones.
    pub keys: Vec<Key>,
    pub weight: Weight,
    pub heap: heap::Options,
    pub trees: Option<Trees>,
    /// Whether a function's row also counts what it called.
    pub children: bool,
    pub least_percent: f64,
    pub title: String,
}

impl Options {
    /// Otherwise the innermost frame will do.
    fn needs_stacks(&self) -> bool {
        !self.format.is_table() || self.trees.is_some() || self.children
    }

    pub fn wants(&self) -> Wants {
        let mut wants = Wants::EVENTS | Wants::EACH_CALL;
        wants.set(Wants::SAMPLE_STACKS, self.needs_stacks());
        wants.set(Wants::EACH_SAMPLE | Wants::ARGUMENTS, self.format == Format::Perfetto);
        match self.weight {
            Weight::WallTime => wants | wall_time::WANTS,
            Weight::Heap => wants | heap::WANTS,
            _ => wants,
        }
    }
}

pub struct Report {
    options: Options,
    profile: profile::Profile,
    latency: Summary,
    perfetto: perfetto::Perfetto,
    occurrences: u64,
    /// Each is there only if it gives the weights.
    wall_time: Option<WallTime>,
    heap: Option<Heap>,
}

impl Report {
    pub fn new(options: Options, clock: Clock) -> Self {
        Self {
            profile: profile::Profile::new(&options),
            wall_time: (options.weight == Weight::WallTime).then(|| match options.format {
                Format::Perfetto => WallTime::for_picture(),
                _ => WallTime::default(),
            }),
            heap: (options.weight == Weight::Heap).then(|| Heap::new(options.heap)),
            options,
            latency: Summary::default(),
            perfetto: perfetto::Perfetto::new(clock),
            occurrences: 0,
        }
    }
}

impl Report {
    fn weigher(&mut self) -> Option<&mut dyn Weigher> {
        let wall_time = self.wall_time.as_mut().map(|it| it as &mut dyn Weigher);
        wall_time.or(self.heap.as_mut().map(|it| it as &mut dyn Weigher))
    }

    fn draw_periods(&mut self, output: &mut Output) {
        if let Some(wall_time) = &mut self.wall_time {
            wall_time.take_periods(|period| _ = self.perfetto.write_period(output, &period));
        }
    }
}

impl Observer for Report {
    fn record(&mut self, record: &Record<'_>, depth: usize, system: &System<'_>) {
        if let Some(weigher) = self.weigher() {
            weigher.record(record, depth, system);
        }
    }

    fn change(&mut self, record: &Record<'_>, change: &Change<'_>, system: &System<'_>) {
        if let Some(weigher) = self.weigher() {
            weigher.change(record, change, system);
        }
    }

    fn hit(&mut self, event: &Event, record: &Record<'_>, copied: Slots<'_>, system: &System<'_>) {
        if let Some(weigher) = self.weigher() {
            weigher.hit(event, record, copied, system);
        }
    }

    fn advance(&mut self, now: Timestamp, output: &mut Output) {
        if let Some(weigher) = self.weigher() {
            weigher.advance(now, output);
        }
        self.draw_periods(output);
    }

    fn event(&mut self, event: &Event, output: &mut Output) {
        self.occurrences += event.occurrences();
        if self.options.format == Format::Perfetto {
            // `Output` keeps any error for the end.
            let _ = self.perfetto.write(output, event);
            return;
        }
        if event.call().is_some() || matches!(event.kind, Kind::Return(_) | Kind::Request(_)) {
            self.latency.add(event, true);
        }
        self.profile.add(event);
    }

    fn finish(&mut self, system: &System<'_>, output: &mut Output) -> Result<()> {
        let mut profile = std::mem::take(&mut self.profile);
        if let Some(weigher) = self.weigher() {
            weigher.weigh(system, &mut |item| profile.add_weighed(&item, false, None));
        }
        self.profile = profile;
        self.draw_periods(output);
        let (profile, totals) =
            (&self.profile, Totals { events: self.occurrences, ..output.totals });
        output.totals = totals;
        let is_whole = match self.options.format {
            Format::Text | Format::Json => tables::write(output, profile, totals, &self.options)?,
            Format::Folded => folded::write(output, profile)?,
            Format::Flamegraph => flame_graph::write(output, profile, totals, &self.options)?,
            Format::Perfetto => true,
        };
        if self.options.format.is_table() && !self.latency.is_empty() {
            if self.options.format == Format::Text {
                write!(output, "\n# Latency of system calls and functions")?;
            }
            output.answer(&self.latency);
        }
        if !is_whole || profile.is_full() {
            output.warnings.push("there are too many different stacks to keep, so some are cut short; the totals are exact".into());
        }
        Ok(())
    }
}
