//! JSON Lines: valid whatever bytes the target used, and with none of them lost.

use super::{Append, Cell, Cells, Formatter, escape};
use crate::model::{
    ByteStyle, Bytes, Description, Ending, Event, Exchange, Field, Frame, Kind, NO_CPU, Outcome,
    Protocol, Reason, Stack, StackEnd, Syscall, Value,
};

pub struct Json(pub crate::model::Clock);

/// Writes one object's keys, with the commas between them.
struct Object<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl Object<'_> {
    /// One of our own, which needs no escapes.
    #[inline]
    fn key(&mut self, key: &'static str) -> &mut Vec<u8> {
        self.out.text(if std::mem::take(&mut self.is_empty) { "\"" } else { ",\"" });
        self.out.text(key);
        self.out.text("\":");
        self.out
    }

    fn any_key(&mut self, key: &str) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(b',');
        }
        string(self.out, key);
        self.out.push(b':');
        self.out
    }

    fn flag(&mut self, key: &'static str, value: bool) {
        self.key(key).text(if value { "true" } else { "false" });
    }

    fn optional<T>(
        &mut self,
        key: &'static str,
        value: Option<T>,
        write: impl FnOnce(&mut Vec<u8>, T),
    ) {
        match value {
            Some(value) => write(self.key(key), value),
            None => self.key(key).text("null"),
        }
    }
}

fn object(out: &mut Vec<u8>, write: impl FnOnce(&mut Object<'_>)) {
    out.push(b'{');
    write(&mut Object { out, is_empty: true });
    out.push(b'}');
}

fn array<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item);
    }
    out.push(b']');
}

/// Escapes more than JSON asks for, since these lines are also read in terminals.
fn string(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    if escape::is_plain(text.as_bytes()) {
        out.text(text);
    } else {
        for character in text.chars() {
            match character {
                '"' | '\\' => out.extend([b'\\', character as u8]),
                '\n' => out.text("\\n"),
                '\t' => out.text("\\t"),
                _ if matches!(character, ' '..='~') || character.is_alphanumeric() => {
                    out.text(character.encode_utf8(&mut [0; 4]))
                }
                _ => character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .for_each(|unit| out.format(format_args!("\\u{unit:04x}"))),
            }
        }
    }
    out.push(b'"');
}

fn address(out: &mut Vec<u8>, address: u64) {
    out.push(b'"');
    out.hex(address);
    out.push(b'"');
}

fn text(out: &mut Vec<u8>, data: &[u8]) {
    marked_bytes(out, data, false, ByteStyle::Text);
}

fn marked_bytes(out: &mut Vec<u8>, data: &[u8], truncated: bool, style: ByteStyle) {
    let as_text = if style == ByteStyle::Binary { None } else { str::from_utf8(data).ok() };
    if let (Some(whole), false, ByteStyle::Text) = (as_text, truncated, style) {
        return string(out, whole);
    }
    object(out, |object| {
        match as_text {
            Some(as_text) => string(object.key("text"), as_text),
            None => {
                let out = object.key("hex");
                out.push(b'"');
                data.iter().for_each(|&byte| escape::hex_byte(out, byte));
                out.push(b'"');
            }
        }
        if truncated {
            object.flag("truncated", true);
        }
        if style == ByteStyle::Abstract {
            object.flag("abstract", true);
        }
    });
}

fn bytes(out: &mut Vec<u8>, bytes: &Bytes) {
    marked_bytes(out, &bytes.data, bytes.truncated, bytes.style);
}

/// Its pointers are addresses.
fn value(out: &mut Vec<u8>, shown: &Value) {
    value_as(out, shown, false)
}

