//! The command line, as clap defines it. Depends on `spec`, `output` and `target` for the types
//! of option values.

mod foreign;
mod trace;
mod values;

use clap::{CommandFactory, Parser, Subcommand};

pub use trace::{Colour, TraceArgs};

const AFTER_HELP: &str = "\
Events (-e EVENT[/TERM,.../][,EVENT...]):
  openat  open*  %file  !close      system calls, by name, glob, class or negation
  probe_libc:inet_pton              a function in the program or one of its libraries
  uprobe:PATH:FUNCTION              the same, by path

Terms, each overriding the global option for its event:
  call-graph=dwarf|fp|no  max-stack=N  stack-size=BYTES  name=NAME  nr=N

Examples:
  rtrace -e %file -Z -- make                       which files does it fail to find?
  rtrace -k -p 1234                                what is it stuck on?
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
    #[command(flatten)]
    pub trace: TraceArgs,
}

#[derive(Subcommand)]
pub enum Action {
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

/// Words kept for subcommands, so that adding one changes the meaning of no command line.
const RESERVED: [&str; 8] =
    ["record", "script", "report", "inject", "probe", "list", "buildid-cache", "doctor"];

/// Prints help or the version and exits, if that is what was asked for.
pub fn parse() -> anyhow::Result<Cli> {
    let first = std::env::args_os().nth(1).unwrap_or_default();
    if let Some(word) = RESERVED.iter().find(|word| first == **word) {
        let message = format!(
            "this version has no subcommand {word}; to trace a program of that name, write rtrace -- {word}"
        );
        return Err(crate::error::Failure::usage(message));
    }
    Cli::try_parse().map_err(|error| foreign::explain(&error).unwrap_or_else(|| error.exit()))
}

pub fn definition() -> clap::Command {
    Cli::command()
}
