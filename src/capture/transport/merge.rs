//! One order for the records of all rings.

use super::batch::{Batch, EntryKind};
use crate::model::Timestamp;

/// Releases records by time, up to each batch's settled time, and keeps the rest for the next.
///
/// A record is committed before the thread that made it runs on. So whatever led to a record
/// stamped before a pass began is in the rings during that pass. Records with equal times keep
/// the order in which they were read, which within one ring is the order in which they fired.
#[derive(Default)]
pub struct Merger {
    held: Batch,
    spare: Batch,
    /// Each record's time, batch and offset.
    order: Vec<(Timestamp, u32, u32)>,
}

impl Merger {
    /// Returns the last batch's settled time, which holds for all of them.
    pub fn merge(
        &mut self,
        batches: &[Batch],
        mut each: impl FnMut(Timestamp, EntryKind, &[u8]),
    ) -> Timestamp {
        let settled = batches.last().map(|batch| batch.settled).unwrap_or_default();
        let batches: Vec<_> = [&self.held].into_iter().chain(batches).collect();
        self.order.clear();
        for (index, batch) in (0..).zip(&batches) {
            self.order.extend(batch.index().map(|(time, offset)| (time, index, offset as u32)));
        }
        // The stable sort finds each ring's run, and so costs a merge.
        self.order.sort_by_key(|(time, ..)| *time);
        self.spare.bytes.clear();
        for &(time, index, offset) in &self.order {
            match batches[index as usize].entry_at(offset as usize) {
                Some(entry) if time < settled => each(time, entry.kind, entry.payload),
                Some(entry) => self.spare.push(time, entry.kind, entry.payload),
                None => {}
            }
        }
        std::mem::swap(&mut self.held, &mut self.spare);
        settled
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each batch is its settled time and its records' times; a record's payload is its serial number.
    fn merged(batches: &[(u64, Vec<u64>)]) -> Vec<(u64, u8)> {
        let (mut merger, mut released, mut serial) = (Merger::default(), Vec::new(), 0..);
        for (settled, times) in batches {
            let mut batch = Batch { settled: Timestamp(*settled), ..Batch::default() };
            for time in times {
                batch.push(Timestamp(*time), EntryKind::Perf, &[serial.next().unwrap()]);
            }
            merger.merge(&[batch], |time, _, payload| released.push((time.0, payload[0])));
        }
        released
    }

    #[test]
    fn a_record_waits_for_an_earlier_one_from_a_ring_read_before_it() {
        assert_eq!(merged(&[(10, vec![5, 12]), (20, vec![11])]), [(5, 0), (11, 2), (12, 1)]);
    }

    #[test]
    fn equal_times_keep_the_order_of_firing_across_batches() {
        assert_eq!(merged(&[(7, vec![7, 7]), (9, vec![7, 7])]), [(7, 0), (7, 1), (7, 2), (7, 3)]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn every_record_comes_out_once_and_in_order(delays in prop::collection::vec(prop::collection::vec(0..25_u64, 0..12), 0..12)) {
            let mut batches: Vec<_> = (0..).zip(delays).map(|(pass, delays)| (10 * (pass + 1), delays.iter().map(|delay| 10 * pass + delay).collect::<Vec<_>>())).collect();
            let mut expected: Vec<_> = batches.iter().flat_map(|(_, times)| times.clone()).zip(0..).collect();
            expected.sort();
            batches.push((u64::MAX, Vec::new()));
            prop_assert_eq!(merged(&batches), expected);
        }
    }
}
