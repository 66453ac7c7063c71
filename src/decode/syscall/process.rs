//! Wait statuses, capabilities and the arguments of clone3.

use linux_raw_sys::general::{
    CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_INTO_CGROUP, CLONE_PARENT_SETTID, CLONE_PIDFD,
    CLONE_SETTLS,
};

use super::memory::{Raw, unreadable};
use super::{Decoder, signal};
use crate::abi::names::process as names;
use crate::abi::{self, Count};
use crate::model::Value;

pub fn wait_status(status: u32) -> Value {
    let low = status as i32 & 0xffff;
    let name = |number: i32| abi::signal::name_or_number(number as u32);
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
    match names::PTRACE_EVENT.find(event) {
        _ if event == 0 => value.written(format!("{{{test}}}")),
        Some(name) => value.written(format!("{{{test}}}|{name}<<16")),
        None => value.written(format!("{{{test}}}|{:#x}", event << 16)),
    }
}

/// The three sets, whose upper halves follow all the lower ones.
pub fn capabilities(raw: Raw<'_>) -> Value {
    let set = |at: usize| {
        let bits = raw.unsigned(at, 4) | raw.unsigned(at + 12, 4) << 32;
        let member = |bit: u64| match names::CAPABILITY.find(bit) {
            Some(name) => Value::name(name).written(format!("1<<{name}")),
            None => Value::Hex(1 << bit),
        };
        Value::Union((0..64).filter(|bit| bits >> bit & 1 == 1).map(member).collect())
    };
    Value::record([("effective", set(0)), ("permitted", set(4)), ("inheritable", set(8))])
}

impl Decoder<'_> {
    pub(super) fn clone_arguments(&self, address: u64, size: Count) -> Value {
        const FIRST_VERSION: usize = 64;
        let raw = Raw(self.before.up_to(address, self.count(size).unwrap_or(0)));
        if raw.0.len() < FIRST_VERSION {
            return unreadable(address);
        }
        let word = |index: usize| raw.unsigned(index * 8, 8);
        let has = |flags: u32| word(0) & u64::from(flags) != 0;
        let pointer = |name, index, shown: bool| shown.then(|| (name, Value::Address(word(index))));
        let fields = [
            Some(("flags", Value::Flags(word(0), &names::CLONE))),
            pointer("pidfd", 1, has(CLONE_PIDFD)),
            pointer("child_tid", 2, has(CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID)),
            pointer("parent_tid", 3, has(CLONE_PARENT_SETTID)),
            Some(("exit_signal", signal::number(word(4) as i64))),
            pointer("stack", 5, true),
            Some(("stack_size", Value::Hex(word(6)))),
            pointer("tls", 7, has(CLONE_SETTLS)),
            pointer("set_tid", 8, word(8) != 0),
            (word(9) != 0).then(|| ("set_tid_size", Value::Uint(word(9)))),
            (word(0) & CLONE_INTO_CGROUP != 0).then(|| ("cgroup", Value::Uint(word(10)))),
        ];
        let given = Value::record(fields.into_iter().flatten());
        let stored = |name, index, flag| {
            let number = self.after.int(word(index)).filter(|_| has(flag))?;
            Some((name, Value::Int(i64::from(number as i32)).pointed()))
        };
        match [stored("pidfd", 1, CLONE_PIDFD), stored("parent_tid", 3, CLONE_PARENT_SETTID)] {
            [None, None] => given,
            outputs => given.changed_to(Value::record(outputs.into_iter().flatten())),
        }
    }
}
