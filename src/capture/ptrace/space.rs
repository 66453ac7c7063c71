//! One address space: the mappings that have been reported, and what we have changed in it.

use std::collections::{BTreeMap, HashSet};
use std::fs::{File, OpenOptions};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::points::{Point, Points};
use crate::arch;
use crate::error::note;
use crate::model::{Mapping, Tid};
use crate::os::procfs::{self, Region};

#[derive(Default)]
pub struct Space<'a> {
    /// Writes even to code. None without probes.
    memory: Option<File>,
    /// By address. They stay listed once removed, since a thread may still report a hit.
    planted: BTreeMap<u64, &'a Point>,
    /// Each with the value that it had before we raised it.
    semaphores: BTreeMap<u64, u16>,
    /// The start, size, offset and inode of each executable mapping, as of the last look.
    reported: HashSet<[u64; 4]>,
    /// Set once our changes have been undone.
    pub is_restored: bool,
}

fn open(tid: Tid) -> std::io::Result<File> {
    OpenOptions::new().read(true).write(true).open(format!("/proc/{tid}/mem"))
}

impl<'a> Space<'a> {
    pub fn new(tid: Tid, points: &Points) -> Self {
        let memory = (!points.is_empty()).then(|| open(tid)).and_then(|opened| {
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
            memory: self.memory.as_ref().and_then(|_| open(child).ok()),
            planted: self.planted.clone(),
            semaphores: self.semaphores.clone(),
            reported: self.reported.clone(),
            is_restored: false,
        }
    }

    pub fn point_at(&self, address: u64) -> Option<&'a Point> {
        self.planted.get(&address).copied()
    }

    pub fn read(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.memory.as_ref()?.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        self.memory.as_ref()?.write_all_at(bytes, address).ok()
    }

    fn counter(&self, address: u64) -> Option<u16> {
        self.read(address, 2).map(|bytes| u16::from_ne_bytes([bytes[0], bytes[1]]))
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
    }

    /// For memory that has moved to `new_start`. Returns whether it held any code.
    pub fn shift(&mut self, range: Range<u64>, new_start: u64) -> bool {
        let moved = |address: u64| address - range.start + new_start;
        let planted: Vec<_> = self.planted.extract_if(range.clone(), |_, _| true).collect();
        self.planted.extend(planted.into_iter().map(|(address, point)| (moved(address), point)));
        let raised: Vec<_> = self.semaphores.extract_if(range.clone(), |_, _| true).collect();
        self.semaphores
            .extend(raised.into_iter().map(|(address, before)| (moved(address), before)));
        self.reported.iter().any(|[start, size, ..]| (*start..start + size).contains(&range.start))
    }

    /// Sets the probes in whatever is newly mapped, and passes on the new executable mappings.
    pub fn look(&mut self, tid: Tid, points: &'a Points, mut each: impl FnMut(&Mapping<'_>)) {
        let mut reported = HashSet::new();
        procfs::regions(tid, |region| {
            let Region { mapping, file, .. } = &region;
            let (start, offset) = (mapping.start.0, mapping.offset.0);
            let key = [start, mapping.size, offset, file.inode];
            if region.is_executable && reported.insert(key) && !self.reported.contains(&key) {
                each(mapping);
            }
            // A write to a shared mapping would change the file.
            if !region.is_private || self.is_restored {
                return;
            }
            let file = points.file_of(tid, &region);
            let within = (file, offset)..(file, offset.saturating_add(mapping.size));
            for ((_, at), point) in
                points.code.range(within.clone()).filter(|_| region.is_executable)
            {
                self.plant(start + (at - offset), point, tid);
            }
            for (_, at) in points.semaphores.range(within).filter(|_| region.is_writable) {
                self.raise(start + (at - offset));
            }
        });
        self.reported = reported;
    }

    fn plant(&mut self, address: u64, point: &'a Point, tid: Tid) {
        if self.planted.contains_key(&address) {
            return;
        }
        match self.read(address, point.original.len()) {
            Some(found) if found == point.original => {
                self.planted
                    .extend(self.write(address, arch::BREAKPOINT).map(|()| (address, point)));
            }
            Some(_) => note(format_args!(
                "{} will not fire in process {tid}: another tool has changed the code there",
                point.name
            )),
            None => {}
        }
    }

    fn raise(&mut self, address: u64) {
        if let Some(before) =
            self.counter(address).filter(|_| !self.semaphores.contains_key(&address))
        {
            let raised = self.write(address, &before.wrapping_add(1).to_ne_bytes());
            self.semaphores.extend(raised.map(|()| (address, before)));
        }
    }

    /// Puts back every byte that we changed, unless something else has changed it since.
    pub fn restore(&mut self) {
        if std::mem::replace(&mut self.is_restored, true) {
            return;
        }
        for (&address, point) in &self.planted {
            if self
                .read(address, point.original.len())
                .is_some_and(|found| found == arch::BREAKPOINT)
            {
                self.write(address, &point.original);
            }
        }
        for (&address, &before) in &self.semaphores {
            if let Some(now) = self.counter(address).filter(|&now| now > before) {
                self.write(address, &(now - 1).to_ne_bytes());
            }
        }
    }
}
