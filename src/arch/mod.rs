//! What differs by processor. Each folder offers the same items.
//!
//! Depends on `model`.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod calls;
mod effects;
mod registers;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use calls::*;
pub use effects::*;
pub use registers::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// Where among the kernel's `pt_regs` a 64-bit function has the register with this DWARF number.
pub fn register_input(number: usize) -> u8 {
    let (_, positions) = kernel_positions(&[0; KERNEL_REGISTERS_SIZE]);
    positions[number] as u8
}

use crate::model::{Abi, FileAddress, Operand};

/// A stretch of code, and the address of its first byte.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub abi: Abi,
    pub start: FileAddress,
    pub code: &'a [u8],
}

/// The code by which a Go function grows its stack or yields, before it starts again.
pub struct Restart {
    /// Where the runtime comes back to.
    pub resumes_at: FileAddress,
    /// The registers that it loads again. The others have lost their arguments.
    pub restored: Vec<Operand>,
}

/// An instruction by which control may leave a function.
pub struct Departure {
    pub address: FileAddress,
    pub to: JumpTarget,
    pub condition: Option<Condition>,
}

pub enum JumpTarget {
    Caller,
    Fixed(FileAddress),
    Computed(Operand),
}

/// A call or a jump.
pub struct Branch {
    pub address: FileAddress,
    /// Where a call returns to. None for a jump.
    pub comes_back: Option<FileAddress>,
    pub condition: Option<Condition>,
    pub to: Destination,
}

pub enum Destination {
    Fixed(FileAddress),
    /// Wherever the word at this address points.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "no branch reads memory there"))]
    Stored(FileAddress),
    Computed(Operand),
}

/// An instruction that may read a word of the global offset table.
pub struct TableLoad {
    pub address: FileAddress,
    pub slot: FileAddress,
    /// What then holds the word.
    pub holder: Operand,
}

/// The memory of a thread whose instruction is being emulated.
pub trait EmulatedMemory {
    fn read(&self, address: u64, size: usize) -> Option<u64>;

    /// Whether all was written.
    fn write(&self, address: u64, bytes: &[u8]) -> bool;
}
