//! The commands of fcntl, futex, prctl and the other calls that do many things.

use linux_raw_sys::general::*;
use linux_raw_sys::prctl::*;
use linux_raw_sys::ptrace::*;

use crate::abi::layouts::*;
use crate::abi::names::{file, memory, process};
use crate::abi::short::*;
use crate::abi::{Command, Commands};

/// Commands in the argument at `position`, which is the last one that they all share.
const fn at(position: usize, list: &'static [Command]) -> Commands {
    Commands { position, mask: u32::MAX, shared: position + 1, list }
}

const OPEN_FLAGS: Type = flags(&file::OPEN);

pub static FCNTL: Commands = at(
    1,
    commands! {
        F_DUPFD | F_DUPFD_CLOEXEC (lowest: LONG) -> NEW_FD;
        F_GETFD () -> Returns::Explained("flags", Style::Flags(&file::FD_FLAGS));
        F_SETFD (flags: flags(&file::FD_FLAGS));
        F_GETFL () -> Returns::Explained("flags", Style::Flags(&file::OPEN));
        F_SETFL (flags: OPEN_FLAGS);
        F_GETLK (lock: output(&FLOCK_HELD));
        F_SETLK | F_SETLKW (lock: input(&FLOCK));
        F_OFD_GETLK | F_GETLK64 = 12 (lock: output(&FLOCK64_HELD));
        F_OFD_SETLK | F_OFD_SETLKW | F_SETLK64 = 13 | F_SETLKW64 = 14 (lock: input(&FLOCK64));
        F_SETOWN | F_SETPIPE_SZ (arg: LONG);
        F_GETOWN | F_GETPIPE_SZ | F_CREATED_QUERY ();
        F_SETSIG (signal: SIGNO);
        F_GETSIG () -> Returns::Explained("", Style::Signal);
        F_SETOWN_EX (owner: input(&OWNER));
        F_GETOWN_EX (owner: output(&OWNER));
        F_SETLEASE (lease: one_of(&file::LOCK_TYPE));
        F_GETLEASE () -> Returns::Explained("", Style::Enum(&file::LOCK_TYPE));
        F_NOTIFY (events: flags(&file::NOTIFY));
        F_DUPFD_QUERY (other: FD);
        F_ADD_SEALS (seals: flags(&file::SEALS));
        F_GET_SEALS () -> Returns::Explained("seals", Style::Flags(&file::SEALS));
        F_GET_RW_HINT (hint: output(&U64));
        F_SET_RW_HINT (hint: input(&U64));
    },
);

pub static EPOLL_CTL: Commands = at(
    1,
    commands! {
        EPOLL_CTL_ADD | EPOLL_CTL_MOD (fd: FD, event: input(&EPOLL_EVENT));
        EPOLL_CTL_DEL (fd: FD, event: ADDRESS);
    },
);

const BITSET: Type = Type::Int(Width::Int, Style::NamedOrHex(&process::FUTEX_BITSET));

macro_rules! futex {
    ($time:expr) => {
        Commands {
            position: 1,
            mask: FUTEX_CMD_MASK as u32,
            shared: 2,
            list: commands! {
                FUTEX_WAIT (val: UINT, timeout: input(&$time));
                FUTEX_WAKE | FUTEX_FD (val: UINT);
                FUTEX_REQUEUE (val: UINT, val2: UINT, uaddr2: ADDRESS);
                FUTEX_CMP_REQUEUE | FUTEX_CMP_REQUEUE_PI (val: UINT, val2: UINT, uaddr2: ADDRESS, val3: UINT);
                FUTEX_WAKE_OP (val: UINT, val2: UINT, uaddr2: ADDRESS, val3: special(Width::Int, Notation::FutexWakeOperation));
                FUTEX_LOCK_PI | FUTEX_LOCK_PI2 (val: Unused, timeout: input(&$time));
                FUTEX_UNLOCK_PI | FUTEX_TRYLOCK_PI ();
                FUTEX_WAIT_BITSET (val: UINT, timeout: input(&$time), uaddr2: Unused, val3: BITSET);
                FUTEX_WAKE_BITSET (val: UINT, timeout: Unused, uaddr2: Unused, val3: BITSET);
                FUTEX_WAIT_REQUEUE_PI (val: UINT, timeout: input(&$time), uaddr2: ADDRESS);
            },
        }
    };
}

