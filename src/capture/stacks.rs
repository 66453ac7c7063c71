//! Copying the stack of a thread that is stopped or asleep, as `bpf/program/stack.h` does.

use super::memory::ThreadMemory;
use super::pages::Pages;
use crate::arch::{self, Registers};
use crate::fetch::{Code, Executor, INPUTS, THREAD_POINTER};
use crate::interpreter;
use crate::model::{Abi, Pid, Slot, SlotKind, Slots, Tid, little_endian};
use crate::spec::{CallGraph, LARGEST_THREAD_STACK};

/// Enough for the frames of a C library's wrappers, which seldom keep a frame pointer.
pub const LEAF_FRAMES: usize = 1024;
pub const MOST_FRAME_RECORDS: usize = 1024;
/// A signal's frame, with the processor's state, takes no more of the top of an alternate stack.
pub const LARGEST_SIGNAL_FRAME: usize = 16 << 10;

pub struct StackCopier {
    /// The program that copies an interpreter's frames, and where it starts.
    interpreter: Option<(Code, u32)>,
    executor: Executor,
    /// The process of the last stack, and what was needed of it.
    last: (Pid, Pages),
}

/// A thread at an event.
pub struct ThreadState<'a> {
    pub pid: Pid,
    pub tid: Tid,
    pub registers: Known<'a>,
    pub thread_pointer: Option<u64>,
}

/// What is known of a thread's registers.
#[derive(Clone, Copy)]
pub enum Known<'a> {
    /// The kernel's `pt_regs`.
    All(&'a [u8]),
    /// Only the stack pointer and the program counter.
    Place(Abi, u64, u64),
}

impl Known<'_> {
    pub fn decode(self) -> Registers {
        match self {
            Self::All(words) => Registers::from_kernel(words),
            Self::Place(abi, stack_pointer, counter) => Registers::at(abi, stack_pointer, counter),
        }
    }

    fn append_to(self, copied: &mut Vec<u8>) {
        match self {
            Self::All(words) => Slots::append(copied, SlotKind::Registers, 0, words),
            Self::Place(abi, stack_pointer, counter) => {
                let words = [stack_pointer, counter];
                Slots::append(copied, SlotKind::Place, abi as u64, bytemuck::bytes_of(&words))
            }
        }
    }
}

impl StackCopier {
    pub fn new(copies_interpreters: bool) -> Self {
        let interpreter = copies_interpreters.then(|| {
            let mut code = Code::default();
            let start = code.add(&interpreter::program());
            (code, start)
        });
        Self {
            interpreter,
            executor: Executor::new(interpreter::limits()),
            last: Default::default(),
        }
    }

    /// Adds the registers, and what `graph` needs of the stack.
    pub fn copy(&mut self, copied: &mut Vec<u8>, thread: &ThreadState<'_>, graph: CallGraph) {
        if let Some((slots, tag)) = self.interpreted_frames(thread) {
            copied.reserve(slots.len() + graph.stack_size as usize + LEAF_FRAMES);
            Slot { tag, ..Slot::new(SlotKind::Interpreter, 0, &slots) }.append_to(copied);
        }
        thread.registers.append_to(copied);
        let (memory, registers) = (ThreadMemory(thread.tid), thread.registers.decode());
        let top = registers.stack_pointer().unwrap_or(0);
        let size_from = |top: u64| match thread.thread_pointer.map(|end| end.wrapping_sub(top)) {
            _ if graph.frame_pointers => LEAF_FRAMES,
            Some(used @ ..LARGEST_THREAD_STACK) => {
                used.min(graph.thread_stack_size().into()) as usize
            }
            Some(_) => graph.stack_size as usize,
            None => graph.thread_stack_size() as usize,
        };
        let stack = memory.bytes(top, size_from(top));
        Slots::append(copied, SlotKind::Stack, top, &stack);
        if graph.frame_pointers {
            copy_frame_records(copied, memory, &registers, graph.max_frames);
        } else if let Some(other) = interrupted_stack(top, &stack) {
            Slots::append(
                copied,
                SlotKind::InterruptedStack,
                other,
                &memory.bytes(other, size_from(other)),
            );
        }
    }

    fn interpreted_frames(&mut self, thread: &ThreadState<'_>) -> Option<(Vec<u8>, u16)> {
        let (code, start) = self.interpreter.as_ref()?;
        let mut inputs = [None; INPUTS as usize];
        inputs[usize::from(THREAD_POINTER)] = thread.thread_pointer;
        let (pid, pages) = &mut self.last;
        if std::mem::replace(pid, thread.pid) != thread.pid {
            pages.clear();
        }
        let memory = pages.fetch(ThreadMemory(thread.tid));
        self.executor.run_tagged(code, *start, &inputs, thread.pid, &memory)
    }
}

fn copy_frame_records(
    copied: &mut Vec<u8>,
    memory: ThreadMemory,
    registers: &Registers,
    most: usize,
) {
    let (mut frame, word) = (registers.frame_pointer(), registers.abi.word_size());
    for _ in 0..MOST_FRAME_RECORDS.min(most) {
        let Some(address) = frame else { break };
        let record = memory.bytes(address, 2 * word);
        Slots::append(copied, SlotKind::Stack, address, &record);
        frame = record.get(..word).map(little_endian).filter(|&next| next > address);
    }
}

/// The stack pointer that a handler has interrupted, if `stack` is an alternate one. The signal's
/// frame lies near the top of that, and holds its bounds.
fn interrupted_stack(top: u64, stack: &[u8]) -> Option<u64> {
    let skipped = (top.wrapping_neg() % 16) as usize;
    let pairs = stack.get(skipped..)?.as_chunks::<16>().0;
    let first_word =
        |index: usize| pairs.get(index)?.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
    (0..pairs.len()).find_map(|index| {
        let (start, address) = (first_word(index)?, top + (skipped + 16 * index) as u64);
        let end = start.wrapping_add(first_word(index + 1)?);
        if start > top || end.wrapping_sub(address) > LARGEST_SIGNAL_FRAME as u64 || start == 0 {
            return None;
        }
        // A handler that was itself interrupted has the same bounds.
        first_word(index + arch::INTERRUPTED_STACK_POINTER / 16)
            .filter(|other| !(start..end).contains(other) && *other != 0)
    })
}
