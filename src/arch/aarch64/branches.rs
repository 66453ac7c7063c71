//! The instructions by which code reaches the functions of other files.

use super::instructions::Instruction;
use crate::arch::{Branch, Destination, Function, TableLoad};
use crate::model::{Abi, FileAddress, Operand};

/// Those that put a function's address in the global offset table.
pub const SLOT_RELOCATIONS: [u32; 2] =
    [object::elf::R_AARCH64_GLOB_DAT, object::elf::R_AARCH64_JUMP_SLOT];

/// Just after a call, where it has returned to.
pub fn spent_return_address(abi: Abi) -> Operand {
    super::return_address(abi)
}

impl Function<'_> {
    /// The slot that it jumps through, if it is built like an entry of the PLT.
    pub fn stub_slot(&self, table: FileAddress) -> Option<FileAddress> {
        let start = Function { code: &self.code[..self.code.len().min(12)], ..*self };
        let slot = start.branches(table).1.first()?.slot;
        self.is_stub().then_some(slot)
    }

    /// The instruction after each system call, with whether that call may make a process.
    pub fn after_syscalls(&self) -> Vec<(FileAddress, bool)> {
        let (mut may_fork, mut found) = (false, Vec::new());
        for (at, word, _) in self.instructions() {
            // `mov xN, #NUMBER` or the same for wN, with that of clone or clone3
            may_fork |=
                word & 0x7fe0_0000 == 0x5280_0000 && [220, 435].contains(&(word >> 5 & 0xffff));
            if super::is_syscall(&word.to_le_bytes()) {
                found.push((FileAddress(at.wrapping_add(4)), may_fork));
            }
        }
        found
    }

    pub fn branches(&self, _table: FileAddress) -> (Vec<Branch>, Vec<TableLoad>) {
        let (mut branches, mut loads, mut pages) = (Vec::new(), Vec::new(), [None; 32]);
        for (at, word, found) in self.instructions() {
            let (address, base) = (FileAddress(at), word as usize >> 5 & 31);
            let fixed = Destination::Fixed(FileAddress(found.target(at).unwrap_or(0)));
            let computed = Destination::Computed(Operand::Register(base));
            let (to, is_call, condition) = match found {
                Instruction::Jump { condition, .. } => (fixed, false, condition),
                Instruction::Call { .. } => (fixed, true, None),
                Instruction::JumpTo(_) => (computed, false, None),
                Instruction::CallTo => (computed, true, None),
                Instruction::Address { register, by_page: true, .. } => {
                    pages[register] = found.target(at);
                    continue;
                }
                // `ldr xD, [xN, #OFFSET]`
                _ if word & 0xffc0_0000 == 0xf940_0000 => {
                    let offset = 8 * u64::from(word >> 10 & 0xfff);
                    loads.extend(pages[base].map(|page: u64| TableLoad {
                        address,
                        slot: FileAddress(page.wrapping_add(offset)),
                        holder: Operand::Register(word as usize & 31),
                    }));
                    continue;
                }
                _ => continue,
            };
            let comes_back = is_call.then(|| FileAddress(at.wrapping_add(4)));
            branches.push(Branch { address, comes_back, condition, to });
        }
        (branches, loads)
    }
}
