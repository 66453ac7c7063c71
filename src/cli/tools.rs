//! The options of `probe`, `list` and `buildid-cache`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum, ValueHint};

use super::values;
use crate::spec::parse_size;

#[derive(Args)]
#[command(
    group = ArgGroup::new("action").required(true).args(["words", "add", "list", "delete", "functions", "variables"]),
    after_help = "A probe is [[GROUP:]NAME=]FUNCTION[+OFFSET|%return] [VALUE...], FILE:LINE [VALUE...] or %sdt_PROVIDER:NAME.

Examples:
  rtrace probe -x libc -F 'inet_*'                 which functions are there?
  rtrace probe -x libc inet_pton                   define probe_libc:inet_pton"
)]
pub struct ProbeArgs {
    /// A probe to define
    #[arg(value_name = "PROBE")]
    pub words: Vec<String>,
    /// The program or library; without it, the kernel
    #[arg(short = 'x', long = "exec", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub file: Option<PathBuf>,
    /// Define this probe
    #[arg(short, long, value_name = "PROBE")]
    pub add: Vec<String>,
    /// List the lasting probes
    #[arg(short, long, value_name = "GLOB", num_args = 0..=1, default_missing_value = "*")]
    pub list: Option<String>,
    /// With --list, list the probes in the build-id cache instead
    #[arg(long, requires = "list")]
    pub cache: bool,
    /// Delete the lasting probes that match
    #[arg(short, long = "del", value_name = "GLOB")]
    pub delete: Vec<String>,
    /// List the functions that can be probed
    #[arg(short = 'F', long = "funcs", value_name = "GLOB", num_args = 0..=1, default_missing_value = "*")]
    pub functions: Option<String>,
    /// List the variables that can be fetched at a function or line
    #[arg(short = 'V', long = "vars", value_name = "FUNCTION", requires = "file")]
    pub variables: Option<String>,
    /// Add a probe whose name is taken, with a number after that name
    #[arg(short, long)]
    pub force: bool,
    /// Say nothing on success
    #[arg(short, long)]
    pub quiet: bool,
}

#[derive(Args)]
pub struct ListArgs {
    /// syscall, tracepoint, sdt, probe or counter; then a glob. Either may be left out
    #[arg(value_name = "KIND|GLOB", num_args = 0..=2)]
    pub words: Vec<String>,
    /// List the markers of this running process and its libraries
    #[arg(short, long, value_name = "PID")]
    pub pid: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ListKind {
    Syscall,
    Counter,
    Tracepoint,
    Probe,
    Sdt,
}

#[derive(Args)]
#[command(
    group = ArgGroup::new("action").required(true).args(["add", "remove", "purge", "purge_all", "list", "prune"]),
    group = ArgGroup::new("rule").multiple(true).requires("prune").args(["keep", "older_than", "max_size"])
)]
pub struct CacheArgs {
    /// Store these files, with their SDT markers
    #[arg(short, long, value_name = "FILE", value_delimiter = ',', value_hint = ValueHint::FilePath)]
    pub add: Vec<PathBuf>,
    /// Remove the current build of these files
    #[arg(short, long, value_name = "FILE", value_delimiter = ',', value_hint = ValueHint::FilePath)]
    pub remove: Vec<PathBuf>,
    /// Remove every build of these files
    #[arg(short, long, value_name = "FILE", value_delimiter = ',', value_hint = ValueHint::FilePath)]
    pub purge: Vec<PathBuf>,
    /// Remove everything
    #[arg(short = 'P', long)]
    pub purge_all: bool,
    /// List each build-id and its path
    #[arg(short, long)]
    pub list: bool,
    /// Remove the builds that any of the next three rules picks
    #[arg(long, requires = "rule")]
    pub prune: bool,
    /// All but the newest N of each path
    #[arg(long, value_name = "N")]
    pub keep: Option<usize>,
    /// Those added longer ago than this, such as 30d
    #[arg(long, value_name = "AGE", value_parser = values::age)]
    pub older_than: Option<Duration>,
    /// The oldest, until the rest fit in this, such as 2G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub max_size: Option<u64>,
    /// Only say what would be removed
    #[arg(long, conflicts_with_all = ["add", "list"])]
    pub dry_run: bool,
}
