//! What ptrace needs: a stopped thread's registers, and running an instruction that a breakpoint
//! has replaced.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use linux_raw_sys::ptrace::{AUDIT_ARCH_I386, AUDIT_ARCH_X86_64};

use super::{Condition, KERNEL_REGISTERS_SIZE, SAVED_AT, register_named};
use crate::arch::EmulatedMemory;
use crate::model::{Abi, Operand};

pub const BREAKPOINT: &[u8] = &[0xcc];
/// What a uprobe puts there.
pub const KERNEL_BREAKPOINT: &[u8] = BREAKPOINT;
pub const RESULT_REPLACES_FIRST_ARGUMENT: bool = false;
/// How far past a breakpoint the thread is when it stops.
pub const BREAKPOINT_ADVANCE: u64 = 1;
/// The `si_code` of its signal.
pub const BREAKPOINT_CODE: i32 = libc::SI_KERNEL;
pub const LONGEST_INSTRUCTION: usize = 15;
pub const AUDIT_ABIS: [u32; 2] = [AUDIT_ARCH_X86_64, AUDIT_ARCH_I386];
/// To read and to write. Unlike the sets, these have one layout for both ABIs.
pub const REGISTER_REQUESTS: [u32; 2] = [12, 13];

const RESULT: usize = 10;
const CALL_NUMBER: usize = 15;
const IP: usize = 16;
const FLAGS: usize = 18;
const SP: usize = 19;

/// `user_regs_struct`, which starts as `pt_regs` does.
#[derive(Clone, Copy, Default)]
pub struct Saved(pub [u64; 27]);

impl Saved {
    pub fn as_kernel(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.0)[..KERNEL_REGISTERS_SIZE]
    }

    /// None where a request of its own must ask for it.
    pub fn thread_pointer(&self) -> Option<u64> {
        const FS_BASE: usize = 21;
        Some(self.0[FS_BASE])
    }

    pub fn program_counter(&self) -> u64 {
        self.0[IP]
    }

    pub fn jump(&mut self, address: u64) {
        self.0[IP] = address;
    }

    pub fn flags(&self) -> u64 {
        self.0[FLAGS]
    }

    /// Of a system call.
    pub fn set_argument(&mut self, abi: Abi, position: usize, value: u64) {
        const NATIVE: [usize; 6] = [14, 13, 12, 7, 9, 8];
        const COMPAT: [usize; 6] = [5, 11, 12, 13, 14, 4];
        self.0[if abi == Abi::Native { NATIVE } else { COMPAT }[position]] = value;
    }

    /// For a thread that has just made a system call: it is to make one again, from the same place.
    pub fn call_again(&mut self, number: u32) {
        self.0[IP] -= super::SYSCALL_INSTRUCTION_SIZE;
        self.0[RESULT] = number.into();
    }

    pub fn result(&self) -> i64 {
        self.0[RESULT] as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0[RESULT] = result as u64;
    }

    /// If a call that `is_harmless` to repeat has ended in EINTR: registers with which the kernel
    /// restarts it, unless a handler runs.
    pub fn restarting(
        mut self,
        _first_argument: Option<u64>,
        _memory: &impl EmulatedMemory,
        is_harmless: impl Fn(Abi, u32) -> bool,
    ) -> Option<Self> {
        const RESTART_WITHOUT_HANDLER: i64 = -514;
        let abi = crate::arch::Registers::from_kernel(self.as_kernel()).abi;
        let was_interrupted = self.0[RESULT] as i64 == -i64::from(libc::EINTR);
        self.0[RESULT] = RESTART_WITHOUT_HANDLER as u64;
        (was_interrupted && is_harmless(abi, self.0[CALL_NUMBER] as u32)).then_some(self)
    }
}

pub struct Displaced {
    /// Decoded as if at address zero.
    instruction: Instruction,
    bytes: Vec<u8>,
    /// Where its distance from the next instruction to its data is stored, if it has one.
    distance_at: Option<usize>,
    /// The place in `Saved` of a register that it only pushes.
    pushed: Option<usize>,
    word: usize,
}

