//! V8's objects. Every pointer is checked against the type that it should lead to, since the
//! collector may have moved or freed the object.

use std::ops::Range;

use super::layout::{ARRAY_ITEMS, ARRAY_LENGTH, Layout, MAP_TYPE};
use crate::interpreter::Memory;

const LONGEST_ARRAY: u64 = 1 << 24;
/// Bounds the work for a string that is made of others.
const MOST_STRING_PARTS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub memory: &'a Memory,
    pub layout: &'a Layout,
}

/// The address of an object, without a pointer's tag.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Object(pub u64);

impl Object {
    /// None for a small integer. A weak pointer has one more bit set.
    pub fn tagged(word: u64) -> Option<Self> {
        (word & 1 == 1).then_some(Self(word & !3))
    }
}

pub fn small_integer(word: u64) -> Option<i64> {
    (word as u32 == 0).then_some(word.cast_signed() >> 32)
}

impl Heap<'_> {
    pub fn type_of(self, object: Object) -> Option<u64> {
        self.memory.number(self.pointer(object, 0)?.0, MAP_TYPE, 2)
    }

    pub fn pointer(self, object: Object, field: u64) -> Option<Object> {
        Object::tagged(self.memory.word(object.0, field)?)
    }

    /// Whether the field holds `undefined` or its like.
    pub fn is_undefined(self, object: Object, field: u64) -> bool {
        self.field(object, field, self.layout.types.oddball).is_some()
    }

    pub fn integer(self, object: Object, field: u64) -> Option<i64> {
        small_integer(self.memory.word(object.0, field)?)
    }

    pub fn expect(self, object: Object, wanted: u64) -> Option<Object> {
        (self.type_of(object)? == wanted).then_some(object)
    }

    pub fn field(self, object: Object, field: u64, wanted: u64) -> Option<Object> {
        self.expect(self.pointer(object, field)?, wanted)
    }

    /// The object that a word pointed to, in a copy of the stack or in the middle of a collection.
    /// Until the next one, an object that has moved leaves its new address in place of its map.
    pub fn wherever_moved(self, word: u64) -> Option<Object> {
        let object = Object::tagged(word)?;
        let first = self.memory.word(object.0, 0)?;
        Some(if first % 8 == 0 { Object(first) } else { object })
    }

    pub fn length(self, array: Object) -> Option<u64> {
        u64::try_from(self.integer(array, ARRAY_LENGTH)?).ok().filter(|&it| it <= LONGEST_ARRAY)
    }

    pub fn item(self, array: Object, index: u64) -> Option<Object> {
        if index >= self.length(array)? {
            return None;
        }
        self.pointer(array, ARRAY_ITEMS + 8 * index)
    }

    pub fn bytes(self, array: Object) -> Option<Vec<u8>> {
        self.memory.bytes(array.0.wrapping_add(ARRAY_ITEMS), self.length(array)?)
    }

    /// None for anything but a string.
    pub fn string_length(self, string: Object) -> Option<u64> {
        const LENGTH: u64 = 12;
        if self.type_of(string)? >= self.layout.types.first_non_string {
            return None;
        }
        self.memory.number(string.0, LENGTH, 4)
    }

    pub fn text(self, string: Object) -> Option<Vec<u8>> {
        const LONGEST_NAME: u64 = 4096;
        let mut units = Vec::new();
        self.each_unit(string, LONGEST_NAME, |unit| units.push(unit))?;
        Some(String::from_utf16_lossy(&units).into_bytes())
    }

    /// Passes on up to `most` of a string's UTF-16 units.
    pub fn each_unit(self, string: Object, most: u64, mut each: impl FnMut(u16)) -> Option<()> {
        const FIRST: u64 = 16;
        const SECOND: u64 = 24;
        const ONE_BYTE: u64 = 8;
        const NOT_CACHED: u64 = 16;
        let mut parts = vec![(string, 0..self.string_length(string)?.min(most))];
        for _ in 0..MOST_STRING_PARTS {
            let Some((part, Range { start, end })) = parts.pop() else { return Some(()) };
            if start >= end {
                continue;
            } else if end > self.string_length(part)? {
                return None;
            }
            let (kind, inner) = (self.type_of(part)?, || self.pointer(part, FIRST));
            let address = match Form::of(kind)? {
                Form::Flat => part.0.wrapping_add(FIRST),
                Form::External if kind & NOT_CACHED == 0 => self.memory.word(part.0, SECOND)?,
                Form::External => return None,
                Form::Joined => {
                    let split = self.string_length(inner()?)?;
                    let later = start.saturating_sub(split)..end.saturating_sub(split);
                    parts.push((self.pointer(part, SECOND)?, later));
                    parts.push((inner()?, start..end.min(split)));
                    continue;
                }
                Form::Slice => {
                    let offset = u64::try_from(self.integer(part, SECOND)?).ok()?;
                    parts.push((inner()?, start + offset..end + offset));
                    continue;
                }
                Form::Alias => {
                    parts.push((inner()?, start..end));
                    continue;
                }
            };
            let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
            let bytes =
                self.memory.bytes(address.wrapping_add(start * width), (end - start) * width)?;
            match width {
                1 => bytes.into_iter().for_each(|byte| each(byte.into())),
                _ => bytes.as_chunks().0.iter().for_each(|pair| each(u16::from_le_bytes(*pair))),
            }
        }
        None
    }
}

/// How a string holds its text.
enum Form {
    Flat,
    Joined,
    External,
    Slice,
    Alias,
}

impl Form {
    fn of(string_type: u64) -> Option<Self> {
        Some(match string_type & 7 {
            0 => Self::Flat,
            1 => Self::Joined,
            2 => Self::External,
            3 => Self::Slice,
            5 => Self::Alias,
            _ => return None,
        })
    }
}
