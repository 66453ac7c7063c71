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

use super::Observer;
use super::summary::Summary;
use crate::model::{Clock, Event, Kind, Wants};
use crate::output::{Output, Totals};
use crate::system::System;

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
        wants
    }
}

pub struct Report {
    options: Options,
    profile: profile::Profile,
    latency: Summary,
    perfetto: perfetto::Perfetto,
    occurrences: u64,
}

impl Report {
    pub fn new(options: Options, clock: Clock) -> Self {
        Self {
            profile: profile::Profile::new(&options),
            options,
            latency: Summary::default(),
            perfetto: perfetto::Perfetto::new(clock),
            occurrences: 0,
        }
    }
}

impl Observer for Report {
    fn event(&mut self, event: &Event, output: &mut Output) {
        self.occurrences += event.occurrences();
        if self.options.format == Format::Perfetto {
            // `Output` keeps any error for the end.
            let _ = self.perfetto.write(output, event);
            return;
        }
        if event.call().is_some() || matches!(event.kind, Kind::Return(_)) {
            self.latency.add(event, true);
        }
        self.profile.add(event);
    }

    fn finish(&mut self, _: &System<'_>, output: &mut Output) -> Result<()> {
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
