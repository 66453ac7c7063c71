//! The kernel's functions and where it lies, from /proc/kallsyms.

use std::io::{BufRead, BufReader};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::model::{Cursor, FileIdentity, FileOffset, Mapping, ProcessAddress, parse_integer};

pub struct KernelSymbol {
    pub address: u64,
    pub name: &'static str,
    /// In brackets; empty for the kernel proper.
    pub module: &'static str,
}

/// What perf calls the kernel proper.
pub const KERNEL: &str = "[kernel.kallsyms]";

pub fn text() -> &'static str {
    static TEXT: OnceLock<String> = OnceLock::new();
    TEXT.get_or_init(|| std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
}

/// By address. Without the privilege to see addresses, each is zero.
pub fn functions() -> &'static [KernelSymbol] {
    static FUNCTIONS: OnceLock<Vec<KernelSymbol>> = OnceLock::new();
    FUNCTIONS.get_or_init(|| parse(text()))
}

/// The functions of the modules that are loaded now, by address.
pub fn of_modules() -> &'static [KernelSymbol] {
    /// Each reading is kept for good.
    const MOST_READINGS: usize = 32;
    type Reading = (Vec<(String, u64, u64)>, &'static [KernelSymbol]);
    static READINGS: Mutex<Vec<Reading>> = Mutex::new(Vec::new());
    let (loaded, mut readings) =
        (modules(), READINGS.lock().unwrap_or_else(PoisonError::into_inner));
    if let Some((_, known)) = readings.iter().find(|(then, _)| *then == loaded) {
        return known;
    } else if readings.len() == MOST_READINGS {
        return &[];
    }
    let all = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    let lines: String = all.split_inclusive('\n').filter(|line| line.ends_with("]\n")).collect();
    let found = &*parse(lines.leak()).leak();
    readings.push((loaded, found));
    found
}

/// Each with its start and its size.
fn modules() -> Vec<(String, u64, u64)> {
    let parse = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        let number = |at: usize| Some(parse_integer(words.get(at)?)? as u64);
        Some((format!("[{}]", words[0]), number(5)?, number(1)?))
    };
    std::fs::read_to_string("/proc/modules").unwrap_or_default().lines().filter_map(parse).collect()
}

/// Of a function or a variable. Zero without the privilege to see addresses.
pub fn address_of(name: &str) -> Option<u64> {
    let line = text().lines().find(|line| line.split_ascii_whitespace().nth(2) == Some(name))?;
    u64::from_str_radix(line.split(' ').next()?, 16).ok()
}

/// The bytes ahead of a function have a symbol too: for patching, or for control-flow checks.
pub fn is_preamble(name: &str) -> bool {
    name.starts_with("__pfx_") || name.starts_with("__cfi_")
}

/// Without the preambles.
pub fn callable() -> impl Iterator<Item = &'static KernelSymbol> {
    functions().iter().filter(|symbol| !is_preamble(symbol.name))
}

pub fn parse(text: &'static str) -> Vec<KernelSymbol> {
    let parse = |line: &'static str| {
        let mut words = line.split_ascii_whitespace();
        let address = u64::from_str_radix(words.next()?, 16).ok()?;
        words.next().filter(|kind| ["t", "T", "w", "W"].contains(kind))?;
        Some(KernelSymbol {
            address,
            name: words.next()?,
            module: words.next().unwrap_or_default(),
        })
    };
    let mut functions: Vec<_> = text.lines().filter_map(parse).collect();
    functions.sort_by_key(|symbol| symbol.address);
    functions
}

/// The running kernel's, from its ELF notes.
pub fn build_id() -> Option<Vec<u8>> {
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    let mut cursor = Cursor(&notes);
    loop {
        let (owner_size, size, kind) =
            (cursor.int()? as usize, cursor.int()? as usize, cursor.int()?);
        let owner = cursor.bytes(owner_size.next_multiple_of(4))?;
        let content = cursor.bytes(size.next_multiple_of(4))?;
        if kind == object::elf::NT_GNU_BUILD_ID && owner == b"GNU\0" {
            return Some(content[..size].into());
        }
    }
}

/// The symbol at the kernel's start, and its address.
pub fn anchor() -> Option<(String, u64)> {
    let lines = BufReader::new(std::fs::File::open("/proc/kallsyms").ok()?).lines();
    let line = lines
        .map_while(Result::ok)
        .find(|line| line.ends_with(" _text") || line.ends_with(" _stext"))?;
    Some((line.rsplit(' ').next()?.into(), u64::from_str_radix(line.split(' ').next()?, 16).ok()?))
}

/// Passes on the mappings of the kernel and of its modules, as perf names them. Without
/// `in_full`, only where the kernel starts, which takes no time to find.
pub fn mappings(in_full: bool, mut each: impl FnMut(Mapping<'_>)) {
    let mut emit = |name: &str, start: u64, size: u64, offset: u64| {
        let (start, offset) = (ProcessAddress(start), FileOffset(offset));
        each(Mapping {
            start,
            size,
            offset,
            path: name.as_bytes(),
            identity: FileIdentity::Unknown,
        })
    };
    let Some((anchor, start)) = anchor() else { return };
    let last =
        in_full.then(|| functions().iter().rfind(|symbol| symbol.module.is_empty())).flatten();
    emit(
        &format!("{KERNEL}{anchor}"),
        start,
        last.map_or(0, |last| last.address.saturating_sub(start)) + 1,
        start,
    );
    modules().iter().for_each(|(name, start, size)| emit(name, *start, *size, 0));
}

pub fn containing(functions: &[KernelSymbol], address: u64) -> Option<&KernelSymbol> {
    /// Code further than this from the last symbol belongs to none, like a trampoline made at run time.
    const LARGEST_FUNCTION: u64 = 256 << 10;
    const SMALLEST_PAGE: u64 = 4096;
    let (before, after) = functions.split_at(functions.partition_point(|it| it.address <= address));
    let last = before.last().filter(|symbol| address - symbol.address < LARGEST_FUNCTION)?;
    // The page after a module's last function may have been that of one that is gone.
    let ends_module =
        !last.module.is_empty() && after.first().is_none_or(|next| next.module != last.module);
    if ends_module && address / SMALLEST_PAGE != last.address / SMALLEST_PAGE {
        return None;
    }
    let start = last.address;
    // Names such as __sched_text_start mark a section, and share their address with a function.
    let aliases = before.iter().rev().take_while(|symbol| symbol.address == start);
    aliases.min_by_key(|symbol| {
        (
            symbol.name.ends_with("_text_start") || symbol.name.ends_with("_text_end"),
            symbol.name.starts_with('_'),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_past_a_modules_last_page_has_no_name() {
        let functions = parse("1000 t first\t[one]\n2800 t last\t[one]\n9000 t other\t[two]\n");
        let names = [0x2000, 0x2fff, 0x3000].map(|at| containing(&functions, at).map(|it| it.name));
        assert_eq!(names, [Some("first"), Some("last"), None]);
    }
}
