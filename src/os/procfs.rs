//! What `/proc` and `/sys` say. A process can end at any moment, so each answer may be absent.

use std::ffi::OsString;
use std::fs;
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::{Root, RootedPath};
use crate::model::{
    Abi, Comm, FileIdentity, FileOffset, Mapping, Pid, ProcessAddress, Tid, parse_integer,
};

/// These files have no size, so `fs::read` would take them in ever larger bits, from 32 bytes on.
pub(super) fn read(path: impl AsRef<Path>) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    fs::File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn processes() -> impl Iterator<Item = Pid> {
    numbered_entries("/proc").map(Pid)
}

/// Each other live process under the kernel's name for it, and under that of its first argument.
pub fn process_names() -> Vec<(Pid, String)> {
    let mut all = Vec::new();
    for pid in processes().filter(|pid| pid.0 != std::process::id()) {
        // The kernel's own threads have none, and neither has a process that has ended.
        let line = command_line(pid);
        let Some(comm) = comm(pid.main_thread()).filter(|_| !line.is_empty()) else { continue };
        let program =
            crate::model::until_nul(&line).rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        all.extend(
            [comm.as_bytes(), program].map(|name| (pid, String::from_utf8_lossy(name).into())),
        );
    }
    all.dedup();
    all
}

pub fn descriptors(pid: Pid) -> impl Iterator<Item = u32> {
    numbered_entries(&format!("/proc/{pid}/fd"))
}

/// Those that have not ended; a first thread that has stays listed until the last one does.
pub fn threads(pid: Pid) -> Vec<Tid> {
    let listed = numbered_entries(&format!("/proc/{pid}/task")).map(Tid);
    listed.filter(|&tid| tid != pid.main_thread() || start_time(tid).is_some()).collect()
}

/// Tells a thread from a later one with the same id. None once it has ended.
pub fn start_time(tid: Tid) -> Option<u64> {
    statistic(tid, 22)
}

/// The kernel's `PF_` flags.
pub fn task_flags(tid: Tid) -> Option<u64> {
    statistic(tid, 9)
}

/// The one that it runs on, or did last.
pub fn last_cpu(tid: Tid) -> Option<usize> {
    statistic(tid, 39).map(|cpu| cpu as usize)
}

/// Where in its memory a process has its command line.
pub fn arguments_place(pid: Pid) -> Option<std::ops::Range<u64>> {
    Some(statistic(pid.main_thread(), 48)?..statistic(pid.main_thread(), 49)?)
}

/// The same for its environment. None where we may not know.
pub fn environment_place(tid: Tid) -> Option<std::ops::Range<u64>> {
    Some(statistic(tid, 50).filter(|&start| start != 0)?..statistic(tid, 51)?)
}

/// The same for all the processes that come from one exec.
pub fn stack_start(tid: Tid) -> Option<u64> {
    statistic(tid, 28)
}

pub fn parent(tid: Tid) -> Option<Pid> {
    statistic(tid, 4).map(|id| Pid(id as u32))
}

/// Those that have not ended.
pub fn children(pid: Pid) -> Vec<Pid> {
    let listed = |tid: Tid| fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).ok();
    let is_child = |other: &Pid| threads(*other).first().and_then(|&tid| parent(tid)) == Some(pid);
    // Not every kernel has those lists.
    match threads(pid).into_iter().map(listed).collect::<Option<String>>() {
        Some(ids) => {
            let all = ids.split_whitespace().filter_map(|id| id.parse().ok().map(Pid));
            all.filter(is_child).collect()
        }
        None => processes().filter(is_child).collect(),
    }
}

/// Its words, with a NUL between each two.
pub fn command_line(pid: Pid) -> Vec<u8> {
    let mut line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    // A program that has written a title there fills the rest with zeros.
    line.truncate(line.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1));
    line
}

/// A field of a live thread's `stat`, numbered as in proc(5).
fn statistic(tid: Tid, number: usize) -> Option<u64> {
    let stat = read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let mut fields = after_name.split_whitespace();
    fields.next().filter(|state| !["Z", "X"].contains(state))?;
    fields.nth(number - 4)?.parse().ok()
}

/// Zero for a live thread that has none.
pub fn tracer(tid: Tid) -> Option<Tid> {
    start_time(tid).and(property(tid, "status", "TracerPid"))?.parse().ok().map(Tid)
}

