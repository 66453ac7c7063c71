//! What /proc says of a process, to make up for records that were lost.
//!
//! /proc tells of the present, while the record in hand is from the past: in between, the process
//! may have put other code at the same address, or run another program. So a snapshot waits until
//! the records have reached its time. Each such change has been seen by then, and what no record has
//! replaced is still as the snapshot has it.

use std::path::PathBuf;

use super::{AddressSpace, Modules};
use crate::model::{Clock, Comm, FileIdentity, Pid, Tid, Timestamp};
use crate::os::procfs;
use crate::symbols::jit;

#[derive(Default)]
pub struct Snapshot {
    /// When the reading began, and when it ended.
    pub started: Timestamp,
    pub finished: Timestamp,
    pub threads: Vec<(Tid, Comm)>,
    pub space: AddressSpace,
    pub jit_dumps: Vec<(PathBuf, FileIdentity)>,
}

impl Snapshot {
    /// None for a process that has ended. The files are opened at once, while it still has them.
    pub fn read(pid: Pid, clock: &Clock, modules: Option<&mut Modules>) -> Option<Self> {
        let mut snapshot = Self { started: clock.now(), ..Self::default() };
        let named = |tid| Some((tid, procfs::comm(tid)?));
        snapshot.threads = procfs::threads(pid).into_iter().filter_map(named).collect();
        let (tid, _) = *snapshot.threads.first()?;
        if let Some(modules) = modules {
            super::mappings(tid, |mapping| {
                if jit::is_dump_name(mapping.name()) {
                    snapshot.jit_dumps.push((mapping.file().into(), mapping.identity));
                } else {
                    snapshot.space.map(&mapping, modules.open(&mapping, tid, snapshot.started));
                }
            });
        }
        snapshot.finished = clock.now();
        Some(snapshot)
    }
}
