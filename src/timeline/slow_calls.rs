//! For `--duration`: holds a call's entry back until the call is known to be slow, or fast.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{Event, Kind, Strand, Timestamp};

/// With more waiting behind an entry, the oldest that are no entries go ahead of it.
const MOST_HELD: usize = 4096;

pub struct SlowCalls {
    least: u64,
    strands: BTreeMap<Strand, Held>,
    latest: Timestamp,
}

#[derive(Default)]
struct Held {
    /// The entries that have not been shown, outermost first, each with its number.
    entries: VecDeque<(u64, Event)>,
    /// What has happened since the first of those, and is to be shown in any case.
    others: VecDeque<(u64, Event)>,
    count: u64,
}

impl Held {
    /// Passes on all that no call which may still be fast is ahead of.
    fn release(&mut self, slow_before: Timestamp, show: &mut impl FnMut(Event)) {
        loop {
            let first = self.entries.front().map_or(u64::MAX, |(number, _)| *number);
            let is_overfull = self.others.len() > MOST_HELD;
            let other = self.others.pop_front_if(|(number, _)| *number < first || is_overfull);
            match other
                .or_else(|| self.entries.pop_front_if(|(_, entry)| entry.time <= slow_before))
            {
                Some((_, event)) => show(event),
                None => return,
            }
        }
    }
}

impl SlowCalls {
    pub fn new(least: u64) -> Self {
        Self { least, strands: BTreeMap::new(), latest: Timestamp(0) }
    }

    fn slow_before(&self, now: Timestamp) -> Timestamp {
        Timestamp(now.0.saturating_sub(self.least))
    }

    /// An event that is not `is_wanted` still tells which calls have ended.
    pub fn push(&mut self, event: Event, is_wanted: bool, show: &mut impl FnMut(Event)) {
        let end = event.end_time();
        let (strand, slow_before) = (event.strand(), self.slow_before(end));
        self.latest = self.latest.max(end);
        let held = self.strands.entry(strand).or_default();
        // An exception or a longjmp may have left these, at a time that is not known.
        let is_own = |entry: &Event| {
            is_wanted && matches!(event.kind, Kind::Return(_)) && entry.depth == event.depth
        };
        let is_over =
            |entry: &Event| event.is_nested() && entry.depth >= event.depth && !is_own(entry);
        while held.entries.pop_back_if(|(_, entry)| is_over(entry)).is_some() {}
        let has_ended = matches!(event.kind, Kind::Exit(_));
        if has_ended {
            held.entries.retain(|(_, entry)| entry.time <= slow_before);
        }
        if is_wanted {
            held.count += 1;
            let list = if event.opens_call() { &mut held.entries } else { &mut held.others };
            list.push_back((held.count, event));
        }
        held.release(slow_before, show);
        if held.entries.is_empty() {
            self.strands.remove(&strand);
        }
    }

    pub fn advance(&mut self, now: Timestamp, show: &mut impl FnMut(Event)) {
        let slow_before = self.slow_before(now);
        self.strands.retain(|_, held| {
            held.release(slow_before, show);
            !held.entries.is_empty()
        });
    }

    pub fn finish(&mut self, show: &mut impl FnMut(Event)) {
        self.advance(self.latest, show);
        let strands = std::mem::take(&mut self.strands).into_values();
        strands.flat_map(|held| held.others).for_each(|(_, event)| show(event));
    }
}
