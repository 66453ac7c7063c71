//! Values as C would write them, which is the notation that strace's users know.

use super::constants::keeps_its_name;
use super::escape::{self, HexMode};
use super::palette::{Palette, Role};
use super::{Append, ConstantStyle, Options};
use crate::model::{
    ByteStyle, Bytes, Description, Ending, Field, Names, Outcome, Return, Stack, StackEnd, Value,
};

#[derive(Clone, Default)]
pub struct Notation {
    pub hex: HexMode,
    pub palette: Palette,
    pub constants: ConstantStyle,
}

impl Notation {
    pub fn new(options: &Options, colour: bool) -> Self {
        Self { hex: options.hex, palette: Palette::new(colour), constants: options.constants }
    }

    pub fn value(&self, out: &mut Vec<u8>, value: &Value) {
        if self.constants != ConstantStyle::Abbrev && self.constant(out, value) {
            return;
        }
        match value {
            Value::Int(number) => out.number(*number),
            Value::Uint(number) => out.number(*number),
            Value::Hex(0) => out.push(b'0'),
            Value::Address(0) => out.text("NULL"),
            Value::Hex(number) | Value::Address(number) | Value::Unreadable(number) => {
                out.hex(*number)
            }
            Value::NoRoom(number) => {
                out.hex(*number);
                out.text(" /* no room */");
            }
            Value::Octal(bits) => out.format(format_args!("0{bits:02o}")),
            Value::Float(number) => out.format(format_args!("{number:?}")),
            Value::Wide(digits) => out.text(digits),
            Value::Unknown(_) => out.push(b'?'),
            Value::Record(fields) => {
                enclose(out, *b"{}", false, |out| self.fields(out, fields, ": "))
            }
            Value::Tuple(items) => enclose(out, *b"()", false, |out| self.joined(out, items, ", ")),
            Value::Variant(name, fields) => {
                escape::name(out, name.as_bytes());
                if !matches!(**fields, Value::Tuple(_)) {
                    out.push(b' ');
                }
                self.value(out, fields);
            }
            Value::Followed(address, pointee) => {
                out.hex(*address);
                out.text(" -> ");
                match **pointee {
                    Value::Unreadable(_) => out.text("? /* unreadable */"),
                    Value::NoRoom(_) => out.text("? /* no room */"),
                    _ => self.value(out, pointee),
                }
            }
            Value::Dynamic(kind, inner) => {
                escape::name(out, kind.as_bytes());
                out.text(" -> ");
                self.value(out, inner);
            }
            Value::Map(entries, more) => {
                enclose(out, *b"{}", *more, |out| self.entries(out, entries))
            }
            Value::Readable(both) => self.value(out, &both.1),
            Value::Register(bits) => {
                out.format(format_args!("? /* its register holds {bits:#x} */"))
            }
            Value::Spelled(_, names) => self.value(out, names),
            Value::Name(name) | Value::Enumerated(name, _) | Value::Numbered(name, _) => {
                escape::name(out, name.as_bytes())
            }
            Value::Unnamed(number, names) => self.unnamed(out, *number, names),
            Value::Flags(bits, names) => self.flags(out, *bits, names),
            Value::Shifted(both) => {
                self.value(out, &both.0);
                out.text("<<");
                self.value(out, &both.1);
            }
            Value::Union(parts) if parts.is_empty() => out.push(b'0'),
            Value::Union(parts) => self.joined(out, parts, "|"),
            Value::Bytes(bytes) => self.bytes(out, bytes),
            Value::Array(items, more) => {
                enclose(out, *b"[]", *more, |out| self.joined(out, items, ", "))
            }
            Value::Struct(fields, more) => {
                enclose(out, *b"{}", *more, |out| self.fields(out, fields, "="))
            }
            Value::Set { members, inverted } => {
                out.extend(inverted.then_some(b'~'));
                enclose(out, *b"[]", false, |out| self.joined(out, members, " "));
            }
            Value::Pointed(inner) => enclose(out, *b"[]", false, |out| self.value(out, inner)),
            Value::Macro(name, arguments) => {
                out.text(name);
                enclose(out, *b"()", false, |out| self.joined(out, arguments, ", "));
            }
            Value::Written(_, text) => out.text(text),
            Value::ByStyle(forms) => self.value(out, &forms[self.constants as usize]),
            Value::Commented(inner, comment) => {
                self.value(out, inner);
                out.format(format_args!(" /* {comment} */"));
            }
            Value::Changed(change) => {
                self.value(out, &change.0);
                out.text(" => ");
                self.value(out, &change.1);
            }
            Value::Described(described) => {
                self.value(out, &described.0);
                self.description(out, &described.1);
            }
        }
    }

    /// `separator` stands between a label and its value.
    pub fn fields(&self, out: &mut Vec<u8>, fields: &[Field], separator: &str) {
        for (index, field) in fields.iter().enumerate() {
            if index > 0 {
                out.text(", ");
            }
            if field.labelled {
                escape::name(out, field.name.as_bytes());
                out.text(separator);
            }
            self.value(out, &field.value);
        }
    }

