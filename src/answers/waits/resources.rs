//! From the call that a thread is asleep in to what it waits for.

use std::cell::{OnceCell, RefCell};

use rustc_hash::{FxHashMap, FxHashSet};

use super::runtimes::RuntimeLocks;
use super::signals::Handlers;
use super::sockets::{Sockets, Usage};
use super::{Awaited, Holder, Resource, Thread, file_locks, futex};
use crate::model::{Pid, little_endian, until_nul};
use crate::os::open_files::process_holder;
use crate::os::open_files::{OpenFile, OpenFiles};
use crate::os::procfs;

/// No more descriptors of one call are looked at.
const MOST_WATCHED: usize = 4096;

/// What a call waits to do with a descriptor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    Read,
    Write,
    /// It is only watched, so its own time limits do not apply.
    Watch,
}

/// It reads each thing once, so another look takes a new one.
#[derive(Default)]
pub struct Finder {
    files: OnceCell<OpenFiles>,
    sockets: Sockets,
    runtime_locks: RuntimeLocks,
    handlers: RefCell<FxHashMap<Pid, Handlers>>,
}

impl Finder {
    fn files(&self) -> &OpenFiles {
        self.files.get_or_init(OpenFiles::read)
    }

    fn handlers(&self, pid: Pid) -> Handlers {
        *self.handlers.borrow_mut().entry(pid).or_insert_with(|| Handlers::of(pid))
    }

    /// None for a call that waits for nothing that has a name, as a sleep does.
    pub fn awaited(&self, thread: &Thread) -> Option<Awaited> {
        match thread.call_name()? {
            // A lock goes on waiting after a signal.
            "futex" | "futex_time64" => {
                self.runtime_locks.awaited(thread).or_else(|| futex::awaited(thread))
            }
            "futex_wait" => Some(futex::unowned(thread, thread.call?.registers[0])),
            _ => {
                let mut awaited = self.interruptible(thread)?;
                awaited.needs_holder &= !self.handlers(thread.pid).may_time_out();
                Some(awaited)
            }
        }
    }

    fn interruptible(&self, thread: &Thread) -> Option<Awaited> {
        let [first, second, third, fourth, fifth, _] = thread.call?.registers;
        match thread.call_name()? {
            "flock" | "fcntl" | "fcntl64" => file_locks::awaited(thread, self.files()),
            "read" | "readv" | "preadv2" | "recvfrom" | "recvmsg" | "recvmmsg"
            | "recvmmsg_time64" | "accept" | "accept4" => {
                self.descriptor(thread, first as i32, Access::Read)
            }
            "write" | "writev" | "pwritev2" | "sendto" | "sendmsg" | "sendmmsg" | "connect" => {
                self.descriptor(thread, first as i32, Access::Write)
            }
            "vmsplice" => self.descriptor(thread, first as i32, Access::Watch),
            "splice" => self.transfer(thread, first as i32, third as i32),
            "tee" => self.transfer(thread, first as i32, second as i32),
            "sendfile" | "sendfile64" => self.transfer(thread, second as i32, first as i32),
            "open" | "creat" => opened_fifo(thread, first),
            "openat" | "openat2" => opened_fifo(thread, second),
            "wait4" | "waitpid" => Some(children(thread, first as i32)),
            "waitid" => match first as u32 {
                libc::P_ALL => Some(children(thread, -1)),
                libc::P_PID => Some(children(thread, second as i32)),
                libc::P_PGID => Some(children(thread, (second as i32).wrapping_neg())),
                _ => self.descriptor(thread, second as i32, Access::Watch),
            },
            "poll" => {
                self.watched(thread, "poll", polled(thread, first, second)?, third as i32 >= 0)
            }
            "ppoll" | "ppoll_time64" => {
                self.watched(thread, "poll", polled(thread, first, second)?, third != 0)
            }
            "select" | "_newselect" | "pselect6" | "pselect6_time64" => {
                let fds = selected(thread, first as u32 as usize, [second, third, fourth]);
                self.watched(thread, "poll", fds, fifth != 0)
            }
            "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => self.epoll(thread, first as i32),
            _ => None,
        }
    }