/// With `follows`, what a pointer points to stands in its place.
fn value_as(out: &mut Vec<u8>, shown: &Value, follows: bool) {
    let value = |out: &mut Vec<u8>, part: &Value| value_as(out, part, follows);
    match shown {
        Value::Int(number) | Value::Spelled(number, _) => out.number(*number),
        Value::Shifted(both) => string(out, &format!("{}<<{}", operand(&both.0), operand(&both.1))),
        Value::Wide(digits) => out.text(digits),
        Value::Followed(_, pointee) if follows => value(out, pointee),
        Value::Followed(pointer, _) => address(out, *pointer),
        Value::Dynamic(_, inner) if follows => value(out, inner),
        Value::Dynamic(kind, _) => string(out, kind),
        Value::Readable(both) => value(out, &both.0),
        Value::Register(bits) => object(out, |object| {
            object.flag("unknown", true);
            string(object.key("reason"), Reason::NoPrototype.text());
            object.key("register").number(*bits);
        }),
        Value::Tuple(items) | Value::Map(items, false) => array(out, items, value),
        Value::Variant(name, fields) => {
            object(out, |object| value(object.any_key(name), fields.alone()))
        }
        Value::Record(fields) => object(out, |object| {
            fields.iter().for_each(|field| value(object.any_key(&field.name), &field.value))
        }),
        Value::Uint(number)
        | Value::Hex(number)
        | Value::Octal(number)
        | Value::Unnamed(number, _) => out.number(*number),
        Value::Address(0) => out.text("null"),
        Value::Address(number) => address(out, *number),
        Value::Float(number) if number.is_finite() => out.format(format_args!("{number:?}")),
        Value::Float(number) => string(out, &number.to_string()),
        Value::Unknown(reason) => object(out, |object| {
            object.flag("unknown", true);
            string(object.key("reason"), reason.text());
        }),
        Value::Name(name) | Value::Enumerated(name, _) | Value::Numbered(name, _) => {
            string(out, name)
        }
        Value::Flags(..) | Value::Union(_) => {
            let mut names = Vec::new();
            flatten_flags(shown, &mut names);
            array(out, &names, value);
        }
        Value::Bytes(data) => bytes(out, data),
        Value::Unreadable(number) => {
            object(out, |object| address(object.key("unreadable"), *number))
        }
        Value::NoRoom(number) => object(out, |object| address(object.key("no_room"), *number)),
        Value::Array(items, false) | Value::Set { members: items, inverted: false } => {
            array(out, items, value)
        }
        Value::Array(items, true) | Value::Map(items, true) => object(out, |object| {
            array(object.key("items"), items, value);
            object.flag("truncated", true);
        }),
        Value::Set { members, .. } => {
            object(out, |object| array(object.key("all_except"), members, value))
        }
        Value::Struct(members, _) => fields(out, members),
        Value::Macro(_, arguments) => match arguments.as_slice() {
            [only] => value(out, only),
            several => array(out, several, value),
        },
        Value::Pointed(inner) | Value::Written(inner, _) | Value::Commented(inner, _) => {
            value(out, inner)
        }
        Value::ByStyle(forms) => value(out, &forms[1]),
        Value::Changed(change) => object(out, |object| {
            value(object.key("before"), &change.0);
            value(object.key("after"), &change.1);
        }),
        Value::Described(described) => object(out, |object| {
            value(object.key("fd"), &described.0);
            description(object, &described.1);
        }),
    }
}

/// One side of a shift, as C would write it.
fn operand(value: &Value) -> String {
    match value {
        Value::Enumerated(name, _) | Value::Numbered(name, _) => name.to_string(),
        Value::Uint(number) => number.to_string(),
        Value::Hex(number @ 1..) | Value::Unnamed(number @ 1.., _) => format!("{number:#x}"),
        _ => "0".into(),
    }
}

fn flatten_flags(flags: &Value, into: &mut Vec<Value>) {
    match flags {
        Value::Flags(bits, names) => {
            let unnamed = names.split(*bits, |name| into.push(Value::name(name)));
            into.extend((unnamed != 0).then_some(Value::Address(unnamed)));
        }
        Value::Union(parts) => parts.iter().for_each(|part| flatten_flags(part, into)),
        Value::Octal(mode) => into.push(Value::Name(format!("0{mode:02o}").into())),
        other => into.push(other.clone()),
    }
}

