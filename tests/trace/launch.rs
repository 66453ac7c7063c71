//! The target runs as it would untraced, and rtrace ends as it ends.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use crate::support::*;

#[test]
fn the_main_job_interleaves_a_libc_probe_with_pings_calls() {
    needs!("ping", "/usr/lib/debug/.build-id");
    let trace = trace(&[
        "-e",
        "probe_libc:inet_pton/call-graph=dwarf/",
        "--",
        "ping",
        "-6",
        "-c",
        "1",
        "::1",
    ]);
    let hit = trace.one("probe", "probe_libc:inet_pton");
    assert_eq!((symbols(hit)[0], &hit["stack_end"]), ("inet_pton", &json!("complete")));
    assert!(symbols(hit).contains(&"getaddrinfo"), "{hit}");
    let position =
        |name: &str| trace.events.iter().position(|event| event["name"] == name).unwrap();
    assert_eq!(position("execve"), 0);
    assert!(
        position("socket") < position("probe_libc:inet_pton")
            && position("probe_libc:inet_pton") < position("sendto")
    );
    assert_eq!((trace.run.status.code(), trace.lost()), (Some(0), 0));
}

#[test]
fn the_exit_status_or_signal_is_passed_on() {
    needs!();
    assert_eq!(trace(&["sh", "-c", "exit 42"]).run.status.code(), Some(42));
    for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, 40] {
        assert_eq!(
            trace(&["sh", "-c", &format!("kill -{signal} $$")]).run.status.signal(),
            Some(signal)
        );
    }
}

#[test]
fn the_target_inherits_what_it_would_untraced() {
    needs!();
    let state = "grep -E 'Sig(Blk|Ign)|open files' /proc/self/status /proc/self/limits; ls /proc/self/fd; nice";
    for setup in ["true", "trap '' PIPE INT CHLD HUP; ulimit -Sn 99; exec 0<&-"] {
        let observe =
            |tracer: &str| shell_output(&format!("{setup}; {tracer} bash -c \"{state}\""));
        assert_eq!(observe("$R -o /dev/null -k -e probe_libc:getpid"), observe(""));
    }
}

#[test]
fn one_interrupt_reaches_the_target_once_and_the_trace_goes_on_to_its_end() {
    needs!();
    for to_group in [true, false] {
        let mut command = Command::new(RTRACE);
        let mut tracer = Running::start(
            command.args(["-e", "chdir", &fixture("edges", ""), "interrupts"]).process_group(0),
        );
        tracer.await_output("ready");
        send(tracer.0.id() as i32 * if to_group { -1 } else { 1 }, libc::SIGINT);
        tracer.await_message("chdir(\"/after\")");
        tracer.await_message("+++ exited with 41 +++");
        assert_eq!(tracer.wait().code(), Some(41));
    }
}

#[test]
fn a_request_to_end_drains_summarises_and_cleans_up() {
    needs!();
    for signal in [libc::SIGTERM, libc::SIGHUP] {
        let args = ["-C", "-e", "probe_libc:getppid", "sh", "-c", "echo ready; exec sleep 100"];
        let mut tracer = Running::start(Command::new(RTRACE).args(args));
        tracer.await_output("ready");
        let group = format!("rtrace_{}_", tracer.id());
        assert_eq!(definitions().contains(&group), !uses_ptrace());
        tracer.signal(signal);
        tracer.await_message("+++ killed by SIG");
        tracer.await_message("total");
        assert_eq!(tracer.wait().signal(), Some(signal));
        eventually("the probes are gone", || (!definitions().contains(&group)).then_some(()));
    }
}

#[test]
fn a_killed_tracer_leaves_the_target_running_and_the_next_run_tidies_up() {
    kernel_engine_only!();
    needs!();
    let args = [
        "-o",
        "/dev/null",
        "-e",
        "probe_libc:write",
        "sh",
        "-c",
        "echo ready; read word; echo $word",
    ];
    let mut tracer = Running::start(Command::new(RTRACE).args(args));
    tracer.await_output("ready");
    let (group, mut input) = (format!("rtrace_{}_", tracer.id()), tracer.0.stdin.take().unwrap());
    rtrace(&["true"]);
    assert!(definitions().contains(&group), "a live tracer's probes were removed");
    tracer.signal(libc::SIGKILL);
    tracer.wait();
    std::io::Write::write_all(&mut input, b"alive\n").unwrap();
    tracer.await_output("alive");
    eventually("the probes are gone", || {
        (rtrace(&["true"]).status.success() && !definitions().contains(&group)).then_some(())
    });
}

#[test]
fn a_target_that_exits_at_once_shows_its_exit_every_time() {
    needs!();
    for _ in 0..100 {
        assert_eq!(trace(&["true"]).one("syscall", "exit_group")["ret"], Value::Null);
    }
}

#[test]
fn the_user_and_the_environment_can_be_changed() {
    needs!();
    let trace = trace(&[
        "-u",
        "nobody",
        "-E",
        "A=b c",
        "-E",
        "HOME",
        "-e",
        "probe_libc:getppid",
        "sh",
        "-c",
        "echo $(id -un) $A ${HOME-unset}",
    ]);
    assert_eq!(trace.run.stdout, "nobody b c unset\n");
    assert_eq!(trace.all("probe", "").len(), 1);
}

#[test]
fn ids_are_those_of_our_own_pid_namespace() {
    needs!();
    let output = shell_output(
        "unshare -pf --mount-proc $R --format json -o - -e getpid,probe_libc:getpid/max-stack=1/ sh -c 'exit 0'",
    );
    let events = parse_lines(&output);
    let (call, hit) = (select(&events, "syscall", "getpid")[0], select(&events, "probe", "")[0]);
    assert_eq!([&call["pid"], &call["tid"], &hit["pid"]], [&call["ret"]; 3]);
    assert_eq!(symbols(hit), ["getpid"]);
}

#[test]
fn one_tracer_can_run_inside_another() {
    kernel_engine_only!();
    needs!();
    let storm = fixture("storm", "");
    let probe = "probe_libc:inet_pton";
    let outer = trace(&[
        "-e", probe, "-e", "getppid", RTRACE, "--format", "json", "-o", "-", "-e", probe, &storm,
        "pton", "50",
    ]);
    assert_eq!(outer.all("probe", probe).len(), 50);
    assert_eq!(select(&parse_lines(&outer.run.stdout), "probe", probe).len(), 50);
}
