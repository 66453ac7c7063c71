//! Source lines, from the line tables.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};

use super::scope::nested_at;
use crate::binary::Die;
use crate::model::FileAddress;
use crate::probe::ProbeFile;

/// A statement's address, its file's index and its line.
type Statement = (u64, u64, u64);

fn statements(root: Die) -> Vec<Statement> {
    let mut found = Vec::new();
    let Some(mut rows) = root.line_unit().line_program.clone().map(|program| program.rows()) else {
        return found;
    };
    // The rows of a function that the linker has discarded count from zero, through real code.
    let mut is_discarded = None;
    while let Ok(Some((_, row))) = rows.next_row() {
        let is_real = !*is_discarded.get_or_insert(row.address() == 0);
        if row.end_sequence() {
            is_discarded = None;
        }
        if let Some(line) = row.line()
            && is_real
            && row.is_stmt()
            && !row.end_sequence()
        {
            found.push((row.address(), row.file_index(), line.get()));
        }
    }
    found
}

/// The indices under which a unit's table has the file.
fn file_indices(root: Die, wanted: &Path) -> Vec<u64> {
    let unit = root.line_unit();
    let Some(header) = unit.line_program.as_ref().map(|program| program.header()) else {
        return Vec::new();
    };
    let is_it = |index: &u64| root.source_file(*index).is_some_and(|path| path.ends_with(wanted));
    (0..=header.file_names().len() as u64).filter(is_it).collect()
}

/// The first instruction of the line in each function, or inlined copy, that has code for it.
pub fn line_addresses(file: &ProbeFile, source: &str, line: u64) -> Result<Vec<FileAddress>> {
    let Some(units) = file.binary.units() else {
        bail!("{} has no debug info, so it has no lines", file.name())
    };
    let (mut first, mut next_line, mut has_file) = (BTreeMap::new(), None::<u64>, false);
    for root in units.roots() {
        let indices = file_indices(root, Path::new(source.trim_start_matches("./")));
        if indices.is_empty() {
            continue;
        }
        has_file = true;
        for (address, _, found) in statements(root)
            .into_iter()
            .filter(|(_, index, found)| indices.contains(index) && *found >= line)
        {
            if found > line {
                next_line = Some(next_line.map_or(found, |next| next.min(found)));
            } else if let Some(function) = file.function_at(FileAddress(address)) {
                // The line may be that of a call whose inlined code starts at the same address.
                let is_around = |copy: &&Die| copy.number(gimli::DW_AT_call_line) != Some(line);
                let nested = nested_at(function, address);
                let copy = nested
                    .iter()
                    .take_while(is_around)
                    .filter(|die| die.tag() != gimli::DW_TAG_lexical_block)
                    .last();
                let lowest = first.entry(copy.unwrap_or(&function).key()).or_insert(address);
                *lowest = address.min(*lowest);
            }
        }
    }
    match next_line {
        _ if !first.is_empty() => Ok(first.into_values().map(FileAddress).collect()),
        _ if !has_file => bail!("no source file of {} is called {source}", file.name()),
        Some(next) => bail!("that line has no code; the next one that has is {next}"),
        None => bail!("that line has no code, and nor has any after it"),
    }
}

/// Where the prologue has stored the parameters in the frame: the function's second statement.
pub fn prologue_end(function: Die, start: u64) -> Option<u64> {
    statements(function.root())
        .into_iter()
        .map(|(address, ..)| address)
        .filter(|&address| address > start)
        .min()
}
