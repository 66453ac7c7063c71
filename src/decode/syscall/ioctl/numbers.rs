//! The numbers and small structures of devices that no table of names can describe.

use super::spelled;
use crate::abi::constants::{console, video};
use crate::abi::ioctl::{DeviceNotation, DeviceShape};
use crate::abi::layouts::CLOCK_TIME;
use crate::abi::names::terminal::MODIFIERS;
use crate::decode::syscall::memory::{Memory, Raw};
use crate::decode::syscall::socket::explained;
use crate::decode::syscall::{Decoder, file};
use crate::model::Value;

/// That of the PC's timer, which drives its speaker.
const TICKS_PER_SECOND: u64 = 1_193_182;

pub fn device_number(notation: DeviceNotation, bits: u64, signed: i64) -> Value {
    match notation {
        DeviceNotation::Character => Value::Uint(bits).written(character(bits as u8, true)),
        DeviceNotation::ControlId => control_id(bits),
        DeviceNotation::FourCharacters => four_characters(bits),
        DeviceNotation::FunctionKey => match console::KEYS.find(console::KT_FN << 8 | bits) {
            Some(name) => spelled(bits, Value::Macro("KVAL", vec![Value::name(name)])),
            None => Value::Hex(bits),
        },
        DeviceNotation::Glyph if bits & !0x1ff == 0xf000 => {
            let text = format!("UNI_DIRECT_BASE+{}", hexadecimal(bits & 0x1ff));
            spelled(bits, Value::Hex(bits).written(text))
        }
        DeviceNotation::Glyph => Value::Hex(bits),
        DeviceNotation::KeyTable => {
            Value::name_or(bits, &console::KEY_TABLES, Value::Flags(bits, &MODIFIERS))
        }
        DeviceNotation::KeyValue => explained(Value::Hex(bits), key_value(bits)),
        DeviceNotation::Nanoseconds if bits == 0 => Value::Int(0),
        DeviceNotation::Nanoseconds => {
            let (sign, size) = (if signed < 0 { "-" } else { "" }, signed.unsigned_abs());
            let seconds = format!("{sign}{}.{:09} s", size / 1_000_000_000, size % 1_000_000_000);
            explained(Value::Int(signed), seconds)
        }
        DeviceNotation::Port => match bits {
            0x3b4..=0x3df => explained(Value::Hex(bits), format!("GPFIRST + {}", bits - 0x3b4)),
            _ => Value::Hex(bits),
        },
        DeviceNotation::Period => {
            let pitch = TICKS_PER_SECOND.checked_div(bits).filter(|&hertz| hertz > 0);
            explained(Value::Uint(bits), pitch.map_or("off".into(), |hertz| format!("{hertz} Hz")))
        }
        DeviceNotation::Tone => tone(bits >> 16, bits & 0xffff),
    }
}

impl Decoder<'_> {
    pub(in crate::decode::syscall) fn device_shape(
        &self,
        shape: DeviceShape,
        raw: Raw<'_>,
    ) -> Value {
        match shape {
            DeviceShape::Fraction => {
                Value::record([("numerator", raw.uint(0)), ("denominator", raw.uint(4))])
                    .written(format!("{}/{}", raw.unsigned(0, 4), raw.unsigned(4, 4)))
            }
            DeviceShape::Moment => {
                let time = self.stored(&CLOCK_TIME, raw.0, Memory::default());
                match file::date(raw.signed(0, 8), raw.unsigned(8, 4), 9) {
                    Some(date) => explained(time, date),
                    None => time,
                }
            }
            DeviceShape::Uuid => {
                let digits = |(at, size)| -> String {
                    raw.slice(at, size).iter().map(|byte| format!("{byte:02x}")).collect()
                };
                Value::Name([(0, 4), (4, 2), (6, 2), (8, 2), (10, 6)].map(digits).join("-").into())
            }
        }
    }
}

fn character(byte: u8, names_spaces: bool) -> String {
    match byte {
        b'\'' | b'\\' => format!("'\\{}'", char::from(byte)),
        b' '..=b'~' => format!("'{}'", char::from(byte)),
        b'\t'..=b'\r' if names_spaces => {
            format!("'\\{}'", ['t', 'n', 'v', 'f', 'r'][usize::from(byte - b'\t')])
        }
        _ => format!("'\\x{byte:02x}'"),
    }
}

fn four_characters(bits: u64) -> Value {
    let letters = (bits as u32).to_le_bytes().map(|byte| character(byte, false));
    let call = format!("v4l2_fourcc({})", letters.join(", "));
    let named = match video::FORMATS.find(bits) {
        Some(name) => {
            Value::Enumerated(name.into(), bits as i64).written(format!("{call} /* {name} */"))
        }
        None => Value::Hex(bits).written(call),
    };
    Value::by_style(Value::Hex(bits), named.clone(), named)
}

/// One without a name goes by its class.
fn control_id(bits: u64) -> Value {
    match (video::CONTROLS.find(bits), video::CONTROL_CLASSES.find(bits & !0xffff)) {
        (None, Some(class)) => {
            let text = format!("{class}+{}", hexadecimal(bits & 0xffff));
            spelled(bits, Value::Hex(bits).written(text))
        }
        _ => Value::constant(bits, &video::CONTROLS),
    }
}

pub(super) fn hexadecimal(number: u64) -> String {
    if number == 0 { "0".into() } else { format!("{number:#x}") }
}

fn key_value(bits: u64) -> String {
    use console::{KT_DEAD2, KT_LATIN, KT_LETTER, KT_META};
    let (kind, value) = (bits >> 8, bits & 0xff);
    if let Some(name) = console::KEYS.find(bits) {
        return name.into();
    }
    let value = match kind {
        KT_LATIN | KT_META | KT_LETTER | KT_DEAD2 => character(value as u8, true),
        _ => hexadecimal(value),
    };
    let kind = console::KEY_TYPES.find(kind).map_or_else(|| hexadecimal(kind), String::from);
    format!("K({kind}, {value})")
}

fn tone(milliseconds: u64, period: u64) -> Value {
    let whole = Value::Uint(milliseconds << 16 | period);
    if milliseconds == 0 {
        return explained(whole, "off".into());
    }
    let pitch = TICKS_PER_SECOND.checked_div(period);
    explained(
        whole.written(format!("{milliseconds}<<16|{period}")),
        pitch.map_or("off".into(), |hertz| format!("{hertz} Hz, {milliseconds} ms")),
    )
}
