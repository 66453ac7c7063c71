//! The function symbols of a binary, from all of its tables.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SymbolFlags, elf};

use super::{Elf, GoTable, dynamic};
use crate::model::{FileAddress, until_nul};

#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    /// The version of a dynamic symbol, or nothing.
    pub version: &'a [u8],
    pub address: FileAddress,
    pub size: u64,
    /// Its code only chooses, at load time, the function that callers get.
    pub is_resolver: bool,
    /// Not set for a bare label in assembly code.
    pub is_function: bool,
    pub is_exported: bool,
    /// Whether other object files could call it when it was linked.
    pub is_global: bool,
    is_weak: bool,
}

impl Symbol<'_> {
    /// Whether the compiler split it off another function, which is entered elsewhere.
    pub fn is_part(&self) -> bool {
        self.name.split(|&byte| byte == b'.').skip(1).any(|part| part == b"cold")
            || self.name.windows(6).any(|part| part == b".part.")
    }

    /// Whether it is a copy whose parameters or result the compiler may have changed.
    pub fn is_changed_copy(&self) -> bool {
        const MARKS: [&[u8]; 6] =
            [b"cold", b"part", b"isra", b"constprop", b"specialized", b"argprom"];
        self.name.split(|&byte| byte == b'.').skip(1).any(|part| MARKS.contains(&part))
    }

    pub fn contains(&self, address: FileAddress) -> bool {
        address.0.wrapping_sub(self.address.0) < self.size
    }
}

/// By address, and among aliases the most public name first.
pub struct Symbols<'a>(Vec<Symbol<'a>>);

impl<'a> Symbols<'a> {
    pub(super) fn new(files: impl Iterator<Item = &'a Elf>) -> Self {
        let mut symbols = Vec::new();
        let files: Vec<_> = files.collect();
        symbols.extend(of_stripped_go(&files));
        symbols.extend(files.first().into_iter().flat_map(|elf| without_sections(elf)));
        for file in files.iter().filter_map(|elf| elf.sections()) {
            let versions = versions(file);
            let dynamic = file.dynamic_symbols().filter_map(|symbol| {
                let version = versions.get(symbol.index().0).copied().unwrap_or_default();
                Some(Symbol { version, is_exported: true, ..code_symbol(file, &symbol)?.0 })
            });
            symbols.extend(dynamic);
            symbols.extend(full_table(file));
        }
        symbols.sort_by_key(|symbol| {
            let underscores = symbol.name.iter().take_while(|&&byte| byte == b'_').count();
            let hidden = symbol.version == b"GLIBC_PRIVATE";
            (
                symbol.address,
                !symbol.is_function,
                underscores,
                !symbol.is_exported,
                hidden,
                symbol.name.len(),
                symbol.is_weak,
                symbol.name,
            )
        });
        Self(symbols)
    }

    pub fn all(&self) -> &[Symbol<'a>] {
        &self.0
    }

    #[inline]
    pub fn at(&self, address: FileAddress) -> &[Symbol<'a>] {
        let from = &self.0[self.0.partition_point(|symbol| symbol.address < address)..];
        &from[..from.partition_point(|symbol| symbol.address == address)]
    }

    #[inline]
    pub fn containing(&self, address: FileAddress) -> Option<&Symbol<'a>> {
        // A function may have labels or smaller functions inside it.
        const NESTED: usize = 64;
        let before = &self.0[..self.0.partition_point(|symbol| symbol.address <= address)];
        let holders = || before.iter().rev().take(NESTED).filter(|symbol| symbol.contains(address));
        let nearest = holders().find(|symbol| symbol.is_function).or_else(|| holders().next())?;
        // Its aliases are just before it, and the first of them is the best.
        let around = before.iter().rev().take(NESTED);
        let aliases = around.take_while(|symbol| symbol.address >= nearest.address);
        aliases
            .filter(|symbol| symbol.address == nearest.address && symbol.contains(address))
            .last()
    }
}

/// Nothing where any of a binary's files has a full table.
pub(super) fn of_stripped_go<'a>(files: &[&'a Elf]) -> Vec<Symbol<'a>> {
    let is_stripped = !files.iter().any(|elf| elf.has_section(".symtab"));
    let table = if is_stripped { files.first().and_then(|elf| GoTable::of(elf)) } else { None };
    let symbol = |found: super::go_table::GoFunction<'a>| Symbol {
        name: found.name,
        version: b"",
        address: found.address,
        size: found.size,
        is_resolver: false,
        is_function: true,
        is_exported: false,
        is_global: false,
        is_weak: false,
    };
    table.iter().flat_map(GoTable::functions).map(symbol).collect()
}

/// The exported functions of a file whose section headers have been removed or damaged.
pub(super) fn without_sections(file: &Elf) -> Vec<Symbol<'_>> {
    if file.sections().is_some_and(|found| found.dynamic_symbol_table().is_some()) {
        return Vec::new();
    }
    let functions = dynamic::exports(file).into_iter().filter(|export| {
        [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&export.kind) && file.is_code(export.address)
    });
    let symbols = functions.map(|export| Symbol {
        name: until_nul(export.name),
        version: b"",
        address: export.address,
        size: export.size,
        is_resolver: export.kind == elf::STT_GNU_IFUNC,
        is_function: true,
        is_exported: true,
        is_global: true,
        is_weak: export.is_weak,
    });
    symbols.collect()
}

