//! What a few bytes of machine code say about a function.

use super::instructions::words;
use crate::model::Abi;

/// The kinds of ELF file that can be probed here.
pub const ELF_KINDS: [(u16, Abi); 1] = [(object::elf::EM_AARCH64, Abi::Native)];

/// Its unwind data says which return addresses are signed.
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

const SVC: u32 = 0xd400_0001;
/// `mov x8, #139`, which is rt_sigreturn's number.
const SELECT_SIGRETURN: u32 = 0xd280_1168;

/// Whether the function that starts with `code` sets up a frame pointer.
pub fn keeps_frame_pointer(code: &[u8]) -> bool {
    // `add x29, sp, #N`, of which `mov x29, sp` is one.
    words(code).take(16).any(|word| word & 0xffc0_03ff == 0x9100_03fd)
}

/// Whether the kernel adds the caller of a function that is probed at `code` to its chain.
pub fn kernel_sees_entry(_code: &[u8]) -> bool {
    false
}

/// Whether `code` starts with an instruction that makes a system call.
pub fn is_syscall(code: &[u8]) -> bool {
    words(code).next() == Some(SVC)
}

/// If `code` starts a signal trampoline, which has no unwind data: how far above the stack pointer
/// the interrupted registers are, in DWARF order.
pub fn signal_frame(code: &[u8]) -> Option<i64> {
    words(code).take(2).eq([SELECT_SIGRETURN, SVC]).then_some(312)
}
