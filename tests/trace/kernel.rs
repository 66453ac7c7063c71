//! Tracepoints and counters. Kernel probes are tested in the guest.

use crate::support::*;

#[test]
fn a_tracepoints_fields_are_decoded_and_filtered() {
    needs!();
    let trace = trace(&[
        "-e",
        "sched:sched_process_*,signal:signal_generate/filter=sig == 10/",
        "-e",
        "clone",
        "sh",
        "-c",
        "trap : USR1 USR2; /bin/true; kill -USR2 $$; kill -USR1 $$",
    ]);
    let child = &trace.one("tracepoint", "sched:sched_process_fork")["args"]["child_pid"];
    let exec = trace.all("tracepoint", "sched:sched_process_exec")[1];
    assert_eq!(
        [&exec["args"]["filename"], &exec["args"]["pid"], &exec["pid"]],
        [&json!("/bin/true"), child, child]
    );
    assert_eq!(trace.column("tracepoint", "signal:signal_generate", "/args/comm"), json!(["sh"]));
}

#[test]
fn kernel_frames_stand_above_the_programs() {
    needs!();
    for (mode, flags) in [("dwarf", ""), ("fp", "-O0")] {
        let trace = trace(&[
            "--no-syscalls",
            "--call-graph",
            mode,
            "-e",
            "raw_syscalls:sys_enter/filter=id == 110/",
            &fixture("stacks", flags),
        ]);
        let event = trace.one("tracepoint", "");
        let first_user = event["stack"]
            .as_array()
            .unwrap()
            .iter()
            .position(|frame| frame["module"] != "[kernel.kallsyms]")
            .unwrap();
        assert!(symbols(event)[..first_user].contains(&"do_syscall_64"), "{event}");
        assert_eq!(
            symbols(event)[first_user..][..6],
            ["syscall", "leaf", "inner_inline", "outer_inline", "middle", "main"]
        );
    }
    let trace = trace(&[
        "-e",
        "raw_syscalls:sys_enter/filter=id == 110,max-stack=2/",
        &fixture("stacks", ""),
    ]);
    assert_eq!(symbols(trace.one("tracepoint", "")).len(), 2);
}

#[test]
fn page_faults_name_the_address_and_the_code() {
    needs!();
    let trace = trace(&[
        "--no-syscalls",
        "-e",
        "page-faults/max-stack=2/",
        &fixture("stacks", ""),
        "signal",
    ]);
    let null = trace
        .all("sample", "page-faults")
        .into_iter()
        .find(|fault| fault["args"]["address"].is_null())
        .unwrap();
    assert_eq!(
        (&null["args"]["symbol"], symbols(null)),
        (&json!("faults"), vec!["faults", "main"])
    );
    assert!(!self::trace(&["--pf", "min", "true"]).all("sample", "minor-faults").is_empty());
}

#[test]
fn a_bpf_program_that_is_loaded_later_does_not_get_another_ones_name() {
    needs!();
    let storm = fixture("storm", "");
    // A probe's program can be sampled on any kernel. That of a trace event cannot.
    let later =
        format!("{RTRACE} -o /dev/null --no-syscalls -e probe_libc:free {storm} free 500000");
    let script = format!("{storm} getppid 500000; {later}");
    let trace = trace(&["-k", "-e", "cpu-clock/freq=1000/,getuid", "sh", "-c", &script]);
    let tops = trace.column("sample", "", "/stack/0");
    let in_bpf: Vec<_> =
        tops.as_array().unwrap().iter().filter(|frame| frame["module"] == "[bpf]").collect();
    assert!(!in_bpf.is_empty(), "{}", trace.run.stderr);
    assert_eq!(in_bpf.iter().find(|frame| !frame["symbol"].is_null()), None);
}

#[test]
fn the_cpu_clock_is_sampled_and_a_missing_counter_says_so() {
    needs!();
    let trace = trace(&[
        "--no-syscalls",
        "-e",
        "cpu-clock/period=1000000/",
        &fixture("storm", ""),
        "pton",
        "10000000",
    ]);
    assert!(trace.all("sample", "").iter().any(|sample| {
        sample["args"]["symbol"].as_str().is_some_and(|name| name.contains("inet_pton"))
    }));
    let run = rtrace(&["--no-syscalls", "-e", "cycles", "true"]);
    assert!(run.status.success() || run.stderr.contains("no such counter"), "{}", run.stderr);
}

#[test]
fn the_clock_can_be_chosen() {
    needs!();
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let (before, trace) = (
        now(),
        trace(&[
            "--no-syscalls",
            "--clockid",
            "realtime",
            "-e",
            "sched:sched_process_exec",
            "true",
        ]),
    );
    assert!((before..now()).contains(&trace.one("tracepoint", "")["time_ns"].as_u64().unwrap()));
}

#[test]
fn a_kernel_without_kprobes_says_so() {
    needs!();
    let has_them = shell(&with_tracefs("test -e $T/kprobe_events")).status.success();
    let message = rtrace(&["-e", "kprobe:schedul", "true"]).stderr;
    assert!(
        message.contains(if has_them { "did you mean schedule" } else { "CONFIG_KPROBE_EVENTS" }),
        "{message}"
    );
}

#[test]
fn a_tracepoint_s_numbers_have_names_in_text_and_stay_numbers_in_json() {
    needs!();
    kernel_engine_only!();
    let events = "--no-syscalls -o - -e signal:signal_generate,sock:inet_sock_set_state";
    let command =
        "bash -c 'trap : USR1; kill -USR1 $$; true 2>/dev/null </dev/tcp/127.0.0.1/1; true'";
    let text = shell_output(&format!("$R {events} {command}"));
    assert!(text.contains("sig: SIGUSR1") && text.contains("newstate: TCP_SYN_SENT"), "{text}");
    let rows = parse_lines(&shell_output(&format!("$R --format json {events} {command}")));
    assert_eq!(select(&rows, "tracepoint", "")[0]["args"]["sig"], libc::SIGUSR1);
}
