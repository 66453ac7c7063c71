//! Keeping our breakpoints in a process's code, and out of all else.
//!
//! The kernel writes a uprobe's breakpoint into every private mapping of its file, even one that a
//! program reads as data. It does not write it again into a page that has been discarded. And it
//! does not know it in a copy of the code, where it raises SIGTRAP. `program/mappings.h` holds the
//! thread at the end of each call that may have done one of these.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::PipeWriter;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use anyhow::{Result, bail};
use nix::poll::PollTimeout;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, fstatfs};

use super::errands;
use super::instance::Instance;
use super::layouts::{Damage, MappingCall, MendingProgress, MendingRequest};
use super::sites::SiteTable;
use crate::binary::Bytes;
use crate::capture::ptrace::CodeMemory;
use crate::capture::transport::shared_memory::SharedMemory;
use crate::error::note;
use crate::model::{Abi, Clock, Tid};
use crate::os::kernel::{self, page_size};
use crate::os::procfs::{self, FileId, Region};
use crate::probe::{Location, Plan, ProbeFile};
use crate::{abi, arch};

const MOST_WARNINGS: usize = 10;
/// A rest leaves the CPU to ordinary threads, for this part of the time that the last request took.
const WORK_PER_REST: u64 = 4;
const LONGEST_REST_NS: u64 = 100_000_000;

/// A file that has our uprobes.
pub struct Probed {
    /// Our descriptor of it.
    pub handle: RawFd,
    pub name: String,
    pub is_overlaid: bool,
    id: FileId,
    bytes: Bytes,
    /// Where in it they are.
    offsets: BTreeSet<u64>,
    /// Where in it its code starts.
    code_offset: u64,
    /// Whether a uprobe is sure to answer for a breakpoint that we write at any of `offsets`.
    may_replant: bool,
}

impl Probed {
    fn new(file: &ProbeFile) -> Option<Self> {
        // Behind an overlay, the file can be replaced by a copy that has the same number.
        let is_overlaid = fstatfs(&file.handle).ok()?.filesystem_type() == OVERLAYFS_SUPER_MAGIC;
        Some(Self {
            handle: file.handle.as_raw_fd(),
            name: file.name(),
            is_overlaid,
            id: file.id()?,
            bytes: file.binary.elf.data().clone(),
            offsets: BTreeSet::new(),
            code_offset: file.binary.elf.start_of_code()?.0,
            may_replant: !is_overlaid,
        })
    }

    /// The pages in `range` that have uprobes and hold this file's bytes, but for any breakpoints.
    /// `shift` turns an offset into an address.
    fn pages_in(&self, memory: &CodeMemory, range: Range<u64>, shift: u64) -> Vec<Page<'_>> {
        let size = page_size() as u64;
        let first = range.start.wrapping_sub(shift);
        let offsets = self.offsets.range(first..first.saturating_add(range.end - range.start));
        let starts: BTreeSet<_> = offsets.map(|offset| offset / size * size).collect();
        let read = |offset: u64| {
            let original = self.bytes.get(offset as usize..)?.chunks(size as usize).next()?;
            let address = offset.wrapping_add(shift);
            let found = memory.bytes(address, original.len())?;
            let unit = arch::KERNEL_BREAKPOINT.len();
            let mut pairs = found.chunks(unit).zip(original.chunks(unit));
            let is_ours = pairs.all(|(it, was)| it == was || it == arch::KERNEL_BREAKPOINT);
            is_ours.then_some(Page { address, offset, original, found })
        };
        starts.into_iter().filter_map(read).collect()
    }

    /// The addresses in the page at which a uprobe has no breakpoint.
    fn bare_places(&self, page: &Page<'_>) -> Vec<u64> {
        let offsets = self.offsets.range(page.offset..page.offset + page.found.len() as u64);
        let places = offsets.map(|offset| offset - page.offset);
        let is_bare = |&at: &u64| !page.found[at as usize..].starts_with(arch::KERNEL_BREAKPOINT);
        places.filter(is_bare).map(|at| page.address + at).collect()
    }
}

/// The files of the table's uprobes, and of the plan's lasting ones.
pub fn probed_files(plan: &Plan, table: Option<&SiteTable>) -> Vec<Probed> {
    let own = table.into_iter().flat_map(|table| &table.locations);
    let locations = own.chain(plan.lasting_places.iter().map(|(_, location)| location));
    let mut all = BTreeMap::new();
    for (file, offset) in locations.filter_map(Location::in_program) {
        if let Some(probed) =
            all.entry(file.handle.as_raw_fd()).or_insert_with(|| Probed::new(file))
        {
            probed.offsets.insert(offset);
        }
    }
    // Links come and go with their processes.
    for bulk in table.into_iter().flat_map(|table| &table.bulk) {
        if let Some(Some(probed)) = all.get_mut(&bulk.file) {
            probed.may_replant = false;
        }
    }
    all.into_values().flatten().collect()
}

