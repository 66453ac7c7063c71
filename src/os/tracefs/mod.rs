//! tracefs: the kernel's trace events and probe definitions, reached without a mount that anyone
//! could see. Any stage may use it; it depends on `model` and `arch`.

mod definitions;
mod expression;
mod format;
mod print;
mod syntax;

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use linux_raw_sys::general::{FSMOUNT_CLOEXEC, FSOPEN_CLOEXEC, fsconfig_command};
use nix::errno::Errno;
use nix::sys::statfs::{TRACEFS_MAGIC, fstatfs};

pub use definitions::{Definition, TRANSIENT_PREFIX, removal};
pub use format::Format;
pub use syntax::{spell, spell_at};

use crate::error::explain;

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

    /// Each event as `GROUP:NAME`, without those of running rtraces.
    pub fn events(&self) -> Result<Vec<String>> {
        let listing = std::fs::read_to_string(self.path("available_events"));
        let listing = listing
            .map_err(|error| anyhow!("cannot list the tracepoints: {error}; run rtrace as root"))?;
        let mut events: Vec<_> = listing
            .lines()
            .filter(|event| !event.starts_with(TRANSIENT_PREFIX))
            .map(String::from)
            .collect();
        events.sort();
        Ok(events)
    }

    pub fn format(&self, group: &str, name: &str) -> Option<Format> {
        let path = Some(self.path(&format!("events/{group}/{name}/format")))
            .filter(|_| !group.contains('/') && !name.contains('/'))?;
        Format::parse(&std::fs::read_to_string(path).ok()?)
    }

    /// A line for each kernel function that is not marked notrace.
    pub fn traceable_functions(&self) -> Option<String> {
        std::fs::read_to_string(self.path("available_filter_functions")).ok()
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
