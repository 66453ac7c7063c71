//! The options of the main command.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgAction, Args, ValueEnum, ValueHint};
use nix::unistd::User;

use super::strace::{self, StraceArgs};
use super::values::{self, Cpus, Ids};
use crate::output::{Column, Format, HexMode};
use crate::spec::{self, Terms};

pub const USUAL_STRING_LIMIT: usize = 32;
pub const FAULT_KINDS: [&str; 3] = ["maj", "min", "all"];

#[derive(Args, Default)]
pub struct TraceArgs {
    /// The command to launch, and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,

    /// Trace these events; see below
    #[arg(
        short,
        long = "event",
        alias = "trace",
        alias = "expr",
        value_name = "EVENT",
        help_heading = "Events"
    )]
    pub events: Vec<String>,
    /// Show no system calls, only the other events
    #[arg(long, help_heading = "Events")]
    pub no_syscalls: bool,
    /// Show the operations of io_uring too, as if they were system calls
    #[arg(long, conflicts_with = "no_syscalls", help_heading = "Events")]
    pub io_uring: bool,

    /// Also trace page faults: =maj (the default), =min or =all
    #[arg(long = "pf", value_name = "KIND", num_args = 0..=1, require_equals = true, default_missing_value = "maj", value_parser = FAULT_KINDS, hide_possible_values = true, help_heading = "Events")]
    pub faults: Option<String>,

    /// Attach to running processes, with all their threads
    #[arg(short, long = "pid", alias = "attach", value_name = "PID|NAME", value_parser = values::processes, help_heading = "Target")]
    pub pids: Vec<Ids>,
    /// Attach to single threads
    #[arg(long = "tid", value_name = "TID", value_parser = values::ids, help_heading = "Target")]
    pub tids: Vec<Ids>,
    /// With -p, also attach to the children that already run, and to theirs
    #[arg(long, help_heading = "Target")]
    pub descendants: bool,
    /// Trace every process but rtrace and those that read its output
    #[arg(short, long = "all-cpus", help_heading = "Target")]
    pub all: bool,
    #[command(flatten)]
    pub groups: super::groups::GroupArgs,
    /// Trace the processes in this cgroup and below it
    #[arg(long, value_name = "PATH", value_hint = ValueHint::DirPath, help_heading = "Target")]
    pub cgroup: Option<PathBuf>,
    /// Trace the processes of this user
    #[arg(long, value_name = "USER", value_parser = values::uid, value_hint = ValueHint::Username, help_heading = "Target")]
    pub uid: Option<u32>,
    /// Trace only on these CPUs, such as 0,2-5; alone, every process there
    #[arg(long, value_name = "LIST", value_parser = values::cpus, help_heading = "Target")]
    pub cpu: Option<Cpus>,
    /// Follow children and threads, which is the default; twice, with a file of -o for each
    #[arg(short, short_alias = 'F', long = "follow-forks", action = ArgAction::Count, help_heading = "Target")]
    pub follow: u8,
    /// Do not follow new children and threads
    #[arg(long, help_heading = "Target")]
    pub no_inherit: bool,
    /// Run the command as this user
    #[arg(short, long, value_parser = values::user, value_hint = ValueHint::Username, help_heading = "Target")]
    pub user: Option<User>,
    /// Set a variable for the command, or without =VALUE remove it
    #[arg(short = 'E', long = "env", value_name = "NAME[=VALUE]", help_heading = "Target")]
    pub environment: Vec<OsString>,

    /// Show each event's stack, as --call-graph dwarf does
    #[arg(
        short = 'k',
        short_alias = 'g',
        long = "stack-traces",
        alias = "stack-trace",
        help_heading = "Stacks"
    )]
    pub stacks: bool,
    /// How stacks are taken (dwarf, fp or no), and how much of each is copied
    #[arg(long, value_name = "MODE[,BYTES]", value_parser = spec::parse_call_graph, help_heading = "Stacks")]
    pub call_graph: Option<Terms>,
    /// Show at most this many frames
    #[arg(long, alias = "stack-trace-frame-limit", value_name = "N", value_parser = spec::parse_max_stack, help_heading = "Stacks")]
    pub max_stack: Option<usize>,
    /// Leave the frames of Python, Java and JavaScript out of stacks
    #[arg(long, help_heading = "Stacks")]
    pub native_only: bool,
    /// Show only the frames of Python, Java and JavaScript in stacks
    #[arg(long, conflicts_with = "native_only", help_heading = "Stacks")]
    pub no_native: bool,

    /// Show what a probe's pointers point to, this many pointers deep
    #[arg(long, value_name = "N", value_parser = spec::parse_deref, help_heading = "Output")]
    pub deref: Option<u8>,

    /// Show only calls that name this path, or use a descriptor for it
    #[arg(short = 'P', long = "trace-path", value_name = "PATH", help_heading = "Filters")]
    pub paths: Vec<PathBuf>,
    /// Show nothing for this long at the start
    #[arg(long, value_name = "MS", value_parser = values::duration, help_heading = "Filters")]
    pub delay: Option<u64>,
    /// Show nothing until this event happens
    #[arg(long, value_name = "EVENT", help_heading = "Filters")]
    pub switch_on: Option<String>,
    /// Show nothing after this event happens
    #[arg(long, value_name = "EVENT", help_heading = "Filters")]
    pub switch_off: Option<String>,
    #[command(flatten)]
    pub flight: super::answers::FlightArgs,

    /// Write the trace here, not to standard error; - is standard output, and |COMMAND a command
    #[arg(short, long, value_name = "FILE", allow_hyphen_values = true, value_hint = ValueHint::FilePath, help_heading = "Output")]
    pub output: Option<PathBuf>,
    /// Also save all that is captured in this recording, for rtrace script and report
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "Output")]
    pub record: Option<PathBuf>,
    /// How events are written
    #[arg(
        long,
        default_value = "text",
        ignore_case = true,
        hide_default_value = true,
        help_heading = "Output"
    )]
    pub format: Format,
    /// The columns of --format csv, such as comm,tid,cpu,time,event,ip,sym
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::column, help_heading = "Output")]
    pub fields: Vec<Column>,
    /// Show at most this many bytes of a string and items of an array
    #[arg(short, long, value_name = "N", default_value_t = USUAL_STRING_LIMIT, help_heading = "Output")]
    pub string_limit: usize,
    /// Show the path behind each descriptor; twice, also socket addresses and devices
    #[arg(short = 'y', action = ArgAction::Count, help_heading = "Output")]
    pub describe: u8,
    /// Say nothing about attaching; twice, nothing about exits either
    #[arg(short, action = ArgAction::Count, help_heading = "Output")]
    pub quiet: u8,

    #[command(flatten)]
    pub show: ShowArgs,

    /// Show only a summary of counts and times
    #[arg(short = 'c', long, help_heading = "Summaries")]
    pub summary_only: bool,
    /// Show the trace, then that summary
    #[arg(short = 'C', help_heading = "Summaries")]
    pub trace_and_totals: bool,

    /// With -p, show what each thread waits for and who has it, and exit
    #[arg(long, help_heading = "Answers")]
    pub waits: bool,

    /// The size of every ring, in pages or with a unit such as 16M
    #[arg(short = 'm', long = "mmap-pages", value_name = "PAGES", value_parser = values::ring_size, help_heading = "Capture")]
    pub ring_size: Option<usize>,
    /// The clock: monotonic (the default), boottime or tai; without system calls also monotonic_raw or realtime
    #[arg(long = "clockid", value_name = "CLOCK", value_parser = values::clock, help_heading = "Capture")]
    pub clock: Option<libc::clockid_t>,
    /// How events are captured
    #[arg(long, default_value = "auto", ignore_case = true, help_heading = "Capture")]
    pub engine: Engine,
    /// With ptrace, let the calls that are not shown run at full speed; the command then needs
    /// rtrace until it ends
    #[arg(long = "seccomp-bpf", help_heading = "Capture")]
    pub seccomp: bool,
    /// Show the ring sizes; twice, also every perf event that is opened
    #[arg(short, short_alias = 'd', action = ArgAction::Count, help_heading = "Capture")]
    pub verbosity: u8,

    #[command(flatten)]
    pub strace: StraceArgs,
}

