//! The tables of descriptors, which threads and processes share as `CLONE_FILES` and `unshare` say.
//!
//! Only the descriptors that were opened during the trace are known.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use libc::{CLOSE_RANGE_CLOEXEC, CLOSE_RANGE_UNSHARE};
use linux_raw_sys::general::CLONE_FILES;
use linux_raw_sys::ioctl::{FIOCLEX, FIONCLEX};
use rustc_hash::{FxHashMap, FxHashSet};

use super::openers::{self, Harvest, Opened};
use super::{Call, CallEnd, Change, Copied, Operation, System};
use crate::abi::constants::uring::IORING_OP_CLOSE;
use crate::abi::{self, errno};
use crate::model::{
    CallExit, CallNotes, Comm, Pid, Record, Slots, Stack, Tampering, Tid, Timestamp,
};
use crate::spec::EventConfig;

/// How a descriptor came to be.
pub struct Opening {
    pub pid: Pid,
    pub tid: Tid,
    pub call: &'static str,
    pub path: Option<Vec<u8>>,
    pub stack: Option<Rc<Stack>>,
}

#[derive(Clone)]
pub struct LeftOpen {
    pub pid: Pid,
    pub comm: Comm,
    pub fd: i32,
    /// It was open until the last thread that had its table ended.
    pub has_ended: bool,
    pub opening: Rc<Opening>,
}

#[derive(Clone)]
struct Open {
    opening: Rc<Opening>,
    since: Timestamp,
    closes_on_exec: bool,
    /// The thread that opened it has another table.
    is_copy: bool,
}

type Table = Rc<RefCell<BTreeMap<i32, Open>>>;

#[derive(Default)]
struct Process {
    comm: Comm,
    tables: BTreeMap<Tid, Table>,
}

#[derive(Default)]
pub struct Descriptors {
    processes: BTreeMap<Pid, Process>,
    /// What each thread's call has taken out of its table or replaced there, while it may yet
    /// turn out that the call never ran.
    displaced: FxHashMap<Tid, Vec<(i32, Option<Open>)>>,
    ended: Vec<LeftOpen>,
    /// Each stack is kept once, by its identity.
    stacks: FxHashMap<Vec<u8>, Rc<Stack>>,
    /// Why the tables may be wrong.
    pub doubts: BTreeSet<String>,
}

impl Descriptors {
    /// Those of the tables that have ended, and then those that are open now.
    pub fn left_open(&self) -> Vec<LeftOpen> {
        let (mut found, mut seen) = (self.ended.clone(), FxHashSet::default());
        for (&pid, Process { comm, tables }) in &self.processes {
            for table in tables.values().filter(|table| seen.insert(Rc::as_ptr(table))) {
                for (&fd, Open { opening, .. }) in table.borrow().iter() {
                    found.push(LeftOpen {
                        pid,
                        comm: *comm,
                        fd,
                        has_ended: false,
                        opening: opening.clone(),
                    });
                }
            }
        }
        found
    }

    /// For a thread that ran before the trace, and may never make a call.
    pub(super) fn adopt(&mut self, pid: Pid, tid: Tid) {
        self.table(pid, tid);
    }

    /// A thread whose start was not seen has the table of its process.
    fn table(&mut self, pid: Pid, tid: Tid) -> &mut Table {
        let tables = &mut self.processes.entry(pid).or_default().tables;
        let usual = tables.values().next().cloned().unwrap_or_default();
        tables.entry(tid).or_insert(usual)
    }

    fn doubt(&mut self, reason: impl Into<String>) {
        const MOST_DOUBTS: usize = 8;
        if self.doubts.len() < MOST_DOUBTS {
            self.doubts.insert(reason.into());
        }
    }

    pub(super) fn follow(&mut self, record: &Record<'_>, change: &Change<'_>, system: &System<'_>) {
        match *change {
            Change::Forked { parent_pid, parent_tid, flags } => {
                self.fork(record, parent_pid, parent_tid, flags)
            }
            Change::Executed { former_tid, .. } => {
                self.exec(record.pid, former_tid, system.comm(record.tid))
            }
            Change::Entered(call) => self.enter(call),
            Change::Ended(call, CallEnd::Returned { time, exit, may_be_trapped }) => {
                self.leave(call, time, exit, system);
                if !may_be_trapped {
                    self.displaced.remove(&call.tid);
                }
            }
            Change::Settled { call, was_trapped: true } => self.undo(call),
            Change::Submitted(operation) => self.submit(operation),
            Change::Completed(operation, Some((time, completion))) => {
                self.complete(operation, time, completion.exit, system)
            }
            Change::Completed(operation, None) => self.give_up(operation, system),
            _ => {}
        }
    }

