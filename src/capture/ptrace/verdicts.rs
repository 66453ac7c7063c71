//! What a thread's own seccomp filters say to a call.
//!
//! A tracer sees the entry of a refused call like any other, so only running the filter tells.

use libc::{
    BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_IMM, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP,
    BPF_JSET, BPF_LD, BPF_LDX, BPF_LSH, BPF_MEM, BPF_MISC, BPF_OR, BPF_RET, BPF_RSH, BPF_ST,
    BPF_STX, BPF_SUB, BPF_X, BPF_XOR,
};

use crate::arch;
use crate::capture::memory::ThreadMemory;
use crate::model::{CallEntry, Tid, little_endian};

const INSTRUCTION: usize = 8;

/// A program of classic BPF, as the kernel was given it.
pub struct Filter(pub Vec<u8>);

impl Filter {
    /// From the `sock_fprog` that is the call's third argument.
    pub fn given_to(tid: Tid, call: &CallEntry<'_>) -> Option<Self> {
        let word = call.abi.word_size();
        let header = ThreadMemory(tid).bytes(call.registers[2], 2 * word);
        let (count, address) =
            (little_endian(header.get(..2)?), little_endian(header.get(word..)?));
        Some(Self(ThreadMemory(tid).bytes(address, count as usize * INSTRUCTION)))
    }

    pub fn refuses(&self, call: &CallEntry<'_>, errno: u32) -> bool {
        self.verdict(call) == Some(libc::SECCOMP_RET_ERRNO | errno)
    }

    /// None where it asks for the instruction pointer, or does what no library makes a filter do.
    fn verdict(&self, call: &CallEntry<'_>) -> Option<u32> {
        const RETURNS_A: u32 = 0x10;
        const FROM_X: u32 = 0x80;
        let (mut a, mut x, mut memory, mut next) = (0_u32, 0_u32, [0; 16], 0);
        // Jumps only go forward, so this ends.
        loop {
            let bytes = self.0.get(next * INSTRUCTION..)?.get(..INSTRUCTION)?;
            let (code, k) = (little_endian(&bytes[..2]) as u32, little_endian(&bytes[4..]) as u32);
            let (class, operation, mode) = (code & 7, code & 0xf0, code & 0xe0);
            let operand = if code & BPF_X == 0 { k } else { x };
            next += 1;
            match (class, mode) {
                (BPF_LD, BPF_ABS) => a = word_of(call, k)?,
                (BPF_LD, BPF_IMM) => a = k,
                (BPF_LDX, BPF_IMM) => x = k,
                (BPF_LD, BPF_MEM) => a = *memory.get(k as usize)?,
                (BPF_LDX, BPF_MEM) => x = *memory.get(k as usize)?,
                (BPF_ST, _) => *memory.get_mut(k as usize)? = a,
                (BPF_STX, _) => *memory.get_mut(k as usize)? = x,
                (BPF_MISC, FROM_X) => a = x,
                (BPF_MISC, _) => x = a,
                (BPF_ALU, _) => a = compute(operation, a, operand)?,
                (BPF_JMP, _) if operation == BPF_JA => next += k as usize,
                (BPF_JMP, _) => {
                    next +=
                        usize::from(if holds(operation, a, operand)? { bytes[2] } else { bytes[3] })
                }
                (BPF_RET, _) => return Some(if code & RETURNS_A == 0 { k } else { a }),
                _ => return None,
            }
        }
    }
}

/// At an offset in `seccomp_data`.
fn word_of(call: &CallEntry<'_>, offset: u32) -> Option<u32> {
    match offset {
        0 => Some(call.number),
        4 => Some(arch::AUDIT_ABIS[call.abi as usize]),
        16.. => Some((call.registers.get(offset as usize / 8 - 2)? >> (8 * (offset % 8))) as u32),
        _ => None,
    }
}

fn compute(operation: u32, a: u32, b: u32) -> Option<u32> {
    match operation {
        BPF_ADD => Some(a.wrapping_add(b)),
        BPF_SUB => Some(a.wrapping_sub(b)),
        BPF_AND => Some(a & b),
        BPF_OR => Some(a | b),
        BPF_XOR => Some(a ^ b),
        BPF_LSH => a.checked_shl(b),
        BPF_RSH => a.checked_shr(b),
        _ => None,
    }
}

fn holds(comparison: u32, a: u32, b: u32) -> Option<bool> {
    match comparison {
        BPF_JEQ => Some(a == b),
        BPF_JGT => Some(a > b),
        BPF_JGE => Some(a >= b),
        BPF_JSET => Some(a & b != 0),
        _ => None,
    }
}
