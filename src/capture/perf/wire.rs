//! perf's records, as the attributes in `attr.rs` shape them.

use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use rustc_hash::FxHashMap;

use super::definitions::Fields;
use crate::model::{
    Abi, Body, Comm, FileIdentity, FileOffset, Hit, Mapping, Pid, ProcessAddress, Record, Sample,
    Tid, Timestamp, little_endian, until_nul,
};

const HEADER: usize = 8;
/// The ids, the time, the CPU and the event that end every record but a sample.
const TRAILER: usize = 32;

/// Which optional parts one event's samples have.
#[derive(Clone)]
pub struct Layout {
    source: usize,
    sample_type: u64,
    register_count: usize,
    fields: Option<Fields>,
}

impl Layout {
    pub fn new(source: usize, attr: &perf_event_attr, fields: Option<Fields>) -> Self {
        Self {
            source,
            sample_type: attr.sample_type,
            register_count: attr.sample_regs_user.count_ones() as usize,
            fields,
        }
    }
}

#[derive(Clone, Default)]
pub struct Layouts(FxHashMap<u64, Layout>);

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn bytes(&mut self, size: usize) -> Option<&'a [u8]> {
        self.0.split_off(..size)
    }

    fn int(&mut self) -> Option<u32> {
        self.bytes(4).map(|bytes| little_endian(bytes) as u32)
    }

    fn word(&mut self) -> Option<u64> {
        self.bytes(8).map(little_endian)
    }
}

/// A sample, split up.
struct Parts<'a> {
    id: u64,
    ip: u64,
    pid: Pid,
    tid: Tid,
    time: Timestamp,
    data_address: u64,
    cpu: u32,
    period: Option<u64>,
    call_chain: &'a [u8],
    raw: &'a [u8],
    registers: Option<(Abi, &'a [u8])>,
    /// The stack copy and all that follows it.
    rest: &'a [u8],
}

impl Layouts {
    pub fn insert(&mut self, id: u64, layout: Layout) {
        self.0.insert(id, layout);
    }

    fn split<'a>(&self, sample: &'a [u8]) -> Option<(&Layout, Parts<'a>)> {
        let mut cursor = Cursor(sample.get(HEADER..)?);
        let (id, ip, pid, tid, time) = (
            cursor.word()?,
            cursor.word()?,
            Pid(cursor.int()?),
            Tid(cursor.int()?),
            Timestamp(cursor.word()?),
        );
        let layout = self.0.get(&id)?;
        let has = |part: u32| layout.sample_type & u64::from(part) != 0;
        let mut parts = Parts {
            id,
            ip,
            pid,
            tid,
            time,
            data_address: if has(perf::PERF_SAMPLE_ADDR) { cursor.word()? } else { 0 },
            cpu: cursor.word()? as u32,
            period: if has(perf::PERF_SAMPLE_PERIOD) { cursor.word() } else { None },
            call_chain: &[],
            raw: &[],
            registers: None,
            rest: &[],
        };
        if has(perf::PERF_SAMPLE_CALLCHAIN) {
            let count = cursor.word()? as usize;
            parts.call_chain = cursor.bytes(count.checked_mul(8)?)?;
        }
        if has(perf::PERF_SAMPLE_RAW) {
            let size = cursor.int()? as usize;
            parts.raw = cursor.bytes(size)?;
        }
        if has(perf::PERF_SAMPLE_REGS_USER) {
            parts.registers = match cursor.word()? as u32 {
                perf::PERF_SAMPLE_REGS_ABI_NONE => None,
                perf::PERF_SAMPLE_REGS_ABI_32 => {
                    Some((Abi::Compat, cursor.bytes(8 * layout.register_count)?))
                }
                _ => Some((Abi::Native, cursor.bytes(8 * layout.register_count)?)),
            };
        }
        if has(perf::PERF_SAMPLE_STACK_USER) {
            cursor.word()?;
            parts.rest = cursor.0;
        }
        Some((layout, parts))
    }

    /// A sample's time, and its size without the part of the stack copy that was not filled.
    pub fn measure(&self, sample: &[u8]) -> (Timestamp, usize) {
        let Some((_, parts)) = self.split(sample) else { return (Timestamp(0), sample.len()) };
        let filled = parts
            .rest
            .split_last_chunk::<8>()
            .map_or(0, |(copy, filled)| copy.len().min(little_endian(filled) as usize));
        (parts.time, sample.len() - parts.rest.len() + filled)
    }
}

pub fn trailing_time(record: &[u8]) -> Timestamp {
    Timestamp(record.last_chunk::<TRAILER>().map_or(0, |trailer| little_endian(&trailer[8..16])))
}

