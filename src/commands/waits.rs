//! `rtrace --waits`.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::destination::{self, Destination};
use crate::answers::Doubt;
use crate::answers::waits::{Copier, Survey};
use crate::config::{Attachment, Config, Target};
use crate::decode::syscall;
use crate::model::Clock;
use crate::os::procfs;
use crate::output::{Files, Options, Output};
use crate::session::Session;
use crate::session::replay::written;
use crate::spec::{EventConfig, StackMode, Terms};
use crate::target::{Attached, End};

pub fn run(mut config: Config) -> Result<End> {
    procfs::make_own()?;
    let target = &config.target;
    let named = Attached::new(&target.pids, &target.tids, target.descendants)?.scope().threads();
    let path = config.destination.path.clone();
    let destination = Destination::new(path.as_deref());
    let file = destination.open()?;
    let options =
        destination::options(&config, Some(&file), Clock::new(config.capture.clock(), false));
    let survey = Survey::new(&named);
    config.events.terms.call_graph.get_or_insert(StackMode::Dwarf);
    let graph = EventConfig::new(&Terms::default(), &config.events.terms).call_graph;
    let mut copier = Copier::new(&survey, config.decoding, graph);
    let copied = copy_calls(config, &survey, &mut copier, &destination);
    let mut output = Output::new(Files::One(file), options);
    survey.conclude(copier, &mut output);
    if let Err(error) = copied {
        output.answer(&Doubt(format!("it has no stacks: {error:#}")));
    }
    written(output.finish(), &destination)?;
    Ok(End::Status(0))
}

/// Only an engine can tell all of a thread's registers, which its stack needs.
fn copy_calls(
    mut config: Config,
    survey: &Survey,
    copier: &mut Copier,
    destination: &Destination<'_>,
) -> Result<()> {
    let is_there = |tid| procfs::start_time(tid).is_some();
    let asleep = || survey.threads.iter().filter(|it| it.call.is_some() && is_there(it.tid));
    let calls = asleep().filter_map(|thread| thread.call);
    let mut names: Vec<_> = calls.map(|call| syscall::name(call.abi, call.number)).collect();
    tiny_sort::stable::sort(&mut names);
    names.dedup();
    if names.is_empty() {
        return Ok(());
    }
    let tids = asleep().map(|thread| thread.tid.0).collect();
    config.target = Target { tids, ignores_new_children: true, ..Target::default() };
    config.events.specs = names.iter().map(|name| format!("?{name}")).collect();
    config.capture.is_snapshot = true;
    config.remarks.attachment = Attachment::Unsaid;
    config.remarks.omits_advice = true;
    let session = Session::start(&config, &destination.path())?;
    copier.started = session.clock.now();
    let warnings = Output::new(Files::One(Destination::StandardError.open()?), Options::default());
    let end = session.run(vec![copier], &Rc::new(RefCell::new(warnings)), "standard error");
    end.map(drop).context("cannot copy them")
}
