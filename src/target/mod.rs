//! What is traced: a command that we start, or threads that already run. Depends on `model`.

mod attach;
mod command;
pub mod descriptors;
mod inherited;
pub mod kallsyms;
mod launch;
pub mod privileged;
pub mod procfs;
mod readers;
mod roots;
mod supervise;
mod witness;

pub use attach::Attached;
pub use command::Command;
pub use inherited::Inherited;
pub use launch::Suspended;
pub use readers::readers_of;
pub use roots::Roots;
pub use supervise::{End, Fate, Order, Progress, Supervisor, Watched};
pub use witness::Witness;

use crate::model::{Pid, Tid};

/// Which threads are traced.
pub enum Scope {
    /// A suspended process, from its exec on.
    Launched(Pid),
    Listed {
        processes: Vec<Pid>,
        threads: Vec<(Pid, Tid)>,
    },
    System {
        uid: Option<u32>,
        cgroup: Option<Cgroup>,
        excluded: Vec<Pid>,
        /// Ours until its exec.
        launched: Option<Pid>,
    },
}

/// A group of the unified hierarchy.
pub struct Cgroup {
    pub id: u64,
    /// How many groups are above it.
    pub level: u32,
}
