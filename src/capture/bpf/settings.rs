//! The constants that each instance of the program is loaded with.

use anyhow::Result;
use bytemuck::Zeroable;

use super::layouts::{
    CACHE_LINE, ListedKey, Listing, SCRATCH_FIELDS, ScopeKind, Settings, WINDOWS_SIZE, WantedName,
};
use crate::arch::KERNEL_REGISTERS_SIZE;
use crate::capture::Request;
use crate::capture::stacks::{LEAF_FRAMES, MOST_FRAME_RECORDS};
use crate::fetch::{Code, Limits};
use crate::interpreter;
use crate::model::SlotHeader;
use crate::os::procfs;
use crate::spec::CallGraph;
use crate::target::{NamePattern, Scope};

/// The program copies a stack, and a string, no more than this at a time.
pub const PIECE: usize = 4096;
const SLOT: usize = size_of::<SlotHeader>();
/// FNV's prime.
pub const PATH_HASH_FACTOR: u64 = 0x100_0000_01b3;

/// As `groups.h` computes it.
fn path_hash(path: &std::path::Path) -> u64 {
    let bytes = path.as_os_str().as_encoded_bytes().iter();
    bytes.fold(1, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(PATH_HASH_FACTOR))
}

impl Settings {
    /// Those that say which threads are traced, and are the same for every instance.
    pub fn for_scope(request: &Request<'_>) -> Result<Self> {
        let (scope, uid, cgroup, name) = match request.scope {
            Scope::Launched(_) => (ScopeKind::Launched, None, None, None),
            Scope::Listed { .. } => (ScopeKind::Listed, None, None, None),
            Scope::System { uid, cgroup, name, .. } => {
                (ScopeKind::System, *uid, cgroup.as_ref(), name.as_deref())
            }
        };
        let mut cpus = [0; 1024];
        for &cpu in request.cpus.unwrap_or_default() {
            cpus[cpu as usize / 8] |= 1 << (cpu % 8);
        }
        Ok(Self {
            cgroup: cgroup.map_or(0, |group| group.id),
            cgroup_path_hash: cgroup.map_or(0, |group| path_hash(&group.path)),
            name: name.map_or(
                WantedName::zeroed(),
                |&NamePattern { steps, stars, last, .. }| WantedName {
                    is_set: 1,
                    stars,
                    last,
                    steps,
                },
            ),
            cgroup_level: cgroup.map_or(0, |group| group.level),
            uid: uid.unwrap_or(u32::MAX),
            scope: scope as u32,
            inherit: request.inherit.into(),
            pid_namespace: procfs::pid_namespace()?.unwrap_or(0),
            own_pid: std::process::id(),
            launched_pid: request.scope.launched().map_or(u32::MAX, |pid| pid.0),
            filter_cpus: request.cpus.is_some().into(),
            cpus,
            ..Self::zeroed()
        })
    }

    /// As `with_room`. Where `request` asks for it, each stack also comes with any interpreter's
    /// frames, by a program that is added to `code`.
    pub fn with_stacks(
        mut self,
        request: &Request<'_>,
        code: &mut Code,
        limits: Limits,
        stacks: impl Iterator<Item = CallGraph>,
    ) -> Self {
        let mut stacks = stacks.peekable();
        if request.copies_interpreters && stacks.peek().is_some() {
            self = self.with_interpreters(code);
        }
        self.with_room(limits, stacks)
    }

    pub fn with_interpreters(self, code: &mut Code) -> Self {
        let interpreter_program = code.add(&interpreter::program());
        Self { interpreter_program, interpreter_limits: interpreter::limits(), ..self }
    }

    /// Makes room in a record for what `limits` allow, and for the largest of the stacks.
    pub fn with_room(self, limits: Limits, stacks: impl Iterator<Item = CallGraph>) -> Self {
        let in_pieces = |size: usize| size + (size / PIECE + 2) * (SLOT + 8);
        let copied = |graph: CallGraph| {
            if graph.frame_pointers {
                in_pieces(LEAF_FRAMES) + MOST_FRAME_RECORDS * (SLOT + 16)
            } else {
                // A signal's handler may have a stack of its own.
                in_pieces(graph.stack_size as usize) + in_pieces(graph.thread_stack_size() as usize)
            }
        };
        let mut bounds = limits;
        if self.interpreter_program != 0 {
            let Limits { room, longest_copy, .. } = self.interpreter_limits;
            let longest = longest_copy.max(limits.longest_copy) as usize;
            bounds = Limits::new(limits.size() + SLOT + room as usize, longest, 0);
        }
        let kernel_chain = usize::from(self.is_in_kernel) * (SLOT + PIECE);
        let before = bounds.size() + kernel_chain + SLOT + KERNEL_REGISTERS_SIZE;
        let stack_room = stacks.map(copied).max().map(|size| before + size);
        Self {
            limits,
            bounds,
            stack_room: stack_room.unwrap_or(0) as u32,
            most_slot_bytes: stack_room.map_or(bounds.size(), |room| room + SLOT + PIECE) as u32,
            ..self
        }
    }

    /// The verifier cannot tell that a string's last piece ends within its limit.
    pub fn scratch_size(&self) -> u32 {
        let slots = self.most_slot_bytes + self.bounds.longest_copy.min(PIECE as u32);
        let windows = if self.interpreter_program == 0 { 0 } else { WINDOWS_SIZE };
        (SCRATCH_FIELDS + slots as usize + windows).next_multiple_of(CACHE_LINE) as u32
    }
}

/// The keys of the `listed` map.
pub fn listed(request: &Request<'_>) -> Vec<ListedKey> {
    let key = |listing: Listing, id| ListedKey { listing: listing as u32, id };
    match request.scope {
        Scope::Launched(_) => Vec::new(),
        Scope::Listed { processes, threads } if request.inherit => {
            let processes = processes.iter().map(|pid| key(Listing::Process, pid.0));
            processes.chain(threads.iter().map(|(_, tid)| key(Listing::Thread, tid.0))).collect()
        }
        Scope::Listed { .. } => {
            request.scope.threads().iter().map(|(_, tid)| key(Listing::Thread, tid.0)).collect()
        }
        Scope::System { excluded, .. } => {
            excluded.iter().map(|pid| key(Listing::Excluded, pid.0)).collect()
        }
    }
}
