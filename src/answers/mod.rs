//! Answers to whole questions: which process took the time, what leaked, and who has the lock.
//!
//! They take records and not events, so that no choice of what is shown can change them. Depends on
//! `model`, `abi`, `os`, `binary`, `spec` and `decode`.

mod leaks;
mod process_tree;
pub mod waits;

use rustc_hash::FxHashMap;

use crate::abi::{self, Call};
use crate::decode::syscall::Invocation;
use crate::model::{Abi, Answer, Body, CallEntry, Pid, Record, Slots, Stack, Tid, Timestamp};
use crate::spec::{CallGraph, CallSelection, EventConfig};
use leaks::Leaks;
use process_tree::ProcessTree;

/// Those that are answered at the end of a trace.
#[derive(Clone, Copy, Default)]
pub struct Questions {
    pub process_tree: bool,
    pub leaks: bool,
}

impl Questions {
    pub fn any(self) -> bool {
        self.process_tree || self.leaks
    }

    fn need(self, call: &Call) -> bool {
        (self.process_tree && call.starts_program()) || (self.leaks && leaks::needs(call))
    }

    /// The calls that are shown, with those that the answers need. `graph` is for the stack of a
    /// call that opens a descriptor.
    pub fn captured(self, shown: &CallSelection, graph: Option<CallGraph>) -> CallSelection {
        let needed = all_calls().filter(|(.., call)| self.need(call)).map(|(abi, number, call)| {
            let mut config: EventConfig = shown.get(abi, number).cloned().unwrap_or_default();
            if self.leaks && leaks::may_open(call) {
                config.call_graph = config.call_graph.or(graph);
            }
            if self.process_tree && call.starts_program() {
                config.style.least_copied = process_tree::COMMAND_LIMIT;
            } else if leaks::RECEIVERS.contains(&call.name) {
                config.style.least_copied = leaks::MESSAGE_LIMIT;
            }
            (abi, number, config)
        });
        let shown = shown.with_operations().map(|(abi, number, it)| (abi, number, it.clone()));
        CallSelection::of(shown.chain(needed))
    }

    /// A call that the answers need, and that a recording has left out.
    pub fn missing_from(self, recorded: &CallSelection) -> Option<&'static str> {
        let mut needed = abi::calls(Abi::Native).filter(|(_, call)| self.need(call));
        Some(needed.find(|(number, _)| recorded.get(Abi::Native, *number).is_none())?.1.name)
    }
}

fn all_calls() -> impl Iterator<Item = (Abi, u32, &'static Call)> {
    let of_abi = |abi| abi::calls(abi).map(move |(number, call)| (abi, number, call));
    [Abi::Native, Abi::Compat].into_iter().flat_map(of_abi)
}

/// A call that an answer needs, from its entry to its exit.
struct Entered {
    time: Timestamp,
    call: &'static Call,
    /// Without its copied bytes.
    entry: CallEntry<'static>,
    copied: Vec<u8>,
}

impl Entered {
    fn entry(&self) -> CallEntry<'_> {
        CallEntry { copied: Slots(&self.copied), ..self.entry }
    }
}

#[derive(Default)]
pub struct Answers {
    questions: Questions,
    entered: FxHashMap<Tid, Entered>,
    tree: Option<ProcessTree>,
    leaks: Option<Leaks>,
    lost: u64,
}

impl Answers {
    pub fn new(questions: Questions) -> Self {
        Self {
            questions,
            entered: FxHashMap::default(),
            tree: questions.process_tree.then(ProcessTree::default),
            leaks: questions.leaks.then(Leaks::default),
            lost: 0,
        }
    }

    /// Takes what /proc says of the processes that run already.
    pub fn adopt(&mut self, processes: &[Pid]) {
        self.tree.iter_mut().for_each(|tree| tree.adopt(processes));
    }

    /// For a recording, which has no more of a string or a list than this.
    pub fn limit_strings(&mut self, limit: usize) {
        self.tree.iter_mut().for_each(|tree| tree.copied = Some(limit));
    }

    /// `unwind` gives the stack of a call that the record's thread has made.
    pub fn push(
        &mut self,
        record: &Record<'_>,
        unwind: impl FnOnce(&CallEntry<'_>) -> Option<Stack>,
    ) {
        if !self.questions.any() {
            return;
        }
        self.tree.iter_mut().for_each(|tree| tree.observe(record));
        match &record.body {
            Body::CallEntry(entry) => self.enter(record, entry),
            Body::CallExit(exit) => {
                let Some(entered) = self.entered.remove(&record.tid) else { return };
                if exit.killed || abi::errno::of_result(exit.result).is_some() {
                    return;
                }
                let done =
                    Invocation { entry: entered.entry(), exit: Some(*exit), interrupted: None };
                if entered.call.starts_program() {
                    self.tree.iter_mut().for_each(|tree| tree.exec(record.pid, &done));
                }
                if let Some(leaks) = &mut self.leaks {
                    leaks.succeed(record, &entered, &done, unwind);
                }
            }
            Body::Exec { former_tid, .. } => {
                let entered = self.entered.remove(former_tid);
                self.entered.extend(entered.map(|entered| (record.tid, entered)));
            }
            Body::Forked { parent_pid, parent_tid } if *parent_pid != record.pid => {
                if let Some(leaks) = &mut self.leaks {
                    leaks.fork(*parent_pid, record.pid, self.entered.get(parent_tid));
                }
            }
            Body::Death(death) => {
                self.entered.remove(&record.tid);
                if let Some(leaks) = self.leaks.as_mut().filter(|_| death.last_thread) {
                    leaks.end_process(record.pid);
                }
            }
            Body::LostEvents(count) | Body::LostContext(count) => {
                self.lost = self.lost.saturating_add(*count)
            }
            _ => {}
        }
    }

    fn enter(&mut self, record: &Record<'_>, entry: &CallEntry<'_>) {
        let call = abi::lookup(entry.abi, entry.number).filter(|call| self.questions.need(call));
        let Some(call) = call else {
            self.entered.remove(&record.tid);
            return;
        };
        self.leaks.iter_mut().for_each(|leaks| leaks.enter(record, call, entry));
        let (copied, entry) =
            (entry.copied.0.to_vec(), CallEntry { copied: Slots::default(), ..*entry });
        self.entered.insert(record.tid, Entered { time: record.time, call, entry, copied });
    }

    /// The trace is known to have lasted until then.
    pub fn advance(&mut self, now: Timestamp) {
        self.tree.iter_mut().for_each(|tree| tree.advance(now));
    }

    pub fn finish(self) -> Vec<Answer> {
        let mut answers = Vec::from_iter(self.tree.map(ProcessTree::finish));
        answers.extend(self.leaks.into_iter().flat_map(Leaks::finish));
        if self.lost > 0 {
            answers.push(Answer::Doubt(format!("{} events were lost", self.lost)));
        }
        answers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_doubted_after_a_loss() {
        let mut answers = Answers::new(Questions { leaks: true, process_tree: false });
        let (time, cpu, pid, tid) = Default::default();
        answers.push(&Record { time, cpu, pid, tid, body: Body::LostEvents(7) }, |_| None);
        let found = answers.finish();
        assert!(
            matches!(&found[..], [Answer::Leaks(_), Answer::Doubt(why)] if why == "7 events were lost")
        );
    }
}
