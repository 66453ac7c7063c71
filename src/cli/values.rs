//! Parsers for option values.

use clap::ValueEnum;
use nix::unistd::{Uid, User};
use wildmatch::WildMatch;

use crate::answers::report::Trees;
use crate::error::{completion, suggestion};
use crate::os::procfs;
use crate::spec::parse_size;

const LARGEST_RING: u64 = 1 << 30;

/// Some ids, as one option gave them. `pidof` separates them with spaces, `pgrep` with newlines.
#[derive(Clone)]
pub struct Ids(pub Vec<u32>);

pub fn ids(text: &str) -> Result<Ids, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let id = |word: &str| word.parse().ok().filter(|id| (1..=i32::MAX as u32).contains(id));
    let ids: Option<Vec<_>> = words.map(id).collect();
    ids.filter(|ids| !ids.is_empty())
        .map(Ids)
        .ok_or_else(|| "it must be one id or more, such as 1234,1240".into())
}

/// Ids, or the names of running processes.
pub fn processes(text: &str) -> Result<Ids, String> {
    let is_a_name =
        |word: &str| !word.chars().all(|it| it.is_ascii_digit() || it.is_whitespace() || it == '-');
    if !text.split(',').any(is_a_name) {
        return ids(text);
    }
    let mut all = Vec::new();
    for word in text.split(',').map(str::trim).filter(|word| !word.is_empty()) {
        all.extend(if is_a_name(word) { processes_named(word)? } else { ids(word)?.0 });
    }
    Ok(Ids(all))
}

fn processes_named(name: &str) -> Result<Vec<u32>, String> {
    let running = procfs::process_names();
    let found: std::collections::BTreeSet<_> =
        running.iter().filter(|(_, known)| known == name).map(|(pid, _)| pid.0).collect();
    if !found.is_empty() {
        return Ok(found.into_iter().collect());
    }
    if name.ends_with(".pid") {
        return Err(format!(
            "no process has that name; for the id in a file, use -p $(cat {name})"
        ));
    }
    let names: Vec<_> = running.iter().map(|(_, known)| known.escape_debug().to_string()).collect();
    Err(format!("no process has that name{}", completion(name, &names)))
}

/// Two times in seconds, as `script` shows them. Either may be left out.
pub fn period(text: &str) -> Result<std::ops::RangeInclusive<u64>, String> {
    let nanos = |time: &str, absent: u64| {
        let (seconds, fraction) = time.trim().split_once('.').unwrap_or((time.trim(), ""));
        if time.trim().is_empty() {
            return Some(absent);
        }
        let fraction: u64 =
            format!("{fraction:0<9}").parse().ok().filter(|_| fraction.len() <= 9)?;
        seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(fraction)
    };
    let period =
        text.split_once(',').and_then(|(from, to)| Some(nanos(from, 0)?..=nanos(to, u64::MAX)?));
    let period = period.filter(|period| !period.is_empty());
    period.ok_or_else(|| {
        "it must be two times in seconds, the earlier one first, such as 812.5,813".into()
    })
}

pub fn all_ids(lists: &[Ids]) -> Vec<u32> {
    lists.iter().flat_map(|ids| ids.0.clone()).collect()
}

#[derive(Clone)]
pub struct Cpus(pub Vec<u32>);

pub fn cpus(text: &str) -> Result<Cpus, String> {
    procfs::parse_cpus(text).map(Cpus)
}

pub fn user(text: &str) -> Result<User, String> {
    let text = text.trim();
    let by_number = || User::from_uid(Uid::from_raw(text.parse().ok()?)).ok()?;
    User::from_name(text)
        .ok()
        .flatten()
        .or_else(by_number)
        .ok_or_else(|| "there is no such user".into())
}

/// A number needs no entry in the user database.
pub fn uid(text: &str) -> Result<u32, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&uid| uid != u32::MAX)
        .map_or_else(|| user(text).map(|user| user.uid.as_raw()), Ok)
}

