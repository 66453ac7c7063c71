//! Debian's newest kernel, which preempts the tracer's programs, under each model that it offers.

use std::collections::HashMap;

use crate::guest_kernels::{
    TRACE_CHAINS, TRACE_HEAP, TRACE_REQUESTS, TRACE_WALL_TIME, assert_finds_requests_and_blocks,
    assert_finds_wall_time,
};
use crate::guest_origins::{self, TRACE_ORIGINS, assert_names_origins};
use crate::probed_files::{OVERWRITE, assert_overwritten_build_runs, mappers};
use crate::support::guest::{Guest, Scripts};
use crate::support::*;

/// The fixture has six threads, each of which does its work so many times.
const CALLS: usize = 6 * 1500;
const HITS: usize = 6 * 1000;
const LIVES: usize = 6 * 8;
const SIGNALS: usize = 6 * 2000;
const OPERATIONS: usize = 6 * 400;

const UNDER_EACH_MODEL: Scripts = &[
    ("counted", "rtrace --engine kernel -c --format json -e tuxcall contention calls 10000"),
    ("calls", "rtrace --engine kernel --format json -e lseek,tuxcall contention calls 1500"),
    (
        "hits",
        "rtrace --engine kernel --format json --no-syscalls -e probe_contention:probed contention hits 1000",
    ),
    ("lives", "rtrace --engine kernel --format json -e tuxcall contention lives 8"),
    (
        "signals",
        "rtrace --engine kernel --format json -o trace -e tuxcall contention signals 2000 2> /dev/null && grep -e SIGUSR1 -e '\"end\"' trace",
    ),
    ("operations", "rtrace --format json -e IORING_OP_NOP contention operations 400"),
    ("data", "rtrace --engine kernel -o /dev/null -e probe_mapper:probed mapper data"),
];
const DATA_ON_ONE_CPU: (&str, &str) = (
    "data-on-one-cpu",
    "taskset 1 rtrace --engine kernel -o /dev/null -e probe_mapper:probed mapper data",
);

static LAZY: Guest = Guest::after(
    UNDER_EACH_MODEL,
    &guest::NEWEST,
    programs,
    &[
        ("model", "uname -r; dmesg | grep 'Dynamic Preempt'"),
        DATA_ON_ONE_CPU,
        ("overwrite", OVERWRITE),
        ("wall-time", TRACE_WALL_TIME),
        ("requests", TRACE_REQUESTS),
        ("heap", TRACE_HEAP),
        ("origins", TRACE_ORIGINS),
        ("chains", TRACE_CHAINS),
        ("chains-trace", "cat trace"),
        (
            "discard",
            "rtrace --engine kernel --no-syscalls -e probe_mapper:probed mapper discard 2>&1 | grep -c :probed",
        ),
        (
            "outlive",
            "rtrace --engine ptrace --no-syscalls --max-events 5 -e probe_mapper:probed mapper outlive 2>&1 | cat",
        ),
        (
            "ping",
            "rtrace --format json -o trace -e probe_libc:inet_pton/call-graph=dwarf/ -- /bin/real-ping -6 -c 1 ::1 > /dev/null; cat trace",
        ),
        // The outer one rightly tells of skipped runs if the inner is preempted while it fills its maps.
        (
            "other-tools",
            "rtrace -o outer -e raw_syscalls:sys_exit sh -c 'rtrace -o /dev/null -e getppid storm getppid 7 2>&1' 2> /dev/null; grep -c 'storm.*id: 110,' outer",
        ),
        (
            "without-tracefs",
            "echo 2 > /proc/sys/kernel/perf_event_paranoid; umount /sys/kernel/tracing; without-rights --bounding-set=-sys_admin rtrace -e exit_group true",
        ),
        ("patching", "patching"),
    ],
);

static FULL: Guest = Guest::after(
    UNDER_EACH_MODEL,
    &guest::NEWEST_FULL,
    programs,
    &[
        DATA_ON_ONE_CPU,
        ("readers", "for cpu in 1 2; do taskset $cpu contention maps & echo $! >> readers; done"),
        (
            "skipped-calls",
            "rtrace --format json -o trace -e lseek,tuxcall contention calls 3000 2> /dev/null; cat trace",
        ),
        (
            "skipped-lives",
            "timeout 200 rtrace --format json -o trace -e tuxcall contention lives 8 2> /dev/null && cat trace",
        ),
        ("no-readers", "kill $(cat readers)"),
        ("patching", "patching"),
    ],
);

static REAL_TIME: Guest = Guest::after(
    UNDER_EACH_MODEL,
    &guest::NEWEST_REAL_TIME,
    programs,
    &[("origins", TRACE_ORIGINS), ("patching", "patching")],
);

