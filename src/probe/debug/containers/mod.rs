//! The strings, containers and wrappers of the standard libraries, known by their names and their members.

mod collections;
mod go;
mod layouts;
mod paths;
mod strings;

use std::rc::Rc;

use layouts::{LIBCXX, LIBSTDCXX, Layout, RUST};
use paths::Part;
pub use strings::usual_string;

use super::members::{cases, is_char, is_pointer};
use super::producer::Language;
use super::types::Maker;
use crate::binary::Die;
use crate::fetch::{Case, Member, Sequence, Style, Type, Variants, View};

/// Rust's types without a size that are text.
const TEXTS: [&str; 3] = ["str", "std::path::Path", "std::ffi::os_str::OsStr"];
/// A variant with more is not taken apart.
const MOST_CASES: usize = 256;

/// None for a type that is none of them, or whose layout is not known.
pub fn recognise(kind: Die<'_>, maker: &mut Maker<'_>) -> Option<Type> {
    let libraries: &[_] = match maker.types.language {
        Language::Go => return go::recognise(kind, maker),
        Language::Rust => &[RUST],
        _ => &[LIBSTDCXX, LIBCXX],
    };
    let name = kind.name()?;
    let template = name.split('<').next()?;
    if let Some(pointee) =
        ["&mut ", "&", "alloc::boxed::Box<"].iter().find_map(|start| name.strip_prefix(start))
    {
        let whole = Part { offset: 0, kind };
        return unsized_sequence(pointee, whole, whole.get("data_ptr.*"), maker);
    } else if template == "basic_string" && !name.starts_with("basic_string<char,") {
        return None;
    } else if let Some(string) = usual_string(kind) {
        return Some(string);
    }
    let rows = libraries.iter().copied().flatten();
    let mut rows = rows.filter(|(names, _)| names.split(' ').any(|known| known == template));
    rows.find_map(|(_, layout)| {
        make(layout, &name, Part { offset: 0, kind: kind.defined() }, maker)
    })
}

fn make(layout: &Layout, name: &str, whole: Part<'_>, maker: &mut Maker<'_>) -> Option<Type> {
    let (size, word) = (whole.size()?, maker.word);
    Some(match *layout {
        Layout::Span { pointer, length, item } => {
            let item = match item {
                Some(path) => Some(whole.get(path)?),
                None => None,
            };
            let is_text = name.starts_with("basic_string") && is_char(item.map(|it| it.kind));
            let span = [whole.word(pointer)?, whole.word(length)?];
            let has_end = is_pointer(whole.get(length)?.kind);
            sequence(size, span, has_end, if is_text { None } else { item }, maker)
        }
        Layout::PackedString { form, pointer } => {
            let form = whole.get(form)?;
            (form.word(pointer)? == form.offset + 2 * word)
                .then(|| view(size, form.offset, Type::PackedString(word)))?
        }
        Layout::PrefixedText { pointer } => {
            let offset = whole.word(pointer)?;
            (offset + word == size).then(|| view(size, offset, Type::PrefixedText(word)))?
        }
        Layout::Wrapper(path) => {
            let part = whole.get(path)?;
            view(size, part.offset, maker.beside(part.kind))
        }
        Layout::Optional { flag, value } => {
            let (flag, value) = (whole.get(flag)?, whole.get(value)?);
            let cases = vec![empty_case(size, 0, "nullopt"), case_with(size, 1, value, maker)];
            bare(size, flag, cases)?
        }
        Layout::Variant { index, cases, first, rest } => {
            let index = whole.get(index)?;
            let unions = std::iter::successors(whole.get(cases), |union| union.get(rest));
            let values: Vec<_> =
                unions.map_while(|union| union.get(first)?.stored()).take(MOST_CASES).collect();
            values.first()?;
            let mut cases: Vec<_> =
                (0..).zip(values).map(|(tag, value)| case_with(size, tag, value, maker)).collect();
            cases.push(empty_case(size, Type::Unsigned(index.size()?).mask(), "valueless"));
            bare(size, index, cases)?
        }
        Layout::Owner(path) => {
            let pointer = whole.get(path).filter(|it| is_pointer(it.kind))?;
            // It does not know how many items an array has.
            let is_array =
                whole.get("<0>").is_some_and(|it| it.kind.tag() == gimli::DW_TAG_array_type);
            view(
                size,
                pointer.offset,
                maker.reference_to(if is_array { None } else { pointer.kind.kind() }),
            )
        }
        Layout::Counted { pointer, value } => {
            let pointer = whole.get(pointer)?;
            let value = pointer.get(value)?;
            let kind = match pointer.size()? == word {
                true => maker.reference_to(Some(value.kind)),
                false => unsized_sequence(
                    name.split_once('<')?.1,
                    pointer.get("pointer")?,
                    Some(value),
                    maker,
                )?,
            };
            displaced(size, pointer.offset, kind, value.offset as u64, word)
        }
        Layout::Bare => {
            let (_, found) = cases(whole.kind)?;
            let is_it = found.iter().map(|case| &*case.name).eq(["Borrowed", "Owned"]);
            is_it
                .then(|| maker.plainly(whole.kind))?
                .map(|kind| Type::Styled(Style::Bare, Rc::new(kind)))?
        }
        Layout::Duration { seconds, nanos } => {
            let nanos = whole.get(nanos).filter(|it| it.size() == Some(4))?;
            let parts = [
                ("secs", whole.get(seconds)?.offset, Type::Unsigned(8)),
                ("nanos", nanos.offset, Type::Unsigned(4)),
            ];
            Type::Styled(Style::Duration, Rc::new(structure(size, parts)))
        }
        Layout::IoError { pointer, cases } if size == 8 => {
            io_error(whole.word(pointer)?, whole.get(cases)?, maker)?
        }
        _ => collections::make(layout, name, whole, maker)?,
    })
}