/// Pages, or a size with a unit; in bytes, rounded up to a power of two.
pub fn ring_size(text: &str) -> Result<usize, String> {
    let page =
        nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096)
            as u64;
    let is_pages = text.trim().bytes().all(|byte| byte.is_ascii_digit());
    match parse_size(text)?.saturating_mul(if is_pages { page } else { 1 }) {
        size @ 1..=LARGEST_RING => Ok(size.max(page).next_power_of_two() as usize),
        _ => Err("a ring must have from one page to 1G".into()),
    }
}

/// Milliseconds, or a time with a unit; in nanoseconds.
pub fn duration(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let units = [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("", 1e6)];
    let nanos = units.iter().find_map(|(unit, scale)| {
        Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * scale)
    });
    let nanos = nanos.filter(|nanos| (0.0..1e18).contains(nanos));
    nanos
        .map(|nanos| nanos as u64)
        .ok_or_else(|| "it must be milliseconds such as 0.5, or a time such as 20us or 2s".into())
}

/// A number with s, m, h, d or w.
pub fn age(text: &str) -> Result<std::time::Duration, String> {
    let text = text.trim().to_lowercase();
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86400), ('w', 7 * 86400)];
    let seconds = units.iter().find_map(|(unit, scale)| {
        text.strip_suffix(*unit)?.trim().parse::<u64>().ok()?.checked_mul(*scale)
    });
    seconds
        .map(std::time::Duration::from_secs)
        .ok_or_else(|| "it must be an age such as 12h, 30d or 2w".into())
}

pub fn clock(text: &str) -> Result<libc::clockid_t, String> {
    let clocks = [
        ("monotonic", libc::CLOCK_MONOTONIC),
        ("mono", libc::CLOCK_MONOTONIC),
        ("monotonic_raw", libc::CLOCK_MONOTONIC_RAW),
        ("raw", libc::CLOCK_MONOTONIC_RAW),
        ("boottime", libc::CLOCK_BOOTTIME),
        ("boot", libc::CLOCK_BOOTTIME),
        ("realtime", libc::CLOCK_REALTIME),
        ("real", libc::CLOCK_REALTIME),
        ("tai", libc::CLOCK_TAI),
    ];
    let text = text.trim().to_lowercase().replace('-', "_");
    let name = text.trim_start_matches("clock_");
    let found = clocks.iter().find(|(known, id)| *known == name || id.to_string() == name);
    let near = || suggestion(name, clocks.map(|(name, _)| name));
    found.map(|(_, id)| *id).ok_or_else(|| {
        format!("it must be monotonic, monotonic_raw, boottime, realtime or tai{}", near())
    })
}

pub fn column(text: &str) -> Result<crate::output::Column, String> {
    named(text, "fields")
}

/// One of the values of `T`, which the user knows as `what`.
pub fn named<T: ValueEnum>(text: &str, what: &str) -> Result<T, String> {
    let name = |value: &T| Some(value.to_possible_value()?.get_name().to_owned());
    T::from_str(text.trim(), true).map_err(|_| {
        let names: Vec<_> = T::value_variants().iter().filter_map(name).collect();
        format!("the {what} are {}{}", names.join(", "), suggestion(text.trim(), &names))
    })
}

pub fn glob(text: &str) -> Result<WildMatch, String> {
    Ok(WildMatch::new_case_insensitive(text.trim()))
}

pub fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number
        .filter(|number| (0.0..=100.0).contains(number))
        .ok_or_else(|| "it must be a percentage from 0 to 100".into())
}

/// Under a name, since clap gives a nested option a meaning of its own.
pub type OptionalTrees = Option<Trees>;

/// perf's words for the type of a tree are accepted, in any order.
pub fn trees(text: &str) -> Result<OptionalTrees, String> {
    let mut trees = Trees { callers_first: true, least_percent: 0.5 };
    for word in text.to_lowercase().split(',').map(str::trim) {
        match word {
            "none" => return Ok(None),
            "caller" | "callee" => trees.callers_first = word == "caller",
            "graph" | "function" | "percent" => {}
            _ => {
                trees.least_percent = percent(word)
                    .map_err(|_| "it must be caller or callee, a percentage, or both")?
            }
        }
    }
    Ok(Some(trees))
}
