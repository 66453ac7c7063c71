//! Running rtrace, and reading what it wrote.

pub mod fixture;
pub mod guest;
#[path = "../../../src/testing/skip.rs"]
pub mod skip;
#[path = "../../../src/testing/watchdog.rs"]
mod watchdog;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

pub use fixture::{build, fixture};
pub use serde_json::{Value, json};

pub const RTRACE: &str = env!("CARGO_BIN_EXE_rtrace");

/// Leaves the test unless it has root and each named program.
macro_rules! needs {
    ($($tool:expr),*) => {
        if !$crate::support::available(&["root", "cc", $($tool),*]) {
            return;
        }
    };
}

/// Leaves a test of what only the kernel engine does, in the run of the suite over ptrace.
macro_rules! kernel_engine_only {
    () => {
        if $crate::support::uses_ptrace() {
            return $crate::support::skip::announce_skip("the kernel engine");
        }
    };
}

pub fn uses_ptrace() -> bool {
    std::env::var_os("RTRACE_ENGINE").is_some_and(|engine| engine == "ptrace")
}

/// Says what is missing. With RTRACE_TEST_ALL set, that fails the test.
pub fn available(needs: &[&str]) -> bool {
    let is_there = |need: &str| match need {
        "root" => Command::new("unshare")
            .args(["-m", "true"])
            .stderr(Stdio::null())
            .status()
            .is_ok_and(|status| status.success()),
        path if path.starts_with('/') => Path::new(path).exists(),
        tool => std::env::split_paths(&std::env::var_os("PATH").unwrap())
            .any(|folder| folder.join(tool).is_file()),
    };
    let Some(missing) = needs.iter().find(|need| !is_there(need)) else { return true };
    skip::skip(missing);
    false
}

pub struct Run {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Run {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Run { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

pub fn rtrace(args: &[&str]) -> Run {
    run(Command::new(RTRACE).args(args))
}

/// Runs a script in a fresh folder, with rtrace's path in `$R`.
pub fn shell(script: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    shell_in(folder.path(), script)
}

/// The build-id cache is that folder's own.
pub fn shell_in(folder: &Path, script: &str) -> Run {
    let mut bash = Command::new("bash");
    run(bash
        .args(["-c", script])
        .env("R", RTRACE)
        .env("PERF_BUILDID_DIR", folder.join("cache"))
        .current_dir(folder))
}

/// A folder for several scripts that must succeed.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn run(&self, script: &str) -> Run {
        let run = shell_in(self.path(), &format!("set -e -o pipefail; {script}"));
        assert!(run.status.success(), "{script}\n{}{}", run.stdout, run.stderr);
        run
    }

    pub fn output(&self, script: &str) -> String {
        self.run(script).stdout
    }

    /// What `rtrace script` makes of a recording.
    pub fn replay(&self, options: &str) -> Trace {
        let run = self.run(&format!("$R script --format json {options}"));
        Trace { events: parse_lines(&run.stdout), run }
    }
}

/// The output of a script that must succeed.
pub fn shell_output(script: &str) -> String {
    let run = shell(script);
    assert!(run.status.success(), "{script}\n{}{}", run.stdout, run.stderr);
    run.stdout
}

pub struct Trace {
    pub run: Run,
    pub events: Vec<Value>,
}

pub fn parse_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}")))
        .collect()
}

/// Traces in a fresh folder, as JSON.
pub fn trace(args: &[&str]) -> Trace {
    let folder = tempfile::tempdir().unwrap();
    let run = run(Command::new(RTRACE)
        .args(["--format", "json", "-o", "trace.json"])
        .args(args)
        .current_dir(folder.path()));
    let text = std::fs::read_to_string(folder.path().join("trace.json"))
        .unwrap_or_else(|_| panic!("{}", run.stderr));
    Trace { run, events: parse_lines(&text) }
}