/// One page of a process.
struct Page<'a> {
    address: u64,
    offset: u64,
    original: &'a [u8],
    found: Vec<u8>,
}

/// The pieces to write that give the pages their file's bytes again.
fn originals<'a>(pages: &[Page<'a>]) -> Vec<(u64, &'a [u8])> {
    let changed = pages.iter().filter(|page| page.found != page.original);
    changed.map(|page| (page.address, page.original)).collect()
}

/// What is needed of a private mapping.
struct Mapped {
    range: Range<u64>,
    /// What turns an offset into an address.
    shift: u64,
    file: FileId,
    is_executable: bool,
    is_writable: bool,
}

/// The parts of the private mappings that lie in `wanted`.
fn mapped_in(tid: Tid, wanted: &Range<u64>) -> Vec<Mapped> {
    let mut found = Vec::new();
    procfs::regions(tid, |Region { mapping, file, is_executable, is_writable, is_private }| {
        let (start, end) = (mapping.start.0, mapping.start.0 + mapping.size);
        let range = start.max(wanted.start)..end.min(wanted.end);
        if is_private && !range.is_empty() {
            let shift = start.wrapping_sub(mapping.offset.0);
            found.push(Mapped { range, shift, file, is_executable, is_writable });
        }
    });
    found
}

pub struct Mender {
    /// While this is read, no uprobe of a file that `may_replant` is removed.
    files: RwLock<Vec<Probed>>,
    warned: Mutex<HashSet<(RawFd, u8)>>,
}

impl Mender {
    pub fn new(files: Vec<Probed>) -> Self {
        Self { files: RwLock::new(files), warned: Mutex::default() }
    }

    pub fn files(&self) -> RwLockReadGuard<'_, Vec<Probed>> {
        self.files.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn files_mut(&self) -> RwLockWriteGuard<'_, Vec<Probed>> {
        self.files.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Call before the uprobes of the files that `is_meant` picks are removed.
    pub fn stop_replanting(&self, is_meant: impl Fn(RawFd) -> bool) {
        self.files_mut().iter_mut().for_each(|file| file.may_replant &= !is_meant(file.handle));
    }

    /// Two of the CPUs that rtrace may use, or the only one twice.
    pub fn cpus() -> Result<[u32; 2]> {
        let allowed = sched_getaffinity(nix::unistd::Pid::from_raw(0))?;
        let mut cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
        let first = cpus.next().unwrap_or(0);
        Ok([first, cpus.next().unwrap_or(first)].map(|cpu| cpu as u32))
    }

    /// The threads end when the result is dropped. `cpu_count` is the size of the map `mended`.
    pub fn serve(
        self: Arc<Self>,
        instance: &Instance,
        cpus: [u32; 2],
        cpu_count: u32,
    ) -> Result<PipeWriter> {
        instance.fill_array("mapping_calls", &mapping_calls())?;
        let numbers: Vec<_> = self.files().iter().map(|it| (it.id.inode as u32, 0_u8)).collect();
        instance.fill_hash("probed_files", numbers)?;
        let stride = size_of::<MendingProgress>();
        let mended =
            SharedMemory::map(instance.loader.map("mended")?, stride * cpu_count as usize)?;
        let clock = Clock::new(libc::CLOCK_MONOTONIC, true);
        // A real-time kernel passes a wake-up on by a thread of the CPU that is being held.
        let tick = if kernel::is_real_time() { 2_u8.into() } else { PollTimeout::NONE };
        let requests = instance.loader.map("mending_requests")?;
        errands::serve_on(&cpus.map(Some), tick, requests, move |record| {
            let request: MendingRequest = bytemuck::pod_read_unaligned(record);
            let progress = |field| mended.word(stride * request.cpu as usize + field);
            let start = clock.now().0;
            self.mend(&request);
            let end = clock.now().0;
            let rest = ((end - start) / WORK_PER_REST).min(LONGEST_REST_NS);
            progress(offset_of!(MendingProgress, rest_until)).store(end + rest, Ordering::Release);
            progress(offset_of!(MendingProgress, served)).fetch_max(request.time, Ordering::AcqRel);
        })
    }

