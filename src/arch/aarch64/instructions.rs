//! Decoding a function's instructions, to find where probes may go (Arm ARM, chapter C4).
//!
//! Only those that depend on their own address, or that leave the function, are told apart.

use std::ops::RangeInclusive;

use crate::arch::{Departure, Function, JumpTarget, Restart};
use crate::model::{FileAddress, Operand};

pub(super) const ZERO_REGISTER: usize = 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// One of the sixteen tests of the flags.
    Flags(u8),
    /// Whether any of these bits of a register is set, or none.
    Bits { register: usize, mask: u64, any: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Instruction {
    Jump {
        distance: i64,
        condition: Option<Condition>,
    },
    Call {
        distance: i64,
    },
    JumpTo(usize),
    CallTo,
    Return,
    /// `adr`, or `adrp` if it counts from the start of its own page.
    Address {
        register: usize,
        distance: i64,
        by_page: bool,
    },
    /// Its size is None for a prefetch and for a vector register.
    Literal {
        register: usize,
        distance: i64,
        size: Option<usize>,
        signed: bool,
    },
    /// It traps, changes system state, or is half of an exclusive pair.
    Delicate,
    Other,
}

pub(super) fn words(code: &[u8]) -> impl Iterator<Item = u32> + Clone {
    code.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes))
}

impl Instruction {
    pub(super) fn decode(word: u32) -> Self {
        let is = |mask: u32, value: u32| word & mask == value;
        let bits = |low: u32, count: u32| word >> low & ((1 << count) - 1);
        let signed = |low: u32, count: u32| {
            i64::from((bits(low, count) << (32 - count)) as i32 >> (32 - count))
        };
        let (register, is_wide) = (bits(0, 5) as usize, bits(31, 1) == 1);
        let tests = |mask| Some(Condition::Bits { register, mask, any: bits(24, 1) == 1 });
        match word {
            _ if is(0xfc00_0000, 0x1400_0000) => {
                Self::Jump { distance: 4 * signed(0, 26), condition: None }
            }
            _ if is(0xfc00_0000, 0x9400_0000) => Self::Call { distance: 4 * signed(0, 26) },
            _ if is(0xff00_0000, 0x5400_0000) => Self::Jump {
                distance: 4 * signed(5, 19),
                condition: Some(Condition::Flags(bits(0, 4) as u8)),
            },
            _ if is(0x7e00_0000, 0x3400_0000) => Self::Jump {
                distance: 4 * signed(5, 19),
                condition: tests(if is_wide { u64::MAX } else { u32::MAX.into() }),
            },
            _ if is(0x7e00_0000, 0x3600_0000) => Self::Jump {
                distance: 4 * signed(5, 14),
                condition: tests(1 << (32 * bits(31, 1) + bits(19, 5))),
            },
            // These three take in the forms that check a signature.
            _ if is(0xfeff_f000, 0xd61f_0000) => Self::JumpTo(bits(5, 5) as usize),
            _ if is(0xfeff_f000, 0xd63f_0000) => Self::CallTo,
            _ if is(0xffff_f000, 0xd65f_0000) => Self::Return,
            _ if is(0x1f00_0000, 0x1000_0000) => {
                let distance =
                    (signed(5, 19) << 2 | i64::from(bits(29, 2))) << if is_wide { 12 } else { 0 };
                Self::Address { register, distance, by_page: is_wide }
            }
            _ if is(0x3b00_0000, 0x1800_0000) => {
                let sizes = [Some(4), Some(8), Some(4), None];
                let size = if bits(26, 1) == 0 { sizes[bits(30, 2) as usize] } else { None };
                Self::Literal {
                    register,
                    distance: 4 * signed(5, 19),
                    size,
                    signed: bits(30, 2) == 2,
                }
            }
            _ if is(0x3f00_0000, 0x0800_0000)
                || is(0xff00_0000, 0xd400_0000)
                || is(0xffff_0000, 0) =>
            {
                Self::Delicate
            }
            _ if is(0xfff0_0000, 0xd510_0000) || is(0xfff8_f01f, 0xd500_401f) => Self::Delicate,
            _ => Self::Other,
        }
    }

    /// The address that it refers to, if it is at `address` itself.
    pub(super) fn target(self, address: u64) -> Option<u64> {
        match self {
            Self::Address { distance, by_page: true, .. } => {
                Some((address & !0xfff).wrapping_add_signed(distance))
            }
            Self::Jump { distance, .. }
            | Self::Call { distance }
            | Self::Address { distance, .. }
            | Self::Literal { distance, .. } => Some(address.wrapping_add_signed(distance)),
            _ => None,
        }
    }
}

