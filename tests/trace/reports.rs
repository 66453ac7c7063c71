//! Reports, checked against a fixture that knows its counts, a browser, and Perfetto's own schema.

use crate::support::*;

/// `leaf` is called 30 times through `often` and 10 times through `seldom`, in a thread with a
/// hostile name.
const PROGRAM: &str = r#"
    #include <sys/prctl.h>
    void leaf() { getppid(); }
    void often() { for (int i = 0; i < 30; i++) leaf(); }
    void seldom() { for (int i = 0; i < 10; i++) leaf(); usleep(20000); }
    int main() { prctl(PR_SET_NAME, "<b>&\"];\033]]>"); often(); seldom(); }
"#;
const NAME: &str = r#"<b>&"];\x1b]]>"#;

fn recorded(events: &str) -> Folder {
    let folder = Folder::new();
    std::fs::write(folder.path().join("tree.c"), PROGRAM).unwrap();
    folder.run(&format!("cc -w tree.c -o tree; $R record -q -e {events} ./tree"));
    folder
}

fn squeezed(text: &str) -> Vec<String> {
    text.lines()
        .filter(|line| !line.starts_with('#') && !line.is_empty())
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn trees_and_rows_have_the_fixtures_shares() {
    needs!();
    let folder = recorded("probe_tree:leaf/max-stack=3/");
    let report = |options: &str| squeezed(&folder.output(&format!("$R report {options}")));
    assert_eq!(report(""), [format!("100.00% 40 {NAME} tree leaf")]);
    assert_eq!(report("--sort ' Event,DSO'"), ["100.00% 40 probe_tree:leaf tree"]);
    assert_eq!(
        report("-s sym -g"),
        [
            "100.00% 40 leaf",
            "-- 100.00% main",
            "-- 75.00% often",
            "leaf",
            "-- 25.00% seldom",
            "leaf"
        ]
    );
    assert_eq!(
        report("-s sym -g graph,30,callee"),
        ["100.00% 40 leaf", "-- 100.00% leaf", "-- 75.00% often", "main"]
    );
    assert_eq!(
        report("-s sym --children"),
        [
            "100.00% 100.00% 40 leaf",
            "100.00% 0.00% 0 main",
            "75.00% 0.00% 0 often",
            "25.00% 0.00% 0 seldom"
        ]
    );
    let name = NAME.replace(';', "\\x3b");
    assert_eq!(
        report("--format folded"),
        [format!("{name};main;often;leaf 30"), format!("{name};main;seldom;leaf 10")]
    );
}

#[test]
fn latency_is_reported_for_calls_and_functions() {
    needs!();
    let folder = recorded("probe_tree:seldom/return/,getppid,clock_nanosleep");
    let lines = squeezed(folder.output("$R report").split_once("Latency").unwrap().1);
    let row = |name: &str| {
        let cells: Vec<_> = lines
            .iter()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
            .split_whitespace()
            .collect();
        (cells[0].parse::<u64>().unwrap(), cells[2].parse::<f64>().unwrap())
    };
    let (function, sleep) = (row("probe_tree:seldom"), row("clock_nanosleep"));
    assert!(
        row("getppid").0 == 40 && function.0 == 1 && function.1 > sleep.1 && sleep.1 >= 20.0,
        "{lines:?}"
    );
}

/// Uses the picture as a user would, and writes what it saw into the page.
const BROWSING: &str = r#"<iframe src="graph.svg" width="1200" height="400"></iframe><pre></pre><script>
onload = () => {
    const [view, page] = [frames[0], frames[0].document];
    const box = (name) => [...page.querySelectorAll(".frame")].find((found) => found.dataset.name === name);
    const width = (name) => Math.round(box(name).querySelector("rect").getBoundingClientRect().width / 11.8);
    const send = (target, kind, more) => target.dispatchEvent(new (more ? KeyboardEvent : MouseEvent)(kind, { bubbles: true, ...more }));
    const seen = { before: [width("often"), width("seldom")], thread: page.querySelector("[data-depth='1'] text").textContent };
    send(box("seldom").querySelector("rect"), "click");
    seen.zoomed = [width("often"), width("seldom"), width("main")];
    send(box("seldom"), "mouseover");
    seen.details = page.getElementById("details").textContent;
    send(page, "keydown", { key: "Escape" });
    seen.reset = [width("often"), width("seldom")];
    view.prompt = () => "OFT|^leaf(";
    send(page.getElementById("search"), "click");
    seen.invalid = page.getElementById("matched").textContent;
    view.prompt = () => "OFT";
    send(page, "keydown", { key: "/" });
    seen.found = [page.querySelectorAll(".match").length, page.getElementById("matched").textContent];
    seen.foreign = page.querySelectorAll("b, parsererror").length;
    document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify(seen));
};
</script>"#;

