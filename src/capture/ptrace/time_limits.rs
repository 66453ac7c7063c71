//! The calls that the kernel fails with EINTR although no handler runs, and how long each may wait
//! (signal(7), "Interruption of system calls and library functions by stop signals").

use std::time::Duration;

use nix::sys::socket::{
    AddressFamily, SockaddrLike, SockaddrStorage, getsockname, getsockopt, sockopt,
};

use crate::abi;
use crate::arch::EmulatedMemory as _;
use crate::capture::memory::ThreadMemory;
use crate::model::{Abi, CallEntry, Pid, Tid};
use crate::os::descriptors;

#[derive(Clone, Copy)]
pub enum TimeLimit {
    /// It has none, or one that is a time of day.
    None,
    /// With the call's result when it has passed.
    After(Duration, i64),
}

const TRY_AGAIN: i64 = -(libc::EAGAIN as i64);

/// None for any other call, whose EINTR is its own.
pub fn of(pid: Pid, tid: Tid, call: &CallEntry<'_>) -> Option<TimeLimit> {
    let (mut name, mut args) = (abi::lookup(call.abi, call.number)?.name, call.registers);
    let memory = ThreadMemory(tid);
    if name == "socketcall" {
        (name, args[0]) = (socket_call(args[0])?, memory.read(args[1], 4)?);
    }
    let is_narrow = call.abi == Abi::Compat && !name.ends_with("_time64");
    let stored = |address: u64, word: usize, result| {
        if address == 0 {
            return Some(TimeLimit::None);
        }
        let (seconds, nanos) =
            (memory.read(address, word)?, memory.read(address + word as u64, 4)?);
        let limit = Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanos))?;
        Some(TimeLimit::After(limit, result))
    };
    let word = if is_narrow { 4 } else { 8 };
    let (receiving, sending) =
        (|fd| of_socket(pid, tid, fd, false), |fd| of_socket(pid, tid, fd, true));
    match name.trim_end_matches("_time64") {
        "epoll_wait" | "epoll_pwait" => Some(match u64::try_from(args[3] as i32) {
            Ok(millis) => TimeLimit::After(Duration::from_millis(millis), 0),
            Err(_) => TimeLimit::None,
        }),
        "epoll_pwait2" => stored(args[3], 8, 0),
        "rt_sigtimedwait" => stored(args[2], word, TRY_AGAIN),
        "semop" => Some(TimeLimit::None),
        "semtimedop" => stored(args[3], word, TRY_AGAIN),
        "io_getevents" => stored(args[4], word, 0),
        "io_uring_enter" => {
            const EXTENDED: u64 = 8;
            const ABSOLUTE: u64 = 32;
            const REGISTERED: u64 = 64;
            const TIME_OFFSET: u64 = 16;
            match args[3] & (EXTENDED | ABSOLUTE | REGISTERED) {
                flags if flags & REGISTERED != 0 => None,
                EXTENDED => {
                    stored(memory.read(args[4] + TIME_OFFSET, 8)?, 8, -i64::from(libc::ETIME))
                }
                _ => Some(TimeLimit::None),
            }
        }
        "read" | "readv" | "preadv2" | "recv" | "recvfrom" | "recvmsg" | "recvmmsg" | "accept"
        | "accept4" => receiving(args[0]),
        "write" | "writev" | "pwritev2" | "send" | "sendto" | "sendmsg" | "sendmmsg"
        | "sendfile" | "sendfile64" => sending(args[0]),
        "splice" => receiving(args[0]).or_else(|| sending(args[2])),
        "connect" => match sending(args[0])? {
            TimeLimit::After(limit, _) if !is_local(pid, tid, args[0]) => {
                Some(TimeLimit::After(limit, -i64::from(libc::EINPROGRESS)))
            }
            limit => Some(limit),
        },
        _ => None,
    }
}

/// The names of those of i386's `socketcall` that can block.
fn socket_call(number: u64) -> Option<&'static str> {
    match number {
        3 => Some("connect"),
        5 | 10 | 12 | 17..=19 => Some("recv"),
        9 | 11 | 16 | 20 => Some("send"),
        _ => None,
    }
}

/// Only a socket with a time limit gives EINTR.
fn of_socket(pid: Pid, tid: Tid, fd: u64, is_sending: bool) -> Option<TimeLimit> {
    let socket = descriptors::borrow_socket(pid, tid, fd as i32)?;
    let limit = match is_sending {
        true => getsockopt(&socket, sockopt::SendTimeout),
        false => getsockopt(&socket, sockopt::ReceiveTimeout),
    };
    let limit = limit.ok()?;
    let limit = Duration::new(limit.tv_sec() as u64, limit.tv_usec() as u32 * 1000);
    (!limit.is_zero()).then_some(TimeLimit::After(limit, TRY_AGAIN))
}

fn is_local(pid: Pid, tid: Tid, fd: u64) -> bool {
    let address = |socket| getsockname::<SockaddrStorage>(std::os::fd::AsRawFd::as_raw_fd(&socket));
    let socket = descriptors::borrow_socket(pid, tid, fd as i32);
    socket.and_then(|it| address(it).ok()?.family()) == Some(AddressFamily::Unix)
}
