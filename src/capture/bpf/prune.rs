//! Takes out of a program what its settings rule out (Documentation/bpf/standardization).
//!
//! The verifier would drop the same code, but only after several passes over it, which are most of
//! what a program costs to load. It would also leave in the loads of the settings.

use aya_obj::generated::{
    BPF_PSEUDO_CALL, BPF_PSEUDO_FUNC, BPF_PSEUDO_MAP_VALUE, bpf_func_info, bpf_insn,
};

use crate::model::little_endian;

const CLASS: u8 = 0x07;
const LOAD: u8 = 0x01;
const STORE_NUMBER: u8 = 0x02;
const STORE: u8 = 0x03;
const MATHS_32: u8 = 0x04;
const JUMP: u8 = 0x05;
const JUMP_32: u8 = 0x06;
const MATHS: u8 = 0x07;

const OPERATION: u8 = 0xf0;
const FROM_REGISTER: u8 = 0x08;
const ADD: u8 = 0x00;
const AND: u8 = 0x50;
const MOVE: u8 = 0xb0;
/// It takes two instructions' room.
const LOAD_WIDE: u8 = 0x18;
const GO_TO: u8 = 0x05;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const MODE: u8 = 0xe0;
const PLAIN: u8 = 0x60;
const ARGUMENTS: u16 = 0b11_1110;

/// The map that holds the settings, and its contents.
#[derive(Clone, Copy)]
pub struct Constants<'a> {
    pub map: i32,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Held {
    Unknown,
    Number(u64),
    /// The address of the constant at this offset.
    Pointer(u64),
}

/// An instruction has room to name sixteen, though there are eleven.
type Registers = [Held; 16];

fn is_jump(step: &bpf_insn) -> bool {
    [JUMP, JUMP_32].contains(&(step.code & CLASS)) && ![CALL, EXIT].contains(&step.code)
}

fn names_function(step: &bpf_insn) -> bool {
    let kind = u32::from(step.src_reg());
    [(CALL, BPF_PSEUDO_CALL), (LOAD_WIDE, BPF_PSEUDO_FUNC)].contains(&(step.code, kind))
}

fn target(at: usize, distance: i32) -> usize {
    (at + 1).wrapping_add_signed(distance as isize)
}

/// Where it may lead within its function.
fn successors(at: usize, step: &bpf_insn) -> impl Iterator<Item = usize> + use<> {
    let next = at + 1 + usize::from(step.code == LOAD_WIDE);
    let goes_on = ![GO_TO, EXIT].contains(&step.code);
    goes_on.then_some(next).into_iter().chain(is_jump(step).then(|| target(at, step.off.into())))
}

fn operands(step: &bpf_insn, registers: &Registers) -> [Held; 2] {
    let second = match step.code & FROM_REGISTER {
        0 => Held::Number(step.imm as u64),
        _ => registers[usize::from(step.src_reg())],
    };
    let is_short = [MATHS_32, JUMP_32].contains(&(step.code & CLASS));
    [registers[usize::from(step.dst_reg())], second].map(|held| match held {
        Held::Number(number) if is_short => Held::Number(number & u64::from(u32::MAX)),
        _ if is_short => Held::Unknown,
        _ => held,
    })
}

/// None where that depends on the run.
fn is_taken(jump: &bpf_insn, registers: &Registers) -> Option<bool> {
    let [Held::Number(first), Held::Number(second)] = operands(jump, registers) else {
        return None;
    };
    Some(match jump.code & OPERATION {
        0x10 => first == second,
        0x20 => first > second,
        0x30 => first >= second,
        0x50 => first != second,
        0xa0 => first < second,
        0xb0 => first <= second,
        _ => return None,
    })
}

/// What a load or a sum leaves in its register.
fn result(code: &[bpf_insn], at: usize, registers: &Registers, constants: Constants<'_>) -> Held {
    let step = &code[at];
    match (step.code & CLASS, step.code & OPERATION, operands(step, registers)) {
        _ if step.code == LOAD_WIDE => {
            match (u32::from(step.src_reg()), step.imm) == (BPF_PSEUDO_MAP_VALUE, constants.map) {
                true => Held::Pointer(code[at + 1].imm as u64),
                false => Held::Unknown,
            }
        }
        (LOAD, ..) if step.code & MODE == PLAIN => {
            let Held::Pointer(base) = registers[usize::from(step.src_reg())] else {
                return Held::Unknown;
            };
            let size = [4, 2, 1, 8][usize::from(step.code >> 3 & 3)];
            let from = constants.bytes.get(base.wrapping_add_signed(step.off.into()) as usize..);
            let bytes = from.and_then(|from| from.get(..size));
            bytes.map_or(Held::Unknown, |bytes| Held::Number(little_endian(bytes)))
        }
        (MATHS | MATHS_32, MOVE, [_, second]) if step.off == 0 => second,
        (MATHS | MATHS_32, AND, [Held::Number(a), Held::Number(b)]) => Held::Number(a & b),
        (MATHS, ADD, [Held::Pointer(a), Held::Number(b)]) => Held::Pointer(a.wrapping_add(b)),
        _ => Held::Unknown,
    }
}

