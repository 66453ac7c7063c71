//! ELF and DWARF access, and finding debug files. Any stage may use it; it depends on `model`.
//!
//! Files come from the target, so any part of one may be damaged. A part that cannot be read is
//! treated as absent. What is read stays in memory until rtrace exits, once per file.

mod cache;
mod cfi;
mod code;
mod debug_file;
mod debuginfod;
mod demangle;
mod dynamic;
mod elf;
mod mapped;
mod markers;
mod symbols;
mod units;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;

pub use cache::{Build, Cache};
pub use cfi::{Cfi, Row};
pub use debuginfod::allow_downloads;
pub use demangle::demangle;
pub use dynamic::Dynamic;
pub use elf::Elf;
pub use markers::{Marker, markers};
pub use symbols::{Symbol, Symbols, split_version};
pub use units::{Die, Units};

use crate::model::FileAddress;

pub type Reader = gimli::EndianSlice<'static, gimli::LittleEndian>;

/// A program or library, with the separate files that describe it.
pub struct Binary {
    pub elf: Elf,
    /// Where the file's own paths start from: `/`, or a container's root.
    root: PathBuf,
    separate: OnceCell<Option<Elf>>,
    symbols: OnceCell<Symbols>,
    cfi: OnceCell<Cfi>,
    units: OnceCell<Option<&'static Units>>,
    dwarf: OnceCell<Option<std::sync::Arc<gimli::Dwarf<Reader>>>>,
}

impl Binary {
    pub fn new(elf: Elf, root: &Path) -> Self {
        Self {
            elf,
            root: root.into(),
            separate: OnceCell::new(),
            symbols: OnceCell::new(),
            cfi: OnceCell::new(),
            units: OnceCell::new(),
            dwarf: OnceCell::new(),
        }
    }

    fn separate(&self) -> Option<&Elf> {
        let find = || {
            (!self.elf.has_section(".debug_info"))
                .then(|| debug_file::separate(&self.elf, &self.root))?
        };
        self.separate.get_or_init(find).as_ref()
    }

    /// The file that holds the DWARF sections, if any does.
    fn debug_elf(&self) -> &Elf {
        self.separate().unwrap_or(&self.elf)
    }

    pub fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| {
            let embedded = debug_file::mini_debug_info(&self.elf);
            Symbols::new(
                [Some(&self.elf), self.separate(), embedded.as_ref()].into_iter().flatten(),
            )
        })
    }

    /// Those of the file itself, for which no debug file is sought or downloaded.
    pub fn own_symbols(&self) -> Symbols {
        Symbols::new([&self.elf].into_iter())
    }

    /// Unsorted, with their versions and some repeats, which is far quicker than [`Self::symbols`].
    pub fn function_names(&self) -> Vec<&'static [u8]> {
        let embedded = debug_file::mini_debug_info(&self.elf);
        let files = [Some(&self.elf), self.separate(), embedded.as_ref()].into_iter().flatten();
        files
            .filter_map(|elf| elf.sections.as_ref())
            .flat_map(functions_of_both_tables)
            .filter_map(|symbol| symbol.name_bytes().ok())
            .collect()
    }

    /// How the function at `address` has laid out its frame there.
    pub fn frame_row(&self, address: FileAddress) -> Option<Row> {
        let holder =
            || if self.elf.has_section(".debug_frame") { &self.elf } else { self.debug_elf() };
        self.cfi.get_or_init(|| Cfi::new(&self.elf)).row(address, || Some(holder()))
    }

    pub fn data_symbol(&self, name: &str) -> Option<FileAddress> {
        [&self.elf, self.debug_elf()].into_iter().find_map(|elf| symbols::variable(elf, name))
    }

    pub fn units(&self) -> Option<&'static Units> {
        *self.units.get_or_init(|| Some(Units::new(self.dwarf()?.clone())))
    }

    pub fn dwarf(&self) -> Option<&std::sync::Arc<gimli::Dwarf<Reader>>> {
        let load = || {
            let elf = Some(self.debug_elf()).filter(|elf| elf.has_section(".debug_info"))?;
            let mut dwarf = load_dwarf(elf)?;
            if let Some(shared) = debug_file::supplementary(elf, &self.root) {
                dwarf.set_sup(load_dwarf(&shared)?);
            }
            Some(dwarf.into())
        };
        self.dwarf.get_or_init(load).as_ref()
    }
}

fn load_dwarf(elf: &Elf) -> Option<gimli::Dwarf<Reader>> {
    use gimli::SectionId::*;
    let section = |id: gimli::SectionId| {
        let wanted = ![DebugMacinfo, DebugMacro, DebugNames, DebugTypes].contains(&id);
        let data = wanted
            .then(|| elf.section(id.name()))
            .flatten()
            .map_or(&[][..], |section| section.data);
        Ok::<_, gimli::Error>(Reader::new(data, gimli::LittleEndian))
    };
    // The largest section takes as long to unpack as all the others, so it gets a thread.
    let _ = std::thread::scope(|scope| {
        let _ = std::thread::Builder::new().spawn_scoped(scope, || section(DebugInfo));
        [DebugAbbrev, DebugLine, DebugLocLists, DebugRngLists, DebugStr].map(section)
    });
    gimli::Dwarf::load(section).ok()
}

/// A full table repeats the dynamic one, unless it has been stripped in part. Reading the names
/// costs most, so the repeats are told by their addresses.
fn functions_of_both_tables<'a>(
    file: &'a object::File<'static>,
) -> impl Iterator<Item = object::Symbol<'static, 'a>> {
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
