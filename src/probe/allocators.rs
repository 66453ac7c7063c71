//! The events that follow every allocator in a program and in its libraries.
//!
//! Which of them serves the program is up to the loader, so all are probed, and the others stay silent.

use std::collections::BTreeMap;

use super::{Files, Program};
use crate::binary::Symbols;
use crate::model::{FileAddress, HeapCall};

/// jemalloc, its crate for Rust, mimalloc and tcmalloc have their functions under these too.
const PREFIXES: [&str; 5] = ["", "je_", "_rjem_", "mi_", "tc_"];

fn role(function: &str) -> Option<HeapCall> {
    let plain = PREFIXES.iter().rev().find_map(|prefix| function.strip_prefix(prefix))?;
    Some(match plain {
        "malloc" | "valloc" | "pvalloc" | "mallocx" | "zalloc" | "malloc_aligned"
        | "zalloc_aligned" => HeapCall::Allocate,
        "calloc" => HeapCall::AllocateItems,
        "memalign" | "aligned_alloc" => HeapCall::AllocateAligned,
        "posix_memalign" => HeapCall::AllocateThrough,
        "realloc" | "rallocx" | "realloc_aligned" => HeapCall::Resize,
        "free" | "cfree" | "dallocx" | "sdallocx" | "free_sized" | "free_aligned_sized" => {
            HeapCall::Free
        }
        // C++'s global operators, which such an allocator has its own of.
        _ if function.starts_with("_Znwm") || function.starts_with("_Znam") => HeapCall::Allocate,
        _ if function.starts_with("_ZdlPv") || function.starts_with("_ZdaPv") => HeapCall::Free,
        _ => return None,
    })
}

fn terms(call: HeapCall) -> &'static str {
    match call {
        HeapCall::Allocate => r#"return,args="size=$arg1:u64""#,
        HeapCall::AllocateItems => r#"return,args="count=$arg1:u64 size=$arg2:u64""#,
        HeapCall::AllocateAligned => r#"return,args="size=$arg2:u64""#,
        HeapCall::AllocateThrough => r#"args="size=$arg3:u64",after="block=+0($arg1):u64""#,
        HeapCall::Resize => r#"return,args="old=$arg1:u64 size=$arg2:u64""#,
        HeapCall::Free => r#"args="old=$arg1:u64""#,
    }
}

/// By address, so that a function with several names is probed once. None for a file that is no allocator.
fn functions(symbols: &Symbols<'_>) -> BTreeMap<FileAddress, HeapCall> {
    let defined = symbols.all().iter().filter(|symbol| {
        symbol.is_function && !symbol.is_resolver && !symbol.is_part() && !symbol.is_changed_copy()
    });
    let named =
        defined.filter_map(|symbol| Some((symbol.address, str::from_utf8(symbol.name).ok()?)));
    // A placement new allocates nothing.
    let named = named.filter(|(_, name)| !name.ends_with("mPv") && !name.ends_with("PvS_"));
    let found: Vec<_> =
        named.filter_map(|(address, name)| Some((address, name, role(name)?))).collect();
    let has = |ending: &str| found.iter().any(|(_, name, _)| name.ends_with(ending));
    if !has("malloc") || !has("free") {
        return BTreeMap::new();
    }
    found.into_iter().map(|(address, _, call)| (address, call)).collect()
}

/// As `-e` takes them.
pub fn allocator_events(programs: &[Program], has_stacks: bool) -> Vec<String> {
    let mut files = Files::new(programs);
    let (mut events, mut seen) = (Vec::new(), Vec::new());
    for (candidate, root) in files.loaded() {
        let (path, name) = (
            candidate.name.to_string_lossy().into_owned(),
            candidate.name.file_name().unwrap_or_default(),
        );
        // An older loader of glibc has a small allocator for its own start.
        let is_a_loader =
            ["ld-linux", "ld-2."].iter().any(|start| name.to_string_lossy().starts_with(start));
        let Some(file) = files.open_all([(candidate, root)].into_iter()).pop() else { continue };
        if is_a_loader || file.binary.elf.abi.word_size() != 8 || seen.contains(&file.id()) {
            continue;
        }
        seen.push(file.id());
        let path = path.replace('\\', r"\\").replace('"', "\\\"");
        for (address, call) in functions(&file.binary.own_symbols()) {
            let (name, own) = (call.event_name(), terms(call));
            let stack = if has_stacks && call != HeapCall::Free { "dwarf" } else { "no" };
            events.push(format!(
                "uprobe:\"{path}\":{:#x}/name={name},call-graph={stack},{own}/",
                address.0
            ));
        }
    }
    events
}
