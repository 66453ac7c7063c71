//! `rtrace script`.

use std::io::{BufWriter, IsTerminal, Write};

use anyhow::{Result, bail};

use super::destination::{self, Destination};
use crate::answers::Answers;
use crate::cli::ScriptArgs;
use crate::error::note;
use crate::output::{Output, Part};
use crate::recording::{self, Catalog};
use crate::session::replay::{self, Wanted, replay, written};

pub fn run(script: &ScriptArgs) -> Result<()> {
    let mut config = script.config()?;
    let mut input = replay::open(script.replay.input.as_deref())?;
    let destination = Destination::new(Some(&script.output));
    if script.dump {
        let (mut out, mut result) = (BufWriter::new(destination.open_beside(&input)?), Ok(()));
        let dumped = recording::dump(&mut input, |text| {
            result = out.write_all(text.as_bytes());
            result.is_ok()
        });
        written(result.and_then(|()| out.flush()), &destination)?;
        input.warning.iter().for_each(note);
        return dumped;
    }
    let catalog = Catalog::read(&mut input)?;
    if config.output.time.is_some_and(crate::output::TimeStyle::is_wall_time)
        && !catalog.clock.has_wall_time()
    {
        bail!("{} does not say what time of day it was; record with -k mono", input.name);
    }
    let file = destination.open_beside(&input)?;
    let layout = &mut config.output.perf;
    layout.iter_mut().for_each(|layout| layout.name_width = catalog.name_width);
    let stacks = !script.hide_stacks;
    let wanted = Wanted {
        stacks,
        call_stacks: stacks,
        lines: layout.as_ref().is_some_and(|layout| layout.shown.contains(&Part::Srcline)),
        printed_formats: layout.is_some(),
        only_counts: false,
        progress: !file.is_terminal(),
    };
    let options = destination::options(&config, Some(&file), catalog.clock);
    let (mut output, is_live) = (Output::new(file, &options), input.size.is_none());
    let mut answers = Answers::new(config.questions);
    let (warnings, read) = replay(input, catalog, &mut config, &wanted, &mut answers, |event| {
        match event {
            Some(event) => output.push(event),
            None if is_live => output.flush(),
            None => {}
        }
        !output.has_failed()
    });
    output.answer(answers.finish());
    let totals = written(output.finish(), &destination)?;
    warnings.iter().for_each(note);
    replay::note_loss(totals.map_or(0, |totals| totals.lost));
    read
}
