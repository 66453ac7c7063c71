//! The operands that the program reads for a marker, since tracefs cannot.

use bytemuck::{Pod, Zeroable};

use crate::arch;
use crate::model::Operand;
use crate::probe::MOST_INDEXED;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct IndexedLoad {
    offset: i64,
    base: u8,
    index: u8,
    scale: u8,
    size: u8,
    padding: u32,
}

/// As `program/indexed.h` reads them.
pub fn indexed_loads(operands: &[Operand]) -> [IndexedLoad; MOST_INDEXED] {
    const NO_REGISTER: u8 = 0xff;
    let describe = |operand: &Operand| {
        let Operand::Load { address, size, .. } = operand else { return None };
        let Operand::Indexed(base, index, scale) = &**address else { return None };
        let (base, offset) = match base.split() {
            (Operand::Register(number), offset) => (arch::SAVED_AT[*number] as u8, offset),
            (Operand::Constant(address), _) => (NO_REGISTER, *address as i64),
            _ => return None,
        };
        Some(IndexedLoad {
            offset,
            base,
            index: arch::SAVED_AT[*index] as u8,
            scale: *scale,
            size: *size,
            padding: 0,
        })
    };
    // Nothing can be read at address zero.
    let unreadable =
        IndexedLoad { base: NO_REGISTER, index: NO_REGISTER, size: 1, ..IndexedLoad::zeroed() };
    std::array::from_fn(|at| operands.get(at).and_then(describe).unwrap_or(unreadable))
}
