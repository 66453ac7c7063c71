//! iovec arrays and message headers.

use super::Decoder;
use super::memory::{Memory, Raw, cut_short, unreadable};
use crate::abi::Direction;
use crate::abi::names::net as names;
use crate::model::{ByteStyle, Value};

const HEADER_WORDS: usize = 7;

impl<'a> Decoder<'a> {
    /// As many of `count` as can be read. Their buffers hold `total` bytes between them, filled in
    /// order, or else all that they have room for.
    pub(super) fn iovecs(
        &self,
        address: u64,
        count: usize,
        mut total: usize,
        memory: Memory<'a>,
    ) -> Vec<Value> {
        let word = self.word();
        let buffer = |item| {
            let (base, size) = (Raw(item).unsigned(0, word), Raw(item).unsigned(word, word));
            let filled = total.min(size as usize);
            if total != usize::MAX {
                total -= filled;
            }
            Value::record([
                ("iov_base", self.socket_data(base, filled, memory)),
                ("iov_len", Value::Uint(size)),
            ])
        };
        let items = memory.up_to(address, count.saturating_mul(2 * word)).chunks_exact(2 * word);
        items.map(buffer).collect()
    }

    fn vector(
        &self,
        address: u64,
        count: usize,
        total: usize,
        memory: Memory<'a>,
    ) -> Option<Value> {
        let (word, shown) = (self.word(), count.min(self.most_items()));
        let items = self.iovecs(address, shown, total, memory);
        listed(items, address, 2 * word, shown, count)
    }

    pub(super) fn socket_data(&self, address: u64, size: usize, memory: Memory<'a>) -> Value {
        let protocol = if address == 0 { None } else { self.netlink_protocol() };
        let messages = protocol.and_then(|protocol| self.netlink(protocol, address, size, memory));
        messages.unwrap_or_else(|| memory.bytes(address, size, self.options.limit, ByteStyle::Text))
    }

    pub(super) fn message_argument(&self, direction: Direction, address: u64) -> Value {
        if direction == Direction::Out
            && self.success().is_none()
            && let Some(room) = self.name_room(address)
        {
            return Value::record([("msg_namelen", Value::Int(room.into()))]);
        }
        self.directed(direction, address, |memory| {
            self.message(address, self.moved(direction), memory)
        })
    }

    pub(super) fn messages_argument(
        &self,
        direction: Direction,
        address: u64,
        count: usize,
    ) -> Value {
        if address == 0 {
            return Value::Address(0);
        }
        let word = self.word();
        let done = self.success().unwrap_or(0) as usize;
        let (count, memory) = match direction {
            Direction::Out if self.success().is_none() => return Value::Address(address),
            Direction::Out => (done, self.after),
            _ => (self.registers[count] as u32 as usize, self.before),
        };
        let item = |index: usize| {
            let header = address.wrapping_add((index * (HEADER_WORDS + 1) * word) as u64);
            let length_address = header.wrapping_add((HEADER_WORDS * word) as u64);
            let length = if index < done { self.after.int(length_address) } else { None };
            let total = match length {
                Some(length) if direction == Direction::Out => length as usize,
                _ => usize::MAX,
            };
            let length = length.map(|length| ("msg_len", Value::Uint(length.into())));
            Some(Value::record(
                [("msg_hdr", self.message(header, total, memory)?)].into_iter().chain(length),
            ))
        };
        let shown = count.min(self.most_items());
        let items = (0..shown).map_while(item).collect();
        listed(items, address, (HEADER_WORDS + 1) * word, shown, count)
            .unwrap_or_else(|| unreadable(address))
    }

    /// How much room the caller gave for the peer's address.
    fn name_room(&self, header: u64) -> Option<i32> {
        self.before.int(header.wrapping_add(self.word() as u64)).map(|room| room as i32)
    }

    fn message(&self, address: u64, total: usize, memory: Memory<'a>) -> Option<Value> {
        let word = self.word();
        let raw = Raw(memory.exactly(address, HEADER_WORDS * word)?);
        let field = |index: usize| raw.unsigned(index * word, word);
        let name_size = raw.signed(word, 4);
        let room = self.name_room(address).map_or(name_size, i64::from);
        let name = self.socket_address(field(0), name_size.min(room).max(0) as usize, memory);
        let name_size = match Value::Int(name_size) {
            same if room == name_size => same,
            new => Value::Int(room).changed_to(new),
        };
        let vector = match field(2) {
            0 => None,
            address => self.vector(address, field(3) as usize, total, memory),
        };
        let fields = [
            Some(("msg_name", name)),
            Some(("msg_namelen", name_size)),
            Some(("msg_iov", vector.unwrap_or_else(|| unreadable(field(2))))),
            Some(("msg_iovlen", Value::Uint(field(3)))),
            (field(5) != 0)
                .then(|| ("msg_control", self.control(field(4), field(5) as usize, memory))),
            Some(("msg_controllen", Value::Uint(field(5)))),
            Some(("msg_flags", Value::Flags(raw.unsigned(6 * word, 4), &names::MESSAGE_FLAGS))),
        ];
        Some(Value::record(fields.into_iter().flatten()))
    }
}

/// The items that could be read of the `shown` that were wanted. None if that is none of them.
fn listed(
    mut items: Vec<Value>,
    address: u64,
    item_size: usize,
    shown: usize,
    count: usize,
) -> Option<Value> {
    if items.len() == shown {
        return Some(Value::Array(items, shown < count));
    } else if items.is_empty() {
        return None;
    }
    items.push(cut_short(address.wrapping_add((items.len() * item_size) as u64)));
    Some(Value::list(items))
}
