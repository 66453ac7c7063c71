//! Making, listing and removing probe definitions.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;

use super::Tracefs;
use crate::error::explain;

/// What the groups start with that last only as long as one run of rtrace.
pub const TRANSIENT_PREFIX: &str = "rtrace_";
/// Lists and takes definitions of every kind.
const CONTROL: &str = "dynamic_events";

/// One place of one event.
pub struct Definition {
    pub group: String,
    pub name: String,
    pub on_return: bool,
    /// `PATH:OFFSET`, or a kernel symbol.
    pub place: String,
    pub arguments: Vec<String>,
}

/// The line that removes `GROUP/NAME`.
pub fn removal(event: &str) -> String {
    format!("-:{event}\n")
}

fn errno_of(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(0))
}

impl Tracefs {
    /// Only ever for appending: to truncate the file deletes everyone's probes.
    pub fn control(&self) -> Result<File> {
        OpenOptions::new().append(true).open(self.path(CONTROL)).map_err(|error| {
            match errno_of(&error) {
                Errno::ENOENT => {
                    anyhow!("cannot define probes: the kernel needs CONFIG_UPROBE_EVENTS")
                }
                errno => anyhow!("cannot define probes: {}", explain(errno)),
            }
        })
    }

    pub fn definitions(&self) -> Result<Vec<Definition>> {
        let listing = fs::read(self.path(CONTROL))
            .map_err(|error| anyhow!("cannot list the probes: {}", explain(errno_of(&error))))?;
        let parse = |line: &str| {
            let mut words = line.split(' ');
            let (kind, event) =
                words.next()?.split_once(':').filter(|(kind, _)| kind.starts_with(['p', 'r']))?;
            let (group, name) = event.split_once('/')?;
            let (place, on_return) = (words.next()?.into(), kind.starts_with('r'));
            Some(Definition {
                group: group.into(),
                name: name.into(),
                on_return,
                place,
                arguments: words.map(String::from).collect(),
            })
        };
        Ok(String::from_utf8_lossy(&listing).lines().filter_map(parse).collect())
    }

    /// `line` is `KIND:GROUP/NAME PLACE [VALUE...]`.
    pub fn define(&self, line: &str) -> Result<()> {
        let Err(error) = self.control()?.write_all(format!("{line}\n").as_bytes()) else {
            return Ok(());
        };
        let place = line.split(' ').nth(1).unwrap_or_default();
        let function = if place.contains('/') { None } else { place.split('+').next() };
        let is_notrace = |function| {
            self.traceable_functions().is_some_and(|all| {
                !all.lines().any(|line| line.split(' ').next() == Some(function))
            })
        };
        let cause = match (errno_of(&error), function) {
            (Errno::EILSEQ, _) => "that is not the start of an instruction".into(),
            (Errno::EINVAL, Some(_)) if self.last_complaint().is_some_and(|text| !text.contains("register probe")) => self.last_complaint().unwrap_or_default(),
            (Errno::EINVAL, Some(function)) if is_notrace(function) => {
                "the kernel allows no probe there, since the function is marked notrace or is on the kprobe blacklist; probe a caller instead".into()
            }
            (Errno::EINVAL, Some(_)) => "the function is on the kprobe blacklist, or that instruction cannot be probed".into(),
            (Errno::EINVAL | Errno::E2BIG, None) => self.last_complaint().unwrap_or_else(|| error.to_string()),
            (errno, _) => explain(errno),
        };
        Err(anyhow!(cause))
            .with_context(|| format!("cannot probe {}", place.trim_end_matches("+0")))
    }

    /// The kernel's own words on the last definition that it refused.
    fn last_complaint(&self) -> Option<String> {
        let log = fs::read_to_string(self.path("error_log")).ok()?;
        Some(log.lines().rev().find_map(|line| line.split_once("error: "))?.1.into())
    }

    /// `event` is `GROUP/NAME`.
    pub fn remove(&self, event: &str) -> Result<()> {
        self.control()?.write_all(removal(event).as_bytes()).map_err(|error| {
            match errno_of(&error) {
                Errno::EBUSY => anyhow!("it is in use"),
                errno => anyhow!(explain(errno)),
            }
        })
    }
}
