//! What the tracing thread has seen, on its way to the thread that decodes it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::sys::SignalInfo;
use crate::model::{
    Abi, Body, CallEntry, CallExit, Comm, Death, Hit, Mapping, NO_CPU, Pid, ProcessAddress, Record,
    Sample, SegmentKind, Segments, Tid, Timestamp,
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
    /// The segments that were copied, or a mapping's path.
    pub bytes: Vec<u8>,
}

pub enum What {
    Entry(CallEntry<'static>),
    Exit(i64),
    Signal(Comm, Box<SignalInfo>),
    Exec(Comm, Tid),
    Death(Death),
    Hit(Box<Fetched>),
    Mapping(Mapping<'static>),
    Renamed { comm: Comm, by_exec: bool },
    Forked(Pid, Tid),
    Gone,
}

/// What was read at a probe, laid out as the kernel's probes give it.
#[derive(Default)]
pub struct Fetched {
    pub source: usize,
    pub site: usize,
    pub address: u64,
    pub words: Vec<u64>,
    pub strings: Vec<u8>,
    pub raw: Vec<u8>,
    /// The indexed operands, and a bit for each one that could be read.
    pub indexed: (Vec<u8>, u32),
    pub registers: Option<(Abi, Vec<u8>)>,
}

impl Seen {
    pub fn as_records(&self, each: &mut impl FnMut(&Record<'_>)) {
        let (time, pid, tid, copied) = (self.time, self.pid, self.tid, Segments(&self.bytes));
        let mut emit = |body: Body<'_>| each(&Record { time, cpu: NO_CPU, pid, tid, body });
        match &self.what {
            What::Entry(entry) => emit(Body::CallEntry(CallEntry { copied, ..*entry })),
            What::Exit(result) => {
                emit(Body::CallExit(CallExit { result: *result, killed: false, copied }))
            }
            What::Signal(comm, info) => emit(Body::Signal { comm: *comm, info: &info[..] }),
            What::Exec(comm, former_tid) => {
                emit(Body::Exec { comm: *comm, former_tid: *former_tid })
            }
            What::Death(death) => emit(Body::Death(*death)),
            What::Mapping(mapping) => {
                emit(Body::Mapping(Mapping { path: &self.bytes, ..*mapping }))
            }
            What::Renamed { comm, by_exec } => {
                emit(Body::Renamed { comm: *comm, by_exec: *by_exec })
            }
            What::Forked(parent_pid, parent_tid) => {
                emit(Body::Forked { parent_pid: *parent_pid, parent_tid: *parent_tid })
            }
            What::Gone => emit(Body::Gone),
            What::Hit(found) => {
                let Fetched { source, site, address, ref words, ref strings, ref raw, .. } =
                    **found;
                let mut pieces = copied.of_kind(SegmentKind::Stack);
                let stack = pieces.next().unwrap_or_default().1;
                pieces.for_each(|(address, bytes)| emit(Body::StackPage { address, bytes }));
                if !found.indexed.0.is_empty() {
                    emit(Body::Operands { words: &found.indexed.0, readable: found.indexed.1 });
                }
                emit(Body::Sample(Sample {
                    source,
                    ip: ProcessAddress(address),
                    hit: Some(Hit { site, address, words, strings, raw }),
                    registers: found.registers.as_ref().map(|(abi, words)| (*abi, &words[..])),
                    stack,
                    ..Sample::default()
                }));
            }
        }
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
        let fetched = if let What::Hit(found) = &seen.what {
            size_of::<Fetched>() + found.raw.len()
        } else {
            0
        };
        state.bytes += size_of::<Seen>() + seen.bytes.capacity() + fetched;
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