    fn descriptor(&self, thread: &Thread, fd: i32, access: Access) -> Option<Awaited> {
        let file = OpenFile::new(thread.pid, thread.tid, fd)?;
        let (path, mut sockets) = (file.path(), Vec::new());
        let (resource, is_private, takes_input) = match file.kind() {
            libc::S_IFIFO => {
                // Anyone may open a FIFO, and so end the wait.
                let (is_pipe, own) = (path.starts_with(b"pipe:"), file.access());
                let is_other_end = |theirs: &OpenFile| {
                    let access = theirs.access();
                    access.is_some() && (access != own || own == Some(libc::O_RDWR))
                };
                let kind = if is_pipe { "pipe" } else { "fifo" };
                let reason = "no process that you may look at has its other end";
                let holders = self.files().holders(file.key, is_other_end);
                (
                    Resource::unheld(kind, path, reason).held_by(holders),
                    is_pipe,
                    own != Some(libc::O_WRONLY),
                )
            }
            libc::S_IFSOCK => {
                sockets.extend(Usage::new(&file, access));
                (self.sockets.resource(&file, self.files()), true, access != Access::Write)
            }
            _ if path == b"anon_inode:[pidfd]" => {
                let pid = file.facts("Pid:").first().and_then(|id| id.parse().ok()).map(Pid);
                let holders = Vec::from_iter(pid.and_then(process_holder));
                (Resource::unheld("process", path, "it has ended").held_by(holders), true, false)
            }
            _ => (Resource::unheld("file", path, "it has no other end"), false, false),
        };
        let may_write_on_signal = |holder: &Holder| {
            let handlers = self.handlers(holder.pid);
            if holder.pid == thread.pid { handlers.has_any() } else { handlers.takes_commands() }
        };
        let is_idle = takes_input && resource.holders.iter().flatten().any(may_write_on_signal);
        let needs_holder = is_private && !is_idle && self.files().knows_all_holders(file.key);
        Some(Awaited { is_polled: false, resource, needs_holder, sockets })
    }

    /// A call that moves data waits for its source to have some, or for its target to have room.
    fn transfer(&self, thread: &Thread, source: i32, target: i32) -> Option<Awaited> {
        let kind = |fd| OpenFile::new(thread.pid, thread.tid, fd).map(|file| file.kind());
        let (from, to, place) = (kind(source)?, kind(target)?, thread.sleeps_in());
        let is_in = |names: &[&str]| names.iter().any(|name| place.starts_with(name));
        let reads = if is_in(&["pipe_wait_readable", "ipipe_prep", "splice_from_pipe_next"]) {
            true
        } else if from == libc::S_IFREG
            || is_in(&["pipe_wait_writable", "opipe_prep", "wait_for_space"])
        {
            false
        } else if to == libc::S_IFREG {
            true
        } else if (from == libc::S_IFIFO) != (to == libc::S_IFIFO) && place.len() > 1 {
            // It is not the pipe that holds it up.
            to == libc::S_IFIFO
        } else {
            return self.watched(thread, "poll", vec![source, target], true);
        };
        if reads {
            self.descriptor(thread, source, Access::Read)
        } else {
            self.descriptor(thread, target, Access::Write)
        }
    }

    fn epoll(&self, thread: &Thread, fd: i32) -> Option<Awaited> {
        let (pid, tid) = (thread.pid, thread.tid);
        // An item outlives its descriptor where the file has another, so the number may mislead.
        let still_meant = |line: &String| {
            let mut words = line.split_whitespace();
            let fd = words.next()?.parse().ok()?;
            let inode = u64::from_str_radix(words.find_map(|it| it.strip_prefix("ino:"))?, 16);
            (OpenFile::new(pid, tid, fd)?.key.2 == inode.ok()?).then_some(fd)
        };
        let items = OpenFile::new(pid, tid, fd)?.facts("tfd:");
        let mut fds: Vec<_> = items.iter().filter_map(still_meant).collect();
        tiny_sort::stable::sort(&mut fds);
        // Another thread can add an item at any time, so this is never a part of a deadlock.
        self.watched(thread, "epoll", fds, true)
    }

