//! The batches that have been drained but not yet decoded: in memory, then in unlinked files.
//!
//! The real-time threads that push never wait for a disk. Another thread moves batches there as
//! memory fills, and every thread takes the lock only at their priority.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use super::batch::Batch;
use super::spill::{Extent, SpillFiles};
use crate::model::Timestamp;
use crate::os::real_time::urgently;

/// Above this, batches are moved to disk.
const SPILL_ABOVE: usize = 16 << 20;
/// The rest is for what arrives while the disk is busy.
const MEMORY_LIMIT: usize = 64 << 20;
/// Buffers are reused because a fresh page costs more than the copy into it.
const SPARE_LIMIT: usize = 16 << 20;

#[derive(Default)]
pub struct Backlog {
    state: Mutex<State>,
    has_batches: Condvar,
    is_filling: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Stored>,
    /// How many batches have left the queue, which makes a place in it a lasting number.
    popped: usize,
    spares: Vec<Vec<u8>>,
    in_memory: usize,
    on_disk: u64,
    closed: bool,
}

struct Stored {
    bytes: Storage,
    settled: Timestamp,
}

enum Storage {
    /// The spilling thread shares it while it writes.
    Memory(Arc<Vec<u8>>),
    Disk(Extent),
}

impl State {
    fn recycle(&mut self, mut bytes: Vec<u8>) {
        const WORTH_KEEPING: usize = 64 << 10;
        let kept: usize = self.spares.iter().map(Vec::capacity).sum();
        if (WORTH_KEEPING..=SPARE_LIMIT - kept).contains(&bytes.capacity()) {
            bytes.clear();
            self.spares.push(bytes);
        }
    }
}

impl Backlog {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues `batch` and leaves an empty one in its place. Returns false, and leaves it as it is,
    /// if there is no room and `force` is not set.
    pub fn push(&self, batch: &mut Batch, force: bool) -> bool {
        let size = batch.bytes.len();
        let mut state = self.lock();
        let fits = force || state.in_memory + size <= MEMORY_LIMIT || state.queue.is_empty();
        match state.queue.back_mut() {
            Some(last) if size == 0 => last.settled = batch.settled,
            _ if fits => {
                // A small batch is copied, so that it does not tie up a large buffer.
                let bytes = if size < batch.bytes.capacity() / 4 {
                    batch.bytes.clone()
                } else {
                    std::mem::replace(&mut batch.bytes, state.spares.pop().unwrap_or_default())
                };
                state.in_memory += bytes.capacity();
                let bytes = Storage::Memory(Arc::new(bytes));
                state.queue.push_back(Stored { bytes, settled: batch.settled });
            }
            _ => return false,
        }
        batch.bytes.clear();
        self.has_batches.notify_one();
        if state.in_memory > SPILL_ABOVE {
            self.is_filling.notify_one();
        }
        true
    }

    /// Whether the reader is well behind.
    pub fn is_long(&self) -> bool {
        let state = self.lock();
        state.on_disk > 0 || state.in_memory > SPILL_ABOVE / 2
    }

    /// The work of the spilling thread. It takes the newest batches, which are needed last.
    ///
    /// It is real-time throughout. One that was so only for the lock would lose its turn to the
    /// target each time that it became ordinary again, whatever its nice value.
    pub fn spill_until_closed(&self) {
        const RETRY_AFTER: std::time::Duration = std::time::Duration::from_millis(20);
        // SAFETY: it only changes this thread's priority, for where a cgroup forbids real time.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -20) };
        let mut files = SpillFiles::default();
        while let Some((number, bytes, on_disk)) = self.await_excess() {
            let Some(extent) = files.write(&bytes, on_disk) else {
                // The reader may yet make room.
                drop(bytes);
                std::thread::sleep(RETRY_AFTER);
                continue;
            };
            // The last user of a file frees its blocks, which is not to be done under the lock.
            let _unneeded = self.replace(number, bytes, extent);
            // The other real-time threads of this CPU cannot preempt this one.
            std::thread::yield_now();
        }
    }

