//! Finding an address's row in `.eh_frame` or `.debug_frame` (DWARF 5, section 6.4).

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, FrameDescriptionEntry, LittleEndian,
    UnwindSection,
};

use super::{Elf, GoTable, Reader};
use crate::arch;
use crate::model::FileAddress;

type Entry<'a> = FrameDescriptionEntry<Reader<'a>>;
type Index<'a> = gimli::ParsedEhFrameHdr<Reader<'a>>;

/// The rules in force at one address.
pub struct Row<'a> {
    pub rules: gimli::UnwindTableRow<usize>,
    /// The function, or the part of one, that the row belongs to.
    pub function: Range<u64>,
    pub cie: gimli::CommonInformationEntry<Reader<'a>>,
    /// The section that the row's expressions point into.
    pub section: &'a [u8],
    pub exception_table: Option<FileAddress>,
}

/// Each entry's first address and its offset, for a section that comes without such an index.
type Starts = OnceCell<Vec<(u64, usize)>>;

/// The indexes that have been made for one binary's sections.
#[derive(Default)]
pub(super) struct Cfi {
    eh_frame: Starts,
    debug_frame: Starts,
    /// In place of that section, for Go without it.
    made: OnceCell<Option<Vec<u8>>>,
}

impl Cfi {
    fn eh_frame(elf: &Elf) -> Option<(Table<'_, EhFrame<Reader<'_>>>, Option<Index<'_>>)> {
        let word = elf.abi.word_size() as u8;
        let header = elf.segment(object::elf::PT_GNU_EH_FRAME);
        let bases =
            BaseAddresses::default().set_eh_frame_hdr(header.map_or(0, |header| header.address.0));
        let index = header
            .and_then(|header| EhFrameHdr::new(header.data, LittleEndian).parse(&bases, word).ok());
        let by_index = || {
            let start = FileAddress(index.as_ref()?.eh_frame_ptr().direct().ok()?);
            Some((start, elf.bytes_at(start)?))
        };
        let by_name = || elf.section(".eh_frame").map(|section| (section.address, section.data));
        let (start, data) = by_index().or_else(by_name)?;
        Some((Table::of_eh_frame(data, word, bases.set_eh_frame(start.0)), index))
    }

    /// Of the functions, and the parts of functions, that `.eh_frame` describes.
    pub fn starts(&self, elf: &Elf) -> Vec<FileAddress> {
        let all = Self::eh_frame(elf).map_or(&[][..], |(table, _)| table.starts(&self.eh_frame));
        all.iter().map(|(start, _)| FileAddress(*start)).collect()
    }

    pub fn eh_frame_row<'a>(&self, elf: &'a Elf, address: FileAddress) -> Option<Row<'a>> {
        let (table, index) = Self::eh_frame(elf)?;
        let entry = match index.as_ref().and_then(|index| index.table()) {
            Some(index) => index
                .fde_for_address(&table.section, &table.bases, address.0, EhFrame::cie_from_offset)
                .ok(),
            None => table.search(&self.eh_frame, address),
        };
        table.row(&entry?, address)
    }

    pub fn debug_frame_row<'a>(&'a self, elf: &'a Elf, address: FileAddress) -> Option<Row<'a>> {
        let made = || self.made.get_or_init(|| GoTable::of(elf)?.debug_frame(elf)).as_deref();
        let data = elf.section(".debug_frame").map(|found| found.data).or_else(made)?;
        let mut section = DebugFrame::new(data, LittleEndian);
        section.set_address_size(elf.abi.word_size() as u8);
        section.set_vendor(arch::DWARF_VENDOR);
        let table = Table { section, data, bases: BaseAddresses::default() };
        table.row(&table.search(&self.debug_frame, address)?, address)
    }
}

/// An `.eh_frame` of 64-bit code that comes without a file.
pub struct LoneCfi {
    data: Vec<u8>,
    address: FileAddress,
    starts: Starts,
}

impl LoneCfi {
    pub fn new(data: Vec<u8>, address: FileAddress) -> Self {
        Self { data, address, starts: Starts::new() }
    }

    pub fn row(&self, address: FileAddress) -> Option<Row<'_>> {
        let bases = BaseAddresses::default().set_eh_frame(self.address.0);
        let table = Table::of_eh_frame(&self.data, 8, bases);
        table.row(&table.search(&self.starts, address)?, address)
    }
}

struct Table<'a, S> {
    section: S,
    data: &'a [u8],
    bases: BaseAddresses,
}

impl<'a> Table<'a, EhFrame<Reader<'a>>> {
    fn of_eh_frame(data: &'a [u8], word_size: u8, bases: BaseAddresses) -> Self {
        let mut section = EhFrame::new(data, LittleEndian);
        section.set_address_size(word_size);
        section.set_vendor(arch::DWARF_VENDOR);
        Self { section, data, bases }
    }
}

impl<'a, S: UnwindSection<Reader<'a>>> Table<'a, S> {
    fn starts<'s>(&self, starts: &'s Starts) -> &'s [(u64, usize)] {
        starts.get_or_init(|| {
            let mut starts = Vec::new();
            let mut entries = self.section.entries(&self.bases);
            while let Ok(Some(entry)) = entries.next() {
                // Linkers leave the entries of discarded functions at address zero.
                if let CieOrFde::Fde(partial) = entry
                    && let Ok(entry) = partial.parse(S::cie_from_offset)
                    && entry.initial_address() != 0
                {
                    starts.push((entry.initial_address(), entry.offset()));
                }
            }
            starts.sort_unstable();
            starts
        })
    }

    fn search(&self, starts: &Starts, address: FileAddress) -> Option<Entry<'a>> {
        let (bases, starts) = (&self.bases, self.starts(starts));
        let (_, offset) =
            starts[..starts.partition_point(|(start, _)| *start <= address.0)].last()?;
        let entry =
            self.section.fde_from_offset(bases, (*offset).into(), S::cie_from_offset).ok()?;
        entry.contains(address.0).then_some(entry)
    }

    fn row(&self, entry: &Entry<'a>, address: FileAddress) -> Option<Row<'a>> {
        let mut context = Box::new(gimli::UnwindContext::new());
        Some(Row {
            rules: entry
                .unwind_info_for_address(&self.section, &self.bases, &mut context, address.0)
                .ok()?
                .clone(),
            function: entry.initial_address()..entry.end_address(),
            cie: entry.cie().clone(),
            section: self.data,
            exception_table: entry.lsda().and_then(|at| at.direct().ok()).map(FileAddress),
        })
    }
}
