//! The instruction set.
//!
//! A program works on 64 variables, each a word that is known or not. An instruction has two
//! operands, `a` and `b`, each a variable plus a constant. A result is known only if both are, so
//! a failed load spoils all that depends on it and nothing else. No jump is taken on an operand
//! that is unknown, and nothing is copied from one.

use rustc_hash::FxHashMap;

use crate::model::{shared_enum, shared_struct};

pub const VARIABLES: usize = 64;
/// The variables below this are the event's inputs: a probe's `pt_regs`, or a call's arguments.
pub const INPUTS: u8 = 40;
/// The input that holds the address of the probed instruction.
pub const PROBED_ADDRESS: u8 = INPUTS - 1;
/// The one input of an interpreter's program. No probe's registers reach this far.
pub const THREAD_POINTER: u8 = INPUTS - 3;
/// Where an interpreter's program leaves the tag for the slot that holds its own.
pub const RESULT_TAG: u8 = INPUTS - 4;
/// This variable is always zero, which makes an operand a constant.
pub const ZERO: u8 = VARIABLES as u8 - 1;
/// A program that takes more steps ends there, as if its record were full. BPF counts several of an
/// interpreter's as one.
pub const MOST_STEPS: u32 = 1 << 19;
/// How many words `Keep` holds. Beyond that, the older ones are recalled as unknown.
pub const MOST_KEPT: usize = 1 << 16;

shared_enum! {
    pub enum Op {
        End = 0,
        // These set the variable `to`.
        Add = 1,
        Subtract = 2,
        Multiply = 3,
        And = 4,
        Smaller = 5,
        ShiftRight = 6,
        /// The `size` bytes at `a`.
        Load = 7,
        /// `b` if the descriptor `a` is a netlink socket, or else zero.
        IfNetlink = 8,
        /// What `Keep` stored under `tag` in this frame, which is then forgotten.
        Recall = 9,
        // These add a slot with the instruction's `kind` and `tag`.
        /// `a` itself.
        Value = 10,
        /// The `b` bytes at `a`, but no more than the variable `to` plus `limit`.
        Bytes = 11,
        /// The C string at `a`, up to one byte past `limit`, which tells whether it ended there.
        String = 12,
        /// What the descriptor `a` refers to.
        Describe = 13,
        // These move on by `jump` instructions, counted from the next. Numbers have no sign.
        JumpIfEqual = 14,
        JumpIfDifferent = 15,
        JumpIfBelow = 16,
        JumpIfNotBelow = 17,
        JumpIfUnknown = 18,
        /// `a` and `b` tell this call of a function from all others in progress in the process.
        /// With all bits of `b` set, `a` need only tell it from all others in the thread.
        Frame = 19,
        /// Stores `a` under `tag`, for a later program in the same frame.
        Keep = 20,
        /// Ends the program, and drops the event.
        Discard = 21,
        /// Sets `to` to word `a` of the vector registers, which BPF cannot read.
        Vector = 22,
        /// For a transfer of `b` bytes that start with the word in `to`, on the socket `a` or, with a
        /// `size` of zero, in the TLS session `a`. Sets `to` to how much of each buffer is worth copying,
        /// with the high half as `TrafficTag` says. It is unknown for a descriptor that is no socket.
        Allowance = 23,
    }
}

shared_struct! {
    #[derive(PartialEq, Eq)]
    pub struct Instruction {
        pub op: u8,
        pub to: u8,
        pub a: u8,
        pub b: u8,
        pub kind: u8,
        pub size: u8,
        pub tag: u16,
        pub limit: u32,
        pub jump: i32,
        pub added_to_a: u64,
        pub added_to_b: u64,
    }
}

/// Instructions that end with `End`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program(pub Vec<Instruction>);

impl Program {
    /// Runs `next` wherever this one would end.
    pub fn then(mut self, next: Self) -> Self {
        self.0.pop();
        self.0.extend(next.0);
        self
    }

    /// Runs each in turn until one does not discard, and leaves that one's tag in `RESULT_TAG`.
    pub fn first_of(programs: Vec<(u16, Self)>) -> Self {
        let blank = Instruction { a: ZERO, b: ZERO, ..bytemuck::Zeroable::zeroed() };
        let mut all: Vec<Instruction> = Vec::new();
        for (tag, program) in programs {
            for (distance, earlier) in (0..).zip(all.iter_mut().rev()) {
                if earlier.op == Op::Discard as u8 {
                    *earlier = Instruction { op: Op::JumpIfEqual as u8, jump: distance, ..blank };
                }
            }
            let added_to_a = tag.into();
            all.push(Instruction { op: Op::Add as u8, to: RESULT_TAG, added_to_a, ..blank });
            all.extend(program.0);
        }
        Self(all)
    }
}

/// Programs laid end to end, each known by where it starts. The one at zero does nothing.
#[derive(Clone)]
pub struct Code {
    instructions: Vec<Instruction>,
    /// Many sites have the same program, which is then stored once.
    starts: FxHashMap<Box<[u8]>, u32>,
}

impl Default for Code {
    fn default() -> Self {
        Self { instructions: vec![bytemuck::Zeroable::zeroed()], starts: FxHashMap::default() }
    }
}

impl Code {
    pub fn add(&mut self, program: &Program) -> u32 {
        if program.0.len() <= 1 {
            return 0;
        }
        let bytes: &[u8] = bytemuck::cast_slice(&program.0);
        if let Some(&start) = self.starts.get(bytes) {
            return start;
        }
        let start = self.instructions.len() as u32;
        self.instructions.extend(&program.0);
        self.starts.insert(bytes.into(), start);
        start
    }

    pub fn has(&self, op: Op) -> bool {
        self.instructions.iter().any(|instruction| instruction.op == op as u8)
    }

    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }
}
