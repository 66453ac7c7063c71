//! strace mode: the command line as strace 7.2 reads it.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use nix::unistd::{Gid, Uid, User};

use super::getopt::Takes::{Nothing, OptionalValue, Value};
use super::getopt::{Found, Long, Options};
use super::values;
use crate::cli::trace::{Colour, TraceArgs, USUAL_STRING_LIMIT};
use crate::config::Config;
use crate::error::{note, program_name};
use crate::model::Statuses;
use crate::output::{ConstantStyle, Format, HexMode};
use crate::spec;

const SHORT: &str = "a:Ab:cCdDe:E:fFhiI:knNo:O:p:P:qrs:S:tTu:U:vVwxX:yYzZ";

/// A key that starts with `=` is that of a qualifier of `-e`.
#[rustfmt::skip]
const LONG: &[Long] = &[
    ("abbrev", Value, "=abbrev"), ("absolute-timestamps", OptionalValue, "timestamps"),
    ("always-show-pid", Nothing, "always-show-pid"), ("arg-names", Nothing, "N"),
    ("argv0", Value, "argv0"), ("attach", Value, "p"), ("color", Value, "color"),
    ("columns", Value, "a"), ("const-print-style", Value, "X"),
    ("daemonize", OptionalValue, "daemonize"), ("daemonised", OptionalValue, "daemonize"),
    ("daemonized", OptionalValue, "daemonize"), ("debug", Nothing, "d"),
    ("decode-fds", OptionalValue, "=decode-fds"), ("decode-pids", Value, "=decode-pids"),
    ("detach-on", Value, "b"), ("env", Value, "E"), ("failed-only", Nothing, "Z"),
    ("failing-only", Nothing, "Z"), ("fault", Value, "=fault"),
    ("follow-forks", Nothing, "follow-forks"), ("help", Nothing, "h"), ("inject", Value, "=inject"),
    ("instruction-pointer", Nothing, "i"), ("interruptible", Value, "I"),
    ("kill-on-exit", Nothing, "kill-on-exit"), ("kvm", Value, "=kvm"),
    ("namespace", Value, "=namespace"), ("no-abbrev", Nothing, "v"), ("output", Value, "o"),
    ("output-append-mode", Nothing, "A"), ("output-separately", Nothing, "output-separately"),
    ("pidns-translation", Nothing, "pidns-translation"), ("quiet", OptionalValue, "=quiet"),
    ("raw", Value, "=raw"), ("read", Value, "=read"), ("relative-timestamps", OptionalValue, "r"),
    ("seccomp-bpf", Nothing, "seccomp-bpf"), ("signals", Value, "=signal"),
    ("secontext", OptionalValue, "secontext"), ("silence", OptionalValue, "=quiet"), ("silent", OptionalValue, "=quiet"),
    ("stack-trace", OptionalValue, "k"), ("stack-traces", OptionalValue, "k"),
    ("stack-trace-frame-limit", Value, "frame-limit"), ("status", Value, "=status"),
    ("string-limit", Value, "s"), ("strings-in-hex", OptionalValue, "strings-in-hex"),
    ("successful-only", Nothing, "z"), ("summary", Nothing, "C"), ("summary-columns", Value, "U"),
    ("summary-only", Nothing, "c"), ("summary-sort-by", Value, "S"),
    ("summary-syscall-overhead", Value, "O"), ("summary-wall-clock", Nothing, "w"),
    ("syscall-limit", Value, "syscall-limit"), ("syscall-number", Nothing, "n"),
    ("syscall-times", OptionalValue, "T"), ("timestamps", OptionalValue, "timestamps"),
    ("tips", OptionalValue, "tips"), ("trace", Value, "=trace"), ("trace-fds", Value, "=trace-fds"),
    ("trace-path", Value, "P"), ("user", Value, "u"), ("verbose", Value, "=verbose"),
    ("version", Nothing, "V"), ("write", Value, "=write"),
];

const TIP: &str = "tip: as plain rtrace, this program traces without stopping its target, and probes functions too";

/// The name to go by and the options, if this is strace mode.
pub fn invocation(words: &[OsString]) -> Option<(String, &[OsString])> {
    match words {
        [_, flag, rest @ ..] if flag == "--strace" => Some(("strace".into(), rest)),
        [name, rest @ ..] if Path::new(name).file_name()? == "strace" => {
            Some((name.to_string_lossy().into(), rest))
        }
        _ => None,
    }
}

