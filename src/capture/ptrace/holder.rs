//! The process that holds the target.
//!
//! It is not the one that people see and kill. However that one ends, this one then takes the
//! breakpoints out and lets go, or stays for as long as a seccomp filter needs a tracer.

use std::fs::File;
use std::io::{PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::{ForkResult, Pid};

use super::queue::Queue;
use super::tracer::Tracer;
use super::{Setup, sys};
use crate::model::Tid;
use crate::os::{allocator, limits, own_process};

/// What the holder tells rtrace, a byte at a time. rtrace answers only by closing its end.
pub mod news {
    pub const ATTACHED: u8 = 1;
    /// The reason follows, to the end.
    pub const FAILED: u8 = 2;
    /// Job control has stopped the launched command.
    pub const TARGET_STOPPED: u8 = 3;
    /// The target has nothing of ours left in it, but for a seccomp filter.
    pub const RESTORED: u8 = 4;
}

pub struct Control {
    pub queue: Queue,
    pub stop: AtomicBool,
    /// Set once the tracing thread has seen that, or has ended.
    pub stopping: AtomicBool,
    thread: OnceLock<Tid>,
    line: UnixStream,
}

impl Control {
    pub fn tell(&self, news: &[u8]) {
        let _ = (&self.line).write_all(news);
    }

    /// Tells rtrace that it need not wait, and holds nothing open that another could wait for.
    pub fn stay_behind(&self) {
        self.queue.close();
        self.tell(&[news::RESTORED]);
        let _ = File::create("/dev/null").map(nix::unistd::dup2_stderr);
        let _ = std::env::set_current_dir("/");
    }

    fn stop_when_line_closes(&self) {
        let _ = (&self.line).read_to_end(&mut Vec::new());
        self.stop.store(true, Ordering::Release);
        while !self.stopping.load(Ordering::Acquire) {
            if let Some(&thread) = self.thread.get() {
                sys::wake(thread);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Only the new process keeps `line` and `records`.
pub fn start(setup: &Setup, line: UnixStream, records: PipeWriter) -> Result<Pid> {
    if let ForkResult::Parent { child } = own_process::fork()? {
        return Ok(child);
    }
    let mut kept = vec![libc::STDERR_FILENO, line.as_raw_fd(), records.as_raw_fd()];
    kept.extend(crate::os::unlinked::sender().into_iter().chain(setup.points.descriptors()));
    // SAFETY: this process never returns to the code that owns any other descriptor.
    unsafe { own_process::stand_apart(c"target-holder", &kept) };
    // SAFETY: this process reads no debug information.
    unsafe { crate::binary::discard_unpacked() };
    keep_out_of_harm();
    let (stop, stopping) = (AtomicBool::new(false), AtomicBool::new(false));
    let control =
        &Control { queue: Queue::default(), stop, stopping, thread: OnceLock::new(), line };
    std::thread::scope(|scope| {
        let spawn = |name: &str| std::thread::Builder::new().name(name.into());
        let start = || {
            sys::allow_waking()?;
            spawn("stop").spawn_scoped(scope, || control.stop_when_line_closes())?;
            let send = || control.queue.send_all(records, setup.clock);
            let sender = spawn("send").spawn_scoped(scope, send)?;
            // The kernel lets go of the last threads as the one that traces them ends.
            anyhow::Ok((sender, spawn("ptrace").spawn_scoped(scope, || trace(setup, control))?))
        };
        let outcome = start().context("cannot start a thread").and_then(|(sender, tracer)| {
            if tracer.join().ok().transpose()?.is_some() {
                control.tell(&[news::RESTORED]);
            }
            control.queue.close();
            let _ = sender.join();
            Ok(())
        });
        if let Err(error) = outcome {
            control.tell(&[&[news::FAILED], limits::describe(&error).as_bytes()].concat());
        }
        // SAFETY: _exit runs none of rtrace's clean-up.
        unsafe { libc::_exit(0) }
    })
}

/// The target dies with this process, so it must outlast a lack of memory. That takes privilege,
/// or else being smaller than the others.
fn keep_out_of_harm() {
    const ALL_BUT_NEVER: i32 = -999;
    own_process::adjust_oom_score(ALL_BUT_NEVER);
    allocator::give_back_free_memory();
    allocator::keep_reserve();
}

/// Dropping the tracer lets go of the target, even in a panic.
fn trace(setup: &Setup, control: &Control) -> Result<()> {
    control.thread.get_or_init(sys::own_thread);
    let mut tracer = Tracer::new(setup, control);
    tracer.attach()?;
    control.tell(&[news::ATTACHED]);
    tracer.run();
    Ok(())
}
