//! The language that arguments and structures are described in.

use super::Classes;
use crate::arch;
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

#[derive(Debug)]
pub struct Command {
    pub names: Names,
    pub args: &'static [Member],
    pub result: Returns,
}

#[derive(Clone, Copy, Debug)]
pub enum Returns {
    Number,
    As(Style),
    /// The number, then what it means.
    Explained(&'static str, Style),
    /// Which descriptors `poll` or `select` found ready.
    Readiness,
    Time,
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

    Struct(&'static [Member]),
    Array(&'static Type, usize),
    /// A string in an array of this size.
    Chars(usize),
    /// A structure with a decoder of its own: its native size, then its 32-bit one.
    Custom(Shape, usize, usize),

    /// This and the next six are only for fields. It is shown only if it is not zero.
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
    /// A pointer to a structure of this type, whose pointer at this word leads to a second type.
    Indirect(Direction, &'static Type, usize, &'static Type),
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

/// How a number is shown.
#[derive(Clone, Copy, Debug)]
pub enum Style {
    Signed,
    Unsigned,
    Hex,
    Address,
    Mode,
    /// A file's type and permissions.
    FileMode,
    Fd,
    DirFd,
    /// A user or group, where all ones means none.
    Id,
    Signal,
    Device,
    Enum(&'static Names),
    /// A name if it has one, and otherwise a signed number.
    MaybeEnum(&'static Names),
    NamedOrHex(&'static Names),
    Flags(&'static Names),
    /// Flags above nine permission bits.
    FlagsAndMode(&'static Names),
    /// One of the call's [`Commands`].
    Command,
    Special(Notation),
}

/// Numbers with a decoder of their own.
#[derive(Clone, Copy, Debug)]
pub enum Notation {
    CloneFlags,
    Errno,
    FutexOperation,
    FutexWakeOperation,
    /// The offset of `_llseek`.
    HighWordFirst,
    Interface,
    IoctlRequest,
    IoPriority,
    Limit,
    MapFlags,
    Net(super::socket::NetNotation),
    PageOffset,
    Personality,
    Seconds,
    WaitStatus,
}

/// Structures with a decoder of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Capabilities,
    EpollEvent,
    FileTimespec,
    FileTimeval,
    Ipv4,
    Ipv6,
    Net(super::socket::NetShape),
    PollFd,
    SigAction,
    SigEvent,
    SigInfo,
    SigSet,
    Stat,
    Stat64,
    Statfs,
    Statfs64,
    Statx,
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
    /// The call's result, but no more than the argument at this position.
    Result(usize),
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
    NodeMask,
    SocketAddress,
    SocketOption,
    CloneArguments,
    CpuSet,
    Directory,
    Directory64,
    FdSet,
}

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
            Self::Struct(members) => {
                let end = offsets(members, abi).last().map(|(at, last)| at + last.kind.size(abi));
                end.unwrap_or(0).next_multiple_of(self.alignment(abi))
            }
            Self::Array(item, count) => item.size(abi) * count,
            Self::Chars(size) => size,
            Self::When(_, _, inner)
            | Self::IfSet(inner)
            | Self::Unabridged(inner)
            | Self::Returned(inner) => inner.size(abi),
            Self::Switch(..) => self.cases().map(|case| case.size(abi)).max().unwrap_or(0),
            Self::Bits(width, _) => width.size(abi),
            Self::Tail(..) | Self::Unused => 0,
            Self::Wide(_) => 8,
            Self::Custom(_, native, _) if abi == Abi::Native => native,
            Self::Custom(_, _, compat) => compat,
            _ => abi.word_size(),
        }
    }

    fn alignment(&self, abi: Abi) -> usize {
        match *self {
            Self::Struct(members) => {
                members.iter().map(|member| member.kind.alignment(abi)).max().unwrap_or(1)
            }
            Self::Array(inner, _)
            | Self::Tail(inner, _)
            | Self::IfSet(inner)
            | Self::Unabridged(inner)
            | Self::Returned(inner) => inner.alignment(abi),
            Self::Switch(..) => self.cases().map(|case| case.alignment(abi)).max().unwrap_or(1),
            Self::Chars(_) | Self::Unused | Self::Custom(Shape::Net(_), ..) => 1,
            Self::Custom(..) => 4,
            _ => self.size(abi).min(arch::max_alignment(abi)),
        }
    }

    fn cases(&self) -> impl Iterator<Item = &'static Type> {
        let (cases, other) = match *self {
            Self::Switch(_, cases, other) => (cases, Some(other)),
            _ => (&[][..], None),
        };
        cases.iter().map(|(_, case)| case).chain(other)
    }

    /// Whether any type that is stored within it passes `test`, itself included.
    pub fn holds(&self, test: &impl Fn(&Type) -> bool) -> bool {
        test(self)
            || match *self {
                Self::Struct(members) => members.iter().any(|member| member.kind.holds(test)),
                Self::Array(inner, _)
                | Self::When(_, _, inner)
                | Self::IfSet(inner)
                | Self::Unabridged(inner)
                | Self::Returned(inner)
                | Self::Tail(inner, _)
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
            Self::Wide(inner) => inner.counting_field(),
            _ => None,
        }
    }

    /// Whether showing it must wait for the call's exit.
    pub fn is_output(&self) -> bool {
        match *self {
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
            _ => 1,
        }
    }
}

/// Each member of a structure with its offset.
pub fn offsets(members: &[Member], abi: Abi) -> impl Iterator<Item = (usize, &Member)> {
    members.iter().scan(0_usize, move |end, member| {
        let at = end.next_multiple_of(member.kind.alignment(abi));
        *end = at + member.kind.size(abi);
        Some((at, member))
    })
}

/// The offset and the size of a structure's field.
pub fn field_place(members: &[Member], name: &str, abi: Abi) -> Option<(usize, usize)> {
    let (at, member) = offsets(members, abi).find(|(_, member)| member.name == name)?;
    Some((at, member.kind.size(abi).min(8)))
}

/// The arguments and result of a call, once its command is known.
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    shared: &'static [Member],
    specific: &'static [Member],
    pub result: Returns,
    pub command: Option<&'static str>,
}

impl Signature {
    /// Each argument with the position of its first register.
    pub fn args(&self, abi: Abi) -> impl Iterator<Item = (usize, &'static Member)> + use<> {
        self.shared.iter().chain(self.specific).scan(0, move |next, member| {
            let position = *next;
            *next += member.kind.registers(abi);
            Some((position, member))
        })
    }
}

impl Call {
    /// For a command that the table does not list, or a call that has none.
    pub fn general(&self) -> Signature {
        Signature { shared: self.args, specific: &[], result: self.result, command: None }
    }

    /// Each listed command's number and signature.
    pub fn specific(&self) -> impl Iterator<Item = (u64, Signature)> {
        self.commands.into_iter().flat_map(move |commands| {
            let shared = &self.args[..commands.shared];
            commands.list.iter().flat_map(move |Command { names, args, result }| {
                names.0.iter().map(move |name| {
                    let command = Some(name.text);
                    (name.value, Signature { shared, specific: args, result: *result, command })
                })
            })
        })
    }

    pub fn signature(&self, registers: &[u64; 6]) -> Signature {
        let found = self.commands.and_then(|commands| {
            let command = registers[commands.position] & u64::from(commands.mask);
            self.specific().find(|(number, _)| *number == command)
        });
        found.map_or_else(|| self.general(), |(_, signature)| signature)
    }

    pub fn starts_program(&self) -> bool {
        matches!(self.name, "execve" | "execveat")
    }
}

/// Drops the `r#` that lets a keyword such as `type` be a name.
pub const fn member_name(identifier: &'static str) -> &'static str {
    match identifier.as_bytes() {
        [b'r', b'#', ..] => identifier.split_at(2).1,
        _ => identifier,
    }
}

/// Short names for the tables.
#[allow(unused_imports)]
pub mod short {
    pub use super::Direction::{
        Completed, In, InOut, Out, OutIfInterrupted, OutIfPositive, Updated,
    };
    pub use super::Type::{
        Arguments, Array, Bits, Buffer, Chars, Custom, Environment, Extensible, IfSet, Indirect,
        Label, Labelled, List, Message, Messages, Path, Pointer, Returned, SignalFrame, Struct,
        Switch, Tail, Text, Truncated, Unabridged, Unused, Vector, When, Wide,
    };
    use super::Width::{Byte, Int, Long, Quad, Short};
    pub use super::{Content, Count, Notation, Returns, Shape, Style, Type, Width};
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
    pub const COMMAND: Type = Type::Int(Int, Style::Command);
    pub const CLOCK_ID: Type = one_of(&crate::abi::names::system::CLOCKS);
    pub const NEW_FD: Returns = Returns::As(Style::Fd);
    pub const NEW_ADDRESS: Returns = Returns::As(Style::Hex);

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
}
