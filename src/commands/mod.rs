//! One file per subcommand. They only wire the stages together.
//!
//! Depends on `abi`, `answers`, `binary`, `capture`, `cli`, `decode`, `model`, `os`, `output`, `probe`,
//! `recording`, `session`, `spec`, `target` and `why`.

pub mod cache;
mod completion;
pub mod completions;
mod destination;
pub mod doctor;
pub mod inject;
pub mod list;
pub mod manual;
pub mod probe;
pub mod report;
pub mod script;
pub mod strace;
pub mod trace;
pub mod waits;

use std::io::{self, Write};

use anyhow::{Context, Result};

/// Names come from files that anyone could have made, and must not drive the terminal.
fn print(lines: impl IntoIterator<Item = String>) -> Result<()> {
    let text: String = lines
        .into_iter()
        .map(|line| crate::error::printable(&line.replace('\n', "\\n")) + "\n")
        .collect();
    write(&text)
}

fn write(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}
