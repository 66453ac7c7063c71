//! Which file each executable address of a process belongs to.

use std::cell::{OnceCell, Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::binary::Elf;
use crate::interpreter::{LazyInstance, Loaded};
use crate::model::{
    FileAddress, FileIdentity, FileOffset, Mapping, Place, ProcessAddress, Timestamp,
};
use crate::symbols::{Jitted, Module, ModuleMap};
use crate::unwind::{Code, CodeMap, Rules};

#[derive(Clone, Default)]
pub struct AddressSpace {
    regions: BTreeMap<u64, Region>,
    /// Where the regions of files that hold a runtime start.
    interpreters: OnceCell<Vec<u64>>,
    /// The region of the latest frame, with its start. Most frames are in that of the one before.
    latest: RefCell<Option<(u64, Region)>>,
}

#[derive(Clone)]
struct Region {
    end: u64,
    offset: u64,
    module: Rc<Module>,
    is_jitted: bool,
    instance: LazyInstance,
}

impl Region {
    /// Without its path.
    fn as_mapping(&self, start: u64) -> Mapping<'static> {
        let (size, offset) = (self.end - start, FileOffset(self.offset));
        let (start, identity) = (ProcessAddress(start), FileIdentity::Unknown);
        Mapping { start, size, offset, path: b"", identity }
    }

    fn interpreter(&self, start: u64) -> Option<Loaded<'_>> {
        let (file, binary) = (self.module.runtime()?, self.module.binary()?);
        let load = || Some(file.clone().instance(binary.elf.shift_of(&self.as_mapping(start))?));
        Some(Loaded { instance: self.instance.0.get_or_init(load).as_deref()?, binary, start })
    }
}

/// A process's code at one time.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub space: &'a AddressSpace,
    pub jitted: Option<&'a Jitted>,
    pub time: Timestamp,
    /// Whether a name that the JIT has yet to write is worth waiting for.
    pub awaits_names: bool,
}

impl AddressSpace {
    pub fn map(&mut self, mapping: &Mapping<'_>, module: Rc<Module>) {
        let (start, end) = (mapping.start.0, mapping.start.0.saturating_add(mapping.size));
        let is_jitted = may_hold_jit_code(mapping, &module);
        let offset = if mapping.has_file() || !is_jitted { mapping.offset.0 } else { start };
        if start < end {
            self.insert(
                start,
                Region { end, offset, module, is_jitted, instance: LazyInstance::default() },
            );
        }
    }

    /// Takes from `older` what it has at the addresses where this one has nothing.
    pub fn fill_gaps(&mut self, older: Self) {
        for (start, region) in std::mem::replace(self, older).regions {
            self.insert(start, region);
        }
    }

    /// The kernel reports no unmapping, so a new region replaces whatever it overlaps.
    fn insert(&mut self, start: u64, region: Region) {
        self.interpreters.take();
        self.latest.take();
        let end = region.end;
        let earlier = self.regions.range(..end).rev().take_while(|(_, region)| region.end > start);
        for (old_start, old) in
            earlier.map(|(start, region)| (*start, region.clone())).collect::<Vec<_>>()
        {
            self.regions.remove(&old_start);
            if old.end > end {
                self.regions.insert(
                    end,
                    Region { offset: old.offset.wrapping_add(end - old_start), ..old.clone() },
                );
            }
            if old_start < start {
                self.regions.insert(old_start, Region { end: start, ..old });
            }
        }
        self.regions.insert(start, region);
    }

    pub fn may_have_jit_code(&self) -> bool {
        self.regions.values().any(|region| region.is_jitted)
    }

    /// Whether the code there may have been made at run time.
    #[inline]
    pub fn is_generated(&self, address: u64) -> bool {
        self.region_of_frame(address).is_some_and(|found| found.1.is_jitted)
    }

    pub fn modules(&self) -> impl Iterator<Item = &Rc<Module>> {
        self.regions.values().map(|region| &region.module)
    }

