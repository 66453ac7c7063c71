//! Numbers, in each of the table's styles.

use linux_raw_sys::general::{
    AT_FDCWD, CSIGNAL, FUTEX_CLOCK_REALTIME, FUTEX_OP_OPARG_SHIFT, FUTEX_PRIVATE_FLAG,
    MAP_HUGE_MASK, MAP_HUGE_SHIFT,
};

use super::memory::Memory;
use super::{Decoder, file, process, signal, socket};
use crate::abi::names::{memory, process as process_names};
use crate::abi::{self, Notation, Style};
use crate::model::{Names, Value, sign_extend};

impl<'a> Decoder<'a> {
    /// The low `size` bytes of `bits`. Descriptors are described as `memory` has them.
    pub(super) fn number(&self, bits: u64, size: usize, style: Style, memory: Memory<'a>) -> Value {
        let all_ones = u64::MAX >> (64 - 8 * size);
        let (bits, signed) = (bits & all_ones, sign_extend(bits, size));
        match style {
            Style::Signed => Value::Int(signed),
            Style::Id if bits == all_ones => Value::Int(-1),
            Style::Unsigned | Style::Id => Value::Uint(bits),
            Style::Hex => Value::Hex(bits),
            Style::Address => Value::Address(bits),
            Style::Mode => Value::Octal(bits),
            Style::FileMode => file::mode(bits),
            Style::DirFd if signed == i64::from(AT_FDCWD) => {
                self.described(Value::name("AT_FDCWD"), AT_FDCWD, memory)
            }
            Style::Fd | Style::DirFd if signed < 0 => Value::Int(signed),
            Style::Fd | Style::DirFd => self.described(Value::Int(signed), signed as i32, memory),
            Style::Signal => signal::number(signed),
            Style::Device => file::device(bits),
            Style::Enum(names) => Value::constant(bits, names),
            Style::MaybeEnum(names) => Value::name_or(bits, names, Value::Int(signed)),
            Style::NamedOrHex(names) => Value::name_or(bits, names, Value::Hex(bits)),
            Style::Flags(names) => Value::Flags(bits, names),
            Style::FlagsAndMode(names) => {
                flags_and(bits & !0o777, names, Value::Octal(bits & 0o777))
            }
            Style::Command => self.command().map_or(Value::Hex(bits), Value::name),
            Style::Special(Notation::Limit) if bits == all_ones => {
                Value::name(if size == 8 { "RLIM64_INFINITY" } else { "RLIM_INFINITY" })
            }
            Style::Special(notation) => self.special(bits, signed, notation),
        }
    }

    pub(super) fn command(&self) -> Option<&'static str> {
        self.signature?.command
    }

    fn special(&self, bits: u64, signed: i64, notation: Notation) -> Value {
        match notation {
            Notation::CloneFlags => match bits & u64::from(CSIGNAL) {
                0 => Value::Flags(bits, &process_names::CLONE),
                on_exit => {
                    flags_and(bits - on_exit, &process_names::CLONE, signal::number(on_exit as i64))
                }
            },
            Notation::Errno => errno(signed),
            Notation::FutexOperation => self.futex_operation(bits),
            Notation::FutexWakeOperation => futex_wake_operation(bits),
            Notation::HighWordFirst => Value::Int(bits.rotate_left(32) as i64),
            Notation::Interface => socket::interface(bits as u32),
            Notation::IoctlRequest => self.ioctl_request(bits),
            Notation::IoPriority => {
                let class = Value::constant(bits >> 13, &process_names::IO_PRIORITY_CLASS);
                Value::Macro("IOPRIO_PRIO_VALUE", vec![class, Value::Uint(bits & 0x1fff)])
            }
            Notation::Limit if bits > 1024 && bits.is_multiple_of(1024) => {
                Value::Uint(bits).written(format!("{}*1024", bits / 1024))
            }
            Notation::Limit => Value::Uint(bits),
            Notation::MapFlags => match bits >> MAP_HUGE_SHIFT & u64::from(MAP_HUGE_MASK) {
                0 => Value::Flags(bits, &memory::MAP),
                order => {
                    let size = Value::Name(format!("{order}<<MAP_HUGE_SHIFT").into());
                    flags_and(bits - (order << MAP_HUGE_SHIFT), &memory::MAP, size)
                }
            },
            Notation::Net(notation) => self.net_number(notation, bits),
            Notation::PageOffset => Value::Hex(bits << 12),
            // All ones only asks for the current one.
            Notation::Personality if signed == -1 => Value::Hex(bits),
            Notation::Personality => Value::Flags(bits, &process_names::PERSONALITY),
            Notation::Seconds => file::dated(Value::Int(signed), signed, 0, 0),
            Notation::WaitStatus => process::wait_status(bits as u32),
        }
    }

    fn futex_operation(&self, bits: u64) -> Value {
        let Some(command) = self.command() else { return Value::Hex(bits) };
        let private = bits & u64::from(FUTEX_PRIVATE_FLAG) != 0;
        let name = if private {
            Value::Name(format!("{command}_PRIVATE").into())
        } else {
            Value::name(command)
        };
        if bits & u64::from(FUTEX_CLOCK_REALTIME) == 0 {
            return name;
        }
        Value::Union(vec![name, Value::name("FUTEX_CLOCK_REALTIME")])
    }
}

/// Flags, if there are any, and then a value that shares their word.
pub fn flags_and(bits: u64, names: &'static Names, last: Value) -> Value {
    Value::Union(
        (bits != 0).then_some(Value::Flags(bits, names)).into_iter().chain([last]).collect(),
    )
}

/// An error number of either sign.
pub fn errno(number: i64) -> Value {
    let name = abi::errno::describe(number.unsigned_abs() as u32).name;
    match number {
        _ if number == 0 || !name.starts_with('E') => Value::Int(number),
        ..0 => Value::Name(format!("-{name}").into()),
        _ => Value::Name(name),
    }
}

fn futex_wake_operation(bits: u64) -> Value {
    let shifted = |value: u64, names: &Names, shift: u32| {
        let part = names.find(value).map_or_else(|| format!("{value:#x}"), String::from);
        Value::Name(format!("{part}<<{shift}").into())
    };
    let by_shift = bits >> 28 & u64::from(FUTEX_OP_OPARG_SHIFT) != 0;
    let operand = bits >> 12 & 0xfff;
    let operand = if operand == 0 { "0<<12".into() } else { format!("{operand:#x}<<12") };
    let parts = [
        shifted(bits >> 28 & 7, &process_names::FUTEX_CHANGE, 28),
        Value::Name(operand.into()),
        shifted(bits >> 24 & 0xf, &process_names::FUTEX_COMPARISON, 24),
        Value::Hex(bits & 0xfff),
    ];
    let first = by_shift.then(|| Value::name("FUTEX_OP_OPARG_SHIFT<<28"));
    Value::Union(first.into_iter().chain(parts).collect())
}
