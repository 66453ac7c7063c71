//! What is system-wide, and the core behaviour on the oldest kernel that we support.

use std::collections::HashMap;

use crate::fetch;
use crate::probed_files::{OVERWRITE, assert_overwritten_build_runs, mappers};
use crate::support::guest::Guest;
use crate::support::*;

const SCRIPTS: &[(&str, &str)] = &[
    ("version", "uname -r"),
    ("stack", "rtrace --format json -k -e probe_stacks:leaf,getppid stacks signal"),
    ("hole", "rtrace --format json --no-syscalls -k -e probe_stacks:leaf stacks untouched"),
    ("patching", "patching"),
    ("pages", "rtrace --format json -y -e chdir,execve,pwrite64 -o - edges pages 2>/dev/null"),
    ("children", "for mode in 'children 400' grandchildren threads vfork; do rtrace -c --format json --no-syscalls -e probe_family:hit /bin/family $mode; done"),
    ("attach", "sleep 100 & sleep 1; rtrace -q --format json -k -p $! true; kill $!"),
    ("all", "(until [ -e began ]; do sleep 1; done; storm getppid 40; storm pton 30; touch ended) &
             rtrace -q --format json -a -e getppid,probe_libc:inet_pton sh -c 'touch began; until [ -e ended ]; do sleep 1; done' 2>&1 | grep storm"),
    ("feedback", "rtrace -q -a -o - -e read,write,probe_libc:write sh -c 'echo > /dev/null; sleep 2' | cat | cat > log; cat log"),
    ("uid", "rtrace -q --format json --uid guest -e getppid,probe_libc:inet_pton sh -c \
             'storm getppid 3; storm pton 3; su guest -c \"storm getppid 5; storm pton 7\"' 2>&1 | grep storm"),
    ("cgroup", "cd /sys/fs/cgroup; mkdir -p outer/inner
                rtrace -q --format json --cgroup /outer -e getppid,probe_libc:inet_pton sh -c \
                'storm getppid 3; storm pton 3; echo $$ > outer/inner/cgroup.procs; storm getppid 5; storm pton 7' 2>&1 | grep -e storm -e rtrace:"),
    ("kprobe", "rtrace --format json -k -e 'probe:do_sys_openat2/return,args=dfd=$arg1:s32 path=$arg2:string/,openat' storm open 2
                rtrace --format json --no-syscalls -e 'kprobe:__do_sys_getppi?/name=parent,call-graph=dwarf/' stacks"),
    ("order", "rtrace probe -q kprobe1=__do_sys_getppid; rtrace probe -q kprobe2=__do_sys_getppid+5; rtrace probe -l
               rtrace --no-syscalls --format csv --fields comm,tid,cpu,time,event,ip,sym -e probe:kprobe1,probe:kprobe2 storm getppid 3 200
               rtrace probe -q -d 'kprobe?'; rtrace probe -l"),
    ("removal", "rtrace --format json --no-syscalls -e probe_libc:inet_pton storm pton 1 2>&1 | grep -c probe_libc
                 while pidof probe-remover > /dev/null; do usleep 50000; done; cat /sys/kernel/tracing/dynamic_events"),
    ("refusals", "for place in __schedule do_int3 schedule+1; do rtrace -e kprobe:$place true; done; cat /sys/kernel/tracing/dynamic_events"),
    ("results", "rtrace --format json --no-syscalls -e 'kprobe:fd_install%return,kprobe:security_file_open%return' storm open 1"),
    ("missed", "rtrace -c --no-syscalls -e 'kprobe:hrtimer_nanosleep/return/' edges sleepers"),
    ("returns", "rtrace --format json --no-syscalls -e probe_functions:factorial/return/ functions
                 rtrace --format json --no-syscalls -e sdt_demo:forms markers
                 rtrace --format json --no-syscalls -e probe_libc:strlen/return/ functions strings"),
    ("record", "export HOME=/tmp; storm free 1 2; for rings in '' '-m 1'; do
                  rm -f began ended; (until [ -e began ]; do sleep 1; done; storm free 10000 2; touch ended) &
                  rtrace record -q -e probe_libc:free -aR -g $rings sh -c 'touch began; until [ -e ended ]; do sleep 1; done'
                  rtrace report -g -c storm | grep Total; rtrace report --format folded -c storm | grep -c 'work;free '
                done
                storm free 100000000 & rtrace record -q -e probe_libc:free -aR -g sleep 1; kill $!
                rtrace report -g | grep 'Total Samples'; rtrace script -G | grep -c free:"),
    ("yama", "scope=/proc/sys/kernel/yama/ptrace_scope; for level in 1 2 0; do echo $level > $scope
                  su guest -c 'sleep 100 & rtrace -q -e exit_group true; rtrace -q -e none -p $! true; kill $!; rtrace doctor | tail -n 1'
              done"),
    ("offline", "cpu=/sys/devices/system/cpu/cpu1/online; echo 0 > $cpu
                 rtrace --format json -e probe_libc:inet_pton storm pton 4; echo 1 > $cpu"),
    ("hotplug", "cpu=/sys/devices/system/cpu/cpu1/online; echo 0 > $cpu
                 rtrace --format json -k -e probe_libc:inet_pton,getppid sh -c \"echo 1 > $cpu; taskset 2 storm pton 100; taskset 2 storm getppid 9\" 2>&1 | grep -e storm -e rtrace:"),
    ("long", "rtrace --format json --no-syscalls -s 6000 -e probe_fetching:two fetching long 5000 7000
              rtrace probe -q 'opening=do_sys_openat2 a=+0(%si):ustring b=+0(%si):ustring'
              for event in 'kprobe:do_sys_openat2/args=a=$arg2:string b=$arg2:string/' probe:opening; do
                  rtrace --format json --no-syscalls -s 6000 -e \"$event\" fetching open 5000 2>&1 | grep AAA
              done; rtrace probe -q -d opening"),
    ("empty", "rtrace --format json -o - -e unlink unlink '' 2> /dev/null"),
    // On one CPU, the thread that raises it has to run while the target waits.
    ("semaphore", "taskset 1 rtrace --engine kernel -q --no-syscalls -o /dev/null -e sdt_app:tick silent tick"),
    ("overwrite", OVERWRITE),
    ("data", "for cpus in 3 1; do taskset $cpus rtrace --engine kernel -o /dev/null -e probe_mapper:probed mapper data; done
              rtrace --engine kernel --no-syscalls -e probe_mapper:probed mapper discard 2>&1 | grep -c :probed"),
    // This comes last, since a lockdown cannot be lifted.
    ("lockdown", "mount -t securityfs none /sys/kernel/security; echo confidentiality > /sys/kernel/security/lockdown
                  rtrace --no-syscalls -e kprobe:schedule true; rtrace true 2>&1 | grep -e ptrace -e exited"),
];

static GUEST: Guest = Guest::new(&guest::NATIVE, programs, SCRIPTS);

fn programs() -> Vec<String> {
    let plain =
        ["storm", "stacks", "edges", "family", "markers", "patching"].map(|name| fixture(name, ""));
    let by_lld = fixture("silent", "-fuse-ld=lld");
    let mappers = ["mapper", "newer"].map(|name| format!("{}/{name}", mappers()));
    [&plain[..], &mappers, &[crate::functions::program("-fno-builtin"), fetch::program(), by_lld]]
        .concat()
}

fn output(name: &str) -> &'static str {
    &GUEST.step(name).output
}

macro_rules! needs_guest {
    () => {
        if !GUEST.is_available() {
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
fn the_kernel_logs_no_fault() {
    needs_guest!();
    guest::assert_sound(output("patching"), output("kernel-log"));
}

#[test]
fn stacks_and_decoding_work_on_linux_6_1() {
    needs_guest!();
    assert!(output("version").starts_with("6.1."));
    let events = parse_lines(output("stack"));
    for event in [select(&events, "probe", "")[0], select(&events, "syscall", "")[0]] {
        assert!(symbols(event).contains(&"faults") && event["stack_end"] == "complete", "{event}");
    }
    assert_eq!(parse_lines(output("hole"))[0]["stack_end"], "complete");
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
fn probes_are_removed_with_no_later_run() {
    needs_guest!();
    assert_eq!(output("removal").trim(), "1");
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

#[test]
fn a_cpu_that_comes_online_is_traced_with_stacks() {
    needs_guest!();
    assert_eq!(counts("hotplug"), [9, 100]);
    let events = parse_lines(output("hotplug"));
    assert!(select(&events, "probe", "").iter().all(|hit| symbols(hit).contains(&"work")));
}

#[test]
fn long_strings_are_whole_or_marked_in_programs_and_in_the_kernel() {
    needs_guest!();
    let events = parse_lines(output("long"));
    let hits = select(&events, "probe", "");
    let lengths: Vec<_> = hits.iter().map(|hit| fetch::length(&hit["args"]["a"])).collect();
    assert_eq!(lengths, [(5000, false), (6000, true), (5000, false), (5000, false)]);
    assert!(hits[2..].iter().all(|hit| hit["args"]["a"] == hit["args"]["b"]));
}

#[test]
fn a_kernel_function_is_shown_with_its_arguments_result_and_stack() {
    needs_guest!();
    let events = parse_lines(output("kprobe"));
    let results = |kind| {
        select(&events, kind, "")
            .into_iter()
            .filter(|event| event["args"]["path"] == "/dev/null")
            .map(|event| &event["ret"])
            .collect::<Vec<_>>()
    };
    assert_eq!((results("return"), results("syscall")), (vec![&json!(3); 2], vec![&json!(3); 2]));
    let typed = parse_lines(output("results"));
    let value = |name| {
        select(&typed, "return", "")
            .into_iter()
            .find(|it| it["name"].as_str().unwrap().contains(name))
            .unwrap()["value"]
            .clone()
    };
    assert_eq!([value("fd_install"), value("security_file_open")], [Value::Null, json!(0)]);
    let hit = select(&events, "probe", "parent")[0];
    let position = |name| symbols(hit).iter().position(|symbol| *symbol == name).unwrap();
    assert!(
        symbols(hit)[0].ends_with("sys_getppid") && position("do_syscall_64") < position("leaf"),
        "{hit}"
    );
}

#[test]
fn two_kprobes_a_few_bytes_apart_keep_their_order_in_each_of_200_threads() {
    needs_guest!();
    let (listing, table) = output("order").split_once("comm,tid,cpu,time,event,ip,sym\n").unwrap();
    assert!(listing.contains("probe:kprobe2") && listing.contains("getppid+5"), "{listing}");
    let mut threads = HashMap::<_, Vec<_>>::new();
    for row in table.lines().map(|line| line.split(',').collect::<Vec<_>>()) {
        assert!(row[0] == "storm" && row[6].ends_with("sys_getppid"), "{row:?}");
        threads.entry(row[1]).or_default().push(row[4]);
    }
    assert_eq!(threads.len(), 200);
    assert!(threads.values().all(|events| *events == ["probe:kprobe1", "probe:kprobe2"].repeat(3)));
}

#[test]
fn a_refusal_or_a_miss_names_its_cause() {
    needs_guest!();
    let lines: Vec<_> = output("refusals").lines().collect();
    assert!(
        lines.len() == 3
            && lines[0].contains("notrace")
            && lines[1].contains("blacklist")
            && lines[2].contains("start of an instruction"),
        "{lines:?}"
    );
    let missed =
        output("missed").split("the kernel missed ").nth(1).and_then(|rest| rest.split(' ').next());
    // The guest's watchdog sleeps too, and so does rtrace, for as long as the threads take to end.
    assert!((104..4096).contains(&missed.unwrap().parse::<u32>().unwrap()), "{missed:?}");
    assert_eq!(output("lockdown").matches("locked down").count(), 2, "{}", output("lockdown"));
    assert!(
        output("lockdown").contains("using ptrace") && output("lockdown").contains("exited with 0")
    );
}

#[test]
fn returns_markers_and_long_strings_work_on_linux_6_1() {
    needs_guest!();
    let events = parse_lines(output("returns"));
    let results: Vec<_> = select(&events, "return", "").iter().map(|event| &event["ret"]).collect();
    assert_eq!(json!(results), json!([1, 2, 6, 4000, 8000, 16000]));
    assert_eq!(select(&events, "probe", "sdt_demo:forms")[0]["args"]["arg4"], -30);
}

#[test]
fn a_system_wide_recording_of_a_malloc_storm_has_exact_totals() {
    needs_guest!();
    let lines = output("record").lines().filter(|line| !line.starts_with("rtrace: "));
    let numbers: Vec<u64> =
        lines.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).collect();
    let [shown, 0, (1..), few, lost, _, reported, listed] = numbers[..] else {
        panic!("{}", output("record"))
    };
    // The loss is that of all processes.
    assert!(
        (20_000..20_010).contains(&shown) && few <= shown && few + lost >= shown,
        "{numbers:?}"
    );
    assert!(reported > 100 && reported == listed, "{numbers:?}");
}

#[test]
fn yamas_limits_on_ptrace_are_named_with_their_remedy() {
    needs_guest!();
    let levels: Vec<_> = output("yama").split_inclusive(".\n").collect();
    let seen = |level: &str| {
        ["exit_group(0)", "ptrace_scope=0", "ptrace_scope=1", "Nothing can be"]
            .map(|text| level.contains(text))
    };
    let expected =
        [[true, true, false, false], [false, true, true, true], [true, false, false, false]];
    assert_eq!(levels.iter().map(|level| seen(level)).collect::<Vec<_>>(), expected, "{levels:?}");
}

#[test]
fn a_semaphore_that_lld_has_mapped_twice_is_raised_on_one_cpu() {
    needs_guest!();
    assert_eq!(output("semaphore"), "1\n");
}

#[test]
fn an_empty_string_is_read_on_linux_6_1() {
    needs_guest!();
    assert_eq!(select(&parse_lines(output("empty")), "syscall", "unlink")[0]["args"]["path"], "");
}

#[test]
fn probed_files_come_to_no_harm_on_the_oldest_kernel() {
    if GUEST.is_available() {
        assert_overwritten_build_runs(output("overwrite"));
        assert_eq!(output("data"), "2\n2\n6\n");
    }
}
