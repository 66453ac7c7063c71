//! The batches that have been drained but not yet decoded: in memory, then in unlinked files.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result};

use super::batch::Batch;
use crate::model::Timestamp;

const MEMORY_LIMIT: usize = 32 << 20;
const DISK_LIMIT: u64 = 8 << 30;
/// A file has one writer at a time and is freed whole, so that no writer ever waits for its lock.
const FILE_SIZE: u64 = 16 << 20;
/// Buffers are reused because a fresh page costs more than the copy into it.
const SPARE_LIMIT: usize = 16 << 20;

#[derive(Default)]
pub struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
    /// How much may be unread on disk.
    disk_limit: OnceLock<u64>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Stored>,
    spares: Vec<Vec<u8>>,
    /// The files that have room and no writer, each with its size.
    files: Vec<(Arc<File>, u64)>,
    in_memory: usize,
    on_disk: u64,
    closed: bool,
}

enum Stored {
    Memory(Batch),
    Disk { file: Arc<File>, offset: u64, size: usize, settled: Timestamp },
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
            Some(Stored::Memory(Batch { settled, .. }) | Stored::Disk { settled, .. })
                if size == 0 =>
            {
                *settled = batch.settled
            }
            _ if fits => {
                // A small batch is copied, so that it does not tie up a large buffer.
                let bytes = match size < batch.bytes.capacity() / 4 {
                    true => batch.bytes.clone(),
                    false => {
                        std::mem::replace(&mut batch.bytes, state.spares.pop().unwrap_or_default())
                    }
                };
                state.in_memory += bytes.capacity();
                state.queue.push_back(Stored::Memory(Batch { bytes, settled: batch.settled }));
            }
            _ => {
                drop(state);
                if self.spill(batch).is_none() {
                    return false;
                }
            }
        }
        batch.bytes.clear();
        self.changed.notify_one();
        true
    }

    fn spill(&self, batch: &Batch) -> Option<()> {
        let size = batch.bytes.len();
        // The target may need the same disk.
        let half_of_free = || {
            nix::sys::statvfs::fstatvfs(temporary_file()?)
                .ok()
                .map(|space| space.blocks_available() * space.fragment_size() / 2)
        };
        let limit = *self.disk_limit.get_or_init(|| DISK_LIMIT.min(half_of_free().unwrap_or(0)));
        let open =
            Some(self.lock()).filter(|state| state.on_disk + size as u64 <= limit)?.files.pop();
        let (file, offset) = open.or_else(|| Some((Arc::new(temporary_file()?), 0)))?;
        file.write_all_at(&batch.bytes, offset).ok()?;
        let mut state = self.lock();
        state.on_disk += size as u64;
        state
            .files
            .extend(Some((file.clone(), offset + size as u64)).filter(|(_, end)| *end < FILE_SIZE));
        state.queue.push_back(Stored::Disk { file, offset, size, settled: batch.settled });
        Some(())
    }

    pub fn close(&self) {
        self.lock().closed = true;
        self.changed.notify_one();
    }

    /// Waits for the batches up to the next pass over all rings, since a lane's batch says nothing
    /// of the others. Empty once the backlog is closed and has none left.
    pub fn pop_settled(&self) -> Result<Vec<Batch>> {
        let mut batches: Vec<Batch> = Vec::new();
        while batches.last().is_none_or(|batch| batch.settled == Timestamp(0)) {
            let Some(batch) = self.pop()? else { break };
            batches.push(batch);
        }
        Ok(batches)
    }

    fn pop(&self) -> Result<Option<Batch>> {
        let waited =
            self.changed.wait_while(self.lock(), |state| state.queue.is_empty() && !state.closed);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        match state.queue.pop_front() {
            Some(Stored::Memory(batch)) => {
                state.in_memory -= batch.bytes.capacity();
                Ok(Some(batch))
            }
            Some(Stored::Disk { file, offset, size, settled }) => {
                let mut bytes = state.spares.pop().unwrap_or_default();
                state.on_disk -= size as u64;
                drop(state);
                bytes.resize(size, 0);
                file.read_exact_at(&mut bytes, offset)
                    .context("cannot read the backlog from its temporary file")?;
                Ok(Some(Batch { bytes, settled }))
            }
            None => Ok(None),
        }
    }

    pub fn recycle(&self, mut batch: Batch) {
        const WORTH_KEEPING: usize = 64 << 10;
        let mut state = self.lock();
        let kept: usize = state.spares.iter().map(Vec::capacity).sum();
        if (WORTH_KEEPING..=SPARE_LIMIT - kept).contains(&batch.bytes.capacity()) {
            batch.bytes.clear();
            state.spares.push(batch.bytes);
        }
    }
}

fn temporary_file() -> Option<File> {
    // /tmp is often in memory.
    match std::env::var_os("TMPDIR") {
        Some(folder) => tempfile::tempfile_in(folder).ok(),
        None => tempfile::tempfile_in("/var/tmp").or_else(|_| tempfile::tempfile()).ok(),
    }
}
