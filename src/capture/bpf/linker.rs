//! The process that holds the links of `bulk.rs`, and makes those of each new process.
//!
//! A new process meets a hook at its first instruction, and asks. It then sleeps in a ptrace stop
//! until it has its links. This is a process of its own, so that none waits for a stopped rtrace.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{ForkResult, fork};

use super::Ring;
use super::bulk::{BulkProbes, Links};
use super::layouts::LinkRequest;
use super::loader::Loader;
use super::sys::Map;
use crate::capture::ptrace::sys::{self as ptrace, Stop};
use crate::model::{Pid, Tid};
use crate::os::{own_process, procfs, real_time};

/// rtrace's end. The links last until it is dropped.
pub struct Linker {
    line: Mutex<UnixStream>,
}

/// What the process works with, for a trace that follows children.
pub struct Requests {
    ring: Ring,
    /// The map of the processes that need not wait.
    linked: Map,
}

impl Requests {
    pub fn new(loader: &Loader) -> Result<Self> {
        let ring = Ring::map(loader.map("link_requests")?)?;
        Ok(Self { ring, linked: loader.map("linked")?.clone() })
    }
}

impl Linker {
    /// Takes over the `first` processes' links. It adds to `failures` for each that gets none.
    pub fn start(
        probes: BulkProbes,
        first: Vec<(Pid, Links)>,
        requests: Option<Requests>,
        failures: &AtomicU64,
    ) -> Result<Self> {
        let (line, far_end) = UnixStream::pair().context("cannot make a socket pair")?;
        let mut kept = vec![far_end.as_raw_fd(), probes.program.as_raw_fd()];
        kept.extend(probes.files.iter().map(|bulk| bulk.file));
        kept.extend(first.iter().flat_map(|(_, links)| links).map(|(_, link)| link.as_raw_fd()));
        if let Some(Requests { ring, linked }) = &requests {
            kept.extend([ring.as_fd().as_raw_fd(), linked.as_fd().as_raw_fd()]);
            first.iter().try_for_each(|(pid, _)| linked.update(&[pid.0], &[0_u64]))?;
        }
        // SAFETY: the child takes no lock but the allocator's, and leaves by _exit.
        if let ForkResult::Child = unsafe { fork() }.context("cannot start a process")? {
            // SAFETY: this process never returns to the code that owns any other descriptor.
            unsafe { own_process::stand_apart(c"probe-linker", &kept) };
            let (ring, linked) = requests.map(|it| (it.ring, it.linked)).unzip();
            let adopt = |(pid, links)| {
                (pid, Linked { links, leader: None, process: procfs::pidfd(pid).ok() })
            };
            let all = first.into_iter().map(adopt).collect();
            let worker = Worker { probes, all, linked, failures, closers: Vec::new() };
            let _ = serve(worker, ring, far_end);
            // SAFETY: _exit runs none of rtrace's clean-up.
            unsafe { libc::_exit(0) }
        }
        Ok(Self { line: Mutex::new(line) })
    }

    /// Returns once the uprobes in one file are gone.
    pub fn withdraw(&self, file: RawFd) {
        let mut line = self.line.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = line.write_all(&file.to_ne_bytes()).and_then(|()| line.read_exact(&mut [0]));
    }

    /// Has all of them removed.
    pub fn dismiss(&self) -> Option<Departure> {
        let line = self.line.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = line.shutdown(Shutdown::Write);
        line.try_clone().ok().map(Departure)
    }
}

/// Any process that has this can wait for the end of the one that holds the links.
pub struct Departure(pub UnixStream);

impl Departure {
    pub fn wait(&self) {
        let _ = (&self.0).read_to_end(&mut Vec::new());
    }
}

enum Job {
    Link(LinkRequest),
    Withdraw(RawFd),
}

/// The threads that sleep until their processes have links.
#[derive(Default)]
struct Held(HashMap<Tid, HeldThread>);

#[derive(Default)]
struct HeldThread {
    /// Once it has stopped, the signal that it is owed, or zero.
    signal: Option<i32>,
    may_go: bool,
}

impl Held {
    /// A thread that has another tracer goes on waiting in the BPF program.
    fn hold(&mut self, tid: Tid) {
        if ptrace::seize(tid, 0).is_ok() {
            ptrace::interrupt(tid);
            self.0.insert(tid, HeldThread::default());
        }
    }

    fn release(&mut self, linked: impl Iterator<Item = Tid>) {
        for tid in linked {
            self.0.entry(tid).and_modify(|thread| thread.may_go = true);
        }
        while let Ok(Some((tid, stop))) = ptrace::wait(false) {
            let signal = if let Stop::Signal(signal) = stop { signal } else { 0 };
            self.0.entry(tid).and_modify(|thread| thread.signal = Some(signal));
            if let Stop::Ended(_) = stop {
                self.0.remove(&tid);
            }
        }
        for (tid, thread) in self.0.extract_if(|_, it| it.may_go && it.signal.is_some()) {
            ptrace::detach(tid, thread.signal.unwrap_or(0));
        }
    }
}

