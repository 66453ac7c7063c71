//! A frame's registers, by their DWARF numbers.

use super::{
    PERF_REGISTER_MASK, REGISTER_COUNT, kernel_positions, perf_positions, roles, without_signature,
};
use crate::model::{Abi, little_endian};

/// The DWARF numbers of the registers with a part in unwinding.
#[derive(Clone, Copy, Debug)]
pub struct Roles {
    pub stack_pointer: usize,
    pub frame_pointer: usize,
    pub program_counter: usize,
    /// A bit for each register that a function must preserve.
    pub preserved: u64,
    /// Where a call leaves its return address, if not on the stack.
    pub link: Option<usize>,
}

/// One frame's registers; an outer frame knows only some.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    known: u64,
    /// The stack pointer is only known to be no lower than this.
    pub is_stack_pointer_vague: bool,
    pub abi: Abi,
}

impl Registers {
    pub fn unknown(abi: Abi) -> Self {
        Self { values: [0; REGISTER_COUNT], known: 0, is_stack_pointer_vague: false, abi }
    }

    /// With no others known.
    pub fn at(abi: Abi, stack_pointer: u64, program_counter: u64) -> Self {
        let mut registers = Self::unknown(abi);
        registers.set(roles(abi).stack_pointer, Some(stack_pointer));
        registers.set(roles(abi).program_counter, Some(program_counter));
        registers
    }

    /// From the words of a perf sample taken with [`PERF_REGISTER_MASK`].
    pub fn from_perf(abi: Abi, words: &[u8]) -> Self {
        Self::gather(abi, words, perf_positions(abi))
    }

    /// The words that such a sample would have.
    pub fn to_perf(self) -> Vec<u8> {
        let mut words = [0; PERF_REGISTER_MASK.count_ones() as usize];
        for (value, &position) in self.values.iter().zip(perf_positions(self.abi)) {
            words[position] = *value;
        }
        words.map(u64::to_le_bytes).concat()
    }

    /// From the kernel's `pt_regs`.
    #[inline]
    pub fn from_kernel(words: &[u8]) -> Self {
        let (abi, positions) = kernel_positions(words);
        Self::gather(abi, words, positions)
    }

    #[inline]
    fn gather(abi: Abi, words: &[u8], positions: &[usize]) -> Self {
        let mut registers = Self::unknown(abi);
        for (number, position) in positions.iter().enumerate() {
            registers.set(number, words.get(position * 8..position * 8 + 8).map(little_endian));
        }
        registers
    }

    pub fn get(&self, number: usize) -> Option<u64> {
        let value = *self.values.get(number)?;
        (self.known >> number & 1 == 1).then_some(value)
    }

    pub fn set(&mut self, number: usize, value: Option<u64>) {
        let Some(slot) = self.values.get_mut(number) else { return };
        *slot = value.unwrap_or(0) & (u64::MAX >> (64 - 8 * self.abi.word_size()));
        self.known = self.known & !(1 << number) | u64::from(value.is_some()) << number;
    }

    /// What is left of these registers in the caller, before any rule is applied.
    pub fn preserved(&self) -> Self {
        Self {
            known: self.known & roles(self.abi).preserved,
            is_stack_pointer_vague: false,
            ..*self
        }
    }

    pub fn program_counter(&self) -> Option<u64> {
        self.get(roles(self.abi).program_counter).map(without_signature)
    }

    pub fn stack_pointer(&self) -> Option<u64> {
        self.get(roles(self.abi).stack_pointer)
    }

    pub fn frame_pointer(&self) -> Option<u64> {
        self.get(roles(self.abi).frame_pointer)
    }
}
