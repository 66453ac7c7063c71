//! Opening a file that the target chose, as someone who may read far more than it may.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use crate::model::{Pid, Tid};
use crate::os::procfs;

/// The process that writes the files.
pub struct Owner {
    /// Held, so that a container's files can be read after it has ended. None for our own.
    root: Option<File>,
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
            root: File::open(format!("/proc/{tid}/root")).ok(),
            pid: procfs::innermost_pid(tid).unwrap_or(pid),
            thread: Some(tid),
            uid: procfs::file_uid(tid),
            started: started.or_else(|| procfs::started(pid)),
        }
    }

    pub fn recorded(pid: Pid, started: Option<SystemTime>) -> Self {
        Self { root: None, pid, thread: None, uid: None, started }
    }

    pub(super) fn map_path(&self) -> PathBuf {
        format!("/tmp/perf-{}.map", self.pid).into()
    }

    /// Only a regular file, only the process's own or root's, and through no link to another's.
    pub(super) fn open(&self, path: &Path) -> io::Result<File> {
        let refused = |why: &str| Err(io::Error::other(why.to_owned()));
        let (handle, through_links) =
            match self.locate(path, OFlag::empty(), ResolveFlag::RESOLVE_NO_SYMLINKS) {
                Err(error) if error.raw_os_error() == Some(Errno::ELOOP as i32) => {
                    (self.locate(path, OFlag::empty(), ResolveFlag::empty())?, true)
                }
                direct => (direct?, false),
            };
        let found = handle.metadata()?;
        if !found.is_file() {
            return refused("it is not a regular file");
        }
        if through_links && !self.owns_links(path, found.uid()) {
            return refused("it is a link to a file of another owner");
        }
        // It may have changed its user since it made the file, or since we first looked.
        let users = [self.uid, self.thread.and_then(procfs::file_uid)];
        let is_roots = found.uid() == 0 && found.nlink() <= 1;
        if self.uid.is_some() && !users.contains(&Some(found.uid())) && !is_roots {
            return refused("it belongs to another user");
        }
        File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))
    }

    /// Root's links to folders are part of the system, as where /tmp is one.
    fn owns_links(&self, path: &Path, uid: u32) -> bool {
        let link = |part| {
            let found = self.locate(part, OFlag::O_NOFOLLOW, ResolveFlag::empty()).ok()?;
            Some((part, found.metadata().ok().filter(|found| found.is_symlink())?.uid()))
        };
        let links: Vec<_> = path.ancestors().filter_map(link).collect();
        !links.is_empty()
            && links.iter().all(|&(part, owner)| owner == uid || (owner == 0 && part != path))
    }

    /// A handle that opens nothing, so that no FIFO blocks and no device wakes.
    fn locate(&self, path: &Path, flags: OFlag, resolve: ResolveFlag) -> io::Result<File> {
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC | flags)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS | resolve);
        let found = match &self.root {
            Some(root) => openat2(root, path, how),
            None => openat2(File::open("/")?, path, how),
        };
        Ok(found?.into())
    }
}
