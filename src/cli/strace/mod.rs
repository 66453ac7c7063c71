//! strace's options: those that plain rtrace takes too, and strace mode, which takes them all.

mod checks;
mod getopt;
mod mode;
mod policies;
pub(super) mod values;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgAction, Args};

pub use mode::{invocation, parse};

use super::TraceArgs;
use crate::answers::summary::{TableColumn, TableOptions};
use crate::error::Failure;
use crate::model::{Messages, PidDetails};
use crate::output::ConstantStyle;
use crate::spec::{self, Qualifiers};
use crate::target::{Daemon, Interruption};

#[derive(Args, Default)]
#[command(next_help_heading = "From strace")]
pub struct StraceArgs {
    /// Show structures and environments whole
    #[arg(long)]
    no_abbrev: bool,
    /// Show them whole in all but these calls
    #[arg(long, value_name = "CALLS")]
    abbrev: Option<String>,
    /// Show structures as addresses in all but these calls
    #[arg(long, value_name = "CALLS")]
    verbose: Option<String>,
    /// Show these calls undecoded
    #[arg(long, value_name = "CALLS")]
    raw: Option<String>,
    /// Show only these signals
    #[arg(long, alias = "signals", value_name = "SIGNALS")]
    signal: Vec<String>,
    /// Show only calls that end so: successful, failed, unfinished or detached
    #[arg(long, value_name = "LIST")]
    status: Option<String>,
    /// Show only calls that use these descriptors
    #[arg(long, value_name = "FDS")]
    trace_fds: Option<String>,
    /// Dump all that is read from these descriptors
    #[arg(long, value_name = "FDS")]
    read: Option<String>,
    /// Dump all that is written to these descriptors
    #[arg(long, value_name = "FDS")]
    write: Option<String>,
    /// As -q; or silence these: attach, exit, superseded or all
    #[arg(long = "quiet", aliases = ["silent", "silence"], value_name = "LIST", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    silenced: Vec<String>,
    /// As -y; or show these of a descriptor: path, socket, dev, eventfd, pidfd, signalfd or all
    #[arg(long, value_name = "LIST", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    decode_fds: Vec<String>,
    /// Show these of a process id: comm, pidns or all
    #[arg(long, value_name = "LIST")]
    decode_pids: Option<String>,
    /// As --decode-pids comm
    #[arg(short = 'Y')]
    names_pids: bool,
    /// As --decode-pids pidns
    #[arg(long)]
    pidns_translation: bool,
    /// Show the namespaces that a call makes or enters
    #[arg(long, value_name = "WHICH", value_parser = ["new"])]
    namespace: Option<String>,
    /// Tamper with calls, as in openat:error=ENOENT:when=3
    #[arg(long, value_name = "CALLS:ACTION")]
    inject: Vec<String>,
    /// Make calls fail, with ENOSYS unless :error= names another
    #[arg(long, value_name = "CALLS[:ACTION]")]
    fault: Vec<String>,

    /// How constants are written
    #[arg(
        short = 'X',
        long = "const-print-style",
        value_name = "STYLE",
        default_value = "abbrev",
        ignore_case = true
    )]
    pub constants: ConstantStyle,
    /// The column of results in --format strace
    #[arg(long, value_name = "N", default_value_t = USUAL_COLUMN, value_parser = clap::value_parser!(u32).range(..=WIDEST_COLUMN))]
    pub columns: u32,
    /// Show where each call was made
    #[arg(short, long)]
    pub instruction_pointer: bool,
    /// Show each call's number
    #[arg(short = 'n', long)]
    pub syscall_number: bool,
    /// Show the name of each argument
    #[arg(short = 'N', long)]
    pub arg_names: bool,
    /// Show the time of day, or with unix since the epoch, to s, ms, us or ns
    #[arg(long, alias = "absolute-timestamps", value_name = "FORMAT,UNIT", num_args = 0..=1, require_equals = true, default_missing_value = "time", value_parser = values::Timestamps::parse)]
    pub(super) timestamps: Vec<values::Timestamps>,
    /// Start each line with its thread's id, which is the default
    #[arg(long)]
    pub always_show_pid: bool,
    /// Add to the file of -o
    #[arg(short = 'A', long = "output-append-mode")]
    pub appends: bool,
    /// Write each thread's events to FILE.TID, as -ff does
    #[arg(long)]
    pub output_separately: bool,

    /// Sum up wall-clock time, which is the default
    #[arg(short, long = "summary-wall-clock")]
    wall_clock: bool,
    /// Write the summary as strace does, sorted by this column
    #[arg(short = 'S', long = "summary-sort-by", value_name = "COLUMN", value_parser = values::sort_key)]
    sort_key: Option<values::SortKey>,
    /// Write the summary as strace does, with these columns
    #[arg(short = 'U', long, value_name = "COLUMNS", value_parser = values::columns)]
    summary_columns: Option<values::Columns>,
    /// Write the summary as strace does, with this much taken off each call
    #[arg(short = 'O', long = "summary-syscall-overhead", value_name = "TIME", value_parser = values::time)]
    overhead: Option<Duration>,

    /// Stop tracing a process at its exec
    #[arg(short = 'b', long, value_name = "CALL", value_parser = ["execve"])]
    pub detach_on: Option<String>,
    /// Stop tracing after this many system calls
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub syscall_limit: Option<u64>,
    /// Kill what is traced when rtrace ends
    #[arg(long, conflicts_with_all = ["pids", "tids"])]
    pub kill_on_exit: bool,
    /// Give the command this as its own name
    #[arg(long, value_name = "NAME")]
    pub argv0: Option<OsString>,
    /// Let the command keep rtrace's process id; twice, leave its group; three times, its session
    #[arg(short = 'D', action = ArgAction::Count)]
    daemon_level: u8,
    /// The same: grandchild, pgroup or session
    #[arg(long, value_name = "HOW", num_args = 0..=1, require_equals = true, default_missing_value = "grandchild", value_parser = values::daemon)]
    pub daemonize: Option<Daemon>,
    /// Whether a fatal signal ends the tracing (anywhere, waiting) or not (never, never_tstp)
    #[arg(short = 'I', long = "interruptible", value_name = "WHEN", value_parser = values::interruption)]
    pub interruption: Option<Interruption>,

    /// What the lists above and those of -e come to.
    #[arg(skip)]
    pub qualifiers: Qualifiers,
}

