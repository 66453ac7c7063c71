//! Python's frames, against the interpreter's own `traceback.extract_stack()`.

use std::process::Command;

use crate::support::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/frames.py");
/// Stripped and static, and not position-independent.
pub const SYSTEM: &str = "/usr/bin/python3";
/// Where scripts/prepare-tests puts the other versions, if it can.
pub const OTHERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/pythons");

fn interpreted(event: &Value) -> Value {
    let frames = event["stack"].as_array().unwrap().iter();
    let own = frames.filter(|frame| frame["language"] == "python");
    own.inspect(|frame| assert!(frame["address"].is_null(), "{frame}"))
        .map(|frame| json!([frame["symbol"], frame["file"], frame["line"]]))
        .collect()
}

fn assert_like_the_interpreter(events: &[&Value], printed: &str, python: &str) {
    let expected = parse_lines(printed);
    assert_eq!((events.len(), expected.len()), (17, 17), "{python}");
    for (event, expected) in events.iter().zip(expected) {
        assert_eq!(interpreted(event), expected, "{python}");
    }
    // The last is a callback from qsort, which Python code has called.
    let names = symbols(events[16]);
    let order = ["mark", "compare", "qsort_r", "ffi_call", "sort_in_c", "<module>", "Py_BytesMain"];
    let known: Vec<_> = names.iter().copied().filter(|name| order.contains(name)).collect();
    assert_eq!(known, order, "{python}: {names:?}");
    assert!(!names.contains(&"_PyEval_EvalFrameDefault"), "{python}: {names:?}");
}

fn assert_traced_right(python: &str) {
    let trace = trace(&["-k", "-e", "getppid", python, "-S", SCRIPT, "all"]);
    assert_eq!(trace.run.stderr, "");
    assert_like_the_interpreter(&trace.all("syscall", "getppid"), &trace.run.stdout, python);
}

#[test]
fn calls_and_probes_have_the_interpreters_own_frames() {
    needs!(SYSTEM);
    assert_traced_right(SYSTEM);
    let probe = "probe_libc:getppid/call-graph=dwarf/";
    let trace = trace(&["--no-syscalls", "-e", probe, SYSTEM, SCRIPT, "all"]);
    assert_like_the_interpreter(&trace.all("probe", ""), &trace.run.stdout, SYSTEM);
}

#[test]
fn a_shared_library_has_them_too() {
    needs!("/usr/bin/python3-config");
    let main =
        "int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }";
    let flags = "$(/usr/bin/python3-config --embed --ldflags | sed 's/-L[^ ]*//g')";
    let folder = build(&format!("cc -x c - -o embedded {flags} <<<'{main}'"));
    assert_traced_right(&format!("{folder}/embedded"));
}

#[test]
fn every_version_has_them() {
    needs!("micromamba");
    for version in ["3.9", "3.10", "3.12", "3.13", "3.14", "3.15", "3.13t", "3.14t"] {
        assert_traced_right(&format!("{OTHERS}/{version}/bin/python{version}"));
    }
}

#[test]
fn they_are_found_under_a_late_key_and_in_a_threads_own_copy_of_the_bytecode() {
    needs!("micromamba", SYSTEM);
    let keys = "#include <pthread.h>
        __attribute__((constructor)) void take(void) {
            for (pthread_key_t key, n = 0; n < 300; n++) pthread_key_create(&key, 0), pthread_setspecific(key, &take);
        }";
    let folder = build(&format!("cc -shared -fPIC -x c - -o keys.so <<<'{keys}'"));
    let script = "import os, threading\ndef run():\n  pass\n  os.getppid()\nthreading.Thread(target=run).start(); run()";
    for python in [
        SYSTEM.into(),
        format!("{OTHERS}/3.14t/bin/python3.14t"),
        format!("{OTHERS}/3.15/bin/python3.15"),
    ] {
        let preload = format!("LD_PRELOAD={folder}/keys.so");
        let trace = trace(&["-k", "-e", "getppid", "-E", &preload, &python, "-S", "-c", script]);
        let innermost: Vec<_> = trace
            .all("syscall", "getppid")
            .into_iter()
            .map(|it| interpreted(it)[0].clone())
            .collect();
        assert_eq!(innermost, [(); 2].map(|()| json!(["run", "<string>", 4])), "{python}");
    }
}

