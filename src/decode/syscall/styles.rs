//! The other ways to show a call that options ask for: raw, shallow, or with each name's number.

use super::{Invocation, Options};
use crate::abi::names::signal as signal_names;
use crate::abi::{self, Content, Type};
use crate::model::{CallEntry, Field, Outcome, Syscall, Tampering, Value};
use crate::spec::CallStyle;

const RAW_NAMES: [&str; 6] = ["arg1", "arg2", "arg3", "arg4", "arg5", "arg6"];

/// Decodes a call as `style` asks, and adds what its records note about it.
#[inline]
pub fn decode_in_style(invocation: &Invocation<'_>, options: Options, style: CallStyle) -> Syscall {
    let x32 = abi::x32::call(invocation.entry.abi, invocation.entry.number);
    let renumbered = x32.as_ref().map(|found| {
        let entry = CallEntry { number: found.native_number, ..invocation.entry };
        Invocation { entry, row: abi::lookup(entry.abi, entry.number), ..*invocation }
    });
    let native = renumbered.as_ref().unwrap_or(invocation);
    let entry = &native.entry;
    let options =
        Options { is_unabridged: options.is_unabridged || style.is_unabridged, ..options };
    let mut call = super::decode(native, options);
    let is_64_bit_only = x32.as_ref().is_some_and(|found| found.is_64_bit_only);
    if is_64_bit_only {
        call.name = format!("{}#64", call.name).into();
    }
    if style.is_raw || is_64_bit_only {
        make_raw(&mut call, native);
    } else if x32.is_some() {
        // Nothing is copied for these, since their structures have layouts of their own.
        replace_arguments(&mut call, native, |kind, bits, _| {
            (!matches!(kind, Type::Int(..))).then_some(Value::Address(bits))
        });
    } else if style.is_shallow {
        replace_arguments(&mut call, native, |kind, bits, _| {
            is_structured(kind).then_some(Value::Address(bits))
        });
    }
    if style.needs_numbers && !style.is_raw {
        replace_arguments(&mut call, native, |kind, bits, value| {
            numbered(kind, bits, value, entry)
        });
        add_numbers(&mut call.args);
    }
    let notes = &mut call.notes;
    (notes.abi, notes.number, notes.is_x32) = (entry.abi, invocation.entry.number, x32.is_some());
    if invocation.has_slots() {
        notes.read(entry.copied);
        notes.read(invocation.exit.map(|exit| exit.copied).unwrap_or_default());
    }
    if let Some(exit) = invocation.exit
        && notes.tampering.contains(Tampering::SUCCESS)
        && abi::errno::of_result(exit.result).is_some()
    {
        let value = Value::Uint(exit.result as u64 & u64::MAX >> (64 - 8 * entry.abi.word_size()));
        call.outcome = Outcome::Returned { number: exit.result, value, details: Vec::new() };
    }
    call
}

fn make_raw(call: &mut Syscall, Invocation { entry, row, .. }: &Invocation<'_>) {
    let Some(row) = row else { return };
    let ends =
        row.general().args(entry.abi).filter(|(_, arg)| !matches!(arg.kind, Type::SignalFrame));
    let count = ends.map(|(at, arg)| at + arg.kind.registers(entry.abi)).max().unwrap_or(0);
    let raw = |(name, bits)| Field::positional(name, Value::Hex(bits));
    call.args = RAW_NAMES.into_iter().zip(entry.registers).take(count).map(raw).collect();
    call.inputs = call.args.len();
    if let Outcome::Returned { number, value, details } = &mut call.outcome {
        *value = Value::Hex(*number as u64 & u64::MAX >> (64 - 8 * entry.abi.word_size()));
        details.clear();
    }
}

/// `replacement` is given each argument's type, register and value.
fn replace_arguments(
    call: &mut Syscall,
    Invocation { entry, row, .. }: &Invocation<'_>,
    replacement: impl Fn(&Type, u64, &Value) -> Option<Value>,
) {
    let Some(row) = row else { return };
    for (position, member) in row.signature(&entry.registers).args(entry.abi) {
        let mut kind = &member.kind;
        while let Type::When(_, _, inner) | Type::Labelled(inner) = kind {
            kind = inner;
        }
        if let Some(field) = call.args.iter_mut().find(|field| field.name == member.name)
            && let Some(&bits) = entry.registers.get(position)
            && let Some(value) = replacement(kind, bits, &field.value)
        {
            field.value = value;
        }
    }
}

