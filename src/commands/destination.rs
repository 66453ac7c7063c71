//! Where text is written, and how.

use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::config::Config;
use crate::error::Failure;
use crate::model::Clock;
use crate::os::output_file::{self, Readers};
use crate::output::{Options, Screen};
use crate::recording::Input;

pub enum Destination<'a> {
    StandardError,
    StandardOutput,
    File(&'a Path),
}

impl<'a> Destination<'a> {
    pub fn new(option: Option<&'a Path>) -> Self {
        match option {
            None => Self::StandardError,
            Some(path) if path == "-" => Self::StandardOutput,
            Some(path) => Self::File(path),
        }
    }

    /// A path that leads to it, even before it is opened.
    pub fn path(&self) -> PathBuf {
        match self {
            Self::StandardError => "/proc/self/fd/2".into(),
            Self::StandardOutput => "/proc/self/fd/1".into(),
            Self::File(path) => path.into(),
        }
    }

    pub fn open_beside(&self, input: &Input) -> Result<File> {
        self.check_beside(input)?;
        self.open()
    }

    /// Refuses to write over a recording that is being read.
    pub fn check_beside(&self, input: &Input) -> Result<()> {
        if self.path().metadata().is_ok_and(|found| input.is(&found)) {
            return Err(Failure::usage(format!(
                "{self} is the recording itself; name another file with -o"
            )));
        }
        Ok(())
    }

    pub fn open(&self) -> Result<File> {
        let file = match self {
            Self::StandardError => io::stderr().as_fd().try_clone_to_owned().map(File::from),
            Self::StandardOutput => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            Self::File(path) => output_file::open(path, false, Readers::Owner),
        };
        file.with_context(|| format!("cannot write the trace to {self}"))
    }
}

impl fmt::Display for Destination<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StandardError => f.write_str("standard error"),
            Self::StandardOutput => f.write_str("standard output"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// Settles what depends on the file and on the source's clock.
pub fn options(config: &Config, file: Option<&File>, clock: Clock) -> Options {
    let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let incapable = std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
    let suits_colour = file.is_some_and(File::is_terminal) && !declined && !incapable;
    Options {
        colour: config.destination.colour.unwrap_or(suits_colour),
        clock,
        screen: file
            .and_then(terminal_size::terminal_size_of)
            .map(|(columns, lines)| Screen { columns: columns.0.into(), lines: lines.0.into() }),
        ..config.output.clone()
    }
}
