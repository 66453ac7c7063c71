//! Types as a recording stores them, in protocol buffers. A tag or a number never changes.

use prost::{Enumeration, Message};

use super::Type;

/// Each type once. Values refer to theirs by its place here.
#[derive(Clone, Message)]
pub struct TypeTable {
    #[prost(message, repeated, tag = "1")]
    types: Vec<StoredType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
enum Class {
    Opaque = 0,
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
}

#[derive(Clone, PartialEq, Message)]
pub struct StoredType {
    #[prost(enumeration = "Class", tag = "1")]
    class: i32,
    #[prost(uint32, tag = "2")]
    size: u32,
    /// An enumeration's constants, and their names in the same order.
    #[prost(uint64, repeated, tag = "3")]
    numbers: Vec<u64>,
    #[prost(string, repeated, tag = "4")]
    names: Vec<String>,
}

impl TypeTable {
    pub fn add(&mut self, kind: &Type) -> u32 {
        let stored = StoredType::from(kind);
        let known = self.types.iter().position(|known| *known == stored);
        known.unwrap_or_else(|| {
            self.types.push(stored);
            self.types.len() - 1
        }) as u32
    }

    pub fn types(&self) -> Vec<Type> {
        self.types.iter().map(Type::from).collect()
    }
}

impl From<&Type> for StoredType {
    fn from(kind: &Type) -> Self {
        let class = match kind {
            Type::Opaque => Class::Opaque,
            Type::Signed(_) => Class::Signed,
            Type::Unsigned(_) => Class::Unsigned,
            Type::Hex(_) => Class::Hex,
            Type::Float(_) => Class::Float,
            Type::Pointer(_) => Class::Pointer,
            Type::Text(_) => Class::Text,
            Type::Bool => Class::Bool,
            Type::Enum { signed: true, .. } => Class::SignedEnum,
            Type::Enum { signed: false, .. } => Class::UnsignedEnum,
            Type::Buffer { is_text: false, .. } => Class::Bytes,
            Type::Buffer { is_text: true, .. } => Class::CountedText,
        };
        let (numbers, names) = match kind {
            Type::Enum { names, .. } => names.iter().cloned().unzip(),
            _ => Default::default(),
        };
        Self { class: class.into(), size: kind.size() as u32, numbers, names }
    }
}

/// A class that only a later release knows is opaque.
impl From<&StoredType> for Type {
    fn from(stored: &StoredType) -> Self {
        let size = stored.size as usize;
        match stored.class() {
            Class::Opaque => Self::Opaque,
            Class::Signed => Self::Signed(size),
            Class::Unsigned => Self::Unsigned(size),
            Class::Hex => Self::Hex(size),
            Class::Float => Self::Float(size),
            Class::Pointer => Self::Pointer(size),
            Class::Text => Self::Text(size),
            Class::Bool => Self::Bool,
            class @ (Class::SignedEnum | Class::UnsignedEnum) => {
                let names = stored.numbers.iter().copied().zip(stored.names.iter().cloned());
                Self::Enum { size, signed: class == Class::SignedEnum, names: names.collect() }
            }
            class @ (Class::Bytes | Class::CountedText) => {
                Self::Buffer { size, is_text: class == Class::CountedText }
            }
        }
    }
}
