//! Follows each process's table of descriptors, to find those that are never closed.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use libc::{CLOSE_RANGE_CLOEXEC, CLOSE_RANGE_UNSHARE};
use linux_raw_sys::general::{CLONE_FILES, CLONE_PIDFD};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Entered;
use crate::abi::{Call, Returns, Signature, Style};
use crate::decode::syscall::{self, Invocation, Options};
use crate::model::{
    Answer, CallEntry, Comm, DescriptorDetails, Leak, Opening, Outcome, Pid, Record, SlotKind,
    Stack, Syscall, Timestamp, Value, little_endian,
};

pub const RECEIVERS: [&str; 3] = ["recvmsg", "recvmmsg", "recvmmsg_time64"];
/// Enough for the 253 descriptors that one message can carry.
pub const MESSAGE_LIMIT: usize = 1024;

const PAIR_MAKERS: [&str; 3] = ["pipe", "pipe2", "socketpair"];
const CLONES: [&str; 2] = ["clone", "clone3"];
const CLOSERS: [&str; 3] = ["close", "close_range", "unshare"];
/// What these open is closed by an exec, whatever their flags say.
const ALWAYS_CLOSED_ON_EXEC: [&str; 10] = [
    "pidfd_open",
    "pidfd_getfd",
    "io_uring_setup",
    "bpf",
    "mq_open",
    "landlock_create_ruleset",
    "seccomp",
    "ioctl",
    "clone",
    "clone3",
];
/// A program is meant to leave its standard streams open.
const FIRST_REPORTED: i32 = 3;

fn returns_descriptor(signature: Signature) -> bool {
    matches!(signature.result, Returns::As(Style::Fd))
}

/// Whether it is worth a stack. Few `ioctl`s open anything, and those get none.
pub fn may_open(call: &Call) -> bool {
    returns_descriptor(call.general())
        || [&RECEIVERS[..], &PAIR_MAKERS, &CLONES].iter().any(|names| names.contains(&call.name))
        || (call.name != "ioctl" && call.specific().any(|(_, found)| returns_descriptor(found)))
}

pub fn needs(call: &Call) -> bool {
    call.name == "ioctl" || CLOSERS.contains(&call.name) || call.starts_program() || may_open(call)
}

#[derive(Clone)]
struct Open {
    opening: Rc<Opening>,
    since: Timestamp,
    closes_on_exec: bool,
}

#[derive(Clone, Default)]
struct Process {
    comm: Comm,
    /// Processes that were cloned with CLONE_FILES have one between them.
    table: Rc<RefCell<BTreeMap<i32, Open>>>,
}

impl Process {
    fn unshare(&mut self) {
        let copy = self.table.borrow().clone();
        self.table = Rc::new(RefCell::new(copy));
    }
}

#[derive(Default)]
pub struct Leaks {
    processes: FxHashMap<Pid, Process>,
    found: Vec<Leak>,
    /// Each stack is kept once, by its identity.
    stacks: FxHashMap<Vec<u8>, Rc<Stack>>,
    has_met_uring: bool,
    has_cut_message: bool,
}

impl Leaks {
    pub fn enter(&mut self, record: &Record<'_>, call: &Call, entry: &CallEntry<'_>) {
        let process = self.processes.entry(record.pid).or_default();
        if record.tid == record.pid.main_thread() || process.comm == Comm::default() {
            process.comm = entry.comm;
        }
        // Even a close that fails frees the number, which another thread may get before it returns.
        if call.name == "close" {
            process.table.borrow_mut().remove(&(entry.registers[0] as i32));
        }
    }

    /// `call` is what the parent's thread is in the middle of.
    pub fn fork(&mut self, parent: Pid, child: Pid, call: Option<&Entered>) {
        let mut process = self.processes.entry(parent).or_default().clone();
        if call.map_or(0, clone_flags) & u64::from(CLONE_FILES) == 0 {
            process.unshare();
        }
        self.processes.insert(child, process);
    }

