//! The main command.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::destination::{self, Destination};
use crate::cli::TraceArgs;
use crate::model::{Record, Timestamp};
use crate::output::Output;
use crate::session::{self, Purpose, Session, Sink};
use crate::symbols::Mode;
use crate::target::End;
use crate::timeline::{Filter, Timeline};

pub fn run(args: &TraceArgs) -> Result<End> {
    let destination = Destination::new(args.output.as_deref());
    let (selection, session) = Session::start(args, &destination.path(), Purpose::Show)?;
    let file = destination.open()?;
    let options = destination::options(args, &file, session.clock);
    let output = Rc::new(RefCell::new(Output::new(file, &options)));
    let waiting = Rc::downgrade(&output);
    let before_waiting =
        Box::new(move || waiting.upgrade().iter().for_each(|output| output.borrow_mut().flush()));
    let shared = session::Shared::new(args, &session, Mode::Live { before_waiting });
    let settings = shared.settings(args, &selection);
    let filter = Filter::new(selection.criteria(args, session.clock.now()));
    session
        .run(&settings, Display { timeline: Timeline::new(&settings), filter, output, destination })
}

struct Display<'a> {
    timeline: Timeline<'a>,
    filter: Filter,
    output: Rc<RefCell<Output>>,
    destination: Destination<'a>,
}

fn show(filter: &mut Filter, output: &RefCell<Output>) -> impl FnMut(crate::model::Event) {
    |event| filter.apply(event).iter().for_each(|event| output.borrow_mut().push(event))
}

impl Sink for Display<'_> {
    fn push(&mut self, record: &Record<'_>) {
        self.timeline.push(record, &mut show(&mut self.filter, &self.output));
    }

    fn advance(&mut self, now: Timestamp) -> bool {
        self.timeline.advance(now, &mut show(&mut self.filter, &self.output));
        let mut output = self.output.borrow_mut();
        output.flush();
        !output.has_failed() && !self.filter.is_exhausted()
    }

    fn finish(mut self, end_capture: impl FnOnce() -> Vec<String>) -> Result<u64> {
        self.timeline
            .finish(&mut show(&mut self.filter, &self.output))
            .iter()
            .for_each(crate::error::note);
        let written = self.output.borrow_mut().finish();
        end_capture();
        let failed =
            || format!("cannot write the trace to {}, so tracing has ended", self.destination);
        Ok(written.with_context(failed)?.lost)
    }
}