/// What was given beside what `TraceArgs` holds.
#[derive(Default)]
pub(super) struct Given {
    pub old_follow: bool,
    pub status_flags: usize,
    pub wants_tip: bool,
    pub pids: Vec<u32>,
}

/// Prints help or the version and exits, if that is what was asked for.
pub fn parse(words: &[OsString]) -> Result<Config> {
    let mut args = TraceArgs {
        format: Format::Strace,
        no_inherit: true,
        string_limit: USUAL_STRING_LIMIT,
        ..TraceArgs::default()
    };
    args.strace.columns = super::USUAL_COLUMN;
    let mut given = Given::default();
    let mut options = Options { short: SHORT, long: LONG, rest: words, letters: &[] };
    while let Some(found) = options.next().map_err(with_advice)? {
        apply(&mut args, &mut given, &found)?;
    }
    args.command = options.rest.into();
    if given.wants_tip {
        note(TIP);
        if args.command.is_empty() && given.pids.is_empty() {
            std::process::exit(0);
        }
    }
    super::checks::complete(&mut args, given)?;
    Ok(super::policies::config(&args))
}

pub(super) fn with_advice(message: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{message}\nTry '{} -h' for more information.", program_name())
}

fn apply(args: &mut TraceArgs, given: &mut Given, found: &Found) -> Result<()> {
    let value = found.value.as_deref().map(OsStr::to_string_lossy);
    let (text, value) = (value.as_deref().unwrap_or_default(), value.as_deref());
    let invalid = || with_advice(format!("invalid {} argument: '{text}'", found.name));
    let number = |range: std::ops::RangeInclusive<u64>| {
        text.trim_start().parse().ok().filter(|number| range.contains(number)).ok_or_else(invalid)
    };
    let decimals = || values::precision(value.unwrap_or("us")).map_err(|_| invalid());
    let raw = || found.value.clone().unwrap_or_default();
    let (strace, show) = (&mut args.strace, &mut args.show);
    match found.key.as_str() {
        "a" => {
            strace.columns = number(0..=i32::MAX as u64)?.min(super::WIDEST_COLUMN as u64) as u32
        }
        "A" => strace.appends = true,
        "b" if text == "execve" => strace.detach_on = Some(text.into()),
        "b" => return Err(anyhow!("Syscall '{text}' for -b isn't supported")),
        "c" => args.summary_only = true,
        "C" => args.trace_and_totals = true,
        "d" => args.verbosity = 2,
        "D" => strace.daemon_level = strace.daemon_level.saturating_add(1),
        "e" => {
            let (name, list) = spec::split_qualifier(text).unwrap_or(("trace", text));
            qualify(args, name, list)?
        }
        "E" => args.environment.push(raw()),
        "f" => args.follow = args.follow.saturating_add(1),
        "F" => given.old_follow = true,
        "h" => print_and_exit(include_str!("help.txt")),
        "i" => strace.instruction_pointer = true,
        "I" => strace.interruption = Some(values::interruption(text).map_err(|_| invalid())?),
        "k" if matches!(value, None | Some("symbol" | "source")) => args.stacks = true,
        "n" => strace.syscall_number = true,
        "N" => strace.arg_names = true,
        "o" if text == "-" => args.output = Some("./-".into()),
        "o" => args.output = Some(raw().into()),
        "O" => strace.overhead = Some(values::time(text).map_err(|_| invalid())?),
        "p" => given.pids.extend(pids(text)?),
        "P" => args.paths.push(raw().into()),
        "q" => args.quiet = args.quiet.saturating_add(1),
        "r" => show.relative_decimals = Some(decimals()?),
        "s" => args.string_limit = number(0..=u64::from(u32::MAX / 4))? as usize,
        "S" => strace.sort_key = Some(values::sort_key(text).map_err(with_advice)?),
        "t" => show.time = show.time.saturating_add(1),
        "T" => show.duration_decimals = Some(decimals()?),
        "u" => args.user = Some(user(text)?),
        "U" => strace.summary_columns = Some(values::columns(text).map_err(with_advice)?),
        "v" => qualify(args, "abbrev", "none")?,
        "V" => print_and_exit(concat!(
            "strace -- version 7.2\nThis is rtrace ",
            env!("CARGO_PKG_VERSION"),
            ", which takes the options of that release.\n\nOptional features enabled: stack-trace=rtrace m32-mpers no-mx32-mpers\n"
        )),
        "w" => strace.wall_clock = true,
        "x" => show.hex = show.hex.saturating_add(1),
        "X" => strace.constants = ConstantStyle::from_str(text, true).map_err(|_| invalid())?,
        "y" => args.describe = args.describe.saturating_add(1),
        "Y" => strace.names_pids = true,
        "z" | "Z" => {
            let status = if found.key == "z" { Statuses::SUCCESSFUL } else { Statuses::FAILED };
            strace.qualifiers.statuses = Some(status);
            given.status_flags += 1;
        }
        "always-show-pid" => strace.always_show_pid = true,
        "argv0" => strace.argv0 = Some(raw()),
        "color" => show.colour = Colour::from_str(text, true).map_err(|_| invalid())?,
        "daemonize" => {
            let way = values::daemon(value.unwrap_or("grandchild"));
            strace.daemonize = Some(way.map_err(|_| invalid())?)
        }
        "follow-forks" => args.no_inherit = false,
        "frame-limit" => {
            args.max_stack = Some((number(1..=i32::MAX as u64)? as usize).min(spec::MOST_FRAMES))
        }
        "kill-on-exit" => strace.kill_on_exit = true,
        "output-separately" => strace.output_separately = true,
        "pidns-translation" => strace.pidns_translation = true,
        "secontext" => {
            return Err(anyhow!("SELinux context printing (--secontext option) is not supported"));
        }
        "seccomp-bpf" => args.seccomp = true,
        "strings-in-hex" => {
            let mode: HexMode = values::hex_mode(value.unwrap_or("all")).map_err(|_| invalid())?;
            show.hex_modes = vec![mode]
        }
        "syscall-limit" => strace.syscall_limit = Some(number(1..=i64::MAX as u64)?),
        "timestamps" => {
            let parsed = values::Timestamps::parse(value.unwrap_or("time"));
            strace.timestamps.push(parsed.map_err(|_| invalid())?)
        }
        "tips" => given.wants_tip = wants_tip(text).ok_or_else(invalid)?,
        "=quiet" => qualify(args, "quiet", value.unwrap_or("attach,personality"))?,
        "=decode-fds" => qualify(args, "decode-fds", value.unwrap_or("path"))?,
        key => qualify(args, key.strip_prefix('=').ok_or_else(invalid)?, text)?,
    }
    Ok(())
}

