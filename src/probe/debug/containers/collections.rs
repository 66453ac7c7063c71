//! From the layout of a map, a set, a list or a queue to the walk through it.

use std::rc::Rc;

use super::layouts::{Layout, Node};
use super::paths::Part;
use crate::fetch::{Collection, Column, Route, Type, Walk};
use crate::probe::debug::types::Maker;

/// A key, if it is a map, and an item. Each has its place in a node and the distance to the next.
pub struct Entry<'a> {
    pub key: Option<(Part<'a>, usize)>,
    pub item: (Part<'a>, usize),
}

impl<'a> Entry<'a> {
    /// A map's value is a pair with these two members.
    fn new(value: Part<'a>, is_map: bool, [first, second]: [&str; 2]) -> Option<Self> {
        let stride = value.size()?;
        Some(match is_map {
            true => {
                Self { key: Some((value.get(first)?, stride)), item: (value.get(second)?, stride) }
            }
            false => Self { key: None, item: (value, stride) },
        })
    }

    pub fn collection(
        &self,
        size: usize,
        route: Route,
        identity: [usize; 2],
        count_at: Option<usize>,
        maker: &mut Maker<'_>,
    ) -> Collection {
        let column = |(part, stride): (Part<'_>, usize)| Column { offset: part.offset, stride };
        let (keys, items) = (self.key.map(column).unwrap_or_default(), column(self.item));
        Collection {
            size,
            word: maker.word,
            identity,
            key: self.key.map(|(key, _)| maker.within(key.kind)),
            item: maker.within(self.item.0.kind),
            walk: Some(Walk { route, count_at, keys, items }),
        }
    }
}

pub fn make(layout: &Layout, name: &str, whole: Part<'_>, maker: &mut Maker<'_>) -> Option<Type> {
    let is_map = name.split('<').next()?.to_ascii_lowercase().ends_with("map");
    let of_nodes = |node: &Node| {
        let found = whole.get(node.known_to)?.node(node.name, 0)?;
        Some((found, Entry::new(found.get(node.value)?.stored()?, is_map, ["first", "second"])?))
    };
    // The second is where the first item or its block is.
    let (route, first_at, count_at, entry) = match *layout {
        Layout::Chain { first, count, ref node, next, is_circular } => {
            let ((node, entry), first_at) = (of_nodes(node)?, whole.word(first)?);
            let count_at = if let Some(path) = count { Some(whole.word(path)?) } else { None };
            (
                Route::Chain { first_at, next: node.word(next)?, is_circular },
                first_at,
                count_at,
                entry,
            )
        }
        Layout::Tree { first, count, ref node, links } => {
            let ((node, entry), first_at) = (of_nodes(node)?, whole.word(first)?);
            let [left, right, parent] = links.map(|link| node.word(link));
            let route = Route::Tree { first_at, left: left?, right: right?, parent: parent? };
            (route, first_at, Some(whole.word(count)?), entry)
        }
        Layout::BTree { map } => b_tree(whole.get(map)?, is_map)?,
        Layout::Controls { table } => {
            let table = whole.get(table)?;
            let (controls_at, last_at) =
                (table.word("table.ctrl")?, table.word("table.bucket_mask")?);
            let mut entry = Entry::new(table.get("<0>")?, true, ["0", "1"])?;
            if !is_map {
                entry.item = entry.key.take()?;
            }
            (
                Route::Controls { controls_at, last_at },
                controls_at,
                Some(table.word("table.items")?),
                entry,
            )
        }
        Layout::Ring { buffer, capacity, head, count } => {
            let (buffer_at, capacity_at, head_at) =
                (whole.word(buffer)?, whole.word(capacity)?, whole.word(head)?);
            let entry = Entry::new(whole.get("<0>")?, false, [""; 2])?;
            (
                Route::Ring { buffer_at, capacity_at, head_at },
                buffer_at,
                Some(whole.word(count)?),
                entry,
            )
        }
        Layout::Blocks { blocks, start, count } => {
            let (blocks_at, entry) =
                (whole.word(blocks)?, Entry::new(whole.get(blocks)?.get("*.*")?, false, [""; 2])?);
            let stride = entry.item.1;
            let block_size =
                stride * if stride < 256 { 4096_usize.checked_div(stride)? } else { 16 };
            (
                Route::Blocks { blocks_at, start_at: whole.word(start)?, block_size },
                blocks_at,
                Some(whole.word(count)?),
                entry,
            )
        }
        Layout::Cursors { start, end } => {
            let (start, end_at) = (whole.get(start)?, whole.get(end)?.word("_M_cur")?);
            let [item_at, first, last, block_at] =
                ["_M_cur", "_M_first", "_M_last", "_M_node"].map(|it| start.word(it));
            let route = Route::Cursors {
                item_at: item_at?,
                bounds_at: [first?, last?],
                block_at: block_at?,
                end_at,
            };
            (route, item_at?, None, Entry::new(start.get("_M_cur.*")?, false, [""; 2])?)
        }
        _ => return None,
    };
    let identity = [first_at, count_at.unwrap_or(first_at)];
    Some(Type::Collection(Rc::new(entry.collection(
        whole.size()?,
        route,
        identity,
        count_at,
        maker,
    ))))
}

fn b_tree(map: Part<'_>, is_map: bool) -> Option<(Route, usize, Option<usize>, Entry<'_>)> {
    let root = map.get("root.?Some.0:NodeRef<")?;
    let (root_at, leaf) = (root.word("node")?, root.get("node.<0>:LeafNode<")?);
    let column = |array: &str, argument: &str| {
        let item = map.get(argument)?;
        Some((Part { offset: leaf.get(array)?.offset, ..item }, item.size()?))
    };
    let keys = column("keys", "<0>")?;
    let entry = match is_map {
        true => Entry { key: Some(keys), item: column("vals", "<1>")? },
        false => Entry { key: None, item: keys },
    };
    let route = Route::BTree {
        root_at,
        height_at: root.word("height")?,
        parent: leaf.get("parent")?.offset,
        place: leaf.get("parent_idx")?.offset,
        length: leaf.get("len:u16")?.offset,
        children: leaf.size()?,
    };
    Some((route, root_at, Some(map.word("length")?), entry))
}
