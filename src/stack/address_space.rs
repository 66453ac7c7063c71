//! Which file each executable address of a process belongs to.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::module::Module;
use crate::model::{FileOffset, Mapping, Place};

#[derive(Clone, Default)]
pub struct AddressSpace(BTreeMap<u64, Region>);

#[derive(Clone)]
struct Region {
    end: u64,
    offset: u64,
    module: Rc<Module>,
}

impl AddressSpace {
    /// The kernel reports no unmapping, so a new mapping replaces whatever it overlaps.
    pub fn map(&mut self, mapping: &Mapping<'_>, module: Rc<Module>) {
        let (start, end) = (mapping.start.0, mapping.start.0.saturating_add(mapping.size));
        let earlier = self.0.range(..end).rev().take_while(|(_, region)| region.end > start);
        for (old_start, old) in
            earlier.map(|(start, region)| (*start, region.clone())).collect::<Vec<_>>()
        {
            self.0.remove(&old_start);
            if old.end > end {
                self.0.insert(
                    end,
                    Region { offset: old.offset.wrapping_add(end - old_start), ..old.clone() },
                );
            }
            if old_start < start {
                self.0.insert(old_start, Region { end: start, ..old });
            }
        }
        self.0.insert(start, Region { end, offset: mapping.offset.0, module });
    }

    pub fn function_at(&self, address: u64) -> Option<Rc<Place>> {
        let (module, offset) = self.find(address)?;
        module.places(offset).last().cloned()
    }

    pub(super) fn find(&self, address: u64) -> Option<(&Module, FileOffset)> {
        let (start, region) =
            self.0.range(..=address).next_back().filter(|(_, region)| address < region.end)?;
        Some((&region.module, FileOffset(region.offset.wrapping_add(address - start))))
    }
}
