//! Each process under its parent, and then the slowest and the failed.

use std::cmp::Reverse;

use anyhow::Result;

use super::{Observer, doubt_after_loss};
use crate::model::{Ending, Value};
use crate::output::{Answer, Append, Cells, Output, Page, Role, escape};
use crate::system::{Life, Lineage, System};

/// A tree of more lines than this gets the lists after it, each of so many at most.
const LISTED: usize = 5;
const SMALL_TREE: usize = 12;
const DEEPEST_INDENT: usize = 40;
/// A longer command line keeps its start and its end, which is where the files are named.
const LONGEST_COMMAND: usize = 160;
const HEADER: &str = "     pid    wall s     cpu s  end      command\n";

pub struct ProcessTree;

struct Process<'a> {
    life: &'a Life,
    /// How many of its ancestors are known.
    depth: usize,
    /// In nanoseconds. Both are unknown for one that began before the trace.
    wall_time: Option<u64>,
    cpu_time: Option<u64>,
    ending: Option<&'a Ending>,
}

/// Each parent comes before its children, and those are in the order in which they began.
struct Tree<'a>(Vec<Process<'a>>);

impl Observer for ProcessTree {
    fn finish(&mut self, system: &System<'_>, output: &mut Output) -> Result<()> {
        let Some(lineage) = &system.lineage else { return Ok(()) };
        output.answer(&Tree::new(lineage, system));
        // An answer that follows tells of any loss.
        if system.descriptors.is_none() {
            doubt_after_loss(system, output);
        }
        Ok(())
    }
}

impl<'a> Tree<'a> {
    fn new(lineage: &'a Lineage, system: &System<'_>) -> Self {
        let (mut children, mut due) = (vec![Vec::new(); lineage.lives.len()], Vec::new());
        for (place, life) in lineage.lives.iter().enumerate().rev() {
            match lineage.parent_of(life) {
                Some(parent) => children[parent].push(place),
                None => due.push((place, 0)),
            }
        }
        let mut processes = Vec::new();
        while let Some((place, depth)) = due.pop() {
            let life = &lineage.lives[place];
            let (until, cpu_time, ending) = match &life.ended {
                Some((time, ending)) => (*time, life.cpu_time, Some(ending)),
                None => (system.now, None, None),
            };
            let wall_time = life.began.map(|began| until.nanos_since(began));
            processes.push(Process { life, depth, wall_time, cpu_time, ending });
            due.extend(children[place].iter().map(|&child| (child, depth + 1)));
        }
        Self(processes)
    }
}

impl Answer for Tree<'_> {
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>)) {
        for &Process { life, wall_time, cpu_time, ending, .. } in &self.0 {
            let (status, signal) = match ending {
                Some(Ending::Exited(status)) => (Some(*status), None),
                Some(Ending::Killed { signal, .. }) => (None, Some(&**signal)),
                Some(Ending::Superseded { .. }) | None => (None, None),
            };
            each(
                Cells::row("process")
                    .with_thread(life.pid, Some(life.pid.main_thread()), &life.comm)
                    .with("ppid", life.parent)
                    .with("argv", life.command.as_deref())
                    .with("forked", life.is_fork)
                    .with("wall_ns", wall_time)
                    .with("cpu_ns", cpu_time)
                    .with("status", status)
                    .with("signal", signal),
            );
        }
    }

    fn write_text(&self, page: &mut Page<'_>) {
        let all = &self.0;
        page.format(format_args!("\n{HEADER}"));
        let shown = page.listed(usize::MAX);
        all.iter().take(shown).for_each(|process| process.write(page, process.depth));
        if all.len() > shown {
            page.format(format_args!("and {} more\n", all.len() - shown));
        }
        let failed: Vec<_> = all.iter().filter(|process| process.has_failed()).collect();
        page.count(all.len(), "process", "processes");
        page.format(format_args!(", {} failed\n", failed.len()));
        if all.len() <= SMALL_TREE {
            return;
        }
        // A parent mostly waits for its children, so it is always among the slowest.
        let is_leaf = |at: usize| all.get(at + 1).is_none_or(|next| next.depth <= all[at].depth);
        let leaves = (0..all.len()).filter(|&at| is_leaf(at)).map(|at| &all[at]);
        write_list(page, "slowest without children", &greatest(leaves, |it| it.wall_time));
        write_list(page, "most CPU time", &greatest(all.iter(), |it| it.cpu_time));
        let title = if failed.len() > LISTED { "last to fail in the tree" } else { "failed" };
        write_list(page, title, &failed[failed.len().saturating_sub(LISTED)..]);
    }
}

fn write_list(page: &mut Page<'_>, title: &str, processes: &[&Process<'_>]) {
    if !processes.is_empty() {
        page.format(format_args!("\n{title}:\n"));
        processes.iter().for_each(|process| process.write(page, 0));
    }
}

impl Process<'_> {
    fn has_failed(&self) -> bool {
        self.ending.is_some_and(|ending| *ending != Ending::Exited(0))
    }

    fn write(&self, page: &mut Page<'_>, depth: usize) {
        page.format(format_args!("{:>8}", self.life.pid.0));
        for time in [self.wall_time, self.cpu_time] {
            match time {
                Some(nanos) => page.fixed(nanos / 1_000_000, 3, 10),
                None => page.format(format_args!("{:>10}", "?")),
            }
        }
        let end = match self.ending {
            Some(Ending::Exited(0)) => "ok".into(),
            Some(Ending::Exited(status)) => format!("exit {status}"),
            Some(Ending::Killed { signal, .. }) => signal.to_string(),
            Some(Ending::Superseded { .. }) | None => "running".into(),
        };
        page.paint(
            if self.has_failed() { Role::Error } else { Role::Faint },
            format!("  {end:<8} "),
        );
        page.text(&"  ".repeat(depth.min(DEEPEST_INDENT)));
        page.text(&command(self.life));
        page.text(if self.life.is_fork { " (forked)\n" } else { "\n" });
    }
}

fn greatest<'a>(
    processes: impl Iterator<Item = &'a Process<'a>>,
    time: impl Fn(&Process<'_>) -> Option<u64>,
) -> Vec<&'a Process<'a>> {
    let mut timed: Vec<_> = processes.filter(|process| time(process).is_some()).collect();
    tiny_sort::stable::sort_by_key(&mut timed, |process| Reverse(time(process)));
    timed.truncate(LISTED);
    timed
}

fn command(process: &Life) -> String {
    let mut line = Vec::new();
    let Some(Value::Array(words, has_more)) = process.command.as_deref() else {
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
