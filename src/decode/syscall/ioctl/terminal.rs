//! A terminal's modes, in `termio`, `termios` and `termios2`.

use crate::abi::constants::ioctl::DISCIPLINES;
use crate::abi::names::terminal;
use crate::decode::syscall::memory::Raw;
use crate::model::{Field, Name, Names, Value};

const TERMIO_SIZE: usize = 18;
const TERMIOS_SIZE: usize = 36;
const CHARACTERS: [&str; 17] = [
    "VINTR", "VQUIT", "VERASE", "VKILL", "VEOF", "VTIME", "VMIN", "VSWTC", "VSTART", "VSTOP",
    "VSUSP", "VEOL", "VREPRINT", "VDISCARD", "VWERASE", "VLNEXT", "VEOL2",
];

/// `bytes` may hold only the four modes, which is all that an abridged line needs.
pub fn modes(bytes: &[u8], size: usize, is_unabridged: bool) -> Option<Value> {
    let (raw, width) = (Raw(bytes), if size == TERMIO_SIZE { 2 } else { 4 });
    bytes.get(..4 * width)?;
    let mode =
        |index: usize, names, fields| flags(raw.unsigned(index * width, width), names, fields);
    let mut fields = vec![
        Field::new("c_iflag", mode(0, &terminal::INPUT, 0)),
        Field::new("c_oflag", mode(1, &terminal::OUTPUT, 0xff00)),
        Field::new("c_cflag", mode(2, &terminal::CONTROL, 0x100f_103f)),
        Field::new("c_lflag", mode(3, &terminal::LOCAL, 0)),
    ];
    if !is_unabridged || bytes.len() < size {
        return Some(Value::Struct(fields, true));
    }
    let character = |(index, &code): (usize, &u8)| {
        let name = CHARACTERS.get(index).map_or_else(|| index.to_string(), |name| name.to_string());
        let text = if code == 0 { format!("[{name}]=0") } else { format!("[{name}]={code:#x}") };
        Value::Hex(code.into()).written(text)
    };
    let characters = raw.slice(4 * width + 1, if size == TERMIO_SIZE { 8 } else { 19 });
    fields.push(Field::new("c_line", Value::constant(raw.unsigned(4 * width, 1), &DISCIPLINES)));
    fields.push(Field::new("c_cc", Value::list(characters.iter().enumerate().map(character))));
    if size > TERMIOS_SIZE {
        fields.extend([Field::new("c_ispeed", raw.uint(36)), Field::new("c_ospeed", raw.uint(40))]);
    }
    Some(Value::Struct(fields, false))
}

/// Output and control modes start with `fields` that always have a value, then the flags proper.
fn flags(bits: u64, names: &'static Names, fields: u64) -> Value {
    const SPEED: u64 = 0x100f;
    let input_speed = if fields & SPEED == SPEED { bits >> 16 & SPEED } else { 0 };
    let is_chosen = |name: &&Name| name.mask & fields != 0 && bits & name.mask == name.value;
    let constant = |name: &str, value: u64| Value::Enumerated(name.to_owned().into(), value as i64);
    let mut parts: Vec<_> =
        names.0.iter().filter(is_chosen).map(|name| constant(name.text, name.value)).collect();
    let mut text = Vec::new();
    let unnamed = names.split(bits & !(input_speed << 16), |name| text.push(name.to_owned()));
    if input_speed != 0
        && let Some(name) = names.find(input_speed)
    {
        text.insert(1, format!("{name}<<IBSHIFT"));
        let shifted = (constant(name, input_speed), constant("IBSHIFT", 16));
        parts.insert(1, Value::Shifted(Box::new(shifted)));
    }
    text.extend((unnamed != 0).then(|| format!("{unnamed:#x}")));
    text.extend((bits & !fields == 0).then(String::new));
    // Where constants are numbers, each field has its own, and the flags have one together.
    parts.push(match bits & !fields {
        0 => Value::name(""),
        flags => constant(&text[parts.len()..].join("|"), flags),
    });
    let (parts, named) = (Value::Union(parts), Value::Flags(bits, names).written(text.join("|")));
    Value::by_style(parts.clone(), named, parts)
}
