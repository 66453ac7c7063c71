//! Reading version 1, which stored a probe's values decoded, and its system calls as the options
//! that selected them.

use anyhow::Result;
use prost::Message;

use super::notes::{Extra, Request};
use crate::fetch::values::{FIRST_ARGUMENT, RESULT};
use crate::fetch::{Type, TypeIndex};
use crate::model::{Reason, Slot, SlotKind, SlotStatus};
use crate::probe::Parameter;
use crate::spec::{self, CallSelection, SignalSelection, Terms};

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum ValueKind {
    Unknown = 0,
    Int = 1,
    Uint = 2,
    Hex = 3,
    Address = 4,
    Unreadable = 5,
    Float = 6,
    Bool = 7,
    Enumerated = 8,
    Text = 9,
    CutText = 10,
}

#[derive(Message)]
pub struct StoredValue {
    #[prost(enumeration = "ValueKind", tag = "1")]
    pub kind: i32,
    #[prost(uint64, tag = "2")]
    pub bits: u64,
    #[prost(bytes = "vec", tag = "3")]
    pub text: Vec<u8>,
}

pub fn selection(request: &Request) -> Result<(CallSelection, SignalSelection)> {
    let specs = request.events.iter().map(|text| spec::parse(text));
    let specs = specs.collect::<Result<Vec<_>>>()?.concat();
    let graph = request.call_graph.as_deref().map(spec::parse_call_graph).transpose();
    let max_stack = request.max_stack.map(|most| most as usize);
    let global = Terms { max_stack, ..graph.map_err(anyhow::Error::msg)?.unwrap_or_default() };
    Ok((CallSelection::new(&specs, &global, request.has_calls)?, SignalSelection::new(&specs)?))
}

fn tags() -> impl Iterator<Item = u16> {
    (FIRST_ARGUMENT..u16::MAX).step_by(2)
}

/// Their types come with each sample.
pub fn parameters(names: &[String]) -> Vec<Parameter> {
    let parameter = |(name, tag): (&String, _)| Parameter {
        name: name.clone(),
        kind: Type::Unknown(Reason::NotRecorded),
        tag,
    };
    names.iter().zip(tags()).map(parameter).collect()
}

/// The slots that a sample's values were decoded from, after one with the type of each.
pub fn slots(extra: &Extra) -> Vec<u8> {
    let (mut types, mut slots) = (Vec::new(), Vec::new());
    let arguments = extra.arguments.iter().zip(tags());
    for (value, tag) in arguments.chain(extra.result.iter().zip([RESULT])) {
        let number = extra.number.as_ref().filter(|_| tag == RESULT).map(|number| number.bits);
        let kind = match value.declared_type() {
            Type::Float(_) if number.is_some_and(|bits| bits != value.bits) => Type::Float(4),
            kind => kind,
        };
        let stored = TypeIndex::default().store(&kind).encode_to_vec();
        Slot { tag, ..Slot::new(SlotKind::Type, 0, &stored) }.append_to(&mut types);
        let (bits, status) = match value.kind() {
            ValueKind::Unreadable => (value.bits, Some(SlotStatus::Unreadable)),
            // A string's address was kept only for a result. Any but NULL will do for the others.
            kind @ (ValueKind::Text | ValueKind::CutText) => (
                number.unwrap_or(1),
                Some(if kind == ValueKind::Text { SlotStatus::Read } else { SlotStatus::Cut }),
            ),
            _ => (number.unwrap_or(value.bits), None),
        };
        Slot { tag, ..Slot::new(SlotKind::Value, bits, &[]) }.append_to(&mut slots);
        if let Some(status) = status {
            Slot { tag, status, ..Slot::new(SlotKind::Memory, bits, &value.text) }
                .append_to(&mut slots);
        }
    }
    [types, slots].concat()
}

impl StoredValue {
    fn declared_type(&self) -> Type {
        match self.kind() {
            ValueKind::Unknown => Type::Unknown(Reason::NotRecorded),
            ValueKind::Int => Type::Signed(8),
            ValueKind::Uint => Type::Unsigned(8),
            ValueKind::Hex => Type::Hex(8),
            ValueKind::Address => Type::Pointer(8),
            ValueKind::Float => Type::Float(8),
            ValueKind::Bool => Type::Bool,
            ValueKind::Enumerated => {
                let name = String::from_utf8_lossy(&self.text).into_owned();
                Type::Enum { size: 8, signed: true, names: [(self.bits, name)].into() }
            }
            ValueKind::Unreadable | ValueKind::Text | ValueKind::CutText => Type::Text(8),
        }
    }
}
