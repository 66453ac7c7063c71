//! Holds back a call that seccomp may have trapped, until its thread's next record tells. Later
//! events wait behind it to keep their order.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::Sink;
use super::pids::Annotator;
use crate::model::{Event, Tid, Timestamp};
use crate::system::System;

/// The signal comes before the thread returns to its own code, so this allows only for preemption.
const PATIENCE_NS: u64 = 50_000_000;

#[derive(Default)]
pub struct Queue {
    /// With a call that is still in doubt, the time of its exit.
    events: VecDeque<(Event, Option<Timestamp>)>,
    released: usize,
    /// For each thread with a call in doubt, how many events came before that one.
    doubtful: FxHashMap<Tid, usize>,
}

/// Ids are named as they are when the event is made, and not when it leaves the queue.
#[inline]
fn annotate(event: &mut Event, system: &System<'_>) {
    if let Some(ids) = &system.ids {
        Annotator(ids).annotate(event);
    }
}

impl Queue {
    #[inline]
    pub fn push(&mut self, mut event: Event, system: &System<'_>, sink: &mut impl Sink) {
        annotate(&mut event, system);
        if self.events.is_empty() {
            sink.event(event)
        } else {
            self.events.push_back((event, None))
        }
    }

    pub fn push_in_doubt(&mut self, mut event: Event, since: Timestamp, system: &System<'_>) {
        annotate(&mut event, system);
        self.doubtful.insert(event.tid, self.released + self.events.len());
        self.events.push_back((event, Some(since)));
    }

    /// The thread's call is in doubt no more.
    pub fn settle(&mut self, tid: Tid) -> Option<&mut Event> {
        let index = self.doubtful.remove(&tid)?.checked_sub(self.released)?;
        let (event, doubt) = self.events.get_mut(index)?;
        *doubt = None;
        Some(event)
    }

    pub fn release(&mut self, now: Timestamp, sink: &mut impl Sink) {
        let is_free = |(_, doubt): &mut (Event, Option<Timestamp>)| {
            doubt.is_none_or(|since| now.nanos_since(since) > PATIENCE_NS)
        };
        while let Some((event, doubt)) = self.events.pop_front_if(is_free) {
            if doubt.is_some() {
                self.doubtful.remove(&event.tid);
            }
            self.released += 1;
            sink.event(event);
        }
    }
}
