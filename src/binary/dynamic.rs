//! What a file asks of the dynamic loader.

use object::elf;

use super::Elf;
use crate::model::{FileAddress, little_endian, until_nul};

#[derive(Default)]
pub struct Dynamic<'a> {
    pub interpreter: Option<&'a [u8]>,
    pub needed: Vec<&'a [u8]>,
    pub rpath: Option<&'a [u8]>,
    pub runpath: Option<&'a [u8]>,
}

impl<'a> Dynamic<'a> {
    pub fn of(file: &'a Elf) -> Self {
        let word = file.abi.word_size();
        let table = file.segment(elf::PT_DYNAMIC).map_or(&[][..], |segment| segment.data);
        let entries = table
            .chunks_exact(2 * word)
            .map(|entry| (little_endian(&entry[..word]), little_endian(&entry[word..])));
        let values = |tag: i64| {
            let live = entries.clone().take_while(|(tag, _)| *tag != 0);
            live.filter(move |(found, _)| *found == tag as u64).map(|(_, value)| value)
        };
        let strings =
            values(elf::DT_STRTAB).next().and_then(|address| file.bytes_at(FileAddress(address)));
        let texts = |tag| {
            values(tag).filter_map(move |offset| Some(until_nul(strings?.get(offset as usize..)?)))
        };
        Self {
            interpreter: file.segment(elf::PT_INTERP).map(|segment| until_nul(segment.data)),
            needed: texts(elf::DT_NEEDED).collect(),
            rpath: texts(elf::DT_RPATH).next(),
            runpath: texts(elf::DT_RUNPATH).next(),
        }
    }
}
