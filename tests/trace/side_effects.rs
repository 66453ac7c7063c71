//! What rtrace's own processes, descriptors, files and limits could do to a target or its user.

use std::process::Command;

use crate::harm::{PATIENT, travel};
use crate::ptrace::as_nobody;
use crate::support::*;

#[test]
fn whatever_becomes_a_child_or_a_tracee_unasked_is_released_or_reaped() {
    needs!();
    let program = fixture("strays", "");
    for mode in ["traced-child", "sibling", "trace-me", "trace-me-and-exec"] {
        for options in [&["--strace", "-o", "/dev/null"][..], &["-o", "/dev/null", "--no-inherit"]]
        {
            let run = rtrace(&[options, &[&program, mode]].concat());
            assert_eq!((run.status.code(), &*run.stdout), (Some(0), "ok\n"), "{mode} {options:?}");
        }
    }
}

#[test]
fn the_other_end_of_a_pipe_sees_the_target_close_it() {
    needs!();
    let wait = "for n in $(seq 600); do [ -e seen ] && exit 0; sleep 0.1; done; exit 1";
    for options in ["-o /dev/null", "--strace -o /dev/null", "record -q -N"] {
        let pipelines = [
            format!("$R {options} sh -c 'exec >&-; {wait}' | {{ cat; touch seen; }}"),
            format!("$R {options} sh -c 'exec 7>&-; {wait}' 7>&1 >&2 | {{ cat; touch seen; }}"),
            format!("{{ yes || touch seen; }} | $R {options} sh -c 'exec <&-; {wait}'"),
        ];
        pipelines.iter().for_each(|pipeline| _ = Folder::new().run(pipeline));
    }
}

#[test]
fn an_ignored_signal_neither_fails_a_call_nor_prolongs_it() {
    needs!();
    std::thread::scope(|scope| {
        for (flags, options) in [("", "-f"), ("-m32", "-f"), ("", "--seccomp-bpf")] {
            scope.spawn(move || {
                let program = fixture("patient", flags);
                let tracing = ["--engine", "ptrace", options, "-o", "/dev/null", "-e", "openat"];
                let run = rtrace(&[&tracing[..], &[&program, "1", "pelt"]].concat());
                assert_eq!(run.stdout, format!("ready\n{PATIENT}"), "{flags} {options}");
            });
        }
    });
}

#[test]
fn an_ignored_signal_cuts_no_transfer_short() {
    needs!();
    let program = fixture("transfers", "");
    for option in ["-f", "--seccomp-bpf"] {
        let run =
            rtrace(&["--engine", "ptrace", option, "-o", "/dev/null", "-e", "openat", &program]);
        assert_eq!(run.stdout, "done\n", "{option}");
    }
}

fn blocked_writer() -> Running {
    let mut target = Running::start(Command::new(fixture("transfers", "")).arg("wait"));
    target.await_output("ready");
    let path = format!("/proc/{}/syscall", target.id());
    eventually("it blocks", || {
        std::fs::read_to_string(&path).ok()?.starts_with("1 ").then_some(())
    });
    target
}

#[test]
fn attaching_cuts_no_write_short() {
    needs!();
    let mut target = blocked_writer();
    let mut tracer = Running::start(Command::new(RTRACE).args(["-e", "write", "-p", &target.id()]));
    tracer.await_message("attached");
    assert_eq!(target.finish(), "done\n");
}

#[test]
fn waits_cuts_no_write_short() {
    needs!();
    let mut target = blocked_writer();
    let trace = trace(&["--waits", "-p", &target.id()]);
    assert!(symbols(trace.all("wait", "write")[0]).contains(&"main"), "{:?}", trace.events);
    assert_eq!(target.finish(), "done\n");
}

#[test]
fn the_holder_is_small_and_the_last_choice_of_the_oom_killer() {
    needs!();
    // Nothing reads the trace, so every queue fills.
    let options =
        ["--engine", "ptrace", "-k", "-o", "-", "--no-syscalls", "-e", "probe_libc:inet_pton"];
    let script = format!("echo $$ >&2; exec {} pton 100000000", fixture("storm", ""));
    let mut tracer = Running::start(Command::new(RTRACE).args(options).args(["sh", "-c", &script]));
    let target = tracer.await_message("");
    let line = |id: &str, key: &str| -> i64 {
        let found = shell_output(&format!("awk '/^{key}:/ {{ print $2 }}' /proc/{id}/status"));
        found.trim().parse().unwrap()
    };
    let mut switches = 0;
    eventually("the target waits for the reader", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        let now = line(&target, "voluntary_ctxt_switches");
        (std::mem::replace(&mut switches, now) == now).then_some(())
    });
    let holder = line(&target, "TracerPid").to_string();
    let score = |id: &str| -> i64 {
        shell_output(&format!("cat /proc/{id}/oom_score")).trim().parse().unwrap()
    };
    let (scores, size) =
        ([&holder, &target, &tracer.id()].map(|id| score(id)), line(&holder, "RssAnon"));
    send(target.parse().unwrap(), libc::SIGKILL);
    assert!(scores[0] <= scores[1] && scores[1] < scores[2], "{scores:?}");
    assert!(size < 16 << 10, "{size} KiB");
}

