//! Our probes' definitions in tracefs (Documentation/trace/uprobetracer.rst).
//!
//! They are global and outlive a killed owner. So each rtrace names its group after a number, and
//! while it lives holds a lock on that byte of a tracefs file. A group whose byte is free is left
//! over, whatever namespace its owner was in.

use std::fs::{self, File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use super::tracefs::Tracefs;
use crate::capture::privilege::explain;
use crate::probe::{Fetch, Site, Source};

const GROUP_PREFIX: &str = "rtrace_";
/// Lists and takes definitions of every kind.
const CONTROL: &str = "dynamic_events";

pub struct Definitions {
    tracefs: Tracefs,
    control: File,
    group: String,
    names: Vec<String>,
}

/// Where the fetched values are in an event's raw bytes.
#[derive(Clone, Default)]
pub struct Fields {
    /// The offset of the site's number, which the values follow.
    pub start: usize,
    pub sizes: Vec<u8>,
}

impl Definitions {
    pub fn new() -> Result<Self> {
        let tracefs = Tracefs::open()?;
        let control = open_control(&tracefs).map_err(|error| {
            match error.raw_os_error().map(Errno::from_raw) {
                Some(Errno::ENOENT) | None => {
                    anyhow!("cannot define probes: the kernel needs CONFIG_UPROBE_EVENTS")
                }
                Some(errno) => anyhow!("cannot define probes: {}", explain(errno)),
            }
        })?;
        let token = RandomState::new().hash_one(0) >> 2;
        fcntl(&control, FcntlArg::F_OFD_SETLK(&lock_on(token)))
            .context("cannot lock our probes' name")?;
        Ok(Self {
            tracefs,
            control,
            group: format!("{GROUP_PREFIX}{}_{token:x}", std::process::id()),
            names: Vec::new(),
        })
    }

    /// Defines a source's sites as one event, because closing each takes the kernel some 50 ms.
    /// Returns the event's id.
    pub fn add(&mut self, source: &Source, sites: &[Site]) -> Result<(u64, Fields)> {
        let name = format!("{}/p{}", self.group, self.names.len());
        self.names.push(name.clone());
        let count = source.sites.iter().map(|&index| sites[index].fetches.len()).max().unwrap_or(0);
        for &index in &source.sites {
            let site = &sites[index];
            // Through our descriptor, any path will do: long, with spaces, or deleted.
            let place = format!("/proc/self/fd/{}:{:#x}", site.file.as_raw_fd(), site.offset.0);
            let values = (0..count)
                .map(|at| format!(" v{at}={}:u64", site.fetches.get(at).map_or("\\0", spell)));
            let line =
                format!("p:{name} {place} site=\\{index}:u32{}\n", values.collect::<String>());
            self.control.write_all(line.as_bytes()).context("cannot define a probe")?;
        }
        let id =
            fs::read_to_string(self.tracefs.path(&format!("events/{name}/id")))?.trim().parse()?;
        Ok((id, Fields { start: 16, sizes: vec![8; count] }))
    }
}

fn spell(fetch: &Fetch) -> &str {
    match fetch {
        Fetch::TopOfStack => "$stack0",
    }
}

impl Drop for Definitions {
    fn drop(&mut self) {
        for name in &self.names {
            remove(&self.control, name);
        }
    }
}

/// Only ever for appending: to truncate the file deletes everyone's probes.
fn open_control(tracefs: &Tracefs) -> io::Result<File> {
    OpenOptions::new().append(true).open(tracefs.path(CONTROL))
}

fn remove(mut control: &File, name: &str) {
    let _ = control.write_all(format!("-:{name}\n").as_bytes());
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
    let listing = fs::read(tracefs.path(CONTROL)).ok()?;
    let control = open_control(&tracefs).ok()?;
    let is_orphan = |name: &str| {
        let (pid, token) = name.strip_prefix(GROUP_PREFIX)?.split_once("/p")?.0.split_once('_')?;
        pid.parse::<u32>().ok()?;
        let mut lock = lock_on(u64::from_str_radix(token, 16).ok()?);
        fcntl(&control, FcntlArg::F_OFD_GETLK(&mut lock)).ok()?;
        Some(lock.l_type == libc::F_UNLCK as i16)
    };
    let listing = String::from_utf8_lossy(&listing);
    let names = listing.lines().filter_map(|line| Some(line.split(' ').next()?.split_once(':')?.1));
    for name in names.collect::<std::collections::BTreeSet<_>>() {
        if is_orphan(name) == Some(true) {
            remove(&control, name);
        }
    }
    Some(())
}
