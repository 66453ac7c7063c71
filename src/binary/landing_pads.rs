//! Where an exception enters a function, from its table of call sites (the Itanium C++ ABI's
//! exception tables, in the pointer encodings of the Linux Standard Base).

use gimli::{DwEhPe, LittleEndian, Reader as _};

use super::{Binary, Reader};
use crate::model::FileAddress;

impl Binary {
    /// Those of the function at `address`.
    pub fn landing_pads(&self, address: FileAddress) -> Vec<FileAddress> {
        let mut pads = Vec::new();
        if let Some(row) = self.cfi.eh_frame_row(&self.elf, address)
            && let Some(table) = row.exception_table.and_then(|at| self.elf.bytes_at(at))
        {
            let start = row.function.start;
            let add = |offset| pads.push(FileAddress(start.wrapping_add(offset)));
            read_offsets(Reader::new(table, LittleEndian), add);
        }
        pads
    }
}

fn read_offsets(mut table: Reader<'_>, mut each: impl FnMut(u64)) -> Option<()> {
    let encoding = |table: &mut Reader<'_>| table.read_u8().ok().map(DwEhPe);
    // Compilers leave out the start from which the offsets count, which is then the function's.
    encoding(&mut table).filter(|of_start| of_start.is_absent())?;
    if !encoding(&mut table)?.is_absent() {
        table.read_uleb128().ok()?;
    }
    let of_sites = encoding(&mut table)?.format();
    let size = table.read_uleb128().ok()?;
    let mut sites = table.split(size as usize).ok()?;
    loop {
        let mut number = || match of_sites {
            gimli::DW_EH_PE_uleb128 => sites.read_uleb128().ok(),
            gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => sites.read_u32().ok().map(u64::from),
            _ => None,
        };
        let [_start, _length, pad] = [number()?, number()?, number()?];
        if pad != 0 {
            each(pad);
        }
        sites.read_uleb128().ok()?;
    }
}
