//! Our recordings: their replay beside the live trace, what perf makes of them, and their files.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::*;

/// Without what differs between two runs even at fixed addresses.
fn comparable(events: &[Value]) -> Vec<Value> {
    let shown =
        events.iter().filter(|event| event["type"] != "unfinished" && event["type"] != "end");
    let strip = |event: &Value| {
        let mut event = event.clone();
        let is_timed = event["duration_ns"].is_number();
        event
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["time_ns", "pid", "tid", "cpu", "duration_ns"].contains(&&**key));
        if event["name"] == "execve" {
            event["args"]["envp"] = json!(null);
        } else if event["name"] == "getppid" {
            event["ret"] = json!(null);
        }
        json!([event, is_timed])
    };
    shown.map(strip).collect()
}

#[test]
fn a_replay_shows_what_the_live_trace_shows() {
    needs!("setarch");
    let functions = crate::functions::program("-fno-builtin");
    let (stacks, framed) = (fixture("stacks", ""), fixture("stacks", "-fno-omit-frame-pointer"));
    for options in [
        format!("-e 'probe_functions:*/return/,execve,exit_group' {functions}"),
        format!(
            "--call-graph dwarf -e 'probe_libc:strlen%return,openat/max-stack=2,name=opening/' -s 8 -y {functions} strings"
        ),
        format!("--call-graph dwarf -e probe_stacks:leaf,getppid {stacks} signal"),
        format!("--call-graph dwarf -e probe_stacks:leaf,getppid {stacks} untouched"),
        format!("--call-graph dwarf -e getppid {} signal", fixture("stacks", "-m32")),
        format!("--call-graph fp -e probe_stacks:leaf,getppid {framed}"),
        format!("-e 'sdt_demo:*,exit_group' {}", fixture("markers", "")),
        format!(
            "-e 'probe_libc:inet_pton/nr=3/,openat/filter=\"flags & O_CLOEXEC\",nr=1/' {} pton 9",
            fixture("storm", "")
        ),
        "-s 200000 -e write,execve head -c 150000 /bin/bash".into(),
    ] {
        let folder = Folder::new();
        let live = folder.output(&format!("setarch -R $R --format json -o live {options} > /dev/null; setarch -R $R record -q {options} > /dev/null; cat live"));
        let (live, replayed) = (comparable(&parse_lines(&live)), folder.replay(""));
        assert!(
            live.len() > 1 && replayed.run.stderr.lines().all(|line| line.contains(" shows ? in ")),
            "{options}: {}",
            replayed.run.stderr
        );
        let replayed = comparable(&replayed.events);
        for (live, replayed) in live.iter().zip(&replayed) {
            // Signals carry ids.
            assert!(
                live == replayed || live[0]["type"] == "signal",
                "{options}\n{live}\n{replayed}"
            );
        }
        assert_eq!(live.len(), replayed.len(), "{options}");
    }
}

#[test]
fn every_format_and_the_indentation_survive_a_recording() {
    needs!();
    let folder = Folder::new();
    let output = folder.output(
        "$R record -q -e 'probe_libc:sleep/return/,clock_nanosleep' perl -e 'sleep 1'
         $R script --format text | cut -c24- | sed 's|/[0-9]* | |; s/0x[0-9a-f]*/X/'
         $R script --format strace -e 'clock*' | cut -d' ' -f2- | sed 's/^ *//; s/0x[0-9a-f]*/X/'
         $R script --format csv -F event,ret --max-events 1; $R script -F comm,event -e 'probe*' | tr -s ' '",
    );
    let call = "clock_nanosleep(CLOCK_REALTIME, 0, {tv_sec=1, tv_nsec=0}, X)";
    let lines: Vec<_> = output.lines().map(|line| line.trim_start_matches(") ").trim()).collect();
    assert_eq!(
        lines[..2],
        ["perl probe_libc:sleep(seconds: 1)", &format!("perl   {call} <unfinished ...>")],
        "{output}"
    );
    assert!(
        lines[2].ends_with(&format!("perl   {call} = 0"))
            && lines[3].ends_with("perl probe_libc:sleep(seconds: 1) = 0"),
        "{output}"
    );
    assert!(output.ends_with("event,ret\nprobe_libc:sleep,\n perl probe_libc:sleep: \n perl probe_libc:sleep__return: \n"), "{output}");
}

