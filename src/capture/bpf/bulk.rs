//! Attaches very many uprobes at once, by links of the kind `uprobe_multi`.
//!
//! Such a link is for one process, or else makes all that map the file pay. So each traced process
//! gets links of its own. A new one waits for them at its first instruction, where a hook is.

use std::collections::HashMap;
use std::io::PipeWriter;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::btf::KernelTypes;
use super::layouts::LinkRequest;
use super::loader::Loader;
use super::{Ring, errands, sys};
use crate::capture::Request;
use crate::capture::transport::lane::prioritise;
use crate::error::note;
use crate::model::Pid;
use crate::os::procfs;
use crate::target::Scope;

/// It came with Linux 6.12. Earlier links miss a process's other threads, or take long to close.
pub const SIGN_OF_SOUND_LINKS: &str = "uprobe_unregister_nosync";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attaching {
    ByHooks,
    /// To the whole system, or to processes whose children are not followed.
    Once,
    ToEachProcess,
}

impl Attaching {
    pub fn choose(request: &Request<'_>, types: &KernelTypes) -> Self {
        if request.plan.process_starts.is_empty()
            || types.function_id(SIGN_OF_SOUND_LINKS).is_none()
        {
            Self::ByHooks
        } else if request.inherit && !matches!(request.scope, Scope::System { .. }) {
            Self::ToEachProcess
        } else {
            Self::Once
        }
    }
}

/// The places in one file.
pub struct Bulk {
    pub path: String,
    pub offsets: Vec<u64>,
    /// The first site of each.
    pub cookies: Vec<u64>,
}

/// One process's links, and what tells when it has ended.
struct Linked {
    _links: Vec<OwnedFd>,
    process: OwnedFd,
}

pub struct Linker {
    program: OwnedFd,
    files: Vec<Bulk>,
    /// The map of the processes that need not wait.
    linked: OwnedFd,
}

/// The links last until this is dropped.
pub struct Links {
    _for_all: Vec<OwnedFd>,
    _running: Option<PipeWriter>,
}

impl Linker {
    pub fn new(program: OwnedFd, files: Vec<Bulk>, loader: &Loader) -> Result<Self> {
        Ok(Self { program, files, linked: loader.map("linked")?.try_clone_to_owned()? })
    }

    /// To every process, for the id zero.
    fn attach(&self, pid: Pid) -> Result<Vec<OwnedFd>> {
        let attach = |file: &Bulk| {
            sys::attach_to_offsets(
                self.program.as_fd(),
                &file.path,
                (&file.offsets, &file.cookies),
                pid.0,
            )
        };
        self.files.iter().map(attach).collect::<Result<_>>().context("cannot attach the probes")
    }

    /// None for a process that has ended.
    fn link(&self, pid: Pid) -> Result<Option<Linked>> {
        let Ok(process) = procfs::pidfd(pid) else { return Ok(None) };
        match self.attach(pid) {
            Err(_) if procfs::parent(pid.main_thread()).is_none() => Ok(None),
            links => Ok(Some(Linked { _links: links?, process })),
        }
    }

    pub fn start(self, scope: &Scope, loader: &Loader) -> Result<Links> {
        if matches!(scope, Scope::System { .. }) {
            return Ok(Links { _for_all: self.attach(Pid(0))?, _running: None });
        }
        let mut first = Vec::from_iter(scope.threads().into_iter().map(|(pid, _)| pid));
        first.sort();
        first.dedup();
        let mut all = HashMap::new();
        for pid in first {
            all.extend(self.link(pid)?.map(|linked| (pid, linked)));
            sys::update(self.linked.as_fd(), &pid.0, &0_u64)?;
        }
        let ring = Ring::map(loader.map("link_requests")?, errands::ring_size())?;
        let (ended, running) = std::io::pipe().context("cannot make a pipe")?;
        // Closing a link waits for every process that is being held, so another thread does it.
        let (closer, closed) = mpsc::channel();
        let spawn = |name: &str| std::thread::Builder::new().name(name.into());
        spawn("unlinker").spawn(move || closed.into_iter().for_each(drop))?;
        let thread =
            spawn("linker").spawn(move || self.serve(ring, &ended.into(), all, &closer))?;
        prioritise(std::os::unix::thread::JoinHandleExt::into_pthread_t(thread));
        Ok(Links { _for_all: Vec::new(), _running: Some(running) })
    }

    fn serve(
        &self,
        mut ring: Ring,
        ended: &OwnedFd,
        mut all: HashMap<Pid, Linked>,
        closer: &mpsc::Sender<Option<Linked>>,
    ) {
        loop {
            let processes = all.values().map(|linked| linked.process.as_fd());
            let watched = [ended.as_fd(), ring.as_fd()].into_iter().chain(processes);
            let mut polls: Vec<_> = watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            let _ = poll(&mut polls, PollTimeout::NONE);
            let ready: Vec<_> = polls.iter().map(|found| found.any() == Some(true)).collect();
            if ready[0] {
                return;
            }
            let gone =
                all.keys().zip(&ready[2..]).filter_map(|(pid, is_gone)| is_gone.then_some(*pid));
            for pid in gone.collect::<Vec<_>>() {
                sys::delete(self.linked.as_fd(), &pid.0);
                let _ = closer.send(all.remove(&pid));
            }
            let mut served = Vec::new();
            ring.for_each(|record| {
                let request: LinkRequest = bytemuck::pod_read_unaligned(record);
                let pid = Pid(request.pid as u32);
                // Several threads of one process may have asked.
                if served.contains(&pid) {
                    return;
                }
                served.push(pid);
                let _ = closer.send(all.remove(&pid));
                match self.link(pid) {
                    Ok(linked) => all.extend(linked.map(|linked| (pid, linked))),
                    Err(error) => note(format_args!("no probe fires in process {pid}: {error:#}")),
                }
                let _ = sys::update(self.linked.as_fd(), &pid.0, &request.leader);
            });
        }
    }
}
