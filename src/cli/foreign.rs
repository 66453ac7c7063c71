//! The options of strace's that rtrace lacks, each with what to do instead.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::error::Failure;

pub const ALIGN_HINT: &str =
    "-a traces all processes, as in perf; strace's -a COLUMN has no counterpart";

const LACKING: &[(&[&str], &str)] = &[
    (&["-A", "--output-append-mode"], "write to standard output with -o - and append with >>"),
    (&["-b", "--detach-on"], "use --no-inherit or --switch-off"),
    (&["-d", "--debug"], "use -vv"),
    (
        &["-D", "--daemonize", "-I", "--interruptible", "--kill-on-exit"],
        "the kernel engine never stops or holds the target, so it needs none",
    ),
    (&["-i", "--instruction-pointer"], "use --max-stack 1"),
    (
        &[
            "-n",
            "--syscall-number",
            "-X",
            "--const-print-style",
            "--no-abbrev",
            "--abbrev",
            "--verbose",
            "--raw",
        ],
        "see --format json",
    ),
    (
        &["-O", "--summary-syscall-overhead", "-w", "--summary-wall-clock"],
        "its summaries are always of wall-clock time",
    ),
    (
        &["-S", "--summary-sort-by", "-U", "--summary-columns"],
        "use -c with --format csv, and sort that",
    ),
    (&["-Y", "--decode-pids", "--pidns-translation"], "each line already has the thread's name"),
    (&["--output-separately"], "each line has its thread's id, so split the one file by that"),
    (&["--status"], "use -z or -Z"),
    (&["--signal"], "use -e signal=SET"),
    (&["--inject", "--fault"], "it never changes what a program does"),
    (&["--read", "--write"], "use -s with -x"),
    (&["--timestamps", "--absolute-timestamps"], "use -t, -tt or -ttt"),
];

/// A better message than clap's, where there is one.
pub fn explain(error: &clap::Error) -> Option<anyhow::Error> {
    let ContextValue::String(option) = error
        .get(ContextKind::InvalidArg)
        .filter(|_| error.kind() == ErrorKind::UnknownArgument)?
    else {
        return None;
    };
    let aligns = |argument: std::ffi::OsString| {
        argument.to_str().and_then(|text| text.strip_prefix("-a")?.parse::<u32>().ok()).is_some()
    };
    if option == "--columns"
        || (option[1..].starts_with(|c: char| c.is_ascii_digit())
            && std::env::args_os().any(aligns))
    {
        return Some(Failure::usage(ALIGN_HINT));
    }
    let (_, remedy) = LACKING.iter().find(|(names, _)| names.contains(&option.as_str()))?;
    Some(Failure::usage(format!("rtrace does not have strace's {option}; {remedy}")))
}
