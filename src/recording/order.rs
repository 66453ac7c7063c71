//! Putting a recording's records in the order of their times.
//!
//! A recorder empties one CPU's ring after another, and marks the end of each such round. What it
//! finds in a round is no older than the newest record of the round before the last.

use crate::model::Timestamp;

/// Past this, the older half goes on without waiting for its round to end.
const MOST_BYTES: usize = 96 << 20;

#[derive(Clone, Copy)]
struct Entry {
    time: Timestamp,
    /// In the file.
    offset: u64,
    start: u32,
    size: u32,
}

#[derive(Default)]
pub struct Order {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    newest: Timestamp,
    newest_of_last_round: Timestamp,
    /// Up to which records went on early.
    forced: Timestamp,
    /// How many came too late for that.
    pub late: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    Round,
    Half,
    All,
}

impl Order {
    pub fn push(&mut self, time: Timestamp, offset: u64, record: &[u8]) {
        self.late += u64::from(time.0 > 0 && time < self.forced);
        self.newest = self.newest.max(time);
        self.entries.push(Entry {
            time,
            offset,
            start: self.bytes.len() as u32,
            size: record.len() as u32,
        });
        self.bytes.extend_from_slice(record);
    }

    /// Whether sorting what it holds costs next to nothing.
    pub fn is_small(&self) -> bool {
        self.entries.len() < 256
    }

    pub fn is_full(&self) -> bool {
        // Sorting takes room for the entries once more.
        self.bytes.len() + 2 * size_of_val(&self.entries[..]) >= MOST_BYTES
    }

    /// Passes on each record with its offset. Those of one time keep their order.
    pub fn release<E>(
        &mut self,
        how: Release,
        mut each: impl FnMut(u64, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let limit = self.newest_of_last_round;
        if how == Release::Round {
            self.newest_of_last_round = self.newest;
        }
        self.entries.sort_by_key(|entry| entry.time);
        let count = match how {
            Release::Round => self.entries.partition_point(|entry| entry.time <= limit),
            Release::Half => self.entries.len().div_ceil(2),
            Release::All => self.entries.len(),
        };
        for Entry { time, offset, start, size } in self.entries.drain(..count) {
            self.forced = if how == Release::Half { time } else { self.forced };
            each(offset, &self.bytes[start as usize..][..size as usize])?;
        }
        self.entries.sort_by_key(|entry| entry.start);
        let mut end = 0;
        // Most of those that are left lie side by side, and move as one.
        for run in self.entries.chunk_by_mut(|one, next| one.start + one.size == next.start) {
            let (start, last) = (run[0].start, run[run.len() - 1]);
            self.bytes.copy_within(start as usize..(last.start + last.size) as usize, end as usize);
            for entry in run {
                (entry.start, end) = (end, end + entry.size);
            }
        }
        self.bytes.truncate(end as usize);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn rounds_that_overlap_come_out_in_order(rounds in prop::collection::vec(prop::collection::vec(0..20_u64, 0..12), 0..12)) {
            let (mut order, mut expected, mut released) = (Order::default(), Vec::new(), Vec::new());
            let mut collect = |_, record: &[u8]| {
                released.push(record[0]);
                Ok::<_, ()>(())
            };
            for (round, delays) in (0..).zip(rounds) {
                for time in delays.iter().map(|delay| 10 * round + delay) {
                    order.push(Timestamp(time), 0, &vec![expected.len() as u8; 1 + time as usize % 5]);
                    expected.push((time, expected.len() as u8));
                }
                order.release(Release::Round, &mut collect).unwrap();
            }
            order.release(Release::All, &mut collect).unwrap();
            expected.sort();
            prop_assert_eq!(released, expected.iter().map(|(_, serial)| *serial).collect::<Vec<_>>());
        }
    }
}
