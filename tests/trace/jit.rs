//! Names for code that was made at run time: live, in replay, and injected for perf.

use std::process::Command;

use crate::support::*;

/// A folder that also removes the maps whose paths the fixture printed there.
struct Scene(Folder);

impl Scene {
    fn new() -> Self {
        Self(Folder::new())
    }

    fn live(&self, mode: &str) -> Trace {
        let run = self.0.run(&format!(
            "$R --format json -o trace -k -e getppid {} {mode} >> maps; cat trace",
            fixture("jit", "")
        ));
        Trace { events: parse_lines(&run.stdout), run }
    }

    fn record(&self, options: &str, mode: &str) {
        self.0.run(&format!("$R record -q {options} {} {mode} >> maps", fixture("jit", "")));
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        shell_in(self.0.path(), "xargs rm -f < maps");
    }
}

/// For each call or hit with a stack, the frame between `leaf` and `run`.
fn jitted(trace: &Trace) -> Vec<Value> {
    let frame = |event: &Value| {
        let names = symbols(event);
        let at = names.iter().position(|name| *name == "leaf").unwrap();
        assert_eq!(
            (&names[at + 2..at + 4], &event["stack_end"]),
            (&["run", "main"][..], &json!("complete")),
            "{event}"
        );
        event["stack"][at + 1].clone()
    };
    let has_stack = |event: &&Value| event["stack"].is_array() && event["type"] != "signal";
    trace.events.iter().filter(has_stack).map(frame).collect()
}

fn names(trace: &Trace) -> Value {
    jitted(trace).iter().map(|frame| frame["symbol"].clone()).collect()
}

const DUMPED: [&str; 5] = ["first", "second", "second", "second", "second"];

#[test]
fn a_dump_names_reused_moved_and_inherited_code_and_unwinds_it() {
    needs!();
    let scene = Scene::new();
    scene.record("--call-graph dwarf -e getppid", "dump");
    for trace in [scene.live("dump"), scene.0.replay("")] {
        assert_eq!(names(&trace), json!(DUMPED));
        let lines: Vec<_> = jitted(&trace)
            .iter()
            .map(|frame| (frame["file"].clone(), frame["line"].clone()))
            .collect();
        assert_eq!(lines, [10, 20, 20, 20, 20].map(|line| (json!("dir/script.toy"), json!(line))));
        assert_eq!(trace.run.stderr, "");
    }
}

#[test]
fn a_map_has_the_right_name_at_each_time_even_once_it_is_deleted() {
    needs!();
    let scene = Scene::new();
    assert_eq!(names(&scene.live("map")), json!(["first", "second"]));
    scene.record("--call-graph dwarf -e getppid", "map");
    scene.0.run("xargs rm < maps");
    assert_eq!(names(&scene.0.replay("")), json!(["first", "second"]));
}

#[test]
fn a_name_that_is_written_late_is_waited_for() {
    needs!();
    let scene = Scene::new();
    assert_eq!(names(&scene.live("late")), json!(["late"]));
    scene.record("--call-graph dwarf -e getppid", "late");
    assert_eq!(names(&scene.0.replay("")), json!(["late"]));
}

#[test]
fn an_event_whose_name_never_comes_is_shown_while_the_target_still_runs() {
    needs!();
    let mut rtrace = Running::start(Command::new(RTRACE).args([
        "-k",
        "-e",
        "getppid",
        &fixture("jit", ""),
        "never",
    ]));
    rtrace.await_message("(unknown)");
    drop(rtrace.0.stdin.take());
    assert!(rtrace.wait().success());
}

#[test]
fn a_dump_on_another_clock_is_diagnosed_and_gives_no_false_name() {
    needs!("perf");
    let scene = Scene::new();
    let run = scene.0.run(&format!("$R -k -e getppid {} realtime >> maps", fixture("jit", "")));
    assert!(
        run.stderr.contains("is on another clock") && run.stderr.contains(" second or first ("),
        "{}",
        run.stderr
    );
    let run = scene.0.run(&with_tracefs(&format!(
        "perf record -q -o perf.data -g -e syscalls:sys_enter_getppid {} dump >> maps; $R script; $R inject --jit -o copy",
        fixture("jit", "-fno-omit-frame-pointer")
    )));
    assert_eq!(run.stderr.matches("record with -k mono").count(), 2, "{}", run.stderr);
}

