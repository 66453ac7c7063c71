//! Socket filters, written with the macros of linux/filter.h.

use super::{Decoder, unread_rest};
use crate::abi::names::net as names;
use crate::abi::socket::options::{INSTRUCTION, MOST_INSTRUCTIONS};
use crate::decode::syscall::memory::{Memory, Raw, unreadable};
use crate::model::{Names, Value};

const CLASS_BITS: u64 = 7;

impl<'a> Decoder<'a> {
    pub(in crate::decode::syscall) fn socket_filter(
        &self,
        address: u64,
        count: usize,
        memory: Memory<'a>,
    ) -> Value {
        if !self.options.is_unabridged {
            return Value::Address(address);
        }
        let shown = count.min(MOST_INSTRUCTIONS);
        let code = memory.up_to(address, shown * INSTRUCTION).chunks_exact(INSTRUCTION);
        let mut items: Vec<_> = code.map(|bytes| instruction(Raw(bytes))).collect();
        if address == 0 || (items.is_empty() && shown > 0) {
            return unreadable(address);
        } else if items.len() < shown {
            items.push(unread_rest(address.wrapping_add((items.len() * INSTRUCTION) as u64)));
            return Value::list(items);
        }
        Value::Array(items, shown < count)
    }
}

fn instruction(raw: Raw<'_>) -> Value {
    const LOAD_ABSOLUTE: u64 = 0x20;
    let (code, operand) = (raw.unsigned(0, 2), raw.unsigned(4, 4));
    match [raw.unsigned(2, 1), raw.unsigned(3, 1)] {
        [0, 0] if code & 0xe7 == LOAD_ABSOLUTE => {
            Value::Macro("BPF_STMT", vec![opcode(code), offset(operand)])
        }
        [0, 0] => Value::Macro("BPF_STMT", vec![opcode(code), Value::Hex(operand)]),
        [taken, other] => Value::Macro(
            "BPF_JUMP",
            vec![opcode(code), Value::Hex(operand), Value::Hex(taken), Value::Hex(other)],
        ),
    }
}

fn opcode(code: u64) -> Value {
    let parts: &[(u64, &'static Names)] = match code & CLASS_BITS {
        0 | 1 => &[(0x18, &names::FILTER_SIZE), (0xe0, &names::FILTER_MODE)],
        2 | 3 => &[],
        4 => &[(8, &names::FILTER_SOURCE), (0xf0, &names::FILTER_ARITHMETIC)],
        5 => &[(8, &names::FILTER_SOURCE), (0xf0, &names::FILTER_JUMP)],
        6 => &[(0x18, &names::FILTER_RESULT)],
        _ => &[(0xf8, &names::FILTER_TRANSFER)],
    };
    let mut values = vec![Value::constant(code & CLASS_BITS, &names::FILTER_CLASS)];
    values.extend(parts.iter().map(|(mask, names)| Value::constant(code & mask, names)));
    let rest = parts.iter().fold(code & !CLASS_BITS, |rest, (mask, _)| rest & !mask);
    values.extend((rest != 0).then_some(Value::Unnamed(rest, &names::FILTER_CLASS)));
    Value::Union(values)
}

/// Negative offsets lead to a packet's headers, and to facts about it.
fn offset(operand: u64) -> Value {
    let areas = names::FILTER_AREA.0.iter().filter(|area| area.value <= operand);
    let Some(area) = areas.max_by_key(|area| area.value) else { return Value::Hex(operand) };
    let within = operand - area.value;
    let part = match (area.text, names::FILTER_ANCILLARY.find(within)) {
        ("SKF_AD_OFF", Some(name)) => name.into(),
        ("SKF_AD_OFF", None) => format!("{within:#x} /* SKF_AD_??? */"),
        _ => within.to_string(),
    };
    Value::Enumerated(format!("{}+{part}", area.text).into(), operand as i64)
}