impl Condition {
    /// What it tests.
    pub fn operand(self) -> Operand {
        match self {
            Self::Flags(_) => Operand::Flags,
            Self::Bits { register: ZERO_REGISTER, .. } => Operand::Constant(0),
            Self::Bits { register, .. } => Operand::Register(register),
        }
    }

    /// The bits of that which it depends on, or a few more.
    pub fn tested_bits(self) -> u64 {
        if let Self::Bits { mask, .. } = self { mask } else { 0xf000_0000 }
    }

    pub fn holds(self, value: u64) -> bool {
        let code = match self {
            Self::Bits { mask, any, .. } => return (value & mask != 0) == any,
            Self::Flags(code) => usize::from(code),
        };
        let [negative, zero, carry, overflow] = [31, 30, 29, 28].map(|bit| value >> bit & 1 == 1);
        // The codes come in pairs, each a test and its opposite. The last two always hold.
        let tests = [
            zero,
            carry,
            negative,
            overflow,
            carry && !zero,
            negative == overflow,
            !zero && negative == overflow,
        ];
        tests.get(code / 2).is_none_or(|test| *test != (code % 2 == 1))
    }
}

impl<'a> Function<'a> {
    /// Each with its address and its bits.
    pub(super) fn instructions(&self) -> impl Iterator<Item = (u64, u32, Instruction)> + use<'a> {
        let start = self.start.0;
        (0..).zip(words(self.code)).map(move |(index, word)| {
            (start.wrapping_add(4 * index), word, Instruction::decode(word))
        })
    }

    /// The start of the instruction that holds `address`.
    pub fn instruction_at(&self, address: FileAddress) -> Option<FileAddress> {
        (address.0.wrapping_sub(self.start.0) < self.code.len() as u64)
            .then_some(FileAddress(address.0 & !3))
    }

    /// `address`, if it can be probed safely. The registers there are the same.
    pub fn safe_place(&self, address: FileAddress) -> Option<(FileAddress, bool)> {
        // A trap between the halves of an exclusive pair would fail the store for ever.
        const LONGEST_PAIR: usize = 16;
        let before: Vec<_> = self
            .instructions()
            .take_while(|(at, ..)| *at < address.0)
            .map(|(_, word, _)| word)
            .collect();
        let exclusive =
            before.iter().rev().take(LONGEST_PAIR).find(|word| *word & 0x3fa0_0000 == 0x0800_0000);
        let is_in_pair = exclusive.is_some_and(|word| word >> 22 & 1 == 1);
        let (.., found) = self.instructions().find(|(at, ..)| *at == address.0)?;
        (found != Instruction::Delicate && !is_in_pair).then_some((address, true))
    }

    /// Every instruction takes the kernel as long.
    pub fn cheaper_entry(&self) -> Option<FileAddress> {
        None
    }

    pub fn cheaper_return(&self, _next: FileAddress) -> Option<FileAddress> {
        None
    }

    /// Go runs a function from its start again after growing the stack, but passes here once.
    pub fn past_stack_check(&self) -> Option<FileAddress> {
        /// `ldr xN, [x28, #16]`, the goroutine's limit.
        const LOAD_LIMIT: u32 = 0xf940_0b80;
        const LOWER_OR_SAME: Option<Condition> = Some(Condition::Flags(9));
        self.instructions().next().filter(|(_, word, _)| word & !0x1f == LOAD_LIMIT)?;
        let mut prologue = self.instructions().take(8);
        let (at, ..) = prologue.find(|(.., found)| {
            matches!(found, Instruction::Jump { condition: LOWER_OR_SAME, .. })
        })?;
        Some(FileAddress(at + 4))
    }

    pub fn restart(&self) -> Option<Restart> {
        let past = self.past_stack_check()?.0;
        let (at, _, check) = self.instructions().find(|(at, ..)| at + 4 == past)?;
        let start = check.target(at)?;
        let mut rest = self.instructions().skip_while(|(at, ..)| *at < start);
        let (call, ..) = rest.find(|(.., found)| matches!(found, Instruction::Call { .. }))?;
        let mut restored = Vec::new();
        for (_, word, _) in rest.take_while(|(.., it)| !matches!(it, Instruction::Jump { .. })) {
            // Bits 29 to 27 tell a pair from a single register, and bit 26 vectors from integers.
            let fields = match word >> 27 & 7 {
                0b101 => &[0, 10][..],
                0b111 => &[0],
                _ => &[],
            };
            restored.extend(fields.iter().map(|shift| (word >> shift & 31) as usize).map(
                |number| {
                    if word >> 26 & 1 == 1 {
                        Operand::Vector(2 * number)
                    } else {
                        Operand::Register(number)
                    }
                },
            ));
        }
        Some(Restart { resumes_at: FileAddress(call + 4), restored })
    }

    /// The jumps to an address in `targets`, each with its own and its condition.
    pub fn jumps_to(&self, targets: RangeInclusive<u64>) -> Vec<(FileAddress, Option<Condition>)> {
        let jump = |(at, _, found): (u64, u32, Instruction)| match found {
            Instruction::Jump { condition, .. } if targets.contains(&found.target(at)?) => {
                Some((FileAddress(at), condition))
            }
            _ => None,
        };
        self.instructions().filter_map(jump).collect()
    }

    /// The addresses that the code takes, among which a resolver's are those that it can return.
    pub fn addresses_taken(&self) -> Vec<FileAddress> {
        let (mut pages, mut taken) = ([None; 32], Vec::new());
        for (at, word, found) in self.instructions() {
            match found {
                Instruction::Address { register, by_page: true, .. } => {
                    pages[register] = found.target(at)
                }
                Instruction::Address { .. } => taken.extend(found.target(at)),
                // `add xD, xN, #LOW`
                _ if word & 0xffc0_0000 == 0x9100_0000 => taken.extend(
                    pages[word as usize >> 5 & 31].map(|page| page + u64::from(word >> 10 & 0xfff)),
                ),
                _ => {}
            }
        }
        taken.into_iter().map(FileAddress).collect()
    }

    /// Whether it only passes the call on to another file, as an entry of the PLT does.
    pub fn is_stub(&self) -> bool {
        let is_hint = |word: u32| word & 0xffff_f01f == 0xd503_201f;
        let real: Vec<_> = self
            .instructions()
            .take(6)
            .filter(|(_, word, _)| !is_hint(*word))
            .map(|(.., found)| found)
            .collect();
        matches!(
            real[..],
            [
                Instruction::Address { register: 16, .. },
                Instruction::Other,
                Instruction::Other,
                Instruction::JumpTo(17),
                ..
            ]
        )
    }

    pub fn departures(&self) -> Option<Vec<Departure>> {
        let departure = |(at, _, found): (u64, u32, Instruction)| {
            let outside = found
                .target(at)
                .filter(|target| target.wrapping_sub(self.start.0) >= self.code.len() as u64);
            let (to, condition) = match found {
                Instruction::Return => (JumpTarget::Caller, None),
                Instruction::Jump { condition, .. } => {
                    (JumpTarget::Fixed(FileAddress(outside?)), condition)
                }
                Instruction::JumpTo(register) => {
                    (JumpTarget::Computed(Operand::Register(register)), None)
                }
                _ => return None,
            };
            Some(Departure { address: FileAddress(at), to, condition })
        };
        Some(self.instructions().filter_map(departure).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words are those that GNU as makes.
    #[test]
    fn branches_and_addresses_are_decoded() {
        let jump = |distance, condition| Instruction::Jump { distance, condition };
        let bits = |register, mask, any| Some(Condition::Bits { register, mask, any });
        // b .-8; cbnz w3, .+16; tbz x5, #33, .-4; b.ls .+8; retaa; br x17
        assert_eq!(
            [0x17ff_fffe, 0x3500_0083, 0xb60f_ffe5, 0x5400_0049, 0xd65f_0bff, 0xd61f_0220]
                .map(Instruction::decode),
            [
                jump(-8, None),
                jump(16, bits(3, 0xffff_ffff, true)),
                jump(-4, bits(5, 1 << 33, false)),
                jump(8, Some(Condition::Flags(9))),
                Instruction::Return,
                Instruction::JumpTo(17)
            ]
        );
        // adrp x0, the next page
        assert_eq!(Instruction::decode(0xb000_0000).target(0x1234), Some(0x2000));
    }

    #[test]
    fn conditions_follow_the_flags() {
        const ZERO: u64 = 1 << 30;
        const NEGATIVE: u64 = 1 << 31;
        let holds = |code, flags| Condition::Flags(code).holds(flags);
        // eq, ne, lt, ge, gt, and the last of the two that always hold
        assert!(
            holds(0, ZERO)
                && !holds(1, ZERO)
                && holds(11, NEGATIVE)
                && !holds(10, NEGATIVE)
                && !holds(12, ZERO)
                && holds(15, 0)
        );
    }
}
