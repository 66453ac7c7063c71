//! The frames of HotSpot and V8, against the stacks that those runtimes print themselves.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use crate::support::*;

const OTHERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/runtimes");
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/runtimes/marks.js");
const JSON: &str = "-k -e %file --format json -o trace.json";

/// The system's, and those of the others that are here.
fn programs(package: &str, program: &str, versions: &[u32]) -> Vec<String> {
    let others = versions.iter().map(|it| format!("{OTHERS}/{package}-{it}/bin/{program}"));
    others.filter(|path| Path::new(path).exists()).chain([program.into()]).collect()
}

fn classes() -> String {
    build("javac --release 11 -d . $F/runtimes/*.java")
}

/// Each is a command that takes the steps.
fn javas(versions: &[u32]) -> Vec<String> {
    let command = |java| format!("{java} -cp {} Marks", classes());
    programs("openjdk", "java", versions).into_iter().map(command).collect()
}

fn nodes(versions: &[u32]) -> Vec<String> {
    programs("nodejs", "node", versions)
        .into_iter()
        .map(|node| format!("{node} {SCRIPT}"))
        .collect()
}

fn start(folder: &Folder, script: &str) -> Running {
    let script = format!("exec {script} > marks");
    Running::start(Command::new("bash").args(["-c", &script]).current_dir(folder.path()))
}

fn read(folder: &Folder, name: &str) -> String {
    std::fs::read_to_string(folder.path().join(name)).unwrap_or_default()
}

fn await_pause(folder: &Folder, count: usize) {
    eventually("the trace has a pause", || {
        (read(folder, "trace.json").matches("/paused/").count() >= count).then_some(())
    });
}

/// The program goes on from each pause once rtrace has caught up, so the machine's load does not matter.
fn run_steps(folder: &Folder, options: &str, command: &str, steps: &str) -> Vec<Value> {
    let mut running = start(folder, &format!("{RTRACE} {options} {command} pause {steps}"));
    for count in 0..=steps.matches("pause").count() + steps.matches("worker").count() {
        await_pause(folder, count + 1);
        running.poke();
    }
    assert!(running.wait().success());
    parse_lines(&read(folder, "trace.json"))
}

/// As `function file:line`.
fn own_frames(event: &Value) -> Vec<String> {
    let own = event["stack"].as_array().unwrap().iter().filter(|it| it["language"].is_string());
    let shown = |it: &Value| match it["symbol"].as_str() {
        Some(name) => format!(
            "{name} {}:{}",
            it["file"].as_str().unwrap_or("null"),
            it["line"].as_u64().map_or(String::new(), |line| line.to_string())
        ),
        None => "?".into(),
    };
    own.map(shown).collect()
}

/// V8 names a method by its property, and a function with a computed name by that.
fn is_same(found: &str, expected: &str) -> bool {
    let ((name, place), (their_name, their_place)) =
        (found.rsplit_once(' ').unwrap_or_default(), expected.rsplit_once(' ').unwrap());
    let is_named_so = name == their_name
        || name.ends_with(&format!(".{their_name}"))
        || their_name.ends_with(&format!(".{name}"));
    let is_nameless =
        their_name.is_empty() || (name == "<anonymous>" && their_name.starts_with('['));
    place == their_place && (is_named_so || is_nameless)
}

/// A `?` stands for any frames, and a line may be missing.
fn is_true(found: &[String], expected: &[&str]) -> bool {
    match (found, expected) {
        ([unknown, rest @ ..], _) if unknown == "?" => {
            (0..=expected.len()).any(|count| is_true(rest, &expected[count..]))
        }
        ([frame, rest @ ..], [theirs, their_rest @ ..]) => {
            let without_line = theirs.trim_end_matches(|it: char| it.is_ascii_digit());
            (is_same(frame, theirs) || is_same(frame, without_line)) && is_true(rest, their_rest)
        }
        _ => found.is_empty() && expected.is_empty(),
    }
}

