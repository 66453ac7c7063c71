//! One CPU's ring of perf records.

use std::mem::offset_of;
use std::sync::atomic::Ordering;

use anyhow::{Result, anyhow, bail};
use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::attr;
use super::event::{Event, Owner};
use crate::capture::Request;
use crate::capture::transport::shared_memory::SharedMemory;
use crate::error::{explain, note};
use crate::model::little_endian;
use crate::os::kernel::page_size;

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);
/// A sample takes the whole size of its stack copy in the ring, however little of it is used.
const WITH_STACKS: usize = 8 << 20;
const WITHOUT_STACKS: usize = 2 << 20;
const FOR_CONTEXT: usize = 512 << 10;

pub struct Ring {
    pub cpu: u32,
    memory: SharedMemory,
    owner: Event,
    data_start: usize,
    size: usize,
    /// Holds a record that wraps round the end.
    joined: Vec<u8>,
}

impl Ring {
    /// An `eager` ring wakes its reader for each record, any other only as it fills.
    /// None if it does not fit in what is left of the limits on locked memory.
    fn open(request: &Request<'_>, cpu: u32, size: usize, eager: bool) -> Result<Option<Self>> {
        let attr = attr::ring_owner(request, if eager { 1 } else { size / 8 });
        let owner = Event::open(&attr, Owner::Ourselves, Some(cpu), request.verbosity > 1);
        let owner =
            owner.map_err(|errno| anyhow!("cannot open a perf event: {}", explain(errno)))?;
        match SharedMemory::map(&owner, page_size() + size) {
            Ok(memory) => Ok(Some(Self {
                cpu,
                memory,
                owner,
                data_start: page_size(),
                size,
                joined: Vec::new(),
            })),
            Err(Errno::EPERM) => Ok(None),
            Err(Errno::ENOMEM) if request.ring_size.is_none() => Ok(None),
            Err(errno) => bail!("cannot map a ring of {size} bytes: {}", explain(errno)),
        }
    }

    pub fn owner(&self) -> &Event {
        &self.owner
    }

    /// Passes each record's kind and all of its bytes to `each`.
    pub fn drain(&mut self, mut each: impl FnMut(u32, &[u8])) {
        let head = self.memory.word(HEAD).load(Ordering::Acquire);
        let mut tail = self.memory.word(TAIL).load(Ordering::Relaxed);
        let (memory, data_start) = (self.memory.read_only(), self.data_start);
        // SAFETY: it is only asked for bytes between the tail and the head, which the kernel leaves alone.
        let bytes = |at: usize, size: usize| unsafe { memory.bytes(data_start + at, size) };
        while tail < head {
            // Records are aligned, so a header never wraps.
            let at = tail as usize & (self.size - 1);
            let header = bytes(at, 8);
            let (kind, size) =
                (little_endian(&header[..4]) as u32, (little_endian(&header[6..]) as usize).max(8));
            match (at + size).checked_sub(self.size) {
                None | Some(0) => each(kind, bytes(at, size)),
                Some(wrapped) => {
                    self.joined.clear();
                    self.joined.extend_from_slice(bytes(at, size - wrapped));
                    self.joined.extend_from_slice(bytes(0, wrapped));
                    each(kind, &self.joined);
                }
            }
            tail += size as u64;
            // Large records give their room back at once.
            if size > 1024 {
                self.memory.word(TAIL).store(tail, Ordering::Release);
            }
        }
        self.memory.word(TAIL).store(tail, Ordering::Release);
    }
}

/// For each CPU, a ring for mappings and, if there are any sources, one for samples.
///
/// Where they do not all fit in the memory that may be locked, they all shrink, the larger kind
/// first. So no CPU is left with what the others spared.
pub fn open_all(request: &Request<'_>, cpus: &[u32]) -> Result<[Vec<Ring>; 2]> {
    let sources = &request.plan.sources;
    let copies_stacks =
        sources.iter().any(|source| source.call_graph.is_some_and(|graph| !graph.frame_pointers));
    let for_samples = if copies_stacks { WITH_STACKS } else { WITHOUT_STACKS };
    let [mut context, mut samples] =
        [FOR_CONTEXT, for_samples].map(|wanted| request.ring_size(wanted, cpus.len()));
    let sampled = if sources.is_empty() { &[] } else { cpus };
    let open = |cpus: &[u32], size, eager| -> Result<Option<Vec<_>>> {
        cpus.iter().map(|&cpu| Ring::open(request, cpu, size, eager)).collect()
    };
    loop {
        // Files are opened as soon as they are mapped, so each context record wakes us.
        if let Some(context_rings) = open(cpus, context, true)?
            && let Some(sample_rings) = open(sampled, samples, false)?
        {
            for (title, cpus, size) in [("samples", sampled, samples), ("mappings", cpus, context)]
            {
                if request.verbosity > 0 && !cpus.is_empty() {
                    note(format_args!("{title}: {} perf rings of {size} bytes", cpus.len()));
                }
            }
            return Ok([context_rings, sample_rings]);
        }
        let larger =
            if !sampled.is_empty() && samples > context { &mut samples } else { &mut context };
        if request.ring_size.is_some() || *larger <= page_size() {
            let or_less =
                if request.ring_size.is_some() { ", or ask for less with -m" } else { "" };
            bail!(
                "cannot lock {larger} bytes for each CPU's ring: raise `ulimit -l` or the sysctl kernel.perf_event_mlock_kb{or_less}"
            );
        }
        *larger /= 2;
    }
}
