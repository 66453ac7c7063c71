//! Code that a program has moved to anonymous memory at the same address, as for huge pages.
//!
//! The kernel reports no unmapping, so such memory may as well be a JIT's, where a library was.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::binary::Elf;
use crate::model::{FileAddress, Mapping, Tid};
use crate::os::procfs::{self, Region};

/// Whether a running process has the file's own code in `mapping`, with `shift` added to its
/// addresses. A few bytes may be breakpoints.
pub(super) fn is_copy(tid: Tid, mapping: &Mapping<'_>, elf: &Elf, shift: u64) -> bool {
    const COMPARED: usize = 256;
    let address = FileAddress(mapping.start.0.wrapping_sub(shift));
    let (Some(original), true) = (elf.bytes_at(address), elf.is_code(address)) else {
        return false;
    };
    let mut found = vec![0; original.len().min(COMPARED)];
    let memory = File::open(format!("/proc/{tid}/mem"));
    let differing = |found: &[u8]| found.iter().zip(original).filter(|(a, b)| a != b).count();
    memory.and_then(|memory| memory.read_exact_at(&mut found, mapping.start.0)).is_ok()
        && differing(&found) <= found.len() / 8
}

/// Calls `each` for every executable mapping of a running process. One of moved code is given as
/// the part of the file that it stands for.
pub fn mappings(tid: Tid, mut each: impl FnMut(Mapping<'_>)) {
    // The latest mapping of a file's start, and the end of what has followed it without a gap.
    let (mut header, mut end) = (None::<(Vec<u8>, Mapping<'static>)>, 0);
    procfs::regions(tid, |Region { mapping, is_executable, .. }| {
        if mapping.has_file() && mapping.offset.0 == 0 && !mapping.may_be_jitted() {
            header = Some((mapping.path.into(), Mapping { path: b"", ..mapping }));
        } else if mapping.start.0.wrapping_sub(end) > LARGEST_GAP {
            header = None;
        }
        end = mapping.start.0.wrapping_add(mapping.size);
        let header = header.as_ref().map(|(path, header)| Mapping { path, ..*header });
        if is_executable {
            let moved = match header {
                Some(header) if mapping.may_be_jitted() => as_part_of(tid, &mapping, &header),
                _ => None,
            };
            each(moved.unwrap_or(mapping));
        }
    });
}

/// Segments are aligned to no more than a huge page.
const LARGEST_GAP: u64 = 2 << 20;

fn as_part_of<'a>(tid: Tid, mapping: &Mapping<'_>, header: &Mapping<'a>) -> Option<Mapping<'a>> {
    let path = Elf::mapped_name(header, Some(tid));
    let elf = Elf::open_mapped(&procfs::listed_file(tid, path), header, None)?;
    let shift = header.start.0.wrapping_sub(elf.base()?);
    let offset = elf.offset_of(FileAddress(mapping.start.0.wrapping_sub(shift)))?;
    let (start, size) = (mapping.start, mapping.size);
    is_copy(tid, mapping, &elf, shift).then_some(Mapping { start, size, offset, ..*header })
}
