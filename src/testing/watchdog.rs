//! Gives every test a deadline. The tests in `tests/trace/` share this file.
//!
//! The harness runs each test on a thread of its name, and has no hook for that. So a thread that
//! starts before `main` looks for threads that have lived too long. At the first that is a test, it
//! names the test, ends every process that the tests started, and fails the run.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, kill, sigaction};
use nix::unistd::Pid;

/// In seconds. The slowest tests wait some three minutes for their guests.
const DEADLINE: &str = "RTRACE_TEST_DEADLINE";
const USUAL_DEADLINE: u64 = 600;
/// Holds our id, and so tells our processes even once their parents have ended.
const MARK: &str = "RTRACE_TEST_RUN";
const PAUSE: Duration = Duration::from_secs(1);

static OVERDUE: OnceLock<Thread> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    let seconds = match std::env::var(DEADLINE) {
        Ok(text) => text.parse().expect("the deadline is a number of seconds"),
        Err(_) => USUAL_DEADLINE,
    };
    // SAFETY: before `main`, there is no other thread to read the environment.
    unsafe { std::env::set_var(MARK, std::process::id().to_string()) };
    thread::spawn(move || watch(Duration::from_secs(seconds)));
}

fn watch(deadline: Duration) -> ! {
    // When each thread was first seen, or last asked. Those that are not tests may live for ever.
    let mut since = HashMap::new();
    loop {
        let threads = ids_in("/proc/self/task");
        since.retain(|id, _| threads.contains(id));
        for id in threads {
            let start = since.entry(id).or_insert_with(Instant::now);
            if start.elapsed() >= deadline {
                *start = Instant::now();
                ask_whether_it_is_a_test(id);
            }
        }
        thread::sleep(PAUSE);
        if let Some(test) = OVERDUE.get() {
            fail(test.name().unwrap_or_default(), deadline);
        }
    }
}

/// Only the thread itself knows its whole name: the kernel keeps 15 bytes of it.
fn ask_whether_it_is_a_test(id: i32) {
    extern "C" fn answer(_signal: i32) {
        let own = thread::current();
        if own.name().is_some_and(|name| name.contains("::")) {
            let _ = OVERDUE.set(own);
        }
    }
    let action = SigAction::new(SigHandler::Handler(answer), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler only copies its thread's handle, which std made when the thread started.
    unsafe { sigaction(Signal::SIGURG, &action) }.expect("SIGURG can be handled");
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), id, libc::SIGURG) };
}

fn fail(test: &str, deadline: Duration) -> ! {
    let _ = writeln!(
        io::stderr(),
        "\ntest {test} FAILED: still running after {deadline:?} ({DEADLINE})"
    );
    // The test may return once its processes end. Then the harness must not get to report success.
    let _held = io::stdout().lock();
    // The first signal lets a tracer remove its probes.
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        for id in ids_in("/proc").into_iter().filter(|&id| is_ours(id)).collect::<Vec<_>>() {
            let _ = kill(Pid::from_raw(id), signal);
        }
        thread::sleep(PAUSE);
    }
    // SAFETY: nothing is left to clean up. 101 is the harness's own status for a failure.
    unsafe { libc::_exit(101) }
}

/// Whether a process bears our mark, or descends from us or from one that does.
fn is_ours(id: i32) -> bool {
    let us = std::process::id() as i32;
    let mark = format!("{MARK}={us}");
    let environment = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
    let is_marked = environment.split(|&byte| byte == 0).any(|entry| entry == mark.as_bytes());
    id != us && (is_marked || parent(id).is_some_and(|parent| parent == us || is_ours(parent)))
}

fn parent(id: i32) -> Option<i32> {
    let status = fs::read(format!("/proc/{id}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

fn ids_in(folder: &str) -> Vec<i32> {
    let entries = fs::read_dir(folder).expect("/proc can be read").flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Set where the test runs itself again, to hang in this script.
    const HANG_IN: &str = "RTRACE_TEST_HANG_IN";

    #[test]
    fn a_test_that_hangs_fails_by_name_and_leaves_no_process() {
        if let Ok(script) = std::env::var(HANG_IN) {
            Command::new("sh").args(["-c", &script]).status().unwrap();
            return;
        }
        // One is an orphan, and the other has no mark and ignores the first signal.
        let script =
            "(sleep 900 & echo sleeper $!); trap '' TERM; env -i sleep 900 & echo sleeper $!; wait";
        let name = thread::current().name().unwrap().to_owned();
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", &name]).env(DEADLINE, "3").env(HANG_IN, script);

        // Each sleeper holds the pipes open, so this returns only once both have ended.
        let output = again.output().unwrap();
        let [said, complaint] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert_eq!(
            (output.status.code(), said.matches("sleeper ").count()),
            (Some(101), 2),
            "{said}"
        );
        assert!(complaint.contains(&format!("test {name} FAILED: still running")), "{complaint}");
    }
}
