//! A thread as /proc shows it, and the ids by which a program knows other threads.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::Holder;
use crate::abi;
use crate::model::{CallEntry, Comm, Pid, Tid, little_endian};
use crate::os::procfs;

pub struct Thread {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Comm,
    /// The call that it is asleep in.
    pub call: Option<CallEntry<'static>>,
    pub state: &'static str,
}

impl Thread {
    /// None once it has ended.
    pub(super) fn read(pid: Pid, tid: Tid) -> Option<Self> {
        let letter = procfs::state_letter(tid).filter(|it| !"ZX".contains(*it))?;
        let comm = procfs::comm(tid)?;
        let call = procfs::blocked_call(tid).map(|(number, registers)| CallEntry {
            comm,
            entered_earlier: true,
            ..CallEntry::bare(procfs::abi(tid), number, registers)
        });
        let state = match letter {
            'T' | 't' => "stopped",
            _ if call.is_some() => "asleep",
            'R' => "running",
            _ if fs::read(format!("/proc/{tid}/syscall")).is_err() => {
                "asleep, and not yours to read"
            }
            _ => "in no system call",
        };
        // A stopped thread waits to be continued, whatever call it has left.
        Some(Self { pid, tid, comm, call: if state == "asleep" { call } else { None }, state })
    }

    pub(super) fn call_name(&self) -> Option<&'static str> {
        self.call.and_then(|call| abi::lookup(call.abi, call.number)).map(|call| call.name)
    }

    /// How often it has left a CPU, if it is still asleep with the same arguments.
    pub(super) fn sleep_mark(&self) -> Option<[Option<String>; 2]> {
        let mark = procfs::switches(self.tid);
        (procfs::blocked_call(self.tid)?.1 == self.call?.registers).then_some(mark)
    }

    pub(super) fn bytes(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let (memory, mut bytes) = (File::open(format!("/proc/{}/mem", self.tid)), vec![0; size]);
        memory.ok()?.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    pub(super) fn number(&self, address: u64, size: usize) -> Option<u64> {
        self.bytes(address, size).map(|bytes| little_endian(&bytes))
    }

    /// The thread of its own process that it knows by this id.
    pub(super) fn sibling(&self, id: u32) -> Option<Holder> {
        let is_it = |tid: &Tid| inner_id(*tid) == Some(id);
        let same = Some(Tid(id)).filter(|tid| procfs::process_of(*tid) == Some(self.pid));
        let tid = same.filter(is_it).or_else(|| procfs::threads(self.pid).into_iter().find(is_it));
        thread_holder(self.pid, tid?)
    }

    /// The same in any process of its pid namespace.
    pub(super) fn neighbour(&self, id: u32) -> Option<Holder> {
        let namespace = |tid: Tid| fs::read_link(format!("/proc/{tid}/ns/pid")).ok();
        let own = namespace(self.tid)?;
        if Some(&own) == namespace(Tid(std::process::id())).as_ref() {
            return thread_holder(procfs::process_of(Tid(id))?, Tid(id));
        }
        let near =
            procfs::processes().filter(|it| namespace(it.main_thread()).as_ref() == Some(&own));
        let mut threads =
            near.flat_map(|pid| procfs::threads(pid).into_iter().map(move |tid| (pid, tid)));
        let (pid, tid) = threads.find(|(_, tid)| inner_id(*tid) == Some(id))?;
        thread_holder(pid, tid)
    }
}

fn inner_id(tid: Tid) -> Option<u32> {
    procfs::property(tid, "status", "NSpid")?.split_whitespace().last()?.parse().ok()
}

fn thread_holder(pid: Pid, tid: Tid) -> Option<Holder> {
    procfs::start_time(tid)?;
    Some(Holder { pid, tid: Some(tid), comm: procfs::comm(tid)? })
}

/// None for a process that has ended.
pub fn process_holder(pid: Pid) -> Option<Holder> {
    match procfs::threads(pid)[..] {
        [] => None,
        [only] => thread_holder(pid, only),
        _ => Some(Holder { pid, tid: None, comm: procfs::comm(pid.main_thread())? }),
    }
}