#[derive(Debug, Default)]
pub struct Outcome {
    marks: usize,
    exact: usize,
    with_inlined: usize,
}

/// No frame may be false.
fn compare(folder: &Folder, events: &[Value], what: &str) -> Outcome {
    compare_with(&read(folder, "marks"), events, what)
}

pub fn compare_with(marks: &str, events: &[Value], what: &str) -> Outcome {
    let expected: BTreeMap<_, _> = marks.lines().filter_map(|line| line.split_once('\t')).collect();
    let mut outcome = Outcome { marks: expected.len(), ..Outcome::default() };
    for event in select(events, "syscall", "") {
        let mut arguments = event["args"].as_object().unwrap().values();
        let Some(theirs) = arguments.find_map(|it| expected.get(it.as_str()?)) else { continue };
        let theirs: Vec<_> = theirs.split('\t').collect();
        let mut found = own_frames(event);
        let mark = found.iter().position(|it| it == "?" || it.contains("mark "));
        found.drain(..mark.unwrap_or_else(|| panic!("{what}: {event}")));
        // Java shows nothing of the thread that carries a virtual one.
        if let Some(last) =
            found.iter().position(|it| it.starts_with("java.lang.VirtualThread.run "))
        {
            found.truncate(last + 1);
        }
        assert!(is_true(&found, &theirs), "{what}: {found:#?}\n{theirs:#?}");
        let is_whole = found.len() == theirs.len() && event["stack_end"] == "complete";
        outcome.exact +=
            usize::from(is_whole && found.iter().zip(&theirs).all(|(a, b)| is_same(a, b)));
        let mut frames = event["stack"].as_array().unwrap().iter();
        outcome.with_inlined +=
            usize::from(frames.any(|it| it["inlined"] == true && it["language"].is_string()));
    }
    outcome
}

fn check(options: &str, command: &str, steps: &str) -> Outcome {
    let folder = Folder::new();
    let events = run_steps(&folder, &format!("{JSON} {options}"), command, steps);
    compare(&folder, &events, command)
}

pub fn assert_exact(outcome: &Outcome, least: usize, what: &str) {
    assert!(outcome.marks >= least && outcome.exact == outcome.marks, "{what}: {outcome:?}");
}

#[test]
fn java_has_its_own_frames_cold_hot_deoptimised_and_while_it_collects() {
    needs!("javac");
    for java in javas(&[11, 21, 25]) {
        let outcome = check("", &java, "cold deep hot pause deoptimised pause collecting pause");
        assert_exact(&outcome, 578, &java);
        assert!(outcome.with_inlined > 100, "{java}: {outcome:?}");
    }
}

#[test]
fn a_virtual_thread_has_its_frames() {
    needs!("javac", &format!("{OTHERS}/openjdk-21"));
    for java in javas(&[21, 25]).iter().filter(|it| it.starts_with(OTHERS)) {
        assert_exact(&check("", java, "virtual pause"), 49, java);
    }
}

#[test]
fn a_class_that_has_taken_the_place_of_another_is_not_blamed() {
    needs!("javac");
    for java in javas(&[25]) {
        assert_eq!(check("", &java, "unloading pause").marks, 40);
    }
}

#[test]
fn two_hundred_frames_are_whole_above_the_buffer_of_a_socket() {
    needs!("javac");
    let java = &javas(&[11])[0];
    let events =
        run_steps(&Folder::new(), &format!("{JSON} -e read,recvfrom"), java, "socket pause");
    let mut reads = events.iter().filter(|it| it["ret"] == 20000 && it["stack"].is_array());
    let read = reads.next_back().unwrap();
    let depth = symbols(read).iter().filter(|it| **it == "Marks.descend").count();
    assert_eq!((depth, &read["stack_end"]), (201, &json!("complete")));
}

