//! Decoding a function's instructions, to find where probes may go.

use std::ops::RangeInclusive;

use iced_x86::{
    Code, ConditionCode, Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction, Mnemonic,
    OpKind, Register,
};

use super::register_named;
use crate::arch::{Departure, Function, JumpTarget, Restart};
use crate::model::{FileAddress, Operand};

#[derive(Clone, Copy, Debug)]
pub struct Condition(ConditionCode);

impl Condition {
    pub(super) fn of(jump: &Instruction) -> Option<Self> {
        jump.is_jcc_short_or_near().then(|| Self(jump.condition_code()))
    }

    /// What it tests.
    pub fn operand(self) -> Operand {
        Operand::Flags
    }

    /// The bits of that which it depends on, or a few more.
    pub fn tested_bits(self) -> u64 {
        0x8c5
    }

    pub fn holds(self, flags: u64) -> bool {
        let [carry, parity, zero, sign, overflow] =
            [0, 2, 6, 7, 11].map(|bit| flags >> bit & 1 == 1);
        // The codes come in pairs, each a test and its opposite.
        let tests = [
            overflow,
            carry,
            zero,
            carry || zero,
            sign,
            parity,
            sign != overflow,
            zero || sign != overflow,
        ];
        (self.0 as usize).checked_sub(1).is_none_or(|code| tests[code / 2] != (code % 2 == 1))
    }
}

