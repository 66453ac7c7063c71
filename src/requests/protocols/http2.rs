//! HTTP/2 (RFC 9113), with gRPC's status. Each side's headers depend on all that it has sent before,
//! so a connection can be read only from its start.

use std::collections::BTreeMap;

use super::{Context, Decoder, Guess, LONGEST_TEXT, Pending, Side, Step, names};
use crate::model::Protocol;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEADER: usize = 9;
const LARGEST_TABLE: usize = 64 << 10;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const PUSH_PROMISE: u8 = 5;
const CONTINUATION: u8 = 9;

const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const PRIORITY: u8 = 0x20;

const GRPC_STATUSES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// Headers that are spread over several frames.
#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    size: u64,
    ends_stream: bool,
    is_promise: bool,
}

struct Sender {
    table: loona_hpack::Decoder<'static>,
    block: Block,
}

#[derive(Default)]
struct Http2 {
    has_had_preface: bool,
    /// By `Side`.
    senders: [Sender; 2],
    streams: BTreeMap<u32, Pending>,
    last_stream: u32,
}

#[derive(Default)]
struct Headers {
    method: Vec<u8>,
    target: Vec<u8>,
    status: Option<u32>,
    grpc_status: Option<u32>,
    text: Vec<u8>,
}

impl Default for Sender {
    fn default() -> Self {
        let mut table = loona_hpack::Decoder::new();
        table.set_max_allowed_table_size(LARGEST_TABLE);
        Self { table, block: Block::default() }
    }
}

pub fn recognise(bytes: &[u8]) -> Guess {
    let is_start = bytes.len() < PREFACE.len() && PREFACE.starts_with(bytes);
    Guess::request::<Http2>((!is_start).then(|| bytes.starts_with(PREFACE)))
}

impl Headers {
    fn add(&mut self, name: &[u8], value: &[u8], keeps_text: bool) {
        let number = || str::from_utf8(value).ok()?.parse().ok();
        match name {
            b":method" => self.method = value.into(),
            b":path" => self.target = value.into(),
            // A CONNECT has no path.
            b":authority" if self.target.is_empty() => self.target = value.into(),
            b":status" => self.status = number(),
            b"grpc-status" => self.grpc_status = number(),
            _ => {}
        }
        if keeps_text && self.text.len() < LONGEST_TEXT {
            self.text.extend([name, b": ", value, b"\r\n"].concat());
        }
    }
}

/// Without its padding, and without the fields that come first.
fn fragment(kind: u8, flags: u8, mut payload: &[u8]) -> Option<&[u8]> {
    if kind != CONTINUATION && flags & PADDED != 0 {
        let (&padding, rest) = payload.split_first()?;
        payload = rest.get(..rest.len().checked_sub(padding.into())?)?;
    }
    match kind {
        HEADERS if flags & PRIORITY != 0 => payload.get(5..),
        PUSH_PROMISE => payload.get(4..),
        _ => Some(payload),
    }
}

impl Http2 {
    fn count(
        &mut self,
        side: Side,
        stream: u32,
        size: u64,
        ends_stream: bool,
        context: &mut Context<'_>,
    ) {
        let Some(Pending { exchange, .. }) = self.streams.get_mut(&stream) else { return };
        *if side == Side::Request {
            &mut exchange.request_bytes
        } else {
            &mut exchange.response_bytes
        } += size;
        if side == Side::Response && ends_stream {
            context.ended.extend(self.streams.remove(&stream));
        }
    }

    fn headers(&mut self, side: Side, stream: u32, context: &mut Context<'_>) -> Option<()> {
        let (sender, mut headers) = (&mut self.senders[side as usize], Headers::default());
        let (block, keeps_text) = (
            std::mem::take(&mut sender.block),
            context.shared.shows_secrets && side == Side::Request,
        );
        sender
            .table
            .decode_with_cb(&block.bytes, |name, value| headers.add(&name, &value, keeps_text))
            .ok()?;
        if block.is_promise {
            return Some(());
        } else if side == Side::Request && stream > self.last_stream && !headers.method.is_empty() {
            let name = names::of_http(&headers.method, &headers.target);
            let mut pending =
                context.begin(Protocol::Http, name, 0, || headers.text.trim_ascii().into());
            pending.exchange.version = Some("2".into());
            self.streams.insert(stream, pending);
            self.last_stream = stream;
        } else if let Some(pending) =
            self.streams.get_mut(&stream).filter(|_| side == Side::Response)
        {
            if let Some(code @ 200..) = headers.status {
                (pending.exchange.code, pending.exchange.has_failed) = (Some(code), code >= 400);
            }
            match headers.grpc_status {
                Some(0) => pending.succeed("OK"),
                Some(code) => pending.fail(GRPC_STATUSES.get(code as usize).unwrap_or(&"UNKNOWN")),
                None => {}
            }
        }
        self.count(side, stream, block.size, block.ends_stream, context);
        Some(())
    }
}

impl Decoder for Http2 {
    fn read(&mut self, side: Side, bytes: &[u8], context: &mut Context<'_>) -> Step {
        if side == Side::Request && !std::mem::replace(&mut self.has_had_preface, true) {
            return Step::Take(PREFACE.len() as u64);
        }
        let Some(&[a, b, c, kind, flags, ref id @ ..]) = bytes.first_chunk::<FRAME_HEADER>() else {
            return Step::More;
        };
        let (size, stream) = (
            FRAME_HEADER + u32::from_be_bytes([0, a, b, c]) as usize,
            u32::from_be_bytes(*id) & !(1 << 31),
        );
        match kind {
            DATA => self.count(side, stream, size as u64, flags & END_STREAM != 0, context),
            RST_STREAM => {
                if let Some(mut pending) = self.streams.remove(&stream) {
                    pending.fail("RST_STREAM");
                    context.end(pending);
                }
            }
            HEADERS | PUSH_PROMISE | CONTINUATION => {
                let block = &mut self.senders[side as usize].block;
                if block.bytes.len() + size > LONGEST_TEXT {
                    return Step::Lost;
                }
                let Some(payload) = bytes.get(FRAME_HEADER..size) else { return Step::More };
                let Some(fragment) = fragment(kind, flags, payload) else { return Step::Lost };
                block.bytes.extend(fragment);
                block.size += size as u64;
                block.ends_stream |= kind == HEADERS && flags & END_STREAM != 0;
                block.is_promise |= kind == PUSH_PROMISE;
                if flags & END_HEADERS != 0 && self.headers(side, stream, context).is_none() {
                    return Step::Lost;
                }
            }
            _ => {}
        }
        Step::Take(size as u64)
    }

    fn is_idle(&self) -> bool {
        self.streams.is_empty()
    }

    fn take_pending(&mut self) -> Vec<Pending> {
        let mut all: Vec<_> = std::mem::take(&mut self.streams).into_values().collect();
        // gRPC says 200 at first, and only at a stream's end whether the call succeeded.
        all.iter_mut().filter(|it| !it.exchange.has_failed).for_each(|it| it.exchange.code = None);
        all
    }
}