/// Holds each thread that asks, at once, and leaves the slow work to `worker`.
fn serve(worker: Worker<'_>, mut ring: Option<Ring>, mut line: UnixStream) -> Result<()> {
    let ((jobs, due), (done, linked)) = (mpsc::channel(), mpsc::channel());
    let (answers, mut held) = (line.try_clone()?, Held::default());
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, || worker.run(due, done, answers))?;
        real_time::prioritise_self();
        // Dropping it ends the worker. The kernel lets go of any held thread as this process ends.
        let jobs = jobs;
        loop {
            let sources = [Some(line.as_fd()), ring.as_ref().map(Ring::as_fd)];
            let mut polls: Vec<_> =
                sources.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
            let _ =
                poll(&mut polls, if held.0.is_empty() { PollTimeout::NONE } else { 1_u8.into() });
            if polls[0].any() == Some(true) {
                let mut file = [0; size_of::<RawFd>()];
                line.read_exact(&mut file)?;
                let _ = jobs.send(Job::Withdraw(RawFd::from_ne_bytes(file)));
            }
            if let Some(ring) = &mut ring {
                ring.for_each(|record| {
                    let request: LinkRequest = bytemuck::pod_read_unaligned(record);
                    held.hold(Tid(request.tid));
                    let _ = jobs.send(Job::Link(request));
                });
            }
            held.release(linked.try_iter());
        }
    })
}

/// One process's links.
struct Linked {
    links: Links,
    /// The first thread that they are for, as its request had it.
    leader: Option<u64>,
    /// None for those of the whole system.
    process: Option<OwnedFd>,
}

impl Linked {
    fn has_ended(&self) -> bool {
        let Some(process) = &self.process else { return false };
        poll(&mut [PollFd::new(process.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }
}

struct Worker<'a> {
    probes: BulkProbes,
    all: HashMap<Pid, Linked>,
    linked: Option<Map>,
    failures: &'a AtomicU64,
    /// To close a link is mostly waiting, so each process's get a thread.
    closers: Vec<JoinHandle<()>>,
}

impl Worker<'_> {
    fn run(mut self, jobs: Receiver<Job>, done: Sender<Tid>, mut answers: UnixStream) {
        const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
        loop {
            match jobs.recv_timeout(SWEEP_INTERVAL) {
                Ok(Job::Link(request)) => {
                    self.link(&request);
                    let _ = done.send(Tid(request.tid));
                }
                Ok(Job::Withdraw(file)) => {
                    self.probes.files.retain(|bulk| bulk.file != file);
                    self.close_all(|other| other == file);
                    let _ = answers.write_all(&[0]);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.close_all(|_| true),
            }
            self.sweep();
        }
    }

    fn link(&mut self, request: &LinkRequest) {
        let (pid, leader) = (Pid(request.pid), Some(request.leader));
        // Several threads of one process may have asked.
        if self.all.get(&pid).is_some_and(|known| known.leader == leader && !known.has_ended()) {
            return;
        }
        let Ok(process) = procfs::pidfd(pid) else { return };
        let links = self.probes.attach(pid).unwrap_or_else(|_| {
            let lives = procfs::start_time(Tid(request.tid)).is_some();
            self.failures.fetch_add(lives.into(), Ordering::Relaxed);
            Links::new()
        });
        if let Some(former) = self.all.insert(pid, Linked { links, leader, process: Some(process) })
        {
            self.close(former.links);
        }
        if let Some(linked) = &self.linked {
            let _ = linked.update(&[pid.0], &[request.leader]);
        }
    }

    fn sweep(&mut self) {
        let ended: Vec<_> = self.all.extract_if(|_, linked| linked.has_ended()).collect();
        for (pid, Linked { links, .. }) in ended {
            if let Some(linked) = &self.linked {
                linked.delete(&pid.0);
            }
            self.close(links);
        }
        self.closers.retain(|closer| !closer.is_finished());
    }

    fn close(&mut self, links: Links) {
        self.closers.extend(own_process::spawn("unlinker", || drop(links)));
    }

    /// Returns once those in the files that `is_meant` picks are closed.
    fn close_all(&mut self, is_meant: impl Fn(RawFd) -> bool) {
        let take = |it: &mut Linked| it.links.extract_if(.., |(file, _)| is_meant(*file)).collect();
        let meant: Vec<Links> = self.all.values_mut().map(take).collect();
        meant.into_iter().for_each(|links| self.close(links));
        self.closers.drain(..).for_each(|closer| _ = closer.join());
    }
}
