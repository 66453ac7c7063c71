//! Keeping hold of every child, since each has a copy of our breakpoints or our filter.

use std::cell::RefCell;
use std::rc::Rc;

use super::sys::{self, Stop};
use super::tracer::{Thread, Tracer};
use crate::arch::{self, EmulatedMemory as _};
use crate::capture::memory::ThreadMemory;
use crate::model::{Abi, Body, CallEntry, Pid, Tid};
use crate::os::procfs;

pub const FORKS: [&str; 4] = ["fork", "vfork", "clone", "clone3"];

const UNTRACED: u64 = libc::CLONE_UNTRACED as u64;

/// A fork in progress, and what we have changed for it.
#[derive(Clone, Copy)]
pub struct Fork {
    /// As the program gave them.
    flags: u64,
    /// Where those are, if we have taken CLONE_UNTRACED out of them.
    changed: Option<FlagsPlace>,
    /// Whether the breakpoints are out of the parent, so that the child gets none.
    has_lifted: bool,
}

#[derive(Clone, Copy)]
enum FlagsPlace {
    FirstArgument(Abi),
    Memory(u64),
}

impl Fork {
    fn shares_memory(&self) -> bool {
        self.flags & libc::CLONE_VM as u64 != 0
    }
}

impl<'a> Tracer<'a> {
    /// At the entry of one of `FORKS`.
    pub fn begin_fork(&mut self, tid: Tid, name: &str, call: &CallEntry<'_>) {
        let Some(space) = self.threads.get(&tid).map(|thread| thread.space.clone()) else { return };
        let first = call.registers[0];
        let (flags, place) = match name {
            "vfork" => (libc::CLONE_VM as u64, None),
            "clone" => (first, Some(FlagsPlace::FirstArgument(call.abi))),
            "clone3" => {
                let flags = ThreadMemory(tid).read(first, 8);
                let flags = flags.or_else(|| space.borrow().read(first, 8));
                (flags.unwrap_or(0), Some(FlagsPlace::Memory(first)))
            }
            _ => (0, None),
        };
        let changed = if flags & UNTRACED != 0 { place } else { None };
        if let Some(place) = changed {
            // Even where no child is shown, this one may be about to ask for its parent.
            sys::set_options(tid, self.options(true));
            self.write_flags(tid, place, flags & !UNTRACED);
        }
        let mut fork = Fork { flags, changed, has_lifted: false };
        if !fork.shares_memory() && space.borrow().is_closed_to_us(tid) {
            space.borrow_mut().lift();
            fork.has_lifted = true;
            let name = String::from_utf8_lossy(self.threads[&tid].comm.as_bytes()).into_owned();
            self.warn_once(format!(
                "{name} is not dumpable, so no probe fires in its children, nor in its other threads while it forks; run rtrace as root"
            ));
        }
        self.threads.entry(tid).and_modify(|thread| thread.fork = Some(fork));
    }

    fn write_flags(&self, tid: Tid, place: FlagsPlace, flags: u64) {
        match place {
            FlagsPlace::FirstArgument(abi) => {
                if let Some(mut registers) = sys::registers(tid) {
                    registers.set_argument(abi, 0, flags);
                    sys::set_registers(tid, registers);
                }
            }
            FlagsPlace::Memory(address) => {
                let (space, bytes) = (self.threads[&tid].space.borrow(), flags.to_le_bytes());
                let _ = ThreadMemory(tid).write(address, &bytes) || space.write(address, &bytes);
            }
        }
    }

    /// Undoes what `begin_fork` did, in the parent or in the child.
    pub fn end_fork(&mut self, tid: Tid) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let Some(fork) = thread.fork.take() else { return };
        if fork.has_lifted {
            thread.space.borrow_mut().put_back();
        }
        match fork.changed {
            Some(FlagsPlace::FirstArgument(_)) if arch::RESULT_REPLACES_FIRST_ARGUMENT => {}
            Some(place) => self.write_flags(tid, place, fork.flags),
            None => {}
        }
        if fork.changed.is_some() {
            sys::set_options(tid, self.options(false));
            self.release_strays();
        }
    }

    /// For a thread that stops before we know of it.
    pub fn on_stranger(&mut self, tid: Tid, stop: Stop) {
        self.unclaimed.insert(tid, stop);
        self.release_strays();
    }

    /// The kernel gives us a child that is made with CLONE_PTRACE even where we follow no forks.
    fn release_strays(&mut self) {
        let is_announced = |thread: &Thread<'_>| thread.fork.is_some_and(|it| it.changed.is_some());
        if self.follows_forks() || self.threads.values().any(is_announced) {
            return;
        }
        for (tid, stop) in self.unclaimed.drain() {
            sys::detach(tid, if let Stop::Signal(signal) = stop { signal } else { 0 });
        }
    }

    pub fn on_fork(&mut self, tid: Tid) {
        // One that was killed at once may have been reaped already.
        let is_new = |child: &Tid| !self.threads.contains_key(child);
        if let Some(child) = sys::other_thread(tid).filter(is_new)
            && let Some(parent) = self.threads.get(&tid).cloned()
            && let Some(pid) =
                [Pid(child.0), parent.pid].into_iter().find(|&it| sys::has_thread(it, child))
        {
            self.add_child(child, pid, &parent);
            self.emit_now(child, Body::Forked { parent_pid: parent.pid, parent_tid: tid });
            self.report_inner_id(child);
            self.backlog.extend(self.unclaimed.remove(&child).map(|stop| (child, stop)));
        }
        self.end_fork(tid);
    }

    fn add_child(&mut self, child: Tid, pid: Pid, parent: &Thread<'a>) {
        let is_shared = pid == parent.pid || parent.fork.is_some_and(|fork| fork.shares_memory());
        let space = if is_shared {
            parent.space.clone()
        } else {
            Rc::new(RefCell::new(parent.space.borrow().forked(child)))
        };
        if self.is_muted {
            space.borrow_mut().restore(child, &self.setup.points);
        }
        if self.trap_ignorers.contains(&parent.pid) {
            self.trap_ignorers.insert(pid);
        }
        let thread = self.add(child, pid, space, parent.is_shown && self.setup.inherit);
        (thread.comm, thread.has_own_filter) = (parent.comm, parent.has_own_filter);
        thread.surroundings.filters.clone_from(&parent.surroundings.filters);
        thread.named = parent.named;
        // The child has a copy of whatever we changed.
        let changed = parent.fork.filter(|fork| fork.changed.is_some());
        thread.helps = changed.map(|_| parent.pid).filter(|&helped| helped != pid);
        thread.fork = changed
            .filter(|fork| !(is_shared && matches!(fork.changed, Some(FlagsPlace::Memory(_)))))
            .map(|fork| Fork { has_lifted: false, ..fork });
    }

    /// A thread that is killed inside a fork never tells us of its child.
    pub fn adopt_orphans(&mut self, parent: &Thread<'a>) {
        if parent.fork.is_none() || self.threads.values().any(|thread| thread.fork.is_some()) {
            return;
        }
        for (child, stop) in std::mem::take(&mut self.unclaimed) {
            self.add_child(child, procfs::process_of(child).unwrap_or(Pid(child.0)), parent);
            self.backlog.push_back((child, stop));
        }
    }
}
