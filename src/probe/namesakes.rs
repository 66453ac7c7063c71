//! Noticing a process that maps another file in place of a probed one, as a container's do.
//!
//! A probe belongs to one file, so its hits in that process would otherwise go missing in silence.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{Plan, ProbeFile};
use crate::binary::Elf;
use crate::model::{FileIdentity, Mapping, Pid, ProcessAddress, Tid};
use crate::os::procfs;

const MOST_WARNINGS: usize = 10;

pub struct Namesakes {
    probed: Vec<Rc<ProbeFile>>,
    warned: HashSet<(PathBuf, FileIdentity)>,
    /// The latest mappings that have the build-id of a probed file, and so may be of a copy of it.
    suspects: VecDeque<Suspect>,
}

struct Suspect {
    tid: Tid,
    range: Range<u64>,
    path: PathBuf,
    identity: FileIdentity,
    probed: PathBuf,
}

impl Namesakes {
    pub fn new(plan: &Plan) -> Self {
        Self { probed: plan.files(), warned: HashSet::new(), suspects: VecDeque::new() }
    }

    /// Once for each file, and only where it is sure to be none of the probed ones.
    pub fn warning(&mut self, pid: Pid, tid: Tid, mapping: &Mapping<'_>) -> Option<String> {
        if self.probed.is_empty() {
            return None;
        }
        let path = Elf::mapped_name(mapping, Some(tid));
        self.note_if_suspect(tid, mapping, path);
        let wanted = mapping.has_file().then(|| unversioned(path))??;
        let is_meant = |file: &&Rc<ProbeFile>| match file.was_named_by_path.get() {
            true => file.binary.elf.path == path,
            false => unversioned(&file.binary.elf.path) == Some(wanted),
        };
        let meant = self.probed.iter().find(is_meant)?.binary.elf.path.clone();
        if !self.probed.iter().all(|file| is_another(file, tid, mapping, path)) {
            return None;
        }
        self.warn_once(pid, path, mapping.identity, &meant)
    }

    fn note_if_suspect(&mut self, tid: Tid, mapping: &Mapping<'_>, path: &Path) {
        /// The kernel engine's verdict follows a mapping within the same system call.
        const MOST_SUSPECTS: usize = 256;
        let Mapping { start, size, identity, .. } = *mapping;
        let range = start.0..start.0.saturating_add(size);
        self.suspects.retain(|earlier| {
            earlier.tid != tid
                || earlier.range.end <= range.start
                || earlier.range.start >= range.end
        });
        let is_same_build = |file: &&Rc<ProbeFile>| {
            identity.build_id().is_some() && identity.is_of(file.binary.elf.build_id())
        };
        if let Some(file) = self.probed.iter().find(is_same_build) {
            let (path, probed) = (path.into(), file.binary.elf.path.clone());
            self.suspects.push_front(Suspect { tid, range, path, identity, probed });
            self.suspects.truncate(MOST_SUSPECTS);
        }
    }

    /// The kernel has said that the file which the thread has just mapped there has no probes.
    pub fn on_unprobed_code(&mut self, pid: Pid, tid: Tid, at: ProcessAddress) -> Option<String> {
        let position =
            self.suspects.iter().position(|it| it.tid == tid && it.range.contains(&at.0));
        let Suspect { path, identity, probed, .. } = self.suspects.remove(position?)?;
        self.warn_once(pid, &path, identity, &probed)
    }

    fn warn_once(
        &mut self,
        pid: Pid,
        path: &Path,
        identity: FileIdentity,
        probed: &Path,
    ) -> Option<String> {
        let is_new =
            self.warned.len() < MOST_WARNINGS && self.warned.insert((path.into(), identity));
        is_new.then(|| {
            format!(
                "no probe fires in the {} of process {pid}, since it is not the file that was probed, {}; attach with -p, or give its path as uprobe:PATH:FUNCTION",
                path.display(),
                probed.display()
            )
        })
    }
}

/// `libc` for both `libc.so.6` and `libc-2.31.so`. A program's name stays whole.
fn unversioned(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?;
    let Some((stem, _)) = name.split_once(".so") else { return Some(name) };
    let is_version = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    Some(stem.rsplit_once('-').filter(|(_, last)| is_version(last)).map_or(stem, |(rest, _)| rest))
}

/// A copy of the same build passes too.
pub fn may_be(file: &ProbeFile, mapping: &Mapping<'_>) -> bool {
    match mapping.identity {
        FileIdentity::Inode { number, .. } => file.id().is_none_or(|id| id.may_be(number)),
        identity => identity.is_of(file.binary.elf.build_id()),
    }
}

fn is_another(file: &ProbeFile, tid: Tid, mapping: &Mapping<'_>, path: &Path) -> bool {
    match mapping.identity {
        FileIdentity::Inode { number, .. } => file.id().is_some_and(|id| !id.may_be(number)),
        FileIdentity::BuildId { .. } if !mapping.identity.is_of(file.binary.elf.build_id()) => true,
        // A copy of the same build shows only while its process lives.
        _ => match (procfs::in_root(tid, path).metadata(), file.id()) {
            (Ok(found), Some(id)) => !id.may_be(found.ino()),
            _ => false,
        },
    }
}