pub fn select<'a>(events: &'a [Value], kind: &str, name: &str) -> Vec<&'a Value> {
    events
        .iter()
        .filter(|event| event["type"] == kind && (name.is_empty() || event["name"] == name))
        .collect()
}

impl Trace {
    /// An empty name stands for any.
    pub fn all(&self, kind: &str, name: &str) -> Vec<&Value> {
        select(&self.events, kind, name)
    }

    pub fn one(&self, kind: &str, name: &str) -> &Value {
        let found = self.all(kind, name);
        assert_eq!(found.len(), 1, "{kind} {name}: {found:?}\n{}", self.run.stderr);
        found[0]
    }

    /// One part of each event of a kind, by its JSON pointer.
    pub fn column(&self, kind: &str, name: &str, pointer: &str) -> Value {
        self.all(kind, name)
            .iter()
            .map(|event| event.pointer(pointer).cloned().unwrap_or_default())
            .collect()
    }

    pub fn lost(&self) -> u64 {
        self.one("end", "")["lost"].as_u64().unwrap()
    }
}

/// The names in an event's stack, with `?` for a frame that has none.
pub fn symbols(event: &Value) -> Vec<&str> {
    event["stack"]
        .as_array()
        .unwrap()
        .iter()
        .map(|frame| frame["symbol"].as_str().unwrap_or("?"))
        .collect()
}

/// A process that is killed if the test leaves it behind.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        // Under nohup, or as a background job, the suite inherits these as ignored.
        let heed_signals = || {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                // SAFETY: no handler is installed.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            Ok(())
        };
        // SAFETY: signal() may be called between fork and exec.
        unsafe { command.pre_exec(heed_signals) };
        Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    pub fn id(&self) -> String {
        self.0.id().to_string()
    }

    /// Returns that line.
    pub fn await_output(&mut self, text: &str) -> String {
        await_line(self.0.stdout.as_mut().unwrap(), text).pop().unwrap()
    }

    /// Returns the lines up to that one, each with its end.
    pub fn output_until(&mut self, text: &str) -> String {
        await_line(self.0.stdout.as_mut().unwrap(), text).join("\n") + "\n"
    }

    /// Gives it a line of input.
    pub fn poke(&mut self) {
        self.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// Gives it a byte of input, and returns the rest of its output if it then succeeds.
    pub fn finish(&mut self) -> String {
        let _ = self.0.stdin.take().unwrap().write_all(b"x");
        let output = std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap();
        let status = self.wait();
        assert!(status.success(), "{status}: {output}");
        output
    }

    /// Returns the lines up to that one.
    pub fn await_message(&mut self, text: &str) -> String {
        await_line(self.0.stderr.as_mut().unwrap(), text).join("\n")
    }

    pub fn signal(&self, signal: i32) {
        send(self.0.id() as i32, signal);
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || self.0.try_wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn send(id: i32, signal: i32) {
    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(id),
        nix::sys::signal::Signal::try_from(signal).unwrap(),
    )
    .unwrap();
}

/// Reads no further than the line that holds `text`.
fn await_line(stream: impl Read, text: &str) -> Vec<String> {
    let mut seen = Vec::new();
    let found = BufReader::with_capacity(1, stream).lines().map(Result::unwrap).any(|line| {
        seen.push(line);
        seen.last().unwrap().contains(text)
    });
    assert!(found, "no line holds {text}: {seen:?}");
    seen
}

pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A script's prefix that gives it tracefs at `$T`, in a mount namespace of its own.
pub fn with_tracefs(script: &str) -> String {
    let quoted = script.replace('\'', r"'\''");
    format!(
        "T=/sys/kernel/tracing unshare -m bash -c 'mount -t tracefs none $T 2>/dev/null; {quoted}'"
    )
}

/// Every probe that is defined on this machine.
pub fn definitions() -> String {
    shell_output(&with_tracefs("cat $T/dynamic_events"))
}
