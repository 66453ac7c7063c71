//! Socket filters, written with the macros of linux/filter.h.

use super::Decoder;
use crate::abi::names::net as names;
use crate::abi::socket::options::{INSTRUCTION, MOST_INSTRUCTIONS};
use crate::decode::syscall::filter;
use crate::decode::syscall::memory::{Memory, Raw, cut_short, unreadable};
use crate::model::Value;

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
            items.push(cut_short(address.wrapping_add((items.len() * INSTRUCTION) as u64)));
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
            Value::Macro("BPF_STMT", vec![filter::code(code, false), offset(operand)])
        }
        [0, 0] => Value::Macro("BPF_STMT", vec![filter::code(code, false), Value::Hex(operand)]),
        [taken, other] => Value::Macro(
            "BPF_JUMP",
            vec![
                filter::code(code, false),
                Value::Hex(operand),
                Value::Hex(taken),
                Value::Hex(other),
            ],
        ),
    }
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
