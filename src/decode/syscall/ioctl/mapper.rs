//! The device mapper's requests: one header, of which each uses some fields, and data after it.

use crate::abi::constants::ioctl::*;
use crate::decode::syscall::memory::{Memory, Raw, string, unreadable};
use crate::decode::syscall::{Decoder, file};
use crate::model::{Field, Value, until_nul};

const HEADER_SIZE: usize = 312;
const KNOWN_VERSION: u64 = 4;
const SUSPEND_FLAG: u64 = 1 << 1;

/// What follows the header.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Data {
    Targets,
    Dependencies,
    Devices,
    Versions,
    Message,
    Text,
}

fn data_of(request: u64, is_reply: bool) -> Option<Data> {
    Some(match (request, is_reply) {
        (DM_TABLE_LOAD, false) | (DM_DEV_WAIT | DM_TABLE_STATUS, true) => Data::Targets,
        (DM_TABLE_DEPS, true) => Data::Dependencies,
        (DM_LIST_DEVICES, true) => Data::Devices,
        (DM_LIST_VERSIONS, true) => Data::Versions,
        (DM_TARGET_MSG, false) => Data::Message,
        (DM_DEV_RENAME | DM_DEV_SET_GEOMETRY, false) => Data::Text,
        _ => return None,
    })
}

fn version(raw: Raw<'_>, at: usize) -> Value {
    Value::list([0, 4, 8].map(|offset| raw.uint(at + offset)))
}

fn text(raw: Raw<'_>, at: usize) -> Value {
    Value::text(until_nul(raw.from(at)))
}

impl<'a> Decoder<'a> {
    pub(super) fn mapper_request(&self, address: u64) -> Value {
        let Some(given) = self.mapper_message(address, self.before, false) else {
            return if address == 0 { Value::Hex(0) } else { unreadable(address) };
        };
        match self.success().and_then(|_| self.mapper_message(address, self.after, true)) {
            Some(reply @ Value::Array(..)) => given.changed_to(reply),
            _ => given,
        }
    }

    fn mapper_message(&self, address: u64, memory: Memory<'a>, is_reply: bool) -> Option<Value> {
        let (raw, request) =
            (Raw(memory.exactly(address, HEADER_SIZE)?), u64::from(self.registers[1] as u32));
        let size = raw.unsigned(12, 4) as usize;
        if size < 12 {
            return Some(Value::Address(address));
        }
        let mut fields = vec![("version", version(raw, 0)), ("data_size", raw.uint(12))];
        let refusal = if raw.unsigned(0, 4) != KNOWN_VERSION {
            fields.truncate(1);
            Some("unsupported device mapper ABI version")
        } else {
            (size < HEADER_SIZE - 7).then_some("data_size too small")
        };
        if let Some((comment, (name, last))) =
            refusal.and_then(|comment| Some((comment, fields.pop()?)))
        {
            fields.push((name, last.commented(comment.into())));
            return Some(Value::list([Value::record(fields)]));
        }
        fields.extend(header_fields(raw, request, is_reply));
        let (mut items, data) = (vec![Value::record(fields)], data_of(request, is_reply));
        if self.options.is_unabridged
            && let Some(data) = data
        {
            let bytes = Raw(memory.up_to(address, size)).from(raw.unsigned(16, 4) as usize);
            let count =
                if data == Data::Targets { raw.unsigned(20, 4) as usize } else { usize::MAX };
            let shown = count.min(self.options.limit);
            items.extend(entries(data, bytes, is_reply).take(shown));
            if data == Data::Targets && items.len() - 1 < shown {
                let missing = Value::Unreadable(address).written("???".into());
                items.push(missing.commented("misplaced struct dm_target_spec".into()));
            }
        }
        let is_empty = data == Some(Data::Targets) && raw.unsigned(20, 4) == 0;
        Some(Value::Array(items, data.is_some() && !is_empty && !self.options.is_unabridged))
    }
}

