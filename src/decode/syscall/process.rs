//! Wait statuses, capabilities and the arguments of clone3.

use linux_raw_sys::general::{CLONE_PARENT_SETTID, CLONE_PIDFD};

use super::Decoder;
use super::memory::{Raw, unreadable};
use super::socket::explained;
use crate::abi::names::process as names;
use crate::abi::short::{FD, INT};
use crate::abi::{self, Count, Direction, Type, layouts};
use crate::model::{Field, Value};

pub fn wait_status(status: u32) -> Value {
    let low = status as i32 & 0xffff;
    let name = |number: i32| abi::signal::name_or_number(number as u32);
    if low & 0x7f == 0x7f && !libc::WIFSTOPPED(low) && !libc::WIFCONTINUED(low)
        || (low == 0xffff && status >> 16 != 0)
    {
        return Value::Hex(status.into());
    }
    let (value, test) = if libc::WIFEXITED(low) {
        let code = libc::WEXITSTATUS(low);
        (
            Value::record([("exited", Value::Int(code.into()))]),
            format!("WIFEXITED(s) && WEXITSTATUS(s) == {code}"),
        )
    } else if libc::WIFCONTINUED(low) {
        (Value::name("continued"), "WIFCONTINUED(s)".into())
    } else if libc::WIFSTOPPED(low) {
        // A tracer can ask for the top bit to mark system-call stops.
        let mark = if low & 0x8000 == 0 { "" } else { " | 0x80" };
        let signal = format!("{}{mark}", name(libc::WSTOPSIG(low) & 0x7f));
        let test = format!("WIFSTOPPED(s) && WSTOPSIG(s) == {signal}");
        (Value::record([("stopped", Value::Name(signal.into()))]), test)
    } else {
        let signal = name(libc::WTERMSIG(low));
        let core = if libc::WCOREDUMP(low) { " && WCOREDUMP(s)" } else { "" };
        let test = format!("WIFSIGNALED(s) && WTERMSIG(s) == {signal}{core}");
        let dumped = Value::Uint(libc::WCOREDUMP(low).into());
        (Value::record([("killed", Value::Name(signal)), ("core_dumped", dumped)]), test)
    };
    let event = u64::from(status >> 16);
    let (name, number) = (names::PTRACE_EVENT.find(event), format!("{event:#x}"));
    let noted = format!("{number} /* {} */", name.unwrap_or("PTRACE_EVENT_???"));
    let events = [number.as_str(), name.unwrap_or(&noted), &noted];
    let unused = if libc::WIFEXITED(low) {
        low & 0x80
    } else if libc::WIFSIGNALED(low) {
        low & 0xff00
    } else {
        0
    };
    let unused = if unused == 0 { String::new() } else { format!("|{unused:#x}") };
    Value::ByStyle(Box::new(events.map(|name| {
        let event = if event == 0 { String::new() } else { format!("|{name}<<16") };
        value.clone().written(format!("{{{test}}}{event}{unused}"))
    })))
}

/// The parts of x86's extended state.
pub fn state_components(bits: u64) -> Value {
    let mut parts = Vec::new();
    let unnamed = names::STATE_COMPONENTS.split(bits, |name| parts.push(name.to_owned()));
    if bits == 0 {
        return Value::Hex(0);
    } else if parts.is_empty() {
        return explained(Value::Hex(bits), names::STATE_COMPONENTS.unknown());
    }
    parts.extend((unnamed != 0).then(|| format!("{unnamed:#x}")));
    explained(Value::Hex(bits), parts.join("|"))
}

/// The three sets, whose upper halves follow all the lower ones.
pub fn capabilities(raw: Raw<'_>) -> Value {
    let set = |at: usize| {
        let bits = raw.unsigned(at, 4) | raw.unsigned(at + 12, 4) << 32;
        let named = (0..64)
            .filter(|bit| bits >> bit & 1 == 1)
            .filter_map(|bit| names::CAPABILITY.find(bit));
        let mut members: Vec<_> =
            named.map(|name| Value::name(name).written(format!("1<<{name}"))).collect();
        let known = names::CAPABILITY.0.len();
        let unnamed = bits >> known << known >> 32;
        members.extend((unnamed != 0).then(|| {
            if bits >> 32 == unnamed {
                explained(Value::Hex(unnamed), "CAP_???".into())
            } else {
                Value::Hex(unnamed)
            }
        }));
        Value::Union(members)
    };
    Value::record([("effective", set(0)), ("permitted", set(4)), ("inheritable", set(8))])
}

impl Decoder<'_> {
    pub(super) fn clone_arguments(&self, address: u64, size: Count) -> Value {
        let Some(given) = self.extensible(&layouts::CLONE_ARGS, address, size, self.before) else {
            return unreadable(address);
        };
        let word = |index: usize| Raw(self.before.up_to(address, 32)).unsigned(index * 8, 8);
        let stored = |name, index, flag: u32, kind| {
            let is_stored = word(0) & u64::from(flag) != 0;
            is_stored.then(|| {
                Field::new(name, self.follow(&Type::Pointer(Direction::Out, kind), word(index)))
            })
        };
        let outputs = [
            stored("pidfd", 1, CLONE_PIDFD, &FD),
            stored("parent_tid", 3, CLONE_PARENT_SETTID, &INT),
            self.unknown_bytes(
                address,
                layouts::CLONE_ARGS.size(self.abi),
                self.count(size).unwrap_or(0),
                self.after,
            ),
        ];
        let outputs: Vec<_> = outputs.into_iter().flatten().collect();
        if outputs.is_empty() || self.success().is_none() {
            return given;
        }
        given.changed_to(Value::Struct(outputs, false))
    }

    /// The entry that `set_thread_area` took, which it stores in its argument.
    pub(super) fn thread_area_entry(&self) -> Vec<Field> {
        let entry = |entry: u32| Value::Uint(entry.into()).written(format!("entry_number={entry}"));
        let stored = self.after.int(self.registers[0]).map(entry);
        stored.map(|entry| Field::positional("entry_number", entry)).into_iter().collect()
    }
}
