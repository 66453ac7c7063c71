//! Attaching to processes that the tests started.

use std::io::{Read, Write};
use std::process::Command;

use crate::support::*;

/// The fixture, once all of its threads are asleep.
fn stuck(flags: &str, args: &[&str]) -> Running {
    let mut target = Running::start(Command::new(fixture("stuck", flags)).args(args));
    target.await_output("ready");
    let waits = format!(
        "cat /proc/{}/task/*/syscall 2>/dev/null | cut -d ' ' -f 1 | grep -cxE '1|232'",
        target.id()
    );
    eventually("it blocks", || {
        (shell(&waits).stdout.trim() == (2 - args.len()).to_string()).then_some(())
    });
    target
}

fn attach(args: &[&str]) -> Running {
    let mut tracer =
        Running::start(Command::new(RTRACE).args(["--format", "json", "-o", "-"]).args(args));
    tracer.await_message("attached");
    tracer
}

fn events(tracer: &mut Running) -> Vec<Value> {
    let mut text = String::new();
    tracer.0.stdout.as_mut().unwrap().read_to_string(&mut text).unwrap();
    assert_eq!(tracer.wait().code(), Some(0));
    parse_lines(&text)
}

fn release(target: &mut Running) {
    target.0.stdin.as_mut().unwrap().write_all(b"x").unwrap();
    assert_eq!(target.wait().code(), Some(0), "the target was disturbed");
}

#[test]
fn blocked_threads_are_shown_with_their_calls_and_stacks_and_left_undisturbed() {
    needs!();
    for flags in ["", "-O0"] {
        let mut target = stuck(flags, &[]);
        let mut tracer = attach(&["-k", "-y", "-p", &target.id()]);
        tracer.signal(libc::SIGINT);
        let events = events(&mut tracer);
        let (write, wait) =
            (select(&events, "syscall", "write")[0], select(&events, "syscall", "epoll_wait")[0]);
        assert!(
            write["args"]["buf"]["text"].as_str().unwrap().starts_with("too much for a pipe"),
            "{write}"
        );
        assert!(write["args"]["fd"]["path"].as_str().unwrap().starts_with("pipe:["), "{write}");
        assert!(
            symbols(write).contains(&"main") && symbols(wait).contains(&"await_input"),
            "{write}\n{wait}"
        );
        assert_eq!([&write["stack_end"], &wait["stack_end"]], ["complete"; 2]);
        release(&mut target);
    }
}

#[test]
fn later_threads_are_traced_even_after_the_first_has_ended() {
    needs!();
    for args in [&[][..], &["leave"]] {
        let mut target = stuck("", args);
        let mut tracer =
            attach(&["-e", "probe_stuck:hit/max-stack=2/,getppid,epoll_wait", "-p", &target.id()]);
        tracer.await_output("\"unfinished\"");
        release(&mut target);
        let events = events(&mut tracer);
        let callers: Vec<_> =
            select(&events, "probe", "").iter().map(|hit| symbols(hit)[1]).collect();
        assert_eq!(
            (callers, select(&events, "syscall", "getppid").len()),
            (vec!["await_input", "late"], 2)
        );
        let waits = select(&events, "syscall", "epoll_wait");
        assert_eq!(
            (waits.len(), &waits[0]["ret"], &waits[0]["duration_ns"]),
            (1, &json!(1), &Value::Null)
        );
    }
}

#[test]
fn one_thread_can_be_traced_without_the_others() {
    needs!();
    let mut target = stuck("", &[]);
    let mut tracer = attach(&["-e", "probe_stuck:hit", "--tid", &target.id()]);
    release(&mut target);
    let events = events(&mut tracer);
    let names: Vec<_> = events
        .iter()
        .filter(|event| event["type"] != "unfinished")
        .filter_map(|event| event["name"].as_str())
        .collect();
    assert_eq!(names, ["write", "exit"]);
}

#[test]
fn a_command_beside_a_pid_says_how_long_to_trace() {
    needs!();
    let mut target = stuck("", &[]);
    let trace = trace(&["-p", &target.id(), "sleep", "0.3"]);
    assert_eq!((trace.all("unfinished", "").len(), trace.all("syscall", "execve").len()), (2, 0));
    release(&mut target);
}
