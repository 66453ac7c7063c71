//! The main command, and `rtrace record`.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::rc::Rc;

use anyhow::{Context, Result};

use super::destination::{self, Destination};
use crate::abi::signal;
use crate::answers::{self, Observer};
use crate::config::Config;
use crate::error::Failure;
use crate::os::output_file;
use crate::output::{Files, Output, ThreadFiles, escape};
use crate::session::{Recorder, Session};
use crate::target::End;
use crate::why;

/// The file of `-o`, which could not be opened.
#[derive(Debug)]
pub struct Unwritable(pub String);

impl std::fmt::Display for Unwritable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot write the trace to {}", self.0)
    }
}

pub fn run(config: &Config) -> Result<End> {
    trace(config).map_err(|mut error| {
        let has_own_user = config.target.command.as_ref().is_some_and(|it| it.user.is_some());
        if let Some(Failure { message, unstarted: Some((program, errno)), .. }) =
            error.downcast_mut()
            && !(has_own_user && *errno == libc::EACCES)
            && let Some(why) = why::of_own_exec(program, *errno).filter(|why| !why.is_plain)
        {
            let mut text = Vec::new();
            escape::name(&mut text, why.text.as_bytes());
            *message += &format!("; {}", String::from_utf8_lossy(&text));
        }
        error
    })
}

fn trace(config: &Config) -> Result<End> {
    let destination = Destination::new(config.destination.path.as_deref());
    let read_by_others = match &config.recording {
        Some(recording) if config.questions.is_empty() => {
            Destination::new(Some(&recording.path)).path()
        }
        _ => destination.path(),
    };
    let session = Session::start(config, &read_by_others)?;
    if config.questions.is_empty() {
        // The probes have their debug files by now, and stacks are named in the replay.
        crate::binary::allow_downloads(false);
    }
    let (files, reader) = open(config, &session, &destination)?;
    let file = if let Files::One(file) = &files { Some(file) } else { None };
    let mut options = destination::options(config, file, session.clock);
    if let Some(layout) = &mut options.exact {
        let hidden =
            (1..=signal::LAST).filter(|&number| !session.selection.signals.contains(number));
        layout.hidden_signals =
            hidden.map(|number| signal::name_or_number(number).into()).collect();
        layout.first_threads = session.first_threads();
    }
    let mut observers: Vec<Box<dyn Observer>> = Vec::new();
    if let Some(recording) = &config.recording {
        observers.push(Box::new(Recorder::new(recording, &session)?));
    }
    // As a note on a `?` is, it is left out where advice is, and where it would break JSON.
    if config.filters.criteria.explains
        && let Some(unseen) = answers::Unseen::among(&config.events.specs)
    {
        observers.push(Box::new(unseen));
    }
    let mut output = Output::new(files, options);
    observers.extend(answers::observers(&config.questions, &mut output, session.has_spare_cpu()));
    let output = Rc::new(RefCell::new(output));
    let end = session.run(
        observers.iter_mut().map(|it| &mut **it as _).collect(),
        &output,
        &destination.to_string(),
    );
    // The reader ends with its pipe.
    drop(output);
    if let Some(mut reader) = reader {
        // It fails if the reader has ended already, and the supervisor has reaped it.
        let _ = reader.wait();
    }
    end
}

/// Also returns the process that reads the trace, if `-o` names a command.
fn open(
    config: &Config,
    session: &Session<'_>,
    destination: &Destination<'_>,
) -> Result<(Files, Option<Child>)> {
    if let Some(command) = config.destination.command() {
        let (exit, entry) = std::io::pipe().context("cannot make a pipe")?;
        let reader = Command::new("/bin/sh").arg("-c").arg(command).stdin(exit).spawn();
        let reader = reader.context("cannot start the command of -o")?;
        return Ok((Files::One(OwnedFd::from(entry).into()), Some(reader)));
    }
    let Destination::File(path) = destination else {
        return Ok((Files::One(destination.open()?), None));
    };
    let crate::config::Destination { appends, readers, is_file_per_thread, .. } =
        config.destination;
    if is_file_per_thread {
        // Of a whole system's threads, most have no event.
        let first = if config.target.is_system_wide() {
            None
        } else {
            session.first_threads().first().copied()
        };
        let files = ThreadFiles::new(path.into(), appends, readers, first)
            .context(Unwritable(format!("{destination}.{}", first.unwrap_or_default())))?;
        return Ok((Files::PerThread(files), None));
    }
    let file = output_file::open(path, appends, readers);
    Ok((Files::One(file.context(Unwritable(destination.to_string()))?), None))
}
