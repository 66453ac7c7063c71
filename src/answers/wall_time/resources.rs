//! What a sleep was for, named as `--waits` names it.

use linux_raw_sys::general::{
    FUTEX_CMD_MASK, FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_WAIT, PIPEFS_MAGIC,
};

use crate::abi;
use crate::decode::syscall;
use crate::model::{Abi, Awaits, Departure, DescriptorDetails, Pid, Sleep, Slots};
use crate::system::System;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Resource {
    pub kind: &'static str,
    pub name: Vec<u8>,
}

/// All of a sleep that its resource follows from, but for a descriptor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    /// Its kind and its name.
    Plain(&'static str, &'static str),
    Descriptor,
    Epoll(i32),
    Child(i32),
    Futex {
        pid: Pid,
        address: u64,
        is_mutex: bool,
    },
}

impl Resource {
    pub fn new(kind: &'static str, name: impl Into<Vec<u8>>) -> Self {
        Self { kind, name: name.into() }
    }

    /// None unless the slots describe one.
    pub fn of_descriptor(copied: Slots<'_>) -> Option<Self> {
        let (fd, file, tail) = syscall::descriptors(copied).next()?;
        let description = syscall::describe(&file, tail, DescriptorDetails::ENDPOINT);
        let name = description.map_or_else(|| format!("fd {fd}").into_bytes(), |it| it.target);
        let kind = match u32::from(file.mode) & libc::S_IFMT {
            libc::S_IFIFO if file.filesystem == PIPEFS_MAGIC => "pipe",
            libc::S_IFIFO => "fifo",
            libc::S_IFSOCK => "socket",
            _ if name == b"anon_inode:[pidfd]" => "process",
            _ => "file",
        };
        Some(Self { kind, name })
    }
}

impl Subject {
    pub const UNKNOWN: Self = Self::Plain("unknown", "");

    pub fn of(sleep: &Sleep, pid: Pid, has_descriptor: bool) -> Self {
        match sleep.departure() {
            Departure::InCall => {}
            Departure::Fault => return Self::Plain("page fault", ""),
            Departure::Stopped => return Self::Plain("stop", ""),
            Departure::Traced => return Self::Plain("tracer", ""),
            Departure::Preempted | Departure::Ended => return Self::UNKNOWN,
        }
        let abi = if sleep.is_compat == 0 { Abi::Native } else { Abi::Compat };
        let Some(row) = abi::lookup(abi, sleep.number) else { return Self::UNKNOWN };
        let [first, second, _] = sleep.args;
        match row.name {
            "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => Self::Epoll(first as i32),
            _ if has_descriptor => Self::Descriptor,
            name if sleep.awaits_disk != 0 => Self::Plain("disk", name),
            _ if row.awaits() == Awaits::Futex => {
                Self::Futex { pid, address: first, is_mutex: is_mutex(sleep) }
            }
            "nanosleep" | "clock_nanosleep" | "clock_nanosleep_time64" => Self::Plain("timer", ""),
            "poll" | "ppoll" | "ppoll_time64" if second as u32 == 0 => Self::Plain("timer", ""),
            "select" | "_newselect" | "pselect6" | "pselect6_time64" if first as u32 == 0 => {
                Self::Plain("timer", "")
            }
            "poll" | "ppoll" | "ppoll_time64" | "select" | "_newselect" | "pselect6"
            | "pselect6_time64" => Self::Plain("poll", ""),
            "wait4" | "waitpid" => Self::Child(first as i32),
            "waitid" => Self::Child(if first as u32 == libc::P_PID { second as i32 } else { -1 }),
            name @ ("vfork" | "clone" | "clone3") => Self::Plain("child", name),
            "pause" | "rt_sigsuspend" | "rt_sigtimedwait" => Self::Plain("signal", ""),
            name => Self::Plain("call", name),
        }
    }

    pub fn resource(self, system: &System<'_>) -> Resource {
        match self {
            Self::Plain(kind, name) => Resource::new(kind, name),
            Self::Descriptor => Self::UNKNOWN.resource(system),
            Self::Epoll(fd) => Resource::new("epoll", format!("fd {fd}")),
            Self::Child(pid @ 1..) => Resource::new("child", pid.to_string()),
            Self::Child(_) => Resource::new("child", "any"),
            Self::Futex { pid, address, is_mutex } => {
                let name = match system.mappings.space(pid).variable_at(address) {
                    Some((name, 0)) => name,
                    Some((name, offset)) => [name, format!("+{offset:#x}").into_bytes()].concat(),
                    None => format!("{address:#x}").into_bytes(),
                };
                Resource::new(if is_mutex { "mutex" } else { "futex" }, name)
            }
        }
    }
}

/// Whether the operation and the memory are those of a mutex of glibc that a thread holds.
fn is_mutex(sleep: &Sleep) -> bool {
    const CONTENDED: u64 = 2;
    const IDS: std::ops::RangeInclusive<u32> = 1..=1 << 22;
    let command = sleep.args[1] as u32 & FUTEX_CMD_MASK as u32;
    let [_, count, owner, users, kind] = sleep.lock;
    let fits = IDS.contains(&owner) && IDS.contains(&users) && kind < 1024 && count < 1 << 16;
    [FUTEX_LOCK_PI, FUTEX_LOCK_PI2].contains(&command)
        || (command == FUTEX_WAIT
            && sleep.args[2] as u32 as u64 == CONTENDED
            && fits
            && sleep.is_compat == 0)
}
