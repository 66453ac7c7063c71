//! Each thread, resource, stack and part of a path, kept once and known by its number.

use rustc_hash::FxHashMap;

use super::resources::Resource;
use crate::answers::numbered::Numbered;
use crate::model::{Comm, Pid, Stack, Tid, WakerKind};

/// Past these, the rest share one entry. Together they take some 200 MB.
const MOST_THREADS: usize = 200_000;
const MOST_RESOURCES: usize = 100_000;
const MOST_STACKS: usize = 30_000;
const MOST_PARTS: usize = 500_000;
pub const OTHERS: &[u8] = b"[others]";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WhoId(u32);
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ResourceId(u32);
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(u32);
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PartId(pub u32);

/// A thread, under one of its names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Who {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Comm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum State {
    Running,
    Queued,
    /// Queued, while its cgroup had no quota left.
    Throttled,
    Blocked,
}

/// What has ended a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Waker {
    Thread(WhoId),
    Interrupt,
    Unknown,
    /// The engine sees no wakers.
    Unseen,
    /// The trace ended first.
    NotYet,
}

/// One way of spending time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Part {
    pub who: WhoId,
    pub state: State,
    /// What it is blocked on.
    pub resource: Option<ResourceId>,
    pub waker: Option<Waker>,
    /// Where it was blocked. For a thread that runs, where it then ended the wait of another.
    pub stack: Option<StackId>,
    /// What that other thread waited for.
    pub holds_up: Option<ResourceId>,
}

#[derive(Default)]
pub struct Tables {
    threads: Numbered<Who>,
    resources: Numbered<Resource>,
    stacks: Vec<Stack>,
    stack_numbers: FxHashMap<Vec<u8>, StackId>,
    parts: Numbered<Part>,
    pub has_overflowed: bool,
}

impl Part {
    pub fn plain(who: WhoId, state: State) -> Self {
        Self { who, state, resource: None, waker: None, stack: None, holds_up: None }
    }
}

impl Waker {
    pub fn without_thread(kind: WakerKind) -> Self {
        match kind {
            WakerKind::Interrupt => Self::Interrupt,
            WakerKind::Unseen => Self::Unseen,
            _ => Self::Unknown,
        }
    }
}

impl Tables {
    pub fn add_who(&mut self, who: Who) -> WhoId {
        WhoId(self.threads.number_within(&who, MOST_THREADS).unwrap_or_else(|| self.others().0))
    }

    fn others(&mut self) -> WhoId {
        self.has_overflowed = true;
        WhoId(self.threads.number(&Who { pid: Pid(0), tid: Tid(0), comm: Comm::new(OTHERS) }))
    }

    pub fn add_resource(&mut self, resource: &Resource) -> ResourceId {
        ResourceId(self.resources.number_within(resource, MOST_RESOURCES).unwrap_or_else(|| {
            self.has_overflowed = true;
            self.resources.number(&Resource::new(resource.kind, OTHERS))
        }))
    }

    pub fn add_stack(&mut self, stack: Stack) -> Option<StackId> {
        let identity = stack.identity();
        if self.stacks.len() >= MOST_STACKS && !self.stack_numbers.contains_key(&identity) {
            self.has_overflowed = true;
            return None;
        }
        Some(*self.stack_numbers.entry(identity).or_insert_with(|| {
            self.stacks.push(stack);
            StackId(self.stacks.len() as u32 - 1)
        }))
    }

    pub fn add_part(&mut self, part: &Part) -> PartId {
        PartId(self.parts.number_within(part, MOST_PARTS).unwrap_or_else(|| {
            let who = self.others();
            self.parts.number(&Part::plain(who, part.state))
        }))
    }

    pub fn who(&self, id: WhoId) -> &Who {
        &self.threads.values[id.0 as usize]
    }

    pub fn resource(&self, id: ResourceId) -> &Resource {
        &self.resources.values[id.0 as usize]
    }

    pub fn stack(&self, id: Option<StackId>) -> Option<&Stack> {
        self.stacks.get(id?.0 as usize)
    }

    pub fn part(&self, id: PartId) -> &Part {
        &self.parts.values[id.0 as usize]
    }
}