#[test]
fn a_probe_does_not_take_another_tracers_breakpoint() {
    needs!();
    kernel_engine_only!();
    let (mut target, id) = crate::harm::waiting(&["wait"]);
    let options = ["--no-syscalls", "-e", "probe_travel:probed", "-p", &id];
    let mut first = Running::start(Command::new(RTRACE).args(["--engine", "ptrace"]).args(options));
    first.await_message("attached");
    let second = rtrace(&[&options[..], &["true"]].concat());
    assert!(second.stderr.contains("has a breakpoint at offset"), "{}", second.stderr);
    target.finish();
    first.await_message(":probed(");
}

#[test]
fn a_breakpoint_that_another_tool_has_taken_comes_back_with_a_line() {
    needs!("perf");
    kernel_engine_only!();
    let folder = Folder::new();
    let name = format!("taken_{}", std::process::id());
    folder.run(&format!("cp {} {name}", travel()));
    let mut target = Running::start(Command::new(folder.path().join(&name)).arg("wait"));
    target.await_output("ready");
    let spec = format!("uprobe:{}/{name}:probed", folder.path().display());
    let options = ["--engine", "ptrace", "--no-syscalls", "-e", &spec, "-p", &target.id()];
    let mut tracer = Running::start(Command::new(RTRACE).args(options));
    tracer.await_message("attached");
    folder.run(&format!(
        "$R probe -q -x ./{name} probed; trap '$R probe -q -d probe_{name}:probed' EXIT
         perf stat -e probe_{name}:probed -p {} sleep 0.2",
        target.id()
    ));
    target.finish();
    assert!(tracer.await_message(":probed(").contains("another tool has taken"));
}

#[test]
fn a_new_output_file_is_for_the_user_who_ran_sudo_alone() {
    needs!();
    let listing = Folder::new().output(
        "umask 022; echo > there; export SUDO_UID=1234 SUDO_GID=4321
         $R -o there true; $R -o trace true; $R -A -o appended true; $R -ff -o each true; mv each.* each
         $R record -q -N -o recording true; $R script -i recording -o script; $R report -i recording -o report
         $R --waits -o waits -p $$; $R --strace -o strace true
         stat -c '%n %a %u:%g' there strace trace appended each recording script report waits",
    );
    let mut lines = listing.lines();
    assert_eq!([lines.next(), lines.next()], [Some("there 644 0:0"), Some("strace 644 0:0")]);
    assert_eq!(lines.filter(|line| line.ends_with(" 600 1234:4321")).count(), 7, "{listing}");
}

#[test]
fn a_limit_on_memory_is_named_if_the_trace_cannot_keep_within_it() {
    needs!();
    let mut statuses = Vec::new();
    for limit in (32_000..120_000).step_by(8000).chain([400_000]) {
        let plain = shell(&format!("ulimit -v {limit}; $R -o /dev/null true"));
        assert!(plain.status.success() || plain.stderr.contains("ulimit -v"), "{}", plain.stderr);
        let run = shell(&format!("ulimit -v {limit}; $R -k -e probe_libc:exit,exit_group true"));
        let is_named = run.stderr.contains(&format!("`ulimit -v` allows only {limit} KiB"));
        let is_traced = run.stderr.contains("probe_libc:exit(");
        let status = run.status.code();
        assert!(
            matches!((status, is_named, is_traced), (Some(1), true, _) | (Some(0), _, true)),
            "{limit}: {}",
            run.stderr
        );
        statuses.extend(status);
    }
    assert_eq!((statuses.first(), statuses.last()), (Some(&1), Some(&0)));
}

#[test]
fn a_limit_on_processes_is_named() {
    needs!("setpriv", "prlimit");
    // A user of its own has no other processes to count.
    let user = 2_000_000 + std::process::id();
    for limit in 1..8 {
        let run = as_nobody(&format!(
            "setpriv --reuid {user} --regid {user} --clear-groups prlimit --nproc={limit} ./rtrace true"
        ));
        assert!(
            run.stderr.contains(&format!("raise `ulimit -u`, which is {limit}")),
            "{}",
            run.stderr
        );
        assert!(!run.stderr.contains("AppArmor") && run.status.code() == Some(1), "{}", run.stderr);
    }
}
