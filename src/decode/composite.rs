//! Values that are more than a word: their bytes, and the copies of what those point to.

use std::cell::{Cell, OnceCell};

use super::collections::Walks;
use super::value::{Reading, scalar};
use super::{styles, syscall};
use crate::fetch::{LARGEST_OBJECT, Member, Sequence, Span, Type, Variants, View};
use crate::model::{
    ByteStyle, Field, Reason, Slot, SlotKind, SlotStatus, Slots, Value, little_endian, until_nul,
};

/// Lists within lists multiply, and those of empty items take no memory.
const MOST_PARTS: usize = 1 << 20;

/// The bytes of a value.
#[derive(Clone, Copy)]
pub(super) struct Object<'a> {
    bytes: &'a [u8],
    /// For each byte, why it is not known. Empty where all are.
    gaps: &'a [Option<Reason>],
}

impl<'a> Object<'a> {
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self { bytes, gaps: &[] }
    }

    pub fn at(self, offset: usize) -> Self {
        Self {
            bytes: self.bytes.get(offset..).unwrap_or_default(),
            gaps: self.gaps.get(offset..).unwrap_or_default(),
        }
    }

    fn first(self, size: usize) -> Result<&'a [u8], Reason> {
        let bytes = self.bytes.get(..size).ok_or(Reason::OverLimit)?;
        self.gaps.iter().take(size).find_map(|gap| *gap).map_or(Ok(bytes), Err)
    }

    pub fn word(self, offset: usize, size: usize) -> Result<u64, Reason> {
        self.at(offset).first(size.min(8)).map(little_endian)
    }

    fn wide(self, size: usize) -> Result<u128, Reason> {
        let bytes = self.first(size.min(16))?;
        Ok(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u128::from(byte)))
    }
}

/// Decodes the slots of one tag.
pub struct Composer<'a> {
    pub(super) slots: Slots<'a>,
    pub(super) tag: u16,
    /// By address.
    copies: Vec<Slot<'a>>,
    pub(super) reading: Reading<'a>,
    pub(super) walks: OnceCell<Walks>,
    /// How many interfaces are around the value in hand.
    pub(super) interfaces: Cell<usize>,
    parts_left: Cell<usize>,
}

impl<'a> Composer<'a> {
    pub fn new(slots: Slots<'a>, tag: u16, reading: Reading<'a>) -> Self {
        let mut copies: Vec<_> =
            slots.iter().filter(|slot| slot.tag == tag && slot.kind == SlotKind::Memory).collect();
        copies.sort_by_key(|slot| slot.address);
        Self {
            slots,
            tag,
            copies,
            reading,
            walks: OnceCell::new(),
            interfaces: Cell::new(0),
            parts_left: Cell::new(MOST_PARTS),
        }
    }

    pub(super) fn count_part(&self) -> Result<(), Reason> {
        self.parts_left.set(self.parts_left.get().checked_sub(1).ok_or(Reason::OverLimit)?);
        Ok(())
    }

    pub fn of_word(&self, kind: &Type, bits: u64) -> Value {
        self.value(kind, Object::whole(&bits.to_le_bytes()))
    }

    pub fn of_spans(&self, kind: &Type, spans: &[Span]) -> Value {
        let size = kind.size().min(LARGEST_OBJECT);
        let (mut bytes, mut gaps) = (vec![0; size], vec![Some(Reason::OptimisedOut); size]);
        let words =
            self.slots.iter().filter(|slot| slot.tag == self.tag && slot.kind == SlotKind::Value);
        for (span, word) in spans.iter().zip(words) {
            let reason =
                if span.is_in_vector { Reason::VectorRegister } else { Reason::Unreadable };
            let places = bytes.iter_mut().zip(&mut gaps).skip(span.offset).take(span.size);
            for ((byte, gap), found) in places.zip(word.address.to_le_bytes()) {
                (*byte, *gap) = (found, (!word.was_read()).then_some(reason));
            }
        }
        self.value(kind, Object { bytes: &bytes, gaps: &gaps })
    }

    /// The value that is stored at `address`.
    pub fn stored(&self, kind: &Type, address: u64) -> Result<Value, Value> {
        match kind.size().min(LARGEST_OBJECT) {
            0 if *kind == Type::Chars(0) => self.string(address),
            0 => Ok(self.value(kind, Object::whole(&[]))),
            size => self.copy(address, size).map(|bytes| self.value(kind, Object::whole(bytes))),
        }
    }

