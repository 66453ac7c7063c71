//! The plan's sites as breakpoints: where each is in its file, and what is fetched there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, Once, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use crate::arch::{self, Displaced};
use crate::binary::{Bytes, Elf};
use crate::error::{Failure, note};
use crate::fetch::{Code, Limits};
use crate::model::{FileAddress, Tid};
use crate::os::kernel::page_size;
use crate::os::procfs::{self, FileId, Region};
use crate::probe::{Fingerprints, Location, Plan, ProbeFile, REACH};
use crate::spec::{CallGraph, Sampling};

/// One instruction.
pub struct Point {
    /// The whole instruction, of which the breakpoint replaces the start.
    pub original: Vec<u8>,
    pub displaced: Displaced,
    /// The file and the offset at which it can be run out of line.
    pub slot: (FileId, u64),
    /// How far that is from it, in a process.
    pub slot_distance: u64,
    /// In the order in which they fire.
    pub sites: Vec<PointSite>,
    pub name: String,
}

pub struct PointSite {
    /// In the plan.
    pub index: usize,
    /// Where its program starts.
    pub program: u32,
    pub call_graph: Option<CallGraph>,
    pub period: u64,
    pub counting_site: usize,
    pub allocation: Option<crate::probe::Allocation>,
}

#[derive(Default)]
pub struct Points {
    /// Each by its file and its offset there.
    pub code: BTreeMap<(FileId, u64), Point>,
    /// The counters that markers test before they prepare their arguments.
    pub semaphores: BTreeSet<(FileId, u64)>,
    pub slots: BTreeSet<(FileId, u64)>,
    /// What the code around each looks like, with the key of the point.
    pub fingerprints: Fingerprints<(FileId, u64)>,
    pub site_count: usize,
    pub programs: Code,
    pub limits: Limits,
    /// The bytes of each probed file.
    files: BTreeMap<FileId, Bytes>,
    /// Our descriptor of each, and how it was when it was read.
    versions: BTreeMap<FileId, Version>,
    /// What `file_of` has found.
    overlaid: Mutex<BTreeMap<FileId, FileId>>,
}

/// Tells that a file has been written to.
struct Version {
    handle: File,
    name: String,
    stamp: Option<(u64, SystemTime)>,
    has_changed: Once,
}

fn stamp(file: &File) -> Option<(u64, SystemTime)> {
    let found = file.metadata().ok()?;
    Some((found.len(), found.modified().ok()?))
}

impl Points {
    pub fn new(plan: &Plan) -> Result<Self> {
        if let Some(source) = plan.sources.first() {
            bail!(
                "ptrace cannot trace the lasting probe {}; name its file, as uprobe:PATH:FUNCTION",
                plan.events[source.event].name
            );
        }
        let limits = Limits::for_programs(plan.sites.iter().map(|site| &site.program));
        let mut points = Self { site_count: plan.sites.len(), limits, ..Self::default() };
        let mut places = Vec::new();
        for (index, site) in plan.sites.iter().enumerate() {
            let (period, counting_site) = match site.sampling {
                None => (1, index),
                Some((Sampling::Period(period), counting_site)) => (period, counting_site),
                Some(_) => bail!(Failure::usage("ptrace cannot sample by freq; use period")),
            };
            let Location::User { file, address, semaphore, on_return: false } = &site.location
            else {
                bail!("ptrace cannot probe the kernel, or use its return probes")
            };
            let place = |address: &FileAddress| {
                let offset = file
                    .binary
                    .elf
                    .offset_of(*address)
                    .context("a probe's address is not in its file")?;
                anyhow::Ok((file.id().context("cannot read /proc/self/maps")?, offset.0))
            };
            let name = plan.name_of(site).unwrap_or_default().to_string();
            let code = file.binary.elf.bytes_at(*address).unwrap_or_default();
            let Some(displaced) = Displaced::new(site.location.abi(), code) else {
                note(format_args!(
                    "ptrace cannot step over the instruction at {name}, so that place is not probed"
                ));
                continue;
            };
            let slot = slot(file, *address).with_context(|| {
                format!(
                    "cannot probe {} with ptrace: it has no room to run an instruction out of line",
                    file.name()
                )
            })?;
            let (id, offset) = place(address)?;
            let slot_distance = slot.0.wrapping_sub(address.0);
            let slot = place(&slot).unwrap_or((id, offset.wrapping_add(slot_distance)));
            let original = code[..displaced.size()].into();
            let point = Point { original, displaced, slot, slot_distance, sites: Vec::new(), name };
            points.slots.insert(slot);
            places.push((&**file, *address, (id, offset)));
            if points.files.insert(id, file.binary.elf.data().clone()).is_none() {
                let (handle, name) = (file.handle.try_clone()?, file.name());
                let (stamp, has_changed) = (stamp(&handle), Once::new());
                points.versions.insert(id, Version { handle, name, stamp, has_changed });
            }
            let (program, call_graph) = (points.programs.add(&site.program), site.call_graph);
            let site = PointSite {
                index,
                program,
                call_graph,
                period,
                counting_site,
                allocation: site.allocation,
            };
            points.code.entry((id, offset)).or_insert(point).sites.push(site);
            points.semaphores.extend(semaphore.as_ref().map(place).transpose()?);
        }
        points.fingerprints = Fingerprints::new(&places, arch::BREAKPOINT);
        Ok(points)
    }

