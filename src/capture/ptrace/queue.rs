//! What the tracing thread has seen, on its way to the thread that decodes it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::sys::SignalInfo;
use crate::model::{
    Body, CallEntry, CallExit, Comm, Death, Hit, Mapping, NO_CPU, Pid, Record, Slots, Tid,
    Timestamp,
};

/// Nobody is woken for a record, so this is how late one can be.
const TICK: Duration = Duration::from_millis(20);
const MOST_BYTES: usize = 32 << 20;

/// A record that owns its bytes.
pub struct Seen {
    pub time: Timestamp,
    pub pid: Pid,
    pub tid: Tid,
    pub what: What,
    /// The slots that were copied, or a mapping's path.
    pub bytes: Vec<u8>,
}

pub enum What {
    Entry(CallEntry<'static>),
    Exit(i64),
    Signal(Comm, Box<SignalInfo>),
    Exec(Comm, Tid),
    Death(Death),
    Hit(Hit<'static>),
    Mapping(Mapping<'static>),
    Renamed { comm: Comm, by_exec: bool },
    Forked(Pid, Tid),
    Gone,
}

impl Seen {
    pub fn as_record(&self) -> Record<'_> {
        let copied = Slots(&self.bytes);
        let body = match &self.what {
            What::Entry(entry) => Body::CallEntry(CallEntry { copied, ..*entry }),
            What::Exit(result) => {
                Body::CallExit(CallExit { result: *result, killed: false, copied })
            }
            What::Signal(comm, info) => Body::Signal { comm: *comm, info: &info[..] },
            What::Exec(comm, former_tid) => Body::Exec { comm: *comm, former_tid: *former_tid },
            What::Death(death) => Body::Death(*death),
            What::Hit(hit) => Body::Hit(Hit { copied, ..*hit }),
            What::Mapping(mapping) => Body::Mapping(Mapping { path: &self.bytes, ..*mapping }),
            &What::Renamed { comm, by_exec } => Body::Renamed { comm, by_exec },
            &What::Forked(parent_pid, parent_tid) => Body::Forked { parent_pid, parent_tid },
            What::Gone => Body::Gone,
        };
        Record { time: self.time, cpu: NO_CPU, pid: self.pid, tid: self.tid, body }
    }
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    seen: Vec<Seen>,
    bytes: usize,
    closed: bool,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for room, unless `stop` is set.
    pub fn push(&self, seen: Seen, stop: &AtomicBool) {
        let mut state = self.lock();
        while state.bytes >= MOST_BYTES && !stop.load(Ordering::Acquire) {
            self.changed.notify_all();
            state =
                self.changed.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        state.bytes += size_of::<Seen>() + seen.bytes.capacity();
        state.seen.push(seen);
    }

    pub fn close(&self) {
        self.lock().closed = true;
        self.changed.notify_all();
    }

    /// Waits a tick for all so far. Also says whether that is the last.
    pub fn take(&self) -> (Vec<Seen>, bool) {
        let waited = self.changed.wait_timeout_while(self.lock(), TICK, |state| {
            !state.closed && state.bytes < MOST_BYTES
        });
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        state.bytes = 0;
        self.changed.notify_all();
        (std::mem::take(&mut state.seen), state.closed)
    }
}
