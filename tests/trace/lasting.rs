//! `rtrace probe` and `rtrace list`. Each test defines probes in a group of its own.

use crate::fetch;
use crate::functions::program;
use crate::support::*;

/// Runs `script` beside perf, on a copy of `source` that gives the group `probe_$APP`.
fn beside_perf(source: &str, script: &str) -> String {
    let start = format!(
        "set -e; export PERF_BUILDID_DIR=$PWD/cache; APP=app$$x$RANDOM; cp {source} $APP; trap \"$R probe -q -d \\\"*$APP:*\\\" 2>/dev/null || true\" EXIT"
    );
    shell_output(&with_tracefs(&format!("{start}\n{script}")))
}

#[test]
fn a_probe_of_ours_works_in_perf() {
    needs!("perf");
    let script = r#"$R probe -q -x ./$APP 'step=factorial n'
        perf record -q -o perf.data -e probe_$APP:step ./$APP; perf script -i perf.data -F trace | grep -o 'n=.*' | xargs
        $R probe -l "probe_$APP:*" | sed "s|$PWD/||; s/$APP/app/g" | xargs; $R list probe "*$APP*" | wc -l
        perf probe -q -d probe_$APP:step; $R probe -l "probe_$APP:*""#;
    assert_eq!(
        beside_perf(&program(""), script),
        "n=3 n=2 n=1\nprobe_app:step (on factorial in app with n)\n1\n"
    );
}

#[test]
fn a_probe_of_perfs_is_used_and_left_in_place() {
    needs!("perf");
    let script = r#"perf probe -q -x ./$APP 'lookup=tail_outside text=text:string'
        $R --no-syscalls --format csv --fields sym,args,stack -o - -e probe_$APP:lookup/max-stack=2/ ./$APP
        $R probe -d probe_$APP:lookup | sed "s/$APP/app/"; perf probe -l "probe_$APP:*""#;
    let expected = "sym,args,stack\ntail_outside,\"text=\"\"12\"\"\",\"tail_outside;main\"\nRemoved event: probe_app:lookup\n";
    assert_eq!(beside_perf(&program(""), script), expected);
}

#[test]
fn a_lasting_probes_long_strings_are_whole_or_marked() {
    needs!("/usr/include/x86_64-linux-gnu/sys/sdt.h");
    let script = r#"$R probe -q -x ./$APP 'pair=two a:string b:string'
        $R --no-syscalls --format json -s 6000 -o - -e probe_$APP:pair ./$APP long 5000 7000"#;
    let events = parse_lines(&beside_perf(&fetch::program(), script));
    let hits = select(&events, "probe", "");
    let lengths: Vec<_> = hits.iter().map(|hit| fetch::length(&hit["args"]["a"])).collect();
    assert_eq!(lengths, [(5000, false), (6000, true)]);
    assert!(hits.iter().all(|hit| hit["args"]["b"] == "hello"));
}

#[test]
fn a_marker_can_be_made_a_lasting_probe() {
    needs!("perf", "/usr/include/x86_64-linux-gnu/sys/sdt.h");
    let script = r#"$R probe -q -x ./$APP sdt_$APP:both=%sdt_demo:twice
        perf record -q -o perf.data -e sdt_$APP:both ./$APP; perf script -i perf.data -F trace | grep -o 'arg1=.*' | xargs
        $R probe -x ./$APP sdt_$APP:both=%sdt_demo:twice 2>&1 | grep -o 'already exists'"#;
    assert_eq!(beside_perf(&fixture("markers", ""), script), "arg1=1 arg1=2\nalready exists\n");
}

#[test]
fn functions_variables_and_events_are_listed() {
    needs!();
    let program = program("");
    assert_eq!(rtrace(&["probe", "-x", &program, "-F", "tail*"]).stdout, "tail\ntail_outside\n");
    let variables = rtrace(&["probe", "-x", &program, "-V", "visit"]).stdout;
    assert_eq!(
        variables.split_whitespace().collect::<Vec<_>>().join(" "),
        "Available variables at visit struct point* point"
    );
    let names = |args: &[&str]| {
        rtrace(args)
            .stdout
            .lines()
            .map(|line| line.split_whitespace().next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(names(&["list", "syscall", "dup*"]), ["dup", "dup2", "dup3"]);
    assert_eq!(
        names(&["list", "tracepoint", "sched:*_exec"])[..].last().unwrap(),
        "sched:sched_process_exec"
    );
}

#[test]
fn a_forced_probe_gets_the_next_free_name() {
    needs!();
    let script = r#"for round in 1 2 3; do $R probe -f -x ./$APP factorial; done | cut -d: -f3"#;
    assert_eq!(beside_perf(&program(""), script), "factorial\nfactorial_1\nfactorial_2\n");
}
