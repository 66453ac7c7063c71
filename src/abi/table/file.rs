//! Calls on paths, file metadata and mounts.

use linux_raw_sys::general::fsconfig_command::*;
use linux_raw_sys::general::{__O_TMPFILE, O_CREAT};

use crate::abi::layouts::*;
use crate::abi::names::file as names;
use crate::abi::short::*;
use crate::abi::{Call, Commands};

pub const CREATING: u64 = (O_CREAT | __O_TMPFILE) as u64;
pub const OPEN_FLAGS: Type = flags(&names::OPEN);
pub const AT_FLAGS: Type = flags(&names::AT);
const FILE_MODE: Type = Type::Int(Width::Short, Style::FileMode);
const DEVICE: Type = Type::Int(Width::Int, Style::Device);
/// The bit that the modes of character and block devices share.
const IS_DEVICE: u64 = 0o020_000;
const XATTR_FLAGS: Type = flags(&names::XATTR);

const fn path_out(size: usize) -> Type {
    Buffer(Out, Count::Result(size), Content::Path)
}

const fn names_out(size: usize) -> Type {
    Buffer(Out, Count::Result(size), Content::NameList)
}

static FSCONFIG: Commands = Commands {
    position: 1,
    mask: u32::MAX,
    shared: 2,
    list: commands! {
        FSCONFIG_SET_FLAG (key: Label, value: ADDRESS, aux: INT);
        FSCONFIG_SET_STRING (key: Label, value: Label, aux: INT);
        FSCONFIG_SET_BINARY (key: Label, value: Buffer(In, Count::Argument(4), Content::Binary), aux: INT);
        FSCONFIG_SET_PATH | FSCONFIG_SET_PATH_EMPTY (key: Label, value: Path, aux: DIRFD);
        FSCONFIG_SET_FD (key: Label, value: ADDRESS, aux: FD);
        FSCONFIG_CMD_CREATE | FSCONFIG_CMD_RECONFIGURE | FSCONFIG_CMD_CREATE_EXCL
            (key: ADDRESS, value: ADDRESS, aux: INT);
    },
};

