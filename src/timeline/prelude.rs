//! Records of what was already there when the trace began, made from what /proc says.

use rustc_hash::FxHashMap;

use super::{Settings, blocked};
use crate::arch::Registers;
use crate::capture::BlockedThread;
use crate::model::{Body, CallEntry, NO_CPU, Pid, Record, SegmentKind, Segments, Tid, Timestamp};
use crate::os::procfs;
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
                procfs::mappings(tid, |mapping| emit(Body::Mapping(mapping)));
            }
        }
    }
}

/// Calls found in progress at the start, until the records up to that time have been seen.
pub struct InProgress(FxHashMap<Tid, Found>);

struct Found {
    time: Timestamp,
    pid: Pid,
    /// Without its copied bytes.
    entry: CallEntry<'static>,
    copied: Vec<u8>,
}

impl InProgress {
    pub fn read(threads: &[BlockedThread], settings: &Settings<'_>) -> Self {
        let read = |thread: &BlockedThread| {
            let config = settings.calls.get(thread.abi, thread.number)?;
            let entry = CallEntry {
                abi: thread.abi,
                number: thread.number,
                registers: thread.arguments,
                stack_pointer: Registers::from_kernel(&thread.registers).stack_pointer()?,
                comm: procfs::comm(thread.tid).unwrap_or_default(),
                entered_earlier: true,
                depth: 0,
                copied: Segments::default(),
            };
            let mut copied =
                blocked::copy_arguments(thread.pid, thread.tid, &entry, settings.decoding);
            if let Some(graph) = config.call_graph {
                let top = entry.stack_pointer;
                let stack = procfs::memory(thread.tid, top, graph.stack_size as usize);
                Segments::append(&mut copied, SegmentKind::Registers, 0, &thread.registers);
                Segments::append(&mut copied, SegmentKind::Stack, top, &stack);
            }
            // Taken last: if the call ended while we read, its exit record is older than this.
            let time = settings.environment.clock.now();
            Some((thread.tid, Found { time, pid: thread.pid, entry, copied }))
        };
        Self(threads.iter().filter_map(read).collect())
    }

    /// Drops a call that the record shows to have ended.
    pub fn observe(&mut self, record: &Record<'_>) {
        if !self.0.is_empty() && matches!(record.body, Body::CallEntry(_) | Body::Death(_)) {
            self.0.remove(&record.tid);
        }
    }

    /// Every record before `now` has been observed.
    pub fn release(&mut self, now: Timestamp, mut each: impl FnMut(&Record<'_>)) {
        let mut due: Vec<_> = self.0.extract_if(|_, found| found.time < now).collect();
        due.sort_by_key(|(_, found)| found.time);
        for (tid, Found { time, pid, entry, copied }) in due {
            let body = Body::CallEntry(CallEntry { copied: Segments(&copied), ..entry });
            each(&Record { time, cpu: NO_CPU, pid, tid, body });
        }
    }
}
