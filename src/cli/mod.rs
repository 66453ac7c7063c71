//! The command line, as clap defines it and as strace reads it. Each comes to a `Config`.
//!
//! Depends on `abi`, `answers`, `capture`, `decode`, `model`, `os`, `output`, `spec`, `target` and
//! `timeline`. They have the types of the options' values.

mod answers;
mod checks;
mod foreign;
mod groups;
mod recordings;
mod resolve;
pub mod strace;
mod tools;
mod trace;
mod values;

use std::io::Write;

use clap::{Args, CommandFactory, Parser, Subcommand};

pub use recordings::{InjectArgs, RecordArgs, ReportArgs, ScriptArgs};
pub use tools::{CacheArgs, ListArgs, ListKind, ProbeArgs};
use trace::TraceArgs;

const SHORT_HELP: &str = "\
Trace a program's system calls and function calls, each with its stack

  rtrace -- ls                       its system calls
  rtrace -p nginx                    those of a running process, by name or id
  rtrace --why -- ./app              why did it fail?
  rtrace --waits -p 1234             what is it stuck on, and who has that?
  rtrace --wall-time -- ./app        where did the time go? For memory, --heap
  rtrace --requests -k -p 1234       its HTTP, DNS and SQL, and who sent them
  rtrace --duration 10 -k -p 1234    which calls are slow, and who made them?
  rtrace -c -- make                  counts and times
  rtrace -e libcall:getenv -- date   a function's arguments and results
  rtrace record -F 99 -g -- make     a profile, for rtrace report

  -e EVENT  openat, %file, probe_libc:malloc, libcall:*, sched:sched_switch
  -Z        only the calls that fail     -k        with stacks
  -P PATH   only those on this file      -y        with each descriptor's path
  -s N      N bytes of each string       -o FILE   write there
  --last N  the N events before a crash  --format  text, strace, json, csv, tree

Subcommands: record, script, report, inject, probe, list, buildid-cache, doctor,
completions, man-page. rtrace --help and rtrace SUBCOMMAND --help say more.";

const AFTER_HELP: &str = "\
Events (-e EVENT[/TERM,.../][,EVENT...]):
  openat  open*  %file  !close      system calls, by name, glob, class or negation
  /^open  read@32                   the same, by regular expression or for one ABI
  probe_libc:inet_pton              a function in the program or one of its libraries
  uprobe:PATH:FUNCTION              the same, by path; also a glob, FUNCTION+OFFSET, FILE:LINE or 0xADDRESS
  libcall:getenv  libcall:*         the program's calls into its libraries
  kprobe:schedule                   a kernel function
  sdt_python:gc__start              an SDT marker
  sched:sched_switch  page-faults   a tracepoint; a software or hardware event

Terms, each overriding the global option for its event:
  call-graph=dwarf|fp|no  max-stack=N  stack-size=BYTES  name=NAME  nr=N
  return  args=\"n=%di:u64\"  after=\"*out\"  deref=N  filter=\"n > 10\"  period=N  freq=N
  until=EVENT  from=GLOB

Called as strace, or with --strace first, it takes strace's options and writes strace's output.

Examples:
  rtrace --why -- ./app                            why did it fail?
  rtrace -e %file -Z -- make                       which files does it fail to find?
  rtrace --waits -p 1234                           what is it stuck on, and who has that?
  rtrace --no-syscalls --process-tree -- make      which process took the time?
  rtrace -e probe_libc:getenv/return/ -- date      arguments and results
  rtrace -e probe_libc:inet_pton/max-stack=3/ -- ping -c 1 ::1
  rtrace record -F 99 -g -- make                   sample its stacks into perf.data
  rtrace report --format flamegraph -o make.svg    and draw them";

const RECORD_HELP: &str = "\
Examples:
  rtrace record -- make                            every system call, for rtrace script
  rtrace record -F 99 --call-graph dwarf -p 1234   a profile, for rtrace report
  rtrace record -e probe_libc:malloc/call-graph=dwarf/ -- ls";

const SCRIPT_HELP: &str = "\
Examples:
  rtrace script -F comm,tid,time,event             as perf script would
  rtrace script --format strace -Z                 the calls that failed";

const REPORT_HELP: &str = "\
Examples:
  rtrace report -g --sort symbol                   the busiest functions, and their callers
  rtrace report --format flamegraph -o profile.svg";

const INJECT_HELP: &str = "\
Examples:
  rtrace inject --jit -i perf.data -o jitted.data";

const LIST_HELP: &str = "\
Examples:
  rtrace list syscall 'open*'
  rtrace list sdt -p 1234
  rtrace list tracepoint sched";

const CACHE_HELP: &str = "\
Examples:
  rtrace buildid-cache --add /usr/bin/python3
  rtrace buildid-cache --prune --older-than 30d --dry-run";

const COMPLETIONS_HELP: &str = "\
Examples:
  source <(rtrace completions bash)                in ~/.bashrc
  source <(rtrace completions zsh)                 in ~/.zshrc, after compinit
  rtrace completions fish | source                 in ~/.config/fish/config.fish";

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
    #[command(after_help = RECORD_HELP)]
    Record(Box<RecordArgs>),
    /// Show the events of a recording
    #[command(after_help = SCRIPT_HELP)]
    Script(ScriptArgs),
    /// Sum up a recording, as tables or as a picture
    #[command(after_help = REPORT_HELP)]
    Report(ReportArgs),
    /// Copy a recording, adding what perf needs to name JIT code
    #[command(after_help = INJECT_HELP)]
    Inject(InjectArgs),
    /// Define, list and delete lasting probes; list functions and variables
    Probe(ProbeArgs),
    /// List what can be traced
    #[command(after_help = LIST_HELP)]
    List(ListArgs),
    /// Manage the build-id cache, which perf shares
    #[command(after_help = CACHE_HELP)]
    BuildidCache(CacheArgs),
    /// Say what this machine and user can trace, and how to allow the rest
    Doctor,
    /// Print the completion script for a shell
    #[command(after_help = COMPLETIONS_HELP)]
    Completions(CompletionArgs),
    /// Print the man page
    #[command(name = "man-page", after_help = "Examples:\n  rtrace man-page | man -l -")]
    Manual,
}

impl Action {
    /// Whether it may ask debuginfod for the debug files that it needs.
    pub fn may_download(&self) -> bool {
        matches!(self, Self::Record(_) | Self::Script(_) | Self::Report(_) | Self::Probe(_))
    }
}

#[derive(Args)]
pub struct CompletionArgs {
    /// The shell that will load it
    #[arg(ignore_case = true)]
    pub shell: Shell,
    /// For the scripts: complete the word with this index
    #[arg(long, hide = true, requires = "words")]
    pub cursor: Option<usize>,
    /// For the scripts: the characters at which bash breaks words
    #[arg(long, hide = true, default_value = "", requires = "cursor")]
    pub breaks: String,
    /// For the scripts: the command line, as typed
    #[arg(last = true, hide = true, requires = "cursor")]
    pub words: Vec<std::ffi::OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

/// Prints help or the version and exits, if that is what was asked for.
pub fn parse() -> anyhow::Result<Cli> {
    let words: Vec<_> = std::env::args_os().collect();
    if let [_, only] = &words[..]
        && (only == "-h" || (only == "help" && !crate::target::is_on_path(only)))
    {
        // A reader that has closed its pipe has seen enough.
        let _ = writeln!(std::io::stdout(), "{SHORT_HELP}");
        std::process::exit(0);
    }
    Cli::try_parse_from(in_claps_order(words))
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
