//! From DWARF's types to those that a probe shows.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::containers::{self, Container};
use super::members::{
    self, MOST_ALIASES, constant, encoding, has_members, is_char, is_pointer, peel, size_of,
};
use super::producer::Language;
use crate::binary::{Die, DieId};
use crate::fetch::{Case, Member, Sequence, Type, Variants};
use crate::model::Reason;
use crate::probe::ProbeFile;

/// A value gets the greatest of these depths at which its type has no more than `MOST_PARTS`.
const DEPTHS: [u8; 7] = [1, 2, 3, 5, 8, 12, 20];
const MOST_PARTS: usize = 1024;

/// How far a value is shown.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Reach {
    depth: u8,
    pointers: u8,
    /// Whether a reference is followed, even where no pointer is.
    follows_reference: bool,
    /// In a union, any member may be another one's bytes. So none is followed.
    is_plain: bool,
}

#[derive(Clone)]
struct Built {
    kind: Type,
    parts: usize,
    /// Whether the depth left nothing out.
    is_whole: bool,
}

#[derive(Default)]
pub struct TypeCache {
    built: RefCell<FxHashMap<(DieId, Reach), Built>>,
    /// Where Go's own descriptions of types are.
    go_types: OnceCell<Option<[u64; 2]>>,
}

#[derive(Clone, Copy)]
pub struct Types<'a> {
    pub file: &'a ProbeFile,
    pub language: Language,
    /// As the term gives it.
    pub deref: Option<u8>,
}

fn leaf(kind: Type) -> Built {
    Built { is_whole: kind != Type::Unknown(Reason::OverLimit), kind, parts: 1 }
}

impl Built {
    fn wrapped(self, wrap: impl FnOnce(Type) -> Type) -> Self {
        Self { kind: wrap(self.kind), parts: self.parts + 1, ..self }
    }

    /// Counts `part` as one of its own.
    fn with(&mut self, part: Self) -> Type {
        (self.parts, self.is_whole) =
            (self.parts.saturating_add(part.parts), self.is_whole && part.is_whole);
        part.kind
    }
}

