//! Socket addresses, options and interface requests.

use std::cell::RefCell;
use std::net::{Ipv4Addr, Ipv6Addr};

use rustc_hash::FxHashMap;

use super::Decoder;
use super::memory::{Memory, Raw, unreadable};
use crate::abi;
use crate::abi::names::net as names;
use crate::abi::socket::{NetNotation, NetShape};
use crate::model::{ByteStyle, Field, Value, until_nul};

/// The size of `sockaddr_storage`.
const LONGEST_ADDRESS: usize = 128;

impl<'a> Decoder<'a> {
    pub(super) fn net_number(&self, notation: NetNotation, bits: u64) -> Value {
        match notation {
            NetNotation::OptionName => match abi::socket::option_names(self.registers[1] as u32) {
                // The one named option of raw sockets does not start like its level.
                Some(names) if self.registers[1] as i32 == libc::SOL_RAW => {
                    Value::name_or(bits, names, Value::Hex(bits).commented("RAW_???".into()))
                }
                Some(names) => Value::constant(bits, names),
                None => Value::Uint(bits),
            },
            NetNotation::Protocol => match self.registers[0] as i32 {
                libc::AF_INET | libc::AF_INET6 => Value::constant(bits, &names::IP_PROTOCOL),
                libc::AF_NETLINK => Value::constant(bits, &names::NETLINK_PROTOCOL),
                libc::AF_PACKET => ethernet_protocol(bits),
                _ => Value::Uint(bits),
            },
            NetNotation::EthernetProtocol => ethernet_protocol(bits),
        }
    }

    pub(super) fn net_shape(&self, shape: NetShape, raw: Raw<'_>) -> Value {
        match shape {
            NetShape::HardwareAddress => hardware_address(raw.0),
            NetShape::IcmpFilter => icmp_filter(raw.unsigned(0, 4) as u32),
            NetShape::LinkInfo => self.attributes(raw.0, abi::netlink::LINK_INFO_ATTRIBUTES),
            NetShape::IpAddress => ip_address(raw.0, None),
        }
    }

    pub(super) fn socket_address(&self, address: u64, size: usize, memory: Memory<'a>) -> Value {
        match memory.exactly(address, size.min(LONGEST_ADDRESS)) {
            _ if size < 2 => Value::Address(address),
            Some(bytes) => self.stored_address(Raw(bytes)),
            None => unreadable(address),
        }
    }

    pub(super) fn stored_address(&self, raw: Raw<'_>) -> Value {
        let (family, size) = (raw.unsigned(0, 2), raw.0.len());
        let port = || {
            Value::Macro(
                "htons",
                vec![Value::Uint((raw.unsigned(2, 2) as u16).swap_bytes().into())],
            )
        };
        let mut fields = vec![Field::new("sa_family", Value::constant(family, &names::FAMILY))];
        match family as i32 {
            _ if size == 2 => {}
            libc::AF_UNIX => fields.push(Field::new("sun_path", unix_name(raw.from(2)))),
            libc::AF_INET if size >= 16 => fields.extend([
                Field::new("sin_port", port()),
                Field::new("sin_addr", ip_address(raw.slice(4, 4), None)),
            ]),
            libc::AF_INET6 if size >= 24 => {
                let flow = Value::Uint((raw.unsigned(4, 4) as u32).swap_bytes().into());
                fields.extend([
                    Field::new("sin6_port", port()),
                    Field::new("sin6_flowinfo", Value::Macro("htonl", vec![flow])),
                    Field::positional("sin6_addr", ip_address(raw.slice(8, 16), Some("sin6_addr"))),
                ]);
                let link_local = matches!(raw.slice(8, 2), [0xfe, 0x80..0xc0] | [0xff, 0x02]);
                let scope =
                    if link_local { interface(raw.unsigned(24, 4) as u32) } else { raw.uint(24) };
                fields.extend((size >= 28).then(|| Field::new("sin6_scope_id", scope)));
            }
            libc::AF_NETLINK if size >= 12 => {
                let groups = raw.unsigned(8, 4);
                let text = if groups == 0 { "00000000".into() } else { format!("{groups:#08x}") };
                fields.extend([
                    Field::new("nl_pid", raw.int(4)),
                    Field::new("nl_groups", Value::Hex(groups).written(text)),
                ]);
            }
            libc::AF_PACKET if size >= 12 => {
                if let Value::Struct(rest, _) =
                    self.stored(&abi::socket::SOCKADDR_PACKET, raw.0, self.before)
                {
                    fields.extend(rest);
                }
                let hardware = raw.slice(12, raw.unsigned(11, 1) as usize);
                let bytes = hardware.iter().map(|&byte| match byte {
                    0 => Value::Hex(0).written("00".into()),
                    _ => Value::Hex(byte.into()).written(format!("{byte:#02x}")),
                });
                fields.extend(
                    (!hardware.is_empty()).then(|| Field::new("sll_addr", Value::list(bytes))),
                );
            }
            libc::AF_VSOCK if size >= 16 => {
                let part = |at, names| {
                    Value::name_or(raw.unsigned(at, 4), names, Value::Hex(raw.unsigned(at, 4)))
                };
                fields.extend([
                    Field::new("svm_cid", part(8, &names::VSOCK_CID)),
                    Field::new("svm_port", part(4, &names::VSOCK_PORT)),
                    Field::new("svm_flags", Value::Hex(raw.unsigned(12, 1))),
                ]);
            }
            _ => fields.push(Field::new("sa_data", Value::text(raw.from(2)))),
        }
        Value::Struct(fields, false)
    }

