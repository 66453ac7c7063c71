//! The constants that the program is loaded with. `program/shared.h` has the same layout.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use crate::capture::Request;
use crate::os::procfs;
use crate::target::Scope;

/// No one copy is longer, whatever `-s` says.
const LONGEST_COPY: usize = 1 << 20;
/// Enough for a directory listing, a netlink dump or an environment's pointers.
const USUAL_COPY: usize = 64 << 10;
/// The most strings or buffers copied for one list.
const MOST_ITEMS: usize = 8192;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    cgroup: u64,
    cgroup_level: u32,
    uid: u32,
    scope: u32,
    inherit: u32,
    pid_namespace: u32,
    ring_count: u32,
    wake_shift: u32,
    capacity: u32,
    longest_copy: u32,
    string_limit: u32,
    item_limit: u32,
    describe_paths: u32,
    filter_cpus: u32,
    copy_stacks: u32,
    cpus: [u8; 1024],
}

impl Settings {
    pub fn new(request: &Request<'_>, ring_count: usize, ring_size: usize) -> Result<Self> {
        let (scope, uid, cgroup) = match request.scope {
            Scope::Launched(_) => (0, None, None),
            Scope::Listed { .. } => (1, None, None),
            Scope::System { uid, cgroup, .. } => (2, *uid, cgroup.as_ref()),
        };
        let mut cpus = [0; 1024];
        for &cpu in request.cpus.unwrap_or_default() {
            cpus[cpu as usize / 8] |= 1 << (cpu % 8);
        }
        let string_limit = request.copying.limit.min(LONGEST_COPY - 2);
        let longest_copy = USUAL_COPY.max(string_limit + 2);
        let stacks = request
            .calls
            .iter()
            .filter_map(|(.., config)| Some(config.call_graph?.stack_size as usize));
        Ok(Self {
            cgroup: cgroup.map_or(0, |group| group.id),
            cgroup_level: cgroup.map_or(0, |group| group.level),
            uid: uid.unwrap_or(u32::MAX),
            scope,
            inherit: request.inherit.into(),
            pid_namespace: procfs::pid_namespace()?.unwrap_or(0),
            ring_count: ring_count as u32,
            wake_shift: (ring_size / 4).ilog2(),
            capacity: (longest_copy + stacks.max().map_or(0, |size| size + USUAL_COPY / 2)) as u32,
            longest_copy: longest_copy as u32,
            string_limit: string_limit as u32,
            item_limit: request.copying.limit.min(MOST_ITEMS) as u32,
            describe_paths: request.copying.descriptors.into(),
            filter_cpus: request.cpus.is_some().into(),
            copy_stacks: request.calls.have_stacks().into(),
            cpus,
        })
    }

    /// The last segment may start at the capacity; the rest is for the scratch's own fields.
    pub fn scratch_size(&self) -> u32 {
        self.capacity + self.longest_copy + 512
    }
}

/// The keys of the `listed` map.
pub fn listed(request: &Request<'_>) -> Vec<u64> {
    const PROCESS: u64 = 1 << 32;
    const THREAD: u64 = 2 << 32;
    const EXCLUDED: u64 = 3 << 32;
    match request.scope {
        Scope::Launched(_) => Vec::new(),
        Scope::Listed { processes, threads } if request.inherit => {
            let processes = processes.iter().map(|pid| PROCESS | u64::from(pid.0));
            processes.chain(threads.iter().map(|(_, tid)| THREAD | u64::from(tid.0))).collect()
        }
        Scope::Listed { .. } => {
            request.scope.threads().iter().map(|(_, tid)| THREAD | u64::from(tid.0)).collect()
        }
        Scope::System { excluded, .. } => {
            excluded.iter().map(|pid| EXCLUDED | u64::from(pid.0)).collect()
        }
    }
}
