//! From a probe's slots to its values. Live traces and replays both come through here.

use super::composite::Composer;
use super::syscall;
use crate::fetch::Type;
use crate::model::{ByteStyle, Reason, SlotKind, SlotStatus, Slots, Value, until_nul};

/// What decoding needs beside the slots.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub most_items: usize,
    /// The name of the function that starts at an address of the process.
    pub function_at: &'a dyn Fn(u64) -> Option<String>,
}

/// Strings come as long as they were copied, which a filter may have made longer than `-s`.
pub fn decode(kind: &Type, slots: Slots<'_>, tag: u16, reading: Reading<'_>) -> Value {
    let composer = || Composer::new(slots, tag, reading);
    match (kind, slots.tagged(SlotKind::Value, tag)) {
        (Type::Unknown(reason), _) => Value::Unknown(*reason),
        (Type::Formatted, _) => super::formatted::decode(slots, tag),
        (Type::Scattered { spans, whole }, _) => composer().of_spans(whole, spans),
        (_, None) if slots.lacked_room() => Value::Unknown(Reason::OverLimit),
        (Type::Indirect(_), None) => Value::Unknown(Reason::Convention),
        (_, None) => Value::NOT_RECORDED,
        (_, Some(word)) if !word.was_read() => Value::Unknown(Reason::Unreadable),
        (Type::Indirect(whole), Some(word)) => {
            composer().stored(whole, word.address).unwrap_or_else(|lack| lack)
        }
        (Type::Followed { target, .. }, Some(word)) => {
            let address = word.address & kind.mask();
            let pointee = match (&**target, slots.tagged(SlotKind::Memory, tag)) {
                (Type::Buffer { .. }, _) => of_word(target, address, slots, tag),
                (Type::OfCall { abi, call, position, .. }, Some(copy)) if copy.was_read() => {
                    syscall::lone_argument(*abi, call, *position, copy.data)
                        .unwrap_or(Value::Address(address))
                }
                _ => return composer().of_word(kind, address),
            };
            if let Value::Address(_) = pointee {
                pointee
            } else {
                Value::Followed(address, Box::new(pointee))
            }
        }
        (Type::Function { .. }, Some(word)) => composer().of_word(kind, word.address),
        (Type::OfCall { .. }, Some(word)) => Value::Spelled(
            kind.number(word.address) as i64,
            Box::new(composer().of_word(kind, word.address)),
        ),
        (_, Some(word)) => of_word(kind, word.address, slots, tag),
    }
}

fn of_word(kind: &Type, bits: u64, slots: Slots<'_>, tag: u16) -> Value {
    let (address, style) = match *kind {
        Type::Text(_) | Type::Buffer { is_text: true, .. } => (bits & kind.mask(), ByteStyle::Text),
        Type::Buffer { .. } => (bits & kind.mask(), ByteStyle::Binary),
        _ => return scalar(kind, bits),
    };
    let is_string = matches!(kind, Type::Text(_));
    let Some(slot) = slots.tagged(SlotKind::Memory, tag) else {
        return match slots.word(tag.wrapping_add(1)) {
            _ if address == 0 => Value::Address(0),
            Some(0) if !is_string => Value::bytes(&[], false, style),
            _ if slots.tagged(SlotKind::Overflow, 0).is_some() => Value::NoRoom(address),
            _ => Value::Address(address),
        };
    };
    let data = if is_string { until_nul(slot.data) } else { slot.data };
    match slot.status {
        SlotStatus::Read => Value::bytes(data, false, style),
        SlotStatus::Cut => Value::bytes(data, true, style),
        SlotStatus::Unreadable => Value::Unreadable(address),
        SlotStatus::NoRoom => Value::NoRoom(address),
    }
}

/// The value as a number, which for a string is its address.
pub fn number(kind: &Type, slots: Slots<'_>, tag: u16) -> Option<i128> {
    let reading = Reading { most_items: 0, function_at: &|_| None };
    match kind {
        Type::Register(_) => None,
        _ if kind.is_word() => slots.word(tag).map(|bits| kind.number(bits)),
        Type::Scattered { whole, .. } if whole.is_word() => match decode(kind, slots, tag, reading)
        {
            Value::Int(number) => Some(number.into()),
            Value::Uint(number) => Some(number.into()),
            _ => None,
        },
        _ => None,
    }
}

pub(super) fn scalar(kind: &Type, bits: u64) -> Value {
    let number = kind.number(bits);
    match kind {
        Type::Signed(_) => Value::Int(number as i64),
        Type::Unsigned(_) => Value::Uint(number as u64),
        Type::Hex(_) => Value::Hex(number as u64),
        Type::Register(_) => Value::Register(number as u64),
        Type::Float(4) => Value::Float(f32::from_bits(bits as u32).into()),
        Type::Float(8) => Value::Float(f64::from_bits(bits)),
        Type::Pointer(_) | Type::Text(_) | Type::Buffer { .. } => Value::Address(number as u64),
        Type::Bool if number > 1 => Value::Uint(number as u64),
        Type::Bool => Value::Uint(number as u64).written((number == 1).to_string()),
        Type::Enum { names, .. } => {
            match names.iter().find(|(value, _)| kind.number(*value) == number) {
                Some((_, name)) => Value::Enumerated(name.clone().into(), number as i64),
                None => Value::Int(number as i64),
            }
        }
        _ => Value::Unknown(Reason::OtherType),
    }
}
