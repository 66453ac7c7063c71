//! What people type before they have read anything.

use std::process::Command;

use crate::support::*;

#[test]
fn the_short_help_fits_a_screen_and_has_only_options_that_exist() {
    let (short, whole) = (rtrace(&["-h"]).stdout, rtrace(&["--help"]).stdout);
    assert!(short.lines().count() < 24 && rtrace(&["help"]).stdout == short, "{short}");
    assert!(short.lines().all(|line| line.len() <= 80), "{short}");
    let options: Vec<_> = short.split_whitespace().filter(|word| word.starts_with("--")).collect();
    assert!(
        options.len() > 5 && options.iter().all(|option| whole.contains(option)),
        "{options:?}"
    );
}

#[test]
fn a_likely_mistake_is_answered_with_what_was_meant() {
    needs!();
    let cases: &[(&[&str], &str)] = &[
        (&["29305"], "use -p 29305"),
        (&["ls -l"], "after sh -c"),
        (&["LANG=C", "ls"], "put -E before it"),
        (&["cd", "/"], "part of the shell"),
        (&["--json", "true"], "--format json"),
        (&["--timeout", "5", "true"], "-p PID sleep 5"),
        (&["record", "--no-syscalls", "true"], "just the events that -e names"),
        (&["-e", "malloc", "true"], "probe_libc:malloc"),
        (&["-e", "setCommand", "true"], "probe_PROGRAM:setCommand"),
        (&["--no-syscalls", "-e", "main.run", "true"], "written probe_PROGRAM:main.run"),
        (&["-e", "/bin/ls:main", "true"], "uprobe:/bin/ls:main"),
        (&["-e", "./app:main", "true"], "uprobe:PATH:NAME"),
        (&["-e", "uprobe:main", "true"], "uprobe:./app:main"),
        (&["-p", "/run/web.pid"], "-p $(cat /run/web.pid)"),
        (&["attach", "1"], "use -p PID"),
        (&["trace", "true"], "leave this word out"),
        (&["old.data"], "script -i"),
        (&["report", "/etc/passwd"], "with -i"),
        (&["report", "--why"], "rtrace script"),
        (&["script", "-k"], "record -g"),
        (&["record", "-k", "true"], "for stacks, use -g"),
        (&["--format", "flamegraph", "true"], "report --format flamegraph"),
        (&["--top", "3", "true"], "add -c"),
        (&["list", "./app"], "probe -x FILE -F"),
        (
            &["-e", "open", "true"],
            "no open was seen; programs often make another call for that, so try -e openat",
        ),
        (&["-e", "fork", "sh", "-c", "true & wait"], "try -e clone"),
    ];
    for (words, hint) in cases {
        let said = rtrace(words).stderr;
        assert!(said.contains(hint), "{said}");
    }
    assert!(!rtrace(&["-e", "access", "true"]).stderr.contains("try -e"));
}

#[test]
fn a_uprobe_takes_a_bare_name_for_a_program_or_a_library() {
    needs!();
    let found = trace(&["--no-syscalls", "-e", "uprobe:libc:setlocale", "ls", "/dev/null"]);
    assert!(found.events.iter().any(|event| event["name"] == "probe_libc:setlocale"));
    let said = rtrace(&["-e", "uprobe:no-such-file:main", "true"]).stderr;
    assert!(said.contains("cannot open no-such-file"), "{said}");
}

#[test]
fn an_answer_gives_a_crash_its_stack_and_a_childs_end_none() {
    needs!();
    let stacks = |options: &[&str]| {
        let words = [options, &["-e", "kill", "sh", "-c", "/bin/true; kill -SEGV $$"]].concat();
        let events = trace(&words).events;
        ["SIGCHLD", "SIGSEGV"].map(|name| {
            events.iter().find(|event| event["name"] == name).unwrap()["stack"].is_array()
        })
    };
    assert_eq!(stacks(&["--last", "9"]), [false, true]);
    assert_eq!(stacks(&["-k"]), [true, true]);
}

#[test]
fn a_name_stands_for_every_process_that_has_it() {
    needs!();
    let folder = Folder::new();
    let name = format!("longer-than-a-comm-{}", std::process::id());
    folder.run(&format!("cp /bin/sleep {name}"));
    let sleepers =
        [(); 2].map(|()| Running::start(Command::new(folder.path().join(&name)).arg("600")));
    let mut wanted = sleepers.each_ref().map(Running::id);
    let rows = trace(&["--waits", "-p", &name]).column("wait", "", "/pid");
    let mut found: Vec<_> = rows.as_array().unwrap().iter().map(Value::to_string).collect();
    found.sort();
    wanted.sort();
    assert_eq!(found, wanted);
    let said = rtrace(&["-p", &name[1..]]).stderr;
    assert!(said.contains(&format!("did you mean {name}?")), "{said}");
    assert!(!rtrace(&["--strace", "-p", &name]).status.success());
}

#[test]
fn a_period_has_just_the_events_from_its_start_to_its_end() {
    needs!();
    let folder = Folder::new();
    folder.run("$R record -k boottime -e read -- dd if=/dev/zero of=/dev/null count=20");
    let times = folder.replay("").column("syscall", "", "/time_ns");
    let times = times.as_array().unwrap();
    let seconds = |at: usize| {
        times[at]
            .as_u64()
            .map(|it| format!("{}.{:09}", it / 1_000_000_000, it % 1_000_000_000))
            .unwrap()
    };
    for (period, wanted) in [
        (format!("{},{}", seconds(5), seconds(9)), &times[5..=9]),
        (format!(",{}", seconds(2)), &times[..=2]),
    ] {
        assert_eq!(
            folder.replay(&format!("--time {period}")).column("syscall", "", "/time_ns"),
            json!(wanted)
        );
    }
}

#[test]
fn paths_are_rolled_up_into_their_folders() {
    needs!();
    let said = shell_output(
        "mkdir a b; printf 1 >a/x; printf 22 >a/y; printf 4444 >b/z
        $R --format json -o - -e read --summary-by folder -- grep -q none a/x a/y b/z || true",
    );
    let rows = parse_lines(&said);
    let bytes = |name| {
        rows.iter()
            .find(|row| row["key"]["folder"].as_str().is_some_and(|it| it.ends_with(name)))
            .unwrap()["bytes"]
            .clone()
    };
    assert_eq!([bytes("/a"), bytes("/b")], [3, 4]);
}