    fn fork(&mut self, child: &Record<'_>, parent_pid: Pid, parent_tid: Tid, flags: Option<u64>) {
        // The kernel's own workers are threads that no clone has made.
        let shares =
            flags.map_or(parent_pid == child.pid, |flags| flags & u64::from(CLONE_FILES) != 0);
        let mut table = self.table(parent_pid, parent_tid).clone();
        if !shares {
            let mut copy = table.borrow().clone();
            copy.values_mut().for_each(|open| open.is_copy = true);
            table = Rc::new(RefCell::new(copy));
        }
        if parent_pid != child.pid {
            let comm = self.processes[&parent_pid].comm;
            self.processes.insert(child.pid, Process { comm, ..Process::default() });
        }
        self.processes.entry(child.pid).or_default().tables.insert(child.tid, table);
    }

    /// The thread takes along what it has opened itself.
    fn unshare(&mut self, pid: Pid, tid: Tid) {
        let table = self.table(pid, tid);
        if Rc::strong_count(table) > 1 {
            let mut copy = table.borrow().clone();
            for (left, taken) in table.borrow_mut().values_mut().zip(copy.values_mut()) {
                if left.opening.tid == tid { left } else { taken }.is_copy = true;
            }
            *table = Rc::new(RefCell::new(copy));
        }
    }

    /// Every other thread has ended, and this one becomes the first.
    fn exec(&mut self, pid: Pid, former_tid: Tid, comm: Comm) {
        let table = self.table(pid, former_tid).clone();
        self.end_thread(pid, former_tid, true);
        let tables = [(pid.main_thread(), table)].into();
        self.processes.insert(pid, Process { comm, tables });
        self.unshare(pid, pid.main_thread());
        self.table(pid, pid.main_thread()).borrow_mut().retain(|_, open| !open.closes_on_exec);
    }

    pub(super) fn end_thread(&mut self, pid: Pid, tid: Tid, ends_process: bool) {
        self.displaced.remove(&tid);
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let comm = process.comm;
        let tables = if ends_process {
            self.processes.remove(&pid).unwrap_or_default().tables.into_values().collect()
        } else {
            Vec::from_iter(process.tables.remove(&tid))
        };
        for (fd, open) in
            tables.into_iter().filter_map(Rc::into_inner).flat_map(RefCell::into_inner)
        {
            // A copy counts only if it was the last one.
            if !open.is_copy || Rc::strong_count(&open.opening) == 1 {
                self.ended.push(LeftOpen { pid, comm, fd, has_ended: true, opening: open.opening });
            }
        }
    }

    /// A number is free before its close returns, and another thread may get it meanwhile.
    fn enter(&mut self, call: &Call<'_>) {
        self.displaced.remove(&call.tid);
        if call.name() == "exit" {
            // ptrace tells of a first thread's end only after the others have ended.
            return self.end_thread(call.pid, call.tid, false);
        }
        let table = self.table(call.pid, call.tid).clone();
        let process = self.processes.entry(call.pid).or_default();
        if call.tid == call.pid.main_thread() || process.comm == Comm::default() {
            process.comm = call.comm;
        }
        let [first, last, flags, ..] = call.entry.registers.map(|bits| bits as u32);
        let closed = match call.name() {
            "close" => first..=first,
            "close_range" if flags == 0 && first <= last => first..=last,
            _ => return,
        };
        let Ok(start) = i32::try_from(*closed.start()) else { return };
        let end = i32::try_from(*closed.end()).unwrap_or(i32::MAX);
        let mut table = table.borrow_mut();
        let taken = table.extract_if(start..=end, |_, _| true).map(|(fd, open)| (fd, Some(open)));
        self.displaced.insert(call.tid, taken.collect());
    }

    /// The call has turned out not to have run.
    fn undo(&mut self, call: &Call<'_>) {
        let displaced = self.displaced.remove(&call.tid).unwrap_or_default();
        let mut table = self.table(call.pid, call.tid).borrow_mut();
        for (fd, earlier) in displaced {
            match earlier {
                Some(open) => table.insert(fd, open),
                None => table.remove(&fd),
            };
        }
    }

    fn leave(&mut self, call: &Call<'_>, time: Timestamp, exit: CallExit<'_>, system: &System<'_>) {
        let mut notes = CallNotes::default();
        notes.read(exit.copied);
        let error = errno::of_result(exit.result).map(|number| number as i32);
        if notes.tampering.contains(Tampering::RESULT) {
            return self.undo(call);
        } else if let Some(error) = error {
            // Whatever else it fails with, a close that has run has freed its number. These are
            // what seccomp filters answer with, and what a file system's flush hardly ever does.
            let is_denied = [libc::EPERM, libc::ENOSYS, libc::EACCES].contains(&error);
            if call.name() == "close" && is_denied {
                self.doubt("a close was denied, and is taken not to have run");
            }
            if call.name() != "close" || is_denied {
                self.undo(call);
            }
            return;
        } else if exit.killed {
            return;
        }
        self.change_flags(call);
        let sees_operations =
            || system.settings.captured.operations.contains_key(&(IORING_OP_CLOSE as u32));
        if matches!(call.name(), "io_uring_setup" | "io_uring_enter") && !sees_operations() {
            self.doubt("what io_uring opens and closes is not followed");
        }
        let done = call.invocation(Some(exit), &system.machine);
        let harvest = openers::harvest(&done, exit.result, call.clone_flags().unwrap_or(0));
        let config = system.settings.captured.get(call.entry.abi, call.entry.number);
        let replaced =
            self.add((call.pid, call.tid, time), harvest, (call.entry.copied, config), system);
        if !replaced.is_empty() {
            self.displaced.insert(call.tid, replaced);
        }
    }

