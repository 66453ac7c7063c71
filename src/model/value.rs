//! The value tree: what an argument means, with hints on how C would write it.

use std::borrow::Cow;

use super::{Names, Reason};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Int(i64),
    Uint(u64),
    /// A number that reads best in hexadecimal.
    Hex(u64),
    /// Permission bits.
    Octal(u64),
    Address(u64),
    Float(f64),
    /// A constant, and its number, which reads best in hexadecimal.
    Enumerated(Cow<'static, str>, i64),
    /// The same where the number reads best in decimal, as a signal's does.
    Numbered(Cow<'static, str>, i64),
    /// A number that no word holds, in decimal.
    Wide(String),
    Unknown(Reason),
    /// A program's own structure.
    Record(Vec<Field>),
    Tuple(Vec<Value>),
    /// A case of a Rust enum, with a tuple or a record of its fields.
    Variant(Box<str>, Box<Value>),
    /// A program's pointer, and what it points to.
    Followed(u64, Box<Value>),
    /// A Go interface: the name of its value's type, and that value.
    Dynamic(Box<str>, Box<Value>),
    /// A tuple for each key with its value, and whether more were left out.
    Map(Vec<Value>, bool),
    /// A list of bytes, and the text that they are.
    Readable(Box<(Value, Value)>),
    /// What the register for results held, where the function may return something else or nothing.
    Register(u64),
    /// A number, and the names that text shows in its place.
    Spelled(i64, Box<Value>),
    Name(Cow<'static, str>),
    /// A constant that its table has no name for.
    Unnamed(u64, &'static Names),
    Flags(u64, &'static Names),
    /// A number or a name, and how far it is shifted left.
    Shifted(Box<(Value, Value)>),
    /// Values joined by `|`, where not all are bits of one table.
    Union(Vec<Value>),
    Bytes(Bytes),
    /// The address of memory that could not be read.
    Unreadable(u64),
    /// The address of memory that the event's record had no room for.
    NoRoom(u64),
    /// The items, and whether more were left out.
    Array(Vec<Value>, bool),
    /// The members of a signal, descriptor or CPU set, or those that it lacks.
    Set {
        members: Vec<Value>,
        inverted: bool,
    },
    /// The fields, and whether some were left out.
    Struct(Vec<Field>, bool),
    /// A number reached through a pointer.
    Pointed(Box<Value>),
    /// What C would write as a macro call, such as `htons(80)`.
    Macro(&'static str, Vec<Value>),
    /// A value, and how to write it where no other form fits. Never holds unescaped target text.
    Written(Box<Value>, String),
    Commented(Box<Value>, String),
    /// A value as `-X` has it: raw, by name and verbose.
    ByStyle(Box<[Value; 3]>),
    /// What the kernel was given, and what it left in the same place.
    Changed(Box<(Value, Value)>),
    /// A descriptor, and what it referred to.
    Described(Box<(Value, Description)>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bytes {
    pub data: Vec<u8>,
    pub truncated: bool,
    pub style: ByteStyle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteStyle {
    Text,
    Binary,
    /// The name of an abstract Unix socket.
    Abstract,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    /// A path, or a form such as `pipe:[123]`.
    pub target: Vec<u8>,
    pub is_path: bool,
    /// Whether it is the text of the link in /proc, which strace escapes as it does a path.
    pub is_link: bool,
    pub deleted: bool,
    /// For a device, its kind and numbers.
    pub device: Option<String>,
    /// For a Unix socket, its address.
    pub socket_name: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: Cow<'static, str>,
    pub value: Value,
    /// Whether text shows the name.
    pub labelled: bool,
}

impl Field {
    pub fn new(name: &'static str, value: Value) -> Self {
        Self { name: Cow::Borrowed(name), value, labelled: true }
    }

    #[inline]
    pub fn owned(name: &str, value: Value) -> Self {
        Self { name: name.to_owned().into(), value, labelled: true }
    }

    pub fn positional(name: &'static str, value: Value) -> Self {
        Self { labelled: false, ..Self::new(name, value) }
    }
}

impl Value {
    pub const NOT_RECORDED: Self = Self::Unknown(Reason::NotRecorded);

    pub fn name(text: &'static str) -> Self {
        Self::Name(Cow::Borrowed(text))
    }

    /// Go's.
    pub fn nil() -> Self {
        Self::Address(0).written("nil".into())
    }

    pub fn constant(number: u64, names: &'static Names) -> Self {
        Self::name_or(number, names, Self::Unnamed(number, names))
    }

    /// For values that are often plain numbers, so that a missing name is no surprise.
    pub fn name_or(number: u64, names: &Names, otherwise: Self) -> Self {
        let Some(name) = names.find(number) else { return otherwise };
        match otherwise {
            Self::Int(number) => Self::Numbered(name.into(), number),
            Self::Uint(_) => Self::Numbered(name.into(), number as i64),
            _ => Self::Enumerated(name.into(), number as i64),
        }
    }

    #[inline]
    pub fn text(data: &[u8]) -> Self {
        Self::bytes(data, false, ByteStyle::Text)
    }

    pub fn bytes(data: &[u8], truncated: bool, style: ByteStyle) -> Self {
        Self::Bytes(Bytes { data: data.to_vec(), truncated, style })
    }

    pub fn list(items: impl IntoIterator<Item = Value>) -> Self {
        Self::Array(items.into_iter().collect(), false)
    }

    pub fn record(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Self {
        Self::Struct(
            fields.into_iter().map(|(name, value)| Field::new(name, value)).collect(),
            false,
        )
    }

    /// Marks a structure or an array as having more than is shown.
    pub fn abridged(self) -> Self {
        match self {
            Self::Struct(fields, _) => Self::Struct(fields, true),
            Self::Array(items, _) => Self::Array(items, true),
            other => other,
        }
    }

    pub fn wide(bits: u128, is_signed: bool) -> Self {
        match (i64::try_from(bits as i128), u64::try_from(bits)) {
            (Ok(number), _) if is_signed => Self::Int(number),
            (_, Ok(number)) => Self::Uint(number),
            _ if is_signed => Self::Wide((bits as i128).to_string()),
            _ => Self::Wide(bits.to_string()),
        }
    }

    /// Cuts each string in it after `limit` bytes.
    pub fn shorten(&mut self, limit: usize) {
        self.for_each_leaf(&mut |leaf| {
            if let Self::Bytes(bytes) = leaf {
                bytes.truncated |= bytes.data.len() > limit;
                bytes.data.truncate(limit);
            }
        });
    }

    /// The parts of a program's value, one level down.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        let (items, fields): (&[Self], &[Field]) = match self {
            Self::Array(items, _) | Self::Tuple(items) | Self::Map(items, _) => (items, &[]),
            Self::Record(fields) => (&[], fields),
            Self::Variant(_, inner) | Self::Followed(_, inner) | Self::Dynamic(_, inner) => {
                (std::slice::from_ref(inner), &[])
            }
            _ => (&[], &[]),
        };
        items.iter().chain(fields.iter().map(|field| &field.value))
    }

    /// Roughly, with that of its parts.
    pub fn size_in_memory(&self) -> usize {
        let inner = match self {
            Self::Bytes(bytes) => bytes.data.len(),
            Self::Struct(fields, _) => fields.iter().map(|it| it.value.size_in_memory()).sum(),
            Self::Set { members, .. } => size_of_val(&members[..]),
            Self::Written(inner, _) | Self::Commented(inner, _) | Self::Pointed(inner) => {
                inner.size_in_memory()
            }
            Self::Readable(both) | Self::Changed(both) => {
                both.0.size_in_memory() + both.1.size_in_memory()
            }
            _ => self.parts().map(Self::size_in_memory).sum(),
        };
        size_of::<Field>() + inner
    }

    /// The field, the item or the case that `step` names, through any pointers.
    pub fn part(&self, step: &str) -> Option<&Self> {
        match self {
            Self::Followed(_, inner) | Self::Dynamic(_, inner) | Self::Written(inner, _) => {
                inner.part(step)
            }
            Self::Readable(both) => both.0.part(step),
            Self::Map(entries, _) => entries.iter().find_map(|entry| match entry {
                Self::Tuple(both) if both[0].is_spelled(step) => both.get(1),
                _ => None,
            }),
            Self::Record(fields) | Self::Struct(fields, _) => {
                fields.iter().find(|field| field.name == step).map(|field| &field.value)
            }
            Self::Array(items, _) | Self::Tuple(items) => items.get(step.parse::<usize>().ok()?),
            Self::Variant(name, fields) if **name == *step => Some(fields.alone()),
            _ => None,
        }
    }

    /// Whether it is the key that a filter writes as `text`.
    fn is_spelled(&self, text: &str) -> bool {
        match self {
            Self::Bytes(bytes) => !bytes.truncated && bytes.data == text.as_bytes(),
            Self::Int(number) => text.parse() == Ok(*number),
            Self::Uint(number) => text.parse() == Ok(*number),
            Self::Name(name) | Self::Enumerated(name, _) => name == text,
            _ => false,
        }
    }

    /// A tuple of one is that value.
    pub fn alone(&self) -> &Self {
        match self {
            Self::Tuple(items) if items.len() == 1 => &items[0],
            other => other,
        }
    }

    /// Calls `visit` for every value within it that holds no others.
    pub fn for_each_leaf(&mut self, visit: &mut impl FnMut(&mut Self)) {
        match self {
            Self::Union(items)
            | Self::Tuple(items)
            | Self::Map(items, _)
            | Self::Array(items, _)
            | Self::Set { members: items, .. }
            | Self::Macro(_, items) => items.iter_mut().for_each(|item| item.for_each_leaf(visit)),
            Self::Struct(fields, _) | Self::Record(fields) => {
                fields.iter_mut().for_each(|field| field.value.for_each_leaf(visit))
            }
            Self::Pointed(inner)
            | Self::Written(inner, _)
            | Self::Commented(inner, _)
            | Self::Variant(_, inner)
            | Self::Dynamic(_, inner)
            | Self::Followed(_, inner) => inner.for_each_leaf(visit),
            Self::Changed(both) | Self::Readable(both) => {
                both.0.for_each_leaf(visit);
                both.1.for_each_leaf(visit);
            }
            leaf => visit(leaf),
        }
    }

    /// Calls `visit` for it, and then for each value within it that text shows.
    pub fn walk(&mut self, visit: &mut impl FnMut(&mut Self)) {
        visit(self);
        match self {
            Self::Union(items)
            | Self::Array(items, _)
            | Self::Set { members: items, .. }
            | Self::Macro(_, items) => items.iter_mut().for_each(|item| item.walk(visit)),
            Self::Struct(fields, _) => fields.iter_mut().for_each(|field| field.value.walk(visit)),
            Self::Pointed(inner) | Self::Commented(inner, _) => inner.walk(visit),
            Self::Described(described) => described.0.walk(visit),
            Self::Changed(both) => {
                both.0.walk(visit);
                both.1.walk(visit);
            }
            _ => {}
        }
    }

    pub fn pointed(self) -> Self {
        Self::Pointed(Box::new(self))
    }

    pub fn written(self, text: String) -> Self {
        Self::Written(Box::new(self), text)
    }

    pub fn by_style(raw: Self, named: Self, verbose: Self) -> Self {
        Self::ByStyle(Box::new([raw, named, verbose]))
    }

    pub fn commented(self, comment: String) -> Self {
        Self::Commented(Box::new(self), comment)
    }

    pub fn changed_to(self, after: Self) -> Self {
        Self::Changed(Box::new((self, after)))
    }
}
