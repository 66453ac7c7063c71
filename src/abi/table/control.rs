//! The commands of fcntl, futex and the other calls that do many things.

use linux_raw_sys::general::*;
use linux_raw_sys::ptrace::*;

use crate::abi::constants::file::{
    F_GET_FILE_RW_HINT, F_GET_RW_HINT, F_GETDELEG, F_SET_FILE_RW_HINT, F_SET_RW_HINT, F_SETDELEG,
};
use crate::abi::layouts::*;
use crate::abi::names::{file, memory, process};
use crate::abi::short::*;
use crate::abi::{Command, Commands};

/// Commands in the argument at `position`, which is the last one that they all share.
pub const fn at(position: usize, list: &'static [Command]) -> Commands {
    Commands { position, mask: u32::MAX, shared: position + 1, list }
}

const OPEN_FLAGS: Type = flags(&file::OPEN);

const WRITE_HINT: Type = enum_of(Width::Quad, &file::WRITE_HINT);
pub const FCNTL_COMMAND: Type = one_of(&file::FCNTL_COMMAND);

pub static FCNTL: Commands = at(
    1,
    commands! {
        F_DUPFD | F_DUPFD_CLOEXEC (lowest: LONG) -> NEW_FD;
        F_GETFD () -> Returns::Hexadecimal("flags", Style::BareFlags(&file::FD_FLAGS));
        F_SETFD (flags: flags(&file::FD_FLAGS));
        F_GETFL () -> Returns::Explained("flags", Style::Flags(&file::OPEN));
        F_SETFL (flags: OPEN_FLAGS);
        F_GETLK (lock: output(&FLOCK_HELD));
        F_SETLK | F_SETLKW (lock: input(&FLOCK));
        F_GETLK64 = 12 (lock: PerAbi(&HEX_LONG, &output(&FLOCK64_HELD)));
        F_SETLK64 = 13 | F_SETLKW64 = 14 (lock: PerAbi(&HEX_LONG, &input(&FLOCK64)));
        F_OFD_GETLK (lock: output(&FLOCK64_HELD));
        F_OFD_SETLK | F_OFD_SETLKW (lock: input(&FLOCK64));
        F_SETOWN (arg: INT);
        F_SETPIPE_SZ (arg: LONG);
        F_GETOWN | F_GETPIPE_SZ ();
        F_SETSIG (signal: SIGNO);
        F_GETSIG () -> Returns::Explained("", Style::Signal);
        F_SETOWN_EX (owner: input(&OWNER));
        F_GETOWN_EX (owner: output(&OWNER));
        F_SETLEASE (lease: long_enum(&file::LOCK_TYPE));
        F_GETLEASE () -> Returns::Hexadecimal("", Style::Enum(&file::LOCK_TYPE));
        F_NOTIFY (events: long_flags(&file::NOTIFY));
        F_DUPFD_QUERY (other: FD);
        F_ADD_SEALS (seals: long_flags(&file::SEALS));
        F_GET_SEALS () -> Returns::Explained("seals", Style::Flags(&file::SEALS));
        F_GET_RW_HINT | F_GET_FILE_RW_HINT (hint: output(&WRITE_HINT));
        F_SET_RW_HINT | F_SET_FILE_RW_HINT (hint: input(&WRITE_HINT));
        F_GETDELEG (delegation: output(&DELEGATION));
        F_SETDELEG (delegation: input(&DELEGATION));
    },
);

pub static EPOLL_CTL: Commands = at(
    1,
    commands! {
        EPOLL_CTL_DEL (fd: FD, event: ADDRESS);
    },
);

const BITSET: Type = Type::Int(Width::Int, Style::NamedOrHex(&process::FUTEX_BITSET));

macro_rules! futex {
    ($time:expr) => {
        Commands {
            position: 1,
            mask: 0x7f,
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

pub static SECCOMP: Commands = at(
    0,
    commands! {
        SECCOMP_SET_MODE_FILTER (flags: flags(&process::SECCOMP_FLAGS), args: input(&SECCOMP_PROGRAM));
        SECCOMP_GET_ACTION_AVAIL (flags: HEX, args: input(&one_of(&process::SECCOMP_ACTION)));
        SECCOMP_GET_NOTIF_SIZES (flags: HEX, args: output(&Struct(fields!(seccomp_notif: U16, seccomp_notif_resp: U16, seccomp_data: U16))));
    },
);

const BARRIER_FLAGS: Type = flags(&memory::BARRIER_FLAGS);

pub static MEMBARRIER: Commands = at(
    0,
    commands! {
        MEMBARRIER_CMD_QUERY = 0 (flags: BARRIER_FLAGS, cpu_id: When(1, 1, &INT)) -> Returns::Hexadecimal("", Style::Flags(&memory::BARRIER));
    },
);
