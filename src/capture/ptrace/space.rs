//! One address space: the mappings that have been reported, and what we have changed in it.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::code_memory::CodeMemory;
use super::points::{Point, Points};
use crate::arch::{self, EmulatedMemory};
use crate::error::note;
use crate::model::{Mapping, Tid, little_endian};
use crate::os::procfs::{self, FileId, Region};
use crate::probe::{Certainty, REACH};

/// Larger ones are reservations, and are not searched for copies of our breakpoints.
const LARGEST_SEARCHED: u64 = 1 << 30;

#[derive(Default)]
pub struct Space<'a> {
    /// None without probes.
    memory: Option<CodeMemory>,
    /// By address. They stay listed once removed, since a thread may still report a hit.
    planted: BTreeMap<u64, &'a Point>,
    /// By address, the points' slots that are mapped.
    slots: BTreeMap<u64, (FileId, u64)>,
    /// How many forks are in progress for which the breakpoints are out.
    lifts: usize,
    /// Each with the value that it had before we raised it.
    semaphores: BTreeMap<u64, u16>,
    /// The start, size, offset and inode of each executable mapping, as of the last look.
    reported: HashSet<[u64; 4]>,
    /// The address after which `check` goes on.
    checked_to: u64,
    /// Set once our changes have been undone.
    pub is_restored: bool,
    /// Whether some breakpoint could not be taken out then.
    has_leftovers: bool,
    has_refused_write: bool,
    /// Whether it holds a runtime whose frames are read from it after their events.
    pub has_walker: bool,
    /// Whether any such event may have yet to be decoded.
    pub has_unread_stacks: bool,
}

impl<'a> Space<'a> {
    pub fn new(tid: Tid, points: &Points) -> Self {
        let memory = (!points.is_empty()).then(|| CodeMemory::open(tid)).and_then(|opened| {
            opened
                .inspect_err(|error| {
                    note(format_args!(
                        "no probe will fire in process {tid}: cannot open its memory: {error}"
                    ))
                })
                .ok()
        });
        Self { memory, ..Self::default() }
    }

    /// The copy that a fork made for `child`.
    pub fn forked(&self, child: Tid) -> Self {
        Self {
            memory: self.memory.as_ref().and_then(|_| CodeMemory::open(child).ok()),
            planted: self.planted.clone(),
            slots: self.slots.clone(),
            semaphores: self.semaphores.clone(),
            reported: self.reported.clone(),
            ..Self::default()
        }
    }

    pub fn set_resident(&mut self, tid: Tid) {
        if let Some(memory) = &mut self.memory {
            memory.resident = tid;
        }
    }

    /// Whether we could not take the breakpoints out of a child, since it would not be dumpable.
    pub fn is_closed_to_us(&self, tid: Tid) -> bool {
        self.memory.is_some() && !self.is_restored && CodeMemory::open(tid).is_err()
    }

    pub fn lift(&mut self) {
        self.lifts += 1;
        self.take_out();
    }

    pub fn put_back(&mut self) {
        self.lifts -= 1;
        if self.lifts != 0 || self.is_restored {
            return;
        }
        for (&address, point) in &self.planted {
            if self.holds(address, &point.original[..arch::BREAKPOINT.len()]) {
                self.write(address, arch::BREAKPOINT);
            }
        }
    }

