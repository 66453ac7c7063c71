//! The recordings that earlier releases made, against what the recorded programs are known to do.
//! `fixtures/recordings/README.md` says how they were made.

use crate::record::totals;
use crate::support::*;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recordings");

#[test]
fn the_recording_of_format_version_1_opens_whole() {
    assert_opens_whole(1);
}

#[test]
fn the_recording_of_format_version_2_opens_whole() {
    assert_opens_whole(2);
}

#[test]
fn the_recording_of_format_version_3_opens_whole() {
    assert_opens_whole(3);
}

fn assert_opens_whole(version: u32) {
    let folder = Folder::new();
    let input = &format!("-i {STORED}/version-{version}.data");
    let trace = folder.replay(input);
    assert_eq!(trace.one("syscall", "execve")["args"]["argv"], json!(["./jit", "map"]));
    assert_eq!(trace.column("syscall", "getppid", "/stack/0/module")[0], "/tmp/demo/jit");
    assert_eq!(
        trace.column("probe", "probe_jit:run", "/stack_end"),
        json!(["max-stack", "max-stack"])
    );
    assert_eq!(trace.column("probe", "probe_jit:name", "/args/text"), json!(["first", "second"]));
    assert_eq!(trace.column("return", "probe_jit:main__return", "/ret"), json!([0]));
    assert!(
        trace.one("return", "probe_jit:main__return")["duration_ns"].as_u64().unwrap()
            > 500_000_000
    );
    assert_eq!(
        trace.column("probe", "probe_jit:leaf", "/stack/1/symbol"),
        json!(["first", "second"])
    );
    assert_eq!(trace.one("tracepoint", "sched:sched_process_exit")["args"]["comm"], "jit");
    assert_eq!(trace.all("sample", "page-faults").len(), 2);
    assert_eq!((&trace.one("exit", "")["args"]["status"], trace.lost()), (&json!(0), 0));
    assert!(!trace.run.stderr.contains("offset"), "{}", trace.run.stderr);
    assert_eq!(totals(&folder.output(&format!("$R report {input}"))), [13, 0]);
}

fn replay_known(version: u32) -> Trace {
    Folder::new().replay(&format!("-i {STORED}/version-{version}-known.data"))
}

#[test]
fn every_version_has_the_values_of_its_probes() {
    for trace in [1, 2, 3].map(replay_known) {
        let painted = json!([
            {"colour": 7, "name": null, "is_dry": 0},
            {"colour": "BLUE", "name": "sky", "is_dry": 1},
            {"colour": "GREEN", "name": {"unreadable": "0x8"}, "is_dry": 1},
        ]);
        assert_eq!(trace.column("probe", "probe_known:paint", "/args"), painted);
        let returned = |pointer| trace.column("return", "probe_known:paint__return", pointer);
        assert_eq!(returned("/args"), painted);
        assert_eq!(returned("/value"), json!([7, "BLUE", "GREEN"]));
        assert_eq!(returned("/ret"), json!([7, 2, 1]));

        let cut = json!({"text": "longer than the limit of thirty-", "truncated": true});
        let echoed = |pointer| trace.column("return", "probe_known:echo__return", pointer);
        assert_eq!(echoed("/args/text"), json!([null, cut]));
        assert_eq!(echoed("/value"), json!([null, cut]));
        assert_eq!(echoed("/args/offset"), json!([-5, 0]));
        assert_eq!(echoed("/args/count"), json!([6, u32::MAX]));
    }
}

#[test]
fn every_version_has_the_structures_of_its_calls() {
    for trace in [1, 2, 3].map(replay_known) {
        let args = |call| &trace.one("syscall", call)["args"];
        assert_eq!(args("uname")["buf"], json!({"sysname": "Linux", "nodename": "demo"}));
        for info in ["rt_sigqueueinfo", "rt_sigtimedwait"].map(|call| &args(call)["info"]) {
            assert!(info["si_signo"] == "SIGUSR1" && info["si_int"] == 42, "{info}");
        }
        for limits in [&args("mq_open")["attr"], &args("mq_getsetattr")["oldattr"]] {
            assert!(limits["mq_maxmsg"] == 3 && limits["mq_msgsize"] == 100, "{limits}");
        }
        let (child, ending) = (&trace.one("syscall", "wait4")["ret"], &args("waitid")["infop"]);
        assert!(ending["si_pid"] == *child && ending["si_status"] == 9, "{ending}");
        assert!(ending.get("si_utime").is_none(), "waitid writes no times: {ending}");
        // It had one child, which ended at once.
        let usage = &args("wait4")["rusage"];
        assert!(
            usage["ru_utime"]["tv_sec"] == 0 && *usage == args("getrusage")["usage"],
            "{usage}"
        );
    }
}

#[test]
fn version_1_is_read_from_a_pipe_as_from_a_file() {
    let folder = Folder::new();
    for name in ["version-1-known", "version-1-pipe"] {
        let piped = folder.output(&format!("cat {STORED}/{name}.data | $R script --format json"));
        let trace = folder.replay(&format!("-i {STORED}/{name}.data"));
        assert_eq!(piped, trace.run.stdout);
        let colours = trace.column("probe", "probe_known:paint", "/args/colour");
        assert_eq!(colours, json!([7, "BLUE", "GREEN"]));
    }
}

#[test]
fn later_versions_have_a_python_stack_whether_or_not_that_python_is_here() {
    for trace in [2, 3].map(replay_known) {
        let stack = trace.one("syscall", "getppid")["stack"].as_array().unwrap();
        let interpreted = stack.iter().filter(|frame| frame["language"] == "python");
        let found: Value = interpreted
            .map(|frame| json!([frame["symbol"], frame["file"], frame["line"]]))
            .collect();
        let script = "/tmp/demo/known.py";
        assert_eq!(
            found,
            json!([["inner", script, 7], ["outer", script, 11], ["<module>", script, 14]])
        );
    }
}

#[test]
fn later_versions_have_an_operation_of_io_uring() {
    for trace in [2, 3].map(replay_known) {
        let read = trace.one("uring", "IORING_OP_READ");
        let args = json!({"fd": 50, "buf": "ring", "count": 16, "offset": 0, "user_data": 77});
        assert_eq!((&read["args"], &read["ret"]), (&args, &json!(4)));
    }
}
