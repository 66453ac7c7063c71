//! Pairs each operation of io_uring with its completions.

use rustc_hash::FxHashMap;

use super::{Change, Listener, System};
use crate::abi;
use crate::decode::syscall::Invocation;
use crate::model::{
    Body, CallEntry, CallExit, Completion, Machine, Pid, Record, Slots, Submission, Tid, Timestamp,
    VECTOR_TAG,
};

/// As many as the kernel's side follows. Past this, those without a completion are given up.
const MOST_OPERATIONS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Operation<'a> {
    /// Of its submission, or else of its latest completion.
    pub time: Timestamp,
    pub cpu: u32,
    pub pid: Pid,
    pub tid: Tid,
    pub submission: Submission<'a>,
}

impl<'a> Operation<'a> {
    /// Whether it has no completion if it succeeds.
    pub fn skips_success(&self) -> bool {
        const CQE_SKIP_SUCCESS: u8 = 1 << 6;
        self.submission.flags & CQE_SKIP_SUCCESS != 0
    }

    pub fn invocation(&self, exit: Option<CallExit<'a>>, machine: &'a Machine) -> Invocation<'a> {
        let entry = self.submission.entry;
        Invocation {
            entry,
            exit,
            interrupted: None,
            row: abi::uring::lookup(entry.number),
            machine,
        }
    }

    fn with_copied<'b>(&self, copied: &'b [u8]) -> Operation<'b> {
        let entry = CallEntry { copied: Slots(copied), ..self.submission.entry };
        Operation { submission: Submission { entry, ..self.submission }, ..*self }
    }
}

/// Those in progress, by request, each with its copied bytes.
pub type Operations = FxHashMap<u64, (Operation<'static>, Vec<u8>)>;

impl System<'_> {
    pub(super) fn submit(
        &mut self,
        record: &Record<'_>,
        submission: &Submission<'_>,
        each: &mut impl Listener,
    ) {
        if self.operations.len() == MOST_OPERATIONS {
            self.give_up_operations(each);
        }
        let &Record { time, cpu, pid, tid, .. } = record;
        let operation = Operation { time, cpu, pid, tid, submission: *submission };
        let kept = (operation.with_copied(&[]), submission.entry.copied.0.into());
        if let Some((earlier, copied)) = self.operations.insert(submission.request, kept) {
            self.publish(record, &Change::Completed(&earlier.with_copied(&copied), None), each);
        }
        self.publish(record, &Change::Submitted(&operation), each);
    }

    pub(super) fn complete(
        &mut self,
        record: &Record<'_>,
        completion: &Completion<'_>,
        each: &mut impl Listener,
    ) {
        let Some((operation, copied)) = self.operations.remove(&completion.request) else { return };
        let corrected = with_submitted_vectors(completion.exit.copied, Slots(&copied));
        let exit = CallExit {
            copied: corrected.as_deref().map_or(completion.exit.copied, Slots),
            ..completion.exit
        };
        let end = Some((record.time, &Completion { exit, ..*completion }));
        self.publish(record, &Change::Completed(&operation.with_copied(&copied), end), each);
        if !completion.is_last {
            let operation = Operation { time: record.time, ..operation };
            self.operations.insert(completion.request, (operation, copied));
        }
    }

    pub(super) fn give_up_operations(&mut self, each: &mut impl Listener) {
        let mut all: Vec<_> = self.operations.drain().map(|(_, kept)| kept).collect();
        tiny_sort::stable::sort_by_key(&mut all, |(operation, _)| operation.time);
        for (operation, copied) in all {
            let record = Record::made_up(self.now, operation.pid, operation.tid, Body::Detached);
            self.publish(&record, &Change::Completed(&operation.with_copied(&copied), None), each);
        }
    }
}

/// The kernel has its own copy of a vector from the submission on, and the program may reuse its
/// memory. None where there is no vector.
fn with_submitted_vectors(completed: Slots<'_>, submitted: Slots<'_>) -> Option<Vec<u8>> {
    let mut vectors = submitted.iter().filter(|slot| slot.tag == VECTOR_TAG).peekable();
    vectors.peek()?;
    let mut corrected = Vec::new();
    for slot in vectors.chain(completed.iter().filter(|slot| slot.tag != VECTOR_TAG)) {
        slot.append_to(&mut corrected);
    }
    Some(corrected)
}