/// A bit for each register that it reads, and then for each that it writes.
fn uses(step: &bpf_insn) -> (u16, u16) {
    let (own, other) = (1 << step.dst_reg(), 1 << step.src_reg());
    let second = if step.code & FROM_REGISTER == 0 { 0 } else { other };
    match (step.code, step.code & CLASS) {
        (CALL, _) => (ARGUMENTS, ARGUMENTS | 1),
        (EXIT, _) => (1, 0),
        (GO_TO, _) => (0, 0),
        (LOAD_WIDE, _) => (0, own),
        (_, LOAD) => (other, own),
        (_, STORE_NUMBER) => (own, 0),
        (code, STORE) if code & MODE == PLAIN => (own | other, 0),
        // An atomic operation may exchange either its own operand or the first register.
        (_, STORE) => (own | other | 1, other | 1),
        (_, JUMP | JUMP_32) => (own | second, 0),
        (code, _) if code & OPERATION == MOVE => (second, own),
        _ => (own | second, own),
    }
}

/// What the registers hold ahead of each instruction. None for one that cannot be reached.
fn follow(code: &[bpf_insn], constants: Constants<'_>) -> Vec<Option<Registers>> {
    let mut known: Vec<Option<Registers>> = vec![None; code.len()];
    let mut due = vec![(0, [Held::Unknown; 16])];
    while let Some((at, mut registers)) = due.pop() {
        let Some(earlier) = known.get_mut(at) else { continue };
        for (held, other) in registers.iter_mut().zip(earlier.iter().flatten()) {
            *held = if held == other { *held } else { Held::Unknown };
        }
        if earlier.replace(registers) == Some(registers) {
            continue;
        }
        let step = &code[at];
        if names_function(step) {
            due.push((target(at, step.imm), [Held::Unknown; 16]));
        }
        if let Some(is_taken) = is_jump(step).then(|| is_taken(step, &registers)).flatten() {
            due.push((target(at, if is_taken { step.off.into() } else { 0 }), registers));
            continue;
        }
        let (value, (_, written)) = (result(code, at, &registers, constants), uses(step));
        for (index, held) in registers.iter_mut().enumerate() {
            *held = if written >> index & 1 == 1 { value } else { *held };
        }
        due.extend(successors(at, step).map(|next| (next, registers)));
    }
    known
}

pub fn plain(code: u8, register: u8, off: i16, imm: i32) -> bpf_insn {
    let _bitfield_1 = bpf_insn::new_bitfield_1(register, 0);
    bpf_insn { code, _bitfield_align_1: [], _bitfield_1, off, imm }
}

/// Puts the settings' values in place of their loads, and decides the jumps that depend on them.
/// Returns which instructions can be reached.
fn fold(code: &mut [bpf_insn], constants: Constants<'_>) -> Vec<bool> {
    let known = follow(code, constants);
    for (at, registers) in known.iter().enumerate() {
        let (Some(registers), step) = (registers, code[at]) else { continue };
        if let Some(is_taken) = is_jump(&step).then(|| is_taken(&step, registers)).flatten() {
            code[at] = plain(GO_TO, 0, if is_taken { step.off } else { 0 }, 0);
        } else if let Held::Number(number) = result(code, at, registers, constants)
            && let Ok(number) = u32::try_from(number)
            && step.code & CLASS == LOAD
        {
            code[at] = plain(MATHS_32 | MOVE, step.dst_reg(), 0, number as i32);
        }
    }
    known.iter().map(Option::is_some).collect()
}

