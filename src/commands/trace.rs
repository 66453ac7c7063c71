//! The main command.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;

use super::destination::{self, Destination};
use crate::abi::signal;
use crate::answers::Answers;
use crate::cli::TraceArgs;
use crate::os::output_file::{self, Readers};
use crate::output::{ExactLayout, Files, Options, Output, ThreadFiles};
use crate::session::{Display, Purpose, Selection, Session, Surroundings};
use crate::symbols::Mode;
use crate::target::End;
use crate::timeline::{Filter, Timeline};

pub fn run(args: &TraceArgs) -> Result<End> {
    let destination = Destination::new(args.output.as_deref());
    if args.output_command().is_some() && args.is_system_wide() {
        return Err(crate::error::Failure::usage(
            "the command of -o would trace its own reading; use -o - and a pipe",
        ));
    }
    let (selection, session) = Session::start(args, &destination.path(), Purpose::Show)?;
    let (files, reader) = open(args, &session, &destination)?;
    let file = if let Files::One(file) = &files { Some(file) } else { None };
    let options = Options {
        exact: args.strace.is_drop_in.then(|| exact_layout(args, &selection, &session)),
        ..destination::options(args, file, session.clock)
    };
    let output = Rc::new(RefCell::new(Output::to(files, &options)));
    let waiting = Rc::downgrade(&output);
    let before_waiting =
        Box::new(move || waiting.upgrade().iter().for_each(|output| output.borrow_mut().flush()));
    let surroundings = Surroundings::new(args, &session, Mode::Live { before_waiting });
    let settings = surroundings.settings(args, &selection);
    let filter = Filter::new(selection.criteria(args, session.clock.now()));
    let (timeline, destination) = (Timeline::new(&settings), destination.to_string());
    let (mut answers, captured) = (Answers::new(args.questions()), selection.captured());
    session.attached_processes().into_iter().for_each(|running| answers.adopt(running));
    let end = session.run(Display { timeline, filter, answers, captured, output, destination });
    if let Some(mut reader) = reader {
        // It fails if the reader has ended already, and the supervisor has reaped it.
        let _ = reader.wait();
    }
    end
}

/// Also returns the process that reads the trace, if `-o` names a command.
fn open(
    args: &TraceArgs,
    session: &Session<'_>,
    destination: &Destination<'_>,
) -> Result<(Files, Option<Child>)> {
    if let Some(command) = args.output_command() {
        let (exit, entry) = std::io::pipe().context("cannot make a pipe")?;
        let reader = Command::new("/bin/sh").arg("-c").arg(command).stdin(exit).spawn();
        let reader = reader.context("cannot start the command of -o")?;
        return Ok((Files::One(OwnedFd::from(entry).into()), Some(reader)));
    }
    let Destination::File(path) = destination else {
        return Ok((Files::One(destination.open()?), None));
    };
    let appends = args.strace.appends;
    let readers = if args.strace.is_drop_in { Readers::Anyone } else { Readers::Owner };
    let explain = |error: std::io::Error, name: String| match error.raw_os_error() {
        Some(number) if args.strace.is_drop_in => {
            anyhow!("Can't fopen '{name}': {}", Errno::from_raw(number).desc())
        }
        _ => anyhow!(error).context(format!("cannot write the trace to {name}")),
    };
    if args.strace.output_separately {
        // Of a whole system's threads, most have no event.
        let first = session.first_threads().first().copied().filter(|_| !args.is_system_wide());
        let files = ThreadFiles::new(path.into(), appends, readers, first);
        let files = files.map_err(|error| {
            explain(error, format!("{destination}.{}", first.unwrap_or_default()))
        })?;
        return Ok((Files::PerThread(files), None));
    }
    let file = output_file::open(path, appends, readers);
    Ok((Files::One(file.map_err(|error| explain(error, destination.to_string()))?), None))
}

fn exact_layout(args: &TraceArgs, selection: &Selection, session: &Session<'_>) -> ExactLayout {
    let (strace, first_threads) = (&args.strace, session.first_threads());
    let is_to_stderr = args.output.is_none();
    let is_file_per_thread = strace.output_separately && !is_to_stderr;
    let shares_file =
        !is_to_stderr && !is_file_per_thread && (!args.no_inherit || first_threads.len() > 1);
    let hidden = (1..=signal::LAST).filter(|&number| !selection.signals.contains(number));
    ExactLayout {
        first_threads,
        is_to_stderr,
        is_file_per_thread,
        always_shows_pid: strace.always_show_pid || shares_file,
        names_pids: strace.qualifiers.names_pids,
        also_relative: args.wall_time_style().and(args.relative_decimals()),
        silenced: strace.qualifiers.silenced.unwrap_or_default(),
        hidden_signals: hidden.map(|number| signal::name_or_number(number).into()).collect(),
        most_calls: strace.syscall_limit,
    }
}
