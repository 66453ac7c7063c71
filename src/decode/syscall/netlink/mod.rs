//! Netlink messages, as netlink(7) lays them out.

mod attribute;
mod payload;
mod span;

use linux_raw_sys::netlink::{
    NETLINK_GENERIC, NETLINK_KOBJECT_UEVENT, NETLINK_NETFILTER, NETLINK_ROUTE, NETLINK_SOCK_DIAG,
    NLM_F_CAPPED, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NLMSG_MIN_TYPE,
};

use super::Decoder;
use super::memory::{Memory, Raw, cut_short};
use super::number::errno;
use super::socket::{around_constant, explained};
use crate::abi::constants::{net, netlink as names};
use crate::abi::netlink::{self as tables, Body, Rest, families};
use crate::model::{ByteStyle, Field, Value};
use attribute::Context;
use span::Span;

const MESSAGE_HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;
/// An error quotes the message that caused it, which a hostile sender can nest.
const DEEPEST_QUOTE: usize = 8;

/// The values that follow a header, or else the one that says that they could not be read.
type Parts = Result<Vec<Value>, Value>;

/// A header by itself, or in a list with what follows it.
fn headed(header: Value, parts: Parts) -> Value {
    match parts.unwrap_or_else(|lack| vec![lack]) {
        parts if parts.is_empty() => header,
        parts => Value::list([header].into_iter().chain(parts)),
    }
}

impl<'a> Decoder<'a> {
    /// None for data that is best shown as a string.
    pub(super) fn netlink(
        &self,
        protocol: u32,
        address: u64,
        size: usize,
        memory: Memory<'a>,
    ) -> Option<Value> {
        let span = Span { address, size, copied: memory.up_to(address, size) };
        if protocol == NETLINK_KOBJECT_UEVENT {
            return self.device_event(span);
        }
        Some(self.sequence(span, MESSAGE_HEADER, 4, |header, body| {
            self.netlink_message(protocol, header, body, 0)
        }))
    }

    /// The kernel's events are plain text, but udev puts a header before those that it passes on.
    fn device_event(&self, span: Span<'_>) -> Option<Value> {
        let size = families::UDEV_HEADER.size(self.abi);
        let header = span.read(size).ok().filter(|raw| raw.0.starts_with(b"libudev\0"))?;
        let text = (span.size > size).then(|| self.quoted(span.skip(size), ByteStyle::Text));
        Some(headed(self.leading(&families::UDEV_HEADER, header.0), Ok(text.into_iter().collect())))
    }

    /// Items whose headers each start with their length. A lone item stands without brackets.
    fn sequence(
        &self,
        mut rest: Span<'_>,
        header_size: usize,
        length_size: usize,
        mut each: impl FnMut(Raw<'_>, Span<'_>) -> Value,
    ) -> Value {
        let mut items = Vec::new();
        loop {
            if rest.size < header_size {
                items.push(self.opaque(rest));
                break;
            }
            let header = match rest.read(header_size) {
                Ok(header) => header,
                Err(lack) if items.is_empty() => return lack,
                Err(_) => {
                    items.push(cut_short(rest.address));
                    break;
                }
            };
            if items.len() == self.most_items() {
                return Value::Array(items, true);
            }
            let length = header.unsigned(0, length_size) as usize;
            items.push(each(header, rest.take(length).skip(header_size)));
            rest = rest.skip(length.next_multiple_of(4));
            if length < header_size || rest.size == 0 {
                break;
            }
        }
        <[Value; 1]>::try_from(items).map_or_else(Value::list, |[only]| only)
    }

    fn quoted(&self, span: Span<'_>, style: ByteStyle) -> Value {
        let shown = span.size.min(self.options.limit);
        span.read(shown)
            .map_or_else(|lack| lack, |raw| Value::bytes(raw.0, shown < span.size, style))
    }

    fn opaque(&self, span: Span<'_>) -> Value {
        self.quoted(span, ByteStyle::Binary)
    }

    fn netlink_message(&self, protocol: u32, raw: Raw<'_>, body: Span<'_>, depth: usize) -> Value {
        let (kind, flags) = (raw.unsigned(4, 2) as u32, raw.unsigned(6, 2) as u32);
        let header = Value::record([
            ("nlmsg_len", raw.uint(0)),
            ("nlmsg_type", message_type(self.machine, protocol, kind)),
            ("nlmsg_flags", Value::Flags(flags.into(), tables::flag_names(protocol, kind))),
            ("nlmsg_seq", raw.uint(8)),
            ("nlmsg_pid", raw.int(12)),
        ]);
        let parts = match (protocol, kind) {
            _ if body.size == 0 => return header,
            (_, NLMSG_ERROR) if body.size >= 4 + MESSAGE_HEADER && depth < DEEPEST_QUOTE => {
                self.acknowledgement(protocol, body, flags & NLM_F_CAPPED != 0, depth)
            }
            (_, NLMSG_DONE) if body.size == 4 => body.read(4).map(|raw| vec![raw.int(0)]),
            (_, ..NLMSG_MIN_TYPE) => Ok(vec![self.opaque(body)]),
            (NETLINK_ROUTE, _) => {
                self.by_family(body, |family| tables::route::message(kind, family, body.size))
            }
            (NETLINK_SOCK_DIAG, _) => self.by_family(body, |family| {
                let is_request = flags & NLM_F_REQUEST != 0;
                if body.size > 1 {
                    tables::diagnostics::message(kind, family, is_request)
                } else {
                    None
                }
            }),
            (NETLINK_NETFILTER, _) if body.size >= 4 => self.netfilter(kind, body),
            _ => match families::message(protocol, kind) {
                Some(layout) if body.size >= layout.header.size(self.abi) => {
                    self.body(layout, body, 0)
                }
                _ => Ok(vec![self.opaque(body)]),
            },
        };
        headed(header, parts)
    }

