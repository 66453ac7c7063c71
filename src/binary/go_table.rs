//! The table of functions that every Go program keeps for its own use (runtime/symtab.go).
//!
//! This is its form since Go 1.18. It outlasts `-s -w`, which drops the symbols and the unwind data.

use gimli::write::{
    Address, CallFrameInstruction as Rule, CommonInformationEntry, DebugFrame, EndianVec,
    FrameDescriptionEntry, FrameTable,
};
use gimli::{LittleEndian, Reader as _, Register};

use super::{Elf, Reader};
use crate::arch;
use crate::model::{FileAddress, little_endian, until_nul};

const MAGICS: [u64; 2] = [0xffff_fff0, 0xffff_fff1];

pub struct GoTable<'a> {
    count: usize,
    text: u64,
    /// Every instruction's size is a multiple of this.
    quantum: u64,
    names: &'a [u8],
    values: &'a [u8],
    functions: &'a [u8],
}

pub struct GoFunction<'a> {
    pub name: &'a [u8],
    pub address: FileAddress,
    pub size: u64,
    /// The room that its caller leaves for its arguments and results.
    pub argument_size: usize,
    /// Where the size of its frame at each instruction is.
    frame_sizes: usize,
}

fn number(bytes: &[u8], at: usize, size: usize) -> Option<u64> {
    bytes.get(at..)?.get(..size).map(little_endian)
}

impl<'a> GoTable<'a> {
    pub fn of(elf: &'a Elf) -> Option<Self> {
        let data = [".gopclntab", ".data.rel.ro.gopclntab"]
            .iter()
            .find_map(|name| elf.section(name))?
            .data;
        number(data, 0, 4).filter(|magic| MAGICS.contains(magic))?;
        let word = elf.abi.word_size();
        let field = |index: usize| number(data, 8 + index * word, word);
        let part = |index| data.get(field(index)? as usize..);
        let (count, functions) = (field(0)? as usize, part(7)?);
        let length = number(functions, count.checked_mul(8)?, 4)?;
        // Where the loader fills the start in, it is known only if all of the code is Go's.
        let whole = || {
            elf.section(".text")
                .filter(|text| (text.data.len() as u64).abs_diff(length) < 32)
                .map(|text| text.address.0)
        };
        let text = field(2).filter(|&start| start != 0).or_else(whole)?;
        Some(Self {
            count,
            text,
            quantum: number(data, 6, 1)?,
            names: part(3)?,
            values: part(6)?,
            functions,
        })
    }

    fn start(&self, index: usize) -> Option<u64> {
        Some(self.text.wrapping_add(number(self.functions, 8 * index, 4)?))
    }

    fn function(&self, index: usize) -> Option<GoFunction<'a>> {
        let record = self.functions.get(number(self.functions, 8 * index + 4, 4)? as usize..)?;
        let field = |at| number(record, at, 4).map(|found| found as usize);
        let (start, end) = (self.start(index)?, self.start(index + 1)?);
        Some(GoFunction {
            name: until_nul(self.names.get(field(4)?..)?),
            address: FileAddress(start),
            size: end.checked_sub(start)?,
            argument_size: field(8)?,
            frame_sizes: field(16)?,
        })
    }

    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'a>> {
        (0..self.count)
            .filter_map(|index| self.function(index))
            .filter(|found| !found.name.is_empty())
    }

    pub fn starting_at(&self, address: FileAddress) -> Option<GoFunction<'a>> {
        let entries = &self.functions.as_chunks::<8>().0[..self.count];
        let index = entries.binary_search_by_key(&address.0.wrapping_sub(self.text), |entry| {
            little_endian(&entry[..4])
        });
        self.function(index.ok()?)
    }

    /// From each offset in the function on, the size of its frame.
    fn frame_sizes(&self, function: &GoFunction<'_>) -> impl Iterator<Item = (u32, i32)> {
        let table =
            if function.frame_sizes > 0 { self.values.get(function.frame_sizes..) } else { None };
        let (mut reader, mut offset, mut size) =
            (Reader::new(table.unwrap_or_default(), LittleEndian), 0_u64, -1_i32);
        let (quantum, length) = (self.quantum, function.size);
        std::iter::from_fn(move || {
            let change =
                reader.read_uleb128().ok().filter(|&change| change != 0 && offset < length)?;
            size = size.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let row = (offset as u32, size);
            offset =
                offset.saturating_add(reader.read_uleb128().ok()?.saturating_mul(quantum).max(1));
            (0..i32::MAX / 2).contains(&size).then_some(row)
        })
    }

    /// The `.debug_frame` that says the same.
    pub fn debug_frame(&self, elf: &Elf) -> Option<Vec<u8>> {
        let (roles, pushed) = (arch::roles(elf.abi), arch::pushed_by_call(elf.abi) as i32);
        let returns_to = Register(roles.link.unwrap_or(roles.program_counter) as u16);
        let encoding = gimli::Encoding {
            address_size: elf.abi.word_size() as u8,
            format: gimli::Format::Dwarf32,
            version: 3,
        };
        let mut common = CommonInformationEntry::new(encoding, 1, -1, returns_to);
        common.add_instruction(Rule::Cfa(Register(roles.stack_pointer as u16), pushed));
        let mut table = FrameTable::default();
        let common = table.add_cie(common);
        // Each row takes two bytes of the table, unless a damaged one has its functions share them all.
        let mut rows_left = 4 * self.values.len() + 16 * self.count;
        for function in self.functions() {
            let mut entry = FrameDescriptionEntry::new(
                Address::Constant(function.address.0),
                function.size as u32,
            );
            for (offset, size) in self.frame_sizes(&function) {
                rows_left = rows_left.checked_sub(1)?;
                let whole = size + pushed;
                // A link register is saved at the bottom of the frame.
                let saved = if pushed > 0 { -pushed } else { -whole };
                entry.add_instruction(offset, Rule::CfaOffset(whole));
                entry.add_instruction(
                    offset,
                    if whole == 0 {
                        Rule::SameValue(returns_to)
                    } else {
                        Rule::Offset(returns_to, saved)
                    },
                );
            }
            if function.frame_sizes > 0 {
                table.add_fde(common, entry);
            }
        }
        let mut section = DebugFrame(EndianVec::new(LittleEndian));
        table.write_debug_frame(&mut section).ok()?;
        Some(section.0.into_vec())
    }
}
