//! What `--waits` makes of each lock and each channel, whatever it can see of symbols and stacks.

use std::process::Command;

use crate::answers::asleep;
use crate::support::*;

fn survey(program: &str, state: &str, options: &[&str]) -> Trace {
    let folder = Folder::new();
    let target = asleep(Command::new(program).arg(state).current_dir(folder.path()));
    assert!(!shell_output(&format!("cat /proc/{}/stat", target.id())).contains(") Z "), "{state}");
    eventually("its children sleep", || {
        let states = format!(
            "for child in $(cat /proc/{0}/task/{0}/children); do grep State /proc/$child/status; done",
            target.id()
        );
        shell_output(&states).lines().all(|line| line.contains("sleeping")).then_some(())
    });
    trace(&[options, &["--waits", "-p", &target.id()]].concat())
}

/// The kind of what a thread waits for, and the name of its holder.
fn verdict(trace: &Trace, comm: &str) -> Value {
    let wait = *trace.all("wait", "").iter().find(|wait| wait["comm"] == comm).unwrap();
    json!([comm, wait["resource"]["kind"], wait["holders"][0]["comm"]])
}

fn assert_verdicts(trace: &Trace, expected: &[(&str, &str, Option<&str>)], build: &str) {
    for (comm, kind, holder) in expected {
        assert_eq!(verdict(trace, comm), json!([comm, kind, holder]), "{build}");
    }
    assert_eq!(trace.one("deadlock", "")["tids"].as_array().unwrap().len(), 2, "{build}");
    let names = trace.column("wait", "", "/resource/name");
    for name in ["stderr", "fd 30", "fifo"] {
        assert!(names.as_array().unwrap().contains(&json!(name)), "{build}: {names}");
    }
}

const IN_EVERY_LIBRARY: [(&str, &str, Option<&str>); 7] = [
    ("locks", "thread", Some("on_recursive")),
    ("on_recursive", "mutex", Some("locks")),
    ("on_robust", "mutex", Some("locks")),
    ("on_time", "mutex", Some("locks")),
    ("on_stderr", "stdio", Some("locks")),
    ("on_journal", "stdio", Some("locks")),
    ("on_fifo", "fifo", None),
];

#[test]
fn glibcs_locks_are_known_without_symbols_or_stacks() {
    needs!();
    let only_here = [
        ("on_plain", "mutex", Some("locks")),
        ("on_read", "rwlock", Some("locks")),
        ("on_write", "rwlock", Some("locks")),
        ("on_work", "condition", None),
        ("on_gate", "barrier", None),
        ("on_tokens", "semaphore", None),
    ];
    // This can name the flags that link another release of glibc, with a semicolon between each two.
    let others = std::env::var("RTRACE_OTHER_GLIBC").unwrap_or_default();
    for flags in ["", "-static -s", "-m32"].into_iter().chain(others.split_terminator(';')) {
        for options in [&["--max-stack", "1"], &["--call-graph", "no"]] {
            let trace = survey(&fixture("locks", flags), "locks", options);
            assert_verdicts(&trace, &[&IN_EVERY_LIBRARY[..], &only_here].concat(), flags);
        }
    }
}

#[test]
fn musls_locks_have_the_owners_that_they_record() {
    needs!("musl-gcc");
    let program = build("CPATH= musl-gcc -O2 -w -static -s $F/locks.c -o locks") + "/locks";
    let only_here = [("on_plain", "mutex", None)];
    assert_verdicts(
        &survey(&program, "locks", &[]),
        &[&IN_EVERY_LIBRARY[..], &only_here].concat(),
        "musl",
    );
}

#[test]
fn a_deadlock_is_only_what_nothing_can_end() {
    needs!();
    let stuck = [
        "read",
        "write",
        "read splice",
        "write splice",
        "read tee",
        "pages",
        "sendfile",
        "read socket",
        "write socket",
        "read socket contained",
        "write socket timed",
        "own",
        "read interrupt",
        "write reload",
    ];
    let idle = [
        "own interrupt",
        "own socket interrupt",
        "read reload",
        "write alarm",
        "read socket timed",
    ];
    for (states, count) in [(&stuck[..], 1), (&idle[..], 0)] {
        for state in states {
            let trace = survey(&fixture("locks", ""), state, &[]);
            assert!(
                trace.all("wait", "").iter().all(|wait| wait["holders"].is_array()),
                "{state}: {:?}",
                trace.events
            );
            assert_eq!(trace.all("deadlock", "").len(), count, "{state}: {:?}", trace.events);
        }
    }
}

#[test]
fn each_of_two_thousand_threads_has_its_holder() {
    needs!();
    let trace = survey(&fixture("locks", ""), "crowd", &[]);
    let waits = trace.all("wait", "");
    assert_eq!(
        waits
            .iter()
            .filter(|wait| wait["holders"][0]["comm"] == "locks" && wait["stack"].is_array())
            .count(),
        2000
    );
    trace.one("deadlock", "");
}
