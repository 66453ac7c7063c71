//! The arguments that a printf format asks for, as printf(3) describes its conversions.

use super::value::scalar;
use crate::fetch::Type;
use crate::model::{ByteStyle, Reason, Slot, SlotKind, SlotStatus, Slots, Value, until_nul};

/// A list, which is marked as cut from where the arguments are no longer known.
pub(super) fn decode(slots: Slots<'_>, tag: u16) -> Value {
    let Some(format) = slots.tagged(SlotKind::Memory, tag + 1).filter(Slot::was_read) else {
        return Value::Unknown(Reason::Unreadable);
    };
    let mut items = Vec::new();
    let is_whole = read(until_nul(format.data), slots, tag, &mut items).is_some();
    Value::Array(items, !is_whole || format.status == SlotStatus::Cut)
}

fn read(format: &[u8], slots: Slots<'_>, tag: u16, items: &mut Vec<Value>) -> Option<()> {
    let values =
        |tag| slots.iter().filter(move |slot| slot.kind == SlotKind::Value && slot.tag == tag);
    let (mut words, mut floats, mut letters) = (values(tag), values(tag + 1), format.iter());
    let mut word = || words.next().filter(Slot::was_read).map(|slot| slot.address);
    while letters.any(|&letter| letter == b'%') {
        let (mut size, mut precision) = (4, None::<usize>);
        let item = loop {
            match *letters.next()? {
                b'*' => {
                    let number = word()? as i32;
                    precision = precision.and(number.try_into().ok());
                    items.push(Value::Int(number.into()));
                }
                b'.' => precision = Some(0),
                digit @ b'0'..=b'9' => {
                    let append = |before: usize| {
                        before.saturating_mul(10).saturating_add((digit - b'0').into())
                    };
                    precision = precision.map(append);
                }
                b'-' | b'+' | b' ' | b'#' | b'\'' => {}
                b'h' => size = 1.max(size / 2),
                b'l' | b'z' | b'j' | b't' | b'q' => size = 8,
                b'%' | b'm' => break None,
                b'd' | b'i' | b'c' | b'C' => break Some(scalar(&Type::Signed(size), word()?)),
                b'u' | b'o' => break Some(scalar(&Type::Unsigned(size), word()?)),
                b'x' | b'X' => break Some(scalar(&Type::Hex(size), word()?)),
                b's' if size == 4 => break Some(string(slots, tag, word()?, precision)),
                b'p' | b'n' | b's' | b'S' => break Some(Value::Address(word()?)),
                letter if b"aefg".contains(&letter.to_ascii_lowercase()) => {
                    let float = Some(floats.next()?).filter(Slot::was_read);
                    let read = |slot: Slot<'_>| scalar(&Type::Float(8), slot.address);
                    break Some(float.map_or(Value::Unknown(Reason::VectorRegister), read));
                }
                _ => return None,
            }
        };
        items.extend(item);
    }
    Some(())
}

/// With a precision, it need not end in a NUL.
fn string(slots: Slots<'_>, tag: u16, address: u64, precision: Option<usize>) -> Value {
    let is_it =
        |slot: &Slot<'_>| (slot.kind, slot.tag, slot.address) == (SlotKind::Memory, tag, address);
    let Some(slot) = slots.iter().find(is_it).filter(Slot::was_read) else {
        return Value::Address(address);
    };
    let text = until_nul(slot.data);
    match precision.and_then(|precision| text.get(..precision)) {
        Some(start) => Value::bytes(start, false, ByteStyle::Text),
        None => Value::bytes(text, slot.status == SlotStatus::Cut, ByteStyle::Text),
    }
}
