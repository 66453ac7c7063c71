//! The structures that system calls pass, where a list of fields says all there is to say.

use super::names::{file, memory, process, signal, system};
use super::short::*;
use crate::arch;

pub const STAT: Type = Custom(Shape::Stat, arch::STAT_LAYOUT.0, 64);
pub const STAT64: Type = Custom(Shape::Stat64, 144, 96);
pub const STATX: Type = Custom(Shape::Statx, 48, 48);
pub const STATFS: Type = Custom(Shape::Statfs, 120, 64);
pub const STATFS64: Type = Custom(Shape::Statfs64, 120, 84);
pub const SIGSET: Type = Custom(Shape::SigSet, 8, 8);
pub const SIGACTION: Type = Custom(Shape::SigAction, 32, 20);
pub const SIGINFO: Type = Custom(Shape::SigInfo, 48, 32);
pub const SIGEVENT: Type = Custom(Shape::SigEvent, 32, 20);
pub const POLLFD: Type = Custom(Shape::PollFd, 8, 8);
pub const EPOLL_EVENT: Type = Custom(Shape::EpollEvent, arch::EPOLL_EVENT_SIZE, 12);
pub const CAPABILITIES: Type = Custom(Shape::Capabilities, 24, 24);
pub const FILE_TIMES: Type = Array(&Custom(Shape::FileTimespec, 16, 8), 2);
pub const FILE_TIMEVALS: Type = Array(&Custom(Shape::FileTimeval, 16, 8), 2);
pub const FD_PAIR: Type = Array(&FD, 2);
pub const IPV4: Type = Custom(Shape::Ipv4, 4, 4);
pub const IPV6: Type = Custom(Shape::Ipv6, 16, 16);
pub const INTERFACE: Type = special(Width::Int, Notation::Interface);

const LIMIT: Type = special(Width::Long, Notation::Limit);
const LIMIT64: Type = special(Width::Quad, Notation::Limit);
const SECONDS: Type = special(Width::Long, Notation::Seconds);
const LOCK_TYPE: Type = enum_of(Width::Short, &file::LOCK_TYPE);
const LOCK_WHENCE: Type = enum_of(Width::Short, &file::WHENCE);

structs! {
    TIMESPEC { tv_sec: LONG, tv_nsec: ULONG }
    TIMESPEC64 { tv_sec: I64, tv_nsec: ULONG }
    TIMEVAL { tv_sec: LONG, tv_usec: ULONG }
    TIMEZONE { tz_minuteswest: INT, tz_dsttime: INT }
    ITIMERSPEC { it_interval: TIMESPEC, it_value: TIMESPEC }
    ITIMERSPEC64 { it_interval: PADDED_TIMESPEC, it_value: PADDED_TIMESPEC }
    PADDED_TIMESPEC { tv_sec: I64, tv_nsec: UINT, hidden: UINT }
    ITIMERVAL { it_interval: TIMEVAL, it_value: TIMEVAL }
    UTIMBUF { actime: SECONDS, modtime: SECONDS }
    TMS { tms_utime: ULONG, tms_stime: ULONG, tms_cutime: ULONG, tms_cstime: ULONG }
    TIMEX {
        modes: flags(&system::ADJUSTMENT), offset: LONG, freq: LONG, maxerror: LONG, esterror: LONG,
        status: flags(&system::CLOCK_STATUS), constant: LONG, precision: LONG, tolerance: LONG,
        time: TIMEVAL, tick: LONG, ppsfreq: LONG, jitter: LONG, shift: INT, stabil: LONG,
        jitcnt: LONG, calcnt: LONG, errcnt: LONG, stbcnt: LONG, tai: INT,
    }
    RLIMIT { rlim_cur: LIMIT, rlim_max: LIMIT }
    RLIMIT64 { rlim_cur: LIMIT64, rlim_max: LIMIT64 }
    RUSAGE { ru_utime: TIMEVAL, ru_stime: TIMEVAL, omitted: LONG }
    UTSNAME { sysname: Chars(65), nodename: Chars(65), omitted: Chars(1) }
    SYSINFO {
        uptime: LONG, loads: Array(&ULONG, 3), totalram: ULONG, freeram: ULONG, sharedram: ULONG,
        bufferram: ULONG, totalswap: ULONG, freeswap: ULONG, procs: U16, hidden: U16,
        totalhigh: ULONG, freehigh: ULONG, mem_unit: UINT,
    }
    FLOCK { l_type: LOCK_TYPE, l_whence: LOCK_WHENCE, l_start: LONG, l_len: LONG }
    FLOCK_HELD { l_type: LOCK_TYPE, l_whence: LOCK_WHENCE, l_start: LONG, l_len: LONG, l_pid: INT }
    FLOCK64 { l_type: LOCK_TYPE, l_whence: LOCK_WHENCE, l_start: I64, l_len: I64 }
    FLOCK64_HELD { l_type: LOCK_TYPE, l_whence: LOCK_WHENCE, l_start: I64, l_len: I64, l_pid: INT }
    OWNER { r#type: one_of(&file::OWNER_TYPE), pid: INT }
    OPEN_HOW {
        flags: flags_of(Width::Quad, &file::OPEN),
        mode: When(0, 0x40_0040, &Type::Int(Width::Quad, Style::Mode)),
        resolve: flags_of(Width::Quad, &file::RESOLVE),
    }
    MOUNT_ATTR {
        attr_set: flags_of(Width::Quad, &file::MOUNT_ATTRIBUTES),
        attr_clr: flags_of(Width::Quad, &file::MOUNT_ATTRIBUTES),
        propagation: flags_of(Width::Quad, &file::MOUNT), userns_fd: U64,
    }
    POLLFD_READY { fd: FD, hidden: SHORT, revents: flags_of(Width::Short, &file::POLL) }
    MASK_AND_SIZE { sigmask: ADDRESS, sigsetsize: ULONG }
    SIGNAL_STACK { ss_sp: ADDRESS, ss_flags: flags(&signal::STACK_FLAGS), ss_size: ULONG }
    CAPABILITY_HEADER { version: one_of(&process::CAPABILITY_VERSION), pid: INT }
    SCHED_ATTR {
        size: UINT, sched_policy: flags(&process::SCHEDULER),
        sched_flags: flags_of(Width::Quad, &process::SCHEDULER_FLAGS), sched_nice: INT,
        sched_priority: UINT, sched_runtime: U64, sched_deadline: U64, sched_period: U64,
    }
    FILTER_PROGRAM { len: U16, filter: ADDRESS }
    IOVEC { iov_base: ADDRESS, iov_len: ULONG }
    SEMBUF { sem_num: U16, sem_op: SHORT, sem_flg: flags_of(Width::Short, &memory::SEM_FLAGS) }
    MQ_ATTR {
        mq_flags: flags_of(Width::Long, &file::NEW_FD_FLAGS), mq_maxmsg: LONG, mq_msgsize: LONG,
        mq_curmsgs: LONG,
    }
    IO_EVENT { data: HEX64, obj: HEX64, res: I64, res2: I64 }
    FUTEX_WAITER {
        val: HEX64, uaddr: Type::Int(Width::Quad, Style::Address), flags: flags(&process::FUTEX2),
        hidden: UINT,
    }
    URING_PARAMS {
        sq_entries: UINT, cq_entries: UINT, flags: flags(&system::URING_SETUP), sq_thread_cpu: HEX,
        sq_thread_idle: UINT, features: flags(&system::URING_FEATURES), omitted: UINT,
    }
    USER_DESC { entry_number: INT, base_addr: HEX, limit: HEX, omitted: UINT }
}