/// The number and the arguments of the call that a thread is asleep in.
pub fn blocked_call(tid: Tid) -> Option<(u32, [u64; 6])> {
    sleeper(tid).map(|found| (found.number, found.arguments))
}

/// All that the kernel tells of the registers of a thread that is asleep in a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sleeper {
    pub number: u32,
    pub arguments: [u64; 6],
    pub stack_pointer: u64,
    pub program_counter: u64,
}

pub fn sleeper(tid: Tid) -> Option<Sleeper> {
    let text = fs::read_to_string(format!("/proc/{tid}/task/{tid}/syscall")).ok()?;
    let numbers: Vec<_> =
        text.split_whitespace().map_while(|word| Some(parse_integer(word)? as u64)).collect();
    let [number, arguments @ .., stack_pointer, program_counter] =
        <[u64; 9]>::try_from(numbers).ok()?;
    Some(Sleeper { number: number as u32, arguments, stack_pointer, program_counter })
}

/// How long a thread has run, and how long it has waited for a CPU, in nanoseconds.
pub fn scheduled_times(tid: Tid) -> Option<(u64, u64)> {
    let text = fs::read_to_string(format!("/proc/{tid}/task/{tid}/schedstat")).ok()?;
    let mut numbers = text.split_whitespace().map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// How often a thread has left a CPU. It stays the same for as long as the thread sleeps.
pub fn switches(tid: Tid) -> [Option<String>; 2] {
    ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"]
        .map(|key| property(tid, "status", key))
}

/// That of the program which the thread runs.
pub fn abi(tid: Tid) -> Abi {
    let mut start = [0; 5];
    let read =
        fs::File::open(format!("/proc/{tid}/exe")).and_then(|mut it| it.read_exact(&mut start));
    if read.is_ok() && start[4] == object::elf::ELFCLASS32 { Abi::Compat } else { Abi::Native }
}

/// A line of our own `status`.
pub fn own_property(key: &str) -> Option<String> {
    property(Tid(fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?), "status", key)
}

/// Whether we are in a user namespace, where capabilities give no rights over the kernel.
pub fn has_own_users() -> bool {
    fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains("4294967295"))
}

pub fn has_capability(capability: u32) -> bool {
    let held = own_property("CapEff").and_then(|bits| u64::from_str_radix(&bits, 16).ok());
    held.is_some_and(|held| held >> capability & 1 == 1)
}

pub fn pidfd(pid: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and what it returns is a new descriptor.
    unsafe {
        Ok(OwnedFd::from_raw_fd(nix::errno::Errno::result(libc::syscall(
            libc::SYS_pidfd_open,
            pid.0,
            0,
        ))? as i32))
    }
}

/// A line of a file such as `status` or `fdinfo/N`.
pub fn property(tid: Tid, file: &str, key: &str) -> Option<String> {
    let text = read(format!("/proc/{tid}/{file}")).ok()?;
    value_in(&String::from_utf8_lossy(&text), key).map(String::from)
}

pub(super) fn value_in<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    Some(text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?.trim())
}

/// A set such as `SigBlk`, with signal 1 as its lowest bit.
pub fn signals(tid: Tid, set: &str) -> Option<u64> {
    signal_sets(tid, [set]).map(|[found]| found)
}

/// Several, as they were at one moment.
pub fn signal_sets<const N: usize>(tid: Tid, sets: [&str; N]) -> Option<[u64; N]> {
    let status = read(format!("/proc/{tid}/status")).ok()?;
    let (status, mut found) = (String::from_utf8_lossy(&status), [0; N]);
    for (bits, set) in found.iter_mut().zip(sets) {
        *bits = u64::from_str_radix(value_in(&status, set)?, 16).ok()?;
    }
    Some(found)
}

pub fn state_letter(tid: Tid) -> Option<char> {
    property(tid, "status", "State")?.chars().next()
}

/// Whether it runs, or waits only for a CPU or for its tracer.
pub fn is_under_way(tid: Tid) -> bool {
    matches!(state_letter(tid), Some('R' | 't'))
}

pub fn process_of(tid: Tid) -> Option<Pid> {
    property(tid, "status", "Tgid")?.parse().ok().map(Pid)
}

