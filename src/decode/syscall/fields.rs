//! Structures, field by field: their unions, their pointers, and what only some calls fill in.

use super::memory::{Memory, Raw, string};
use super::structure::field;
use super::{Decoder, descriptor};
use crate::abi::{self, Count, Formula, Member, Selector, Style, Type};
use crate::model::{Abi, ByteStyle, Field, Value};

/// A structure that is being decoded.
struct Partial<'a, 'b> {
    members: &'b [Member],
    raw: Raw<'b>,
    /// How many of those bytes the target has. Any others complete its last version.
    given: usize,
    memory: Memory<'a>,
    fields: Vec<Field>,
    is_abridged: bool,
}

impl<'a> Decoder<'a> {
    /// Fields that lie past the end of `bytes` are left out.
    pub(super) fn structure(&self, members: &[Member], bytes: &[u8], memory: Memory<'a>) -> Value {
        let (given, mut completed) = (bytes.len(), Vec::new());
        if abi::has_versions(members) {
            let ends =
                abi::offsets(members, self.abi).map(|(at, member)| at + member.kind.size(self.abi));
            completed = bytes.to_vec();
            completed.resize(ends.last().unwrap_or(0).max(given), 0);
        }
        let raw = Raw(if completed.is_empty() { bytes } else { &completed });
        let fields = Vec::with_capacity(members.len());
        let mut partial = Partial { members, raw, given, memory, fields, is_abridged: false };
        self.add_members(&mut partial, members, 0);
        Value::Struct(partial.fields, partial.is_abridged)
    }

    fn add_members(&self, partial: &mut Partial<'a, '_>, members: &[Member], start: usize) {
        for (at, member) in abi::offsets(members, self.abi) {
            match (member.name, member.kind) {
                (_, Type::Since(size)) if partial.given <= size => break,
                (_, kind) if start + at + kind.least_size(self.abi) > partial.raw.0.len() => break,
                ("hidden", _) => {}
                ("omitted", _) => partial.is_abridged = true,
                (name, kind) => self.add_field(partial, name, &kind, start + at),
            }
        }
    }