    /// The point whose breakpoint is at `address`, where we put it or the program has copied it.
    pub fn point_at(&mut self, address: u64, points: &'a Points) -> Option<&'a Point> {
        if !self.planted.contains_key(&address) {
            let code = self.code_around(address);
            let key = points.fingerprints.identify(&code, REACH, Certainty::HasTrapped)?;
            self.planted.insert(address, &points.code[key]);
        }
        self.planted.get(&address).copied()
    }

    /// With zeros for what cannot be read.
    fn code_around(&self, address: u64) -> Vec<u8> {
        let byte =
            |at: usize| self.read(address.wrapping_add(at as u64).wrapping_sub(REACH as u64), 1);
        let whole = self.bytes(address.wrapping_sub(REACH as u64), 2 * REACH);
        whole.unwrap_or_else(|| (0..2 * REACH).map(|at| byte(at).unwrap_or(0) as u8).collect())
    }

    pub fn is_at_home(&self, address: u64, point: &Point) -> bool {
        self.slots.get(&address.wrapping_add(point.slot_distance)) == Some(&point.slot)
    }

    /// Where the instruction at `address` can run out of line. A second mapping or a copy of it
    /// borrows the slot of the first.
    pub fn slot_for(&self, address: u64, point: &Point) -> Option<u64> {
        let is_executable = |slot: &u64| {
            self.reported.iter().any(|[start, size, ..]| slot.wrapping_sub(*start) < *size)
        };
        let mapped =
            self.slots.iter().filter(|(_, key)| **key == point.slot).map(|(slot, _)| *slot);
        let mut usable = mapped.filter(|slot| point.displaced.can_run_at(address, *slot));
        usable.find(is_executable)
    }

    pub fn bytes(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        self.memory.as_ref()?.bytes(address, size)
    }

    fn holds(&self, address: u64, expected: &[u8]) -> bool {
        self.bytes(address, expected.len()).is_some_and(|found| found == expected)
    }

    fn counter(&self, address: u64) -> Option<u16> {
        self.read(address, 2).map(|value| value as u16)
    }

    /// For memory whose contents have gone. Returns whether anything of ours was there.
    pub fn forget(&mut self, range: Range<u64>) -> bool {
        let count = self.planted.len() + self.semaphores.len();
        self.planted.extract_if(range.clone(), |_, _| true).for_each(drop);
        self.semaphores.extract_if(range, |_, _| true).for_each(drop);
        count != self.planted.len() + self.semaphores.len()
    }

    /// A file that is mapped there again must be reported again.
    pub fn unmap(&mut self, range: Range<u64>) {
        self.reported.retain(|[start, ..]| !range.contains(start));
        self.slots.retain(|slot, _| !range.contains(slot));
    }

    /// For memory that has moved to `new_start`. Returns whether it held any code.
    pub fn shift(&mut self, range: Range<u64>, new_start: u64) -> bool {
        let moved = |address: u64| address - range.start + new_start;
        let planted: Vec<_> = self.planted.extract_if(range.clone(), |_, _| true).collect();
        self.planted.extend(planted.into_iter().map(|(address, point)| (moved(address), point)));
        let slots: Vec<_> = self.slots.extract_if(range.clone(), |_, _| true).collect();
        self.slots.extend(slots.into_iter().map(|(address, key)| (moved(address), key)));
        let raised: Vec<_> = self.semaphores.extract_if(range.clone(), |_, _| true).collect();
        self.semaphores
            .extend(raised.into_iter().map(|(address, before)| (moved(address), before)));
        self.reported.iter().any(|[start, size, ..]| (*start..start + size).contains(&range.start))
    }

    /// Sets the probes in whatever is newly mapped, and passes on the new executable mappings.
    pub fn look(&mut self, tid: Tid, points: &'a Points, mut each: impl FnMut(&Mapping<'_>)) {
        let (mut reported, mut anonymous) = (HashSet::new(), Vec::new());
        procfs::regions(tid, |region| {
            let Region { mapping, file, .. } = &region;
            let (start, offset) = (mapping.start.0, mapping.offset.0);
            let key = [start, mapping.size, offset, file.inode];
            if region.is_executable && reported.insert(key) && !self.reported.contains(&key) {
                each(mapping);
                self.has_walker |= crate::interpreter::may_have_walker(mapping.path);
                if file.inode == 0 && region.is_private {
                    anonymous.push(start..start + mapping.size);
                }
            }
            // A write to a shared mapping would change the file.
            if !region.is_private || self.is_restored {
                return;
            }
            let file = points.file_of(tid, &region);
            if points.is_outdated(file) {
                return;
            }
            let within = (file, offset)..(file, offset.saturating_add(mapping.size));
            if region.is_executable {
                for ((_, at), point) in points.code.range(within.clone()) {
                    self.plant(start + (at - offset), point, tid);
                }
                for key in points.slots.range(within.clone()) {
                    self.slots.insert(start + (key.1 - offset), *key);
                }
            }
            if region.is_writable {
                for (_, at) in points.semaphores.range(within) {
                    self.raise(start + (at - offset));
                }
            }
        });
        // The mappings of a process that is not dumpable cannot be read.
        if !reported.is_empty() {
            self.reported = reported;
        }
        if !anonymous.is_empty() && !self.is_restored {
            self.plant_in_moved_code(&anonymous, points, tid);
        }
    }

    /// Loaders that want huge pages replace a file's code by an anonymous copy at the same address.
    fn plant_in_moved_code(&mut self, anonymous: &[Range<u64>], points: &'a Points, tid: Tid) {
        for (slot, slot_key) in self.slots.clone() {
            for (key, point) in points.code.iter().filter(|(_, point)| point.slot == slot_key) {
                let address = slot.wrapping_sub(point.slot_distance);
                if !anonymous.iter().any(|range| range.contains(&address))
                    || !points.is_copy_of(*key, &self.code_around(address))
                {
                    continue;
                }
                if self.holds(address, arch::BREAKPOINT) {
                    self.planted.insert(address, point);
                }
                self.plant(address, point, tid);
            }
        }
    }

