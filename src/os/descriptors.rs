//! What another process's descriptor refers to, in the form that the BPF program gives it.

use std::ffi::CString;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::LazyLock;

use linux_raw_sys::general::{ANON_INODE_FS_MAGIC, NSFS_MAGIC, PIPEFS_MAGIC, SOCKFS_MAGIC};
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::Mode;

use super::socket_peers::unix_peer;
use super::{procfs, status};
use crate::model::{Descriptor, Mapping, Pid, ROOT_FD, Tid};

/// Without touching the file itself.
pub fn is_netlink(tid: Tid, fd: i32) -> bool {
    let (path, mut name) =
        (CString::new(format!("/proc/{tid}/fd/{fd}")).unwrap_or_default(), [0_u8; 32]);
    // SAFETY: both strings are live, and the kernel writes no more than the size given.
    unsafe {
        libc::getxattr(
            path.as_ptr(),
            c"system.sockprotoname".as_ptr(),
            name.as_mut_ptr().cast(),
            name.len(),
        )
    };
    name.starts_with(b"NETLINK\0")
}

/// A `Descriptor` and what follows it.
pub fn describe(pid: Pid, tid: Tid, fd: i32) -> Option<Vec<u8>> {
    let link = match fd {
        libc::AT_FDCWD => format!("/proc/{tid}/cwd"),
        ROOT_FD => format!("/proc/{tid}/root"),
        _ => format!("/proc/{tid}/fd/{fd}"),
    };
    let target = std::fs::read_link(&link).ok()?;
    let mut path = target.as_os_str().as_bytes();
    let mut file = Descriptor { flags: Descriptor::WHOLE_PATH, ..Descriptor::default() };
    // A file system that a stopped thread serves would never answer, so only these are asked.
    let asked = (!path.starts_with(b"/") || path.starts_with(b"/dev/"))
        .then(|| std::fs::metadata(&link).ok())
        .flatten();
    if let Some(found) = &asked {
        (file.inode, file.mode) = (found.ino(), found.mode() as u16);
        file.device = libc::major(found.rdev()) << 20 | libc::minor(found.rdev());
    }
    if let Some(name) = path.strip_suffix(Mapping::DELETED)
        && !is_named(tid, &link, &target)
    {
        (path, file.flags) = (name, file.flags | Descriptor::DELETED);
    }
    let mut tail = Vec::new();
    if let Some(name) = path.strip_prefix(b"anon_inode:") {
        (file.filesystem, path) = (ANON_INODE_FS_MAGIC, name);
        read_anonymous_state(tid, fd, name, &mut file);
    } else if asked.is_some()
        && let Some(kind) = namespace_kind(&link, path)
    {
        (file.filesystem, path) = (NSFS_MAGIC, kind);
        file.set_anonymous_state(file.inode);
    } else if matches!(path, b"/dev/ptmx" | b"/dev/pts/ptmx") {
        read_anonymous_state(tid, fd, b"ptmx", &mut file);
    } else if !path.starts_with(b"/") {
        let kinds = [(&b"pipe:"[..], PIPEFS_MAGIC), (b"socket:", SOCKFS_MAGIC)];
        (file.filesystem, path) = (
            kinds.into_iter().find(|(prefix, _)| path.starts_with(prefix) && asked.is_some())?.1,
            b"",
        );
    }
    if file.filesystem == SOCKFS_MAGIC {
        tail = borrow(pid, fd, file.inode)
            .map(|socket| describe_socket(&socket, &mut file))
            .unwrap_or_default();
    }
    let components = path.rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty());
    tail.extend(components.flat_map(|name| [name, b"\0"].concat()));
    Some([bytemuck::bytes_of(&file), &tail].concat())
}

/// Whether `path` leads to the very file that `link` in /proc does. A count of links would not
/// tell, since a deleted file may have other names.
///
/// It asks no file system. The kernel's cache holds every name that leads to an open file, so a
/// lookup that would have to wait counts as a failure, as does any before Linux 5.12.
fn is_named(tid: Tid, link: &str, path: &Path) -> bool {
    let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
    let only_cached = ResolveFlag::from_bits_retain(linux_raw_sys::general::RESOLVE_CACHED.into());
    let how = OpenHow::new()
        .flags(flags | OFlag::O_NOFOLLOW)
        .resolve(only_cached | ResolveFlag::RESOLVE_NO_SYMLINKS);
    let is_it = |found: OwnedFd| {
        let ours = identity(&format!("/proc/self/fd/{}", found.as_raw_fd()));
        ours.is_some() && ours == identity(link)
    };
    let in_their_mounts = || {
        let root = format!("/proc/{tid}/root");
        let inside = path.strip_prefix(std::fs::read_link(&root).ok()?).ok()?;
        openat2(open(&*root, flags, Mode::empty()).ok()?, inside, how).ok()
    };
    openat2(AT_FDCWD, path, how).is_ok_and(is_it) || in_their_mounts().is_some_and(is_it)
}

