//! The instructions of classic and extended BPF.

use super::memory::Raw;
use crate::abi::constants::bpf as names;
use crate::abi::names::process::SECCOMP_ACTION;
use crate::model::{Names, Value};

const CLASS: u64 = 7;
const RETURN: u64 = 6;

/// An instruction's class, and the parts that the class gives to its other bits.
pub fn code(bits: u64, is_extended: bool) -> Value {
    let parts: &[(u64, &'static Names)] = match bits & CLASS {
        0..=3 if is_extended => &[(0x18, &names::SIZE), (0xe0, &names::EXTENDED_ACCESS)],
        0 | 1 => &[(0x18, &names::SIZE), (0xe0, &names::MODE_OF_ACCESS)],
        2 | 3 => &[],
        4 => &[(8, &names::SOURCE), (0xf0, &names::ARITHMETIC)],
        5 => &[(8, &names::SOURCE), (0xf0, &names::JUMP)],
        6 if is_extended => &[(8, &names::SOURCE), (0xf0, &names::JUMP)],
        6 => &[(0x18, &names::RETURNED)],
        _ if is_extended => &[(8, &names::SOURCE), (0xf0, &names::ARITHMETIC)],
        _ => &[(0xf8, &names::TRANSFER)],
    };
    let classes = if is_extended { &names::CLASS } else { &names::CLASSIC_CLASS };
    let mut values = vec![Value::constant(bits & CLASS, classes)];
    values.extend(parts.iter().map(|&(mask, names)| Value::constant(bits & mask, names)));
    let unused = parts.iter().fold(bits & !CLASS, |bits, (mask, _)| bits & !mask);
    // The classes with two parts give all of their first byte a meaning, and ignore the second.
    values.extend((unused != 0 && parts.len() < 2).then_some(Value::Unnamed(unused, classes)));
    Value::Union(values)
}

/// An instruction of a seccomp filter, as the macro that would make it.
pub fn instruction(raw: Raw<'_>) -> Value {
    let (bits, operand) = (raw.unsigned(0, 2), raw.unsigned(4, 4));
    if raw.unsigned(2, 2) != 0 {
        let numbers = [operand, raw.unsigned(2, 1), raw.unsigned(3, 1)].map(Value::Hex);
        return Value::Macro("BPF_JUMP", [code(bits, false)].into_iter().chain(numbers).collect());
    }
    let operand = if bits & CLASS == RETURN {
        let data = Some(operand & 0xffff).filter(|&data| data != 0).map(Value::Hex);
        Value::Union(
            [Value::constant(operand & !0xffff, &SECCOMP_ACTION)].into_iter().chain(data).collect(),
        )
    } else {
        Value::Hex(operand)
    };
    Value::Macro("BPF_STMT", vec![code(bits, false), operand])
}
