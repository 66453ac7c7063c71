//! Copying what a call's arguments point to, by the steps that the BPF program also follows.

use super::Setup;
use super::memory::Memory;
use crate::arch::{self, Memory as _};
use crate::capture::plan::{self, Action, Step};
use crate::model::{CallEntry, Pid, SegmentKind, Segments, Tid, little_endian};
use crate::os::descriptors;

const USUAL_COPY: usize = 64 << 10;
const LONGEST_COPY: usize = 1 << 20;
const LONGEST_ADDRESS: u64 = 128;
const LONGEST_CONTROL: u64 = 4096;
const MOST_ITEMS: usize = 8192;

struct Copier<'a> {
    setup: &'a Setup,
    pid: Pid,
    memory: Memory,
    call: &'a CallEntry<'a>,
    result: u64,
    word: u64,
    /// The most bytes of a buffer.
    data_limit: u64,
    copied: &'a mut Vec<u8>,
}

/// `result` is None at the call's entry.
pub fn arguments(
    setup: &Setup,
    (pid, tid): (Pid, Tid),
    call: &CallEntry<'_>,
    result: Option<i64>,
    copied: &mut Vec<u8>,
) {
    let moment = match result.map(crate::abi::errno::of_result) {
        None => plan::AT_ENTRY,
        Some(None) => plan::AT_SUCCESS,
        Some(Some(_)) => plan::AT_FAILURE,
    };
    let mut copier = Copier {
        setup,
        pid,
        memory: Memory(tid),
        call,
        result: result.unwrap_or(0) as u64,
        word: call.abi.word_size() as u64,
        data_limit: setup.string_limit as u64,
        copied,
    };
    setup
        .plans
        .steps(call)
        .filter(|step| step.moments & moment != 0)
        .for_each(|step| copier.run(step));
}

