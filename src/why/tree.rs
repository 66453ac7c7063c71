//! The files under a thread's root, as they are now.
//!
//! Looking has no effect. It goes one name at a time, never into a file system that has a server,
//! and opens only regular files. No folder stays open between two failures, which would make its
//! mount busy.

use std::cell::{OnceCell, RefCell};
use std::ffi::CString;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use linux_raw_sys::general::{RESOLVE_CACHED, STATX_BTIME, statx, statx_timestamp};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat, openat2, readlinkat};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::Mode;
use rustc_hash::FxHashMap;

use super::Failure;
use super::mounts::{Mount, Mounts};
use crate::model::{Credentials, ROOT_FD, Tid};
use crate::os::{held_mounts, status};

const MOST_REMEMBERED: usize = 1 << 16;
const LARGEST_NAME_FILE: u64 = 16 << 20;
const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

pub struct Node {
    /// From the root, with no link in it.
    pub path: PathBuf,
    pub mount: Rc<Mount>,
    pub status: statx,
    acl: OnceCell<Vec<u8>>,
}

impl Node {
    pub fn is(&self, kind: u32) -> bool {
        u32::from(self.status.stx_mode) & libc::S_IFMT == kind
    }

    pub fn has_bits(&self, bits: u32) -> bool {
        u32::from(self.status.stx_mode) & bits == bits
    }

    /// Whether it may not be the file that it was at `time`, or have another owner or mode.
    pub fn differs_since(&self, time: i64) -> bool {
        let statx { stx_btime, stx_ctime, stx_mtime, stx_mask, .. } = self.status;
        let is_newer = stx_mask & STATX_BTIME != 0 && nanos(stx_btime) > time;
        // A change of the content sets both times.
        is_newer || (nanos(stx_ctime) > time && nanos(stx_ctime) != nanos(stx_mtime))
    }

    pub fn was_written_since(&self, time: i64) -> bool {
        nanos(self.status.stx_ctime) > time
    }
}

fn nanos(time: statx_timestamp) -> i64 {
    time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec.into())
}

#[derive(Clone)]
pub enum Look {
    Found(Rc<Node>),
    Absent,
    /// It is in a file system that we stay out of.
    Shunned,
    Unknown,
}

/// How a root can be reached.
struct Route {
    tid: Tid,
    credentials: Credentials,
    /// From the top of its mounts.
    path: Option<PathBuf>,
    is_ours: bool,
}

pub struct Tree {
    pub mounts: Mounts,
    route: Route,
    folder: RefCell<Option<OwnedFd>>,
    looks: RefCell<FxHashMap<PathBuf, Look>>,
    /// Those of users, and those of groups.
    names: [OnceCell<FxHashMap<u32, String>>; 2],
}

type Identity = (u32, u32, u64);

fn identity(thread: &Credentials) -> Identity {
    (thread.mount_namespace, thread.root_mount, thread.root_inode)
}

#[derive(Default)]
pub struct Trees(RefCell<FxHashMap<Identity, Option<Rc<Tree>>>>);

impl Trees {
    pub fn of(&self, failure: &Failure<'_>) -> Option<Rc<Tree>> {
        let credentials = failure.credentials;
        let read = || {
            let route = Route {
                tid: failure.tid,
                credentials,
                path: failure.call.whereabouts(ROOT_FD).and_then(|(_, path)| path),
                is_ours: identity(&credentials) == identity(&failure.sight.own),
            };
            let (folder, table) = route.follow(true)?;
            Some(Rc::new(Tree {
                mounts: Mounts::parse(&table, credentials.root_mount)?,
                route,
                folder: Some(folder).into(),
                looks: Default::default(),
                names: Default::default(),
            }))
        };
        self.0.borrow_mut().entry(identity(&credentials)).or_insert_with(read).clone()
    }

    pub fn close(&self) {
        for tree in self.0.borrow().values().flatten().filter(|tree| !tree.route.is_ours) {
            tree.folder.take();
        }
    }
}

impl Route {
    /// Returns the root folder, and its `mountinfo` if that is wanted.
    fn follow(&self, wants_table: bool) -> Option<(OwnedFd, Vec<u8>)> {
        let is_it = |(folder, _): &(OwnedFd, Vec<u8>)| {
            let wanted = (self.credentials.root_mount.into(), self.credentials.root_inode);
            status::within(folder, "".as_ref())
                .is_ok_and(|it| (it.stx_mnt_id, it.stx_ino) == wanted)
        };
        let process = if self.is_ours { "self".into() } else { self.tid.to_string() };
        let proc = open("/proc", HANDLE, Mode::empty()).ok()?;
        let through = |process: &str| {
            let mut table = Vec::new();
            if wants_table {
                let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC;
                let file =
                    openat(&proc, &*format!("{process}/mountinfo"), flags, Mode::empty()).ok()?;
                File::from(file).read_to_end(&mut table).ok()?;
            }
            Some((openat(&proc, &*format!("{process}/root"), HANDLE, Mode::empty()).ok()?, table))
        };
        // Where its thread has ended or moved on, one of ours goes there.
        let visit = || self.enter().and_then(|()| through("thread-self"));
        let by_visitor = || {
            std::thread::scope(|scope| {
                std::thread::Builder::new().spawn_scoped(scope, visit).ok()?.join().ok()?
            })
        };
        through(&process).filter(is_it).or_else(|| by_visitor().filter(is_it))
    }

