//! Options that people expect and that rtrace lacks, each with what to do instead.

use std::path::Path;

use clap::error::{ContextKind, ErrorKind};

use crate::error::Failure;

pub const ALIGN_HINT: &str =
    "-a traces all processes, as in perf; strace's -a COLUMN is --columns, or put --strace first";

const FLAME_GRAPH: &str =
    "use rtrace record -g, and then rtrace report --format flamegraph -o FILE.svg";

const LACKING: &[(&[&str], &str)] = &[
    (&["--strace"], "--strace must be the first argument"),
    (&["--tips"], "strace's --tips needs --strace as the first argument"),
    (&["--kvm"], "rtrace does not have strace's --kvm"),
    (&["--json", "--csv"], "the format is chosen with --format json or --format csv"),
    (
        &["--timeout", "--seconds"],
        "to trace for 5 seconds, use -p PID sleep 5, or -- timeout 5 COMMAND",
    ),
    (&["--flamegraph", "--flame-graph"], FLAME_GRAPH),
    (
        &["--why", "--requests", "--leaks", "--process-tree"],
        "of a recording, rtrace script gives that answer",
    ),
    (&["-k"], "a replay has the stacks that were recorded, with rtrace record -g"),
    (
        &["--no-syscalls"],
        "only a live trace has --no-syscalls; record takes just the events that -e names",
    ),
];

/// A better message than clap's, where there is one.
pub fn explain(error: &clap::Error) -> Option<anyhow::Error> {
    let text = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (option, value) = (text(ContextKind::InvalidArg), text(ContextKind::InvalidValue));
    let remedy = match error.kind() {
        ErrorKind::UnknownArgument => instead_of(&option)?,
        _ if option.starts_with("--format") && value == "flamegraph" => FLAME_GRAPH,
        _ if option.starts_with("--clockid") && is_subcommand("record") => {
            "record's -k takes a clock, as perf's does: monotonic, monotonic_raw, boottime, realtime or tai; for stacks, use -g"
        }
        _ => return None,
    };
    Some(Failure::usage(remedy))
}

fn instead_of(word: &str) -> Option<&'static str> {
    let aligns = |argument: std::ffi::OsString| {
        argument.to_str().and_then(|text| text.strip_prefix("-a")?.parse::<u32>().ok()).is_some()
    };
    let Some(option) = word.strip_prefix('-') else {
        let replays = is_subcommand("script") || is_subcommand("report");
        return (replays && Path::new(word).is_file()).then_some("name the recording with -i");
    };
    if option.starts_with(|c: char| c.is_ascii_digit()) && std::env::args_os().any(aligns) {
        return Some(ALIGN_HINT);
    }
    LACKING.iter().find(|(names, _)| names.contains(&word)).map(|(_, remedy)| *remedy)
}

fn is_subcommand(name: &str) -> bool {
    std::env::args_os().nth(1).is_some_and(|first| first == name)
}
