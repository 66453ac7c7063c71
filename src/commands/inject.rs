//! `rtrace inject`.

use std::path::Path;

use anyhow::{Context, Result};

use crate::cli::InjectArgs;
use crate::error::note;
use crate::recording::{self, Injection, RecordingFile};
use crate::session::replay::{self, Progress};

pub fn run(args: &InjectArgs) -> Result<()> {
    let input = replay::open(args.input.as_deref())?;
    let destination = RecordingFile::create(&args.output)?;
    let beside =
        destination.file_path().and_then(Path::parent).filter(|folder| *folder != Path::new(""));
    let folder = || {
        beside
            .unwrap_or(".".as_ref())
            .canonicalize()
            .context("cannot find the folder to write JIT code to")
    };
    let injection =
        Injection { jit_folder: args.jit.then(folder).transpose()?, build_ids: args.build_ids };
    let progress = Progress::new(&input, true);
    let warnings =
        recording::inject(input, destination, injection, move |offset| progress.reach(offset))?;
    warnings.iter().for_each(note);
    Ok(())
}