impl Elf {
    /// The addresses of something that it exports, or that a static program defines.
    pub fn global(&self, name: &str) -> Option<Range<u64>> {
        let exports = dynamic::exports(self);
        let (start, size) = if exports.is_empty() {
            let symbol =
                self.sections()?.symbol_by_name(name).filter(ObjectSymbol::is_definition)?;
            (symbol.address(), symbol.size())
        } else {
            let is_it = |rest: &[u8]| rest.first() == Some(&0);
            let mut exports = exports.iter();
            let export =
                exports.find(|it| it.name.strip_prefix(name.as_bytes()).is_some_and(is_it))?;
            (export.address.0, export.size)
        };
        Some(start..start.saturating_add(size))
    }

    /// All that it exports whose names start with `prefix`.
    pub fn globals(&self, prefix: &str) -> impl Iterator<Item = (&str, FileAddress)> {
        let exports = dynamic::exports(self).into_iter();
        let wanted = exports.filter(|export| export.name.starts_with(prefix.as_bytes()));
        wanted.filter_map(|it| Some((str::from_utf8(until_nul(it.name)).ok()?, it.address)))
    }
}

/// Only in a full table does the next symbol tell where one without a size ends.
fn full_table<'a>(file: &object::File<'a>) -> Vec<Symbol<'a>> {
    let mut found: Vec<_> =
        file.symbols().filter_map(|symbol| code_symbol(file, &symbol)).collect();
    found.sort_by_key(|(symbol, _)| symbol.address);
    let sized = |&(symbol, section_end): &(Symbol<'a>, u64)| {
        if symbol.size > 0 {
            return symbol;
        }
        let next = found.get(found.partition_point(|(other, _)| other.address <= symbol.address));
        let end = next.map_or(section_end, |(next, _)| next.address.0.min(section_end));
        Symbol { size: end.saturating_sub(symbol.address.0), ..symbol }
    };
    found.iter().map(sized).collect()
}

/// The symbol, and the end of its section.
fn code_symbol<'a>(
    file: &object::File<'a>,
    symbol: &object::Symbol<'a, '_>,
) -> Option<(Symbol<'a>, u64)> {
    let SymbolFlags::Elf { st_info, .. } = symbol.flags() else { return None };
    let kind = st_info & 0xf;
    if ![elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_NOTYPE].contains(&kind) {
        return None;
    }
    let section = file.section_by_index(symbol.section_index()?).ok()?;
    let executable = matches!(section.flags(), object::SectionFlags::Elf { sh_flags } if sh_flags & u64::from(elf::SHF_EXECINSTR) != 0);
    let name = symbol.name_bytes().ok().filter(|name| !name.is_empty() && executable)?;
    let (name, version) = split_version(name);
    let found = Symbol {
        name,
        version,
        address: FileAddress(symbol.address()),
        size: symbol.size(),
        is_resolver: kind == elf::STT_GNU_IFUNC,
        is_function: kind != elf::STT_NOTYPE,
        is_exported: false,
        is_global: symbol.is_global(),
        is_weak: symbol.is_weak(),
    };
    Some((found, section.address().saturating_add(section.size())))
}

/// The two parts of `NAME@VERSION` or `NAME@@VERSION`. A plain name has an empty version.
pub fn split_version(symbol: &[u8]) -> (&[u8], &[u8]) {
    let (name, rest) =
        symbol.split_at(symbol.iter().position(|&byte| byte == b'@').unwrap_or(symbol.len()));
    (name, &rest[rest.iter().take_while(|&&byte| byte == b'@').count()..])
}

/// The version of each dynamic symbol, by index.
fn versions<'a>(file: &object::File<'a>) -> Vec<&'a [u8]> {
    fn of<'a, H: object::read::elf::FileHeader>(
        file: &object::read::elf::ElfFile<'a, H>,
    ) -> Option<Vec<&'a [u8]>> {
        let table = file.elf_section_table().versions(file.endian(), file.data()).ok()??;
        let name = |index| {
            let version =
                table.version(table.version_index(file.endian(), object::SymbolIndex(index)));
            version.ok().flatten().map_or(&[][..], |version| version.name())
        };
        Some((0..file.elf_dynamic_symbol_table().len()).map(name).collect())
    }
    match file {
        object::File::Elf32(file) => of(file),
        object::File::Elf64(file) => of(file),
        _ => None,
    }
    .unwrap_or_default()
}

/// None unless exactly one variable has the name.
pub(super) fn variable(elf: &Elf, name: &str) -> Option<Range<u64>> {
    let file = elf.sections()?;
    let named = file
        .symbols()
        .chain(file.dynamic_symbols())
        .filter(|symbol| symbol.is_definition() && symbol.name() == Ok(name));
    let sizes: std::collections::BTreeMap<_, _> =
        named.map(|symbol| (symbol.address(), symbol.size())).collect();
    let (&start, &size) = sizes.first_key_value()?;
    (sizes.len() == 1).then_some(start..start.saturating_add(size))
}

pub(super) fn variable_at(elf: &Elf, address: FileAddress) -> Option<(&[u8], u64)> {
    let file = elf.sections()?;
    file.symbols().chain(file.dynamic_symbols()).find_map(|symbol| {
        let offset = address.0.wrapping_sub(symbol.address());
        let holds_it = symbol.kind() == object::SymbolKind::Data && offset < symbol.size();
        holds_it.then_some((split_version(symbol.name_bytes().ok()?).0, offset))
    })
}
