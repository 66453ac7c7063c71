//! Reading and sorting a recording on a thread of its own, while the last records are decoded.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};

use anyhow::{Context, Result};

use super::sorter::{Place, Sorter};
use crate::os::own_process;

/// These two bound how far ahead the thread gets.
const BATCH_SIZE: usize = 256 << 10;
const MOST_WAITING: usize = 4;

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    /// Each with its size.
    records: Vec<(Place, usize)>,
    /// With the last batch of a round, how far the file has been read, and whether more may follow.
    end: Option<(u64, Result<bool>)>,
    /// With the very last.
    sorter: Option<Sorter>,
}

pub struct Ahead {
    batches: Receiver<Batch>,
    pub offset: u64,
    /// Once it has ended.
    pub sorter: Option<Sorter>,
}

impl Ahead {
    /// It starts once it has been sent its sorter. None if there is no thread to be had.
    pub fn spawn() -> Option<(Self, Sender<Sorter>)> {
        let ((sender, batches), (lender, lent)) =
            (mpsc::sync_channel(MOST_WAITING), mpsc::channel());
        own_process::spawn("reader", move || read(lent.recv().ok()?, &sender)).ok()?;
        Some((Self { batches, offset: 0, sorter: None }, lender))
    }

    /// As `Sorter::advance`.
    pub fn advance(&mut self, mut each: impl FnMut(Place, &[u8]) -> Result<()>) -> Result<bool> {
        loop {
            let batch = self.batches.recv().context("the thread that reads it has failed")?;
            let mut rest = &batch.bytes[..];
            for (place, size) in batch.records {
                each(place, rest.split_off(..size).unwrap_or_default())?;
            }
            if let Some((offset, outcome)) = batch.end {
                (self.offset, self.sorter) = (offset, batch.sorter);
                return outcome;
            }
        }
    }
}

fn read(mut sorter: Sorter, batches: &SyncSender<Batch>) -> Option<()> {
    let fresh = || Batch { bytes: Vec::with_capacity(BATCH_SIZE), ..Batch::default() };
    loop {
        let mut batch = fresh();
        let outcome = sorter.advance(|place, record| {
            if batch.bytes.len() + record.len() > BATCH_SIZE {
                let full = std::mem::replace(&mut batch, fresh());
                batches.send(full).ok().context("nobody wants more")?;
            }
            batch.bytes.extend_from_slice(record);
            batch.records.push((place, record.len()));
            Ok(())
        });
        let has_more = matches!(outcome, Ok(true));
        batch.end = Some((sorter.input.offset(), outcome));
        if !has_more {
            return batches.send(Batch { sorter: Some(sorter), ..batch }).ok();
        }
        batches.send(batch).ok()?;
    }
}
