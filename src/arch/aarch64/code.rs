//! What a few bytes of machine code say about a function.

use super::instructions::{Instruction, words};
use crate::model::Abi;

/// The kinds of ELF file that can be probed here.
pub const ELF_KINDS: [(u16, Abi); 1] = [(object::elf::EM_AARCH64, Abi::Native)];

/// Its unwind data says which return addresses are signed.
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// glibc's function `syscall` moves x7 to x6, and then makes the call.
pub const END_OF_SYSCALL_FUNCTION: &[u8] = &[0xe6, 0x03, 0x07, 0xaa, 0x01, 0x00, 0x00, 0xd4];

const SVC: u32 = 0xd400_0001;
pub const SYSCALL_INSTRUCTION: &[u8] = &SVC.to_le_bytes();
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

/// Whether `code` ends with a call.
pub fn ends_with_call(code: &[u8]) -> bool {
    let last = code.last_chunk().map(|bytes| Instruction::decode(u32::from_le_bytes(*bytes)));
    matches!(last, Some(Instruction::Call { .. } | Instruction::CallTo))
}

/// How far into a signal trampoline its system call can be.
pub const TRAMPOLINE_STARTS: [u64; 1] = [4];

/// If `code` starts a signal trampoline, which has no unwind data: how far above the stack pointer
/// each interrupted register is, in DWARF order.
pub fn signal_frame(code: &[u8]) -> Option<[i64; super::REGISTER_COUNT]> {
    let is_trampoline = words(code).take(2).eq([SELECT_SIGRETURN, SVC]);
    is_trampoline.then(|| std::array::from_fn(|number| 312 + 8 * number as i64))
}
