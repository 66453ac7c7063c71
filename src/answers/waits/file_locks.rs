//! Who has the lock that a thread asks for with `flock` or `fcntl`.

use super::{Awaited, Resource, Thread};
use crate::model::Abi;
use crate::os::file_locks::{Family, Lock, REQUEST_SIZE};
use crate::os::open_files::{OpenFile, OpenFiles};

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
        Some(Lock::of_flock(command as i32))
    } else if call.abi == Abi::Native {
        let request = thread.process.bytes(address, REQUEST_SIZE);
        request.and_then(|request| Lock::asked(&request, family, Some(&file)))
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
        asked.rivals(theirs).any(|held| !is_own(&held))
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
