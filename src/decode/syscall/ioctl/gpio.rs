//! An attribute of GPIO lines, which is shown by its meaning only if all else in it is as it must be.

use crate::abi::constants::devices::NEW_LINE_FLAGS;
use crate::decode::syscall::memory::Raw;
use crate::model::{Field, Value};

const SIZE: usize = 16;

/// In a configuration, a mask of lines follows it.
pub fn attribute(raw: Raw<'_>) -> Value {
    let (id, padding, data) = (raw.unsigned(0, 4), raw.unsigned(4, 4), raw.unsigned(8, 8));
    let has_mask = raw.0.len() > SIZE;
    let mut fields = match (id, padding) {
        (1, 0) => vec![Field::new("flags", Value::Flags(data, &NEW_LINE_FLAGS))],
        (2, 0) => vec![Field::new("values", Value::Hex(data))],
        (3, 0) => vec![Field::new("debounce_period_us", raw.uint(8))],
        _ => {
            let mut parts = vec![Field::new("id", Value::Uint(id))];
            parts.extend((padding != 0).then(|| Field::new("padding", Value::Hex(padding))));
            parts.push(Field::new("data", Value::Hex(data)));
            if has_mask { vec![Field::new("attr", Value::Struct(parts, false))] } else { parts }
        }
    };
    fields.extend(has_mask.then(|| Field::new("mask", Value::Hex(raw.unsigned(SIZE, 8)))));
    Value::Struct(fields, false)
}
