//! What a fetch program copies, and how the output tells what it could not.

use std::process::Command;

use crate::support::*;

const SDT: &str = "/usr/include/x86_64-linux-gnu/sys/sdt.h";
const MIB: usize = 1 << 20;

pub fn program() -> String {
    fixture("fetching", "-Wl,-z,now")
}

fn probe(options: &[&str], spec: &str, mode: &str) -> Trace {
    let (program, start) = (program(), ["--no-syscalls", "-e", spec]);
    let trace =
        trace(&[options, &start, &[&program], &mode.split(' ').collect::<Vec<_>>()].concat());
    assert!(trace.run.status.success(), "{}", trace.run.stderr);
    trace
}

/// How many As a value has, and whether it is marked as cut.
pub fn length(value: &Value) -> (usize, bool) {
    let text = value.as_str().or(value["text"].as_str()).unwrap_or_else(|| panic!("{value}"));
    assert!(text.bytes().all(|byte| byte == b'A'));
    (text.len(), value["truncated"] == true)
}

#[test]
fn a_string_is_whole_up_to_the_limit_and_leaves_the_next_alone() {
    needs!(SDT);
    let sizes = [0, 32, 33, 4095, 4096, 5000, 70_000, MIB, MIB + 1];
    let mode = format!("long {}", sizes.map(|size| size.to_string()).join(" "));
    for limit in [32, 5000, MIB] {
        let trace = probe(&["-s", &limit.to_string()], "probe_fetching:two", &mode);
        let hits = trace.all("probe", "");
        let found: Vec<_> = hits.iter().map(|hit| length(&hit["args"]["a"])).collect();
        assert_eq!(found, sizes.map(|size| (size.min(limit), size > limit)));
        assert!(hits.iter().all(|hit| hit["args"]["b"] == "hello"));
    }
}

#[test]
fn a_filter_judges_all_of_a_long_string() {
    needs!(SDT);
    let shown = |filter: &str| {
        let spec = format!("probe_fetching:two/filter=\"{filter}\"/");
        probe(&[], &spec, "long 32 40 5000").all("probe", "").len()
    };
    let exact = |size| format!("a == {}", "A".repeat(size));
    let filters = [&exact(32), &exact(5000), &exact(4999), "a ~ '*A'", "b == hello"];
    assert_eq!(filters.map(shown), [1, 1, 0, 3, 3]);
}

#[test]
fn an_untouched_page_is_read_and_a_closed_one_is_not() {
    needs!(SDT);
    let args = probe(&[], "probe_fetching:two", "pages").column("probe", "", "/args");
    assert_eq!(args[0]["a"], "untouched");
    assert!(args[0]["b"]["unreadable"].is_string(), "{args}");
    assert_eq!(args[1], json!({"a": null, "b": {"unreadable": "0x8"}}));
}

#[test]
fn a_probes_value_without_room_is_marked_so() {
    needs!(SDT);
    let trace = probe(&["-s", "1048576"], "probe_fetching:five", "five");
    let args = &trace.one("probe", "")["args"];
    assert_eq!(["a", "b", "c", "d"].map(|name| length(&args[name])), [(MIB, false); 4]);
    assert!(args["e"]["no_room"].is_string() && trace.run.stderr.contains("room"));
}

#[test]
fn a_full_record_of_a_call_keeps_its_descriptor_and_calls_nothing_unreadable() {
    needs!(SDT);
    let trace = trace(&["-y", "-s", "4096", "-e", "writev", &program(), "vectors"]);
    let args = &trace.one("syscall", "")["args"];
    assert_eq!(args["fd"]["path"], "/dev/null");
    let items = args["iov"].as_array().unwrap();
    let whole = items.iter().take_while(|item| item["iov_base"].is_string()).count();
    assert!(items.len() == 1024 && (60..1024).contains(&whole), "{whole}");
    assert!(items[..whole].iter().all(|item| length(&item["iov_base"]) == (4000, false)));
    assert!(items[whole..].iter().all(|item| item["iov_base"]["no_room"].is_string()));
    let text = rtrace(&["-s", "4096", "-e", "writev", &program(), "vectors"]).stderr;
    assert_eq!(text.matches("/* no room */").count(), 1024 - whole);
}