impl Types<'_> {
    pub fn of(&self, kind: Option<Die>) -> Type {
        let (pointers, follows_reference) = (self.deref.unwrap_or(0), self.deref.is_none());
        let at =
            |depth| self.build(kind, Reach { depth, pointers, follows_reference, is_plain: false });
        let mut best = at(DEPTHS[0]);
        for depth in &DEPTHS[1..] {
            match (!best.is_whole).then(|| at(*depth)).filter(|deeper| deeper.parts <= MOST_PARTS) {
                Some(deeper) => best = deeper,
                None => break,
            }
        }
        best.kind
    }

    /// A pointer that is followed once unless the term says otherwise, as a reference is.
    pub fn of_followed(&self, kind: Option<Die>) -> Type {
        Self { deref: self.deref.or(Some(1)), ..*self }.of(kind)
    }

    fn build(&self, kind: Option<Die>, reach: Reach) -> Built {
        let Some(kind) = peel(kind).0 else { return leaf(Type::Unknown(Reason::OtherType)) };
        let (cache, key) = (&self.file.types.built, (kind.key(), reach));
        if let Some(known) = cache.borrow().get(&key) {
            return known.clone();
        }
        let built =
            self.build_anew(kind, reach).unwrap_or_else(|| leaf(Type::Unknown(Reason::OtherType)));
        cache.borrow_mut().insert(key, built.clone());
        built
    }

    fn build_anew(&self, kind: Die, reach: Reach) -> Option<Built> {
        let inner = reach.depth.checked_sub(1).map(|depth| Reach { depth, ..reach });
        if is_pointer(kind) {
            return self.pointer(kind, inner, reach);
        } else if !has_members(kind) && kind.tag() != gimli::DW_TAG_array_type {
            return scalar(kind).map(leaf);
        }
        let container = (has_members(kind) && !reach.is_plain)
            .then(|| containers::recognise(kind, self.language))
            .flatten();
        let kind = if container.is_none() && inner.is_some() { kind.defined() } else { kind };
        match (container, inner) {
            (Some(container), _) => self.container(container, kind, inner),
            _ if kind.tag() == gimli::DW_TAG_array_type => self.array(kind, inner),
            (_, None) => Some(leaf(Type::Unknown(Reason::OverLimit))),
            _ if kind.own(gimli::DW_AT_declaration).is_some() => {
                Some(leaf(Type::Unknown(Reason::OnlyDeclared)))
            }
            (_, Some(inner)) => self.structure(kind, inner),
        }
    }

    fn pointer(&self, kind: Die, inner: Option<Reach>, reach: Reach) -> Option<Built> {
        let (size, (target, is_const)) = (size_of(kind)?, peel(kind.kind()));
        let is_reference = kind.tag() != gimli::DW_TAG_pointer_type
            || (self.language == Language::Rust
                && kind.name().is_some_and(|name| {
                    name.starts_with('&') || name.starts_with("alloc::boxed::Box<")
                }));
        let (address, is_string) = (leaf(Type::Pointer(size)), is_char(target) && !is_reference);
        // Without const, it is as likely to be a buffer that holds nothing yet.
        if is_string && is_const && !reach.is_plain {
            return Some(leaf(Type::Text(size)));
        } else if reach.is_plain
            || (reach.pointers == 0 && !(is_reference && reach.follows_reference))
        {
            return Some(address);
        }
        let Some(inner) = inner else { return Some(Built { is_whole: false, ..address }) };
        let inner =
            Reach { pointers: reach.pointers.saturating_sub(1), follows_reference: false, ..inner };
        let is_function = target.is_some_and(|target| {
            target.tag() == gimli::DW_TAG_subroutine_type && self.language != Language::Go
        });
        let pointee = if is_string { leaf(Type::Chars(0)) } else { self.build(target, inner) };
        Some(match pointee.kind {
            _ if is_function => address,
            Type::Unknown(_) => Built { is_whole: pointee.is_whole, ..address },
            _ => pointee.wrapped(|target| Type::Followed { size, target: Rc::new(target) }),
        })
    }

    fn array(&self, kind: Die, inner: Option<Reach>) -> Option<Built> {
        let (mut lengths, mut stride) = (members::lengths(kind), size_of(kind.kind()?)?);
        let mut built = match inner {
            _ if is_char(kind.kind()) && self.language == Language::C => {
                stride = lengths.pop()?.unwrap_or(0);
                leaf(Type::Chars(stride))
            }
            Some(inner) => self.build(kind.kind(), inner),
            None => return Some(leaf(Type::Unknown(Reason::OverLimit))),
        };
        for length in lengths.into_iter().rev() {
            let count = length?;
            built = built.wrapped(|item| Type::Array { item: Rc::new(item), stride, count });
            stride = stride.checked_mul(count)?;
        }
        Some(built)
    }

    fn container(&self, container: Container, kind: Die, inner: Option<Reach>) -> Option<Built> {
        let word = usize::from(kind.unit.encoding().address_size);
        Some(match container {
            Container::PackedString => leaf(Type::PackedString(word)),
            Container::Interface { has_methods } => {
                let bound = |name| self.file.binary.data_symbol(name).map(|address| address.0);
                let types = self
                    .file
                    .types
                    .go_types
                    .get_or_init(|| Some([bound("runtime.types")?, bound("runtime.etypes")?]));
                leaf(Type::Interface { word, has_methods, types: types.unwrap_or_default() })
            }
            Container::Sequence { size, pointer_at, length_at, has_end, item } => {
                let sequence = |stride, item| {
                    Type::Sequence(Rc::new(Sequence {
                        size,
                        word,
                        pointer_at,
                        length_at,
                        has_end,
                        stride,
                        item,
                    }))
                };
                match (item, inner) {
                    (None, _) => leaf(sequence(1, None)),
                    (_, None) => leaf(Type::Unknown(Reason::OverLimit)),
                    (Some(item), Some(inner)) => {
                        let built = self.build(Some(item), inner);
                        match size_of(item).or(Some(built.kind.size()).filter(|&size| size > 0)) {
                            Some(stride) => built.wrapped(|item| sequence(stride, Some(item))),
                            None => leaf(Type::Unknown(Reason::OnlyDeclared)),
                        }
                    }
                }
            }
        })
    }

    fn structure(&self, kind: Die, inner: Reach) -> Option<Built> {
        let (size, mut built) = (size_of(kind)?, leaf(Type::Bool));
        if let Some((tag, cases)) = members::cases(kind) {
            let (tag_at, tag_size) = tag.or((cases.len() == 1).then_some((0, 0)))?;
            let mut found = Vec::new();
            for case in cases {
                let fields = built.with(self.fields(case.fields, size, inner));
                found.push(Case { tag: tag.and(case.tag), name: case.name, fields });
            }
            // Of a wider tag, the low word tells the cases apart only if each has a value.
            let is_readable = tag_size <= 8 || found.iter().all(|case| case.tag.is_some());
            let kind = Type::Variants(Rc::new(Variants {
                size,
                tag_at,
                tag_size: tag_size.min(8),
                cases: found,
            }));
            return is_readable.then_some(Built { kind, ..built });
        }
        Some(self.fields(kind, size, inner))
    }

    fn fields(&self, kind: Die, size: usize, inner: Reach) -> Built {
        let (all, mut built) = (members::members(kind), leaf(Type::Bool));
        // The two pointers of a trait object lead to nothing that has a type.
        let is_dynamic = self.language == Language::Rust
            && all.iter().map(|member| &*member.name).eq(["pointer", "vtable"]);
        let member = |found: members::Member| {
            let reach =
                Reach { is_plain: inner.is_plain || found.is_in_union || is_dynamic, ..inner };
            let kind = match (built.with(self.build(found.kind, reach)), found.offset, found.bits) {
                (_, None, _) => Type::Unknown(Reason::OtherType),
                (Type::Chars(0), ..) => Type::Unknown(Reason::OverLimit),
                (whole, _, bits) => with_bits(whole, bits),
            };
            Member { name: found.name, offset: found.offset.unwrap_or(0), kind }
        };
        let members = all.into_iter().map(member).collect();
        Built { kind: Type::Struct { size, members }, ..built }
    }
}

