//! The requests about network interfaces.

use crate::abi::constants::ioctl::{HARDWARE, INTERFACE_FLAGS};
use crate::decode::syscall::Decoder;
use crate::decode::syscall::memory::{Raw, string, unreadable};
use crate::decode::syscall::socket::padded_hardware_address;
use crate::model::Value;

const NAME_SIZE: usize = 16;

impl Decoder<'_> {
    fn request_size(&self) -> usize {
        24 + 2 * self.word()
    }

    /// The name is what a request is given, unless it is what is asked for.
    pub(super) fn interface_request(
        &self,
        address: u64,
        is_output: bool,
        member: &'static str,
    ) -> Value {
        let size = self.request_size();
        let Some(given) = self.before.exactly(address, size) else { return unreadable(address) };
        let key = if member == "ifr_name" { "ifr_ifindex" } else { "ifr_name" };
        let answer = if is_output {
            self.success().and(self.after.exactly(address, size))
        } else {
            Some(given)
        };
        let answer = answer.map(|bytes| self.member(Raw(bytes), member));
        Value::record([self.member(Raw(given), key)].into_iter().chain(answer))
    }

    fn member(&self, request: Raw<'_>, name: &'static str) -> (&'static str, Value) {
        let (raw, word) = (Raw(request.from(NAME_SIZE)), self.word());
        let value = match name {
            "ifr_name" => string(request.slice(0, NAME_SIZE), NAME_SIZE),
            "ifr_newname" | "ifr_slave" => string(raw.slice(0, NAME_SIZE), NAME_SIZE),
            "ifr_flags" => Value::Flags(raw.unsigned(0, 2), &INTERFACE_FLAGS),
            "ifr_addr" | "ifr_dstaddr" | "ifr_broadaddr" | "ifr_netmask" => {
                self.stored_address(Raw(raw.slice(0, 16)))
            }
            "ifr_hwaddr" => hardware_address(raw),
            "ifr_map" => Value::record(
                [
                    ("mem_start", 0, word),
                    ("mem_end", word, word),
                    ("base_addr", 2 * word, 2),
                    ("irq", 2 * word + 2, 1),
                    ("dma", 2 * word + 3, 1),
                    ("port", 2 * word + 4, 1),
                ]
                .map(|(name, at, size)| (name, Value::Hex(raw.unsigned(at, size)))),
            ),
            _ => raw.int(0),
        };
        (name, value)
    }

    pub(super) fn interface_list(&self, address: u64) -> Value {
        let (word, size) = (self.word(), self.request_size());
        let Some(given) = self.before.exactly(address, 2 * word).map(Raw) else {
            return unreadable(address);
        };
        let length = |raw: Raw<'_>| match raw.signed(0, 4) {
            length @ 1.. if length % size as i64 == 0 => {
                raw.int(0).commented(format!("{} * sizeof(struct ifreq)", length / size as i64))
            }
            _ => raw.int(0),
        };
        let list = given.unsigned(word, word);
        let Some(filled) = self.success().and(self.after.exactly(address, 2 * word)).map(Raw)
        else {
            return Value::record([("ifc_len", length(given)), ("ifc_buf", Value::Address(list))]);
        };
        let count = filled.signed(0, 4).max(0) as usize / size;
        let items = self.after.up_to(list, count.min(self.options.limit) * size).chunks_exact(size);
        let items: Vec<_> = items
            .map(|item| {
                Value::record(["ifr_name", "ifr_addr"].map(|name| self.member(Raw(item), name)))
            })
            .collect();
        let is_cut = items.len() < count;
        let buffer = if list == 0 || (items.is_empty() && is_cut) {
            unreadable(list)
        } else {
            Value::Array(items, is_cut)
        };
        let is_changed = given.signed(0, 4) != filled.signed(0, 4);
        let length =
            if is_changed { length(given).changed_to(length(filled)) } else { length(given) };
        Value::record([("ifc_len", length), ("ifc_buf", buffer)])
    }
}

fn hardware_address(raw: Raw<'_>) -> Value {
    let kind = raw.unsigned(0, 2) as u16;
    let size = match kind {
        libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK | libc::ARPHRD_IEEE802 | libc::ARPHRD_FDDI => 6,
        libc::ARPHRD_TUNNEL | libc::ARPHRD_SIT | libc::ARPHRD_IPGRE => 4,
        libc::ARPHRD_NETROM | libc::ARPHRD_AX25 => 7,
        _ => 14,
    };
    Value::record([
        ("sa_family", Value::constant(kind.into(), &HARDWARE)),
        ("sa_data", padded_hardware_address(raw.slice(2, 14), size)),
    ])
}
