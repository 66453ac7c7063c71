//! What unwinding yields.

use crate::arch;
use crate::model::StackEnd;

/// A frame's program counter, and what it points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pc {
    /// The instruction about to run.
    Instruction(u64),
    /// The instruction after the system call that is running.
    AfterSyscall(u64),
    /// The instruction after a call, which may belong to the next function or line.
    Return(u64),
}

impl Pc {
    pub fn address(self) -> u64 {
        let (Self::Instruction(address) | Self::AfterSyscall(address) | Self::Return(address)) =
            self;
        address
    }

    /// An address inside the instruction that the frame is executing.
    pub fn executing(self) -> u64 {
        match self {
            Self::Instruction(address) => address,
            Self::AfterSyscall(address) => address.wrapping_sub(arch::SYSCALL_INSTRUCTION_SIZE),
            Self::Return(address) => address.wrapping_sub(1),
        }
    }

    pub fn is_return(self) -> bool {
        matches!(self, Self::Return(_))
    }
}

/// What the innermost program counter is known to point at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The instruction about to run.
    Instruction,
    /// The instruction after a system call.
    Syscall,
    /// One of those two, where the program entered the kernel.
    Kernel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Native,
    /// The trampoline that a signal handler returns to. The next frame was interrupted.
    Signal,
    /// Code that a JIT compiler has described.
    Jit,
    /// No code is known to be mapped there.
    Unmapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub pc: Pc,
    /// The canonical frame address: the caller's stack pointer, below which the frame's variables
    /// lie. It is unknown in the last frame, and in a chain that holds only return addresses.
    pub cfa: Option<u64>,
    pub kind: FrameKind,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Backtrace {
    /// Innermost first. A function that was inlined has no frame of its own.
    pub frames: Vec<Frame>,
    pub end: StackEnd,
}
