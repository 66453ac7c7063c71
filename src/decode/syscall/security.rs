//! The contexts of security modules.

use super::Decoder;
use super::memory::{Raw, unreadable};
use crate::abi::constants::system::SECURITY_MODULE;
use crate::abi::{Content, Count, Direction, Type};
use crate::model::{ByteStyle, Value};

/// The size of a `struct lsm_ctx` without its context.
const HEADER: usize = 32;

fn module(id: u64) -> Value {
    Value::name_or(id, &SECURITY_MODULE, Value::Hex(id))
}

impl Decoder<'_> {
    pub(super) fn security_context(&self, bytes: &[u8]) -> Option<Value> {
        let raw = (bytes.len() >= HEADER).then_some(Raw(bytes))?;
        let room = (raw.unsigned(16, 8) as usize).saturating_sub(HEADER);
        let context = raw.slice(HEADER, room.min(raw.unsigned(24, 8) as usize));
        let shown = Raw(context).slice(0, self.options.limit);
        let fields = [
            ("id", module(raw.unsigned(0, 8))),
            ("flags", Value::Hex(raw.unsigned(8, 8))),
            ("len", Value::Uint(raw.unsigned(16, 8))),
            ("ctx_len", Value::Uint(raw.unsigned(24, 8))),
        ];
        let context = (!context.is_empty())
            .then(|| ("ctx", Value::bytes(shown, shown.len() < context.len(), ByteStyle::Binary)));
        Some(Value::record(fields.into_iter().chain(context)))
    }

    /// Each states how far the next one is.
    pub(super) fn security_contexts(&self, mut bytes: &[u8]) -> Option<Value> {
        bytes.get(..HEADER)?;
        let mut contexts = Vec::new();
        while bytes.len() >= HEADER && contexts.len() < self.most_items() {
            let length = Raw(bytes).unsigned(16, 8) as usize;
            contexts.push(self.security_context(bytes)?);
            bytes = if length < HEADER { &[] } else { Raw(bytes).from(length) };
        }
        Some(Value::Array(contexts, !bytes.is_empty()))
    }

    /// The caller names one module in the buffer that the kernel then fills.
    pub(super) fn contexts_of_module(&self, address: u64, size: Count) -> Value {
        let Some(id) = self.before.exactly(address, 8) else { return unreadable(address) };
        let given = Value::record([("id", module(Raw(id).unsigned(0, 8)))]);
        given.changed_to(
            self.follow(&Type::Buffer(Direction::Out, size, Content::SecurityContexts), address),
        )
    }
}
