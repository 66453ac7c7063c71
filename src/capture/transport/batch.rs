//! What one pass over the rings copied out.

use crate::model::{Timestamp, little_endian};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Bpf,
    Perf,
    /// This and the next hold a count.
    LostEvents,
    LostContext,
}

const HEADER: usize = 16;

#[derive(Default)]
pub struct Batch {
    /// Entries, each a time, a size, a kind and the payload.
    pub bytes: Vec<u8>,
    /// Whatever led to a record from before this time is in this batch or an earlier one.
    /// Zero where that is not known.
    pub settled: Timestamp,
}

pub struct Entry<'a> {
    pub time: Timestamp,
    pub kind: EntryKind,
    pub payload: &'a [u8],
}

impl Batch {
    #[inline]
    pub fn push(&mut self, time: Timestamp, kind: EntryKind, payload: &[u8]) {
        let header = u128::from(time.0) | (payload.len() as u128) << 64 | (kind as u128) << 96;
        self.bytes.extend_from_slice(&header.to_le_bytes());
        self.bytes.extend_from_slice(payload);
    }

    #[inline]
    pub fn entry_at(&self, offset: usize) -> Option<Entry<'_>> {
        let (header, rest) = self.bytes.get(offset..)?.split_first_chunk::<HEADER>()?;
        let kinds =
            [EntryKind::Bpf, EntryKind::Perf, EntryKind::LostEvents, EntryKind::LostContext];
        Some(Entry {
            time: Timestamp(little_endian(&header[..8])),
            kind: *kinds.get(usize::from(header[12]))?,
            payload: rest.get(..little_endian(&header[8..12]) as usize)?,
        })
    }

    /// Each entry's time and offset.
    pub fn index(&self) -> impl Iterator<Item = (Timestamp, usize)> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let (offset, entry) = (next, self.entry_at(next)?);
            next += HEADER + entry.payload.len();
            Some((entry.time, offset))
        })
    }
}
