//! The limits of a process, of its cgroup and of the machine.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use libc::{EAGAIN, EFBIG, EMFILE, ENOMEM, ENOSPC, EPERM};
use linux_raw_sys::general::{
    CAP_IPC_LOCK, CAP_SYS_ADMIN, CAP_SYS_RESOURCE, RLIMIT_AS, RLIMIT_FSIZE, RLIMIT_MEMLOCK,
    RLIMIT_NOFILE, RLIMIT_NPROC,
};

use super::{Failure, capabilities};
use crate::abi::names::process::RESOURCE;
use crate::model::{Cause, Why};
use crate::os::kernel::page_size;
use crate::os::procfs;

const CGROUPS: &str = "/sys/fs/cgroup";
const MOST_CGROUPS: usize = 1 << 14;
/// Every file system allows a file of this size.
const SMALL_FILE: u64 = 1 << 31;

fn number_in(path: impl AsRef<Path>) -> Option<u64> {
    fs::read_to_string(path).ok()?.split_whitespace().find_map(|word| word.parse().ok())
}

/// `name` is a path in /proc/sys.
pub fn setting(name: &str) -> Option<u64> {
    number_in(Path::new("/proc/sys").join(name))
}

fn of_machine(name: &str, what: &str) -> Option<Why> {
    let dotted = name.replace('/', ".");
    Some(Why::new(Cause::Limit, &dotted, format!("{dotted} allows {} {what}", setting(name)?)))
}

fn of_process(failure: &Failure<'_>, resource: u32, what: &str) -> Option<Why> {
    let name = RESOURCE.find(resource.into())?;
    Some(Why::new(
        Cause::Limit,
        name,
        format!("{name} allows {} {what}", failure.credentials.limit(resource)),
    ))
}

pub fn cause(failure: &Failure<'_>) -> Option<Why> {
    let (thread, size) = (&failure.credentials, failure.call.entry.registers[1]);
    let mapped = thread.mapped_pages.saturating_mul(page_size() as u64);
    match (failure.name(), failure.errno) {
        ("inotify_init" | "inotify_init1", EMFILE)
            if has_free_descriptor(failure)? && !failure.has_own_users() =>
        {
            of_machine("fs/inotify/max_user_instances", "inotify instances for each user")
        }
        ("inotify_init" | "inotify_init1" | "fanotify_init", EMFILE)
            if has_free_descriptor(failure)? =>
        {
            None
        }
        ("inotify_add_watch", ENOSPC) if !failure.has_own_users() => {
            of_machine("fs/inotify/max_user_watches", "watches for each user")
        }
        (_, EMFILE) if u64::from(thread.descriptor_room) >= thread.limit(RLIMIT_NOFILE) => {
            of_process(failure, RLIMIT_NOFILE, "open descriptors")
        }
        (_, EFBIG) if thread.limit(RLIMIT_FSIZE) < SMALL_FILE => {
            of_process(failure, RLIMIT_FSIZE, "bytes in a file")
        }
        ("mmap" | "mmap2", ENOMEM) if mapped.saturating_add(size) > thread.limit(RLIMIT_AS) => {
            of_process(
                failure,
                RLIMIT_AS,
                &format!("bytes of mappings, and {mapped} were mapped already"),
            )
        }
        ("mlock" | "mlock2", ENOMEM | EPERM)
            if size > thread.limit(RLIMIT_MEMLOCK) && !thread.has(CAP_IPC_LOCK) =>
        {
            of_process(failure, RLIMIT_MEMLOCK, "bytes of locked memory")
        }
        ("setrlimit" | "prlimit", EPERM) if asks_too_many_descriptors(failure) => {
            of_machine("fs/nr_open", "descriptors at most")
        }
        ("fork" | "vfork" | "clone" | "clone3", EAGAIN) => on_threads(failure),
        _ => None,
    }
}

