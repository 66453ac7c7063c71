//! The types of the values that probes fetch.
//!
//! A type is a finite tree: it says which pointers are followed, and so needs no depth beside it.

use std::rc::Rc;

use super::Walk;
use crate::model::{Abi, Reason, shared_enum, sign_extend};

/// Of a larger object, only this many bytes are copied.
pub const LARGEST_OBJECT: usize = 16 << 10;

/// Sizes and offsets are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    Signed(usize),
    Unsigned(usize),
    Hex(usize),
    Float(usize),
    Pointer(usize),
    /// A pointer to a string.
    Text(usize),
    /// A pointer to bytes whose number is another value.
    Buffer {
        size: usize,
        is_text: bool,
    },
    Bool,
    Enum {
        size: usize,
        signed: bool,
        names: Rc<[(u64, String)]>,
    },
    Unknown(Reason),

    /// A pointer that is shown with what it points to. That may be a `Buffer`.
    Followed {
        size: usize,
        target: Rc<Type>,
    },
    BitField {
        shift: usize,
        width: usize,
        whole: Rc<Type>,
    },
    /// A string in an array of this size. With zero, one of any length.
    Chars(usize),
    Array {
        item: Rc<Type>,
        stride: usize,
        count: usize,
    },
    /// Also a union, a class or a tuple.
    Struct {
        size: usize,
        members: Rc<[Member]>,
    },
    /// What a Go function returns, where that is several values.
    Results {
        size: usize,
        members: Rc<[Member]>,
    },
    Variants(Rc<Variants>),
    Sequence(Rc<Sequence>),
    /// libc++'s string, which holds a short text in place of its three words of this size.
    PackedString(usize),
    /// The string of libstdc++'s old ABI: a pointer of this size, three words ahead of which is the length.
    PrefixedText(usize),
    Collection(Rc<Collection>),
    Interface(Interface),
    /// A pointer to code, or in Go to a closure that starts with one.
    Function {
        size: usize,
        is_closure: bool,
    },
    View(Rc<View>),
    Styled(Style, Rc<Type>),
    /// The register for results, of a function that may not use it.
    Register(usize),
    /// Shown as this argument of a system call is, or what that points to.
    OfCall {
        abi: Abi,
        call: Rc<str>,
        position: usize,
        size: usize,
    },

    /// The arguments that a printf format asks for. Its word is the address of the format.
    Formatted,

    /// Only a whole value has one of these two. Its word is the address of the value.
    Indirect(Rc<Type>),
    /// It has a word for each span.
    Scattered {
        spans: Rc<[Span]>,
        whole: Rc<Type>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    pub offset: usize,
    pub kind: Type,
}

/// A Rust enum, or a C++ class with several cases.
#[derive(Debug, PartialEq, Eq)]
pub struct Variants {
    pub size: usize,
    pub tag_at: usize,
    /// Zero where there is only one case.
    pub tag_size: usize,
    /// The bits of the tag that tell the cases apart.
    pub tag_mask: u64,
    pub cases: Vec<Case>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Case {
    /// None for the case that any other tag stands for.
    pub tag: Option<u64>,
    pub name: String,
    /// A `Struct` that starts where the enum does.
    pub fields: Type,
}

/// A slice, a vector or a string that knows its length.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub size: usize,
    pub word: usize,
    pub pointer_at: usize,
    pub length_at: usize,
    /// Whether it has a pointer to its end in place of a length.
    pub has_end: bool,
    pub stride: usize,
    /// None for text.
    pub item: Option<Type>,
    /// Whether its items are bytes, which are shown as text if they are that.
    pub may_be_text: bool,
}

/// A container whose items are not side by side.
#[derive(Debug, PartialEq, Eq)]
pub struct Collection {
    pub size: usize,
    pub word: usize,
    /// Two of its words, which together tell it from any other.
    pub identity: [usize; 2],
    /// Set for a map.
    pub key: Option<Type>,
    pub item: Type,
    /// Only fetching needs it, so a recording has none.
    pub walk: Option<Walk>,
}

