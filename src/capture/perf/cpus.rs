//! The CPUs that perf events are opened on, and noticing one that they do not cover.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::capture::Request;
use crate::os::procfs;
use crate::target::Scope;

const INTERVAL: Duration = Duration::from_millis(100);

pub struct CpuWatch {
    pub covered: Vec<u32>,
    /// Those whose events still work. None where no perf event has anything to deliver.
    working: Option<BTreeSet<u32>>,
    /// Whether an event ends when its CPU goes offline.
    is_system_wide: bool,
    missed: BTreeSet<u32>,
    last_look: Instant,
}

impl CpuWatch {
    /// A thread's event can wait for a CPU that is offline, but one for all threads cannot.
    pub fn new(request: &Request<'_>) -> Result<Self> {
        let is_system_wide = matches!(request.scope, Scope::System { .. });
        let covered = procfs::cpus(if is_system_wide { "online" } else { "present" })?;
        let delivers = request.needs_mappings || !request.plan.sources.is_empty();
        Ok(Self {
            working: delivers.then(|| covered.iter().copied().collect()),
            covered,
            is_system_wide,
            missed: BTreeSet::new(),
            last_look: Instant::now(),
        })
    }

    pub fn look_now_and_then(&mut self) {
        if self.last_look.elapsed() >= INTERVAL {
            self.look();
        }
    }

    fn look(&mut self) {
        self.last_look = Instant::now();
        let Some(working) = &mut self.working else { return };
        let Ok(online) = procfs::cpus("online") else { return };
        self.missed.extend(online.iter().filter(|cpu| !working.contains(cpu)));
        if self.is_system_wide {
            working.retain(|cpu| online.contains(cpu));
        }
    }

    pub fn warning(&mut self) -> Option<String> {
        self.look();
        let cpus: Vec<_> = self.missed.iter().map(u32::to_string).collect();
        (!cpus.is_empty()).then(|| format!("CPU {} came online during the trace, so its tracepoints, counters, lasting probes and new mappings are missing; its system calls and other probes are not", cpus.join(", ")))
    }
}