impl Displaced {
    /// None for an instruction that blocks or that would see the stepping.
    pub fn new(abi: Abi, code: &[u8]) -> Option<Self> {
        let mut decoder =
            Decoder::with_ip(8 * abi.word_size() as u32, code, 0, DecoderOptions::NONE);
        let instruction = decoder.decode();
        let is_refused = matches!(
            instruction.mnemonic(),
            Mnemonic::Syscall
                | Mnemonic::Sysenter
                | Mnemonic::Int
                | Mnemonic::Pushfq
                | Mnemonic::Pushfd
                | Mnemonic::Xbegin
        );
        let pushed = match register_named(&format!("{:?}", instruction.op0_register())) {
            Some(Operand::Register(number))
                if matches!(instruction.code(), Code::Push_r64 | Code::Push_r32) =>
            {
                Some(SAVED_AT[number])
            }
            _ => None,
        };
        (!instruction.is_invalid() && !is_refused).then(|| Self {
            instruction,
            bytes: code[..instruction.len()].into(),
            distance_at: instruction
                .is_ip_rel_memory_operand()
                .then(|| decoder.get_constant_offsets(&instruction).displacement_offset()),
            pushed,
            word: abi.word_size(),
        })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Whether a copy at `slot` can still reach the data of the one at `address`.
    pub fn can_run_at(&self, address: u64, slot: u64) -> bool {
        let data = address.wrapping_add(self.instruction.ip_rel_memory_address());
        let distance = data.wrapping_sub(slot + self.bytes.len() as u64);
        self.distance_at.is_none() || i32::try_from(distance as i64).is_ok()
    }

    /// Does what the instruction does, for the simple ones that most probes are on.
    pub fn emulate(&self, registers: &mut Saved, memory: &impl EmulatedMemory) -> bool {
        let (found, mut distance) = (&self.instruction, self.instruction.len() as u64);
        if found.is_jmp_short_or_near() || found.is_jcc_short_or_near() {
            if Condition::of(found).is_none_or(|condition| condition.holds(registers.flags())) {
                distance = found.near_branch_target();
            }
        } else if let Some(place) = self.pushed {
            let top = registers.0[SP].wrapping_sub(self.word as u64);
            // Only the thread itself can grow its stack.
            if !memory.write(top, &registers.0[place].to_le_bytes()[..self.word]) {
                return false;
            }
            registers.0[SP] = top;
        } else if !matches!(found.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64 | Mnemonic::Endbr32)
        {
            return false;
        }
        registers.jump(self.wrapped(registers.program_counter().wrapping_add(distance)));
        true
    }

    fn wrapped(&self, address: u64) -> u64 {
        address & u64::MAX >> (64 - 8 * self.word)
    }

    /// The instruction at `address`, made to run at `slot`.
    pub fn relocated(&self, address: u64, slot: u64) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        if let Some(field) = self.distance_at.and_then(|at| bytes[at..].first_chunk_mut()) {
            *field = u32::from_le_bytes(*field)
                .wrapping_add(address.wrapping_sub(slot) as u32)
                .to_le_bytes();
        }
        bytes
    }

    /// Makes it look as if the copy had run at `address`.
    pub fn fix_up(
        &self,
        registers: &mut Saved,
        address: u64,
        slot: u64,
        memory: &impl EmulatedMemory,
    ) {
        let flow = self.instruction.flow_control();
        if !matches!(
            flow,
            FlowControl::Return | FlowControl::IndirectBranch | FlowControl::IndirectCall
        ) {
            registers.jump(
                self.wrapped(registers.program_counter().wrapping_sub(slot).wrapping_add(address)),
            );
        }
        if matches!(flow, FlowControl::Call | FlowControl::IndirectCall) {
            memory.write(
                registers.0[SP],
                &(address + self.bytes.len() as u64).to_le_bytes()[..self.word],
            );
        }
    }
}
