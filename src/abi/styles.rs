//! The ways in which a number, or a structure with a decoder of its own, is shown.

use super::Part;
use crate::model::Names;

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
    /// A descriptor of the process that the argument at this position names.
    ForeignFd(usize),
    /// These two are the same, unless the number has one of these names.
    FdOr(&'static Names),
    DirFdOr(&'static Names),
    /// A user or group, where all ones means none.
    Id,
    Signal,
    Device,
    Enum(&'static Names),
    /// A name if it has one, and otherwise a signed number.
    MaybeEnum(&'static Names),
    NamedOrHex(&'static Names),
    Flags(&'static Names),
    /// Flags whose unknown bits need no comment.
    BareFlags(&'static Names),
    /// As `Enum`, but a number without a name is in decimal.
    DecimalEnum(&'static Names),
    NamedOrUnsigned(&'static Names),
    /// A number of this style, with its name in a comment.
    Noted(&'static Style, &'static Names),
    /// The same, even with `-X raw`.
    AlwaysNoted(&'static Style, &'static Names),
    /// A number in hexadecimal, with this comment.
    Remarked(&'static str),
    /// Hexadecimal with at least so many characters.
    Padded(usize),
    Parts(&'static [Part]),
    /// As this style, but one number wherever constants are shown as numbers.
    OneWord(&'static Style),
    /// As these parts, but one number with `-X raw`.
    Joined(&'static [Part]),
    Special(Notation),
}

/// Numbers with a decoder of their own.
#[derive(Clone, Copy, Debug)]
pub enum Notation {
    BpfCode,
    /// The number of a system call, in the ABI that this value of `AUDIT_ARCH` names.
    CallNumber(u32),
    CloneFlags,
    Device(super::ioctl::DeviceNotation),
    /// An error number where it is positive.
    Errno,
    /// An error number where it is negative.
    NegatedErrno,
    FutexOperation,
    FutexWakeOperation,
    /// The offset of `_llseek`.
    HighWordFirst,
    Interface,
    IoctlRequest,
    IoPriority,
    KernelVersion,
    Limit,
    MapFlags,
    MemoryPolicy,
    Microseconds,
    Net(super::socket::NetNotation),
    PageOffset,
    Personality,
    QuotaCommand,
    Scheduler,
    Seconds,
    SignalHandler,
    SignalMask,
    Skid,
    StateComponent,
    StateComponents,
    Ticks,
    /// An offset in `struct user`.
    UserOffset,
    /// A descriptor in 64 bits, which is a plain number if it fits no `int`.
    WideFd,
    WaitStatus,
}

/// Structures with a decoder of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// An instruction of classic BPF.
    SeccompFilter,
    OldSigAction,
    OldStat,
    SchedParam,
    StatxTime,
    /// Bytes that are no text.
    Binary,
    Device(super::ioctl::DeviceShape),
    EpollEvent,
    FileTimespec,
    FileTimespec64,
    FileTimeval,
    Ipv4,
    Ipv6,
    /// That of GPIO lines.
    LineAttribute,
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
