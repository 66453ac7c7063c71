//! Constants as numbers, for `-X raw` and `-X verbose`.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::Append;
use super::notation::Notation;
use crate::model::{ByteStyle, Name, Value};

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
        if let Some(parts) = split(value) {
            self.value(out, &parts);
            return true;
        }
        let Some(number) = as_number(value) else { return false };
        let by_name = Self { constants: ConstantStyle::Abbrev, ..self.clone() };
        let start = out.len();
        by_name.value(out, &number);
        if self.constants == ConstantStyle::Raw {
            return true;
        }
        let mut name = Vec::new();
        // The class within an I/O priority has a number and a comment of its own.
        match value {
            Value::Macro(macro_name @ "IOPRIO_PRIO_VALUE", arguments) => {
                name.text(macro_name);
                self.value(&mut name, &Value::Tuple(arguments.clone()));
            }
            _ => by_name.value(&mut name, value),
        }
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

/// A result's lone meaning, its policy and a file's flags are told by name, whatever the style.
pub(super) fn keeps_its_name(detail: &Value) -> bool {
    match detail {
        Value::Flags(_, names) => names.prefix() == "O_",
        Value::Enumerated(..) | Value::Numbered(..) | Value::Spelled(..) => true,
        Value::Union(parts) => match parts.first() {
            Some(Value::Enumerated(name, _)) => name.starts_with("SCHED_"),
            Some(Value::Flags(_, names)) => names.prefix().starts_with("SCHED_"),
            _ => false,
        },
        _ => false,
    }
}

/// A socket's type, statx's way of syncing and mount's magic number stand apart from the flags in their word.
fn split(value: &Value) -> Option<Value> {
    let Value::Flags(bits, names) = *value else { return None };
    let is_field = |name: &&Name| match name.text {
        "MS_MGC_VAL" => bits & name.mask == name.value,
        text => matches!(text, "SOCK_STREAM" | "AT_STATX_SYNC_AS_STAT"),
    };
    let mask = names.0.iter().take(2).find(is_field)?.mask;
    let (field, rest) = (Value::constant(bits & mask, names), bits & !mask);
    let mut flags = Vec::new();
    let unnamed = names.split(rest, |name| flags.push(Value::name(name)));
    flags.retain(|flag| *flag != Value::name("AT_STATX_SYNC_AS_STAT"));
    flags.extend((unnamed != 0).then_some(Value::Hex(unnamed)));
    let flags = (rest != 0).then(|| Value::Spelled(rest as i64, Box::new(Value::Union(flags))));
    Some(Value::Union([field].into_iter().chain(flags).collect()))
}

fn as_number(value: &Value) -> Option<Value> {
    Some(match value {
        Value::Numbered(_, number) => Value::Int(*number),
        Value::Enumerated(_, bits) | Value::Spelled(bits, _) => Value::Hex(*bits as u64),
        Value::Unnamed(bits, _) | Value::Flags(bits, _) => Value::Hex(*bits),
        Value::Union(parts) => file_mode(parts).or_else(|| one_word(parts))?,
        Value::Written(inner, text) => match &**inner {
            Value::Uint(_) if text.ends_with("*1024") => (**inner).clone(),
            Value::Flags(bits, _) => Value::Hex(*bits),
            Value::Bytes(address) if text.starts_with("inet_pton(") => {
                let address: Ipv6Addr = str::from_utf8(&address.data).ok()?.parse().ok()?;
                Value::bytes(&address.octets(), false, ByteStyle::Binary)
            }
            _ => return None,
        },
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
    let is_mode = !parts.is_empty() && parts.iter().all(is_of_mode);
    if is_mode { joined_bits(parts).map(Value::Octal) } else { None }
}

/// So do the flags of mmap and memfd_create, a policy with its flags, and a futex's operation with its clock.
fn one_word(parts: &[Value]) -> Option<Value> {
    let is_joined = match parts.first()? {
        Value::Enumerated(name, _) => {
            ["MAP_", "FUTEX_", "MPOL_"].iter().any(|prefix| name.starts_with(prefix))
        }
        Value::Flags(_, names) => {
            ["SCHED_RESET_", "MFD_"].iter().any(|it| names.prefix().starts_with(it))
        }
        Value::Unnamed(_, names) => names.prefix().starts_with("MAP_"),
        _ => false,
    };
    if is_joined { joined_bits(parts).map(Value::Hex) } else { None }
}

fn joined_bits(parts: &[Value]) -> Option<u64> {
    parts.iter().try_fold(0, |all, part| Some(all | bits_of(part)?))
}

fn bits_of(value: &Value) -> Option<u64> {
    match *value {
        Value::Int(number) | Value::Enumerated(_, number) | Value::Numbered(_, number) => {
            Some(number as u64)
        }
        Value::Uint(bits)
        | Value::Hex(bits)
        | Value::Octal(bits)
        | Value::Flags(bits, _)
        | Value::Unnamed(bits, _) => Some(bits),
        Value::Shifted(ref both) => bits_of(&both.0)?.checked_shl(bits_of(&both.1)? as u32),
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
        ("htons", [Value::Written(protocol, _)]) => {
            bytes(&(bits_of(protocol)? as u16).to_be_bytes())
        }
        ("htonl", [Value::Uint(number)]) => bytes(&(*number as u32).to_be_bytes()),
        ("htobe64", [Value::Uint(number)]) => bytes(&number.to_be_bytes()),
        ("IOPRIO_PRIO_VALUE", [class, level]) => {
            Value::Uint(bits_of(class)? << 13 | bits_of(level)?)
        }
        ("KERNEL_VERSION", [major, minor, patch]) => {
            Value::Hex(bits_of(major)? << 16 | bits_of(minor)? << 8 | bits_of(patch)?)
        }
        ("QCMD", [command, kind]) => Value::Uint(bits_of(command)? << 8 | bits_of(kind)?),
        ("inet_addr", [Value::Bytes(text)]) => {
            bytes(&str::from_utf8(&text.data).ok()?.parse::<Ipv4Addr>().ok()?.octets())
        }
        _ => return None,
    })
}