pub fn lost_count(record: &[u8]) -> &[u8] {
    record.get(HEADER + 8..HEADER + 16).unwrap_or_default()
}

/// For a fork or exit record, the process if it is about a first thread.
pub fn changed_process(record: &[u8]) -> Option<Pid> {
    let mut cursor = Cursor(record.get(HEADER..)?);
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
    words: Vec<u64>,
}

impl Decoder {
    pub fn new(layouts: Layouts, may_duplicate: bool) -> Self {
        Self { layouts, first_ids: may_duplicate.then(FxHashMap::default), ..Self::default() }
    }

    pub fn decode<'a>(&'a mut self, time: Timestamp, record: &'a [u8]) -> Option<Record<'a>> {
        let (kind, flags) =
            (little_endian(record.get(..4)?) as u32, little_endian(record.get(4..6)?) as u32);
        if kind == perf::PERF_RECORD_SAMPLE {
            return self.sample(record);
        }
        let (content, trailer) = record.get(HEADER..)?.split_last_chunk::<TRAILER>()?;
        let mut cursor = Cursor(content);
        let (pid, mut tid) = (Pid(cursor.int()?), Tid(cursor.int()?));
        let body = match kind {
            perf::PERF_RECORD_COMM => Body::Renamed {
                comm: Comm::new(cursor.0),
                by_exec: flags & perf::PERF_RECORD_MISC_COMM_EXEC != 0,
            },
            perf::PERF_RECORD_MMAP2 => Body::Mapping(mapping(&mut cursor, flags)?),
            perf::PERF_RECORD_FORK => {
                let parent_pid = Pid(tid.0);
                tid = Tid(cursor.int()?);
                Body::Forked { parent_pid, parent_tid: Tid(cursor.int()?) }
            }
            perf::PERF_RECORD_EXIT => {
                tid = Tid(cursor.int()?);
                self.first_ids.as_mut().map(|threads| threads.remove(&tid));
                Body::Gone
            }
            _ => return None,
        };
        Some(Record { time, cpu: little_endian(&trailer[16..20]) as u32, pid, tid, body })
    }

    /// `record` has been cut to the size that `measure` gave.
    fn sample<'a>(&'a mut self, record: &'a [u8]) -> Option<Record<'a>> {
        let (layout, parts) = self.layouts.split(record)?;
        if let Some(threads) = &mut self.first_ids
            && *threads
                .entry(parts.tid)
                .or_default()
                .entry((layout.source, parts.cpu))
                .or_insert(parts.id)
                != parts.id
        {
            return None;
        }
        self.call_chain.clear();
        self.call_chain.extend(parts.call_chain.chunks_exact(8).map(little_endian));
        let mut hit = None;
        if let Some(fields) = &layout.fields {
            let mut cursor = Cursor(parts.raw.get(fields.start..)?);
            let (site, address) = (cursor.int()? as usize, little_endian(&parts.raw[8..16]));
            self.words.clear();
            self.words.extend(
                fields.sizes.iter().map_while(|&size| cursor.bytes(size.into()).map(little_endian)),
            );
            hit = Some(Hit {
                site,
                address,
                words: &self.words,
                strings: cursor.bytes(4 * fields.strings)?,
                raw: parts.raw,
            });
        }
        let sample = Sample {
            source: layout.source,
            ip: ProcessAddress(parts.ip),
            data_address: parts.data_address,
            period: parts.period,
            raw: parts.raw,
            hit,
            call_chain: &self.call_chain,
            registers: parts.registers,
            stack: parts.rest,
        };
        Some(Record {
            time: parts.time,
            cpu: parts.cpu,
            pid: parts.pid,
            tid: parts.tid,
            body: Body::Sample(sample),
        })
    }
}

fn mapping<'a>(cursor: &mut Cursor<'a>, flags: u32) -> Option<Mapping<'a>> {
    let (start, size, offset) =
        (ProcessAddress(cursor.word()?), cursor.word()?, FileOffset(cursor.word()?));
    let file = cursor.bytes(24)?;
    let identity = match flags & perf::PERF_RECORD_MISC_MMAP_BUILD_ID {
        0 => FileIdentity::Inode {
            number: little_endian(&file[8..16]),
            generation: little_endian(&file[16..]),
        },
        _ => FileIdentity::BuildId { bytes: file[4..].try_into().ok()?, size: file[0] },
    };
    let _protection_and_flags = cursor.word()?;
    Some(Mapping { start, size, offset, identity, path: until_nul(cursor.0) })
}
