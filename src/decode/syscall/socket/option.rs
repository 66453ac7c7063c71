//! The values of socket options.

use super::{Decoder, binary};
use crate::abi::names::net as names;
use crate::abi::socket::options::{self, OptionValue};
use crate::abi::{self, Type};
use crate::decode::syscall::memory::{Memory, Raw, unreadable};
use crate::model::{ByteStyle, Field, Value};

impl<'a> Decoder<'a> {
    pub(in crate::decode::syscall) fn socket_option(
        &self,
        address: u64,
        size: usize,
        memory: Memory<'a>,
    ) -> Value {
        let (level, option) = (self.registers[1] as u32, self.registers[2] as u32);
        let is_get = self
            .signature
            .is_some_and(|call| call.args(self.abi).any(|(_, it)| it.kind.is_output()));
        let value = if is_get {
            options::get_value(level, option)
        } else {
            options::set_value(level, option)
        };
        let is_negative = size > i32::MAX as usize;
        let is_size_of = |kind: Type| size == kind.size(self.abi);
        let has_room_for = |kind: Type| size >= kind.size(self.abi) && !is_negative;
        let whole = |kind: Type| {
            let value = self.stored(&kind, memory.exactly(address, kind.size(self.abi))?, memory);
            Some(if matches!(kind, Type::Int(..)) { value.pointed() } else { value })
        };
        let bytes = |style| {
            memory.exactly(address, size.min(self.options.limit))?;
            Some(memory.bytes(address, size, self.options.limit, style))
        };
        let shown = match value {
            OptionValue::Plain if size == 4 => whole(abi::short::INT),
            OptionValue::Plain if size > 0 || !is_get => bytes(ByteStyle::Text),
            OptionValue::AtLeast(kind) | OptionValue::Partial(kind) if has_room_for(kind) => {
                whole(kind)
            }
            OptionValue::Exactly(kind) | OptionValue::Number(kind) if is_size_of(kind) => {
                whole(kind)
            }
            OptionValue::Number(_) if size > 0 || !is_get => bytes(ByteStyle::Binary),
            OptionValue::Instructions if size > 0 => {
                Some(self.socket_filter(address, size, memory))
            }
            _ if size == 0 || is_negative => return Value::Address(address),
            OptionValue::Partial(kind) => {
                memory.exactly(address, size).map(|bytes| self.partial(&kind, bytes))
            }
            OptionValue::Padded(kind) => {
                memory.exactly(address, size.min(kind.size(self.abi))).map(|bytes| {
                    let mut padded = bytes.to_vec();
                    padded.resize(kind.size(self.abi), 0);
                    self.leading(&kind, &padded)
                })
            }
            OptionValue::List(item) => {
                self.list(&item, address, size / item.size(self.abi), memory)
            }
            OptionValue::IcmpFilter => memory.exactly(address, size.min(4)).map(icmp_filter),
            OptionValue::Program if size == 2 * self.word() => {
                memory.exactly(address, size).map(|bytes| {
                    let (count, code) =
                        (Raw(bytes).unsigned(0, 2), Raw(bytes).unsigned(self.word(), 8));
                    Value::record([
                        ("len", Value::Uint(count)),
                        ("filter", self.socket_filter(code, count as usize, memory)),
                    ])
                })
            }
            _ => return Value::Address(address),
        };
        shown.unwrap_or_else(|| unreadable(address))
    }

    /// What the kernel had room for of a value. A part of a number is shown as bytes.
    fn partial(&self, kind: &Type, bytes: &[u8]) -> Value {
        let Type::Struct(members) = kind else { return binary(bytes) };
        let started = abi::offsets(members, self.abi).take_while(|(at, _)| *at < bytes.len());
        let fields =
            started.map(|(at, member)| match bytes.get(at..at + member.kind.size(self.abi)) {
                Some(field) => Field::new(member.name, self.leading(&member.kind, field)),
                None => Field::new(member.name, binary(&bytes[at..])),
            });
        Value::Struct(fields.collect(), false)
    }
}

/// The filter lists the types to drop, which are usually most. Those that it lacks room for count.
fn icmp_filter(bytes: &[u8]) -> Value {
    let bits = Raw(bytes).unsigned(0, 4) as u32 | u32::MAX.unbounded_shl(8 * bytes.len() as u32);
    let inverted = bits.count_ones() > 16;
    let members = (0..32).filter(|kind| (bits >> kind & 1 == 1) != inverted);
    Value::Set {
        members: members.map(|kind| Value::constant(kind, &names::ICMP_TYPE)).collect(),
        inverted,
    }
}
