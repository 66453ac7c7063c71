//! Constants as numbers, for `-X raw` and `-X verbose`.

use super::Append;
use super::notation::Notation;
use crate::model::{ByteStyle, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ConstantStyle {
    /// As numbers
    Raw,
    /// By name
    #[default]
    Abbrev,
    /// As numbers, each with its name in a comment
    Verbose,
}

impl Notation {
    /// Returns false, having written nothing, for a value that is no constant.
    pub(super) fn constant(&self, out: &mut Vec<u8>, value: &Value) -> bool {
        let Some(number) = as_number(value) else { return false };
        let by_name = Self { constants: ConstantStyle::Abbrev, ..self.clone() };
        let start = out.len();
        by_name.value(out, &number);
        if self.constants == ConstantStyle::Raw {
            return true;
        }
        let mut name = Vec::new();
        by_name.value(&mut name, value);
        // A number without a name has its comment already.
        if name.starts_with(&out[start..])
            && matches!(name.get(out.len() - start), None | Some(b' '))
        {
            out.truncate(start);
            out.extend(name);
        } else {
            out.text(" /* ");
            out.extend(name);
            out.text(" */");
        }
        true
    }
}

fn as_number(value: &Value) -> Option<Value> {
    Some(match value {
        Value::Numbered(_, number) => Value::Int(*number),
        Value::Enumerated(_, bits) | Value::Spelled(bits, _) => Value::Hex(*bits as u64),
        Value::Unnamed(bits, _) | Value::Flags(bits, _) => Value::Hex(*bits),
        Value::Union(parts) => file_mode(parts)?,
        Value::Name(name) if name == "RLIM64_INFINITY" => Value::Uint(u64::MAX),
        Value::Name(name) if name == "RLIM_INFINITY" => Value::Uint(u32::MAX.into()),
        Value::Macro(name, arguments) => expansion(name, arguments)?,
        _ => return None,
    })
}

/// A file's type and permissions make one number. The parts of any other union stay apart.
fn file_mode(parts: &[Value]) -> Option<Value> {
    let is_of_mode = |part: &Value| match part {
        Value::Octal(_) => true,
        Value::Enumerated(name, _) => name.starts_with("S_I"),
        Value::Flags(_, names) => names.prefix().starts_with("S_"),
        _ => false,
    };
    let bits = |all, part| Some(all | bits_of(part).filter(|_| is_of_mode(part))?);
    parts.iter().try_fold(0, bits).filter(|_| !parts.is_empty()).map(Value::Octal)
}

fn bits_of(value: &Value) -> Option<u64> {
    match *value {
        Value::Int(number) | Value::Enumerated(_, number) | Value::Numbered(_, number) => {
            Some(number as u64)
        }
        Value::Uint(bits) | Value::Hex(bits) | Value::Octal(bits) | Value::Flags(bits, _) => {
            Some(bits)
        }
        _ => None,
    }
}

/// What the macro gives. A number in network order is shown as its bytes.
fn expansion(name: &str, arguments: &[Value]) -> Option<Value> {
    let bytes = |bytes: &[u8]| Value::bytes(bytes, false, ByteStyle::Binary);
    Some(match (name, arguments) {
        ("makedev", [major, minor]) => {
            Value::Hex(libc::makedev(bits_of(major)? as u32, bits_of(minor)? as u32))
        }
        ("htons", [Value::Uint(port)]) => bytes(&(*port as u16).to_be_bytes()),
        ("htonl", [Value::Uint(number)]) => bytes(&(*number as u32).to_be_bytes()),
        ("inet_addr", [Value::Bytes(text)]) => {
            bytes(&str::from_utf8(&text.data).ok()?.parse::<std::net::Ipv4Addr>().ok()?.octets())
        }
        _ => return None,
    })
}
