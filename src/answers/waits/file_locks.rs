//! Who has the lock that a thread asks for with `flock` or `fcntl`.
//!
//! /proc/locks names the process that took a lock, which may have ended or be none. A descriptor's
//! fdinfo lists the locks that are held through it now.

use std::ops::RangeInclusive;

use super::Resource;
use super::files::{OpenFile, OpenFiles};
use super::{Awaited, Thread};
use crate::model::{Abi, little_endian};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Flock,
    Posix,
    OpenFile,
}

struct Lock {
    family: Family,
    is_exclusive: bool,
    bytes: RangeInclusive<i64>,
}

impl Lock {
    /// From a line such as `1: POSIX ADVISORY WRITE 812 fe:01:1234 0 EOF`.
    fn parse(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let [_, family, _, access, _, _, first, last] = words[..] else { return None };
        let family = match family {
            "FLOCK" => Family::Flock,
            "POSIX" => Family::Posix,
            "OFDLCK" => Family::OpenFile,
            _ => return None,
        };
        let last = if last == "EOF" { i64::MAX } else { last.parse().ok()? };
        Some(Self { family, is_exclusive: access == "WRITE", bytes: first.parse().ok()?..=last })
    }

    /// From the `struct flock` of a 64-bit program.
    fn asked(thread: &Thread, file: &OpenFile, family: Family, address: u64) -> Option<Self> {
        let bytes = thread.process.bytes(address, 24)?;
        let [kind, whence, start, size] =
            [0..2, 2..4, 8..16, 16..24].map(|place| little_endian(&bytes[place]) as i64);
        let start = start.checked_add(match whence as i32 {
            libc::SEEK_CUR => file.facts("pos:").first()?.parse().ok()?,
            libc::SEEK_END => file.size as i64,
            _ => 0,
        })?;
        let bytes = match size {
            0 => start..=i64::MAX,
            1.. => start..=start.checked_add(size - 1)?,
            _ => start.checked_add(size)?..=start.checked_sub(1)?,
        };
        Some(Self { family, is_exclusive: kind == libc::F_WRLCK.into(), bytes })
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        (self.family == Family::Flock) == (other.family == Family::Flock)
            && (self.is_exclusive || other.is_exclusive)
            && self.bytes.start() <= other.bytes.end()
            && other.bytes.start() <= self.bytes.end()
    }
}

/// None for an `fcntl` that asks for no lock.
pub fn awaited(thread: &Thread, files: &OpenFiles) -> Option<Awaited> {
    let call = thread.call?;
    let [fd, command, address, ..] = call.registers;
    let file = OpenFile::new(thread.pid, thread.tid, fd as i32)?;
    let (kind, family) = match (thread.call_name()?, command as i32) {
        ("flock", _) => ("flock", Family::Flock),
        (_, libc::F_SETLKW) => ("posix-lock", Family::Posix),
        (_, libc::F_OFD_SETLKW) => ("ofd-lock", Family::OpenFile),
        _ => return None,
    };
    let asked = if family == Family::Flock {
        let is_exclusive = command as i32 & libc::LOCK_EX != 0;
        Some(Lock { family, is_exclusive, bytes: 0..=i64::MAX })
    } else if call.abi == Abi::Native {
        Lock::asked(thread, &file, family, address)
    } else {
        None
    };
    let Some(asked) = asked else {
        let resource = Resource::unheld(kind, file.path(), "the request cannot be read");
        return Some(Awaited::new(resource, false));
    };
    let holders = files.holders(file.key, |theirs| {
        let is_own = |held: &Lock| {
            held.family == family
                && if family == Family::Posix {
                    theirs.pid == file.pid
                } else {
                    is_same(theirs, &file)
                }
        };
        let mut held = theirs.locks().iter().filter_map(|line| Lock::parse(line));
        held.any(|held| held.conflicts_with(&asked) && !is_own(&held))
    });
    let resource = Resource::unheld(kind, file.path(), "no process that you may look at has it");
    Some(Awaited::new(resource.held_by(holders), files.knows_all_holders(file.key)))
}

/// Whether both come from one `open`, and so own the same locks.
fn is_same(one: &OpenFile, other: &OpenFile) -> bool {
    const KCMP_FILE: libc::c_long = 0;
    let (fds, tids) = ([one.fd, other.fd].map(libc::c_long::from), [one.tid.0, other.tid.0]);
    // SAFETY: the call takes no pointer.
    let order =
        unsafe { libc::syscall(libc::SYS_kcmp, tids[0], tids[1], KCMP_FILE, fds[0], fds[1]) };
    order == 0 || (one.pid, one.fd) == (other.pid, other.fd)
}
