//! The answers and the runtimes on arm64, in a guest. scripts/test-arm64 builds it and runs these.

use crate::arm64::compile;
use crate::support::guest::Guest;
use crate::support::*;
use crate::{heap, java_and_node};

/// The runtime goes on from its pause once rtrace has caught up.
macro_rules! marks {
    ($engine:literal, $command:literal) => {
        concat!(
            "rm -f trace; { until grep -qs /paused/ trace; do sleep 1; done; echo; } | rtrace --engine ",
            $engine,
            " -q -k -e faccessat,faccessat2,newfstatat,statx --format json -o trace ",
            $command,
            " cold deep hot pause > marks 2> said; cat marks; echo ===; grep '\"/mark/' trace"
        )
    };
}

static GUEST: Guest = Guest::new(
    &guest::ARM64_WITH_RUNTIMES,
    programs,
    &[
        (
            "why",
            "mkdir -m 700 private; for engine in kernel ptrace; do
                rtrace --engine $engine -u guest --why --format json -o trace cat /tmp/private/key 2> /dev/null; cat trace
            done",
        ),
        (
            "waits",
            "locks locks > said & until grep -qs ready said; do sleep 1; done; sleep 2
            rtrace -q --waits --format json -p $! > trace; kill -9 $!; cat trace",
        ),
        ("last", "rtrace --last 3 -e getppid --format json -o - sh -c 'storm getppid 50; kill -SEGV $$' 2> /dev/null || true"),
        ("wall-time", "rtrace --wall-time --format json -o trace planter convoy > /dev/null; cat trace"),
        ("heap-kernel", "rtrace --engine kernel --heap --format json -o trace heap > /dev/null; cat trace"),
        ("heap-ptrace", "rtrace --engine ptrace --heap --format json -o trace heap > /dev/null; cat trace"),
        (
            "requests",
            "mkdir www; echo hello > www/page; httpd -f -p 127.0.0.1:80 -h www & sleep 1
            for engine in kernel ptrace; do
                rtrace --engine $engine --requests --format json -o - wget -qO /dev/null http://127.0.0.1/page http://127.0.0.1/missing 2> /dev/null
            done; kill $!",
        ),
        ("java-kernel", marks!("kernel", "/usr/lib/jvm/java-17-openjdk-arm64/bin/java -Xmx128m -cp /classes Marks")),
        ("java-ptrace", marks!("ptrace", "/usr/lib/jvm/java-17-openjdk-arm64/bin/java -Xmx128m -cp /classes Marks")),
        ("node-kernel", marks!("kernel", "chroot /node /usr/bin/node /marks.js")),
        ("node-ptrace", marks!("ptrace", "chroot /node /usr/bin/node /marks.js")),
    ],
);

fn programs() -> Vec<String> {
    let cross = |fixture, name| compile("aarch64-linux-gnu-gcc", fixture, "-O1", name);
    let heap =
        "CPATH= aarch64-linux-gnu-g++ -O1 -fno-optimize-sibling-calls -pthread -o heap $F/heap.cpp";
    vec![
        cross("locks", "locks"),
        cross("storm", "storm"),
        cross("wall_time", "planter"),
        build(heap) + "/heap",
    ]
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn a_failure_has_its_cause_and_a_crash_its_last_events() {
    let events = parse_lines(GUEST.output("why"));
    let denied =
        select(&events, "syscall", "openat").into_iter().filter(|it| it["errno"] == "EACCES");
    let subjects: Vec<_> = denied.map(|it| &it["why"]["subject"]).collect();
    assert_eq!(subjects, ["/tmp/private"; 2], "{events:?}");

    let events = parse_lines(GUEST.output("last"));
    assert!((1..=3).contains(&select(&events, "syscall", "getppid").len()), "{events:?}");
    assert_eq!(select(&events, "signal", "").last().unwrap()["name"], "SIGSEGV", "{events:?}");
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn a_lock_has_its_holder_and_its_share_of_the_time() {
    let events = parse_lines(GUEST.output("waits"));
    let waits = select(&events, "wait", "");
    for (comm, kind) in [("on_plain", "mutex"), ("on_read", "rwlock"), ("on_stderr", "stdio")] {
        let wait = waits.iter().find(|wait| wait["comm"] == comm).unwrap();
        assert_eq!([&wait["resource"]["kind"], &wait["holders"][0]["comm"]], [kind, "locks"]);
    }
    assert_eq!(select(&events, "deadlock", "").len(), 1);

    let events = parse_lines(GUEST.output("wall-time"));
    let lock = json!({"kind": "mutex", "name": "cache_lock"});
    let parts = select(&events, "critical", "");
    let under_lock =
        parts.iter().find(|part| part["holds_up"] == lock && part["state"] == "blocked");
    assert!(symbols(under_lock.unwrap()).contains(&"flush_cache"), "{parts:?}");
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn leaks_are_exact_and_requests_are_read_in_both_engines() {
    for name in ["heap-kernel", "heap-ptrace"] {
        heap::assert_exact(&parse_lines(GUEST.output(name)), name);
    }
    let events = parse_lines(GUEST.output("requests"));
    let requests = select(&events, "request", "");
    let found: Vec<_> = requests.iter().map(|it| json!([it["name"], it["status"]])).collect();
    let asked = [json!(["GET /page", 200]), json!(["GET /missing", 404])];
    assert_eq!(found, [asked.clone(), asked].concat());
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn java_and_javascript_have_their_own_frames_in_both_engines() {
    for name in ["java-kernel", "java-ptrace", "node-kernel", "node-ptrace"] {
        let (marks, trace) = GUEST.output(name).split_once("===\n").unwrap();
        let outcome = java_and_node::compare_with(marks, &parse_lines(trace), name);
        java_and_node::assert_exact(&outcome, 100, name);
    }
}
