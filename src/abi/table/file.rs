//! Calls on paths and file metadata.

use linux_raw_sys::general::{__O_TMPFILE, O_CREAT};

use crate::abi::Call;
use crate::abi::layouts::*;
use crate::abi::names::file as names;
use crate::abi::short::*;

pub const CREATING: u64 = (O_CREAT | __O_TMPFILE) as u64;
pub const OPEN_FLAGS: Type = flags(&names::OPEN);
pub const AT_FLAGS: Type = flags(&names::AT);
const FILE_MODE: Type = Type::Int(Width::Short, Style::FileMode);
const DEVICE: Type = Type::Int(Width::Int, Style::Device);
const OF_DEVICES: &[(u64, Type)] = &[(0o020_000, DEVICE), (0o060_000, DEVICE)];
const ATTR_SIZE: Count = Count::AtMost(3, 4096);
const PATH_FLAGS: Type = flags(&names::PATH_AT);
const VALUE: Type = Buffer(In, Count::AtMost(3, 65536), Content::String);
const VALUE_OUT: Type =
    Either(Selector::Argument(3, WHOLE), &Buffer(Out, Count::Result(3), Content::String), &ADDRESS);
const FANOTIFY_FLAGS: Type = parts(
    Width::Int,
    &[
        Part::Always(0xc, Style::Enum(&names::FANOTIFY_CLASS)),
        Part::IfSet(!0xc, Style::Flags(&names::FANOTIFY_FLAGS)),
    ],
);
const MARKED_FD: Type = Type::Int(Width::Int, Style::DirFdOr(&names::NO_DESCRIPTOR));
const XATTR_FLAGS: Type = flags(&names::XATTR);

const fn path_out(size: usize) -> Type {
    Buffer(Out, Count::Result(size), Content::Path)
}

const fn names_out(size: usize) -> Type {
    Buffer(Out, Count::Result(size), Content::NameList)
}

