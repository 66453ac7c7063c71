//! Keeping a process's memory readable for a moment after its end, until its last events are decoded.
//!
//! The kernel frees an address space when its last user has gone, and a read of `/proc/PID/mem` is
//! a user until it returns. So a thread starts such a read into a page that `userfaultfd` withholds.
//! The process ends as it would have, and its parent hears of that at once.
//!
//! The threads are in a process of their own, since one that waits so cannot be stopped by Ctrl-Z.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use linux_raw_sys::general::{CAP_SYS_PTRACE, UFFD_API, uffdio_api, uffdio_range, uffdio_register};
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::ForkResult;

use super::{own_process, procfs};
use crate::model::Pid;

/// After the end of a process, however far behind the decoding is.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
const MOST_HELD: usize = 256;
const TICK_MS: u16 = 250;

/// A lease's number, and its process. Zero there ends the lease.
type Order = [u32; 2];

pub struct MemoryKeeper {
    pub pid: Pid,
    line: UnixStream,
    last_number: std::cell::Cell<u32>,
}

/// The memory is kept until this is dropped.
pub struct Lease {
    keeper: Rc<MemoryKeeper>,
    number: u32,
}

impl MemoryKeeper {
    /// None without the privilege that it takes.
    pub fn fork() -> Result<Option<Rc<Self>>> {
        if !procfs::has_capability(CAP_SYS_PTRACE) {
            return Ok(None);
        }
        let (line, far_end) = UnixStream::pair().context("cannot make a socket pair")?;
        line.set_nonblocking(true)?;
        let ForkResult::Parent { child } = own_process::fork()? else { serve(far_end) };
        Ok(Some(Rc::new(Self { pid: Pid(child.as_raw() as u32), line, last_number: 0.into() })))
    }

    pub fn lease(self: &Rc<Self>, pid: Pid) -> Lease {
        let number = self.last_number.get().wrapping_add(1);
        self.last_number.set(number);
        self.order([number, pid.0]);
        Lease { keeper: self.clone(), number }
    }

    fn order(&self, order: Order) {
        let _ = (&self.line).write_all(bytemuck::bytes_of(&order));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.keeper.order([self.number, 0]);
    }
}

struct Hold {
    number: u32,
    process: OwnedFd,
    ended: Option<Instant>,
    /// Closing it lets the read finish.
    _faults: OwnedFd,
}

fn serve(mut line: UnixStream) -> ! {
    // SAFETY: this process never returns to the code that owns any other descriptor, and the
    // default action runs no code.
    unsafe {
        own_process::stand_apart(c"memory-keeper", &[line.as_raw_fd()]);
        let _ = signal(Signal::SIGALRM, SigHandler::SigDfl);
    }
    let _ = SigSet::from(Signal::SIGALRM).thread_unblock();
    let _ = std::env::set_current_dir("/");
    let mut holds = Vec::<Hold>::new();
    loop {
        // The waiting threads cannot be frozen either. If this one is, the alarm ends them all.
        nix::unistd::alarm::set(2 * LONGEST_HOLD.as_secs() as u32 + 1);
        if is_ready(&line, TICK_MS) {
            let mut order = Order::default();
            if line.read_exact(bytemuck::bytes_of_mut(&mut order)).is_err() {
                // SAFETY: _exit runs none of rtrace's clean-up.
                unsafe { libc::_exit(0) }
            }
            match order {
                [number, 0] => holds.retain(|hold| hold.number != number),
                [number, pid] if holds.len() < MOST_HELD => holds.extend(hold(number, Pid(pid))),
                _ => {}
            }
        }
        for hold in holds.iter_mut().filter(|it| it.ended.is_none() && is_ready(&it.process, 0)) {
            hold.ended = Some(Instant::now());
        }
        holds.retain(|hold| hold.ended.is_none_or(|ended| ended.elapsed() < LONGEST_HOLD));
    }
}

fn is_ready(file: &impl AsFd, patience_ms: u16) -> bool {
    poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], patience_ms)
        .is_ok_and(|count| count > 0)
}

fn hold(number: u32, pid: Pid) -> Option<Hold> {
    let (process, memory) =
        (procfs::pidfd(pid).ok()?, File::open(format!("/proc/{pid}/mem")).ok()?);
    let address = procfs::stack_start(pid.main_thread())?;
    let mut page = memmap2::MmapMut::map_anon(super::kernel::page_size()).ok()?;
    let faults = withhold(&page)?;
    own_process::spawn("hold", move || memory.read_at(&mut page[..1], address)).ok()?;
    Some(Hold { number, process, ended: None, _faults: faults })
}

/// Whoever touches the page waits, until the descriptor is closed.
fn withhold(page: &[u8]) -> Option<OwnedFd> {
    const MISSING_PAGES: u64 = 1;
    let mut api = uffdio_api { api: UFFD_API.into(), features: 0, ioctls: 0 };
    let range = uffdio_range { start: page.as_ptr() as u64, len: page.len() as u64 };
    let mut register = uffdio_register { range, mode: MISSING_PAGES, ioctls: 0 };
    // SAFETY: the descriptor is new, and each request gets the structure that it is defined with.
    unsafe {
        let fd = nix::errno::Errno::result(libc::syscall(libc::SYS_userfaultfd, 0)).ok()? as i32;
        let faults = OwnedFd::from_raw_fd(fd);
        let is_set = libc::ioctl(fd, UFFDIO_API as _, &raw mut api) == 0
            && libc::ioctl(fd, UFFDIO_REGISTER as _, &raw mut register) == 0;
        is_set.then_some(faults)
    }
}
