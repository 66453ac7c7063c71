//! What a thread's progress has hung on at each moment so far.
//!
//! A path is a list of segments. Each lasts until the next one starts, and hides whatever earlier
//! ones say of the time after its own start. So that it stays small, old segments are merged within
//! blocks of time: each part keeps its total, and only the order within a block is lost.

use std::rc::Rc;

use super::tables::PartId;

/// A block lasts no more than this share of its age.
const BLOCKS_PER_AGE: u64 = 32;
const KEPT_EXACT: usize = 128;
const MOST_LINKS: usize = 64;

#[derive(Clone, Copy)]
struct Segment {
    start: u64,
    part: PartId,
}

#[derive(Default)]
pub struct Path {
    /// What it has in common with another path.
    shared: Option<Rc<Path>>,
    own: Vec<Segment>,
    links: usize,
    /// How many segments have been added since it was last merged, and how many that left.
    added: usize,
    merged: usize,
}

impl Path {
    pub fn push(&mut self, start: u64, part: PartId) {
        while self.own.last().is_some_and(|last| last.start >= start) {
            self.own.pop();
        }
        if self.own.last().is_none_or(|last| last.part != part) {
            self.own.push(Segment { start, part });
            self.added += 1;
        }
    }

    /// A copy, which costs the same however long the path is.
    pub fn share(&mut self) -> Self {
        if !self.own.is_empty() {
            let Self { links, added, merged, .. } = *self;
            let shared = Some(Rc::new(std::mem::take(self)));
            *self = Self { shared, own: Vec::new(), links: links + 1, added, merged };
        }
        Self { shared: self.shared.clone(), own: Vec::new(), ..*self }
    }

    /// The start, the end and the part of each segment in that period, latest first.
    pub fn between(&self, from: u64, to: u64) -> impl Iterator<Item = (u64, u64, PartId)> {
        let links = std::iter::successors(Some(self), |path| path.shared.as_deref());
        let mut segments = links.flat_map(|path| path.own.iter().rev());
        let mut end = to;
        std::iter::from_fn(move || {
            if end <= from {
                return None;
            }
            let segment = segments.find(|segment| segment.start < end)?;
            let start = segment.start.max(from);
            Some((start, std::mem::replace(&mut end, start), segment.part))
        })
    }

    pub fn keep_small(&mut self, now: u64) {
        if self.added > self.merged + 2 * KEPT_EXACT || self.links > MOST_LINKS {
            self.merge(now);
        }
    }

    fn merge(&mut self, now: u64) {
        let mut all = self.between(0, u64::MAX);
        let exact = all.by_ref().take(KEPT_EXACT);
        let mut kept: Vec<_> = exact.map(|(start, _, part)| Segment { start, part }).collect();
        let (mut block, mut block_end) = (Vec::new(), 0);
        for (start, end, part) in all {
            if block.is_empty()
                || block_end - start > now.saturating_sub(block_end) / BLOCKS_PER_AGE
            {
                lay_out(&mut block, block_end, &mut kept);
                block_end = end;
            }
            block.push((part, end - start));
        }
        lay_out(&mut block, block_end, &mut kept);
        kept.reverse();
        *self = Self { merged: kept.len(), own: kept, ..Self::default() };
    }
}

/// Adds one segment for each part of the block, latest first.
fn lay_out(block: &mut Vec<(PartId, u64)>, mut end: u64, kept: &mut Vec<Segment>) {
    tiny_sort::stable::sort_by_key(block, |(part, _)| *part);
    for same in block.chunk_by(|a, b| a.0 == b.0) {
        end -= same.iter().map(|(_, length)| length).sum::<u64>();
        kept.push(Segment { start: end, part: same[0].0 });
    }
    block.clear();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(path: &Path, from: u64, to: u64) -> [u64; 5] {
        let mut totals = [0; 5];
        for (start, end, part) in path.between(from, to) {
            totals[part.0 as usize] += end - start;
        }
        totals
    }

    #[test]
    fn a_copy_goes_its_own_way_from_any_earlier_time() {
        let mut parent = Path::default();
        parent.push(10, PartId(0));
        parent.push(30, PartId(1));
        let mut child = parent.share();
        child.push(20, PartId(2));
        parent.push(40, PartId(3));
        assert_eq!(totals(&child, 0, 50), [10, 0, 30, 0, 0]);
        assert_eq!(totals(&parent, 15, 50), [15, 10, 0, 10, 0]);
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded(4))]
        #[test]
        fn merging_keeps_every_total_and_nearly_every_period_s_in_little_room(
            steps in proptest::collection::vec((0..2_u32, 1..1000_u64), 40_000)
        ) {
            let (mut merged, mut exact, mut now) = (Path::default(), Path::default(), 1);
            for (index, (part, length)) in (0..).zip(steps) {
                // The mix changes over time, so that a segment in the wrong place would show.
                let part = PartId(part + index / 10_000);
                merged.push(now, part);
                exact.push(now, part);
                merged.keep_small(now);
                now += length;
            }
            assert_eq!(totals(&merged, 0, now), totals(&exact, 0, now));
            assert!(merged.between(0, now).count() < 3000);
            for length in [now / 1000, now / 30, now / 4, now / 2] {
                let [ours, true_ones] = [&merged, &exact].map(|path| totals(path, now - length, now));
                assert!(ours.iter().zip(true_ones).all(|(a, b)| a.abs_diff(b) <= length / 20));
            }
        }
    }
}
