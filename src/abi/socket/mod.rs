//! Sockets: their protocols, addresses, options and control messages.

pub mod addresses;
pub mod options;

use super::constants::net as names;
use super::short::*;
use crate::model::Names;

/// The network's numbers with a decoder of their own.
#[derive(Clone, Copy, Debug)]
pub enum NetNotation {
    /// A number with its name, or its flags, in a comment.
    Commented(Spelling),
    /// In network byte order.
    BigEndian(Width, Spelling),
    /// In Bluetooth's byte order.
    Bluetooth(Spelling),
    /// A socket's pending error.
    Error,
    GetOptionName,
    SetOptionName,
    /// The kernel refuses a negative one.
    Length,
    /// An Ethernet protocol in an address, which `-X` shows as bytes.
    PacketProtocol,
    /// Two ports in one word.
    PortRange,
    Protocol,
    /// A constant, where those without a name have a sign.
    SignedName(&'static Names),
    /// A socket's type, and flags.
    SocketType,
    /// Hundredths of a second.
    Ticks,
    Milliseconds,
    /// In hexadecimal, with zeros up to this width.
    Padded(usize),
    /// The same, as wide as a word.
    WholeWord,
}

/// How the number within another notation is shown.
#[derive(Clone, Copy, Debug)]
pub enum Spelling {
    Unsigned,
    Hex,
    Enum(&'static Names),
    NamedOrHex(&'static Names),
    Flags(&'static Names),
    /// A port that may be counted from the start of a dynamic range.
    Dynamic(&'static Names, &'static [(u64, u64)]),
}

/// The network's structures with a decoder of their own. They need no alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetShape {
    AuthenticationKey,
    Binary,
    CallSign,
    /// 64-bit counters, each with the name of its index.
    Counters(&'static Names),
    HardwareAddress,
    Md5Key,
    MulticastGroup,
    /// A string that must end within its array.
    Name,
    PacketMembership,
    PacketMulticast,
    SocketAddress,
    SocketFlags,
    UnalignedHex,
    UnixFile,
}

pub const fn shape(shape: NetShape, size: usize) -> Type {
    Custom(Shape::Net(shape), size, size)
}

pub const fn notation(width: Width, notation: NetNotation) -> Type {
    special(width, Notation::Net(notation))
}

pub const fn big_endian(width: Width, style: Spelling) -> Type {
    notation(width, NetNotation::BigEndian(width, style))
}

pub const fn commented(width: Width, style: Spelling) -> Type {
    notation(width, NetNotation::Commented(style))
}

pub const fn named_or_hex(width: Width, names: &'static Names) -> Type {
    Type::Int(width, Style::NamedOrHex(names))
}

pub const fn name(size: usize) -> Type {
    shape(NetShape::Name, size)
}

pub const fn mac(size: usize) -> Type {
    shape(NetShape::HardwareAddress, size)
}

pub const OCTET: Type = notation(Width::Byte, NetNotation::Padded(2));
pub const PORT: Type = big_endian(Width::Short, Spelling::Unsigned);
pub const FLOW: Type = big_endian(Width::Int, Spelling::Unsigned);
pub const BIG_HEX: Type = big_endian(Width::Int, Spelling::Hex);
pub const ETHERNET_PROTOCOL: Type =
    big_endian(Width::Short, Spelling::Enum(&names::ETHERNET_PROTOCOL));

/// How the protocols of a family are shown.
pub fn protocol_type(family: i32) -> Type {
    one_of(match family {
        libc::AF_INET | libc::AF_INET6 => &names::IP_PROTOCOL,
        libc::AF_NETLINK => &names::NETLINK_PROTOCOL,
        libc::AF_PACKET => return ETHERNET_PROTOCOL,
        libc::AF_AX25 => {
            return commented(Width::Int, Spelling::Enum(&names::AX25_PROTOCOL));
        }
        libc::AF_IRDA => &names::IRDA_PROTOCOL,
        libc::AF_CAN => &names::CAN_PROTOCOL,
        libc::AF_BLUETOOTH => &names::BLUETOOTH_PROTOCOL,
        libc::AF_RXRPC => &names::FAMILY,
        libc::AF_ISDN => &names::ISDN_PROTOCOL,
        libc::AF_PHONET => &names::PHONET_PROTOCOL,
        libc::AF_CAIF => &names::CAIF_PROTOCOL,
        libc::AF_NFC => &names::NFC_SOCKET_PROTOCOL,
        AF_KCM => &names::KCM_PROTOCOL,
        AF_SMC => &names::SMC_PROTOCOL,
        _ => return ULONG,
    })
}

pub const AF_KCM: i32 = 41;
pub const AF_QIPCRTR: i32 = 42;
pub const AF_SMC: i32 = 43;
pub const AF_MCTP: i32 = 45;
