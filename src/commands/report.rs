//! `rtrace report`.

use std::io::IsTerminal;

use anyhow::Result;

use super::destination::Destination;
use crate::answers::report::Format;
use crate::cli::ReportArgs;
use crate::error::Failure;
use crate::recording::Catalog;
use crate::session::replay;

pub fn run(args: &ReportArgs) -> Result<()> {
    let mut input = replay::open(args.replay.input.as_deref())?;
    let catalog = Catalog::read(&mut input)?;
    let destination = Destination::new(Some(&args.output));
    let file = destination.open_beside(&input)?;
    if args.format == Format::Perfetto && file.is_terminal() {
        return Err(Failure::usage("a Perfetto trace is not text; name a file with -o"));
    }
    let mut config = args.config(&input.name);
    config.output.clock = catalog.clock;
    replay::run(input, catalog, config, file, &destination)
}
