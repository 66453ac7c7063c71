//! `--wall-time`, on programs that know where their time goes.

use std::process::Command;

use crate::support::*;

fn planter() -> String {
    build("cc -O1 -g -pthread -o planter $F/wall_time.c") + "/planter"
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

/// The time of the parts of the critical path that are such.
fn on_path(found: &Trace, is_meant: impl Fn(&Value) -> bool) -> u64 {
    let parts = found.all("critical", "").into_iter();
    parts.filter(|part| is_meant(part)).map(|part| number(&part["total_ns"])).sum()
}

fn is_dozing(part: &Value) -> bool {
    part["resource"]["kind"] == "timer" && symbols(part).contains(&"doze")
}

/// A doze also counts its time in the queue, which a busy machine adds to.
#[track_caller]
fn assert_planted(found: &Trace, planted: u64, is_meant: impl Fn(&Value) -> bool) {
    let (ours, queued) =
        (on_path(found, is_meant), on_path(found, |part| part["state"] == "queued"));
    let report = format!("{ours} of {planted}: {:#?}", found.all("critical", ""));
    assert!(ours <= planted + planted / 10 && ours + queued >= planted - planted / 10, "{report}");
    assert_eq!(found.lost(), 0);
}

fn planted(found: &Trace) -> u64 {
    found.run.stdout.lines().last().unwrap().parse().unwrap()
}

/// Each thread's three times, added up.
fn life(row: &Value) -> u64 {
    ["running_ns", "queued_ns", "blocked_ns"].iter().map(|key| number(&row[key])).sum()
}

#[test]
fn a_convoy_is_the_fault_of_what_is_done_under_its_lock() {
    kernel_engine_only!();
    let found = trace(&["--wall-time", "--", &planter(), "convoy"]);
    assert_planted(&found, planted(&found), is_dozing);
    let lock = json!({"kind": "mutex", "name": "cache_lock"});
    assert!(on_path(&found, |part| part["holds_up"] == lock) >= 150_000_000);
    assert_eq!(on_path(&found, |part| part["comm"] == "idle" && is_dozing(part)), 0);

    let rows = found.all("thread_time", "");
    let first = rows.iter().find(|row| row["pid"] == row["tid"]).unwrap();
    assert_eq!((rows.len(), on_path(&found, |_| true)), (14, life(first)));
    let longest = found.all("blocked", "").into_iter().find(|row| row["resource"] == lock).unwrap();
    for row in [longest, &longest["wakers"][0]] {
        assert!(symbols(row).contains(&"flush_cache"), "{row}");
    }
    assert_ne!(longest["tid"], longest["wakers"][0]["tid"]);
}

#[test]
fn a_thread_that_is_joined_at_the_end_does_not_take_the_path_over() {
    kernel_engine_only!();
    let found = trace(&["--wall-time", "--", &planter(), "ticker"]);
    assert_planted(&found, planted(&found), |part| {
        part["state"] == "running" && part["pid"] == part["tid"]
    });
    assert!(on_path(&found, is_dozing) < 15_000_000);
}

#[test]
fn a_pipeline_waits_for_its_slow_stage() {
    kernel_engine_only!();
    let found = trace(&[
        "--wall-time",
        "--",
        "sh",
        "-c",
        &format!("seq 10 | {} stage | tail -1", planter()),
    ]);
    assert_planted(&found, planted(&found), is_dozing);
}

#[test]
fn make_waits_for_its_longest_chain() {
    kernel_engine_only!();
    needs!("make");
    let folder = Folder::new();
    let rules =
        "all: c x y\nc: b\nb: a\na b c:\n\t$P doze 300\nx y:\n\t./beside doze 500 >/dev/null\n";
    std::fs::write(folder.path().join("Makefile"), rules).unwrap();
    let made = folder.output(&format!(
        "cp {0} beside; $R record -q --wall-time -- make -s -j4 P={0}",
        planter()
    ));
    let found = folder.replay("");
    assert_planted(&found, made.lines().map(|line| line.parse::<u64>().unwrap()).sum(), is_dozing);
    assert_eq!(on_path(&found, |part| part["comm"] == "beside" && is_dozing(part)), 0);
}

#[test]
fn spinners_on_one_cpu_have_the_times_that_the_kernel_has_counted() {
    let found = trace(&["--wall-time", "--", &planter(), "spinners"]);
    let rows = found.all("thread_time", "");
    assert_eq!(found.run.stdout.lines().count(), 4);
    for line in found.run.stdout.lines() {
        let theirs: Vec<u64> = line.split(' ').map(|word| word.parse().unwrap()).collect();
        let row = rows.iter().find(|row| row["tid"] == theirs[0]).unwrap();
        // It may be queued once more after it has read its counts.
        let (running, queued) = (number(&row["running_ns"]), number(&row["queued_ns"]));
        assert!(running.abs_diff(theirs[1]) <= life(row) / 20, "{line}: {row}");
        assert!(queued >= theirs[2] * 9 / 10 && queued > running, "{line}: {row}");
    }
}

fn server() -> (Running, String) {
    let mut server = Running::start(Command::new(planter()).arg("serve"));
    let port = server.await_output("");
    (server, port)
}

#[test]
fn the_path_leads_into_a_server_outside_the_trace() {
    kernel_engine_only!();
    let (_server, port) = server();
    let found = trace(&["--wall-time", "--", &planter(), "client", &port]);
    assert_planted(&found, planted(&found), |part| {
        is_dozing(part) && part["comm"] == "server" && part["holds_up"]["kind"] == "socket"
    });
    assert_eq!(found.column("thread_time", "", "/comm"), json!(["planter"]));
    let longest = found.all("blocked", "")[0];
    assert!(
        longest["resource"]["name"].as_str().unwrap().ends_with(&format!(":{port}]")),
        "{longest}"
    );
    assert!(symbols(&longest["wakers"][0]).contains(&"serve"), "{longest}");
}

#[test]
fn each_slow_call_has_a_path_of_its_own() {
    kernel_engine_only!();
    let (_server, port) = server();
    let found = trace(&[
        "--wall-time",
        "--duration",
        "190",
        "--no-syscalls",
        "-e",
        "probe_planter:ask/return/",
        "--",
        &planter(),
        "client",
        &port,
    ]);
    let durations =
        found.all("return", "").iter().map(|call| number(&call["duration_ns"])).sum::<u64>();
    assert_eq!(on_path(&found, |part| part["of"]["name"] == "probe_planter:ask"), durations);
    assert_eq!(on_path(&found, |_| true), durations);
    assert!(on_path(&found, |part| is_dozing(part) && part["comm"] == "server") >= 195_000_000);
}

#[test]
fn a_thread_that_sleeps_through_the_whole_trace_is_blocked_on_its_socket() {
    let (server, port) = server();
    eventually("it sleeps", || {
        std::fs::read_to_string(format!("/proc/{}/stat", server.id()))
            .ok()
            .filter(|it| it.contains(") S "))
    });
    let found = trace(&["--wall-time", "-p", &server.id(), "--", "sleep", "0.5"]);
    let (row, wait) = (found.one("thread_time", ""), found.all("blocked", "")[0]);
    assert!(number(&row["blocked_ns"]) > life(row) / 2, "{row}");
    assert_eq!(
        wait["resource"],
        json!({"kind": "socket", "name": format!("TCP:[127.0.0.1:{port}]")})
    );
}

#[test]
fn without_the_kernel_engine_there_are_resources_and_no_wakers() {
    let found = trace(&["--engine", "ptrace", "--wall-time", "--", &planter(), "doze", "200"]);
    assert_planted(&found, planted(&found), is_dozing);
    assert_eq!(found.all("blocked", "")[0]["wakers"][0]["kind"], "unknown");
    assert!(found.run.stderr.contains("needs root"), "{}", found.run.stderr);
}

#[test]
fn a_timer_is_never_blamed_on_the_task_that_it_interrupts() {
    kernel_engine_only!();
    let script = format!(
        "{0} spin 400 & {0} spin 400 & for n in 1 2 3 4 5 6; do {0} doze 20; done; wait",
        planter()
    );
    let found = trace(&["--wall-time", "--", "sh", "-c", &script]);
    let dozes =
        found.all("blocked", "").into_iter().filter(|row| row["resource"]["kind"] == "timer");
    assert_eq!(Vec::from_iter(dozes.map(|row| &row["wakers"][0]["kind"])), ["interrupt"; 6]);
}

/// Prints each arrow's ends. Any field that the schema lacks is a fault.
const ARROWS: &str = r#"
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
trace = Trace.FromString(open("trace", "rb").read())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size
tracks = {p.track_descriptor.uuid: p.track_descriptor for p in trace.packet if p.HasField("track_descriptor")}
name = lambda event: tracks[tracks[event.track_uuid].parent_uuid].thread.thread_name
events = [p.track_event for p in trace.packet if p.HasField("track_event")]
starts = {flow: name(event) for event in events for flow in event.flow_ids}
for event in events:
    for flow in event.terminating_flow_ids:
        print(starts[flow], name(event))
"#;

#[test]
fn a_recording_gives_the_answer_and_its_pictures() {
    kernel_engine_only!();
    let python = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python");
    needs!("python3", python);
    let ((_server, port), folder) = (server(), Folder::new());
    folder
        .run(&format!("$R --wall-time --record perf.data -o live -- {} client {port}", planter()));
    assert_eq!(folder.output("$R script"), folder.output("cat live"));
    assert_eq!(folder.output("$R report"), folder.output("cat live"));

    let folded = folder.output("$R report --format folded");
    let weight = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    assert_eq!(
        folded.lines().map(weight).sum::<u64>(),
        life(folder.replay("").one("thread_time", ""))
    );
    let heaviest = folded.lines().max_by_key(|line| weight(line)).unwrap();
    assert!(
        heaviest.contains(";ask;") && heaviest.contains(";[blocked on socket TCP:"),
        "{folded}"
    );

    std::fs::write(folder.path().join("arrows.py"), ARROWS).unwrap();
    let arrows = folder.output(&format!(
        "$R report --format perfetto -o trace; PYTHONPATH={python} python3 arrows.py"
    ));
    assert!(arrows.contains("server planter\n") && arrows.contains("planter server\n"), "{arrows}");
}
