//! A sample's parts, and the trailer that other records borrow from it.

use perf_event_open_sys::bindings as perf;

use crate::model::{Abi, Cursor, NO_CPU, Pid, Tid, Timestamp, little_endian};

/// Which optional parts one event's records have. The names are those of its attributes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_id_all: bool,
}

/// Where and when a record was made, as far as it says.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub pid: Pid,
    pub tid: Tid,
    pub time: Timestamp,
    pub cpu: u32,
    pub id: u64,
}

#[derive(Default)]
pub struct Parts<'a> {
    pub stamp: Stamp,
    pub ip: u64,
    pub data_address: u64,
    pub period: Option<u64>,
    pub call_chain: &'a [u8],
    pub raw: &'a [u8],
    /// Three words each: from where, to where, and flags. The latest comes first.
    pub branches: &'a [u8],
    pub registers: Option<(Abi, &'a [u8])>,
    /// The room that the stack copy was given.
    stack_size: usize,
    /// The stack copy and all that follows it.
    pub rest: &'a [u8],
}

impl Default for Stamp {
    fn default() -> Self {
        Self { pid: Pid(0), tid: Tid(0), time: Timestamp(0), cpu: NO_CPU, id: 0 }
    }
}

impl<'a> Parts<'a> {
    /// The part of the stack copy that the kernel filled.
    pub fn stack(&self) -> Option<&'a [u8]> {
        let mut cursor = Cursor(self.rest);
        match cursor.bytes(self.stack_size)? {
            [] => Some(&[]),
            copy => copy.get(..cursor.word()? as usize),
        }
    }
}

impl Layout {
    pub fn has(&self, part: u32) -> bool {
        self.sample_type & u64::from(part) != 0
    }

    /// How many of the words that `parts` names are there.
    fn count(&self, parts: u32) -> usize {
        (self.sample_type & u64::from(parts)).count_ones() as usize
    }

    /// The id of the event that made a record. It is in the same place for all events of a file.
    #[inline]
    pub fn id(&self, record: &[u8]) -> Option<u64> {
        let is_sample = super::kind(record) == perf::PERF_RECORD_SAMPLE;
        let mut words = super::body(record).0.chunks_exact(8).map(little_endian);
        let before = perf::PERF_SAMPLE_IP
            | perf::PERF_SAMPLE_TID
            | perf::PERF_SAMPLE_TIME
            | perf::PERF_SAMPLE_ADDR;
        match (self.has(perf::PERF_SAMPLE_IDENTIFIER), self.has(perf::PERF_SAMPLE_ID)) {
            _ if !is_sample && !self.sample_id_all => None,
            (true, _) if is_sample => words.next(),
            (true, _) => words.next_back(),
            (_, true) if is_sample => words.nth(self.count(before)),
            (_, true) => {
                words.nth_back(self.count(perf::PERF_SAMPLE_STREAM_ID | perf::PERF_SAMPLE_CPU))
            }
            _ => None,
        }
    }

    /// The word of an optional part, or `absent`.
    fn word(&self, cursor: &mut Cursor<'_>, part: u32, absent: u64) -> Option<u64> {
        if self.has(part) { cursor.word() } else { Some(absent) }
    }

    fn thread_and_time(&self, cursor: &mut Cursor<'_>) -> Option<Stamp> {
        let ids = self.word(cursor, perf::PERF_SAMPLE_TID, 0)?;
        let time = Timestamp(self.word(cursor, perf::PERF_SAMPLE_TIME, 0)?);
        Some(Stamp { pid: Pid(ids as u32), tid: Tid((ids >> 32) as u32), time, ..Stamp::default() })
    }

    fn id_and_cpu(&self, cursor: &mut Cursor<'_>, stamp: Stamp) -> Option<Stamp> {
        let id = self.word(cursor, perf::PERF_SAMPLE_ID, stamp.id)?;
        self.word(cursor, perf::PERF_SAMPLE_STREAM_ID, 0)?;
        let cpu = self.word(cursor, perf::PERF_SAMPLE_CPU, NO_CPU.into())? as u32;
        Some(Stamp { id, cpu, ..stamp })
    }

