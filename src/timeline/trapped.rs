//! Telling a call that seccomp trapped from one that ran.
//!
//! The kernel puts a trapped call's registers back, so its result reads as its number on x86-64 and
//! as its first argument on arm64. Only the SIGSYS that follows says that it never ran. So such a
//! call waits for its thread's next record, and later events wait behind it to keep their order.

use std::collections::VecDeque;

use crate::model::{Body, CallEntry, Event, Record, Tid, Timestamp, little_endian};

/// The signal comes before the thread returns to its own code, so this allows only for preemption.
const PATIENCE_NS: u64 = 50_000_000;
const SYS_SECCOMP: u64 = 1;

pub fn looks_trapped(entry: &CallEntry<'_>, result: i64) -> bool {
    if crate::arch::RESULT_REPLACES_FIRST_ARGUMENT {
        result as u64 == entry.registers[0]
    } else {
        result == i64::from(entry.number)
    }
}

/// Whether the record shows that its thread's last call, of this number, was trapped.
pub fn confirms(record: &Record<'_>, number: u32) -> bool {
    match &record.body {
        Body::Signal { info, .. } => {
            let int = |at: usize| info.get(at..at + 4).map(little_endian);
            [int(0), int(8), int(24)] == [libc::SIGSYS as u64, SYS_SECCOMP, number.into()].map(Some)
        }
        Body::Death(death) => !death.in_call && libc::WTERMSIG(death.status as i32) == libc::SIGSYS,
        _ => false,
    }
}

#[derive(Default)]
pub struct Held {
    /// With a call that is still in doubt, the time of its exit.
    events: VecDeque<(Event, Option<Timestamp>)>,
    released: usize,
    /// For each thread with a call in doubt, how many events came before that one.
    doubtful: rustc_hash::FxHashMap<Tid, usize>,
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn push(&mut self, event: Event, doubted_since: Option<Timestamp>) {
        if doubted_since.is_some() {
            self.doubtful.insert(event.tid, self.released + self.events.len());
        }
        self.events.push_back((event, doubted_since));
    }

    /// The call whose doubt the record settles, either way.
    pub fn settled_by(&mut self, record: &Record<'_>) -> Option<&mut Event> {
        if !matches!(record.body, Body::CallEntry(_) | Body::Signal { .. } | Body::Death(_)) {
            return None;
        }
        let index = self.doubtful.remove(&record.tid)?.checked_sub(self.released)?;
        let (event, doubt) = self.events.get_mut(index)?;
        *doubt = None;
        Some(event)
    }

    pub fn release(&mut self, now: Timestamp, emit: &mut impl FnMut(Event)) {
        let is_free = |(_, doubt): &mut (Event, Option<Timestamp>)| {
            doubt.is_none_or(|since| now.nanos_since(since) > PATIENCE_NS)
        };
        while let Some((event, doubt)) = self.events.pop_front_if(is_free) {
            if doubt.is_some() {
                self.doubtful.remove(&event.tid);
            }
            self.released += 1;
            emit(event);
        }
    }
}
