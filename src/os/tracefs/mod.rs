//! tracefs: the kernel's trace events and probe definitions, reached without a mount that anyone
//! could see. Any stage may use it; it depends on `model` and `arch`.

mod definitions;
mod expression;
mod format;
mod print;
mod syntax;

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use nix::errno::Errno;
use nix::sys::statfs::{TRACEFS_MAGIC, fstatfs};

pub use definitions::{Definition, TRANSIENT_PREFIX, removal};
pub use format::Format;
pub use syntax::{spell, spell_at};

use super::kernel;
use crate::error::explain;

pub struct Tracefs(OwnedFd);

impl Tracefs {
    pub fn open() -> Result<Self> {
        // tracefs is empty then, and its last unmount crashes the kernel.
        ensure!(
            !kernel::is_locked_down(),
            "cannot use tracefs: the kernel is locked down for confidentiality; boot it with lockdown=integrity"
        );
        // A mount of our own also works where the visible one is read-only.
        kernel::private_mount(c"tracefs").map(Self).or_else(|errno| {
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
        if group.contains('/') || name.contains('/') {
            return None;
        }
        let path = self.path(&format!("events/{group}/{name}/format"));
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
