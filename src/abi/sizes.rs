//! The sizes of types and the offsets of fields, by C's rules.

use super::{Member, Shape, Type, Width};
use crate::arch;
use crate::model::Abi;

impl Width {
    pub const fn size(self, abi: Abi) -> usize {
        match self {
            Self::Byte => 1,
            Self::Short => 2,
            Self::Int => 4,
            Self::Long => abi.word_size(),
            Self::Quad => 8,
        }
    }
}

impl Type {
    /// The room that it takes in memory.
    pub fn size(&self, abi: Abi) -> usize {
        match *self {
            Self::Int(width, _) => width.size(abi),
            Self::Struct(_) => self.size_and_alignment(abi).0,
            Self::Array(item, count) | Self::Counted(item, count, _) => item.size(abi) * count,
            Self::Chars(size) | Self::CountedChars(size, ..) => size,
            Self::When(_, _, inner)
            | Self::IfSet(inner)
            | Self::Unabridged(inner)
            | Self::Changing(inner)
            | Self::Capped(inner, _)
            | Self::Aside(_, inner)
            | Self::Unaligned(inner)
            | Self::Ordered(inner, _)
            | Self::Only(inner, _)
            | Self::Located(inner)
            | Self::Returned(inner) => inner.size(abi),
            Self::PerAbi(native, _) if abi == Abi::Native => native.size(abi),
            Self::PerAbi(_, compat) => compat.size(abi),
            Self::Switch(..) | Self::Choice(..) | Self::Either(..) => {
                self.cases().map(|case| case.size(abi)).max().unwrap_or(0)
            }
            Self::Bits(width, _) | Self::SetBits(width, _) => width.size(abi),
            Self::Tail(..)
            | Self::Inline(_)
            | Self::Overlaid(_)
            | Self::Since(_)
            | Self::Grows(_)
            | Self::Unused => 0,
            Self::Wide(_) => 8,
            Self::Custom(_, native, _) if abi == Abi::Native => native,
            Self::Custom(_, _, compat) => compat,
            _ => abi.word_size(),
        }
    }

    /// For a structure, both come from one pass over its fields.
    fn size_and_alignment(&self, abi: Abi) -> (usize, usize) {
        let Self::Struct(members) = *self else { return (self.size(abi), self.alignment(abi)) };
        let (mut end, mut widest) = (0_usize, 1);
        for member in members {
            let (size, alignment) = member.kind.size_and_alignment(abi);
            (end, widest) = (end.next_multiple_of(alignment) + size, widest.max(alignment));
        }
        (end.next_multiple_of(widest), widest)
    }

    fn alignment(&self, abi: Abi) -> usize {
        match *self {
            Self::Struct(members) => {
                members.iter().map(|member| member.kind.alignment(abi)).max().unwrap_or(1)
            }
            Self::Array(inner, _)
            | Self::Counted(inner, ..)
            | Self::Tail(inner, _)
            | Self::IfSet(inner)
            | Self::Unabridged(inner)
            | Self::Changing(inner)
            | Self::Ordered(inner, _)
            | Self::Only(inner, _)
            | Self::Returned(inner) => inner.alignment(abi),
            Self::PerAbi(native, _) if abi == Abi::Native => native.alignment(abi),
            Self::PerAbi(_, compat) => compat.alignment(abi),
            Self::Switch(..) | Self::Choice(..) | Self::Either(..) => {
                self.cases().map(|case| case.alignment(abi)).max().unwrap_or(1)
            }
            Self::Chars(_)
            | Self::CountedChars(..)
            | Self::Unaligned(_)
            | Self::Inline(_)
            | Self::Overlaid(_)
            | Self::Since(_)
            | Self::Grows(_)
            | Self::Unused => 1,
            Self::Custom(Shape::Net(_), ..) => 1,
            Self::Custom(..) => 4,
            _ => self.size(abi).min(arch::max_alignment(abi)),
        }
    }
}

/// Each member of a structure with its offset.
pub fn offsets(members: &[Member], abi: Abi) -> impl Iterator<Item = (usize, &Member)> {
    members.iter().scan(0_usize, move |end, member| {
        let (size, alignment) = member.kind.size_and_alignment(abi);
        let at = end.next_multiple_of(alignment);
        *end = at + size;
        Some((at, member))
    })
}

/// The offset and the size of a structure's field, which a case of a union may lend it.
pub fn field_place(members: &[Member], name: &str, abi: Abi) -> Option<(usize, usize)> {
    let own = offsets(members, abi).find(|(_, member)| member.name == name);
    own.map(|(at, member)| (at, member.kind.size(abi).min(8))).or_else(|| {
        offsets(members, abi).find_map(|(start, union)| {
            let (at, size) =
                union.kind.cases().find_map(|case| field_place(case.members(), name, abi))?;
            Some((start + at, size))
        })
    })
}
