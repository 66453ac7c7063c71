//! Reaching tracefs, without mounting it where anyone could see.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use linux_raw_sys::general::{FSMOUNT_CLOEXEC, FSOPEN_CLOEXEC, fsconfig_command};
use nix::errno::Errno;
use nix::sys::statfs::{TRACEFS_MAGIC, fstatfs};

use crate::capture::privilege::explain;

pub struct Tracefs(OwnedFd);

impl Tracefs {
    pub fn open() -> Result<Self> {
        // A mount of our own also works where the visible one is read-only.
        private_mount().map(Self).or_else(|errno| {
            let visible = File::open("/sys/kernel/tracing").ok();
            let visible = visible.filter(|folder| {
                fstatfs(folder).is_ok_and(|found| found.filesystem_type() == TRACEFS_MAGIC)
            });
            visible.map(|folder| Self(folder.into())).ok_or_else(|| match errno {
                Errno::ENODEV => anyhow!("cannot use tracefs: the kernel needs CONFIG_TRACING"),
                _ => anyhow!("cannot mount tracefs: {}", explain(errno)),
            })
        })
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{inside}", self.0.as_raw_fd()).into()
    }
}

fn private_mount() -> nix::Result<OwnedFd> {
    // SAFETY: the only pointer passed is to a static string, and each descriptor returned is new.
    unsafe {
        let owned =
            |result| Errno::result(result).map(|fd: libc::c_long| OwnedFd::from_raw_fd(fd as i32));
        let context = owned(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), FSOPEN_CLOEXEC))?;
        let create = fsconfig_command::FSCONFIG_CMD_CREATE as u32;
        Errno::result(libc::syscall(
            libc::SYS_fsconfig,
            context.as_raw_fd(),
            create,
            0_usize,
            0_usize,
            0,
        ))?;
        owned(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), FSMOUNT_CLOEXEC, 0))
    }
}
