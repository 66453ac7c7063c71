//! Knowing a breakpoint by the code around it, wherever a program has copied that code to.

use std::collections::HashSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::ProbeFile;
use crate::model::FileAddress;

/// How many bytes are compared on each side of a breakpoint's start.
pub const REACH: usize = 64;
/// A breakpoint is looked up by this many bytes on either side.
const NEIGHBOURS: usize = 8;
/// Fewer different bytes than this are padding, which any code has.
const LEAST_VARIETY: usize = 7;

/// How many bytes in a row must match.
#[derive(Clone, Copy)]
pub enum Certainty {
    /// The byte is known to be a breakpoint, and one that is not ours would end the program.
    HasTrapped = 12,
    /// It may as well be part of another instruction.
    OnlySeen = 48,
}

struct Fingerprint<K> {
    key: K,
    /// With every breakpoint in it, and this one in the middle.
    code: [u8; 2 * REACH],
}

pub struct Fingerprints<K> {
    breakpoint: &'static [u8],
    all: Vec<Fingerprint<K>>,
    by_neighbours: FxHashMap<Vec<u8>, Vec<usize>>,
}

impl<K> Default for Fingerprints<K> {
    fn default() -> Self {
        Self { breakpoint: &[], all: Vec::new(), by_neighbours: FxHashMap::default() }
    }
}

/// The bytes that end with the breakpoint at `at`, and those that start with it.
fn neighbours(code: &[u8], at: usize, size: usize) -> impl Iterator<Item = &[u8]> {
    let before = at.checked_sub(NEIGHBOURS).and_then(|start| code.get(start..at + size));
    before.into_iter().chain(code.get(at..at + size + NEIGHBOURS))
}

impl<K: Copy> Fingerprints<K> {
    /// `places` are all that have a breakpoint.
    pub fn new(places: &[(&ProbeFile, FileAddress, K)], breakpoint: &'static [u8]) -> Self {
        let place = |file: &ProbeFile, address: u64| (std::ptr::from_ref(file), address);
        let planted: HashSet<_> = places.iter().map(|(file, at, _)| place(file, at.0)).collect();
        let mut found = Self { breakpoint, ..Self::default() };
        for &(file, address, key) in places {
            let mut code = [0; 2 * REACH];
            for (index, unit) in code.chunks_mut(breakpoint.len()).enumerate() {
                let at =
                    address.0.wrapping_sub(REACH as u64).wrapping_add((index * unit.len()) as u64);
                let original = file.binary.elf.bytes_at(FileAddress(at));
                if planted.contains(&place(file, at)) {
                    unit.copy_from_slice(breakpoint);
                } else if let Some(original) = original.and_then(|bytes| bytes.get(..unit.len())) {
                    unit.copy_from_slice(original);
                }
            }
            found.add(key, code);
        }
        found
    }

    fn add(&mut self, key: K, code: [u8; 2 * REACH]) {
        for bytes in neighbours(&code, REACH, self.breakpoint.len()) {
            self.by_neighbours.entry(bytes.into()).or_default().push(self.all.len());
        }
        self.all.push(Fingerprint { key, code });
    }

    /// Which breakpoint is at `at` in `code`, if any of ours is.
    pub fn identify(&self, code: &[u8], at: usize, certainty: Certainty) -> Option<&K> {
        let matching = |print: &Fingerprint<K>| {
            let same = |(ours, theirs): &(&u8, &u8)| ours == theirs;
            let before = print.code[..REACH].iter().rev().zip(code[..at].iter().rev());
            let after = print.code[REACH..].iter().zip(&code[at..]);
            at - before.take_while(same).count()..at + after.take_while(same).count()
        };
        let keys = neighbours(code, at, self.breakpoint.len());
        let candidates = keys.filter_map(|bytes| self.by_neighbours.get(bytes)).flatten();
        let candidates = candidates.map(|&index| (&self.all[index], matching(&self.all[index])));
        let is_sure = |run: &Range<usize>| {
            run.len() >= certainty as usize
                && code[run.clone()].iter().collect::<HashSet<_>>().len() >= LEAST_VARIETY
        };
        let (best, _) =
            candidates.filter(|(_, run)| is_sure(run)).max_by_key(|(_, run)| run.len())?;
        Some(&best.key)
    }

    /// Each of our breakpoints in `code`, with its offset.
    pub fn search<'a>(&'a self, code: &[u8]) -> Vec<(usize, &'a K)> {
        let size = self.breakpoint.len().max(1);
        let units = code.chunks_exact(size).enumerate();
        let starts = units.filter(|(_, unit)| unit[size - 1] == self.breakpoint[size - 1]);
        starts
            .filter(|(_, unit)| *unit == self.breakpoint)
            .filter_map(|(index, _)| {
                Some((index * size, self.identify(code, index * size, Certainty::OnlySeen)?))
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A breakpoint in the middle of bytes that all differ.
    fn code(seed: u8) -> [u8; 2 * REACH] {
        std::array::from_fn(
            |at| if at == REACH { 0xcc } else { (at as u8 * 2).wrapping_add(seed) | 1 },
        )
    }

    fn known() -> Fingerprints<&'static str> {
        let mut known = Fingerprints { breakpoint: &[0xcc], ..Default::default() };
        known.add("first", code(0));
        known.add("second", code(50));
        known.add("padded", [0xcc; 2 * REACH]);
        known
    }

    #[test]
    fn a_copy_is_found_among_padding_by_either_of_its_sides() {
        let copies = [&[0xcc; 99][..], &code(50)[REACH..], &[0; 9], &code(0)[..=REACH]].concat();
        assert_eq!(known().search(&copies), [(99, &"second"), (99 + 2 * REACH + 9, &"first")]);
    }

    #[test]
    fn a_short_copy_is_believed_only_once_it_has_trapped() {
        let short = &code(0)[REACH..REACH + 16];
        assert_eq!(known().identify(short, 0, Certainty::HasTrapped), Some(&"first"));
        assert_eq!(known().search(short), []);
        assert_eq!(known().identify(&[0xcc; 99], 50, Certainty::HasTrapped), None);
    }
}
