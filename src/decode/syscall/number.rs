//! Numbers, in each of the table's styles.

use linux_raw_sys::general::{
    AT_FDCWD, CSIGNAL, FUTEX_CLOCK_REALTIME, FUTEX_OP_OPARG_SHIFT, MAP_HUGE_MASK, MAP_HUGE_SHIFT,
    MAP_TYPE,
};

use super::ioctl::numbers::device_number;
use super::memory::Memory;
use super::socket::explained;
use super::{Decoder, file, filter, process, ptrace, signal};
use crate::abi::names::{
    file as file_names, memory, process as process_names, signal as signal_names,
};
use crate::abi::{self, Notation, Part, Style};
use crate::model::{Field, Names, Value, sign_extend};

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
                self.described(Value::Numbered("AT_FDCWD".into(), signed), AT_FDCWD, memory)
            }
            Style::Fd | Style::DirFd if signed < 0 => Value::Int(signed),
            Style::Fd | Style::DirFd => self.described(Value::Int(signed), signed as i32, memory),
            Style::ForeignFd(owner) => self.described_elsewhere(signed as i32, owner),
            Style::Signal if size == 8 && signed < 0 => Value::Uint(bits),
            Style::Signal => signal::number(signed),
            Style::DirFdOr(names) => {
                Value::name_or(bits, names, self.number(bits, size, Style::DirFd, memory))
            }
            Style::FdOr(names) => {
                Value::name_or(bits, names, self.number(bits, size, Style::Fd, memory))
            }
            Style::Device => file::device(bits),
            Style::Enum(names) => Value::constant(bits, names),
            Style::MaybeEnum(names) => Value::name_or(bits, names, Value::Int(signed)),
            Style::NamedOrHex(names) => Value::name_or(bits, names, Value::Hex(bits)),
            Style::Flags(names) => Value::Flags(bits, names),
            Style::BareFlags(names) if names.split(bits, |_| {}) == bits => Value::Hex(bits),
            Style::BareFlags(names) => Value::Flags(bits, names),
            Style::DecimalEnum(names) if names.find(bits).is_none() => {
                explained(self.number(bits, size.max(4), Style::Signed, memory), names.unknown())
            }
            Style::DecimalEnum(names) | Style::NamedOrUnsigned(names) => match names.find(bits) {
                Some(name) if size == 4 => Value::Numbered(name.into(), signed),
                Some(name) if signed < 0 && size == 8 => {
                    let (number, named) = (Value::Uint(bits), Value::Numbered(name.into(), signed));
                    Value::by_style(number.clone(), named, number.commented(name.into()))
                }
                _ => Value::name_or(bits, names, Value::Uint(bits)),
            },
            Style::Noted(style, names) => {
                let noted = self.number(bits, size, Style::AlwaysNoted(style, names), memory);
                Value::by_style(self.number(bits, size, *style, memory), noted.clone(), noted)
            }
            Style::AlwaysNoted(style, names) => {
                let number = self.number(bits, size, *style, memory);
                let note = names.find(bits).map_or_else(|| names.unknown(), String::from);
                let text = match number {
                    Value::Hex(1..) => format!("{bits:#x} /* {note} */"),
                    Value::Int(_) => format!("{signed} /* {note} */"),
                    _ => format!("{bits} /* {note} */"),
                };
                Value::name_or(bits, names, number).written(text)
            }
            Style::Remarked(remark) => Value::Hex(bits).commented(remark.into()),
            Style::Padded(width) if bits == 0 => Value::Hex(0).written("0".repeat(width)),
            Style::Padded(width) => Value::Hex(bits).written(format!("{bits:#0width$x}")),
            Style::OneWord(style) => match self.number(bits, size, *style, memory) {
                plain @ Value::Hex(_) => plain,
                Value::Flags(0, names) if names.find(0).is_none() => Value::Hex(0),
                names => Value::Spelled(bits as i64, Box::new(names)),
            },
            Style::Joined(parts) => {
                let parts = self.parts(bits, parts, memory);
                Value::by_style(Value::Hex(bits), parts.clone(), parts)
            }
            Style::Parts(parts) => self.parts(bits, parts, memory),
            Style::Special(Notation::WideFd) if bits <= i32::MAX as u64 => {
                self.described(Value::Uint(bits), bits as i32, memory)
            }
            Style::Special(Notation::Limit) if bits == all_ones => {
                let name = if size == 8 { "RLIM64_INFINITY" } else { "RLIM_INFINITY" };
                Value::name(name)
            }
            Style::Special(notation) => self.special(bits, signed, notation),
        }
    }

    fn parts(&self, bits: u64, parts: &[Part], memory: Memory<'a>) -> Value {
        let part = |part: &Part| match *part {
            Part::IfSet(mask, _) | Part::Shifted(mask, Style::Hex | Style::Unsigned, _)
                if bits & mask == 0 =>
            {
                None
            }
            Part::Always(mask, style) | Part::IfSet(mask, style) => {
                Some(self.number(bits & mask, 8, style, memory))
            }
            Part::Shifted(mask, style, shift) => {
                let number = self.number((bits & mask) >> mask.trailing_zeros(), 8, style, memory);
                let count = i64::from(mask.trailing_zeros());
                let is_number = shift.starts_with(|first: char| first.is_ascii_digit());
                let count = if is_number {
                    Value::Uint(count as u64)
                } else {
                    Value::Numbered(shift.into(), count)
                };
                Some(Value::Shifted(Box::new((number, count))))
            }
            Part::Negatable(names) => names.0.first().map(|flag| match bits & flag.mask {
                0 => Value::Enumerated(format!("!{}", flag.text).into(), 0),
                set => Value::Flags(set, names),
            }),
        };
        let mut parts: Vec<_> = parts.iter().filter_map(part).collect();
        match parts[..] {
            [Value::Hex(_) | Value::Uint(_) | Value::Enumerated(..) | Value::Unnamed(..)] => {
                parts.remove(0)
            }
            _ => Value::Union(parts),
        }
    }

    /// A result in hexadecimal, and what it means if that says more.
    pub(super) fn hexadecimal_result(
        &self,
        bits: u64,
        label: &'static str,
        style: Style,
    ) -> (Value, Vec<Field>) {
        if let Style::OneWord(Style::Flags(names)) = style
            && bits != 0
            && names.split(bits, |_| {}) == bits
        {
            return (Value::Hex(bits), Vec::new());
        }
        let meaning = match self.number(bits, 8, style, self.after) {
            Value::Hex(0) | Value::Flags(0, _) => None,
            Value::Hex(_) | Value::Address(_) | Value::Unnamed(..) if label.is_empty() => None,
            meaning if label.is_empty() => Some(Field::positional("meaning", meaning)),
            meaning => Some(Field::new(label, meaning)),
        };
        (Value::Hex(bits), meaning.into_iter().collect())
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
            Notation::CallNumber(arch) => ptrace::call_number(bits, arch.into(), self.word()),
            Notation::Microseconds if bits == 0 => Value::Uint(0),
            Notation::Microseconds => explained(
                Value::Uint(bits),
                format!("{}.{:06} s", bits / 1_000_000, bits % 1_000_000),
            ),
            Notation::BpfCode => filter::code(bits, true),
            Notation::Device(notation) => device_number(notation, bits, signed),
            Notation::Errno if signed < 0 => Value::Uint(bits),
            Notation::NegatedErrno if signed > 0 => Value::Int(signed),
            Notation::Errno | Notation::NegatedErrno => errno(signed),
            Notation::KernelVersion => Value::Macro(
                "KERNEL_VERSION",
                [bits >> 16, bits >> 8 & 0xff, bits & 0xff].map(Value::Uint).into(),
            ),
            Notation::MemoryPolicy => {
                const FLAGS: u64 = 0xe000;
                let mode = Value::constant(bits & !FLAGS, &memory::POLICY);
                match (mode, bits & FLAGS) {
                    (mode @ Value::Unnamed(..), 0) => mode,
                    (Value::Unnamed(..), _) => Value::Flags(bits, &memory::POLICY_FLAGS),
                    (mode, 0) => Value::Union(vec![mode]),
                    (mode, flags) => {
                        Value::Union(vec![mode, Value::Flags(flags, &memory::POLICY_FLAGS)])
                    }
                }
            }
            Notation::Scheduler => {
                const RESETS: u64 = 0x4000_0000;
                match Value::constant(bits & !RESETS, &process_names::SCHEDULER) {
                    Value::Unnamed(_, names) if signed < 0 => Value::Unnamed(bits, names),
                    Value::Unnamed(policy, _) if bits & RESETS != 0 => {
                        let flag = Value::Flags(RESETS, &process_names::SCHEDULER_RESET);
                        Value::Union(vec![flag, Value::Hex(policy)])
                    }
                    unnamed @ Value::Unnamed(..) => unnamed,
                    policy => flags_and(bits & RESETS, &process_names::SCHEDULER_RESET, policy),
                }
            }
            Notation::QuotaCommand => {
                let command = Value::constant(bits >> 8, &file_names::QUOTA_COMMAND);
                Value::Macro(
                    "QCMD",
                    vec![command, Value::constant(bits & 0xff, &file_names::QUOTA_TYPE)],
                )
            }
            Notation::SignalHandler => {
                Value::name_or(signed as u64, &signal_names::HANDLER, Value::Address(bits))
            }
            Notation::SignalMask => signal::set(&(bits as u32).to_le_bytes()),
            Notation::Skid => {
                let meanings = [
                    "arbitrary skid",
                    "constant skid",
                    "requested to have 0 skid",
                    "must have 0 skid",
                ];
                Value::Uint(bits).commented(meanings[bits as usize % 4].into())
            }
            Notation::StateComponent => {
                let style = Style::Noted(&Style::Hex, &process_names::STATE_COMPONENT);
                let noted = self.number(bits, 8, style, self.before);
                Value::by_style(Value::Hex(bits), noted.clone(), noted)
            }
            Notation::StateComponents => process::state_components(bits),
            Notation::Ticks => signal::ticks(bits),
            Notation::UserOffset => ptrace::user_offset(bits, self.abi),
            Notation::WideFd => Value::Uint(bits),
            Notation::FutexOperation => futex_operation(bits),
            Notation::FutexWakeOperation => futex_wake_operation(bits),
            Notation::HighWordFirst => Value::Int(bits.rotate_left(32) as i64),
            Notation::Interface => self.interface(bits as u32),
            Notation::IoctlRequest => self.ioctl_request(bits),
            Notation::IoPriority => {
                let class = Value::constant(bits >> 13, &process_names::IO_PRIORITY_CLASS);
                Value::Macro("IOPRIO_PRIO_VALUE", vec![class, Value::Uint(bits & 0x1fff)])
            }
            Notation::Limit if bits > 1024 && bits.is_multiple_of(1024) => {
                Value::Uint(bits).written(format!("{}*1024", bits / 1024))
            }
            Notation::Limit => Value::Uint(bits),
            Notation::MapFlags
                if bits >> MAP_HUGE_SHIFT == 0
                    && memory::MAP_TYPE.find(bits & u64::from(MAP_TYPE)).is_some() =>
            {
                Value::Flags(bits, &memory::MAP)
            }
            Notation::MapFlags => {
                const HUGE: u64 = (MAP_HUGE_MASK as u64) << MAP_HUGE_SHIFT;
                static PARTS: [Part; 3] = [
                    Part::Always(MAP_TYPE as u64, Style::Enum(&memory::MAP_TYPE)),
                    Part::IfSet(!HUGE & !(MAP_TYPE as u64), Style::BareFlags(&memory::MAP_OPTIONS)),
                    Part::Shifted(HUGE, Style::Unsigned, "MAP_HUGE_SHIFT"),
                ];
                self.parts(bits, &PARTS, self.before)
            }
            Notation::Net(notation) => self.net_number(notation, bits),
            Notation::PageOffset => Value::Hex(bits << 12),
            // All ones only asks for the current one.
            Notation::Personality if signed == -1 => Value::Hex(bits),
            Notation::Personality => {
                static PARTS: [Part; 2] = [
                    Part::Always(0xff, Style::Enum(&process_names::PERSONALITY)),
                    Part::IfSet(!0xff, Style::BareFlags(&process_names::PERSONALITY_FLAGS)),
                ];
                match self.parts(bits, &PARTS, self.before) {
                    several @ Value::Union(_) => several,
                    one => Value::Union(vec![one]),
                }
            }
            Notation::Seconds => file::dated(Value::Int(signed), signed, 0, 0),
            Notation::WaitStatus => process::wait_status(bits as u32),
        }
    }
}

