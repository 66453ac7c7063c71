//! The batches that have been drained but not yet decoded: in memory, then in an unlinked file.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result};
use nix::fcntl::{FallocateFlags, fallocate};

use super::batch::Batch;
use crate::model::Timestamp;

const MEMORY_LIMIT: usize = 48 << 20;
const DISK_LIMIT: u64 = 8 << 30;
/// Buffers are reused because a fresh page costs more than the copy into it.
const MOST_SPARES: usize = 8;

#[derive(Default)]
pub struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
    /// The file and how much may be unread in it. None if there is no room for one.
    spill: OnceLock<Option<(File, u64)>>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Stored>,
    spares: Vec<Vec<u8>>,
    in_memory: usize,
    on_disk: u64,
    disk_end: u64,
    closed: bool,
}

enum Stored {
    Memory(Batch),
    Disk { offset: u64, size: usize, settled: Timestamp },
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
                let bytes = match size < batch.bytes.capacity() / 2 {
                    true => batch.bytes.clone(),
                    false => {
                        std::mem::replace(&mut batch.bytes, state.spares.pop().unwrap_or_default())
                    }
                };
                state.in_memory += bytes.capacity();
                state.queue.push_back(Stored::Memory(Batch { bytes, settled: batch.settled }));
            }
            _ => {
                let (offset, unread) =
                    (if state.on_disk == 0 { 0 } else { state.disk_end }, state.on_disk);
                drop(state);
                let room = self
                    .spill
                    .get_or_init(open_spill)
                    .as_ref()
                    .filter(|(_, limit)| unread + size as u64 <= *limit);
                if room.is_none_or(|(file, _)| file.write_all_at(&batch.bytes, offset).is_err()) {
                    return false;
                }
                state = self.lock();
                (state.disk_end, state.on_disk) =
                    (offset + size as u64, state.on_disk + size as u64);
                state.queue.push_back(Stored::Disk { offset, size, settled: batch.settled });
            }
        }
        batch.bytes.clear();
        self.changed.notify_one();
        true
    }

    pub fn close(&self) {
        self.lock().closed = true;
        self.changed.notify_one();
    }

    /// Waits for a batch. None once the backlog is closed and empty.
    pub fn pop(&self) -> Result<Option<Batch>> {
        let waited =
            self.changed.wait_while(self.lock(), |state| state.queue.is_empty() && !state.closed);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        match (state.queue.pop_front(), self.spill.get()) {
            (Some(Stored::Memory(batch)), _) => {
                state.in_memory -= batch.bytes.capacity();
                Ok(Some(batch))
            }
            (Some(Stored::Disk { offset, size, settled }), Some(Some((file, _)))) => {
                let mut bytes = state.spares.pop().unwrap_or_default();
                drop(state);
                bytes.resize(size, 0);
                file.read_exact_at(&mut bytes, offset)
                    .context("cannot read the backlog from its temporary file")?;
                let punch =
                    FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
                let _ = fallocate(file, punch, offset as i64, size as i64);
                self.lock().on_disk -= size as u64;
                Ok(Some(Batch { bytes, settled }))
            }
            _ => Ok(None),
        }
    }

    pub fn recycle(&self, mut batch: Batch) {
        const WORTH_KEEPING: usize = 256 << 10;
        let mut state = self.lock();
        if state.spares.len() < MOST_SPARES && batch.bytes.capacity() >= WORTH_KEEPING {
            batch.bytes.clear();
            state.spares.push(batch.bytes);
        }
    }
}

/// Takes at most half of the free space, since the target may need the same disk.
fn open_spill() -> Option<(File, u64)> {
    // /tmp is often in memory.
    let folder = std::env::var_os("TMPDIR").unwrap_or_else(|| "/var/tmp".into());
    let file = tempfile::tempfile_in(folder).or_else(|_| tempfile::tempfile()).ok()?;
    let space = nix::sys::statvfs::fstatvfs(&file).ok()?;
    Some((file, DISK_LIMIT.min(space.blocks_available() * space.fragment_size() / 2)))
}
