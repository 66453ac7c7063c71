//! What an instruction does to registers and memory, as far as following copies needs.

/// Vector registers are numbered from here, after the general ones.
pub const FIRST_VECTOR: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// A register, and a byte in it.
    Register(usize, usize),
    /// A register, and what is added to it.
    Memory(usize, i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The rest of a register that is written is not known.
    Copy {
        to: Storage,
        from: Storage,
        size: usize,
    },
    Offset {
        to: usize,
        from: usize,
        by: i64,
    },
    Read(Storage, usize),
    Overwrite(Storage, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Onward,
    /// It may save a register, or pass an argument.
    Push,
    /// It may jump ahead, or go on.
    Branch,
    Call,
    Return,
    /// It jumps, or does more than its effects say.
    Other,
}

pub struct Step {
    pub address: u64,
    pub flow: Flow,
    /// The next instruction, if it can follow, and the target of any direct jump.
    pub successors: [Option<u64>; 2],
    pub effects: Vec<Effect>,
    /// Whether it may read registers that its effects do not name.
    pub has_unlisted_reads: bool,
}
