//! `rtrace completions`.

use std::io::Write;

use anyhow::{Context, Result};

use crate::cli::{self, Shell};

pub fn run(shell: Shell) -> Result<()> {
    let shell = match shell {
        Shell::Bash => clap_complete::Shell::Bash,
        Shell::Zsh => clap_complete::Shell::Zsh,
        Shell::Fish => clap_complete::Shell::Fish,
    };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli::definition(), "rtrace", &mut script);
    std::io::stdout().write_all(&script).context("cannot write the script")
}
