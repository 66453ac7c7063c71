//! The sink that takes the arguments and the stack of each sleeping thread, and ends at once.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::Sink;
use crate::answers::waits::{Copied, Thread};
use crate::decode::syscall::{self, Invocation};
use crate::model::{Body, Record, Tid, Timestamp};
use crate::timeline::Timeline;

pub struct Snapshot<'a> {
    pub timeline: Timeline<'a>,
    pub decoding: syscall::Options,
    pub threads: FxHashMap<Tid, &'a Thread>,
    /// By when the capture had read every sleeping thread.
    pub started: Timestamp,
    pub copies: &'a mut FxHashMap<Tid, Copied>,
}

impl Sink for Snapshot<'_> {
    fn push(&mut self, record: &Record<'_>) {
        let Body::CallEntry(entry) = record.body else {
            return self.timeline.push(record, &mut drop);
        };
        let surveyed = self.threads.get(&record.tid).and_then(|thread| thread.call);
        if surveyed.is_some_and(|it| (it.number, it.registers) == (entry.number, entry.registers)) {
            let invocation = Invocation { entry, exit: None, interrupted: None };
            self.copies.entry(record.tid).or_insert_with(|| Copied {
                call: syscall::decode(&invocation, self.decoding),
                stack: self.timeline.surroundings(record, &entry).1,
            });
        }
    }

    fn advance(&mut self, now: Timestamp) -> bool {
        now <= self.started
    }

    fn finish(self, end_capture: impl FnOnce() -> Vec<String>) -> Result<u64> {
        end_capture();
        self.timeline.finish(&mut drop).iter().for_each(crate::error::note);
        Ok(0)
    }
}
