//! Runs a program in this process, on a thread that is stopped or asleep.

use rustc_hash::FxHashMap;

use super::{
    Code, INPUTS, Instruction, Limits, MOST_KEPT, MOST_STEPS, Op, RESULT_TAG, VARIABLES, ZERO,
};
use crate::model::{Pid, Slot, SlotKind, SlotStatus, little_endian};

/// No page is smaller.
const PAGE: u64 = 4096;
/// Loads read this much at once, since a read of another process costs a system call.
const BLOCK: usize = 256;

/// What a program can see of a thread.
pub trait Memory {
    /// Whether a read costs no system call, so that reading ahead gains nothing.
    const IS_CHEAP: bool = false;

    /// Whether all of `buffer` could be filled.
    fn read_exact(&self, address: u64, buffer: &mut [u8]) -> bool;

    /// A `Descriptor` and what follows it.
    fn describe(&self, fd: i32) -> Option<Vec<u8>>;

    fn is_netlink(&self, fd: i32) -> bool;

    fn is_socket(&self, _fd: i32) -> bool {
        false
    }

    /// Tells the thread from the others of its process.
    fn thread_id(&self) -> u32 {
        0
    }

    /// A word of the vector registers, where the engine can read those.
    fn vector_word(&self, _index: usize) -> Option<u64> {
        None
    }
}

pub type Inputs = [Option<u64>; INPUTS as usize];

/// A process, a frame in it, and a tag.
type KeptKey = (Pid, [u64; 2], u16);

pub struct Executor {
    limits: Limits,
    /// When the first is full it replaces the second, so that calls which never return age out.
    kept: [FxHashMap<KeptKey, u64>; 2],
    /// That of the last run's slots, which the next are likely to have too.
    last_size: usize,
}

struct Run<'a, M> {
    executor: &'a mut Executor,
    pid: Pid,
    memory: &'a M,
    variables: [Option<u64>; VARIABLES],
    frame: Option<[u64; 2]>,
    /// The last block that was loaded from, and its address.
    block: Option<(u64, [u8; BLOCK])>,
    /// The bytes of the slot that is being copied.
    data: Vec<u8>,
    slots: Vec<u8>,
}

enum Next {
    /// By so many instructions, counted from the next.
    MoveOn(i32),
    End,
    Overflow,
    Discard,
}

const ONWARD: Next = Next::MoveOn(0);
/// A string takes one step for each page.
const AGAIN: Next = Next::MoveOn(-1);

impl Executor {
    pub fn new(limits: Limits) -> Self {
        Self { limits, kept: Default::default(), last_size: 0 }
    }

    /// The slots of the program at `start`. None if it discards the event.
    pub fn run(
        &mut self,
        code: &Code,
        start: u32,
        inputs: &Inputs,
        pid: Pid,
        memory: &impl Memory,
    ) -> Option<Vec<u8>> {
        self.run_tagged(code, start, inputs, pid, memory).map(|(slots, _)| slots)
    }

    /// Also gives what the program has left in `RESULT_TAG`.
    pub fn run_tagged(
        &mut self,
        code: &Code,
        start: u32,
        inputs: &Inputs,
        pid: Pid,
        memory: &impl Memory,
    ) -> Option<(Vec<u8>, u16)> {
        let mut variables = [None; VARIABLES];
        variables[..inputs.len()].copy_from_slice(inputs);
        variables[usize::from(ZERO)] = Some(0);
        let (data, slots) = (Vec::new(), Vec::with_capacity(self.last_size));
        let mut run =
            Run { executor: self, pid, memory, variables, frame: None, block: None, data, slots };
        let mut at = start;
        for _ in 0..MOST_STEPS {
            match code
                .instructions()
                .get(at as usize)
                .map_or(Next::End, |instruction| run.step(instruction))
            {
                Next::MoveOn(by) => at = at.wrapping_add_signed(by).wrapping_add(1),
                Next::End => return Some(run.finish()),
                Next::Discard => return None,
                Next::Overflow => break,
            }
        }
        Slot { status: SlotStatus::NoRoom, ..Slot::new(SlotKind::Overflow, 0, &[]) }
            .append_to(&mut run.slots);
        Some(run.finish())
    }

