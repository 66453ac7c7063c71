//! The target's memory at one moment, as far as it was copied.

use crate::model::{ByteStyle, SlotKind, Slots, Value, little_endian, sign_extend};

#[derive(Clone, Copy, Default)]
pub struct Memory<'a> {
    pub copied: Slots<'a>,
    /// What the call's exit added about this moment.
    pub later: Slots<'a>,
    /// The address of the value that is being decoded.
    pub address: u64,
}

impl<'a> Memory<'a> {
    pub fn new(copied: Slots<'a>, later: Slots<'a>) -> Self {
        Self { copied, later, address: 0 }
    }

    pub fn at(self, address: u64) -> Self {
        Self { address, ..self }
    }

    /// As many of the `size` bytes at `address` as were copied.
    #[inline]
    pub fn up_to(&self, address: u64, size: usize) -> &'a [u8] {
        let first = self.copied.of_kind(SlotKind::Memory);
        let mut longest: &[u8] = &[];
        for (start, data) in first.chain(self.later.of_kind(SlotKind::Retried)) {
            let tail = data.get(address.wrapping_sub(start) as usize..).unwrap_or_default();
            if tail.len() >= size {
                return &tail[..size];
            } else if tail.len() > longest.len() {
                longest = tail;
            }
        }
        longest
    }

    pub fn exactly(&self, address: u64, size: usize) -> Option<&'a [u8]> {
        Some(self.up_to(address, size)).filter(|data| data.len() == size && address != 0)
    }

    pub fn int(&self, address: u64) -> Option<u32> {
        self.exactly(address, 4).map(|bytes| little_endian(bytes) as u32)
    }

    /// The string at `address`, cut after `limit` bytes.
    pub fn string(&self, address: u64, limit: usize) -> Value {
        match self.up_to(address, limit.saturating_add(1)) {
            [] => unreadable(address),
            data => string(data, limit),
        }
    }

    /// The `size` bytes at `address`, cut after `limit`.
    pub fn bytes(&self, address: u64, size: usize, limit: usize, style: ByteStyle) -> Value {
        let data = self.up_to(address, size.min(limit));
        if address == 0 || (data.is_empty() && size.min(limit) > 0) {
            return unreadable(address);
        }
        Value::bytes(data, data.len() < size, style)
    }
}

/// The string that starts `data`. Without its NUL there, it counts as cut.
pub fn string(data: &[u8], limit: usize) -> Value {
    match data.iter().take(limit.saturating_add(1)).position(|&byte| byte == 0) {
        Some(end) => Value::text(&data[..end]),
        None => Value::bytes(&data[..data.len().min(limit)], true, ByteStyle::Text),
    }
}

pub fn unreadable(address: u64) -> Value {
    if address == 0 { Value::Address(0) } else { Value::Unreadable(address) }
}

/// Ends an array whose next item, at this address, could not be read.
pub fn cut_short(address: u64) -> Value {
    Value::Unreadable(address).written(format!("... /* {address:#x} */"))
}

/// Reads the fields of a structure by offset. What lies past the end reads as zero.
#[derive(Clone, Copy)]
pub struct Raw<'a>(pub &'a [u8]);

impl<'a> Raw<'a> {
    pub fn slice(self, at: usize, size: usize) -> &'a [u8] {
        let tail = self.from(at);
        &tail[..size.min(tail.len())]
    }

    pub fn from(self, at: usize) -> &'a [u8] {
        self.0.get(at..).unwrap_or_default()
    }

    pub fn unsigned(self, at: usize, size: usize) -> u64 {
        little_endian(self.slice(at, size))
    }

    pub fn signed(self, at: usize, size: usize) -> i64 {
        sign_extend(self.unsigned(at, size), size)
    }

    pub fn int(self, at: usize) -> Value {
        Value::Int(self.signed(at, 4))
    }

    pub fn uint(self, at: usize) -> Value {
        Value::Uint(self.unsigned(at, 4))
    }
}

/// The positions of the bits that are set.
pub fn set_bits(bytes: &[u8]) -> impl Iterator<Item = usize> {
    (0..bytes.len() * 8).filter(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1)
}