    pub fn succeed(
        &mut self,
        record: &Record<'_>,
        entered: &Entered,
        done: &Invocation<'_>,
        unwind: impl FnOnce(&CallEntry<'_>) -> Option<Stack>,
    ) {
        self.change(record.pid, entered);
        let (name, registers) = (entered.call.name, entered.entry.registers);
        let has_new = match name {
            "dup2" => registers[0] as i32 != registers[1] as i32,
            "signalfd" | "signalfd4" => registers[0] as i32 == -1,
            "clone" | "clone3" => clone_flags(entered) & u64::from(CLONE_PIDFD) != 0,
            _ if RECEIVERS.contains(&name) || PAIR_MAKERS.contains(&name) => true,
            _ => returns_descriptor(entered.call.signature(&registers)),
        };
        if !has_new {
            return;
        }
        self.has_met_uring |= name == "io_uring_setup";
        let options = Options {
            limit: MESSAGE_LIMIT,
            descriptors: DescriptorDetails::ENDPOINT,
            is_unabridged: false,
        };
        let mut call = syscall::decode(done, options);
        let opened = self.opened_by(&mut call);
        if opened.is_empty() {
            return;
        }
        let closes_on_exec = ALWAYS_CLOSED_ON_EXEC.contains(&name) || asks_close_on_exec(&mut call);
        let stack = unwind(&done.entry)
            .map(|stack| self.stacks.entry(stack.identity()).or_insert(Rc::new(stack)).clone());
        let mut table = self.processes.entry(record.pid).or_default().table.borrow_mut();
        for (fd, path) in opened {
            let (pid, tid, stack) = (record.pid, record.tid, stack.clone());
            let opening = Rc::new(Opening { pid, tid, call: name.into(), path, stack });
            table.insert(fd, Open { opening, since: record.time, closes_on_exec });
        }
    }

    /// What a call has done to the descriptors that were there.
    fn change(&mut self, pid: Pid, entered: &Entered) {
        let process = self.processes.entry(pid).or_default();
        let [first, second, third, ..] = entered.entry.registers.map(|bits| bits as u32);
        let mark = |process: &Process, closes| {
            let mut table = process.table.borrow_mut();
            table.entry(first as i32).and_modify(|open| open.closes_on_exec = closes);
        };
        match entered.call.name {
            "fcntl" | "fcntl64" if second == libc::F_SETFD as u32 => mark(process, third & 1 == 1),
            "ioctl" if second == linux_raw_sys::ioctl::FIOCLEX => mark(process, true),
            "ioctl" if second == linux_raw_sys::ioctl::FIONCLEX => mark(process, false),
            "unshare" if first & CLONE_FILES != 0 => process.unshare(),
            "close_range" => {
                if third & CLOSE_RANGE_UNSHARE != 0 {
                    process.unshare();
                }
                process.table.borrow_mut().retain(|&fd, open| {
                    let is_meant =
                        (first..=second).contains(&(fd as u32)) && open.since <= entered.time;
                    open.closes_on_exec |= is_meant;
                    !is_meant || third & CLOSE_RANGE_CLOEXEC != 0
                });
            }
            _ if entered.call.starts_program() => {
                process.unshare();
                process.table.borrow_mut().retain(|_, open| !open.closes_on_exec);
            }
            _ => {}
        }
    }

    /// Each new descriptor, with its path.
    fn opened_by(&mut self, call: &mut Syscall) -> Vec<(i32, Option<Vec<u8>>)> {
        let (name, mut opened) = (&*call.name, Vec::new());
        let mut add_list = |list: &Value| opened.extend(list.parts().filter_map(descriptor));
        if PAIR_MAKERS.contains(&name) {
            call.args.iter().for_each(|arg| add_list(&arg.value));
        } else if RECEIVERS.contains(&name) {
            let mut visit = |value: &mut Value| {
                let kind = value.part("cmsg_type");
                if kind.is_some_and(|kind| has_name(kind, |name| name == "SCM_RIGHTS")) {
                    let list = value.part("cmsg_data");
                    self.has_cut_message |= !matches!(list, Some(Value::Array(_, false)));
                    list.into_iter().for_each(&mut add_list);
                }
            };
            call.args.iter_mut().for_each(|arg| arg.value.walk(&mut visit));
        } else if CLONES.contains(&name) {
            for arg in &mut call.args {
                if arg.name == "parent_tid" {
                    opened.extend(descriptor(&arg.value));
                }
                arg.value.walk(&mut |value| {
                    let stored = value.part("pidfd").filter(|it| matches!(it, Value::Pointed(_)));
                    opened.extend(stored.and_then(descriptor));
                });
            }
        } else if let Outcome::Returned { value, .. } = &call.outcome {
            opened.extend(descriptor(value));
        }
        opened
    }

    /// A copy that a process has inherited counts only if it was the last one.
    pub fn end_process(&mut self, pid: Pid) {
        let Some(Process { comm, table }) = self.processes.remove(&pid) else { return };
        let Some(table) = Rc::into_inner(table) else { return };
        for (fd, Open { opening, .. }) in table.into_inner().split_off(&FIRST_REPORTED) {
            if opening.pid == pid || Rc::strong_count(&opening) == 1 {
                self.found.push(Leak { pid, comm, fd, has_ended: true, opening });
            }
        }
    }

    pub fn finish(mut self) -> Vec<Answer> {
        let mut live: Vec<_> = self.processes.into_iter().collect();
        live.sort_by_key(|(pid, _)| *pid);
        let mut tables = FxHashSet::default();
        for (pid, process) in live.iter().filter(|(_, it)| tables.insert(Rc::as_ptr(&it.table))) {
            for (&fd, open) in process.table.borrow().range(FIRST_REPORTED..) {
                let (pid, comm, opening) = (*pid, process.comm, open.opening.clone());
                self.found.push(Leak { pid, comm, fd, has_ended: false, opening });
            }
        }
        let (mut groups, mut places) = (Vec::<Vec<Leak>>::new(), FxHashMap::default());
        for leak in self.found {
            let key = (leak.opening.call.clone(), leak.opening.stack.as_ref().map(Rc::as_ptr));
            let at = *places.entry(key).or_insert(groups.len());
            groups.resize_with(groups.len().max(at + 1), Vec::new);
            groups[at].push(leak);
        }
        groups.sort_by_key(|group| Reverse(group.len()));
        let doubts = [
            (self.has_met_uring, "what io_uring opens and closes is not followed"),
            (self.has_cut_message, "a message's descriptors were not all copied"),
        ];
        let doubts = doubts.into_iter().filter(|(applies, _)| *applies);
        let doubts = doubts.map(|(_, reason)| Answer::Doubt(reason.into()));
        [Answer::Leaks(groups)].into_iter().chain(doubts).collect()
    }
}

/// Zero for any other call.
fn clone_flags(entered: &Entered) -> u64 {
    let entry = entered.entry();
    match entered.call.name {
        "clone" => entry.registers[0],
        "clone3" => {
            let mut copies = entry.copied.of_kind(SlotKind::Memory);
            let arguments = copies.find(|(address, _)| *address == entry.registers[0]);
            arguments.map_or(0, |(_, bytes)| little_endian(bytes))
        }
        _ => 0,
    }
}

fn descriptor(value: &Value) -> Option<(i32, Option<Vec<u8>>)> {
    match value {
        Value::Int(fd) => Some((*fd as i32, None)),
        Value::Uint(fd) => Some((*fd as i32, None)),
        Value::Pointed(inner) => descriptor(inner),
        Value::Described(both) => Some((descriptor(&both.0)?.0, Some(both.1.target.clone()))),
        _ => None,
    }
}

/// Whether it is a constant, or has a flag, whose name passes the test.
fn has_name(value: &Value, test: impl Fn(&str) -> bool) -> bool {
    match value {
        Value::Name(name) | Value::Enumerated(name, _) | Value::Numbered(name, _) => test(name),
        Value::Flags(bits, names) => {
            let mut is_found = false;
            names.split(*bits, |name| is_found |= test(name));
            is_found
        }
        _ => false,
    }
}

/// Each call has a flag of its own for this, in a place of its own, but all are named alike.
fn asks_close_on_exec(call: &mut Syscall) -> bool {
    let mut asks = false;
    for arg in &mut call.args {
        arg.value.walk(&mut |value| asks |= has_name(value, |name| name.ends_with("_CLOEXEC")));
    }
    asks
}