#[test]
fn node_has_its_own_frames_cold_hot_and_deoptimised() {
    needs!("node");
    for node in nodes(&[20, 22, 24]) {
        assert_exact(&check("", &node, "cold deep pause"), 3, &node);
        // A full collection can come before a frame is read.
        let outcome = check("", &node, "hot pause deoptimised pause");
        assert!(
            outcome.marks == 377 && outcome.exact > 100 && outcome.with_inlined > 100,
            "{node}: {outcome:?}"
        );
    }
}

#[test]
fn a_worker_has_its_own_frames() {
    needs!("node");
    let outcome = check("", &nodes(&[24])[0], "worker");
    assert!(outcome.marks == 199 && outcome.exact > 50, "{outcome:?}");
}

#[test]
fn what_v8_has_moved_is_found_again_or_marked() {
    needs!("node");
    for node in nodes(&[24]) {
        let with = |flags: &str| node.replacen(' ', &format!(" {flags} "), 1);
        let outcome = check("", &with("--max-semi-space-size=1"), "collecting pause");
        assert!(outcome.marks == 200 && outcome.exact > 0, "{node}: {outcome:?}");
        assert_eq!(check("", &with("--stress-compaction"), "cold deep cold pause").marks, 5);
    }
}

#[test]
fn the_last_events_of_a_process_have_their_frames() {
    needs!("javac", "node");
    assert_exact(&check("", &javas(&[])[0], "cold"), 4, "java");
    assert_exact(&check("--engine ptrace", &nodes(&[])[0], "cold awaited"), 3, "node");
}

#[test]
fn the_memory_of_a_process_that_has_ended_is_let_go_while_the_trace_is_stopped() {
    needs!("javac");
    let folder = Folder::new();
    let mut running =
        start(&folder, &format!("{RTRACE} --engine kernel {JSON} {} pause", javas(&[])[0]));
    await_pause(&folder, 1);
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", running.id())).unwrap();
    let is_keeper = |id: &&str| {
        std::fs::read_to_string(format!("/proc/{id}/comm")).unwrap() == "memory-keeper\n"
    };
    let keeper = children.split_whitespace().find(is_keeper).unwrap();
    let threads = || std::fs::read_dir(format!("/proc/{keeper}/task")).unwrap().count();
    eventually("the memory is held", || (threads() == 2).then_some(()));
    running.signal(libc::SIGSTOP);
    running.poke();
    eventually("the memory is let go", || (threads() == 1).then_some(()));
    running.signal(libc::SIGCONT);
    assert!(running.wait().success());
}

#[test]
fn a_process_in_a_container_is_attached_to_and_its_blocked_call_has_its_frames() {
    needs!("javac", "node");
    for command in [&javas(&[25])[0], &nodes(&[22])[0]] {
        let folder = Folder::new();
        let mut target = start(
            &folder,
            &format!("unshare -fpm --kill-child --mount-proc {command} cold pause cold pause"),
        );
        eventually("it pauses", || read(&folder, "marks").contains("/mark/1\t").then_some(()));
        let id =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", target.id())).unwrap();
        let is_reading = || {
            // A thread can end between the listing and the reading.
            let calls = folder.run(&format!("cat /proc/{}/task/*/syscall", id.trim())).stdout;
            calls.lines().any(|call| call.starts_with(&format!("{} 0x0 ", libc::SYS_read)))
        };
        eventually("it reads", || is_reading().then_some(()));
        std::fs::write(folder.path().join("marks"), "").unwrap();
        let script = format!("exec {RTRACE} {JSON} -e read -p {id}");
        let mut tracer =
            Running::start(Command::new("bash").args(["-c", &script]).current_dir(folder.path()));
        eventually("the call is shown", || {
            read(&folder, "trace.json").contains("pause").then_some(())
        });
        target.poke();
        await_pause(&folder, 1);
        tracer.signal(libc::SIGINT);
        tracer.wait();
        let marks = read(&folder, "marks").replace('\0', "");
        std::fs::write(folder.path().join("marks"), marks).unwrap();
        let events = parse_lines(&read(&folder, "trace.json"));
        assert_exact(&compare(&folder, &events, command), 2, command);
        let is_blocked = |it: &&Value| it["args"]["fd"] == 0 && it["duration_ns"].is_null();
        let blocked = select(&events, "syscall", "read").into_iter().find(is_blocked).unwrap();
        assert!(own_frames(blocked).iter().any(|it| it.contains("pause ")), "{blocked}");
    }
}