    fn copies_of(&self, address: u64) -> impl Iterator<Item = &Slot<'a>> {
        let first = self.copies.partition_point(|slot| slot.address < address);
        self.copies[first..].iter().take_while(move |slot| slot.address == address)
    }

    /// What stands for memory of which there is no copy.
    fn lack(&self, address: u64) -> Value {
        match self
            .copies_of(address)
            .map(|slot| slot.status)
            .find(|status| *status != SlotStatus::Read)
        {
            Some(SlotStatus::Unreadable) => Value::Unreadable(address),
            Some(SlotStatus::NoRoom) => Value::NoRoom(address),
            _ if address == 0 => Value::Unknown(Reason::Unreadable),
            _ if self.slots.tagged(SlotKind::Overflow, 0).is_some() => Value::NoRoom(address),
            _ => Value::Unknown(Reason::OverLimit),
        }
    }

    /// Fewer than `size` bytes only where the copy was cut.
    pub(super) fn copy(&self, address: u64, size: usize) -> Result<&'a [u8], Value> {
        let usable = self
            .copies_of(address)
            .filter(|slot| slot.data.len() >= size || slot.status == SlotStatus::Cut);
        let longest = usable.map(|slot| slot.data).max_by_key(|data| data.len());
        longest.map(|data| &data[..size.min(data.len())]).ok_or_else(|| self.lack(address))
    }

    fn string(&self, address: u64) -> Result<Value, Value> {
        let ended = self.copies_of(address).find(|slot| slot.data.contains(&0));
        let slot =
            ended.or_else(|| self.copies_of(address).find(|slot| slot.status == SlotStatus::Cut));
        let data = slot.ok_or_else(|| self.lack(address))?.data;
        Ok(Value::bytes(until_nul(data), ended.is_none(), ByteStyle::Text))
    }

    fn text(&self, address: u64, length: usize) -> Value {
        let data = if length == 0 { Ok(&[][..]) } else { self.copy(address, length) };
        data.map_or_else(
            |lack| lack,
            |data| Value::bytes(data, data.len() < length, ByteStyle::Text),
        )
    }

    pub(super) fn value(&self, kind: &Type, object: Object<'_>) -> Value {
        self.try_value(kind, object).unwrap_or_else(Value::Unknown)
    }

    fn try_value(&self, kind: &Type, object: Object<'_>) -> Result<Value, Reason> {
        self.count_part()?;
        Ok(match kind {
            Type::Unknown(reason) => return Err(*reason),
            Type::Signed(16) | Type::Unsigned(16) => {
                Value::wide(object.wide(16)?, kind.is_signed())
            }
            Type::Text(size) => match object.word(0, *size)? {
                0 => Value::Address(0),
                address => self.string(address).unwrap_or_else(|lack| lack),
            },
            Type::Followed { size, target } => {
                let address = object.word(0, *size)?;
                match self.stored(target, address) {
                    Err(Value::Unknown(_)) => Value::Address(address),
                    Ok(_) if address == 0 => Value::Address(0),
                    Ok(pointee) | Err(pointee) => Value::Followed(address, Box::new(pointee)),
                }
            }
            Type::BitField { shift, width: width @ 1..=64, whole } if *shift < 8 => {
                let top = object.wide(kind.size())? << (128 - shift - width);
                let bits = if whole.is_signed() {
                    (top as i128 >> (128 - width)) as u64
                } else {
                    (top >> (128 - width)) as u64
                };
                scalar(whole, bits)
            }
            Type::Chars(size) => {
                let data = object.first(object.bytes.len().clamp(1, (*size).max(1)))?;
                Value::bytes(
                    until_nul(data),
                    data.len() < *size && !data.contains(&0),
                    ByteStyle::Text,
                )
            }
            Type::Array { item, stride, count } => self.items(item, *stride, *count, object),
            Type::Struct { members, .. } => Value::Record(self.fields(members, object)),
            Type::Results { members, .. } => Value::Tuple(
                self.fields(members, object).into_iter().map(|field| field.value).collect(),
            ),
            Type::Variants(variants) => self.variant(variants, object)?,
            Type::Sequence(sequence) => self.sequence(sequence, object)?,
            Type::PackedString(word @ (4 | 8)) => match object.word(0, 1)? as usize {
                mark if mark & 1 == 1 => {
                    self.text(object.word(2 * word, *word)?, object.word(*word, *word)? as usize)
                }
                mark if mark / 2 < 3 * word - 1 => Value::text(object.at(1).first(mark / 2)?),
                _ => return Err(Reason::Invalid),
            },
            Type::PrefixedText(word @ (4 | 8)) => {
                let first = object.word(0, *word)?;
                match self.copy(first.wrapping_sub(3 * *word as u64), *word) {
                    Ok(length) => self.text(first, little_endian(length) as usize),
                    Err(lack) => lack,
                }
            }
            Type::Function { size, is_closure } => {
                self.function(object.word(0, *size)?, *size, *is_closure)
            }
            Type::Collection(collection) => self.collection(collection, object)?,
            Type::Interface(interface) if matches!(interface.word, 4 | 8) => {
                self.interface(interface, object)?
            }
            Type::View(view) => self.view(view, object)?,
            Type::Styled(style, inner) => {
                styles::apply(*style, inner, self.try_value(inner, object)?)
            }
            Type::OfCall { abi, call, position, size } => {
                let bytes = object.first(object.bytes.len().min(*size))?;
                syscall::lone_argument(*abi, call, *position, bytes).ok_or(Reason::OtherType)?
            }
            _ if kind.is_word() => scalar(kind, object.word(0, kind.size())?),
            _ => return Err(Reason::OtherType),
        })
    }

    fn function(&self, pointer: u64, size: usize, is_closure: bool) -> Value {
        let code = if is_closure {
            self.copy(pointer, size).ok().map(little_endian)
        } else {
            Some(pointer)
        };
        match code.filter(|&code| code != 0).and_then(self.reading.function_at) {
            Some(name) => Value::Followed(pointer, Box::new(Value::Name(name.into()))),
            None => Value::Address(pointer),
        }
    }

    fn view(&self, view: &View, whole: Object<'_>) -> Result<Value, Reason> {
        let part = whole.at(view.offset);
        let Some((added, word @ (4 | 8))) = view.displacement else {
            return self.try_value(&view.kind, part);
        };
        let mut bytes = part.first(view.kind.size().max(word))?.to_vec();
        bytes[..word]
            .copy_from_slice(&part.word(0, word)?.wrapping_add(added).to_le_bytes()[..word]);
        self.try_value(&view.kind, Object::whole(&bytes))
    }

    fn fields(&self, members: &[Member], object: Object<'_>) -> Vec<Field> {
        let field = |member: &Member| {
            Field::owned(&member.name, self.value(&member.kind, object.at(member.offset)))
        };
        members.iter().take(self.parts_left.get()).map(field).collect()
    }

    fn items(&self, item: &Type, stride: usize, count: usize, object: Object<'_>) -> Value {
        let copied = object.bytes.len().checked_div(stride).unwrap_or(count);
        let shown = count.min(copied).min(self.reading.most_items).min(self.parts_left.get());
        Value::Array(
            (0..shown).map(|index| self.value(item, object.at(index * stride))).collect(),
            shown < count,
        )
    }

    fn variant(&self, variants: &Variants, object: Object<'_>) -> Result<Value, Reason> {
        let tag = object.word(variants.tag_at, variants.tag_size)? & variants.tag_mask;
        let case = [Some(tag), None]
            .iter()
            .find_map(|tag| variants.cases.iter().find(|case| case.tag == *tag));
        let case = case.ok_or(Reason::Invalid)?;
        let fields = match self.value(&case.fields, object) {
            Value::Record(fields) if fields.is_empty() => {
                return Ok(Value::Name(case.name.clone().into()));
            }
            Value::Record(fields) if fields[0].name == "0" => {
                Value::Tuple(fields.into_iter().map(|field| field.value).collect())
            }
            other => other,
        };
        Ok(Value::Variant(case.name.as_str().into(), Box::new(fields)))
    }

    fn sequence(&self, sequence: &Sequence, object: Object<'_>) -> Result<Value, Reason> {
        let Sequence { word, stride, .. } = *sequence;
        let mut count = object.word(sequence.length_at, word)? as usize;
        let first = if count == 0 { 0 } else { object.word(sequence.pointer_at, word)? };
        if sequence.has_end {
            let size = count.checked_sub(first as usize).filter(|size| size.is_multiple_of(stride));
            count = size.and_then(|size| size.checked_div(stride)).ok_or(Reason::Invalid)?;
        }
        let size = count
            .checked_mul(stride)
            .filter(|&size| size <= isize::MAX as usize)
            .ok_or(Reason::Invalid)?;
        let Some(item) = &sequence.item else { return Ok(self.text(first, size)) };
        let data = if size == 0 { Ok(&[][..]) } else { self.copy(first, size) };
        let data = match data {
            Ok(data) => data,
            Err(lack) => return Ok(lack),
        };
        let items = self.items(item, stride, count, Object::whole(data));
        Ok(if sequence.may_be_text { styles::as_text(items, data, count) } else { items })
    }
}
