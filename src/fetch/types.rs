//! The types of the values that probes fetch.

use std::rc::Rc;

use crate::model::{Value, sign_extend};

/// Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    Signed(usize),
    Unsigned(usize),
    Hex(usize),
    Float(usize),
    Pointer(usize),
    /// A pointer to a string.
    Text(usize),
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
            Self::Pointer(size) | Self::Text(size) | Self::Enum { size, .. } => size,
            Self::Bool => 1,
            Self::Opaque => 0,
        }
    }

    pub fn is_signed(&self) -> bool {
        matches!(self, Self::Signed(_) | Self::Enum { signed: true, .. })
    }

    /// The number in the low bytes of `bits`; the others hold leftovers.
    pub fn number(&self, bits: u64) -> i128 {
        let size = self.size().clamp(1, 8);
        if self.is_signed() {
            sign_extend(bits, size).into()
        } else {
            (bits & (u64::MAX >> (64 - 8 * size))).into()
        }
    }

    /// A string is shown as its address.
    pub fn value(&self, bits: u64) -> Value {
        let number = self.number(bits);
        match self {
            Self::Signed(_) => Value::Int(number as i64),
            Self::Unsigned(_) => Value::Uint(number as u64),
            Self::Hex(_) => Value::Hex(number as u64),
            Self::Float(4) => Value::Float(f32::from_bits(bits as u32).into()),
            Self::Float(8) => Value::Float(f64::from_bits(bits)),
            Self::Pointer(_) | Self::Text(_) => Value::Address(number as u64),
            Self::Bool if number > 1 => Value::Uint(number as u64),
            Self::Bool => Value::Uint(number as u64).written((number == 1).to_string()),
            Self::Enum { names, .. } => {
                match names.iter().find(|(value, _)| self.number(*value) == number) {
                    Some((_, name)) => Value::Enumerated(name.clone().into(), number as i64),
                    None => Value::Int(number as i64),
                }
            }
            Self::Float(_) | Self::Opaque => Value::Unknown,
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
