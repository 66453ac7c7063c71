//! ELF and DWARF access, and finding debug files.
//!
//! Files come from the target, so any part of one may be damaged. A part that cannot be read is
//! treated as absent. What is read from a [`Binary`] borrows from it, and is freed with it.
//!
//! Depends on `arch`, `model` and `os`.

mod bytes;
mod cache;
mod cfi;
mod code;
mod debug_file;
mod debuginfod;
mod definitions;
mod demangle;
mod die;
mod discarded;
mod dwarf;
mod dynamic;
mod elf;
mod go_table;
mod imports;
mod landing_pads;
mod locality;
mod markers;
#[cfg(test)]
pub mod sample;
mod split;
mod symbols;
mod units;
mod unpacked;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;

pub use bytes::Bytes;
pub use cache::{Build, Cache};
pub use cfi::{LoneCfi, Row};
pub use debuginfod::allow_downloads;
pub use demangle::{demangle, readable_name, without_copy_mark};
pub use die::Die;
pub use dwarf::SourceFrame;
pub use dynamic::Dynamic;
pub use elf::Elf;
pub use go_table::GoTable;
pub use imports::Imports;
pub use markers::{Marker, markers};
pub use symbols::{Symbol, Symbols, split_version};
pub use units::{Choice, DieId, Units};
pub use unpacked::discard_unpacked;

use crate::model::FileAddress;
use crate::os::Root;
use cfi::Cfi;
use dwarf::{Dwarf, Lines};

pub type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

/// A program or library, with the separate files that describe it.
pub struct Binary {
    pub elf: Rc<Elf>,
    /// Where the file's own paths start from.
    root: Root,
    separate: OnceCell<Option<Rc<Elf>>>,
    embedded: OnceCell<Option<Rc<Elf>>>,
    symbols: OnceCell<SymbolTable>,
    cfi: Cfi,
    dwarf: OnceCell<Option<Rc<Dwarf>>>,
    units: OnceCell<Option<Units>>,
    /// By the start of their unit, or under None for all units.
    lines: RefCell<FxHashMap<Option<usize>, Option<Lines>>>,
    /// Below this address, the DWARF of discarded functions overlaps that of real ones.
    discarded_reach: OnceCell<u64>,
}

self_cell::self_cell!(
    struct SymbolTable {
        owner: Vec<Rc<Elf>>,
        #[covariant]
        dependent: Symbols,
    }
);

impl Binary {
    pub fn new(elf: Elf, root: &Root) -> Self {
        let (separate, embedded, symbols, cfi, dwarf, units, lines, discarded_reach) =
            Default::default();
        let (elf, root) = (Rc::new(elf), root.clone());
        Self { elf, root, separate, embedded, symbols, cfi, dwarf, units, lines, discarded_reach }
    }

    fn separate(&self) -> Option<&Rc<Elf>> {
        let find = || {
            if self.elf.has_section(".debug_info") {
                return None;
            }
            debug_file::separate(&self.elf, &self.root).map(Rc::new)
        };
        self.separate.get_or_init(find).as_ref()
    }

    /// The file that holds the DWARF sections, if any does.
    fn debug_elf(&self) -> &Rc<Elf> {
        self.separate().unwrap_or(&self.elf)
    }

    /// Every file that may have a symbol table for this one.
    fn symbol_files(&self) -> impl Iterator<Item = &Rc<Elf>> {
        let embedded =
            self.embedded.get_or_init(|| debug_file::mini_debug_info(&self.elf).map(Rc::new));
        [Some(&self.elf), self.separate(), embedded.as_ref()].into_iter().flatten()
    }

