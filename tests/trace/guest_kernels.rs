//! Kernels that schedule differently from the default guest's: fully preemptible, and real-time.

use crate::guest_origins::{self, TRACE_ORIGINS, assert_names_origins};
use crate::heap;
use crate::support::guest::Guest;
use crate::support::*;

static PREEMPTIBLE: Guest = Guest::new(
    &guest::PREEMPTIBLE,
    programs,
    &[
        ("release", "uname -r"),
        ("cpus", "nproc"),
        (
            "preemption",
            "mount -t debugfs none /sys/kernel/debug; cat /sys/kernel/debug/sched/preempt",
        ),
        ("calls", TRACE_CALLS),
        ("stacks", TRACE_STACKS),
        ("causes", TRACE_CAUSES),
        ("wall-time", TRACE_WALL_TIME),
        ("requests", TRACE_REQUESTS),
        ("heap", TRACE_HEAP),
        ("origins", TRACE_ORIGINS),
        (
            "children",
            "for mode in 'children 100' grandchildren threads vfork; do rtrace -c --format json --no-syscalls -e probe_family:hit /bin/family $mode; done",
        ),
        (
            "threads",
            "rtrace -c --format json -e getppid storm getppid 500 40; rtrace -c --format json --no-syscalls -e probe_libc:inet_pton storm pton 500 40",
        ),
        (
            "nested",
            "rtrace --format json -o - --no-syscalls -m 256K -e 'probe_nesting:down/return/,probe_nesting:onward/return/,probe_nesting:noise' /bin/nesting 250 400 2>/dev/null",
        ),
        (
            "locked",
            "ulimit -l 8192; /bin/without-lock --bounding-set=-ipc_lock --inh-caps=-ipc_lock \
                    rtrace --engine kernel -v --format json -o trace -k -e getppid,probe_libc:inet_pton,sched:sched_process_exec storm pton 5",
        ),
        ("locked-trace", "cat trace"),
        ("ring", TRACE_RING),
        ("ring-trace", "cat trace"),
        ("chains", TRACE_CHAINS),
        ("chains-trace", "cat trace"),
        ("patching", "patching"),
    ],
);

static REAL_TIME: Guest = Guest::new(
    &guest::REAL_TIME,
    programs,
    &[
        ("release", "uname -r"),
        ("cpus", "nproc"),
        ("preemption", "uname -v; cat /sys/kernel/realtime"),
        ("failure", "printf out; printf error >&2; exit 3"),
        ("calls", TRACE_CALLS),
        ("stacks", TRACE_STACKS),
        ("causes", TRACE_CAUSES),
        ("wall-time", TRACE_WALL_TIME),
        ("requests", TRACE_REQUESTS),
        ("heap", TRACE_HEAP),
        (
            "probe",
            "rtrace --format json -o trace --no-syscalls -k -e probe_libc:inet_pton storm pton 25 4",
        ),
        ("probe-trace", "cat trace"),
        ("ring", TRACE_RING),
        ("ring-trace", "cat trace"),
        ("chains", TRACE_CHAINS),
        ("chains-trace", "cat trace"),
        ("patching", "patching"),
    ],
);

const TRACE_CALLS: &str = "rtrace --engine kernel --format json -e getppid storm getppid 3";

/// `-v` names the rings of the program that copies a sample's frames, and says if it is refused.
const TRACE_STACKS: &str =
    "rtrace --engine kernel -k --format json -o - -e none sh -c 'trap : USR1; kill -USR1 $$'
    rtrace -v --no-syscalls -k --format json -o - -e page-faults/nr=3/ storm getppid 1 2>said
    grep -q 'sampled frames' said && ! grep 'lack an interpreter' said";

/// A sleep beside a spinner, and then that spinner under a quota.
pub const TRACE_WALL_TIME: &str = "cd /sys/fs/cgroup; echo +cpu >cgroup.subtree_control
    mkdir tenth; echo 10000 100000 >tenth/cpu.max
    rtrace --engine kernel --wall-time --format json -o - sh -c '
        (sleep 0.5; echo) | cat >/dev/null
        echo $$ >tenth/cgroup.procs; n=0; while [ $n -lt 3000 ]; do n=$((n+1)); done'";

