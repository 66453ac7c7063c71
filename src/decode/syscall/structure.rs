//! Values stored in memory: structures, arrays and their numbers.

use super::memory::{Memory, Raw, string};
use super::{Decoder, file, filter, socket};
use crate::abi::names::file as file_names;
use crate::abi::{self, Shape, Type};
use crate::model::{Abi, ByteStyle, Field, Value, little_endian};

impl<'a> Decoder<'a> {
    /// Decodes `bytes`, which hold one `kind`.
    pub(super) fn stored(&self, kind: &Type, bytes: &[u8], memory: Memory<'a>) -> Value {
        match *kind {
            Type::Int(width, style) => {
                self.number(little_endian(bytes), width.size(self.abi), style, memory)
            }
            Type::Struct(members) => self.structure(members, bytes, memory),
            // Pairs and triples are single values, which no limit cuts.
            Type::Array(item, count) if count > self.most_items().max(3) => {
                let shown = Raw(bytes).slice(0, self.most_items() * item.size(self.abi));
                let items = self.repeated(item, shown, memory);
                if shown.len() < bytes.len() { items.abridged() } else { items }
            }
            Type::Array(item, _) => self.repeated(item, bytes, memory),
            Type::Changing(inner) => self.changing(inner, bytes, memory),
            Type::Ordered(inner, order) | Type::Only(inner, order) => {
                let mut value = self.stored(inner, bytes, memory);
                if let Value::Struct(fields, is_abridged) = &mut value {
                    let place = |field: &Field| order.iter().position(|name| *name == field.name);
                    if matches!(kind, Type::Only(..)) {
                        fields.retain(|field| place(field).is_some());
                        *is_abridged &= order.contains(&"...");
                    }
                    tiny_sort::stable::sort_by_key(fields, |field| {
                        place(field).unwrap_or(order.len())
                    });
                }
                value
            }
            Type::PerAbi(native, _) if self.abi == Abi::Native => {
                self.stored(native, bytes, memory)
            }
            Type::PerAbi(_, compat) => self.stored(compat, bytes, memory),
            Type::Chars(size) => string(bytes, size.saturating_sub(1)),
            Type::Custom(shape, ..) => self.custom(shape, Raw(bytes), memory),
            Type::Wide(pointer) => self.follow(pointer, little_endian(bytes)),
            _ if kind.is_followed() => self.follow(kind, little_endian(bytes)),
            _ => Value::Address(little_endian(bytes)),
        }
    }

    pub(super) fn repeated(&self, item: &Type, bytes: &[u8], memory: Memory<'a>) -> Value {
        Value::list(
            bytes.chunks_exact(item.size(self.abi)).map(|one| self.stored(item, one, memory)),
        )
    }

    fn custom(&self, shape: Shape, raw: Raw<'_>, memory: Memory<'a>) -> Value {
        let word = self.word();
        match shape {
            Shape::SeccompFilter => filter::instruction(raw),
            Shape::OldSigAction => super::signal::action(raw, 4, [8, 12], raw.slice(4, 4)),
            Shape::SchedParam => {
                raw.int(0).written(format!("{{sched_priority={}}}", raw.signed(0, 4)))
            }
            Shape::StatxTime => file::statx_time(raw),
            Shape::Stat | Shape::Stat64 | Shape::OldStat if self.options.is_unabridged => {
                file::with_dates(self.stored(
                    abi::layouts::whole_stat(shape, self.abi),
                    raw.0,
                    memory,
                ))
            }
            Shape::OldStat => file::stat(raw, (4, 2), (12, 2), (16, 4)),
            Shape::Binary => Value::bytes(raw.0, false, ByteStyle::Binary),
            Shape::Device(shape) => self.device_shape(shape, raw),
            Shape::EpollEvent => epoll_event(raw),
            Shape::FileTimespec => file::time(raw, word, "tv_nsec", 9),
            Shape::FileTimespec64 => file::time(Raw(raw.slice(0, 12)), 8, "tv_nsec", 9),
            Shape::FileTimeval => file::time(raw, word, "tv_usec", 6),
            Shape::Ipv4 | Shape::Ipv6 => socket::ip_address(raw.0, None),
            Shape::LineAttribute => super::ioctl::gpio::attribute(raw),
            Shape::Net(shape) => self.net_shape(shape, raw),
            // The kernel skips a negative descriptor.
            Shape::PollFd if raw.signed(0, 4) < 0 => Value::record([("fd", raw.int(0))]),
            Shape::PollFd => Value::record([
                ("fd", self.stored(&abi::short::FD, raw.0, memory)),
                ("events", Value::Flags(raw.unsigned(4, 2), &file_names::POLL)),
            ]),
            Shape::SigAction => {
                super::signal::action(raw, word, [word, 2 * word], raw.from(3 * word))
            }
            Shape::SigEvent => self.signal_event(raw),
            Shape::SigInfo => Value::Struct(super::signal_fields(raw.0, self.abi), false),
            Shape::SigSet => super::signal::set(raw.0),
            Shape::Stat if self.abi == Abi::Compat => file::stat(raw, (8, 2), (16, 4), (20, 4)),
            Shape::Stat => {
                let (_, [mode, device, size]) = crate::arch::STAT_LAYOUT;
                file::stat(raw, mode, device, size)
            }
            Shape::Stat64 => file::stat(raw, (16, 4), (32, 8), (44, 8)),
            Shape::Statfs => file::statfs(raw, word, word),
            Shape::Statfs64 => file::statfs(raw, word, 8),
            Shape::Statx => file::statx(raw),
        }
    }
}

/// An IPv6 address is written as a call that fills the field in, so it names the field itself.
pub fn field(name: &'static str, kind: &Type, value: Value) -> Field {
    match (kind, value) {
        (Type::Custom(Shape::Ipv6, ..), Value::Written(address, call)) => {
            let call = format!("{}, &{name})", call.trim_end_matches(')'));
            Field::positional(name, Value::Written(address, call))
        }
        (_, value) => Field::new(name, value),
    }
}

fn epoll_event(raw: Raw<'_>) -> Value {
    let data = raw.0.len().saturating_sub(8);
    let whole = raw.unsigned(data, 8);
    let halves = Value::record([("u32", raw.uint(data)), ("u64", Value::Uint(whole))]);
    Value::record([
        ("events", Value::Flags(raw.unsigned(0, 4), &file_names::EPOLL_EVENTS)),
        ("data", halves.written(if whole == 0 { "0".into() } else { format!("{whole:#x}") })),
    ])
}
