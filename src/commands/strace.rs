//! Strace mode.

use std::ffi::OsString;

use anyhow::{Result, anyhow};
use nix::errno::Errno;

use super::trace::{self, Unwritable};
use crate::cli;
use crate::target::End;

pub fn run(options: &[OsString]) -> Result<End> {
    trace::run(&cli::strace::parse(options)?).map_err(|error| {
        let number = error.downcast_ref().and_then(std::io::Error::raw_os_error);
        match (error.downcast_ref(), number) {
            (Some(Unwritable(name)), Some(number)) => {
                anyhow!("Can't fopen '{name}': {}", Errno::from_raw(number).desc())
            }
            _ => error,
        }
    })
}
