//! Instructions as effects (Arm ARM, chapter C4). Only those of prologues are told apart.

use super::instructions::Instruction;
use crate::arch::{Effect, FIRST_VECTOR, Flow, Function, Step, Storage};
use crate::model::Operand;

/// As data, this number stands for zero, and as an address for the stack pointer.
const LAST: usize = 31;
/// No register has this number, so nothing is known of it.
const ZERO: usize = 63;

/// None for an instruction that may write what these cannot say.
fn effects(word: u32) -> Option<Vec<Effect>> {
    let is = |mask: u32, value: u32| word & mask == value;
    let bits = |low: u32, count: u32| (word >> low & ((1 << count) - 1)) as usize;
    let signed = |low: u32, count: u32| {
        i64::from(((bits(low, count) as u32) << (32 - count)) as i32 >> (32 - count))
    };
    let general = |number: usize| Storage::Register(if number == LAST { ZERO } else { number }, 0);
    let vector = |number: usize| Storage::Register(FIRST_VECTOR + number, 0);
    let (first, second, width, is_vector) =
        (bits(0, 5), bits(5, 5), 4 << bits(31, 1), bits(26, 1) == 1);
    let data = |number| if is_vector { vector(number) } else { general(number) };
    let copy = |to, from, size| Some(vec![Effect::Copy { to, from, size }]);
    // `mode` is 1 to add the offset afterwards, and 3 to keep the sum.
    let transfer = |registers: &[usize], size: usize, loads: bool, offset: i64, mode: usize| {
        let each = |(index, &number): (usize, &usize)| {
            let memory =
                Storage::Memory(second, if mode == 1 { 0 } else { offset } + (index * size) as i64);
            let (to, from) = if loads { (data(number), memory) } else { (memory, data(number)) };
            Effect::Copy { to, from, size }
        };
        let mut all: Vec<_> = registers.iter().enumerate().map(each).collect();
        if !is_vector && first == second {
            all.reverse();
        }
        all.extend((mode % 2 == 1).then_some(Effect::Offset {
            to: second,
            from: second,
            by: offset,
        }));
        Some(all)
    };
    let size = if is_vector && bits(23, 1) == 1 { 16 } else { 1 << bits(30, 2) };
    let loads = if is_vector { bits(22, 1) == 1 } else { bits(22, 2) != 0 };
    match word {
        // The hints include the signing of the return address.
        _ if is(0xffff_f01f, 0xd503_201f) || is(0xfec0_0000, 0xf880_0000) => Some(Vec::new()),
        _ if is(0x3b00_0000, 0x3900_0000) => {
            transfer(&[first], size, loads, (bits(10, 12) * size) as i64, 0)
        }
        _ if is(0x3b20_0000, 0x3800_0000) => {
            transfer(&[first], size, loads, signed(12, 9), bits(10, 2))
        }
        _ if is(0x3a00_0000, 0x2800_0000) => {
            let size = if is_vector { 4 << bits(30, 2) } else { width };
            transfer(
                &[first, bits(10, 5)],
                size,
                bits(22, 1) == 1,
                signed(15, 7) * size as i64,
                bits(23, 2),
            )
        }
        // `add` and `sub` of a constant
        _ if is(0xbf80_0000, 0x9100_0000) => {
            let by = (bits(10, 12) << (12 * bits(22, 1))) as i64;
            Some(vec![Effect::Offset {
                to: first,
                from: second,
                by: if bits(30, 1) == 1 { -by } else { by },
            }])
        }
        // `mov`; `and` with 1, by which LLVM takes a boolean; and those that extend some whole bytes
        _ if is(0x7fe0_ffe0, 0x2a00_03e0) => copy(general(first), general(bits(16, 5)), width),
        _ if is(0xffff_fc00, 0x1200_0000) || is(0xffff_fc00, 0x1200_1c00) => {
            copy(general(first), general(second), 1)
        }
        _ if is(0xffff_fc00, 0x1200_3c00) => copy(general(first), general(second), 2),
        _ if is(0x3f87_1c00, 0x1300_1c00) && bits(10, 6) > bits(16, 6) => copy(
            general(first),
            Storage::Register(second, bits(16, 6) / 8),
            (bits(10, 6) + 1 - bits(16, 6)) / 8,
        ),
        // `fmov`
        _ if is(0xffbf_fc00, 0x1e20_4000) => copy(vector(first), vector(second), 4 << bits(22, 1)),
        _ if is(0x7fbf_fc00, 0x1e26_0000) => copy(general(first), vector(second), width),
        _ if is(0x7fbf_fc00, 0x1e27_0000) => copy(vector(first), general(second), width),
        // A constant, or the address of a global
        _ if is(0x1f80_0000, 0x1280_0000) || is(0x1f00_0000, 0x1000_0000) => {
            Some(vec![Effect::Overwrite(general(first), 8)])
        }
        // `and` can align the stack pointer.
        _ if is(0x7f80_0000, 0x1200_0000) => Some(vec![
            Effect::Read(general(second), width),
            Effect::Overwrite(Storage::Register(first, 0), 8),
        ]),
        // Other arithmetic writes only the register in its low bits. This kind has a constant.
        _ if is(0x1c00_0000, 0x1000_0000) => {
            Some(vec![Effect::Read(general(second), width), Effect::Overwrite(general(first), 8)])
        }
        // This kind has two registers.
        _ if is(0x1e00_0000, 0x0a00_0000) && (first != LAST || bits(29, 1) == 1) => {
            let read = |number| Effect::Read(general(number), width);
            Some(vec![read(second), read(bits(16, 5)), Effect::Overwrite(general(first), 8)])
        }
        _ if is(0x0e00_0000, 0x0a00_0000) && (first != LAST || bits(29, 1) == 1) => {
            Some(vec![Effect::Overwrite(general(first), 8)])
        }
        _ if is(0x0e00_0000, 0x0e00_0000) => {
            Some(vec![Effect::Overwrite(general(first), 8), Effect::Overwrite(vector(first), 16)])
        }
        _ => None,
    }
}

