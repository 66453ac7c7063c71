//! The events that follow every allocator in a program and in its libraries.
//!
//! Which of them serves the program is up to the loader, so all are probed, and the others stay silent.

use std::collections::BTreeMap;

use super::site::Allocation;
use super::{Files, Meaning, Plan, Program};
use crate::arch;
use crate::binary::{Binary, GoTable, Symbols};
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

/// The runtime in this file, if that keeps its objects in a heap of its own.
fn runtime_with_heap(binary: &Binary, symbols: &Symbols<'_>) -> Option<&'static str> {
    let signs = [
        ("Py_Initialize", "Python"),
        ("JLI_Launch", "Java"),
        ("JNI_CreateJavaVM", "Java"),
        ("_ZN2v87Isolate5EnterEv", "V8"),
        ("ruby_init", "Ruby"),
    ];
    let has = |name: &str| symbols.all().iter().any(|symbol| symbol.name == name.as_bytes());
    let found = signs.into_iter().find(|(sign, _)| has(sign)).map(|(_, runtime)| runtime);
    found.or_else(|| GoTable::of(&binary.elf).map(|_| "Go"))
}

#[derive(Default)]
pub struct Allocators {
    /// As `-e` takes them.
    pub events: Vec<String>,
    pub runtime_with_heap: Option<&'static str>,
}

/// Tells the sites of those events from all others.
pub fn mark_allocations(plan: &mut Plan, bytes_per_stack: u64) {
    for site in &mut plan.sites {
        let Meaning::Entry(event) = site.meaning else { continue };
        let arguments =
            HeapCall::of_event(&plan.events[event].name).and_then(HeapCall::size_arguments);
        site.allocation = arguments.map(|positions| Allocation {
            size_inputs: positions.map(|at| arch::register_input(arch::ARGUMENT_REGISTERS[at])),
            bytes_per_stack,
        });
    }
}

pub fn allocators(programs: &[Program], has_stacks: bool) -> Allocators {
    let mut files = Files::new(programs);
    let (mut found, mut seen) = (Allocators::default(), Vec::new());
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
        let symbols = file.binary.own_symbols();
        found.runtime_with_heap =
            found.runtime_with_heap.or_else(|| runtime_with_heap(&file.binary, &symbols));
        for (address, call) in functions(&symbols) {
            let (name, own) = (call.event_name(), terms(call));
            let stack = if has_stacks && call != HeapCall::Free { "dwarf" } else { "no" };
            found.events.push(format!(
                "uprobe:\"{path}\":{:#x}/name={name},call-graph={stack},{own}/",
                address.0
            ));
        }
    }
    found
}
