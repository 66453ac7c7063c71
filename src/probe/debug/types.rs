//! From DWARF's types to those that a probe shows.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::containers;
use super::members::{
    self, MOST_ALIASES, constant, encoding, has_members, is_char, is_pointer, peel, size_of,
};
use super::producer::Language;
use crate::binary::{Die, DieId};
use crate::fetch::{Case, Interface, Member, Type, Variants};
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
    /// Whether pointers may be followed unasked at all.
    has_defaults: bool,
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
    /// The 19 of Go 1.19.
    pub go_release: Option<u32>,
}

/// Makes the types of a container's parts, and counts them as its own.
pub struct Maker<'a> {
    pub types: &'a Types<'a>,
    pub word: usize,
    reach: Reach,
    tally: Built,
}

impl Maker<'_> {
    /// That of an item, which is one level further in.
    pub fn within(&mut self, kind: Die<'_>) -> Type {
        let part = match self.reach.inner() {
            Some(inner) => self.types.build(Some(kind), inner),
            None => leaf(Type::Unknown(Reason::OverLimit)),
        };
        self.tally.with(part)
    }

    /// That of the one part which stands for the whole.
    pub fn beside(&mut self, kind: Die<'_>) -> Type {
        match kind.tag() {
            gimli::DW_TAG_array_type => self.tally.with(self.types.build(Some(kind), self.reach)),
            _ => self.within(kind),
        }
    }

    /// That of the container itself, as if it were none.
    pub fn plainly(&mut self, kind: Die<'_>) -> Option<Type> {
        let whole = match self.reach.inner() {
            Some(inner) => self.types.structure(kind, inner)?,
            None => leaf(Type::Unknown(Reason::OverLimit)),
        };
        Some(self.tally.with(whole))
    }

    pub fn reference_to(&mut self, target: Option<Die<'_>>) -> Type {
        self.tally.with(self.types.pointer_to(target, self.word, true, self.reach))
    }

    pub fn interface(&self, has_methods: bool) -> Type {
        let file = self.types.file;
        let bound = |name| file.binary.data_symbol(name).map(|address| address.0);
        let types = file
            .types
            .go_types
            .get_or_init(|| Some([bound("runtime.types")?, bound("runtime.etypes")?]));
        Type::Interface(Interface {
            word: self.word,
            has_methods,
            types: types.unwrap_or_default(),
            pointers: self.reach.pointers,
            offset_shift: self.types.go_release.is_some_and(|release| release < 19).into(),
        })
    }
}

impl Reach {
    fn inner(self) -> Option<Self> {
        self.depth.checked_sub(1).map(|depth| Self { depth, ..self })
    }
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
        let at = |depth| {
            self.build(
                kind,
                Reach {
                    depth,
                    pointers,
                    follows_reference,
                    has_defaults: self.deref != Some(0),
                    is_plain: false,
                },
            )
        };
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

    fn build(&self, kind: Option<Die>, mut reach: Reach) -> Built {
        let mut names = std::iter::successors(kind, Die::kind).take(2);
        if self.language == Language::Go
            && reach.has_defaults
            && names.any(|die| die.text(gimli::DW_AT_name) == Some(b"error"))
        {
            reach.pointers = reach.pointers.max(1);
        }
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
        let (inner, word) = (reach.inner(), kind.unit.encoding().address_size.into());
        let is_go = self.language == Language::Go;
        if !reach.is_plain && (has_members(kind) || (is_go && is_pointer(kind))) {
            let mut maker = Maker { types: self, word, reach, tally: leaf(Type::Bool) };
            if let Some(kind) = containers::recognise(kind, &mut maker) {
                return Some(Built { kind, ..maker.tally });
            }
        }
        if is_pointer(kind) {
            return self.pointer(kind, reach);
        } else if is_go && kind.tag() == gimli::DW_TAG_subroutine_type && reach.has_defaults {
            return Some(leaf(Type::Function { size: word, is_closure: true }));
        } else if !has_members(kind) && kind.tag() != gimli::DW_TAG_array_type {
            return scalar(kind).map(leaf);
        }
        let kind = if inner.is_some() { kind.defined() } else { kind };
        match inner {
            _ if kind.tag() == gimli::DW_TAG_array_type => self.array(kind, inner),
            None => Some(leaf(Type::Unknown(Reason::OverLimit))),
            _ if kind.own(gimli::DW_AT_declaration).is_some() => {
                Some(leaf(Type::Unknown(Reason::OnlyDeclared)))
            }
            Some(inner) => self.structure(kind, inner),
        }
    }

    fn pointer(&self, kind: Die, reach: Reach) -> Option<Built> {
        let is_reference = kind.tag() != gimli::DW_TAG_pointer_type
            || (self.language == Language::Rust
                && kind.name().is_some_and(|name| {
                    name.starts_with('&') || name.starts_with("alloc::boxed::Box<")
                }));
        Some(self.pointer_to(kind.kind(), size_of(kind)?, is_reference, reach))
    }

    fn pointer_to(
        &self,
        named: Option<Die>,
        size: usize,
        is_reference: bool,
        reach: Reach,
    ) -> Built {
        let (target, is_const) = peel(named);
        let (address, is_string) = (leaf(Type::Pointer(size)), is_char(target) && !is_reference);
        let is_function = self.language != Language::Go
            && target.is_some_and(|target| target.tag() == gimli::DW_TAG_subroutine_type);
        if reach.is_plain || (is_function && !reach.has_defaults) {
            return address;
        } else if is_function {
            return leaf(Type::Function { size, is_closure: false });
        } else if is_string && is_const {
            // Without const, it is as likely to be a buffer that holds nothing yet.
            return leaf(Type::Text(size));
        } else if reach.pointers == 0 && !(is_reference && reach.follows_reference) {
            return address;
        }
        let Some(inner) = reach.inner() else { return Built { is_whole: false, ..address } };
        let inner =
            Reach { pointers: reach.pointers.saturating_sub(1), follows_reference: false, ..inner };
        let pointee = if is_string { leaf(Type::Chars(0)) } else { self.build(named, inner) };
        match pointee.kind {
            Type::Unknown(_) => Built { is_whole: pointee.is_whole, ..address },
            _ => pointee.wrapped(|target| Type::Followed { size, target: Rc::new(target) }),
        }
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
                tag_mask: u64::MAX,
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
        (_, Some(gimli::DW_ATE_complex_float), 8 | 16) => Type::complex(size),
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
