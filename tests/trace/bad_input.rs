//! A mistake gets its cause and remedy, before the target runs.

use crate::support::*;

/// `options` must end rtrace with `status` and `message`, and leave nothing behind.
fn assert_refused(options: &str, status: i32, message: &str) {
    let run = shell(&format!("$R -o trace {options} touch ran; status=$?; ls; exit $status"));
    assert_eq!((run.status.code(), &*run.stdout), (Some(status), ""), "{options}: {}", run.stderr);
    assert!(run.stderr.contains(message), "{options}: {}", run.stderr);
}

#[test]
fn a_usage_error_names_the_fault() {
    kernel_engine_only!();
    for (options, message) in [
        (
            "-e 'probe_libc:f/max-stak=3/'",
            "did you mean max-stack?\n    probe_libc:f/max-stak=3/\n                 ^^^^^^^^\n",
        ),
        ("-e read/call-graph=dwarf", "must end with a /"),
        ("-e read/stack-size=70000/", "65528"),
        ("-e opnat", "did you mean openat"),
        ("-e %fiel", "did you mean %file"),
        ("-e read --no-syscalls", "--no-syscalls rules out"),
        ("--no-syscalls", "nothing to trace"),
        ("-e inject=read", "invalid inject argument"),
        ("-ff -c", "-ff cannot be combined with a summary"),
        ("-i --engine kernel", "-i needs the ptrace engine"),
        ("--tips", "needs --strace"),
        ("-a 40", "strace's -a COLUMN"),
        ("-a40", "strace's -a COLUMN"),
        ("--max-stack 0", "from 1 to"),
        ("--format csv --fields tmie", "did you mean time"),
        ("--clockid realtime", "--no-syscalls"),
        ("-u no-such-user", "no such user"),
        ("-p 0", "one id or more"),
        ("-p no-such-name", "no process has that name"),
    ] {
        assert_refused(options, 2, message);
    }
}

#[test]
fn what_cannot_be_found_is_named() {
    kernel_engine_only!();
    for (options, message) in [
        (
            "-e probe_libc:inet_ptn",
            "cannot probe inet_ptn: libc.so.6 has no such function; did you mean inet_pton",
        ),
        ("-e probe_libcc:free", "did you mean probe_libc"),
        ("-e uprobe:/etc/passwd:main", "is not an ELF file"),
        ("-e uprobe:/dev/zero:main", "not a regular file"),
        ("-e uprobe:/missing:main", "No such file"),
        ("-p 4194304", "no such process"),
        ("--cgroup /missing", "no such group"),
        ("--cpu 8000", "no such CPU"),
    ] {
        assert_refused(options, 1, message);
    }
}

#[test]
fn a_command_that_cannot_run_gives_127_or_126() {
    needs!();
    for (script, status, message) in [
        ("$R no-such-command", 127, "command not found"),
        ("touch plain; $R ./plain", 126, "Permission denied"),
        ("$R /usr", 126, "Is a directory"),
        ("echo true > bare; chmod +x bare; $R ./bare", 126, "needs a #! line"),
        ("printf '#!/bin/sh\\r\\n' > dos; chmod +x dos; $R ./dos", 127, "CRLF"),
    ] {
        let run = shell(script);
        assert_eq!(
            (run.status.code(), run.stderr.lines().count()),
            (Some(status), 1),
            "{}",
            run.stderr
        );
        assert!(run.stderr.contains(message), "{}", run.stderr);
    }
}

#[test]
fn an_unwritable_output_stops_the_run_and_leaves_no_probe() {
    needs!();
    let run = shell("$R -e probe_libc:free -o /missing/trace touch ran & wait $!; echo $? $!; ls");
    let (status, pid) = run.stdout.trim().split_once(' ').unwrap();
    assert!(
        status == "1"
            && pid.parse::<u32>().is_ok()
            && run.stderr.contains("/missing/trace: No such file"),
        "{}{}",
        run.stdout,
        run.stderr
    );
    assert!(!definitions().contains(&format!("rtrace_{pid}_")));
}

#[test]
fn a_full_disk_or_a_closed_pipe_ends_the_tracing_but_not_the_target() {
    needs!();
    let target = "sh -c 'sleep 0.3; ls / >/dev/null; touch survived'";
    for (script, cause) in [
        (format!("$R -o /dev/full {target}"), "No space left"),
        (format!("$R -o - {target} | true"), "Broken pipe"),
    ] {
        let run = shell(&format!("set -o pipefail; {script}; echo $?; ls"));
        assert_eq!(run.stdout, "1\nsurvived\n");
        assert!(run.stderr.contains(cause), "{}", run.stderr);
    }
}

#[test]
fn in_strace_mode_a_full_disk_leaves_the_status_to_the_command() {
    needs!();
    let run = shell("$R --strace -o /dev/full sh -c 'exit 7'; echo $?");
    assert_eq!(run.stdout, "7\n");
    assert!(run.stderr.contains("No space left"), "{}", run.stderr);
}

#[test]
fn too_few_descriptors_names_the_limit() {
    kernel_engine_only!();
    needs!();
    let run = shell("ulimit -n 14; $R -e probe_libc:free touch ran; echo $?; ls");
    assert_eq!(run.stdout, "1\n");
    assert!(run.stderr.contains("ulimit -n"), "{}", run.stderr);
}

#[test]
fn a_low_limit_on_locked_memory_shrinks_the_rings_or_is_named() {
    kernel_engine_only!();
    needs!("setpriv");
    let limited = format!(
        "ulimit -l 2048; setpriv --bounding-set -ipc_lock $R --no-syscalls -k -e probe_libc:inet_pton $size {} pton 1",
        fixture("storm", "")
    );
    let message = |size: &str| shell(&format!("size='{size}'; {limited}")).stderr;
    assert!(message("").contains("probe_libc:inet_pton(af: 10"), "{}", message(""));
    assert!(message("-m 64M").contains("ulimit -l"), "{}", message("-m 64M"));
}
