//! Types as a recording stores them, in protocol buffers. A tag or a number never changes.

use std::collections::HashMap;
use std::rc::Rc;

use prost::{Enumeration, Message};

use super::{Case, Collection, Interface, Member, Sequence, Span, Style, Type, Variants, View};
use crate::model::{Abi, Reason};

/// No planned type comes near either. They bound what a damaged file can make us do.
const DEEPEST: usize = 100;
const MOST_PARTS: usize = 1 << 20;

/// Values refer to their types by the place here, and so do types, which come after their parts.
#[derive(Clone, Message)]
pub struct TypeTable {
    #[prost(message, repeated, tag = "1")]
    types: Vec<StoredType>,
}

/// Puts each type in a table once.
#[derive(Default)]
pub struct TypeIndex {
    pub table: TypeTable,
    places: HashMap<StoredType, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
enum Class {
    Unknown = 0,
    Signed = 1,
    Unsigned = 2,
    Hex = 3,
    Float = 4,
    Pointer = 5,
    Text = 6,
    Bool = 7,
    SignedEnum = 8,
    UnsignedEnum = 9,
    Bytes = 10,
    CountedText = 11,
    Followed = 12,
    BitField = 13,
    Chars = 14,
    Array = 15,
    Struct = 16,
    Results = 17,
    Variants = 18,
    Sequence = 19,
    PackedString = 20,
    Interface = 21,
    OfCall = 22,
    Indirect = 23,
    Scattered = 24,
    Formatted = 25,
    PrefixedText = 26,
    Collection = 27,
    Function = 28,
    View = 29,
    Styled = 30,
    Register = 31,
    /// Its last number is the mask of its tag.
    MaskedVariants = 32,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
struct StoredType {
    #[prost(enumeration = "Class", tag = "1")]
    class: i32,
    #[prost(uint32, tag = "2")]
    size: u32,
    /// What these three hold for each class is in `TypeIndex::store`.
    #[prost(uint64, repeated, tag = "3")]
    numbers: Vec<u64>,
    #[prost(string, repeated, tag = "4")]
    names: Vec<String>,
    #[prost(uint32, repeated, tag = "5")]
    parts: Vec<u32>,
}

impl TypeIndex {
    pub fn add(&mut self, kind: &Type) -> u32 {
        let stored = self.store(kind);
        *self.places.entry(stored).or_insert_with_key(|stored| {
            self.table.types.push(stored.clone());
            self.table.types.len() as u32 - 1
        })
    }