impl Copier<'_> {
    fn longest(&self) -> usize {
        self.setup.string_limit.saturating_add(1).clamp(USUAL_COPY, LONGEST_COPY)
    }

    fn items(&self, count: u64) -> u64 {
        count.min(self.setup.string_limit.min(MOST_ITEMS) as u64)
    }

    fn argument(&self, source: usize) -> u64 {
        let other = if source == plan::RESULT { self.result } else { libc::AT_FDCWD as u64 };
        self.call.registers.get(source).copied().unwrap_or(other)
    }

    fn count(&self, step: &Step) -> u64 {
        let given = self.argument(step.count_argument.into());
        match step.count_source {
            plan::COUNT_ARGUMENT => u64::from(given as u32),
            // With MSG_TRUNC the result can exceed the buffer.
            plan::COUNT_RESULT => self.result.min(given),
            plan::COUNT_POINTED => self.memory.read(given, 4).unwrap_or(0),
            plan::COUNT_BITS => u64::from(given as u32).div_ceil(8 * self.word) * self.word,
            _ => 1,
        }
    }

    fn keep(&mut self, kind: SegmentKind, address: u64, bytes: Vec<u8>) -> Vec<u8> {
        if !bytes.is_empty() && self.copied.len() < 2 * self.longest() {
            Segments::append(self.copied, kind, address, &bytes);
        }
        bytes
    }

    /// All of them, or none.
    fn bytes(&mut self, address: u64, size: u64) -> Vec<u8> {
        let size = if address == 0 { 0 } else { self.longest().min(size as usize) };
        let bytes = (size > 0).then(|| self.memory.bytes(address, size));
        self.keep(
            SegmentKind::Memory,
            address,
            bytes.filter(|bytes| bytes.len() == size).unwrap_or_default(),
        )
    }

    /// One byte past the limit tells whether the string ended there.
    fn string(&mut self, address: u64, limit: usize) {
        let most = limit.saturating_add(1).min(self.longest());
        let bytes = self.memory.until_zero(address, 1, most);
        if bytes.len() == most || bytes.last() == Some(&0) {
            self.keep(SegmentKind::Memory, address, bytes);
        }
    }

    fn words(&self, bytes: &[u8]) -> Vec<u64> {
        bytes.chunks_exact(self.word as usize).map(little_endian).collect()
    }

    fn run(&mut self, step: &Step) {
        let (address, count) = (self.argument(step.source.into()), self.count(step));
        let total = if step.count_source == plan::COUNT_RESULT { self.result } else { u64::MAX };
        match step.action() {
            Action::Bytes => {
                _ = self
                    .bytes(address, count.saturating_mul(step.unit.into()).min(step.limit.into()))
            }
            Action::Data => _ = self.bytes(address, count.min(self.data_limit)),
            Action::String => self.string(address, step.limit as usize),
            action @ (Action::Strings | Action::Pointers) => {
                let pointers = self.memory.until_zero(address, self.word as usize, self.longest());
                let pointers = self.keep(SegmentKind::Memory, address, pointers);
                let shown =
                    if matches!(action, Action::Strings) { self.items(u64::MAX) } else { 0 };
                for string in self.words(&pointers).into_iter().take(shown as usize) {
                    self.string(string, self.setup.string_limit);
                }
            }
            Action::Vector => {
                self.vector(address, self.argument(step.count_argument.into()), total)
            }
            Action::Message => self.message(address, total),
            // Each adds an eighth word to a message's seven, which is its length.
            Action::Messages => {
                let headers = self.bytes(address, self.items(count) * 8 * self.word);
                for (index, header) in (0..).zip(self.words(&headers).chunks_exact(8)) {
                    let total = if total == u64::MAX { total } else { u64::from(header[7] as u32) };
                    self.message(address + index * 8 * self.word, total);
                }
            }
            Action::Indirect if address != 0 => {
                let target = self
                    .memory
                    .read(address.wrapping_add(step.count_argument.into()), self.word as usize);
                self.bytes(target.unwrap_or(0), step.unit.into());
            }
            // The old arguments were read whole at the entry.
            Action::Indirect | Action::NewImage => {}
            Action::SignalMask => {
                let address =
                    self.call.stack_pointer.wrapping_add(arch::saved_signal_mask(self.call.abi));
                self.keep(SegmentKind::SignalMask, address, self.memory.bytes(address, 8));
            }
            // Netlink messages are decoded rather than quoted, so all of their bytes are needed.
            Action::DetectNetlink if descriptors::is_netlink(self.memory.0, address as i32) => {
                self.data_limit = self.longest() as u64;
                self.describe(address as i32);
            }
            Action::DescribeFd if self.setup.describes_paths => self.describe(address as i32),
            Action::DescribeFds if self.setup.describes_paths => {
                self.describe_list(step, address, count)
            }
            Action::DetectNetlink | Action::DescribeFd | Action::DescribeFds => {}
        }
    }

    /// An iovec array, and the start of each buffer that holds some of the `total` bytes.
    fn vector(&mut self, address: u64, count: u64, mut total: u64) {
        let items = self.bytes(address, self.items(count) * 2 * self.word);
        for item in self.words(&items).chunks_exact(2) {
            let size = item[1].min(total);
            total -= size;
            self.bytes(item[0], size.min(self.data_limit));
        }
    }

    fn message(&mut self, address: u64, total: u64) {
        let header = self.bytes(address, 7 * self.word);
        if let [name, name_size, vector, count, control, control_size, _flags] =
            self.words(&header)[..]
        {
            self.bytes(name, u64::from(name_size as u32).min(LONGEST_ADDRESS));
            self.bytes(control, control_size.min(LONGEST_CONTROL));
            self.vector(vector, count, total);
        }
    }

    fn describe(&mut self, fd: i32) {
        if let Some(bytes) = descriptors::describe(self.pid, self.memory.0, fd) {
            self.keep(SegmentKind::Descriptor, u64::from(fd as u32), bytes);
        }
    }

    fn describe_list(&mut self, step: &Step, address: u64, count: u64) {
        let (limit, unit) = (step.limit as usize, usize::from(step.unit));
        let descriptors: Vec<_> = if step.count_source == plan::COUNT_BITS {
            let bits = self.memory.bytes(address, (count as usize).min(limit / 8));
            (0..8 * bits.len())
                .filter(|bit| bits[bit / 8] >> (bit % 8) & 1 == 1)
                .map(|bit| bit as i32)
                .collect()
        } else {
            let count = if step.count_source == plan::COUNT_FIXED {
                limit
            } else {
                limit.min(count as usize)
            };
            let items = self.memory.bytes(address, count * unit);
            items.chunks_exact(unit).map(|item| little_endian(&item[..4]) as i32).collect()
        };
        descriptors.into_iter().filter(|&fd| fd >= 0).for_each(|fd| self.describe(fd));
    }
}