impl<'a> Function<'a> {
    pub(super) fn instructions(&self) -> impl Iterator<Item = Instruction> + use<'a> {
        Decoder::with_ip(
            8 * self.abi.word_size() as u32,
            self.code,
            self.start.0,
            DecoderOptions::NONE,
        )
        .into_iter()
    }

    /// The start of the instruction that holds `address`.
    pub fn instruction_at(&self, address: FileAddress) -> Option<FileAddress> {
        let valid = self.instructions().take_while(|instruction| !instruction.is_invalid());
        valid
            .into_iter()
            .find(|instruction| instruction.next_ip() > address.0)
            .map(|found| FileAddress(found.ip()))
    }

    /// The first place from `address` on that can be probed safely and is reached just as often,
    /// and whether the general registers there are still the same.
    pub fn safe_place(&self, address: FileAddress) -> Option<(FileAddress, bool)> {
        let mut keeps_registers = true;
        for instruction in
            self.instructions().skip_while(|instruction| instruction.ip() < address.0)
        {
            let is_jump_target =
                || self.instructions().any(|other| other.near_branch_target() == instruction.ip());
            if instruction.is_invalid() || (instruction.ip() > address.0 && is_jump_target()) {
                return None;
            }
            // Linux 6.18 to 7.2 turn a probe on a five-byte no-op into a call, which overwrites the
            // red zone. A function keeps nothing there when it starts.
            let is_long_nop = instruction.mnemonic() == Mnemonic::Nop && instruction.len() == 5;
            if can_probe(&instruction) && (!is_long_nop || instruction.ip() == self.start.0) {
                return Some((FileAddress(instruction.ip()), keeps_registers));
            }
            if instruction.flow_control() != FlowControl::Next || sees_stepping(&instruction) {
                return None;
            }
            keeps_registers &=
                !instruction.op0_register().is_gpr() && !instruction.has_lock_prefix();
        }
        None
    }

    /// The kernel emulates a push or a branch, but needs a second trap to step over anything else.
    /// This is the first such instruction, if those before it change nothing but the flags.
    pub fn cheaper_entry(&self) -> Option<FileAddress> {
        let is_inert = |found: &Instruction| {
            let reads_memory = found.op_kinds().any(|kind| kind == OpKind::Memory);
            matches!(found.mnemonic(), Mnemonic::Endbr64 | Mnemonic::Test | Mnemonic::Cmp)
                && !reads_memory
        };
        let first = self.instructions().find(|found| !is_inert(found))?;
        let is_emulated = first.code() == Code::Push_r64 || first.is_jcc_short_or_near();
        let is_jumped_to = self.jumps_into(self.start.0 + 1..=first.ip());
        (is_emulated && !is_jumped_to).then(|| FileAddress(first.ip()))
    }

    /// The same for a call that returns to `next`. The instructions before it cannot fault, and they
    /// leave the result and the stack pointer alone. They may write to the stack frame.
    pub fn cheaper_return(&self, next: FileAddress) -> Option<FileAddress> {
        const MOST_PASSED: usize = 8;
        let is_passed = |found: &Instruction| {
            use Mnemonic::{Add, And, Cmp, Lea, Mov, Movsxd, Movzx, Sub, Test, Xor};
            let is_in_frame = found.memory_base() == Register::RSP
                && found.memory_index() == Register::None
                && found.memory_displacement64() as i64 >= 0
                && found.segment_prefix() == Register::None;
            let may_fault = found.op_kinds().any(|kind| kind == OpKind::Memory) && !is_in_frame;
            let written = found.op0_register();
            let keeps_result = (written == Register::None || written.is_gpr())
                && !matches!(written.full_register(), Register::RAX | Register::RSP);
            match found.mnemonic() {
                Lea => keeps_result,
                Cmp | Test => !may_fault,
                Add | And | Mov | Movsxd | Movzx | Sub | Xor => keeps_result && !may_fault,
                _ => false,
            }
        };
        let following = self.instructions().skip_while(|found| found.ip() < next.0);
        let first = following.take(MOST_PASSED + 1).find(|found| !is_passed(found))?;
        let is_emulated =
            first.is_jcc_short_or_near() || first.is_jmp_short_or_near() || first.is_call_near();
        (is_emulated && can_probe(&first) && !self.jumps_into(next.0 + 1..=first.ip()))
            .then(|| FileAddress(first.ip()))
    }

    fn jumps_into(&self, addresses: RangeInclusive<u64>) -> bool {
        self.instructions().any(|found| addresses.contains(&found.near_branch_target()))
    }

    /// Go runs a function from its start again after growing the stack, but passes here once.
    pub fn past_stack_check(&self) -> Option<FileAddress> {
        let prologue: Vec<_> = self.instructions().take(6).collect();
        let is_check = |pair: &&[Instruction]| {
            pair[0].mnemonic() == Mnemonic::Cmp
                && pair[0].memory_base() == Register::R14
                && pair[1].mnemonic() == Mnemonic::Jbe
        };
        prologue.windows(2).find(is_check).map(|pair| FileAddress(pair[1].next_ip()))
    }

    pub fn restart(&self) -> Option<Restart> {
        let past = self.past_stack_check()?.0;
        let start = self.instructions().find(|found| found.next_ip() == past)?.near_branch_target();
        let mut rest = self.instructions().skip_while(|found| found.ip() < start);
        let resumes_at = FileAddress(rest.find(Instruction::is_call_near)?.next_ip());
        let loads = rest.take_while(|found| found.flow_control() == FlowControl::Next);
        let restored = loads.filter_map(|found| match found.op0_register() {
            register if register.is_xmm() => Some(Operand::Vector(2 * register.number())),
            register => super::steps::number(register).map(Operand::Register),
        });
        Some(Restart { resumes_at, restored: restored.collect() })
    }

    /// The jumps to an address in `targets`, each with its own and its condition.
    pub fn jumps_to(&self, targets: RangeInclusive<u64>) -> Vec<(FileAddress, Option<Condition>)> {
        let is_jump =
            |found: &Instruction| found.is_jcc_short_or_near() || found.is_jmp_short_or_near();
        let jumps = self
            .instructions()
            .filter(|found| is_jump(found) && targets.contains(&found.near_branch_target()));
        jumps.map(|found| (FileAddress(found.ip()), Condition::of(&found))).collect()
    }

    /// The addresses that the code takes, among which a resolver's are those that it can return.
    pub fn addresses_taken(&self) -> Vec<FileAddress> {
        let taken = |instruction: Instruction| match instruction.code() {
            Code::Lea_r64_m if instruction.is_ip_rel_memory_operand() => {
                Some(instruction.ip_rel_memory_address())
            }
            Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 => Some(instruction.immediate(1)),
            _ => None,
        };
        self.instructions().filter_map(taken).map(FileAddress).collect()
    }

    /// Whether it only passes the call on to another file, as an entry of the PLT does.
    pub fn is_stub(&self) -> bool {
        let mut real = self
            .instructions()
            .filter(|found| !matches!(found.mnemonic(), Mnemonic::Endbr64 | Mnemonic::Endbr32));
        real.next().is_some_and(|first| {
            first.flow_control() == FlowControl::IndirectBranch
                && first.op0_kind() == OpKind::Memory
        })
    }

    /// None if some of it cannot be decoded.
    pub fn departures(&self) -> Option<Vec<Departure>> {
        let mut found = Vec::new();
        for instruction in self.instructions() {
            let target = instruction.near_branch_target();
            let to = match instruction.flow_control() {
                _ if instruction.is_invalid() => return None,
                FlowControl::Return => JumpTarget::Caller,
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch
                    if target.wrapping_sub(self.start.0) >= self.code.len() as u64 =>
                {
                    JumpTarget::Fixed(FileAddress(target))
                }
                // An index, or the notrack prefix, marks the jump of a switch.
                FlowControl::IndirectBranch
                    if instruction.memory_index() == Register::None && can_probe(&instruction) =>
                {
                    JumpTarget::Computed(self.jump_target(&instruction))
                }
                _ => continue,
            };
            let condition = Condition::of(&instruction);
            found.push(Departure { address: FileAddress(instruction.ip()), to, condition });
        }
        Some(found)
    }

    pub(super) fn jump_target(&self, jump: &Instruction) -> Operand {
        let register = |register: Register| {
            register_named(&format!("{register:?}")).unwrap_or(Operand::Unknown)
        };
        match jump.op0_kind() {
            OpKind::Register => register(jump.op0_register()),
            _ if jump.is_ip_rel_memory_operand() => {
                Operand::Static(FileAddress(jump.ip_rel_memory_address())).load(8)
            }
            _ => register(jump.memory_base())
                .plus(jump.memory_displacement64() as i32 as i64)
                .load(self.abi.word_size()),
        }
    }
}

