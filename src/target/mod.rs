//! What is traced: a command that we start, or threads that already run. Depends on `model` and `os`.

mod attach;
pub mod cgroups;
mod children;
mod command;
mod containers;
mod daemon;
mod group_signals;
mod inherited;
mod launch;
mod name_pattern;
pub mod privileged;
mod readers;
mod supervise;

pub use attach::Attached;
pub use cgroups::{Cgroup, GroupName};
pub use command::{Command, ExecFailure, Launch, is_on_path};
pub use daemon::Daemon;
pub use group_signals::GroupSignalDetector;
pub use inherited::Inherited;
pub use launch::Suspended;
pub use name_pattern::NamePattern;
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
        name: Option<Box<NamePattern>>,
        excluded: Vec<Pid>,
        /// Ours until its exec.
        launched: Option<Pid>,
    },
}

impl Scope {
    /// Those that it lists or has launched, each with one thread that lives.
    pub fn processes(&self) -> Vec<(Pid, Tid)> {
        let mut threads = self.threads();
        tiny_sort::stable::sort(&mut threads);
        threads.dedup_by_key(|(pid, _)| *pid);
        threads
    }

    pub fn cgroup(&self) -> Option<&Cgroup> {
        match self {
            Self::System { cgroup, .. } => cgroup.as_ref(),
            _ => None,
        }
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
