//! The requests of ioctl: their names, and the arguments that need a decoder of their own.

use super::constants::requests::{ENCODED, ENCODED_32, PLAIN};
use super::table::IOCTL;
use super::{Direction, Member, Type};
use crate::model::{Abi, Names};

/// What such an argument points to.
#[derive(Clone, Copy, Debug)]
pub enum Argument {
    /// As many bytes as a request without a row says that it has.
    Sized,
    /// A structure that is shown as it was given, and then as the kernel has answered.
    Staged(&'static Stages),
    /// A device's own number, in the place of a structure.
    Bare(&'static Type, Direction),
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

#[derive(Debug)]
pub struct Stages {
    pub given: Type,
    pub answer: Type,
    /// `Out`, or `Left` where a failure has an answer too.
    pub direction: Direction,
    pub joint: Joint,
}

/// Where an answer is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joint {
    /// Its fields follow the given ones.
    Within,
    /// After `=>`.
    Apart,
    /// The same, and where there is none its address stands there.
    AlwaysApart,
    /// The same as `Apart`, but there is none if the list of this name is empty or cannot be read.
    AfterList(&'static str),
}

/// The numbers of devices that have a decoder of their own.
#[derive(Clone, Copy, Debug)]
pub enum DeviceNotation {
    Character,
    /// That of a video device's control.
    ControlId,
    FourCharacters,
    FunctionKey,
    /// A character of Unicode, or a position in the font.
    Glyph,
    KeyTable,
    KeyValue,
    Nanoseconds,
    Port,
    /// In ticks of the speaker's clock.
    Period,
    /// A period, and above it a duration.
    Tone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceShape {
    Fraction,
    /// Seconds and nanoseconds, with their date.
    Moment,
    Uuid,
}

impl Argument {
    pub fn is_output(self) -> bool {
        match self {
            Self::Termios(is_filled, _) | Self::KvmRegisters(is_filled) => is_filled,
            Self::Interface(is_filled, _) => is_filled,
            Self::Bare(_, direction) => direction == Direction::Out,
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
    pub const BOTH_WAYS: u8 = Self::READS | Self::WRITES;
    pub const SIZE_SHIFT: usize = 16;
    pub const LARGEST: usize = 0x3fff;
    pub const INPUT_FAMILY: u8 = b'E';

    pub const NAMESPACE_FAMILY: u8 = 0xb7;

    /// `NS_MNT_GET_INFO` and the two after it state the size of their caller's version.
    pub fn asks_for_mount_namespace(self) -> bool {
        (self.family, self.direction) == (Self::NAMESPACE_FAMILY, Self::READS)
            && (10..=12).contains(&self.number)
    }

    /// Whether any request of its family has its argument decoded.
    pub fn is_of_decoded_family(self) -> bool {
        let decoded = IOCTL.list.iter().filter(|row| !row.args.iter().any(is_unlisted));
        let mut requests = decoded.flat_map(|row| row.names.0);
        requests.any(|name| Self::new(name.value as u32).family == self.family)
    }

    pub fn new(bits: u32) -> Self {
        let [number, family, ..] = bits.to_le_bytes();
        let size = bits as usize >> Self::SIZE_SHIFT & Self::LARGEST;
        Self { direction: (bits >> 30) as u8, family, number, size }
    }
}

fn is_unlisted(argument: &Member) -> bool {
    matches!(argument.kind, Type::Ioctl(Argument::Sized))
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
