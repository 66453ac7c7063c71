//! What a few bytes of machine code say about a function.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use crate::model::Abi;

/// The kinds of ELF file that run here. x32 files share the first's machine, but not its class.
pub const ELF_KINDS: [(u16, Abi); 2] =
    [(object::elf::EM_X86_64, Abi::Native), (object::elf::EM_386, Abi::Compat)];

/// glibc's function `syscall` loads the sixth argument from its stack, and then makes the call.
pub const END_OF_SYSCALL_FUNCTION: &[u8] = &[0x4c, 0x8b, 0x4c, 0x24, 0x08, 0x0f, 0x05];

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

/// Whether `code` ends with a call.
pub fn ends_with_call(code: &[u8]) -> bool {
    (2..=code.len().min(7)).any(|size| {
        let found = Decoder::new(64, &code[code.len() - size..], DecoderOptions::NONE).decode();
        found.mnemonic() == Mnemonic::Call && found.len() == size
    })
}

/// How far into a signal trampoline its system call can be.
pub const TRAMPOLINE_STARTS: [u64; 2] = [5, 7];

/// If `code` starts a signal trampoline, for which musl and Go have no usable unwind data: how far
/// above the stack pointer each interrupted register is, in DWARF order.
pub fn signal_frame(code: &[u8]) -> Option<[i64; super::REGISTER_COUNT]> {
    // Each puts rt_sigreturn's number in %rax, and makes the call.
    const FORMS: [&[u8]; 2] =
        [&[0xb8, 15, 0, 0, 0, 0x0f, 0x05], &[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05]];
    const IN_CONTEXT: [i64; 17] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
    FORMS.iter().any(|form| code.starts_with(form)).then(|| IN_CONTEXT.map(|word| 40 + 8 * word))
}
