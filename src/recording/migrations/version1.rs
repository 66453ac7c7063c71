//! Version 1 has a probe's values already decoded, and its system calls as the options that
//! selected them.
//!
//! It has no table of types. So the samples are read twice: first to work out a type for each
//! value, and then to turn the values into the slots that decode to them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings as perf;
use prost::Message;

use crate::capture::wire;
use crate::fetch::values::{FIRST_ARGUMENT, RESULT};
use crate::fetch::{Type, TypeIndex};
use crate::model::{Reason, Slot, SlotKind, SlotStatus};
use crate::recording::Input;
use crate::recording::decode::Layouts;
use crate::recording::notes::{self, Channel, Content, Manifest, Request, Role, StoredParameter};
use crate::recording::selection::StoredSelection;
use crate::spec::{self, CallSelection, SignalSelection, Terms};

/// An enumeration's names are searched for each value, so a damaged file must not give many more.
const MOST_NAMES: usize = 4096;

/// In the order in which a kind decides the type of a value that also appears as earlier kinds. A
/// string that is NULL is an `Address`, and an enumeration's value without a name is an `Int`.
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

/// Gives `manifest` the selection and the types that the present version stores.
pub fn upgrade(manifest: &mut Manifest, input: &mut Input) -> Result<()> {
    manifest.selection = selection(&manifest.request)
        .with_context(|| format!("{} is damaged: its events cannot be understood", input.name))?;
    let signatures = survey(&manifest.channels, input)?;
    let mut types = TypeIndex::default();
    for (channel, signature) in manifest.channels.iter_mut().zip(signatures) {
        let arguments = channel.argument_names.iter().zip(&signature.arguments);
        for ((name, seen), tag) in arguments.zip(tags()) {
            let kind = types.add(&seen.inferred_type());
            channel.parameters.push(StoredParameter { name: name.clone(), kind, tag: tag.into() });
        }
        channel.result = signature.result.map(|seen| types.add(&seen.inferred_type()));
    }
    manifest.types = types.table;
    Ok(())
}

fn selection(request: &Request) -> Result<StoredSelection> {
    let specs = request.events.iter().map(|text| spec::parse(text));
    let specs = specs.collect::<Result<Vec<_>>>()?.concat();
    let graph = request.call_graph.as_deref().map(spec::parse_call_graph).transpose();
    let max_stack = request.max_stack.map(|most| most as usize);
    let global = Terms { max_stack, ..graph.map_err(anyhow::Error::msg)?.unwrap_or_default() };
    let calls = CallSelection::new(&specs, &global, request.has_calls)?;
    Ok(StoredSelection::new(&calls, SignalSelection::new(&specs)?))
}

fn tags() -> impl Iterator<Item = u16> {
    (FIRST_ARGUMENT..u16::MAX).step_by(2)
}

/// What the samples of one channel have shown of its values.
struct Signature {
    arguments: Vec<Seen>,
    result: Option<Seen>,
}

#[derive(Clone, Default)]
struct Seen {
    /// The last in the order of `ValueKind`.
    kind: i32,
    is_single_precision: bool,
    names: BTreeMap<u64, String>,
}

/// A signature for each channel. A damaged sample is passed over here, and reported when it is read.
fn survey(channels: &[Channel], input: &mut Input) -> Result<Vec<Signature>> {
    let mut signatures: Vec<_> =
        channels.iter().map(|channel| Signature::new(channel.argument_names.len())).collect();
    let is_probe = |channel: &Channel| {
        matches!(channel.content(), Content::Probe | Content::Return | Content::LoneReturn)
    };
    if !channels.iter().any(is_probe) {
        return Ok(signatures);
    }
    let layouts = Layouts::new(input);
    let mut parts = Vec::new();
    input.preview(|record| match notes::read(record) {
        Some((_, Role::Part, bytes)) if parts.len() < notes::LARGEST => parts.extend(bytes),
        Some(_) => parts.clear(),
        None if wire::kind(record) == perf::PERF_RECORD_SAMPLE => {
            if let Some((channel, values)) = values_of(record, &layouts, std::mem::take(&mut parts))
            {
                signatures[channel].learn(&values);
            }
        }
        None => {}
    })?;
    Ok(signatures)
}

/// What a sample of version 1 has among the fields of its `Extra`.
#[derive(Message)]
pub struct Values {
    #[prost(message, repeated, tag = "3")]
    arguments: Vec<StoredValue>,
    #[prost(message, optional, tag = "4")]
    result: Option<StoredValue>,
    /// The result as a number.
    #[prost(message, optional, tag = "5")]
    number: Option<StoredValue>,
}

