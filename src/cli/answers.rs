//! The options that ask for an answer, and what they cannot be combined with.

use std::borrow::Cow;

use anyhow::Result;
use clap::Args;

use super::trace::first_fault;
use super::{Ids, TraceArgs};
use crate::answers::Questions;
use crate::output::{BreakdownOptions, Format, SummaryKey};
use crate::spec::{CallGraph, EventConfig, StackMode, Terms};

/// Those that a replay has too.
#[derive(Args, Clone)]
pub struct AnswerArgs {
    /// End with each process under its parent, with its command, times and status
    #[arg(long, help_heading = "Answers")]
    process_tree: bool,
    /// End with the descriptors that were opened and left open, by the stack that opened them
    #[arg(long, help_heading = "Answers")]
    leaks: bool,
    /// Show only a summary, by path, peer, errno, comm, stack or the name of an argument
    #[arg(long, value_name = "KEY[,KEY]", value_delimiter = ',', value_parser = SummaryKey::parse, help_heading = "Summaries")]
    summary_by: Vec<SummaryKey>,
    /// Show only a summary, with the spread of durations under each row
    #[arg(long, help_heading = "Summaries")]
    histogram: bool,
    /// Show only a summary, of each period of this length as it ends
    #[arg(long, value_name = "SECONDS", value_parser = interval, help_heading = "Summaries")]
    interval: Option<u64>,
}

fn interval(text: &str) -> Result<u64, String> {
    let seconds = text.trim().trim_end_matches('s').parse::<f64>().ok();
    let seconds = seconds.filter(|seconds| (0.01..1e9).contains(seconds));
    Ok((seconds.ok_or("it must be a number of seconds, from 0.01 up")? * 1e9) as u64)
}

impl TraceArgs {
    pub fn summary_keys(&self) -> &[SummaryKey] {
        &self.show.answers.summary_by
    }

    pub fn breakdown(&self) -> Option<BreakdownOptions> {
        let AnswerArgs { summary_by, histogram, interval, .. } = &self.show.answers;
        (!summary_by.is_empty() || *histogram || interval.is_some()).then(|| BreakdownOptions {
            keys: summary_by.clone(),
            has_histograms: *histogram,
            interval: *interval,
        })
    }

    /// How many times the keys of the summary imply `-y`.
    pub(super) fn implied_detail(&self) -> u8 {
        let has = |key| u8::from(self.summary_keys().contains(&key));
        has(SummaryKey::Path).max(2 * has(SummaryKey::Peer))
    }

    pub fn questions(&self) -> Questions {
        let AnswerArgs { process_tree, leaks, .. } = self.show.answers;
        Questions { process_tree, leaks }
    }

    /// For an answer that has stacks unless `--call-graph no` is given.
    pub fn answer_call_graph(&self) -> Option<CallGraph> {
        let usual = Terms { call_graph: Some(StackMode::Dwarf), ..Terms::default() };
        EventConfig::new(&self.global_terms(), &usual).call_graph
    }

    /// The options that capture these calls of these threads for `--waits`.
    pub fn for_snapshot(self, tids: Vec<u32>, calls: &[Cow<'static, str>]) -> Self {
        Self {
            waits: false,
            is_snapshot: true,
            descendants: false,
            pids: Vec::new(),
            tids: vec![Ids(tids)],
            events: calls.iter().map(|name| format!("?{name}")).collect(),
            stacks: true,
            no_inherit: true,
            quiet: 1,
            ..self
        }
    }

    pub(super) fn check_answers(&self) -> Result<()> {
        let (at_end, is_csv) = (self.questions().any(), self.format == Format::Csv);
        let traces = at_end || self.summary().is_some() || self.event_texts().next().is_some();
        let (keys, is_by_thread) =
            (self.summary_keys(), self.summary().is_some_and(|it| it.per_thread));
        first_fault(&[
            (
                self.breakdown().is_some() && (is_by_thread || self.strace_table().is_some()),
                "--summary-by, --histogram and --interval rule out tables per thread, and strace's; try --summary-by comm",
            ),
            (
                (1..keys.len()).any(|at| keys[..at].contains(&keys[at])),
                "--summary-by names a key twice",
            ),
            (
                is_csv && self.show.answers.histogram,
                "--histogram has no CSV form; use --format json",
            ),
            (self.waits && !self.attaches(), "--waits needs a running process; name it with -p"),
            (
                self.waits && (traces || self.no_syscalls || !self.command.is_empty()),
                "--waits takes one look and traces nothing, so it takes no command, events, summary or other answer",
            ),
            (
                self.waits && self.output_command().is_some(),
                "--waits cannot write to a command; use -o - and a pipe",
            ),
            (self.descendants && self.pids.is_empty(), "--descendants needs -p"),
            (
                is_csv && (at_end || self.waits),
                "--waits, --process-tree and --leaks have no CSV form; use --format json",
            ),
            (
                at_end && (self.no_inherit || self.cpu.is_some() || !self.tids.is_empty()),
                "--process-tree and --leaks must see every thread, so they rule out --no-inherit, --cpu and --tid",
            ),
            (
                at_end && self.strace.output_separately,
                "--process-tree and --leaks need one file to end, so they rule out -ff",
            ),
        ])
    }
}
