//! The options that ask for an answer, and what they cannot be combined with.

use std::borrow::Cow;

use anyhow::Result;
use clap::Args;

use super::trace::first_fault;
use super::{Ids, TraceArgs};
use crate::answers::Questions;
use crate::output::Format;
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
}

impl TraceArgs {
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
        first_fault(&[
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