fn identity(path: &str) -> Option<status::FileKey> {
    status::of(path).ok().as_ref().map(status::key)
}

/// The `net` of a link that reads `net:[4026531840]`.
fn namespace_kind<'a>(link: &str, target: &'a [u8]) -> Option<&'a [u8]> {
    let kind = &target[..target.iter().position(|&byte| byte == b':')?];
    let is_namespace = !target.starts_with(b"/")
        && nix::sys::statfs::statfs(link).ok()?.filesystem_type() == nix::sys::statfs::NSFS_MAGIC;
    is_namespace.then_some(kind)
}

fn read_anonymous_state(tid: Tid, fd: i32, name: &[u8], file: &mut Descriptor) -> Option<()> {
    let (key, radix) = match name {
        b"[eventfd]" => ("eventfd-count:", 16),
        b"ptmx" => ("tty-index:", 10),
        b"[pidfd]" => ("Pid:", 10),
        b"[signalfd]" => ("sigmask:", 16),
        _ => return None,
    };
    let info = std::fs::read_to_string(format!("/proc/{tid}/fdinfo/{fd}")).ok()?;
    let number = |key, radix| {
        let digits = info.lines().find_map(|line| line.strip_prefix(key))?;
        u64::from_str_radix(digits.trim(), radix).ok()
    };
    if name == b"[eventfd]" {
        file.device = number("eventfd-id:", 10)? as u32;
        file.protocol = number("eventfd-semaphore:", 10)? as u16;
    }
    file.set_anonymous_state(number(key, radix)?);
    Some(())
}

/// None for anything but a socket.
pub fn borrow_socket(pid: Pid, tid: Tid, fd: i32) -> Option<OwnedFd> {
    let found = std::fs::metadata(format!("/proc/{tid}/fd/{fd}")).ok()?;
    if found.file_type().is_socket() { borrow(pid, fd, found.ino()) } else { None }
}

/// Whether a read or a write can wait there for another process.
pub fn can_block(tid: Tid, fd: i32) -> bool {
    let Ok(found) = std::fs::metadata(format!("/proc/{tid}/fd/{fd}")) else { return false };
    let flags = procfs::property(tid, &format!("fdinfo/{fd}"), "flags");
    let flags = flags.and_then(|digits| i32::from_str_radix(&digits, 8).ok());
    !found.is_file() && flags.is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
}

/// A copy of a socket's descriptor. Closing it changes nothing for its owner.
pub fn borrow(pid: Pid, fd: i32, inode: u64) -> Option<OwnedFd> {
    // Whoever takes a copy of a socket gives it its own class of traffic (net/core/scm.c).
    static OURS: LazyLock<Vec<String>> = LazyLock::new(|| traffic_groups(Pid(std::process::id())));
    if !OURS.is_empty() && *OURS != traffic_groups(pid) {
        return None;
    }
    let process = procfs::pidfd(pid).ok()?;
    // SAFETY: the call takes no pointer, and what it returns is a new descriptor.
    let copy = unsafe {
        let copy = libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0);
        (copy >= 0).then(|| OwnedFd::from_raw_fd(copy as i32))
    };
    copy.filter(|copy| nix::sys::stat::fstat(copy).is_ok_and(|found| found.st_ino == inode))
}

fn traffic_groups(pid: Pid) -> Vec<String> {
    let groups = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let is_of_traffic = |line: &&str| line.contains("net_cls") || line.contains("net_prio");
    groups.lines().filter(is_of_traffic).map(Into::into).collect()
}

/// Returns the name of a Unix socket.
fn describe_socket(socket: &OwnedFd, file: &mut Descriptor) -> Vec<u8> {
    let option = |name| {
        let (mut value, mut size) = (0_i32, 4);
        // SAFETY: the kernel writes no more than the size given.
        unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                name,
                (&raw mut value).cast(),
                &mut size,
            )
        };
        value as u16
    };
    [file.family, file.socket_type, file.protocol] =
        [libc::SO_DOMAIN, libc::SO_TYPE, libc::SO_PROTOCOL].map(option);
    let [(local, size), (remote, _)] = [libc::getsockname, libc::getpeername].map(|ask| {
        let (mut address, mut size) = ([0_u8; 128], 128);
        // SAFETY: as above.
        unsafe { ask(socket.as_raw_fd(), address.as_mut_ptr().cast(), &mut size) };
        (address, (size as usize).clamp(2, 128))
    });
    let place = match i32::from(file.family) {
        libc::AF_UNIX => {
            file.peer_inode = unix_peer(file.inode).unwrap_or(0);
            return local[2..size].into();
        }
        libc::AF_INET6 => 8..24,
        _ => 4..8,
    };
    [file.local_port, file.remote_port] =
        [local, remote].map(|address| u16::from_be_bytes([address[2], address[3]]));
    file.local_address[..place.len()].copy_from_slice(&local[place.clone()]);
    file.remote_address[..place.len()].copy_from_slice(&remote[place]);
    Vec::new()
}
