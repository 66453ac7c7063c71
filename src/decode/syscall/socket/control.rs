//! Control messages, as in cmsg(3).

use super::{Decoder, binary, explained};
use crate::abi::names::net as names;
use crate::abi::socket::options::{self, ControlData};
use crate::decode::syscall::memory::{Memory, Raw, cut_short, unreadable};
use crate::model::{Field, Value};

impl<'a> Decoder<'a> {
    pub(in crate::decode::syscall) fn control(
        &self,
        address: u64,
        size: usize,
        memory: Memory<'a>,
    ) -> Value {
        let (word, copied) = (self.word(), Raw(memory.up_to(address, size)));
        let header = word + 8;
        if size < header {
            return Value::Address(address);
        } else if copied.0.len() < header {
            return unreadable(address);
        }
        let (mut at, mut items) = (0, Vec::new());
        while copied.from(at).len() >= header {
            let raw = Raw(copied.from(at));
            let length = raw.unsigned(0, word) as usize;
            items.push(self.control_message(
                raw,
                raw.slice(header, length.saturating_sub(header)),
                memory,
            ));
            at += length.clamp(header, raw.0.len()).next_multiple_of(word);
            if length < header {
                break;
            }
        }
        if at < size {
            items.push(cut_short(address.wrapping_add(at as u64)));
        }
        Value::list(items)
    }

    fn control_message(&self, raw: Raw<'_>, data: &[u8], memory: Memory<'a>) -> Value {
        let word = self.word();
        let (level, kind) = (raw.unsigned(word, 4), raw.unsigned(word + 4, 4));
        let kind_names = options::control_names(level as u32);
        let fields = [
            ("cmsg_len", Value::Uint(raw.unsigned(0, word))),
            (
                "cmsg_level",
                Value::name_or(
                    level,
                    &names::LEVEL,
                    explained(Value::Hex(level), "SOL_???".into()),
                ),
            ),
            (
                "cmsg_type",
                kind_names.map_or(Value::Hex(kind), |names| Value::constant(kind, names)),
            ),
        ];
        let data = (!data.is_empty()).then(|| {
            (
                "cmsg_data",
                self.control_data(options::control_data(level as u32, kind as u32), data, memory),
            )
        });
        Value::record(fields.into_iter().chain(data))
    }

    fn control_data(&self, content: ControlData, data: &[u8], memory: Memory<'a>) -> Value {
        match content {
            ControlData::Text => Value::text(data),
            ControlData::One(kind) | ControlData::Time(kind)
                if data.len() >= kind.size(self.abi) =>
            {
                self.stored(&kind, &data[..kind.size(self.abi)], memory)
            }
            ControlData::Time(_) => binary(data).written("???".into()),
            ControlData::List(item) if data.len() >= item.size(self.abi) => {
                let items = data.chunks_exact(item.size(self.abi));
                let most = self.most_items();
                let more = items.len() > most;
                let shown = items.take(most).map(|one| self.stored(&item, one, memory));
                Value::Array(shown.collect(), more)
            }
            ControlData::Address if data.len() >= 16 => {
                self.stored_address(Raw(Raw(data).slice(0, 128)))
            }
            ControlData::Error if data.len() >= 32 => {
                let mut fields = self.leading_fields(&options::EXTENDED_ERROR, data);
                fields.push(Field::new(
                    "offender",
                    self.stored_address(Raw(Raw(data).slice(16, 16))),
                ));
                Value::Struct(fields, false)
            }
            _ => binary(data),
        }
    }
}
