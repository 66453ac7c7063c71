//! perf's recordings, read beside perf script and perf report, and copied by inject.

use std::collections::BTreeMap;

use crate::support::*;

fn record(folder: &Folder, options: &str, load: &str) {
    let storm = fixture("storm", "-fno-omit-frame-pointer");
    folder.run(&with_tracefs(&format!(
        "perf --buildid-dir $PWD/cache record -q -m 4096 {options} {storm} {load}"
    )));
}

/// Symbols are left out: of a function's aliases, perf picks another.
#[test]
fn our_script_has_the_lines_of_perf_script_in_every_mode() {
    needs!("perf");
    let folder = Folder::new();
    let events = "-e raw_syscalls:sys_enter,raw_syscalls:sys_exit,kmem:kmalloc,sched:sched_process_exec,sched:sched_switch,signal:signal_generate";
    for (options, load, ending) in [
        (format!("{events} -o perf.data"), "open 300 3", ""),
        (format!("{events} -z -o perf.data"), "open 3000 3", ""),
        (format!("{events} -o -"), "open 300 3", "> perf.data"),
        (format!("{events} -z -o -"), "open 3000 3", "> perf.data"),
    ] {
        record(&folder, &options, &format!("{load} {ending}"));
        let perfs = folder.output("cat perf.data > copy; perf script -i copy");
        assert!(perfs.lines().count() > 3600, "{perfs}");
        for ours in ["$R script", "cat perf.data | $R script"] {
            let ours = folder.output(ours);
            // perf does not name the kernel's addresses in a stream.
            let is_compared =
                |word: &&str| !(word.starts_with("call_site=") && options.ends_with('-'));
            let words = |text: &str| {
                text.lines()
                    .map(|line| {
                        line.split_whitespace().filter(is_compared).collect::<Vec<_>>().join(" ")
                    })
                    .collect::<Vec<_>>()
            };
            words(&ours)
                .iter()
                .zip(words(&perfs))
                .for_each(|(ours, perfs)| assert_eq!(*ours, perfs, "{options}"));
            assert_eq!(ours.lines().count(), perfs.lines().count());
        }
    }
    for options in [
        "-e cpu-clock",
        "-e cpu-clock,page-faults -d --sample-cpu",
        "-e {cpu-clock,page-faults}:S -g",
        "-g -e cpu-clock",
    ] {
        record(
            &folder,
            &format!("-o perf.data \"{}\"", options.replace(' ', "\" \"")),
            "getppid 300000 2",
        );
        // Other tests load BPF programs, which perf counts as modules of their own.
        let fields = "script -F comm,pid,tid,time,event,ip,dso --ns --no-inline | grep -v 'page-faults\\|unknown\\|ffffffffc'";
        let [ours, perfs] = ["$R", "perf"].map(|tool| folder.output(&format!("{tool} {fields}")));
        assert!(ours.lines().count() > 100);
        // perf makes a sample of each count in a group's.
        assert!(
            options.contains(":S") || ours == perfs,
            "{options}: {:?}",
            ours.lines().zip(perfs.lines()).find(|(a, b)| a != b)
        );
    }
}

#[test]
fn a_sample_without_a_stack_has_the_line_that_addr2line_gives() {
    needs!("addr2line");
    let (folder, storm) = (Folder::new(), fixture("storm", "-no-pie"));
    folder.run(&format!("$R record -q -e probe_storm:main,probe_storm:work {storm} getppid 1"));
    let text = folder.output("$R script -F ip,srcline");
    let words: Vec<_> = text.split_whitespace().collect();
    assert_eq!(words.len(), 4, "{text}");
    for pair in words.chunks(2) {
        assert_eq!(folder.output(&format!("addr2line -s -e {storm} {}", pair[0])).trim(), pair[1]);
    }
}

#[test]
fn we_unwind_the_stacks_that_perf_copied() {
    needs!("perf");
    let folder = Folder::new();
    let stacks = fixture("stacks", "");
    let live = trace(&["-k", "-e", "getppid", &stacks]);
    folder.run(&with_tracefs(&format!("perf record -q -o perf.data --call-graph dwarf,32768 -e syscalls:sys_enter_getppid {stacks}")));
    let replayed = folder.replay("");
    let (event, expected) = (
        replayed.one("tracepoint", "syscalls:sys_enter_getppid"),
        symbols(live.one("syscall", "getppid")),
    );
    assert!(
        symbols(event).ends_with(&expected) && event["stack_end"] == "complete",
        "{event}\n{expected:?}"
    );
}

/// Each row's last cell, and its count of samples.
fn rows(report: &str) -> BTreeMap<String, u64> {
    let cells = report
        .lines()
        .filter(|line| !line.starts_with('#') && line.contains('%'))
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    cells.map(|cells| (cells[cells.len() - 1].into(), cells[1].parse().unwrap())).collect()
}