pub const CALLS: &[Call] = calls! {
    open [FILE DESC] (path: Path, flags: OPEN_FLAGS, mode: When(1, CREATING, &MODE)) -> NEW_FD;
    openat [FILE DESC] (dirfd: DIRFD, path: Path, flags: OPEN_FLAGS, mode: When(2, CREATING, &MODE)) -> NEW_FD;
    openat2 [FILE DESC] (dirfd: DIRFD, path: Path, how: input(&OPEN_HOW), size: ULONG) -> NEW_FD;
    creat [FILE DESC] (path: Path, mode: MODE) -> NEW_FD;
    name_to_handle_at [FILE DESC] (dirfd: DIRFD, path: Path, handle: ADDRESS, mount_id: output(&INT), flags: AT_FLAGS);
    open_by_handle_at [DESC] (mount_fd: DIRFD, handle: ADDRESS, flags: OPEN_FLAGS) -> NEW_FD;

    stat [FILE STAT] (path: Path, statbuf: output(&STAT));
    lstat [FILE LSTAT] (path: Path, statbuf: output(&STAT));
    fstat [DESC FSTAT] (fd: FD, statbuf: output(&STAT));
    newfstatat [FILE DESC FSTAT] (dirfd: DIRFD, path: Path, statbuf: output(&STAT), flags: AT_FLAGS);
    statx [FILE DESC FSTAT] (dirfd: DIRFD, path: Path, flags: flags(&names::STATX_AT), mask: flags(&names::STATX_MASK), statxbuf: output(&STATX));
    statfs [FILE STATFS] (path: Path, buf: output(&STATFS));
    fstatfs [DESC FSTATFS] (fd: FD, buf: output(&STATFS));
    ustat [USTAT] (dev: DEVICE, ubuf: ADDRESS);
    access [FILE] (path: Path, mode: flags(&names::ACCESS));
    faccessat [FILE DESC] (dirfd: DIRFD, path: Path, mode: flags(&names::ACCESS));
    faccessat2 [FILE DESC] (dirfd: DIRFD, path: Path, mode: flags(&names::ACCESS), flags: flags(&names::ACCESS_AT));
    readlink [FILE] (path: Path, buf: data_out(2), size: ULONG);
    readlinkat [FILE DESC] (dirfd: DIRFD, path: Path, buf: data_out(3), size: ULONG);
    file_getattr [FILE DESC] (dirfd: DIRFD, path: Path, attr: ADDRESS, size: ULONG, flags: AT_FLAGS);
    file_setattr [FILE DESC] (dirfd: DIRFD, path: Path, attr: ADDRESS, size: ULONG, flags: AT_FLAGS);

    getcwd [FILE] (buf: path_out(1), size: ULONG);
    chdir [FILE] (path: Path);
    fchdir [DESC] (fd: FD);
    chroot [FILE] (path: Path);
    getdents [DESC] (fd: FD, dirp: Buffer(Out, Count::Result(2), Content::Directory), count: UINT);
    getdents64 [DESC] (fd: FD, dirp: Buffer(Out, Count::Result(2), Content::Directory64), count: UINT);
    mkdir [FILE] (path: Path, mode: MODE);
    mkdirat [FILE DESC] (dirfd: DIRFD, path: Path, mode: MODE);
    rmdir [FILE] (path: Path);
    mknod [FILE] (path: Path, mode: FILE_MODE, dev: When(1, IS_DEVICE, &DEVICE));
    mknodat [FILE DESC] (dirfd: DIRFD, path: Path, mode: FILE_MODE, dev: When(2, IS_DEVICE, &DEVICE));
    link [FILE] (oldpath: Path, newpath: Path);
    linkat [FILE DESC] (olddirfd: DIRFD, oldpath: Path, newdirfd: DIRFD, newpath: Path, flags: AT_FLAGS);
    symlink [FILE] (target: Path, linkpath: Path);
    symlinkat [FILE DESC] (target: Path, newdirfd: DIRFD, linkpath: Path);
    unlink [FILE] (path: Path);
    unlinkat [FILE DESC] (dirfd: DIRFD, path: Path, flags: AT_FLAGS);
    rename [FILE] (oldpath: Path, newpath: Path);
    renameat [FILE DESC] (olddirfd: DIRFD, oldpath: Path, newdirfd: DIRFD, newpath: Path);
    renameat2 [FILE DESC] (olddirfd: DIRFD, oldpath: Path, newdirfd: DIRFD, newpath: Path, flags: flags(&names::RENAME));

    chmod [FILE] (path: Path, mode: MODE);
    fchmod [DESC] (fd: FD, mode: MODE);
    fchmodat [FILE DESC] (dirfd: DIRFD, path: Path, mode: MODE);
    fchmodat2 [FILE DESC] (dirfd: DIRFD, path: Path, mode: MODE, flags: AT_FLAGS);
    chown [FILE] (path: Path, owner: ID, group: ID);
    lchown [FILE] (path: Path, owner: ID, group: ID);
    fchown [DESC] (fd: FD, owner: ID, group: ID);
    fchownat [FILE DESC] (dirfd: DIRFD, path: Path, owner: ID, group: ID, flags: AT_FLAGS);
    umask [] (mask: MODE) -> Returns::As(Style::Mode);
    truncate [FILE] (path: Path, length: ULONG);
    ftruncate [DESC] (fd: FD, length: ULONG);
    utime [FILE] (path: Path, times: input(&UTIMBUF));
    utimes [FILE] (path: Path, times: input(&FILE_TIMEVALS));
    futimesat [FILE DESC] (dirfd: DIRFD, path: Path, times: input(&FILE_TIMEVALS));
    utimensat [FILE DESC] (dirfd: DIRFD, path: Path, times: input(&FILE_TIMES), flags: AT_FLAGS);

    setxattr [FILE] (path: Path, name: Text, value: data_in(3), size: ULONG, flags: XATTR_FLAGS);
    lsetxattr [FILE] (path: Path, name: Text, value: data_in(3), size: ULONG, flags: XATTR_FLAGS);
    fsetxattr [DESC] (fd: FD, name: Text, value: data_in(3), size: ULONG, flags: XATTR_FLAGS);
    getxattr [FILE] (path: Path, name: Text, value: data_out(3), size: ULONG);
    lgetxattr [FILE] (path: Path, name: Text, value: data_out(3), size: ULONG);
    fgetxattr [DESC] (fd: FD, name: Text, value: data_out(3), size: ULONG);
    listxattr [FILE] (path: Path, list: names_out(2), size: ULONG);
    llistxattr [FILE] (path: Path, list: names_out(2), size: ULONG);
    flistxattr [DESC] (fd: FD, list: names_out(2), size: ULONG);
    removexattr [FILE] (path: Path, name: Text);
    lremovexattr [FILE] (path: Path, name: Text);
    fremovexattr [DESC] (fd: FD, name: Text);
    setxattrat [FILE DESC] (dirfd: DIRFD, path: Path, flags: AT_FLAGS, name: Text, args: ADDRESS, size: ULONG);
    getxattrat [FILE DESC] (dirfd: DIRFD, path: Path, flags: AT_FLAGS, name: Text, args: ADDRESS, size: ULONG);
    listxattrat [FILE DESC] (dirfd: DIRFD, path: Path, flags: AT_FLAGS, list: names_out(4), size: ULONG);
    removexattrat [FILE DESC] (dirfd: DIRFD, path: Path, flags: AT_FLAGS, name: Text);

    inotify_init [DESC] () -> NEW_FD;
    inotify_init1 [DESC] (flags: flags(&names::INOTIFY_FLAGS)) -> NEW_FD;
    inotify_add_watch [FILE DESC] (fd: FD, path: Path, mask: flags(&names::INOTIFY_MASK));
    inotify_rm_watch [DESC] (fd: FD, wd: INT);
    fanotify_init [DESC] (flags: flags(&names::FANOTIFY_FLAGS), event_f_flags: OPEN_FLAGS) -> NEW_FD;
    fanotify_mark [FILE DESC] (fd: FD, flags: flags(&names::FANOTIFY_MARK), mask: flags_of(Width::Quad, &names::FANOTIFY_MASK), dirfd: DIRFD, path: Path);

    mount [FILE] (source: Path, target: Path, filesystemtype: Text, flags: flags_of(Width::Long, &names::MOUNT), data: Text);
    umount2 [FILE] (target: Path, flags: flags(&names::UNMOUNT));
    pivot_root [FILE] (new_root: Path, put_old: Path);
    open_tree [FILE DESC] (dirfd: DIRFD, path: Path, flags: flags(&names::OPEN_TREE)) -> NEW_FD;
    open_tree_attr [FILE DESC] (dirfd: DIRFD, path: Path, flags: flags(&names::OPEN_TREE), attr: input(&MOUNT_ATTR), size: ULONG) -> NEW_FD;
    move_mount [FILE DESC] (from_dirfd: DIRFD, from_path: Path, to_dirfd: DIRFD, to_path: Path, flags: flags(&names::MOVE_MOUNT));
    mount_setattr [FILE DESC] (dirfd: DIRFD, path: Path, flags: AT_FLAGS, attr: input(&MOUNT_ATTR), size: ULONG);
    fsopen [DESC] (fsname: Text, flags: flags(&names::FSOPEN)) -> NEW_FD;
    fsconfig [FILE DESC] (fd: FD, cmd: COMMAND, key: ADDRESS, value: ADDRESS, aux: INT) => FSCONFIG;
    fsmount [DESC] (fd: FD, flags: flags(&names::FSMOUNT), attr_flags: flags(&names::MOUNT_ATTRIBUTES)) -> NEW_FD;
    fspick [FILE DESC] (dirfd: DIRFD, path: Path, flags: flags(&names::FSPICK)) -> NEW_FD;
    statmount [] (req: ADDRESS, buf: ADDRESS, size: ULONG, flags: HEX);
    listmount [] (req: ADDRESS, mnt_ids: List(Out, &HEX64, Count::Result(2)), nr_mnt_ids: ULONG, flags: HEX);
    swapon [FILE] (path: Path, flags: HEX);
    swapoff [FILE] (path: Path);
    acct [FILE] (path: Path);
    uselib [FILE] (library: Path);
    quotactl [FILE] (cmd: HEX, special: Path, id: ID, addr: ADDRESS);
    quotactl_fd [DESC] (fd: FD, cmd: HEX, id: ID, addr: ADDRESS);
    sysfs [] (option: INT, arg1: HEX_LONG, arg2: HEX_LONG);
};
