//! What each call on a file checks, in the order in which the kernel does.

use std::path::PathBuf;
use std::rc::Rc;

use libc::{
    EACCES, EBUSY, EDQUOT, ENOSPC, EPERM, EXDEV, S_IFBLK, S_IFCHR, S_IFDIR, S_IFIFO, S_IFREG,
    S_ISVTX,
};
use linux_raw_sys::general::{CAP_CHOWN, CAP_MKNOD, STATX_ATTR_APPEND, STATX_ATTR_IMMUTABLE};

use super::access::{READ, RUN, User, WRITE};
use super::limits::setting;
use super::mounts::Mount;
use super::tree::Node;
use super::walk::{Checked, Entry, Inquiry, Stop, known};
use super::{Failure, capabilities};
use crate::decode::syscall::Address;
use crate::model::{Cause, Why, little_endian};

/// No other error has a cause among files.
const ERRORS: [i32; 16] = [
    libc::ENOENT,
    libc::ENOTDIR,
    libc::ELOOP,
    EACCES,
    EPERM,
    libc::EROFS,
    EXDEV,
    EBUSY,
    libc::ETXTBSY,
    libc::ENOEXEC,
    ENOSPC,
    EDQUOT,
    libc::EAGAIN,
    libc::ECONNREFUSED,
    libc::EADDRINUSE,
    libc::ELIBBAD,
];
/// Landlock rules on the calls whose names start so.
const UNDER_LANDLOCK: [&str; 12] = [
    "open", "creat", "exec", "mkdir", "mknod", "symlink", "link", "rename", "unlink", "rmdir",
    "truncate", "bind",
];

pub fn cause(failure: &Failure<'_>) -> Option<Why> {
    let is_a_lock = matches!(failure.name(), "flock" | "fcntl");
    if !ERRORS.contains(&failure.errno) || (failure.errno == libc::EAGAIN && !is_a_lock) {
        return None;
    }
    let mut paths = failure.call.paths();
    match failure.call.address() {
        Some(Address::Path(path)) => paths.push((libc::AT_FDCWD, Some(path))),
        Some(_) => return None,
        None => {}
    }
    failure.call.whereabouts(crate::model::ROOT_FD)?;
    cause_among(failure, paths)
}

/// Each path comes with the descriptor that it starts from.
pub fn cause_among(failure: &Failure<'_>, paths: Vec<(i32, Option<PathBuf>)>) -> Option<Why> {
    let tree = failure.sight.trees.of(failure)?;
    let flags = failure.call.register("flags").unwrap_or(0) as i32;
    let is_real = failure.name().contains("access") && flags & libc::AT_EACCESS == 0;
    let user = if is_real { User::real(failure) } else { User::new(failure) };
    let call = FileCall { inquiry: Inquiry { failure, tree: &tree, user }, paths, flags };
    match call.check_all().and_then(|()| call.check_landlock()) {
        Err(Stop::Found(why)) => Some(why),
        _ => None,
    }
}

struct FileCall<'a> {
    inquiry: Inquiry<'a>,
    /// Each with the descriptor that it starts from.
    paths: Vec<(i32, Option<PathBuf>)>,
    flags: i32,
}

