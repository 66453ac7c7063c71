//! Short names for the tables.

pub use super::Direction::{
    Completed, Exchanged, In, InOut, Left, Out, OutIfInterrupted, OutIfPositive, Updated,
};
pub use super::Type::{
    Arguments, Array, Aside, At, Bits, Buffer, Capped, ChangesApart, Changing, Chars, Choice,
    Counted, CountedChars, Custom, Either, Environment, Extensible, IfSet, Inline, Label, Labelled,
    List, Located, Message, Messages, Only, Ordered, Overlaid, Path, PerAbi, Pointer, Returned,
    SetBits, SignalFrame, Since, SizeIfRefused, Spread, Struct, Switch, Tail, Text, Truncated,
    Unabridged, Unaligned, Unused, Vector, When, Wide,
};
use super::Width::{Byte, Int, Long, Quad, Short};
pub use super::{
    Content, Count, Formula, Notation, Part, Rest, Returns, Selector, Shape, Style, Type, Width,
};
use crate::model::Names;

pub const U8: Type = Type::Int(Byte, Style::Unsigned);
pub const SHORT: Type = Type::Int(Short, Style::Signed);
pub const U16: Type = Type::Int(Short, Style::Unsigned);
pub const INT: Type = Type::Int(Int, Style::Signed);
pub const UINT: Type = Type::Int(Int, Style::Unsigned);
pub const LONG: Type = Type::Int(Long, Style::Signed);
pub const ULONG: Type = Type::Int(Long, Style::Unsigned);
pub const I64: Type = Type::Int(Quad, Style::Signed);
pub const U64: Type = Type::Int(Quad, Style::Unsigned);
pub const HEX: Type = Type::Int(Int, Style::Hex);
pub const HEX_LONG: Type = Type::Int(Long, Style::Hex);
pub const HEX64: Type = Type::Int(Quad, Style::Hex);
pub const ADDRESS: Type = Type::Int(Long, Style::Address);
pub const FD: Type = Type::Int(Int, Style::Fd);
pub const DIRFD: Type = Type::Int(Int, Style::DirFd);
pub const MODE: Type = Type::Int(Short, Style::Mode);
pub const ID: Type = Type::Int(Int, Style::Id);
pub const SIGNO: Type = Type::Int(Int, Style::Signal);
pub const CLOCK_ID: Type = one_of(&crate::abi::names::system::CLOCKS);
pub const NEW_FD: Returns = Returns::As(Style::Fd);
pub const NEW_ADDRESS: Returns = Returns::As(Style::Hex);

pub const fn foreign_fd(owner: usize) -> Type {
    Type::Int(Int, Style::ForeignFd(owner))
}

pub const fn flags(names: &'static Names) -> Type {
    Type::Int(Int, Style::Flags(names))
}

pub const fn flags_of(width: Width, names: &'static Names) -> Type {
    Type::Int(width, Style::Flags(names))
}

pub const fn one_of(names: &'static Names) -> Type {
    Type::Int(Int, Style::Enum(names))
}

pub const fn enum_of(width: Width, names: &'static Names) -> Type {
    Type::Int(width, Style::Enum(names))
}

pub const fn special(width: Width, notation: Notation) -> Type {
    Type::Int(width, Style::Special(notation))
}

pub const fn input(target: &'static Type) -> Type {
    Pointer(In, target)
}

pub const fn output(target: &'static Type) -> Type {
    Pointer(Out, target)
}

/// Bytes to the kernel, as many as the argument at `size` says.
pub const fn data_in(size: usize) -> Type {
    Buffer(In, Count::Argument(size), Content::Data)
}

/// Bytes from the kernel, into room for as many as the argument at `size` says.
pub const fn data_out(size: usize) -> Type {
    Buffer(Out, Count::Result(size), Content::Data)
}

pub const HEX8: Type = Type::Int(Byte, Style::Hex);
pub const HEX16: Type = Type::Int(Short, Style::Hex);
pub const ADDRESS64: Type = Type::Int(Quad, Style::Address);
/// Every bit of a register or a field.
pub const WHOLE: u64 = u64::MAX;
/// The bits of a register that an `int` takes.
pub const LOW: u64 = u32::MAX as u64;

pub const I8: Type = Type::Int(Byte, Style::Signed);

/// Room that must be zero, and is shown only if it is not.
macro_rules! reserved {
    ($words:literal) => {
        IfSet(&Array(&HEX, $words))
    };
}
pub(super) use reserved;

pub const fn long_flags(names: &'static Names) -> Type {
    flags_of(Long, names)
}

pub const fn flags64(names: &'static Names) -> Type {
    flags_of(Quad, names)
}

pub const fn long_enum(names: &'static Names) -> Type {
    enum_of(Long, names)
}

pub const fn parts(width: Width, parts: &'static [Part]) -> Type {
    Type::Int(width, Style::Parts(parts))
}

/// A field that exists only if the named one has any of these bits.
pub const fn if_bits(field: &'static str, bits: u64, kind: &'static Type) -> Type {
    Either(Selector::Field(field, bits), kind, &Unused)
}

/// A type that strace mode shows as strace does, and the one that is truer to the kernel.
pub const fn in_strace(theirs: &'static Type, ours: &'static Type) -> Type {
    Either(Selector::StraceMode, theirs, ours)
}

/// The first member of an `Extensible` whose first version has `least` bytes.
pub const fn grows(least: usize, rest: Rest) -> Type {
    Type::Grows(super::Growth { least, has_default: false, rest })
}

/// The same for one that states its size, which may be zero for the first version.
pub const fn grows_from_default(least: usize, rest: Rest) -> Type {
    Type::Grows(super::Growth { least, has_default: true, rest })
}

/// A structure for the kernel, of as many bytes as the argument at `size` says.
pub const fn sized_in(target: &'static Type, size: usize) -> Type {
    Extensible(In, target, Count::Argument(size))
}