fn description(object: &mut Object<'_>, description: &Description) {
    text(object.key("path"), &description.target);
    if description.deleted {
        object.flag("deleted", true);
    }
    if let Some(device) = &description.device {
        string(object.key("device"), device);
    }
    if let Some(name) = &description.socket_name {
        bytes(object.key("socket_name"), name);
    }
}

fn fields(out: &mut Vec<u8>, fields: &[Field]) {
    object(out, |object| {
        fields.iter().for_each(|field| value(object.any_key(&field.name), &field.value))
    });
}

fn has_pointee(value: &Value) -> bool {
    matches!(value, Value::Followed(..) | Value::Dynamic(..)) || value.parts().any(has_pointee)
}

fn pointees(outer: &mut Object<'_>, event: &Event) {
    let result =
        if let Kind::Return(returned) = &event.kind { returned.value.as_ref() } else { None };
    let args = event.args().iter().map(|field| (&*field.name, &field.value));
    let all = args.chain(result.map(|value| ("$retval", value)));
    let mut found = all.filter(|(_, value)| has_pointee(value)).peekable();
    if found.peek().is_some() {
        object(outer.key("pointees"), |object| {
            found.for_each(|(name, value)| value_as(object.any_key(name), value, true))
        });
    }
}

fn result(object: &mut Object<'_>, call: &Syscall) {
    let (number, errno) = call.outcome.result();
    object.optional("ret", number, Append::number);
    object.optional("errno", errno, string);
    object.optional("duration_ns", call.duration, Append::number);
    if call.notes.tampering != Default::default() {
        object.flag("injected", true);
    }
    if call.notes.is_trapped {
        object.flag("trapped", true);
    }
    if let Some(asked) = &call.notes.asked {
        if let Some(at) = asked.instruction_pointer {
            address(object.key("ip"), at);
        }
        if let Some(names) = &asked.namespaces {
            string(object.key("namespaces"), names);
        }
        if asked.has_sought_cause {
            cell(object.key("why"), &asked.why.as_ref().into());
        }
    }
    if let Outcome::Returned { value: returned, details, .. } = &call.outcome {
        if matches!(returned, Value::Described(_)) {
            value(object.key("ret_fd"), returned);
        }
        if !details.is_empty() {
            fields(object.key("details"), details);
        }
    }
}

fn request(object: &mut Object<'_>, request: &Exchange) {
    string(object.key("protocol"), request.protocol().label());
    string(object.key("role"), request.role());
    object.optional("peer", request.peer.as_deref(), string);
    match &request.word {
        Some(word) => string(object.key("status"), word),
        None => object.optional("status", request.code, Append::number),
    }
    object.flag("failed", request.has_failed);
    object.flag("tls", request.is_tls);
    object.optional("duration_ns", request.duration, Append::number);
    let [sent, received] = request.bytes_out_and_in();
    object.key("bytes_out").number(sent);
    object.key("bytes_in").number(received);
    if let Some(version) = &request.version {
        string(object.key("version"), version);
    }
    if request.protocol() == Protocol::Dns {
        array(object.key("answers"), &request.answers, |out, answer| string(out, answer));
    }
    if let Some(whole) = &request.text {
        text(object.key("text"), whole);
    }
    if request.is_server {
        object.key("id").number(request.id);
    } else {
        object.optional("parent", request.parent, Append::number);
    }
}

fn ending(object: &mut Object<'_>, ending: &Ending) {
    match ending {
        Ending::Exited(status) => object.key("status").number(*status),
        Ending::Killed { signal, core_dumped } => {
            string(object.key("signal"), signal);
            object.flag("core_dumped", *core_dumped);
        }
        Ending::Superseded { by } => object.key("superseded_by").number(by.0),
    }
}

