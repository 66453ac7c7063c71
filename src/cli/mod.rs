//! The command line, as clap defines it. Depends on `spec`, `output` and `target` for the types
//! of option values.

mod foreign;
mod recordings;
mod tools;
mod trace;
mod values;

use clap::{CommandFactory, Parser, Subcommand};

pub use recordings::{InjectArgs, RecordArgs, ReplayArgs, ReportArgs, ScriptArgs};
pub use tools::{CacheArgs, ListArgs, ListKind, ProbeArgs};
pub use trace::{Colour, Engine, TraceArgs};
pub use values::Ids;

const AFTER_HELP: &str = "\
Events (-e EVENT[/TERM,.../][,EVENT...]):
  openat  open*  %file  !close      system calls, by name, glob, class or negation
  probe_libc:inet_pton              a function in the program or one of its libraries
  uprobe:PATH:FUNCTION              the same, by path; also a glob, FUNCTION+OFFSET or FILE:LINE
  kprobe:schedule                   a kernel function
  sdt_python:gc__start              an SDT marker
  sched:sched_switch  page-faults   a tracepoint; a software or hardware event

Terms, each overriding the global option for its event:
  call-graph=dwarf|fp|no  max-stack=N  stack-size=BYTES  name=NAME  nr=N
  return  args=\"n=%di:u64\"  filter=\"n > 10\"  period=N  freq=N

Examples:
  rtrace -e %file -Z -- make                       which files does it fail to find?
  rtrace -k -p 1234                                what is it stuck on?
  rtrace -e probe_libc:getenv/return/ -- date      arguments and results
  rtrace -e probe_libc:inet_pton/max-stack=3/ -- ping -c 1 ::1";

/// Trace a program's system calls and function calls, each with its stack
#[derive(Parser)]
#[command(
    name = "rtrace",
    version,
    args_conflicts_with_subcommands = true,
    args_override_self = true,
    disable_help_subcommand = true,
    subcommand_value_name = "SUBCOMMAND",
    subcommand_help_heading = "Subcommands",
    override_usage = "rtrace [OPTIONS] [--] COMMAND [ARG...]\n       rtrace [OPTIONS] -p PID[,PID...]\n       rtrace SUBCOMMAND",
    after_help = AFTER_HELP,
    max_term_width = 100
)]
pub struct Cli {
    #[command(subcommand)]
    pub subcommand: Option<Action>,
    /// The build-id cache [default: $PERF_BUILDID_DIR, or ~/.debug]
    #[arg(long, global = true, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    pub buildid_dir: Option<std::path::PathBuf>,
    #[command(flatten)]
    pub trace: TraceArgs,
}

#[derive(Subcommand)]
pub enum Action {
    /// Record events in a perf.data file
    Record(RecordArgs),
    /// Show the events of a recording
    Script(ScriptArgs),
    /// Sum up a recording, as tables or as a picture
    Report(ReportArgs),
    /// Copy a recording, adding what perf needs to name JIT code
    Inject(InjectArgs),
    /// Define, list and delete lasting probes; list functions and variables
    Probe(ProbeArgs),
    /// List what can be traced
    List(ListArgs),
    /// Manage the build-id cache, which perf shares
    BuildidCache(CacheArgs),
    /// Say what this machine and user can trace, and how to allow the rest
    Doctor,
    /// Print the completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

/// Prints help or the version and exits, if that is what was asked for.
pub fn parse() -> anyhow::Result<Cli> {
    Cli::try_parse_from(in_claps_order(std::env::args_os().collect()))
        .map_err(|error| foreign::explain(&error).unwrap_or_else(|| error.exit()))
}

/// Accepts two of perf's spellings that clap cannot: `--buildid-dir DIR SUBCOMMAND` and `--pf KIND`.
fn in_claps_order(mut args: Vec<std::ffi::OsString>) -> Vec<std::ffi::OsString> {
    let option_words = match args.get(1).and_then(|word| word.to_str()) {
        Some("--buildid-dir") => 2,
        Some(word) => usize::from(word.starts_with("--buildid-dir=")),
        None => 0,
    };
    if option_words > 0
        && args
            .get(1 + option_words)
            .is_some_and(|word| definition().find_subcommand(word).is_some())
    {
        args[1..=1 + option_words].rotate_right(1);
    }
    let mut options = args.windows(2).take_while(|pair| pair[0] != "--");
    if let Some(at) = options.position(|pair| {
        pair[0] == "--pf" && trace::FAULT_KINDS.iter().any(|kind| pair[1] == **kind)
    }) {
        let kind = args.remove(at + 1);
        args[at].extend(["=".as_ref(), kind.as_os_str()]);
    }
    args
}

pub fn definition() -> clap::Command {
    Cli::command()
}
