//! Every function and inlined copy in a file or in some of its units, from one pass over them.

use std::cell::OnceCell;
use std::ops::Range;

use elsa::FrozenMap;
use gimli::{
    AttributeValue, DW_AT_abstract_origin, DW_AT_linkage_name, DW_AT_name,
    DW_TAG_inlined_subroutine, DW_TAG_subprogram, UnitOffset, UnitRef,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::binary::{Binary, Choice, DieId, Reader, Units};
use crate::model::FileAddress;
use crate::probe::{Pattern, ProbeFile};

type Name = Box<[u8]>;

/// The entry that a copy is an instance of, wherever that is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum AbstractEntry {
    Local(UnitOffset),
    Foreign { is_shared: bool, offset: usize },
}

#[derive(Default)]
pub struct Index {
    /// By start.
    functions: Vec<(Range<u64>, DieId)>,
    /// The copies of each function that was inlined, by its mangled name.
    copies: FxHashMap<Name, Vec<DieId>>,
    /// Those whose name is in another unit, one list for each function.
    unnamed: Vec<Vec<DieId>>,
    /// The copies that are directly inside their own function.
    in_themselves: FxHashSet<DieId>,
    /// The C functions that were defined and have no code of their own, as after being folded.
    displaced: FxHashMap<Name, DieId>,
}

/// Those of one file. Each has only the units that a question needs, where those can be told.
#[derive(Default)]
pub struct Indexes {
    whole: OnceCell<Index>,
    parts: FrozenMap<Choice, Box<Index>>,
}

impl Indexes {
    pub fn of(&self, binary: &Binary, choose: impl FnOnce(&Units) -> Option<Choice>) -> &Index {
        let (Some(units), None) = (binary.units(), self.whole.get()) else {
            return self.whole.get_or_init(Index::default);
        };
        let Some(choice) = choose(units) else {
            return self.whole.get_or_init(|| Index::new(units, None));
        };
        self.parts.get(&choice).unwrap_or_else(|| {
            let index = Index::new(units, Some(&choice));
            self.parts.insert(choice, Box::new(index))
        })
    }
}

impl Index {
    fn new(units: &Units, choice: Option<&Choice>) -> Self {
        let mut index = Self::default();
        for share in units.visit(choice, Share::add_unit) {
            index.functions.extend(share.index.functions);
            index.in_themselves.extend(share.index.in_themselves);
            index.displaced.extend(share.index.displaced);
            let resolve = |copies: Vec<DieId>| {
                let first = units.get(copies[0])?;
                Some((
                    first.text(DW_AT_linkage_name).or_else(|| first.text(DW_AT_name))?.into(),
                    copies,
                ))
            };
            let unnamed = share.index.unnamed.into_iter().chain(share.foreign.into_values());
            for (name, mut copies) in
                share.index.copies.into_iter().chain(unnamed.filter_map(resolve))
            {
                index.copies.entry(name).or_default().append(&mut copies);
            }
        }
        index.functions.sort_by_key(|(range, id)| (range.start, *id));
        index
    }

    pub fn function_at(&self, address: FileAddress) -> Option<DieId> {
        let before = &self.functions
            [..self.functions.partition_point(|(range, _)| range.start <= address.0)];
        before.last().filter(|(range, _)| range.contains(&address.0)).map(|(_, function)| *function)
    }

    /// Some linkers leave the entries of folded functions at the one that they kept.
    pub fn functions_from(&self, start: FileAddress) -> impl Iterator<Item = DieId> {
        let from =
            &self.functions[self.functions.partition_point(|(range, _)| range.start < start.0)..];
        from.iter()
            .take_while(move |(range, _)| range.start == start.0)
            .map(|(_, function)| *function)
    }

    pub fn displaced(&self, name: &[u8]) -> Option<DieId> {
        self.displaced.get(name).copied()
    }
}

/// What one thread has found.
#[derive(Default)]
struct Share {
    index: Index,
    foreign: FxHashMap<AbstractEntry, Vec<DieId>>,
}

impl Share {
    fn add_unit(&mut self, unit: UnitRef<'_, Reader<'_>>, root: DieId) {
        let mut copies = FxHashMap::default();
        // A damaged unit keeps what was read before the damage.
        let _ = self.scan(unit, root, &mut copies);
        for (origin, mut copies) in copies {
            let AbstractEntry::Local(offset) = origin else {
                self.foreign.entry(origin).or_default().append(&mut copies);
                continue;
            };
            match name_within(unit, offset) {
                Some(name) => match self.index.copies.get_mut(name) {
                    Some(known) => known.append(&mut copies),
                    None => drop(self.index.copies.insert(name.into(), copies)),
                },
                None => self.index.unnamed.push(copies),
            }
        }
    }

