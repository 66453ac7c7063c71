//! Which file each executable address of a process belongs to.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::model::{FileOffset, Mapping, Place, Timestamp};
use crate::symbols::{Jitted, Module};

#[derive(Clone, Default)]
pub struct AddressSpace(BTreeMap<u64, Region>);

#[derive(Clone)]
struct Region {
    end: u64,
    offset: u64,
    module: Rc<Module>,
    is_jitted: bool,
}

/// A process's code at one time.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub space: &'a AddressSpace,
    pub jitted: Option<&'a Jitted>,
    pub time: Timestamp,
}

impl AddressSpace {
    /// The kernel reports no unmapping, so a new mapping replaces whatever it overlaps.
    pub fn map(&mut self, mapping: &Mapping<'_>, module: Rc<Module>, is_jitted: bool) {
        let (start, end) = (mapping.start.0, mapping.start.0.saturating_add(mapping.size));
        if start == end {
            return;
        }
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
        let offset = if mapping.has_file() || !is_jitted { mapping.offset.0 } else { start };
        self.0.insert(start, Region { end, offset, module, is_jitted });
    }

    pub fn modules(&self) -> impl Iterator<Item = &Rc<Module>> {
        self.0.values().map(|region| &region.module)
    }

    pub fn module_at(&self, address: u64) -> Option<&Rc<Module>> {
        self.region(address).map(|(_, region)| &region.module)
    }

    fn region(&self, address: u64) -> Option<(&u64, &Region)> {
        self.0.range(..=address).next_back().filter(|(_, region)| address < region.end)
    }
}

impl View<'_> {
    pub fn function_at(&self, address: u64) -> Option<Rc<Place>> {
        let (module, offset) = self.find(address)?;
        Some(module.function(offset))
    }

    /// The same with the source line, which may be that of code inlined there.
    pub fn line_at(&self, address: u64) -> Option<Rc<Place>> {
        let (module, offset) = self.find(address)?;
        let places = module.places(offset);
        let Place { file, line, .. } = &**places.first()?;
        Some(Rc::new(Place { file: file.clone(), line: *line, ..Place::clone(places.last()?) }))
    }

    pub fn find(&self, address: u64) -> Option<(Rc<Module>, FileOffset)> {
        let (start, region) = self.space.region(address)?;
        let named = self.jitted.filter(|_| region.is_jitted);
        named.and_then(|jitted| jitted.find(address, self.time)).or_else(|| {
            Some((region.module.clone(), FileOffset(region.offset.wrapping_add(address - start))))
        })
    }
}
