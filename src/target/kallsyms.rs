//! The running kernel's functions, from /proc/kallsyms.

use std::sync::OnceLock;

pub struct KernelSymbol {
    pub address: u64,
    pub name: &'static str,
    /// In brackets; empty for the kernel proper.
    pub module: &'static str,
}

/// By address. Without the privilege to see addresses, each is zero.
pub fn functions() -> &'static [KernelSymbol] {
    static FUNCTIONS: OnceLock<Vec<KernelSymbol>> = OnceLock::new();
    FUNCTIONS.get_or_init(|| {
        let text: &'static str =
            std::fs::read_to_string("/proc/kallsyms").unwrap_or_default().leak();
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
    })
}

pub fn containing(address: u64) -> Option<&'static KernelSymbol> {
    /// Code further than this from the last symbol belongs to none, like a trampoline made at run time.
    const LARGEST_FUNCTION: u64 = 256 << 10;
    let before = &functions()[..functions().partition_point(|symbol| symbol.address <= address)];
    let start = before.last().filter(|symbol| address - symbol.address < LARGEST_FUNCTION)?.address;
    // Names such as __sched_text_start mark a section, and share their address with a function.
    let aliases = before.iter().rev().take_while(|symbol| symbol.address == start);
    aliases.min_by_key(|symbol| {
        (
            symbol.name.ends_with("_text_start") || symbol.name.ends_with("_text_end"),
            symbol.name.starts_with('_'),
        )
    })
}
