//! Calls on open descriptors: moving data, and waiting for it.

use super::control::{FCNTL, FCNTL_COMMAND};
use super::ioctl::{IOCTL, UNLISTED};
use crate::abi::Call;
use crate::abi::layouts::*;
use crate::abi::names::file as names;
use crate::abi::short::*;

pub const FD_SET: Type = Buffer(Updated, Count::Bits(0), Content::FdSet);
pub const POLL_FDS: Type = List(Updated, &POLLFD, Count::Argument(1));
pub const SELECT_MASK: Type = input(&MASK_AND_SIZE);
pub const WHENCE: Type = one_of(&names::WHENCE);
pub const ADVICE: Type = one_of(&names::FILE_ADVICE);
const READY_EVENTS: Type = List(Out, &EPOLL_EVENT, Count::Result(2));
const WAIT_MASK: Type = Either(Selector::Success, &mask_in(5), &ADDRESS);
const NEW_FD_FLAGS: Type = flags(&names::NEW_FD_FLAGS);
const SPLICE_FLAGS: Type = flags(&names::SPLICE);
const OFFSET: Type = Pointer(InOut, &U64);
const MEMFD_FLAGS: Type = parts(
    Width::Int,
    &[
        Part::IfSet(0x3ff_ffff, Style::Flags(&names::MEMFD)),
        Part::Shifted(0xfc00_0000, Style::Unsigned, "MFD_HUGE_SHIFT"),
    ],
);

pub const CALLS: &[Call] = calls! {
    read [DESC] (fd: FD, buf: data_out(2), count: ULONG);
    write [DESC] (fd: FD, buf: data_in(2), count: ULONG);
    pread64 [DESC] (fd: FD, buf: data_out(2), count: ULONG, offset: I64);
    pwrite64 [DESC] (fd: FD, buf: data_in(2), count: ULONG, offset: I64);
    readv [DESC] (fd: FD, iov: Vector(Out, 2), iovcnt: ULONG);
    writev [DESC] (fd: FD, iov: Vector(In, 2), iovcnt: ULONG);
    preadv [DESC] (fd: FD, iov: Vector(Out, 2), iovcnt: ULONG, offset: I64);
    pwritev [DESC] (fd: FD, iov: Vector(In, 2), iovcnt: ULONG, offset: I64);
    preadv2 [DESC] (fd: FD, iov: Vector(Out, 2), iovcnt: ULONG, offset: LONG, offset_high: Unused, flags: flags(&names::READ_WRITE));
    pwritev2 [DESC] (fd: FD, iov: Vector(In, 2), iovcnt: ULONG, offset: LONG, offset_high: Unused, flags: flags(&names::READ_WRITE));
    lseek [DESC] (fd: FD, offset: LONG, whence: WHENCE);
    close [DESC] (fd: FD);
    close_range [] (first: UINT, last: UINT, flags: flags(&names::CLOSE_RANGE));
    dup [DESC] (oldfd: FD) -> NEW_FD;
    dup2 [DESC] (oldfd: FD, newfd: FD) -> NEW_FD;
    dup3 [DESC] (oldfd: FD, newfd: FD, flags: NEW_FD_FLAGS) -> NEW_FD;
    pipe [DESC] (pipefd: output(&FD_PAIR));
    pipe2 [DESC] (pipefd: output(&FD_PAIR), flags: NEW_FD_FLAGS);
    fcntl [DESC] (fd: FD, cmd: FCNTL_COMMAND, arg: HEX_LONG) => FCNTL;
    ioctl [DESC] (fd: FD, request: special(Width::Int, Notation::IoctlRequest), arg: UNLISTED) => IOCTL;
    flock [DESC] (fd: FD, operation: flags(&names::FLOCK));

    sync [] ();
    syncfs [DESC] (fd: FD);
    fsync [DESC] (fd: FD);
    fdatasync [DESC] (fd: FD);
    sync_file_range [DESC] (fd: FD, offset: I64, nbytes: I64, flags: flags(&names::SYNC_RANGE));
    fallocate [DESC] (fd: FD, mode: flags(&names::FALLOCATE), offset: I64, len: I64);
    fadvise64 [DESC] (fd: FD, offset: I64, len: ULONG, advice: ADVICE);
    readahead [DESC] (fd: FD, offset: I64, count: ULONG);
    cachestat [DESC] (fd: FD, range: input(&CACHE_RANGE), cstat: output(&CACHE_STATUS), flags: HEX);

    sendfile [DESC NET] (out_fd: FD, in_fd: FD, offset: Pointer(InOut, &ULONG), count: ULONG);
    splice [DESC] (fd_in: FD, off_in: input(&I64), fd_out: FD, off_out: input(&I64), len: ULONG, flags: SPLICE_FLAGS);
    tee [DESC] (fd_in: FD, fd_out: FD, len: ULONG, flags: SPLICE_FLAGS);
    vmsplice [DESC] (fd: FD, iov: Vector(In, 2), nr_segs: ULONG, flags: SPLICE_FLAGS);
    copy_file_range [DESC] (fd_in: FD, off_in: input(&I64), fd_out: FD, off_out: input(&I64), len: ULONG, flags: UINT);
    sendfile64 [DESC NET] (out_fd: FD, in_fd: FD, offset: OFFSET, count: ULONG);

    poll [DESC] (fds: POLL_FDS, nfds: UINT, timeout: INT) -> Returns::Readiness;
    ppoll [DESC] (fds: POLL_FDS, nfds: UINT, timeout: Pointer(Updated, &TIMESPEC), sigmask: mask_in(4), sigsetsize: ULONG) -> Returns::Readiness;
    select [DESC] (nfds: INT, readfds: FD_SET, writefds: FD_SET, exceptfds: FD_SET, timeout: Pointer(Updated, &TIMEVAL)) -> Returns::Readiness;
    pselect6 [DESC] (nfds: INT, readfds: FD_SET, writefds: FD_SET, exceptfds: FD_SET, timeout: Pointer(Updated, &TIMESPEC), sigmask: SELECT_MASK) -> Returns::Readiness;
    epoll_create [DESC] (size: INT) -> NEW_FD;
    epoll_create1 [DESC] (flags: flags(&names::EPOLL_FLAGS)) -> NEW_FD;
    epoll_ctl [DESC] (epfd: FD, op: one_of(&names::EPOLL_OPERATION), fd: FD, event: input(&EPOLL_EVENT)) => super::control::EPOLL_CTL;
    epoll_wait [DESC] (epfd: FD, events: READY_EVENTS, maxevents: INT, timeout: INT);
    epoll_pwait [DESC] (epfd: FD, events: READY_EVENTS, maxevents: INT, timeout: INT, sigmask: WAIT_MASK, sigsetsize: ULONG);
    epoll_pwait2 [DESC] (epfd: FD, events: READY_EVENTS, maxevents: INT, timeout: Either(Selector::Success, &input(&TIMESPEC64), &ADDRESS), sigmask: WAIT_MASK, sigsetsize: ULONG);
    eventfd [DESC] (initval: UINT) -> NEW_FD;
    eventfd2 [DESC] (initval: UINT, flags: flags(&names::EVENTFD)) -> NEW_FD;
    memfd_create [DESC] (name: Text, flags: MEMFD_FLAGS) -> NEW_FD;
    memfd_secret [DESC] (flags: Type::Int(Width::Int, Style::BareFlags(&names::CLOSE_ON_EXEC))) -> NEW_FD;
};