pub static FUTEX: Commands = futex!(TIMESPEC);
pub static FUTEX_TIME64: Commands = futex!(TIMESPEC64);

const CAPABILITY: Type = one_of(&process::CAPABILITY);
const THREAD_NAME: Type = Chars(16);

pub static PRCTL: Commands = at(
    0,
    commands! {
        PR_SET_PDEATHSIG (signal: SIGNO);
        PR_GET_PDEATHSIG (signal: output(&SIGNO));
        PR_GET_DUMPABLE () -> Returns::Explained("", Style::Enum(&process::DUMPABLE));
        PR_SET_DUMPABLE (state: one_of(&process::DUMPABLE));
        PR_GET_KEEPCAPS | PR_GET_SECCOMP | PR_GET_TIMERSLACK | PR_GET_TIMING
            | PR_TASK_PERF_EVENTS_DISABLE | PR_TASK_PERF_EVENTS_ENABLE ();
        PR_SET_KEEPCAPS | PR_SET_TIMERSLACK | PR_SET_TIMING | PR_SET_CHILD_SUBREAPER | PR_SET_TSC (value: ULONG);
        PR_GET_CHILD_SUBREAPER | PR_GET_TSC (value: output(&INT));
        PR_GET_TID_ADDRESS (address: output(&ADDRESS));
        PR_SET_NAME (name: Truncated(15));
        PR_GET_NAME (name: output(&THREAD_NAME));
        PR_SET_SECCOMP (mode: one_of(&process::SECCOMP_MODE), filter: When(1, 2, &input(&FILTER_PROGRAM)));
        PR_CAPBSET_READ | PR_CAPBSET_DROP (capability: CAPABILITY);
        PR_GET_SECUREBITS () -> Returns::Explained("", Style::Flags(&process::SECURE_BITS));
        PR_SET_SECUREBITS (bits: flags(&process::SECURE_BITS));
        PR_SET_PTRACER (pid: Type::Int(Width::Int, Style::MaybeEnum(&process::TRACER)));
        PR_SET_NO_NEW_PRIVS | PR_SET_THP_DISABLE | PR_SET_IO_FLUSHER | PR_SET_MDWE | PR_SET_MEMORY_MERGE
            (value: ULONG, arg3: HEX_LONG, arg4: HEX_LONG, arg5: HEX_LONG);
        PR_GET_NO_NEW_PRIVS | PR_GET_THP_DISABLE | PR_GET_IO_FLUSHER | PR_GET_MDWE | PR_GET_MEMORY_MERGE
            | PR_SET_MM | PR_MCE_KILL | PR_MCE_KILL_GET | PR_SCHED_CORE | PR_SET_SYSCALL_USER_DISPATCH
            | PR_GET_AUXV | PR_SET_TAGGED_ADDR_CTRL | PR_GET_TAGGED_ADDR_CTRL
            (arg2: HEX_LONG, arg3: HEX_LONG, arg4: HEX_LONG, arg5: HEX_LONG);
        PR_CAP_AMBIENT (operation: one_of(&process::AMBIENT), capability: CAPABILITY, arg4: HEX_LONG, arg5: HEX_LONG);
        PR_GET_SPECULATION_CTRL (feature: one_of(&process::SPECULATION))
            -> Returns::Explained("", Style::Flags(&process::SPECULATION_STATE));
        PR_SET_SPECULATION_CTRL (feature: one_of(&process::SPECULATION), state: flags(&process::SPECULATION_STATE));
        PR_SET_VMA (attribute: one_of(&process::VMA_ATTRIBUTE), addr: ADDRESS, size: ULONG, name: Text);
    },
);

