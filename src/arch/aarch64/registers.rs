//! Registers, numbered as the psABI's DWARF table numbers them: x0 to x30, sp, and then pc.

use crate::arch::Roles;
use crate::model::Abi;

pub const REGISTER_COUNT: usize = 33;

/// All of perf's, which has the same order.
pub const PERF_REGISTER_MASK: u64 = (1 << REGISTER_COUNT) - 1;

/// The size of `pt_regs`, as far as it is the same in every kernel.
pub const KERNEL_REGISTERS_SIZE: usize = 36 * 8;

pub const SYSCALL_INSTRUCTION_SIZE: u64 = 4;

pub const fn roles(_abi: Abi) -> Roles {
    Roles {
        stack_pointer: 31,
        frame_pointer: 29,
        program_counter: 32,
        preserved: 0x3ff8_0000,
        link: Some(30),
    }
}

/// Each register's place in a perf sample, in words.
pub fn perf_positions(_abi: Abi) -> &'static [usize] {
    &super::SAVED_AT
}

/// The same in `pt_regs`.
pub fn kernel_positions(_words: &[u8]) -> (Abi, &'static [usize]) {
    (Abi::Native, &super::SAVED_AT)
}

/// How many bytes a call puts on the stack.
pub const fn pushed_by_call(_abi: Abi) -> usize {
    0
}

/// Pointer authentication signs a return address in the bits that no program's address uses.
pub fn without_signature(address: u64) -> u64 {
    address & ((1 << 48) - 1)
}

/// How far above the stack pointer `rt_sigreturn` finds the mask to restore.
pub fn saved_signal_mask(_abi: Abi) -> u64 {
    168
}

/// How far below the thread pointer a C library's `pthread_t` points. glibc's varies by release.
pub const GLIBC_THREAD_DISTANCES: std::ops::RangeInclusive<u64> = 0x6f0..=0x880;
pub const MUSL_THREAD_DISTANCE: u64 = 200;
/// From there, where glibc has the values of a thread's keys, and musl a pointer to them.
pub const GLIBC_KEYS: u64 = 0x110;
pub const MUSL_KEYS: u64 = 112;
/// From the thread pointer, where each points to its table of the files' thread-local variables.
pub const GLIBC_VARIABLES: i64 = 0;
pub const MUSL_VARIABLES: i64 = -8;

/// In a signal's frame, how far past `uc_stack` the interrupted stack pointer is.
pub const INTERRUPTED_STACK_POINTER: usize = 416;
