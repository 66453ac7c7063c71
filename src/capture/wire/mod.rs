//! perf's records, as the kernel writes them (perf_event_open(2)) and as perf.data stores them.
//!
//! Each parser gives None for a record that is too short for what it claims to hold.
//!
//! Depends on `model`.

mod context;
mod sample;

pub use context::context;
pub use sample::{Layout, Parts, Stamp};

use crate::model::{Cursor, little_endian};

/// The size of the kind, flags and size that start every record.
pub const HEADER: usize = 8;

pub fn kind(record: &[u8]) -> u32 {
    record.get(..4).map_or(0, little_endian) as u32
}

pub fn flags(record: &[u8]) -> u32 {
    record.get(4..6).map_or(0, little_endian) as u32
}

pub fn size(record: &[u8]) -> usize {
    record.get(6..HEADER).map_or(0, little_endian) as usize
}

/// What follows the header.
pub fn body(record: &[u8]) -> Cursor<'_> {
    Cursor(record.get(HEADER..).unwrap_or_default())
}
