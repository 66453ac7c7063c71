//! Socket addresses of every family.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{Decoder, binary};
use crate::abi::names::net as names;
use crate::abi::socket::{FLOW, OCTET, PORT, addresses as layouts};
use crate::decode::syscall::memory::{Memory, Raw, string, unreadable};
use crate::model::{ByteStyle, Field, Value, until_nul};

/// The size of `sockaddr_storage`.
const LONGEST_ADDRESS: usize = 128;
const LONGEST_UNIX_NAME: usize = 108;
const CALL_SIGN: usize = 7;
const MOST_REPEATERS: usize = 8;

impl<'a> Decoder<'a> {
    pub(in crate::decode::syscall) fn socket_address(
        &self,
        address: u64,
        size: usize,
        memory: Memory<'a>,
    ) -> Value {
        match memory.exactly(address, size.min(LONGEST_ADDRESS)) {
            _ if !(2..=i32::MAX as usize).contains(&size) => Value::Address(address),
            Some(bytes) => self.stored_address(Raw(bytes)),
            None => unreadable(address),
        }
    }

    pub(in crate::decode::syscall) fn stored_address(&self, raw: Raw<'_>) -> Value {
        let (family, size) = (raw.unsigned(0, 2), raw.0.len());
        let mut fields = vec![Field::new("sa_family", Value::constant(family, &names::FAMILY))];
        let mut is_cut = false;
        match (family as i32, layouts::layout(family as i32, size)) {
            _ if size <= 2 => {}
            (libc::AF_UNIX, _) => {
                fields.push(Field::new("sun_path", unix_name(raw.slice(2, LONGEST_UNIX_NAME))))
            }
            (libc::AF_INET6, _) if size >= 24 => fields.extend(self.inet6(raw)),
            (libc::AF_NETLINK, _) if size >= 12 => fields.extend(netlink(raw)),
            (libc::AF_VSOCK, _) if size >= 16 => fields.extend(vsock(raw)),
            (libc::AF_AX25, _) if size >= 16 => is_cut = self.add_ax25(&mut fields, raw),
            (family, Some((least, layout))) if size >= least => {
                fields.extend(self.leading_fields(layout, raw.0));
                is_cut = self.add_variable_part(&mut fields, family, raw);
            }
            _ => fields.push(Field::new("sa_data", Value::text(raw.from(2)))),
        }
        Value::Struct(fields, is_cut)
    }

    fn inet6(&self, raw: Raw<'_>) -> Vec<Field> {
        let mut fields = vec![
            Field::new("sin6_port", self.leading(&PORT, raw.from(2))),
            Field::new("sin6_flowinfo", self.leading(&FLOW, raw.from(4))),
            Field::positional("sin6_addr", ip_address(raw.slice(8, 16), Some("sin6_addr"))),
        ];
        if raw.0.len() > 24 {
            let is_link_local = match *raw.slice(8, 2) {
                [0xfe, second] => second & 0xc0 == 0x80,
                [0xff, second] => second & 0xf == 2,
                _ => false,
            };
            let scope = if is_link_local {
                self.interface(raw.unsigned(24, 4) as u32)
            } else {
                raw.uint(24)
            };
            fields.push(Field::new("sin6_scope_id", scope));
        }
        fields
    }