    pub(super) fn socket_option(&self, address: u64, size: usize, memory: Memory<'a>) -> Value {
        let kind = abi::socket::option_type(self.registers[1] as u32, self.registers[2] as u32);
        let kind = kind.or((size == 4).then_some(&abi::short::INT));
        let typed = kind.filter(|kind| kind.size(self.abi) <= size).and_then(|kind| {
            let value = self.stored(kind, memory.exactly(address, kind.size(self.abi))?, memory);
            Some(if matches!(kind, abi::Type::Int(..)) { value.pointed() } else { value })
        });
        typed.unwrap_or_else(|| memory.bytes(address, size, self.options.limit, ByteStyle::Text))
    }
}

pub fn unix_name(bytes: &[u8]) -> Value {
    match bytes {
        [0, name @ ..] => Value::bytes(name, false, ByteStyle::Abstract),
        path => Value::text(until_nul(path)),
    }
}

/// An address of either family, by its length. C stores an IPv6 one through a pointer, `into`.
pub fn ip_address(bytes: &[u8], into: Option<&str>) -> Value {
    if let Ok(octets) = <[u8; 4]>::try_from(bytes) {
        return Value::Macro(
            "inet_addr",
            vec![Value::text(Ipv4Addr::from(octets).to_string().as_bytes())],
        );
    }
    let Ok(octets) = <[u8; 16]>::try_from(bytes) else {
        return Value::bytes(bytes, false, ByteStyle::Binary);
    };
    let text = Ipv6Addr::from(octets).to_string();
    let into = into.map_or(String::new(), |field| format!(", &{field}"));
    Value::text(text.as_bytes()).written(format!("inet_pton(AF_INET6, \"{text}\"{into})"))
}

pub fn hardware_address(bytes: &[u8]) -> Value {
    Value::Name(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":").into())
}

pub fn ethernet_protocol(bits: u64) -> Value {
    let protocol = u64::from((bits as u16).swap_bytes());
    Value::Macro("htons", vec![Value::constant(protocol, &names::ETHERNET_PROTOCOL)])
}

/// The filter lists the types to drop, which are usually most.
pub fn icmp_filter(bits: u32) -> Value {
    let inverted = bits.count_ones() > 16;
    let member = |kind: u64| Value::name_or(kind, &names::ICMP_TYPE, Value::Uint(kind));
    let members = (0..32).filter(|kind| (bits >> kind & 1 == 1) != inverted).map(member).collect();
    Value::Set { members, inverted }
}

/// An interface's index, with the name that it has in rtrace's own network namespace.
pub fn interface(index: u32) -> Value {
    const REMEMBERED: usize = 4096;
    thread_local! {
        static NAMES: RefCell<FxHashMap<u32, Option<Vec<u8>>>> = RefCell::default();
    }
    NAMES.with_borrow_mut(|names| {
        if names.len() > REMEMBERED {
            names.clear();
        }
        let look_up = || nix::net::if_::if_indextoname(index).ok().map(|name| name.into_bytes());
        match names.entry(index).or_insert_with(look_up) {
            Some(name) if !name.is_empty() => {
                Value::Macro("if_nametoindex", vec![Value::text(name)])
            }
            _ => Value::Uint(index.into()),
        }
    })
}