#[test]
fn our_report_counts_as_perf_report_does() {
    needs!("perf");
    let folder = Folder::new();
    record(&folder, "-o perf.data -g -e cpu-clock", "open 100000 2");
    let both =
        |key: &str| {
            ["$R", "perf"].map(|tool| {
                rows(&folder.output(&format!(
                    "{tool} report --stdio -n --no-children -g none --sort {key}"
                )))
            })
        };
    let [ours, perfs] = both("comm");
    assert_eq!(ours, perfs);
    // Other tests load BPF programs meanwhile. The recording has no word of those, so each tool
    // files their samples in its own way.
    let [ours, perfs] = both("dso").map(|rows| {
        let mut merged = BTreeMap::new();
        for (name, count) in rows {
            let is_kernel = name.starts_with('[') || name.starts_with("bpf_");
            *merged.entry(if is_kernel { "kernel".into() } else { name }).or_insert(0) += count;
        }
        merged
    });
    assert!(ours.contains_key("kernel") && ours.contains_key("libc.so.6"), "{ours:?}");
    assert_eq!(ours, perfs);
    let [ours, perfs] = both("sym");
    assert_eq!(ours["do_syscall_64"], perfs["do_syscall_64"]);
}

#[test]
fn samples_in_bpf_programs_have_the_names_that_perf_gives() {
    needs!("perf");
    let (folder, storm) = (Folder::new(), fixture("storm", ""));
    // The outer rtrace supplies the programs.
    folder.run(&format!(
        "$R -o /dev/null -e getuid perf record -q -N -o perf.data -e cpu-clock {storm} getppid 2000000"
    ));
    let [ours, perfs] = ["$R", "perf"].map(|tool| {
        folder.output(&format!("{tool} script -F ip,sym,symoff,dso | grep ' bpf_prog_'"))
    });
    assert!(ours.contains("_sys_enter+0x"), "{ours}");
    assert_eq!(ours, perfs);
}

/// How many records there are of each kind, as perf counts them.
fn kinds(folder: &Folder, name: &str) -> BTreeMap<String, u64> {
    let text = folder
        .output(&format!("perf report --stats -i {name} | sed '/ stats:/{{/Aggregated/!Q}}'"));
    let words = text
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|words| words.get(1) == Some(&"events:"));
    words.map(|words| (words[0].into(), words[2].parse().unwrap())).collect()
}

#[test]
fn inject_keeps_every_record_and_the_dump_shows_each() {
    needs!("perf");
    let folder = Folder::new();
    // The pause gives perf a round, even if it shares the storm's CPU.
    std::fs::write(folder.path().join("twice"), "\"$@\"; sleep 0.3; \"$@\"").unwrap();
    record(&folder, "-o perf.data -m 16 -e raw_syscalls:sys_enter sh twice", "getppid 10000");
    folder.run("$R inject --jit -b -o copy; $R inject | cat > piped");
    let before = kinds(&folder, "perf.data");
    assert!(before["FINISHED_ROUND"] > 1);
    assert_eq!(kinds(&folder, "copy"), before);
    assert_eq!(
        folder.output("perf script -i - < piped | tr -s ' '"),
        folder.output("perf script | tr -s ' '")
    );
    let dump = folder.output("$R script -D");
    for kind in ["SAMPLE", "MMAP2", "COMM", "FINISHED_ROUND"] {
        assert_eq!(dump.matches(&format!(": PERF_RECORD_{kind}(")).count() as u64, before[kind]);
    }

    // Kinds that nobody knows yet, after a stream's last record.
    let unknown =
        [&[50, 0, 0, 0, 0, 0, 16, 0][..], b"kernel's", &[200, 0, 0, 0, 0, 0, 16, 0], b"a tool's"]
            .concat();
    let stream = [std::fs::read(folder.path().join("piped")).unwrap(), unknown].concat();
    std::fs::write(folder.path().join("odd"), stream).unwrap();
    let run = folder.run("$R inject --jit -i odd -o odd.copy; cmp odd odd.copy; $R report -i odd");
    assert!(run.stderr.contains("passed over 1 records of the unknown kind 200"), "{}", run.stderr);
}

#[test]
fn inject_adds_the_build_ids_that_a_stream_lacks() {
    needs!("perf");
    let folder = Folder::new();
    let storm = fixture("storm", "");
    let report = folder.output(&format!("cp {storm} gone; perf record -q -o - -e cpu-clock ./gone free 5000000 | $R inject -b -o copy; rm gone; $R report -i copy"));
    assert!(report.lines().any(|line| line.ends_with(" work")), "{report}");
    let listed = folder.output(&format!("cp {storm} gone; perf record -q -B -N -o bare -e cpu-clock ./gone free 1; $R inject -b -i bare -o copy; perf buildid-list -i copy"));
    assert!(listed.contains("/gone"), "{listed}");
}
