//! The calls that take a capability, by capabilities(7) and their own pages.

use libc::{EACCES, EPERM};
use linux_raw_sys::general::{
    CAP_DAC_READ_SEARCH, CAP_KILL, CAP_NET_ADMIN, CAP_NET_RAW, CAP_SETGID, CAP_SETUID,
    CAP_SYS_ADMIN, CAP_SYS_BOOT, CAP_SYS_CHROOT, CAP_SYS_MODULE, CAP_SYS_NICE, CAP_SYS_PACCT,
    CAP_SYS_RAWIO, CAP_SYS_RESOURCE, CAP_SYS_TIME,
};

use super::{Failure, limits};
use crate::abi::names::process::CAPABILITY;
use crate::model::{Cause, Tid, Why, little_endian};
use crate::os::credentials;

/// None where the thread has it.
pub fn lacking(failure: &Failure<'_>, capability: u32) -> Option<Why> {
    if failure.credentials.has(capability) {
        return None;
    }
    let (name, call) = (CAPABILITY.find(capability.into())?, failure.name());
    let text = format!(
        "this {call} takes {name}, which user {} lacks here",
        failure.credentials.effective_uid
    );
    Some(Why::new(Cause::Capability, name, text))
}

pub fn cause(failure: &Failure<'_>) -> Option<Why> {
    let is_its_error = if failure.name() == "setpriority" {
        failure.errno == EACCES
    } else {
        failure.errno == EPERM
    };
    if is_its_error { lacking(failure, needed(failure)?) } else { None }
}

fn needed(failure: &Failure<'_>) -> Option<u32> {
    const NAMESPACES: i32 = libc::CLONE_NEWNS
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWUTS
        | libc::CLONE_NEWCGROUP;
    let [first, second, third, ..] = failure.call.entry.registers.map(|bits| bits as i32);
    let is_raw = first == libc::AF_PACKET
        || ([libc::AF_INET, libc::AF_INET6].contains(&first) && second & 0xf == libc::SOCK_RAW);
    Some(match failure.name() {
        "mount" | "umount" | "umount2" | "pivot_root" | "fsopen" | "fsmount" | "move_mount"
        | "mount_setattr" | "swapon" | "swapoff" | "sethostname" | "setdomainname" => CAP_SYS_ADMIN,
        "unshare" | "clone" if first & NAMESPACES != 0 && first & libc::CLONE_NEWUSER == 0 => {
            CAP_SYS_ADMIN
        }
        "setns" if second & NAMESPACES != 0 && second & libc::CLONE_NEWUSER == 0 => CAP_SYS_ADMIN,
        "chroot" => CAP_SYS_CHROOT,
        "reboot" | "kexec_load" | "kexec_file_load" => CAP_SYS_BOOT,
        "init_module" | "finit_module" | "delete_module" => CAP_SYS_MODULE,
        "settimeofday" | "clock_settime" | "adjtimex" | "clock_adjtime" => CAP_SYS_TIME,
        "setuid" | "setreuid" | "setresuid" => CAP_SETUID,
        "setgid" | "setregid" | "setresgid" | "setgroups" => CAP_SETGID,
        "nice" | "setpriority" | "sched_setscheduler" | "sched_setparam" | "sched_setattr" => {
            CAP_SYS_NICE
        }
        "ioperm" | "iopl" => CAP_SYS_RAWIO,
        "acct" => CAP_SYS_PACCT,
        "open_by_handle_at" => CAP_DAC_READ_SEARCH,
        "socket" if is_raw => CAP_NET_RAW,
        "ioctl"
            if [libc::SIOCSIFFLAGS, libc::SIOCSIFADDR, libc::SIOCSIFMTU, libc::SIOCADDRT]
                .contains(&(second as _)) =>
        {
            CAP_NET_ADMIN
        }
        "setsockopt"
            if second == libc::SOL_SOCKET
                && [libc::SO_RCVBUFFORCE, libc::SO_SNDBUFFORCE].contains(&third) =>
        {
            CAP_NET_ADMIN
        }
        "setrlimit" | "prlimit" if limits::raises_own(failure) => CAP_SYS_RESOURCE,
        "kill" | "tkill" | "tgkill" if is_anothers(failure, first) => CAP_KILL,
        _ => return None,
    })
}

fn is_anothers(failure: &Failure<'_>, pid: i32) -> bool {
    let own = [failure.credentials.uid, failure.credentials.effective_uid];
    // A thread in a container may number processes otherwise.
    let is_beside_us = failure.credentials.mount_namespace == failure.sight.own.mount_namespace;
    is_beside_us
        && pid > 0
        && credentials::read(Tid(pid as u32)).is_some_and(|target| !own.contains(&target.uid))
}

/// The hard limit that a call asks for, with its resource.
pub fn asked_limit(failure: &Failure<'_>) -> Option<(u32, u64)> {
    let call = &failure.call;
    let pair = call.input(call.register("new_limit").or_else(|| call.register("rlim"))?, 16);
    Some((call.register("resource")? as u32, little_endian(pair.get(8..16)?)))
}