    /// Those of a system call.
    pub fn arguments(&self, out: &mut Vec<u8>, fields: &[Field], names_all: bool) {
        if !names_all {
            return self.fields(out, fields, "=");
        }
        let labelled = |field: &Field| Field { labelled: true, ..field.clone() };
        self.fields(out, &fields.iter().map(labelled).collect::<Vec<_>>(), "=");
    }

    fn joined(&self, out: &mut Vec<u8>, values: &[Value], separator: &str) {
        for (index, value) in values.iter().enumerate() {
            if index > 0 {
                out.text(separator);
            }
            self.value(out, value);
        }
    }

    fn entries(&self, out: &mut Vec<u8>, entries: &[Value]) {
        for (index, entry) in entries.iter().enumerate() {
            if index > 0 {
                out.text(", ");
            }
            if let Value::Tuple(both) = entry {
                self.joined(out, both, ": ");
            }
        }
    }

    /// Those of a return, whose entry has shown them whole.
    pub fn repeated_fields(&self, out: &mut Vec<u8>, fields: &[Field]) {
        const LONGEST_REPEATED: usize = 40;
        for (index, field) in fields.iter().enumerate() {
            if index > 0 {
                out.text(", ");
            }
            escape::name(out, field.name.as_bytes());
            out.text(": ");
            let start = out.len();
            self.value(out, &field.value);
            if Palette::visible_length(&out[start..]) > LONGEST_REPEATED {
                out.truncate(start);
                out.text("...");
            }
        }
    }

    fn unnamed(&self, out: &mut Vec<u8>, number: u64, names: &Names) {
        self.value(out, &Value::Hex(number));
        out.format(format_args!(" /* {} */", names.unknown()));
    }

    fn flags(&self, out: &mut Vec<u8>, bits: u64, names: &Names) {
        let start = out.len();
        let unnamed = names.split(bits, |name| {
            if out.len() > start {
                out.push(b'|');
            }
            out.text(name);
        });
        match (out.len() > start, unnamed) {
            (true, 0) => {}
            (false, 0) => out.push(b'0'),
            (false, _) => self.unnamed(out, unnamed, names),
            (true, _) => {
                out.push(b'|');
                out.hex(unnamed);
            }
        }
    }

    fn bytes(&self, out: &mut Vec<u8>, bytes: &Bytes) {
        if bytes.style == ByteStyle::Abstract {
            out.push(b'@');
        }
        self.palette.paint(out, Role::Text, |out| {
            out.push(b'"');
            escape::c_string(
                out,
                &bytes.data,
                if bytes.style == ByteStyle::Binary { HexMode::All } else { self.hex },
                b"",
            );
            out.push(b'"');
        });
        if bytes.truncated {
            out.text("...");
        }
    }

    fn description(&self, out: &mut Vec<u8>, description: &Description) {
        out.push(b'<');
        match (&description.socket_name, description.target.strip_suffix(b"]")) {
            (Some(name), Some(unclosed)) => {
                escape::name(out, unclosed);
                out.push(b',');
                self.bytes(out, name);
                out.push(b']');
            }
            _ if description.is_link => escape::c_string(out, &description.target, self.hex, b"<>"),
            _ => escape::name(out, &description.target),
        }
        if let Some(device) = &description.device {
            out.format(format_args!("<{device}>"));
        }
        out.text(if description.deleted { ">(deleted)" } else { ">" });
    }

    /// What a result means, after its number.
    fn details(&self, out: &mut Vec<u8>, details: &[Field]) {
        let mut write = |notation: &Self| {
            out.push(b' ');
            enclose(out, *b"()", false, |out| notation.fields(out, details, " "));
        };
        match (self.constants, details) {
            (ConstantStyle::Abbrev, _) => write(self),
            // The names of a word's parts are all that such a detail adds to the number.
            (ConstantStyle::Raw, [Field { value: Value::Spelled(..) | Value::Macro(..), .. }]) => {}
            (_, [Field { value: Value::Macro(name, arguments), .. }]) => {
                out.format(format_args!(" ({name}"));
                self.value(out, &Value::Tuple(arguments.clone()));
                out.push(b')');
            }
            _ if details.iter().any(|detail| keeps_its_name(&detail.value)) => {
                write(&Self { constants: ConstantStyle::Abbrev, ..self.clone() })
            }
            _ => write(self),
        }
    }

    /// What follows the equals sign.
    pub fn outcome(&self, out: &mut Vec<u8>, outcome: &Outcome) {
        match outcome {
            Outcome::Returned { value, details, .. } => {
                self.value(out, value);
                if !details.is_empty() {
                    self.details(out, details);
                }
            }
            Outcome::Failed(errno) | Outcome::Interrupted(errno) => {
                self.palette.paint(out, Role::Error, |out| {
                    let result = if matches!(outcome, Outcome::Failed(_)) { "-1" } else { "?" };
                    match errno.name.starts_with('E') {
                        true => [result, " ", &errno.name, " (", errno.meaning, ")"]
                            .into_iter()
                            .for_each(|part| out.text(part)),
                        false => out.format(format_args!("{result} ({})", errno.name)),
                    }
                })
            }
            Outcome::NeverReturned | Outcome::Pending => out.push(b'?'),
        }
    }

