//! What rtrace's processes do to themselves.

use std::ffi::CStr;
use std::fs::OpenOptions;
use std::os::fd::RawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::unistd::ForkResult;

use super::procfs;
use crate::model::Pid;

/// Returns once the calling thread is the only one, which it then stays until it starts another.
/// A thread is still counted for a moment after its join, and one that a name lookup has left
/// behind ends only when the resolver gives up.
pub fn await_one_thread() -> Result<()> {
    const PATIENCE: Duration = Duration::from_secs(60);
    let began = Instant::now();
    // The folder has two links, and one more for each thread.
    while std::fs::metadata("/proc/self/task").context("cannot count our threads")?.nlink() > 3 {
        ensure!(began.elapsed() < PATIENCE, "cannot start a process while another thread runs");
        std::thread::sleep(began.elapsed() / 8);
    }
    Ok(())
}

/// A fork whose child may run any code.
pub fn fork() -> Result<ForkResult> {
    await_one_thread()?;
    // SAFETY: there is no other thread, which might hold a lock or be changing some data.
    unsafe { nix::unistd::fork() }.context("cannot start a process")
}

/// For the child of a fork. It leaves rtrace's job and name, so that no signal meant for rtrace
/// finds it, and closes every descriptor but those that are `kept`.
///
/// # Safety
/// Nothing may use or close any of the others afterwards.
pub unsafe fn stand_apart(name: &CStr, kept: &[RawFd]) {
    let own = Pid(std::process::id());
    let _ = nix::unistd::setsid();
    let _ = nix::sys::prctl::set_name(name);
    // `pkill -f` goes by the command line.
    if let Some(arguments) = procfs::arguments_place(own) {
        let mut title = name.to_bytes().to_vec();
        title.resize((arguments.end - arguments.start).saturating_sub(1) as usize, 0);
        let memory = OpenOptions::new().write(true).open("/proc/self/mem");
        let _ = memory.and_then(|memory| memory.write_all_at(&title, arguments.start));
    }
    let open: Vec<_> = procfs::descriptors(own).map(|fd| fd as RawFd).collect();
    for fd in open.into_iter().filter(|fd| !kept.contains(fd)) {
        // SAFETY: the caller vouches for it.
        unsafe { libc::close(fd) };
    }
}

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    std::thread::Builder::new().name(name.into()).spawn(work).context("cannot start a thread")
}

/// Where this process comes in the OOM killer's choice, from -1000 to 1000. Only a privileged one
/// can move itself back.
pub fn adjust_oom_score(adjustment: i32) {
    let _ = std::fs::write("/proc/self/oom_score_adj", adjustment.to_string());
}
