//! Where a new process can be held until its probes are in place, for a plan with very many.

use std::rc::Rc;

use super::library::Files;
use super::{Location, Plan};

/// tracefs takes a time that grows with the square of their number, and 0.1 s for so many.
const MANY_SITES: usize = 4096;

/// The instructions after the system calls that fork, and the first of each probed file. The
/// latter are for a process that some other program has forked. Empty for a small plan.
pub(super) fn find(plan: &Plan, files: &mut Files<'_>) -> Vec<Location> {
    if plan.sites.len() <= MANY_SITES {
        return Vec::new();
    }
    let (probed, loaded) = (plan.files(), files.loaded());
    let mut forking = files.open_all(loaded.into_iter());
    forking.retain(|file| {
        file.binary.elf.is_program() && !probed.iter().any(|own| Rc::ptr_eq(own, file))
    });
    let mut found = Vec::new();
    for file in probed.iter().chain(&forking) {
        for (piece, _) in file.binary.pieces_of_code() {
            let names = file.binary.symbols().at(piece.start);
            let makes_any_call = names.iter().any(|symbol| symbol.name == b"syscall");
            let places =
                piece.after_syscalls().into_iter().filter(|(_, forks)| *forks || makes_any_call);
            // Only in a known function is it certain that these bytes are instructions.
            let safe =
                places.filter_map(|(at, _)| file.binary.bounded_code_around(at)?.safe_place(at));
            found.extend(safe.map(|(at, _)| Location::in_file(file, at)));
        }
    }
    for file in &probed {
        let elf = &file.binary.elf;
        let init = elf.section(".init").map(|section| section.address);
        let starts = init.into_iter().chain(elf.is_program().then_some(elf.entry));
        let safe = starts.filter_map(|at| file.binary.code_around(at)?.safe_place(at));
        found.extend(safe.map(|(at, _)| Location::in_file(file, at)));
    }
    found
}
