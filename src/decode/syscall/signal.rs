//! Signal sets, actions and the information that comes with a signal.

use libc::{SIGBUS, SIGCHLD, SIGFPE, SIGILL, SIGIO, SIGSEGV, SIGSYS, SIGTRAP};
use linux_raw_sys::general::SA_RESTORER;

use super::Decoder;
use super::memory::Raw;
use super::number::errno;
use super::socket::explained;
use crate::abi::names::signal as names;
use crate::abi::{self};
use crate::model::{Abi, Field, Names, SlotKind, Value, little_endian};

pub fn number(number: i64) -> Value {
    let name = u32::try_from(number).ok().and_then(abi::signal::name);
    name.map_or(Value::Int(number), |name| Value::Numbered(name, number))
}

/// A set that is more than two thirds full is shown by what it lacks.
pub fn set(bytes: &[u8]) -> Value {
    let size = bytes.len() as u32 * 8;
    let bits = little_endian(bytes);
    let inverted = bits.count_ones() >= size * 2 / 3;
    let member = |bit: u32| {
        let name = abi::signal::name_or_number(bit + 1);
        let short = name.trim_start_matches("SIG").to_owned();
        Value::Name(name).written(short)
    };
    let members = (0..size).filter(|bit| (bits >> bit & 1 == 1) != inverted).map(member).collect();
    Value::Set { members, inverted }
}

/// A handler of `word` bytes, with its flags and its restorer at these offsets.
pub fn action(
    raw: Raw<'_>,
    word: usize,
    [flags_at, restorer_at]: [usize; 2],
    mask: &[u8],
) -> Value {
    let (handler, flags) = (Value::Address(raw.unsigned(0, word)), raw.unsigned(flags_at, word));
    let fields = [
        ("sa_handler", Value::name_or(raw.signed(0, word) as u64, &names::HANDLER, handler)),
        ("sa_mask", set(mask)),
        ("sa_flags", Value::Flags(flags, &names::ACTION)),
    ];
    let restorer = (flags & u64::from(SA_RESTORER) != 0)
        .then(|| ("sa_restorer", Value::Address(raw.unsigned(restorer_at, word))));
    Value::record(fields.into_iter().chain(restorer))
}

impl Decoder<'_> {
    pub(super) fn signal_event(&self, raw: Raw<'_>) -> Value {
        let word = self.word();
        let (value, notify) = (raw.unsigned(0, word), raw.unsigned(word + 4, 4));
        let payload =
            || Value::record([("sival_int", raw.int(0)), ("sival_ptr", Value::Address(value))]);
        let runs = notify == libc::SIGEV_THREAD as u64;
        let sends = runs || matches!(notify as i32, libc::SIGEV_SIGNAL | libc::SIGEV_THREAD_ID);
        let pointer = |name, at| runs.then(|| (name, Value::Address(raw.unsigned(at, word))));
        let fields = [
            (value != 0).then(|| ("sigev_value", payload())),
            Some(("sigev_signo", if sends { number(raw.signed(word, 4)) } else { raw.uint(word) })),
            Some(("sigev_notify", Value::constant(notify, &names::NOTIFICATION))),
            (notify == libc::SIGEV_THREAD_ID as u64)
                .then(|| ("sigev_notify_thread_id", raw.int(word + 8))),
            pointer("sigev_notify_function", word + 8),
            pointer("sigev_notify_attributes", 2 * word + 8),
        ];
        Value::record(fields.into_iter().flatten())
    }

    pub(super) fn signal_frame(&self) -> Value {
        match self.before.copied.of_kind(SlotKind::SignalMask).next() {
            Some((_, mask)) => Value::record([("mask", set(mask))]),
            None => Value::record([]).abridged(),
        }
    }
}

