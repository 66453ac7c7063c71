//! The mappings of the processes outside the trace whose waits are followed. No engine reports those.

use rustc_hash::FxHashMap;

use crate::model::{Body, Comm, Departure, Pid, Record, Switch};
use crate::os::procfs;
use crate::system;

/// The stacks of any more have no names.
const MOST_KNOWN: usize = 4096;

/// Each with the name of its first thread, by which an exec is noticed.
#[derive(Default)]
pub struct Outsiders(FxHashMap<Pid, Option<Comm>>);

impl Outsiders {
    /// Passes on what must come before the record.
    pub fn introduce(&mut self, record: &Record<'_>, mut each: impl FnMut(&Record<'_>)) {
        let Body::Switch { comm, is_outsider: true, copied } = record.body else { return };
        let mut emit = |body: Body<'_>| each(&Record { body, ..*record });
        let is_first_thread = record.tid == record.pid.main_thread();
        let ends =
            |switch| matches!(switch, Switch::Sleep(it) if it.departure() == Departure::Ended);
        if is_first_thread && Switch::all(copied).any(ends) {
            if self.0.remove(&record.pid).is_some() {
                emit(Body::Gone);
            }
            return;
        }
        let name = is_first_thread.then_some(comm);
        let is_current = match self.0.get(&record.pid) {
            Some(known) => name.is_none() || name == *known,
            None => self.0.len() >= MOST_KNOWN,
        };
        if !is_current {
            self.0.insert(record.pid, name);
            let first = Record { tid: record.pid.main_thread(), ..record.clone() };
            let mut emit = |body: Body<'_>| each(&Record { body, ..first });
            let comm = name.or_else(|| procfs::comm(first.tid)).unwrap_or(comm);
            emit(Body::Renamed { comm, by_exec: true });
            system::mappings(record.tid, |mapping| emit(Body::Mapping(mapping)));
        }
    }
}
