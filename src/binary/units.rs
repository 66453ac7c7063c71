//! DWARF's entries, with references followed across units and into dwz's shared file.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, DwAt, DwTag, UnitOffset, UnitRef};
use self_cell::self_cell;

use super::Reader;
use super::dwarf::Dwarf;

/// References can form a cycle in a damaged file.
const MOST_ORIGINS: usize = 16;

/// Naming the type of its offsets lets a unit's lifetime be shortened.
type Unit<'a> = gimli::Unit<Reader<'a>, usize>;

self_cell!(
    struct ParsedUnit {
        owner: Rc<Dwarf>,
        #[covariant]
        dependent: Unit,
    }
);

struct Slot {
    start: usize,
    unit: OnceCell<Option<ParsedUnit>>,
}

pub struct Units {
    dwarf: Rc<Dwarf>,
    /// The file's own, then those of the shared file.
    slots: [Vec<Slot>; 2],
}

#[derive(Clone, Copy)]
pub struct Die<'a> {
    units: &'a Units,
    shared: bool,
    dwarf: &'a gimli::Dwarf<Reader<'a>>,
    pub unit: &'a Unit<'a>,
    pub offset: UnitOffset,
}

/// Tells an entry from every other of its binary, and can be kept where a [`Die`] cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DieId {
    shared: bool,
    /// From the start of `.debug_info`.
    offset: usize,
}

impl Units {
    pub(super) fn new(dwarf: Rc<Dwarf>) -> Self {
        let slots = |shared| {
            let mut headers = dwarf.sections(shared).map(gimli::Dwarf::units);
            std::iter::from_fn(|| headers.as_mut()?.next().ok()?)
                .map(|header| Slot { start: header.offset().0, unit: OnceCell::new() })
                .collect()
        };
        Self { slots: [false, true].map(slots), dwarf }
    }

    /// The top entry of each of the file's own units.
    pub fn roots(&self) -> impl Iterator<Item = Die<'_>> {
        self.slots[0].iter().filter_map(|slot| self.root(false, slot))
    }

    pub fn get(&self, id: DieId) -> Option<Die<'_>> {
        let slots = &self.slots[usize::from(id.shared)];
        let slot = slots[..slots.partition_point(|slot| slot.start <= id.offset)].last()?;
        let root = self.root(id.shared, slot)?;
        Some(root.at(DebugInfoOffset(id.offset).to_unit_offset(&root.unit.header)?))
    }

    fn root<'a>(&'a self, shared: bool, slot: &'a Slot) -> Option<Die<'a>> {
        let parse = || {
            ParsedUnit::try_new(self.dwarf.clone(), |dwarf| {
                let dwarf = dwarf.sections(shared).ok_or(())?;
                let header = dwarf.debug_info.header_from_offset(DebugInfoOffset(slot.start));
                header.and_then(|header| dwarf.unit(header)).map_err(drop)
            })
        };
        let unit = slot.unit.get_or_init(|| parse().ok()).as_ref()?.borrow_dependent();
        let dwarf = self.dwarf.sections(shared)?;
        Some(Die { units: self, shared, dwarf, unit, offset: unit.header.root_offset() })
    }
}

impl<'a> Die<'a> {
    pub fn key(&self) -> DieId {
        DieId { shared: self.shared, offset: self.unit.header.offset().0 + self.offset.0 }
    }

    /// Its unit, with the sections that the unit's strings, addresses and lists are in.
    pub fn unit_ref(&self) -> UnitRef<'a, Reader<'a>> {
        self.unit.unit_ref(self.dwarf)
    }

    /// Another entry of the same unit.
    pub fn at(&self, offset: UnitOffset) -> Self {
        Self { offset, ..*self }
    }

    pub fn root(&self) -> Self {
        self.at(self.unit.header.root_offset())
    }

    pub fn tag(&self) -> DwTag {
        self.unit.entry(self.offset).map_or(gimli::DW_TAG_null, |entry| entry.tag())
    }

    pub fn own(&self, name: DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.unit.entry(self.offset).ok()?.attr_value(name)
    }

    pub fn follow(&self, reference: AttributeValue<Reader<'a>>) -> Option<Self> {
        match reference {
            AttributeValue::UnitRef(offset) => Some(self.at(offset)),
            AttributeValue::DebugInfoRef(offset) => {
                self.units.get(DieId { shared: self.shared, offset: offset.0 })
            }
            AttributeValue::DebugInfoRefSup(offset) => {
                self.units.get(DieId { shared: true, offset: offset.0 })
            }
            _ => None,
        }
    }

    /// The entry itself, then the declarations that it is an instance of.
    pub fn origins(&self) -> impl Iterator<Item = Self> + use<'a> {
        let origin = |die: &Self| {
            die.follow(
                die.own(gimli::DW_AT_abstract_origin)
                    .or_else(|| die.own(gimli::DW_AT_specification))?,
            )
        };
        std::iter::successors(Some(*self), origin).take(MOST_ORIGINS)
    }

    /// An attribute, with the entry among the origins that has it.
    fn find(&self, name: DwAt) -> Option<(Self, AttributeValue<Reader<'a>>)> {
        self.origins().find_map(|die| Some((die, die.own(name)?)))
    }

    pub fn attribute(&self, name: DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.find(name).map(|(_, value)| value)
    }

    pub fn is(&self, flag: DwAt) -> bool {
        self.attribute(flag) == Some(AttributeValue::Flag(true))
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.attribute(name)?.udata_value()
    }

    pub fn text(&self, name: DwAt) -> Option<&'a [u8]> {
        let (holder, value) = self.find(name)?;
        Some(holder.unit_ref().attr_string(value).ok()?.slice())
    }

    pub fn name(&self) -> Option<String> {
        self.text(gimli::DW_AT_name).map(|name| String::from_utf8_lossy(name).into_owned())
    }

    /// None for `void`.
    pub fn kind(&self) -> Option<Self> {
        let (holder, value) = self.find(gimli::DW_AT_type)?;
        holder.follow(value)
    }

    pub fn children(&self) -> Vec<Self> {
        let mut found = Vec::new();
        let Ok(mut tree) = self.unit.entries_tree(Some(self.offset)) else { return found };
        let Ok(mut children) = tree.root().map(|root| root.children()) else { return found };
        while let Ok(Some(child)) = children.next() {
            found.push(self.at(child.entry().offset()));
        }
        found
    }

    /// The code that it covers, in the order given.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let mut ranges = self
            .unit
            .entry(self.offset)
            .ok()
            .and_then(|entry| self.unit_ref().die_ranges(&entry).ok());
        std::iter::from_fn(|| ranges.as_mut()?.next().ok()?)
            .map(|range| range.begin..range.end)
            .collect()
    }

    pub fn covers(&self, address: u64) -> bool {
        self.ranges().iter().any(|range| range.contains(&address))
    }

    /// Where a function, or an inlined copy of one, is entered.
    pub fn entry_address(&self) -> Option<u64> {
        let address = |name| self.unit_ref().attr_address(self.own(name)?).ok()?;
        address(gimli::DW_AT_entry_pc)
            .or_else(|| address(gimli::DW_AT_low_pc))
            .or_else(|| Some(self.ranges().first()?.start))
    }
}
