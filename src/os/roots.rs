//! The root folders of containers, held open so that their files outlive their processes.

use std::fs::{File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::procfs;
use crate::model::Tid;

/// Further ones are reached through their processes, while those live.
const MOST_HELD: usize = 64;

/// A folder's device and inode, and the mount namespace that it is seen in.
type Identity = [u64; 3];

#[derive(Default)]
pub struct Roots(Vec<(Identity, PathBuf, File)>);

fn identity(process: &str) -> Option<Identity> {
    let [root, mounts] =
        ["root", "ns/mnt"].map(|link| std::fs::metadata(format!("/proc/{process}/{link}")).ok());
    Some([root.as_ref()?.dev(), root?.ino(), mounts?.ino()])
}

impl Roots {
    /// A path to the thread's root. None if the thread has ended.
    pub fn of(&mut self, tid: Tid) -> Option<PathBuf> {
        let (theirs, link) = (identity(&tid.to_string())?, procfs::root(tid));
        if Some(theirs) == identity("self") {
            return Some("/".into());
        }
        if self.0.len() < MOST_HELD && self.0.iter().all(|(known, ..)| *known != theirs) {
            let held = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(&link).ok()?;
            self.0.push((theirs, format!("/proc/self/fd/{}", held.as_raw_fd()).into(), held));
        }
        Some(
            self.0
                .iter()
                .find(|(known, ..)| *known == theirs)
                .map_or(link, |(_, path, _)| path.clone()),
        )
    }

    pub fn all(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().rev().map(|(_, path, _)| path.as_path())
    }
}
