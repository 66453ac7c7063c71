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
    /// The same for the file's own functions, which another file may replace.
    pub own: FxHashMap<FileAddress, FileAddress>,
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
        let table = FileAddress(first(elf::DT_PLTGOT));
        let mut found = Self { names: FxHashMap::default(), own: FxHashMap::default(), table };
        for relocation in relocations {
            let slot = FileAddress(little_endian(&relocation[..word]));
            let info = little_endian(&relocation[word..2 * word]);
            match file.abi {
                Abi::Native => found.add::<Sym64<LE>>(file, slot, info >> 32, info as u32),
                Abi::Compat => found.add::<Sym32<LE>>(file, slot, info >> 8, info as u32 & 0xff),
            };
        }
        found
    }

    /// `index` is that of the relocation's dynamic symbol.
    fn add<S: Sym<Endian = LE>>(
        &mut self,
        file: &'a Elf,
        slot: FileAddress,
        index: u64,
        kind: u32,
    ) -> Option<()> {
        if index == 0 || !arch::SLOT_RELOCATIONS.contains(&kind) {
            return None;
        }
        let start = size_of::<S>().checked_mul(usize::try_from(index).ok()?)?;
        let (symbol, _) = pod::from_bytes::<S>(table(file, elf::DT_SYMTAB)?.get(start..)?).ok()?;
        let name = table(file, elf::DT_STRTAB)?.get(symbol.st_name(LE) as usize..)?;
        match (symbol.is_undefined(LE), symbol.st_type()) {
            (true, elf::STT_OBJECT | elf::STT_TLS) => {}
            (true, _) => _ = self.names.insert(slot, until_nul(name)),
            (false, elf::STT_FUNC) => {
                _ = self.own.insert(slot, FileAddress(symbol.st_value(LE).into()))
            }
            (false, _) => {}
        }
        Some(())
    }
}
