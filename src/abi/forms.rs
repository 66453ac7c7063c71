//! How a type varies: with another value, with a structure's size, or between the bits of a word.

use super::{Member, Style, Type};
use crate::model::Abi;

/// The number that picks a case of a `Choice` or an `Either`.
#[derive(Clone, Copy, Debug)]
pub enum Selector {
    /// These bits of the argument at this position.
    Argument(usize, u64),
    /// The `int` that the argument at this position points to. Each case must copy it.
    Pointed(usize),
    /// These bits of a field of the same structure.
    Field(&'static str, u64),
    /// One if this field is greater than the number.
    Above(&'static str, u64),
    /// One if the descriptor in this field is an anonymous inode of this name.
    Inode(&'static str, &'static str),
    /// One if the call has succeeded.
    Success,
    /// One if it has failed with this error.
    Error(i32),
    /// One with `abbrev=none`.
    Unabridged,
    /// One in strace mode. Both cases must copy the same.
    StraceMode,
}

/// A count, from the fields of a structure.
#[derive(Debug, PartialEq, Eq)]
pub enum Formula {
    Field(&'static str),
    Plus(&'static Formula, u64),
    Times(&'static Formula, &'static Formula),
    Constant(u64),
    /// Never below zero.
    Minus(&'static Formula, &'static Formula),
    AtMost(&'static Formula, u64),
    /// The bytes that hold so many bits.
    Bytes(&'static Formula),
}

/// What is said of the bytes of an `Extensible` that lie past its known fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    /// They are shown unless they are all zero.
    Bytes,
    /// The same, but only with `abbrev=none`. Otherwise they are `...`.
    ExtraData,
    /// They are `...`, whatever they hold.
    Ellipsis,
    Ignored,
}

/// The sizes that an `Extensible` may have.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    /// That of its first version. A smaller one is not decoded.
    pub least: usize,
    /// Whether a size of zero stands for the first version.
    pub has_default: bool,
    pub rest: Rest,
}

/// Some bits of a word, which is shown as its parts joined by `|`.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    Always(u64, Style),
    IfSet(u64, Style),
    /// A number that is written as shifted left by this much, unless it is a zero without a name.
    Shifted(u64, Style, &'static str),
    /// A flag that is written with `!` where it is clear.
    Negatable(&'static crate::model::Names),
}

impl Type {
    /// Its fields, if it is a structure.
    pub fn members(&self) -> &'static [Member] {
        match self {
            Self::Struct(members) => members,
            Self::Ordered(inner, _) | Self::Only(inner, _) => inner.members(),
            _ => &[],
        }
    }

    pub fn growth(&self) -> Growth {
        match self.members() {
            [Member { kind: Self::Grows(growth), .. }, ..] => *growth,
            _ => Growth { least: 1, has_default: false, rest: Rest::Bytes },
        }
    }

    /// Whether it is a structure whose fields come in whole versions.
    pub fn has_versions(&self) -> bool {
        has_versions(self.members())
    }

    /// How much of it must be there for it to be shown at all.
    pub fn least_size(&self, abi: Abi) -> usize {
        match self {
            Self::Int(width, _) | Self::Bits(width, _) => width.size(abi),
            Self::Array(item, _) | Self::Returned(item) => item.least_size(abi),
            Self::Struct([first, ..]) => first.kind.least_size(abi).max(self.size(abi).min(1)),
            Self::Switch(..) | Self::Choice(..) | Self::Either(..) => self
                .cases()
                .map(|case| case.least_size(abi))
                .filter(|&size| size > 0)
                .min()
                .unwrap_or(0),
            _ => self.size(abi).min(1),
        }
    }

    /// The case of an argument that well-formed calls take.
    pub fn usual(self) -> Self {
        match self {
            Self::Choice(_, [(_, first), ..], _) | Self::Either(Selector::Unabridged, _, first) => {
                *first
            }
            other => other,
        }
    }
}

pub fn has_versions(members: &[Member]) -> bool {
    members.iter().any(|member| matches!(member.kind, Type::Since(_)))
}
