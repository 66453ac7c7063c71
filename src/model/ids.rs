//! Ids, times and addresses, kept apart by type.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A process id, as rtrace's own pid namespace numbers it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Pid(pub u32);

/// A thread id, as rtrace's own pid namespace numbers it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Tid(pub u32);

/// The CPU of what has none, or does not say.
pub const NO_CPU: u32 = u32::MAX;

impl Pid {
    /// Whose the mappings of the kernel and its modules are.
    pub const KERNEL: Self = Self(u32::MAX);

    pub fn main_thread(self) -> Tid {
        Tid(self.0)
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Nanoseconds on the trace's clock.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub fn nanos_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// An address in a running process.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct ProcessAddress(pub u64);

/// An address as an ELF file's own tables state it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileAddress(pub u64);

/// A distance from the start of a file.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct FileOffset(pub u64);

/// The calling convention of one system call, or the kind of code on a stack.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub enum Abi {
    #[default]
    Native,
    /// The architecture's 32-bit form.
    Compat,
}

impl Abi {
    pub const fn word_size(self) -> usize {
        match self {
            Self::Native => 8,
            Self::Compat => 4,
        }
    }
}

/// A thread's name: up to 15 bytes of the target's choosing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Comm(#[serde(with = "super::as_bytes")] [u8; 16]);

impl Comm {
    #[inline]
    pub fn new(name: &[u8]) -> Self {
        let name = until_nul(&name[..name.len().min(16)]);
        let mut bytes = [0; 16];
        bytes[..name.len()].copy_from_slice(name);
        Self(bytes)
    }

    /// The same as `new`, for the kernel's own field and at a fraction of the cost.
    #[inline]
    pub fn of_field(field: [u8; 16]) -> Self {
        const ONES: u128 = u128::MAX / 0xff;
        let word = u128::from_le_bytes(field);
        // The lowest bit of this is the highest of the first NUL.
        let nuls = word.wrapping_sub(ONES) & !word & ONES << 7;
        Self((word & nuls.wrapping_sub(1) & !nuls).to_le_bytes())
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        until_nul(&self.0)
    }

    /// As printable text that can stand between angle brackets.
    pub fn bracketed(&self) -> String {
        let (bytes, mut text) = (self.as_bytes(), String::new());
        for (index, &byte) in bytes.iter().enumerate() {
            match byte {
                b'"' | b'\\' => text.extend(['\\', byte.into()]),
                b'\t'..=b'\r' => text.extend(['\\', b"tnvfr"[usize::from(byte - b'\t')].into()]),
                b' '..=b'~' if !b"<>".contains(&byte) => text.push(byte.into()),
                // A short escape would swallow a digit that follows it.
                _ if matches!(bytes.get(index + 1), Some(b'0'..=b'7')) => {
                    text += &format!("\\{byte:03o}")
                }
                _ => text += &format!("\\{byte:o}"),
            }
        }
        text
    }
}

#[inline]
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len())]
}

/// Reads a little-endian integer of up to eight bytes.
#[inline]
pub fn little_endian(bytes: &[u8]) -> u64 {
    if let Some(word) = bytes.first_chunk() {
        return u64::from_le_bytes(*word);
    }
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Widens the low `size` bytes of `bits` as a signed number.
#[inline]
pub fn sign_extend(bits: u64, size: usize) -> i64 {
    let unused = 64 - 8 * size.clamp(1, 8);
    (bits << unused) as i64 >> unused
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Decimal or `0x` hexadecimal, with either sign, that fits in 64 bits.
pub fn parse_integer(text: &str) -> Option<i128> {
    let (sign, digits) = text
        .strip_prefix('-')
        .map_or((1, text.strip_prefix('+').unwrap_or(text)), |digits| (-1, digits));
    let (radix, digits) = digits
        .strip_prefix("0x")
        .or_else(|| digits.strip_prefix("0X"))
        .map_or((10, digits), |digits| (16, digits));
    u64::from_str_radix(digits, radix).ok().map(|magnitude| sign * i128::from(magnitude))
}