/// Whether it is a pointer to anything but a string.
fn is_structured(kind: &Type) -> bool {
    !matches!(
        kind,
        Type::Int(..)
            | Type::Path
            | Type::Text
            | Type::Label
            | Type::Truncated(_)
            | Type::SignalFrame
            | Type::Buffer(
                ..,
                Content::Data | Content::Path | Content::Binary | Content::SocketData
            )
    )
}

/// A name that stands for a whole register has that as its number.
fn numbered(kind: &Type, bits: u64, value: &Value, entry: &CallEntry<'_>) -> Option<Value> {
    let Type::Int(width, _) = kind else { return None };
    let is_bare = match value {
        Value::Name(name) => number_of(name).is_none(),
        Value::Written(inner, _) => matches!(**inner, Value::Name(_)),
        Value::Macro(name, _) => *name == "_IOC",
        Value::Union(parts) => {
            !parts.is_empty() && parts.iter().all(|part| matches!(part, Value::Name(_)))
        }
        _ => false,
    };
    let bits = bits & u64::MAX >> (64 - 8 * width.size(entry.abi));
    is_bare.then(|| Value::Spelled(bits as i64, Box::new(value.clone())))
}

/// Gives the names that decoders spell without a table their numbers.
pub fn add_numbers(fields: &mut [Field]) {
    for field in fields {
        field.value.walk(&mut |value| match value {
            Value::Name(name) => {
                if let Some(numbered) = number_of(name) {
                    *value = numbered;
                }
            }
            Value::Union(members) => split_capabilities(members),
            Value::Struct(fields, _) => fields.iter_mut().for_each(prepare_network_field),
            // A member of a signal set.
            Value::Written(inner, short) => {
                if let Value::Name(name) | Value::Numbered(name, _) = &**inner
                    && name.strip_prefix("SIG") == Some(short.as_str())
                    && let Some(number) = abi::signal::named(name)
                {
                    *value = Value::Numbered(std::mem::take(short).into(), number.into());
                }
            }
            _ => {}
        });
    }
}

/// Within a structure, what is in network order is shown as its bytes, under its field's name.
fn prepare_network_field(field: &mut Field) {
    match &mut field.value {
        Value::Written(_, text) if text.starts_with("inet_pton(") => {
            *text = text.replace(&format!(", &{}", field.name), "");
            field.labelled = true;
        }
        Value::Macro("htons", arguments) => {
            if let [Value::Enumerated(name, bits)] = &arguments[..] {
                arguments[0] = Value::Uint(*bits as u64).written(name.to_string());
            }
        }
        _ => {}
    }
}

/// Leaves any other union as it is. A set of capabilities is two words.
fn split_capabilities(members: &mut Vec<Value>) {
    let bit = |member: &Value| {
        let Value::Written(_, text) = member else { return None };
        let name = text.strip_prefix("1<<")?;
        Some(abi::names::process::CAPABILITY.0.iter().find(|known| known.text == name)?.value)
    };
    let Some(bits) = members.iter().map(bit).collect::<Option<Vec<_>>>() else { return };
    let numbered: Vec<_> = bits.into_iter().zip(members.drain(..)).collect();
    for word in numbered.chunk_by(|a, b| a.0 / 32 == b.0 / 32) {
        let number = word.iter().fold(0, |all, (bit, _)| all | 1 << (bit % 32));
        let names = word.iter().map(|(_, member)| member.clone()).collect();
        members.push(Value::Spelled(number, Box::new(Value::Union(names))));
    }
}

fn number_of(name: &str) -> Option<Value> {
    let decimal = |number| Some(Value::Numbered(name.to_owned().into(), number));
    match name {
        "AT_FDCWD" => decimal(libc::AT_FDCWD.into()),
        _ if name.starts_with("SIG") => decimal(abi::signal::named(name)?.into()),
        _ if name.starts_with('E') => decimal(abi::errno::named(name)?.into()),
        _ if name.starts_with("-E") => decimal(-i64::from(abi::errno::named(&name[1..])?)),
        _ => {
            use signal_names::*;
            let causes = [
                &SENDER,
                &CHILD_CAUSE,
                &ILL_CAUSE,
                &FPE_CAUSE,
                &SEGV_CAUSE,
                &BUS_CAUSE,
                &TRAP_CAUSE,
                &POLL_CAUSE,
                &SYS_CAUSE,
            ];
            let found = causes.iter().flat_map(|names| names.0).find(|known| known.text == name)?;
            Some(Value::Enumerated(found.text.into(), found.value as i64))
        }
    }
}
