//! Finding an address's row in `.eh_frame` or `.debug_frame` (DWARF 5, section 6.4).

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, FrameDescriptionEntry, LittleEndian,
    UnwindSection,
};

use super::{Elf, Reader};
use crate::arch;
use crate::model::FileAddress;

type Entry = FrameDescriptionEntry<Reader>;

/// The rules in force at one address.
pub struct Row {
    pub rules: gimli::UnwindTableRow<usize>,
    /// The function, or the part of one, that the row belongs to.
    pub function: Range<u64>,
    pub cie: gimli::CommonInformationEntry<Reader>,
    /// The section that the row's expressions point into.
    pub section: Reader,
}

pub struct Cfi {
    bases: BaseAddresses,
    index: Option<gimli::ParsedEhFrameHdr<Reader>>,
    eh_frame: Table<EhFrame<Reader>>,
    debug_frame: OnceCell<Table<DebugFrame<Reader>>>,
}

impl Cfi {
    pub fn new(elf: &Elf) -> Self {
        let word = elf.abi.word_size() as u8;
        let header = elf.segment(object::elf::PT_GNU_EH_FRAME);
        let bases =
            BaseAddresses::default().set_eh_frame_hdr(header.map_or(0, |header| header.address.0));
        let index = header
            .and_then(|header| EhFrameHdr::new(header.data, LittleEndian).parse(&bases, word).ok());
        let by_index = || {
            let address = FileAddress(index.as_ref()?.eh_frame_ptr().direct().ok()?);
            Some((address, elf.bytes_at(address)?))
        };
        let by_name = || elf.section(".eh_frame").map(|section| (section.address, section.data));
        let (address, data) = by_index().or_else(by_name).unwrap_or_default();
        let mut eh_frame = EhFrame::new(data, LittleEndian);
        eh_frame.set_address_size(word);
        eh_frame.set_vendor(arch::DWARF_VENDOR);
        Self {
            bases: bases.set_eh_frame(address.0),
            index,
            eh_frame: Table::new(eh_frame, data),
            debug_frame: OnceCell::new(),
        }
    }

    /// For an `.eh_frame` that comes without a file.
    pub fn of_section(data: &'static [u8], address: FileAddress) -> Self {
        let mut eh_frame = EhFrame::new(data, LittleEndian);
        eh_frame.set_vendor(arch::DWARF_VENDOR);
        Self {
            bases: BaseAddresses::default().set_eh_frame(address.0),
            index: None,
            eh_frame: Table::new(eh_frame, data),
            debug_frame: OnceCell::new(),
        }
    }

    /// `debug_file` is asked for only where `.eh_frame` has no row.
    pub fn row<'a>(
        &self,
        address: FileAddress,
        debug_file: impl FnOnce() -> Option<&'a Elf>,
    ) -> Option<Row> {
        let section = &self.eh_frame.section;
        let entry = match self.index.as_ref().and_then(|index| index.table()) {
            Some(table) => table
                .fde_for_address(section, &self.bases, address.0, EhFrame::cie_from_offset)
                .ok(),
            None => self.eh_frame.search(address, &self.bases),
        };
        if let Some(entry) = entry {
            return self.eh_frame.row(&entry, address, &self.bases);
        }
        let table = self.debug_frame.get_or_init(|| {
            let elf = debug_file();
            let data =
                elf.and_then(|elf| elf.section(".debug_frame")).map_or(&[][..], |found| found.data);
            let mut section = DebugFrame::new(data, LittleEndian);
            section.set_address_size(elf.map_or(8, |elf| elf.abi.word_size() as u8));
            section.set_vendor(arch::DWARF_VENDOR);
            Table::new(section, data)
        });
        table.row(&table.search(address, &self.bases)?, address, &self.bases)
    }
}

/// A section that comes without an index, and the one made for it on first use.
struct Table<S> {
    section: S,
    data: &'static [u8],
    /// Each entry's first address and its offset.
    starts: OnceCell<Vec<(u64, usize)>>,
}

impl<S: UnwindSection<Reader>> Table<S> {
    fn new(section: S, data: &'static [u8]) -> Self {
        Self { section, data, starts: OnceCell::new() }
    }

    fn search(&self, address: FileAddress, bases: &BaseAddresses) -> Option<Entry> {
        let starts = self.starts.get_or_init(|| {
            let mut starts = Vec::new();
            let mut entries = self.section.entries(bases);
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
        });
        let (_, offset) =
            starts[..starts.partition_point(|(start, _)| *start <= address.0)].last()?;
        let entry =
            self.section.fde_from_offset(bases, (*offset).into(), S::cie_from_offset).ok()?;
        entry.contains(address.0).then_some(entry)
    }

    fn row(&self, entry: &Entry, address: FileAddress, bases: &BaseAddresses) -> Option<Row> {
        let mut context = Box::new(gimli::UnwindContext::new());
        Some(Row {
            rules: entry
                .unwind_info_for_address(&self.section, bases, &mut context, address.0)
                .ok()?
                .clone(),
            function: entry.initial_address()..entry.end_address(),
            cie: entry.cie().clone(),
            section: Reader::new(self.data, LittleEndian),
        })
    }
}
