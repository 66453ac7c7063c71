//! Which code was at an address at a time.

use rustc_hash::FxHashMap;

use crate::model::Timestamp;

/// How long after its code ran a name may still be written.
pub const PATIENCE_NS: u64 = 1_000_000_000;
/// Of one file. Each takes some 150 bytes of that.
const MOST_BYTES: usize = 256 << 20;
const LARGEST_CODE: u64 = 1 << 30;
const LONGEST_NAME: usize = 4096;
/// How many names are shown for an address where the time cannot tell them apart.
const MOST_RIVALS: usize = 3;
/// How many entries of one time are looked at for those.
const RIVAL_SEARCH: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Code {
    pub start: u64,
    pub size: u64,
    pub since: Timestamp,
    /// When it moved away.
    pub until: Option<Timestamp>,
    pub name: Box<[u8]>,
    /// In a jitdump, the offsets of its load, line and unwinding records.
    pub records: [Option<std::num::NonZeroU64>; 3],
}

/// Indices of the code at an address. There are several where the file does not say which.
pub type Found = Vec<usize>;

#[derive(Default)]
pub struct Table {
    codes: Vec<Code>,
    /// By a size's bits, and an address without that many. So each code is in at most two.
    buckets: FxHashMap<(u32, u64), Vec<u32>>,
    /// A bit for each size in use.
    sizes: u64,
    bytes: usize,
}

impl Table {
    /// Entries come in the order in which they took effect. None if it is not kept.
    pub fn add(&mut self, mut code: Code) -> Option<usize> {
        const OVERHEAD: usize = 150;
        let last = code.start.checked_add(code.size.checked_sub(1)?)?;
        if code.size > LARGEST_CODE || self.is_full() {
            return None;
        }
        if code.name.len() > LONGEST_NAME {
            code.name = code.name[..LONGEST_NAME].into();
        }
        // Threads write their entries in turn, but read the clock before that.
        code.since = code.since.max(self.codes.last().map_or(Timestamp(0), |last| last.since));
        // Few sizes make for few buckets to look in.
        let bits = code.size.next_power_of_two().ilog2().max(8).next_multiple_of(4);
        self.sizes |= 1 << bits;
        for bucket in code.start >> bits..=last >> bits {
            self.buckets.entry((bits, bucket)).or_default().push(self.codes.len() as u32);
        }
        self.bytes += OVERHEAD + code.name.len();
        self.codes.push(code);
        Some(self.codes.len() - 1)
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MOST_BYTES
    }

    pub fn get(&self, index: usize) -> &Code {
        &self.codes[index]
    }

    pub fn end(&mut self, index: usize, time: Timestamp) {
        self.codes[index].until = Some(time);
    }

    /// For each size, the entries that may hold `address`: those up to `time`, and the later ones.
    fn near(&self, address: u64, time: Timestamp) -> impl Iterator<Item = (&[u32], &[u32])> {
        let sizes = (0..64).step_by(4).filter(|bits| self.sizes >> bits & 1 == 1);
        sizes.filter_map(move |bits| self.buckets.get(&(bits, address >> bits))).map(
            move |bucket| {
                bucket.split_at(bucket.partition_point(|&at| self.codes[at as usize].since <= time))
            },
        )
    }

    fn holds(&self, index: u32, address: u64) -> bool {
        let code = &self.codes[index as usize];
        address.wrapping_sub(code.start) < code.size
    }

    /// The last code that was put at `address` by `time`, unless it has moved away.
    pub fn at(&self, address: u64, time: Timestamp) -> Option<usize> {
        let last = self
            .near(address, time)
            .filter_map(|(earlier, _)| earlier.iter().rfind(|&&index| self.holds(index, address)));
        let index = *last.max()? as usize;
        self.codes[index].until.is_none_or(|until| time < until).then_some(index)
    }

    /// The first code that was said to be at `address` after `time`.
    fn after(&self, address: u64, time: Timestamp) -> Option<usize> {
        let first = self
            .near(address, time)
            .filter_map(|(_, later)| later.iter().find(|&&index| self.holds(index, address)));
        first.min().map(|&index| index as usize)
    }

    /// The code that ran at `address` at `time`. A JIT may name its code only after it has run:
    /// soon after if its times are exact, and Java writes its map at its exit.
    pub fn near_time(&self, address: u64, time: Timestamp, is_exact: bool) -> Option<usize> {
        let is_near = |index: &usize| self.codes[*index].since.nanos_since(time) <= PATIENCE_NS;
        self.at(address, time)
            .or_else(|| self.after(address, time).filter(|index| !is_exact || is_near(index)))
    }

    /// The code at `address` that has the same time as `index`: each name once, the latest first.
    pub fn rivals(&self, address: u64, index: usize) -> Found {
        let time = self.codes[index].since;
        let mut all: Vec<_> = self
            .near(address, time)
            .flat_map(|(earlier, _)| {
                let same = |at: &&u32| self.codes[**at as usize].since == time;
                earlier.iter().rev().take(RIVAL_SEARCH).take_while(same)
            })
            .filter(|&&at| self.holds(at, address))
            .map(|&at| at as usize)
            .chain([index])
            .collect();
        all.sort_unstable();
        let mut found = Found::new();
        for &at in all.iter().rev() {
            let is_new = found.iter().all(|&known| self.codes[known].name != self.codes[at].name);
            found.extend((is_new && found.len() < MOST_RIVALS).then_some(at));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn a_lookup_agrees_with_a_search_of_every_entry(
            entries in prop::collection::vec((0..9000_u64, prop_oneof![1..40_u64, 1..6000_u64]), 0..40),
            address in 0..12000_u64,
            time in 0..40_usize,
        ) {
            let mut table = Table::default();
            for (since, &(start, size)) in (0..).map(Timestamp).zip(&entries) {
                table.add(Code { start, size, since, ..Code::default() });
            }
            let holds = |index: &usize| (entries[*index].0..entries[*index].0 + entries[*index].1).contains(&address);
            let holders = || (0..entries.len()).filter(holds);
            prop_assert_eq!(table.at(address, Timestamp(time as u64)), holders().rfind(|&index| index <= time));
            prop_assert_eq!(table.after(address, Timestamp(time as u64)), holders().find(|&index| index > time));
        }
    }
}
