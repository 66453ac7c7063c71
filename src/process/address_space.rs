//! Which file each executable address of a process belongs to.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::model::{FileOffset, Mapping, Place, Timestamp};
use crate::symbols::{Jitted, Module, ModuleMap};
use crate::unwind::{Code, CodeMap};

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
    pub fn map(&mut self, mapping: &Mapping<'_>, module: Rc<Module>) {
        let (start, end) = (mapping.start.0, mapping.start.0.saturating_add(mapping.size));
        let is_jitted = may_hold_jit_code(mapping, &module);
        let offset = if mapping.has_file() || !is_jitted { mapping.offset.0 } else { start };
        if start < end {
            self.insert(start, Region { end, offset, module, is_jitted });
        }
    }

    /// Takes from `older` what it has at the addresses where this one has nothing.
    pub fn fill_gaps(&mut self, older: Self) {
        for (start, region) in std::mem::replace(self, older).0 {
            self.insert(start, region);
        }
    }

    /// The kernel reports no unmapping, so a new region replaces whatever it overlaps.
    fn insert(&mut self, start: u64, region: Region) {
        let end = region.end;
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
        self.0.insert(start, region);
    }

    pub fn may_have_jit_code(&self) -> bool {
        self.0.values().any(|region| region.is_jitted)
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

pub fn may_hold_jit_code(mapping: &Mapping<'_>, module: &Module) -> bool {
    mapping.may_be_jitted() && module.binary().is_none()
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
}

impl ModuleMap for View<'_> {
    fn find(&self, address: u64) -> Option<(Rc<Module>, FileOffset)> {
        let (start, region) = self.space.region(address)?;
        let named = self.jitted.filter(|_| region.is_jitted);
        named.and_then(|jitted| jitted.find(address, self.time)).or_else(|| {
            Some((region.module.clone(), FileOffset(region.offset.wrapping_add(address - start))))
        })
    }
}

impl CodeMap for View<'_> {
    fn code_at(&self, address: u64) -> Option<Rc<Code>> {
        self.find(address).map(|(module, offset)| module.code(offset))
    }
}
