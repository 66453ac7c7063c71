//! What is system-wide, and the core behaviour on the oldest kernel that we support.

use std::collections::HashMap;
use std::sync::OnceLock;

use crate::support::*;

const SCRIPTS: &[(&str, &str)] = &[
    ("version", "uname -r"),
    ("stack", "rtrace --format json -k -e probe_stacks:leaf,getppid stacks signal"),
    ("pages", "rtrace --format json -y -e chdir,execve,pwrite64 -o - edges pages 2>/dev/null"),
    ("children", "for mode in 'children 400' grandchildren threads vfork; do rtrace -c --format json --no-syscalls -e probe_family:hit /bin/family $mode; done"),
    ("attach", "sleep 100 & sleep 1; rtrace -q --format json -k -p $! true; kill $!"),
    ("all", "(sleep 3; storm getppid 40; storm pton 30; touch ended) &
             rtrace -q --format json -a -e getppid,probe_libc:inet_pton sh -c 'until [ -e ended ]; do sleep 1; done' 2>&1 | grep storm"),
    ("feedback", "rtrace -q -a -o - -e read,write,probe_libc:write sh -c 'echo > /dev/null; sleep 2' | cat | cat > log; cat log"),
    ("uid", "rtrace -q --format json --uid guest -e getppid,probe_libc:inet_pton sh -c \
             'storm getppid 3; storm pton 3; su guest -c \"storm getppid 5; storm pton 7\"' 2>&1 | grep storm"),
    ("cgroup", "cd /sys/fs/cgroup; mkdir -p outer/inner
                rtrace -q --format json --cgroup /outer -e getppid,probe_libc:inet_pton sh -c \
                'storm getppid 3; storm pton 3; echo $$ > outer/inner/cgroup.procs; storm getppid 5; storm pton 7' 2>&1 | grep -e storm -e rtrace:"),
    ("offline", "cpu=/sys/devices/system/cpu/cpu1/online; echo 0 > $cpu
                 rtrace --format json -e probe_libc:inet_pton storm pton 4; echo 1 > $cpu"),
];

fn output(name: &str) -> &'static str {
    static OUTPUTS: OnceLock<HashMap<String, String>> = OnceLock::new();
    let programs = || ["storm", "stacks", "edges", "family"].map(|name| fixture(name, ""));
    &OUTPUTS.get_or_init(|| guest::boot(&programs(), SCRIPTS))[name]
}

macro_rules! needs_guest {
    () => {
        if !available(&["cc", "qemu-system-x86_64", "busybox", "cpio", guest::KERNEL]) {
            return;
        }
    };
}

/// How many calls and how many probe hits a script showed.
fn counts(name: &str) -> [usize; 2] {
    let events = parse_lines(output(name));
    [select(&events, "syscall", "getppid").len(), select(&events, "probe", "").len()]
}

#[test]
fn stacks_and_decoding_work_on_linux_6_1() {
    needs_guest!();
    assert!(output("version").starts_with("6.1."));
    let events = parse_lines(output("stack"));
    for event in [select(&events, "probe", "")[0], select(&events, "syscall", "")[0]] {
        assert!(symbols(event).contains(&"faults") && event["stack_end"] == "complete", "{event}");
    }
    let events = parse_lines(output("pages"));
    assert_eq!(select(&events, "syscall", "chdir")[0]["args"]["path"], "/untouched");
    assert_eq!(select(&events, "syscall", "pwrite64")[0]["args"]["fd"]["path"], "/memfd:text");
    assert_eq!(select(&events, "syscall", "execve")[1]["args"]["argv"], json!(["zero", "one"]));
    assert_eq!(
        select(&parse_lines(output("attach")), "syscall", "clock_nanosleep")[0]["args"]["req"]["tv_sec"],
        100
    );
}

#[test]
fn hits_are_exact_in_concurrent_children_on_linux_6_1() {
    needs_guest!();
    let lines = parse_lines(output("children"));
    let made: Vec<_> = lines.iter().filter(|line| line.is_u64()).collect();
    let counted: Vec<_> = select(&lines, "summary", "").iter().map(|row| &row["calls"]).collect();
    assert_eq!((made.len(), &made), (4, &counted));
}

#[test]
fn all_processes_can_be_traced() {
    needs_guest!();
    assert_eq!(counts("all"), [40, 30]);
}

#[test]
fn tracing_everything_does_not_feed_on_its_own_output() {
    needs_guest!();
    let log = output("feedback");
    assert!(
        log.contains("write(1, \"\\n\", 1)") && !log.contains(" rtrace/") && !log.contains(" cat/"),
        "{log}"
    );
}

#[test]
fn a_user_or_a_cgroup_can_be_traced_alone() {
    needs_guest!();
    assert_eq!([counts("uid"), counts("cgroup")], [[5, 7]; 2]);
}

#[test]
fn an_offline_cpu_is_no_obstacle() {
    needs_guest!();
    assert_eq!(counts("offline"), [0, 4]);
}