    fn enter(&self) -> Option<()> {
        unshare(CloneFlags::CLONE_FS).ok()?;
        if let Some(namespace) = held_mounts::get(self.credentials.mount_namespace) {
            setns(&*namespace, CloneFlags::CLONE_NEWNS).ok()?;
        }
        let only_cached = ResolveFlag::from_bits_retain(RESOLVE_CACHED.into());
        let how =
            OpenHow::new().flags(HANDLE).resolve(only_cached | ResolveFlag::RESOLVE_NO_SYMLINKS);
        nix::unistd::fchdir(openat2(AT_FDCWD, self.path.as_ref()?, how).ok()?).ok()?;
        nix::unistd::chroot(".").ok()
    }
}

impl Tree {
    /// Gives `work` the root folder, and the path from there.
    fn at<T>(&self, path: &Path, work: impl FnOnce(&OwnedFd, &Path) -> T) -> Option<T> {
        let mut folder = self.folder.borrow_mut();
        if folder.is_none() {
            *folder = Some(self.route.follow(false)?.0);
        }
        Some(work(folder.as_ref()?, path.strip_prefix("/").ok()?))
    }

    /// `path` is whole, and has no link before its last name.
    pub fn look(&self, path: &Path) -> Look {
        if let Some(known) = self.looks.borrow().get(path) {
            return known.clone();
        }
        let look = self.look_anew(path);
        let mut looks = self.looks.borrow_mut();
        if looks.len() == MOST_REMEMBERED {
            looks.clear();
        }
        looks.insert(path.into(), look.clone());
        look
    }

    fn look_anew(&self, path: &Path) -> Look {
        let mount = match path.parent().map(|parent| self.look(parent)) {
            None => self.mounts.root.clone(),
            Some(Look::Found(folder)) if folder.is(libc::S_IFDIR) => {
                self.mounts.step(&folder.mount, path)
            }
            Some(Look::Shunned) => return Look::Shunned,
            Some(_) => return Look::Unknown,
        };
        if !mount.may_be_inspected() {
            return Look::Shunned;
        }
        match self.at(path, |root, inside| status::within(root, inside)) {
            Some(Ok(status)) if status.stx_mnt_id == u64::from(mount.id) => {
                Look::Found(Rc::new(Node {
                    path: path.into(),
                    mount,
                    status,
                    acl: OnceCell::new(),
                }))
            }
            Some(Err(Errno::ENOENT)) => Look::Absent,
            _ => Look::Unknown,
        }
    }

    pub fn link_target(&self, link: &Node) -> Option<PathBuf> {
        self.at(&link.path, |root, inside| readlinkat(root, inside))?.ok().map(PathBuf::from)
    }

    /// Gives `work` a path to the very file that was looked at.
    pub fn reach<T>(&self, node: &Node, work: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let how = OpenHow::new().flags(HANDLE).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let handle = self
            .at(&node.path, |root, inside| openat2(root, &Path::new(".").join(inside), how))?
            .ok()?;
        let is_it =
            status::key(&status::within(&handle, "".as_ref()).ok()?) == status::key(&node.status);
        if is_it { work(&format!("/proc/self/fd/{}", handle.as_raw_fd())) } else { None }
    }

    /// As the attribute holds it. It is empty where there is none.
    pub fn acl<'a>(&self, node: &'a Node) -> &'a [u8] {
        const LARGEST: usize = 64 << 10;
        let read = |path: &str| {
            let (path, mut acl) = (CString::new(path).ok()?, vec![0; LARGEST]);
            let name = c"system.posix_acl_access";
            // SAFETY: both strings are live, and the kernel writes no more than the size given.
            let size = unsafe {
                libc::getxattr(path.as_ptr(), name.as_ptr(), acl.as_mut_ptr().cast(), acl.len())
            };
            Some(acl[..usize::try_from(size).ok()?].to_vec())
        };
        node.acl.get_or_init(|| self.reach(node, read).unwrap_or_default())
    }

    /// Only a regular file. Its time of access stays as it is, where we may see to that.
    pub fn open(&self, node: &Node) -> Option<File> {
        let open = |path: &str, flags| {
            File::options().read(true).custom_flags(libc::O_NONBLOCK | flags).open(path)
        };
        if !node.is(libc::S_IFREG) {
            return None;
        }
        self.reach(node, |path| open(path, libc::O_NOATIME).or_else(|_| open(path, 0)).ok())
    }

    /// From its own files alone, since a directory service could hang.
    pub fn name(&self, id: u32, is_group: bool) -> Option<&str> {
        let read = || {
            let path = if is_group { "/etc/group" } else { "/etc/passwd" };
            let Look::Found(node) = self.look(path.as_ref()) else { return None };
            let mut text = String::new();
            self.open(&node)?.take(LARGEST_NAME_FILE).read_to_string(&mut text).ok()?;
            let entry = |line: &str| {
                let mut fields = line.split(':');
                let name = fields.next()?.into();
                Some((fields.nth(1)?.parse().ok()?, name))
            };
            Some(text.lines().rev().filter_map(entry).collect())
        };
        self.names[usize::from(is_group)]
            .get_or_init(|| read().unwrap_or_default())
            .get(&id)
            .map(|it| &**it)
    }
}
