//! Functions that the linker or the compiler has folded into one body.
//!
//! Aliases share an address too, but are one function.

use std::collections::BTreeMap;

use super::debug;
use super::library::ProbeFile;
use super::point::Described;
use crate::binary::{DieId, Symbol, demangle, readable_name, without_copy_mark};

pub struct Folded {
    /// The names of the other functions there.
    pub others: Vec<String>,
    pub(super) described: Described,
}

/// What is the same for all the names of one function. None for a name that is only an alias.
fn identity(file: &ProbeFile, symbol: &Symbol) -> Option<(String, String)> {
    let name = readable_name(symbol.name);
    if !symbol.name.starts_with(b"_Z") && !symbol.name.starts_with(b"_R") {
        return definition(file, symbol).map(|_| (name, String::new()));
    }
    // Overloads and the instances of a generic Rust function differ only when mangled, but so do the
    // forms of one constructor or destructor.
    let mangled = String::from_utf8_lossy(symbol.name);
    Some((name, without_copy_mark(&mangled).replace("C1", "C2").replace("D1", "D2")))
}

fn definition(file: &ProbeFile, symbol: &Symbol) -> Option<DieId> {
    let (index, name) = (file.index_at(symbol.address), demangle(symbol.name));
    let is_own = |id: &DieId| {
        let found = file.entry(*id).and_then(|die| {
            die.text(gimli::DW_AT_linkage_name).or_else(|| die.text(gimli::DW_AT_name))
        });
        found.is_some_and(|found| demangle(found) == name)
    };
    // An assembler gives each alias an entry of its own.
    let is_compiled = |id: &DieId| file.entry(*id).is_some_and(|die| !debug::is_assembly(die));
    index
        .functions_from(symbol.address)
        .find(is_own)
        .or_else(|| {
            file.index_for(&super::Pattern::new(&String::from_utf8_lossy(&name))).displaced(&name)
        })
        .filter(is_compiled)
}

/// None for a function that has its code to itself.
pub fn find(file: &ProbeFile, symbol: &Symbol) -> Option<Folded> {
    let sharers = file.binary.symbols().at(symbol.address);
    if sharers.iter().any(|other| other.is_resolver)
        || sharers.iter().all(|other| other.name == symbol.name)
    {
        return None;
    }
    let functions = sharers.iter().filter(|other| other.is_function);
    let mut all: BTreeMap<_, _> =
        functions.filter_map(|other| Some((identity(file, other)?, other))).collect();
    (all.len() > 1).then(|| {
        identity(file, symbol).and_then(|own| all.remove(&own));
        Folded {
            others: all.into_keys().map(|(name, _)| name).collect(),
            described: definition(file, symbol).map_or(Described::Nowhere, Described::Apart),
        }
    })
}