#[test]
fn perf_reads_our_probes_calls_and_stacks_from_a_file_and_from_a_pipe() {
    kernel_engine_only!();
    needs!("perf");
    let folder = Folder::new();
    let storm = fixture("storm", "-fno-omit-frame-pointer");
    for graph in ["dwarf", "fp"] {
        let record = format!(
            "$R record -q --call-graph {graph} -e probe_libc:inet_pton/return/,openat,sched:sched_process_exit"
        );
        for reader in [
            format!("{record} {storm} pton 3; perf script"),
            format!("{record} -o - {storm} pton 3 | perf script -i -"),
        ] {
            let text = folder.output(&reader);
            let stacks_of = |name: &str| {
                text.split("\n\n")
                    .filter(|event| {
                        event.contains(name) && event.contains(" work") && event.contains(" main")
                    })
                    .count()
            };
            assert_eq!(stacks_of("probe_libc:inet_pton: "), 3, "{text}");
            assert_eq!(text.matches(r#"af=10 src="::1""#).count(), 6, "{text}");
            assert_eq!(text.matches("ret=1 duration_ns=").count(), 3, "{text}");
            assert!(
                text.contains("raw_syscalls:sys_enter: NR 257 (ffffff9c, ")
                    && text.contains("NR 257 = 3")
                    && text.contains("_dl_map_object"),
                "{text}"
            );
            assert!(
                text.contains("sched:sched_process_exit: comm=storm") && text.contains(" do_exit"),
                "{text}"
            );
        }
        let report = folder.run(
            "perf report --stdio --sort comm,sym; perf buildid-list; perf report --header-only",
        );
        assert!(
            report.stdout.contains("Samples: 3  of event 'probe_libc:inet_pton'")
                && report.stdout.contains(&storm),
            "{}",
            report.stdout
        );
        assert_eq!(report.stderr.trim(), "");
    }
}

#[test]
fn the_cache_calls_the_vdso_what_its_mapping_does() {
    needs!();
    let folder = Folder::new();
    let listed = folder.output("$R record -q -g true; $R buildid-cache --list");
    assert_eq!(listed.matches(" [vdso]\n").count(), 1, "{listed}");
    folder.run("$R buildid-cache --purge '[vdso]'");
    assert!(!folder.output("$R buildid-cache --list").contains("vdso"));
}

#[test]
fn names_come_from_the_cache_after_a_rebuild_and_never_from_the_wrong_build() {
    needs!("perf");
    let folder = Folder::new();
    let build = |name: &str| {
        format!(
            "echo 'void {name}() {{ getppid(\"{name}\"); }} int main() {{ {name}(); }}' | cc -w -xc - -o program"
        )
    };
    folder.run(&format!(
        "{}; $R record -q --call-graph dwarf -e getppid ./program; {}",
        build("old"),
        build("new")
    ));
    let caller = |options: &str| {
        let trace = folder.replay(options);
        (symbols(trace.one("syscall", "getppid"))[1].to_owned(), trace.run.stderr.clone())
    };
    assert_eq!(caller(""), ("old".into(), String::new()));
    let (name, message) = caller("--buildid-dir empty");
    assert!(name == "?" && message.contains("/program gives no names"), "{name} {message}");
    assert!(folder.output("rm program; perf --buildid-dir $PWD/cache script").contains(" old+"));
    assert_eq!(caller("").0, "old");
}

#[test]
fn a_recording_is_private_and_keeps_the_one_before_it() {
    needs!();
    let folder = Folder::new();
    let run = folder.run("umask 0; $R record -e exit_group true; $R record -q -e exit_group false || echo $?; ! $R record -e probe_libc:no_such true");
    assert!(
        run.stdout == "1\n" && run.stderr.starts_with("rtrace: recorded 1 event in perf.data"),
        "{}",
        run.stderr
    );
    for (name, status) in [("perf.data", 1), ("perf.data.old", 0)] {
        assert_eq!(
            folder.path().join(name).metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
        assert_eq!(
            folder.replay(&format!("-i {name}")).one("syscall", "")["args"]["status"],
            status
        );
    }
    assert_eq!(
        folder
            .run("$R record -q -o - -e exit_group echo hello | $R script -F event | wc -l")
            .stderr,
        "hello\n"
    );
}

#[test]
fn what_a_killed_recorder_wrote_is_read_by_us_and_by_perf() {
    needs!("perf");
    let folder = Folder::new();
    let script = format!("{} pton 50; exec cat", fixture("storm", ""));
    let mut recorder = Running::start(
        Command::new(RTRACE)
            .args(["record", "-g", "-e", "probe_libc:inet_pton", "sh", "-c", &script])
            .env("PERF_BUILDID_DIR", "cache")
            .current_dir(folder.path()),
    );
    let count = || shell_in(folder.path(), "$R script -G").stdout.lines().count();
    eventually("all is written", || (count() == 50).then_some(()));
    recorder.signal(libc::SIGKILL);
    recorder.wait();
    let trace = folder.replay("");
    assert!(
        trace.all("probe", "").len() == 50 && trace.run.stderr.contains("never finished it"),
        "{}",
        trace.run.stderr
    );
    assert_eq!(folder.output("perf script").matches("inet_pton: (").count(), 50);
}

#[test]
fn a_full_disk_ends_the_recording_but_not_the_target_and_leaves_a_readable_file() {
    needs!("perf");
    let folder = Folder::new();
    let run = folder.run(&format!(
        "mkdir small; unshare -m sh -c 'mount -t tmpfs -o size=1m none small; $R record -o small/data -e getppid sh -c \"{} getppid 100000; echo done\"; echo $?; cp small/data perf.data'",
        fixture("storm", "")
    ));
    assert!(
        run.stdout == "done\n1\n" && run.stderr.contains("No space left"),
        "{}{}",
        run.stdout,
        run.stderr
    );
    let (ours, perfs) = (
        folder.replay("").all("syscall", "").len(),
        folder.output("perf script").matches("sys_enter").count(),
    );
    assert!(ours > 1000 && ours == perfs, "{ours} {perfs}");
}

/// The samples and the lost ones, as a report totals them.
pub fn totals(report: &str) -> [u64; 2] {
    ["# Total Samples: ", "# Total Lost Samples: "].map(|title| {
        report.lines().find_map(|line| line.strip_prefix(title)).expect(report).parse().unwrap()
    })
}

#[test]
fn a_malloc_storm_has_exact_totals_with_large_rings_and_with_tiny_ones() {
    kernel_engine_only!();
    needs!("perf");
    let (folder, storm) = (Folder::new(), fixture("storm", ""));
    let record = |options: &str, count: u64| {
        let report = folder.output(&format!(
            "$R record -q -e probe_libc:free -R -g {options} {storm} free {count} 2; $R report -g"
        ));
        totals(&report)
    };
    let base = record("", 1)[0] - 2;
    // Beside other tests it may lose some. The benchmark holds a live trace of such a storm to none.
    let [shown, lost] = record("", 1_000_000);
    assert!(shown + lost == base + 2_000_000 && lost < shown, "{shown} {lost}");
    let folded =
        folder.output("$R report --format folded | awk '{ sum += $NF } END { print sum }'");
    assert_eq!(folded.trim().parse::<u64>().unwrap(), shown);
    // The recorder is stopped for a while, so that it must lose some.
    let report = folder.output(&format!(
        "$R record -q -e probe_libc:free -R -g -m 1 sh -c 'kill -STOP $PPID; {storm} free 50000; kill -CONT $PPID' 2> /dev/null; $R report -c storm"
    ));
    let [shown, lost] = totals(&report);
    assert!(lost > 0 && (50_000..50_100).contains(&(shown + lost)), "{shown} {lost}");
    assert!(
        folder
            .output("perf report --stdio 2>&1")
            .contains(&format!("Total Lost Samples: {lost}\n"))
    );
}

#[test]
fn a_recording_without_samples_gives_empty_reports() {
    needs!();
    let folder = Folder::new();
    assert_eq!(
        totals(&folder.output("$R record -q -g -e probe_libc:inet_pton true; $R report -g")),
        [0, 0]
    );
    assert_eq!(
        folder.output("$R script; $R report --format folded; $R report --format perfetto"),
        ""
    );
    let picture = folder.output("$R report --format flamegraph");
    assert!(picture.contains("0 samples, 0 lost") && !picture.contains("NaN"));
}

#[test]
fn an_attached_recording_has_the_blocked_call_and_its_stack() {
    needs!();
    let folder = Folder::new();
    folder.run("sleep 100 & until grep -q nanosleep /proc/$!/wchan; do sleep 0.01; done; $R record -q --call-graph dwarf -p $! sleep 0.2; kill $!");
    let trace = folder.replay("");
    let call = trace.one("syscall", "clock_nanosleep");
    assert!(
        call["comm"] == "sleep" && call["stack_end"] == "complete" && call["ret"].is_null(),
        "{call}"
    );
}
