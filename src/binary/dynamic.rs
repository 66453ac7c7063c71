//! What a file asks of the dynamic loader, and offers it. All of it is found without sections.

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, GnuHashTable, HashTable, Sym};
use object::{LittleEndian as LE, pod};
use rustc_hash::FxHashMap;

use super::Elf;
use crate::model::{Abi, FileAddress, little_endian, until_nul};

#[derive(Default)]
pub struct Dynamic<'a> {
    pub interpreter: Option<&'a [u8]>,
    pub needed: Vec<&'a [u8]>,
    pub rpath: Option<&'a [u8]>,
    pub runpath: Option<&'a [u8]>,
    /// It is static, or says that it is no library.
    pub is_standalone: bool,
}

/// A symbol that the file defines for others.
pub(super) struct Export<'a> {
    /// It runs on past its NUL.
    pub name: &'a [u8],
    pub address: FileAddress,
    pub size: u64,
    pub kind: u8,
    pub is_weak: bool,
}

pub(super) fn values(file: &Elf, tag: i64) -> impl Iterator<Item = u64> {
    let word = file.abi.word_size();
    let table = file.segment(elf::PT_DYNAMIC).map_or(&[][..], |segment| segment.data);
    let entries = table
        .chunks_exact(2 * word)
        .map(move |entry| (little_endian(&entry[..word]), little_endian(&entry[word..])));
    let live = entries.take_while(|(tag, _)| *tag != 0);
    live.filter(move |(found, _)| *found == tag as u64).map(|(_, value)| value)
}

/// From the table that an entry points to, to the end of its segment.
pub(super) fn table(file: &Elf, tag: i64) -> Option<&[u8]> {
    file.bytes_at(FileAddress(values(file, tag).next()?))
}

/// The addresses that the loader stores in a 64-bit file's data, by their places. Not every linker
/// also writes them there.
pub(super) fn relative_addends(file: &Elf) -> FxHashMap<u64, u64> {
    const RELATIVE: [u64; 2] = [elf::R_X86_64_RELATIVE as u64, elf::R_AARCH64_RELATIVE as u64];
    let size = values(file, elf::DT_RELASZ).next().unwrap_or(0) as usize;
    let list = table(file, elf::DT_RELA).and_then(|bytes| bytes.get(..size)).unwrap_or_default();
    let words = |entry: &[u8]| [0, 8, 16].map(|at| little_endian(&entry[at..at + 8]));
    let relative = list.chunks_exact(24).map(words).filter(|[_, kind, _]| RELATIVE.contains(kind));
    relative.map(|[place, _, addend]| (place, addend)).collect()
}

impl<'a> Dynamic<'a> {
    pub fn of(file: &'a Elf) -> Self {
        let strings = table(file, elf::DT_STRTAB);
        let texts = |tag| {
            values(file, tag)
                .filter_map(move |offset| Some(until_nul(strings?.get(offset as usize..)?)))
        };
        Self {
            interpreter: file.segment(elf::PT_INTERP).map(|segment| until_nul(segment.data)),
            needed: texts(elf::DT_NEEDED).collect(),
            rpath: texts(elf::DT_RPATH).next(),
            runpath: texts(elf::DT_RUNPATH).next(),
            is_standalone: file.segment(elf::PT_DYNAMIC).is_none()
                || values(file, elf::DT_FLAGS_1).any(|flags| flags & u64::from(elf::DF_1_PIE) != 0),
        }
    }
}

pub(super) fn exports(file: &Elf) -> Vec<Export<'_>> {
    match file.abi {
        Abi::Native => exports_as::<FileHeader64<LE>>(file),
        Abi::Compat => exports_as::<FileHeader32<LE>>(file),
    }
    .unwrap_or_default()
}

fn exports_as<H: FileHeader<Endian = LE>>(file: &Elf) -> Option<Vec<Export<'_>>> {
    // Only a hash table says how many symbols there are.
    let count = match table(file, elf::DT_HASH) {
        Some(hashes) => HashTable::<H>::parse(LE, hashes).ok()?.symbol_table_length(),
        None => GnuHashTable::<H>::parse(LE, table(file, elf::DT_GNU_HASH)?)
            .ok()?
            .symbol_table_length(LE)?,
    };
    let (symbols, _) =
        pod::slice_from_bytes::<H::Sym>(table(file, elf::DT_SYMTAB)?, count as usize).ok()?;
    let strings = table(file, elf::DT_STRTAB)?;
    let export = |symbol: &H::Sym| {
        Some(Export {
            name: strings.get(symbol.st_name(LE) as usize..)?,
            address: FileAddress(symbol.st_value(LE).into()),
            size: symbol.st_size(LE).into(),
            kind: symbol.st_type(),
            is_weak: symbol.is_weak(),
        })
    };
    Some(symbols.iter().filter(|symbol| !symbol.is_undefined(LE)).filter_map(export).collect())
}
