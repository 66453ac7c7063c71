//! Records of what was already there when the trace began, made from what /proc says.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{BlockedCall, Body, CallEntry, Record, Slots, Tid, Timestamp};
use crate::os::procfs;
use crate::target::Scope;
use crate::{capture, system};

/// What is needed of the threads that already run.
#[derive(Clone, Copy)]
pub struct Prelude {
    pub names: bool,
    pub mappings: bool,
    /// The parent and the command of each process that is listed.
    pub lineage: bool,
}

impl Prelude {
    /// The records' time is zero. Call once the capture has started, so that no later change goes unseen.
    pub fn read(self, scope: &Scope, mut each: impl FnMut(&Record<'_>)) {
        if !self.names {
            return;
        }
        let listed = match scope {
            Scope::Listed { processes, .. } if self.lineage => FxHashSet::from_iter(processes),
            _ => FxHashSet::default(),
        };
        let mut last = None;
        for (pid, tid) in scope.threads() {
            let mut emit = |body: Body<'_>| each(&Record::made_up(Timestamp(0), pid, tid, body));
            if let Some(comm) = procfs::comm(tid) {
                emit(Body::Renamed { comm, by_exec: false });
            }
            if last.replace(pid) == Some(pid) {
                continue;
            }
            if listed.contains(&pid) {
                emit(Body::Running {
                    parent: procfs::parent(tid),
                    command: &procfs::command_line(pid),
                });
            }
            if self.mappings {
                system::mappings(tid, |mapping| emit(Body::Mapping(mapping)));
            }
        }
    }
}

/// A switch for each thread that was attached to, which says whether it is asleep. It may never have another.
pub fn read_sleeps(scope: &Scope, began: Timestamp, mut each: impl FnMut(&Record<'_>)) {
    let Scope::Listed { .. } = scope else { return };
    for (pid, tid) in scope.threads() {
        let Some(comm) = procfs::comm(tid) else { continue };
        let slots = procfs::sleeper(tid).map_or_else(Vec::new, |sleeper| {
            let call = CallEntry::bare(procfs::abi(tid), sleeper.number, sleeper.arguments);
            capture::sleep_slots((pid, tid), &call, Timestamp(0))
        });
        let body = Body::Switch { comm, is_outsider: false, copied: Slots(&slots) };
        each(&Record::made_up(began, pid, tid, body));
    }
}

/// Calls found in progress at the start, until the records up to that time have been seen.
pub struct InProgress(FxHashMap<Tid, BlockedCall>);

impl InProgress {
    pub fn new(calls: Vec<BlockedCall>) -> Self {
        Self(calls.into_iter().map(|call| (call.tid, call)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Drops a call that the record shows to have ended.
    pub fn observe(&mut self, record: &Record<'_>) {
        if matches!(record.body, Body::CallEntry(_) | Body::Call(_) | Body::Death(_)) {
            self.0.remove(&record.tid);
        }
    }

    /// Every record before `now` has been observed.
    pub fn release(&mut self, now: Timestamp, mut each: impl FnMut(&Record<'_>)) {
        let mut due: Vec<_> = self.0.extract_if(|_, found| found.time < now).collect();
        tiny_sort::stable::sort_by_key(&mut due, |(_, found)| found.time);
        for (tid, BlockedCall { time, pid, entry, copied, .. }) in due {
            let body = Body::CallEntry(CallEntry { copied: Slots(&copied), ..entry });
            each(&Record::made_up(time, pid, tid, body));
        }
    }
}
