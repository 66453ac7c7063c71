//! `rtrace --waits`.

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::destination::{self, Destination};
use crate::answers::waits::{Copied, Survey};
use crate::config::{Attachment, Config, Target};
use crate::decode::syscall;
use crate::model::{Answer, Clock, Tid};
use crate::os::procfs;
use crate::output::Output;
use crate::session::replay::written;
use crate::session::{Purpose, Session, Snapshot, Surroundings};
use crate::symbols::Mode;
use crate::target::{Attached, End};

pub fn run(config: Config) -> Result<End> {
    procfs::check_own()?;
    let named = Attached::new(&config.target.pids, &config.target.tids, config.target.descendants)?
        .scope()
        .threads();
    let path = config.destination.path.clone();
    let destination = Destination::new(path.as_deref());
    let file = destination.open()?;
    let options =
        destination::options(&config, Some(&file), Clock::new(config.capture.clock(), false));
    let survey = Survey::new(&named);
    let (copies, failure) = match copy_calls(config, &survey, &destination) {
        Ok(copies) => (copies, None),
        Err(error) => (FxHashMap::default(), Some(format!("it has no stacks: {error:#}"))),
    };
    let mut output = Output::new(file, &options);
    output.answer(survey.conclude(copies));
    output
        .answer(Vec::from_iter(failure.map(|text| Answer::Doubt(crate::error::printable(&text)))));
    written(output.finish(), &destination)?;
    Ok(End::Status(0))
}

/// Only an engine can tell all of a thread's registers, which its stack needs.
fn copy_calls(
    mut config: Config,
    survey: &Survey,
    destination: &Destination<'_>,
) -> Result<FxHashMap<Tid, Copied>> {
    let mut copies = FxHashMap::default();
    let is_there = |tid| procfs::start_time(tid).is_some();
    let asleep = || survey.threads.iter().filter(|it| it.call.is_some() && is_there(it.tid));
    let calls = asleep().filter_map(|thread| thread.call);
    let mut names: Vec<_> = calls.map(|call| syscall::name(call.abi, call.number)).collect();
    names.sort();
    names.dedup();
    if names.is_empty() {
        return Ok(copies);
    }
    let tids = asleep().map(|thread| thread.tid.0).collect();
    config.target = Target { tids, ignores_new_children: true, ..Target::default() };
    config.events.specs = names.iter().map(|name| format!("?{name}")).collect();
    config.events.terms.call_graph.get_or_insert(crate::spec::StackMode::Dwarf);
    config.capture.is_snapshot = true;
    config.remarks.attachment = Attachment::Unsaid;
    config.remarks.omits_advice = true;
    let config = &config;
    let (selection, session) = Session::start(config, &destination.path(), Purpose::Show)?;
    let mode = Mode::Live { before_waiting: Box::new(|| {}) };
    let surroundings = Surroundings::new(config, &session, mode);
    let settings = surroundings.settings(config, &selection);
    let snapshot = Snapshot {
        timeline: crate::timeline::Timeline::new(&settings),
        decoding: config.decoding,
        threads: survey.threads.iter().map(|thread| (thread.tid, thread)).collect(),
        started: session.clock.now(),
        copies: &mut copies,
    };
    session.run(snapshot).context("cannot copy them")?;
    Ok(copies)
}
