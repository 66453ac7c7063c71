//! One of DWARF's entries, with its references followed into whichever unit they lead to.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gimli::{
    Abbreviation, Attribute, AttributeValue, DwAt, DwTag, EntriesRaw, UnitOffset, UnitRef,
};

use super::units::{Parsed, Unit};
use super::{DieId, Reader, Units};

/// References can form a cycle in a damaged file.
const MOST_ORIGINS: usize = 16;

#[derive(Clone, Copy)]
pub struct Die<'a> {
    pub(super) units: &'a Units,
    pub(super) parsed: &'a Parsed<'a>,
    /// That of any entry in its unit.
    pub(super) sibling: DieId,
    pub unit: &'a Unit<'a>,
    pub offset: UnitOffset,
}

impl<'a> Die<'a> {
    pub fn key(&self) -> DieId {
        self.sibling.at(self.offset)
    }

    /// Its unit, with the sections that the unit's strings, addresses and lists are in.
    pub fn unit_ref(&self) -> UnitRef<'a, Reader<'a>> {
        self.unit.unit_ref(&self.parsed.sections)
    }

    /// The unit that has its line table, which a split one leaves in the program.
    pub fn line_unit(&self) -> UnitRef<'a, Reader<'a>> {
        self.parsed
            .skeleton
            .as_ref()
            .map_or(self.unit_ref(), |(sections, unit)| unit.unit_ref(sections))
    }

    /// The path that its unit's line table has under an index.
    pub fn source_file(&self, index: u64) -> Option<PathBuf> {
        let unit = self.line_unit();
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(index)?;
        let parts = [file.directory(header), Some(file.path_name())].into_iter().flatten();
        let parts =
            unit.comp_dir.into_iter().chain(parts.filter_map(|it| unit.attr_string(it).ok()));
        Some(parts.map(|text| OsStr::from_bytes(text.slice())).collect())
    }

    /// The entries that it is inside of, from its unit's on.
    pub fn ancestors(&self) -> Vec<Self> {
        let inner = |outer: &Self| {
            outer.children().into_iter().take_while(|child| child.offset <= self.offset).last()
        };
        std::iter::successors(Some(self.root()), inner)
            .take_while(|outer| outer.offset != self.offset)
            .collect()
    }

    /// For a class that is only declared here, the entry that defines it, if any does.
    pub fn defined(self) -> Self {
        self.own(gimli::DW_AT_declaration)
            .and_then(|_| self.units.definition_of(self))
            .unwrap_or(self)
    }

    /// Another entry of the same unit.
    pub fn at(&self, offset: UnitOffset) -> Self {
        Self { offset, ..*self }
    }

    pub fn root(&self) -> Self {
        self.at(self.unit.header.root_offset())
    }

    /// What says which attributes it has, and a reader at the first. To read all would allocate.
    #[inline]
    fn open(&self) -> Option<(&'a Abbreviation, EntriesRaw<'a, Reader<'a>>)> {
        let mut reader = self.unit.entries_raw(Some(self.offset)).ok()?;
        Some((reader.read_abbreviation().ok()??, reader))
    }

    #[inline]
    pub fn tag(&self) -> DwTag {
        self.open().map_or(gimli::DW_TAG_null, |(layout, _)| layout.tag())
    }

    #[inline]
    pub fn own(&self, name: DwAt) -> Option<AttributeValue<Reader<'a>>> {
        Some(self.first_of(&[name])?.value())
    }

    /// Its own attribute, by the first of these names that it has.
    fn first_of(&self, names: &[DwAt]) -> Option<Attribute<Reader<'a>>> {
        let (layout, mut reader) = self.open()?;
        let place_of = |name: &DwAt| layout.attributes().iter().position(|it| it.name() == *name);
        let place = names.iter().find_map(place_of)?;
        reader.skip_attributes(&layout.attributes()[..place]).ok()?;
        reader.read_attribute(layout.attributes()[place]).ok()
    }

    pub fn follow(&self, reference: AttributeValue<Reader<'a>>) -> Option<Self> {
        match reference {
            AttributeValue::UnitRef(offset) => Some(self.at(offset)),
            AttributeValue::DebugInfoRef(offset) => {
                match offset.to_unit_offset(&self.unit.header) {
                    Some(offset) => Some(self.at(offset)),
                    None if self.parsed.skeleton.is_some() => None,
                    None => self.units.at_offset(self.sibling.is_shared(), offset),
                }
            }
            AttributeValue::DebugInfoRefSup(offset) => self.units.at_offset(true, offset),
            AttributeValue::DebugTypesRef(signature) => {
                self.units.type_with(signature, self.parsed.split_id)
            }
            _ => None,
        }
    }

    /// The entry itself, then the declarations that it is an instance of.
    pub fn origins(&self) -> impl Iterator<Item = Self> + use<'a> {
        std::iter::successors(Some(*self), Self::origin).take(MOST_ORIGINS)
    }

    fn origin(&self) -> Option<Self> {
        self.follow(
            self.first_of(&[gimli::DW_AT_abstract_origin, gimli::DW_AT_specification])?.value(),
        )
    }

    /// An attribute, with the entry among the origins that has it.
    fn find(&self, name: DwAt) -> Option<(Self, AttributeValue<Reader<'a>>)> {
        // `origins` would look each next one up before it is needed.
        let mut die = *self;
        for _ in 0..MOST_ORIGINS {
            let found =
                die.first_of(&[name, gimli::DW_AT_abstract_origin, gimli::DW_AT_specification])?;
            if found.name() == name {
                return Some((die, found.value()));
            }
            die = die.follow(found.value())?;
        }
        None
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
    #[inline]
    pub fn kind(&self) -> Option<Self> {
        let (holder, value) = self.find(gimli::DW_AT_type)?;
        let kind = holder.follow(value)?;
        // A declaration can stand for a type in a unit of its own.
        kind.own(gimli::DW_AT_signature).and_then(|signature| kind.follow(signature)).or(Some(kind))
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
