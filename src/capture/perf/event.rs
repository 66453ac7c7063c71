//! One open perf event.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use perf_event_open_sys::bindings::{
    PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, PERF_TYPE_TRACEPOINT, perf_event_attr,
};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::attr;
use crate::error::note;
use crate::model::{Tid, little_endian};

/// Whose activity an event sees.
#[derive(Clone, Copy, Debug)]
pub enum Owner {
    Ourselves,
    Thread(Tid),
    All,
    /// By a descriptor of its folder.
    Cgroup(std::os::fd::RawFd),
}

/// With the id of its trace event, if it has one.
pub struct Event(OwnedFd, Option<u64>);

impl Event {
    /// Without a CPU, it follows its thread on all of them.
    pub fn open(
        attr: &perf_event_attr,
        owner: Owner,
        cpu: Option<u32>,
        verbose: bool,
    ) -> nix::Result<Self> {
        let (pid, kind) = match owner {
            Owner::Ourselves => (0, 0),
            Owner::Thread(tid) => (tid.0 as i32, 0),
            Owner::All => (-1, 0),
            Owner::Cgroup(folder) => (folder, PERF_FLAG_PID_CGROUP),
        };
        let flags = PERF_FLAG_FD_CLOEXEC | kind;
        let (cpu, mut copy) = (cpu.map_or(-1, |cpu| cpu as i32), *attr);
        copy.size = copy.size.min(size_of::<perf_event_attr>() as u32);
        // SAFETY: the attributes are a live value, no smaller than the size that they state.
        let result =
            Errno::result(unsafe { perf_event_open(&mut copy, pid, cpu, -1, flags.into()) });
        if verbose {
            let outcome = result.map_or_else(|errno| format!("-1 {errno}"), |fd| fd.to_string());
            let call = format!(
                "perf_event_open(pid {pid}, cpu {cpu}, group_fd -1, flags {flags:#x}) = {outcome}"
            );
            note(format_args!("perf_event_attr:{}\n{call}", attr::describe(attr)));
        }
        let id = (attr.type_ == PERF_TYPE_TRACEPOINT).then_some(attr.config);
        // SAFETY: the descriptor is new, and nothing else owns it.
        result.map(|fd| Self(unsafe { OwnedFd::from_raw_fd(fd) }, id))
    }

    pub fn trace_event(&self) -> Option<u64> {
        self.1
    }

    pub fn into_descriptor(self) -> OwnedFd {
        self.0
    }

    pub fn write_to(&self, ring_owner: &Self) -> nix::Result<()> {
        // SAFETY: the argument is a descriptor, not a pointer.
        Errno::result(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring_owner.0.as_raw_fd()) })
            .map(drop)
    }

    /// `filter` is in the syntax of trace event filters.
    pub fn set_filter(&self, filter: &str) -> nix::Result<()> {
        let filter = std::ffi::CString::new(filter).map_err(|_| Errno::EINVAL)?;
        // SAFETY: the kernel only reads the string, which outlives the call.
        Errno::result(unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), filter.as_ptr().cast_mut()) })
            .map(drop)
    }

    /// What its samples, and those of its inherited copies, start with.
    pub fn id(&self) -> nix::Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one u64.
        Errno::result(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) }).map(|_| id)
    }

    pub fn enable(&self) -> nix::Result<()> {
        // SAFETY: the argument is flags, not a pointer.
        Errno::result(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Its copies in new threads run the program too.
    pub fn run_at_overflow(&self, program: &OwnedFd) -> nix::Result<()> {
        // SAFETY: the argument is a descriptor, not a pointer.
        Errno::result(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) })
            .map(drop)
    }

    pub fn disable(&self) {
        // SAFETY: the argument is flags, not a pointer.
        unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) };
    }

    /// How many samples found no room. Needs `PERF_FORMAT_LOST`, and no other read format.
    pub fn lost(&self) -> u64 {
        let mut count_and_lost = [0; 16];
        nix::unistd::read(&self.0, &mut count_and_lost)
            .map_or(0, |_| little_endian(&count_and_lost[8..]))
    }

    /// Whether its thread, and every one that inherited it, has ended.
    pub fn has_no_threads(&self) -> bool {
        let mut polls = [PollFd::new(self.0.as_fd(), PollFlags::empty())];
        poll(&mut polls, PollTimeout::ZERO).is_ok()
            && polls[0].revents().is_some_and(|found| found.contains(PollFlags::POLLHUP))
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
