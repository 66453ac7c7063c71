//! Registers, numbered as the psABIs' DWARF tables number them.

use crate::arch::Roles;
use crate::model::Abi;

pub const REGISTER_COUNT: usize = 17;

/// perf's AX to IP, and R8 to R15.
pub const PERF_REGISTER_MASK: u64 = 0xff_01ff;

/// The size of `pt_regs`.
pub const KERNEL_REGISTERS_SIZE: usize = 21 * 8;

/// The length of `syscall`, `sysenter` and `int 0x80` alike.
pub const SYSCALL_INSTRUCTION_SIZE: u64 = 2;
/// `syscall`, which is that of 64-bit code.
pub const SYSCALL_INSTRUCTION: &[u8] = &[0x0f, 0x05];

pub const fn roles(abi: Abi) -> Roles {
    match abi {
        Abi::Native => Roles {
            stack_pointer: 7,
            frame_pointer: 6,
            program_counter: 16,
            preserved: 0xf048,
            link: None,
        },
        Abi::Compat => Roles {
            stack_pointer: 4,
            frame_pointer: 5,
            program_counter: 8,
            preserved: 0xe8,
            link: None,
        },
    }
}

/// Each register's place in a perf sample, in words.
pub fn perf_positions(abi: Abi) -> &'static [usize] {
    match abi {
        Abi::Native => &[0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8],
        Abi::Compat => &[0, 2, 3, 1, 7, 6, 4, 5, 8],
    }
}

/// The same in `pt_regs`. The code segment tells 32-bit code, which `int 0x80` does not.
pub fn kernel_positions(words: &[u8]) -> (Abi, &'static [usize]) {
    const CODE_SEGMENT: usize = 17 * 8;
    const USER32_CS: u8 = 0x23;
    match words.get(CODE_SEGMENT) {
        Some(&USER32_CS) => (Abi::Compat, &[10, 11, 12, 5, 19, 4, 13, 14, 16]),
        _ => (Abi::Native, &super::SAVED_AT),
    }
}

/// How many bytes a call puts on the stack.
pub const fn pushed_by_call(abi: Abi) -> usize {
    abi.word_size()
}

/// A return address as an address.
pub fn without_signature(address: u64) -> u64 {
    address
}

/// How far above the stack pointer `rt_sigreturn` finds the mask to restore.
pub fn saved_signal_mask(abi: Abi) -> u64 {
    if abi == Abi::Native { 296 } else { 248 }
}

/// How far below the thread pointer a C library's `pthread_t` points.
pub const GLIBC_THREAD_DISTANCES: std::ops::RangeInclusive<u64> = 0..=0;
pub const MUSL_THREAD_DISTANCE: u64 = 0;
/// From there, where glibc has the values of a thread's keys, and musl a pointer to them.
pub const GLIBC_KEYS: u64 = 0x310;
pub const MUSL_KEYS: u64 = 128;
/// From the thread pointer, where each points to its table of the files' thread-local variables.
pub const GLIBC_VARIABLES: i64 = 8;
pub const MUSL_VARIABLES: i64 = 8;

/// In a signal's frame, how far past `uc_stack` the interrupted stack pointer is.
pub const INTERRUPTED_STACK_POINTER: usize = 144;