/// Selections, products, shifts by a register, `extr`, and arithmetic on floats.
fn has_unlisted_operands(word: u32) -> bool {
    [(0x1e00_0000, 0x1a00_0000), (0x1f80_0000, 0x1380_0000), (0x0e00_0000, 0x0e00_0000)]
        .iter()
        .any(|(mask, value)| word & mask == *value)
}

impl<'a> Function<'a> {
    /// In the order of their addresses.
    pub fn steps(&self) -> impl Iterator<Item = Step> + use<'a> {
        self.instructions().map(|(address, word, found)| {
            let (flow, effects) = match (found, effects(word)) {
                (Instruction::Call { .. } | Instruction::CallTo, _) => (Flow::Call, Vec::new()),
                (Instruction::Return, _) => (Flow::Return, Vec::new()),
                (Instruction::Jump { condition: Some(condition), distance: 1.. }, _) => {
                    match condition.operand() {
                        Operand::Register(tested) => {
                            (Flow::Branch, vec![Effect::Read(Storage::Register(tested, 0), 4)])
                        }
                        _ => (Flow::Branch, Vec::new()),
                    }
                }
                (_, Some(effects)) => (Flow::Onward, effects),
                // Jumps, traps and barriers write no register that a frame depends on.
                (_, None) if word & 0x1c00_0000 == 0x1400_0000 && word >> 20 != 0xd53 => {
                    (Flow::Other, Vec::new())
                }
                (_, None) => (
                    Flow::Other,
                    vec![Effect::Overwrite(Storage::Register(word as usize & 31, 0), 8)],
                ),
            };
            let successors = match found {
                Instruction::Jump { distance, condition } => {
                    [condition.map(|_| address + 4), Some(address.wrapping_add_signed(distance))]
                }
                Instruction::JumpTo(_) | Instruction::Return => [None, None],
                // `brk` and `udf` do not go on.
                _ if word >> 21 == 0x6a1 || word >> 16 == 0 => [None, None],
                _ => [Some(address + 4), None],
            };
            let has_unlisted_reads = match found {
                Instruction::Jump { .. } => flow != Flow::Branch && successors[0].is_some(),
                _ => flow != Flow::Onward || has_unlisted_operands(word),
            };
            Step { address, flow, successors, effects, has_unlisted_reads }
        })
    }
}