/// The fields of a `siginfo_t` that its signal and cause give a meaning to.
pub fn signal_fields(bytes: &[u8], abi: Abi) -> Vec<Field> {
    let raw = Raw(bytes);
    let (signal, error, code) =
        (raw.signed(0, 4) as i32, raw.signed(4, 4), raw.signed(8, 4) as i32);
    if signal == 0 {
        return Vec::new();
    }
    let bits = u64::from(code as u32);
    let own = causes(signal)
        .map_or(Value::Hex(bits), |names| Value::name_or(bits, names, Value::Hex(bits)));
    let mut fields = vec![
        ("si_signo", number(signal.into())),
        ("si_code", Value::name_or(bits, &names::SENDER, own)),
    ];
    fields.extend(
        (error != 0).then(|| ("si_errno", if error < 0 { raw.uint(4) } else { errno(error) })),
    );
    let word = abi.word_size();
    fields.extend(details(signal, code, Raw(raw.from(12_usize.next_multiple_of(word))), word));
    fields.into_iter().map(|(name, value)| Field::new(name, value)).collect()
}

fn causes(signal: i32) -> Option<&'static Names> {
    Some(match signal {
        SIGCHLD => &names::CHILD_CAUSE,
        SIGILL => &names::ILL_CAUSE,
        SIGFPE => &names::FPE_CAUSE,
        SIGSEGV => &names::SEGV_CAUSE,
        SIGBUS => &names::BUS_CAUSE,
        SIGTRAP => &names::TRAP_CAUSE,
        SIGIO => &names::POLL_CAUSE,
        SIGSYS => &names::SYS_CAUSE,
        _ => return None,
    })
}

/// `raw` is the union at the end of the structure.
fn details(signal: i32, code: i32, raw: Raw<'_>, word: usize) -> Vec<(&'static str, Value)> {
    let sender = || {
        vec![
            ("si_pid", raw.int(0)),
            ("si_uid", if raw.signed(4, 4) == -1 { raw.int(4) } else { raw.uint(4) }),
        ]
    };
    let payload =
        || vec![("si_int", raw.int(8)), ("si_ptr", Value::Address(raw.unsigned(8, word)))];
    let has_payload = raw.unsigned(8, word) != 0;
    let address = Value::Address(raw.unsigned(0, word));
    match (code, signal) {
        (libc::SI_USER | libc::SI_TKILL, _) => sender(),
        (libc::SI_TIMER, _) => [
            vec![("si_timerid", Value::Hex(raw.unsigned(0, 4))), ("si_overrun", raw.int(4))],
            payload(),
        ]
        .concat(),
        (libc::SI_SIGIO, _) => {
            vec![("si_band", Value::Int(raw.signed(0, word))), ("si_fd", raw.int(word))]
        }
        (..0, _) if has_payload => [sender(), payload()].concat(),
        (..0, _) => sender(),
        (_, SIGCHLD) => {
            let status =
                if code == libc::CLD_EXITED { raw.int(8) } else { number(raw.signed(8, 4)) };
            let times_at = 12_usize.next_multiple_of(word);
            let time = |index: usize| ticks(raw.unsigned(times_at + index * word, word));
            [sender(), vec![("si_status", status), ("si_utime", time(0)), ("si_stime", time(1))]]
                .concat()
        }
        (_, SIGILL | SIGFPE | SIGSEGV | SIGBUS | SIGTRAP) => vec![("si_addr", address)],
        (7.., SIGIO) => Vec::new(),
        (_, SIGIO) => {
            vec![("si_band", Value::Int(raw.signed(0, word))), ("si_fd", raw.int(word))]
        }
        (_, SIGSYS) => {
            let (call, arch) = (raw.unsigned(word, 4), raw.unsigned(word + 4, 4));
            vec![
                ("si_call_addr", address),
                ("si_syscall", super::ptrace::call_number(call, arch, word)),
                ("si_arch", Value::constant(arch, &abi::names::process::AUDIT_ARCH)),
            ]
        }
        _ => {
            let sender = if raw.unsigned(0, 8) == 0 { Vec::new() } else { sender() };
            [sender, if has_payload { payload() } else { Vec::new() }].concat()
        }
    }
}

/// CPU time, which the kernel reports in hundredths of a second.
pub fn ticks(count: u64) -> Value {
    match count {
        0 => Value::Uint(0),
        _ => explained(Value::Uint(count), format!("{}.{:02} s", count / 100, count % 100)),
    }
}
