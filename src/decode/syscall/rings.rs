//! The arguments of `io_uring_register` that no list of fields describes.

use super::Decoder;
use super::memory::{Memory, Raw, unreadable};
use crate::abi::constants::system::URING_WORKERS;
use crate::abi::{Count, layouts};
use crate::model::{Field, Value};

const PROBE_HEADER: usize = 16;
const PROBED_SIZE: usize = 8;
const MOST_PROBED: usize = 256;

impl<'a> Decoder<'a> {
    /// The kernel wants it cleared, so what was given is shown only if it was not.
    pub(super) fn ring_probe(&self, address: u64, room: Count) -> Value {
        let room = self.count(room).unwrap_or(0).min(MOST_PROBED);
        let read = |memory: Memory<'a>, is_filled: bool| {
            let bytes = memory.exactly(address, PROBE_HEADER + room * PROBED_SIZE)?;
            let count = if is_filled { room.min(bytes[1].into()) } else { room };
            let Value::Struct(mut fields, _) = self.stored(&layouts::URING_PROBE, bytes, memory)
            else {
                return None;
            };
            let first = address.wrapping_add(PROBE_HEADER as u64);
            let ops = self.list(&layouts::URING_PROBED, first, count, memory)?;
            let has_more = is_filled && usize::from(bytes[1]) > count;
            fields.push(Field::new("ops", if has_more { ops.abridged() } else { ops }));
            (is_filled || bytes.iter().any(|&byte| byte != 0))
                .then_some(Value::Struct(fields, false))
        };
        match (read(self.before, false), self.success().and_then(|_| read(self.after, true))) {
            (Some(given), Some(filled)) => given.changed_to(filled),
            (Some(only), None) | (None, Some(only)) => only,
            (None, None) if self.before.exactly(address, 1).is_some() => Value::Address(address),
            (None, None) => unreadable(address),
        }
    }

    /// A limit for each kind of worker.
    pub(super) fn ring_workers(
        &self,
        address: u64,
        count: usize,
        memory: Memory<'a>,
    ) -> Option<Value> {
        let bytes = memory.exactly(address, 4 * count.min(self.most_items()))?;
        let limit = |(bytes, kind): (&[u8], u64)| {
            let limit = Raw(bytes).unsigned(0, 4);
            let at = |index: &str| Value::Uint(limit).written(format!("[{index}]={limit}"));
            let name = URING_WORKERS.find(kind);
            let explained = format!("{kind} /* {} */", name.unwrap_or("IO_WQ_???"));
            Value::by_style(at(&kind.to_string()), at(name.unwrap_or(&explained)), at(&explained))
        };
        Some(Value::Array(
            bytes.chunks_exact(4).zip(0..).map(limit).collect(),
            bytes.len() / 4 < count,
        ))
    }
}
