//! The types of the values that probes fetch.

use std::rc::Rc;

use crate::model::sign_extend;

/// Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Signed(usize),
    Unsigned(usize),
    Hex(usize),
    Float(usize),
    Pointer(usize),
    /// A pointer to a string.
    Text(usize),
    /// A pointer to bytes whose number is another value.
    Buffer {
        size: usize,
        is_text: bool,
    },
    Bool,
    Enum {
        size: usize,
        signed: bool,
        names: Rc<[(u64, String)]>,
    },
    /// A structure, or anything else that no one word holds.
    Opaque,
}

impl Type {
    pub fn size(&self) -> usize {
        match *self {
            Self::Signed(size) | Self::Unsigned(size) | Self::Hex(size) | Self::Float(size) => size,
            Self::Pointer(size) | Self::Text(size) => size,
            Self::Buffer { size, .. } | Self::Enum { size, .. } => size,
            Self::Bool => 1,
            Self::Opaque => 0,
        }
    }

    pub fn is_signed(&self) -> bool {
        matches!(self, Self::Signed(_) | Self::Enum { signed: true, .. })
    }

    /// The bits of a word that a value of this type takes.
    pub fn mask(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.size().clamp(1, 8))
    }

    /// Zero for a type without a sign.
    pub fn sign_bit(&self) -> u64 {
        if self.is_signed() { self.mask() / 2 + 1 } else { 0 }
    }

    /// The number in the low bytes of `bits`; the others hold leftovers.
    pub fn number(&self, bits: u64) -> i128 {
        if self.is_signed() {
            sign_extend(bits, self.size().clamp(1, 8)).into()
        } else {
            (bits & self.mask()).into()
        }
    }

    /// The nearest type that probe definitions have, for anything but a string.
    pub fn probe_type(&self) -> String {
        let letter = match self {
            _ if self.is_signed() => 's',
            Self::Unsigned(_) | Self::Bool | Self::Enum { .. } => 'u',
            _ => 'x',
        };
        format!("{letter}{}", 8 * self.size().clamp(1, 8))
    }
}
