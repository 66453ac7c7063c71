//! Recordings whose dwarf stacks were unwound as they were made, beside those with the raw copies.

use crate::support::*;

const DEEP: &str = concat!("/usr/bin/python3 ", env!("CARGO_MANIFEST_DIR"), "/benches/deep.py");

#[test]
fn an_unwound_stack_is_small_and_has_all_that_the_raw_copy_gives() {
    needs!("/usr/bin/python3", "setarch", "perf");
    let folder = Folder::new();
    let record = |options: &str, name: &str| {
        folder.output(&format!(
            "setarch -R $R record -q -N {options} -o {name} --call-graph dwarf -e getppid,probe_libc:getppid {DEEP} 500"
        ));
        let trace = folder.replay(&format!("-i {name}"));
        let stacks = [("syscall", "getppid"), ("probe", "probe_libc:getppid")]
            .map(|(kind, name)| ["/stack", "/stack_end"].map(|key| trace.column(kind, name, key)));
        (std::fs::metadata(folder.path().join(name)).unwrap().len() / 1000, stacks)
    };
    let ((small, unwound), (large, raw)) = (record("", "unwound"), record("--raw-stacks", "raw"));
    assert!(small < 100 && large > 1000, "{small} and {large} bytes an event");
    assert!(unwound == raw, "{} and {}", unwound[0][0][0], raw[0][0][0]);
    for [stacks, _] in &unwound {
        let has_level = |stack: &&Value| stack.to_string().contains("level_1");
        assert_eq!(stacks.as_array().unwrap().iter().filter(has_level).count(), 500);
    }
    let by_perf = folder.output("perf script -i unwound | grep -c ' PyEval_EvalCode+'");
    assert_eq!(by_perf.trim(), "1000");
}

#[test]
fn perf_reads_an_unwound_recording_from_a_pipe() {
    needs!("perf");
    let record = format!(
        "$R record -q -N -o - --call-graph dwarf -e probe_stacks:leaf {} signal",
        fixture("stacks", "")
    );
    let shown = shell_output(&format!("{record} | perf script -i -"));
    assert!(shown.contains(" leaf") && shown.contains(" main"), "{shown}");
}

#[test]
fn a_replay_is_the_same_on_one_cpu_as_on_several() {
    needs!("taskset");
    let folder = Folder::new();
    folder.output(&format!("$R record -q -N {} open 10000 3", fixture("storm", "")));
    // Also where a file ends in the middle of a record, and where its reader has soon had enough.
    folder.output("head -c 3000001 perf.data > cut");
    for rest in ["--format json", "--format text", "--format csv", "-i cut 2>&1", "| head -n 3"] {
        let [one, several] =
            ["taskset -c 0", ""].map(|cpus| folder.output(&format!("{cpus} $R script {rest}")));
        assert!(one == several && one.lines().count() >= 3, "{rest}");
    }
}
