//! Filters and summaries.

use crate::support::*;

/// The path of each chdir that is shown, for a script of `cd`s.
fn visited(options: &[&str], script: &str) -> Value {
    trace(&[options, &["-e", "chdir", "sh", "-c", script]].concat()).column(
        "syscall",
        "chdir",
        "/args/path",
    )
}

#[test]
fn calls_are_filtered_by_their_outcome() {
    needs!();
    assert_eq!(visited(&["-z"], "cd /usr; cd /missing"), json!(["/usr"]));
    assert_eq!(visited(&["-Z"], "cd /usr; cd /missing"), json!(["/missing"]));
}

#[test]
fn calls_are_filtered_by_their_duration() {
    needs!();
    let trace = trace(&["--duration", "300", "sleep", "0.31"]);
    assert!(!trace.all("syscall", "clock_nanosleep").is_empty());
    assert!(
        trace
            .all("syscall", "")
            .iter()
            .all(|call| call["duration_ns"].as_u64() >= Some(300_000_000))
    );
}

#[test]
fn a_path_is_followed_by_name_and_through_descriptors() {
    needs!();
    let script = "cd /etc; head -c 1 ./passwd group; exec 7</etc/passwd; head -c 2 <&7";
    let trace = trace(&["-P", "/etc/passwd", "-e", "openat,read", "sh", "-c", script]);
    assert_eq!(trace.column("syscall", "openat", "/args/path"), json!(["./passwd", "/etc/passwd"]));
    assert_eq!(trace.column("syscall", "read", "/args/buf"), json!(["r", "ro"]));
}

#[test]
fn counts_limit_what_is_shown_but_not_the_target() {
    needs!();
    assert_eq!(
        visited(&["-e", "chdir/nr=2/"], "cd /usr; cd /etc; cd /tmp"),
        json!(["/usr", "/etc"])
    );
    let trace = trace(&["--max-events", "3", "sh", "-c", "sleep 0.2; echo done; exit 4"]);
    assert_eq!(
        (trace.one("end", "")["events"].as_u64(), &*trace.run.stdout, trace.run.status.code()),
        (Some(3), "done\n", Some(4))
    );
}

#[test]
fn an_event_can_be_renamed() {
    needs!();
    let trace = trace(&[
        "-e",
        "probe_libc:inet_pton/name=parse,nr=2/,exit_group/name=bye/",
        &fixture("storm", ""),
        "pton",
        "5",
    ]);
    assert_eq!([trace.all("probe", "parse").len(), trace.all("syscall", "bye").len()], [2, 1]);
}

#[test]
fn switches_and_a_delay_cut_the_trace() {
    needs!();
    let script = "cd /usr; umask 1; cd /etc; kill -0 $$; cd /tmp";
    assert_eq!(
        visited(&["--switch-on", "umask", "--switch-off", "probe_libc:kill"], script),
        json!(["/etc"])
    );
    assert_eq!(visited(&["--delay", "1500"], "cd /usr; sleep 1.6; cd /etc"), json!(["/etc"]));
}

#[test]
fn signals_can_be_chosen() {
    needs!();
    let trace = trace(&[
        "-e",
        "signal=!usr1",
        "sh",
        "-c",
        "trap : USR1 USR2; kill -USR1 $$; kill -USR2 $$",
    ]);
    assert_eq!(trace.column("signal", "", "/name"), json!(["SIGUSR2"]));
}

#[test]
fn only_the_chosen_cpu_is_traced() {
    kernel_engine_only!();
    needs!("taskset", "/sys/devices/system/cpu/cpu1");
    let script = format!(
        "taskset -c 0 {0} pton 3; taskset -c 1 {0} pton 5; taskset -c 0 {0} getppid 7; taskset -c 1 {0} getppid 9",
        fixture("storm", "")
    );
    let trace = trace(&["--cpu", "1", "-e", "probe_libc:inet_pton,getppid", "sh", "-c", &script]);
    let calls = trace.all("syscall", "getppid").into_iter().filter(|call| call["comm"] == "storm");
    assert_eq!([trace.all("probe", "").len(), calls.count()], [5, 9]);
}

#[test]
fn a_summary_agrees_with_the_trace_in_total_and_per_thread() {
    needs!();
    let trace = trace(&[
        "--with-summary",
        "-e",
        "getppid,access",
        &fixture("storm", ""),
        "getppid",
        "500",
        "3",
    ]);
    let rows = trace.all("summary", "getppid");
    assert_eq!(trace.column("summary", "getppid", "/calls"), json!([500, 500, 500, 1500]));
    let mut durations: Vec<_> = trace
        .all("syscall", "getppid")
        .iter()
        .map(|call| call["duration_ns"].as_u64().unwrap())
        .collect();
    durations.sort();
    let total: u64 = durations.iter().sum();
    let figure = |key: &str| rows[3][key].as_u64().unwrap();
    assert_eq!(
        ["total_ns", "min_ns", "mean_ns", "max_ns"].map(figure),
        [total, durations[0], total / 1500, durations[1499]]
    );
    assert!(figure("p99_ns").abs_diff(durations[1484]) * 100 <= durations[1484]);
}

#[test]
fn a_summary_counts_errors_and_probes_as_strace_counts_calls() {
    needs!("strace");
    let program = fixture("storm", "");
    let table =
        rtrace(&["-c", "--errno-summary", "-e", "probe_libc:inet_pton", &program, "pton", "9"])
            .stderr;
    let row = |name: &str| {
        table
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>())
            .find(|words| words.first() == Some(&name))
            .unwrap()
    };
    let theirs = shell_output(&format!(
        "strace -c -U name,calls,errors -o log {program} pton 9; tail -n +3 log | head -n -2"
    ));
    for words in theirs.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()) {
        assert_eq!(row(words[0])[1..3], [words[1], words.get(2).unwrap_or(&"0")], "{table}");
    }
    assert_eq!(row("probe_libc:inet_pton")[1], "9");
    assert!(table.contains("  ENOENT") && !table.contains("execve("), "{table}");
}

#[test]
fn a_filter_can_name_an_error_and_one_that_cannot_match_is_refused() {
    needs!();
    for filter in
        ["errno == ENOTDIR", "ret == -ENOTDIR", "ret == -20", "ret < 0 && errno != enoent"]
    {
        let event = format!("openat/filter=\"{filter}\"/");
        let trace = trace(&["-e", &event, "cat", "/no/such", "/dev/null/within", "/dev/null"]);
        assert_eq!(
            trace.column("syscall", "", "/args/path"),
            json!(["/dev/null/within"]),
            "{filter}"
        );
    }
    for (event, filter) in [
        ("openat", "ret == EACCES"),
        ("openat", "errno == ENOSUCH"),
        ("close", "fd == stdin"),
        ("close", "fd == 1 && fd == 2"),
        ("probe_libc:malloc", "bytes < 0"),
        ("probe_libc:getenv", "name > HOME"),
    ] {
        let run = rtrace(&["-e", &format!("{event}/filter=\"{filter}\"/"), "true"]);
        assert!(
            run.status.code() == Some(2) && run.stderr.contains("can never match"),
            "{filter}: {}",
            run.stderr
        );
    }
}

#[test]
fn no_line_has_a_negative_time() {
    needs!();
    let text = rtrace(&["-e", "wait4,exit_group", "sh", "-c", "sleep 0.05; true"]).stderr;
    let first = |name| text.lines().find(|line| line.contains(name)).unwrap().trim_start();
    assert!(
        first("wait4(").starts_with("0.000 ")
            && !text.lines().any(|line| line.trim_start().starts_with('-')),
        "{text}"
    );
}