    fn watched(
        &self,
        thread: &Thread,
        kind: &'static str,
        fds: Vec<i32>,
        may_end_alone: bool,
    ) -> Option<Awaited> {
        let name = format!("{} descriptor{}", fds.len(), if fds.len() == 1 { "" } else { "s" });
        let mut resource = Resource::unheld(kind, name, "nobody is known to have an other end");
        let (mut holders, mut seen, mut needs_holder) =
            (Vec::new(), FxHashSet::default(), !may_end_alone);
        for &fd in fds.iter().take(MOST_WATCHED) {
            let Some(found) = self.descriptor(thread, fd, Access::Watch) else { continue };
            needs_holder &= found.needs_holder && found.resource.holders.is_ok();
            holders.extend(found.resource.holders.iter().flatten().filter(|it| seen.insert(**it)));
            resource.watched.push((fd, found.resource));
        }
        needs_holder &= resource.watched.len() == fds.len();
        (!fds.is_empty()).then(|| Awaited::new(resource.held_by(holders), needs_holder))
    }
}

/// None for an `open` that waits for anything else.
fn opened_fifo(thread: &Thread, path: u64) -> Option<Awaited> {
    const PAGE: u64 = 4096;
    if !["wait_for_partner", "fifo_open"].iter().any(|name| thread.sleeps_in().starts_with(name)) {
        return None;
    }
    let bytes = |size| thread.process.bytes(path, size as usize);
    let name = bytes(PAGE).or_else(|| bytes(PAGE - path % PAGE))?;
    let resource = Resource::unheld("fifo", until_nul(&name), "nobody has opened its other end");
    Some(Awaited::new(resource, false))
}

fn polled(thread: &Thread, address: u64, count: u64) -> Option<Vec<i32>> {
    const MOST_POLLED: usize = 1 << 20;
    let size = size_of::<libc::pollfd>();
    let list = thread.process.bytes(address, (count as u32 as usize).min(MOST_POLLED) * size)?;
    let fds = list.chunks_exact(size).map(|item| little_endian(&item[..4]) as i32);
    Some(fds.filter(|&fd| fd >= 0).collect())
}

fn selected(thread: &Thread, count: usize, sets: [u64; 3]) -> Vec<i32> {
    let count = count.min(libc::FD_SETSIZE * 1024);
    let sets =
        sets.map(|address| thread.process.bytes(address, count.div_ceil(8)).unwrap_or_default());
    let has = |set: &Vec<u8>, fd: usize| set.get(fd / 8).is_some_and(|it| it >> (fd % 8) & 1 == 1);
    (0..count).filter(|&fd| sets.iter().any(|set| has(set, fd))).map(|fd| fd as i32).collect()
}

/// `which` is as `wait4` takes it.
fn children(thread: &Thread, which: i32) -> Awaited {
    // Each of these lines has an id for every namespace, from ours down to the process's.
    let ids = |pid: Pid, key| {
        let line = procfs::property(pid.main_thread(), "status", key).unwrap_or_default();
        line.split_whitespace().filter_map(|id| id.parse().ok()).collect::<Vec<i32>>()
    };
    let own_groups = ids(thread.pid, "NSpgid");
    let level = own_groups.len().saturating_sub(1);
    let is_meant = |child: &Pid| match which {
        -1 => true,
        0 => ids(*child, "NSpgid").first() == own_groups.first(),
        1.. => ids(*child, "NStgid").get(level) == Some(&which),
        _ => ids(*child, "NSpgid").get(level) == Some(&which.wrapping_neg()),
    };
    let found = thread.process.children().iter().copied().filter(is_meant);
    let name = match which {
        -1 => "any".into(),
        0 => "any of its own group".into(),
        1.. => which.to_string(),
        _ => format!("any of group {}", which.unsigned_abs()),
    };
    let resource = Resource::unheld("child", name, "no such child is running");
    Awaited::new(resource.held_by(found.filter_map(process_holder).collect()), true)
}
