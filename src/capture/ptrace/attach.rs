//! Taking hold of the threads.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nix::errno::Errno;

use super::space::Space;
use super::sys;
use super::tracer::Tracer;
use crate::model::{Pid, Tid};
use crate::os::procfs;

/// Where a stop is all that woke them, these return EINTR. They have done nothing by then.
const NOT_RESTARTED: [&str; 17] = [
    "epoll_wait",
    "epoll_pwait",
    "epoll_pwait2",
    "semop",
    "semtimedop",
    "rt_sigtimedwait",
    "io_getevents",
    "accept",
    "accept4",
    "read",
    "readv",
    "recvfrom",
    "recvmsg",
    "write",
    "writev",
    "sendto",
    "sendmsg",
];

impl Tracer<'_> {
    fn options(&self) -> i32 {
        let forks =
            libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
        // Whatever has our breakpoints or our filter must be traced, shown or not.
        let follows = self.setup.inherit || self.setup.is_filtered || !self.setup.points.is_empty();
        // With its calls failing at random, a filtered target could do worse than end.
        let filter = libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_EXITKILL;
        libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACEEXEC
            | if follows { forks } else { 0 }
            | if self.setup.is_filtered { filter } else { 0 }
    }

    /// `processes` are shown whole. Of other processes, only `threads` are.
    pub fn attach(&mut self, processes: &[Pid], threads: &[(Pid, Tid)]) -> Result<()> {
        let mut all: Vec<_> = self
            .launched
            .iter()
            .chain(processes)
            .copied()
            .chain(threads.iter().map(|(pid, _)| *pid))
            .collect();
        all.sort();
        all.dedup();
        for pid in all {
            let is_shown = |tid| {
                threads.iter().all(|(other, _)| *other != pid) || threads.contains(&(pid, tid))
            };
            let Some(&first) = procfs::threads(pid).first() else { continue };
            let (space, mut tried) = (Rc::new(RefCell::new(Space::default())), HashSet::new());
            // Until all are held, one that is not may start another.
            while let Some(new) = Some(
                procfs::threads(pid)
                    .into_iter()
                    .filter(|&tid| tried.insert(tid))
                    .collect::<Vec<_>>(),
            )
            .filter(|new| !new.is_empty())
            {
                for tid in
                    new.into_iter().filter(|&tid| is_shown(tid) || !self.setup.points.is_empty())
                {
                    match sys::seize(tid, self.options()) {
                        Ok(()) => {}
                        // It has ended, or it is the child of one that we hold.
                        Err(Errno::ESRCH) => continue,
                        Err(_)
                            if procfs::tracer(tid)
                                .is_none_or(|tracer| tracer.0 == sys::own_thread().0) =>
                        {
                            continue;
                        }
                        Err(errno) => {
                            return Err(anyhow!(
                                "cannot trace {tid} with ptrace: {}",
                                super::checks::explain_refusal(tid, errno)
                            ));
                        }
                    }
                    let interrupted = procfs::blocked_call(tid).filter(|_| !self.is_launching);
                    self.add(tid, pid, space.clone(), is_shown(tid)).interrupted = interrupted;
                    self.comm(tid, self.setup.clock.now());
                    sys::interrupt(tid);
                }
            }
            if !self.is_launching {
                *space.borrow_mut() = Space::new(first, &self.setup.points);
                self.read_trap_action(first);
            }
        }
        let held: Vec<_> = self.threads.iter().map(|(tid, thread)| (thread.pid, *tid)).collect();
        let mut seen = HashSet::new();
        held.into_iter()
            .filter(|(pid, _)| seen.insert(*pid) && !self.is_launching)
            .for_each(|(_, tid)| self.look(tid));
        self.await_blocked_calls();
        Ok(())
    }

    /// So that a trace which is stopped at once still shows what each thread is blocked in.
    fn await_blocked_calls(&mut self) {
        let deadline = Instant::now() + Duration::from_millis(200);
        while self.threads.values().any(|thread| thread.interrupted.is_some())
            && Instant::now() < deadline
        {
            match self.next_stop(false) {
                Ok(Some((tid, stop))) => self.on_stop(tid, stop),
                _ => std::thread::sleep(Duration::from_micros(200)),
            }
        }
    }

    pub fn on_interrupt(&mut self, tid: Tid) {
        if self.threads.get(&tid).is_some_and(|thread| thread.interrupted.is_some()) {
            undo_interruption(tid);
        }
    }
}

/// Has the kernel restart a call that only our own stop has ended. Its timeout starts anew.
pub fn undo_interruption(tid: Tid) {
    let is_harmless = |abi, number| {
        crate::abi::lookup(abi, number).is_some_and(|call| NOT_RESTARTED.contains(&call.name))
    };
    if let Some(registers) =
        sys::registers(tid).and_then(|registers| registers.restarting(is_harmless))
    {
        sys::set_registers(tid, registers);
    }
}
