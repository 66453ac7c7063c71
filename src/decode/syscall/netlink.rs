//! Netlink messages and their attributes, as netlink(7) and rtnetlink(7) lay them out.

use linux_raw_sys::netlink::{NETLINK_ROUTE, NLM_F_CAPPED, NLMSG_DONE, NLMSG_ERROR};

use super::Decoder;
use super::memory::Raw;
use super::number::{errno, flags_and};
use crate::abi::netlink::{self as tables, Attributes};
use crate::model::{ByteStyle, Value};

const MESSAGE_HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;
/// An error quotes the message that caused it, which a hostile sender can nest.
const DEEPEST_QUOTE: usize = 4;

impl Decoder<'_> {
    /// `bytes` are the first of `size`. None if they hold no message.
    pub(super) fn netlink_messages(
        &self,
        protocol: u32,
        bytes: &[u8],
        size: usize,
    ) -> Option<Value> {
        let each = |message: Raw<'_>| self.netlink_message(protocol, message, 0);
        let value = (bytes.len() >= MESSAGE_HEADER)
            .then(|| self.sequence(bytes, MESSAGE_HEADER, 4, each))?;
        Some(if bytes.len() < size { value.abridged() } else { value })
    }

    /// Items that each start with their length. A lone item stands without brackets.
    fn sequence(
        &self,
        mut rest: &[u8],
        header: usize,
        length_size: usize,
        each: impl Fn(Raw<'_>) -> Value,
    ) -> Value {
        let mut items = Vec::new();
        while rest.len() >= header {
            if items.len() == self.options.limit {
                return Value::Array(items, true);
            }
            let length = Raw(rest).unsigned(0, length_size) as usize;
            items.push(each(Raw(Raw(rest).slice(0, length.max(header)))));
            rest = if length < header { &[] } else { Raw(rest).from(length.next_multiple_of(4)) };
        }
        items.extend((!rest.is_empty()).then(|| self.opaque(rest)));
        <[Value; 1]>::try_from(items).map_or_else(Value::list, |[only]| only)
    }

    fn opaque(&self, bytes: &[u8]) -> Value {
        let shown = Raw(bytes).slice(0, self.options.limit);
        Value::bytes(shown, shown.len() < bytes.len(), ByteStyle::Binary)
    }

    fn netlink_message(&self, protocol: u32, raw: Raw<'_>, depth: usize) -> Value {
        let (kind, flags) = (raw.unsigned(4, 2) as u32, raw.unsigned(6, 2));
        let header = Value::record([
            ("nlmsg_len", raw.uint(0)),
            ("nlmsg_type", Value::constant(kind.into(), tables::type_names(protocol, kind))),
            ("nlmsg_flags", Value::Flags(flags, tables::flag_names(protocol, kind))),
            ("nlmsg_seq", raw.uint(8)),
            ("nlmsg_pid", raw.int(12)),
        ]);
        let body = Raw(raw.from(MESSAGE_HEADER));
        let route = tables::route_message(kind).filter(|_| protocol == NETLINK_ROUTE);
        let parts = match route {
            _ if body.0.is_empty() => return header,
            _ if kind == NLMSG_DONE && body.0.len() == 4 => vec![body.int(0)],
            _ if kind == NLMSG_ERROR
                && body.0.len() >= 4 + MESSAGE_HEADER
                && depth < DEEPEST_QUOTE =>
            {
                let capped = flags & u64::from(NLM_F_CAPPED) != 0;
                let size =
                    if capped { 0 } else { body.unsigned(4, 4) as usize }.max(MESSAGE_HEADER);
                let quoted = self.netlink_message(protocol, Raw(body.slice(4, size)), depth + 1);
                let error = Value::record([("error", errno(body.signed(0, 4))), ("msg", quoted)]);
                match body.from(4 + size.next_multiple_of(4)) {
                    [] => vec![error],
                    rest => {
                        vec![Value::list([error, self.attributes(rest, tables::ERROR_ATTRIBUTES)])]
                    }
                }
            }
            Some((fixed, attributes)) if body.0.len() >= fixed.size(self.abi) => {
                let rest = body.from(fixed.size(self.abi));
                let attributes = (!rest.is_empty()).then(|| self.attributes(rest, attributes));
                [self.stored(fixed, body.0, self.before)].into_iter().chain(attributes).collect()
            }
            // A request for a dump may hold no more than the family.
            Some((crate::abi::Type::Struct([family, ..]), _)) => {
                let value = self.stored(&family.kind, body.0, self.before);
                vec![Value::record([(family.name, value)]).abridged()]
            }
            _ => vec![self.opaque(body.0)],
        };
        Value::list([header].into_iter().chain(parts))
    }

    pub(super) fn attributes(&self, bytes: &[u8], known: Attributes) -> Value {
        self.sequence(bytes, ATTRIBUTE_HEADER, 2, |raw| self.attribute(raw, known))
    }

    fn attribute(&self, raw: Raw<'_>, known: Attributes) -> Value {
        const TYPE_BITS: u64 = 0x3fff;
        let (kind, flags) = (raw.unsigned(2, 2) & TYPE_BITS, raw.unsigned(2, 2) & !TYPE_BITS);
        let row = known.iter().find(|row| row.names.find(kind).is_some());
        let name =
            row.or(known.first()).map_or(Value::Hex(kind), |row| Value::constant(kind, &row.names));
        let name = if flags == 0 { name } else { flags_and(flags, &tables::ATTRIBUTE_FLAGS, name) };
        let header =
            Value::record([("nla_len", Value::Uint(raw.unsigned(0, 2))), ("nla_type", name)]);
        let payload = raw.from(ATTRIBUTE_HEADER);
        let value = match row.and_then(|row| row.args.first()) {
            _ if payload.is_empty() => return header,
            Some(member) if payload.len() >= member.kind.size(self.abi) => {
                self.stored(&member.kind, payload, self.before)
            }
            _ => self.opaque(payload),
        };
        Value::list([header, value])
    }
}
