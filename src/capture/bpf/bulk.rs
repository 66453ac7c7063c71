//! Attaches very many uprobes at once, by links of the kind `uprobe_multi`.
//!
//! Such a link is for one process, or else makes all that map the file pay. So each traced process
//! gets links of its own, which `linker.rs` makes for those that start later.

use std::os::fd::{AsFd, OwnedFd, RawFd};

use anyhow::{Context, Result};

use super::layouts::PATH_PREFIX;
use super::sys;
use crate::capture::{Request, refusals};
use crate::model::Pid;
use crate::os::btf::KernelTypes;
use crate::os::procfs;
use crate::probe::Plan;
use crate::target::Scope;

/// It came with Linux 6.12. Earlier links miss a process's other threads, or take long to close.
pub const SIGN_OF_SOUND_LINKS: &str = "uprobe_unregister_nosync";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attaching {
    ByHooks,
    /// To the whole system, or to processes whose children are not followed.
    Once,
    ToEachProcess,
}

impl Attaching {
    pub fn choose(request: &Request<'_>, types: &KernelTypes) -> Self {
        // A link finds its process's memory through the first thread.
        let lacks_first_thread = |pid: &Pid| procfs::start_time(pid.main_thread()).is_none();
        if request.plan.process_starts.is_empty()
            || types.function_id(SIGN_OF_SOUND_LINKS).is_none()
            || request.scope.processes().iter().any(|(pid, _)| lacks_first_thread(pid))
        {
            Self::ByHooks
        } else if request.inherit && !matches!(request.scope, Scope::System { .. }) {
            Self::ToEachProcess
        } else {
            Self::Once
        }
    }
}

/// The places in one file.
pub struct Bulk {
    /// Our descriptor of it.
    pub file: RawFd,
    /// Each one's offset, and its first site.
    pub places: Vec<(u64, u64)>,
}

pub struct BulkProbes {
    pub program: OwnedFd,
    pub files: Vec<Bulk>,
}

/// One process's, each with its file.
pub type Links = Vec<(RawFd, OwnedFd)>;

impl BulkProbes {
    /// To every process, for the id zero.
    pub fn attach(&self, pid: Pid) -> Result<Links> {
        let attach = |bulk: &Bulk| Ok((bulk.file, self.attach_some(bulk.file, &bulk.places, pid)?));
        self.files.iter().map(attach).collect::<Result<_>>().context("cannot attach the probes")
    }

    fn attach_some(&self, file: RawFd, places: &[(u64, u64)], pid: Pid) -> Result<OwnedFd> {
        let (offsets, cookies): (Vec<_>, Vec<_>) = places.iter().copied().unzip();
        let path = format!("{PATH_PREFIX}{file}");
        sys::attach_to_offsets(self.program.as_fd(), &path, (&offsets, &cookies), pid.0)
    }

    /// As `attach`, but any place whose instruction the kernel refuses is left out for good.
    pub fn attach_accepted(&mut self, pid: Pid, plan: &Plan) -> Result<Links> {
        match self.attach(pid) {
            Err(error) if refusals::is_refusal(&error) => {}
            outcome => return outcome,
        }
        for index in 0..self.files.len() {
            let Bulk { file, places } = &self.files[index];
            let refused =
                refusals::find(places, &|some| self.attach_some(*file, some, pid).map(drop));
            refusals::report(plan, *file, refused.iter().map(|(offset, _)| *offset));
            self.files[index].places.retain(|place| !refused.contains(place));
        }
        self.files.retain(|bulk| !bulk.places.is_empty());
        self.attach(pid)
    }
}
