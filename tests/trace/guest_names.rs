//! `--comm`, `--container` and `--unit`, which watch the whole machine.

use crate::support::guest::Guest;
use crate::support::*;

static GUEST: Guest = Guest::new(
    &guest::NATIVE,
    programs,
    &[
        (
            "comm",
            "cp /bin/storm /bin/other
            rtrace -q --comm 'ST*m' --format json -o - -e execve,getppid,probe_libc:inet_pton \
                sh -c 'other getppid 4; other pton 4; storm getppid 3; exec storm pton 2'",
        ),
        ("set-up", "containers.sh"),
        (
            "container",
            "start-box; rtrace -q --container web --format json -o - -e getppid,probe_libc:inet_pton \
                sh -c 'storm getppid 9; storm pton 9; finish-box; start-box; finish-box'",
        ),
        (
            "tracepoints",
            "start-box; rtrace -q --container aaaa1 --no-syscalls --format json -o - -e sched:sched_process_exec \
                sh -c 'storm getppid 9; finish-box' 2>said; grep -q 'was removed' said",
        ),
        (
            "unit",
            "group=/sys/fs/cgroup/system.slice/cron.service
            run() { echo \"(echo 0 >$group/cgroup.procs; exec storm getppid $1)\"; }
            rtrace -q --unit cron --format json -o - -e getppid \
                sh -c \"$(run 2); storm getppid 9; rmdir $group; mkdir $group; $(run 5)\"",
        ),
        (
            "completion",
            "for typed in '--container data' '--unit cro' '--comm ini'; do
                rtrace completions bash --cursor 2 -- rtrace $typed | tail -n +2
            done",
        ),
        (
            "messages",
            "mkdir /sys/fs/cgroup/aaaa9999$(printf %056d 0)
            for name in aaaa databse shop nothing; do rtrace --container $name true; done; rtrace --unit corn true
            for name in database app shop-7d9f/app BBBB; do rtrace -q --container $name true; done",
        ),
    ],
);

fn programs() -> Vec<String> {
    // Under its own name, busybox's shell would run its own.
    let cat = build("cp \"$(command -v cat)\" real-cat") + "/real-cat";
    vec![
        fixture("storm", ""),
        cat,
        "/usr/bin/crun".into(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/containers.sh").into(),
    ]
}

fn counts(events: &[Value]) -> [usize; 2] {
    let of_storm =
        |kind, name| select(events, kind, name).iter().filter(|it| it["comm"] == "storm").count();
    [of_storm("syscall", "getppid"), of_storm("probe", "")]
}

#[test]
fn a_name_is_caught_from_its_exec_with_its_probes() {
    if !GUEST.is_available() {
        return;
    }
    let events = parse_lines(GUEST.output("comm"));
    assert_eq!(counts(&events), [3, 2], "{events:?}");
    assert!(events.iter().all(|it| it["comm"] == "storm" || it["type"] == "end"), "{events:?}");
    let commands: Vec<_> =
        select(&events, "syscall", "execve").iter().map(|it| &it["args"]["argv"]).collect();
    assert_eq!(commands, [&json!(["storm", "getppid", "3"]), &json!(["storm", "pton", "2"])]);
}

#[test]
fn a_container_is_probed_in_its_own_files_and_followed_through_a_restart() {
    if !GUEST.is_available() {
        return;
    }
    GUEST.output("set-up");
    let events = parse_lines(GUEST.output("container"));
    assert_eq!(counts(&events), [6, 4], "{events:?}");
    let events = parse_lines(GUEST.output("tracepoints"));
    assert_eq!(select(&events, "tracepoint", "").len(), 2, "{events:?}");
}

#[test]
fn a_unit_is_followed_through_a_restart() {
    if GUEST.is_available() {
        assert_eq!(counts(&parse_lines(GUEST.output("unit"))), [7, 0]);
    }
}

#[test]
fn a_name_that_fits_none_or_several_gets_the_near_ones() {
    if !GUEST.is_available() {
        return;
    }
    let said: Vec<_> = GUEST.output("messages").lines().collect();
    let endings = [
        "database (aaaa2222aaaa)",
        "did you mean database?",
        "did you mean shop-7d9f/app (bbbb3333bbbb)?",
        "these run: ",
        "did you mean cron?",
    ];
    assert_eq!(said.len(), endings.len(), "{said:?}");
    assert!(said.iter().zip(endings).all(|(line, part)| line.contains(part)), "{said:?}");
}

#[test]
fn tab_offers_the_names_of_containers_units_and_processes() {
    if GUEST.is_available() {
        let offered: Vec<_> = GUEST.output("completion").split_whitespace().collect();
        assert_eq!(offered, ["database", "cron.service", "init"]);
    }
}
