//! Netlink's messages and attributes, as netlink(7) lays them out.
//!
//! An attribute without a row is shown by its name and its bytes.

/// Defines sets of attributes. Each takes its names from the generated table of the same name, or
/// from the one `in` names, and a row gives them without their common prefix.
macro_rules! attributes {
    ($($set:ident $(in $table:path)? { $($($name:ident)|+ => $payload:expr),* $(,)? })*) => {$(
        pub static $set: Attributes = {
            const NAMES: &Names = &attributes!(@table $set $(, $table)?);
            Attributes {
                names: Some(NAMES),
                rows: &[$((&[$(number_of(NAMES, stringify!($name))),+], $payload)),*],
                other: Payload::Bytes,
            }
        };
    )*};
    (@table $set:ident) => { names::$set };
    (@table $set:ident, $table:path) => { $table };
}

/// Defines flags that are written as a shift by another table's constant.
macro_rules! shifts {
    ($($set:ident $label:literal in $table:ident - $first:literal, $before:literal $after:literal: [$($name:ident),* $(,)?];)*) => {$(
        static $set: Names = Names(&[crate::model::Name::label($label), $(crate::model::Name::plain(
            concat!($before, stringify!($name), $after),
            1 << (number_of(&names::$table, stringify!($name)) - $first),
        )),*]);
    )*};
}

mod bridge;
pub mod diagnostics;
pub mod families;
mod link;
pub mod route;
mod traffic;

use linux_raw_sys::netlink::{
    NETLINK_AUDIT, NETLINK_CRYPTO, NETLINK_GENERIC, NETLINK_NETFILTER, NETLINK_ROUTE,
    NETLINK_SELINUX, NETLINK_SOCK_DIAG, NETLINK_XFRM, NLMSG_ERROR, NLMSG_MIN_TYPE,
};

use super::constants::{net, netlink as names};
use super::layouts::{INTERFACE, IPV4, IPV6};
use super::short::*;
use super::socket::*;
use crate::model::Names;
use Payload::{Fixed, Growing, Indexed, Items, Nested, Small, Trailing};
use Width::{Byte, Int, Quad, Short};

pub struct Attributes {
    /// None where the types only count the attributes.
    pub names: Option<&'static Names>,
    rows: &'static [(&'static [u64], Payload)],
    other: Payload,
}

impl Attributes {
    const fn numbered(each: Payload) -> Self {
        Self { names: None, rows: &[], other: each }
    }

    pub fn payload(&self, kind: u64) -> &Payload {
        let row = self.rows.iter().find(|(kinds, _)| kinds.contains(&kind));
        row.map_or(&self.other, |(_, payload)| payload)
    }
}

