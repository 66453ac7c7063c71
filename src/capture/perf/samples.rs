//! Draining one CPU's samples.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use perf_event_open_sys::bindings::{PERF_RECORD_LOST, PERF_RECORD_SAMPLE, PERF_RECORD_THROTTLE};

use super::ring::Ring;
use super::wire::{self, Layouts};
use crate::capture::transport::batch::{Batch, EntryKind};
use crate::model::little_endian;

/// What all the rings have reported.
#[derive(Default)]
pub struct Tally {
    /// Loss that has been put in the stream.
    pub marked_lost: AtomicU64,
    pub throttled: AtomicBool,
}

pub struct SampleRing {
    pub(super) ring: Ring,
    pub(super) layouts: Arc<Layouts>,
    pub(super) tally: Arc<Tally>,
}

impl SampleRing {
    pub fn cpu(&self) -> u32 {
        self.ring.cpu
    }

    pub fn drain(&mut self, batch: &mut Batch) {
        self.ring.drain(|kind, record| match kind {
            PERF_RECORD_SAMPLE => {
                let (time, used) = self.layouts.measure(record);
                batch.push(time, EntryKind::Perf, &record[..used]);
            }
            PERF_RECORD_LOST => {
                self.tally
                    .marked_lost
                    .fetch_add(little_endian(wire::lost_count(record)), Ordering::Relaxed);
                batch.push(
                    wire::trailing_time(record),
                    EntryKind::LostEvents,
                    wire::lost_count(record),
                );
            }
            PERF_RECORD_THROTTLE => self.tally.throttled.store(true, Ordering::Relaxed),
            _ => {}
        });
    }
}

impl AsFd for SampleRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.owner().as_fd()
    }
}
