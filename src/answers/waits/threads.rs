//! A thread as /proc shows it.

use std::fs;
use std::rc::Rc;

use super::process::Process;
use crate::abi;
use crate::model::{CallEntry, Comm, Pid, Tid};
use crate::os::procfs;

pub struct Thread {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Comm,
    /// The call that it is asleep in.
    pub call: Option<CallEntry<'static>>,
    pub state: &'static str,
    /// Where that call returns to.
    pub(super) program_counter: u64,
    pub(super) process: Rc<Process>,
}

impl Thread {
    /// None once it has ended.
    pub(super) fn read(process: Rc<Process>, tid: Tid) -> Option<Self> {
        let letter = procfs::state_letter(tid).filter(|it| !"ZX".contains(*it))?;
        let (comm, sleeper) = (procfs::comm(tid)?, procfs::sleeper(tid));
        let state = match letter {
            'T' | 't' => "stopped",
            _ if sleeper.is_some() => "asleep",
            'R' => "running",
            _ if fs::read(format!("/proc/{tid}/syscall")).is_err() => {
                "asleep, and not yours to read"
            }
            _ => "in no system call",
        };
        // A stopped thread waits to be continued, whatever call it has left.
        let sleeper = if state == "asleep" { sleeper } else { None };
        let call = sleeper.map(|found| CallEntry {
            comm,
            entered_earlier: true,
            ..CallEntry::bare(process.abi, found.number, found.arguments)
        });
        let program_counter = sleeper.map_or(0, |found| found.program_counter);
        Some(Self { pid: process.pid, tid, comm, call, state, program_counter, process })
    }

    pub(super) fn call_name(&self) -> Option<&'static str> {
        self.call.and_then(|call| abi::lookup(call.abi, call.number)).map(|call| call.name)
    }

    /// The kernel's function in which it sleeps, or nothing.
    pub(super) fn sleeps_in(&self) -> String {
        fs::read_to_string(format!("/proc/{}/wchan", self.tid)).unwrap_or_default()
    }

    /// How often it has left a CPU, if it is still asleep with the same arguments.
    pub(super) fn sleep_mark(&self) -> Option<[Option<String>; 2]> {
        let mark = procfs::switches(self.tid);
        (procfs::blocked_call(self.tid)?.1 == self.call?.registers).then_some(mark)
    }
}
