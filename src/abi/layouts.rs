//! The structures that system calls pass, where a list of fields says all there is to say.

mod files;
mod ipc;
mod mounts;
mod processes;
mod rings;

pub use files::*;
pub use ipc::*;
pub use mounts::*;
pub use processes::*;
pub use rings::*;

use super::names::{file, process, signal, system};
use super::short::*;
use crate::arch;

pub const STAT: Type = Custom(Shape::Stat, arch::STAT_LAYOUT.0, 64);
pub const STAT64: Type = Custom(Shape::Stat64, 144, 96);
pub const STATFS: Type = Custom(Shape::Statfs, 120, 64);
pub const STATFS64: Type = Custom(Shape::Statfs64, 120, 84);
pub const SIGSET: Type = Custom(Shape::SigSet, 8, 8);
pub const SIGACTION: Type = Custom(Shape::SigAction, 32, 20);
pub const SIGINFO: Type = Custom(Shape::SigInfo, 128, 128);
pub const SIGEVENT: Type = Custom(Shape::SigEvent, 32, 20);
pub const POLLFD: Type = Custom(Shape::PollFd, 8, 8);
pub const EPOLL_EVENT: Type = Custom(Shape::EpollEvent, arch::EPOLL_EVENT_SIZE, 12);
pub const FILE_TIMES: Type = Array(&Custom(Shape::FileTimespec, 16, 8), 2);
pub const FILE_TIMEVALS: Type = Array(&Custom(Shape::FileTimeval, 16, 8), 2);
pub const SECCOMP_FILTER: Type = Capped(&Custom(Shape::SeccompFilter, 8, 8), 4096);
/// That of a PTP clock.
pub const CLOCK_TIME: Type = Struct(fields!(sec: I64, nsec: UINT, reserved: IfSet(&HEX)));
pub const FD_PAIR: Type = Array(&FD, 2);
pub const IPV4: Type = Custom(Shape::Ipv4, 4, 4);
pub const IPV6: Type = Custom(Shape::Ipv6, 16, 16);
pub const INTERFACE: Type = special(Width::Int, Notation::Interface);

const TICKS: Type = special(Width::Long, Notation::Ticks);
const USAGE: Type = Unabridged(&ULONG);
const NAME: Type = Chars(65);
const BPF_REGISTER: Style = Style::Enum(&super::constants::bpf::REGISTER);
const LIMIT: Type = special(Width::Long, Notation::Limit);
const LIMIT64: Type = special(Width::Quad, Notation::Limit);
const SECONDS: Type = special(Width::Long, Notation::Seconds);
const LOCK_TYPE: Type = enum_of(Width::Short, &file::LOCK_TYPE);
const LOCK_WHENCE: Type = enum_of(Width::Short, &file::WHENCE);

/// A program is shown only with `abbrev=none`.
pub const fn instructions(list: &'static Type) -> Type {
    Either(Selector::Unabridged, list, &ADDRESS)
}

/// A signal set, if the argument at this position gives the kernel's size for one.
pub const fn mask_in(size: usize) -> Type {
    const CASES: &[(u64, Type)] = &[(8, input(&SIGSET))];
    Choice(Selector::Argument(size, WHOLE), CASES, &ADDRESS)
}

