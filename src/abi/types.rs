//! The language that arguments and structures are described in.

use super::{Classes, Formula, Growth, Selector, Shape, Style};
use crate::model::{Abi, Names};

#[derive(Debug)]
pub struct Call {
    pub name: &'static str,
    pub classes: Classes,
    /// With commands, those for a command that is not listed.
    pub args: &'static [Member],
    pub result: Returns,
    pub commands: Option<&'static Commands>,
}

/// An argument or a field.
#[derive(Debug)]
pub struct Member {
    pub name: &'static str,
    pub kind: Type,
}

/// For calls whose later arguments depend on an earlier one.
#[derive(Debug)]
pub struct Commands {
    /// The argument that holds the command, and its bits that count.
    pub position: usize,
    pub mask: u32,
    /// How many of the call's own arguments come before those of the command.
    pub shared: usize,
    pub list: &'static [Command],
}

#[derive(Clone, Copy, Debug)]
pub struct Command {
    pub names: Names,
    pub args: &'static [Member],
    pub result: Returns,
}

#[derive(Clone, Copy, Debug)]
pub enum Returns {
    Number,
    As(Style),
    /// A new descriptor, which strace shows as a bare number.
    BareFd,
    /// The number, then what it means.
    Explained(&'static str, Style),
    /// The same with the number in hexadecimal.
    Hexadecimal(&'static str, Style),
    /// The number, then what the call has left behind its third argument.
    Filled(&'static Type),
    /// The number, then the entry that `set_thread_area` took.
    ThreadArea,
    /// Which descriptors `poll` or `select` found ready.
    Readiness,
    Time,
    /// That, if the argument at this position is below the second number. Otherwise a number.
    IfBelow(usize, u64, &'static Returns),
    /// An error comes in the low 32 bits alone, and so looks like a success.
    NarrowError,
}

impl Returns {
    pub fn is_descriptor(self) -> bool {
        matches!(self, Self::As(Style::Fd) | Self::BareFd)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Type {
    Int(Width, Style),
    /// Exists only if the argument, or the structure's word, at this position has one of these bits.
    When(usize, u64, &'static Type),
    /// A register that the call does not use.
    Unused,
    /// Shown with its name.
    Labelled(&'static Type),
    /// An argument in the register at this position, wherever it stands among the others.
    At(usize, &'static Type),
    /// A pointer to a structure, whose changes are shown after it and not within it.
    ChangesApart(&'static Type),
    /// A pointer to a structure that starts with its size, where `E2BIG` leaves the kernel's own.
    SizeIfRefused(&'static Type),
    /// A pointer to a structure whose fields are the real arguments.
    Spread(&'static Type),
    /// The case that the selector picks, or else the last type. In a structure it is a union, as
    /// `Switch` is.
    Choice(Selector, &'static [(u64, Type)], &'static Type),
    /// The same with two cases: for a selector that is not zero, and for one that is.
    Either(Selector, &'static Type, &'static Type),
    /// The native type, then the 32-bit one.
    PerAbi(&'static Type, &'static Type),

    Struct(&'static [Member]),
    Array(&'static Type, usize),
    /// The item of a list of which the kernel takes no more than so many.
    Capped(&'static Type, usize),
    /// A string in an array of this size.
    Chars(usize),
    /// A structure with a decoder of its own: its native size, then its 32-bit one.
    Custom(Shape, usize, usize),

    /// A structure whose fields are shown in this order. Those that are not named come last.
    Ordered(&'static Type, &'static [&'static str]),
    /// The same without those that are not named. It ends in `...` only if that is among the names.
    Only(&'static Type, &'static [&'static str]),

    /// The types from here to `Wide` are only for fields. This one is shown only if it is not zero.
    IfSet(&'static Type),
    /// Shown only with `abbrev=none`. Otherwise the structure ends in `...`.
    Unabridged(&'static Type),
    /// Shown as the call left it, and not at all if the call failed.
    Returned(&'static Type),
    /// A union, whose case the named field picks. The last type is for any other value. A case that
    /// is a structure lends its fields to the outer one, and `Unused` shows nothing.
    Switch(&'static str, &'static [(u64, Type)], &'static Type),
    /// Bit-fields from the lowest on, each with its name, its width and its style.
    Bits(Width, &'static [(&'static str, u32, Style)]),
    /// The same, but a clear flag is shown only with `abbrev=none`.
    SetBits(Width, &'static [(&'static str, u32, Style)]),
    /// Takes no room, and so is another reading of the bytes that follow.
    Overlaid(&'static Type),
    /// A field of a packed structure.
    Unaligned(&'static Type),
    /// Shown as given, and as the call left it if that differs.
    Changing(&'static Type),
    /// A number that is shown under this label, in a comment on the field before it.
    Aside(&'static str, &'static Type),
    /// Takes no room. The fields after it exist if the structure has more bytes than this, and any
    /// that it ends before are zero.
    Since(usize),
    /// Takes no room, and heads the structure of an `Extensible`.
    Grows(Growth),
    /// What a pointer of this type would lead to, but at the structure's end and with no room in it.
    Inline(&'static Type),
    /// A pointer whose address is shown in a comment on what it leads to.
    Located(&'static Type),
    /// An array with room for so many items, of which the named field says how many are in use.
    Counted(&'static Type, usize, &'static str),
    /// The same for bytes, which are shown as a string. With the flag, a NUL ends them.
    CountedChars(usize, &'static str, bool),
    /// An array that ends a structure, and takes no room in it.
    Tail(&'static Type, Count),
    /// One of the pointers below, in 64 bits whatever the ABI.
    Wide(&'static Type),

    /// A pointer to a structure that grows between releases, of this many bytes.
    Extensible(Direction, &'static Type, Count),
    Path,
    /// A string that `-s` may cut.
    Text,
    /// A string of which the kernel reads only so many bytes.
    Truncated(usize),
    /// A string that names something, and is never cut.
    Label,
    Pointer(Direction, &'static Type),
    List(Direction, &'static Type, Count),
    Buffer(Direction, Count, Content),
    Arguments,
    Environment,
    Ioctl(super::ioctl::Argument),
    /// An iovec array whose length is at this position.
    Vector(Direction, usize),
    Message(Direction),
    Messages(Direction, usize),
    /// No argument, but the signal frame at the stack pointer.
    SignalFrame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Byte,
    Short,
    Int,
    Long,
    /// 64 bits, which a 32-bit caller passes in two registers.
    Quad,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In,
    /// Written by a call that succeeds.
    Out,
    /// Written by a call that returns more than zero.
    OutIfPositive,
    /// Written by a call that a signal interrupts.
    OutIfInterrupted,
    /// Shown as given, and as changed if it was.
    InOut,
    /// Shown as the call left it, even if it failed.
    Left,
    /// Shown as given, and as a call that succeeds left it.
    Exchanged,
    /// Shown as the kernel filled it in, or as given if the call failed.
    Completed,
    /// Shown as given; what the kernel leaves there is part of the result.
    Updated,
}

/// How many items a pointer leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Fixed(usize),
    Argument(usize),
    /// This field of the same structure. For an `Extensible`, that is the structure itself.
    Field(&'static str),
    /// The same from several fields.
    Computed(&'static Formula),
    /// The call's result, but no more than the argument at this position.
    Result(usize),
    /// The size of the capability sets, by the version in the first argument's header.
    Capabilities,
    /// The call's result.
    Results,
    /// The argument at this position. Beyond the second number, the pointer is not followed.
    AtMost(usize, usize),
    /// The `int` at this offset in what the argument at this position points to.
    Stored(usize, usize),
    /// How many pages this argument's number of bytes takes.
    Pages(usize),
    /// How many words hold one bit fewer than this argument's number.
    Nodes(usize),
    /// The `int` that the argument at this position points to.
    Pointed(usize),
    /// A bit for each of this argument's number, in whole words.
    Bits(usize),
}

/// What a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Data,
    Binary,
    /// A path without its NUL, of which `-s` cuts nothing.
    Path,
    /// Data, or messages if the first argument is a netlink socket.
    SocketData,
    /// Names that each end in NUL, unless the call only asks for their size.
    NameList,
    /// Data without the NUL that may end it.
    String,
    /// A string in room of this size.
    Terminated,
    Capabilities,
    FileHandle,
    /// Those of extended BPF.
    Instructions,
    KeyFeatures,
    MountStatus,
    RingProbe,
    RingWorkers,
    SecurityContext,
    SecurityContexts,
    SignalSet,
    /// What `ptrace` tells of a system call.
    SyscallInfo,
    SocketAddress,
    SocketOption,
    CloneArguments,
    CpuSet,
    Directory,
    Directory64,
    FdSet,
}

impl Type {
    pub(super) fn cases(&self) -> impl Iterator<Item = &'static Type> {
        let (cases, others) = match *self {
            Self::Switch(_, cases, other) | Self::Choice(_, cases, other) => {
                (cases, [Some(other), None])
            }
            Self::Either(_, first, second) | Self::PerAbi(first, second) => {
                (&[][..], [Some(first), Some(second)])
            }
            _ => (&[][..], [None; 2]),
        };
        cases.iter().map(|(_, case)| case).chain(others.into_iter().flatten())
    }

    /// Whether any type that is stored within it passes `test`, itself included.
    pub fn holds(&self, test: &impl Fn(&Type) -> bool) -> bool {
        test(self)
            || match *self {
                Self::Struct(members) => members.iter().any(|member| member.kind.holds(test)),
                Self::Array(inner, _)
                | Self::Capped(inner, _)
                | Self::When(_, _, inner)
                | Self::IfSet(inner)
                | Self::Unabridged(inner)
                | Self::Returned(inner)
                | Self::Tail(inner, _)
                | Self::Changing(inner)
                | Self::Ordered(inner, _)
                | Self::Only(inner, _)
                | Self::Inline(inner)
                | Self::Located(inner)
                | Self::Unaligned(inner)
                | Self::At(_, inner)
                | Self::Spread(inner)
                | Self::ChangesApart(inner)
                | Self::SizeIfRefused(inner)
                | Self::Wide(inner) => inner.holds(test),
                _ => self.cases().any(|case| case.holds(test)),
            }
    }

    /// Whether it is a pointer that is followed, even from within a structure.
    pub fn is_followed(&self) -> bool {
        matches!(
            self,
            Self::Extensible(..)
                | Self::Path
                | Self::Text
                | Self::Truncated(_)
                | Self::Label
                | Self::Pointer(..)
                | Self::List(..)
                | Self::Buffer(..)
        )
    }

    /// The field that gives its length.
    pub fn counting_field(&self) -> Option<&'static str> {
        match *self {
            Self::List(_, _, Count::Field(name))
            | Self::Buffer(_, Count::Field(name), _)
            | Self::Tail(_, Count::Field(name)) => Some(name),
            Self::Extensible(_, kind, Count::Field(name)) => {
                kind.members().iter().all(|member| member.name != name).then_some(name)
            }
            Self::Wide(inner) | Self::Inline(inner) => inner.counting_field(),
            _ => None,
        }
    }

    /// How its length follows from several fields.
    pub fn formula(&self) -> Option<&'static Formula> {
        match *self {
            Self::List(_, _, Count::Computed(formula))
            | Self::Buffer(_, Count::Computed(formula), _) => Some(formula),
            Self::Wide(inner) | Self::Inline(inner) => inner.formula(),
            _ => None,
        }
    }

    /// Whether showing it must wait for the call's exit.
    pub fn is_output(&self) -> bool {
        match *self {
            Self::Pointer(_, target) | Self::Extensible(_, target, _)
                if target.waits_for_exit() =>
            {
                true
            }
            Self::Either(Selector::Success | Selector::Error(_), ..) | Self::ChangesApart(_) => {
                true
            }
            Self::Pointer(direction, _)
            | Self::Extensible(direction, ..)
            | Self::List(direction, ..)
            | Self::Buffer(direction, ..)
            | Self::Vector(direction, _)
            | Self::Message(direction) => !matches!(direction, Direction::In | Direction::Updated),
            Self::Messages(..) => true,
            Self::Ioctl(argument) => argument.is_output(),
            _ => false,
        }
    }

    /// Whether any of its fields, or what one leads to, is written by the call.
    fn waits_for_exit(&self) -> bool {
        self.holds(&|it| matches!(it, Self::Returned(_) | Self::Changing(_)) || it.is_output())
    }

    pub fn holds_socket_data(&self) -> bool {
        matches!(
            self,
            Self::Buffer(_, _, Content::SocketData) | Self::Message(_) | Self::Messages(..)
        )
    }

    /// How many argument registers it takes.
    pub fn registers(&self, abi: Abi) -> usize {
        match self {
            Self::Int(Width::Quad, _) if abi == Abi::Compat => 2,
            Self::At(..) => 0,
            _ => 1,
        }
    }
}

/// Drops the `r#` that lets a keyword such as `type` be a name, or the quotes around one with dots.
pub const fn member_name(identifier: &'static str) -> &'static str {
    match identifier.as_bytes() {
        [b'r', b'#', ..] => identifier.split_at(2).1,
        [b'"', .., b'"'] => identifier.split_at(identifier.len() - 1).0.split_at(1).1,
        _ => identifier,
    }
}

/// That of this machine, which `mincore` counts in.
pub fn page_size() -> u64 {
    let size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE);
    size.ok().flatten().map_or(4096, |size| size as u64)
}

/// `select` looks no further than the table of descriptors goes, which by default is this far at most.
pub const MOST_SELECTED: usize = 1 << 20;

/// The versions of `capget` and `capset` with 64 capabilities. Any other has 32.
pub const WIDE_CAPABILITIES: [u32; 2] = [0x2007_1026, 0x2008_0522];
