//! The names of threads, and their ids in other pid namespaces, for `-e decode-pids=`.

use rustc_hash::FxHashMap;

use crate::model::{Body, CallEntry, Comm, PidDetails, Record, Tid, WholeCall};
use crate::os::procfs;

/// The pid namespace whose ids a thread uses.
#[derive(Clone, Copy, PartialEq)]
enum View {
    Ours,
    Inner(u64),
    /// The thread had ended before we could ask, and its parent was in an inner namespace.
    SomeInner,
    /// The thread had ended before we could ask, and nothing points to an inner namespace.
    Unknown,
}

#[derive(Default)]
pub struct Ids {
    pub details: PidDetails,
    /// A thread may have ended by the time that it is shown.
    names: FxHashMap<Tid, Comm>,
    own_namespace: Option<u64>,
    views: FxHashMap<Tid, View>,
    /// This knows only the traced threads.
    outer_ids: FxHashMap<(u64, u32), Tid>,
}

impl Ids {
    pub fn new(details: PidDetails) -> Self {
        let own_namespace = procfs::namespace("self", "pid").map(u64::from);
        let us = Tid(std::process::id());
        let names = procfs::comm(us).map(|name| (us, name)).into_iter().collect();
        Self { details, names, own_namespace, ..Self::default() }
    }

    pub fn observe(&mut self, record: &Record<'_>) {
        match record.body {
            Body::CallEntry(CallEntry { comm, .. })
            | Body::Call(WholeCall { entry: CallEntry { comm, .. }, .. })
            | Body::Renamed { comm, .. }
            | Body::Exec { comm, .. } => _ = self.names.insert(record.tid, comm),
            Body::Forked { parent_tid, .. } => {
                let is_inner =
                    matches!(self.views.get(&parent_tid), Some(View::Inner(_) | View::SomeInner));
                self.look_up(record.tid, if is_inner { View::SomeInner } else { View::Unknown });
                if let Some(&comm) = self.names.get(&parent_tid) {
                    self.names.insert(record.tid, comm);
                }
            }
            Body::InnerId { namespace, id } => self.learn(record.tid, namespace, id),
            _ => {}
        }
        if !self.views.contains_key(&record.tid) {
            self.look_up(record.tid, View::Unknown);
        }
    }

    /// No recording has this option, so /proc can be asked.
    fn look_up(&mut self, tid: Tid, if_gone: View) {
        match procfs::namespaced_id(tid) {
            Some((namespace, id)) => self.learn(tid, namespace.into(), id),
            None => _ = self.views.insert(tid, if_gone),
        }
    }

    fn learn(&mut self, tid: Tid, namespace: u64, id: u32) {
        if Some(namespace) == self.own_namespace {
            self.views.insert(tid, View::Ours);
        } else {
            self.views.insert(tid, View::Inner(namespace));
            self.outer_ids.insert((namespace, id), tid);
        }
    }

    pub fn name(&self, tid: Tid) -> Option<Comm> {
        self.names.get(&tid).copied().or_else(|| procfs::comm(tid))
    }

    /// Our own id for the thread that `viewer` knows by `id`.
    pub fn outer(&self, viewer: Tid, id: u32) -> Option<Tid> {
        match self.views.get(&viewer)? {
            View::Ours => Some(Tid(id)),
            View::Inner(namespace) => self.outer_ids.get(&(*namespace, id)).copied(),
            View::SomeInner => None,
            // It is in ours or in one that is new, whose low ids are not those of traced threads.
            View::Unknown => self.names.contains_key(&Tid(id)).then_some(Tid(id)),
        }
    }
}
