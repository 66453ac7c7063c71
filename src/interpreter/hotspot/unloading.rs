//! When a JVM last unloaded a class. A later one can take its very addresses, so an event from before
//! then cannot be sure of such a class's methods. The JVM counts them among the figures for `jstat`.

use super::tables::Tables;
use crate::interpreter::Memory;
use crate::model::Timestamp;

const MOST_COUNTERS: u64 = 4096;

pub struct Unloading {
    /// None under `-XX:-UsePerfData`.
    counter_address: Option<u64>,
    count: u64,
    /// When the count was last seen to have changed.
    noticed: Timestamp,
}

impl Unloading {
    pub fn new(memory: &Memory, tables: &Tables) -> Self {
        Self { counter_address: find_counter(memory, tables), count: 0, noticed: Timestamp(0) }
    }

    pub fn look(&mut self, memory: &Memory, now: &dyn Fn() -> Timestamp) {
        if let Some(count) = self.counter_address.and_then(|address| memory.word(address, 0))
            && std::mem::replace(&mut self.count, count) != count
        {
            // After the reading, since we may have been off the CPU for a whole collection before it.
            self.noticed = now();
        }
    }

    /// The time from which on all that has been read so far was there.
    pub fn settled_since(&self, memory: &Memory) -> Timestamp {
        match self.counter_address.map(|address| memory.copy(address, 8)) {
            Some(count) if count.as_deref() != Some(&self.count.to_le_bytes()) => {
                Timestamp(u64::MAX)
            }
            _ => self.noticed,
        }
    }
}

fn find_counter(memory: &Memory, tables: &Tables) -> Option<u64> {
    let field = |name| tables.get(name).ok();
    let start = memory.word(field("PerfMemory::_prologue")?, 0)?;
    let mut entry =
        start.wrapping_add(memory.int(start, field("PerfDataPrologue::entry_offset")?)?);
    for _ in 0..memory.int(start, field("PerfDataPrologue::num_entries")?)?.min(MOST_COUNTERS) {
        let part = |name| Some(entry.wrapping_add(memory.int(entry, field(name)?)?));
        if memory.c_name(part("PerfDataEntry::name_offset")?) == b"java.cls.unloadedClasses" {
            return part("PerfDataEntry::data_offset");
        }
        entry = part("PerfDataEntry::entry_length")?;
    }
    None
}
