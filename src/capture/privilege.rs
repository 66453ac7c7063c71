//! Saying which privilege is missing, before the kernel says only "not permitted".

use anyhow::{Result, bail};
use linux_raw_sys::general::{CAP_BPF, CAP_PERFMON, CAP_SYS_ADMIN};
use nix::errno::Errno;

use crate::model::Tid;
use crate::target::procfs;

pub fn check() -> Result<()> {
    let status = std::fs::read_link("/proc/self")
        .ok()
        .and_then(|own| procfs::property(Tid(own.to_str()?.parse().ok()?), "status", "CapEff"));
    let Some(held) = status.and_then(|bits| u64::from_str_radix(&bits, 16).ok()) else {
        return Ok(());
    };
    let has = |capability: u32| held >> capability & 1 == 1;
    if has(CAP_SYS_ADMIN) || (has(CAP_BPF) && has(CAP_PERFMON)) {
        return Ok(());
    }
    bail!(
        "cannot trace without the capabilities CAP_BPF and CAP_PERFMON; run rtrace as root, for example with sudo"
    )
}

/// The error's text, and its usual remedy where it has one.
pub fn explain(errno: Errno) -> String {
    let locked_down = std::fs::read_to_string("/sys/kernel/security/lockdown")
        .is_ok_and(|modes| modes.contains("[confidentiality]"));
    let remedy = match errno {
        Errno::EPERM | Errno::EACCES | Errno::EINVAL if locked_down => {
            "; the kernel is locked down for confidentiality, so boot it with lockdown=integrity"
        }
        Errno::EPERM | Errno::EACCES => {
            "; run rtrace as root, and in a container give it CAP_SYS_ADMIN outside any user namespace"
        }
        Errno::ENOSYS => {
            "; the kernel needs CONFIG_BPF_SYSCALL and CONFIG_PERF_EVENTS, and no seccomp filter may hide them"
        }
        Errno::EMFILE => "; raise the limit on open files with `ulimit -n`",
        Errno::ENOMEM => "; ask for smaller rings with -m",
        _ => "",
    };
    format!("{}{remedy}", errno.desc())
}