    /// What a call that has succeeded has done to the table itself, and to close-on-exec.
    fn change_flags(&mut self, call: &Call<'_>) {
        let [first, second, third, ..] = call.entry.registers.map(|bits| bits as u32);
        let name = call.name();
        if (name == "unshare" && first & CLONE_FILES != 0)
            || (name == "close_range" && third & CLOSE_RANGE_UNSHARE != 0)
        {
            self.unshare(call.pid, call.tid);
        }
        let mut table = self.table(call.pid, call.tid).borrow_mut();
        let closes_on_exec = match name {
            "fcntl" | "fcntl64" if second == libc::F_SETFD as u32 => third & 1 == 1,
            "ioctl" if second == FIOCLEX || second == FIONCLEX => second == FIOCLEX,
            "close_range" => {
                return table.retain(|&fd, open| {
                    let is_meant =
                        (first..=second).contains(&(fd as u32)) && open.since <= call.time;
                    open.closes_on_exec |= is_meant;
                    !is_meant || third & CLOSE_RANGE_CLOEXEC != 0
                });
            }
            _ => return,
        };
        if let Some(open) = table.get_mut(&(first as i32)) {
            open.closes_on_exec = closes_on_exec;
        }
    }

    /// Returns what each new descriptor has replaced.
    fn add(
        &mut self,
        (pid, tid, since): (Pid, Tid, Timestamp),
        harvest: Harvest,
        (copied, config): (Slots<'_>, Option<&EventConfig>),
        system: &System<'_>,
    ) -> Vec<(i32, Option<Open>)> {
        if let Some(reason) = harvest.doubt {
            self.doubt(reason);
        }
        if harvest.opened.is_empty() {
            return Vec::new();
        }
        let graph = config.and_then(|config| config.call_graph);
        let stack = graph.and_then(|graph| system.stack(pid, since, Copied::Call(copied), graph));
        let stack = stack
            .map(|stack| self.stacks.entry(stack.identity()).or_insert(Rc::new(stack)).clone());
        let mut table = self.table(pid, tid).borrow_mut();
        let insert = |Opened { fd, path, closes_on_exec }| {
            let opening =
                Rc::new(Opening { pid, tid, call: harvest.name, path, stack: stack.clone() });
            (fd, table.insert(fd, Open { opening, since, closes_on_exec, is_copy: false }))
        };
        harvest.opened.into_iter().map(insert).collect()
    }

    fn submit(&mut self, operation: &Operation<'_>) {
        let row = abi::uring::lookup(operation.submission.entry.number);
        if !operation.submission.has_arguments && row.is_none_or(openers::concerns_descriptors) {
            self.doubt("an operation of io_uring could not be read");
        }
    }

    fn complete(
        &mut self,
        operation: &Operation<'_>,
        time: Timestamp,
        exit: CallExit<'_>,
        system: &System<'_>,
    ) {
        let Operation { pid, tid, submission, .. } = *operation;
        // With an index, it works on the ring's own table.
        if submission.file_index != 0
            || !submission.has_arguments
            || !self.processes.contains_key(&pid)
        {
            return;
        }
        let done = operation.invocation(Some(exit), &system.machine);
        let error = errno::of_result(exit.result).map(|number| number as i32);
        if u64::from(submission.entry.number) == IORING_OP_CLOSE {
            let fd = submission.entry.registers[0] as i32;
            let mut table = self.table(pid, tid).borrow_mut();
            // It has not run if its chain has failed, and it refuses a ring's own descriptor.
            let has_run = !matches!(error, Some(libc::ECANCELED | libc::EBADF | libc::EINVAL));
            if has_run && table.get(&fd).is_some_and(|open| open.since <= operation.time) {
                table.remove(&fd);
            }
        } else if error.is_none() {
            let config = system.settings.captured.operations.get(&submission.entry.number);
            let harvest = openers::harvest(&done, exit.result, 0);
            self.add((pid, tid, time), harvest, (submission.entry.copied, config), system);
        }
    }

    /// One that was told to skip its completion on success has had none to say what it did.
    fn give_up(&mut self, operation: &Operation<'_>, system: &System<'_>) {
        let row = operation.invocation(None, &system.machine).row;
        if operation.skips_success()
            && operation.submission.file_index == 0
            && row.is_some_and(openers::concerns_descriptors)
        {
            self.doubt("an operation of io_uring that opens or closes has had no completion");
        }
    }
}
