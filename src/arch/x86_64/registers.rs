//! Registers, numbered as the psABIs' DWARF tables number them.

use crate::model::{Abi, little_endian};

pub const REGISTER_COUNT: usize = 17;

/// perf's AX to IP, and R8 to R15.
pub const PERF_REGISTER_MASK: u64 = 0xff_01ff;

/// The size of `pt_regs`.
pub const KERNEL_REGISTERS_SIZE: usize = 21 * 8;

/// The length of `syscall`, `sysenter` and `int 0x80` alike.
pub const SYSCALL_INSTRUCTION_SIZE: u64 = 2;

/// The DWARF numbers of the registers with a part in unwinding.
#[derive(Clone, Copy, Debug)]
pub struct Roles {
    pub stack_pointer: usize,
    pub frame_pointer: usize,
    pub program_counter: usize,
    /// A bit for each register that a function must preserve.
    pub preserved: u32,
}

pub const fn roles(abi: Abi) -> Roles {
    match abi {
        Abi::Native => {
            Roles { stack_pointer: 7, frame_pointer: 6, program_counter: 16, preserved: 0xf048 }
        }
        Abi::Compat => {
            Roles { stack_pointer: 4, frame_pointer: 5, program_counter: 8, preserved: 0xe8 }
        }
    }
}

fn perf_positions(abi: Abi) -> &'static [usize] {
    match abi {
        Abi::Native => &[0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8],
        Abi::Compat => &[0, 2, 3, 1, 7, 6, 4, 5, 8],
    }
}

/// One frame's registers; an outer frame knows only some.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    known: u32,
    pub abi: Abi,
}

impl Registers {
    pub fn unknown(abi: Abi) -> Self {
        Self { abi, ..Self::default() }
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

    /// From the kernel's `pt_regs`. The code segment tells 32-bit code, which `int 0x80` does not.
    pub fn from_kernel(words: &[u8]) -> Self {
        const CODE_SEGMENT: usize = 17 * 8;
        const USER32_CS: u8 = 0x23;
        if words.get(CODE_SEGMENT) == Some(&USER32_CS) {
            return Self::gather(Abi::Compat, words, &[10, 11, 12, 5, 19, 4, 13, 14, 16]);
        }
        Self::gather(Abi::Native, words, &super::SAVED_AT)
    }

    fn gather(abi: Abi, words: &[u8], positions: &[usize]) -> Self {
        let mut registers = Self::unknown(abi);
        for (number, position) in positions.iter().enumerate() {
            registers.set(number, words.get(position * 8..position * 8 + 8).map(little_endian));
        }
        registers
    }

    pub fn get(&self, number: usize) -> Option<u64> {
        self.values.get(number).copied().filter(|_| self.known >> number & 1 == 1)
    }

    pub fn set(&mut self, number: usize, value: Option<u64>) {
        let Some(slot) = self.values.get_mut(number) else { return };
        *slot = value.unwrap_or(0) & (u64::MAX >> (64 - 8 * self.abi.word_size()));
        self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
    }

    /// What is left of these registers in the caller, before any rule is applied.
    pub fn preserved(&self) -> Self {
        Self { known: self.known & roles(self.abi).preserved, ..*self }
    }

    pub fn program_counter(&self) -> Option<u64> {
        self.get(roles(self.abi).program_counter)
    }

    pub fn stack_pointer(&self) -> Option<u64> {
        self.get(roles(self.abi).stack_pointer)
    }

    pub fn frame_pointer(&self) -> Option<u64> {
        self.get(roles(self.abi).frame_pointer)
    }
}