#[test]
fn a_recording_has_the_frames_and_needs_no_process() {
    needs!("javac", "node");
    for (command, name) in [(&javas(&[])[0], "Marks.inner"), (&nodes(&[])[0], "inner")] {
        let folder = Folder::new();
        folder.output(&format!("$R record -q -N --engine ptrace --call-graph dwarf -e %file {command} cold deep > marks"));
        assert_exact(&compare(&folder, &folder.replay("").events, command), 3, command);
        assert!(!folder.output("$R script --native-only").contains(name));
        for format in [
            "report --format folded --no-native",
            "report --format flamegraph",
            "report --format perfetto",
        ] {
            folder.output(&format!("$R {format} > out && grep -qF {name} out"));
        }
    }
}

#[test]
fn samples_have_the_function_that_burns_the_cpu() {
    kernel_engine_only!();
    needs!("javac", "node");
    for command in javas(&[11, 25]).into_iter().chain(nodes(&[22, 24])) {
        let options =
            "-e %file -e cpu-clock/freq=500,call-graph=dwarf/ --format json -o trace.json";
        let events = run_steps(&Folder::new(), options, &command, "burning pause");
        let names = |it: &Value| {
            own_frames(it)
                .iter()
                .map(|it| it.split(' ').next().unwrap().replace("Marks.", ""))
                .collect::<Vec<_>>()
        };
        let mut stacks: Vec<_> = select(&events, "sample", "").into_iter().map(names).collect();
        stacks.retain(|stack| stack.iter().any(|it| ["inner", "middle", "spin"].contains(&&**it)));
        assert!(stacks.len() > 30, "{command}: {stacks:?}");
        for stack in stacks {
            let path = ["inner", "middle", "spin", "burn"];
            let own: Vec<_> = stack
                .iter()
                .map(String::as_str)
                .skip_while(|it| !path.contains(it))
                .take_while(|it| path.contains(it))
                .collect();
            assert!(path.ends_with(&own) || stack.contains(&"?".into()), "{command}: {stack:?}");
        }
    }
}

#[test]
fn a_deadlock_of_a_monitor_and_a_lock_is_found_and_idle_threads_take_one_line() {
    needs!("javac");
    for java in programs("openjdk", "java", &[11, 21, 25]) {
        let mut target = Running::start(Command::new(&java).args(["-cp", &classes(), "Stuck"]));
        target.await_output("ready");
        let asleep = format!(
            "cat /proc/{}/task/*/stat | grep -cE '\\(pa(yer|yee|tient)\\) S' || true",
            target.id()
        );
        eventually("all three sleep", || (shell_output(&asleep).trim() == "3").then_some(()));
        let waits = trace(&["--waits", "-p", &target.id()]);
        let of = |name: &str| *waits.all("wait", "").iter().find(|it| it["comm"] == name).unwrap();
        let held = |name| {
            [&of(name)["resource"]["kind"], &of(name)["holders"][0]["comm"]]
                .map(|it| it.as_str().unwrap())
        };
        assert_eq!(
            ["payer", "payee", "patient"].map(held),
            [["java-lock", "payee"], ["monitor", "payer"], ["java-lock", "payee"]],
            "{java}"
        );
        assert!(of("payee")["resource"]["name"].as_str().unwrap().starts_with("Stuck$Ledger@0x"));
        assert_eq!(
            waits.one("deadlock", "")["tids"],
            json!([of("payer")["tid"], of("payee")["tid"]])
        );
        let text = rtrace(&["--waits", "-p", &target.id()]).stderr;
        assert!(
            text.contains(" idle threads of the runtime: ") && !text.contains("Finalizer$"),
            "{text}"
        );
        target.finish();
    }
}
