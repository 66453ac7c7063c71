//! The cause of each failed call, found by looking at the machine soon afterwards.
//!
//! A wrong cause is worse than none. So each rule names the error that its fault gives, the rules
//! come in the kernel's order, and what has changed since the call explains nothing.
//!
//! Depends on `abi`, `decode`, `model`, `os` and `system`.

mod access;
mod capabilities;
mod files;
mod holders;
mod limits;
mod mounts;
mod netlink;
mod origins;
mod programs;
mod sockets;
mod tree;
mod walk;

use std::path::{Path, PathBuf};

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::abi::errno;
use crate::decode::syscall::{self, Address, Invocation};
use crate::model::{
    Abi, Body, CallEntry, CallExit, Cause, Clock, Credentials, NoteTag, Pid, ROOT_FD, Record,
    Refusal, SlotKind, Tid, Timestamp, Why,
};
use crate::os::{held_mounts, procfs};
use crate::system::System;

/// Of the connections that are under way at once.
const MOST_CONNECTING: usize = 1 << 16;

/// A call that has failed, and all that is known of its thread.
struct Failure<'a> {
    call: Invocation<'a>,
    errno: i32,
    pid: Pid,
    tid: Tid,
    /// When it ended, in nanoseconds since the epoch.
    time: i64,
    credentials: Credentials,
    is_landlocked: bool,
    sight: &'a Sight,
}

impl Failure<'_> {
    fn name(&self) -> &'static str {
        self.call.plain_name()
    }

    fn has_own_users(&self) -> bool {
        self.credentials.user_namespace != self.sight.own.user_namespace
    }

    /// Where a descriptor led, as the thread would spell it.
    fn path_of(&self, fd: i32) -> Option<PathBuf> {
        let (path, root) = (self.call.whereabouts(fd)?.1?, self.call.whereabouts(ROOT_FD)?.1?);
        Some(PathBuf::from("/").join(path.strip_prefix(root).ok()?))
    }
}

/// What has been seen of the machine. It serves every call that ended before it was first looked at.
struct Sight {
    since: Timestamp,
    own: Credentials,
    trees: tree::Trees,
    holders: holders::Holders,
    sockets: sockets::Tables,
}

pub struct Explainer {
    clock: Clock,
    sight: Sight,
    landlocked: FxHashSet<Tid>,
    /// By process and descriptor, each with its network namespace.
    connecting: FxHashMap<(Pid, i32), (Address, u32)>,
}

impl Explainer {
    pub fn new(clock: Clock) -> Self {
        let sight = Sight::new(clock.now(), own_credentials());
        Self { clock, sight, landlocked: Default::default(), connecting: Default::default() }
    }

    /// Comes before the model takes the record in. For an exit that has a cause, or that had one
    /// sought, returns the slots that take the place of its own.
    pub fn explain(&mut self, record: &Record<'_>, system: &System<'_>) -> Option<Vec<u8>> {
        match record.body {
            Body::CallExit(exit) if !exit.killed => return self.explain_exit(record, exit, system),
            Body::Forked { parent_tid, .. } if self.landlocked.contains(&parent_tid) => {
                self.landlocked.insert(record.tid);
            }
            Body::Death(death) => {
                self.landlocked.remove(&record.tid);
                if death.last_thread && !self.connecting.is_empty() {
                    self.connecting.retain(|(pid, _), _| *pid != record.pid);
                }
            }
            _ => {}
        }
        None
    }

    /// All records before `now` have been explained.
    pub fn advance(&self, now: Timestamp) {
        held_mounts::let_go(now, &self.clock);
    }

    fn explain_exit(
        &mut self,
        record: &Record<'_>,
        exit: CallExit<'_>,
        system: &System<'_>,
    ) -> Option<Vec<u8>> {
        let call = system.call_of(record.tid)?.invocation(Some(exit), &system.machine);
        let call = syscall::unpack(&call).unwrap_or(call);
        if record.time >= self.sight.since {
            self.sight = Sight::new(self.clock.now(), self.sight.own);
        }
        let why = match call.errno() {
            Some(error) if errno::is_restart(error as u32) => None,
            Some(error) => self.of_failure(record, call, error),
            None => Some(self.of_success(record, &call)?),
        };
        self.sight.trees.close();
        let mut slots = exit.copied.without(&[
            SlotKind::Whereabouts,
            SlotKind::Credentials,
            SlotKind::KernelChain,
        ]);
        NoteTag::Why.append(&mut slots, 0, &why.map(|why| why.encode_to_vec()).unwrap_or_default());
        Some(slots)
    }