    pub fn interpreters(&self) -> impl Iterator<Item = Loaded<'_>> {
        let loaded = |&start: &u64| self.regions.get(&start)?.interpreter(start);
        let find = || self.regions.keys().copied().filter(|it| loaded(it).is_some()).collect();
        self.interpreters.get_or_init(find).iter().filter_map(loaded)
    }

    /// The file whose code is at `address`, and what is added to that file's addresses.
    pub fn file_at(&self, address: u64) -> Option<(&Elf, u64)> {
        let (&start, region) = self.region(address)?;
        let elf = &region.module.binary()?.elf;
        Some((elf, elf.shift_of(&region.as_mapping(start))?))
    }

    /// The global variable at `address`, and how far into it that is.
    pub fn variable_at(&self, address: u64) -> Option<(Vec<u8>, u64)> {
        // A file's data follow its code.
        let (&start, region) = self.regions.range(..=address).next_back()?;
        let binary = region.module.binary()?;
        let shift = binary.elf.shift_of(&region.as_mapping(start))?;
        let (name, offset) = binary.variable_at(FileAddress(address.wrapping_sub(shift)))?;
        Some((crate::binary::demangle(name).into_owned(), offset))
    }

    pub fn has_code_in(&self, range: std::ops::Range<u64>) -> bool {
        self.regions
            .range(..range.end)
            .next_back()
            .is_some_and(|(_, region)| region.end > range.start)
    }

    #[inline]
    pub fn module_at(&self, address: u64) -> Option<&Rc<Module>> {
        self.region(address).map(|(_, region)| &region.module)
    }

    #[inline]
    fn region_of_frame(&self, address: u64) -> Option<Ref<'_, (u64, Region)>> {
        let has_it = |(start, region): &(u64, Region)| (*start..region.end).contains(&address);
        if !self.latest.borrow().as_ref().is_some_and(has_it) {
            let (start, region) = self.region(address)?;
            self.latest.replace(Some((*start, region.clone())));
        }
        Ref::filter_map(self.latest.borrow(), Option::as_ref).ok()
    }

    fn region(&self, address: u64) -> Option<(&u64, &Region)> {
        self.regions.range(..=address).next_back().filter(|(_, region)| address < region.end)
    }
}

pub fn may_hold_jit_code(mapping: &Mapping<'_>, module: &Module) -> bool {
    mapping.may_be_jitted() && module.binary().is_none()
}

impl View<'_> {
    pub fn function_at(&self, address: u64) -> Option<Arc<Place>> {
        let (module, offset) = self.find(address)?;
        Some(module.function(offset))
    }

    /// The same with the source line, which may be that of code inlined there.
    pub fn line_at(&self, address: u64) -> Option<Arc<Place>> {
        let (module, offset) = self.find(address)?;
        let places = module.places(offset);
        let Place { file, line, .. } = &**places.first()?;
        Some(Arc::new(Place { file: file.clone(), line: *line, ..Place::clone(places.last()?) }))
    }
}

impl ModuleMap for View<'_> {
    #[inline]
    fn find(&self, address: u64) -> Option<(Rc<Module>, FileOffset)> {
        let (start, region) = &*self.space.region_of_frame(address)?;
        let named = if region.is_jitted { self.jitted } else { None };
        named.and_then(|jitted| jitted.find(address, self.time, self.awaits_names)).or_else(|| {
            Some((region.module.clone(), FileOffset(region.offset.wrapping_add(address - start))))
        })
    }
}

impl CodeMap for View<'_> {
    fn code_at(&self, address: u64) -> Option<Rc<Code>> {
        self.find(address).map(|(module, offset)| module.code(offset))
    }

    fn rules_by_stack_pointer(&self, address: u64) -> Option<Rules> {
        self.find(address).and_then(|(module, offset)| module.rules_by_stack_pointer(offset))
    }
}