    /// Adds its parts, but not the type itself.
    fn store(&mut self, kind: &Type) -> StoredType {
        let (mut numbers, mut names, mut parts) =
            (Vec::<u64>::new(), Vec::new(), Vec::<&Type>::new());
        let mut put = |more: &[usize]| numbers.extend(more.iter().map(|&number| number as u64));
        let class = match kind {
            Type::Signed(_) => Class::Signed,
            Type::Unsigned(_) => Class::Unsigned,
            Type::Hex(_) => Class::Hex,
            Type::Float(_) => Class::Float,
            Type::Pointer(_) => Class::Pointer,
            Type::Text(_) => Class::Text,
            Type::Bool => Class::Bool,
            Type::Formatted => Class::Formatted,
            Type::Buffer { is_text: false, .. } => Class::Bytes,
            Type::Buffer { is_text: true, .. } => Class::CountedText,
            Type::Chars(_) => Class::Chars,
            Type::PackedString(_) => Class::PackedString,
            Type::Unknown(reason) => {
                put(&[*reason as usize]);
                Class::Unknown
            }
            Type::Enum { signed, names: constants, .. } => {
                (numbers, names) = constants.iter().cloned().unzip();
                if *signed { Class::SignedEnum } else { Class::UnsignedEnum }
            }
            Type::Followed { target, .. } => {
                parts.push(target);
                Class::Followed
            }
            Type::BitField { shift, width, whole } => {
                put(&[*shift, *width]);
                parts.push(whole);
                Class::BitField
            }
            Type::Array { item, stride, count } => {
                put(&[*stride, *count]);
                parts.push(item);
                Class::Array
            }
            Type::Struct { members, .. } | Type::Results { members, .. } => {
                for member in members.iter() {
                    put(&[member.offset]);
                    names.push(member.name.clone());
                    parts.push(&member.kind);
                }
                if matches!(kind, Type::Struct { .. }) { Class::Struct } else { Class::Results }
            }
            Type::Variants(variants) => {
                put(&[variants.tag_at, variants.tag_size]);
                for case in &variants.cases {
                    put(&[case.tag.is_some().into(), case.tag.unwrap_or(0) as usize]);
                    names.push(case.name.clone());
                    parts.push(&case.fields);
                }
                if variants.tag_mask == u64::MAX {
                    Class::Variants
                } else {
                    put(&[variants.tag_mask as usize]);
                    Class::MaskedVariants
                }
            }
            Type::Sequence(found) => {
                put(&[
                    found.word,
                    found.pointer_at,
                    found.length_at,
                    found.has_end.into(),
                    found.stride,
                    found.may_be_text.into(),
                ]);
                parts.extend(&found.item);
                Class::Sequence
            }
            Type::Interface(found) => {
                put(&[found.has_methods.into(), found.pointers.into(), found.offset_shift.into()]);
                Class::Interface
            }
            Type::PrefixedText(_) => Class::PrefixedText,
            Type::Register(_) => Class::Register,
            Type::Collection(found) => {
                put(&[found.word, found.identity[0], found.identity[1]]);
                parts.push(&found.item);
                parts.extend(&found.key);
                Class::Collection
            }
            Type::Function { is_closure, .. } => {
                put(&[(*is_closure).into()]);
                Class::Function
            }
            Type::View(view) => {
                put(&[view.offset]);
                if let Some((added, size)) = view.displacement {
                    put(&[added as usize, size]);
                }
                parts.push(&view.kind);
                Class::View
            }
            Type::Styled(style, inner) => {
                put(&[*style as usize]);
                parts.push(inner);
                Class::Styled
            }
            Type::OfCall { abi, call, position, .. } => {
                put(&[(*abi == Abi::Compat).into(), *position]);
                names.push(call.to_string());
                Class::OfCall
            }
            Type::Indirect(whole) => {
                parts.push(whole);
                Class::Indirect
            }
            Type::Scattered { spans, whole } => {
                spans
                    .iter()
                    .for_each(|span| put(&[span.offset, span.size, span.is_in_vector.into()]));
                parts.push(whole);
                Class::Scattered
            }
        };
        let parts = parts.into_iter().map(|part| self.add(part)).collect();
        let size = kind.size().try_into().unwrap_or(u32::MAX);
        StoredType { class: class.into(), size, numbers, names, parts }
    }
}

impl TypeTable {
    pub fn types(&self) -> Vec<Type> {
        let (mut types, mut extents) = (Vec::new(), Vec::<(usize, usize)>::new());
        for stored in &self.types {
            let parts = stored.parts.iter().filter_map(|&place| extents.get(place as usize));
            let (depth, count) =
                parts.fold((1, 1), |own, part| (own.0.max(part.0 + 1), own.1 + part.1));
            let fits = depth <= DEEPEST && count <= MOST_PARTS;
            types.push(if fits { stored.load(&types) } else { Type::Unknown(Reason::OverLimit) });
            extents.push(if fits { (depth, count) } else { (1, 1) });
        }
        types
    }
}

impl StoredType {
    /// `earlier` are the types ahead of it in its table. A class of a later release is unknown.
    fn load(&self, earlier: &[Type]) -> Type {
        self.try_load(earlier).unwrap_or(Type::Unknown(Reason::NotRecorded))
    }

