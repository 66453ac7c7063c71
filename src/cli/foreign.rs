//! Options that people expect and that rtrace lacks, each with what to do instead.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::error::Failure;

pub const ALIGN_HINT: &str =
    "-a traces all processes, as in perf; strace's -a COLUMN is --columns, or put --strace first";

const LACKING: &[(&[&str], &str)] = &[
    (&["--strace"], "--strace must be the first argument"),
    (&["--tips"], "strace's --tips needs --strace as the first argument"),
    (&["--kvm"], "rtrace does not have strace's --kvm"),
    (&["--json", "--csv"], "the format is chosen with --format json or --format csv"),
    (
        &["--timeout", "--seconds"],
        "to trace for 5 seconds, use -p PID sleep 5, or -- timeout 5 COMMAND",
    ),
    (
        &["--flamegraph", "--flame-graph"],
        "use rtrace record -g, and then rtrace report --format flamegraph -o FILE.svg",
    ),
    (
        &["--no-syscalls"],
        "only a live trace has --no-syscalls; record takes just the events that -e names",
    ),
];

/// A better message than clap's, where there is one.
pub fn explain(error: &clap::Error) -> Option<anyhow::Error> {
    let (ErrorKind::UnknownArgument, ContextValue::String(option)) =
        (error.kind(), error.get(ContextKind::InvalidArg)?)
    else {
        return None;
    };
    let aligns = |argument: std::ffi::OsString| {
        argument.to_str().and_then(|text| text.strip_prefix("-a")?.parse::<u32>().ok()).is_some()
    };
    if option[1..].starts_with(|c: char| c.is_ascii_digit()) && std::env::args_os().any(aligns) {
        return Some(Failure::usage(ALIGN_HINT));
    }
    let (_, remedy) = LACKING.iter().find(|(names, _)| names.contains(&option.as_str()))?;
    Some(Failure::usage(*remedy))
}
