//! The two engines. Each answers for what it can do, and finds that out by trying.

use std::fmt;

use nix::errno::Errno;

use super::{Request, kernel, kernel_checks, ptrace};
use crate::fetch::Copying;
use crate::model::Clock;
use crate::os::{limits, procfs};
use crate::probe::{Feed, Plan};
use crate::spec::{CallSelection, Terms};
use crate::target::Scope;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Kernel,
    Ptrace,
}

/// The kinds of thing that a capture asks for. They are known before any file has been read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// With signals and exits.
    pub system_calls: bool,
    /// Function probes and markers.
    pub uprobes: bool,
    pub kprobes: bool,
    /// Kernel functions that may turn out to be lasting probes, which need no kprobe of ours.
    pub kernel_names: bool,
    pub io_uring: bool,
    pub tracepoints: bool,
    pub counters: bool,
    pub hardware_counters: bool,
    /// All processes, or only some CPUs.
    pub whole_machine: bool,
    pub attaches: bool,
    /// What the target must be stopped for, in words.
    pub stops: Option<&'static str>,
}

/// Why an engine cannot do something, for this user on this machine.
#[derive(Clone, Debug)]
pub struct Unsupported {
    pub cause: String,
    pub remedy: String,
    /// The engine could, with more of something that the user can raise.
    pub is_shortage: bool,
}

/// An engine that has what it needs, and has not touched the target yet.
pub enum Prepared {
    Kernel(Box<kernel::Prepared>),
    Ptrace,
}

impl Engine {
    /// What is asked for that this engine can never do, anywhere.
    pub fn never_does(self, needs: &Needs) -> Option<&'static str> {
        match self {
            Self::Kernel => needs.stops,
            Self::Ptrace => ptrace::never_does(needs),
        }
    }

    /// The tries that are quick, and need no plan.
    pub fn check(self, needs: &Needs) -> Result<(), Unsupported> {
        match self {
            Self::Kernel => kernel_checks::check(needs),
            Self::Ptrace => ptrace::check(needs),
        }
    }

    /// Why this engine, which can do what is asked, would miss events that the other sees.
    pub fn hazard(self, request: &Request<'_>) -> Option<String> {
        match self {
            Self::Kernel => kernel::hazard(request),
            Self::Ptrace => None,
        }
    }

    /// Call once `check` has passed. The kernel engine loads its programs here, which is the only
    /// way to learn whether this kernel takes them.
    pub fn prepare(self, request: &Request<'_>) -> Result<Prepared, Unsupported> {
        match self {
            Self::Kernel => kernel::Prepared::new(request).map(Box::new).map(Prepared::Kernel),
            Self::Ptrace => Ok(Prepared::Ptrace),
        }
    }

    /// Goes through both steps, for a capture of nothing.
    pub fn try_out(self, needs: Needs) -> Result<(), Unsupported> {
        self.check(&needs)?;
        let calls = CallSelection::new(&[], &Terms::default(), needs.system_calls);
        let qualifiers = Default::default();
        let request = Request {
            scope: &Scope::Listed { processes: Vec::new(), threads: Vec::new() },
            inherit: true,
            cpus: None,
            clock: Clock::new(libc::CLOCK_MONOTONIC, true),
            calls: &calls.expect("no spec can be wrong"),
            needs,
            call_needs: super::CallNeeds::WholeCalls,
            copying: Copying { arguments: true, descriptors: true, ..Copying::default() },
            plan: &Plan::default(),
            copies_interpreters: false,
            names_uring: false,
            needs_mappings: false,
            moves_probed_code: false,
            is_snapshot: false,
            ring_size: None,
            verbosity: 0,
            ptrace: ptrace::PtraceOptions::new(&qualifiers),
        };
        self.prepare(&request).map(drop)
    }
}

impl Needs {
    /// A spec can turn out to be a lasting probe, and a lasting probe one of our own.
    pub fn of_plan(self, plan: &Plan) -> Self {
        let has = |test: fn(&Feed) -> bool| plan.sources.iter().any(|source| test(&source.feed));
        Self {
            uprobes: plan.has_sites_in_programs(),
            kprobes: plan.has_sites_in_kernel(),
            kernel_names: false,
            tracepoints: has(|feed| matches!(feed, Feed::Defined(_))),
            counters: has(|feed| matches!(feed, Feed::Counter(_))),
            ..self
        }
    }
}

impl Unsupported {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into(), is_shortage: false }
    }

    /// For a call that the capabilities should have allowed.
    pub(super) fn refused(call: &str, option: &str, errno: Errno) -> Self {
        if let Some(remedy) = limits::remedy(errno) {
            let cause = format!("{call} has failed ({})", errno.desc());
            return Self { cause, remedy, is_shortage: true };
        }
        let is_filtered = procfs::own_property("Seccomp").is_some_and(|mode| mode == "2");
        let remedy = match errno {
            Errno::EPERM | Errno::ENOSYS if is_filtered => format!(
                "let the seccomp filter allow {call}; in Docker, add --security-opt seccomp=unconfined"
            ),
            Errno::ENOSYS => format!("build the kernel with {option}"),
            Errno::EMFILE => "raise the limit on open files with `ulimit -n`".into(),
            _ => format!("let the security module (AppArmor or SELinux) allow {call}"),
        };
        let cause = format!("the kernel refuses {call} ({})", errno.desc());
        Self { cause, remedy, is_shortage: errno == Errno::EMFILE }
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.cause, self.remedy)
    }
}