    fn try_load(&self, earlier: &[Type]) -> Option<Type> {
        let size = self.size as usize;
        let number = |at: usize| self.numbers.get(at).map(|&number| number as usize);
        let part = |at: usize| earlier.get(*self.parts.get(at)? as usize).cloned();
        let first = || part(0).map(Rc::new);
        let members = || {
            let member = |(at, name): (usize, &String)| {
                Some(Member { name: name.clone(), offset: number(at)?, kind: part(at)? })
            };
            self.names.iter().enumerate().map(member).collect::<Option<Rc<[_]>>>()
        };
        Some(match Class::try_from(self.class).ok()? {
            Class::Unknown => Type::Unknown(Reason::try_from(number(0)? as u8).ok()?),
            Class::Signed => Type::Signed(size),
            Class::Unsigned => Type::Unsigned(size),
            Class::Hex => Type::Hex(size),
            Class::Float => Type::Float(size),
            Class::Pointer => Type::Pointer(size),
            Class::Text => Type::Text(size),
            Class::Bool => Type::Bool,
            Class::Formatted => Type::Formatted,
            class @ (Class::SignedEnum | Class::UnsignedEnum) => {
                let names = self.numbers.iter().copied().zip(self.names.iter().cloned());
                Type::Enum { size, signed: class == Class::SignedEnum, names: names.collect() }
            }
            class @ (Class::Bytes | Class::CountedText) => {
                Type::Buffer { size, is_text: class == Class::CountedText }
            }
            Class::Followed => Type::Followed { size, target: first()? },
            Class::BitField => {
                Type::BitField { shift: number(0)?, width: number(1)?, whole: first()? }
            }
            Class::Chars => Type::Chars(size),
            Class::Array => Type::Array { item: first()?, stride: number(0)?, count: number(1)? },
            Class::Struct => Type::Struct { size, members: members()? },
            Class::Results => Type::Results { size, members: members()? },
            class @ (Class::Variants | Class::MaskedVariants) => {
                let case = |(at, name): (usize, &String)| {
                    let tag = (number(2 + 2 * at)? != 0).then_some(number(3 + 2 * at)? as u64);
                    Some(Case { tag, name: name.clone(), fields: part(at)? })
                };
                let cases = self.names.iter().enumerate().map(case).collect::<Option<_>>()?;
                Type::Variants(Rc::new(Variants {
                    size,
                    tag_at: number(0)?,
                    tag_size: number(1)?,
                    tag_mask: if class == Class::Variants {
                        u64::MAX
                    } else {
                        *self.numbers.last()?
                    },
                    cases,
                }))
            }
            Class::Sequence => Type::Sequence(Rc::new(Sequence {
                size,
                word: number(0)?,
                pointer_at: number(1)?,
                length_at: number(2)?,
                has_end: number(3)? != 0,
                stride: number(4)?,
                item: part(0),
                may_be_text: number(5) == Some(1),
            })),
            Class::PackedString => Type::PackedString(size / 3),
            // Only fetching needs to know where the types are.
            Class::Interface => Type::Interface(Interface {
                word: size / 2,
                has_methods: number(0)? != 0,
                types: [0; 2],
                pointers: number(1).unwrap_or(0) as u8,
                offset_shift: u8::from(number(2) == Some(1)),
            }),
            Class::PrefixedText => Type::PrefixedText(size),
            Class::Register => Type::Register(size),
            Class::Collection => Type::Collection(Rc::new(Collection {
                size,
                word: number(0)?,
                identity: [number(1)?, number(2)?],
                key: part(1),
                item: part(0)?,
                walk: None,
            })),
            Class::Function => Type::Function { size, is_closure: number(0)? != 0 },
            Class::View => Type::View(Rc::new(View {
                size,
                offset: number(0)?,
                kind: part(0)?,
                displacement: self.numbers.get(1).copied().zip(number(2)),
            })),
            Class::Styled => Type::Styled(Style::try_from(number(0)? as u8).ok()?, first()?),
            Class::OfCall => {
                let abi = if number(0)? == 0 { Abi::Native } else { Abi::Compat };
                Type::OfCall {
                    abi,
                    call: self.names.first()?.as_str().into(),
                    position: number(1)?,
                    size,
                }
            }
            Class::Indirect => Type::Indirect(first()?),
            Class::Scattered => {
                let span = |&[offset, size, vector]: &[u64; 3]| Span {
                    offset: offset as usize,
                    size: size as usize,
                    is_in_vector: vector != 0,
                };
                Type::Scattered {
                    spans: self.numbers.as_chunks().0.iter().map(span).collect(),
                    whole: first()?,
                }
            }
        })
    }
}
