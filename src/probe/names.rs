//! The names that the start of an event could lead to, for completion.

use std::io::Read;
use std::path::Path;

use rustc_hash::FxHashSet;

use super::library::{Files, short_name};
use super::program::{Candidate, Program};
use crate::binary::{self, Elf, Imports, demangle, readable_name, split_version};
use crate::os::RootedPath;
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

/// The demangled functions of a file that start with `typed`. Where a name goes on into another
/// namespace or class, it may end at that `::`. Some come more than once.
pub fn functions(program: &Program, file: &FileRef, typed: &str) -> Vec<String> {
    let files = Files::new(std::slice::from_ref(program)).find(file).unwrap_or_default();
    let symbols: Vec<_> = files.iter().flat_map(|file| file.binary.function_names()).collect();
    // On one thread, a program as large as node takes a tenth of a second.
    let (first, second) = symbols.split_at(symbols.len() / 2);
    std::thread::scope(|scope| {
        let other = std::thread::Builder::new().spawn_scoped(scope, || starting(second, typed));
        let mut found = starting(first, typed);
        let rest = other.ok().and_then(|thread| thread.join().ok());
        found.extend(rest.unwrap_or_else(|| starting(second, typed)));
        found
    })
}

fn starting(symbols: &[&[u8]], typed: &str) -> Vec<String> {
    let (typed, mut start) = (typed.as_bytes(), Vec::new());
    let (mut found, mut scopes) = (Vec::new(), FxHashSet::<Vec<u8>>::default());
    for symbol in symbols {
        // A large C++ program takes a second to demangle, and the start of a name mostly decides.
        plain_start(symbol, typed.len(), &mut start);
        let scope = (start.strip_prefix(typed))
            .and_then(|rest| rest.windows(2).position(|pair| pair == b"::"));
        if let Some(length) = scope {
            let scope = &start[..typed.len() + length + 2];
            if !scopes.contains(scope) {
                scopes.insert(scope.into());
            }
        } else if start.starts_with(typed) || typed.starts_with(&start) {
            let name = demangle(split_version(symbol).0);
            if name.starts_with(typed) && !name.is_empty() {
                found.push(name.into_owned());
            }
        }
    }
    found.into_iter().chain(scopes).filter_map(|name| String::from_utf8(name).ok()).collect()
}

/// As much of the demangled name as the leading identifiers of an Itanium name spell out. It ends
/// with the first of them whose `::` comes after `least` bytes.
fn plain_start(symbol: &[u8], least: usize, start: &mut Vec<u8>) {
    start.clear();
    let Some(mut rest) = symbol.strip_prefix(b"_Z") else { return };
    let is_nested = rest.starts_with(b"N");
    if is_nested {
        rest = &rest[1 + rest[1..].iter().take_while(|byte| b"KVRO".contains(byte)).count()..];
    }
    if let Some(code) = rest.strip_prefix(b"S") {
        start.extend(b"std::");
        rest = code.strip_prefix(b"t").unwrap_or_default();
    }
    let mut separator = "";
    while let Some((identifier, after)) = identifier(rest) {
        let is_enough = !separator.is_empty() && start.len() >= least;
        start.extend_from_slice(separator.as_bytes());
        start.extend_from_slice(identifier);
        if is_enough || !is_nested {
            return;
        }
        (rest, separator) = (after, "::");
    }
}

fn identifier(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.strip_prefix(b"L").unwrap_or(text);
    let (digits, rest) = text.split_at(text.iter().position(|byte| !byte.is_ascii_digit())?);
    let length = (digits.iter())
        .try_fold(0usize, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))?;
    let (word, after) = rest.split_at_checked(length)?;
    // These are shown otherwise: an anonymous namespace, and Rust's escapes and hash.
    let is_hash = word.len() == 17 && word.starts_with(b"h");
    let is_escaped = word.iter().fold(false, |found, byte| found | matches!(byte, b'$' | b'.'));
    (length > 0 && !is_hash && !is_escaped && !word.starts_with(b"_GLOBAL_"))
        .then_some((word, after))
}

/// Each as `PROVIDER:NAME`.
pub fn markers_in(path: &Path) -> Vec<String> {
    markers_at(&RootedPath::ours(path))
}

fn markers_at(place: &RootedPath) -> Vec<String> {
    let markers = Elf::open_rooted(place).and_then(|elf| binary::markers(&elf)).unwrap_or_default();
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
    files.iter().flat_map(|file| markers_at(&file.access)).collect()
}

/// The functions that the program takes from libraries.
pub fn imports(program: &Program) -> Vec<String> {
    let Ok(elf) = Elf::open_rooted(&program.main_file().access) else { return Vec::new() };
    Imports::of(&elf).names.into_values().map(readable_name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plain_start_is_how_the_demangled_name_starts() {
        let mut start = Vec::new();
        for (symbol, expected) in [
            ("_ZN4shop4CartIlE5totalEl", "shop::Cart"),
            ("_ZNKSt6locale4nameEv", "std::locale::name"),
            ("_ZNSs6appendEPKc", "std::"),
            ("_ZL3add5Point", "add"),
            ("_ZN4node12_GLOBAL__N_13runEv", "node"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("main", ""),
        ] {
            plain_start(symbol.as_bytes(), usize::MAX, &mut start);
            assert_eq!(start, expected.as_bytes());
            assert!(demangle(symbol.as_bytes()).starts_with(&start), "{symbol}");
        }
    }

    #[test]
    fn an_offer_ends_at_the_first_scope_after_what_is_typed() {
        let symbols = ["_ZN4shop4cart4Item5totalEl", "shelve@@V_2", "@V_1", ""].map(str::as_bytes);
        for (typed, expected) in [
            ("", &["shelve", "shop::"][..]),
            ("shop", &["shop::"]),
            ("shop:", &["shop::cart::"]),
            ("shop::cart", &["shop::cart::"]),
            ("shop::cart::", &["shop::cart::Item::"]),
            ("shop::cart::Item::t", &["shop::cart::Item::total"]),
            ("shop::x", &[]),
        ] {
            assert_eq!(starting(&symbols, typed), expected, "{typed}");
        }
    }
}