/// Of the instructions that are `reached`, those that have an effect.
fn needed(code: &[bpf_insn], reached: &[bool]) -> Vec<bool> {
    let (mut live, mut needed) = (vec![0_u16; code.len()], vec![false; code.len()]);
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (at, step) in code.iter().enumerate().rev().filter(|(at, _)| reached[*at]) {
            let after = successors(at, step).fold(0, |all, next| all | live[next]);
            let (read, written) = uses(step);
            let only_sets = [MATHS, MATHS_32].contains(&(step.code & CLASS))
                || (step.code == LOAD_WIDE && !names_function(step));
            needed[at] = !only_sets || after & written != 0;
            let before = if needed[at] { after & !written | read } else { after };
            has_changed |= std::mem::replace(&mut live[at], before) != before;
        }
    }
    for (at, step) in code.iter().enumerate().rev() {
        if step.code == LOAD_WIDE {
            needed[at + 1] = needed[at];
        } else if needed[at] && step.code == GO_TO && step.off >= 0 {
            needed[at] = needed[at + 1..target(at, step.off.into())].contains(&true);
        }
    }
    needed
}

/// `functions` say where each of them starts.
pub fn prune(
    code: &mut Vec<bpf_insn>,
    functions: &mut Vec<bpf_func_info>,
    constants: Constants<'_>,
) {
    let reached = fold(code, constants);
    let needed = needed(code, &reached);
    let count_before = |count: &mut i32, is_needed: &bool| {
        Some(std::mem::replace(count, *count + i32::from(*is_needed)))
    };
    let places: Vec<_> = needed.iter().scan(0, count_before).collect();
    let moved = |(at, step): (usize, &bpf_insn)| {
        let distance = |old| places[target(at, old)] - places[at] - 1;
        match *step {
            _ if names_function(step) => bpf_insn { imm: distance(step.imm), ..*step },
            _ if is_jump(step) => bpf_insn { off: distance(step.off.into()) as i16, ..*step },
            step => step,
        }
    };
    *code = code.iter().enumerate().filter(|(at, _)| needed[*at]).map(moved).collect();
    functions.retain(|function| reached[function.insn_off as usize]);
    for function in functions {
        function.insn_off = places[function.insn_off as usize] as u32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each instruction is its code, its two registers, its offset and its number.
    type Listing = Vec<(u8, u8, u8, i16, i32)>;

    /// Returns the second function's result if the setting is not zero, and else the third's.
    fn pruned(setting: u8) -> (Listing, Vec<(u32, u32)>) {
        let listing: Listing = vec![
            (LOAD_WIDE, 6, 2, 0, 9),
            (0, 0, 0, 0, 2),
            (0x71, 7, 6, 1, 0),
            (0x15, 7, 0, 2, 0),
            (CALL, 0, 1, 0, 3),
            (EXIT, 0, 0, 0, 0),
            (CALL, 0, 1, 0, 3),
            (GO_TO, 0, 0, -3, 0),
            (0xb7, 0, 0, 0, 11),
            (EXIT, 0, 0, 0, 0),
            (0xb7, 0, 0, 0, 22),
            (EXIT, 0, 0, 0, 0),
        ];
        let assemble = |(code, own, other, off, imm)| bpf_insn {
            _bitfield_1: bpf_insn::new_bitfield_1(own, other),
            ..plain(code, 0, off, imm)
        };
        let mut code: Vec<_> = listing.into_iter().map(assemble).collect();
        let starts = [(0, 1), (8, 2), (10, 3)];
        let mut functions =
            starts.map(|(insn_off, type_id)| bpf_func_info { insn_off, type_id }).into();
        prune(&mut code, &mut functions, Constants { map: 9, bytes: &[5, 5, 5, setting] });
        let list = |it: &bpf_insn| (it.code, it.dst_reg(), it.src_reg(), it.off, it.imm);
        let starts = functions.iter().map(|function| (function.insn_off, function.type_id));
        (code.iter().map(list).collect(), starts.collect())
    }

    #[test]
    fn only_the_path_that_a_setting_takes_is_left() {
        let (exit, give) = ((EXIT, 0, 0, 0, 0), |number| (0xb7, 0, 0, 0, number));
        let call = (CALL, 0, 1, 0, 1);
        assert_eq!(pruned(1), (vec![call, exit, give(11), exit], vec![(0, 1), (2, 2)]));
        let (onward, back) = ((GO_TO, 0, 0, 1, 0), (GO_TO, 0, 0, -3, 0));
        let other = vec![onward, exit, call, back, give(22), exit];
        assert_eq!(pruned(0), (other, vec![(0, 1), (4, 3)]));
    }
}