pub fn assert_finds_wall_time(guest: &Guest) {
    let rows = parse_lines(guest.output("wall-time"));
    let on_path = |kind: &str| {
        let parts =
            select(&rows, "critical", "").into_iter().filter(|it| it["resource"]["kind"] == kind);
        parts.map(|it| it["total_ns"].as_u64().unwrap()).sum::<u64>()
    };
    assert!(on_path("timer") > 400_000_000 && on_path("quota") > 50_000_000, "{rows:?}");
    let is_cat_s = |row: &&Value| row["comm"] == "cat" && row["resource"]["kind"] == "pipe";
    let wait = select(&rows, "blocked", "").into_iter().find(is_cat_s).unwrap();
    assert_eq!(wait["wakers"][0]["comm"], "sh", "{wait}");
}

pub const TRACE_REQUESTS: &str = "mkdir www; seq 50000 >www/large; httpd -f -p 127.0.0.1:8080 -h www &
    until nc 127.0.0.1 8080 </dev/null; do sleep 0.1; done >/dev/null 2>&1
    rtrace --engine kernel --requests --format json -o - \
        sh -c 'for name in large none; do wget -q -O /dev/null 127.0.0.1:8080/$name; done' 2>/dev/null
    kill $!";

pub const TRACE_HEAP: &str = "rtrace --engine kernel --heap --format json -o - heap";

pub fn assert_finds_requests_and_blocks(guest: &Guest) {
    let events = parse_lines(guest.output("requests"));
    let requests = select(&events, "request", "");
    let found: Vec<_> = requests.iter().map(|it| json!([it["name"], it["status"]])).collect();
    assert_eq!(found, [json!(["GET /large", 200]), json!(["GET /none", 404])], "{events:?}");
    heap::assert_exact(&parse_lines(guest.output("heap")), "in a guest");
}

/// The shell ends at once, and leaves its cgroup.
const TRACE_CAUSES: &str = "mkdir -p /ro; cd /sys/fs/cgroup
    echo +pids >cgroup.subtree_control; mkdir one; echo 1 >one/pids.max; mount -t tmpfs -o ro none /ro
    rtrace --engine kernel --why --record /tmp/why.data -N --format json -o - \
        sh -c 'echo >/ro/file; echo $$ >one/cgroup.procs; true & wait' 2>/dev/null
    rmdir one; umount /ro";

const TRACE_RING: &str = "rtrace --io-uring -k -y --format json -o trace ring";

pub const TRACE_CHAINS: &str = "rtrace -e 'IORING_OP_*' --format json -o trace chains 1 0";

fn programs() -> Vec<String> {
    // Under its own name, busybox's shell would run its own, which has no bounding set.
    let setpriv = build("cp \"$(command -v setpriv)\" without-lock") + "/without-lock";
    let fixtures =
        ["storm", "patching", "family", "nesting", "ring", "chains"].map(|name| fixture(name, ""));
    [&fixtures[..], &[setpriv, heap::built("")], &guest_origins::programs()].concat()
}

fn assert_traces_calls(guest: &Guest) {
    let events = parse_lines(guest.output("calls"));
    assert_eq!(select(&events, "syscall", "getppid").len(), 3, "{events:?}");
    let events = parse_lines(guest.output("stacks"));
    let [signals, faults] = [("signal", "SIGUSR1"), ("sample", "page-faults")]
        .map(|(kind, name)| select(&events, kind, name));
    assert_eq!((signals.len(), faults.len()), (1, 3), "{events:?}");
    assert!(signals.iter().chain(&faults).all(|it| it["stack"][0].is_object()), "{events:?}");
    let events = parse_lines(guest.output("causes"));
    let subjects: Vec<_> =
        select(&events, "syscall", "").iter().map(|it| &it["why"]["subject"]).collect();
    assert_eq!(subjects, ["/ro", "pids.max"], "{events:?}");
    assert_finds_wall_time(guest);
    assert_finds_requests_and_blocks(guest);
    guest::assert_sound(guest.output("patching"), guest.output("kernel-log"));
}

