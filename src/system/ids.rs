//! The names of threads, and their ids in other pid namespaces, for `-e decode-pids=`.

use rustc_hash::FxHashMap;

use crate::model::{Body, CallEntry, Comm, PidDetails, Record, Tid};
use crate::os::procfs;

#[derive(Default)]
pub struct Ids {
    pub details: PidDetails,
    /// A thread may have ended by the time that it is shown.
    names: FxHashMap<Tid, Comm>,
    /// These two know only the traced threads in pid namespaces below ours.
    namespaces: FxHashMap<Tid, u64>,
    outer_ids: FxHashMap<(u64, u32), Tid>,
}

impl Ids {
    pub fn new(details: PidDetails) -> Self {
        Self { details, ..Self::default() }
    }

    pub fn observe(&mut self, record: &Record<'_>) {
        match record.body {
            Body::CallEntry(CallEntry { comm, .. })
            | Body::Renamed { comm, .. }
            | Body::Exec { comm, .. } => _ = self.names.insert(record.tid, comm),
            Body::Forked { parent_tid, .. } => {
                self.namespaces.remove(&record.tid);
                if let Some(&comm) = self.names.get(&parent_tid) {
                    self.names.insert(record.tid, comm);
                }
            }
            Body::InnerId { namespace, id } => {
                self.namespaces.insert(record.tid, namespace);
                self.outer_ids.insert((namespace, id), record.tid);
            }
            _ => {}
        }
    }

    /// No recording has this option, so /proc can tell of a thread that is not traced.
    pub fn name(&self, tid: Tid) -> Option<Comm> {
        self.names.get(&tid).copied().or_else(|| procfs::comm(tid))
    }

    /// Our own id for the thread that `viewer` knows by `id`.
    pub fn outer(&self, viewer: Tid, id: u32) -> Option<Tid> {
        match self.namespaces.get(&viewer) {
            Some(&namespace) => self.outer_ids.get(&(namespace, id)).copied(),
            None => Some(Tid(id)),
        }
    }
}
