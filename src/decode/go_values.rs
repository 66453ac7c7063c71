//! The value in a Go interface, by the descriptions of types that fetch/interfaces.rs has copied with it.

use std::rc::Rc;

use super::composite::{Composer, Object};
use super::styles::meaning_of;
use crate::fetch::go_type::{self, Offsets};
use crate::fetch::{Interface, Member, Sequence, Type};
use crate::model::{Reason, Value, little_endian};

/// Types, and the values in interfaces, can contain themselves.
const DEEPEST: usize = 8;
const MOST_FIELDS: u64 = 256;

impl<'a> Composer<'a> {
    pub(super) fn interface(
        &self,
        interface: &Interface,
        object: Object<'_>,
    ) -> Result<Value, Reason> {
        let (word, offsets) = (interface.word, Offsets::new(interface.word));
        let mut address = object.word(0, word)?;
        if address == 0 {
            return Ok(Value::nil());
        }
        if interface.has_methods {
            let link = self.copy(address.wrapping_add(word as u64), word);
            address = little_endian(link.map_err(|_| Reason::OverLimit)?);
        }
        let description = self.copy(address, offsets.name + 4).map_err(|_| Reason::OtherType)?;
        let description = Object::whole(description);
        let name = self.type_name(description, offsets).ok_or(Reason::OtherType)?;
        let around = self.interfaces.get();
        if interface.pointers == 0 || around == DEEPEST {
            return Ok(Value::Name(name.into()));
        }
        let kind = self.described(interface, address, interface.pointers, 0);
        self.interfaces.set(around + 1);
        let content = if description.word(offsets.flags, 4)? & go_type::IS_DIRECT != 0 {
            Ok(self.value(&kind, object.at(word)))
        } else {
            object.word(word, word).map(|data| self.stored(&kind, data).unwrap_or_else(|lack| lack))
        };
        self.interfaces.set(around);
        let content = match content.unwrap_or_else(Value::Unknown) {
            Value::Followed(_, pointee) if matches!(kind, Type::Followed { .. }) => *pointee,
            Value::Uint(code) if name == "syscall.Errno" => {
                Value::Uint(code).commented(meaning_of(code as i64).into())
            }
            other => other,
        };
        Ok(Value::Dynamic(name.into(), Box::new(content)))
    }

    fn type_name(&self, description: Object<'_>, offsets: Offsets) -> Option<String> {
        let types = self.slots.word(self.tag.wrapping_add(1))?;
        let address = types.wrapping_add(description.word(offsets.name, 4).ok()?);
        let has_star = description.word(offsets.flags, 1).ok()? & go_type::EXTRA_STAR != 0;
        self.name(address, go_type::LONGEST_NAME)?.get(usize::from(has_star)..).map(Into::into)
    }

    /// A byte of flags, the length, and the text.
    fn name(&self, address: u64, copied: usize) -> Option<&'a str> {
        let mut rest = self.copy(address, copied).ok()?.get(1..)?;
        let length = prost::encoding::decode_varint(&mut rest).ok()? as usize;
        str::from_utf8(rest.get(..length)?).ok()
    }

    /// The type whose description is at `address`, with so many levels of pointers followed.
    fn described(&self, interface: &Interface, address: u64, pointers: u8, depth: usize) -> Type {
        self.try_described(interface, address, pointers, depth).unwrap_or_else(Type::Unknown)
    }

    fn try_described(
        &self,
        interface: &Interface,
        address: u64,
        pointers: u8,
        depth: usize,
    ) -> Result<Type, Reason> {
        let (word, offsets) = (interface.word, Offsets::new(interface.word));
        self.count_part()?;
        let (Ok(description), ..DEEPEST) = (self.copy(address, offsets.end), depth) else {
            return Err(Reason::OverLimit);
        };
        let description = Object::whole(description);
        let (size, count) =
            (description.word(0, word)? as usize, description.word(offsets.count, word)?);
        let item_address = description.word(offsets.item, word)?;
        let item = |pointers| self.described(interface, item_address, pointers, depth + 1);
        let sequence = |item: Option<Type>| {
            let stride = self.copy(item_address, word).map_or(1, little_endian) as usize;
            Type::Sequence(Rc::new(Sequence {
                size,
                word,
                pointer_at: 0,
                length_at: word,
                has_end: false,
                stride: if item.is_some() { stride } else { 1 },
                may_be_text: item == Some(Type::Unsigned(1)),
                item,
            }))
        };
        Ok(match description.word(offsets.kind, 1)? & go_type::KIND_MASK {
            go_type::BOOL => Type::Bool,
            go_type::INT..=go_type::INT64 => Type::Signed(size),
            go_type::UINT..=go_type::UINTPTR => Type::Unsigned(size),
            go_type::FLOAT32 | go_type::FLOAT64 => Type::Float(size),
            go_type::COMPLEX64 | go_type::COMPLEX128 => Type::complex(size),
            go_type::STRING => sequence(None),
            go_type::SLICE => sequence(Some(item(pointers))),
            go_type::ARRAY => {
                let stride = size.checked_div(count as usize).unwrap_or(0);
                Type::Array { item: Rc::new(item(pointers)), stride, count: count as usize }
            }
            go_type::POINTER if pointers > 0 => match item(pointers - 1) {
                Type::Unknown(_) => Type::Pointer(size),
                target => Type::Followed { size, target: Rc::new(target) },
            },
            go_type::INTERFACE => {
                Type::Interface(Interface { has_methods: count > 0, ..*interface })
            }
            go_type::STRUCT => {
                let fields = description.word(offsets.fields, word)?;
                let field = |index: u64| {
                    self.field(
                        interface,
                        fields.wrapping_add(index * 3 * word as u64),
                        pointers,
                        depth,
                    )
                };
                let mut members: Vec<_> = (0..count.min(MOST_FIELDS)).map_while(field).collect();
                if (members.len() as u64) < count {
                    members.push(Member {
                        name: "...".into(),
                        offset: 0,
                        kind: Type::Unknown(Reason::OverLimit),
                    });
                }
                Type::Struct { size, members: members.into() }
            }
            _ => Type::Pointer(word),
        })
    }

    /// None if the visit has not come as far.
    fn field(
        &self,
        interface: &Interface,
        address: u64,
        pointers: u8,
        depth: usize,
    ) -> Option<Member> {
        let word = interface.word;
        let field = Object::whole(self.copy(address, 3 * word).ok()?);
        let [name, kind, offset] = [0, 1, 2].map(|index| field.word(index * word, word).ok());
        Some(Member {
            name: self.name(name?, go_type::LONGEST_FIELD_NAME).unwrap_or("?").into(),
            offset: (offset? >> interface.offset_shift) as usize,
            kind: self.described(interface, kind?, pointers, depth + 1),
        })
    }
}
