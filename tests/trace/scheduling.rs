//! What the ptrace engine does to be quick must cost the target nothing, and stop when it is quiet.

use std::fs;
use std::process::Command;

use crate::support::*;

/// Says what its scheduling is after many calls, and then waits.
const STORM_THEN_QUIET: &str = "
import os, sys
state = lambda: (os.sched_getaffinity(0), os.sched_getscheduler(0), os.nice(0))
first = state()
print(all(state() == first for _ in range(20000)), first, os.getpid(), 'quiet', flush=True)
sys.stdin.readline()
";

fn status(thread: &str, key: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{thread}/status")).unwrap();
    text.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim().into()
}

#[test]
fn a_storm_leaves_the_target_as_it_was_and_the_tracer_asleep_at_its_own_priority() {
    needs!("python3", "setpriv");
    let untraced = run(Command::new("python3").args(["-c", STORM_THEN_QUIET])).stdout;
    for capabilities in ["+sys_nice", "-sys_nice"] {
        let mut command = Command::new("setpriv");
        command.args([
            "--bounding-set",
            capabilities,
            RTRACE,
            "--engine=ptrace",
            "-o",
            "/dev/null",
        ]);
        let mut traced = Running::start(command.args(["python3", "-c", STORM_THEN_QUIET]));
        let said = traced.await_output("quiet");
        let (state, pid) = said.trim_end().trim_end_matches(" quiet").rsplit_once(' ').unwrap();
        assert!(state.starts_with("True") && untraced.starts_with(state), "{said}");

        let tracer = status(pid, "TracerPid:");
        eventually("the tracer's return to its class and its CPUs", || {
            let class = shell_output(&format!("chrt -p {tracer}"));
            let cpus = status(&tracer, "Cpus_allowed:");
            (class.contains("SCHED_OTHER") && cpus == status(pid, "Cpus_allowed:")).then_some(())
        });
        eventually("a tenth of a second in which the tracer does not run", || {
            let run_time = || fs::read_to_string(format!("/proc/{tracer}/schedstat")).unwrap();
            let before = (run_time(), status(&tracer, "State:"));
            std::thread::sleep(std::time::Duration::from_millis(100));
            (before == (run_time(), "S (sleeping)".into())).then_some(())
        });
        traced.poke();
        assert!(traced.wait().success());
    }
}
