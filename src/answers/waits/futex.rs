//! The lock behind a futex, and its owner.
//!
//! A futex is only a word. What lies beside it is believed only where the stack shows that glibc
//! waits there, or where it proves its own layout.

use std::cell::RefCell;
use std::ops::Range;
use std::path::PathBuf;

use linux_raw_sys::general::{
    FUTEX_CLOCK_REALTIME, FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_PRIVATE_FLAG, FUTEX_TID_MASK,
    FUTEX_WAITERS,
};
use rustc_hash::FxHashMap;

use super::{Awaited, Thread};
use super::{Holder, Resource};
use crate::binary::{self, Binary, Elf};
use crate::model::{Abi, FileAddress, Pid, Stack};
use crate::os::procfs;

/// Where glibc's 64-bit `pthread_mutex_t` has its owner and its kind.
const MUTEX_OWNER: u64 = 8;
const MUTEX_KIND: u64 = 16;
const MUTEX_ROBUST: u64 = 16;
/// The word of a mutex that has waiters.
const CONTENDED: u32 = 2;
/// Where its `pthread_rwlock_t` has the futex of its phase, that of its writers, and its owner.
const RWLOCK_PHASE: u64 = 8;
const RWLOCK_WRITERS: u64 = 12;
const RWLOCK_OWNER: u64 = 24;
/// Both are set in its first word while a writer has it.
const WRITE_LOCKED: u64 = 3;
/// Where its x86-64 thread descriptor, which starts with a pointer to itself, has the thread's id.
const THREAD_ID: u64 = 0x2d0;

#[derive(Clone, Copy)]
pub enum Callers<'a> {
    /// Any likely owner is given, so that its process can be looked at.
    NotYetKnown,
    Known(Option<&'a Stack>),
}

impl Callers<'_> {
    /// The first of the innermost functions that is one of the C library's ways to wait.
    fn waiter(self) -> Option<&'static str> {
        const INNERMOST: usize = 8;
        const WAITERS: [(&str, &str); 8] = [
            ("pthread_mutex_", "mutex"),
            ("pthread_rwlock_", "rwlock"),
            ("pthread_clockjoin", "thread"),
            ("pthread_join", "thread"),
            ("pthread_cond_", "condition"),
            ("pthread_barrier_", "barrier"),
            ("new_sem_wait", "semaphore"),
            ("sem_", "semaphore"),
        ];
        let Self::Known(stack) = self else { return Some("mutex") };
        let frames = &stack?.frames;
        let module = frames.iter().find_map(|frame| frame.place.module.as_ref())?;
        let places = frames.iter().take(INNERMOST).map(|frame| &frame.place);
        let mut own = places.take_while(|it| it.module.as_ref().is_none_or(|it| it == module));
        own.find_map(|place| {
            let name = str::from_utf8(place.symbol.as_deref()?).ok()?;
            let name =
                name.trim_start_matches('_').trim_start_matches("GI_").trim_start_matches('_');
            WAITERS.iter().find(|(start, _)| name.starts_with(start)).map(|(_, kind)| *kind)
        })
    }
}

pub fn awaited(thread: &Thread, callers: Callers<'_>, globals: &Globals) -> Option<Awaited> {
    let call = thread.call?;
    let [address, operation, expected, timeout, ..] = call.registers;
    let command = operation as u32 & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
    let (expected, waiter) = (expected as u32, callers.waiter());
    let field = |start: u64, offset: u64| thread.number(start.wrapping_add(offset), 4);
    let word = field(address, 0).map(|word| word as u32);
    let owner = field(address, MUTEX_OWNER).map(|id| id as u32);
    let is_robust = expected & FUTEX_WAITERS != 0
        && owner.is_some_and(|id| id != 0 && Some(id) == word.map(|word| word & FUTEX_TID_MASK))
        && field(address, MUTEX_KIND).is_some_and(|kind| kind & MUTEX_ROBUST != 0);

    let (kind, start, owner) = if [FUTEX_LOCK_PI, FUTEX_LOCK_PI2].contains(&command) {
        ("mutex", address, word.map(|word| word & FUTEX_TID_MASK).ok_or(UNREADABLE))
    } else if call.abi == Abi::Compat {
        (waiter.unwrap_or("futex"), address, Err("the locks of a 32-bit program are not read"))
    } else if is_robust || (waiter == Some("mutex") && expected == CONTENDED) {
        ("mutex", address, owner.ok_or(UNREADABLE))
    } else if let Some(joined) = joined(thread, address, expected, waiter) {
        let name = joined.tid?.to_string();
        let resource = Resource::unheld("thread", name, "").held_by(vec![joined]);
        return Some(Awaited { resource, needs_holder: timeout == 0 });
    } else if waiter == Some("rwlock") && expected & FUTEX_WAITERS == 0 {
        // The lock is aligned to eight bytes, and its phase is never more than 3.
        let start = address.wrapping_sub(match (address % 8, expected) {
            (4, _) => RWLOCK_WRITERS,
            (_, 0..=3) => RWLOCK_PHASE,
            _ => 0,
        });
        let owner = match field(start, 0).map(|state| state & WRITE_LOCKED) {
            Some(WRITE_LOCKED) => field(start, RWLOCK_OWNER).map(|id| id as u32).ok_or(UNREADABLE),
            Some(_) => Err("readers have it, and it does not record them"),
            None => Err(UNREADABLE),
        };
        ("rwlock", start, owner)
    } else {
        let reason = match waiter {
            Some("condition" | "semaphore" | "barrier") => "it has no owner",
            _ => "it records no owner that rtrace knows of",
        };
        (waiter.unwrap_or("futex"), address, Err(reason))
    };
    let holders = owner.map_err(Into::into).and_then(|id| holder(thread, start, id));
    let name = match callers {
        Callers::NotYetKnown => Vec::new(),
        // The waiters of one of these sleep on several of its words.
        Callers::Known(_) => globals.name(thread, start, kind != "condition"),
    };
    let resource = Resource { kind, name, holders, watched: Vec::new() };
    Some(Awaited { resource, needs_holder: timeout == 0 })
}