/// The kernel refuses some prefixes and traps. It also takes the opcodes of some vector
/// instructions for jumps or no-ops, and then emulates those in their place.
fn can_probe(instruction: &Instruction) -> bool {
    let prefixed = instruction.has_lock_prefix()
        || matches!(
            instruction.segment_prefix(),
            Register::CS | Register::DS | Register::ES | Register::SS
        );
    let traps =
        matches!(instruction.flow_control(), FlowControl::Interrupt | FlowControl::Exception)
            || instruction.mnemonic() == Mnemonic::Hlt;
    // A linker needs the room of three prefixes in a call of `__tls_get_addr`.
    let is_padded_call = instruction.is_call_near() && instruction.len() > 6;
    instruction.encoding() == EncodingKind::Legacy
        && !prefixed
        && !traps
        && !is_padded_call
        && !sees_stepping(instruction)
}

/// A system call that is stepped from a copy returns into that copy, and pushing the flags saves the
/// one that makes the processor step.
fn sees_stepping(instruction: &Instruction) -> bool {
    use Mnemonic::{Pushf, Pushfd, Pushfq, Syscall, Sysenter, Xbegin};
    matches!(instruction.mnemonic(), Syscall | Sysenter | Pushf | Pushfd | Pushfq | Xbegin)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Abi;

    fn function(code: &[u8]) -> Function<'_> {
        Function { abi: Abi::Native, start: FileAddress(0x100), code }
    }

    #[test]
    fn a_probe_moves_past_vector_instructions_but_not_into_a_loop() {
        // vzeroupper; ret
        assert_eq!(
            function(&[0xc5, 0xf8, 0x77, 0xc3]).safe_place(FileAddress(0x100)),
            Some((FileAddress(0x103), true))
        );
        // vzeroupper; again: jmp again
        assert_eq!(function(&[0xc5, 0xf8, 0x77, 0xeb, 0xfe]).safe_place(FileAddress(0x100)), None);
    }

    #[test]
    fn a_probe_moves_past_a_five_byte_nop_unless_the_function_starts_with_it() {
        // nopl 0(%rax,%rax), twice; ret
        let code = [0x0f, 0x1f, 0x44, 0, 0, 0x0f, 0x1f, 0x44, 0, 0, 0xc3];
        let places = [0x100, 0x105].map(|at| function(&code).safe_place(FileAddress(at)));
        assert_eq!(places, [0x100, 0x10a].map(|at| Some((FileAddress(at), true))));
    }

    #[test]
    fn no_probe_goes_on_what_would_see_the_stepping() {
        // syscall, sysenter, int $0x80 and pushf, each before a ret
        for code in
            [&[0x0f, 0x05, 0xc3][..], &[0x0f, 0x34, 0xc3], &[0xcd, 0x80, 0xc3], &[0x9c, 0xc3]]
        {
            assert_eq!(function(code).safe_place(FileAddress(0x100)), None);
        }
    }

    #[test]
    fn an_entry_moves_to_a_branch_only_past_what_changes_nothing() {
        // test %rdi,%rdi; je next
        assert_eq!(
            function(&[0x48, 0x85, 0xff, 0x74, 0x00]).cheaper_entry(),
            Some(FileAddress(0x103))
        );
        // test %rdi,%rdi; again: je again
        assert_eq!(function(&[0x48, 0x85, 0xff, 0x74, 0xfe]).cheaper_entry(), None);
        // inc %edi; je next
        assert_eq!(function(&[0xff, 0xc7, 0x74, 0x00]).cheaper_entry(), None);
    }

    #[test]
    fn a_return_moves_to_a_branch_only_past_what_keeps_the_result_and_cannot_fault() {
        let moved = |before: &[u8]| {
            // The last is a je to the next instruction.
            let code = [before, &[0x74, 0x00]].concat();
            function(&code).cheaper_return(FileAddress(0x100)).map(|place| place.0 - 0x100)
        };
        // mov %rax,%rbx; test %rax,%rax
        assert_eq!(moved(&[0x48, 0x89, 0xc3, 0x48, 0x85, 0xc0]), Some(6));
        // mov %rax,8(%rsp)
        assert_eq!(moved(&[0x48, 0x89, 0x44, 0x24, 0x08]), Some(5));
        // mov %rax,-8(%rsp), which overwrites the spent return address
        assert_eq!(moved(&[0x48, 0x89, 0x44, 0x24, 0xf8]), None);
        // xor %eax,%eax, mov %bl,%ah, add $8,%rsp and mov (%rax),%ebx
        for code in [&[0x31, 0xc0][..], &[0x88, 0xdc], &[0x48, 0x83, 0xc4, 0x08], &[0x8b, 0x18]] {
            assert_eq!(moved(code), None);
        }
        // mov %eax,%ebx; again: je again
        assert_eq!(function(&[0x89, 0xc3, 0x74, 0xfe]).cheaper_return(FileAddress(0x100)), None);
    }

    #[test]
    fn conditions_follow_the_flags() {
        const ZERO: u64 = 1 << 6;
        const SIGN: u64 = 1 << 7;
        let holds = |code, flags| Condition(code).holds(flags);
        assert!(
            holds(ConditionCode::e, ZERO)
                && !holds(ConditionCode::ne, ZERO)
                && holds(ConditionCode::a, 0)
        );
        assert!(
            holds(ConditionCode::l, SIGN)
                && !holds(ConditionCode::ge, SIGN)
                && !holds(ConditionCode::g, ZERO)
        );
    }
}