#[test]
fn a_buffer_has_the_length_of_a_constant_or_another_value() {
    needs!(SDT);
    let spec = r#"probe_fetching:put/args="buffer:string[size] start=buffer:string[2]"/"#;
    let trace = probe(&["-s", "8"], spec, "buffers");
    let (cut, bad) =
        (json!({"text": "ab\0cdefg", "truncated": true}), json!({"unreadable": "0x8"}));
    assert_eq!(trace.column("probe", "", "/args/buffer"), json!(["ab\0cd", cut, "", "", bad]));
    assert_eq!(trace.column("probe", "", "/args/start"), json!(["ab", "ab", "ab", "ab", bad]));
}

const AFTER: &str = r#"probe_fetching:get/after="buffer:string[$retval] out=+0($arg2):s32"/"#;

fn read_after() -> Value {
    json!([{"buffer": "a", "out": 100}, {"buffer": "bb", "out": 101}, {"buffer": "ccc", "out": 102}])
}

#[test]
fn each_return_reads_through_the_pointers_of_its_own_entry() {
    needs!(SDT);
    assert_eq!(probe(&[], AFTER, "buffers").column("return", "", "/after"), read_after());
}

#[test]
fn a_recording_keeps_long_strings_and_what_was_read_at_a_return() {
    needs!(SDT);
    let (folder, program) = (Folder::new(), program());
    folder.run(&format!("$R record -e '{AFTER}' {program} buffers"));
    assert_eq!(folder.replay("").column("return", "", "/after"), read_after());
    folder.run(&format!("$R record -s 6000 -e probe_fetching:two {program} long 5000 7000"));
    let found = folder.replay("").column("probe", "", "/args/a");
    assert_eq!([&found[0], &found[1]].map(length), [(5000, false), (6000, true)]);
}

#[test]
fn values_and_stacks_outlast_the_end_of_a_thread_a_child_and_a_program() {
    needs!(SDT);
    let trace = probe(&["-k"], "probe_fetching:fb,sdt_demo:item", "outlive");
    assert_eq!(trace.column("probe", "sdt_demo:item", "/args/arg1"), json!([11, 22, 33, 44]));
    assert_eq!(
        trace.column("probe", "probe_fetching:fb", "/stack_end"),
        json!(vec!["complete"; 4])
    );
}

#[test]
fn the_return_of_a_function_that_is_only_inlined_is_recorded_as_it_is_traced() {
    needs!(SDT);
    let (folder, program) = (Folder::new(), program());
    let event = format!("-e uprobe:{program}:inlined%return {program} none");
    let live = folder.run(&format!("$R --no-syscalls {event}")).stderr;
    let recorded = folder.run(&format!("$R record {event}")).stderr;
    assert!([live, recorded].iter().all(|notes| notes.contains("have no return to show")));
    assert_eq!(folder.replay("").all("return", "").len(), 0);
}

#[test]
fn an_attached_trace_ends_when_a_plain_and_a_returning_probe_are_both_used_up() {
    needs!(SDT);
    let mut target = Running::start(Command::new(program()).arg("forever"));
    target.await_output("ready");
    let spec = "probe_fetching:fa/nr=1/,probe_fetching:fb/return,nr=1/";
    let folder = Folder::new();
    let options = format!("--format json -o - --no-syscalls -e '{spec}' -p {}", target.id());
    let events = parse_lines(&folder.output(&format!("timeout 60 $R {options}")));
    assert_eq!(["probe", "return"].map(|kind| select(&events, kind, "").len()), [2, 1]);
    assert!(target.0.try_wait().unwrap().is_none());
}

#[test]
fn a_low_limit_on_locked_memory_makes_the_rings_smaller() {
    needs!(SDT, "setpriv");
    kernel_engine_only!();
    let run = shell(&format!(
        "ulimit -l 64; setpriv --bounding-set=-ipc_lock --inh-caps=-ipc_lock \
         $R --engine kernel -k -e probe_fetching:two,exit_group {} long 3",
        program()
    ));
    assert!(run.stderr.contains(r#"two(a: "AAA""#), "{}", run.stderr);
}