#[test]
fn calls_are_traced_on_linux_6_12_with_full_preemption() {
    if !PREEMPTIBLE.is_available() {
        return;
    }
    let [release, cpus, preemption] =
        ["release", "cpus", "preemption"].map(|name| PREEMPTIBLE.output(name));
    assert!(release.starts_with("6.12."), "{release}");
    assert_eq!(cpus, "4\n");
    assert!(preemption.contains("(full)"), "{preemption}");
    assert_traces_calls(&PREEMPTIBLE);
    assert_names_origins(&PREEMPTIBLE);
}

#[test]
fn calls_are_traced_on_a_real_time_kernel() {
    if !REAL_TIME.is_available() {
        return;
    }
    let [release, cpus, preemption] =
        ["release", "cpus", "preemption"].map(|name| REAL_TIME.output(name));
    assert!(release.starts_with("6.1.") && release.contains("-rt-"), "{release}");
    assert_eq!(cpus, "2\n");
    assert!(preemption.contains(" PREEMPT_RT ") && preemption.ends_with("\n1\n"), "{preemption}");
    assert_traces_calls(&REAL_TIME);
}

#[test]
fn a_step_that_fails_keeps_its_output_and_status() {
    if !REAL_TIME.is_available() {
        return;
    }
    let step = REAL_TIME.step("failure");
    assert_eq!((step.output.as_str(), step.status), ("outerror", 3));
}

#[test]
fn counts_are_exact_with_full_preemption() {
    if !PREEMPTIBLE.is_available() {
        return;
    }
    let calls = |lines: &[Value]| -> Value {
        select(lines, "summary", "").iter().map(|row| row["calls"].clone()).collect()
    };
    let lines = parse_lines(PREEMPTIBLE.output("children"));
    let made: Vec<_> = lines.iter().filter(|line| line.is_u64()).collect();
    assert_eq!((made.len(), json!(made)), (4, calls(&lines)));
    assert_eq!(calls(&parse_lines(PREEMPTIBLE.output("threads"))), json!([20_000, 20_000]));
    crate::loss::assert_nested_loss_is_exact(&parse_lines(PREEMPTIBLE.output("nested")));
}

#[test]
fn the_rings_of_four_cpus_share_the_limit_on_locked_memory() {
    if !PREEMPTIBLE.is_available() {
        return;
    }
    let notes = PREEMPTIBLE.output("locked");
    let size = |kind: &str| -> usize {
        let (_, rest) = notes.split_once(&format!("{kind}: 4 perf rings of ")).expect(notes);
        rest.split(' ').next().unwrap().parse().unwrap()
    };
    // They fit in the limit and in the kernel's own allowance, and twice as much would not.
    let (locked, allowed) = (4 * (size("samples") + size("mappings")), (8192 + 4 * 516) << 10);
    assert!(locked <= allowed && 2 * locked > allowed, "{notes}");
    let events = parse_lines(PREEMPTIBLE.output("locked-trace"));
    assert_eq!(["probe", "tracepoint"].map(|kind| select(&events, kind, "").len()), [5, 1]);
    assert!(select(&events, "probe", "").iter().all(|hit| symbols(hit).contains(&"work")));
}

#[test]
fn every_hit_is_shown_on_a_real_time_kernel() {
    if !REAL_TIME.is_available() {
        return;
    }
    let events = parse_lines(REAL_TIME.output("probe-trace"));
    let hits = select(&events, "probe", "");
    assert_eq!(hits.len(), 100, "{}", REAL_TIME.output("probe"));
    assert!(hits.iter().all(|hit| symbols(hit).contains(&"work")));
}

#[test]
fn the_older_tracepoints_of_io_uring_give_the_same_operations() {
    for guest in [&REAL_TIME, &PREEMPTIBLE].into_iter().filter(|guest| guest.is_available()) {
        let events = parse_lines(guest.output("ring-trace"));
        assert_eq!(crate::uring::completions(&events), parse_lines(guest.output("ring")));
        assert_eq!(select(&events, "uring", "IORING_OP_READ")[0]["args"]["buf"], "ello");
        crate::uring::check_chains(
            &parse_lines(guest.output("chains-trace")),
            guest.output("chains"),
        );
    }
}
