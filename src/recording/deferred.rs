//! Samples whose program's frames come in a later record, as the thread leaves the kernel.

use perf_event_open_sys::bindings::PERF_CONTEXT_USER_DEFERRED;
use rustc_hash::FxHashMap;

use crate::model::{Tid, little_endian};

/// Past this, a sample goes on without those frames.
const MOST_BYTES: usize = 64 << 20;

/// Their records, by thread, each with the cookie that the later one has too.
#[derive(Default)]
pub struct Deferred {
    held: FxHashMap<Tid, Vec<(u64, Vec<u8>)>>,
    bytes: usize,
}

/// Such a chain ends in a mark and the cookie.
#[inline]
pub fn cookie(chain: &[u8]) -> Option<u64> {
    let (mark, cookie) = chain.last_chunk::<16>()?.split_at(8);
    (little_endian(mark) == PERF_CONTEXT_USER_DEFERRED).then(|| little_endian(cookie))
}

impl Deferred {
    /// Returns whether there was room.
    pub fn hold(&mut self, tid: Tid, cookie: u64, record: &[u8]) -> bool {
        let has_room = self.bytes < MOST_BYTES;
        if has_room {
            self.bytes += record.len();
            self.held.entry(tid).or_default().push((cookie, record.into()));
        }
        has_room
    }

    pub fn release(&mut self, tid: Tid) -> Vec<(u64, Vec<u8>)> {
        let held = self.held.remove(&tid).unwrap_or_default();
        self.bytes -= held.iter().map(|(_, record)| record.len()).sum::<usize>();
        held
    }

    pub fn threads(&self) -> Vec<Tid> {
        let mut all: Vec<_> = self.held.keys().copied().collect();
        tiny_sort::stable::sort(&mut all);
        all
    }
}
