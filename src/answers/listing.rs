//! The events themselves, in whichever format.

use anyhow::Result;

use super::Observer;
use crate::model::{Event, Kind, Timestamp, Wants};
use crate::output::{self, Formatter, Options, Output, Part};
use crate::system::System;

pub struct Listing(Box<dyn Formatter>);

pub fn wants(layout: &Options) -> Wants {
    let mut wants = Wants::EVENTS | Wants::EACH_CALL | Wants::EACH_SAMPLE | Wants::SAMPLE_STACKS;
    wants.set(Wants::ARGUMENTS, layout.show_events);
    wants.set(Wants::ENTRIES, layout.exact.is_some());
    if let Some(perf) = &layout.perf {
        wants |= Wants::PRINTED_FORMATS;
        wants.set(Wants::SOURCE_LINES, perf.shown.contains(&Part::Srcline));
    }
    wants
}

impl Listing {
    pub fn new(layout: &Options) -> Self {
        Self(output::formatter(layout))
    }

    pub fn end(&mut self, output: &mut Output) {
        self.0.finish(&mut output.buffer);
    }
}

impl Observer for Listing {
    fn begin(&mut self, origin: Timestamp) {
        self.0.begin(origin);
    }

    fn event(&mut self, event: &Event, output: &mut Output) {
        // A loss belongs to no thread, and is told in the file that is being written.
        if !matches!(event.kind, Kind::Lost(_)) {
            output.select_thread(event.tid);
        }
        if matches!(event.kind, Kind::Notice(_)) {
            self.0.notice(&mut output.buffer, event);
        } else {
            output.totals.events += u64::from(!matches!(event.kind, Kind::Lost(_)));
            self.0.event(&mut output.buffer, event);
        }
        output.flush_if_full();
    }

    fn advance(&mut self, now: Timestamp, output: &mut Output) {
        self.0.advance(&mut output.buffer, now);
    }

    fn finish(&mut self, _: &System<'_>, output: &mut Output) -> Result<()> {
        self.end(output);
        Ok(())
    }
}
