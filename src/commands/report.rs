//! `rtrace report`.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Result, ensure};

use super::destination::Destination;
use crate::abi::{self, Classes};
use crate::answers::Question;
use crate::answers::against::{Gatherer, Run};
use crate::answers::report::Format;
use crate::cli::ReportArgs;
use crate::error::{Failure, note};
use crate::model::Abi;
use crate::recording::{Catalog, Input};
use crate::session::replay;

pub fn run(args: &ReportArgs) -> Result<()> {
    if args.against.is_some() && !args.format.is_table() {
        return Err(Failure::usage("--against makes text or JSON"));
    }
    let mut input = replay::open(args.replay.input.as_deref())?;
    let catalog = Catalog::read(&mut input)?;
    let destination = Destination::new(Some(&args.output));
    let mut config = match &args.against {
        Some(other) => {
            check_comparable(&input, &catalog)?;
            args.asking(Question::Against(read_run(args, other, &destination)?.into()))
        }
        None => args.config(&input.name, catalog.has_switches(), catalog.bytes_per_stack()),
    };
    let file = destination.open_beside(&input)?;
    if args.format == Format::Perfetto && file.is_terminal() {
        return Err(Failure::usage("a Perfetto trace is not text; name a file with -o"));
    }
    config.output.clock = catalog.clock;
    replay::run(input, catalog, config, file, &destination)
}

fn read_run(args: &ReportArgs, path: &Path, destination: &Destination<'_>) -> Result<Run> {
    let mut input = replay::open(Some(path))?;
    destination.check_beside(&input)?;
    let catalog = Catalog::read(&mut input)?;
    check_comparable(&input, &catalog)?;
    let mut gatherer = Gatherer::default();
    replay::observe(
        input,
        catalog,
        args.asking(Question::Against(Default::default())),
        &mut gatherer,
    )?;
    Ok(gatherer.run)
}

fn check_comparable(input: &Input, catalog: &Catalog) -> Result<()> {
    const REMEDY: &str = "make one with rtrace record -o FILE -- COMMAND, without -e and --last";
    let (name, request) = (&input.name, catalog.request.clone().unwrap_or_default());
    let recorded = catalog.captured.as_ref().unwrap_or(&catalog.calls);
    let is_recorded = |(number, _)| recorded.get(Abi::Native, number).is_some();
    let mut on_files =
        abi::calls(Abi::Native).filter(|(_, call)| call.classes.overlaps(Classes::FILE));
    ensure!(
        request.has_calls && on_files.all(is_recorded) && !request.keeps_last,
        "{name} does not have all system calls; {REMEDY}"
    );
    if !request.has_programs || request.has_attached {
        note(format_args!("{name} does not say how every program was started; {REMEDY}"));
    }
    Ok(())
}
