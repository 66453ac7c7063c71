//! Values of the standard libraries, as those would print them.

use std::time::Duration;

use crate::abi::errno;
use crate::fetch::{Style, Type};
use crate::model::{ByteStyle, Field, Reason, Value};

/// `value` is of the type `kind`.
pub fn apply(style: Style, kind: &Type, value: Value) -> Value {
    match (style, value) {
        (Style::Bare, Value::Variant(_, fields)) => match *fields {
            Value::Tuple(mut items) if items.len() == 1 => items.swap_remove(0),
            other => other,
        },
        (Style::Bare, Value::Name(name)) => {
            Value::Address(0).written(name.escape_debug().to_string())
        }
        (Style::Pointee, Value::Followed(_, pointee)) => *pointee,
        (Style::Duration, Value::Record(fields)) => match fields[..] {
            [
                Field { value: Value::Uint(seconds), .. },
                Field { value: Value::Uint(nanos), .. },
            ] => {
                if nanos >= 1_000_000_000 {
                    return Value::Unknown(Reason::Invalid);
                }
                Value::Record(fields).written(format!("{:?}", Duration::new(seconds, nanos as u32)))
            }
            _ => Value::Record(fields),
        },
        (Style::OsError, Value::Record(mut fields)) => {
            fields.truncate(1);
            if let [Field { value: Value::Int(code), .. }] = fields[..] {
                fields.extend(
                    error_kind(kind, code as i32)
                        .map(|name| Field::new("kind", Value::Name(name.into()))),
                );
                // It is our own text, which `-s` need not cut.
                let message = meaning_of(code);
                fields.push(Field::new(
                    "message",
                    Value::name(message).written(format!("{message:?}")),
                ));
            }
            Value::Record(fields)
        }
        (_, other) => other,
    }
}

pub fn meaning_of(code: i64) -> &'static str {
    errno::describe(code as u32).meaning
}

/// Our own library's name for it, if the program's has that name too.
fn error_kind(error: &Type, code: i32) -> Option<String> {
    let Type::Struct { members, .. } = error else { return None };
    let Type::Enum { names, .. } = &members.get(1)?.kind else { return None };
    let name = format!("{:?}", std::io::Error::from_raw_os_error(code).kind());
    (name != "Uncategorized" && names.iter().any(|(_, known)| *known == name)).then_some(name)
}

/// `items` are the first of `count` bytes, and `data` those that were copied.
pub fn as_text(items: Value, data: &[u8], count: usize) -> Value {
    let is_cut = data.len() < count;
    let text = match str::from_utf8(data) {
        Ok(text) => Some(text),
        // The cut may be within a character.
        Err(fault) if is_cut && fault.error_len().is_none() => {
            str::from_utf8(&data[..fault.valid_up_to()]).ok()
        }
        Err(_) => None,
    };
    let is_plain =
        |character: char| !character.is_control() || matches!(character, '\t' | '\n' | '\r');
    match text {
        Some(text) if !text.is_empty() && text.chars().all(is_plain) => Value::Readable(Box::new(
            (items, Value::bytes(text.as_bytes(), is_cut, ByteStyle::Text)),
        )),
        _ => items,
    }
}