impl FileCall<'_> {
    fn entry(&self, index: usize, follows: bool) -> Checked<Entry> {
        let (start, path) = known(self.paths.get(index))?;
        let path = known(path.as_ref().filter(|path| !path.as_os_str().is_empty()))?;
        self.inquiry.walk(*start, path, follows)
    }

    /// The file that it names, or else that of its descriptor.
    fn file(&self) -> Checked<Rc<Node>> {
        let (inquiry, name) = (&self.inquiry, self.inquiry.failure.name());
        let first = inquiry.failure.call.entry.registers;
        match self.paths.first() {
            None => return inquiry.node_of(first[0] as i32),
            Some((fd, _)) if name == "utimensat" && first[1] == 0 => return inquiry.node_of(*fd),
            Some((fd, Some(path)))
                if path.as_os_str().is_empty() && self.flags & libc::AT_EMPTY_PATH != 0 =>
            {
                return inquiry.node_of(*fd);
            }
            Some(_) => {}
        }
        let is_of_link =
            name.starts_with("readlink") || (name.starts_with('l') && !name.starts_with("list"));
        let has_at_flags = name == "statx" || name.ends_with("at") || name.ends_with("at2");
        let stays = is_of_link || (has_at_flags && self.flags & libc::AT_SYMLINK_NOFOLLOW != 0);
        inquiry.existing(&self.entry(0, !stays)?)
    }

    fn check_all(&self) -> Checked {
        let inquiry = &self.inquiry;
        let call = &inquiry.failure.call;
        match inquiry.failure.name() {
            "open" | "openat" => self.open(self.flags),
            "creat" => self.open(libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC),
            "openat2" => {
                let how = known(call.input(known(call.register("how"))?, 24).first_chunk::<24>())?;
                // With rules of its own, its path leads elsewhere.
                if little_endian(&how[16..]) != 0 {
                    Err(Stop::Doubt)
                } else {
                    self.open(little_endian(&how[..4]) as i32)
                }
            }
            "stat" | "lstat" | "newfstatat" | "fstatat" | "statx" | "statfs" | "readlink"
            | "readlinkat" => self.file().map(drop),
            "access" | "faccessat" | "faccessat2" => {
                self.access(known(call.register("mode"))? as u32)
            }
            "chdir" | "fchdir" | "chroot" => inquiry.permit(&*self.file()?, RUN),
            "execve" | "execveat" => inquiry.run(&*self.file()?),
            "mkdir" | "mkdirat" | "symlink" | "symlinkat" => self.create(&self.entry(0, false)?),
            "mknod" | "mknodat" => self.make_node(known(call.register("mode"))? as u32),
            "unlink" | "unlinkat" | "rmdir" => self.remove(&self.entry(0, false)?),
            "rename" | "renameat" | "renameat2" => self.rename(),
            "link" | "linkat" => self.link(),
            "truncate" => self.write_to(&*self.file()?, false),
            "chmod" | "fchmod" | "fchmodat" | "fchmodat2" => {
                self.change_as_owner("change its mode")
            }
            "utime" | "utimes" | "futimesat" | "utimensat" => self.set_times(),
            "chown" | "lchown" | "fchown" | "fchownat" => self.change_owner(),
            "bind" => self.bind(),
            "connect" => self.connect(),
            "flock" | "fcntl" => inquiry.lock(&*self.file()?),
            "umount" | "umount2" => inquiry.unmount(&*self.file()?),
            "write" | "writev" | "pwrite" | "pwritev" | "pwritev2" | "fallocate" | "fsync"
            | "fdatasync" => self.fill("fd"),
            "sendfile" => self.fill("out_fd"),
            "copy_file_range" | "splice" => self.fill("fd_out"),
            name if name.ends_with("xattr") && !self.paths.is_empty() => self.file().map(drop),
            _ => Err(Stop::Doubt),
        }
    }

    fn open(&self, flags: i32) -> Checked {
        let (inquiry, has) = (&self.inquiry, |flag: i32| flags & flag == flag);
        let is_exclusive = has(libc::O_CREAT | libc::O_EXCL);
        let entry = self.entry(0, !has(libc::O_NOFOLLOW) && !is_exclusive)?;
        if has(libc::O_CREAT) && entry.node.is_none() {
            return self.create(&entry);
        }
        let node = inquiry.existing(&entry)?;
        if has(libc::O_PATH) || is_exclusive {
            return Err(Stop::Doubt);
        } else if has(libc::O_TMPFILE) {
            return self.add_to(&node);
        }
        for (kind, rule) in [(S_IFREG, "regular"), (S_IFIFO, "fifos")] {
            let is_protected = has(libc::O_CREAT)
                && node.is(kind)
                && inquiry.is_a_strangers(&node, &entry.folder)
                && setting(&format!("fs/protected_{rule}")) > Some(0);
            inquiry.check(EACCES, is_protected, || inquiry.protected(&node, rule))?;
        }
        if node.is(S_IFCHR) || node.is(S_IFBLK) {
            inquiry.mount_option(EACCES, &node.mount, "nodev")?;
        }
        let access = flags & libc::O_ACCMODE;
        if access != libc::O_WRONLY {
            inquiry.permit(&node, READ)?;
        }
        if access != libc::O_RDONLY || has(libc::O_TRUNC) {
            self.write_to(&node, has(libc::O_APPEND) && !has(libc::O_TRUNC))?;
        }
        if has(libc::O_NOATIME) {
            self.own(&node, "open it with O_NOATIME")?;
        }
        Ok(())
    }

    fn write_to(&self, node: &Node, only_appends: bool) -> Checked {
        self.inquiry.writable_mount(&node.mount)?;
        self.inquiry.permit(node, WRITE)?;
        if !only_appends {
            self.inquiry.attribute(node, STATX_ATTR_APPEND)?;
        }
        self.inquiry.is_not_running(node)
    }

    fn access(&self, wanted: u32) -> Checked {
        let node = self.file()?;
        if wanted & RUN != 0 && node.is(S_IFREG) {
            self.inquiry.mount_option(EACCES, &node.mount, "noexec")?;
        }
        self.inquiry.permit(&node, wanted & 7)?;
        self.inquiry.writable_mount(&node.mount)
    }

    fn create(&self, entry: &Entry) -> Checked {
        if entry.node.is_some() { Err(Stop::Doubt) } else { self.add_to(&entry.folder) }
    }

    fn add_to(&self, folder: &Node) -> Checked {
        let inquiry = &self.inquiry;
        inquiry.writable_mount(&folder.mount)?;
        inquiry.permit(folder, WRITE | RUN)?;
        self.within_quota(&folder.mount)?;
        if inquiry.failure.errno == ENOSPC {
            let room =
                known(inquiry.tree.reach(folder, |path| nix::sys::statvfs::statvfs(path).ok()))?;
            inquiry.check(ENOSPC, room.files() > 0 && room.files_available() == 0, || {
                full(&folder.mount, "inodes")
            })?;
            inquiry.check(ENOSPC, room.blocks() > 0 && room.blocks_available() == 0, || {
                full(&folder.mount, "blocks")
            })?;
        }
        Ok(())
    }

    fn within_quota(&self, mount: &Mount) -> Checked {
        self.inquiry.check(EDQUOT, true, || {
            Why::new(
                Cause::Space,
                &mount.point,
                format!("a quota on {} is used up", mount.point.display()),
            )
        })
    }

    /// The file may be gone by now, and its room free again.
    fn fill(&self, argument: &str) -> Checked {
        let failure = self.inquiry.failure;
        let fd = known(failure.call.register(argument))? as i32;
        let kind = u32::from(known(failure.call.whereabouts(fd))?.0.mode) & libc::S_IFMT;
        let mount = self.inquiry.tree.mounts.holding(&known(failure.path_of(fd))?);
        // A device has its own end, and the kernel's file systems give the error other meanings.
        if ![0, S_IFREG].contains(&kind)
            || ["proc", "sysfs", "cgroup", "cgroup2", "tracefs"].contains(&&*mount.kind)
        {
            return Err(Stop::Doubt);
        }
        self.within_quota(&mount)?;
        self.inquiry.fail(ENOSPC, || full(&mount, "blocks"))
    }

    fn make_node(&self, mode: u32) -> Checked {
        self.create(&self.entry(0, false)?)?;
        match capabilities::lacking(self.inquiry.failure, CAP_MKNOD) {
            Some(why) => self.inquiry.check(
                EPERM,
                [S_IFCHR, S_IFBLK].contains(&(mode & libc::S_IFMT)),
                || why,
            ),
            None => Ok(()),
        }
    }

    fn remove(&self, entry: &Entry) -> Checked {
        let (inquiry, folder) = (&self.inquiry, &entry.folder);
        inquiry.writable_mount(&folder.mount)?;
        let node = inquiry.existing(entry)?;
        inquiry.permit(folder, WRITE | RUN)?;
        inquiry.attribute(folder, STATX_ATTR_APPEND)?;
        if inquiry.failure.errno == EPERM
            && folder.has_bits(S_ISVTX)
            && inquiry.user.uid != folder.status.stx_uid
        {
            inquiry.check(EPERM, !known(inquiry.user.acts_as_owner(&node))?, || {
                let (folder_is, file_is, who) =
                    (inquiry.described(folder), inquiry.described(&node), inquiry.who());
                Why::new(
                    Cause::Mode,
                    &folder.path,
                    format!(
                        "{folder_is}, which is sticky, and {file_is}, so {who} cannot remove it"
                    ),
                )
            })?;
        }
        inquiry.attribute(&node, STATX_ATTR_IMMUTABLE)?;
        inquiry.attribute(&node, STATX_ATTR_APPEND)?;
        inquiry.check(EBUSY, node.mount.id != folder.mount.id, || {
            Why::new(Cause::Mount, &node.path, format!("{} is a mount point", node.path.display()))
        })
    }

    fn in_one_mount(&self, from: &Mount, to: &Mount) -> Checked {
        self.inquiry.check(EXDEV, from.id != to.id, || {
            let text =
                format!("{} and {} are two mounts", from.point.display(), to.point.display());
            Why::new(Cause::Mount, &to.point, text)
        })
    }

    fn rename(&self) -> Checked {
        let (old, new) = (self.entry(0, false)?, self.entry(1, false)?);
        self.in_one_mount(&old.folder.mount, &new.folder.mount)?;
        self.remove(&old)?;
        if new.node.is_some() {
            self.remove(&new)?
        } else {
            self.create(&new)?
        }
        // Its entry for `..` changes.
        match &old.node {
            Some(node) if node.is(S_IFDIR) && old.folder.path != new.folder.path => {
                self.inquiry.permit(node, WRITE)
            }
            _ => Ok(()),
        }
    }

    fn link(&self) -> Checked {
        let inquiry = &self.inquiry;
        let old = inquiry.existing(&self.entry(0, self.flags & libc::AT_SYMLINK_FOLLOW != 0)?)?;
        let new = self.entry(1, false)?;
        self.in_one_mount(&old.mount, &new.folder.mount)?;
        if inquiry.failure.errno == EPERM && setting("fs/protected_hardlinks") > Some(0) {
            let is_harmless = old.is(S_IFREG)
                && !old.has_bits(libc::S_ISUID)
                && known(inquiry.user.may(READ | WRITE, &old, inquiry.tree))?.is_ok();
            let is_allowed = is_harmless || known(inquiry.user.acts_as_owner(&old))?;
            inquiry.check(EPERM, !is_allowed, || inquiry.protected(&old, "hardlinks"))?;
        }
        self.create(&new)?;
        inquiry.attribute(&old, STATX_ATTR_IMMUTABLE)?;
        inquiry.attribute(&old, STATX_ATTR_APPEND)
    }

    /// The file, if its owner, mode and times can be changed at all.
    fn changeable_file(&self) -> Checked<Rc<Node>> {
        let node = self.file()?;
        self.inquiry.writable_mount(&node.mount)?;
        self.inquiry.attribute(&node, STATX_ATTR_IMMUTABLE)?;
        self.inquiry.attribute(&node, STATX_ATTR_APPEND)?;
        Ok(node)
    }

    fn own(&self, node: &Node, action: &str) -> Checked {
        let inquiry = &self.inquiry;
        inquiry.check(EPERM, inquiry.user.acts_as_owner(node) == Some(false), || {
            let text = format!(
                "{}, and {} must own it to {action}",
                inquiry.described(node),
                inquiry.who()
            );
            Why::new(Cause::Mode, &node.path, text)
        })
    }

    fn change_as_owner(&self, action: &str) -> Checked {
        self.own(&*self.changeable_file()?, action)
    }

    /// Whoever may write to a file may set its times to now.
    fn set_times(&self) -> Checked {
        self.change_as_owner("set its times")?;
        self.inquiry.permit(&*self.file()?, WRITE)
    }

    fn change_owner(&self) -> Checked {
        let (node, failure) = (self.changeable_file()?, self.inquiry.failure);
        let [owner, group] =
            ["owner", "group"].map(|name| failure.call.register(name).map(|id| id as u32));
        let keeps_owner = owner.is_some_and(|id| [u32::MAX, node.status.stx_uid].contains(&id));
        let own_groups = [u32::MAX, node.status.stx_gid, failure.credentials.file_gid];
        let is_member = group.is_some_and(|id| {
            own_groups.contains(&id) || failure.credentials.groups().contains(&id)
        });
        let is_allowed = self.inquiry.user.uid == node.status.stx_uid && keeps_owner && is_member;
        let why = known(capabilities::lacking(failure, CAP_CHOWN))?;
        self.inquiry.check(EPERM, !is_allowed, || why)
    }

    fn bind(&self) -> Checked {
        let entry = self.entry(0, false)?;
        match &entry.node {
            Some(node) => self
                .inquiry
                .fail(libc::EADDRINUSE, || super::sockets::taken_path(self.inquiry.failure, node)),
            None => self.create(&entry),
        }
    }

    fn connect(&self) -> Checked {
        let node = self.file()?;
        self.inquiry.permit(&node, WRITE)?;
        self.inquiry.fail(libc::ECONNREFUSED, || {
            let state = if node.is(libc::S_IFSOCK) {
                "is a socket on which nothing listens"
            } else {
                "is not a socket"
            };
            Why::new(Cause::Listener, &node.path, format!("{} {state}", node.path.display()))
        })
    }

    /// For a call that has passed every other check.
    fn check_landlock(&self) -> Checked {
        let failure = self.inquiry.failure;
        let is_ruled = UNDER_LANDLOCK.iter().any(|start| failure.name().starts_with(start));
        self.inquiry
            .check(EACCES, is_ruled && failure.is_landlocked, || landlock("the modes allow it"))
    }
}

pub fn landlock(evidence: &str) -> Why {
    Why::new(
        Cause::Lsm,
        "Landlock",
        format!("{evidence}, but the thread has confined itself with Landlock"),
    )
}

fn full(mount: &Mount, what: &str) -> Why {
    Why::new(
        Cause::Space,
        &mount.point,
        format!("{} ({}) has run out of {what}", mount.point.display(), mount.kind),
    )
}
