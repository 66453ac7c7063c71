//! One order for the records of all rings.

use super::batch::{Batch, Origin};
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
    /// Offsets count through the held bytes first, then through the new batch's.
    order: Vec<(Timestamp, usize)>,
}

impl Merger {
    pub fn merge(&mut self, batch: &Batch, mut each: impl FnMut(Timestamp, Origin, &[u8])) {
        let held_size = self.held.bytes.len();
        self.order.clear();
        self.order.extend(
            self.held.index().chain(batch.index().map(|(time, offset)| (time, held_size + offset))),
        );
        // The stable sort finds each ring's run, and so costs a merge.
        self.order.sort_by_key(|(time, _)| *time);
        self.spare.bytes.clear();
        for &(time, offset) in &self.order {
            let entry = offset
                .checked_sub(held_size)
                .map_or_else(|| self.held.entry_at(offset), |offset| batch.entry_at(offset));
            match entry {
                Some(entry) if time < batch.settled => each(time, entry.origin, entry.payload),
                Some(entry) => self.spare.push(time, entry.origin, entry.payload),
                None => {}
            }
        }
        std::mem::swap(&mut self.held, &mut self.spare);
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
                batch.push(Timestamp(*time), Origin::Perf, &[serial.next().unwrap()]);
            }
            merger.merge(&batch, |time, _, payload| released.push((time.0, payload[0])));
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