fn has_free_descriptor(failure: &Failure<'_>) -> Option<bool> {
    let limit = failure.credentials.limit(RLIMIT_NOFILE);
    if u64::from(failure.credentials.descriptor_room) < limit {
        return Some(true);
    }
    // With a full table the answer is certain. Otherwise some may have been closed since.
    let open = procfs::descriptors(failure.pid).filter(|&fd| u64::from(fd) < limit).count();
    (open as u64 == limit).then_some(false)
}

fn asks_too_many_descriptors(failure: &Failure<'_>) -> bool {
    capabilities::asked_limit(failure).is_some_and(|(resource, hard)| {
        resource == RLIMIT_NOFILE && setting("fs/nr_open").is_some_and(|most| hard > most)
    })
}

/// For `setrlimit` and `prlimit`.
pub fn raises_own(failure: &Failure<'_>) -> bool {
    failure.call.register("pid").unwrap_or(0) as u32 == 0
        && capabilities::asked_limit(failure).is_some()
}

/// The threads that were counted may be gone by now, so this rules the other limits out.
fn on_threads(failure: &Failure<'_>) -> Option<Why> {
    let thread = &failure.credentials;
    let is_exempt = thread.uid == 0
        || (!failure.has_own_users()
            && (thread.has(CAP_SYS_RESOURCE) || thread.has(CAP_SYS_ADMIN)));
    let own_limit = if is_exempt { u64::MAX } else { thread.limit(RLIMIT_NPROC) };
    let on_machine = procfs::thread_count()? as u64;
    let group = cgroup(failure)?;
    if group.ancestors().any(has_refused) {
        let limited = group
            .ancestors()
            .filter_map(|folder| Some((number_in(folder.join("pids.max"))?, folder)));
        let (most, folder) = limited.min()?;
        let text = format!("pids.max of {} allows {most} threads", folder.display());
        return (most + on_machine < own_limit).then(|| Why::new(Cause::Limit, "pids.max", text));
    }
    let most_on_machine = setting("kernel/threads-max")?.min(setting("kernel/pid_max")?);
    if own_limit.saturating_add(on_machine) < most_on_machine {
        return of_process(failure, RLIMIT_NPROC, &format!("threads for user {}", thread.uid));
    }
    None
}

/// The folder that counts the thread.
fn cgroup(failure: &Failure<'_>) -> Option<PathBuf> {
    let listed = fs::read_to_string(format!("/proc/{}/cgroup", failure.tid)).unwrap_or_default();
    let after = |mark: &str| listed.lines().find_map(|line| Some(line.split_once(mark)?.1));
    if let Some(path) = after(":pids:") {
        return Some(format!("{CGROUPS}/pids{path}").into());
    } else if let Some(path) = after("0::") {
        return Some(format!("{CGROUPS}{path}").into());
    }
    // The thread has ended. Only the unified hierarchy has told where it was.
    let separate = Path::new(CGROUPS).join("pids");
    if !separate.exists() {
        let is_its = |folder: &&PathBuf| {
            folder.metadata().is_ok_and(|it| it.ino() == failure.credentials.cgroup)
        };
        let all = cgroups_from(CGROUPS.into())?;
        return if let [only] = &all[..] {
            Some(only.clone())
        } else {
            all.iter().find(is_its).cloned()
        };
    }
    let has_any_refused = cgroups_from(separate.clone())?.iter().any(|folder| has_refused(folder));
    (!has_any_refused).then_some(separate)
}

fn has_refused(cgroup: &Path) -> bool {
    number_in(cgroup.join("pids.events")) > Some(0)
}

/// None if there are too many.
fn cgroups_from(top: PathBuf) -> Option<Vec<PathBuf>> {
    let mut all = vec![top];
    for index in 0..MOST_CGROUPS {
        let Some(folder) = all.get(index) else { return Some(all) };
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        all.extend(
            entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()),
        );
    }
    None
}
