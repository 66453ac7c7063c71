//! The list of events, formatted and written by a thread of its own while the next are decoded.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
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

#[derive(Default)]
struct Batch {
    steps: Vec<Step>,
    /// What its events hold beside themselves, in bytes.
    heap_size: usize,
}

pub struct Relay {
    batch: Batch,
    /// None once the thread takes no more, because it cannot write.
    batches: Option<SyncSender<Batch>>,
    /// Events that hold memory come back to be dropped, or both threads would wait for the allocator's lock.
    written: Receiver<Batch>,
    thread: Option<JoinHandle<Option<Output>>>,
}

impl Relay {
    /// It has the files of `output` until it finishes, so it must be the only one that writes.
    pub fn start(output: &mut Output) -> Result<Self> {
        let (batches, received) = mpsc::sync_channel(MOST_WAITING);
        let ((lender, lent), (done, written)) = (mpsc::channel(), mpsc::channel());
        let thread =
            own_process::spawn("writer", move || Some(write(lent.recv().ok()?, received, done)))?;
        let _ = lender.send(output.lend());
        Ok(Self { batch: Batch::default(), batches: Some(batches), written, thread: Some(thread) })
    }

    #[inline]
    fn push(&mut self, step: Step) {
        self.batch.steps.push(step);
        if size_of_val(&self.batch.steps[..]) + self.batch.heap_size >= BATCH_SIZE {
            self.send();
        }
    }

    fn send(&mut self) {
        let mut steps = self.written.try_recv().unwrap_or_default().steps;
        steps.clear();
        let batch = std::mem::replace(&mut self.batch, Batch { steps, heap_size: 0 });
        self.batches.take_if(|batches| batches.send(batch).is_err());
    }
}

fn write(mut output: Output, batches: Receiver<Batch>, done: Sender<Batch>) -> Output {
    let mut listing = Listing::new(&output.options);
    for mut batch in batches {
        for step in &batch.steps {
            match step {
                Step::Begin(origin) => listing.begin(*origin),
                Step::Event(event) => listing.event(event, &mut output),
                Step::Advance(now) => listing.advance(*now, &mut output),
                Step::Flush => output.flush(),
            }
        }
        if batch.heap_size == 0 {
            batch.steps.clear();
        }
        let _ = done.send(batch);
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
        self.batch.heap_size += event.heap_size();
        self.push(Step::Event(event));
    }

    fn advance(&mut self, now: Timestamp, _: &mut Output) {
        self.push(Step::Advance(now));
    }

    fn pause(&mut self, _: &System<'_>) {
        self.batch.steps.push(Step::Flush);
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
