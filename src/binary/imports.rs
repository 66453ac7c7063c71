//! The functions that a file takes from others, as its relocations name them.

use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;
use object::{LittleEndian as LE, pod};
use rustc_hash::FxHashMap;

use super::Elf;
use super::dynamic::{table, values};
use crate::arch;
use crate::model::{Abi, FileAddress, little_endian, until_nul};

pub struct Imports<'a> {
    /// By the slot of the global offset table that gets the function's address.
    pub names: FxHashMap<FileAddress, &'a [u8]>,
    /// Where that table starts.
    pub table: FileAddress,
}

impl<'a> Imports<'a> {
    pub fn of(file: &'a Elf) -> Self {
        let (word, first) = (file.abi.word_size(), |tag| values(file, tag).next().unwrap_or(0));
        let words_for_plt = if first(elf::DT_PLTREL) == elf::DT_REL as u64 { 2 } else { 3 };
        let lists = [
            (elf::DT_JMPREL, elf::DT_PLTRELSZ, words_for_plt),
            (elf::DT_RELA, elf::DT_RELASZ, 3),
            (elf::DT_REL, elf::DT_RELSZ, 2),
        ];
        let relocations = lists.into_iter().flat_map(|(start, size, words)| {
            let list = table(file, start).and_then(|bytes| bytes.get(..first(size) as usize));
            list.unwrap_or_default().chunks_exact(words * word)
        });
        let import = |relocation: &[u8]| {
            let info = little_endian(&relocation[word..2 * word]);
            let (name, kind) = match file.abi {
                Abi::Native => (undefined::<Sym64<LE>>(file, info >> 32), info as u32),
                Abi::Compat => (undefined::<Sym32<LE>>(file, info >> 8), info as u32 & 0xff),
            };
            let slot = FileAddress(little_endian(&relocation[..word]));
            arch::SLOT_RELOCATIONS.contains(&kind).then_some((slot, name?))
        };
        let table = FileAddress(first(elf::DT_PLTGOT));
        Self { names: relocations.filter_map(import).collect(), table }
    }
}

/// The name of a dynamic symbol, if another file is to define it and it may be a function.
fn undefined<S: Sym<Endian = LE>>(file: &Elf, index: u64) -> Option<&[u8]> {
    let start = size_of::<S>().checked_mul(usize::try_from(index).ok()?)?;
    let (symbol, _) = pod::from_bytes::<S>(table(file, elf::DT_SYMTAB)?.get(start..)?).ok()?;
    let name = table(file, elf::DT_STRTAB)?.get(symbol.st_name(LE) as usize..)?;
    let is_data = matches!(symbol.st_type(), elf::STT_OBJECT | elf::STT_TLS);
    (index > 0 && symbol.is_undefined(LE) && !is_data).then(|| until_nul(name))
}
