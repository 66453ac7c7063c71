//! File metadata.

use super::memory::Raw;
use super::number::flags_and;
use crate::abi::names::file as names;
use crate::model::{Field, LocalTime, Value};

pub fn mode(bits: u64) -> Value {
    let kind = bits & u64::from(libc::S_IFMT);
    if kind != 0 && names::FILE_MODE.find(kind).is_none() {
        return Value::Octal(bits);
    }
    flags_and(bits & 0o177_000, &names::FILE_MODE, Value::Octal(bits & !0o177_000))
}

pub fn device(number: u64) -> Value {
    let parts = [libc::major(number), libc::minor(number)];
    Value::Macro("makedev", parts.map(|part| Value::Hex(part.into())).into())
}

/// Each place is an offset and a size.
pub fn stat(
    raw: Raw<'_>,
    mode_at: (usize, usize),
    device_at: (usize, usize),
    size_at: (usize, usize),
) -> Value {
    let read = |(at, size)| raw.unsigned(at, size);
    let second = match read(mode_at) as u32 & libc::S_IFMT {
        libc::S_IFCHR | libc::S_IFBLK => ("st_rdev", device(read(device_at))),
        _ => ("st_size", Value::Uint(read(size_at))),
    };
    Value::record([("st_mode", mode(read(mode_at))), second]).abridged()
}

/// Dates the times of a whole `struct stat`, each of which may be followed by its nanoseconds.
pub fn with_dates(mut stat: Value) -> Value {
    let Value::Struct(fields, _) = &mut stat else { return stat };
    for index in 0..fields.len() {
        let fraction = match fields.get(index + 1) {
            Some(Field { name, value: Value::Uint(fraction), .. }) if name.ends_with("_nsec") => {
                *fraction
            }
            _ => 0,
        };
        // Times are its only signed fields.
        if let Value::Int(seconds) = fields[index].value {
            fields[index].value = dated(Value::Int(seconds), seconds, fraction, 9);
        }
    }
    stat
}

pub fn statx(raw: Raw<'_>) -> Value {
    let mask = raw.unsigned(0, 4);
    let has = |bits: u32| mask & u64::from(bits) != 0;
    let fields = [
        Some(("stx_mask", Value::Flags(mask, &names::STATX_MASK))),
        Some(("stx_attributes", Value::Flags(raw.unsigned(8, 8), &names::STATX_ATTRIBUTES))),
        has(libc::STATX_TYPE | libc::STATX_MODE).then(|| ("stx_mode", mode(raw.unsigned(28, 2)))),
        has(libc::STATX_SIZE).then(|| ("stx_size", Value::Uint(raw.unsigned(40, 8)))),
    ];
    Value::record(fields.into_iter().flatten()).abridged()
}

pub fn statx_time(raw: Raw<'_>) -> Value {
    let (seconds, fraction) = (raw.signed(0, 8), raw.unsigned(8, 4));
    let value =
        Value::record([("tv_sec", Value::Int(seconds)), ("tv_nsec", Value::Uint(fraction))]);
    dated(value, seconds, fraction, 9)
}

/// The five counts are `count_size` wide, and the other fields a word.
pub fn statfs(raw: Raw<'_>, word: usize, count_size: usize) -> Value {
    const VALID: u64 = 0x20;
    let count = |index: usize| Value::Uint(raw.unsigned(2 * word + index * count_size, count_size));
    let id_at = 2 * word + 5 * count_size;
    let after_id = |index: usize| raw.unsigned(id_at + 8 + index * word, word);
    let id = Value::list([id_at, id_at + 4].map(|at| Value::Hex(raw.unsigned(at, 4))));
    let magic = raw.unsigned(0, word);
    let fields = [
        ("f_type", Value::name_or(magic, &names::FILESYSTEMS, Value::Hex(magic))),
        ("f_bsize", Value::Uint(raw.unsigned(word, word))),
        ("f_blocks", count(0)),
        ("f_bfree", count(1)),
        ("f_bavail", count(2)),
        ("f_files", count(3)),
        ("f_ffree", count(4)),
        ("f_fsid", Value::record([("val", id)])),
        ("f_namelen", Value::Uint(after_id(0))),
        ("f_frsize", Value::Uint(after_id(1))),
    ];
    let flags = (after_id(2) & VALID != 0)
        .then(|| ("f_flags", Value::Flags(after_id(2), &names::STATFS_FLAGS)));
    Value::record(fields.into_iter().chain(flags))
}

/// A time to give a file, with a fraction of so many digits.
pub fn time(raw: Raw<'_>, word: usize, fraction_name: &'static str, digits: usize) -> Value {
    let (seconds, fraction) = (raw.signed(0, word), raw.unsigned(word, word));
    let value =
        Value::record([("tv_sec", Value::Int(seconds)), (fraction_name, Value::Uint(fraction))]);
    match names::FILE_TIME.find(fraction) {
        Some(name) if digits == 9 => {
            let named = Value::Enumerated(name.into(), fraction as i64);
            Value::by_style(value.clone(), named, value.commented(name.into()))
        }
        _ => dated(value, seconds, fraction, digits),
    }
}

/// Adds the date that a time since the epoch stands for.
pub fn dated(value: Value, seconds: i64, fraction: u64, digits: usize) -> Value {
    match date(seconds, fraction, digits) {
        Some(date) => value.commented(date),
        None => value,
    }
}

pub fn date(seconds: i64, fraction: u64, digits: usize) -> Option<String> {
    if (seconds, fraction) == (0, 0) || fraction >= 10_u64.pow(digits as u32) {
        return None;
    }
    let fraction = if fraction == 0 { String::new() } else { format!(".{fraction:0digits$}") };
    let time = LocalTime::at(seconds)?;
    Some(format!("{}T{}{fraction}{}", time.date(), time.time_of_day(), time.zone()))
}
