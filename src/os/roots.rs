//! The folders that processes' absolute paths start from.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::rooted_path::{RootedPath, handle};
use crate::model::Tid;

/// Further ones are reached through their processes, while those live.
const MOST_HELD: usize = 64;

#[derive(Clone, Debug)]
pub enum Root {
    Ours,
    /// A thread's, which can be reached only while the thread lives.
    OfThread(Tid),
    /// Held open, so that a container's files outlive its processes.
    Held(Arc<File>),
}

impl Root {
    /// None if the thread has ended.
    pub fn hold(tid: Tid) -> Option<Self> {
        Self::OfThread(tid).folder().ok().map(Self::Held)
    }

    pub fn is_ours(&self) -> bool {
        matches!(self, Self::Ours)
    }

    pub fn join(&self, path: impl Into<PathBuf>) -> RootedPath {
        RootedPath { root: self.clone(), path: path.into() }
    }

    pub(super) fn folder(&self) -> io::Result<Arc<File>> {
        match self {
            Self::Ours => handle(Path::new("/")).map(Arc::new),
            Self::OfThread(tid) => handle(format!("/proc/{tid}/root").as_ref()).map(Arc::new),
            Self::Held(folder) => Ok(folder.clone()),
        }
    }
}

/// A folder's device and inode, and the mount namespace that it is seen in.
type Identity = [u64; 3];

/// The roots of the containers that have been seen, each held once.
#[derive(Default)]
pub struct Roots(Vec<(Identity, Root)>);

fn identity(process: &str) -> Option<Identity> {
    let [root, mounts] =
        ["root", "ns/mnt"].map(|link| std::fs::metadata(format!("/proc/{process}/{link}")).ok());
    Some([root.as_ref()?.dev(), root?.ino(), mounts?.ino()])
}

impl Roots {
    /// None if the thread has ended.
    pub fn of(&mut self, tid: Tid) -> Option<Root> {
        let theirs = identity(&tid.to_string())?;
        if Some(theirs) == identity("self") {
            return Some(Root::Ours);
        }
        if let Some((_, root)) = self.0.iter().find(|(known, _)| *known == theirs) {
            return Some(root.clone());
        }
        if self.0.len() == MOST_HELD {
            return Some(Root::OfThread(tid));
        }
        let root = Root::hold(tid)?;
        self.0.push((theirs, root.clone()));
        Some(root)
    }

    /// The latest first.
    pub fn all(&self) -> impl Iterator<Item = &Root> {
        self.0.iter().rev().map(|(_, root)| root)
    }
}
