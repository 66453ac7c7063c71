//! Go's strings, slices, interfaces and maps. Its linker describes each map's own types (cmd/link, dwarf.go).

use std::rc::Rc;

use super::collections::Entry;
use super::paths::Part;
use super::sequence;
use crate::binary::Die;
use crate::fetch::{Route, Type, go_type};
use crate::probe::debug::members::is_pointer;
use crate::probe::debug::types::Maker;

const GO_KIND: gimli::DwAt = gimli::DwAt(0x2900);

pub fn recognise(kind: Die<'_>, maker: &mut Maker<'_>) -> Option<Type> {
    let whole = Part { offset: 0, kind };
    if is_pointer(kind) {
        return map(whole.get("*")?, maker);
    }
    let (pointer, item) = match (kind.text(gimli::DW_AT_name)?, kind.number(GO_KIND)) {
        (b"runtime.iface", _) => return Some(maker.interface(true)),
        (b"runtime.eface", _) => return Some(maker.interface(false)),
        (_, Some(go_type::STRING)) => ("str", None),
        (_, Some(go_type::SLICE)) => ("array", Some(whole.get("array")?.kind.kind()?)),
        _ => return None,
    };
    // An item keeps its own name, by which an error is known.
    let item = item.map(|kind| Part { offset: 0, kind });
    Some(sequence(whole.size()?, [whole.word(pointer)?, whole.word("len")?], false, item, maker))
}

fn map(header: Part<'_>, maker: &mut Maker<'_>) -> Option<Type> {
    let offset = |part: Part<'_>, path| part.get(path).map(|found| found.offset);
    let (route, count, entry) = if header.is_named("hash<") {
        let bucket = header.get("buckets.*")?;
        let route = Route::GoBuckets {
            flags: offset(header, "flags")?,
            order: offset(header, "B")?,
            buckets: [header.word("buckets")?, header.word("oldbuckets")?],
            bucket_size: bucket.size()?,
            overflow: bucket.word("overflow")?,
        };
        (route, "count", columns(bucket, ["keys", "values"])?)
    } else if header.is_named("map<") {
        let table = header.get("dirPtr.*.*")?;
        let group = table.get("groups.data.*")?;
        let route = Route::GoGroups {
            directory: header.word("dirPtr")?,
            length: header.word("dirLen")?,
            place: table.word("index")?,
            groups: table.word("groups.data")?,
            last: offset(table, "groups.lengthMask")?,
            group_size: group.size()?,
        };
        let in_slots = || {
            let (slot, stride) = column(group, "slots")?;
            let slot = Part { offset: slot.offset, ..Part::whole(Some(slot.kind))? };
            Some(Entry { key: Some((slot.get("key")?, stride)), item: (slot.get("elem")?, stride) })
        };
        (offset(group, "ctrl")? == 0).then_some((
            route,
            "used",
            in_slots().or_else(|| columns(group, ["keys", "elems"]))?,
        ))?
    } else {
        return None;
    };
    Some(Type::Collection(Rc::new(entry.collection(
        maker.word,
        route,
        [0; 2],
        Some(offset(header, count)?),
        maker,
    ))))
}

/// The first item of one of a bucket's arrays, and its size.
fn column<'a>(bucket: Part<'a>, name: &str) -> Option<(Part<'a>, usize)> {
    let array = bucket.get(name)?;
    let item = Part { offset: array.offset, kind: array.kind.kind()? };
    Some((item, item.size()?))
}

fn columns<'a>(bucket: Part<'a>, [keys, values]: [&str; 2]) -> Option<Entry<'a>> {
    Some(Entry { key: Some(column(bucket, keys)?), item: column(bucket, values)? })
}