/// What an attribute holds. One that is too short for that is shown as bytes.
pub enum Payload {
    Bytes,
    String,
    Fixed(Type),
    /// A number in no more than eight bytes.
    Small(Type),
    /// A number as wide as the attribute.
    AnyWidth(Type),
    /// A structure, and then any bytes past its end.
    Trailing(Type),
    /// The same, where those bytes are shown with their offsets unless all are zero.
    Extended(Type),
    /// A structure that had each of these sizes in some release.
    Growing(Type, &'static [usize]),
    /// The type that has exactly its size.
    BySize(&'static [(usize, Type)]),
    Items(Type),
    /// Items with the names of their indices, which count from the given number.
    Indexed(Type, &'static Names, u64),
    Nested(&'static Attributes),
    /// A structure, and then attributes.
    Headed(Type, &'static Attributes),
    /// An address of the message's family.
    IpAddress,
    HardwareAddress,
    /// A string that says what later attributes hold.
    Kind(KindOf),
    /// What the kind before it picks from this list, or else the last.
    ByKind(KindOf, &'static [(&'static str, Payload)], &'static Payload),
    /// What the message's family picks from this list, or else the last.
    ByFamily(&'static [(i32, Payload)], &'static Payload),
    /// The first of these up to so many bytes, and the second beyond.
    UpTo(usize, &'static Payload, &'static Payload),
    /// The first operation of a socket filter, with its operand.
    Condition,
    Filter,
    /// A structure of nothing but an algorithm's type.
    TypeName,
    /// A route's next hops, each with attributes of its own.
    Hops,
    /// A gateway with a family of its own.
    Gateway,
}

#[derive(Clone, Copy)]
pub enum KindOf {
    Link,
    Master,
    Family,
}

/// A message's fixed header, and what comes after it.
#[derive(Clone, Copy)]
pub struct Body {
    pub header: &'static Type,
    pub rest: Rest,
}

#[derive(Clone, Copy)]
pub enum Rest {
    Attributes(&'static Attributes),
    Bytes,
    /// The receiver takes the header and no more, whatever the message's length.
    Unread,
}

const fn body(header: &'static Type, attributes: &'static Attributes) -> Body {
    Body { header, rest: Rest::Attributes(attributes) }
}

const fn bare(header: &'static Type) -> Body {
    Body { header, rest: Rest::Unread }
}

const STRING: Payload = Payload::String;
const BYTE: Payload = Fixed(U8);
const HALF: Payload = Fixed(U16);
const WORD: Payload = Fixed(UINT);
const SIGNED: Payload = Fixed(INT);
const DOUBLE: Payload = Fixed(U64);
const DEVICE: Payload = Fixed(INTERFACE);
const TICKS: Payload = Payload::AnyWidth(notation(Quad, NetNotation::Ticks));
const FAMILY: Type = enum_of(Byte, &net::FAMILY);
const ANY_PROTOCOL: Payload = Payload::AnyWidth(enum_of(Quad, &net::IP_PROTOCOL));

/// The value of a name, which may lack the table's prefix.
const fn number_of(table: &Names, name: &str) -> u64 {
    let (prefix, mut index) = (table.0[0].text.len(), 1);
    let name = name.as_bytes();
    while index < table.0.len() {
        let text = table.0[index].text.as_bytes();
        if text.len() == name.len() || text.len() == prefix + name.len() {
            let (start, mut same) = (text.len() - name.len(), 0);
            while same < name.len() && text[start + same] == name[same] {
                same += 1;
            }
            if same == name.len() {
                return table.0[index].value;
            }
        }
        index += 1;
    }
    panic!("the table has no such name")
}

attributes! {
    ERROR { MSG => STRING, OFFS => WORD, COOKIE => Items(U8) }
}

pub fn type_names(protocol: u32, kind: u32) -> &'static Names {
    match protocol {
        _ if kind < NLMSG_MIN_TYPE => &names::CONTROL_TYPES,
        NETLINK_ROUTE => &names::ROUTE_TYPES,
        NETLINK_SOCK_DIAG => &names::DIAG_TYPES,
        NETLINK_XFRM => &names::XFRM_TYPES,
        NETLINK_SELINUX => &names::SELINUX_TYPES,
        NETLINK_AUDIT => &names::AUDIT_TYPES,
        NETLINK_CRYPTO => &names::CRYPTO_TYPES,
        _ => &names::CONTROL_TYPES,
    }
}

/// What the upper flags mean depends on the message's type.
pub fn flag_names(protocol: u32, kind: u32) -> &'static Names {
    const RTM_DELACTION: u32 = 49;
    match (protocol, kind % 4) {
        _ if kind == NLMSG_ERROR => &names::ACK_FLAGS,
        _ if kind < NLMSG_MIN_TYPE => &names::PLAIN_FLAGS,
        // There NLM_F_ROOT asks to delete all actions.
        (NETLINK_ROUTE, _) if kind == RTM_DELACTION => &names::GET_FLAGS,
        (NETLINK_ROUTE, 0) => &names::NEW_FLAGS,
        (NETLINK_ROUTE, 1) => &names::DELETE_FLAGS,
        (NETLINK_ROUTE, 2) | (NETLINK_SOCK_DIAG | NETLINK_GENERIC, _) => &names::GET_FLAGS,
        (NETLINK_XFRM | NETLINK_CRYPTO, _) => {
            flags_by_verb(type_names(protocol, kind).find(kind.into()))
        }
        (NETLINK_NETFILTER, _) => flags_by_verb(
            families::netfilter_types(kind >> 8).and_then(|names| names.find((kind & 0xff).into())),
        ),
        _ => &names::PLAIN_FLAGS,
    }
}

fn flags_by_verb(name: Option<&str>) -> &'static Names {
    let name = name.filter(|name| !name.contains("DEFAULT") && !name.starts_with("IPSET"));
    match name.unwrap_or_default() {
        name if name.contains("_NEW") => &names::NEW_FLAGS,
        name if name.contains("_GET") => &names::GET_FLAGS,
        name if name.contains("_DEL") || name.contains("_DESTROY") => &names::DELETE_FLAGS,
        _ => &names::PLAIN_FLAGS,
    }
}