fn view(size: usize, offset: usize, kind: Type) -> Type {
    if offset == 0 && kind.size() == size {
        return kind;
    }
    Type::View(Rc::new(View { size, offset, kind, displacement: None }))
}

fn displaced(size: usize, offset: usize, kind: Type, added: u64, word: usize) -> Type {
    Type::View(Rc::new(View { size, offset, kind, displacement: Some((added, word)) }))
}

fn structure<const COUNT: usize>(size: usize, members: [(&str, usize, Type); COUNT]) -> Type {
    let members = members.map(|(name, offset, kind)| Member { name: name.into(), offset, kind });
    Type::Struct { size, members: members.into() }
}

/// Without an item, it is text.
fn sequence(
    size: usize,
    [pointer_at, length_at]: [usize; 2],
    has_end: bool,
    item: Option<Part<'_>>,
    maker: &mut Maker<'_>,
) -> Type {
    let Some(stride) = item.map_or(Some(1), Part::size) else {
        return Type::Unknown(crate::model::Reason::OnlyDeclared);
    };
    let (word, item) = (maker.word, item.map(|item| maker.within(item.kind)));
    let may_be_text = maker.types.language == Language::Go && item == Some(Type::Unsigned(1));
    Type::Sequence(Rc::new(Sequence {
        size,
        word,
        pointer_at,
        length_at,
        has_end,
        stride,
        item,
        may_be_text,
    }))
}

/// Rust's pointer to a slice or to text, whose type's name starts `pointee`.
fn unsized_sequence(
    pointee: &str,
    pointer: Part<'_>,
    item: Option<Part<'_>>,
    maker: &mut Maker<'_>,
) -> Option<Type> {
    let item = match TEXTS.contains(&pointee.split([',', '>']).next()?) {
        true => None,
        false if pointee.starts_with('[') => Some(item?),
        false => return None,
    };
    let pointer = Part { offset: 0, ..pointer };
    let pointer = if pointer.get("data_ptr").is_some() { pointer } else { pointer.unwrapped() };
    Some(sequence(
        pointer.size()?,
        [pointer.word("data_ptr")?, pointer.word("length")?],
        false,
        item,
        maker,
    ))
}

fn empty_case(size: usize, tag: u64, name: &str) -> Case {
    Case { tag: Some(tag), name: name.into(), fields: structure(size, []) }
}

fn case_with(size: usize, tag: u64, value: Part<'_>, maker: &mut Maker<'_>) -> Case {
    let fields = structure(size, [("0", value.offset, maker.within(value.kind))]);
    Case { tag: Some(tag), name: tag.to_string(), fields }
}

fn bare(size: usize, tag: Part<'_>, cases: Vec<Case>) -> Option<Type> {
    let variants =
        Variants { size, tag_at: tag.offset, tag_size: tag.size()?, tag_mask: u64::MAX, cases };
    Some(Type::Styled(Style::Bare, Rc::new(Type::Variants(Rc::new(variants)))))
}

/// Its cases have the names that `Debug` gives them (std/src/io/error/repr_bitpacked.rs).
fn io_error(offset: usize, data: Part<'_>, maker: &mut Maker<'_>) -> Option<Type> {
    const HIGH_HALF: usize = 4;
    let kind = maker.within(data.get("?Simple.0")?.kind);
    let mut behind = |path| {
        let pointer =
            Type::Followed { size: 8, target: Rc::new(maker.within(data.get(path)?.kind)) };
        Some(Type::Styled(Style::Pointee, Rc::new(pointer)))
    };
    let code =
        structure(8, [("code", HIGH_HALF, Type::Signed(4)), ("kind", HIGH_HALF, kind.clone())]);
    let cases = [
        ("Error", behind("?SimpleMessage.0.*")?),
        ("Custom", displaced(8, 0, behind("?Custom.0.*|?Custom.0.~pointer.*")?, u64::MAX, 8)),
        ("Os", Type::Styled(Style::OsError, Rc::new(code))),
        ("Kind", structure(8, [("0", HIGH_HALF, kind)])),
    ];
    let cases = (0..).zip(cases).map(|(tag, (name, fields))| Case {
        tag: Some(tag),
        name: name.into(),
        fields,
    });
    Some(Type::Variants(Rc::new(Variants {
        size: 8,
        tag_at: offset,
        tag_size: 1,
        tag_mask: 3,
        cases: cases.collect(),
    })))
}
