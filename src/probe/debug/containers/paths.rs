//! Finding a part of a library's type by a path, such as `_M_impl._M_start`.
//!
//! | Step | Leads to |
//! |---|---|
//! | `name` | That member, also of a base. Where bases share the name, the last one's. |
//! | `^name` | The first one's |
//! | `~name` | That member at any depth |
//! | `?Name` | That case of a Rust enum |
//! | `<1>` | The template's second argument |
//! | `*` | What the pointer points to |
//!
//! A step may end in `:Start`, with which the name of its type must then start. Paths that `|` joins are
//! tried in turn.

use crate::binary::Die;
use crate::probe::debug::members::{
    cases, defined, has_members, is_pointer, members, peel, size_of,
};

/// How deep a library wraps the members that matter.
const DEEPEST: usize = 8;

/// The offset counts from the object in which the path has started, or from the last that a step has led into.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub offset: usize,
    pub kind: Die<'a>,
}

impl<'a> Part<'a> {
    pub fn whole(kind: Option<Die<'a>>) -> Option<Self> {
        Some(Self { offset: 0, kind: peel(kind).0? })
    }

    pub fn is_named(self, start: &str) -> bool {
        self.kind.text(gimli::DW_AT_name).is_some_and(|name| name.starts_with(start.as_bytes()))
    }

    pub fn size(self) -> Option<usize> {
        size_of(self.kind)
    }

    pub fn get(self, paths: &str) -> Option<Self> {
        let follow =
            |path: &str| path.split('.').filter(|step| !step.is_empty()).try_fold(self, Self::step);
        paths.split('|').find_map(follow)
    }

    /// The offset of a number or a pointer of the machine's size, in whatever wraps only that.
    pub fn word(self, paths: &str) -> Option<usize> {
        let found = self.get(paths)?.unwrapped();
        let is_word = found.size()? == usize::from(found.kind.unit.encoding().address_size);
        (is_word && !has_members(found.kind)).then_some(found.offset)
    }

    pub fn unwrapped(self) -> Self {
        let sole = |part: &Self| {
            let mut sized =
                part.members().into_iter().filter(|(_, member)| member.size() != Some(0));
            match (sized.next(), sized.next()) {
                (Some((_, member)), None) => Some(member),
                _ => None,
            }
        };
        std::iter::successors(Some(self), sole).take(DEEPEST).last().unwrap_or(self)
    }

    /// libstdc++ keeps an object that it has yet to construct in a buffer, which is named for its type.
    pub fn stored(self) -> Option<Self> {
        if !self.is_named("__aligned_") {
            return Some(self);
        }
        Some(Self { offset: self.offset, ..self.get("<0>")? })
    }

    /// The type of its nodes, whose name starts so. Only its allocator's name mentions that.
    pub fn node(self, start: &str, depth: usize) -> Option<Self> {
        let is_lead = |die: &Die| {
            [gimli::DW_TAG_inheritance, gimli::DW_TAG_member, gimli::DW_TAG_template_type_parameter]
                .contains(&die.tag())
        };
        self.kind.defined().children().into_iter().filter(is_lead).find_map(|die| {
            let next = Self::whole(die.kind()).filter(|next| has_members(next.kind))?;
            let is_own_part = die.tag() == gimli::DW_TAG_inheritance || die.name().is_none();
            if next.is_named(start) && die.tag() == gimli::DW_TAG_template_type_parameter {
                Some(next)
            } else if depth < DEEPEST && (is_own_part || next.kind.name()?.contains(start)) {
                next.node(start, depth + 1)
            } else {
                None
            }
        })
    }

    fn members(self) -> Vec<(String, Self)> {
        if !has_members(self.kind) {
            return Vec::new();
        }
        let place = |member: crate::probe::debug::members::Member<'a>| {
            Some((
                member.name,
                Self { offset: self.offset + member.offset?, kind: peel(member.kind).0? },
            ))
        };
        members(self.kind.defined()).into_iter().filter_map(place).collect()
    }

    fn member(self, test: impl Fn(&str) -> bool) -> Option<Self> {
        self.members().into_iter().find(|(name, _)| test(name)).map(|(_, member)| member)
    }

    fn within(self, name: &str, depth: usize) -> Option<Self> {
        let deeper = |(_, member): (_, Self)| member.within(name, depth.checked_sub(1)?);
        self.member(|own| own == name).or_else(|| self.members().into_iter().find_map(deeper))
    }

    fn step(self, step: &str) -> Option<Self> {
        let (step, start) = step.split_once(':').unwrap_or((step, ""));
        let found = match step.split_at(1) {
            ("*", _) if is_pointer(self.kind) => Self::whole(self.kind.kind()),
            ("<", index) => {
                let mut all = defined(Some(self.kind))?.children();
                all.retain(|die| die.tag() == gimli::DW_TAG_template_type_parameter);
                Self::whole(all.get(index.trim_end_matches('>').parse::<usize>().ok()?)?.kind())
            }
            ("?", name) => {
                let case = cases(self.kind)?.1.into_iter().find(|case| case.name == name)?;
                Some(Self { kind: case.fields, ..self })
            }
            ("^", name) => self.member(|own| own.split('#').next() == Some(name)),
            ("~", name) => self.within(name, DEEPEST),
            _ => self.member(|own| own == step),
        };
        found.filter(|found| start.is_empty() || found.is_named(start))
    }
}
