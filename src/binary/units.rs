//! DWARF's entries, with references followed across units and into dwz's shared file.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use gimli::{AttributeValue, DwAt, DwTag, Dwarf, UnitOffset, UnitRef};

use super::Reader;

/// References can form a cycle in a damaged file.
const MOST_ORIGINS: usize = 16;

struct Slot {
    header: gimli::UnitHeader<Reader>,
    unit: OnceCell<Option<gimli::Unit<Reader>>>,
}

pub struct Units {
    dwarf: Arc<Dwarf<Reader>>,
    /// The file's own, then those of the shared file.
    slots: [Vec<Slot>; 2],
}

#[derive(Clone, Copy)]
pub struct Die {
    units: &'static Units,
    shared: bool,
    pub unit: UnitRef<'static, Reader>,
    pub offset: UnitOffset,
}

impl Units {
    pub(super) fn new(dwarf: Arc<Dwarf<Reader>>) -> &'static Self {
        let slots = |dwarf: Option<&Dwarf<Reader>>| {
            let mut headers = dwarf.map(Dwarf::units);
            std::iter::from_fn(|| headers.as_mut()?.next().ok()?)
                .map(|header| Slot { header, unit: OnceCell::new() })
                .collect()
        };
        Box::leak(Box::new(Self { slots: [slots(Some(&dwarf)), slots(dwarf.sup())], dwarf }))
    }

    /// The top entry of each of the file's own units.
    pub fn roots(&'static self) -> impl Iterator<Item = Die> {
        self.slots[0].iter().filter_map(|slot| self.entry(false, slot, slot.header.root_offset()))
    }

    fn entry(&'static self, shared: bool, slot: &'static Slot, offset: UnitOffset) -> Option<Die> {
        let dwarf = if shared { self.dwarf.sup()? } else { &self.dwarf };
        let unit = slot.unit.get_or_init(|| dwarf.unit(slot.header).ok()).as_ref()?;
        Some(Die { units: self, shared, unit: unit.unit_ref(dwarf), offset })
    }

    fn at(&'static self, shared: bool, offset: gimli::DebugInfoOffset) -> Option<Die> {
        let slots = &self.slots[usize::from(shared)];
        let slot =
            slots[..slots.partition_point(|slot| slot.header.offset().0 <= offset.0)].last()?;
        self.entry(shared, slot, offset.to_unit_offset(&slot.header)?)
    }
}

impl Die {
    /// Tells it from every other entry.
    pub fn key(&self) -> (bool, usize) {
        (self.shared, self.unit.header.offset().0 + self.offset.0)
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

    pub fn own(&self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.unit.entry(self.offset).ok()?.attr_value(name)
    }

    pub fn follow(&self, reference: AttributeValue<Reader>) -> Option<Self> {
        match reference {
            AttributeValue::UnitRef(offset) => Some(self.at(offset)),
            AttributeValue::DebugInfoRef(offset) => self.units.at(self.shared, offset),
            AttributeValue::DebugInfoRefSup(offset) => self.units.at(true, offset),
            _ => None,
        }
    }

    /// The entry itself, then the declarations that it is an instance of.
    pub fn origins(&self) -> impl Iterator<Item = Self> + use<> {
        let origin = |die: &Self| {
            die.follow(
                die.own(gimli::DW_AT_abstract_origin)
                    .or_else(|| die.own(gimli::DW_AT_specification))?,
            )
        };
        std::iter::successors(Some(*self), origin).take(MOST_ORIGINS)
    }

    /// An attribute, with the entry among the origins that has it.
    fn find(&self, name: DwAt) -> Option<(Self, AttributeValue<Reader>)> {
        self.origins().find_map(|die| Some((die, die.own(name)?)))
    }

    pub fn attribute(&self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.find(name).map(|(_, value)| value)
    }

    pub fn is(&self, flag: DwAt) -> bool {
        self.attribute(flag) == Some(AttributeValue::Flag(true))
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.attribute(name)?.udata_value()
    }

    pub fn text(&self, name: DwAt) -> Option<&'static [u8]> {
        let (holder, value) = self.find(name)?;
        Some(holder.unit.attr_string(value).ok()?.slice())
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
        let mut ranges =
            self.unit.entry(self.offset).ok().and_then(|entry| self.unit.die_ranges(&entry).ok());
        std::iter::from_fn(|| ranges.as_mut()?.next().ok()?)
            .map(|range| range.begin..range.end)
            .collect()
    }

    pub fn covers(&self, address: u64) -> bool {
        self.ranges().iter().any(|range| range.contains(&address))
    }

    /// Where a function, or an inlined copy of one, is entered.
    pub fn entry_address(&self) -> Option<u64> {
        let address = |name| self.unit.attr_address(self.own(name)?).ok()?;
        address(gimli::DW_AT_entry_pc)
            .or_else(|| address(gimli::DW_AT_low_pc))
            .or_else(|| Some(self.ranges().first()?.start))
    }
}
