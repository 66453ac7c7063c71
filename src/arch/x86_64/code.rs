//! What a few bytes of machine code say about a function.

use crate::model::Abi;

/// The kinds of ELF file that run here. x32 files share the first's machine, but not its class.
pub const ELF_KINDS: [(u16, Abi); 2] =
    [(object::elf::EM_X86_64, Abi::Native), (object::elf::EM_386, Abi::Compat)];

pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const PUSH_BP: u8 = 0x55;

/// Whether the function that starts with `code` sets up a frame pointer.
pub fn keeps_frame_pointer(code: &[u8]) -> bool {
    // Compilers schedule other instructions around the pair, but not many.
    let prologue = &code[..code.len().min(48)];
    let Some(push) = prologue.iter().position(|&byte| byte == PUSH_BP) else { return false };
    prologue[push..].windows(2).any(|bytes| matches!(bytes, [0x89, 0xe5] | [0x8b, 0xec]))
}

/// Whether Linux 6.12 and later take a uprobe on `code` for a function's entry, and so add the
/// return address to the frame-pointer chain.
pub fn kernel_sees_entry(code: &[u8]) -> bool {
    code.first() == Some(&PUSH_BP) || code.starts_with(ENDBR64)
}

/// Whether `code` starts with an instruction that makes a system call.
pub fn is_syscall(code: &[u8]) -> bool {
    matches!(code, [0x0f, 0x05, ..] | [0xcd, 0x80, ..])
}

/// Signal trampolines have unwind data here, so none needs to be known by its code.
pub fn signal_frame(_code: &[u8]) -> Option<i64> {
    None
}
