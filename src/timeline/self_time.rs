//! Works out how much of each call's time went to the timed events directly within it.

use rustc_hash::FxHashMap;

use crate::model::{Event, Kind, Strand};

#[derive(Default)]
pub struct SelfTime {
    /// For each strand and each depth, the time of the events that the call above it has had so far.
    within: FxHashMap<Strand, Vec<u64>>,
}

impl SelfTime {
    /// A damaged recording can give any depth.
    const DEEPEST: usize = 1 << 19;

    #[inline]
    pub fn observe(&mut self, event: &mut Event) {
        if event.depth > 0 || !self.within.is_empty() {
            self.add(event);
        }
    }

    fn add(&mut self, event: &mut Event) {
        let (strand, depth, duration) = (event.strand(), event.depth, event.duration());
        if matches!(event.kind, Kind::Exit(_)) {
            self.within.remove(&strand);
        }
        if !event.is_nested() || depth > Self::DEEPEST {
            return;
        }
        // An operation of io_uring runs beside its caller.
        let is_beside = matches!(event.kind, Kind::Operation(_));
        let sums = self.within.entry(strand).or_default();
        if let Kind::Return(returned) = &mut event.kind {
            returned.time_within = sums.get(depth).copied().unwrap_or(0);
        }
        if !is_beside {
            sums.resize(depth, 0);
            if let Some(sum) = sums.last_mut() {
                *sum = sum.saturating_add(duration.unwrap_or(0));
            }
        }
        if sums.is_empty() {
            self.within.remove(&strand);
        }
    }
}
