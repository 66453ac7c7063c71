//! What an attribute holds.

use super::attribute::Context;
use super::span::Span;
use super::{Decoder, Parts, headed};
use crate::abi::Type;
use crate::abi::names::net;
use crate::abi::netlink::{KindOf, Payload, diagnostics, route};
use crate::abi::socket::options::INSTRUCTION;
use crate::decode::syscall::memory::{Raw, cut_short, string};
use crate::decode::syscall::socket::{hardware_address, indexed, ip_address, ip_field};
use crate::model::{ByteStyle, Field, Value, until_nul};

const LONGEST_HARDWARE_ADDRESS: usize = 32;
const LONGEST_KIND: usize = 16;
const DEEPEST_HOPS: usize = 8;

impl Decoder<'_> {
    pub(super) fn payload(
        &self,
        payload: &Payload,
        span: Span<'_>,
        context: &mut Context,
    ) -> Parts {
        let size_of = |kind: &Type| kind.size(self.abi);
        let fits = |kind| span.size >= size_of(kind);
        let first = |kind, size| span.read(size).map(|raw| self.leading(kind, raw.0));
        let whole = |kind| first(kind, size_of(kind));
        let value = match payload {
            Payload::String => self.attribute_string(span)?,
            Payload::Fixed(kind) if fits(kind) => whole(kind)?,
            Payload::Small(kind) if fits(kind) && span.size <= 8 => whole(kind)?,
            Payload::AnyWidth(kind) if span.size <= 8 => first(kind, span.size)?,
            Payload::Trailing(kind) | Payload::Extended(kind) if fits(kind) => {
                let (value, rest) = (whole(kind)?, span.skip(size_of(kind)));
                let rest = match payload {
                    _ if rest.size == 0 => None,
                    Payload::Trailing(_) => Some(self.opaque(rest)),
                    _ => self.unless_zero(rest, size_of(kind)),
                };
                return Ok([value].into_iter().chain(rest).collect());
            }
            Payload::Growing(kind, sizes) => match sizes.iter().rfind(|&&size| size <= span.size) {
                Some(&size) => first(kind, size)?,
                None => self.opaque(span),
            },
            Payload::BySize(kinds) => match kinds.iter().find(|(size, _)| *size == span.size) {
                Some((size, kind)) => first(kind, *size)?,
                None => self.opaque(span),
            },
            Payload::Items(item) if fits(item) => self.items(item, span, |_, value| value)?,
            Payload::Indexed(item, names, start) if fits(item) => {
                self.items(item, span, |index, value| indexed(index, names, *start, value))?
            }
            Payload::Nested(known) => {
                return Ok(self.attributes(span, known, context).into_iter().collect());
            }
            Payload::Headed(kind, known) if fits(kind) => {
                let header = whole(kind)?;
                let rest = self.attributes(span.skip(size_of(kind)), known, context);
                return Ok([header].into_iter().chain(rest).collect());
            }
            Payload::IpAddress => match (context.family.into(), span.size) {
                (libc::AF_INET, 4..) => ip_address(span.read(4)?.0, None),
                (libc::AF_INET6, 16..) => ip_address(span.read(16)?.0, None),
                _ => self.opaque(span),
            },
            Payload::HardwareAddress if span.size <= LONGEST_HARDWARE_ADDRESS => {
                hardware_address(span.read(span.size)?.0)
            }
            Payload::Kind(of) => {
                let kind = until_nul(span.copied);
                context.kinds[*of as usize] = Raw(kind).slice(0, LONGEST_KIND).to_vec();
                let is_whole = kind.len() < span.copied.len() && span.copied.len() == span.size;
                if is_whole && !matches!(of, KindOf::Family) {
                    string(span.copied, self.options.limit)
                } else {
                    self.attribute_string(span)?
                }
            }
            Payload::ByKind(of, cases, other) => {
                let case =
                    cases.iter().find(|(kind, _)| kind.as_bytes() == context.kinds[*of as usize]);
                return self.payload(case.map_or(other, |(_, case)| case), span, context);
            }
            Payload::ByFamily(cases, other) => {
                let case = cases.iter().find(|(family, _)| *family == i32::from(context.family));
                return self.payload(case.map_or(other, |(_, case)| case), span, context);
            }
            Payload::UpTo(size, short, long) => {
                return self.payload(if span.size <= *size { short } else { long }, span, context);
            }
            Payload::Condition if span.size >= 4 => return self.condition(span),
            Payload::Filter if span.size >= INSTRUCTION => {
                let memory = if self.before.up_to(span.address, 1).is_empty() {
                    self.after
                } else {
                    self.before
                };
                self.socket_filter(span.address, span.size / INSTRUCTION, memory)
            }
            Payload::TypeName => {
                let name = span.read(span.size.min(64))?.0;
                Value::record([("type", string(name, name.len() - 1))])
            }
            Payload::Hops if context.hops < DEEPEST_HOPS => self.hops(span, context),
            Payload::Gateway if span.size >= 2 => {
                let family = span.read(2)?.unsigned(0, 2);
                let name = Field::new("rtvia_family", Value::constant(family, &net::FAMILY));
                let address = self.address_field("rtvia_addr", family, span.skip(2));
                Value::Struct([name].into_iter().chain(address).collect(), false)
            }
            _ => self.opaque(span),
        };
        Ok(vec![value])
    }

    /// Only a NUL at its very end is left out, and one without that counts as cut.
    fn attribute_string(&self, span: Span<'_>) -> Result<Value, Value> {
        let limit = self.options.limit;
        Ok(match span.read(span.size.min(limit.saturating_add(1)))?.0 {
            [text @ .., 0] if text.len() + 1 == span.size => Value::text(text),
            text => Value::bytes(Raw(text).slice(0, limit), true, ByteStyle::Text),
        })
    }

    /// The bytes from `offset` on in a structure that is longer than any known.
    fn unless_zero(&self, rest: Span<'_>, offset: usize) -> Option<Value> {
        let bytes = match rest.read(rest.size) {
            Ok(raw) if raw.0.iter().all(|&byte| byte == 0) => return None,
            Ok(raw) => raw.slice(0, self.options.limit),
            Err(lack) => return Some(lack.written("???".into())),
        };
        let digits: String = bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect();
        let (last, more) =
            (offset + rest.size - 1, if bytes.len() < rest.size { "..." } else { "" });
        Some(self.opaque(rest).written(format!("/* bytes {offset}..{last} */ \"{digits}\"{more}")))
    }

    fn items(
        &self,
        item: &Type,
        span: Span<'_>,
        label: impl Fn(u64, Value) -> Value,
    ) -> Result<Value, Value> {
        let (size, mut items) = (item.size(self.abi), Vec::new());
        span.read(size)?;
        for index in 0..span.size / size {
            let rest = span.skip(index * size);
            let Ok(raw) = rest.read(size) else {
                items.push(cut_short(rest.address));
                break;
            };
            if index == self.most_items() {
                return Ok(Value::Array(items, true));
            }
            items.push(label(index as u64, self.leading(item, raw.0)));
        }
        Ok(Value::list(items))
    }

    fn address_field(&self, name: &'static str, family: u64, span: Span<'_>) -> Option<Field> {
        let as_bytes = || (span.size > 0).then(|| Field::new(name, self.opaque(span)));
        ip_field(name, family, span.copied).or_else(as_bytes)
    }

    fn hops(&self, span: Span<'_>, context: &mut Context) -> Value {
        context.hops += 1;
        let hops = self.sequence(span, route::HOP.size(self.abi), 2, |header, rest| {
            let attributes = self.attributes(rest, &route::ROUTE, context);
            headed(self.leading(&route::HOP, header.0), Ok(attributes.into_iter().collect()))
        });
        context.hops -= 1;
        hops
    }

    fn condition(&self, span: Span<'_>) -> Parts {
        let (operation, rest) = (span.read(4)?, span.skip(4));
        let layout = match operation.0[0] {
            2..=5 => Some(&diagnostics::OPERATION),
            7 | 8 => Some(&diagnostics::HOST_CONDITION),
            9 => Some(&crate::abi::layouts::INTERFACE),
            10 => Some(&diagnostics::MARK_CONDITION),
            _ => None,
        };
        let operand = match layout.map(|kind| (kind, kind.size(self.abi))) {
            _ if rest.size == 0 => None,
            Some((kind, size)) if rest.size >= size => Some(match rest.read(size) {
                Ok(raw) if matches!(operation.0[0], 7 | 8) => {
                    let mut fields = self.leading_fields(kind, raw.0);
                    fields.extend(self.address_field("addr", raw.unsigned(0, 1), rest.skip(size)));
                    Value::Struct(fields, false)
                }
                Ok(raw) => self.leading(kind, raw.0),
                Err(lack) => lack,
            }),
            _ => Some(self.opaque(rest)),
        };
        Ok([self.leading(&diagnostics::OPERATION, operation.0)]
            .into_iter()
            .chain(operand)
            .collect())
    }
}
