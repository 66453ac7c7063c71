//! rtrace: system calls and function probes in one stream, with unwound stacks.
//!
//! The folders are the stages of one pipeline, which docs/architecture.md describes.

mod abi;
mod answers;
mod arch;
mod binary;
mod capture;
mod cli;
mod commands;
mod config;
mod decode;
mod error;
mod fetch;
#[cfg(fuzzing)]
pub mod fuzz;
mod interpreter;
mod model;
mod os;
mod output;
mod probe;
mod recording;
mod requests;
mod session;
mod spec;
mod symbols;
mod system;
mod target;
#[cfg(test)]
mod testing;
mod timeline;
mod unwind;
mod why;

use cli::Action;
use target::End;

/// The whole program. This crate is a library only so that its parsers can be fuzzed.
#[doc(hidden)]
pub fn main() -> ! {
    os::allocator::fit_within_limit();
    let words: Vec<_> = std::env::args_os().collect();
    if let Some((name, options)) = cli::strace::invocation(&words) {
        error::go_by(name);
        let end = commands::strace::run(options);
        end.unwrap_or_else(|error| {
            error::note(os::limits::describe(&error));
            End::Status(1)
        })
        .carry_out()
    }
    let end = run().unwrap_or_else(|error| {
        error::note(os::limits::describe(&error));
        End::Status(error.downcast_ref::<error::Failure>().map_or(1, |failure| failure.status))
    });
    end.carry_out()
}

fn run() -> anyhow::Result<End> {
    let cli = cli::parse()?;
    if let Some(folder) = &cli.buildid_dir {
        binary::Cache::choose(folder);
    }
    binary::allow_downloads(cli.subcommand.as_ref().is_none_or(Action::may_download));
    match cli.subcommand {
        Some(Action::Record(args)) => return commands::trace::run(&args.config()?),
        Some(Action::Script(args)) => commands::script::run(args)?,
        Some(Action::Report(args)) => commands::report::run(&args)?,
        Some(Action::Inject(args)) => commands::inject::run(&args)?,
        Some(Action::Probe(args)) => commands::probe::run(&args)?,
        Some(Action::List(args)) => commands::list::run(&args)?,
        Some(Action::BuildidCache(args)) => commands::cache::run(&args)?,
        Some(Action::Doctor) => return commands::doctor::run(),
        None if cli.trace.waits => return commands::waits::run(cli.trace.into_config()?),
        None => return commands::trace::run(&cli.trace.into_config()?),
        Some(Action::Completions(args)) => commands::completions::run(&args)?,
        Some(Action::Manual) => commands::manual::run()?,
    }
    Ok(End::Status(0))
}
