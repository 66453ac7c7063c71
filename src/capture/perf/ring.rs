//! One CPU's ring of perf records.

use std::mem::offset_of;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;

use anyhow::{Result, anyhow, bail};
use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::attr;
use super::event::{Event, Owner};
use crate::capture::Request;
use crate::capture::transport::shared_memory::{SharedMemory, page_size};
use crate::error::explain;
use crate::model::little_endian;

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);
/// Below this, a default size is not halved again to fit the limit on locked memory.
const SMALLEST_DEFAULT: usize = 128 << 10;

pub struct Ring {
    memory: SharedMemory,
    owner: Event,
    data_start: usize,
    size: usize,
    /// Holds a record that wraps round the end.
    joined: Vec<u8>,
}

impl Ring {
    /// An `eager` ring wakes its reader for each record, any other only as it fills.
    pub fn open(request: &Request<'_>, cpu: u32, size: usize, eager: bool) -> Result<Self> {
        let attr = attr::ring_owner(request, if eager { 1 } else { size / 8 });
        let owner = Event::open(&attr, Owner::Ourselves, Some(cpu), request.verbosity > 1);
        let owner =
            owner.map_err(|errno| anyhow!("cannot open a perf event: {}", explain(errno)))?;
        match SharedMemory::map(owner.as_fd(), 0, page_size() + size, true) {
            Ok(memory) => {
                Ok(Self { memory, owner, data_start: page_size(), size, joined: Vec::new() })
            }
            Err(Errno::EPERM | Errno::ENOMEM)
                if request.ring_size.is_none() && size > SMALLEST_DEFAULT =>
            {
                Self::open(request, cpu, size / 2, eager)
            }
            Err(Errno::EPERM) => {
                bail!(
                    "cannot lock {size} bytes for a ring: raise the limit with `ulimit -l`, or ask for less with -m"
                )
            }
            Err(errno) => bail!("cannot map a ring of {size} bytes: {}", explain(errno)),
        }
    }

    pub fn owner(&self) -> &Event {
        &self.owner
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Passes each record's kind and all of its bytes to `each`.
    pub fn drain(&mut self, mut each: impl FnMut(u32, &[u8])) {
        let head = self.memory.word(HEAD).load(Ordering::Acquire);
        let mut tail = self.memory.word(TAIL).load(Ordering::Relaxed);
        // SAFETY: it is only asked for bytes between the tail and the head, which the kernel leaves alone.
        let bytes =
            |at: usize, size: usize| unsafe { self.memory.bytes(self.data_start + at, size) };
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