/// Only the operations that take a timeout may name its clock.
fn futex_operation(bits: u64) -> Value {
    const PRIVATE_FD: u64 = 0x82;
    const WITH_CLOCK: [u64; 3] = [0, 9, 11];
    let (clock, names) = (u64::from(FUTEX_CLOCK_REALTIME), &process_names::FUTEX_OPERATION);
    if bits == PRIVATE_FD {
        let flag = Value::Enumerated("FUTEX_PRIVATE_FLAG".into(), 0x80);
        return Value::Union(vec![Value::constant(bits - 0x80, names), flag]);
    }
    if bits & clock == 0 || !WITH_CLOCK.contains(&(bits & !clock & !0x80)) {
        return Value::constant(bits, names);
    }
    let flag = Value::Enumerated("FUTEX_CLOCK_REALTIME".into(), clock as i64);
    Value::Union(vec![Value::constant(bits - clock, names), flag])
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
        _ if number == 0 || number.unsigned_abs() > 4095 || !name.starts_with('E') => {
            Value::Int(number)
        }
        ..0 => Value::Numbered(format!("-{name}").into(), number),
        _ => Value::Numbered(name, number),
    }
}

fn futex_wake_operation(bits: u64) -> Value {
    let shifted = |value, count| Value::Shifted(Box::new((value, Value::Uint(count))));
    let named = |number: u64, names: &'static Names, count| {
        let raw = shifted(Value::Hex(number), count).commented(names.unknown());
        match Value::constant(number, names) {
            Value::Unnamed(..) => raw,
            name => Value::by_style(raw, shifted(name.clone(), count), shifted(name, count)),
        }
    };
    let by_shift = bits >> 28 & u64::from(FUTEX_OP_OPARG_SHIFT);
    let first = (by_shift != 0)
        .then(|| shifted(Value::Enumerated("FUTEX_OP_OPARG_SHIFT".into(), by_shift as i64), 28));
    let parts = [
        named(bits >> 28 & 7, &process_names::FUTEX_CHANGE, 28),
        shifted(Value::Hex(bits >> 12 & 0xfff), 12),
        named(bits >> 24 & 0xf, &process_names::FUTEX_COMPARISON, 24),
        Value::Hex(bits & 0xfff),
    ];
    Value::Union(first.into_iter().chain(parts).collect())
}
