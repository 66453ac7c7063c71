//! An event's `perf_event_attr`, as far as a recording depends on it.

use perf_event_open_sys::bindings as perf;

use crate::capture::wire::Layout;
use crate::model::little_endian;

/// The smallest that any kernel had.
pub const SMALLEST: usize = 64;
const WRITTEN_SIZE: usize = 128;

/// Bits of `flags`.
pub const MMAP: u64 = 1 << 8;
pub const COMM: u64 = 1 << 9;
pub const FREQUENCY: u64 = 1 << 10;
pub const TASK: u64 = 1 << 13;
const SAMPLE_ID_ALL: u64 = 1 << 18;
pub const MMAP2: u64 = 1 << 23;
pub const COMM_EXEC: u64 = 1 << 24;
pub const USE_CLOCK: u64 = 1 << 25;
pub const BUILD_ID: u64 = 1 << 34;

#[derive(Clone, Debug, Default)]
pub struct Attr {
    pub kind: u32,
    pub config: u64,
    /// Or the frequency.
    pub period: u64,
    pub flags: u64,
    pub stack_size: u32,
    pub clock: i32,
    pub layout: Layout,
}

impl Attr {
    /// The fields that an older, shorter one lacks are zero.
    pub fn parse(bytes: &[u8]) -> Self {
        let field = |at: usize, size: usize| bytes.get(at..at + size).map_or(0, little_endian);
        let flags = field(40, 8);
        Self {
            kind: field(0, 4) as u32,
            config: field(8, 8),
            period: field(16, 8),
            flags,
            stack_size: field(88, 4) as u32,
            clock: field(92, 4) as i32,
            layout: Layout {
                sample_type: field(24, 8),
                read_format: field(32, 8),
                branch_sample_type: field(72, 8),
                sample_regs_user: field(80, 8),
                sample_id_all: flags & SAMPLE_ID_ALL != 0,
            },
        }
    }

    /// What its samples hold that a user could expect to see, and we do not show.
    pub fn unshown_content(&self) -> impl Iterator<Item = &'static str> + use<> {
        let has = |part| self.layout.has(part);
        let is_group = self.layout.read_format & u64::from(perf::PERF_FORMAT_GROUP) != 0;
        let all = [
            (
                has(perf::PERF_SAMPLE_BRANCH_STACK) && !self.layout.has_call_branches(),
                "branch stacks",
            ),
            (has(perf::PERF_SAMPLE_READ) && is_group, "the counts of a group's other members"),
            (
                has(perf::PERF_SAMPLE_DATA_SRC
                    | perf::PERF_SAMPLE_WEIGHT
                    | perf::PERF_SAMPLE_WEIGHT_STRUCT),
                "the weights or the sources of accesses",
            ),
            (has(perf::PERF_SAMPLE_REGS_INTR), "the registers at each interrupt"),
            (has(perf::PERF_SAMPLE_AUX), "a hardware trace"),
        ];
        all.into_iter().filter_map(|(is_there, content)| is_there.then_some(content))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let mut words = [0; WRITTEN_SIZE / 8];
        words[..6].copy_from_slice(&[
            pair(self.kind, WRITTEN_SIZE as u32),
            self.config,
            self.period,
            self.layout.sample_type,
            self.layout.read_format,
            self.flags | if self.layout.sample_id_all { SAMPLE_ID_ALL } else { 0 },
        ]);
        words[10] = self.layout.sample_regs_user;
        words[11] = pair(self.stack_size, self.clock as u32);
        words.map(u64::to_le_bytes).concat()
    }
}
