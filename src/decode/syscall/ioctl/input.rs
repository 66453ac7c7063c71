//! The requests of input devices, whose numbers hold an axis, a kind of event or a size.

use super::numbers::hexadecimal;
use crate::abi::Direction;
use crate::abi::constants::ioctl::*;
use crate::abi::ioctl::Request;
use crate::decode::syscall::Decoder;
use crate::decode::syscall::memory::{Raw, set_bits};
use crate::model::{ByteStyle, Names, Value, little_endian};

const AXIS_SIZE: usize = 24;

pub fn request_name(request: Request, is_in_comment: bool) -> Option<Value> {
    // A comment cannot hold another.
    let name = |number: u8, names| match Value::constant(number.into(), names) {
        Value::Unnamed(number, _) if is_in_comment => Value::Hex(number),
        name => name,
    };
    let axis = |first: u8| vec![name(request.number - first, &ABSOLUTE)];
    Some(match (request.family, request.direction, request.number) {
        (Request::INPUT_FAMILY, Request::READS, 0x20..0x40) => {
            let kind = request.number - 0x20;
            let kind = if kind == 0 { Value::Uint(0) } else { name(kind, &EVENTS) };
            Value::Macro("EVIOCGBIT", vec![kind, Value::Uint(request.size as u64)])
        }
        (Request::INPUT_FAMILY, Request::READS, 0x40..0x80) => {
            Value::Macro("EVIOCGABS", axis(0x40))
        }
        (Request::INPUT_FAMILY, Request::WRITES, 0xc0..) => Value::Macro("EVIOCSABS", axis(0xc0)),
        _ => return None,
    })
}

/// The names of the bits that a request reads, and the number past which the kernel has none.
fn bit_names(number: u8) -> Option<(&'static Names, u64)> {
    Some(match number {
        0x09 => (&PROPERTIES, INPUT_PROP_MAX),
        0x18 | 0x21 => (&KEYS, KEY_MAX),
        0x19 | 0x31 => (&LIGHTS, LED_MAX),
        0x1a | 0x32 => (&SOUNDS, SND_MAX),
        0x1b | 0x25 => (&SWITCHES, SW_MAX),
        0x20 => (&EVENTS, EV_MAX),
        0x22 => (&RELATIVE, REL_MAX),
        0x23 => (&ABSOLUTE, ABS_MAX),
        0x24 => (&MISCELLANY, MSC_MAX),
        0x34 => (&REPEATS, REP_MAX),
        0x35 => (&EFFECTS, FF_MAX),
        0x37 => (&EFFECT_STATES, FF_STATUS_MAX),
        _ => return None,
    })
}

impl Decoder<'_> {
    /// None for a request of another kind.
    pub(super) fn input_argument(&self, request: Request, address: u64) -> Option<Value> {
        let is_read = request.direction == Request::READS;
        let decode: fn(&Self, Request, &[u8]) -> Option<Value> =
            match (request.direction, request.number) {
                _ if request.family != Request::INPUT_FAMILY => return None,
                (Request::READS | Request::WRITES, 0x04) if request.size == 8 => Self::key_pair,
                (Request::READS, 0x36) => Self::power,
                (Request::READS, 0x06..=0x08) => Self::device_text,
                (Request::READS, 0x0a) => Self::touches,
                (Request::READS, 0x40..0x80) | (Request::WRITES, 0xc0..) => Self::axis,
                (Request::READS, number) if bit_names(number).is_some() => Self::bits,
                (Request::READS, 0x20..0x40 | 0x92) | (Request::WRITES, 0x93) => {
                    return Some(Value::Address(address));
                }
                _ => return None,
            };
        let direction = if is_read { Direction::Out } else { Direction::In };
        Some(self.directed(direction, address, |memory| {
            decode(self, request, memory.exactly(address, request.size)?)
        }))
    }

    /// As much of `bytes` as the call says that it has filled.
    fn filled<'b>(&self, bytes: &'b [u8]) -> Option<&'b [u8]> {
        Some(Raw(bytes).slice(0, self.success()? as usize))
    }

    fn key_pair(&self, _: Request, bytes: &[u8]) -> Option<Value> {
        Some(Value::list([Raw(bytes).uint(0), Value::constant(Raw(bytes).unsigned(4, 4), &KEYS)]))
    }

    /// The kernel has no names for the bits of this kind of event.
    fn power(&self, _: Request, bytes: &[u8]) -> Option<Value> {
        Some(Value::Pointed(Box::new(Raw(bytes.get(..4)?).int(0))))
    }

    fn device_text(&self, request: Request, bytes: &[u8]) -> Option<Value> {
        Some(match self.filled(bytes)? {
            [] if request.size == 0 => Value::Address(self.registers[2]),
            text => Value::bytes(
                text.strip_suffix(&[0]).filter(|rest| !rest.contains(&0)).unwrap_or(text),
                false,
                ByteStyle::Text,
            ),
        })
    }

    fn touches(&self, _: Request, bytes: &[u8]) -> Option<Value> {
        let values = bytes.get(4..)?.chunks_exact(4).map(|value| Raw(value).int(0));
        let code = Value::constant(Raw(bytes).unsigned(0, 4), &TOUCHES);
        Some(Value::record([("code", code), ("values", Value::list(values))]))
    }

    fn axis(&self, _: Request, bytes: &[u8]) -> Option<Value> {
        const FIELDS: [&str; 6] = ["value", "minimum", "maximum", "fuzz", "flat", "resolution"];
        bytes.get(..AXIS_SIZE - 4)?;
        let read = if self.options.is_strace_mode { Raw::uint } else { Raw::int };
        let fields = FIELDS.into_iter().zip(bytes.chunks_exact(4).map(|value| read(Raw(value), 0)));
        Some(if self.options.is_unabridged && bytes.len() > AXIS_SIZE {
            Value::record(fields).abridged()
        } else if self.options.is_unabridged {
            Value::record(fields)
        } else {
            Value::record(fields.take(2)).abridged()
        })
    }

    fn bits(&self, request: Request, bytes: &[u8]) -> Option<Value> {
        /// An abridged line names no more.
        const MOST: usize = 4;
        let ((names, last), bytes) = (bit_names(request.number)?, self.filled(bytes)?);
        if bytes.is_empty() {
            return Some(Value::Address(self.registers[2]));
        }
        let set = set_bits(bytes).map(|bit| bit as u64);
        let mut members: Vec<_> = set
            .filter(|&bit| bit < last || names.find(bit).is_some())
            .map(|bit| Value::constant(bit, names))
            .collect();
        if members.len() > MOST && !self.options.is_unabridged {
            members.truncate(MOST);
            members.push(Value::name("..."));
        }
        let named = Value::Set { members, inverted: false };
        let words: Vec<_> = bytes.chunks(self.word()).map(little_endian).collect();
        let texts: Vec<_> = words.iter().map(|&word| hexadecimal(word)).collect();
        let verbose = named.clone().commented(format!("[{}]", texts.join(", ")));
        Some(Value::by_style(Value::list(words.into_iter().map(Value::Hex)), named, verbose))
    }
}
