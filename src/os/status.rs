//! A file's status as the kernel remembers it.
//!
//! No file system is asked and none is mounted, since the thread that serves one may be stopped.

use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use linux_raw_sys::general::{
    AT_EMPTY_PATH, AT_NO_AUTOMOUNT, AT_STATX_DONT_SYNC, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS,
    STATX_BTIME, STATX_MNT_ID, statx,
};
use nix::NixPath;
use nix::errno::Errno;

/// The device and the inode.
pub type FileKey = (u32, u32, u64);

pub fn key(file: &statx) -> FileKey {
    (file.stx_dev_major, file.stx_dev_minor, file.stx_ino)
}

/// Follows a link, as those of /proc need.
pub fn of(path: impl AsRef<Path>) -> nix::Result<statx> {
    ask(libc::AT_FDCWD, path.as_ref(), 0)
}

/// Of a link itself. An empty path stands for the folder.
pub fn within(folder: impl AsFd, path: &Path) -> nix::Result<statx> {
    ask(folder.as_fd().as_raw_fd(), path, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)
}

fn ask(folder: i32, path: &Path, flags: u32) -> nix::Result<statx> {
    let flags = flags | AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT;
    let wanted = STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID;
    // SAFETY: the structure holds only numbers, and the kernel writes nothing but it.
    path.with_nix_path(|path| unsafe {
        let mut found: statx = std::mem::zeroed();
        let result =
            libc::syscall(libc::SYS_statx, folder, path.as_ptr(), flags, wanted, &raw mut found);
        Errno::result(result).map(|_| found)
    })?
}
