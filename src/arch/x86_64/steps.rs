//! Instructions as effects.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use crate::arch::{Effect, FIRST_VECTOR, Flow, Function, Step, Storage};
use crate::model::Abi;

const BP: usize = 6;
const SP: usize = 7;

pub(super) fn number(register: Register) -> Option<usize> {
    // The decoder has them in the order of their encodings.
    const GENERAL: [usize; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    if register.is_gpr() {
        GENERAL.get(register.full_register().number()).copied()
    } else {
        (register.is_vector_register() && register.number() < 16)
            .then(|| FIRST_VECTOR + register.number())
    }
}

fn place(register: Register) -> Option<Storage> {
    let is_high = matches!(register, Register::AH | Register::BH | Register::CH | Register::DH);
    Some(Storage::Register(number(register)?, is_high.into()))
}

/// None unless it is a register plus a constant.
fn memory(found: &Instruction) -> Option<Storage> {
    let is_plain = found.memory_index() == Register::None && !found.has_segment_prefix();
    let added = found.memory_displacement32() as i32 as i64;
    is_plain.then_some(Storage::Memory(number(found.memory_base())?, added))
}

fn operand(found: &Instruction, index: u32) -> Option<(Storage, usize)> {
    match found.op_kind(index) {
        OpKind::Register => {
            Some((place(found.op_register(index))?, found.op_register(index).size()))
        }
        OpKind::Memory => Some((memory(found)?, found.memory_size().size())),
        _ => None,
    }
}

/// For the instructions that only move bytes, or add to a pointer.
fn plain_effects(found: &Instruction, word: usize) -> Option<Vec<Effect>> {
    use Mnemonic::*;
    let pop = |to| {
        let restore = Effect::Copy { to, from: Storage::Memory(SP, 0), size: word };
        vec![restore, Effect::Offset { to: SP, from: SP, by: word as i64 }]
    };
    if found.mnemonic() == Leave {
        let unwind = Effect::Offset { to: SP, from: BP, by: 0 };
        return Some([vec![unwind], pop(Storage::Register(BP, 0))].concat());
    }
    let (to, width) = operand(found, 0)?;
    let constant = found
        .try_immediate(1)
        .ok()
        .map(|bits| if word == 4 { bits as i32 as i64 } else { bits as i64 });
    let copy = |most: usize| {
        let (from, size) = operand(found, 1)?;
        (found.op_count() == 2).then(|| Effect::Copy { to, from, size: size.min(width).min(most) })
    };
    let effect = match (found.mnemonic(), to, constant) {
        (_, Storage::Register(_, 1), _) => return None,
        (Pop, Storage::Register(own, _), _) if width == word && own != SP => return Some(pop(to)),
        (Push, ..) => {
            let grow = Effect::Offset { to: SP, from: SP, by: -(word as i64) };
            let save =
                Effect::Copy { to: Storage::Memory(SP, -(word as i64)), from: to, size: word };
            // LLVM pushes %rax only to make room.
            let is_for_room = to == Storage::Register(0, 0);
            return (width == word)
                .then(|| if is_for_room { vec![grow] } else { vec![save, grow] });
        }
        (Add | Sub, Storage::Register(to, _), Some(by)) if width == word => {
            Effect::Offset { to, from: to, by: if found.mnemonic() == Add { by } else { -by } }
        }
        (Lea, Storage::Register(to, _), _) if width == word => {
            let Storage::Memory(from, by) = memory(found)? else { return None };
            Effect::Offset { to, from, by }
        }
        // This is how LLVM takes a boolean.
        (And, Storage::Register(..), Some(1)) if width == 1 => {
            Effect::Copy { to, from: to, size: 1 }
        }
        (Shr | Sar, Storage::Register(own, _), Some(bits @ 8..)) if bits % 8 == 0 => {
            let skipped = bits as usize / 8;
            Effect::Copy {
                to,
                from: Storage::Register(own, skipped),
                size: width.checked_sub(skipped)?,
            }
        }
        (
            Mov | Movzx | Movsx | Movsxd | Movaps | Movups | Movapd | Movupd | Movdqa | Movdqu,
            ..,
        )
        | (Vmovaps | Vmovups | Vmovapd | Vmovupd | Vmovdqa | Vmovdqu, ..)
            if width <= 16 =>
        {
            copy(16)?
        }
        (Movq | Vmovq | Movsd | Vmovsd | Movlps | Movlpd, ..) => copy(8)?,
        (Movd | Vmovd | Movss | Vmovss, ..) => copy(4)?,
        _ => return None,
    };
    Some(vec![effect])
}

fn step(found: &Instruction, abi: Abi, factory: &mut InstructionInfoFactory) -> Step {
    let mut flow = match found.flow_control() {
        FlowControl::Next if found.mnemonic() == Mnemonic::Push => Flow::Push,
        FlowControl::Next
            if found.is_stack_instruction() || found.mnemonic() == Mnemonic::Leave =>
        {
            Flow::Other
        }
        FlowControl::Next => Flow::Onward,
        FlowControl::ConditionalBranch if found.near_branch_target() > found.ip() => Flow::Branch,
        _ if found.mnemonic() == Mnemonic::Syscall => Flow::Other,
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
        FlowControl::Return => Flow::Return,
        _ => Flow::Other,
    };
    let effects = plain_effects(found, abi.word_size()).unwrap_or_else(|| {
        let reads = |access| {
            matches!(
                access,
                OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite
            )
        };
        let writes = |access| {
            matches!(
                access,
                OpAccess::Write
                    | OpAccess::CondWrite
                    | OpAccess::ReadWrite
                    | OpAccess::ReadCondWrite
            )
        };
        let info = factory.info(found);
        let registers = info
            .used_registers()
            .iter()
            .map(|used| (place(used.register()), used.register().size(), used.access()));
        let mut used: Vec<_> = registers.filter(|(place, ..)| place.is_some()).collect();
        for access in info.used_memory() {
            let is_operand = found.op_kinds().any(|kind| kind == OpKind::Memory)
                && !found.is_stack_instruction();
            let place = if is_operand { memory(found) } else { None };
            // A global is no part of the frame, but any other place may be.
            if place.is_none()
                && writes(access.access())
                && !found.is_ip_rel_memory_operand()
                && flow != Flow::Call
            {
                flow = Flow::Other;
            }
            used.insert(0, (place, access.memory_size().size(), access.access()));
        }
        let read = used
            .iter()
            .filter(|found| reads(found.2))
            .filter_map(|&(place, size, _)| Some(Effect::Read(place?, size)));
        let written = used
            .iter()
            .filter(|found| writes(found.2))
            .filter_map(|&(place, size, _)| Some(Effect::Overwrite(place?, size)));
        read.chain(written).collect()
    });
    let (next, target) = (Some(found.next_ip()), Some(found.near_branch_target()));
    let successors = match found.flow_control() {
        _ if found.mnemonic() == Mnemonic::Hlt => [None, None],
        FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => [next, None],
        FlowControl::ConditionalBranch => [next, target],
        FlowControl::UnconditionalBranch => [None, target],
        _ => [None, None],
    };
    // The decoder counts a system call as a call.
    let has_unlisted_reads = matches!(
        found.flow_control(),
        FlowControl::Call | FlowControl::IndirectCall | FlowControl::Interrupt
    );
    Step { address: found.ip(), flow, successors, effects, has_unlisted_reads }
}

impl<'a> Function<'a> {
    /// In the order of their addresses.
    pub fn steps(&self) -> impl Iterator<Item = Step> + use<'a> {
        let (abi, mut factory) = (self.abi, InstructionInfoFactory::new());
        self.instructions().map(move |found| step(&found, abi, &mut factory))
    }
}
