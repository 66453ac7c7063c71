//! The instructions by which code reaches the functions of other files.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{Condition, STACK_POINTER, register_named};
use crate::arch::{Branch, Destination, Function, TableLoad};
use crate::model::{Abi, FileAddress, Operand};

/// Those that put a function's address in the global offset table. i386 has the same numbers.
pub const SLOT_RELOCATIONS: [u32; 2] =
    [object::elf::R_X86_64_GLOB_DAT, object::elf::R_X86_64_JUMP_SLOT];

/// Just after a call, where it has returned to.
pub fn spent_return_address(abi: Abi) -> Operand {
    STACK_POINTER.plus(-(abi.word_size() as i64)).load(abi.word_size())
}

/// The address of a memory operand that no register decides.
fn fixed_memory(found: &Instruction) -> Option<FileAddress> {
    let has_memory = found.op_kinds().any(|kind| kind == OpKind::Memory);
    let is_fixed = matches!(found.memory_base(), Register::None | Register::RIP)
        && found.memory_index() == Register::None
        && !matches!(found.segment_prefix(), Register::FS | Register::GS);
    (has_memory && is_fixed).then(|| FileAddress(found.memory_displacement64()))
}

impl Function<'_> {
    /// 32-bit code keeps the address of its table, `table`, in a register.
    fn slot_of(&self, found: &Instruction, table: FileAddress) -> Option<FileAddress> {
        let is_in_table = self.abi == Abi::Compat
            && found.memory_base() != Register::None
            && found.memory_index() == Register::None;
        let in_table = (table.0 as u32).wrapping_add(found.memory_displacement32());
        fixed_memory(found).or(is_in_table.then_some(FileAddress(in_table.into())))
    }

    /// The slot that it jumps through, if it is built like an entry of the PLT.
    pub fn stub_slot(&self, table: FileAddress) -> Option<FileAddress> {
        // mold's entries first note their own number.
        let is_preamble = |found: &Instruction| {
            matches!(found.mnemonic(), Mnemonic::Endbr64 | Mnemonic::Endbr32)
                || (found.code() == Code::Mov_r32_imm32
                    && matches!(found.op0_register(), Register::R11D | Register::ECX))
        };
        let jump = self.instructions().take(3).find(|found| !is_preamble(found))?;
        let is_indirect = jump.flow_control() == FlowControl::IndirectBranch;
        if is_indirect { self.slot_of(&jump, table) } else { None }
    }

    /// The instruction after each system call, with whether that call may make a process.
    pub fn after_syscalls(&self) -> Vec<(FileAddress, bool)> {
        let forks: &[u64] =
            if self.abi == Abi::Native { &[56, 57, 58, 435] } else { &[2, 120, 190, 435] };
        let (mut may_fork, mut found) = (false, Vec::new());
        for instruction in self.instructions() {
            if matches!(instruction.code(), Code::Mov_r32_imm32 | Code::Mov_rm64_imm32) {
                may_fork |= forks.contains(&instruction.immediate(1));
            } else if matches!(instruction.code(), Code::Syscall | Code::Int_imm8) {
                found.push((FileAddress(instruction.next_ip()), may_fork));
            }
        }
        found
    }

    pub fn branches(&self, table: FileAddress) -> (Vec<Branch>, Vec<TableLoad>) {
        let (mut branches, mut loads) = (Vec::new(), Vec::new());
        for found in self.instructions() {
            let address = FileAddress(found.ip());
            let mut load = |holder| {
                let slot = self.slot_of(&found, table);
                loads.extend(slot.map(|slot| TableLoad { address, slot, holder }));
            };
            let to = match found.flow_control() {
                _ if matches!(found.code(), Code::Mov_r64_rm64 | Code::Mov_r32_rm32) => {
                    if found.op1_kind() == OpKind::Memory && self.slot_of(&found, table).is_some() {
                        let name = format!("{:?}", found.op0_register());
                        load(register_named(&name).unwrap_or(Operand::Unknown));
                    }
                    continue;
                }
                _ if found.is_call_near_indirect() || found.is_jmp_near_indirect() => {
                    match fixed_memory(&found) {
                        Some(slot) => Destination::Stored(slot),
                        None if found.memory_index() != Register::None => continue,
                        None => {
                            load(self.jump_target(&found));
                            Destination::Computed(self.jump_target(&found))
                        }
                    }
                }
                _ if found.near_branch_target() != 0 => {
                    Destination::Fixed(FileAddress(found.near_branch_target()))
                }
                _ => continue,
            };
            let comes_back =
                (found.mnemonic() == Mnemonic::Call).then(|| FileAddress(found.next_ip()));
            branches.push(Branch { address, comes_back, condition: Condition::of(&found), to });
        }
        (branches, loads)
    }
}