fn frame(out: &mut Vec<u8>, Frame { address: at, place, .. }: &Frame) {
    object(out, |object| {
        object.optional("symbol", place.symbol.as_deref(), text);
        object.optional("module", place.module.as_deref(), text);
        object.optional("address", place.language.is_none().then_some(at.0), address);
        object.optional("file", place.file.as_deref(), text);
        object.optional("line", place.line, Append::number);
        object.flag("inlined", place.inlined);
        if let Some(language) = place.language {
            string(object.key("language"), language);
        }
    });
}

fn stack(object: &mut Object<'_>, stack: &Stack) {
    array(object.key("stack"), &stack.frames, frame);
    string(
        object.key("stack_end"),
        match stack.end {
            StackEnd::Complete => "complete",
            StackEnd::MaxStack => "max-stack",
            StackEnd::Truncated | StackEnd::OtherStack => "truncated",
            StackEnd::NoUnwindInfo | StackEnd::NoFramePointer => "no-unwind-info",
        },
    );
}

fn cells(out: &mut Vec<u8>, cells: &Cells<'_>) {
    object(out, |object| {
        for (key, shown) in &cells.0 {
            match shown {
                Cell::Stack(frames) => stack(object, frames),
                _ => cell(object.any_key(key), shown),
            }
        }
    });
}

fn cell(out: &mut Vec<u8>, shown: &Cell<'_>) {
    match shown {
        Cell::Null => out.text("null"),
        Cell::Flag(flag) => out.format(format_args!("{flag}")),
        Cell::Number(number) => out.number(*number),
        Cell::Time(nanos) => out.number(*nanos),
        Cell::Text(bytes) => text(out, bytes),
        Cell::Value(inner) => value(out, inner),
        Cell::Fields(members) => fields(out, members),
        Cell::Stack(stack) => array(out, &stack.frames, frame),
        Cell::List(items) => array(out, items, cell),
        Cell::Object(members) => cells(out, members),
    }
}

pub fn row(out: &mut Vec<u8>, row: &Cells<'_>) {
    cells(out, row);
    out.push(b'\n');
}

impl Formatter for Json {
    fn event(&mut self, out: &mut Vec<u8>, event: &Event) {
        object(out, |object| {
            string(object.key("type"), event.kind.label());
            object.key("time_ns").number(self.0.shown(event.time));
            if let Kind::Lost(count) = event.kind {
                return object.key("count").number(count);
            }
            object.key("pid").number(event.pid.0);
            object.key("tid").number(event.tid.0);
            text(object.key("comm"), event.comm.as_bytes());
            let cpu = Some(event.cpu).filter(|&cpu| cpu != NO_CPU);
            object.optional("cpu", cpu, |out, cpu| out.number(cpu));
            string(object.key("name"), event.name());
            match &event.kind {
                Kind::Exit(how) => self::object(object.key("args"), |args| ending(args, how)),
                Kind::Request(exchange) => request(object, exchange),
                _ => fields(object.key("args"), event.args()),
            }
            if event.probe().is_some() {
                pointees(object, event);
            }
            if let Some(call) = event.call() {
                result(object, call);
            }
            if let Kind::Return(returned) = &event.kind {
                object.optional("ret", returned.number, Append::number);
                object.optional("value", returned.value.as_ref(), value);
                if !returned.after.is_empty() {
                    self::object(object.key("after"), |after| {
                        returned.after.iter().for_each(|field| {
                            value_as(after.any_key(&field.name), &field.value, true)
                        })
                    });
                }
                object.optional("duration_ns", returned.duration, Append::number);
            }
            if event.depth > 0 || event.request().is_some() {
                object.key("depth").number(event.depth);
            }
            if let Some(frames) = &event.stack {
                stack(object, frames);
            }
        });
        out.push(b'\n');
    }
}