#[test]
fn a_thread_that_is_already_blocked_has_them() {
    needs!(SYSTEM);
    let mut target = Running::start(Command::new(SYSTEM).args([SCRIPT, "block"]));
    let expected: Value = serde_json::from_str(&target.await_output("[[")).unwrap();
    let asleep = || std::fs::read_to_string(format!("/proc/{}/syscall", target.id())).unwrap();
    eventually("it reads", || asleep().starts_with("0 0x0 ").then_some(()));
    let options = ["-k", "-e", "read", "--format", "json", "-o", "-", "-p", &target.id()];
    let mut tracer = Running::start(Command::new(RTRACE).args(options));
    let event = serde_json::from_str(&tracer.await_output("unfinished")).unwrap();
    assert_eq!(interpreted(&event), expected);
}

#[test]
fn they_count_towards_the_limit_and_can_be_left_out() {
    needs!(SYSTEM);
    let stack = |options: &[&str]| {
        let command = [SYSTEM, "-S", "-c", "import os; (lambda: os.getppid())()"];
        trace(&[&["-k", "-e", "getppid"], options, &command].concat()).one("syscall", "").clone()
    };
    let whole = stack(&[]);
    let count = symbols(&whole).iter().position(|name| *name == "<lambda>").unwrap() + 1;
    let short = stack(&["--max-stack", &count.to_string()]);
    assert_eq!(
        (symbols(&short), &short["stack_end"]),
        (symbols(&whole)[..count].into(), &json!("max-stack"))
    );
    let native = stack(&["--native-only"]);
    assert_eq!(
        (interpreted(&native), symbols(&native)[count - 1]),
        (json!([]), "_PyEval_EvalFrameDefault")
    );
}

#[test]
fn what_finds_no_room_is_marked() {
    needs!(SYSTEM);
    let trace = trace(&["-k", "-e", "getppid", SYSTEM, SCRIPT, "distinct"]);
    let (found, expected) = (interpreted(trace.one("syscall", "")), parse_lines(&trace.run.stdout));
    let found = found.as_array().unwrap();
    let whole =
        found.iter().zip(expected[0].as_array().unwrap()).take_while(|(a, b)| a == b).count();
    assert!(whole > 200 && found.len() - whole <= 2, "{whole} of {}", found.len());
    assert_eq!(found.last().unwrap(), &json!([null, null, null]));
    assert!(trace.run.stderr.contains("more Python frames than a record has room for"));
}

#[test]
fn recordings_keep_them_for_every_format() {
    needs!(SYSTEM);
    for (options, kind) in [
        ("--call-graph dwarf -e getppid", "syscall"),
        ("--call-graph dwarf -e probe_libc:getppid", "probe"),
        ("-g -e getppid", "syscall"),
    ] {
        let folder = Folder::new();
        let printed = folder.output(&format!("$R record {options} {SYSTEM} {SCRIPT} all"));
        let replay = folder.replay("");
        let found: Vec<_> = replay.all(kind, "").into_iter().map(interpreted).collect();
        assert_eq!(found, parse_lines(&printed), "{options}");
        let text = folder.output("$R script --format text");
        assert!(text.contains(" Handler.do_GET (python) frames.py:37\n"), "{text}");
        let folded = folder.output("$R report --format folded");
        assert!(
            folded.contains(";everything;Handler.do_GET;Handler.do_GET.<locals>.nested;"),
            "{folded}"
        );
        folder
            .run("$R report --format perfetto -o out; grep -qF 'do_GET (python) frames.py:37' out");
        assert!(!folder.output("$R script --format text --native-only").contains("(python)"));
    }
}
