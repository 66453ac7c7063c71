//! Source lines at the addresses that the DWARF of discarded functions also claims.
//!
//! A linker leaves such a function at address zero, from where it runs through the real code of a
//! position-independent file. addr2line cannot be told to pass over it.

use gimli::{
    DW_AT_call_file, DW_AT_call_line, DW_AT_linkage_name, DW_AT_name, DW_TAG_inlined_subroutine,
    DW_TAG_subprogram,
};

use super::dwarf::DEEPEST_INLINING;
use super::{Die, SourceFrame, Units};

/// Where GNU ld puts a discarded range in a list, in which zero would be the end.
const LAST_TOMBSTONE: u64 = 1;

fn covers(die: Die<'_>, address: u64) -> bool {
    die.ranges().iter().any(|range| range.start > LAST_TOMBSTONE && range.contains(&address))
}

/// Innermost first, from only the entries and the rows of code that was kept.
pub(super) fn frames_at(units: &Units, address: u64) -> Vec<SourceFrame> {
    let Some(root) = units.roots().find(|root| covers(*root, address)) else { return Vec::new() };
    let mut functions = Vec::new();
    add_functions(root, address, DEEPEST_INLINING, &mut functions);
    let mut position = row_at(root, address);
    let mut frame = |function: Option<Die<'_>>| {
        let call = function.and_then(|it| Some((call_file(it)?, it.number(DW_AT_call_line)?)));
        let (file, line) = std::mem::replace(&mut position, call).unzip();
        let name = function.and_then(|it| it.text(DW_AT_linkage_name).or(it.text(DW_AT_name)));
        SourceFrame {
            function: name.map(Vec::from),
            file: file.and_then(|index| file_path(root, index)),
            line: line.and_then(|line| u32::try_from(line).ok()).filter(|&line| line > 0),
        }
    };
    if functions.is_empty() {
        return vec![frame(None)];
    }
    functions.into_iter().rev().map(Some).map(frame).collect()
}

/// Adds those under `parent` that hold the address, outermost first.
fn add_functions<'a>(parent: Die<'a>, address: u64, depth: usize, found: &mut Vec<Die<'a>>) {
    if depth == 0 {
        return;
    }
    let before = found.len();
    for child in parent.children() {
        let is_function = [DW_TAG_subprogram, DW_TAG_inlined_subroutine].contains(&child.tag());
        if is_function && !covers(child, address) {
            continue;
        }
        found.extend(is_function.then_some(child));
        add_functions(child, address, depth - 1, found);
        if found.len() > before {
            return;
        }
    }
}

fn call_file(copy: Die<'_>) -> Option<u64> {
    match copy.own(DW_AT_call_file)? {
        gimli::AttributeValue::FileIndex(index) => Some(index),
        other => other.udata_value(),
    }
}

/// The file's index and the line.
fn row_at(root: Die<'_>, address: u64) -> Option<(u64, u64)> {
    let mut rows = root.line_unit().line_program.clone()?.rows();
    let (mut sequence_start, mut latest) = (None, None);
    while let Ok(Some((_, row))) = rows.next_row() {
        let is_kept = *sequence_start.get_or_insert(row.address()) > LAST_TOMBSTONE;
        if row.address() > address && latest.is_some() {
            return latest;
        }
        let position = (row.file_index(), row.line().map_or(0, u64::from));
        latest = (is_kept && row.address() <= address && !row.end_sequence()).then_some(position);
        sequence_start.take_if(|_| row.end_sequence());
    }
    None
}

fn file_path(root: Die<'_>, index: u64) -> Option<Vec<u8>> {
    Some(root.source_file(index)?.into_os_string().into_encoded_bytes())
}

/// The highest address that any discarded function claims.
pub(super) fn reach(dwarf: &gimli::Dwarf<super::Reader<'_>>) -> u64 {
    let mut headers = dwarf.debug_aranges.headers();
    let listed = std::iter::from_fn(|| headers.next().ok()?).flat_map(|header| {
        let mut entries = header.entries();
        std::iter::from_fn(move || entries.next().ok()?).map(|entry| entry.range())
    });
    let mut ends: Vec<_> = listed.map(|range| (range.begin, range.end)).collect();
    // clang writes no such list, and DWARF 4's range lists lose the size of what was discarded.
    if ends.is_empty() {
        for unit in dwarf.units().map_while(Result::ok).filter_map(|it| dwarf.unit(it).ok()) {
            let sequences = unit.line_program.and_then(|program| program.sequences().ok());
            ends.extend(sequences.iter().flat_map(|(_, all)| all).map(|it| (it.start, it.end)));
        }
    }
    ends.into_iter()
        .filter(|(start, _)| *start <= LAST_TOMBSTONE)
        .map(|(_, end)| end)
        .max()
        .unwrap_or(0)
}
