//! Records of what was already there when the trace began, made from what /proc says.

use rustc_hash::FxHashMap;

use crate::model::{BlockedCall, Body, CallEntry, NO_CPU, Record, Slots, Tid, Timestamp};
use crate::os::procfs;
use crate::process;
use crate::target::Scope;

/// What is needed of the threads that already run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prelude {
    Nothing,
    Names,
    NamesAndMappings,
}

impl Prelude {
    /// The records' time is zero. Call once the capture has started, so that no later change goes unseen.
    pub fn read(self, scope: &Scope, mut each: impl FnMut(&Record<'_>)) {
        if self == Self::Nothing {
            return;
        }
        let mut last = None;
        for (pid, tid) in scope.threads() {
            let mut emit =
                |body: Body<'_>| each(&Record { time: Timestamp(0), cpu: NO_CPU, pid, tid, body });
            procfs::comm(tid)
                .into_iter()
                .for_each(|comm| emit(Body::Renamed { comm, by_exec: false }));
            if self == Self::NamesAndMappings && last.replace(pid) != Some(pid) {
                process::mappings(tid, |mapping| emit(Body::Mapping(mapping)));
            }
        }
    }
}

/// Calls found in progress at the start, until the records up to that time have been seen.
pub struct InProgress(FxHashMap<Tid, BlockedCall>);

impl InProgress {
    pub fn new(calls: Vec<BlockedCall>) -> Self {
        Self(calls.into_iter().map(|call| (call.tid, call)).collect())
    }

    /// Drops a call that the record shows to have ended.
    pub fn observe(&mut self, record: &Record<'_>) {
        if !self.0.is_empty()
            && matches!(record.body, Body::CallEntry(_) | Body::Call(_) | Body::Death(_))
        {
            self.0.remove(&record.tid);
        }
    }

    /// Every record before `now` has been observed.
    pub fn release(&mut self, now: Timestamp, mut each: impl FnMut(&Record<'_>)) {
        let mut due: Vec<_> = self.0.extract_if(|_, found| found.time < now).collect();
        due.sort_by_key(|(_, found)| found.time);
        for (tid, BlockedCall { time, pid, entry, copied, .. }) in due {
            let body = Body::CallEntry(CallEntry { copied: Slots(&copied), ..entry });
            each(&Record { time, cpu: NO_CPU, pid, tid, body });
        }
    }
}