    fn mend(&self, request: &MendingRequest) {
        let tid = Tid(request.tid);
        let (Ok(damage), Ok(memory)) = ((request.damage as u8).try_into(), CodeMemory::open(tid))
        else {
            return;
        };
        for mapped in mapped_in(tid, &(request.start..request.end)) {
            for file in self.files().iter() {
                let is_its_own = file.id.may_be(mapped.file.inode);
                let pages = |shift| file.pages_in(&memory, mapped.range.clone(), shift);
                let write = |pieces: &[(u64, &[u8])]| memory.write_untraced(pieces);
                let complaint = match damage {
                    Damage::InData
                        if is_its_own && !mapped.is_executable && !mapped.is_writable =>
                    {
                        (!write(&originals(&pages(mapped.shift)))).then_some(
                            "has mapped it as data, with breakpoints that rtrace could not take out",
                        )
                    }
                    Damage::Discarded if is_its_own && mapped.is_executable => {
                        let may_replant =
                            file.may_replant && mapped.file == file.id && request.has_uprobes != 0;
                        let pages = pages(mapped.shift);
                        let bare = pages.iter().flat_map(|page| file.bare_places(page));
                        let missing: Vec<_> = bare.map(|at| (at, arch::KERNEL_BREAKPOINT)).collect();
                        let is_whole = missing.is_empty() || (may_replant && write(&missing));
                        (!is_whole).then_some(
                            "has discarded a page of it, where its probes no longer fire",
                        )
                    }
                    Damage::InMovedCode if mapped.is_executable && mapped.file.inode == 0 => {
                        let pages = pages(request.program.wrapping_sub(file.code_offset));
                        let changed = originals(&pages);
                        write(&changed);
                        (!changed.is_empty()).then_some(
                            "has moved its code to anonymous memory, where its probes no longer fire",
                        )
                    }
                    _ => None,
                };
                if let Some(complaint) = complaint {
                    self.warn(file, damage, tid, complaint);
                }
            }
        }
    }

    fn warn(&self, file: &Probed, damage: Damage, tid: Tid, complaint: &str) {
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        if warned.len() < MOST_WARNINGS && warned.insert((file.handle, damage as u8)) {
            let pid = procfs::process_of(tid).map_or(tid.0, |pid| pid.0);
            let line = format!("{}: process {pid} {complaint}; use --engine ptrace", file.name);
            // Standard error can block, and the thread that waits for us must not.
            let _ = crate::os::own_process::spawn("note", || note(line));
        }
    }

    /// Before the uprobes are set in a running process. A breakpoint of its tracer's that is in
    /// the place of one would never stop, and the kernel would remove it with ours.
    pub fn check_running(&self, tid: Tid) -> Result<()> {
        let Some(Tid(tracer @ 1..)) = procfs::tracer(tid) else { return Ok(()) };
        let Ok(memory) = CodeMemory::open(tid) else { return Ok(()) };
        for mapped in mapped_in(tid, &(0..u64::MAX)).iter().filter(|it| it.is_executable) {
            for file in self.files().iter().filter(|file| file.id.may_be(mapped.file.inode)) {
                let has_breakpoint = |offset: &&u64| {
                    let address = offset.wrapping_add(mapped.shift);
                    mapped.range.contains(&address)
                        && memory
                            .bytes(address, arch::BREAKPOINT.len())
                            .is_some_and(|it| it == arch::BREAKPOINT)
                };
                if let Some(offset) = file.offsets.iter().find(has_breakpoint) {
                    let tracer = procfs::process_of(Tid(tracer)).map_or(tracer, |pid| pid.0);
                    bail!(
                        "cannot probe {} in process {tid}: its tracer, process {tracer}, has a breakpoint at offset {offset:#x}, which a probe would take away; end that first, or probe another place",
                        file.name
                    );
                }
            }
        }
        Ok(())
    }

    /// Once the uprobes are set in a running process, which may have mapped their files as data.
    pub fn mend_running(&self, tid: Tid) {
        let (tid, damage) = (tid.0, Damage::InData as u32);
        self.mend(&MendingRequest { end: u64::MAX, tid, damage, ..bytemuck::Zeroable::zeroed() });
    }

    /// The files that none of these threads has mapped. The kernel has not tried their
    /// instructions yet, and loops at a breakpoint on one that it refuses.
    pub fn stop_replanting_unmapped(&self, threads: &[Tid]) {
        let mapped = threads.iter().flat_map(|&tid| mapped_in(tid, &(0..u64::MAX)));
        let ids: BTreeSet<_> = mapped.filter(|it| it.is_executable).map(|it| it.file).collect();
        self.files_mut().iter_mut().for_each(|file| file.may_replant &= ids.contains(&file.id));
    }
}

/// A `MappingCall` or zero, for each ABI and number.
fn mapping_calls() -> Vec<u64> {
    let mut table = vec![0; 2 * abi::NUMBERS as usize];
    for abi in [Abi::Native, Abi::Compat] {
        for (number, call) in abi::calls(abi) {
            let kind = match call.name {
                // i386's oldest form has its arguments in memory.
                "mmap" if abi == Abi::Compat => continue,
                "mmap" | "mmap2" => MappingCall::Map,
                "munmap" => MappingCall::Unmap,
                "mremap" => MappingCall::Remap,
                "mprotect" | "pkey_mprotect" => MappingCall::Protect,
                "madvise" => MappingCall::Advise,
                "mlock" | "mlock2" | "munlock" | "mbind" | "mseal" => MappingCall::Other,
                _ => continue,
            };
            table[(abi as u32 * abi::NUMBERS + number) as usize] = kind as u64;
        }
    }
    table
}