#[test]
fn the_flame_graph_zooms_and_searches_in_a_browser() {
    needs!("chromium", "python3");
    let folder = recorded("probe_tree:leaf/max-stack=3/");
    std::fs::write(folder.path().join("page.html"), BROWSING).unwrap();
    let seen = folder.output(
        "$R report --format flamegraph -o graph.svg
         timeout 200 chromium --headless $([ $EUID = 0 ] && echo --no-sandbox) --disable-gpu --disable-quic --no-first-run \
             --disable-background-networking --disable-component-update --disable-sync --host-resolver-rules='MAP * ~NOTFOUND' \
             --user-data-dir=profile --allow-file-access-from-files --dump-dom page.html > dom
         python3 -c 'import re, urllib.parse; print(urllib.parse.unquote(re.search(\"<pre>(.*)</pre>\", open(\"dom\").read())[1]))'",
    );
    let expected = json!({
        "before": [75, 25], "thread": NAME, "zoomed": [0, 100, 100], "details": "seldom (10 samples, 25.00%)", "reset": [75, 25],
        "invalid": "Matched: 0.00%", "found": [1, "Matched: 75.00%"], "foreign": 0,
    });
    assert_eq!(parse_lines(&seen), [expected]);
}

/// Where scripts/test puts Perfetto's Python package.
const PERFETTO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python/perfetto");

/// Prints each slice with those that it is inside of. Any field that the schema lacks is a fault.
const SLICING: &str = r#"
import json
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
trace = Trace.FromString(open("trace", "rb").read())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size
threads = {p.track_descriptor.uuid: p.track_descriptor.thread for p in trace.packet if p.track_descriptor.HasField("thread")}
inside = []
for packet in sorted((p for p in trace.packet if p.HasField("track_event")), key=lambda p: p.timestamp):
    event = packet.track_event
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        inside.append((event, packet.timestamp))
    elif event.type == TrackEvent.TYPE_SLICE_END:
        path, (begun, start), thread = [e.name for e, _ in inside], inside.pop(), threads[event.track_uuid]
        args = {a.name: a.string_value for a in begun.debug_annotations}
        print(json.dumps({"path": path, "time_ns": start, "duration_ns": packet.timestamp - start, "tid": thread.tid, "comm": thread.thread_name, "args": args}))
"#;

#[test]
fn calls_are_nested_slices_by_perfettos_own_schema() {
    needs!("python3", PERFETTO);
    let folder = recorded("probe_tree:seldom/return/,probe_tree:leaf/return/,getppid");
    std::fs::write(folder.path().join("slices.py"), SLICING).unwrap();
    let slices = parse_lines(&folder.output(&format!(
        "$R report --format perfetto -o trace; PYTHONPATH={PERFETTO}/.. python3 slices.py"
    )));
    let count = |path: Value| slices.iter().filter(|slice| slice["path"] == path).count();
    assert_eq!(count(json!(["probe_tree:leaf", "getppid"])), 30);
    assert_eq!(count(json!(["probe_tree:seldom", "probe_tree:leaf", "getppid"])), 10);
    let replayed = folder.replay("");
    let call = replayed.all("syscall", "getppid")[0];
    assert!(
        ["time_ns", "duration_ns", "tid"].iter().all(|key| slices[0][key] == call[key]),
        "{}",
        slices[0]
    );
    assert_eq!(
        (&slices[0]["comm"], &slices[0]["args"]["ret"]),
        (&json!(NAME), &json!(call["ret"].to_string()))
    );
}

#[test]
fn long_work_shows_progress_on_a_terminal_only() {
    needs!("script");
    let folder = recorded("getppid");
    let slowly = "{ $R inject -i perf.data | head -c -8; sleep 1; } | $R report -o report";
    assert!(
        folder.output(&format!("TERM=xterm script -qec '{slowly}' /dev/null")).contains(" read ")
    );
    assert_eq!(folder.run(slowly).stderr, "");
}