/// The id that the thread's process has in its own pid namespace.
pub fn innermost_pid(tid: Tid) -> Option<Pid> {
    property(tid, "status", "NStgid")?.split_whitespace().last()?.parse().ok().map(Pid)
}

/// The owner of the files that the thread makes.
pub fn file_uid(tid: Tid) -> Option<u32> {
    property(tid, "status", "Uid")?.split_whitespace().last()?.parse().ok()
}

/// No later than the process began.
pub fn started(pid: Pid) -> Option<SystemTime> {
    const TICKS_A_SECOND: u64 = 100;
    let since_boot = Duration::from_millis(start_time(pid.main_thread())? * 1000 / TICKS_A_SECOND);
    let uptime = nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME).ok()?;
    SystemTime::now().checked_sub(Duration::from(uptime).checked_sub(since_boot)?)
}

pub fn comm(tid: Tid) -> Option<Comm> {
    let name = read(format!("/proc/{tid}/comm")).ok()?;
    Some(Comm::new(name.strip_suffix(b"\n").unwrap_or(&name)))
}

pub fn environment(tid: Tid) -> Vec<OsString> {
    let entries = read(format!("/proc/{tid}/environ")).unwrap_or_default();
    entries.split(|&byte| byte == 0).map(|entry| OsString::from_vec(entry.to_vec())).collect()
}

/// A file as /proc's maps tell it. On some file systems, stat says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    device: (u64, u64),
    pub inode: u64,
}

impl FileId {
    /// An overlay keeps a file's number, but may put its layer in the high bits.
    pub fn may_be(self, inode: u64) -> bool {
        self.inode as u32 == inode as u32
    }
}

pub struct Region<'a> {
    pub mapping: Mapping<'a>,
    pub file: FileId,
    pub is_executable: bool,
    pub is_writable: bool,
    pub is_private: bool,
}

/// `process` is a thread's id, or `self`.
pub fn regions(process: impl std::fmt::Display, each: impl FnMut(Region<'_>)) {
    let maps = read(format!("/proc/{process}/maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(region).for_each(each);
}

/// Calls `each` for every executable mapping.
pub fn mappings(tid: Tid, mut each: impl FnMut(Mapping<'_>)) {
    regions(tid, |region| {
        if region.is_executable {
            each(region.mapping);
        }
    });
}

pub fn root(tid: Tid) -> Root {
    Root::OfThread(tid)
}

/// What an absolute path means for the thread.
pub fn in_root(tid: Tid, path: &Path) -> RootedPath {
    root(tid).join(Path::new("/").join(path))
}

/// Leads to a path of [`regions`]. The kernel spells those, and the thread's root, from our own root,
/// or else from the top of the thread's mounts. One outside that root was mapped before a chroot.
pub fn listed_file(tid: Tid, path: &Path) -> RootedPath {
    let theirs = fs::read_link(format!("/proc/{tid}/root")).unwrap_or_else(|_| "/".into());
    path.strip_prefix(theirs).map_or_else(|_| RootedPath::ours(path), |inside| in_root(tid, inside))
}

/// A path that leads to a mapping's file, even a deleted one.
pub fn mapped_file(tid: Tid, mapping: &Mapping<'_>) -> RootedPath {
    let (start, end) = (mapping.start.0, mapping.start.0.wrapping_add(mapping.size));
    RootedPath::ours(format!("/proc/{tid}/map_files/{start:x}-{end:x}"))
}

fn region(line: &[u8]) -> Option<Region<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), permissions, offset) = (next()?.split_once('-')?, next()?, next()?);
    let ((major, minor), inode) = (next()?.split_once(':')?, next()?.parse().ok()?);
    let [is_executable, is_writable, is_private] =
        ['x', 'w', 'p'].map(|letter| permissions.contains(letter));
    let mapping = Mapping {
        start: ProcessAddress(hex(start)?),
        size: hex(end)?.checked_sub(hex(start)?)?,
        offset: FileOffset(hex(offset)?),
        identity: FileIdentity::Inode { number: inode, generation: 0 },
        path: fields.next().unwrap_or_default().trim_ascii_start(),
    };
    Some(Region {
        mapping,
        file: FileId { device: (hex(major)?, hex(minor)?), inode },
        is_executable,
        is_writable,
        is_private,
    })
}

/// With another namespace's /proc, every id would lead to the wrong process.
pub fn is_own() -> bool {
    let own = fs::read_link("/proc/self").ok().and_then(|name| name.to_str()?.parse().ok());
    own == Some(std::process::id())
}

/// Where /proc is not our pid namespace's, puts that there, in a mount namespace of our own. So any
/// command must have been forked by now, and no thread started.
pub fn make_own() -> Result<()> {
    use nix::mount::{MsFlags, mount};
    if is_own() {
        return Ok(());
    }
    let none = None::<&str>;
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS)
        .and_then(|()| mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none))
        .and_then(|()| {
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
            mount(Some("proc"), "/proc", Some("proc"), flags, none)
        })
        .ok()
        .context("/proc is missing, or is that of another pid namespace; mount this one's with `mount -t proc proc /proc`, or use `unshare --mount-proc`")
}