structs! {
    TIMESPEC { tv_sec: LONG, tv_nsec: ULONG }
    TIMESPEC64 { tv_sec: I64, tv_nsec: ULONG, hidden: PerAbi(&Unused, &UINT) }
    ITIMERSPEC64 { it_interval: TIMESPEC64, it_value: TIMESPEC64 }
    TIMEVAL64 { tv_sec: I64, tv_usec: U64 }
    TMS { tms_utime: TICKS, tms_stime: TICKS, tms_cutime: TICKS, tms_cstime: TICKS }
    TIMEVAL { tv_sec: LONG, tv_usec: ULONG }
    TIMEZONE { tz_minuteswest: INT, tz_dsttime: INT }
    ITIMERSPEC { it_interval: TIMESPEC, it_value: TIMESPEC }
    ITIMERVAL { it_interval: TIMEVAL, it_value: TIMEVAL }
    UTIMBUF { actime: SECONDS, modtime: SECONDS }
    TIMEX {
        modes: flags(&system::ADJUSTMENT), offset: LONG, freq: LONG, maxerror: LONG, esterror: LONG,
        status: flags(&system::CLOCK_STATUS), constant: LONG, precision: LONG, tolerance: LONG,
        time: TIMEVAL, tick: LONG, ppsfreq: LONG, jitter: LONG, shift: INT, stabil: LONG,
        jitcnt: LONG, calcnt: LONG, errcnt: LONG, stbcnt: LONG, tai: INT,
    }
    RLIMIT { rlim_cur: LIMIT, rlim_max: LIMIT }
    RLIMIT64 { rlim_cur: LIMIT64, rlim_max: LIMIT64 }
    TIMEX64 {
        modes: flags(&system::ADJUSTMENT), hidden: UINT, offset: I64, freq: I64, maxerror: I64,
        esterror: I64, status: flags(&system::CLOCK_STATUS), hidden: UINT, constant: I64,
        precision: I64, tolerance: I64, time: TIMEVAL64, tick: I64, ppsfreq: I64, jitter: I64,
        shift: INT, hidden: UINT, stabil: I64, jitcnt: I64, calcnt: I64, errcnt: I64, stbcnt: I64,
        tai: INT,
    }
    RUSAGE {
        ru_utime: TIMEVAL, ru_stime: TIMEVAL, ru_maxrss: USAGE, ru_ixrss: USAGE, ru_idrss: USAGE,
        ru_isrss: USAGE, ru_minflt: USAGE, ru_majflt: USAGE, ru_nswap: USAGE, ru_inblock: USAGE,
        ru_oublock: USAGE, ru_msgsnd: USAGE, ru_msgrcv: USAGE, ru_nsignals: USAGE, ru_nvcsw: USAGE,
        ru_nivcsw: USAGE,
    }
    UTSNAME {
        sysname: NAME, nodename: NAME, release: Unabridged(&NAME), version: Unabridged(&NAME),
        machine: Unabridged(&NAME), domainname: Unabridged(&NAME),
    }
    OLD_UTSNAME {
        sysname: NAME, nodename: NAME, release: Unabridged(&NAME), version: Unabridged(&NAME),
        machine: Unabridged(&NAME),
    }
    OLDEST_UTSNAME {
        sysname: Chars(9), nodename: Chars(9), release: Unabridged(&Chars(9)),
        version: Unabridged(&Chars(9)), machine: Unabridged(&Chars(9)),
    }
    MASK_AND_SIZE { sigmask: Switch("sigsetsize", &[(8, input(&SIGSET))], &ADDRESS), sigsetsize: ULONG }
    SECCOMP_PROGRAM { len: U16, filter: instructions(&List(In, &SECCOMP_FILTER, Count::Field("len"))) }
    FUTEX_WAITER { val: HEX64, uaddr: ADDRESS64, flags: flags(&process::FUTEX2), __reserved: IfSet(&HEX) }
    BPF_INSTRUCTION {
        code: special(Width::Byte, Notation::BpfCode),
        registers: Bits(Width::Byte, &[("dst_reg", 4, BPF_REGISTER), ("src_reg", 4, BPF_REGISTER)]),
        off: SHORT, imm: HEX,
    }
    SYSINFO {
        uptime: ULONG, loads: Array(&ULONG, 3), totalram: ULONG, freeram: ULONG, sharedram: ULONG,
        bufferram: ULONG, totalswap: ULONG, freeswap: ULONG, procs: U16, hidden: U16,
        totalhigh: ULONG, freehigh: ULONG, mem_unit: UINT,
    }
    FLOCK { l_type: LOCK_TYPE, l_whence: LOCK_WHENCE, l_start: LONG, l_len: LONG, hidden: INT }
    FLOCK_HELD { l_type: LOCK_TYPE, l_whence: LOCK_WHENCE, l_start: LONG, l_len: LONG, l_pid: INT }
    FLOCK64 { l_type: LOCK_TYPE, l_whence: LOCK_WHENCE, l_start: I64, l_len: I64, hidden: INT }
    FLOCK64_HELD { l_type: LOCK_TYPE, l_whence: LOCK_WHENCE, l_start: I64, l_len: I64, l_pid: INT }
    FSXATTR {
        fsx_xflags: flags(&super::constants::ioctl::INODE_XFLAGS), fsx_extsize: UINT, fsx_nextents: UINT,
        fsx_projid: HEX, fsx_cowextsize: UINT, hidden: Chars(8),
    }
    OWNER { r#type: one_of(&file::OWNER_TYPE), pid: INT }
    POLLFD_READY { fd: FD, hidden: SHORT, revents: flags_of(Width::Short, &file::POLL) }
    SIGNAL_STACK { ss_sp: ADDRESS, ss_flags: flags(&signal::STACK_FLAGS), ss_size: ULONG }
    CAPABILITY_HEADER { version: one_of(&process::CAPABILITY_VERSION), pid: INT }
    IOVEC { iov_base: ADDRESS, iov_len: ULONG }
}