    /// Any record of the kernel's but a sample: its own content, and its trailer.
    pub fn split_trailer<'a>(&self, record: &'a [u8]) -> Option<(Cursor<'a>, Stamp)> {
        let mut cursor = super::body(record);
        if !self.sample_id_all {
            return Some((cursor, Stamp::default()));
        }
        let parts = perf::PERF_SAMPLE_TID
            | perf::PERF_SAMPLE_TIME
            | perf::PERF_SAMPLE_ID
            | perf::PERF_SAMPLE_STREAM_ID
            | perf::PERF_SAMPLE_CPU
            | perf::PERF_SAMPLE_IDENTIFIER;
        let content = cursor.bytes(cursor.0.len().checked_sub(8 * self.count(parts))?)?;
        let stamp = self.thread_and_time(&mut cursor)?;
        let stamp = self.id_and_cpu(&mut cursor, stamp)?;
        let id = self.word(&mut cursor, perf::PERF_SAMPLE_IDENTIFIER, stamp.id)?;
        Some((Cursor(content), Stamp { id, ..stamp }))
    }

    /// A sample's stamp, its instruction's address and its data's.
    #[inline(always)]
    fn start(&self, cursor: &mut Cursor<'_>) -> Option<(Stamp, u64, u64)> {
        let id = self.word(cursor, perf::PERF_SAMPLE_IDENTIFIER, 0)?;
        let ip = self.word(cursor, perf::PERF_SAMPLE_IP, 0)?;
        let stamp = Stamp { id, ..self.thread_and_time(cursor)? };
        let data_address = self.word(cursor, perf::PERF_SAMPLE_ADDR, 0)?;
        Some((self.id_and_cpu(cursor, stamp)?, ip, data_address))
    }

    #[inline]
    pub fn stamp(&self, sample: &[u8]) -> Option<Stamp> {
        self.start(&mut super::body(sample)).map(|(stamp, ..)| stamp)
    }

    #[inline(always)]
    pub fn split<'a>(&self, sample: &'a [u8]) -> Option<Parts<'a>> {
        let cursor = &mut super::body(sample);
        let (stamp, ip, data_address) = self.start(cursor)?;
        let mut parts = Parts { stamp, ip, data_address, ..Parts::default() };
        if self.has(perf::PERF_SAMPLE_PERIOD) {
            parts.period = Some(cursor.word()?);
        }
        if self.has(perf::PERF_SAMPLE_READ) {
            self.skip_counts(cursor)?;
        }
        if self.has(perf::PERF_SAMPLE_CALLCHAIN) {
            let count = cursor.word()?;
            parts.call_chain = cursor.words(count)?;
        }
        if self.has(perf::PERF_SAMPLE_RAW) {
            let size = cursor.int()? as usize;
            parts.raw = cursor.bytes(size)?;
        }
        if self.has(perf::PERF_SAMPLE_BRANCH_STACK) {
            parts.branches = self.branches(cursor)?;
        }
        let register_count = self.sample_regs_user.count_ones().into();
        parts.registers = match self.word(cursor, perf::PERF_SAMPLE_REGS_USER, 0)? as u32 {
            perf::PERF_SAMPLE_REGS_ABI_NONE => None,
            perf::PERF_SAMPLE_REGS_ABI_32 => Some((Abi::Compat, cursor.words(register_count)?)),
            _ => Some((Abi::Native, cursor.words(register_count)?)),
        };
        if self.has(perf::PERF_SAMPLE_STACK_USER) {
            parts.stack_size = cursor.word()? as usize;
            parts.rest = cursor.0;
        }
        Some(parts)
    }

    fn skip_counts(&self, cursor: &mut Cursor<'_>) -> Option<()> {
        let count = |bits: u32| u64::from((self.read_format & u64::from(bits)).count_ones());
        let members = if count(perf::PERF_FORMAT_GROUP) == 1 { cursor.word()? } else { 1 };
        let each = 1 + count(perf::PERF_FORMAT_ID | perf::PERF_FORMAT_LOST);
        cursor.words(count(
            perf::PERF_FORMAT_TOTAL_TIME_ENABLED | perf::PERF_FORMAT_TOTAL_TIME_RUNNING,
        ))?;
        cursor.words(members.checked_mul(each)?).map(drop)
    }

    fn branches<'a>(&self, cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
        let has = |bit: u32| u64::from(self.branch_sample_type & u64::from(bit) != 0);
        let count = cursor.word()?;
        cursor.words(has(perf::PERF_SAMPLE_BRANCH_HW_INDEX))?;
        let branches = cursor.words(count.checked_mul(3)?)?;
        cursor.words(count * has(perf::PERF_SAMPLE_BRANCH_COUNTERS))?;
        Some(branches)
    }

    /// Whether its branches are the calls that have not returned, as `--call-graph lbr` has them.
    pub fn has_call_branches(&self) -> bool {
        self.has(perf::PERF_SAMPLE_BRANCH_STACK)
            && self.branch_sample_type & u64::from(perf::PERF_SAMPLE_BRANCH_CALL_STACK) != 0
    }
}
