//! The instructions by which a file calls the functions of other files, and where those return.
//!
//! Probes go in the caller. So a library's calls to itself cost nothing and show nothing, and a
//! function has the name that the caller used, whichever code the loader has chosen for it.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch::{Branch, Condition, Destination, Function, TableLoad};
use crate::binary::{Binary, Imports};
use crate::model::{FileAddress, Operand};

/// How many functions one call through a register is compared with.
const MOST_CANDIDATES: usize = 16;
/// How many functions a chain of tail calls is followed back through.
const MOST_FOLLOWED: usize = 32;

pub(super) struct CallSite {
    pub address: FileAddress,
    /// Of the global offset table.
    pub slot: FileAddress,
    /// None for a tail call.
    pub comes_back: Option<FileAddress>,
    pub condition: Option<Condition>,
    /// For a call through a register: that, and the slots that take precedence over this one.
    pub computed: Option<(Operand, Vec<FileAddress>)>,
}

pub(super) struct CallSites<'a> {
    binary: &'a Binary,
    pieces: Vec<(Function<'a>, bool)>,
    pub sites: Vec<CallSite>,
    /// For each of the file's own functions, where the calls to it return.
    returns: FxHashMap<FileAddress, Vec<FileAddress>>,
    /// For each piece of code, those that jump into it.
    jumpers: FxHashMap<FileAddress, Vec<FileAddress>>,
}

impl<'a> CallSites<'a> {
    pub fn new(binary: &'a Binary, imports: &Imports<'_>) -> Self {
        let mut found = Self {
            binary,
            pieces: binary.pieces_of_code(),
            sites: Vec::new(),
            returns: Default::default(),
            jumpers: Default::default(),
        };
        let has_sections = binary.elf.has_section(".text");
        for (piece, _) in found.pieces.clone().into_iter().filter(|(_, is_plt)| !is_plt) {
            let (branches, mut loads) = piece.branches(imports.table);
            loads.retain(|load| imports.names.contains_key(&load.slot));
            for branch in branches {
                // Without sections, a stub's own jump cannot be told from a tail call.
                let may_be_stub = branch.comes_back.is_none() && !has_sections;
                let mut add = |slot, computed| {
                    let Branch { address, comes_back, condition, .. } = branch;
                    if imports.names.contains_key(&slot) {
                        found.sites.push(CallSite {
                            address,
                            slot,
                            comes_back,
                            condition,
                            computed,
                        });
                    }
                };
                match &branch.to {
                    Destination::Stored(_) | Destination::Computed(_) if may_be_stub => {}
                    Destination::Stored(slot) => add(*slot, None),
                    Destination::Computed(target) => {
                        let slots = candidates(&loads, branch.address, target);
                        for (index, slot) in slots.iter().enumerate() {
                            add(*slot, Some((target.clone(), slots[..index].to_vec())));
                        }
                    }
                    Destination::Fixed(target) => {
                        let Some((holder, is_plt)) = piece_at(&found.pieces, *target) else {
                            continue;
                        };
                        let stub =
                            if *is_plt || !has_sections { binary.code_from(*target) } else { None };
                        match (
                            stub.and_then(|code| code.stub_slot(imports.table)),
                            branch.comes_back,
                        ) {
                            (Some(slot), _) => add(slot, None),
                            (_, Some(next)) => {
                                found.returns.entry(holder.start).or_default().push(next)
                            }
                            _ if holder.start == piece.start => {}
                            _ => found.jumpers.entry(holder.start).or_default().push(piece.start),
                        }
                    }
                }
            }
        }
        found
    }

    /// Whether a probe can go on the instruction itself.
    pub fn can_probe(&self, address: FileAddress) -> bool {
        let place =
            piece_at(&self.pieces, address).and_then(|(piece, _)| piece.safe_place(address));
        place == Some((address, true))
    }

    /// Where a call returns to, as far as that is known.
    pub fn return_addresses(&self, site: &CallSite) -> BTreeSet<FileAddress> {
        if let Some(next) = site.comes_back {
            return [next].into();
        }
        let mut functions =
            Vec::from_iter(piece_at(&self.pieces, site.address).map(|(piece, _)| piece.start));
        let (mut seen, mut found) = (FxHashSet::default(), BTreeSet::new());
        while let Some(function) = functions.pop()
            && seen.len() < MOST_FOLLOWED
        {
            if seen.insert(function) {
                found.extend(self.returns.get(&function).into_iter().flatten());
                functions.extend(self.jumpers.get(&function).into_iter().flatten());
            }
        }
        found
    }

    /// A compiler that knows that a call never returns puts other code after it. An exception would
    /// come to a landing pad there just as a return does.
    pub fn never_returns_to(&self, next: FileAddress) -> bool {
        piece_at(&self.pieces, next).is_none_or(|(piece, _)| piece.start == next)
            || self.binary.landing_pads(next).contains(&next)
    }

    /// Where a probe sees a return to `next`, with the general registers as they were.
    pub fn place_for_return(&self, next: FileAddress) -> Option<FileAddress> {
        let (place, keeps_registers) = piece_at(&self.pieces, next)?.0.safe_place(next)?;
        (keeps_registers && !self.never_returns_to(next)).then_some(place)
    }

    /// A later place that costs the kernel less, where only the result's register is as it was.
    pub fn cheaper_return(&self, next: FileAddress) -> Option<FileAddress> {
        piece_at(&self.pieces, next)?.0.cheaper_return(next)
    }
}

fn piece_at<'p, 'a>(
    pieces: &'p [(Function<'a>, bool)],
    address: FileAddress,
) -> Option<&'p (Function<'a>, bool)> {
    let found = pieces[..pieces.partition_point(|(piece, _)| piece.start <= address)].last()?;
    (address.0 - found.0.start.0 < found.0.code.len() as u64).then_some(found)
}

/// The slots that a call through `target` may have been loaded from, the likeliest first.
fn candidates(loads: &[TableLoad], call: FileAddress, target: &Operand) -> Vec<FileAddress> {
    // Compilers keep an address in a register or on the stack, and anything else is the program's.
    let is_kept = match target {
        Operand::Load { address, .. } => *address.split().0 == crate::arch::STACK_POINTER,
        _ => true,
    };
    let mut likely: Vec<_> =
        loads.iter().filter(|load| is_kept || load.holder == *target).collect();
    tiny_sort::stable::sort_by_key(&mut likely, |load| {
        (load.holder != *target, load.address > call, load.address.0.abs_diff(call.0))
    });
    let mut seen = FxHashSet::default();
    let slots = likely.into_iter().map(|load| load.slot).filter(|slot| seen.insert(*slot));
    slots.take(MOST_CANDIDATES).collect()
}