    /// The file that a region maps. Through an overlay, a probed one has another device.
    pub fn file_of(&self, tid: Tid, region: &Region<'_>) -> FileId {
        let seen = region.file;
        let mut alike = self.files.iter().filter(|(id, _)| id.may_be(seen.inode)).peekable();
        if alike.peek().is_none() || self.files.contains_key(&seen) {
            return seen;
        }
        *self.overlaid.lock().unwrap_or_else(PoisonError::into_inner).entry(seen).or_insert_with(
            || {
                let path = Elf::mapped_name(&region.mapping, Some(tid));
                let found = Elf::open_rooted(&procfs::listed_file(tid, path)).ok();
                found
                    .and_then(|elf| alike.find(|(_, data)| data[..] == elf.data()[..]))
                    .map_or(seen, |(id, _)| *id)
            },
        )
    }

    /// Those that the holder must keep open.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.versions.values().map(|version| version.handle.as_raw_fd())
    }

    /// Whether a probed file is no longer the one that was read. It says so the first time.
    pub fn is_outdated(&self, file: FileId) -> bool {
        let Some(version) = self.versions.get(&file) else { return false };
        if stamp(&version.handle) != version.stamp {
            let say = || {
                note(format_args!("{} has been written to, so its probes are gone", version.name))
            };
            version.has_changed.call_once(say);
        }
        version.has_changed.is_completed()
    }

    /// Whether `code` is what the file has around a point, but for any breakpoints.
    pub fn is_copy_of(&self, (file, offset): (FileId, u64), code: &[u8]) -> bool {
        let after = self.files[&file].get(offset as usize..).unwrap_or_default();
        let mut pairs =
            code[REACH..].chunks(arch::BREAKPOINT.len()).zip(after.chunks(arch::BREAKPOINT.len()));
        pairs.all(|(found, original)| found == original || found == arch::BREAKPOINT)
    }

    pub fn is_empty(&self) -> bool {
        self.code.is_empty()
    }
}

/// The unused end of the code's last page, or else code that runs only as the file is loaded or unloaded.
fn slot(file: &ProbeFile, address: FileAddress) -> Option<FileAddress> {
    let (elf, size) = (&file.binary.elf, arch::LONGEST_INSTRUCTION as u64);
    let end = (address.0 + elf.bytes_at(address)?.len() as u64).next_multiple_of(4);
    let is_free = end + size <= end.next_multiple_of(page_size() as u64);
    let rarely_run = || {
        [".fini", ".init"]
            .iter()
            .filter_map(|name| elf.section(name))
            .find(|found| found.data.len() as u64 >= size)
    };
    is_free.then_some(FileAddress(end)).or_else(|| rarely_run().map(|found| found.address))
}
