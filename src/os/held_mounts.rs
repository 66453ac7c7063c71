//! Mount namespaces that are held just past the end of their threads, until their records are decoded.
//!
//! A namespace's descriptor makes no mount in it busy, as that of a folder would.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::procfs;
use crate::model::{Clock, Tid, Timestamp};

const MOST_HELD: usize = 64;
/// Of each. The first ones tend to live longest.
const MOST_THREADS: usize = 16;

struct Held {
    namespace: Arc<File>,
    threads: Vec<Tid>,
    /// When none of those was in it any more.
    left: Option<Timestamp>,
}

fn all() -> MutexGuard<'static, BTreeMap<u32, Held>> {
    static HELD: Mutex<BTreeMap<u32, Held>> = Mutex::new(BTreeMap::new());
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn hold(tid: Tid) -> io::Result<()> {
    let file = File::open(format!("/proc/{tid}/ns/mnt"))?;
    let (inode, mut all) = (file.metadata()?.ino() as u32, all());
    if all.len() < MOST_HELD || all.contains_key(&inode) {
        let new = || Held { namespace: Arc::new(file), threads: Vec::new(), left: None };
        let held = all.entry(inode).or_insert_with(new);
        held.threads.truncate(MOST_THREADS - 1);
        held.threads.push(tid);
        held.left = None;
    }
    Ok(())
}

pub fn get(inode: u32) -> Option<Arc<File>> {
    all().get(&inode).map(|held| held.namespace.clone())
}

/// All records before `decoded` have been.
pub fn let_go(decoded: Timestamp, clock: &Clock) {
    all().retain(|&inode, held| {
        while held.threads.pop_if(|tid| procfs::namespace(*tid, "mnt") != Some(inode)).is_some() {}
        !held.threads.is_empty() || *held.left.get_or_insert_with(|| clock.now()) >= decoded
    });
}