    fn plant(&mut self, address: u64, point: &'a Point, tid: Tid) {
        if self.planted.contains_key(&address) {
            return;
        }
        match self.bytes(address, point.original.len()) {
            Some(found) if found != point.original => note(format_args!(
                "{} will not fire in process {tid}: another tool has changed the code there",
                point.name
            )),
            Some(_) if self.write(address, arch::BREAKPOINT) => {
                self.planted.insert(address, point);
            }
            Some(_) if !self.has_refused_write && self.holds(address, &point.original) => {
                self.has_refused_write = true;
                note(format_args!(
                    "{} will not fire in process {tid}: the kernel does not let rtrace write to its code; try --engine kernel",
                    point.name
                ));
            }
            _ => {}
        }
    }

    /// Looks at the next few breakpoints, and puts back and returns those that are gone. A uprobe in
    /// the same place takes the hits of one, and then takes it along.
    pub fn check(&mut self) -> Vec<&'a Point> {
        const AT_A_TIME: usize = 64;
        if self.is_restored || self.lifts > 0 {
            return Vec::new();
        }
        let later = self.planted.range(self.checked_to + 1..);
        let next: Vec<_> =
            later.chain(self.planted.range(..=self.checked_to)).take(AT_A_TIME).collect();
        let last = next.last().map_or(0, |(address, _)| **address);
        let is_gone = |(address, point): &(&u64, &&Point)| {
            self.is_at_home(**address, point)
                && self.holds(**address, &point.original)
                && self.write(**address, arch::BREAKPOINT)
        };
        let gone = next.into_iter().filter(is_gone).map(|(_, point)| *point).collect();
        self.checked_to = last;
        gone
    }

    fn raise(&mut self, address: u64) {
        if !self.semaphores.contains_key(&address)
            && let Some(before) = self.counter(address)
        {
            let raised = self.write(address, &before.wrapping_add(1).to_ne_bytes());
            self.semaphores.extend(raised.then_some((address, before)));
        }
    }

    /// Returns whether all are out.
    fn take_out(&self) -> bool {
        let stays = |(address, point): &(&u64, &&Point)| {
            self.holds(**address, arch::BREAKPOINT)
                && !self.write(**address, &point.original[..arch::BREAKPOINT.len()])
        };
        self.planted.iter().filter(stays).count() == 0
    }

    /// Finds the breakpoints that the program has copied to other code, and has not hit there yet.
    fn find_copies(&mut self, tid: Tid, points: &'a Points) {
        const PIECE: u64 = 1 << 20;
        let mut searched = Vec::new();
        procfs::mappings(tid, |mapping| {
            if mapping.may_be_jitted() && mapping.size <= LARGEST_SEARCHED {
                searched.push(mapping.start.0..mapping.start.0 + mapping.size);
            }
        });
        for range in searched {
            for start in range.clone().step_by(PIECE as usize) {
                let size = (PIECE + 2 * REACH as u64).min(range.end - start);
                let code = self.bytes(start, size as usize).unwrap_or_default();
                for (at, key) in points.fingerprints.search(&code) {
                    self.planted.entry(start + at as u64).or_insert(&points.code[key]);
                }
            }
        }
    }

    /// Puts back every byte that we changed, unless something else has changed it since.
    pub fn restore(&mut self, tid: Tid, points: &'a Points) {
        let is_done = std::mem::replace(&mut self.is_restored, true) && !self.has_leftovers;
        if is_done || self.memory.is_none() {
            return;
        }
        self.set_resident(tid);
        // No new copy can be made once the originals are out.
        self.take_out();
        self.find_copies(tid, points);
        // This thread may just have ended, and then the next one tries.
        self.has_leftovers = !self.take_out();
        for (address, before) in std::mem::take(&mut self.semaphores) {
            if let Some(now) = self.counter(address).filter(|&now| now > before) {
                self.write(address, &(now - 1).to_ne_bytes());
            }
        }
    }
}

impl EmulatedMemory for Space<'_> {
    fn read(&self, address: u64, size: usize) -> Option<u64> {
        self.bytes(address, size).map(|bytes| little_endian(&bytes))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> bool {
        self.memory.as_ref().is_some_and(|memory| memory.write(address, bytes))
    }
}
