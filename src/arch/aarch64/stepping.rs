//! What ptrace needs: a stopped thread's registers, and running an instruction that a breakpoint
//! has replaced.

use linux_raw_sys::ptrace::{
    AUDIT_ARCH_AARCH64, AUDIT_ARCH_ARM, PTRACE_GETREGSET, PTRACE_SETREGSET,
};

use super::instructions::{Instruction, ZERO_REGISTER, words};
use super::{Condition, KERNEL_REGISTERS_SIZE};
use crate::arch::EmulatedMemory;
use crate::model::{Abi, sign_extend};

/// `brk #0`
pub const BREAKPOINT: &[u8] = &[0, 0, 0x20, 0xd4];
/// `brk #5`, which a uprobe puts there.
pub const KERNEL_BREAKPOINT: &[u8] = &[0xa0, 0, 0x20, 0xd4];
pub const RESULT_REPLACES_FIRST_ARGUMENT: bool = true;
/// How far past a breakpoint the thread is when it stops.
pub const BREAKPOINT_ADVANCE: u64 = 0;
/// The `si_code` of its signal.
pub const BREAKPOINT_CODE: i32 = libc::TRAP_BRKPT;
pub const LONGEST_INSTRUCTION: usize = 4;
pub const AUDIT_ABIS: [u32; 2] = [AUDIT_ARCH_AARCH64, AUDIT_ARCH_ARM];
/// To read and to write.
pub const REGISTER_REQUESTS: [u32; 2] = [PTRACE_GETREGSET, PTRACE_SETREGSET];

const CALL_NUMBER: usize = 8;
const LINK: usize = 30;
const PC: usize = 32;
const FLAGS: usize = 33;

/// `user_pt_regs`, padded to the size of `pt_regs`.
#[derive(Clone, Copy)]
pub struct Saved(pub [u64; KERNEL_REGISTERS_SIZE / 8]);

impl Default for Saved {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Saved {
    pub fn as_kernel(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }

    /// None where a request of its own must ask for it.
    pub fn thread_pointer(&self) -> Option<u64> {
        None
    }

    pub fn program_counter(&self) -> u64 {
        self.0[PC]
    }

    pub fn jump(&mut self, address: u64) {
        self.0[PC] = address;
    }

    pub fn flags(&self) -> u64 {
        self.0[FLAGS]
    }

    /// Of a system call.
    pub fn set_argument(&mut self, _abi: Abi, position: usize, value: u64) {
        self.0[position] = value;
    }

    /// For a thread that has just made a system call: it is to make one again, from the same place.
    pub fn call_again(&mut self, number: u32) {
        self.0[PC] -= super::SYSCALL_INSTRUCTION_SIZE;
        self.0[CALL_NUMBER] = number.into();
    }

    pub fn result(&self) -> i64 {
        self.0[0] as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0[0] = result as u64;
    }

    /// If a call that `is_harmless` to repeat has ended in EINTR: registers that make it again. Its
    /// result has replaced its first argument, so that must be known.
    pub fn restarting(
        mut self,
        first_argument: Option<u64>,
        memory: &impl EmulatedMemory,
        is_harmless: impl Fn(Abi, u32) -> bool,
    ) -> Option<Self> {
        let call = self.0[PC].wrapping_sub(4);
        let was_interrupted = self.0[0] as i64 == -i64::from(libc::EINTR)
            && super::is_syscall(&memory.read(call, 4)?.to_le_bytes());
        (self.0[0], self.0[PC]) = (first_argument?, call);
        (was_interrupted && is_harmless(Abi::Native, self.0[CALL_NUMBER] as u32)).then_some(self)
    }

    fn set(&mut self, register: usize, value: u64) {
        if register != ZERO_REGISTER {
            self.0[register] = value;
        }
    }
}

pub struct Displaced {
    word: u32,
    instruction: Instruction,
}

impl Displaced {
    /// None for an instruction that can be neither stepped nor emulated.
    pub fn new(_abi: Abi, code: &[u8]) -> Option<Self> {
        let word = words(code).next()?;
        let instruction = Instruction::decode(word);
        (!matches!(instruction, Instruction::Delicate | Instruction::Literal { size: None, .. }))
            .then_some(Self { word, instruction })
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.word)
    }

    /// What is not emulated runs anywhere.
    pub fn can_run_at(&self, _address: u64, _slot: u64) -> bool {
        true
    }

    /// Does what the instruction does, if that depends on its address.
    pub fn emulate(&self, registers: &mut Saved, memory: &impl EmulatedMemory) -> bool {
        let here = registers.program_counter();
        let Some(target) = self.instruction.target(here) else { return false };
        let tested = |condition| match condition {
            Condition::Flags(_) => registers.flags(),
            Condition::Bits { register: ZERO_REGISTER, .. } => 0,
            Condition::Bits { register, .. } => registers.0[register],
        };
        let mut next = here + 4;
        match self.instruction {
            Instruction::Jump { condition, .. }
                if condition.is_none_or(|found| found.holds(tested(found))) =>
            {
                next = target
            }
            Instruction::Call { .. } => (registers.0[LINK], next) = (next, target),
            Instruction::Address { register, .. } => registers.set(register, target),
            Instruction::Literal { register, size: Some(size), signed, .. } => {
                // A literal lies among the code, which the thread can always read.
                let bits = memory.read(target, size).unwrap_or(0);
                registers.set(register, if signed { sign_extend(bits, size) as u64 } else { bits });
            }
            _ => {}
        }
        registers.jump(next);
        true
    }

    /// The instruction at `address`, made to run at `slot`.
    pub fn relocated(&self, _address: u64, _slot: u64) -> Vec<u8> {
        self.word.to_le_bytes().into()
    }

    /// Makes it look as if the copy had run at `address`.
    pub fn fix_up(
        &self,
        registers: &mut Saved,
        address: u64,
        _slot: u64,
        _memory: &impl EmulatedMemory,
    ) {
        match self.instruction {
            Instruction::Return | Instruction::JumpTo(_) => {}
            Instruction::CallTo => registers.0[LINK] = address + 4,
            _ => registers.jump(address + 4),
        }
    }
}
