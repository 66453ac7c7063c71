//! Putting records together.

use perf_event_open_sys::bindings as perf;

use crate::capture::wire::{Layout, Stamp};
use crate::model::{FileIdentity, Mapping, Pid, Tid};

/// A record's size is 16 bits wide, and a multiple of eight.
pub const LARGEST_RECORD: usize = 65528;

pub trait Put {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self;

    fn int(&mut self, number: u32) -> &mut Self {
        self.bytes(&number.to_le_bytes())
    }

    fn word(&mut self, number: u64) -> &mut Self {
        self.bytes(&number.to_le_bytes())
    }

    fn words(&mut self, numbers: &[u64]) -> &mut Self {
        self.bytes(bytemuck::cast_slice(numbers))
    }

    /// With a NUL, and padded to a multiple of eight.
    fn name(&mut self, name: &[u8]) -> &mut Self {
        self.bytes(name).bytes(&[0; 8][name.len() % 8..])
    }
}

impl Put for Vec<u8> {
    #[inline]
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }
}

/// The flags that say whose code a record is about.
pub fn mode(in_kernel: bool) -> u32 {
    if in_kernel { perf::PERF_RECORD_MISC_KERNEL } else { perf::PERF_RECORD_MISC_USER }
}

/// `body` must keep the record within its largest size.
pub fn record(out: &mut Vec<u8>, kind: u32, flags: u32, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    body(out.int(kind).int(flags));
    let size = (out.len() - start).next_multiple_of(8);
    debug_assert!(size <= LARGEST_RECORD);
    out.resize(start + size, 0);
    out[start + 6..start + 8].copy_from_slice(&(size as u16).to_le_bytes());
}

/// What ends each of the kernel's records but a sample.
pub fn trailer(out: &mut Vec<u8>, layout: &Layout, stamp: &Stamp) {
    let parts = [
        (perf::PERF_SAMPLE_TID, u64::from(stamp.pid.0) | u64::from(stamp.tid.0) << 32),
        (perf::PERF_SAMPLE_TIME, stamp.time.0),
        (perf::PERF_SAMPLE_ID, stamp.id),
        (perf::PERF_SAMPLE_STREAM_ID, stamp.id),
        (perf::PERF_SAMPLE_CPU, stamp.cpu.into()),
        (perf::PERF_SAMPLE_IDENTIFIER, stamp.id),
    ];
    for (_, word) in parts.iter().filter(|(part, _)| layout.sample_id_all && layout.has(*part)) {
        out.word(*word);
    }
}

pub fn mapping(
    out: &mut Vec<u8>,
    mapping: &Mapping<'_>,
    is_code: bool,
    layout: &Layout,
    stamp: &Stamp,
) {
    const LONGEST_PATH: usize = 4095;
    let in_kernel = stamp.pid == Pid::KERNEL;
    let id = mapping.identity.build_id();
    let flags = mode(in_kernel) | id.map_or(0, |_| perf::PERF_RECORD_MISC_MMAP_BUILD_ID);
    let (flags, access) = match is_code {
        true => (flags, libc::PROT_READ | libc::PROT_EXEC),
        false => (flags | perf::PERF_RECORD_MISC_MMAP_DATA, libc::PROT_READ),
    };
    let kind = match mapping.identity {
        FileIdentity::Unknown => perf::PERF_RECORD_MMAP,
        _ => perf::PERF_RECORD_MMAP2,
    };
    record(out, kind, flags, |out| {
        let Tid(tid) = stamp.tid;
        out.int(stamp.pid.0).int(tid).words(&[mapping.start.0, mapping.size, mapping.offset.0]);
        match mapping.identity {
            FileIdentity::BuildId { bytes, size } => out.int(size.into()).bytes(&bytes),
            FileIdentity::Inode { number, generation } => out.words(&[0, number, generation]),
            FileIdentity::Unknown => out,
        };
        if kind == perf::PERF_RECORD_MMAP2 {
            out.int(access as u32).int(libc::MAP_PRIVATE as u32);
        }
        let path = if mapping.path.is_empty() { b"//anon" } else { mapping.path };
        trailer(out.name(&path[..path.len().min(LONGEST_PATH)]), layout, stamp);
    });
}
