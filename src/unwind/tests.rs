//! Unwinding over hand-built call frame information and stack bytes.

use std::ops::Range;
use std::rc::Rc;

use super::*;
use crate::arch::{self, Registers, Roles};
use crate::binary::LoneCfi;
use crate::model::{Abi, FileAddress, StackEnd};

const ROLES: Roles = arch::roles(Abi::Native);
const SP: u8 = ROLES.stack_pointer as u8;
const FP: u8 = ROLES.frame_pointer as u8;
const RA: u8 = match ROLES.link {
    Some(link) => link as u8,
    None => ROLES.program_counter as u8,
};

// The instructions of DWARF 5, section 7.24. An offset counts words below the frame's address.
const ADVANCE: u8 = 0x40;
const OFFSET: u8 = 0x80;
const UNDEFINED: u8 = 0x07;
const DEF_CFA: u8 = 0x0c;
const DEF_CFA_EXPRESSION: u8 = 0x0f;
const EXPRESSION: u8 = 0x10;
const OP_BREG: u8 = 0x70;
const OP_DEREF: u8 = 0x06;
const OP_SKIP: u8 = 0x2f;

// Each function is this long, and named for its frame.
const SIZE: u64 = 0x100;
/// Two words, and from its 16th byte four. The highest is the return address.
const PLAIN: u64 = 0x1000;
const FRAMED: u64 = 0x1100;
const OUTERMOST: u64 = 0x1200;
/// It has the interrupted stack pointer and program counter on top of its stack.
const TRAMPOLINE: u64 = 0x1300;
const ENDLESS_RULE: u64 = 0x1400;
/// It finds its return address without moving the stack pointer.
const EMPTY: u64 = 0x1500;
// These have no rules.
const BARE: u64 = 0x2000;
const JITTED: u64 = 0x2100;
const FRAMELESS: u64 = 0x2200;
const MAPPED: Range<u64> = 0x1000..0x2300;
const SYSCALL: u64 = PLAIN + 0x20;

const TOP: u64 = 0x7000_0000;

/// A CIE and its one FDE, as `.eh_frame` has them.
fn entry(start: u64, is_signal_frame: bool, instructions: &[u8]) -> Vec<u8> {
    let sized = |body: Vec<u8>| [&(body.len() as u32).to_le_bytes()[..], &body].concat();
    let augmentation: &[u8] = if is_signal_frame { b"zS\0" } else { b"z\0" };
    let cie = sized([&[0, 0, 0, 0, 1], augmentation, &[1, 0x78, RA, 0]].concat());
    let back_to_cie = (cie.len() as u32 + 4).to_le_bytes();
    let range = [start, SIZE].map(u64::to_le_bytes).concat();
    [cie, sized([&back_to_cie[..], &range, &[0], instructions].concat())].concat()
}

struct Program(LoneCfi);

fn program() -> Program {
    let interrupted =
        [DEF_CFA_EXPRESSION, 3, OP_BREG + SP, 0, OP_DEREF, EXPRESSION, RA, 2, OP_BREG + SP, 8];
    let entries = [
        entry(PLAIN, false, &[DEF_CFA, SP, 16, OFFSET + RA, 1, ADVANCE + 16, DEF_CFA, SP, 32]),
        entry(FRAMED, false, &[DEF_CFA, FP, 16, OFFSET + RA, 1, OFFSET + FP, 2]),
        entry(OUTERMOST, false, &[DEF_CFA, SP, 8, UNDEFINED, RA]),
        entry(TRAMPOLINE, true, &interrupted),
        entry(ENDLESS_RULE, false, &[DEF_CFA_EXPRESSION, 3, OP_SKIP, 0xfd, 0xff, OFFSET + RA, 1]),
        entry(EMPTY, false, &[DEF_CFA, SP, 0, OFFSET + RA, 0]),
    ];
    Program(LoneCfi::new(entries.concat(), FileAddress(0)))
}

impl CodeMap for Program {
    fn code_at(&self, address: u64) -> Option<Rc<Code>> {
        let rules_at =
            |distance| Rules::new(&self.0.row(FileAddress(address.wrapping_add_signed(distance)))?);
        let function = address / SIZE * SIZE;
        MAPPED.contains(&address).then(|| {
            Rc::new(Code {
                coverage: Coverage::new(rules_at),
                is_jitted: function == JITTED,
                is_syscall: address == SYSCALL,
                is_function_start: address == function,
                omits_frame_pointer: function == FRAMELESS,
                kernel_adds_caller: address == function,
                ..Code::default()
            })
        })
    }
}

fn registers(pc: u64, frame_pointer: u64) -> Registers {
    let mut registers = Registers::unknown(Abi::Native);
    registers.set(ROLES.program_counter, Some(pc));
    registers.set(ROLES.stack_pointer, Some(TOP));
    registers.set(ROLES.frame_pointer, Some(frame_pointer));
    registers
}