    fn scan(
        &mut self,
        unit: UnitRef<'_, Reader<'_>>,
        root: DieId,
        copies: &mut FxHashMap<AbstractEntry, Vec<DieId>>,
    ) -> gimli::Result<()> {
        let (mut entries, mut entry) =
            (unit.entries_raw(None)?, gimli::DebuggingInformationEntry::null());
        // The depth and the declaration of each function around the current entry. None for one
        // that the linker discarded, whose addresses count from zero through real code.
        let mut around: Vec<(isize, Option<AbstractEntry>)> = Vec::new();
        while !entries.is_empty() {
            let (mut start, depth) = (entries.clone(), entries.next_depth());
            let Some(shape) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(shape.attributes())?;
            if shape.tag() != DW_TAG_subprogram && shape.tag() != DW_TAG_inlined_subroutine {
                continue;
            }
            let has = |names: &[gimli::DwAt]| {
                shape.attributes().iter().any(|found| names.contains(&found.name()))
            };
            let is_plain = || {
                has(&[DW_AT_name])
                    && !has(&[DW_AT_linkage_name, gimli::DW_AT_declaration, gimli::DW_AT_inline])
            };
            if !has(&[gimli::DW_AT_low_pc, gimli::DW_AT_ranges]) && !is_plain() {
                continue;
            }
            start.read_entry(&mut entry)?;
            let id = root.at(entry.offset());
            let origin = match entry.attr_value(DW_AT_abstract_origin) {
                Some(AttributeValue::UnitRef(offset)) => AbstractEntry::Local(offset),
                Some(AttributeValue::DebugInfoRef(offset)) => {
                    AbstractEntry::Foreign { is_shared: false, offset: offset.0 }
                }
                Some(AttributeValue::DebugInfoRefSup(offset)) => {
                    AbstractEntry::Foreign { is_shared: true, offset: offset.0 }
                }
                _ => AbstractEntry::Local(entry.offset()),
            };
            while around.pop_if(|(outer, _)| *outer >= depth).is_some() {}
            let is_real = if shape.tag() == DW_TAG_subprogram {
                let (mut ranges, count) = (unit.die_ranges(&entry)?, self.index.functions.len());
                while let Some(range) = ranges.next()? {
                    self.index
                        .functions
                        .extend((range.begin > 1).then_some((range.begin..range.end, id)));
                }
                let is_real = self.index.functions.len() > count;
                let name =
                    (!is_real && is_plain()).then(|| name_within(unit, entry.offset())).flatten();
                self.index.displaced.extend(name.map(|name| (name.into(), id)));
                is_real
            } else if let Some((_, Some(outer))) = around.last() {
                self.index.in_themselves.extend((*outer == origin).then_some(id));
                copies.entry(origin).or_default().push(id);
                true
            } else {
                false
            };
            around.push((depth, is_real.then_some(origin)));
        }
        Ok(())
    }
}

/// A function's mangled name, or else its plain one. None if another unit has to be asked.
fn name_within<'a>(unit: UnitRef<'_, Reader<'a>>, mut offset: UnitOffset) -> Option<&'a [u8]> {
    const MOST_ORIGINS: usize = 8;
    let mut plain = None;
    for _ in 0..MOST_ORIGINS {
        let entry = unit.entry(offset).ok()?;
        plain = plain.or(entry.attr_value(DW_AT_name));
        let origin = entry
            .attr_value(DW_AT_abstract_origin)
            .or_else(|| entry.attr_value(gimli::DW_AT_specification));
        match (entry.attr_value(DW_AT_linkage_name), origin) {
            (None, Some(AttributeValue::UnitRef(next))) => offset = next,
            (None, Some(_)) => return None,
            (mangled, _) => return Some(unit.attr_string(mangled.or(plain)?).ok()?.slice()),
        }
    }
    None
}

/// Each copy's entry, the function's name and the copy. It stops once there are more than `most`.
pub fn inlined_copies(
    file: &ProbeFile,
    pattern: &Pattern,
    most: usize,
) -> Vec<(FileAddress, String, DieId)> {
    let index = file.index_for(pattern);
    let entered = |id: DieId| {
        let copy = file.entry(id)?;
        // gcc splits a function in two and may inline one half into the other, which is no call.
        let is_own_half = index.in_themselves.contains(&id)
            && copy.number(gimli::DW_AT_call_line) == copy.number(gimli::DW_AT_decl_line);
        let address = FileAddress(copy.entry_address()?);
        (!is_own_half && file.binary.elf.is_code(address) && index.function_at(address).is_some())
            .then_some(address)
    };
    let matching =
        index.copies.iter().filter_map(|(name, copies)| Some((pattern.matches(name)?, copies)));
    let all = matching.flat_map(|(name, copies)| {
        copies.iter().filter_map(move |&id| Some((entered(id)?, name.clone(), id)))
    });
    let mut found: Vec<_> = all.take(most + 1).collect();
    found.sort_by_key(|(address, _, id)| (*address, *id));
    found
}
