//! Structures that grow between releases of the kernel.

use super::Decoder;
use super::memory::{Memory, Raw};
use crate::abi::{self, Count, Member, Rest, Type};
use crate::model::{ByteStyle, Field, Value};

/// The kernel takes no larger one.
const LARGEST: usize = 4096;

impl<'a> Decoder<'a> {
    pub(super) fn extensible(
        &self,
        kind: &Type,
        address: u64,
        size: Count,
        memory: Memory<'a>,
    ) -> Option<Value> {
        let members = kind.members();
        let (growth, memory) = (kind.growth(), memory.at(address));
        // Where a structure starts with its size, that much can be shown of any.
        let (size, header) = match size {
            Count::Field(name) => {
                let (at, size) = abi::field_place(members, name, self.abi)?;
                let header = memory.exactly(address, at + size)?;
                let stated = Raw(header).unsigned(at, size) as usize;
                let is_default = stated == 0 && growth.has_default;
                (if is_default { growth.least } else { stated }, (at == 0).then_some(header))
            }
            size => (self.count(size)?, None),
        };
        let size_alone = || {
            let (header, first) =
                header.zip(members.iter().find(|member| member.name != "hidden"))?;
            Some(vec![Field::new(first.name, self.stored(&first.kind, header, memory))])
        };
        if size < growth.least || (growth.rest == Rest::ExtraData && size > LARGEST) {
            return size_alone().map(|fields| Value::Struct(fields, false));
        }
        let wanted = size.min(kind.size(self.abi));
        let bytes = memory.up_to(address, size.min(LARGEST));
        if bytes.len() < wanted && (bytes.len() < growth.least || header.is_none()) {
            if growth.rest != Rest::Bytes {
                return None;
            }
            let mut fields = size_alone()?;
            fields.push(unreadable_rest(address));
            return Some(Value::Struct(fields, false));
        }
        let known = &bytes[..bytes.len().min(wanted)];
        let Value::Struct(mut fields, mut is_abridged) = self.stored(kind, known, memory) else {
            return None;
        };
        let used = self.used_size(kind, &[], Raw(&[]), Raw(bytes));
        let rest = Raw(bytes).from(used);
        match growth.rest {
            Rest::Ignored => {}
            Rest::Ellipsis => is_abridged |= size > used,
            Rest::Bytes => fields.extend(self.unknown_bytes(address, used, size, memory)),
            Rest::ExtraData if bytes.len() < size => return None,
            Rest::ExtraData if rest.iter().all(|&byte| byte == 0) => {}
            Rest::ExtraData if self.options.is_unabridged => {
                let data = Value::bytes(rest, false, ByteStyle::Binary);
                fields.push(Field::new(
                    "extra_data",
                    data.commented(format!("bytes {used}..{}", size - 1)),
                ));
            }
            Rest::ExtraData => is_abridged = true,
        }
        Some(Value::Struct(fields, is_abridged))
    }

    /// The bytes from `known` to `size`, unless they are all zero.
    pub(super) fn unknown_bytes(
        &self,
        address: u64,
        known: usize,
        size: usize,
        memory: Memory<'a>,
    ) -> Option<Field> {
        let size = Some(size.min(LARGEST)).filter(|&size| size > known)?;
        let Some(bytes) = memory.exactly(address, size) else {
            return Some(unreadable_rest(address.wrapping_add(known as u64)));
        };
        let rest = Some(&bytes[known..]).filter(|rest| rest.iter().any(|&byte| byte != 0))?;
        let shown = &rest[..rest.len().min(self.options.limit)];
        let is_cut = shown.len() < rest.len();
        let digits: String = shown.iter().map(|byte| format!("\\x{byte:02x}")).collect();
        let text = format!(
            "/* bytes {known}..{} */ \"{digits}\"{}",
            size - 1,
            if is_cut { "..." } else { "" }
        );
        Some(Field::positional(
            "rest",
            Value::bytes(shown, is_cut, ByteStyle::Binary).written(text),
        ))
    }

    /// Where the last field of `own` ends, without padding or the room of a union's other cases.
    fn used_size(&self, kind: &Type, siblings: &[Member], outer: Raw<'_>, own: Raw<'_>) -> usize {
        let end = |members: &[Member], siblings, outer| {
            let last = abi::offsets(members, self.abi).last();
            last.map_or(0, |(at, last)| {
                at + self.used_size(&last.kind, siblings, outer, Raw(own.from(at)))
            })
        };
        match (self.case(kind, siblings, outer), kind) {
            (Some(Type::Struct(members)), _) => end(members, siblings, outer),
            (Some(case), _) => self.used_size(case, siblings, outer, own),
            (None, Type::Struct(members)) => end(members, members, own),
            (None, _) => kind.size(self.abi),
        }
    }
}

fn unreadable_rest(address: u64) -> Field {
    Field::positional("rest", Value::Unreadable(address).written("???".into()))
}