    pub fn symbols(&self) -> &Symbols<'_> {
        let load = || {
            let files = self.symbol_files().cloned().collect();
            SymbolTable::new(files, |files| Symbols::new(files.iter().map(Rc::as_ref)))
        };
        self.symbols.get_or_init(load).borrow_dependent()
    }

    /// Those of the file itself, for which no debug file is sought or downloaded.
    pub fn own_symbols(&self) -> Symbols<'_> {
        Symbols::new([&*self.elf].into_iter())
    }

    /// Unsorted, with their versions and some repeats, which is far quicker than [`Self::symbols`].
    pub fn function_names(&self) -> Vec<&[u8]> {
        self.symbol_files()
            .filter_map(|elf| elf.sections())
            .flat_map(functions_of_both_tables)
            .filter_map(|symbol| symbol.name_bytes().ok())
            .chain(
                symbols::of_stripped_go(&Vec::from_iter(self.symbol_files().map(Rc::as_ref)))
                    .into_iter()
                    .chain(symbols::without_sections(&self.elf))
                    .map(|symbol| symbol.name),
            )
            .collect()
    }

    /// How the function at `address` has laid out its frame there.
    pub fn frame_row(&self, address: FileAddress) -> Option<Row<'_>> {
        self.cfi.eh_frame_row(&self.elf, address).or_else(|| {
            let has_own = self.elf.has_section(".debug_frame");
            self.cfi.debug_frame_row(if has_own { &self.elf } else { self.debug_elf() }, address)
        })
    }

    pub fn data_symbol(&self, name: &str) -> Option<FileAddress> {
        self.data_range(name).map(|range| FileAddress(range.start))
    }

    pub fn data_range(&self, name: &str) -> Option<std::ops::Range<u64>> {
        [&self.elf, self.debug_elf()].into_iter().find_map(|elf| symbols::variable(elf, name))
    }

    /// The name of the variable that holds an address, and how far into it that is.
    pub fn variable_at(&self, address: FileAddress) -> Option<(&[u8], u64)> {
        self.symbol_files().find_map(|elf| symbols::variable_at(elf, address))
    }

    pub fn units(&self) -> Option<&Units> {
        self.units.get_or_init(|| self.dwarf().map(Units::new)).as_ref()
    }

    /// The functions that DWARF has at `address`, innermost first. All but the last were inlined.
    pub fn source_frames(&self, address: FileAddress) -> Vec<SourceFrame> {
        /// No function is larger, so a lookup above this needs no care.
        const LARGEST_FUNCTION: u64 = 4 << 20;
        let reach = || self.dwarf().map_or(0, |dwarf| discarded::reach(dwarf.borrow_dependent()));
        if address.0 < LARGEST_FUNCTION && address.0 < *self.discarded_reach.get_or_init(reach) {
            return self
                .units()
                .map_or_else(Vec::new, |units| discarded::frames_at(units, address.0));
        }
        let Some(dwarf) = self.dwarf() else { return Vec::new() };
        let units = dwarf.locality().units_at(address.0).filter(|units| units.len() == 1);
        let (unit, mut known) = (units.map(|units| units[0]), self.lines.borrow_mut());
        let lines = known.entry(unit).or_insert_with(|| Lines::load(dwarf, unit));
        lines.as_ref().and_then(|lines| lines.frames_at(address)).unwrap_or_default()
    }

    fn dwarf(&self) -> Option<Rc<Dwarf>> {
        let load = || {
            let elf = Some(self.debug_elf()).filter(|elf| elf.has_section(".debug_info"))?;
            let split = split::SplitFiles::new(&self.elf.path, &self.root);
            Dwarf::load(elf.clone(), debug_file::supplementary(elf, &self.root), split).map(Rc::new)
        };
        self.dwarf.get_or_init(load).clone()
    }
}

/// A full table repeats the dynamic one, unless it has been stripped in part. Reading the names
/// costs most, so the repeats are told by their addresses.
fn functions_of_both_tables<'a>(
    file: &'a object::File<'a>,
) -> impl Iterator<Item = object::Symbol<'a, 'a>> {
    let is_function =
        |symbol: &object::Symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined();
    let mut surplus = FxHashMap::<u64, i64>::default();
    surplus.reserve(file.dynamic_symbols().count());
    for (table, step) in [(file.dynamic_symbols(), 1), (file.symbols(), -1)] {
        for symbol in table.filter(is_function).filter(ObjectSymbol::is_global) {
            *surplus.entry(symbol.address()).or_default() += step;
        }
    }
    let is_new = move |symbol: &object::Symbol| surplus.get(&symbol.address()) > Some(&0);
    file.dynamic_symbols().filter(is_new).chain(file.symbols()).filter(is_function)
}
