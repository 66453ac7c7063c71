//! What a whole recording adds up to: tables and trees, folded stacks, a flame graph, or a
//! Perfetto trace.

mod flame_graph;
mod folded;
mod perfetto;
mod profile;
mod tables;
mod trie;

use std::io::{self, Write};

use super::Totals;
use super::summary::{Summary, SummaryOptions};
use crate::model::{Clock, Event, Kind};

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Weight {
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
    pub clock: Clock,
}

impl Options {
    /// Otherwise the innermost frame will do.
    pub fn needs_stacks(&self) -> bool {
        self.format != Format::Text || self.trees.is_some() || self.children
    }
}

pub struct Report<'a, W: Write> {
    options: &'a Options,
    out: W,
    profile: profile::Profile,
    latency: Summary,
    perfetto: perfetto::Perfetto,
    totals: Totals,
}

impl<'a, W: Write> Report<'a, W> {
    pub fn new(out: W, options: &'a Options) -> Self {
        Self {
            options,
            out,
            profile: profile::Profile::new(options),
            latency: Summary::new(SummaryOptions { per_thread: false, errnos: false }),
            perfetto: perfetto::Perfetto::new(options.clock),
            totals: Totals::default(),
        }
    }

    pub fn push(&mut self, event: &Event) -> io::Result<()> {
        if let Kind::Lost(count) = event.kind {
            self.totals.lost = self.totals.lost.saturating_add(count);
        }
        self.totals.events += event.occurrences();
        if self.options.format == Format::Perfetto {
            return self.perfetto.write(&mut self.out, event);
        }
        if matches!(event.kind, Kind::Syscall(_) | Kind::Return(_)) {
            self.latency.add_timed(event);
        }
        self.profile.add(event);
        Ok(())
    }

    /// Also returns any warning.
    pub fn finish(mut self) -> io::Result<(Totals, Option<String>)> {
        let (out, profile) = (&mut self.out, &self.profile);
        let is_whole = match self.options.format {
            Format::Text => tables::write(out, profile, &self.latency, self.totals, self.options)?,
            Format::Folded => folded::write(out, profile)?,
            Format::Flamegraph => flame_graph::write(out, profile, self.totals, self.options)?,
            Format::Perfetto => true,
        };
        out.flush()?;
        let warning = "there are too many different stacks to keep, so some are cut short; the totals are exact";
        Ok((self.totals, (!is_whole || profile.is_full()).then(|| warning.into())))
    }
}