    /// What follows a function's name and arguments when it ends.
    pub fn returned(&self, out: &mut Vec<u8>, returned: &Return) {
        out.text(" = ");
        match &returned.value {
            Some(value) => self.value(out, value),
            None => out.text(if returned.duration.is_some() {
                "void"
            } else {
                "? (it left by a tail call)"
            }),
        }
        if !returned.after.is_empty() {
            out.text(" after ");
            enclose(out, *b"{}", false, |out| self.fields(out, &returned.after, ": "));
        }
    }

    pub fn signal(&self, out: &mut Vec<u8>, name: &str, info: &[Field]) {
        self.palette.paint(out, Role::Signal, |out| out.format(format_args!("--- {name} ")));
        enclose(out, *b"{}", false, |out| self.fields(out, info, "="));
        self.palette.paint(out, Role::Signal, |out| out.text(" ---"));
    }

    pub fn ending(&self, out: &mut Vec<u8>, ending: &Ending) {
        self.palette.paint(out, Role::Signal, |out| match ending {
            Ending::Exited(status) => out.format(format_args!("+++ exited with {status} +++")),
            Ending::Killed { signal, core_dumped: false } => {
                out.format(format_args!("+++ killed by {signal} +++"))
            }
            Ending::Killed { signal, .. } => {
                out.format(format_args!("+++ killed by {signal} (core dumped) +++"))
            }
            Ending::Superseded { by } => {
                out.format(format_args!("+++ superseded by execve in pid {by} +++"))
            }
        });
    }

    pub fn request_name(&self, out: &mut Vec<u8>, request: &crate::model::Exchange) {
        if request.protocol() != crate::model::Protocol::Http {
            out.text(request.protocol().label());
            out.push(b' ');
        }
        self.palette.paint(out, Role::Call, |out| escape::name(out, request.name.as_bytes()));
    }

    pub fn request_status(&self, out: &mut Vec<u8>, request: &crate::model::Exchange) {
        out.text(" = ");
        let status = request
            .status()
            .unwrap_or_else(|| if request.has_failed { "no response" } else { "?" }.into());
        let role = if request.has_failed { Role::Error } else { Role::Text };
        self.palette.paint(out, role, |out| escape::name(out, status.as_bytes()));
        for (index, answer) in request.answers.iter().enumerate() {
            out.text(if index == 0 { " " } else { ", " });
            escape::name(out, answer.as_bytes());
        }
    }

    pub fn request(&self, out: &mut Vec<u8>, request: &crate::model::Exchange) {
        self.request_name(out, request);
        self.request_status(out, request);
        self.palette.paint(out, Role::Faint, |out| {
            out.text(if request.is_server { " /* from " } else { " /* to " });
            escape::name(out, request.peer.as_deref().unwrap_or("?").as_bytes());
            out.text(if request.is_tls { ", TLS */" } else { " */" });
        });
        if let Some(text) = &request.text {
            out.push(b' ');
            self.value(out, &Value::text(text));
        }
    }

    pub fn site(&self, out: &mut Vec<u8>, stack: &crate::model::Stack) {
        let Some(place) = stack.site() else { return };
        self.palette.paint(out, Role::Symbol, |out| {
            escape::name(out, place.symbol.as_deref().unwrap_or_default())
        });
        if let Some((file, line)) = place.file_name().zip(place.line) {
            out.push(b' ');
            escape::name(out, file);
            out.format(format_args!(":{line}"));
        }
    }

    pub fn loss(&self, out: &mut Vec<u8>, count: u64) {
        self.palette
            .paint(out, Role::Error, |out| out.format(format_args!("!!! lost {count} events !!!")));
    }
}

fn enclose(out: &mut Vec<u8>, brackets: [u8; 2], more: bool, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(brackets[0]);
    let start = out.len();
    write(out);
    if more {
        out.text(if out.len() > start { ", ..." } else { "..." });
    }
    out.push(brackets[1]);
}

/// Why a stack ends before it should. Its being as long as was asked for needs no words.
pub fn early_end(stack: &Stack) -> Option<&'static str> {
    match stack.end {
        StackEnd::Complete | StackEnd::MaxStack => None,
        StackEnd::Truncated => {
            Some("stack truncated: the copy ends here; a larger stack-size may reach further")
        }
        StackEnd::NoUnwindInfo => Some("stack ends early: no unwind info for this code"),
        StackEnd::OtherStack => Some("stack ends early: its callers are on another stack"),
        StackEnd::NoFramePointer => {
            Some("stack ends early: no frame pointer in this code; try call-graph=dwarf")
        }
    }
}
