//! Noticing that overlayfs has put a copy in the place of a probed file, as it does for `chmod`.
//!
//! The uprobes stay with the original. The copy has the same number, and only a later birth.

use std::os::fd::RawFd;
use std::time::SystemTime;

use crate::capture::bpf::Tracer;

/// Each probed file on an overlay: our descriptor of it, its name, and its birth.
#[derive(Default)]
pub struct CopyUps(Vec<(RawFd, String, SystemTime)>);

fn birth(file: RawFd) -> Option<SystemTime> {
    std::fs::metadata(format!("/proc/self/fd/{file}")).ok()?.created().ok()
}

impl CopyUps {
    pub fn watch(tracer: &Tracer) -> Self {
        let files = tracer.mender.files();
        let overlaid = files.iter().filter(|file| file.is_overlaid);
        Self(
            overlaid
                .filter_map(|it| Some((it.handle, it.name.clone(), birth(it.handle)?)))
                .collect(),
        )
    }

    /// One warning for each file that has been copied.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let copied =
            self.0.iter().filter(|(file, _, then)| birth(*file).is_some_and(|now| now != *then));
        copied.map(|(_, name, _)| {
            format!("overlayfs has copied {name} up, so its probes may not have fired in the processes that started since; trace again")
        })
    }
}
