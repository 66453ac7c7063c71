//! What the program keeps in its maps and not in a ring: the entries of calls that are in
//! progress, and the tallies of those that it has counted.

use std::mem::offset_of;
use std::sync::atomic::Ordering;

use anyhow::Result;
use bytemuck::{Pod, Zeroable, bytes_of};

use super::layouts::{EntryRecord, Header, RecordKind, SEAT_BITS, Tally, TallyRecord, Thread};
use super::loader::Loader;
use crate::capture::transport::batch::{Batch, EntryKind};
use crate::capture::transport::shared_memory::SharedMemory;
use crate::model::Timestamp;

const SEATS: usize = 1 << SEAT_BITS;

pub struct Unsent {
    seats: SharedMemory,
    /// With how many there are.
    tallies: (SharedMemory, usize),
}

/// The program may be writing it, so it is read by words.
fn read<T: Pod>(memory: &SharedMemory, offset: usize) -> T {
    let mut value = T::zeroed();
    let words = bytemuck::bytes_of_mut(&mut value).chunks_exact_mut(8);
    for (word, at) in words.zip((offset..).step_by(8)) {
        word.copy_from_slice(&memory.word(at).load(Ordering::Relaxed).to_ne_bytes());
    }
    value
}

/// As many cells as each of `cpus` can have within a budget. A call that finds none is sent.
pub fn tallies_per_cpu(cpus: u32) -> u32 {
    const BUDGET: u32 = 16 << 20;
    const ENOUGH: u32 = 1 << 14;
    ENOUGH.min(1 << (BUDGET / size_of::<Tally>() as u32 / cpus).max(1).ilog2())
}

impl Unsent {
    pub fn map(loader: &Loader, tallies: usize) -> Result<Self> {
        let map = |name, size| anyhow::Ok(SharedMemory::map(loader.map(name)?, size)?);
        Ok(Self {
            seats: map("seats", SEATS * size_of::<Thread>())?,
            tallies: (map("tallies", tallies.max(1) * size_of::<Tally>())?, tallies),
        })
    }

    /// Takes the entries from before `limit`. Their exits then come as records of their own.
    pub fn take_entries(&self, limit: Timestamp, batch: &mut Batch) {
        for seat in (0..SEATS).map(|index| index * size_of::<Thread>()) {
            let held = self.seats.word(seat + offset_of!(Thread, held_since));
            let since = held.load(Ordering::Acquire);
            if (1..limit.0).contains(&since) {
                let entry: EntryRecord = read(&self.seats, seat + offset_of!(Thread, call));
                // The program changes an entry only once it has taken it, so this copy is whole.
                if held.compare_exchange(since, 0, Ordering::AcqRel, Ordering::Relaxed).is_ok() {
                    batch.push(Timestamp(since), EntryKind::Bpf, bytes_of(&entry));
                }
            }
        }
    }

    /// Call once, when the program no longer runs.
    pub fn take_tallies(&self, now: Timestamp, batch: &mut Batch) {
        let (cells, count) = &self.tallies;
        let header = Header { kind: RecordKind::Tally as u8, time: now.0, ..Header::zeroed() };
        let all = (0..*count).map(|index| read::<Tally>(cells, index * size_of::<Tally>()));
        for tally in all.filter(|tally| tally.calls > 0) {
            batch.push(now, EntryKind::Bpf, bytes_of(&TallyRecord { header, tally }));
        }
    }
}