    /// Adds what follows a family's fixed fields. Returns whether any bytes are left out.
    fn add_variable_part(&self, fields: &mut Vec<Field>, family: i32, raw: Raw<'_>) -> bool {
        const SHARES_MEMORY: u64 = 1;
        let mut add = |name, value| fields.push(Field::new(name, value));
        match family {
            libc::AF_PACKET if raw.unsigned(11, 1) > 0 => {
                let length = raw.unsigned(11, 1) as usize;
                let bytes = raw.slice(12, length).iter().map(|&byte| self.leading(&OCTET, &[byte]));
                add("sll_addr", Value::Array(bytes.collect(), raw.from(12).len() < length));
            }
            libc::AF_TIPC => {
                let address = match raw.unsigned(2, 1) {
                    1 => self.leading(&layouts::TIPC_RANGE, raw.from(4)),
                    2 => self.leading(&layouts::TIPC_SERVICE, raw.from(4)),
                    3 => self.leading(&layouts::TIPC_SOCKET, raw.from(4)),
                    _ => Value::text(raw.slice(4, 12)),
                };
                add("scope", tipc_scope(raw.signed(3, 1)));
                add("addr", address);
            }
            libc::AF_RXRPC => add(
                "transport",
                self.transport(Raw(raw.slice(8, raw.unsigned(6, 2).max(2) as usize))),
            ),
            libc::AF_ALG => add("salg_name", string(raw.from(24), raw.from(25).len())),
            libc::AF_XDP if raw.unsigned(2, 2) & SHARES_MEMORY != 0 => {
                add("sxdp_shared_umem_fd", raw.int(12))
            }
            libc::AF_XDP if raw.unsigned(12, 4) != 0 => {
                add("sxdp_shared_umem_fd", Value::Hex(raw.unsigned(12, 4)))
            }
            libc::AF_NFC => {
                const LONGEST_NAME: usize = 63;
                let length_at = (18 + LONGEST_NAME).next_multiple_of(self.word());
                if raw.0.len() < length_at + self.word() {
                    return raw.0.len() > 16;
                }
                let length = raw.unsigned(length_at, self.word());
                fields.extend(self.leading_fields(&layouts::NFC_LINK, raw.from(16)));
                fields.extend([
                    Field::new(
                        "service_name",
                        Value::text(raw.slice(18, LONGEST_NAME.min(length as usize))),
                    ),
                    Field::new("service_name_len", Value::Uint(length)),
                ]);
            }
            _ => {}
        }
        false
    }

    /// The address that RxRPC is carried over.
    fn transport(&self, raw: Raw<'_>) -> Value {
        let family = Value::constant(raw.unsigned(0, 2), &names::FAMILY);
        let data = || {
            let rest = raw.from(2);
            Vec::from_iter((!rest.is_empty()).then(|| Field::positional("data", Value::text(rest))))
        };
        let (member, family_name, rest) = match (raw.unsigned(0, 2) as i32, raw.0.len()) {
            (libc::AF_INET, 16..) => {
                ("sin", "sin_family", self.leading_fields(&layouts::INET, raw.0))
            }
            (libc::AF_INET, _) => ("sin", "sin_family", data()),
            (libc::AF_INET6, 24..) => ("sin6", "sin6_family", self.inet6(raw)),
            (libc::AF_INET6, _) => ("sin6", "sin6_family", data()),
            _ => {
                return Value::Struct([vec![Field::new("family", family)], data()].concat(), false);
            }
        };
        let fields = [Field::new(family_name, family)].into_iter().chain(rest).collect();
        Value::record([(member, Value::Struct(fields, false))])
    }

    /// Returns whether any bytes are left over.
    fn add_ax25(&self, fields: &mut Vec<Field>, raw: Raw<'_>) -> bool {
        let station = self.leading_fields(&layouts::AX25, raw.0);
        let (wanted, rest) =
            (raw.signed(12, 4).clamp(0, MOST_REPEATERS as i64) as usize, raw.from(16));
        if rest.is_empty() && raw.signed(12, 4) == 0 {
            fields.extend(station);
            return false;
        }
        fields.push(Field::new("fsa_ax25", Value::Struct(station, false)));
        if wanted > 0 {
            let repeaters: Vec<_> =
                rest.chunks_exact(CALL_SIGN).take(wanted).map(call_sign).collect();
            let more = repeaters.len() < wanted;
            fields.push(Field::new("fsa_digipeater", Value::Array(repeaters, more)));
        }
        !rest.len().is_multiple_of(CALL_SIGN) || rest.len() > MOST_REPEATERS * CALL_SIGN
    }
}

/// A negative one withdraws what was bound.
fn tipc_scope(scope: i64) -> Value {
    let size = scope.unsigned_abs();
    if scope >= 0 {
        return Value::constant(size, &names::TIPC_SCOPE);
    }
    let written = |text| Value::Int(scope).written(text);
    let name = names::TIPC_SCOPE.find(size);
    let commented = written(format!("-{size:#x}"))
        .commented(name.map_or_else(|| names::TIPC_SCOPE.unknown(), String::from));
    let named = name.map_or_else(|| commented.clone(), |name| written(format!("-{name}")));
    Value::by_style(written(format!("-{size:#x}")), named, commented)
}