fn copy(words: &[u64]) -> StackCopy<'_> {
    StackCopy(vec![(TOP, bytemuck::cast_slice(words))])
}

fn walk(pc: u64, frame_pointer: u64, words: &[u64]) -> Backtrace {
    unwind(&program(), registers(pc, frame_pointer), Origin::Instruction, &copy(words), 100)
}

fn outline(backtrace: Backtrace) -> (Vec<u64>, StackEnd) {
    (backtrace.frames.iter().map(|frame| frame.pc.address()).collect(), backtrace.end)
}

/// From the start of `PLAIN`: the end of `PLAIN`, `FRAMED` with its record at word 7, `OUTERMOST`.
const NESTED: [u64; 9] = [0, PLAIN + SIZE, 0, 0, 0, FRAMED + 8, 0, 0, OUTERMOST + 8];
const NESTED_RECORD: u64 = TOP + 7 * 8;

#[test]
fn each_frame_has_its_program_counter_and_its_frame_address() {
    let frame = |pc, cfa| Frame { pc, cfa, kind: FrameKind::Native };
    let frames = vec![
        frame(Pc::Instruction(PLAIN), Some(TOP + 16)),
        // A call that is its function's last instruction returns into the next function.
        frame(Pc::Return(PLAIN + SIZE), Some(TOP + 48)),
        frame(Pc::Return(FRAMED + 8), Some(TOP + 72)),
        frame(Pc::Return(OUTERMOST + 8), None),
    ];
    assert_eq!(walk(PLAIN, NESTED_RECORD, &NESTED), Backtrace { frames, end: StackEnd::Complete });
}

#[test]
fn a_short_copy_keeps_the_frames_before_its_end_and_says_so() {
    let all = [PLAIN, PLAIN + SIZE, FRAMED + 8];
    for (words, frames) in [(0, 1), (1, 1), (2, 2), (5, 2), (6, 3), (8, 3)] {
        let found = outline(walk(PLAIN, NESTED_RECORD, &NESTED[..words]));
        assert_eq!(found, (all[..frames].to_vec(), StackEnd::Truncated));
    }
    let records = FrameRecords(&copy(&[]));
    let found = unwind(&program(), registers(PLAIN, 0), Origin::Instruction, &records, 100);
    assert_eq!(found.end, StackEnd::NoFramePointer);
}

#[test]
fn the_limit_is_exact_and_a_stack_that_just_fits_is_complete() {
    for limit in 0..=5 {
        let start = registers(PLAIN, NESTED_RECORD);
        let found = unwind(&program(), start, Origin::Instruction, &copy(&NESTED), limit);
        let end = if limit < 4 { StackEnd::MaxStack } else { StackEnd::Complete };
        assert_eq!((found.frames.len(), found.end), (limit.min(4), end));
    }
}

#[test]
fn a_signal_frame_leads_to_an_interrupted_instruction_on_another_stack() {
    let (below, words) = (TOP - 0x1000, [0, TRAMPOLINE + 1, TOP - 0x1000, PLAIN]);
    let mut stack = copy(&words);
    stack.0.push((below, bytemuck::cast_slice(&[0, OUTERMOST + 8])));
    let found = unwind(&program(), registers(PLAIN, 0), Origin::Instruction, &stack, 100);
    let frames: Vec<_> = found.frames.iter().map(|frame| (frame.pc, frame.kind)).collect();
    let expected = [
        (Pc::Instruction(PLAIN), FrameKind::Native),
        (Pc::Return(TRAMPOLINE + 1), FrameKind::Signal),
        (Pc::Instruction(PLAIN), FrameKind::Native),
        (Pc::Return(OUTERMOST + 8), FrameKind::Native),
    ];
    assert_eq!((&frames[..], found.end), (&expected[..], StackEnd::Complete));
}

#[test]
fn code_without_rules_is_crossed_by_its_frame_pointer_if_it_keeps_one() {
    let words = [0, TOP + 32, JITTED + 8, 0, 0, OUTERMOST + 8];
    let found = walk(BARE + 8, TOP + 8, &words);
    assert_eq!(found.frames[1].kind, FrameKind::Jit);
    assert_eq!(outline(found), (vec![BARE + 8, JITTED + 8, OUTERMOST + 8], StackEnd::Complete));
    for (pc, frame_pointer) in [(FRAMELESS + 8, TOP + 8), (BARE + 8, TOP - 8), (BARE + 8, 0)] {
        assert_eq!(outline(walk(pc, frame_pointer, &words)), (vec![pc], StackEnd::NoUnwindInfo));
    }
}

