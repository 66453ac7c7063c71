//! The network's structures that a list of fields cannot describe.

use super::address::{call_sign, ip_field};
use super::{Decoder, around_constant, binary};
use crate::abi::names::net as names;
use crate::abi::socket::NetShape;
use crate::decode::syscall::file;
use crate::decode::syscall::memory::{Raw, string};
use crate::model::{Field, Names, Value};

const SOCKET_FLAGS: [&str; 11] = [
    "recverr",
    "is_icsk",
    "freebind",
    "hdrincl",
    "mc_loop",
    "transparent",
    "mc_all",
    "nodefrag",
    "bind_address_no_port",
    "recverr_rfc4884",
    "defer_connect",
];

impl Decoder<'_> {
    /// An interface's index, with its name where the machine's are known.
    pub(in crate::decode::syscall) fn interface(&self, index: u32) -> Value {
        let number = Value::Uint(index.into());
        let Some(name) = self.machine.interfaces.get(&index) else { return number };
        let named = Value::Macro("if_nametoindex", vec![Value::text(name)]);
        let verbose =
            number.clone().commented(format!("if_nametoindex(\"{}\")", name.escape_ascii()));
        Value::by_style(number, named, verbose)
    }

    pub(in crate::decode::syscall) fn net_shape(&self, shape: NetShape, raw: Raw<'_>) -> Value {
        let number = |at, size| Value::Uint(raw.unsigned(at, size));
        let index = || self.interface(raw.unsigned(0, 4) as u32);
        // No more of an array than another field says that it holds.
        let filled = |at, length_at| raw.slice(at, raw.unsigned(length_at, 2) as usize);
        match shape {
            NetShape::AuthenticationKey => self.authentication_key(raw),
            NetShape::Binary => binary(raw.0),
            NetShape::CallSign => call_sign(raw.0),
            NetShape::Counters(names) => Value::list(
                (0..raw.0.len() / 8).map(|at| indexed(at as u64, names, 0, number(8 * at, 8))),
            ),
            NetShape::HardwareAddress => hardware_address(raw.0),
            NetShape::Md5Key => {
                let family = raw.unsigned(0, 1);
                let address = ip_field("tcpm_addr", family, raw.from(4));
                let fields = vec![
                    Field::new("tcpm_family", Value::constant(family, &names::FAMILY)),
                    Field::new("tcpm_prefixlen", number(1, 1)),
                    Field::new("tcpm_keylen", number(2, 2)),
                    address.unwrap_or_else(|| Field::new("tcpm_addr", binary(raw.slice(4, 16)))),
                    Field::new("tcpm_key", binary(filled(20, 2))),
                ];
                Value::Struct(fields, false)
            }
            NetShape::MulticastGroup => {
                let protocol = u64::from((raw.unsigned(16, 2) as u16).swap_bytes());
                let group = ip_field("u", protocol, raw.0)
                    .unwrap_or_else(|| Field::new("u", binary(raw.slice(0, 16))));
                let protocol =
                    Value::Macro("htons", vec![Value::constant(protocol, &names::FAMILY)]);
                Value::Struct(vec![group, Field::new("proto", protocol)], false)
            }
            NetShape::Name => string(raw.0, raw.0.len().saturating_sub(1)),
            NetShape::PacketMembership => Value::record([
                ("mr_ifindex", index()),
                ("mr_type", Value::constant(raw.unsigned(4, 2), &names::MEMBERSHIP_TYPE)),
                ("mr_alen", number(6, 2)),
                ("mr_address", hardware_address(filled(8, 6))),
            ]),
            NetShape::PacketMulticast => Value::record([
                ("pdmc_index", index()),
                ("pdmc_count", raw.uint(4)),
                ("pdmc_type", number(8, 2)),
                ("pdmc_alen", number(10, 2)),
                ("pdmc_addr", binary(filled(12, 10))),
            ]),
            NetShape::SocketAddress => self.stored_address(raw),
            NetShape::SocketFlags => {
                let bits = raw.unsigned(0, 2);
                let flags =
                    SOCKET_FLAGS.iter().enumerate().map(|(bit, name)| (*name, bits >> bit & 1));
                let shown = flags.filter(|(_, bit)| *bit == 1 || self.options.is_unabridged);
                let unused = bits >> SOCKET_FLAGS.len();
                let unused = (unused != 0)
                    .then(|| ("unused", Value::Hex(unused).commented("bits 3..8".into())));
                Value::record(shown.map(|(name, bit)| (name, Value::Uint(bit))).chain(unused))
            }
            NetShape::UnalignedHex => Value::Hex(raw.unsigned(0, 8)),
            NetShape::UnixFile => Value::record([
                ("udiag_vfs_dev", file::device(raw.unsigned(4, 4))),
                ("udiag_vfs_ino", raw.uint(0)),
            ]),
        }
    }

    /// A `tcp_ao_add`.
    fn authentication_key(&self, raw: Raw<'_>) -> Value {
        let byte = |at| Value::Uint(raw.unsigned(at, 1));
        Value::record([
            ("addr", self.stored_address(Raw(raw.slice(0, 128)))),
            ("prefix", byte(202)),
            ("alg_name", string(raw.slice(128, 64), 63)),
            ("ifindex", self.interface(raw.unsigned(192, 4) as u32)),
            ("set_current", Value::Uint(raw.unsigned(196, 1) & 1)),
            ("set_rnext", Value::Uint(raw.unsigned(196, 1) >> 1 & 1)),
            ("sndid", byte(203)),
            ("rcvid", byte(204)),
            ("maclen", byte(205)),
            ("keyflags", Value::Flags(raw.unsigned(206, 1), &names::KEY_FLAGS)),
            ("key", binary(raw.slice(208, raw.unsigned(207, 1) as usize))),
            ("keylen", byte(207)),
        ])
    }
}

pub fn hardware_address(bytes: &[u8]) -> Value {
    padded_hardware_address(bytes, bytes.len())
}

/// One that takes the first `size` of these bytes. Where constants are numbers, all of them are shown.
pub fn padded_hardware_address(bytes: &[u8], size: usize) -> Value {
    let octets: Vec<_> = bytes.iter().take(size).map(|byte| format!("{byte:02x}")).collect();
    let text = octets.join(":");
    let verbose = binary(bytes).commented(text.clone());
    Value::by_style(binary(bytes), Value::Name(text.into()), verbose)
}

/// A number in an array, after the name of its index. The names count from `first`.
pub fn indexed(index: u64, names: &Names, first: u64, item: Value) -> Value {
    let number = match item {
        Value::Int(number) => number.to_string(),
        Value::Uint(number) => number.to_string(),
        _ => return item,
    };
    let name = names
        .find(index + first)
        .map(|name| if first == 0 { name.into() } else { format!("{name}-{first}") });
    around_constant(item, &index.to_string(), name.as_deref().ok_or(names.prefix()), |index| {
        format!("[{index}]={number}")
    })
}
