//! The memory that unwinding reads.

use crate::model::{StackEnd, little_endian};

pub trait StackMemory {
    /// The number in the `size` bytes at `address`, or [`StackEnd::Truncated`].
    fn read(&self, address: u64, size: usize) -> Result<u64, StackEnd>;

    /// Whether what is missing lies between the frame records, and not past the end of a copy.
    fn has_only_frame_records(&self) -> bool {
        false
    }
}

impl StackMemory for &dyn StackMemory {
    fn read(&self, address: u64, size: usize) -> Result<u64, StackEnd> {
        (**self).read(address, size)
    }
}

/// The copied parts of a stack, each with its address.
pub struct StackCopy<'a>(pub Vec<(u64, &'a [u8])>);

impl StackMemory for StackCopy<'_> {
    #[inline]
    fn read(&self, address: u64, size: usize) -> Result<u64, StackEnd> {
        let within = |(start, data): &(u64, &[u8])| {
            data.get(address.wrapping_sub(*start) as usize..)?.get(..size).map(little_endian)
        };
        self.0.iter().find_map(within).ok_or(StackEnd::Truncated)
    }
}

/// A copy that was made by following frame pointers.
pub struct FrameRecords<'a>(pub &'a StackCopy<'a>);

impl StackMemory for FrameRecords<'_> {
    fn read(&self, address: u64, size: usize) -> Result<u64, StackEnd> {
        self.0.read(address, size)
    }

    fn has_only_frame_records(&self) -> bool {
        true
    }
}
