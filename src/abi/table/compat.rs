//! The i386 calls that x86-64 lacks, and those whose arguments differ there.

use super::control::{FCNTL, FCNTL_COMMAND, FUTEX_TIME64};
use super::file::AT_FLAGS;
use super::io::{ADVICE, FD_SET, POLL_FDS, SELECT_MASK, WHENCE};
use super::ipc::{MULTIPLEXED, OPERATIONS};
use super::memory::{MAP_FLAGS, PROTECTION};
use super::process::{
    CHILD_TID, CLONE_FLAGS, FUTEX_OPERATION, PARENT_TID, RESOURCE, TLS, WAIT_OPTIONS, WAIT_STATUS,
};
use super::signal::{CLOCK_STATE, MASK_CHANGE, TAKEN_SIGNAL, TIMER_FLAGS, TIMERFD_FLAGS};
use crate::abi::Call;
use crate::abi::layouts::*;
use crate::abi::names::{file, net};
use crate::abi::short::*;

const ID16: Type = Type::Int(Width::Short, Style::Id);
const OLD_SIGSET: Type = Custom(Shape::SigSet, 4, 4);
const OLD_SIGACTION: Type = Custom(Shape::OldSigAction, 16, 16);
const IPC_CALL: Type = parts(
    Width::Int,
    &[Part::Shifted(0xffff_0000, Style::Unsigned, "16"), Part::Always(0xffff, Style::Unsigned)],
);
const MASK: Style = Style::Special(Notation::SignalMask);
const HANDLER: Style = Style::Special(Notation::SignalHandler);

structs! {
    MAPPING { addr: ADDRESS, length: ULONG, prot: PROTECTION, flags: MAP_FLAGS, fd: FD, offset: HEX_LONG }
}

pub const DIFFERENT: &[Call] = calls! {
    clone [PROCESS] (flags: CLONE_FLAGS, child_stack: Labelled(&ADDRESS), parent_tid: PARENT_TID, tls: TLS, child_tidptr: CHILD_TID);
    mmap [DESC MEMORY] (args: Spread(&input(&MAPPING))) -> NEW_ADDRESS;
    select [DESC] (args: input(&Array(&HEX, 5)));
    preadv2 [DESC] (fd: FD, iov: Vector(Out, 2), iovcnt: ULONG, offset: I64, flags: flags(&file::READ_WRITE));
    pwritev2 [DESC] (fd: FD, iov: Vector(In, 2), iovcnt: ULONG, offset: I64, flags: flags(&file::READ_WRITE));
    chown [FILE] (path: Path, owner: ID16, group: ID16);
    lchown [FILE] (path: Path, owner: ID16, group: ID16);
    fchown [DESC] (fd: FD, owner: ID16, group: ID16);
    setuid [CREDS] (uid: ID16);
    setgid [CREDS] (gid: ID16);
    setfsuid [CREDS] (fsuid: ID16);
    setfsgid [CREDS] (fsgid: ID16);
    setreuid [CREDS] (ruid: ID16, euid: ID16);
    setregid [CREDS] (rgid: ID16, egid: ID16);
    setresuid [CREDS] (ruid: ID16, euid: ID16, suid: ID16);
    setresgid [CREDS] (rgid: ID16, egid: ID16, sgid: ID16);
    getresuid [CREDS] (ruid: output(&ID16), euid: output(&ID16), suid: output(&ID16));
    getresgid [CREDS] (rgid: output(&ID16), egid: output(&ID16), sgid: output(&ID16));
    getgroups [CREDS] (size: INT, list: List(Out, &ID16, Count::Result(0)));
    setgroups [CREDS] (size: INT, list: List(In, &ID16, Count::Argument(0)));
};