    /// An error or its absence, the message that it answers, and perhaps attributes that explain.
    fn acknowledgement(
        &self,
        protocol: u32,
        body: Span<'_>,
        is_capped: bool,
        depth: usize,
    ) -> Parts {
        let start = body.read(4 + MESSAGE_HEADER)?;
        let (header, quote) = (Raw(start.from(4)), body.skip(4));
        let size = if is_capped { 0 } else { header.unsigned(0, 4) as usize }.max(MESSAGE_HEADER);
        let quoted = self.netlink_message(
            protocol,
            header,
            quote.take(size).skip(MESSAGE_HEADER),
            depth + 1,
        );
        // Only a negative number is an error.
        let error = match start.signed(0, 4) {
            number @ ..0 => errno(number),
            number => Value::Int(number),
        };
        let fields = [("error", error), ("msg", quoted)];
        let rest = quote.skip(size.next_multiple_of(4));
        let details = self.attributes(rest, &tables::ERROR, &mut Context::default());
        Ok(vec![headed(Value::record(fields), Ok(details.into_iter().collect()))])
    }

    /// A message that starts with an address family. A request for a dump may hold no more.
    fn by_family(&self, body: Span<'_>, layout_of: impl Fn(u8) -> Option<Body>) -> Parts {
        let family = body.read(1)?.0[0];
        let Some(layout) = layout_of(family) else {
            let data = (body.size > 1).then(|| ("data", self.opaque(body.skip(1))));
            let family = ("family", Value::constant(family.into(), &net::FAMILY));
            return Ok(vec![Value::record([family].into_iter().chain(data))]);
        };
        let size = layout.header.size(self.abi);
        if body.copied.len() >= size {
            return self.body(layout, body, family);
        }
        let mut fields = self.leading_fields(layout.header, &[family]);
        if body.size >= size {
            fields.push(Field::positional("rest", Value::Unreadable(body.skip(1).address)));
        }
        Ok(vec![Value::Struct(fields, body.size < size)])
    }

    fn body(&self, layout: Body, body: Span<'_>, family: u8) -> Parts {
        let size = layout.header.size(self.abi);
        let header = self.leading(layout.header, body.read(size)?.0);
        let rest = body.skip(size.next_multiple_of(4));
        let rest = match layout.rest {
            Rest::Attributes(known) => {
                self.attributes(rest, known, &mut Context::of_family(family))
            }
            Rest::Unread => None,
            Rest::Bytes => (rest.size > 0).then(|| self.opaque(rest)),
        };
        Ok([header].into_iter().chain(rest).collect())
    }

    fn netfilter(&self, kind: u32, body: Span<'_>) -> Parts {
        const NFTABLES: u64 = 10;
        let raw = body.read(4)?;
        let (stored, is_batch) =
            (raw.unsigned(2, 2), names::BATCH_TYPES.find(kind.into()).is_some());
        let swapped = u64::from((stored as u16).swap_bytes());
        let subsystem = || Value::constant(NFTABLES, &names::SUBSYSTEMS);
        // Old versions of nft left this in the host's byte order, which the kernel still accepts.
        let resource = match (u64::from(kind >> 8), stored, swapped) {
            (NFTABLES, NFTABLES, _) => subsystem(),
            (NFTABLES, _, NFTABLES) => Value::Macro("htons", vec![subsystem()]),
            _ => Value::Uint(swapped).written(format!("htons({swapped})")),
        };
        let header = Value::record([
            ("nfgen_family", Value::constant(raw.unsigned(0, 1), &net::FAMILY)),
            ("version", Value::constant(raw.unsigned(1, 1), &names::NETFILTER_VERSIONS)),
            ("res_id", resource),
        ]);
        let rest = match body.skip(4) {
            rest if is_batch && rest.size > 0 => Some(self.opaque(rest)),
            rest => self.attributes(rest, &families::UNKNOWN, &mut Context::default()),
        };
        Ok([header].into_iter().chain(rest).collect())
    }
}

fn message_type(machine: &crate::model::Machine, protocol: u32, kind: u32) -> Value {
    let number = u64::from(kind);
    match protocol {
        NETLINK_GENERIC if kind >= NLMSG_MIN_TYPE => match machine.netlink_families.get(&kind) {
            Some(name) => Value::Enumerated(name.clone().into(), kind.into()),
            None => explained(Value::Hex(number), "GENERIC_FAMILY_???".into()),
        },
        NETLINK_NETFILTER if names::BATCH_TYPES.find(number).is_some() => {
            Value::constant(number, &names::BATCH_TYPES)
        }
        NETLINK_NETFILTER if kind >= NLMSG_MIN_TYPE => {
            let (subsystem, operation) = (number >> 8, number & 0xff);
            let name = names::SUBSYSTEMS.find(subsystem).ok_or(names::SUBSYSTEMS.prefix());
            let digits = if subsystem == 0 { "0".into() } else { format!("{subsystem:#x}") };
            let plain = name.map_or(Value::Hex(subsystem << 8), Value::name);
            let subsystem = around_constant(plain, &digits, name, |it| format!("{it}<<8"));
            let names = families::netfilter_types(kind >> 8);
            Value::Union(vec![
                subsystem,
                names.map_or(Value::Hex(operation), |it| Value::constant(operation, it)),
            ])
        }
        _ => Value::constant(number, tables::type_names(protocol, kind)),
    }
}