const UNREADABLE: &str = "its memory cannot be read";

/// The thread whose end is waited for, where the word is the id in that thread's descriptor.
fn joined(thread: &Thread, address: u64, expected: u32, waiter: Option<&str>) -> Option<Holder> {
    let start = address.wrapping_sub(THREAD_ID);
    let points_to_itself = |offset| thread.number(start.wrapping_add(offset), 8) == Some(start);
    // Later versions of glibc wait on a small number that says how far the thread has come.
    let is_join =
        (points_to_itself(0) && points_to_itself(16)) || (waiter == Some("thread") && expected > 3);
    is_join.then(|| thread.sibling(expected)).flatten()
}

fn holder(
    thread: &Thread,
    address: u64,
    id: u32,
) -> Result<Vec<Holder>, std::borrow::Cow<'static, str>> {
    if id == 0 {
        return Err("it names no owner just now".into());
    }
    // A private lock's owner in another process is that of the lock which a fork has copied.
    let elsewhere = || {
        let mut is_shared = false;
        procfs::regions(thread.tid, |region| {
            let is_here = address.wrapping_sub(region.mapping.start.0) < region.mapping.size;
            is_shared |= is_here && !region.is_private;
        });
        is_shared.then(|| thread.neighbour(id)).flatten()
    };
    let found = thread.sibling(id).or_else(elsewhere);
    let reason = || format!("thread {id} locked it, and has ended or was left behind by a fork");
    found.map(|holder| vec![holder]).ok_or_else(|| reason().into())
}

/// The names of global variables, by where a process has them.
#[derive(Default)]
pub struct Globals(RefCell<FxHashMap<(Pid, u64), Option<Variable>>>);

type Variable = (Vec<u8>, u64);

impl Globals {
    /// The address itself for what is no global.
    fn name(&self, thread: &Thread, address: u64, is_exact: bool) -> Vec<u8> {
        /// A `pthread_cond_t` takes this much, so a larger variable holds more than one thing.
        const ONE_OBJECT: u64 = 48;
        let mut known = self.0.borrow_mut();
        match known.entry((thread.pid, address)).or_insert_with(|| variable_at(thread, address)) {
            Some((name, offset)) if *offset == 0 || (!is_exact && *offset < ONE_OBJECT) => {
                name.clone()
            }
            Some((name, offset)) => [name, format!("+{offset:#x}").as_bytes()].concat(),
            None => format!("{address:#x}").into_bytes(),
        }
    }
}

/// Its name, and how far into it the address is.
fn variable_at(thread: &Thread, address: u64) -> Option<Variable> {
    // Zeroed variables follow their file in a mapping that has no name, so the file is the last
    // one with code before the address.
    let mut last: Option<(PathBuf, Range<u64>)> = None;
    procfs::mappings(thread.tid, |code| {
        if code.has_file() && code.start.0 <= address {
            last = Some((
                Elf::mapped_name(&code, Some(thread.tid)).into(),
                code.start.0..code.start.0 + code.size,
            ));
        }
    });
    let ((path, range), mut found) = (last?, None);
    procfs::mappings(thread.tid, |code| {
        if code.start.0 != range.start {
            return;
        }
        let mapped = Elf::open_rooted(&procfs::mapped_file(thread.tid, &code)).ok();
        let listed = || Elf::open_mapped(&procfs::listed_file(thread.tid, &path), &code, None);
        found = mapped.or_else(listed).and_then(|elf| {
            let address = FileAddress(address.wrapping_sub(elf.shift_of(&code)?));
            let file = Binary::new(elf, &procfs::root(thread.tid));
            let (name, offset) = file.variable_at(address)?;
            Some((binary::demangle(name).into_owned(), offset))
        });
    });
    found
}
