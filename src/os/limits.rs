//! Which of this process's limits is behind a failure.

use std::fmt;

use nix::errno::Errno;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::error::Explained;

/// A limit on memory that is set. It is shown with its remedy.
pub struct MemoryLimit {
    option: char,
    bytes: u64,
}

impl fmt::Display for MemoryLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`ulimit -{}` allows only {} KiB, so raise that", self.option, self.bytes >> 10)
    }
}

fn limit(resource: Resource) -> Option<u64> {
    getrlimit(resource).ok().map(|(soft, _)| soft).filter(|&soft| soft != RLIM_INFINITY)
}

pub fn on_memory() -> Option<MemoryLimit> {
    let of = |(resource, option)| Some(MemoryLimit { option, bytes: limit(resource)? });
    [(Resource::RLIMIT_AS, 'v'), (Resource::RLIMIT_DATA, 'd')].into_iter().find_map(of)
}

/// The most address space that this process has had, in bytes.
fn peak_size() -> Option<u64> {
    let kibibytes = super::procfs::own_property("VmPeak")?;
    Some(kibibytes.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}

/// For a call that has failed for want of memory, or of room for one more process or thread.
pub fn remedy(errno: Errno) -> Option<String> {
    // A thread whose stack cannot be mapped fails with EAGAIN too. Others may have ended since.
    const THREAD_STACK: usize = 4 << 20;
    let lacks_room = |limit: &MemoryLimit| {
        let was_full = |peak| limit.option == 'v' && peak + THREAD_STACK as u64 > limit.bytes;
        peak_size().is_some_and(was_full) || memmap2::MmapMut::map_anon(THREAD_STACK).is_err()
    };
    match (errno, on_memory()) {
        (Errno::ENOMEM, Some(limit)) => Some(limit.to_string()),
        (Errno::EAGAIN, Some(limit)) if lacks_room(&limit) => Some(limit.to_string()),
        (Errno::EAGAIN, _) => Some(format!(
            "there are too many processes and threads; raise `ulimit -u`{}, or the cgroup's pids.max",
            limit(Resource::RLIMIT_NPROC)
                .map(|most| format!(", which is {most}"))
                .unwrap_or_default()
        )),
        _ => None,
    }
}

/// The number behind an error, if a system call is its cause.
pub fn errno_of(error: &anyhow::Error) -> Option<Errno> {
    error.chain().find_map(|cause| {
        let of_io =
            cause.downcast_ref().and_then(std::io::Error::raw_os_error).map(Errno::from_raw);
        let explained = cause.downcast_ref().map(|Explained(errno)| *errno);
        of_io.or(explained).or(cause.downcast_ref().copied())
    })
}

/// An error's text, and the remedy if one of these limits is its cause.
pub fn describe(error: &anyhow::Error) -> String {
    let text = format!("{error:#}");
    // Other calls than those that start something mean other things by EAGAIN.
    let errno =
        errno_of(error).filter(|&it| it != Errno::EAGAIN || text.contains("cannot start a"));
    match errno.and_then(remedy) {
        Some(remedy) => format!("{text}; {remedy}"),
        None => text,
    }
}
