//! The requests of ioctl: their names, and the arguments that need a decoder of their own.

use super::Type;
use super::constants::requests::{ENCODED, ENCODED_32, PLAIN};
use crate::model::{Abi, Names};

/// What such an argument points to.
#[derive(Clone, Copy, Debug)]
pub enum Argument {
    /// As many bytes as a request without a row says that it has.
    Sized,
    /// Shown as the first type when given, and as the second when the call has succeeded.
    Exchange(&'static Type, &'static Type),
    /// The kernel fills it in, and wants it zeroed. So it is shown as given only if it was not.
    Blank(&'static Type),
    /// Whether the kernel fills it in, and its size.
    Termios(bool, usize),
    /// An `ifreq`, whether the kernel fills it in, and the member of its union that counts.
    Interface(bool, &'static str),
    InterfaceList,
    Mapper,
    Uuid,
    Entropy,
    /// Whether the kernel fills them in.
    KvmRegisters(bool),
}

impl Argument {
    pub fn is_output(self) -> bool {
        match self {
            Self::Termios(is_filled, _) | Self::KvmRegisters(is_filled) => is_filled,
            Self::Interface(is_filled, _) => is_filled,
            Self::Entropy => false,
            _ => true,
        }
    }
}

/// The fields of a request's number.
#[derive(Clone, Copy)]
pub struct Request {
    pub direction: u8,
    pub family: u8,
    pub number: u8,
    pub size: usize,
}

impl Request {
    pub const WRITES: u8 = 1;
    pub const READS: u8 = 2;
    pub const SIZE_SHIFT: usize = 16;
    pub const LARGEST: usize = 0x3fff;
    pub const INPUT_FAMILY: u8 = b'E';

    pub fn new(bits: u32) -> Self {
        let [number, family, ..] = bits.to_le_bytes();
        let size = bits as usize >> Self::SIZE_SHIFT & Self::LARGEST;
        Self { direction: (bits >> 30) as u8, family, number, size }
    }
}

/// Several drivers can use one number. The names are in the order of the alphabet.
pub fn request_names(request: u32, abi: Abi) -> Vec<&'static str> {
    let having = |names: &'static Names| {
        names.0.iter().filter(move |name| name.value == u64::from(request)).map(|name| name.text)
    };
    let mut names: Vec<_> = having(&PLAIN).chain(having(&ENCODED)).collect();
    if abi == Abi::Compat {
        names.retain(|text| !ENCODED_32.0.iter().any(|name| name.text == *text));
        names.extend(having(&ENCODED_32));
    }
    names.sort_unstable();
    names.dedup();
    names
}