pub const USUAL_COLUMN: u32 = 40;
/// Each line is padded to it, so it must not be able to fill the memory.
const WIDEST_COLUMN: i64 = 1 << 16;

impl StraceArgs {
    /// Each option that stands for `-e NAME=LIST`.
    fn lists(&self) -> Vec<(&'static str, String)> {
        let single = [
            ("abbrev", self.no_abbrev.then(|| "none".into())),
            ("abbrev", self.abbrev.clone()),
            ("verbose", self.verbose.clone()),
            ("raw", self.raw.clone()),
            ("status", self.status.clone()),
            ("trace-fds", self.trace_fds.clone()),
            ("read", self.read.clone()),
            ("write", self.write.clone()),
            ("decode-pids", self.decode_pids.clone()),
            ("namespace", self.namespace.clone()),
        ];
        let single = single.into_iter().filter_map(|(name, list)| Some((name, list?)));
        let repeated = [
            ("quiet", &self.silenced),
            ("decode-fds", &self.decode_fds),
            ("inject", &self.inject),
            ("fault", &self.fault),
        ];
        let repeated = repeated
            .into_iter()
            .flat_map(|(name, lists)| lists.iter().map(move |list| (name, list.clone())));
        single.chain(repeated).collect()
    }

    pub fn shapes_table(&self) -> bool {
        self.sort_key.is_some() || self.summary_columns.is_some() || self.overhead.is_some()
    }

    pub fn table(&self, is_wall_clock: bool) -> TableOptions {
        TableOptions {
            columns: self.summary_columns.clone().unwrap_or_else(|| TableColumn::USUAL.into()),
            sorted_by: self.sort_key.unwrap_or(Some(TableColumn::Percent)),
            is_wall_clock,
            overhead: self.overhead.unwrap_or_default().as_nanos() as u64,
        }
    }
}

impl TraceArgs {
    /// Reads the lists that plain rtrace was given, and takes those of `-e` out of the events.
    pub(super) fn settle(&mut self) -> Result<()> {
        let mut lists = self.strace.lists();
        self.events.retain(|text| match spec::split_qualifier(text) {
            None | Some(("trace" | "signal", _)) => true,
            Some((name, list)) => {
                lists.push((name, list.into()));
                false
            }
        });
        self.events.extend(self.strace.signal.iter().map(|list| format!("signal={list}")));
        for (name, list) in lists {
            match (name, list.as_str()) {
                ("quiet", "") => self.quiet = self.quiet.saturating_add(1),
                ("decode-fds", "") => self.describe = self.describe.saturating_add(1),
                _ => self.strace.qualifiers.set(name, &list).map_err(Failure::usage)?,
            }
        }
        if self.strace.qualifiers.asks_for_kvm {
            return Err(Failure::usage("rtrace does not have strace's kvm="));
        }
        self.settle_shorthands();
        Ok(())
    }

    /// The options that stand for others, in either mode.
    fn settle_shorthands(&mut self) {
        let strace = &mut self.strace;
        if strace.names_pids {
            strace.qualifiers.pid_details |= PidDetails::NAME;
        }
        if strace.pidns_translation {
            strace.qualifiers.pid_details |= PidDetails::TRANSLATION;
        }
        strace.output_separately |= self.follow > 1;
        let daemons = [Daemon::Grandchild, Daemon::OwnGroup, Daemon::OwnSession];
        if strace.daemon_level > 0 {
            strace.daemonize = Some(daemons[usize::from(strace.daemon_level.min(3)) - 1]);
        }
        if strace.qualifiers.silences(Messages::ATTACH) {
            self.quiet = self.quiet.max(1);
        }
    }
}
