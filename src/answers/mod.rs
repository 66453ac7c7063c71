//! The observers: all that a run can be asked for, from the list of its events to who holds a lock.
//!
//! An answer is a `Question`, what it `wants`, and an `Observer` that gives `Output` an `Answer`.
//!
//! Depends on `abi`, `arch`, `binary`, `decode`, `interpreter`, `model`, `os`, `output`, `spec` and `system`.

pub mod against;
mod everyday;
pub mod heap;
mod leaks;
mod listing;
mod numbered;
mod process_tree;
mod relay;
pub mod report;
mod successors;
pub mod summary;
mod suspects;
pub mod waits;
pub mod wall_time;

use std::hash::Hash;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

pub use self::successors::Unseen;
use crate::model::{Comm, Event, Pid, Record, Slots, Stack, Tid, Timestamp, Wants};
use crate::output::{self, Answer, Cells, Output, Page, Role};
use crate::system::{Change, System};

/// Their answers are written in the order of the list that they are in.
#[derive(Clone)]
pub enum Question {
    Events,
    Summary(summary::Options),
    Report(report::Options),
    ProcessTree,
    Leaks,
    Heap(heap::Options),
    WallTime(wall_time::Options),
    Why,
    /// How this run differs from the one that these are of.
    Against(Arc<against::Run>),
}

impl Question {
    pub fn wants(&self, layout: &output::Options) -> Wants {
        match self {
            Self::Events => listing::wants(layout),
            Self::Summary(options) => options.wants(),
            Self::Report(options) => options.wants(),
            Self::ProcessTree => Wants::LINEAGE,
            Self::Leaks => Wants::DESCRIPTORS,
            Self::Heap(_) => heap::WANTS,
            Self::WallTime(_) => wall_time::WANTS,
            Self::Why => Wants::CAUSES | Wants::CHANGES,
            Self::Against(_) => Wants::CHANGES | Wants::ENTRIES,
        }
    }

    fn observer(&self, layout: &output::Options) -> Box<dyn Observer> {
        match self {
            Self::Events => Box::new(listing::Listing::new(layout)),
            Self::Summary(options) => Box::new(summary::Summary::new(options.clone(), layout)),
            Self::Report(options) => Box::new(report::Report::new(options.clone(), layout.clock)),
            Self::ProcessTree => Box::new(process_tree::ProcessTree),
            Self::Leaks => Box::new(leaks::Leaks),
            Self::Heap(options) => Box::new(heap::Heap::new(*options)),
            Self::WallTime(options) => Box::new(wall_time::WallTime::new(*options)),
            Self::Why => Box::new(suspects::Suspects::default()),
            Self::Against(other) => Box::new(against::Gatherer::against(other.clone())),
        }
    }
}

/// With `has_spare_cpu`, a list of events that is the only answer is written beside the other work.
pub fn observers(
    questions: &[Question],
    output: &mut Output,
    has_spare_cpu: bool,
) -> Vec<Box<dyn Observer>> {
    if has_spare_cpu
        && matches!(questions, [Question::Events])
        && let Ok(relay) = relay::Relay::start(output)
    {
        return vec![Box::new(relay)];
    }
    questions.iter().map(|question| question.observer(&output.options)).collect()
}

/// All that consumes a trace. It is the same for a live one and for a recording.
#[allow(unused_variables)]
pub trait Observer {
    /// Once, as the first event starts. A call is an event only at its end, and a filter may hide it.
    fn begin(&mut self, origin: Timestamp) {}

    /// Each event that has passed the filters.
    fn event(&mut self, event: &Event, output: &mut Output) {}

    /// The same for the last observer, which may keep the event.
    fn take(&mut self, event: Event, output: &mut Output) {
        self.event(&event, output);
    }

    /// All that happened before `now` has been observed.
    fn advance(&mut self, now: Timestamp, output: &mut Output) {}

    /// `output` has the warnings of the source by now.
    fn finish(&mut self, system: &System<'_>, output: &mut Output) -> Result<()>;

    /// Whether it has seen all that it can use, which ends the trace.
    fn is_done(&self) -> bool {
        false
    }

    /// With `Wants::RECORDS` or `Wants::ENTRIES`: each record, once the model has it, and how many shown calls its
    /// thread is inside of.
    fn record(&mut self, record: &Record<'_>, depth: usize, system: &System<'_>) {}

    /// With `Wants::CHANGES`.
    fn change(&mut self, record: &Record<'_>, change: &Change<'_>, system: &System<'_>) {}

    /// With `Wants::RECORDS` or `Wants::HEAP`: each event of a probe or a sample before any filter, with what it was
    /// made from.
    fn hit(&mut self, event: &Event, record: &Record<'_>, copied: Slots<'_>, system: &System<'_>) {}

    /// The source has no more records for the moment.
    fn pause(&mut self, system: &System<'_>) {}
}

/// An observer whose answer a flame graph can be weighted by.
trait Weigher: Observer {
    /// In place of `finish`.
    fn weigh(&mut self, system: &System<'_>, each: &mut dyn FnMut(Weighed<'_>));
}

struct Weighed<'a> {
    pid: Pid,
    tid: Tid,
    comm: Comm,
    /// It stands on top of the stack.
    label: &'a [u8],
    stack: Option<&'a Stack>,
    count: u64,
    weight: u64,
}

/// Why the answer before it may be wrong.
pub struct Doubt(pub String);

impl Answer for Doubt {
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>)) {
        each(Cells::row("doubt").with("reason", self.0.as_str()));
    }

    fn write_text(&self, page: &mut Page<'_>) {
        page.paint(Role::Error, format!("this answer may be wrong: {}", self.0));
        page.push(b'\n');
    }
}

/// For an answer that is drawn from the model.
fn doubt_after_loss(system: &System<'_>, output: &mut Output) {
    let lost = system.lost_events.saturating_add(system.lost_context);
    if lost > 0 {
        output.answer(&Doubt(format!("{lost} events were lost")));
    }
}

/// Keeps the order in which the keys first come.
fn grouped<T, K: Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut groups, mut places) = (Vec::<Vec<T>>::new(), FxHashMap::default());
    for item in items {
        let at = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(at + 1), Vec::new);
        groups[at].push(item);
    }
    groups
}
