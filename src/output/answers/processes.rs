//! The tree of processes, and then the slowest and the failed.

use std::cmp::Reverse;

use super::{AnswerWriter, counted};
use crate::model::{Ending, ProcessLife, Value};
use crate::output::palette::Role;
use crate::output::{Append, escape};

/// A tree of more lines than this gets the lists after it, each of so many at most.
const LISTED: usize = 5;
const SMALL_TREE: usize = 12;
const DEEPEST_INDENT: usize = 40;
/// A longer command line keeps its start and its end, which is where the files are named.
const LONGEST_COMMAND: usize = 160;
const HEADER: &str = "     pid    wall s     cpu s  end      command\n";

fn has_failed(process: &ProcessLife) -> bool {
    process.ending.as_ref().is_some_and(|ending| *ending != Ending::Exited(0))
}

impl AnswerWriter {
    pub(super) fn processes(&self, out: &mut Vec<u8>, all: &[ProcessLife]) {
        out.format(format_args!("\n{HEADER}"));
        all.iter().for_each(|process| self.process(out, process, process.depth));
        let failed: Vec<_> = all.iter().filter(|process| has_failed(process)).collect();
        let count = counted(all.len(), "process", "processes");
        out.format(format_args!("{count}, {} failed\n", failed.len()));
        if all.len() <= SMALL_TREE {
            return;
        }
        // A parent mostly waits for its children, so it is always among the slowest.
        let is_leaf = |at: usize| all.get(at + 1).is_none_or(|next| next.depth <= all[at].depth);
        let leaves = (0..all.len()).filter(|&at| is_leaf(at)).map(|at| &all[at]);
        self.list(out, "slowest without children", greatest(leaves, |it| it.wall_time));
        self.list(out, "most CPU time", greatest(all.iter(), |it| it.cpu_time));
        let title = if failed.len() > LISTED { "last to fail in the tree" } else { "failed" };
        self.list(out, title, failed[failed.len().saturating_sub(LISTED)..].to_vec());
    }

    fn list(&self, out: &mut Vec<u8>, title: &str, processes: Vec<&ProcessLife>) {
        if !processes.is_empty() {
            out.format(format_args!("\n{title}:\n"));
            processes.into_iter().for_each(|process| self.process(out, process, 0));
        }
    }

    fn process(&self, out: &mut Vec<u8>, process: &ProcessLife, depth: usize) {
        out.format(format_args!("{:>8}", process.pid.0));
        for time in [process.wall_time, process.cpu_time] {
            match time {
                Some(nanos) => out.fixed(nanos / 1_000_000, 3, 10),
                None => out.format(format_args!("{:>10}", "?")),
            }
        }
        let end = match &process.ending {
            Some(Ending::Exited(0)) => "ok".into(),
            Some(Ending::Exited(status)) => format!("exit {status}"),
            Some(Ending::Killed { signal, .. }) => signal.to_string(),
            Some(Ending::Superseded { .. }) | None => "running".into(),
        };
        let role = if has_failed(process) { Role::Error } else { Role::Faint };
        self.paint(out, role, &format!("  {end:<8} "));
        out.pad_to(out.len() + 2 * depth.min(DEEPEST_INDENT));
        out.text(&command(process));
        out.text(if process.is_fork { " (forked)\n" } else { "\n" });
    }
}

fn greatest<'a>(
    processes: impl Iterator<Item = &'a ProcessLife>,
    time: impl Fn(&ProcessLife) -> Option<u64>,
) -> Vec<&'a ProcessLife> {
    let mut timed: Vec<_> = processes.filter(|process| time(process).is_some()).collect();
    timed.sort_by_key(|process| Reverse(time(process)));
    timed.truncate(LISTED);
    timed
}

fn command(process: &ProcessLife) -> String {
    let mut line = Vec::new();
    let Some(Value::Array(words, has_more)) = process.arguments.as_deref() else {
        escape::name(&mut line, process.comm.as_bytes());
        return format!("[{}]", String::from_utf8_lossy(&line));
    };
    for word in words {
        if let Value::Bytes(word) = word {
            let needs_quotes = word.data.is_empty() || word.data.contains(&b' ');
            line.extend(needs_quotes.then_some(b'\''));
            escape::name(&mut line, &word.data);
            line.extend(needs_quotes.then_some(b'\''));
            line.text(if word.truncated { "... " } else { " " });
        } else {
            line.text("? ");
        }
    }
    line.text(if *has_more { "..." } else { "" });
    let letters: Vec<_> = String::from_utf8_lossy(&line).trim_end().chars().collect();
    if letters.len() <= LONGEST_COMMAND {
        return letters.into_iter().collect();
    }
    let [start, end] = [0, letters.len() - LONGEST_COMMAND / 2]
        .map(|at| String::from_iter(&letters[at..at + LONGEST_COMMAND / 2]));
    format!("{start} [...] {end}")
}