impl Collection {
    /// What the second of those words is multiplied by, and then added to the first.
    pub const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
}

/// Go's. The type of its value is known only from the program's own descriptions of its types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interface {
    pub word: usize,
    pub has_methods: bool,
    /// The file's addresses of all those descriptions.
    pub types: [u64; 2],
    /// How many pointers deep its value is shown. With none, only its type is.
    pub pointers: u8,
    /// Before Go 1.19, a field's offset has a flag below it.
    pub offset_shift: u8,
}

/// An object of which only one part is shown.
#[derive(Debug, PartialEq, Eq)]
pub struct View {
    pub size: usize,
    pub offset: usize,
    pub kind: Type,
    /// What is added to the pointer that the part starts with, and that pointer's size.
    pub displacement: Option<(u64, usize)>,
}

shared_enum! {
    /// How a library's own type reads best. Recordings store these numbers.
    pub enum Style {
        /// The content of a case without its name. A case without any is null.
        Bare = 0,
        /// What a pointer points to, without its address.
        Pointee = 1,
        /// A structure of seconds and nanoseconds.
        Duration = 2,
        /// A structure of an errno, and of the same bytes as Rust's `ErrorKind`.
        OsError = 3,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub offset: usize,
    pub size: usize,
    pub is_in_vector: bool,
}

impl Type {
    pub fn complex(size: usize) -> Self {
        let half =
            |name: &str, offset| Member { name: name.into(), offset, kind: Self::Float(size / 2) };
        Self::Struct { size, members: [half("real", 0), half("imag", size / 2)].into() }
    }

    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Signed(size) | Self::Unsigned(size) | Self::Hex(size) | Self::Float(size) => {
                *size
            }
            Self::Pointer(size) | Self::Text(size) | Self::Chars(size) => *size,
            Self::Buffer { size, .. } | Self::Enum { size, .. } | Self::Followed { size, .. } => {
                *size
            }
            Self::Struct { size, .. } | Self::Results { size, .. } | Self::OfCall { size, .. } => {
                *size
            }
            Self::Bool => 1,
            Self::Unknown(_) | Self::Formatted => 0,
            Self::BitField { shift, width, .. } => shift.saturating_add(*width).div_ceil(8),
            Self::Array { stride, count, .. } => stride.saturating_mul(*count),
            Self::Variants(variants) => variants.size,
            Self::Sequence(sequence) => sequence.size,
            Self::PackedString(word) => word.saturating_mul(3),
            Self::Interface(interface) => interface.word.saturating_mul(2),
            Self::PrefixedText(size) | Self::Register(size) | Self::Function { size, .. } => *size,
            Self::Collection(collection) => collection.size,
            Self::View(view) => view.size,
            Self::Styled(_, inner) => inner.size(),
            Self::Indirect(whole) | Self::Scattered { whole, .. } => whole.size(),
        }
    }

    /// Whether a value of it is one number or one pointer.
    pub fn is_word(&self) -> bool {
        use Type::*;
        let is_scalar = matches!(
            self,
            Signed(_) | Unsigned(_) | Hex(_) | Float(_) | Bool | Enum { .. } | OfCall { .. }
        );
        let is_pointer = matches!(
            self,
            Pointer(_) | Text(_) | Buffer { .. } | Followed { .. } | Function { .. }
        );
        (is_scalar || is_pointer || matches!(self, Register(_))) && self.size() <= 8
    }

    /// What it is, wherever the value's bytes are.
    pub fn whole(&self) -> &Self {
        match self {
            Self::Indirect(whole) | Self::Scattered { whole, .. } => whole,
            other => other,
        }
    }

    /// Whether showing a value takes any memory beside its own.
    pub fn reaches_further(&self) -> bool {
        match self {
            Self::Text(_) | Self::Followed { .. } | Self::Sequence(_) => true,
            Self::PackedString(_) | Self::PrefixedText(_) => true,
            Self::Interface(_) | Self::Collection(_) => true,
            Self::Function { is_closure, .. } => *is_closure,
            Self::View(view) => view.kind.reaches_further(),
            Self::Styled(_, inner) => inner.reaches_further(),
            Self::Array { item, .. } => item.reaches_further(),
            Self::Struct { members, .. } | Self::Results { members, .. } => {
                members.iter().any(|member| member.kind.reaches_further())
            }
            Self::Variants(variants) => {
                variants.cases.iter().any(|case| case.fields.reaches_further())
            }
            _ => false,
        }
    }

    /// Whether showing a value can take the name of a function.
    pub fn has_function(&self) -> bool {
        match self.whole() {
            Self::Function { .. } => true,
            Self::Followed { target: inner, .. }
            | Self::Array { item: inner, .. }
            | Self::Styled(_, inner) => inner.has_function(),
            Self::Struct { members, .. } | Self::Results { members, .. } => {
                members.iter().any(|member| member.kind.has_function())
            }
            Self::Variants(variants) => {
                variants.cases.iter().any(|case| case.fields.has_function())
            }
            Self::Sequence(sequence) => sequence.item.as_ref().is_some_and(Self::has_function),
            Self::Collection(found) => {
                found.key.iter().chain([&found.item]).any(Self::has_function)
            }
            Self::View(view) => view.kind.has_function(),
            _ => false,
        }
    }

    /// Whether a value of it can have the part that these steps lead to.
    pub fn has_part(&self, steps: &[&str]) -> bool {
        let Some((step, rest)) = steps.split_first() else { return true };
        let is_index = step.parse::<usize>().is_ok();
        match self.whole() {
            Self::Followed { target, .. } => target.has_part(steps),
            Self::Struct { members, .. } | Self::Results { members, .. } => {
                members.iter().any(|member| member.name == *step && member.kind.has_part(rest))
            }
            Self::Variants(variants) => variants.cases.iter().any(|case| {
                case.name == *step
                    && (case.fields.has_part(rest)
                        || case.fields.has_part(&[&["0"], rest].concat()))
            }),
            Self::Array { item, .. } => is_index && item.has_part(rest),
            Self::Sequence(sequence) => {
                is_index && sequence.item.as_ref().is_some_and(|item| item.has_part(rest))
            }
            Self::Collection(found) => {
                (is_index || found.key.is_some()) && found.item.has_part(rest)
            }
            Self::View(view) => view.kind.has_part(steps),
            Self::Styled(style, inner) => match (style, &**inner) {
                (Style::Bare, Self::Variants(variants)) => variants
                    .cases
                    .iter()
                    .any(|case| case.fields.has_part(&[&["0"], steps].concat())),
                _ => inner.has_part(steps),
            },
            Self::Interface(interface) => interface.pointers > 0,
            Self::OfCall { .. } | Self::Unknown(_) => true,
            _ => false,
        }
    }

    pub fn is_signed(&self) -> bool {
        matches!(self, Self::Signed(_) | Self::Enum { signed: true, .. })
    }

    /// The bits of a word that a value of this type takes.
    pub fn mask(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.size().clamp(1, 8))
    }

    /// Zero for a type without a sign.
    pub fn sign_bit(&self) -> u64 {
        if self.is_signed() { self.mask() / 2 + 1 } else { 0 }
    }

    /// The number in the low bytes of `bits`; the others hold leftovers.
    #[inline]
    pub fn number(&self, bits: u64) -> i128 {
        if self.is_signed() || matches!(self, Self::OfCall { .. }) {
            sign_extend(bits, self.size().clamp(1, 8)).into()
        } else {
            (bits & self.mask()).into()
        }
    }

    /// The nearest type that probe definitions have, for anything but a string.
    pub fn probe_type(&self) -> String {
        let letter = match self {
            _ if self.is_signed() => 's',
            Self::OfCall { .. } => 's',
            Self::Unsigned(_) | Self::Bool | Self::Enum { .. } => 'u',
            _ => 'x',
        };
        format!("{letter}{}", 8 * self.size().clamp(1, 8))
    }
}