#[test]
fn a_fifo_a_link_to_anothers_file_and_a_stale_map_give_no_names() {
    needs!();
    for (mode, name, message) in [
        ("fifo", json!(null), "not a regular file"),
        ("link 7", json!(null), "a link to a file of another owner"),
        ("link 0", json!("secret"), ""),
        ("stale", json!(null), ""),
    ] {
        let scene = Scene::new();
        let trace = scene.live(mode);
        assert_eq!(names(&trace), json!([name]), "{mode}");
        assert!(
            trace.run.stderr.contains(message) && trace.run.stderr.is_empty() == message.is_empty(),
            "{}",
            trace.run.stderr
        );
    }
}

#[test]
fn perf_names_and_unwinds_the_injected_code() {
    needs!("perf");
    let scene = Scene::new();
    scene.record("--call-graph dwarf -e probe_jit:leaf", "dump");
    // With the dump gone, only the written files can give names.
    let text = scene.0.output("mkdir out; $R inject --jit -o out/copy; rm jit-*.dump; perf script -i out/copy -F ip,sym,srcline");
    let stacks: Vec<Vec<_>> = text
        .trim()
        .split("\n\n")
        .map(|stack| stack.lines().filter_map(|line| line.split_whitespace().last()).collect())
        .collect();
    assert_eq!(stacks.len(), 5, "{text}");
    for (stack, name) in stacks.iter().zip(DUMPED) {
        let line = if name == "first" { "script.toy:10" } else { "script.toy:20" };
        assert_eq!([stack[2], stack[3], stack[4]], [name, line, "run"], "{text}");
    }
    assert_eq!(names(&scene.0.replay("-i out/copy")), json!(DUMPED));
    assert_eq!(scene.0.output("ls | grep -c jitted || true"), "0\n");
}

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// The line of each frame whose name holds one of `parts`, which must follow each other.
fn lines_of(event: &Value, parts: [&str; 2]) -> [Value; 2] {
    let names = symbols(event);
    let at =
        names.windows(2).position(|pair| pair[0].contains(parts[0]) && pair[1].contains(parts[1]));
    assert!(at.is_some() && event["stack_end"] == "complete", "{names:?}");
    [0, 1].map(|step| event["stack"][at.unwrap() + step]["line"].clone())
}

#[test]
fn node_frames_have_names_and_lead_down_to_main() {
    needs!("node");
    let scene = Scene::new();
    for (flag, lines) in
        [("--perf-prof", json!([5, 10])), ("--perf-basic-prof", json!([null, null]))]
    {
        let node = format!(
            "node {flag} --no-turbo-inlining --no-concurrent-recompilation {FIXTURES}/hot.js"
        );
        let live = scene.0.output(&format!("$R --native-only --format json -k -e kill -o - {node}; $R record -q --native-only --call-graph dwarf -e kill {node}"));
        for events in [parse_lines(&live), scene.0.replay("").events] {
            let event = select(&events, "syscall", "kill")[2];
            scene.0.run(&format!("echo /tmp/perf-{}.map >> maps", event["pid"]));
            assert_eq!(json!(lines_of(event, ["inner", "outer"])), lines);
            assert!(symbols(event).contains(&"node::Start"));
        }
    }
}

#[test]
fn the_agent_gives_java_frames_their_names_and_lines() {
    needs!("java", "javac");
    let folder = Folder::new();
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/jvmti/Cargo.toml");
    let target = concat!(env!("CARGO_TARGET_TMPDIR"), "/jvmti");
    let java = format!(
        "java -XX:+PreserveFramePointer -Xbatch -XX:CompileCommand=dontinline,Hot::* -agentpath:{target}/debug/librtrace_jvmti.so"
    );
    let run = folder.run(&format!(
        "{} build -q --offline --manifest-path {manifest} --target-dir {target}; javac -d . {FIXTURES}/Hot.java
         $R --format json -k -P /no/such/99999 -o trace {java}=. Hot >&2; cat trace; {java}=/no/folder Hot >&2",
        env!("CARGO")
    ));
    let events = parse_lines(&run.stdout);
    assert_eq!(lines_of(select(&events, "syscall", "")[0], ["Hot.inner", "Hot.outer"]), [6, 11]);
    assert!(run.stderr.contains("cannot make a file in /no/folder"), "{}", run.stderr);
}

#[test]
fn a_jit_that_writes_no_names_is_not_held_up_again_and_again() {
    needs!("java");
    let trace = trace(&["--engine", "ptrace", "-k", "java", "-version"]);
    let mut times: Vec<_> = trace.events.iter().filter_map(|it| it["time_ns"].as_u64()).collect();
    times.sort();
    let pauses = times.windows(2).filter(|pair| pair[1] - pair[0] > 900_000_000).count();
    assert!(times.len() > 1000 && pauses <= 2, "{pauses} pauses among {} events", times.len());
}