/// The options that a replay has too.
#[derive(Args, Default)]
pub struct ShowArgs {
    /// Show only events with at least this many frames
    #[arg(long, value_name = "N", value_parser = spec::parse_max_stack, help_heading = "Stacks")]
    pub min_stack: Option<usize>,
    /// Show only calls that succeed
    #[arg(
        short = 'z',
        long = "successful-only",
        conflicts_with = "failed",
        help_heading = "Filters"
    )]
    pub succeeded: bool,
    /// Show only calls that fail
    #[arg(short = 'Z', long = "failure", alias = "failed-only", help_heading = "Filters")]
    pub failed: bool,
    /// Show only calls that take at least this long
    #[arg(long, value_name = "MS", value_parser = values::duration, help_heading = "Filters")]
    pub duration: Option<u64>,
    /// With --duration, show all that happens inside a slow function or span too
    #[arg(long, requires = "duration", help_heading = "Filters")]
    pub with_inner: bool,
    /// Show only this many levels of nested calls
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Filters")]
    pub max_depth: Option<u32>,
    /// Stop tracing after this many events
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Filters")]
    pub max_events: Option<u64>,
    /// When to use colour
    #[arg(
        long = "color",
        value_name = "WHEN",
        default_value = "auto",
        ignore_case = true,
        help_heading = "Output"
    )]
    pub colour: Colour,
    /// Write strings with binary bytes in hexadecimal; twice, all strings
    #[arg(short = 'x', action = ArgAction::Count, help_heading = "Output")]
    pub hex: u8,
    /// As -x; or which strings: none, non-ascii-chars, non-ascii or all
    #[arg(long = "strings-in-hex", value_name = "WHICH", num_args = 0..=1, require_equals = true, default_missing_value = "non-ascii", value_parser = strace::values::hex_mode, help_heading = "Output")]
    pub hex_modes: Vec<HexMode>,
    /// Show the time of day; twice, with microseconds; three times, since the epoch
    #[arg(short = 't', action = ArgAction::Count, help_heading = "Output")]
    pub time: u8,
    /// Show the time since the previous event
    #[arg(short, conflicts_with = "time", help_heading = "Output")]
    pub relative: bool,
    /// The same, to s, ms, us or ns
    #[arg(long = "relative-timestamps", value_name = "PRECISION", conflicts_with = "time", num_args = 0..=1, require_equals = true, default_missing_value = "us", value_parser = strace::values::precision, help_heading = "Output")]
    pub relative_decimals: Option<u32>,
    /// Show each call's duration in --format strace; the other formats always do
    #[arg(short = 'T', help_heading = "Output")]
    pub durations: bool,
    /// The same, to s, ms, us or ns
    #[arg(long = "syscall-times", value_name = "PRECISION", num_args = 0..=1, require_equals = true, default_missing_value = "us", value_parser = strace::values::precision, help_heading = "Output")]
    pub duration_decimals: Option<u32>,
    /// Show only a summary, per thread and in total
    #[arg(long, help_heading = "Summaries")]
    pub summary: bool,
    /// Show the trace, then a summary per thread and in total
    #[arg(long, help_heading = "Summaries")]
    pub with_summary: bool,
    /// Count each error by name in the summary
    #[arg(long, help_heading = "Summaries")]
    pub errno_summary: bool,
    #[command(flatten)]
    pub breakdown: super::answers::BreakdownArgs,
    #[command(flatten)]
    pub answers: super::answers::QuestionArgs,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Colour {
    #[default]
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Engine {
    /// The kernel engine where it is allowed, or else ptrace
    #[default]
    Auto,
    /// BPF and perf events, which need root and never stop the target
    Kernel,
    /// Needs no privilege, but stops the target at each event
    Ptrace,
}