pub fn with_bits(whole: Type, bits: Option<(usize, usize)>) -> Type {
    match bits {
        Some((shift, width)) => Type::BitField { shift, width, whole: Rc::new(whole) },
        None => whole,
    }
}

fn scalar(kind: Die) -> Option<Type> {
    let size = size_of(kind)?;
    let is_signed =
        |encoding| [gimli::DW_ATE_signed, gimli::DW_ATE_signed_char].contains(&encoding);
    Some(match (kind.tag(), encoding(kind), size) {
        // That is Rust's `()`.
        (_, _, 0) => Type::Struct { size, members: [].into() },
        (gimli::DW_TAG_unspecified_type | gimli::DW_TAG_subroutine_type, _, 4 | 8) => {
            Type::Pointer(size)
        }
        (gimli::DW_TAG_enumeration_type, own, 1 | 2 | 4 | 8) => {
            let named =
                |die: Die| Some((constant(die.own(gimli::DW_AT_const_value)?)?, die.name()?));
            let signed = own.or_else(|| encoding(peel(kind.kind()).0?)).is_none_or(is_signed);
            Type::Enum {
                size,
                signed,
                names: kind.children().into_iter().filter_map(named).collect(),
            }
        }
        (_, Some(gimli::DW_ATE_boolean), 1) => Type::Bool,
        (_, Some(gimli::DW_ATE_float), 4 | 8) => Type::Float(size),
        (_, Some(gimli::DW_ATE_complex_float), 8 | 16) => {
            let half = |name: &str, offset| Member {
                name: name.into(),
                offset,
                kind: Type::Float(size / 2),
            };
            Type::Struct { size, members: [half("real", 0), half("imag", size / 2)].into() }
        }
        (_, Some(encoding), 1 | 2 | 4 | 8 | 16) if is_signed(encoding) => Type::Signed(size),
        (
            _,
            Some(gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF),
            1 | 2 | 4 | 8 | 16,
        ) => Type::Unsigned(size),
        _ => return None,
    })
}

/// As C would write it, near enough to recognise.
pub fn spell(kind: Option<Die>) -> String {
    let (mut before, mut after) = (String::new(), String::new());
    for die in std::iter::successors(kind, Die::kind).take(MOST_ALIASES) {
        match (die.tag(), die.name()) {
            (gimli::DW_TAG_structure_type, name) => {
                return format!("{before}struct {}{after}", name.unwrap_or_default());
            }
            (gimli::DW_TAG_enumeration_type, name) => {
                return format!("{before}enum {}{after}", name.unwrap_or_default());
            }
            (_, Some(name)) => return format!("{before}{name}{after}"),
            (gimli::DW_TAG_const_type, _) => before = "const ".into(),
            (gimli::DW_TAG_array_type, _) => after.insert_str(0, "[]"),
            (gimli::DW_TAG_subroutine_type, _) => return format!("function{after}"),
            _ if is_pointer(die) => (before, after) = (String::new(), format!("*{after}")),
            _ => {}
        }
    }
    format!("{before}void{after}")
}