fn netlink(raw: Raw<'_>) -> impl Iterator<Item = Field> {
    let (padding, groups) = (raw.unsigned(2, 2), raw.unsigned(8, 4));
    let text = if groups == 0 { "00000000".into() } else { format!("{groups:#08x}") };
    (padding != 0).then(|| Field::new("nl_pad", Value::Hex(padding))).into_iter().chain([
        Field::new("nl_pid", raw.int(4)),
        Field::new("nl_groups", Value::Hex(groups).written(text)),
    ])
}

fn vsock(raw: Raw<'_>) -> impl Iterator<Item = Field> {
    let part =
        |at, names| Value::name_or(raw.unsigned(at, 4), names, Value::Hex(raw.unsigned(at, 4)));
    let fields = [
        (raw.unsigned(2, 2) != 0).then(|| ("svm_reserved1", Value::Hex(raw.unsigned(2, 2)))),
        Some(("svm_cid", part(8, &names::VSOCK_CID))),
        Some(("svm_port", part(4, &names::VSOCK_PORT))),
        Some(("svm_flags", Value::Flags(raw.unsigned(12, 1), &names::VSOCK_FLAGS))),
        (raw.unsigned(13, 3) != 0).then(|| ("svm_zero", binary(raw.slice(13, 3)))),
    ];
    fields.into_iter().flatten().map(|(name, value)| Field::new(name, value))
}

/// Six characters, each shifted left by a bit and padded with spaces, and a station's number.
pub fn call_sign(bytes: &[u8]) -> Value {
    let characters: Vec<_> = bytes.iter().take(6).map(|byte| byte >> 1).collect();
    let (name, station) = (characters.trim_ascii_end(), Raw(bytes).unsigned(6, 1) >> 1 & 0xf);
    let is_padded = characters[name.len()..].iter().all(|&character| character == b' ');
    let has_stray_bits =
        bytes.iter().take(6).any(|byte| byte & 1 == 1) || Raw(bytes).unsigned(6, 1) != station << 1;
    let text = match name {
        [] if station == 0 => "*".into(),
        _ => format!("{}-{station}", String::from_utf8_lossy(name)),
    };
    let as_bytes = Value::record([("ax25_call", binary(bytes))]);
    let fits_in_comment = |it: &u8| (b' '..=b'~').contains(it) && !b"*/".contains(it);
    if !is_padded || !characters.iter().all(fits_in_comment) {
        as_bytes
    } else if !has_stray_bits
        && (station == 0 || !name.is_empty())
        && name.iter().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit())
    {
        Value::by_style(
            as_bytes.clone(),
            Value::Name(text.clone().into()),
            as_bytes.commented(text),
        )
    } else {
        as_bytes.commented(text)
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
        let text = Ipv4Addr::from(octets).to_string();
        return Value::Macro("inet_addr", vec![Value::text(text.as_bytes())]);
    }
    let Ok(octets) = <[u8; 16]>::try_from(bytes) else { return binary(bytes) };
    let text = match octets {
        // The C library ends these in dotted decimal too.
        [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, a, b, c, d] if a | b != 0 => {
            format!("::{a}.{b}.{c}.{d}")
        }
        _ => Ipv6Addr::from(octets).to_string(),
    };
    let into = into.map_or(String::new(), |field| format!(", &{field}"));
    Value::text(text.as_bytes()).written(format!("inet_pton(AF_INET6, \"{text}\"{into})"))
}

/// The field `name`, if `bytes` start with an address of this family.
pub fn ip_field(name: &'static str, family: u64, bytes: &[u8]) -> Option<Field> {
    match family as i32 {
        libc::AF_INET => Some(Field::new(name, ip_address(bytes.get(..4)?, None))),
        libc::AF_INET6 => Some(Field::positional(name, ip_address(bytes.get(..16)?, Some(name)))),
        _ => None,
    }
}
