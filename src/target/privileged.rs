//! Programs that gain privileges at their exec, which neither engine can trace as it does others.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statvfs::{FsFlags, statvfs};

use crate::model::Tid;
use crate::os::procfs;

/// How the program would raise the rights of a thread with these ids.
fn gain(program: &Path, uid: u32, gid: u32) -> Option<&'static str> {
    let found = program.metadata().ok()?;
    statvfs(program).ok().filter(|mount| !mount.flags().contains(FsFlags::ST_NOSUID))?;
    let path = CString::new(program.as_os_str().as_bytes()).ok()?;
    // SAFETY: both strings are live, and with no room the kernel writes nothing.
    let has_capabilities = unsafe {
        libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0)
    } > 0;
    let kinds = [
        (found.mode() & libc::S_ISUID != 0 && found.uid() != uid, "is setuid"),
        (found.mode() & libc::S_ISGID != 0 && found.gid() != gid, "is setgid"),
        (has_capabilities && uid != 0, "has file capabilities"),
    ];
    kinds.into_iter().find(|(applies, _)| *applies).map(|(_, kind)| kind)
}

/// The first of the ids on a line of the status, which is the real one, or the next.
fn id(tid: Tid, line: &str, index: usize) -> Option<u32> {
    procfs::property(tid, "status", line)?.split_whitespace().nth(index)?.parse().ok()
}

/// The warning for a thread that has just run exec under ptrace.
pub fn under_ptrace(tid: Tid) -> Option<String> {
    if procfs::has_capability(linux_raw_sys::general::CAP_SYS_PTRACE) {
        return None;
    }
    let link = format!("/proc/{tid}/exe");
    let Ok(program) = std::fs::read_link(&link) else {
        let name = String::from_utf8_lossy(procfs::comm(tid)?.as_bytes()).into_owned();
        return Some(format!(
            "{name} may not be read by this user, so its arguments are shown as addresses, and it has no stacks or probes; run rtrace as root"
        ));
    };
    let kind = gain(link.as_ref(), id(tid, "Uid", 0)?, id(tid, "Gid", 0)?)?;
    Some(format!(
        "{} {kind}, but the kernel withholds those rights from a program that an ordinary user traces, so it may fail; run rtrace as root",
        program.display()
    ))
}

const DETACHED: &str = "the kernel ends perf events at such an exec, so it and its children have no probes, samples or named stacks; their system calls are still traced. --engine ptrace, as root, keeps all but the samples";

/// The warning for a program that is about to be launched with perf events on it.
pub fn before_perf(program: &Path, uid: u32, gid: u32) -> Option<String> {
    Some(format!("{} {}, and {DETACHED}", program.display(), gain(program, uid, gid)?))
}

/// The warning for a thread whose perf events have ended, if it has not.
pub fn after_perf(tid: Tid) -> Option<String> {
    const EXITING: u64 = 4;
    // This fails first for nearly all, and costs least.
    let program = std::fs::read_link(format!("/proc/{tid}/exe")).ok()?;
    procfs::task_flags(tid).filter(|flags| flags & EXITING == 0)?;
    // A first thread also ends when another one runs exec, and that one then has its id.
    let (uid, gid) = (id(tid, "Uid", 0)?, id(tid, "Gid", 0)?);
    let is_raised = id(tid, "Uid", 1)? != uid || id(tid, "Gid", 1)? != gid;
    let link = format!("/proc/{tid}/exe");
    let is_sealed = uid != 0 && Path::new(&link).metadata().ok()?.mode() & 0o044 == 0;
    (is_raised || is_sealed || gain(link.as_ref(), uid, gid).is_some()).then_some(())?;
    Some(format!(
        "process {tid} has gained privileges by running {}, and {DETACHED}",
        program.display()
    ))
}
