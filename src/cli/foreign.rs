//! The options of strace's that plain rtrace lacks, each with what to do instead.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::error::Failure;

pub const ALIGN_HINT: &str =
    "-a traces all processes, as in perf; strace's -a COLUMN is --columns, or put --strace first";

const LACKING: &[(&[&str], &str)] = &[
    (&["--strace"], "--strace must be the first argument"),
    (&["--tips"], "strace's --tips needs --strace as the first argument"),
    (&["--kvm"], "rtrace does not have strace's --kvm"),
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
