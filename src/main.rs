//! rtrace: system calls and function probes in one stream, with unwound stacks.
//!
//! The folders are the stages of one pipeline, which docs/architecture.md describes.

mod abi;
mod arch;
mod binary;
mod capture;
mod cli;
mod commands;
mod error;
mod model;
mod output;
mod probe;
mod spec;
mod stack;
mod syscall;
mod target;
#[cfg(test)]
mod testing;
mod timeline;
mod tracefs;

use cli::Action;
use target::End;

fn main() {
    let end = run().unwrap_or_else(|error| {
        error::note(format_args!("{error:#}"));
        End::Status(error.downcast_ref::<error::Failure>().map_or(1, |failure| failure.status))
    });
    end.carry_out()
}

fn run() -> anyhow::Result<End> {
    let cli = cli::parse()?;
    cli.buildid_dir.as_deref().into_iter().for_each(binary::Cache::choose);
    match cli.subcommand {
        Some(Action::Probe(args)) => commands::probe::run(&args)?,
        Some(Action::List(args)) => commands::list::run(&args)?,
        Some(Action::BuildidCache(args)) => commands::cache::run(&args)?,
        None => return commands::trace::run(&cli.trace),
        Some(Action::Completions { shell }) => commands::completions::run(shell)?,
    }
    Ok(End::Status(0))
}