    /// The case that applies, if `kind` is a union. `raw` is the structure of `siblings`.
    pub(super) fn case(
        &self,
        kind: &Type,
        siblings: &[Member],
        raw: Raw<'_>,
    ) -> Option<&'static Type> {
        let sibling = |name| {
            abi::field_place(siblings, name, self.abi)
                .map_or(0, |(at, size)| raw.unsigned(at, size))
        };
        let select = |selector| match selector {
            Selector::Argument(position, mask) => self.registers[position] & mask,
            Selector::Pointed(position) => {
                self.before.int(self.registers[position]).unwrap_or(0).into()
            }
            Selector::Field(name, mask) => sibling(name) & mask,
            Selector::Above(name, most) => (sibling(name) > most).into(),
            Selector::Inode(field, name) => {
                descriptor::is_anonymous(self.before.copied, sibling(field) as i32, name).into()
            }
            Selector::Success => self.success().is_some().into(),
            Selector::Error(errno) => (self.result == Some(-i64::from(errno))).into(),
            Selector::Unabridged => self.options.is_unabridged.into(),
            Selector::StraceMode => self.options.is_strace_mode.into(),
        };
        let among = |cases: &'static [(u64, Type)], selected| {
            cases.iter().find(|(value, _)| *value == selected).map(|(_, case)| case)
        };
        Some(match *kind {
            Type::Switch(name, cases, other) => among(cases, sibling(name)).unwrap_or(other),
            Type::Choice(selector, cases, other) => among(cases, select(selector)).unwrap_or(other),
            Type::Either(selector, set, _) if select(selector) != 0 => set,
            Type::PerAbi(native, _) if self.abi == Abi::Native => native,
            Type::Either(_, _, second) | Type::PerAbi(_, second) => second,
            _ => return None,
        })
    }

    fn add_field(&self, partial: &mut Partial<'a, '_>, name: &'static str, kind: &Type, at: usize) {
        match self.case(kind, partial.members, partial.raw) {
            Some(Type::Struct(members)) if !matches!(kind, Type::PerAbi(..)) => {
                return self.add_members(partial, members, at);
            }
            Some(case) => return self.add_field(partial, name, case, at),
            None => {}
        }
        let (raw, size) = (partial.raw, kind.size(self.abi));
        let memory = partial.memory.at(partial.memory.address.wrapping_add(at as u64));
        let value = match *kind {
            Type::Unused => return,
            Type::When(word, mask, _) if raw.unsigned(word * 8, 8) & mask == 0 => return,
            Type::IfSet(_) if raw.slice(at, size).iter().all(|&byte| byte == 0) => return,
            Type::Unabridged(_) if !self.options.is_unabridged => {
                return partial.is_abridged = true;
            }
            Type::When(_, _, inner)
            | Type::IfSet(inner)
            | Type::Unabridged(inner)
            | Type::Overlaid(inner)
            | Type::Unaligned(inner) => {
                return self.add_field(partial, name, inner, at);
            }
            Type::Returned(inner) => {
                let bytes = self.success().and_then(|_| self.after.exactly(memory.address, size));
                let Some(bytes) = bytes else { return };
                self.stored(inner, bytes, self.after.at(memory.address))
            }
            Type::Bits(_, parts) => {
                return self.add_bits(partial, parts, raw.unsigned(at, size), true);
            }
            Type::SetBits(_, parts) => {
                return self.add_bits(
                    partial,
                    parts,
                    raw.unsigned(at, size),
                    self.options.is_unabridged,
                );
            }
            Type::Aside(label, _) => {
                let number = raw.unsigned(at, size);
                let text = if number == 0 {
                    format!("{label}: 0")
                } else {
                    format!("{label}: {number:#x}")
                };
                let last = partial.fields.pop();
                return partial
                    .fields
                    .extend(last.map(|last| Field { value: last.value.commented(text), ..last }));
            }
            Type::Tail(item, count) => {
                let count = self.counted(partial, kind).or_else(|| self.count(count)).unwrap_or(0);
                self.list(item, memory.address, count, memory)
                    .unwrap_or(Value::Unreadable(memory.address))
            }
            Type::Counted(item, room, field) => {
                let used = self.field_of(partial, field).min(room);
                self.stored(
                    &Type::Array(item, used),
                    raw.slice(at, used * item.size(self.abi)),
                    memory,
                )
            }
            Type::CountedChars(room, field, is_text) => {
                let bytes = raw.slice(
                    at,
                    self.field_of(partial, field).saturating_add(is_text.into()).min(room),
                );
                if is_text {
                    string(bytes, bytes.len().saturating_sub(1))
                } else {
                    Value::bytes(bytes, false, ByteStyle::Text)
                }
            }
            Type::Inline(pointer) => {
                self.follow(&self.with_count(partial, pointer), memory.address)
            }
            Type::Located(pointer) => match self.stored(pointer, raw.slice(at, size), memory) {
                found @ Value::Struct(..) => {
                    found.commented(format!("{:#x}", raw.unsigned(at, size)))
                }
                address => address,
            },
            Type::Wide(pointer) => {
                self.follow(&self.with_count(partial, pointer), raw.unsigned(at, size))
            }
            _ if kind.is_followed() => {
                self.follow(&self.with_count(partial, kind), raw.unsigned(at, size))
            }
            _ if kind.has_versions() => {
                self.stored(kind, raw.slice(at, size.min(partial.given.saturating_sub(at))), memory)
            }
            _ => self.stored(kind, raw.slice(at, size), memory),
        };
        partial.fields.push(field(name, kind, value));
    }

    /// A number at `memory`'s address as it was given, and as the call left it if that differs.
    pub(super) fn changing(&self, kind: &Type, bytes: &[u8], memory: Memory<'a>) -> Value {
        let given = self.before.exactly(memory.address, bytes.len()).unwrap_or(bytes);
        let value = self.stored(kind, given, memory);
        match self.after.exactly(memory.address, bytes.len()) {
            Some(left) if left != given => value.changed_to(self.stored(kind, left, self.after)),
            _ => value,
        }
    }

    /// Reserved bits, whose names start with two underscores, are shown only if any is set.
    fn add_bits(
        &self,
        partial: &mut Partial<'a, '_>,
        parts: &[(&'static str, u32, Style)],
        mut bits: u64,
        shows_clear: bool,
    ) {
        for &(name, width, style) in parts {
            let part = bits & (u64::MAX >> (64 - width));
            let is_shown = part != 0 || (!name.starts_with("__") && (shows_clear || width > 1));
            if is_shown && name != "hidden" {
                partial.fields.push(Field::new(name, self.number(part, 8, style, partial.memory)));
            }
            bits = bits.unbounded_shr(width);
        }
    }

    /// As a count, so a negative one is zero.
    fn field_of(&self, partial: &Partial<'a, '_>, name: &str) -> usize {
        let is_signed =
            |it: &Member| it.name == name && matches!(it.kind, Type::Int(_, Style::Signed));
        match abi::field_place(partial.members, name, self.abi) {
            Some((at, size)) if partial.members.iter().any(is_signed) => {
                partial.raw.signed(at, size).max(0) as usize
            }
            Some((at, size)) => partial.raw.unsigned(at, size) as usize,
            None => 0,
        }
    }

    fn computed(&self, partial: &Partial<'a, '_>, formula: &Formula) -> usize {
        let value = |formula| self.computed(partial, formula);
        match *formula {
            Formula::Field(name) => self.field_of(partial, name),
            Formula::Constant(number) => number as usize,
            Formula::Plus(a, added) => value(a).saturating_add(added as usize),
            Formula::Times(a, b) => value(a).saturating_mul(value(b)),
            Formula::Minus(a, b) => value(a).saturating_sub(value(b)),
            Formula::AtMost(a, most) => value(a).min(most as usize),
            Formula::Bytes(bits) => value(bits).div_ceil(8),
        }
    }

    /// The value of the field that gives the length of `kind`. The kernel may store a greater length
    /// than it had room for.
    fn counted(&self, partial: &Partial<'a, '_>, kind: &Type) -> Option<usize> {
        if let Some(formula) = kind.formula() {
            return Some(self.computed(partial, formula));
        }
        let (at, size) = abi::field_place(partial.members, kind.counting_field()?, self.abi)?;
        let own = partial.raw.unsigned(at, size);
        let address = partial.memory.address.wrapping_add(at as u64);
        let seen = |memory: Memory<'_>| {
            memory.exactly(address, size).map_or(own, |it| Raw(it).unsigned(0, size))
        };
        Some(if kind.is_output() { seen(self.before).min(seen(self.after)) } else { own } as usize)
    }

    fn with_count(&self, partial: &Partial<'a, '_>, pointer: &Type) -> Type {
        let Some(count) = self.counted(partial, pointer).map(Count::Fixed) else { return *pointer };
        match *pointer {
            Type::List(direction, item, _) => Type::List(direction, item, count),
            Type::Buffer(direction, _, content) => Type::Buffer(direction, count, content),
            Type::Extensible(direction, kind, _) => Type::Extensible(direction, kind, count),
            other => other,
        }
    }
}

/// A structure as it was given, and then one with only the fields that changed.
pub fn changes_apart(mut value: Value) -> Value {
    match take_changes(&mut value) {
        Some(changes) => value.changed_to(changes),
        None => value,
    }
}

fn take_changes(value: &mut Value) -> Option<Value> {
    match value {
        Value::Changed(both) => {
            let (given, left) = (**both).clone();
            *value = given;
            Some(left)
        }
        Value::Struct(fields, _) => {
            let changed = |field: &mut Field| {
                take_changes(&mut field.value).map(|value| Field {
                    name: field.name.clone(),
                    value,
                    labelled: true,
                })
            };
            let changes: Vec<_> = fields.iter_mut().filter_map(changed).collect();
            (!changes.is_empty()).then_some(Value::Struct(changes, false))
        }
        _ => None,
    }
}
