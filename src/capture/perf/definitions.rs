//! Our probes' definitions in tracefs (Documentation/trace/uprobetracer.rst).
//!
//! They are global and outlive a killed owner. So each rtrace names its group after a number, and
//! while it lives holds a lock on that byte of a tracefs file. A group whose byte is free is left
//! over, whatever namespace its owner was in.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, fcntl};

use crate::capture::bpf::Hook;
use crate::os::tracefs::{TRANSIENT_PREFIX, Tracefs};

/// A kretprobe misses a return when this many calls, of all processes, are in progress.
const MOST_PENDING_RETURNS: usize = 4096;
/// The same, for all the functions of one event together.
const PENDING_RETURNS: usize = 1 << 18;

pub struct Definitions {
    tracefs: Tracefs,
    /// Holds the lock.
    pub(super) control: File,
    group: String,
    token: u64,
    /// Those that are removed when this is dropped.
    pub(super) names: Vec<String>,
}

impl Definitions {
    pub fn new() -> Result<Self> {
        let tracefs = Tracefs::open()?;
        let control = tracefs.control()?;
        let token = RandomState::new().hash_one(0) >> 2;
        fcntl(&control, FcntlArg::F_OFD_SETLK(&lock_on(token)))
            .context("cannot lock our probes' name")?;
        let group = format!("{TRANSIENT_PREFIX}{}_{token:x}", std::process::id());
        Ok(Self { tracefs, control, group, token, names: Vec::new() })
    }

    /// Returns the id of the hook's trace event.
    pub fn add(&mut self, hook: &Hook) -> Result<u64> {
        // The kernel's count of missed hits gives names without their groups.
        let event = format!("p{:x}_{}", self.token, self.names.len());
        let name = format!("{}/{event}", self.group);
        self.names.push(name.clone());
        let kind = match (hook.is_on_return, hook.is_in_kernel()) {
            (false, _) => "p".into(),
            (true, false) => "r".into(),
            (true, true) => {
                format!("r{}", (PENDING_RETURNS / hook.places.len()).min(MOST_PENDING_RETURNS))
            }
        };
        for (place, _) in &hook.places {
            self.tracefs.define(&format!("{kind}:{name} {place}"))?;
        }
        let format = self.tracefs.format(&self.group, &event);
        Ok(format.context("cannot find the probe that was just defined")?.id)
    }

    /// How often our kernel probes could not run, for any process.
    pub fn missed(&self) -> u64 {
        let profile = fs::read_to_string(self.tracefs.path("kprobe_profile")).unwrap_or_default();
        let ours = profile
            .lines()
            .filter(|line| line.trim_start().starts_with(&format!("p{:x}_", self.token)));
        ours.filter_map(|line| line.split_whitespace().last()?.parse::<u64>().ok()).sum()
    }
}

impl Drop for Definitions {
    fn drop(&mut self) {
        for name in &self.names {
            let _ = self.tracefs.remove(name);
        }
    }
}

fn lock_on(token: u64) -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: token as i64,
        l_len: 1,
        l_pid: 0,
    }
}

/// Removes what a killed rtrace left behind.
pub fn sweep() -> Option<()> {
    let tracefs = Tracefs::open().ok()?;
    let control = tracefs.control().ok()?;
    let is_orphan = |group: &str| {
        let (pid, token) = group.strip_prefix(TRANSIENT_PREFIX)?.split_once('_')?;
        pid.parse::<u32>().ok()?;
        let mut lock = lock_on(u64::from_str_radix(token, 16).ok()?);
        fcntl(&control, FcntlArg::F_OFD_GETLK(&mut lock)).ok()?;
        Some(lock.l_type == libc::F_UNLCK as i16)
    };
    let names: BTreeSet<_> =
        tracefs.definitions().ok()?.into_iter().map(|found| (found.group, found.name)).collect();
    for (group, name) in names.iter().filter(|(group, _)| is_orphan(group) == Some(true)) {
        let _ = tracefs.remove(&format!("{group}/{name}"));
    }
    Some(())
}
