//! A stack before it is unwound, in the form that perf's samples have.

use crate::arch::Registers;
use crate::model::{Abi, Sample, SlotKind, Slots};

/// No sample holds more.
const LARGEST: u64 = 1 << 16;

pub struct StackImage {
    pub abi: Abi,
    /// In the order of perf's register mask.
    pub registers: Vec<u8>,
    /// From the stack pointer upwards.
    pub bytes: Vec<u8>,
}

impl StackImage {
    pub fn of_sample(sample: &Sample<'_>) -> Option<Self> {
        let (abi, registers) = sample.registers?;
        Some(Self { abi, registers: registers.into(), bytes: sample.stack.into() })
    }

    /// A gap between the pieces is a page that was never touched, and so zeros.
    pub fn of_slots(copied: Slots<'_>) -> Option<Self> {
        let registers = Registers::from_kernel(copied.of_kind(SlotKind::Registers).next()?.1);
        let (top, mut bytes) = (registers.stack_pointer()?, Vec::new());
        for (start, data) in copied.of_kind(SlotKind::Stack) {
            let Some(at) = start.checked_sub(top).filter(|&at| at < LARGEST) else { continue };
            let range = at as usize..at as usize + data.len();
            bytes.resize(bytes.len().max(range.end), 0);
            bytes[range].copy_from_slice(data);
        }
        Some(Self { abi: registers.abi, registers: registers.to_perf(), bytes })
    }
}
