//! The sink that shows events as they come.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::Sink;
use crate::answers::Answers;
use crate::model::{Body, Event, Record, Timestamp};
use crate::output::Output;
use crate::spec::CallSelection;
use crate::timeline::{Filter, Timeline};

pub struct Display<'a> {
    pub timeline: Timeline<'a>,
    pub filter: Filter,
    pub answers: Answers,
    /// The calls that are captured, which say what stacks the answers get.
    pub captured: &'a CallSelection,
    pub output: Rc<RefCell<Output>>,
    /// What the output is called in messages.
    pub destination: String,
}

fn write(output: &RefCell<Output>) -> impl FnMut(&Event) {
    |event| output.borrow_mut().push(event)
}

fn show(filter: &mut Filter, output: &RefCell<Output>) -> impl FnMut(Event) {
    |event| filter.push(event, &mut write(output))
}

impl Sink for Display<'_> {
    fn push(&mut self, record: &Record<'_>) {
        if let Body::Counted { number, errno, durations } = record.body
            && let Some(example) = self.timeline.example(number, errno)
        {
            return self.output.borrow_mut().push_counted(&example, durations);
        }
        self.answers.push(record, |entry| {
            let graph = self.captured.get(entry.abi, entry.number)?.call_graph?;
            self.timeline.stack(record, entry, graph)
        });
        self.timeline.push(record, &mut show(&mut self.filter, &self.output));
    }

    fn advance(&mut self, now: Timestamp) -> bool {
        self.answers.advance(now);
        self.timeline.advance(now, &mut show(&mut self.filter, &self.output));
        self.filter.advance(now, &mut write(&self.output));
        let mut output = self.output.borrow_mut();
        output.advance(now);
        !output.has_failed() && !self.filter.is_exhausted()
    }

    fn finish(mut self, end_capture: impl FnOnce() -> Vec<String>) -> Result<u64> {
        self.timeline
            .finish(&mut show(&mut self.filter, &self.output))
            .iter()
            .for_each(crate::error::note);
        self.filter.finish(&mut write(&self.output));
        self.output.borrow_mut().answer(self.answers.finish());
        let written = self.output.borrow_mut().finish();
        end_capture();
        let failed =
            || format!("cannot write the trace to {}, so tracing has ended", self.destination);
        Ok(written.with_context(failed)?.lost)
    }
}
