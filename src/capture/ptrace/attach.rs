//! Taking hold of the threads, and of every other process that has the same memory.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::errno::Errno;

use super::forks::FORKS;
use super::space::Space;
use super::sys;
use super::tracer::Tracer;
use crate::abi;
use crate::model::{Abi, Pid, Tid};
use crate::os::procfs;
use crate::target::Scope;

const POLL: Duration = Duration::from_micros(200);

/// How long threads may take to stop. One that only lacks a CPU will do so, and is given longer than
/// one that sleeps where it cannot be interrupted.
struct Patience {
    began: Instant,
    next_look: Duration,
}

impl Patience {
    const IF_ASLEEP: Duration = Duration::from_millis(200);
    const IF_STARVED: Duration = Duration::from_secs(5);

    fn new() -> Self {
        Self { began: Instant::now(), next_look: Self::IF_ASLEEP }
    }

    fn remains_for(&mut self, awaited: &HashSet<Tid>) -> bool {
        let waited = self.began.elapsed();
        if waited >= self.next_look && awaited.iter().any(|&tid| procfs::is_under_way(tid)) {
            self.next_look = waited + Self::IF_ASLEEP;
        }
        !awaited.is_empty() && waited < self.next_look.min(Self::IF_STARVED)
    }
}

impl Tracer<'_> {
    /// Whatever has our breakpoints or our filter must be traced, shown or not.
    pub fn follows_forks(&self) -> bool {
        self.setup.inherit || self.setup.is_filtered || !self.setup.points.is_empty()
    }

    pub fn options(&self, must_follow: bool) -> i32 {
        let forks =
            libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
        // With its calls failing at random, a filtered target could do worse than end.
        let filter = libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_EXITKILL;
        libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACEEXEC
            | if self.follows_forks() || must_follow { forks } else { 0 }
            | if self.setup.is_filtered { filter } else { 0 }
            | if self.setup.options.kills_on_exit { libc::PTRACE_O_EXITKILL } else { 0 }
    }

    pub fn attach(&mut self) -> Result<()> {
        match self.setup.scope {
            Scope::Launched(pid) => self.hold(*pid, |_| true)?,
            Scope::Listed { processes, threads } => {
                let is_shown = |tid| {
                    threads.iter().any(|(_, listed)| *listed == tid)
                        || procfs::process_of(tid).is_some_and(|pid| processes.contains(&pid))
                };
                let mut seen = HashSet::new();
                let named = processes.iter().chain(threads.iter().map(|(pid, _)| pid));
                for &pid in named.filter(|&&pid| seen.insert(pid)) {
                    self.hold(pid, is_shown)?;
                }
            }
            Scope::System { .. } => bail!("ptrace cannot trace the whole system"),
        }
        self.await_blocked_calls();
        if let Some(pid) = self.setup.options.also_launched {
            (self.launched, self.is_launching) = (Some(pid), true);
            self.hold(pid, |_| true)?;
        }
        Ok(())
    }

    /// Takes hold of a process, and sets its probes once nothing that we do not hold can hit them.
    pub fn hold(&mut self, pid: Pid, is_shown: impl Fn(Tid) -> bool) -> Result<()> {
        let has_probes = !self.setup.points.is_empty() && !self.is_launching;
        let (space, mut tried) = (Rc::new(RefCell::new(Space::default())), HashSet::new());
        let mut held = Vec::new();
        // Until all are held, one that is not may start another.
        loop {
            let sharers = if has_probes { sharers_of(pid) } else { Vec::new() };
            let threads_of = |pid| procfs::threads(pid).into_iter().map(move |tid| (pid, tid));
            let threads = [pid].into_iter().chain(sharers).flat_map(threads_of);
            let new: Vec<_> = threads.filter(|(_, tid)| tried.insert(*tid)).collect();
            if new.is_empty() {
                break;
            }
            for (pid, tid) in new {
                if (has_probes || is_shown(tid)) && self.seize(tid)? {
                    self.add(tid, pid, space.clone(), is_shown(tid));
                    self.comm(tid, self.setup.clock.now());
                    self.report_inner_id(tid);
                    self.interrupt(tid);
                    held.push(tid);
                }
            }
            if has_probes {
                self.await_forks(&held);
            }
        }
        if let Some(&first) = held.first()
            && !self.is_launching
        {
            *space.borrow_mut() = Space::new(first, &self.setup.points);
            held.iter().for_each(|&tid| self.read_trap_action(tid));
            self.look(first);
        }
        Ok(())
    }

    /// False if it has ended, or if we hold it already.
    fn seize(&self, tid: Tid) -> Result<bool> {
        match sys::seize(tid, self.options(false)) {
            Ok(()) => Ok(true),
            Err(Errno::ESRCH) => Ok(false),
            Err(_) if procfs::tracer(tid).is_none_or(|tracer| tracer == sys::own_thread()) => {
                Ok(false)
            }
            Err(errno) if self.setup.options.words_as_strace => {
                bail!("attach: ptrace(PTRACE_SEIZE, {tid}): {}", errno.desc())
            }
            Err(errno) => {
                bail!(
                    "cannot trace {tid} with ptrace: {}",
                    super::checks::explain_refusal(tid, errno)
                )
            }
        }
    }

    /// A fork that began before we held its thread has a child that we are not told of. So it must
    /// be over before there are breakpoints to copy. The stops are kept for later.
    fn await_forks(&mut self, held: &[Tid]) {
        let mut patience = Patience::new();
        let mut awaited: HashSet<_> = held.iter().copied().collect();
        loop {
            while let Ok(Some(stop)) = sys::wait(false) {
                self.backlog.push_back(stop);
            }
            self.backlog.iter().for_each(|(tid, _)| _ = awaited.remove(tid));
            awaited.retain(|&tid| is_in_fork(tid) != Some(false));
            if !patience.remains_for(&awaited) {
                return;
            }
            std::thread::sleep(POLL);
        }
    }

    /// So that a trace which is stopped at once still shows what each thread is blocked in.
    fn await_blocked_calls(&mut self) {
        let is_due = |tracer: &Self, tid: &Tid| {
            tracer.threads.get(tid).is_some_and(|thread| thread.interrupted.is_some())
        };
        let mut awaited = self.threads.keys().copied().filter(|tid| is_due(self, tid)).collect();
        let mut patience = Patience::new();
        while patience.remains_for(&awaited) {
            let Ok(Some((tid, stop))) = self.next_stop(false) else {
                std::thread::sleep(POLL);
                continue;
            };
            let stays_stopped = matches!(stop, sys::Stop::Group(_));
            self.on_stop(tid, stop);
            if stays_stopped || !is_due(self, &tid) {
                awaited.remove(&tid);
            }
        }
    }
}

