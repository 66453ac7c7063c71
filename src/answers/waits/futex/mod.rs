//! The lock behind a futex, and its owner.
//!
//! A futex is only a word. It is taken for a lock of the C library where the operation is the one that
//! this lock uses, all the memory around it fits, and the ids and counts there fit the live threads.
//! Neither symbols nor stacks have a say.

mod glibc;
mod musl;

use std::borrow::Cow;

use linux_raw_sys::general::{
    FUTEX_CLOCK_REALTIME, FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_PRIVATE_FLAG, FUTEX_TID_MASK,
};

use super::process::Process;
use super::{Awaited, Holder, Resource, Thread};
use crate::arch;
use crate::os::open_files::thread_holder;

/// No thread has a greater id.
const LAST_ID: u32 = 1 << 22;
const NO_OWNER: &str = "it has no owner";

/// A thread's sleep on one word.
struct Sleep<'a> {
    process: &'a Process,
    address: u64,
    command: u32,
    expected: u32,
    is_private: bool,
    is_realtime: bool,
    has_timeout: bool,
}

enum Lock {
    /// With the id that the program knows the owner by, or why there is none.
    InMemory { kind: &'static str, start: u64, owner: Result<u32, &'static str> },
    /// That of a `FILE`.
    Stream { fd: Option<i32>, owner: u32 },
    /// The end of the thread with this id.
    Join(u32),
}

impl Sleep<'_> {
    /// Whether so many threads can be using the lock.
    fn allows_users(&self, count: u32) -> bool {
        (1..=if self.is_private { self.process.thread_count() } else { LAST_ID }).contains(&count)
    }

    fn before(&self, distance: u64) -> u64 {
        self.address.wrapping_sub(distance)
    }

    /// The same, or else the start of the word's own page.
    fn readable_before(&self, distance: u64) -> u64 {
        const PAGE: u64 = 4096;
        let start = self.before(distance);
        if self.process.bytes(start, 1).is_some() { start } else { self.address & !(PAGE - 1) }
    }

    /// The kernel itself says what the word of such a lock holds.
    fn priority_inheriting(&self) -> Option<Lock> {
        if ![FUTEX_LOCK_PI, FUTEX_LOCK_PI2].contains(&self.command) {
            return None;
        }
        let owner = self.process.ints(self.address).map(|[word]| word & FUTEX_TID_MASK);
        let owner = owner.ok_or("its memory cannot be read");
        Some(Lock::InMemory { kind: "mutex", start: self.address, owner })
    }
}

pub fn awaited(thread: &Thread) -> Option<Awaited> {
    let [address, operation, expected, timeout, ..] = thread.call?.registers;
    let (process, operation) = (&*thread.process, operation as u32);
    let sleep = Sleep {
        process,
        address,
        command: operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME),
        expected: expected as u32,
        is_private: operation & FUTEX_PRIVATE_FLAG != 0,
        is_realtime: operation & FUTEX_CLOCK_REALTIME != 0,
        has_timeout: timeout != 0,
    };
    let mut lock = sleep.priority_inheriting();
    if lock.is_none() && !is_made_by_hand(thread) {
        lock = glibc::recognise(&sleep).or_else(|| musl::recognise(&sleep));
    }
    let (kind, name, holders) = match lock {
        None => return Some(unowned(thread, address)),
        Some(Lock::InMemory { kind, start, owner }) => {
            let holders = owner.map_err(Cow::from).and_then(|id| holder(process, start, id));
            (kind, name_of(process, start), holders)
        }
        Some(Lock::Stream { fd, owner }) => {
            let name = match fd {
                Some(fd @ 0..=2) => ["stdin", "stdout", "stderr"][fd as usize].into(),
                Some(fd @ 3..) => format!("fd {fd}"),
                _ => format!("{address:#x}"),
            };
            ("stdio", name.into_bytes(), holder(process, address, owner))
        }
        Some(Lock::Join(id)) => {
            ("thread", process.thread(id)?.to_string().into(), holder(process, address, id))
        }
    };
    let resource = Resource { kind, name, holders, watched: Vec::new() };
    Some(Awaited::new(resource, !sleep.has_timeout))
}

pub fn unowned(thread: &Thread, address: u64) -> Awaited {
    let reason = "it records no owner that rtrace knows of";
    Awaited::new(Resource::unheld("futex", name_of(&thread.process, address), reason), false)
}

/// Whether the call comes from the function `syscall`, which the C library's own locks do not use.
fn is_made_by_hand(thread: &Thread) -> bool {
    let ending = arch::END_OF_SYSCALL_FUNCTION;
    let start = thread.program_counter.wrapping_sub(ending.len() as u64);
    thread.process.bytes(start, ending.len()).is_some_and(|code| code == ending)
}

fn holder(process: &Process, address: u64, id: u32) -> Result<Vec<Holder>, Cow<'static, str>> {
    if id == 0 {
        return Err("it names no owner just now".into());
    }
    let mut found = process.thread(id).map(|tid| (process.pid, tid));
    // A private lock's owner in another process is that of the lock which a fork has copied.
    if found.is_none() && process.is_shared(address) {
        found = process.neighbour(id);
    }
    match found.and_then(|(pid, tid)| thread_holder(pid, tid)) {
        Some(holder) => Ok(vec![holder]),
        None => {
            Err(format!("thread {id} locked it, and has ended or was left behind by a fork").into())
        }
    }
}

/// The address itself for what is no global.
fn name_of(process: &Process, address: u64) -> Vec<u8> {
    match process.variable_at(address) {
        Some((name, 0)) => name,
        Some((name, offset)) => [name, format!("+{offset:#x}").into_bytes()].concat(),
        None => format!("{address:#x}").into_bytes(),
    }
}