fn qualify(args: &mut TraceArgs, name: &str, list: &str) -> Result<()> {
    args.strace.qualifiers.set(name, list).map_err(|message| {
        if message.starts_with("incorrect personality") {
            with_advice(message)
        } else {
            anyhow!(message)
        }
    })
}

fn print_and_exit(text: &str) -> ! {
    use std::io::Write;
    std::process::exit(std::io::stdout().write_all(text.as_bytes()).is_err().into())
}

fn pids(text: &str) -> Result<Vec<u32>> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let id = |word: &str| {
        let id = word.parse().ok().filter(|id| (1..=i32::MAX as u32).contains(id));
        id.ok_or_else(|| anyhow!("Invalid process id: '{word}'"))
    };
    words.map(id).collect()
}

/// A name, or `UID:GID`, which has no name and no other groups.
fn user(text: &str) -> Result<User> {
    let Some((uid, gid)) = text.split_once(':') else {
        return User::from_name(text)?.ok_or_else(|| anyhow!("Cannot find user '{text}'"));
    };
    let id = |id: &str| id.parse().ok().filter(|&id| id != u32::MAX);
    let (uid, gid) =
        id(uid).zip(id(gid)).ok_or_else(|| anyhow!("Invalid UID:GID pair '{text}'"))?;
    Ok(User {
        name: Default::default(),
        passwd: Default::default(),
        uid: Uid::from_raw(uid),
        gid: Gid::from_raw(gid),
        gecos: Default::default(),
        dir: Default::default(),
        shell: Default::default(),
    })
}

fn wants_tip(text: &str) -> Option<bool> {
    let mut is_wanted = true;
    for part in text.to_ascii_lowercase().split(',').filter(|part| !part.is_empty()) {
        let id = part.strip_prefix("id:").unwrap_or(part);
        match part.strip_prefix("format:").unwrap_or(part) {
            "none" => is_wanted = false,
            "compact" | "full" => is_wanted = true,
            _ if id == "random" || id.parse::<u32>().is_ok() => {}
            _ => return None,
        }
    }
    Some(is_wanted)
}
