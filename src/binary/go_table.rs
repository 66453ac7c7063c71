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

/// Where the table is, and where the code starts that its offsets count from.
#[derive(Clone, Copy)]
pub(super) struct Location {
    header: FileAddress,
    text: u64,
}

/// With cgo the table may have no section, and from Go 1.26 it does not say where the code starts. The
/// runtime's `moduledata` has both: it starts with the addresses of the table and of the names in it.
fn locate(elf: &Elf) -> Option<Location> {
    /// Which of its words have the first function's address, and the start of the code.
    const FIRST_FUNCTION: usize = 20;
    const TEXT: usize = 22;
    if !elf.is_go() && !elf.has_section(".gopclntab") {
        return None;
    }
    let (word, relocated) = (elf.abi.word_size(), super::dynamic::relative_addends(elf));
    let mut sections =
        [".go.module", ".noptrdata", ".data"].into_iter().filter_map(|name| elf.section(name));
    sections.find_map(|section| {
        let pointer = |at: usize| {
            let addend = relocated.get(&section.address.0.wrapping_add(at as u64));
            addend.copied().or_else(|| number(section.data, at, word))
        };
        (0..section.data.len()).step_by(word).find_map(|at| {
            let header = FileAddress(pointer(at)?);
            let data = elf.bytes_at(header)?;
            number(data, 0, 6).filter(|magic| MAGICS.contains(magic))?;
            let offset = |index: usize| number(data, 8 + index * word, word);
            let (first, text) = (number(data, offset(7)? as usize, 4)?, pointer(at + TEXT * word)?);
            let fits = pointer(at + word)? == header.0.wrapping_add(offset(3)?)
                && pointer(at + FIRST_FUNCTION * word)? == text.wrapping_add(first);
            fits.then_some(Location { header, text })
        })
    })
}

impl<'a> GoTable<'a> {
    pub fn of(elf: &'a Elf) -> Option<Self> {
        let Location { header, text } = (*elf.go_table.get_or_init(|| locate(elf)))?;
        let (data, word) = (elf.bytes_at(header)?, elf.abi.word_size());
        let part = |index: usize| data.get(number(data, 8 + index * word, word)? as usize..);
        let (count, functions) = (number(data, 8, word)? as usize, part(7)?);
        number(functions, count.checked_mul(8)?, 4)?;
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
