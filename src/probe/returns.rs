//! Where a function returns.
//!
//! The kernel's return probes swap the return address on the stack, which aborts a C++ exception,
//! crashes Go and breaks stacks. Probes on the function's own last instructions do none of that.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::{Context, Result};

use super::library::ProbeFile;
use crate::arch::{self, Condition, JumpTarget};
use crate::binary::{Binary, Imports};
use crate::model::{FileAddress, Operand};

/// How many functions a chain of tail calls is followed into.
const MOST_FOLLOWED: usize = 32;

#[derive(Clone)]
pub struct Exit {
    pub kind: ExitKind,
    /// The starts of the functions that the instruction is part of.
    pub owners: Vec<FileAddress>,
}

#[derive(Clone)]
pub enum ExitKind {
    Return,
    /// The instruction that a call returns to, or one soon after it.
    AfterCall {
        comes_back: FileAddress,
        /// `longjmp` comes there too, and ends the calls that are in progress.
        is_landing: bool,
    },
    /// The event that `until=` names.
    SpanEnd,
    TailCall {
        /// Whether the returns of the function called have probes too.
        followed: bool,
        condition: Option<Condition>,
        /// Where a computed jump goes, and the code within which it is only a jump.
        target: Option<(Operand, Vec<Range<u64>>)>,
    },
}

/// Each instruction by which the function at `start`, or one that it ends by jumping to, leaves.
///
/// A jump through the PLT to one of the file's own functions is followed only with `trusts_stubs`,
/// since another file may replace that function.
pub(super) fn exits(
    file: &ProbeFile,
    start: FileAddress,
    trusts_stubs: bool,
) -> Result<Vec<(FileAddress, Exit)>> {
    let binary = &file.binary;
    let imports = trusts_stubs.then(|| Imports::of(&binary.elf));
    let past_stub = |target| {
        let (imports, stub) =
            (imports.as_ref()?, binary.code_from(target).filter(|code| code.is_stub())?);
        imports.own.get(&stub.stub_slot(imports.table)?).copied()
    };
    let (mut found, mut functions, mut next) = (Vec::new(), vec![start], 0);
    while let Some(&owner) = functions.get(next) {
        next += 1;
        let mut parts: Vec<_> = [owner].into_iter().chain(cold_parts(file, owner)).collect();
        let (mut ranges, mut seen, mut ways) = (Vec::new(), HashSet::new(), Vec::new());
        while let Some(part) = parts.pop() {
            // A stripped musl has no bounds for the functions that its exported ones jump to.
            let code = binary
                .bounded_code_around(part)
                .or_else(|| if part == start { None } else { binary.straight_code_from(part) })
                .context("its size is unknown, so its returns cannot be found")?;
            if !seen.insert(code.start) {
                continue;
            }
            ranges.push(code.start.0..code.start.0 + code.code.len() as u64);
            for departure in code
                .departures()
                .context("some of its code cannot be decoded, so its returns cannot be found")?
            {
                let tail_call = |followed, target| ExitKind::TailCall {
                    followed,
                    condition: departure.condition,
                    target,
                };
                let to = match departure.to {
                    JumpTarget::Fixed(target) => {
                        JumpTarget::Fixed(past_stub(target).unwrap_or(target))
                    }
                    other => other,
                };
                let kind = match to {
                    JumpTarget::Caller => ExitKind::Return,
                    JumpTarget::Computed(_) if has_frame(binary, departure.address) => continue,
                    JumpTarget::Computed(target) => tail_call(false, Some((target, Vec::new()))),
                    JumpTarget::Fixed(target)
                        if binary.code_from(target).is_none_or(|code| code.is_stub())
                            || file.checks_itself(target) =>
                    {
                        tail_call(false, None)
                    }
                    JumpTarget::Fixed(target)
                        if has_frame(binary, departure.address) || !is_entry(binary, target) =>
                    {
                        parts.push(target);
                        continue;
                    }
                    JumpTarget::Fixed(target) => {
                        if !functions.contains(&target) && functions.len() < MOST_FOLLOWED {
                            functions.push(target);
                        }
                        tail_call(functions.contains(&target), None)
                    }
                };
                ways.push((departure.address, kind));
            }
        }
        // Stretches without bounds can overlap.
        let mut addresses = HashSet::new();
        ways.retain(|(address, _)| addresses.insert(*address));
        for (address, mut kind) in ways {
            if let ExitKind::TailCall { target: Some((_, inside)), .. } = &mut kind {
                inside.clone_from(&ranges);
            }
            found.push((address, Exit { kind, owners: vec![owner] }));
        }
    }
    Ok(found)
}

/// By the name of their function.
pub(super) type ColdParts = HashMap<Vec<u8>, Vec<FileAddress>>;

/// A catch block there is reached by no jump, and may return.
fn cold_parts(file: &ProbeFile, function: FileAddress) -> Vec<FileAddress> {
    let symbols = file.binary.symbols();
    let all = file.cold_parts.get_or_init(|| {
        let mut all = ColdParts::new();
        for symbol in symbols.all() {
            if let Some(end) = symbol.name.windows(5).position(|part| part == b".cold") {
                all.entry(symbol.name[..end].into()).or_default().push(symbol.address);
            }
        }
        all
    });
    symbols.at(function).iter().filter_map(|own| all.get(own.name)).flatten().copied().collect()
}

fn is_entry(binary: &Binary, address: FileAddress) -> bool {
    let is_cold = binary
        .symbols()
        .containing(address)
        .is_some_and(|symbol| symbol.name.windows(5).any(|part| part == b".cold"));
    !is_cold && binary.function_starting_at(address).is_some()
}

/// A function takes its frame down before a tail call.
pub(super) fn has_frame(binary: &Binary, address: FileAddress) -> bool {
    let abi = binary.elf.abi;
    binary
        .frame_address(address)
        .is_some_and(|frame| frame != arch::STACK_POINTER.plus(arch::pushed_by_call(abi) as i64))
}
