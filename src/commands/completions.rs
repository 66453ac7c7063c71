//! `rtrace completions`.

use anyhow::Result;

use super::completion;
use crate::cli::{CompletionArgs, Shell};

pub fn run(args: &CompletionArgs) -> Result<()> {
    let Some(cursor) = args.cursor else {
        let script = match args.shell {
            Shell::Bash => include_str!("../../completions/rtrace.bash"),
            Shell::Zsh => include_str!("../../completions/_rtrace"),
            Shell::Fish => include_str!("../../completions/rtrace.fish"),
        };
        return super::write(script);
    };
    let words: Vec<_> = args.words.iter().map(|word| word.to_string_lossy().into()).collect();
    super::write(
        &(completion::complete(args.shell, &words, cursor, &args.breaks).join("\n") + "\n"),
    )
}
