//! The process that writes a JIT's files, which decides where they are and whose they must be.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::model::{Pid, Tid};
use crate::os::{Root, procfs};

pub struct Owner {
    root: Root,
    /// As the process itself knows it.
    pid: Pid,
    /// One of its threads, for a process of this run.
    thread: Option<Tid>,
    uid: Option<u32>,
    /// A file last written before this was left by an earlier process with the same id.
    pub(super) started: Option<SystemTime>,
}

impl Owner {
    pub fn running(pid: Pid, tid: Tid, started: Option<SystemTime>) -> Self {
        Self {
            root: Root::hold(tid).unwrap_or(Root::Ours),
            pid: procfs::innermost_pid(tid).unwrap_or(pid),
            thread: Some(tid),
            uid: procfs::file_uid(tid),
            started: started.or_else(|| procfs::started(pid)),
        }
    }

    pub fn recorded(pid: Pid, started: Option<SystemTime>) -> Self {
        Self { root: Root::Ours, pid, thread: None, uid: None, started }
    }

    pub(super) fn map_path(&self) -> PathBuf {
        format!("/tmp/perf-{}.map", self.pid).into()
    }

    pub(super) fn open(&self, path: &Path) -> io::Result<File> {
        let path = self.root.join(path);
        // Most processes never write a map, and this spares reading their status at every look.
        path.metadata()?;
        let mut users = Vec::from_iter(self.uid);
        if self.uid.is_some() {
            // It may have changed its user since we first looked.
            users.extend(self.thread.and_then(procfs::file_uid));
        }
        path.open_owned(&users)
    }
}
