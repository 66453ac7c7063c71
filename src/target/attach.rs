//! Threads and processes that already run.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail};

use super::Scope;
use crate::model::{Pid, Tid};
use crate::os::procfs;

#[derive(Clone, Default)]
pub struct Attached {
    processes: Vec<Pid>,
    threads: Vec<(Pid, Tid)>,
    /// Every thread that was there at the start, with its start time.
    watched: Vec<(Tid, u64)>,
}

impl Attached {
    /// A thread's id among `pids` stands for its process.
    pub fn new(pids: &[u32], tids: &[u32], with_descendants: bool) -> Result<Self> {
        let mut attached = Self::default();
        for &id in pids {
            attached.processes.push(process_of(id, "process")?);
        }
        // A check lists all of the process's threads, so each process gets only one.
        let mut checked = HashSet::new();
        for &id in tids {
            let known = procfs::process_of(Tid(id)).filter(|pid| checked.contains(pid));
            let pid = known.map_or_else(|| process_of(id, "thread"), Ok)?;
            checked.insert(pid);
            attached.threads.push((pid, Tid(id)));
        }
        if with_descendants {
            attached.add_descendants();
        }
        tiny_sort::stable::sort(&mut attached.processes);
        attached.processes.dedup();
        tiny_sort::stable::sort(&mut attached.threads);
        attached.threads.dedup();
        attached.threads.retain(|(pid, _)| !attached.processes.contains(pid));
        let threads = attached.scope().threads();
        attached.watched = threads
            .into_iter()
            .filter_map(|(_, tid)| Some((tid, procfs::start_time(tid)?)))
            .collect();
        Ok(attached)
    }

    fn add_descendants(&mut self) {
        let mut known: HashSet<_> = self.processes.iter().copied().collect();
        let mut next = 0;
        while let Some(&parent) = self.processes.get(next) {
            next += 1;
            for child in other_children(parent).filter(|&child| known.insert(child)) {
                match process_of(child.0, "process") {
                    Ok(_) => self.processes.push(child),
                    Err(_) if procfs::threads(child).is_empty() => {}
                    Err(error) => crate::error::note(error),
                }
            }
        }
    }

    /// How many children of the processes run already, and are not among them.
    pub fn untraced_children(&self) -> usize {
        let children = self.processes.iter().copied().flat_map(other_children);
        children.filter(|child| self.processes.binary_search(child).is_err()).count()
    }

    pub fn scope(&self) -> Scope {
        Scope::Listed { processes: self.processes.clone(), threads: self.threads.clone() }
    }

    /// Whether all of the threads that were there at the start have ended.
    pub(super) fn are_gone(&self) -> bool {
        self.watched.iter().all(|&(tid, started)| procfs::start_time(tid) != Some(started))
    }
}

/// Without rtrace, which may be tracing the shell that it was started from, and without the readers
/// of its output, each of whose reads would make more to read.
fn other_children(parent: Pid) -> impl Iterator<Item = Pid> {
    let mut ours = vec![Pid(std::process::id())];
    let children = procfs::children(parent);
    if children.contains(&ours[0]) {
        let streams = ["/proc/self/fd/1", "/proc/self/fd/2"];
        ours.extend(streams.into_iter().flat_map(|path| super::readers_of(Path::new(path))));
    }
    children.into_iter().filter(move |child| !ours.contains(child))
}

fn process_of(id: u32, kind: &str) -> Result<Pid> {
    let Some(pid) = procfs::process_of(Tid(id)) else {
        bail!("cannot attach to {id}: there is no such {kind}")
    };
    let Some(&live) = procfs::threads(pid).first() else {
        bail!("cannot attach to {id}: it has already ended")
    };
    if pid.0 == std::process::id() {
        bail!("cannot attach to {id}: that is rtrace itself");
    }
    if procfs::is_guarded(live) {
        bail!("cannot attach to {id}: it is not yours; run rtrace as root");
    }
    Ok(pid)
}

impl Scope {
    /// The threads that it covers now, before any filter by user or group.
    pub fn threads(&self) -> Vec<(Pid, Tid)> {
        let threads_of = |pid: Pid| procfs::threads(pid).into_iter().map(move |tid| (pid, tid));
        match self {
            Self::Launched(pid) => vec![(*pid, pid.main_thread())],
            Self::Listed { processes, threads } => processes
                .iter()
                .copied()
                .flat_map(threads_of)
                .chain(threads.iter().copied())
                .collect(),
            Self::System { excluded, .. } => procfs::processes()
                .filter(|pid| !excluded.contains(pid))
                .flat_map(threads_of)
                .collect(),
        }
    }
}
