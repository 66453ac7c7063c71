//! A stretch of the target's memory, of which only the start may have been copied.

use crate::decode::syscall::memory::Raw;
use crate::model::Value;

#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub address: u64,
    pub size: usize,
    pub copied: &'a [u8],
}

impl<'a> Span<'a> {
    pub fn skip(self, count: usize) -> Self {
        Self {
            address: self.address.wrapping_add(count as u64),
            size: self.size.saturating_sub(count),
            copied: Raw(self.copied).from(count),
        }
    }

    pub fn take(self, count: usize) -> Self {
        Self { size: self.size.min(count), copied: Raw(self.copied).slice(0, count), ..self }
    }

    /// Its first bytes, or else the value that says that they could not be read.
    pub fn read(self, count: usize) -> Result<Raw<'a>, Value> {
        self.copied.get(..count).map(Raw).ok_or(Value::Unreadable(self.address))
    }
}