static LOCKED_DOWN: Guest = Guest::new(
    &guest::NEWEST_LOCKED_DOWN,
    Vec::new,
    &[
        ("trace", "rtrace -e exit_group true"),
        (
            "others",
            "rtrace -e probe_libc:exit rtrace -V; rtrace list tracepoint; rtrace probe -l; rtrace doctor; true",
        ),
    ],
);

fn programs() -> Vec<String> {
    // Under their own names, busybox's shell would run its own.
    let renamed =
        build("cp \"$(command -v setpriv)\" without-rights; cp \"$(command -v ping)\" real-ping");
    let mut all =
        Vec::from(["contention", "storm", "patching", "chains"].map(|name| fixture(name, "")));
    all.extend(["without-rights", "real-ping"].map(|name| format!("{renamed}/{name}")));
    all.extend(["mapper", "newer"].map(|name| format!("{}/{name}", mappers())));
    all.push(crate::heap::built(""));
    all.extend(guest_origins::programs());
    all
}

/// The events of one step under each model.
fn under_each_model(step: &str) -> impl Iterator<Item = Vec<Value>> {
    let guests = [&LAZY, &FULL, &REAL_TIME].into_iter().filter(|guest| guest.is_available());
    guests.map(move |guest| parse_lines(guest.output(step)))
}

fn number(value: &Value) -> u64 {
    let hex = || u64::from_str_radix(value.as_str()?.trim_start_matches("0x"), 16).ok();
    value.as_u64().or_else(hex).unwrap_or(0)
}

fn first_argument(event: &Value) -> u64 {
    number(event["args"].as_object().unwrap().values().next().unwrap())
}

fn lost(events: &[Value]) -> usize {
    number(&select(events, "end", "")[0]["lost"]) as usize
}

/// Returns how many there are.
fn assert_each_call_has_its_own_result(events: &[Value]) -> usize {
    let returned =
        |name| select(events, "syscall", name).into_iter().filter(|it| !it["ret"].is_null());
    returned("lseek").for_each(|call| assert_eq!(call["ret"], call["args"]["offset"], "{call}"));
    returned("tuxcall").for_each(|call| assert_eq!(call["errno"], "ENOSYS", "{call}"));
    returned("lseek").count() + returned("tuxcall").count()
}

/// Returns how many there are.
fn assert_each_is_its_threads(events: &[Value], kind: &str) -> usize {
    let signed = select(events, kind, "");
    signed
        .iter()
        .for_each(|event| assert_eq!(first_argument(event), number(&event["tid"]), "{event}"));
    signed.len()
}

#[test]
fn the_newest_kernel_preempts_by_default_and_is_not_upset() {
    if !LAZY.is_available() {
        return;
    }
    let model = LAZY.output("model");
    let version: Vec<u32> = model.split('.').take(2).map(|part| part.parse().unwrap()).collect();
    assert!(version >= vec![7, 2] && !model.contains("none"), "{model}");
    for guest in [&LAZY, &FULL, &REAL_TIME] {
        guest::assert_sound(guest.output("patching"), guest.output("kernel-log"));
    }
}

#[test]
fn wakers_and_quotas_are_found() {
    if LAZY.is_available() {
        assert_finds_wall_time(&LAZY);
    }
}

#[test]
fn requests_and_blocks_are_found() {
    if LAZY.is_available() {
        assert_finds_requests_and_blocks(&LAZY);
    }
}

#[test]
fn errors_have_their_kernel_functions_and_security_modules() {
    if LAZY.is_available() {
        assert_names_origins(&LAZY);
        assert_names_origins(&REAL_TIME);
    }
}

#[test]
fn every_call_is_counted() {
    for rows in under_each_model("counted") {
        let row = select(&rows, "summary", "tuxcall")[0];
        assert_eq!((&row["calls"], &row["errors"]), (&json!(60_000), &json!(60_000)));
    }
}

#[test]
fn every_call_is_shown_with_its_own_result() {
    for events in under_each_model("calls") {
        assert_eq!((assert_each_call_has_its_own_result(&events), lost(&events)), (2 * CALLS, 0));
    }
}

#[test]
fn every_hit_is_shown_with_its_own_value() {
    for events in under_each_model("hits") {
        assert_eq!(assert_each_is_its_threads(&events, "probe"), HITS);
    }
}

#[test]
fn every_fork_exec_and_end_is_followed() {
    for events in under_each_model("lives") {
        assert_eq!(assert_each_is_its_threads(&events, "syscall"), 3 * LIVES);
        // A thread, a child's first thread and its successor; and the fixture's own seven.
        assert_eq!(select(&events, "exit", "").len(), 3 * LIVES + 7);
    }
}

