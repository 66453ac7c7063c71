//! Lists of attributes, and what earlier ones say about later ones.

use super::span::Span;
use super::{ATTRIBUTE_HEADER, Decoder, headed};
use crate::abi::constants::netlink as names;
use crate::abi::netlink::Attributes;
use crate::model::Value;

const TYPE_BITS: u64 = 0x3fff;

#[derive(Default)]
pub struct Context {
    pub family: u8,
    /// The last string of each `KindOf`.
    pub kinds: [Vec<u8>; 3],
    /// How many lists of next hops this is within, which a hostile sender can nest.
    pub hops: usize,
}

impl Context {
    pub fn of_family(family: u8) -> Self {
        Self { family, ..Self::default() }
    }
}

impl Decoder<'_> {
    /// None if the span is empty.
    pub(super) fn attributes(
        &self,
        span: Span<'_>,
        known: &Attributes,
        context: &mut Context,
    ) -> Option<Value> {
        if span.size == 0 {
            return None;
        }
        Some(self.sequence(span, ATTRIBUTE_HEADER, 2, |raw, payload| {
            let (kind, flags) = (raw.unsigned(2, 2) & TYPE_BITS, raw.unsigned(2, 2) & !TYPE_BITS);
            let name = known.names.map_or(Value::Hex(kind), |names| Value::constant(kind, names));
            let set = [0x8000, 0x4000].into_iter().filter(|flag| flags & flag != 0);
            let set = set.map(|flag| Value::constant(flag, &names::ATTRIBUTE_FLAGS));
            let name = if flags == 0 { name } else { Value::Union(set.chain([name]).collect()) };
            let header =
                Value::record([("nla_len", Value::Uint(raw.unsigned(0, 2))), ("nla_type", name)]);
            if payload.size == 0 {
                return header;
            }
            headed(header, self.payload(known.payload(kind), payload, context))
        }))
    }
}