/// The inode that names a namespace. `process` is a thread's id, or `self`.
pub fn namespace(process: impl std::fmt::Display, kind: &str) -> Option<u32> {
    Some(fs::metadata(format!("/proc/{process}/ns/{kind}")).ok()?.ino() as u32)
}

/// Whether we may not trace it. The kernel guards this file as it guards tracing.
pub fn is_guarded(tid: Tid) -> bool {
    fs::File::open(format!("/proc/{tid}/maps"))
        .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}

/// A thread's id in its own pid namespace.
pub fn inner_id(tid: Tid) -> Option<u32> {
    property(tid, "status", "NSpid")?.split_whitespace().last()?.parse().ok()
}

/// That namespace, and the id.
pub fn namespaced_id(tid: Tid) -> Option<(u32, u32)> {
    namespace(tid, "pid").zip(inner_id(tid))
}

/// The inode that names our pid namespace, or None in the first one.
pub fn pid_namespace() -> Result<Option<u32>> {
    const FIRST: u64 = 0xefff_fffc;
    let inode = fs::metadata("/proc/self/ns/pid")
        .context("cannot read /proc; mount it with `mount -t proc proc /proc`")?
        .ino();
    Ok((inode != FIRST).then_some(inode as u32))
}

/// `online` or `possible`.
pub fn cpus(kind: &str) -> Result<Vec<u32>> {
    let path = format!("/sys/devices/system/cpu/{kind}");
    let list = fs::read_to_string(&path)
        .with_context(|| format!("cannot read {path}; is sysfs mounted?"))?;
    parse_cpus(&list).map_err(anyhow::Error::msg)
}

/// How many CPUs this thread may run on.
pub fn allowed_cpu_count() -> usize {
    let Ok(set) = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)) else { return 0 };
    (0..nix::sched::CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).count()
}

/// How many of the machine's threads run or wait for a CPU just now, with this one.
pub fn runnable_count() -> Option<usize> {
    load_figure(3)
}

/// How many threads the machine has.
pub fn thread_count() -> Option<usize> {
    load_figure(4)
}

fn load_figure(index: usize) -> Option<usize> {
    fs::read_to_string("/proc/loadavg").ok()?.split([' ', '/']).nth(index)?.parse().ok()
}

/// A list such as `0,2-5`.
pub fn parse_cpus(list: &str) -> Result<Vec<u32>, String> {
    const MOST_CPUS: u32 = 8192;
    let number = |text: &str| text.trim().parse().ok().filter(|&cpu| cpu < MOST_CPUS);
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())
    };
    let ranges: Option<Vec<_>> = list.split(',').map(range).collect();
    let cpus: std::collections::BTreeSet<_> =
        ranges.ok_or("it must be a list of CPUs such as 0,2-5")?.into_iter().flatten().collect();
    Ok(cpus.into_iter().collect())
}

/// The running kernel's major and minor version.
pub fn kernel_version() -> (u32, u32) {
    let release =
        nix::sys::utsname::uname().map(|names| names.release().to_string_lossy().into_owned());
    let release = release.unwrap_or_default();
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// The kernel walks no more frames than this for a sample.
pub fn longest_call_chain() -> usize {
    const DEFAULT: usize = 127;
    let setting = fs::read_to_string("/proc/sys/kernel/perf_event_max_stack");
    setting.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(DEFAULT)
}