fn header_fields(raw: Raw<'_>, request: u64, is_reply: bool) -> Vec<(&'static str, Value)> {
    let has_data = data_of(request, false).or(data_of(request, true)).is_some();
    let names_device = ![DM_REMOVE_ALL, DM_LIST_DEVICES, DM_LIST_VERSIONS].contains(&request);
    let has_status = is_reply
        && names_device
        && ![DM_VERSION, DM_DEV_REMOVE, DM_DEV_SET_GEOMETRY, DM_DEV_ARM_POLL].contains(&request);
    let takes_event = [DM_DEV_REMOVE, DM_DEV_RENAME, DM_DEV_WAIT].contains(&request)
        || (request == DM_DEV_SUSPEND && raw.unsigned(28, 4) & SUSPEND_FLAG == 0);
    let label = |at: usize, size: usize| {
        (names_device && raw.unsigned(at, 1) != 0).then(|| string(raw.slice(at, size), size))
    };
    let fields = [
        ("data_start", has_data.then(|| raw.uint(16))),
        (
            "dev",
            (names_device && raw.unsigned(40, 8) != 0).then(|| file::device(raw.unsigned(40, 8))),
        ),
        ("name", label(48, 128)),
        ("uuid", label(176, 129)),
        ("target_count", (has_status || request == DM_TABLE_LOAD).then(|| raw.uint(20))),
        ("open_count", has_status.then(|| raw.uint(24))),
        ("event_nr", (has_status || (takes_event && !is_reply)).then(|| raw.uint(32))),
        ("flags", Some(Value::Flags(raw.unsigned(28, 4), &MAPPER_FLAGS))),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn entries(data: Data, bytes: &[u8], is_reply: bool) -> impl Iterator<Item = Value> {
    // The size of an entry's fixed part, and where in that the distance to the next one is.
    let (fixed, link) = match data {
        Data::Targets => (40, Some(20)),
        Data::Devices => (12, Some(8)),
        Data::Versions => (16, Some(0)),
        Data::Dependencies | Data::Message => (8, None),
        Data::Text => (1, None),
    };
    let next = move |&at: &usize| {
        let distance = Raw(bytes).unsigned(at + link?, 4) as usize;
        // In a reply, a target counts it from the first one.
        let next = if data == Data::Targets && is_reply { distance } else { at + distance };
        (next >= at + fixed).then_some(next)
    };
    let starts =
        std::iter::successors(Some(0), next).take_while(move |at| at + fixed <= bytes.len());
    starts.map(move |at| entry(data, Raw(&bytes[at..]), is_reply))
}

fn entry(data: Data, raw: Raw<'_>, is_reply: bool) -> Value {
    let wide = |at| Value::Uint(raw.unsigned(at, 8));
    match data {
        Data::Targets => {
            let status = is_reply.then(|| Field::new("status", raw.int(16)));
            let [start, length, kind, parameters] = [
                ("sector_start", wide(0)),
                ("length", wide(8)),
                ("target_type", string(raw.slice(24, 16), 16)),
                ("string", text(raw, 40)),
            ]
            .map(|(name, value)| Field::new(name, value));
            Value::Struct(
                [start, length].into_iter().chain(status).chain([kind, parameters]).collect(),
                false,
            )
        }
        Data::Dependencies => {
            let devices = raw.from(8).chunks_exact(8).take(raw.unsigned(0, 4) as usize);
            let devices = devices.map(|bytes| file::device(Raw(bytes).unsigned(0, 8)));
            Value::record([("count", raw.uint(0)), ("deps", Value::list(devices))])
        }
        Data::Devices => {
            Value::record([("dev", file::device(raw.unsigned(0, 8))), ("name", text(raw, 12))])
        }
        Data::Versions => Value::record([("name", text(raw, 16)), ("version", version(raw, 4))]),
        Data::Message => Value::record([("sector", wide(0)), ("message", text(raw, 8))]),
        Data::Text => Value::record([("string", text(raw, 0))]),
    }
}
