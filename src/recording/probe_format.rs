//! Trace event formats for our probes and system calls, so that perf can print them.

use std::fmt::Write;

use super::encode::Put;
use crate::fetch::Type;
use crate::model::{Tid, Value, until_nul};

/// What perf prints after a value, by the number stored for it.
const STATES: &str = r#"{ 0, "" }, { 1, "..." }, { 2, "(unread)" }, { 3, "(null)" }"#;

/// How perf is shown a value. Each takes a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Signed,
    Unsigned,
    Hex,
    Text,
    /// Stored as text, since formats have no such type.
    Float,
    /// Never known, or of a type that perf cannot print, and so left out.
    Absent,
}

impl Shape {
    pub fn of(kind: &Type) -> Self {
        match kind.whole() {
            kind if kind.is_signed() => Self::Signed,
            Type::OfCall { .. } => Self::Signed,
            Type::Hex(_) | Type::Pointer(_) | Type::Followed { .. } | Type::Function { .. } => {
                Self::Hex
            }
            Type::Chars(_) | Type::PackedString(_) | Type::PrefixedText(_) => Self::Text,
            Type::Sequence(sequence) if sequence.item.is_none() => Self::Text,
            Type::BitField { whole, .. } => Self::of(whole),
            Type::Text(_) | Type::Buffer { is_text: true, .. } => Self::Text,
            Type::Float(_) => Self::Float,
            Type::Unsigned(_) | Type::Bool | Type::Enum { .. } => Self::Unsigned,
            _ => Self::Absent,
        }
    }
}

pub fn identifier(text: &str) -> String {
    const LONGEST: usize = 200;
    let letters =
        text.chars().take(LONGEST).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    let prefix = (!text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')).then_some('_');
    prefix.into_iter().chain(letters).collect()
}

/// `fields` are each a declaration and a size, and follow those that every event has.
fn format(name: &str, id: u16, fields: &[(String, usize, usize)], print: &str) -> String {
    let common = [
        ("unsigned short common_type", 0, 2),
        ("unsigned char common_flags", 2, 1),
        ("unsigned char common_preempt_count", 3, 1),
        ("int common_pid", 4, 4),
    ];
    let line = |declaration: &str, offset: usize, size: usize| {
        let signed =
            u8::from(["int", "long", "s64"].iter().any(|kind| declaration.starts_with(kind)));
        format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n")
    };
    let common: String = common.iter().map(|(field, at, size)| line(field, *at, *size)).collect();
    let own: String = fields.iter().map(|(field, at, size)| line(field, *at, *size)).collect();
    format!("name: {}\nID: {id}\nformat:\n{common}\n{own}\nprint fmt: {print}\n", identifier(name))
}

/// The fields that every event starts with.
pub fn put_common(out: &mut Vec<u8>, id: u16, tid: Tid) {
    out.int(id.into()).int(tid.0);
}

/// With the fields of the kernel's raw_syscalls:sys_enter, which `perf trace -i` reads.
pub fn call_entry(id: u16) -> String {
    let items: String = (0..6).map(|index| format!(", REC->args[{index}]")).collect();
    let print = format!("\"NR %ld ({})\", REC->id{items}", ["%lx"; 6].join(", "));
    format(
        "sys_enter",
        id,
        &[("long id".into(), 8, 8), ("unsigned long args[6]".into(), 16, 48)],
        &print,
    )
}

pub fn call_exit(id: u16) -> String {
    let fields = [("long id".into(), 8, 8), ("long ret".into(), 16, 8)];
    format("sys_exit", id, &fields, "\"NR %ld = %ld\", REC->id, REC->ret")
}

/// The address, a word for each value, and then a byte for the state of each.
pub fn probe(name: &str, id: u16, values: &[(String, Shape)]) -> String {
    let mut fields = vec![("unsigned long __probe_ip".to_owned(), 8, 8)];
    let (mut template, mut arguments) = ("(%lx)".to_owned(), ", REC->__probe_ip".to_owned());
    let mut names = Vec::new();
    for (index, (name, shape)) in values.iter().enumerate() {
        let mut name = identifier(name);
        while names.contains(&name) || name.starts_with("common_") || name.starts_with("__probe") {
            name.insert(0, 'x');
        }
        let (kind, conversion) = match shape {
            Shape::Signed => ("s64", "%lld"),
            Shape::Unsigned => ("u64", "%llu"),
            Shape::Hex => ("u64", "0x%llx"),
            Shape::Text => ("__data_loc char[]", "\\\"%s\\\""),
            Shape::Float => ("__data_loc char[]", "%s"),
            Shape::Absent => continue,
        };
        let is_text = matches!(shape, Shape::Text | Shape::Float);
        fields.push((format!("{kind} {name}"), 16 + 8 * index, if is_text { 4 } else { 8 }));
        let value = if is_text { format!("__get_str({name})") } else { format!("REC->{name}") };
        let _ = write!(template, " {name}={conversion}%s");
        let _ =
            write!(arguments, ", {value}, __print_symbolic(REC->__probe_state[{index}], {STATES})");
        names.push(name);
    }
    if !values.is_empty() {
        let count = values.len();
        fields.push((format!("u8 __probe_state[{count}]"), 16 + 8 * count, count));
    }
    format(name, id, &fields, &format!("\"{template}\"{arguments}"))
}

/// Follows the common fields in `out`, which holds nothing else.
pub fn put_probe<'a>(
    out: &mut Vec<u8>,
    address: u64,
    shapes: &[(String, Shape)],
    mut values: impl Iterator<Item = &'a Value>,
) {
    let absent = Value::NOT_RECORDED;
    // A sample is no larger than 64 KiB, with its stack. The slots beside this are whole.
    let (states, mut room) = (16 + 8 * shapes.len(), 8 << 10);
    out.word(address).resize(states + shapes.len(), 0);
    for (index, (_, shape)) in shapes.iter().enumerate() {
        let mut value = values.next().unwrap_or(&absent);
        if let Value::Written(inner, _) = value {
            value = inner;
        }
        let start = out.len();
        let (mut bits, state) = match (value, shape) {
            (Value::Bytes(bytes), Shape::Text) => {
                let shown = until_nul(&bytes.data[..bytes.data.len().min(room)]);
                room -= shown.len();
                out.bytes(shown);
                (0, u8::from(bytes.truncated || shown.len() < bytes.data.len()))
            }
            (Value::Float(number), _) => {
                out.bytes(format!("{number:?}").as_bytes());
                (0, 0)
            }
            (Value::Address(0), Shape::Text) => (0, 3),
            (_, Shape::Text) => (0, 2),
            (Value::Int(number) | Value::Enumerated(_, number) | Value::Spelled(number, _), _) => {
                (*number as u64, 0)
            }
            (
                Value::Uint(bits)
                | Value::Hex(bits)
                | Value::Address(bits)
                | Value::Followed(bits, _),
                _,
            ) => (*bits, 0),
            _ => (0, 2),
        };
        if matches!(shape, Shape::Text | Shape::Float) {
            out.push(0);
            bits = (start | (out.len() - start) << 16) as u64;
        }
        out[16 + 8 * index..][..8].copy_from_slice(&bits.to_le_bytes());
        out[states + index] = state;
    }
}