    fn of_failure(&mut self, record: &Record<'_>, call: Invocation<'_>, errno: i32) -> Option<Why> {
        let credentials = Credentials::among(call.exit?.copied)?;
        if errno == libc::EINPROGRESS && self.connecting.len() < MOST_CONNECTING {
            let socket = (record.pid, call.entry.registers[0] as i32);
            self.connecting.insert(socket, (call.address()?, credentials.net_namespace));
        }
        let failure = Failure {
            call,
            errno,
            pid: record.pid,
            tid: record.tid,
            time: self.clock.since_epoch(record.time).as_nanos() as i64,
            credentials,
            is_landlocked: self.landlocked.contains(&record.tid),
            sight: &self.sight,
        };
        cause(&failure)
    }

    /// Some calls succeed in telling of a failure.
    fn of_success(&mut self, record: &Record<'_>, call: &Invocation<'_>) -> Option<Why> {
        if call.plain_name() == "landlock_restrict_self" {
            self.landlocked.insert(record.tid);
        } else if let Some(error) = call.socket_error() {
            let (address, network) =
                self.connecting.remove(&(record.pid, call.entry.registers[0] as i32))?;
            if error == libc::ECONNREFUSED {
                return sockets::no_listener(&self.sight, (record.tid, network), &address, "tcp");
            }
        } else if call.is_on_netlink() {
            return netlink::message(call.exit?.copied);
        }
        None
    }
}

impl Sight {
    fn new(since: Timestamp, own: Credentials) -> Self {
        let (trees, holders, sockets) = Default::default();
        Self { since, own, trees, holders, sockets }
    }

    /// A process in /proc that shows this network namespace.
    fn in_network(&self, tid: Tid, namespace: u32) -> Option<String> {
        if namespace == self.own.net_namespace {
            return Some("self".into());
        }
        (procfs::namespace(tid, "net")? == namespace).then(|| tid.to_string())
    }
}

fn own_credentials() -> Credentials {
    crate::os::credentials::read(Tid(std::process::id())).unwrap_or_else(bytemuck::Zeroable::zeroed)
}

/// For the command that rtrace has just failed to start, and of which there is no trace.
pub fn of_own_exec(program: &Path, errno: i32) -> Option<Why> {
    let (pid, sight) = (Pid(std::process::id()), Sight::new(Timestamp(0), own_credentials()));
    let failure = Failure {
        call: Invocation::begun(CallEntry::bare(Abi::Native, libc::SYS_execve as u32, [0; 6])),
        errno,
        pid,
        tid: pid.main_thread(),
        time: i64::MAX,
        credentials: sight.own,
        is_landlocked: false,
        sight: &sight,
    };
    files::cause_among(&failure, vec![(libc::AT_FDCWD, std::path::absolute(program).ok())])
}

fn cause(failure: &Failure<'_>) -> Option<Why> {
    let seccomp = || {
        let name = syscall::name(failure.call.entry.abi, failure.call.entry.number);
        Why::new(
            Cause::Seccomp,
            &*name,
            format!("a seccomp filter refuses {name}, so it never ran"),
        )
    };
    let is_a_filters_error = [libc::EPERM, libc::EACCES, libc::ENOSYS].contains(&failure.errno);
    match Refusal::try_from(failure.credentials.refusal as u8).ok()? {
        Refusal::Seen => Some(seccomp().told_by_kernel()),
        Refusal::Computed => Some(seccomp()),
        Refusal::Likely if is_a_filters_error => Some(seccomp()),
        Refusal::Likely => None,
        Refusal::No => origins::security_module(failure)
            .or_else(|| limits::cause(failure))
            .or_else(|| files::cause(failure))
            .or_else(|| sockets::cause(failure))
            .or_else(|| capabilities::cause(failure))
            .or_else(|| origins::function(failure)),
    }
}