pub const ONLY: &[Call] = calls! {
    _llseek [DESC] (fd: FD, offset: special(Width::Quad, Notation::HighWordFirst), result: output(&U64), whence: WHENCE);
    _newselect [DESC] (nfds: INT, readfds: FD_SET, writefds: FD_SET, exceptfds: FD_SET, timeout: Pointer(Updated, &TIMEVAL)) -> Returns::Readiness;
    mmap2 [DESC MEMORY] (addr: ADDRESS, length: ULONG, prot: PROTECTION, flags: MAP_FLAGS, fd: FD, offset: special(Width::Long, Notation::PageOffset)) -> NEW_ADDRESS;
    fcntl64 [DESC] (fd: FD, cmd: FCNTL_COMMAND, arg: HEX_LONG) => FCNTL;
    truncate64 [FILE] (path: Path, length: U64);
    ftruncate64 [DESC] (fd: FD, length: U64);
    fadvise64_64 [DESC] (fd: FD, offset: I64, len: I64, advice: ADVICE);
    stat64 [FILE STAT] (path: Path, statbuf: output(&STAT64));
    lstat64 [FILE LSTAT] (path: Path, statbuf: output(&STAT64));
    fstat64 [DESC FSTAT] (fd: FD, statbuf: output(&STAT64));
    fstatat64 [FILE DESC FSTAT] (dirfd: DIRFD, path: Path, statbuf: output(&STAT64), flags: AT_FLAGS);
    statfs64 [FILE STATFS] (path: Path, size: ULONG, buf: output(&STATFS64));
    fstatfs64 [DESC FSTATFS] (fd: FD, size: ULONG, buf: output(&STATFS64));
    oldstat [FILE STAT] (path: Path, statbuf: output(&Custom(Shape::OldStat, 32, 32)));
    oldlstat [FILE LSTAT] (path: Path, statbuf: output(&Custom(Shape::OldStat, 32, 32)));
    oldfstat [DESC FSTAT] (fd: FD, statbuf: output(&Custom(Shape::OldStat, 32, 32)));
    readdir [DESC] (fd: FD, dirp: Pointer(OutIfPositive, &OLD_DIRENT), count: Choice(Selector::Argument(2, LOW), &[(1, Unused)], &UINT));
    umount [FILE] (target: Path);
    waitpid [PROCESS] (pid: INT, wstatus: WAIT_STATUS, options: WAIT_OPTIONS);
    ugetrlimit [] (resource: RESOURCE, rlim: output(&RLIMIT));
    nice [] (inc: INT);
    stime [CLOCK] (t: input(&special(Width::Long, Notation::Seconds)));
    olduname [] (buf: output(&OLD_UTSNAME));
    oldolduname [] (buf: output(&OLDEST_UTSNAME));
    socketcall [DESC NET] (call: one_of(&net::SOCKET_CALL), args: ADDRESS);
    ipc [IPC] (call: IPC_CALL, first: HEX_LONG, second: HEX_LONG, third: HEX_LONG, ptr: HEX_LONG, fifth: HEX_LONG) => MULTIPLEXED;

    signal [SIGNAL] (signum: SIGNO, handler: Type::Int(Width::Long, HANDLER)) -> Returns::Hexadecimal("", HANDLER);
    sigaction [SIGNAL] (signum: SIGNO, act: input(&OLD_SIGACTION), oldact: output(&OLD_SIGACTION));
    sigprocmask [SIGNAL] (how: MASK_CHANGE, set: input(&OLD_SIGSET), oldset: output(&OLD_SIGSET));
    sigpending [SIGNAL] (set: output(&OLD_SIGSET));
    sigsuspend [SIGNAL] (first: Unused, second: Unused, mask: Type::Int(Width::Int, MASK));
    sigreturn [SIGNAL] ();
    sgetmask [SIGNAL] () -> Returns::Hexadecimal("mask", MASK);
    ssetmask [SIGNAL] (mask: Type::Int(Width::Int, MASK)) -> Returns::Hexadecimal("old mask", MASK);

    getuid32 [CREDS PURE] ();
    geteuid32 [CREDS PURE] ();
    getgid32 [CREDS PURE] ();
    getegid32 [CREDS PURE] ();
    setuid32 [CREDS] (uid: ID);
    setgid32 [CREDS] (gid: ID);
    setfsuid32 [CREDS] (fsuid: ID);
    setfsgid32 [CREDS] (fsgid: ID);
    setreuid32 [CREDS] (ruid: ID, euid: ID);
    setregid32 [CREDS] (rgid: ID, egid: ID);
    setresuid32 [CREDS] (ruid: ID, euid: ID, suid: ID);
    setresgid32 [CREDS] (rgid: ID, egid: ID, sgid: ID);
    getresuid32 [CREDS] (ruid: output(&ID), euid: output(&ID), suid: output(&ID));
    getresgid32 [CREDS] (rgid: output(&ID), egid: output(&ID), sgid: output(&ID));
    getgroups32 [CREDS] (size: INT, list: List(Out, &ID, Count::Result(0)));
    setgroups32 [CREDS] (size: INT, list: List(In, &ID, Count::Argument(0)));
    chown32 [FILE] (path: Path, owner: ID, group: ID);
    lchown32 [FILE] (path: Path, owner: ID, group: ID);
    fchown32 [DESC] (fd: FD, owner: ID, group: ID);

    clock_gettime64 [CLOCK] (clockid: CLOCK_ID, tp: output(&TIMESPEC64));
    clock_settime64 [CLOCK] (clockid: CLOCK_ID, tp: input(&TIMESPEC64));
    clock_adjtime64 [CLOCK] (clockid: CLOCK_ID, buf: output(&TIMEX64)) -> CLOCK_STATE;
    clock_getres_time64 [CLOCK] (clockid: CLOCK_ID, res: output(&TIMESPEC64));
    clock_nanosleep_time64 [] (clockid: CLOCK_ID, flags: TIMER_FLAGS, req: input(&TIMESPEC64), rem: Pointer(OutIfInterrupted, &TIMESPEC64));
    timer_gettime64 [] (timerid: INT, curr_value: output(&ITIMERSPEC64));
    timer_settime64 [] (timerid: INT, flags: TIMER_FLAGS, new_value: input(&ITIMERSPEC64), old_value: output(&ITIMERSPEC64));
    timerfd_gettime64 [DESC] (fd: FD, curr_value: output(&ITIMERSPEC64));
    timerfd_settime64 [DESC] (fd: FD, flags: TIMERFD_FLAGS, new_value: input(&ITIMERSPEC64), old_value: output(&ITIMERSPEC64));
    utimensat_time64 [FILE DESC] (dirfd: DIRFD, path: Path, times: input(&Array(&Custom(Shape::FileTimespec64, 16, 16), 2)), flags: AT_FLAGS);
    pselect6_time64 [DESC] (nfds: INT, readfds: FD_SET, writefds: FD_SET, exceptfds: FD_SET, timeout: Pointer(Updated, &TIMESPEC64), sigmask: SELECT_MASK) -> Returns::Readiness;
    ppoll_time64 [DESC] (fds: POLL_FDS, nfds: UINT, timeout: Pointer(Updated, &TIMESPEC64), sigmask: mask_in(4), sigsetsize: ULONG) -> Returns::Readiness;
    recvmmsg_time64 [NET] (sockfd: FD, msgvec: Messages(Out, 2), vlen: UINT, flags: super::net::FLAGS, timeout: input(&TIMESPEC64));
    mq_timedsend_time64 [DESC] (mqdes: FD, msg: data_in(2), length: ULONG, priority: UINT, timeout: input(&TIMESPEC64));
    mq_timedreceive_time64 [DESC] (mqdes: FD, msg: data_out(2), length: ULONG, priority: output(&UINT), timeout: input(&TIMESPEC64));
    semtimedop_time64 [IPC] (semid: INT, sops: OPERATIONS, nsops: UINT, timeout: input(&TIMESPEC64));
    rt_sigtimedwait_time64 [SIGNAL] (set: mask_in(3), info: output(&SIGINFO), timeout: input(&TIMESPEC64), sigsetsize: ULONG) -> TAKEN_SIGNAL;
    futex_time64 [] (uaddr: ADDRESS, op: FUTEX_OPERATION, val: UINT, timeout: ADDRESS, uaddr2: ADDRESS, val3: HEX) => FUTEX_TIME64;
    sched_rr_get_interval_time64 [] (pid: INT, tp: output(&TIMESPEC64));

    vm86 [] (function: ULONG, v86: ADDRESS);
    vm86old [] (info: ADDRESS);
    bdflush [] (func: INT, data: HEX_LONG);
    r#break [MEMORY] ();
    stty [] ();
    gtty [] ();
    ftime [] ();
    prof [] ();
    lock [] ();
    mpx [] ();
    ulimit [] ();
    profil [] ();
    idle [] ();
};