    fn keep(&mut self, key: KeptKey, value: Option<u64>) {
        self.recall(key);
        if self.kept[0].len() >= MOST_KEPT {
            self.kept[1] = std::mem::take(&mut self.kept[0]);
        }
        self.kept[0].extend(value.map(|value| (key, value)));
    }

    fn recall(&mut self, key: KeptKey) -> Option<u64> {
        self.kept.iter_mut().find_map(|kept| kept.remove(&key))
    }
}

impl<M: Memory> Run<'_, M> {
    fn variable(&self, index: u8) -> Option<u64> {
        self.variables[usize::from(index) % VARIABLES]
    }

    fn finish(&mut self) -> (Vec<u8>, u16) {
        self.executor.last_size = self.slots.len();
        (std::mem::take(&mut self.slots), self.variable(RESULT_TAG).unwrap_or(0) as u16)
    }

    fn step(&mut self, instruction: &Instruction) -> Next {
        let a = self.variable(instruction.a).map(|a| a.wrapping_add(instruction.added_to_a));
        let b = self.variable(instruction.b).map(|b| b.wrapping_add(instruction.added_to_b));
        let both = a.zip(b);
        let jump_if = |is_taken: bool| Next::MoveOn(if is_taken { instruction.jump } else { 0 });
        let kept_key = self.frame.map(|frame| (self.pid, frame, instruction.tag));
        let result = match instruction.op.try_into().unwrap_or(Op::End) {
            Op::End => return Next::End,
            Op::Discard => return Next::Discard,
            Op::Add => both.map(|(a, b)| a.wrapping_add(b)),
            Op::Subtract => both.map(|(a, b)| a.wrapping_sub(b)),
            Op::Multiply => both.map(|(a, b)| a.wrapping_mul(b)),
            Op::And => both.map(|(a, b)| a & b),
            Op::Smaller => both.map(|(a, b)| a.min(b)),
            Op::ShiftRight => both.map(|(a, b)| a >> (b % 64)),
            Op::Load => both.and_then(|(a, _)| self.load(a, instruction.size.min(8).into())),
            Op::IfNetlink => {
                both.map(|(a, b)| if self.memory.is_netlink(a as i32) { b } else { 0 })
            }
            // No record is lost here, and the target waits for its reader.
            Op::Allowance => match both {
                Some((fd, _)) if instruction.size == 0 || self.memory.is_socket(fd as i32) => {
                    Some(super::traffic::LONGEST_COPY as u64)
                }
                _ => None,
            },
            Op::Vector => both.and_then(|(a, _)| self.memory.vector_word(a as usize)),
            Op::Recall => kept_key.and_then(|key| self.executor.recall(key)),
            Op::Value => {
                let status = if both.is_some() { SlotStatus::Read } else { SlotStatus::Unreadable };
                return self.mark(instruction, both.map_or(0, |(a, _)| a), status);
            }
            Op::Bytes => return both.map_or(ONWARD, |(a, b)| self.bytes(instruction, a, b)),
            Op::String => return both.map_or(ONWARD, |(a, _)| self.string(instruction, a)),
            Op::Describe => return both.map_or(ONWARD, |(a, _)| self.describe(instruction, a)),
            Op::JumpIfEqual => return jump_if(both.is_some_and(|(a, b)| a == b)),
            Op::JumpIfDifferent => return jump_if(both.is_some_and(|(a, b)| a != b)),
            Op::JumpIfBelow => return jump_if(both.is_some_and(|(a, b)| a < b)),
            Op::JumpIfNotBelow => return jump_if(both.is_some_and(|(a, b)| a >= b)),
            Op::JumpIfUnknown => return jump_if(both.is_none()),
            Op::Frame => {
                let of_thread = u64::MAX - u64::from(self.memory.thread_id());
                self.frame = both.map(|(a, b)| [a, if b == u64::MAX { of_thread } else { b }]);
                return ONWARD;
            }
            Op::Keep => {
                if let Some(key) = kept_key {
                    self.executor.keep(key, both.map(|(a, _)| a));
                }
                return ONWARD;
            }
        };
        self.variables[usize::from(instruction.to) % VARIABLES] = result;
        ONWARD
    }

    fn load(&mut self, address: u64, size: usize) -> Option<u64> {
        let (start, at) = (address & !(BLOCK as u64 - 1), address as usize % BLOCK);
        if M::IS_CHEAP || at + size > BLOCK {
            let mut bytes = [0; 8];
            return self
                .memory
                .read_exact(address, &mut bytes[..size])
                .then(|| little_endian(&bytes));
        }
        if self.block.as_ref().is_none_or(|(held, _)| *held != start) {
            let mut bytes = [0; BLOCK];
            self.block = self.memory.read_exact(start, &mut bytes).then_some((start, bytes));
        }
        self.block.as_ref().map(|(_, bytes)| little_endian(&bytes[at..at + size]))
    }

    fn has_room(&self) -> bool {
        self.slots.len() <= self.executor.limits.room as usize
    }

    /// Adds a slot without bytes.
    fn mark(&mut self, instruction: &Instruction, address: u64, status: SlotStatus) -> Next {
        self.data.clear();
        if self.slots.len() > self.executor.limits.end as usize {
            return Next::Overflow;
        }
        self.close(instruction, address, status)
    }

    fn close(&mut self, instruction: &Instruction, address: u64, status: SlotStatus) -> Next {
        let kind = instruction.kind.try_into().unwrap_or(SlotKind::Memory);
        Slot { kind, status, tag: instruction.tag, address, data: &self.data }
            .append_to(&mut self.slots);
        self.data.clear();
        ONWARD
    }

    /// Adds `size` more of the bytes at `address` to the slot.
    fn read_more(&mut self, address: u64, size: usize) -> bool {
        let done = self.data.len();
        self.data.resize(done + size, 0);
        self.memory.read_exact(address.wrapping_add(done as u64), &mut self.data[done..])
    }

    fn bytes(&mut self, instruction: &Instruction, address: u64, length: u64) -> Next {
        let limit =
            self.variable(instruction.to).unwrap_or(0).wrapping_add(instruction.limit.into());
        let size = length.min(limit).min(self.executor.limits.longest_copy.into());
        if address == 0 || length == 0 {
            ONWARD
        } else if size == 0 {
            self.mark(instruction, address, SlotStatus::Cut)
        } else if !self.has_room() {
            self.mark(instruction, address, SlotStatus::NoRoom)
        } else if !self.read_more(address, size as usize) {
            self.mark(instruction, address, SlotStatus::Unreadable)
        } else if size < length {
            self.close(instruction, address, SlotStatus::Cut)
        } else {
            self.close(instruction, address, SlotStatus::Read)
        }
    }

    fn string(&mut self, instruction: &Instruction, address: u64) -> Next {
        let most = (instruction.limit as usize + 1).min(self.executor.limits.longest_copy as usize);
        let done = self.data.len();
        let left_in_page = PAGE - address.wrapping_add(done as u64) % PAGE;
        if address == 0 {
            return ONWARD;
        } else if !self.has_room() {
            return self.mark(instruction, address, SlotStatus::NoRoom);
        } else if !self.read_more(address, (most - done).min(left_in_page as usize)) {
            return self.mark(instruction, address, SlotStatus::Unreadable);
        }
        match self.data[done..].iter().position(|&byte| byte == 0) {
            Some(end) => {
                self.data.truncate(done + end + 1);
                self.close(instruction, address, SlotStatus::Read)
            }
            None if self.data.len() == most => self.close(instruction, address, SlotStatus::Cut),
            None => AGAIN,
        }
    }

    fn describe(&mut self, instruction: &Instruction, fd: u64) -> Next {
        let number = u64::from(fd as u32);
        if !self.has_room() {
            return self.mark(instruction, number, SlotStatus::NoRoom);
        }
        let Some(description) = self.memory.describe(fd as i32) else { return ONWARD };
        self.data = description;
        self.close(instruction, number, SlotStatus::Read)
    }
}