/// With the index of the sample's channel. `bytes` are those that notes have held for it.
fn values_of(sample: &[u8], layouts: &Layouts, mut bytes: Vec<u8>) -> Option<(usize, Values)> {
    let (channel, layout) = layouts.of(sample).ok()?;
    let (_, added) = notes::split_raw(layout.split(sample)?.raw)?;
    bytes.extend(added);
    Some((channel, Values::decode(&bytes[..]).ok()?))
}

impl Signature {
    fn new(argument_count: usize) -> Self {
        Self { arguments: vec![Seen::default(); argument_count.min(tags().count())], result: None }
    }

    fn learn(&mut self, values: &Values) {
        for (seen, value) in self.arguments.iter_mut().zip(&values.arguments) {
            seen.learn(value);
        }
        if let Some(value) = &values.result {
            let seen = self.result.get_or_insert_default();
            seen.learn(value);
            // The value was widened to a double, and the number has the register's own bits.
            seen.is_single_precision |=
                values.number.as_ref().is_some_and(|number| number.bits != value.bits);
        }
    }
}

impl Seen {
    fn learn(&mut self, value: &StoredValue) {
        self.kind = self.kind.max(value.kind().into());
        if value.kind() == ValueKind::Enumerated && self.names.len() < MOST_NAMES {
            self.names.insert(value.bits, String::from_utf8_lossy(&value.text).into_owned());
        }
    }

    fn inferred_type(&self) -> Type {
        match ValueKind::try_from(self.kind).unwrap_or_default() {
            ValueKind::Unknown => Type::Unknown(Reason::NotRecorded),
            ValueKind::Int => Type::Signed(8),
            ValueKind::Uint => Type::Unsigned(8),
            ValueKind::Hex => Type::Hex(8),
            ValueKind::Address => Type::Pointer(8),
            ValueKind::Float => Type::Float(if self.is_single_precision { 4 } else { 8 }),
            ValueKind::Bool => Type::Bool,
            ValueKind::Enumerated => Type::Enum {
                size: 8,
                signed: true,
                names: self.names.clone().into_iter().collect(),
            },
            ValueKind::Unreadable | ValueKind::Text | ValueKind::CutText => Type::Text(8),
        }
    }
}

/// The slots that decode to a sample's values.
pub fn slots(values: &Values) -> Vec<u8> {
    let mut slots = Vec::new();
    for (value, tag) in values.arguments.iter().zip(tags()) {
        value.append_slots(tag, None, &mut slots);
    }
    if let Some(value) = &values.result {
        value.append_slots(RESULT, values.number.as_ref().map(|number| number.bits), &mut slots);
    }
    slots
}

impl StoredValue {
    /// `register` was kept only for a result.
    fn append_slots(&self, tag: u16, register: Option<u64>, slots: &mut Vec<u8>) {
        // Any address but NULL will do for a string.
        let (word, string) = match self.kind() {
            ValueKind::Unknown => return,
            ValueKind::Unreadable => (self.bits, Some(SlotStatus::Unreadable)),
            ValueKind::Text => (register.unwrap_or(1), Some(SlotStatus::Read)),
            ValueKind::CutText => (register.unwrap_or(1), Some(SlotStatus::Cut)),
            _ => (register.unwrap_or(self.bits), None),
        };
        Slot { tag, ..Slot::new(SlotKind::Value, word, &[]) }.append_to(slots);
        if let Some(status) = string {
            Slot { tag, status, ..Slot::new(SlotKind::Memory, word, &self.text) }.append_to(slots);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(kind: ValueKind, bits: u64) -> StoredValue {
        StoredValue { kind: kind.into(), bits, text: Vec::new() }
    }

    fn result_type(results: impl IntoIterator<Item = (StoredValue, u64)>) -> Type {
        let mut signature = Signature::new(0);
        for (result, register) in results {
            let number = Some(value(ValueKind::Uint, register));
            signature.learn(&Values { result: Some(result), number, arguments: Vec::new() });
        }
        signature.result.unwrap().inferred_type()
    }

    #[test]
    fn a_float_is_told_from_a_double_by_any_result_but_zero() {
        let of_double = |number: f64| (value(ValueKind::Float, number.to_bits()), number.to_bits());
        let of_float = |number: f32| {
            (value(ValueKind::Float, f64::from(number).to_bits()), number.to_bits().into())
        };
        assert_eq!(result_type([0.0, 1.5, 0.0].map(of_double)), Type::Float(8));
        assert_eq!(result_type([0.0, 1.5, 0.0].map(of_float)), Type::Float(4));
    }

    #[test]
    fn a_value_that_is_sometimes_unknown_keeps_its_type_and_then_has_no_slot() {
        let kinds = [ValueKind::Unknown, ValueKind::Hex, ValueKind::Unknown];
        assert_eq!(result_type(kinds.map(|kind| (value(kind, 0), 0))), Type::Hex(8));
        let arguments = vec![value(ValueKind::Unknown, 0)];
        assert!(slots(&Values { arguments, ..Values::default() }).is_empty());
    }
}
