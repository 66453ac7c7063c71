//! The open files of every process that we may look at.

use std::cell::{OnceCell, RefCell};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;

use rustc_hash::{FxHashMap, FxHashSet};

use super::procfs;
use super::status::{self, FileKey};
use crate::model::{Comm, Pid, Tid};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Holder {
    pub pid: Pid,
    /// None where a process has it, and has several threads.
    pub tid: Option<Tid>,
    pub comm: Comm,
}

pub struct OpenFile {
    pub pid: Pid,
    /// A live thread, through which /proc shows it.
    pub tid: Tid,
    pub fd: i32,
    pub key: FileKey,
    pub size: u64,
    mode: u32,
    /// Every thread that waits for the file asks for these two.
    access: OnceCell<Option<i32>>,
    locks: OnceCell<Vec<String>>,
}

impl OpenFile {
    /// It asks no file system, since the thread that serves one may be among those that hang.
    pub fn new(pid: Pid, tid: Tid, fd: i32) -> Option<Self> {
        let found = status::of(format!("/proc/{tid}/fd/{fd}")).ok()?;
        let key = status::key(&found);
        Some(Self {
            pid,
            tid,
            fd,
            key,
            size: found.stx_size,
            mode: found.stx_mode.into(),
            access: OnceCell::new(),
            locks: OnceCell::new(),
        })
    }

    pub fn kind(&self) -> u32 {
        self.mode & libc::S_IFMT
    }

    pub fn path(&self) -> Vec<u8> {
        let link = fs::read_link(format!("/proc/{}/fd/{}", self.tid, self.fd));
        link.map_or_else(|_| b"?".into(), |path| path.into_os_string().into_vec())
    }

    /// What follows `key` in each line of its fdinfo that starts with that.
    pub fn facts(&self, key: &str) -> Vec<String> {
        let text = fs::read_to_string(format!("/proc/{}/fdinfo/{}", self.tid, self.fd));
        let text = text.unwrap_or_default();
        text.lines().filter_map(|line| Some(line.strip_prefix(key)?.trim().into())).collect()
    }

    /// O_RDONLY, O_WRONLY or O_RDWR.
    pub fn access(&self) -> Option<i32> {
        *self.access.get_or_init(|| {
            let flags = i32::from_str_radix(self.facts("flags:").first()?, 8).ok()?;
            (flags & libc::O_PATH == 0).then_some(flags & libc::O_ACCMODE)
        })
    }

    /// Those that are held through it, as /proc spells them.
    pub fn locks(&self) -> &[String] {
        self.locks.get_or_init(|| self.facts("lock:"))
    }
}

pub struct OpenFiles {
    by_key: FxHashMap<FileKey, Vec<OpenFile>>,
    /// The parents of the processes that we may not look at.
    with_hidden_children: FxHashSet<Pid>,
    holders: RefCell<FxHashMap<Pid, Option<Holder>>>,
}

impl OpenFiles {
    pub fn read() -> Self {
        let mut by_key = FxHashMap::<_, Vec<_>>::default();
        let mut with_hidden_children = FxHashSet::default();
        for pid in procfs::processes() {
            let Some(&tid) = procfs::threads(pid).first() else { continue };
            let listing = fs::read_link(format!("/proc/{tid}/cwd"));
            if listing.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
                with_hidden_children.extend(procfs::parent(tid));
                continue;
            }
            let descriptors = procfs::descriptors(Pid(tid.0));
            for file in descriptors.filter_map(|fd| OpenFile::new(pid, tid, fd as i32)) {
                by_key.entry(file.key).or_default().push(file);
            }
        }
        Self { by_key, with_hidden_children, holders: RefCell::default() }
    }

    /// Not where a process that we may not look at could have inherited the file.
    pub fn knows_all_holders(&self, key: FileKey) -> bool {
        let mut files = self.by_key.get(&key).into_iter().flatten();
        self.with_hidden_children.is_empty()
            || !files.any(|file| self.with_hidden_children.contains(&file.pid))
    }

    /// In no order.
    pub fn all(&self) -> impl Iterator<Item = &OpenFile> {
        self.by_key.values().flatten()
    }

    /// The processes that have the file open in a way that passes the test.
    pub fn holders(&self, key: FileKey, test: impl Fn(&OpenFile) -> bool) -> Vec<Holder> {
        let files = self.by_key.get(&key).into_iter().flatten();
        let mut pids: Vec<_> = files.filter(|file| test(file)).map(|file| file.pid).collect();
        pids.dedup();
        let mut known = self.holders.borrow_mut();
        pids.into_iter()
            .filter_map(|pid| *known.entry(pid).or_insert_with(|| process_holder(pid)))
            .collect()
    }
}

/// None for a thread that has ended.
pub fn thread_holder(pid: Pid, tid: Tid) -> Option<Holder> {
    procfs::start_time(tid)?;
    Some(Holder { pid, tid: Some(tid), comm: procfs::comm(tid)? })
}

/// None for a process that has ended.
pub fn process_holder(pid: Pid) -> Option<Holder> {
    match procfs::threads(pid)[..] {
        [] => None,
        [only] => thread_holder(pid, only),
        _ => Some(Holder { pid, tid: None, comm: procfs::comm(pid.main_thread())? }),
    }
}
