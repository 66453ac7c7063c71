//! The list of events, formatted and written by a thread of its own while the next are decoded.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::JoinHandle;

use anyhow::{Context, Result};

use super::Observer;
use super::listing::Listing;
use crate::model::{Event, Timestamp};
use crate::os::own_process;
use crate::output::Output;
use crate::system::System;

/// In bytes of memory. These two bound what a slow reader makes us hold.
const BATCH_SIZE: usize = 256 << 10;
const MOST_WAITING: usize = 4;

#[expect(clippy::large_enum_variant, reason = "nearly all are events")]
enum Step {
    Begin(Timestamp),
    Event(Event),
    Advance(Timestamp),
    Flush,
}

pub struct Relay {
    batch: Vec<Step>,
    size: usize,
    /// None once the thread takes no more, because it cannot write.
    batches: Option<SyncSender<Vec<Step>>>,
    thread: Option<JoinHandle<Option<Output>>>,
}

impl Relay {
    /// It has the files of `output` until it finishes, so it must be the only one that writes.
    pub fn start(output: &mut Output) -> Result<Self> {
        let (batches, received) = mpsc::sync_channel(MOST_WAITING);
        let (lender, lent) = mpsc::channel();
        let thread =
            own_process::spawn("writer", move || Some(write(lent.recv().ok()?, received)))?;
        let _ = lender.send(output.lend());
        Ok(Self { batch: Vec::new(), size: 0, batches: Some(batches), thread: Some(thread) })
    }

    #[inline]
    fn push(&mut self, step: Step) {
        self.batch.push(step);
        self.size += size_of::<Step>();
        if self.size >= BATCH_SIZE {
            self.send();
        }
    }

    fn send(&mut self) {
        let next = Vec::with_capacity(self.batch.len());
        let batch = std::mem::replace(&mut self.batch, next);
        self.batches.take_if(|batches| batches.send(batch).is_err());
        self.size = 0;
    }
}

fn write(mut output: Output, batches: Receiver<Vec<Step>>) -> Output {
    let mut listing = Listing::new(&output.options);
    for batch in batches {
        for step in &batch {
            match step {
                Step::Begin(origin) => listing.begin(*origin),
                Step::Event(event) => listing.event(event, &mut output),
                Step::Advance(now) => listing.advance(*now, &mut output),
                Step::Flush => output.flush(),
            }
        }
        if output.has_failed() {
            break;
        }
    }
    listing.end(&mut output);
    output
}

impl Observer for Relay {
    fn begin(&mut self, origin: Timestamp) {
        self.push(Step::Begin(origin));
    }

    fn take(&mut self, event: Event, _: &mut Output) {
        self.size += event.heap_size();
        self.push(Step::Event(event));
    }

    fn advance(&mut self, now: Timestamp, _: &mut Output) {
        self.push(Step::Advance(now));
    }

    fn pause(&mut self, _: &System<'_>) {
        self.batch.push(Step::Flush);
        self.send();
    }

    fn is_done(&self) -> bool {
        self.batches.is_none()
    }

    fn finish(&mut self, _: &System<'_>, output: &mut Output) -> Result<()> {
        self.send();
        self.batches = None;
        let lent = self.thread.take().and_then(|thread| thread.join().ok()?);
        output.take_back(lent.context("the thread that writes the events has failed")?);
        Ok(())
    }
}