pub static ARCH_PRCTL: Commands = at(
    0,
    commands! {
        ARCH_SET_GS = 0x1001 | ARCH_SET_FS = 0x1002 | ARCH_SET_CPUID = 0x1012
            | ARCH_REQ_XCOMP_PERM = 0x1023 | ARCH_SHSTK_ENABLE = 0x5001 | ARCH_SHSTK_DISABLE = 0x5002
            | ARCH_SHSTK_LOCK = 0x5003 (addr: HEX_LONG);
        ARCH_GET_FS = 0x1003 | ARCH_GET_GS = 0x1004 (addr: output(&ADDRESS));
        ARCH_GET_CPUID = 0x1011 ();
        ARCH_GET_XCOMP_SUPP = 0x1021 | ARCH_GET_XCOMP_PERM = 0x1022 | ARCH_SHSTK_STATUS = 0x5005
            (features: output(&HEX64));
    },
);

pub static SECCOMP: Commands = at(
    0,
    commands! {
        SECCOMP_SET_MODE_STRICT (flags: UINT, args: ADDRESS);
        SECCOMP_SET_MODE_FILTER (flags: flags(&process::SECCOMP_FLAGS), args: input(&FILTER_PROGRAM));
        SECCOMP_GET_ACTION_AVAIL (flags: UINT, args: input(&one_of(&process::SECCOMP_ACTION)));
        SECCOMP_GET_NOTIF_SIZES (flags: UINT, args: output(&Array(&U16, 3)));
    },
);

pub static PTRACE: Commands = at(
    0,
    commands! {
        PTRACE_TRACEME ();
        PTRACE_ATTACH | PTRACE_KILL | PTRACE_INTERRUPT | PTRACE_LISTEN (pid: INT);
        PTRACE_PEEKTEXT | PTRACE_PEEKDATA | PTRACE_PEEKUSR (pid: INT, addr: ADDRESS, data: output(&ADDRESS));
        PTRACE_POKETEXT | PTRACE_POKEDATA | PTRACE_POKEUSR | PTRACE_GETREGSET | PTRACE_SETREGSET
            | PTRACE_PEEKSIGINFO | PTRACE_GET_SYSCALL_INFO | PTRACE_GETREGS = 12 | PTRACE_SETREGS = 13
            | PTRACE_GETFPREGS = 14 | PTRACE_SETFPREGS = 15 (pid: INT, addr: ADDRESS, data: HEX_LONG);
        PTRACE_CONT | PTRACE_SINGLESTEP | PTRACE_SYSCALL | PTRACE_DETACH (pid: INT, addr: ADDRESS, signal: SIGNO);
        PTRACE_SEIZE | PTRACE_SETOPTIONS (pid: INT, addr: ADDRESS, options: flags(&process::PTRACE_OPTIONS));
        PTRACE_GETEVENTMSG (pid: INT, addr: ADDRESS, message: output(&ULONG));
        PTRACE_GETSIGINFO (pid: INT, addr: ADDRESS, info: output(&SIGINFO));
        PTRACE_SETSIGINFO (pid: INT, addr: ADDRESS, info: input(&SIGINFO));
        PTRACE_GETSIGMASK (pid: INT, size: ULONG, mask: output(&SIGSET));
        PTRACE_SETSIGMASK (pid: INT, size: ULONG, mask: input(&SIGSET));
    },
);

const BARRIER_FLAGS: Type = flags(&memory::BARRIER_FLAGS);

pub static MEMBARRIER: Commands = at(
    0,
    commands! {
        MEMBARRIER_CMD_QUERY = 0 (flags: BARRIER_FLAGS) -> Returns::Explained("", Style::Flags(&memory::BARRIER));
    },
);
