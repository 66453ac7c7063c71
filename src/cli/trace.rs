//! The options of the main command.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgAction, Args, ValueEnum, ValueHint};
use nix::unistd::User;

use super::foreign::ALIGN_HINT;
use super::strace::{self, StraceArgs};
use super::values::{self, Cpus, Ids};
use crate::decode::syscall::{self, Detail};
use crate::error::Failure;
use crate::output::{Column, Format, HexMode, SummaryOptions, TimeStyle};
use crate::spec::{self, StackMode, Terms};

pub const FAULT_KINDS: [&str; 3] = ["maj", "min", "all"];

#[derive(Args)]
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
    pub(super) events: Vec<String>,
    /// Show no system calls, only the other events
    #[arg(long, help_heading = "Events")]
    pub no_syscalls: bool,
    /// Show the operations of io_uring too, as if they were system calls
    #[arg(long, conflicts_with = "no_syscalls", help_heading = "Events")]
    pub io_uring: bool,

    /// Also trace page faults: =maj (the default), =min or =all
    #[arg(long = "pf", value_name = "KIND", num_args = 0..=1, require_equals = true, default_missing_value = "maj", value_parser = FAULT_KINDS, hide_possible_values = true, help_heading = "Events")]
    pub(super) faults: Option<String>,

    /// Attach to running processes, with all their threads
    #[arg(short, long = "pid", alias = "attach", value_name = "PID", value_parser = values::ids, help_heading = "Target")]
    pub(super) pids: Vec<Ids>,
    /// Attach to single threads
    #[arg(long = "tid", value_name = "TID", value_parser = values::ids, help_heading = "Target")]
    pub(super) tids: Vec<Ids>,
    /// With -p, also attach to the children that already run, and to theirs
    #[arg(long, help_heading = "Target")]
    pub descendants: bool,
    /// Whether this is the one look that --waits takes.
    #[arg(skip)]
    pub is_snapshot: bool,
    /// Trace every process but rtrace and those that read its output
    #[arg(short, long = "all-cpus", help_heading = "Target")]
    pub all: bool,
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
    pub(super) follow: u8,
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
    pub(super) stacks: bool,
    /// How stacks are taken (dwarf, fp or no), and how much of each is copied
    #[arg(long, value_name = "MODE[,BYTES]", value_parser = spec::parse_call_graph, help_heading = "Stacks")]
    pub(super) call_graph: Option<Terms>,
    /// Show at most this many frames
    #[arg(long, alias = "stack-trace-frame-limit", value_name = "N", value_parser = spec::parse_max_stack, help_heading = "Stacks")]
    pub(super) max_stack: Option<usize>,
    /// Leave Python's frames out of stacks
    #[arg(long, help_heading = "Stacks")]
    pub native_only: bool,

    /// Show what a probe's pointers point to, this many pointers deep
    #[arg(long, value_name = "N", value_parser = spec::parse_deref, help_heading = "Output")]
    pub(super) deref: Option<u8>,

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

    /// Write the trace here, not to standard error; - is standard output, and |COMMAND a command
    #[arg(short, long, value_name = "FILE", allow_hyphen_values = true, value_hint = ValueHint::FilePath, help_heading = "Output")]
    pub output: Option<PathBuf>,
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
    #[arg(short, long, value_name = "N", default_value_t = 32, help_heading = "Output")]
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
    pub(super) summary_only: bool,
    /// Show the trace, then that summary
    #[arg(short = 'C', help_heading = "Summaries")]
    pub(super) trace_and_totals: bool,

    /// With -p, show what each thread waits for and who has it, and exit
    #[arg(long, help_heading = "Answers")]
    pub waits: bool,

    /// The size of every ring, in pages or with a unit such as 16M
    #[arg(short = 'm', long = "mmap-pages", value_name = "PAGES", value_parser = values::ring_size, help_heading = "Capture")]
    pub ring_size: Option<usize>,
    /// The clock: monotonic, boottime or tai; without system calls also monotonic_raw or realtime
    #[arg(long = "clockid", value_name = "CLOCK", default_value = "monotonic", value_parser = values::clock, help_heading = "Capture")]
    pub clock: libc::clockid_t,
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
#[derive(Args, Clone)]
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
    pub(super) hex: u8,
    /// As -x; or which strings: none, non-ascii-chars, non-ascii or all
    #[arg(long = "strings-in-hex", value_name = "WHICH", num_args = 0..=1, require_equals = true, default_missing_value = "non-ascii", value_parser = strace::values::hex_mode, help_heading = "Output")]
    pub(super) hex_modes: Vec<HexMode>,
    /// Show the time of day; twice, with microseconds; three times, since the epoch
    #[arg(short = 't', action = ArgAction::Count, help_heading = "Output")]
    pub(super) time: u8,
    /// Show the time since the previous event
    #[arg(short, conflicts_with = "time", help_heading = "Output")]
    relative: bool,
    /// The same, to s, ms, us or ns
    #[arg(long = "relative-timestamps", value_name = "PRECISION", conflicts_with = "time", num_args = 0..=1, require_equals = true, default_missing_value = "us", value_parser = strace::values::precision, help_heading = "Output")]
    pub(super) relative_decimals: Option<u32>,
    /// Show each call's duration in --format strace; the other formats always do
    #[arg(short = 'T', help_heading = "Output")]
    durations: bool,
    /// The same, to s, ms, us or ns
    #[arg(long = "syscall-times", value_name = "PRECISION", num_args = 0..=1, require_equals = true, default_missing_value = "us", value_parser = strace::values::precision, help_heading = "Output")]
    pub(super) duration_decimals: Option<u32>,
    /// Show only a summary, per thread and in total
    #[arg(long, help_heading = "Summaries")]
    summary: bool,
    /// Show the trace, then a summary per thread and in total
    #[arg(long, help_heading = "Summaries")]
    with_summary: bool,
    /// Count each error by name in the summary
    #[arg(long, help_heading = "Summaries")]
    errno_summary: bool,
    #[command(flatten)]
    pub(super) answers: super::answers::AnswerArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Colour {
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Engine {
    /// The kernel engine where it is allowed, or else ptrace
    Auto,
    /// BPF and perf events, which need root and never stop the target
    Kernel,
    /// Needs no privilege, but stops the target at each event
    Ptrace,
}

impl TraceArgs {
    /// As if no option were given.
    pub(super) fn defaults() -> Self {
        <super::Cli as clap::Parser>::parse_from(["rtrace"]).trace
    }

    /// Nothing is cut shorter than it was recorded.
    pub fn for_replay() -> Self {
        Self { string_limit: usize::MAX, ..Self::defaults() }
    }

    pub fn decoding(&self) -> syscall::Options {
        let descriptors = [Detail::Number, Detail::Path, Detail::Endpoint]
            [usize::from(self.describe.max(self.implied_detail()).min(2))];
        let descriptors = match self.strace.qualifiers.descriptor_details {
            None => descriptors,
            Some(chosen) if chosen.0 == 0 => Detail::Number,
            Some(chosen) => Detail::Chosen(chosen),
        };
        syscall::Options { limit: self.string_limit, descriptors, is_unabridged: false }
    }

    pub fn needs_wall_time(&self) -> bool {
        self.show.time > 0 || !self.strace.timestamps.is_empty()
    }

    /// Those of -e, then those that --pf stands for.
    pub fn event_texts(&self) -> impl Iterator<Item = &str> {
        let faults = self.faults.as_deref().map(|kind| match kind {
            "maj" => "major-faults",
            "min" => "minor-faults",
            _ => "major-faults,minor-faults",
        });
        self.events.iter().map(String::as_str).chain(faults)
    }

    pub fn pids(&self) -> Vec<u32> {
        self.pids.iter().flat_map(|ids| ids.0.clone()).collect()
    }

    pub fn tids(&self) -> Vec<u32> {
        self.tids.iter().flat_map(|ids| ids.0.clone()).collect()
    }

    pub fn attaches(&self) -> bool {
        !self.pids.is_empty() || !self.tids.is_empty()
    }

    pub fn is_system_wide(&self) -> bool {
        let only_cpus = self.cpu.is_some() && self.command.is_empty() && !self.attaches();
        self.all || self.uid.is_some() || self.cgroup.is_some() || only_cpus
    }

    /// What applies to every event that has no term of its own.
    pub fn global_terms(&self) -> Terms {
        let call_graph = (self.stacks
            || self.summary_keys().contains(&crate::output::SummaryKey::Stack)
            || self.show.min_stack.is_some())
        .then_some(StackMode::Dwarf);
        self.call_graph.clone().unwrap_or_default().over(&Terms {
            call_graph,
            max_stack: self.max_stack,
            deref: self.deref,
            ..Terms::default()
        })
    }

    pub fn hex_mode(&self) -> HexMode {
        // A bare --strings-in-hex counts as one -x.
        let bare = self.show.hex_modes.iter().filter(|mode| **mode == HexMode::Binary).count();
        let count = (usize::from(self.show.hex) + bare).min(2);
        match self.show.hex_modes.last() {
            None | Some(HexMode::Binary) => [HexMode::None, HexMode::Binary, HexMode::All][count],
            Some(mode) => *mode,
        }
    }

    pub fn time_style(&self) -> Option<TimeStyle> {
        self.wall_time_style().or(self.relative_decimals().map(TimeStyle::SincePrevious))
    }

    pub fn wall_time_style(&self) -> Option<TimeStyle> {
        match self.show.time {
            0 => strace::values::Timestamps::style(&self.strace.timestamps),
            1 => Some(TimeStyle::TimeOfDay(0)),
            2 => Some(TimeStyle::TimeOfDay(6)),
            _ => Some(TimeStyle::SinceEpoch(6)),
        }
    }

    pub fn relative_decimals(&self) -> Option<u32> {
        self.show.relative_decimals.or(self.show.relative.then_some(6))
    }

    pub fn duration_decimals(&self) -> Option<u32> {
        self.show.duration_decimals.or(self.show.durations.then_some(6))
    }

    /// What follows the `|` or the `!` of `-o`.
    pub fn output_command(&self) -> Option<&std::ffi::OsStr> {
        use std::os::unix::ffi::OsStrExt;
        let [b'|' | b'!', command @ ..] = self.output.as_ref()?.as_os_str().as_bytes() else {
            return None;
        };
        Some(OsStrExt::from_bytes(command))
    }

    pub fn summary(&self) -> Option<SummaryOptions> {
        let per_thread = self.show.summary || self.show.with_summary;
        let wanted = per_thread
            || self.breakdown().is_some()
            || self.summary_only
            || self.trace_and_totals
            || self.show.errno_summary;
        wanted.then_some(SummaryOptions { per_thread, errnos: self.show.errno_summary })
    }

    /// A note would break JSON or CSV that goes to standard error too.
    pub fn explains_unknowns(&self) -> bool {
        let would_break =
            self.output.is_none() && matches!(self.format, Format::Json | Format::Csv);
        self.quiet == 0 && self.shows_events() && !would_break
    }

    pub fn shows_events(&self) -> bool {
        self.trace_and_totals || self.show.with_summary || self.summary().is_none()
    }

    /// Refuses the combinations that clap cannot express.
    pub fn check(&self) -> Result<()> {
        let launches = !self.command.is_empty();
        let starts_with_number = self
            .command
            .first()
            .and_then(|word| word.to_str())
            .is_some_and(|word| word.parse::<u32>().is_ok());
        let faults = [
            (self.all && starts_with_number, ALIGN_HINT),
            (
                !launches && !self.attaches() && !self.is_system_wide(),
                "nothing to trace: give a command, -p PID or -a; see --help",
            ),
            (
                self.attaches() && self.is_system_wide(),
                "-p and --tid cannot be combined with -a, --uid or --cgroup",
            ),
            (
                !launches && (self.user.is_some() || !self.environment.is_empty()),
                "-u and -E apply only to a command that rtrace launches",
            ),
        ];
        first_fault(&faults)?;
        self.check_strace_options()?;
        self.check_output()
    }

    pub(super) fn check_output(&self) -> Result<()> {
        self.check_answers()?;
        first_fault(&[
            (!self.fields.is_empty() && self.format != Format::Csv, "--fields needs --format csv"),
            (
                self.format == Format::Csv && self.shows_events() && self.summary().is_some(),
                "one CSV file cannot hold both a trace and a summary; use -c or --summary",
            ),
        ])
    }
}

pub(super) fn first_fault(faults: &[(bool, &str)]) -> Result<()> {
    faults
        .iter()
        .find(|(found, _)| *found)
        .map_or(Ok(()), |(_, message)| Err(Failure::usage(*message)))
}
