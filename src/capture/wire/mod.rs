//! perf's records, as the kernel writes them (perf_event_open(2)) and as perf.data stores them.
//!
//! Each parser gives None for a record that is too short for what it claims to hold.
//!
//! Depends on `model`.

mod context;
mod sample;

pub use context::context;
pub use sample::{Layout, Parts, Stamp};

use perf_event_open_sys::bindings as perf;

use crate::model::{Cursor, Privilege, little_endian};

/// The size of the kind, flags and size that start every record.
pub const HEADER: usize = 8;

#[inline]
pub fn kind(record: &[u8]) -> u32 {
    record.get(..4).map_or(0, little_endian) as u32
}

#[inline]
pub fn flags(record: &[u8]) -> u32 {
    record.get(4..6).map_or(0, little_endian) as u32
}

#[inline]
pub fn privilege(record: &[u8]) -> Privilege {
    match flags(record) & perf::PERF_RECORD_MISC_CPUMODE_MASK {
        perf::PERF_RECORD_MISC_KERNEL => Privilege::Kernel,
        perf::PERF_RECORD_MISC_GUEST_KERNEL
        | perf::PERF_RECORD_MISC_GUEST_USER
        | perf::PERF_RECORD_MISC_HYPERVISOR => Privilege::Elsewhere,
        _ => Privilege::User,
    }
}

#[inline]
pub fn size(record: &[u8]) -> usize {
    record.get(6..HEADER).map_or(0, little_endian) as usize
}

/// What follows the header.
pub fn body(record: &[u8]) -> Cursor<'_> {
    Cursor(record.get(HEADER..).unwrap_or_default())
}