    /// A batch's number and bytes, and how much is on disk. None once the backlog is closed.
    fn await_excess(&self) -> Option<(usize, Arc<Vec<u8>>, u64)> {
        let waited = self
            .is_filling
            .wait_while(self.lock(), |state| state.in_memory <= SPILL_ABOVE && !state.closed);
        let state = waited.unwrap_or_else(PoisonError::into_inner);
        if state.closed {
            return None;
        }
        state.queue.iter().enumerate().rev().find_map(|(index, stored)| match &stored.bytes {
            Storage::Memory(bytes) => Some((state.popped + index, bytes.clone(), state.on_disk)),
            Storage::Disk(_) => None,
        })
    }

    /// Gives the extent back if the reader has taken the batch meanwhile.
    fn replace(&self, number: usize, bytes: Arc<Vec<u8>>, extent: Extent) -> Option<Extent> {
        let mut state = self.lock();
        let Some(index) = number.checked_sub(state.popped) else { return Some(extent) };
        state.on_disk += extent.size as u64;
        state.in_memory -= bytes.capacity();
        state.queue[index].bytes = Storage::Disk(extent);
        state.recycle(Arc::into_inner(bytes)?);
        None
    }

    pub fn close(&self) {
        self.lock().closed = true;
        self.has_batches.notify_one();
        self.is_filling.notify_one();
    }

    /// Waits for the batches up to the next pass over all rings, since a lane's batch says nothing
    /// of the others. Empty once the backlog is closed and has none left.
    pub fn pop_settled(&self) -> Result<Vec<Batch>> {
        let take_all = || {
            let mut taken: Vec<(Stored, _)> = Vec::new();
            while taken.last().is_none_or(|(stored, _)| stored.settled == Timestamp(0)) {
                let Some(next) = self.pop() else { break };
                taken.push(next);
            }
            taken
        };
        let load = |(Stored { bytes, settled }, spare)| {
            let bytes = match bytes {
                Storage::Memory(bytes) => Arc::unwrap_or_clone(bytes),
                Storage::Disk(extent) => extent.read_into(spare)?,
            };
            Ok(Batch { bytes, settled })
        };
        urgently(take_all).into_iter().map(load).collect()
    }

    /// With a buffer to read it into, if it is on disk.
    fn pop(&self) -> Option<(Stored, Vec<u8>)> {
        let waited = self
            .has_batches
            .wait_while(self.lock(), |state| state.queue.is_empty() && !state.closed);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        let stored = state.queue.pop_front()?;
        state.popped += 1;
        let mut spare = None;
        match &stored.bytes {
            Storage::Memory(bytes) => state.in_memory -= bytes.capacity(),
            Storage::Disk(extent) => {
                state.on_disk -= extent.size as u64;
                spare = state.spares.pop();
            }
        }
        Some((stored, spare.unwrap_or_default()))
    }

    pub fn recycle(&self, batches: Vec<Batch>) {
        urgently(|| {
            let mut state = self.lock();
            batches.into_iter().for_each(|batch| state.recycle(batch.bytes));
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(number: u8) -> Batch {
        Batch { bytes: vec![number; 1 << 20], settled: Timestamp(1) }
    }

    #[test]
    fn a_thread_that_pushes_is_turned_away_and_writes_nothing() {
        let backlog = Backlog::default();
        let taken = (0..200).take_while(|&number| backlog.push(&mut batch(number), false)).count();
        assert_eq!((taken << 20, backlog.lock().on_disk), (MEMORY_LIMIT, 0));
    }

    #[test]
    fn what_the_other_thread_spills_comes_back_in_order() {
        let backlog = Backlog::default();
        assert!((0..40).all(|number| backlog.push(&mut batch(number), false)));
        std::thread::scope(|scope| {
            scope.spawn(|| backlog.spill_until_closed());
            let began = std::time::Instant::now();
            while backlog.lock().in_memory > SPILL_ABOVE && began.elapsed().as_secs() < 60 {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            backlog.close();
        });
        assert_eq!(backlog.lock().in_memory, SPILL_ABOVE);
        assert!((1..1 << 20).contains(&backlog.lock().on_disk));
        for number in 0..40 {
            assert!(backlog.pop_settled().unwrap()[0].bytes == batch(number).bytes);
        }
    }
}