/// Returns how many there are.
fn assert_no_signal_is_repeated(events: &[Value]) -> usize {
    let (signals, mut latest) = (select(events, "signal", "SIGUSR1"), HashMap::new());
    for signal in &signals {
        let value = number(&signal["args"]["si_int"]);
        assert!(latest.insert(number(&signal["pid"]), value) < Some(value), "{signal}");
    }
    signals.len()
}

#[test]
fn signals_are_shown_once_and_a_real_time_kernel_skips_few() {
    for guest in [&LAZY, &FULL].into_iter().filter(|guest| guest.is_available()) {
        let events = parse_lines(guest.output("signals"));
        assert_eq!((assert_no_signal_is_repeated(&events), lost(&events)), (SIGNALS, 0));
    }
    if REAL_TIME.is_available() {
        let events = parse_lines(REAL_TIME.output("signals"));
        let shown = assert_no_signal_is_repeated(&events);
        // Without the stand-in a tenth are missing.
        assert!(shown + lost(&events) >= SIGNALS && shown > SIGNALS * 95 / 100, "{shown}");
    }
}

#[test]
fn every_operation_is_shown() {
    for events in under_each_model("operations") {
        let mut by_thread = HashMap::<_, u64>::new();
        for operation in select(&events, "uring", "") {
            let next = by_thread.entry(number(&operation["tid"])).or_default();
            assert_eq!(
                (number(&operation["args"]["user_data"]), &operation["ret"]),
                (*next, &json!(0))
            );
            *next += 1;
        }
        assert_eq!(by_thread.values().sum::<u64>(), OPERATIONS as u64);
    }
}

#[test]
fn what_is_still_skipped_is_counted_in_place_and_makes_no_line_false() {
    if !FULL.is_available() {
        return;
    }
    let events = parse_lines(FULL.output("skipped-calls"));
    let shown = assert_each_call_has_its_own_result(&events);
    assert!(shown + lost(&events) >= 4 * CALLS, "{shown}");
    let marked: u64 = select(&events, "lost", "").iter().map(|mark| number(&mark["count"])).sum();
    assert!(marked > 0 && marked as usize == lost(&events), "{marked}");
    let events = parse_lines(FULL.output("skipped-lives"));
    assert!(assert_each_is_its_threads(&events, "syscall") + lost(&events) >= 3 * LIVES);
}

#[test]
fn other_tools_still_get_the_trace_events() {
    if LAZY.is_available() {
        assert_eq!(LAZY.output("other-tools"), "7\n");
    }
}

#[test]
fn without_tracefs_the_exact_engine_is_taken() {
    if LAZY.is_available() {
        let output = LAZY.output("without-tracefs");
        assert!(
            output.contains("since this kernel skips calls") && output.contains("exit_group(0)"),
            "{output}"
        );
    }
}

#[test]
fn probed_files_come_to_no_harm() {
    for guest in [&LAZY, &FULL, &REAL_TIME].into_iter().filter(|guest| guest.is_available()) {
        assert_eq!(guest.output("data"), "2\n");
    }
    if LAZY.is_available() {
        // A real-time kernel may put the mender's wake-up off until the next tick.
        assert_eq!([&LAZY, &FULL].map(|guest| guest.output("data-on-one-cpu")), ["2\n"; 2]);
        assert_overwritten_build_runs(LAZY.output("overwrite"));
    }
}

#[test]
fn code_is_written_where_only_a_live_threads_tracer_may() {
    if LAZY.is_available() {
        assert_eq!(LAZY.output("discard"), "6\n");
        let output = LAZY.output("outlive");
        assert!(output.matches(":probed(").count() == 5 && output.contains("lives"), "{output}");
    }
}

#[test]
fn ping_has_its_stack() {
    if LAZY.is_available() {
        let events = parse_lines(LAZY.output("ping"));
        let hit = select(&events, "probe", "probe_libc:inet_pton")[0];
        assert!(symbols(hit).contains(&"getaddrinfo") && hit["stack_end"] == "complete", "{hit}");
    }
}

#[test]
fn a_kernel_that_was_booted_locked_down_is_traced_with_ptrace() {
    if !LOCKED_DOWN.is_available() {
        return;
    }
    let output = LOCKED_DOWN.output("trace");
    assert!(output.contains("locked down") && output.contains("exit_group(0)"), "{output}");
    assert!(LOCKED_DOWN.output("others").contains("probe_libc:exit("));
    assert!(!LOCKED_DOWN.output("kernel-log").contains("Oops"));
}

#[test]
fn the_trace_events_of_io_uring_give_what_the_program_reaps() {
    if LAZY.is_available() {
        let events = parse_lines(LAZY.output("chains-trace"));
        assert_eq!(crate::uring::check_chains(&events, LAZY.output("chains")), 0);
    }
}
