//! What is traced: a command that we start, or threads that already run. Depends on `model` and `os`.

mod attach;
mod children;
mod command;
mod daemon;
mod group_signals;
mod inherited;
mod launch;
pub mod privileged;
mod readers;
mod supervise;

pub use attach::Attached;
pub use command::{Command, ExecFailure, Launch, is_on_path};
pub use daemon::Daemon;
pub use group_signals::GroupSignalDetector;
pub use inherited::Inherited;
pub use launch::Suspended;
pub use readers::readers_of;
pub use supervise::{End, Interruption, Order, Progress, Supervisor, Watched};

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

impl Scope {
    /// Those that it lists or has launched, each with one thread that lives.
    pub fn processes(&self) -> Vec<(Pid, Tid)> {
        let mut threads = self.threads();
        threads.sort();
        threads.dedup_by_key(|(pid, _)| *pid);
        threads
    }

    /// The process that we have started, which is part of rtrace until its exec.
    pub fn launched(&self) -> Option<Pid> {
        match self {
            Self::Launched(pid) => Some(*pid),
            Self::Listed { .. } => None,
            Self::System { launched, .. } => *launched,
        }
    }
}

/// A group of the unified hierarchy.
pub struct Cgroup {
    pub id: u64,
    /// How many groups are above it.
    pub level: u32,
}