pub const CALLS: &[Call] = calls! {
    open [FILE DESC] (path: Path, flags: OPEN_FLAGS, mode: When(1, CREATING, &MODE)) -> NEW_FD;
    openat [FILE DESC] (dirfd: DIRFD, path: Path, flags: OPEN_FLAGS, mode: When(2, CREATING, &MODE)) -> NEW_FD;
    openat2 [FILE DESC] (dirfd: DIRFD, path: Path, how: sized_in(&OPEN_HOW, 3), size: ULONG) -> NEW_FD;
    creat [FILE DESC] (path: Path, mode: MODE) -> NEW_FD;
    name_to_handle_at [FILE DESC] (dirfd: DIRFD, path: Path, handle: NEW_HANDLE, mount_id: output(&INT), flags: flags(&names::HANDLE_AT));
    open_by_handle_at [DESC] (mount_fd: FD, handle: input(&FILE_HANDLE), flags: OPEN_FLAGS) -> NEW_FD;

    stat [FILE STAT] (path: Path, statbuf: output(&STAT));
    lstat [FILE LSTAT] (path: Path, statbuf: output(&STAT));
    fstat [DESC FSTAT] (fd: FD, statbuf: output(&STAT));
    newfstatat [FILE DESC FSTAT] (dirfd: DIRFD, path: Path, statbuf: output(&STAT), flags: AT_FLAGS);
    statx [FILE DESC FSTAT] (dirfd: DIRFD, path: Path, flags: flags(&names::STATX_AT), mask: flags(&names::STATX_MASK), statxbuf: STATX_OUT);
    statfs [FILE STATFS] (path: Path, buf: output(&STATFS));
    fstatfs [DESC FSTATFS] (fd: FD, buf: output(&STATFS));
    ustat [USTAT] (dev: DEVICE, ubuf: output(&USTAT));
    access [FILE] (path: Path, mode: flags(&names::ACCESS));
    faccessat [FILE DESC] (dirfd: DIRFD, path: Path, mode: flags(&names::ACCESS));
    faccessat2 [FILE DESC] (dirfd: DIRFD, path: Path, mode: flags(&names::ACCESS), flags: flags(&names::ACCESS_AT));
    readlink [FILE] (path: Path, buf: data_out(2), size: ULONG);
    readlinkat [FILE DESC] (dirfd: DIRFD, path: Path, buf: data_out(3), size: ULONG);
    file_getattr [FILE DESC] (dirfd: DIRFD, path: Path, attr: Extensible(Out, &FILE_ATTR, ATTR_SIZE), size: ULONG, flags: PATH_FLAGS);
    file_setattr [FILE DESC] (dirfd: DIRFD, path: Path, attr: Extensible(In, &NEW_FILE_ATTR, ATTR_SIZE), size: ULONG, flags: PATH_FLAGS);

    getcwd [FILE] (buf: path_out(1), size: ULONG);
    chdir [FILE] (path: Path);
    fchdir [DESC] (fd: FD);
    chroot [FILE] (path: Path);
    getdents [DESC] (fd: FD, dirp: Buffer(Out, Count::Result(2), Content::Directory), count: UINT);
    getdents64 [DESC] (fd: FD, dirp: Buffer(Out, Count::Result(2), Content::Directory64), count: UINT);
    mkdir [FILE] (path: Path, mode: MODE);
    mkdirat [FILE DESC] (dirfd: DIRFD, path: Path, mode: MODE);
    rmdir [FILE] (path: Path);
    mknod [FILE] (path: Path, mode: FILE_MODE, dev: Choice(Selector::Argument(1, 0o170_000), OF_DEVICES, &Unused));
    mknodat [FILE DESC] (dirfd: DIRFD, path: Path, mode: FILE_MODE, dev: Choice(Selector::Argument(2, 0o170_000), OF_DEVICES, &Unused));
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
    fchmodat2 [FILE DESC] (dirfd: DIRFD, path: Path, mode: MODE, flags: PATH_FLAGS);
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

    setxattr [FILE] (path: Path, name: Text, value: VALUE, size: ULONG, flags: XATTR_FLAGS);
    lsetxattr [FILE] (path: Path, name: Text, value: VALUE, size: ULONG, flags: XATTR_FLAGS);
    fsetxattr [DESC] (fd: FD, name: Text, value: VALUE, size: ULONG, flags: XATTR_FLAGS);
    getxattr [FILE] (path: Path, name: Text, value: VALUE_OUT, size: ULONG);
    lgetxattr [FILE] (path: Path, name: Text, value: VALUE_OUT, size: ULONG);
    fgetxattr [DESC] (fd: FD, name: Text, value: VALUE_OUT, size: ULONG);
    listxattr [FILE] (path: Path, list: names_out(2), size: ULONG);
    llistxattr [FILE] (path: Path, list: names_out(2), size: ULONG);
    flistxattr [DESC] (fd: FD, list: names_out(2), size: ULONG);
    removexattr [FILE] (path: Path, name: Text);
    lremovexattr [FILE] (path: Path, name: Text);
    fremovexattr [DESC] (fd: FD, name: Text);
    setxattrat [FILE DESC] (dirfd: DIRFD, path: Path, flags: PATH_FLAGS, name: Text, args: sized_in(&XATTR_GIVEN, 5), size: ULONG);
    getxattrat [FILE DESC] (dirfd: DIRFD, path: Path, flags: PATH_FLAGS, name: Text, args: sized_in(&XATTR_WANTED, 5), size: ULONG);
    listxattrat [FILE DESC] (dirfd: DIRFD, path: Path, flags: PATH_FLAGS, list: names_out(4), size: ULONG);
    removexattrat [FILE DESC] (dirfd: DIRFD, path: Path, flags: PATH_FLAGS, name: Text);

    inotify_init [DESC] () -> NEW_FD;
    inotify_init1 [DESC] (flags: flags(&names::INOTIFY_FLAGS)) -> NEW_FD;
    inotify_add_watch [FILE DESC] (fd: FD, path: Path, mask: flags(&names::INOTIFY_MASK));
    inotify_rm_watch [DESC] (fd: FD, wd: INT);
    fanotify_init [DESC] (flags: FANOTIFY_FLAGS, event_f_flags: OPEN_FLAGS) -> NEW_FD;
    fanotify_mark [FILE DESC] (fd: FD, flags: flags(&names::FANOTIFY_MARK), mask: flags_of(Width::Quad, &names::FANOTIFY_MASK), dirfd: MARKED_FD, path: Path);

    acct [FILE] (path: Path);
    uselib [FILE] (library: Path);
};
