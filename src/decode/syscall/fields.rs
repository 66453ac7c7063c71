//! Structures, field by field: their unions, their pointers, and what only some calls fill in.

use super::Decoder;
use super::memory::{Memory, Raw};
use super::structure::field;
use crate::abi::{self, Count, Member, Type};
use crate::model::{ByteStyle, Field, Value};

/// The kernel takes no larger structure of those that grow.
const LARGEST_EXTENSIBLE: usize = 4096;

/// A structure that is being decoded.
struct Partial<'a, 'b> {
    members: &'b [Member],
    raw: Raw<'b>,
    memory: Memory<'a>,
    fields: Vec<Field>,
    is_abridged: bool,
}

impl<'a> Decoder<'a> {
    /// Fields that start past the end of `bytes` are left out.
    pub(super) fn structure(&self, members: &[Member], bytes: &[u8], memory: Memory<'a>) -> Value {
        let fields = Vec::with_capacity(members.len());
        let mut partial = Partial { members, raw: Raw(bytes), memory, fields, is_abridged: false };
        self.add_members(&mut partial, members, 0);
        Value::Struct(partial.fields, partial.is_abridged)
    }

    fn add_members(&self, partial: &mut Partial<'a, '_>, members: &[Member], start: usize) {
        for (at, member) in abi::offsets(members, self.abi) {
            match member.name {
                _ if start + at >= partial.raw.0.len() && member.kind.size(self.abi) > 0 => break,
                "hidden" => {}
                "omitted" => partial.is_abridged = true,
                name => self.add_field(partial, name, &member.kind, start + at),
            }
        }
    }

    fn sibling(&self, partial: &Partial<'a, '_>, name: &str) -> u64 {
        let place = abi::field_place(partial.members, name, self.abi);
        place.map_or(0, |(at, size)| partial.raw.unsigned(at, size))
    }

    fn add_field(&self, partial: &mut Partial<'a, '_>, name: &'static str, kind: &Type, at: usize) {
        let (raw, size) = (partial.raw, kind.size(self.abi));
        let memory = partial.memory.at(partial.memory.address.wrapping_add(at as u64));
        let counted = kind.counting_field().map(|name| self.sibling(partial, name) as usize);
        let value = match (*kind, counted) {
            (Type::Unused, _) => return,
            (Type::When(word, mask, _), _) if raw.unsigned(word * 8, 8) & mask == 0 => return,
            (Type::IfSet(_), _) if raw.slice(at, size).iter().all(|&byte| byte == 0) => return,
            (Type::Unabridged(_), _) if !self.options.is_unabridged => {
                return partial.is_abridged = true;
            }
            (Type::When(_, _, inner) | Type::IfSet(inner) | Type::Unabridged(inner), _) => {
                return self.add_field(partial, name, inner, at);
            }
            (Type::Returned(inner), _) => {
                let bytes = self.success().and_then(|_| self.after.exactly(memory.address, size));
                let Some(bytes) = bytes else { return };
                self.stored(inner, bytes, self.after.at(memory.address))
            }
            (Type::Switch(selector, cases, other), _) => {
                let selector = self.sibling(partial, selector);
                let case = cases.iter().find(|(value, _)| *value == selector);
                return match case.map_or(other, |(_, case)| case) {
                    Type::Struct(members) => self.add_members(partial, members, at),
                    case => self.add_field(partial, name, case, at),
                };
            }
            (Type::Bits(_, parts), _) => {
                let mut bits = raw.unsigned(at, size);
                for &(name, width, style) in parts {
                    let value = self.number(bits & (u64::MAX >> (64 - width)), 8, style, memory);
                    partial.fields.extend((name != "hidden").then(|| Field::new(name, value)));
                    bits = bits.unbounded_shr(width);
                }
                return;
            }
            (Type::Tail(item, count), _) => {
                let count = counted.or_else(|| self.count(count)).unwrap_or(0);
                self.list(item, memory.address, count, memory)
                    .unwrap_or(Value::Unreadable(memory.address))
            }
            (Type::Wide(&pointer) | pointer, Some(count)) => {
                let pointer = match pointer {
                    Type::List(direction, item, _) => {
                        Type::List(direction, item, Count::Fixed(count))
                    }
                    Type::Buffer(direction, _, content) => {
                        Type::Buffer(direction, Count::Fixed(count), content)
                    }
                    other => other,
                };
                self.follow(&pointer, raw.unsigned(at, size))
            }
            _ => self.stored(kind, raw.slice(at, size), memory),
        };
        partial.fields.push(field(name, kind, value));
    }

    /// Any bytes past the known fields are shown too, unless they are all zero.
    pub(super) fn extensible(
        &self,
        kind: &Type,
        address: u64,
        size: Count,
        memory: Memory<'a>,
    ) -> Option<Value> {
        let Type::Struct(members) = kind else { return None };
        let size = match size {
            Count::Field(name) => {
                let (at, size) = abi::field_place(members, name, self.abi)?;
                Raw(memory.exactly(address, at + size)?).unsigned(at, size) as usize
            }
            size => self.count(size)?,
        };
        let known = kind.size(self.abi);
        let bytes = memory
            .exactly(address, size.min(LARGEST_EXTENSIBLE))
            .or_else(|| memory.exactly(address, size.min(known)));
        let bytes = bytes.filter(|bytes| !bytes.is_empty())?;
        let mut value =
            self.structure(members, &bytes[..bytes.len().min(known)], memory.at(address));
        let rest = Raw(bytes).from(known);
        if let (Value::Struct(fields, _), true) = (&mut value, rest.iter().any(|&byte| byte != 0)) {
            let shown = &rest[..rest.len().min(self.options.limit)];
            let is_cut = shown.len() < rest.len();
            let digits: String = shown.iter().map(|byte| format!("\\x{byte:02x}")).collect();
            let text = format!(
                "/* bytes {known}..{} */ \"{digits}\"{}",
                bytes.len() - 1,
                if is_cut { "..." } else { "" }
            );
            fields.push(Field::positional(
                "rest",
                Value::bytes(shown, is_cut, ByteStyle::Binary).written(text),
            ));
        }
        Some(value)
    }
}
