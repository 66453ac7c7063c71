//! `rtrace record`.

use std::path::Path;

use anyhow::Result;

use super::destination::Destination;
use crate::cli::RecordArgs;
use crate::recording::RecordingFile;
use crate::session::{Purpose, Recorder, Session, Surroundings};
use crate::symbols::Mode;
use crate::target::End;

pub fn run(record: &RecordArgs) -> Result<End> {
    let config = &record.config()?;
    let reached_by = Destination::new(Some(&record.output)).path();
    let (selection, session) = Session::start(
        config,
        &reached_by,
        Purpose::Record { to_stdout: record.output == Path::new("-") },
    )?;
    // The probes have their debug files by now, and stacks are named in the replay.
    crate::binary::allow_downloads(false);
    let file = RecordingFile::create(&record.output)?;
    let surroundings = Surroundings::new(config, &session, Mode::Record);
    let settings = surroundings.settings(config, &selection);
    session.run(Recorder::new(file, config, &selection, &settings, !record.no_cache))
}