#[test]
fn at_its_first_instruction_a_function_without_rules_has_made_no_frame() {
    let mut start = registers(FRAMELESS, 0);
    if let Some(link) = ROLES.link {
        start.set(link, Some(OUTERMOST + 8));
    }
    let found = unwind(&program(), start, Origin::Instruction, &copy(&[OUTERMOST + 8]), 100);
    assert_eq!(outline(found), (vec![FRAMELESS, OUTERMOST + 8], StackEnd::Complete));
}

#[test]
fn every_kind_of_loop_ends() {
    let stuck = |frames| (frames, StackEnd::NoUnwindInfo);
    assert_eq!(outline(walk(BARE + 8, TOP, &[TOP, BARE + 9])), stuck(vec![BARE + 8, BARE + 9]));
    assert_eq!(outline(walk(EMPTY, 0, &[EMPTY + 9])), stuck(vec![EMPTY, EMPTY + 9]));
    assert_eq!(outline(walk(ENDLESS_RULE, 0, &[0; 4])), stuck(vec![ENDLESS_RULE]));
    // A signal frame may lead anywhere, so only the limit ends a loop of those.
    let found = outline(walk(TRAMPOLINE, 0, &[TOP, TRAMPOLINE]));
    assert_eq!(found, (vec![TRAMPOLINE; 100], StackEnd::MaxStack));
}

#[test]
fn an_unmapped_address_is_a_frame_only_where_the_processor_was() {
    let found = walk(0x9000, 0, &[]);
    assert_eq!((found.frames[0].kind, found.end), (FrameKind::Unmapped, StackEnd::NoUnwindInfo));
    assert_eq!(outline(walk(PLAIN, 0, &[0, 0x9000])), (vec![PLAIN], StackEnd::NoUnwindInfo));
    assert_eq!(outline(walk(PLAIN, 0, &[0, 0])), (vec![PLAIN], StackEnd::Complete));
}

#[test]
fn the_code_tells_whether_the_kernel_was_entered_by_a_system_call() {
    let after = SYSCALL + arch::SYSCALL_INSTRUCTION_SIZE;
    for expected in [Pc::AfterSyscall(after), Pc::Instruction(after + 4)] {
        let start = registers(expected.address(), 0);
        assert_eq!(unwind(&program(), start, Origin::Kernel, &copy(&[]), 1).frames[0].pc, expected);
    }
}

#[test]
fn a_system_call_just_past_its_functions_rules_still_has_them() {
    let after = EMPTY + SIZE + arch::SYSCALL_INSTRUCTION_SIZE;
    let stack = copy(&[OUTERMOST + 8]);
    let found = unwind(&program(), registers(after, 0), Origin::Syscall, &stack, 100);
    assert_eq!(outline(found), (vec![after, OUTERMOST + 8], StackEnd::Complete));
}

fn followed(addresses: &[u64], may_add_caller: bool, cut: bool) -> (Vec<u64>, StackEnd) {
    let (registers, origin) = (registers(PLAIN, TOP + 64), Origin::Instruction);
    let top = copy(&[0, FRAMED + 8]);
    let chain = KernelChain { registers, origin, addresses, top, may_add_caller, cut };
    outline(follow_chain(&program(), &chain, 100))
}

#[test]
fn the_kernels_chain_has_the_caller_of_a_frameless_function_once() {
    let whole = (vec![PLAIN, FRAMED + 8, OUTERMOST + 8], StackEnd::Complete);
    assert_eq!(followed(&[OUTERMOST + 8], false, false), whole);
    assert_eq!(followed(&[FRAMED + 8, OUTERMOST + 8], true, false), whole);
    assert_eq!(followed(&[], false, true), (vec![PLAIN, FRAMED + 8], StackEnd::Truncated));
}

#[test]
fn the_kernels_chain_is_not_believed_past_code_that_keeps_no_frame_pointer() {
    assert_eq!(
        followed(&[PLAIN + 8, OUTERMOST + 8], false, false),
        (vec![PLAIN, FRAMED + 8, PLAIN + 8], StackEnd::NoFramePointer)
    );
}

#[test]
fn a_recorded_chain_keeps_its_unmapped_addresses_and_its_recorded_end() {
    let addresses = [PLAIN, 0x9000, TRAMPOLINE + 1, FRAMED, PLAIN + 8, 0, FRAMED + 8];
    let end = Some(StackEnd::Truncated);
    let found = recorded_chain(&program(), &addresses, Origin::Instruction, end, 100);
    let frames: Vec<_> = found.frames.iter().map(|frame| (frame.pc, frame.kind)).collect();
    let expected = [
        (Pc::Instruction(PLAIN), FrameKind::Native),
        (Pc::Return(0x9000), FrameKind::Unmapped),
        (Pc::Return(TRAMPOLINE + 1), FrameKind::Signal),
        (Pc::Instruction(FRAMED), FrameKind::Native),
        (Pc::Return(PLAIN + 8), FrameKind::Native),
    ];
    assert_eq!((&frames[..], found.end), (&expected[..], StackEnd::Truncated));
}
