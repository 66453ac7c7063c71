//! Every function and inlined copy in a file, from one pass over its entries.

use std::ops::Range;

use gimli::{
    DW_AT_abstract_origin, DW_AT_call_line, DW_AT_decl_line, DW_TAG_inlined_subroutine,
    DW_TAG_subprogram,
};
use rustc_hash::FxHashMap;

use crate::binary::{Binary, Die, DieId};
use crate::model::FileAddress;
use crate::probe::{Pattern, ProbeFile};

#[derive(Default)]
pub struct Index {
    /// By start.
    functions: Vec<(Range<u64>, DieId)>,
    /// The copies of each function that was inlined, by its declaration.
    copies: FxHashMap<DieId, Vec<DieId>>,
}

impl Index {
    pub fn new(binary: &Binary) -> Self {
        let mut index = Self::default();
        for root in binary.units().into_iter().flat_map(|units| units.roots()) {
            // A damaged unit keeps what was read before the damage.
            let _ = index.scan(root);
        }
        index.functions.sort_by_key(|(range, _)| range.start);
        index
    }

    fn scan(&mut self, root: Die) -> gimli::Result<()> {
        let mut entries = root.unit.entries_raw(None)?;
        // The depth and the declaration of each function around the current entry.
        let mut around: Vec<(isize, DieId)> = Vec::new();
        while !entries.is_empty() {
            let (die, depth) = (root.at(entries.next_offset()), entries.next_depth());
            let Some(shape) = entries.read_abbreviation()? else { continue };
            let has_code = || {
                shape
                    .attributes()
                    .iter()
                    .any(|found| [gimli::DW_AT_low_pc, gimli::DW_AT_ranges].contains(&found.name()))
            };
            if ![DW_TAG_subprogram, DW_TAG_inlined_subroutine].contains(&shape.tag()) || !has_code()
            {
                entries.skip_attributes(shape.attributes())?;
                continue;
            }
            let (mut origin, mut call_line) = (die, None);
            for &wanted in shape.attributes() {
                let attribute = entries.read_attribute(wanted)?;
                if attribute.name() == DW_AT_abstract_origin {
                    origin = die.follow(attribute.value()).unwrap_or(die);
                } else if attribute.name() == DW_AT_call_line {
                    call_line = attribute.udata_value();
                }
            }
            around.retain(|(outer, _)| *outer < depth);
            // gcc splits a function in two and may inline one half into the other, which is no call.
            let is_own_half = around.last().is_some_and(|(_, outer)| *outer == origin.key())
                && call_line == origin.number(DW_AT_decl_line);
            if shape.tag() == DW_TAG_subprogram {
                self.functions.extend(
                    die.ranges()
                        .into_iter()
                        .filter(|range| range.start > 0)
                        .map(|range| (range, die.key())),
                );
            } else if !is_own_half {
                self.copies.entry(origin.key()).or_default().push(die.key());
            }
            around.push((depth, origin.key()));
        }
        Ok(())
    }

    pub fn function_at(&self, address: FileAddress) -> Option<DieId> {
        let before = &self.functions
            [..self.functions.partition_point(|(range, _)| range.start <= address.0)];
        before.last().filter(|(range, _)| range.contains(&address.0)).map(|(_, function)| *function)
    }
}

/// Each copy's entry, the function's name and the copy.
pub fn inlined_copies(file: &ProbeFile, pattern: &Pattern) -> Vec<(FileAddress, String, DieId)> {
    let mut found = Vec::new();
    for (origin, copies) in &file.index().copies {
        let Some(origin) = file.entry(*origin) else { continue };
        let Some(name) =
            origin.text(gimli::DW_AT_linkage_name).or_else(|| origin.text(gimli::DW_AT_name))
        else {
            continue;
        };
        let Some(name) = pattern.matches(name) else { continue };
        let entered = copies.iter().filter_map(|copy| {
            Some((FileAddress(file.entry(*copy)?.entry_address()?), name.clone(), *copy))
        });
        found.extend(entered.filter(|(address, ..)| {
            file.binary.elf.is_code(*address) && file.index().function_at(*address).is_some()
        }));
    }
    found.sort_by_key(|(address, ..)| *address);
    found
}
