//! The names that the start of an event could lead to, for completion.

use std::io::Read;
use std::path::Path;

use super::library::{Files, short_name};
use super::program::{Candidate, Program};
use crate::binary::{self, Elf, demangle};
use crate::spec::FileRef;

/// Short names that start with `typed`, from the first place in the search order that has any.
pub fn files(program: &Program, typed: &str) -> Vec<String> {
    let matching = |list: fn(&Program) -> Vec<Candidate>| -> Vec<_> {
        let found = list(program).into_iter().filter(|file| name_of(file).starts_with(typed));
        found.filter(is_elf).map(|file| name_of(&file).to_owned()).collect()
    };
    let tiers = [Program::loaded, Program::loadable, Program::runnable];
    tiers.into_iter().map(matching).find(|names| !names.is_empty()).unwrap_or_default()
}

fn name_of(file: &Candidate) -> &str {
    short_name(file.name.file_name().and_then(|name| name.to_str()).unwrap_or_default())
}

fn is_elf(file: &Candidate) -> bool {
    let mut magic = [0; 4];
    Elf::open_file(&file.access).is_ok_and(|mut file| file.read_exact(&mut magic).is_ok())
        && magic == object::elf::ELFMAG
}

/// The demangled functions of a file that start with `typed`.
pub fn functions(program: &Program, file: &FileRef, typed: &str) -> Vec<String> {
    // Demangling is slow, so a symbol must first hold the words typed. Only these are encoded.
    let encoded = ["std", "operator"];
    let plain = typed.split(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c)).next();
    let words: Vec<_> = plain
        .unwrap_or_default()
        .split(':')
        .filter(|word| !word.is_empty())
        .take_while(|word| !encoded.iter().any(|code| code.starts_with(word) || word == code))
        .collect();
    let files = Files::new(std::slice::from_ref(program)).find(file).unwrap_or_default();
    files
        .iter()
        .flat_map(|file| file.binary.symbols().all())
        .filter(|symbol| symbol.is_function)
        .filter(|symbol| {
            str::from_utf8(symbol.name).is_ok_and(|raw| words.iter().all(|word| raw.contains(word)))
        })
        .filter(|symbol| !symbol.is_part())
        .filter_map(|symbol| String::from_utf8(demangle(symbol.name).into_owned()).ok())
        .filter(|name| name.starts_with(typed))
        .collect()
}

/// Each as `PROVIDER:NAME`.
pub fn markers_in(path: &Path) -> Vec<String> {
    let markers = Elf::open(path).and_then(|elf| binary::markers(&elf)).unwrap_or_default();
    markers.iter().map(|marker| format!("{}:{}", marker.provider, marker.name)).collect()
}

/// The program's markers. The command is mostly typed after its events, so without one these are
/// those of the loader's libraries, and of the programs whose names start as `provider` does.
pub fn markers(program: &Program, provider: &str) -> Vec<String> {
    let mut files = program.loaded();
    if files.is_empty() {
        files = program.loadable();
        let is_named = |file: &Candidate| provider.len() > 1 && name_of(file).starts_with(provider);
        files.extend(program.runnable().into_iter().filter(is_named));
    }
    files.iter().flat_map(|file| markers_in(&file.access)).collect()
}
