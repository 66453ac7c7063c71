//! perf's records, as the attributes in `attr.rs` shape them.

use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use rustc_hash::FxHashMap;

use crate::capture::wire::{self, HEADER, Parts};
use crate::model::{
    Body, Noted, Pid, ProcessAddress, Record, Sample, Slots, Tid, Timestamp, little_endian,
};

/// The ids, the time, the CPU and the event that end every record but a sample.
const TRAILER: usize = 32;

/// How one source's samples are read.
#[derive(Clone)]
pub struct Layout {
    source: usize,
    parts: wire::Layout,
}

impl Layout {
    pub fn new(source: usize, attr: &perf_event_attr) -> Self {
        let parts = wire::Layout {
            sample_type: attr.sample_type,
            sample_regs_user: attr.sample_regs_user,
            ..context_layout()
        };
        Self { source, parts }
    }
}

fn context_layout() -> wire::Layout {
    let sample_type = super::attr::IDENTITY.into();
    wire::Layout { sample_type, sample_id_all: true, ..wire::Layout::default() }
}

#[derive(Clone, Default)]
pub struct Layouts(FxHashMap<u64, Layout>);

impl Layouts {
    pub fn insert(&mut self, id: u64, layout: Layout) {
        self.0.insert(id, layout);
    }

    fn split<'a>(&self, sample: &'a [u8]) -> Option<(&Layout, Parts<'a>)> {
        let layout = self.0.get(&wire::body(sample).word()?)?;
        Some((layout, layout.parts.split(sample)?))
    }

    /// A sample's time, and its size without the part of the stack copy that was not filled.
    pub fn measure(&self, sample: &[u8]) -> (Timestamp, usize) {
        let Some((_, parts)) = self.split(sample) else { return (Timestamp(0), sample.len()) };
        let filled = parts.stack().map_or(0, <[u8]>::len);
        (parts.stamp.time, sample.len() - parts.rest.len() + filled)
    }
}

pub fn trailing_time(record: &[u8]) -> Timestamp {
    Timestamp(record.last_chunk::<TRAILER>().map_or(0, |trailer| little_endian(&trailer[8..16])))
}

pub fn lost_count(record: &[u8]) -> &[u8] {
    record.get(HEADER + 8..HEADER + 16).unwrap_or_default()
}

pub fn process(record: &[u8]) -> Pid {
    Pid(wire::body(record).int().unwrap_or(0))
}

/// For a fork or exit record, the process if it is about a first thread.
pub fn changed_process(record: &[u8]) -> Option<Pid> {
    let mut cursor = wire::body(record);
    let (pid, _parent, tid) = (cursor.int()?, cursor.int()?, cursor.int()?);
    (pid == tid).then_some(Pid(pid))
}

type IdsBySourceAndCpu = FxHashMap<(usize, u32), u64>;

#[derive(Default)]
pub struct Decoder {
    layouts: Layouts,
    /// Where a thread may have an event twice, the one that counts for each source and CPU.
    first_ids: Option<FxHashMap<Tid, IdsBySourceAndCpu>>,
    call_chain: Vec<u64>,
    /// By CPU, what was copied for its next sample, and when.
    frames: FxHashMap<u32, (Option<Timestamp>, Noted)>,
}

impl Decoder {
    pub fn new(layouts: Layouts, may_duplicate: bool) -> Self {
        Self { layouts, first_ids: may_duplicate.then(FxHashMap::default), ..Self::default() }
    }

    pub fn hold_frames(&mut self, cpu: u32, time: Timestamp, copied: Slots<'_>) {
        let (copied_at, noted) = self.frames.entry(cpu).or_default();
        *copied_at = Some(time);
        copied.0.clone_into(&mut noted.stack_slots);
    }

    pub fn decode<'a>(&'a mut self, record: &'a [u8]) -> Option<Record<'a>> {
        if wire::kind(record) == perf::PERF_RECORD_SAMPLE {
            return self.sample(record);
        }
        let record = wire::context(&context_layout(), record)??;
        if let (Body::Gone, Some(threads)) = (&record.body, &mut self.first_ids) {
            threads.remove(&record.tid);
        }
        Some(record)
    }

    /// `record` has been cut to the size that `measure` gave.
    fn sample<'a>(&'a mut self, record: &'a [u8]) -> Option<Record<'a>> {
        let (layout, parts) = self.layouts.split(record)?;
        let wire::Stamp { pid, tid, time, cpu, id } = parts.stamp;
        // Any that are older were for a sample that has been lost.
        const LONGEST_LEAD_NS: u64 = 100_000;
        let noted = self.frames.get_mut(&cpu).and_then(|(copied_at, noted)| {
            (time.nanos_since(copied_at.take()?) <= LONGEST_LEAD_NS).then_some(&*noted)
        });
        if let Some(threads) = &mut self.first_ids
            && *threads.entry(tid).or_default().entry((layout.source, cpu)).or_insert(id) != id
        {
            return None;
        }
        self.call_chain.clear();
        self.call_chain.extend(parts.call_chain.chunks_exact(8).map(little_endian));
        let sample = Sample {
            source: layout.source,
            ip: ProcessAddress(parts.ip),
            data_address: parts.data_address,
            period: parts.period,
            raw: parts.raw,
            call_chain: &self.call_chain,
            registers: parts.registers,
            stack: parts.rest,
            noted,
            ..Sample::default()
        };
        Some(Record { time, cpu, pid, tid, body: Body::Sample(sample) })
    }
}
