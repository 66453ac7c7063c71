//! `rtrace script`.

use std::io::{BufWriter, Write};

use anyhow::{Result, bail};

use super::destination::{self, Destination};
use crate::cli::ScriptArgs;
use crate::error::note;
use crate::output::TimeStyle;
use crate::recording::{self, Catalog};
use crate::session::replay::{self, written};

pub fn run(mut script: ScriptArgs) -> Result<()> {
    // Bad options are refused before any input is waited for.
    script.config()?;
    let mut input = replay::open(script.replay.input.as_deref())?;
    let destination = Destination::new(Some(&script.output));
    if script.dump {
        let (mut out, mut result) = (BufWriter::new(destination.open_beside(&input)?), Ok(()));
        let dumped = recording::dump(&mut input, |text| {
            result = out.write_all(text.as_bytes());
            result.is_ok()
        });
        written(result.and_then(|()| out.flush()), &destination)?;
        if let Some(warning) = &input.warning {
            note(warning);
        }
        return dumped;
    }
    let catalog = Catalog::read(&mut input)?;
    script.show.answers.requests |= catalog.calls.requests.is_some();
    script.show.answers.wall_time |= catalog.has_switches();
    script.show.answers.heap = catalog.bytes_per_stack().or(script.show.answers.heap);
    let mut config = script.config()?;
    // It was recorded for an answer alone.
    config.filters.criteria.hide_exits |=
        catalog.captured.is_some() && catalog.calls.iter().next().is_none();
    if config.output.time.is_some_and(TimeStyle::is_wall_time) && !catalog.clock.has_wall_time() {
        bail!("{} does not say what time of day it was; record with -k mono", input.name);
    }
    let file = destination.open_beside(&input)?;
    config.output = destination::options(&config, Some(&file), catalog.clock);
    if let Some(layout) = &mut config.output.perf {
        layout.name_width = catalog.name_width;
    }
    replay::run(input, catalog, config, file, &destination)
}
