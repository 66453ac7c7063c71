//! The threads that wait for each other, with nobody outside who could release them.

use rustc_hash::FxHashMap;

use super::{Holder, Wait};
use crate::model::Tid;
use crate::os::procfs;

/// `needs_holder` says of each wait whether only a holder can end it.
pub fn find(waits: &[Wait], needs_holder: &[bool]) -> Vec<Vec<Tid>> {
    let places: FxHashMap<_, _> = waits.iter().enumerate().map(|(at, it)| (it.tid, at)).collect();
    // Any thread of a process can close that process's files.
    let threads = |it: &Holder| it.tid.map_or_else(|| procfs::threads(it.pid), |tid| vec![tid]);
    let releasers = |(wait, needs_holder): (&Wait, &bool)| {
        if !needs_holder {
            return None;
        }
        let holders = wait.resource.as_ref()?.holders.as_ref().ok()?;
        holders.iter().flat_map(threads).map(|tid| places.get(&tid).copied()).collect()
    };
    let cycles = cycles(waits.iter().zip(needs_holder).map(releasers).collect());
    cycles.into_iter().map(|cycle| cycle.into_iter().map(|at| waits[at].tid).collect()).collect()
}

/// Each thread has those that could release it, or None if it may go on by itself.
fn cycles(mut releasers: Vec<Option<Vec<usize>>>) -> Vec<Vec<usize>> {
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for at in 0..releasers.len() {
            if releasers[at].iter().flatten().any(|&other| releasers[other].is_none()) {
                (releasers[at], has_changed) = (None, true);
            }
        }
    }
    // In the order in which they are met, which for a plain cycle is its own.
    let reached = |start: usize| {
        let (mut found, mut is_found) = (vec![start], vec![false; releasers.len()]);
        let mut next = 0;
        while let Some(&at) = found.get(next) {
            let others = releasers[at].iter().flatten().copied();
            let new = others.filter(|&other| !std::mem::replace(&mut is_found[other], true));
            found.extend(new.filter(|&other| other != start));
            next += 1;
        }
        (found, is_found)
    };
    let all: Vec<_> = (0..releasers.len()).map(reached).collect();
    let cycle = |start: usize| {
        let members: Vec<_> = all[start].0.iter().copied().filter(|&it| all[it].1[start]).collect();
        (members.iter().min() == Some(&start)).then_some(members)
    };
    (0..all.len()).filter_map(cycle).collect()
}

#[cfg(test)]
mod tests {
    use super::cycles;

    #[test]
    fn a_cycle_is_a_deadlock_only_if_nobody_else_can_release_it() {
        let waits_for = |others: &[usize]| Some(others.to_vec());
        let ring = vec![waits_for(&[1]), waits_for(&[3]), waits_for(&[1]), waits_for(&[2])];
        assert_eq!(cycles(ring), [[1, 3, 2]]);
        assert_eq!(cycles(vec![None, waits_for(&[1])]), [[1]]);
        assert!(cycles(vec![waits_for(&[1]), waits_for(&[0, 2]), None]).is_empty());
    }
}
