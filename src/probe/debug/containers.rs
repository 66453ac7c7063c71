//! The strings and lists of the standard libraries, known by their names and their members.

use super::members::{has_members, is_char, is_pointer, members, peel, size_of};
use super::producer::Language;
use crate::binary::Die;

const GO_KIND: gimli::DwAt = gimli::DwAt(0x2900);
const GO_SLICE: u64 = 23;
const GO_STRING: u64 = 24;
/// How deep a library wraps the members that matter.
const DEEPEST: usize = 8;

pub enum Container<'a> {
    Sequence {
        size: usize,
        pointer_at: usize,
        length_at: usize,
        has_end: bool,
        /// None for text.
        item: Option<Die<'a>>,
    },
    PackedString,
    Interface {
        has_methods: bool,
    },
}

/// The offset and the type of the first member, at any depth, that passes the test.
fn find<'a>(
    kind: Die<'a>,
    depth: usize,
    test: &impl Fn(&str, Die<'a>) -> bool,
) -> Option<(usize, Die<'a>)> {
    members(kind).into_iter().take(DEEPEST).find_map(|member| {
        let (offset, inner) = (member.offset?, peel(member.kind).0?);
        if test(&member.name, inner) {
            return Some((offset, inner));
        }
        let (further, found) = find(
            Some(inner).filter(|inner| has_members(*inner) && depth < DEEPEST)?,
            depth + 1,
            test,
        )?;
        Some((offset + further, found))
    })
}

fn named<'a>(kind: Die<'a>, names: &[&str]) -> Option<(usize, Die<'a>)> {
    find(kind, 0, &|name, _| names.contains(&name))
}

/// One with a pointer of one of the first names, and a length or an end of one of the others.
fn sequence<'a>(
    kind: Die<'a>,
    pointers: &[&str],
    lengths: &[&str],
    is_text: bool,
) -> Option<Container<'a>> {
    let (pointer_at, pointer) = named(kind, pointers).filter(|(_, found)| is_pointer(*found))?;
    let (length_at, length) = named(kind, lengths)?;
    let item = if is_text { None } else { Some(pointer.kind()?) };
    Some(Container::Sequence {
        size: size_of(kind)?,
        pointer_at,
        length_at,
        has_end: is_pointer(length),
        item,
    })
}

pub fn recognise(kind: Die<'_>, language: Language) -> Option<Container<'_>> {
    let name = kind.name()?;
    match language {
        Language::Go => match kind.number(GO_KIND) {
            _ if name == "runtime.iface" || name == "runtime.eface" => {
                Some(Container::Interface { has_methods: name == "runtime.iface" })
            }
            Some(found @ (GO_STRING | GO_SLICE)) => {
                sequence(kind, &["str", "array"], &["len"], found == GO_STRING)
            }
            _ => None,
        },
        Language::Rust => of_rust(kind, &name),
        _ => of_cpp(kind, &name),
    }
}

fn of_rust<'a>(kind: Die<'a>, name: &str) -> Option<Container<'a>> {
    const TEXTS: [&str; 3] = ["str", "std::path::Path", "std::ffi::os_str::OsStr"];
    if let Some(pointee) =
        ["&mut ", "&", "alloc::boxed::Box<"].iter().find_map(|start| name.strip_prefix(start))
    {
        let is_text = TEXTS.contains(&pointee.split([',', '>']).next()?);
        if !is_text && !pointee.starts_with('[') {
            return None;
        }
        return sequence(kind, &["data_ptr"], &["length"], is_text);
    }
    let is_vec = |kind: Die| kind.name().is_some_and(|name| name.starts_with("Vec<"));
    let (start, list) = match name {
        "String" | "PathBuf" | "OsString" => find(kind, 0, &|_, inner| is_vec(inner))
            .filter(|(_, list)| size_of(*list) == size_of(kind))?,
        _ => is_vec(kind).then_some((0, kind))?,
    };
    let own = members(list);
    let [buffer, length] = &own[..] else { return None };
    if !buffer.kind?.name()?.starts_with("RawVec<") || length.name != "len" {
        return None;
    }
    let (pointer_at, _) = find(list, 0, &|_, inner| is_pointer(inner))?;
    let item = list
        .children()
        .into_iter()
        .find(|die| die.tag() == gimli::DW_TAG_template_type_parameter)?
        .kind()?;
    let (size, item) = (size_of(kind)?, is_vec(kind).then_some(item));
    Some(Container::Sequence {
        size,
        pointer_at: start + pointer_at,
        length_at: start + length.offset?,
        has_end: false,
        item,
    })
}

fn of_cpp<'a>(kind: Die<'a>, name: &str) -> Option<Container<'a>> {
    let word = usize::from(kind.unit.encoding().address_size);
    if name.starts_with("basic_string<char,")
        && name.contains("allocator<char>")
        && !name.contains("polymorphic")
    {
        // clang only declares it, since the library has its code. The namespace tells the layout.
        let declared = kind.origins().last()?;
        return match &*declared.ancestors().pop()?.name()? {
            "__cxx11" => Some(Container::Sequence {
                size: 2 * word + 16,
                pointer_at: 0,
                length_at: word,
                has_end: false,
                item: None,
            }),
            "__1" | "__ndk1" => Some(Container::PackedString),
            _ => None,
        };
    }
    match name.split('<').next()? {
        "basic_string_view" => {
            let pointers = ["_M_str", "__data", "__data_"];
            sequence(
                kind,
                &pointers,
                &["_M_len", "__size", "__size_"],
                is_char(named(kind, &pointers)?.1.kind()),
            )
        }
        "vector" if !name.starts_with("vector<bool") => {
            sequence(kind, &["_M_start", "__begin_"], &["_M_finish", "__end_"], false)
        }
        _ => None,
    }
}
