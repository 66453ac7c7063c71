//! The network's numbers.

use super::{Decoder, binary, explained};
use crate::abi::Width;
use crate::abi::names::net as names;
use crate::abi::socket::{self as tables, NetNotation, Spelling};
use crate::decode::syscall::number::errno;
use crate::model::{Names, Value};

impl Decoder<'_> {
    pub(in crate::decode::syscall) fn net_number(&self, notation: NetNotation, bits: u64) -> Value {
        match notation {
            NetNotation::Commented(style) => commented(bits, style),
            NetNotation::BigEndian(width, style) => {
                let (name, size) = match width {
                    Width::Short => ("htons", 2),
                    Width::Int => ("htonl", 4),
                    _ => ("htobe64", 8),
                };
                Value::Macro(name, vec![spelled(bits.swap_bytes() >> (64 - 8 * size), style)])
            }
            NetNotation::Bluetooth(style) => Value::Macro("htobs", vec![spelled(bits, style)]),
            NetNotation::Error if bits as i32 > 0 => errno(bits as i64),
            NetNotation::Error => Value::Uint(bits),
            NetNotation::GetOptionName => self.option_name(bits, true),
            NetNotation::SetOptionName => self.option_name(bits, false),
            NetNotation::PortRange if bits == 0 || (1..bits & 0xffff).contains(&(bits >> 16)) => {
                Value::Hex(bits)
            }
            NetNotation::PortRange => {
                let bound = |port| if port == 0 { String::new() } else { format!("{port}") };
                explained(
                    Value::Hex(bits),
                    format!("{}..{}", bound(bits & 0xffff), bound(bits >> 16)),
                )
            }
            NetNotation::Protocol => {
                self.leading(&tables::protocol_type(self.registers[0] as i32), &bits.to_le_bytes())
            }
            NetNotation::SignedName(names) => {
                let unnamed = Value::Int((bits as i32).into());
                if names.find(bits).is_some() {
                    Value::name_or(bits, names, unnamed)
                } else {
                    explained(unnamed, format!("{}???", names.prefix()))
                }
            }
            NetNotation::Length if (bits as i32) < 0 => Value::Int((bits as i32).into()),
            NetNotation::Length => Value::Uint(bits),
            NetNotation::PacketProtocol => packet_protocol(bits as u16),
            NetNotation::SocketType => socket_type(bits),
            NetNotation::Ticks | NetNotation::Milliseconds if bits == 0 => Value::Uint(0),
            NetNotation::Ticks => {
                explained(Value::Uint(bits), format!("{}.{:02} s", bits / 100, bits % 100))
            }
            NetNotation::Milliseconds => {
                explained(Value::Uint(bits), format!("{}.{:03} s", bits / 1000, bits % 1000))
            }
            NetNotation::WholeWord => padded(bits, 2 * self.word()),
            NetNotation::Padded(width) => padded(bits, width),
        }
    }

    fn option_name(&self, bits: u64, is_get: bool) -> Value {
        let tables = tables::options::option_names(self.registers[1] as u32, is_get);
        let table = tables.iter().find(|names| names.find(bits).is_some()).or(tables.last());
        table.map_or(Value::Uint(bits), |names| Value::constant(bits, names))
    }
}

/// As C's `%#0*x` writes it, which gives zero no prefix.
fn padded(bits: u64, width: usize) -> Value {
    Value::Hex(bits).written(if bits == 0 {
        "0".repeat(width)
    } else {
        format!("{bits:#0width$x}")
    })
}

fn packet_protocol(stored: u16) -> Value {
    let (number, bytes) = (u64::from(stored.swap_bytes()), binary(&stored.to_le_bytes()));
    let name = match names::ETHERNET_PROTOCOL.find(number) {
        Some(name) => name.into(),
        None if number == 0 => "0 /* ETH_P_??? */".into(),
        None => format!("{number:#x} /* ETH_P_??? */"),
    };
    let named = Value::Macro("htons", vec![Value::constant(number, &names::ETHERNET_PROTOCOL)]);
    Value::by_style(bytes.clone(), named, bytes.commented(format!("htons({name})")))
}

fn socket_type(bits: u64) -> Value {
    const TYPE_BITS: u64 = 0xf;
    let (kind, flags) = (bits & TYPE_BITS, bits & !TYPE_BITS);
    let parts = match names::SOCKET_TYPE.find(kind) {
        Some(_) => [Value::constant(kind, &names::SOCKET_TYPE)]
            .into_iter()
            .chain((flags != 0).then_some(Value::Flags(flags, &names::SOCKET_FLAGS)))
            .collect(),
        None => vec![Value::Flags(bits, &names::SOCKET_FLAGS)],
    };
    Value::Union(parts)
}

fn spelled(bits: u64, style: Spelling) -> Value {
    match style {
        Spelling::Unsigned => Value::Uint(bits),
        Spelling::Hex => Value::Hex(bits),
        Spelling::Enum(names) => Value::constant(bits, names),
        Spelling::NamedOrHex(names) => Value::name_or(bits, names, Value::Hex(bits)),
        Spelling::Flags(names) => Value::Flags(bits, names),
        Spelling::Dynamic(names, ranges) => dynamic_port(bits, names, ranges),
    }
}

fn commented(bits: u64, style: Spelling) -> Value {
    let comment = match style {
        Spelling::Flags(names) => {
            let mut parts = Vec::new();
            let unnamed = names.split(bits, |name| parts.push(name.to_owned()));
            match (parts.is_empty(), unnamed) {
                (true, 0) => return Value::Hex(0),
                (true, _) => return Value::Unnamed(bits, names),
                (false, 0) => {}
                (false, _) => parts.push(format!("{unnamed:#x}")),
            }
            parts.join("|")
        }
        Spelling::Enum(names) if names.find(bits).is_none() => return Value::Unnamed(bits, names),
        Spelling::Enum(names) | Spelling::NamedOrHex(names) => {
            names.find(bits).unwrap_or_default().into()
        }
        _ => String::new(),
    };
    if comment.is_empty() { Value::Hex(bits) } else { explained(Value::Hex(bits), comment) }
}

fn dynamic_port(port: u64, names: &'static Names, ranges: &[(u64, u64)]) -> Value {
    let range = ranges.iter().find(|(first, last)| (*first..=*last).contains(&port));
    match range.and_then(|&(first, _)| Some((names.find(first)?, port - first))) {
        Some((first, offset)) if names.find(port).is_none() => {
            let named = Value::Name(format!("{first}+{offset}").into());
            let verbose =
                Value::Hex(port).commented(format!("{:#x} /* {first} */+{offset}", port - offset));
            Value::by_style(Value::Hex(port), named, verbose)
        }
        _ => Value::constant(port, names),
    }
}
