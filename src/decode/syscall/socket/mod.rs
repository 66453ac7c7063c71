//! Sockets: their addresses, options, control messages and filters.

mod address;
mod control;
mod filter;
mod number;
mod option;
mod packed;
mod shape;

pub use address::{ip_address, ip_field, unix_name};
pub use packed::unpack;
pub use shape::{hardware_address, indexed, padded_hardware_address};

use super::Decoder;
use super::memory::Raw;
use crate::abi::Type;
use crate::model::{ByteStyle, Field, Value};

impl Decoder<'_> {
    /// One `kind` from the start of `bytes`, which may lack its later fields.
    pub(super) fn leading(&self, kind: &Type, bytes: &[u8]) -> Value {
        self.stored(kind, Raw(bytes).slice(0, kind.size(self.abi)), self.before)
    }

    /// The fields of such a structure, for a decoder that adds to them.
    pub(super) fn leading_fields(&self, kind: &Type, bytes: &[u8]) -> Vec<Field> {
        match self.leading(kind, bytes) {
            Value::Struct(fields, _) => fields,
            _ => Vec::new(),
        }
    }
}

/// A number with a comment that `-X raw` leaves out.
pub fn explained(number: Value, comment: String) -> Value {
    let commented = number.clone().commented(comment);
    Value::by_style(number, commented.clone(), commented)
}

/// A value that is written with a constant within it. `text` is given that in each style of `-X`.
pub fn around_constant(
    value: Value,
    number: &str,
    name: Result<&str, &str>,
    text: impl Fn(&str) -> String,
) -> Value {
    let verbose = match name {
        Ok(name) => format!("{number} /* {name} */"),
        Err(prefix) => format!("{number} /* {prefix}??? */"),
    };
    let forms = [number, name.unwrap_or(&verbose), &verbose];
    Value::ByStyle(Box::new(forms.map(|form| value.clone().written(text(form)))))
}

fn binary(bytes: &[u8]) -> Value {
    Value::bytes(bytes, false, ByteStyle::Binary)
}
