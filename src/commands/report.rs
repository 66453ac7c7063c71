//! `rtrace report`.

use std::io::{BufWriter, IsTerminal};

use anyhow::Result;

use super::destination::Destination;
use crate::cli::ReportArgs;
use crate::error::{Failure, note};
use crate::output::report::{Format, Options, Report, Weight};
use crate::recording::Catalog;
use crate::session::replay::{self, Wanted, replay, written};

pub fn run(args: &ReportArgs) -> Result<()> {
    let mut input = replay::open(args.replay.input.as_deref())?;
    let catalog = Catalog::read(&mut input)?;
    let destination = Destination::new(Some(&args.output));
    let file = destination.open_beside(&input)?;
    if args.format == Format::Perfetto && file.is_terminal() {
        return Err(Failure::usage("a Perfetto trace is not text; name a file with -o"));
    }
    let options = Options {
        format: args.format,
        keys: args.keys.clone(),
        weight: args.weight.unwrap_or(if args.format == Format::Text {
            Weight::Period
        } else {
            Weight::Samples
        }),
        trees: args.trees.flatten(),
        children: args.children,
        least_percent: args.least_percent,
        title: input.name.clone(),
        clock: catalog.clock,
    };
    let wanted = Wanted {
        stacks: options.needs_stacks(),
        call_stacks: true,
        lines: false,
        printed_formats: false,
        only_counts: args.format != Format::Perfetto,
        progress: true,
    };
    let (mut report, mut result) =
        (Report::new(BufWriter::with_capacity(128 << 10, file), &options), Ok(()));
    let (warnings, read) =
        replay(input, catalog, &mut args.config(), &wanted, &mut Default::default(), |event| {
            if let (Some(event), true) = (event, result.is_ok()) {
                result = report.push(event);
            }
            result.is_ok()
        });
    let (totals, warning) =
        written(result.and_then(|()| report.finish()), &destination)?.unwrap_or_default();
    warnings.iter().chain(&warning).for_each(note);
    replay::note_loss(totals.lost);
    read
}