/// None for a thread that runs. Which ABI a sleeping one's call has is not known.
fn is_in_fork(tid: Tid) -> Option<bool> {
    let (number, _) = procfs::blocked_call(tid)?;
    let is_fork = |abi| abi::lookup(abi, number).is_some_and(|call| FORKS.contains(&call.name));
    Some([Abi::Native, Abi::Compat].into_iter().any(is_fork))
}

/// The other processes with the same memory, such as a child between vfork and exec.
fn sharers_of(pid: Pid) -> Vec<Pid> {
    let Some(&own) = procfs::threads(pid).first() else { return Vec::new() };
    // Where the kernel will not say, a vfork shows in the parent that waits for it.
    let is_vforked_by = |child: Tid, parent: Pid| {
        procfs::parent(child) == Some(parent)
            && procfs::stack_start(child) == procfs::stack_start(parent.main_thread())
            && procfs::threads(parent).into_iter().any(|tid| is_in_fork(tid) == Some(true))
    };
    let can_ask = sys::have_same_memory(own, own);
    let shares = |other: &Pid| match other.main_thread() {
        theirs if can_ask => sys::have_same_memory(own, theirs),
        theirs => is_vforked_by(theirs, pid) || is_vforked_by(own, *other),
    };
    procfs::processes().filter(|&other| other != pid).filter(shares).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patience_lasts_longer_for_a_thread_that_can_run() {
        let remains = |seconds, tid| {
            let began = Instant::now() - Duration::from_secs(seconds);
            Patience { began, ..Patience::new() }.remains_for(&HashSet::from([tid]))
        };
        let (running, absent) = (sys::own_thread(), Tid(u32::MAX));
        assert!(remains(1, running));
        assert!(!remains(6, running));
        assert!(!remains(1, absent));
    }
}
