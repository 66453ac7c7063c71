//! Python's frames in every kind of event, and what is said of the runtimes that rtrace cannot read.

use std::path::Path;

use crate::python::{OTHERS, SYSTEM};
use crate::support::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/everywhere.py");

/// Each as `FUNCTION:LINE`, if it is not in a library.
fn own_frames(event: &Value) -> Vec<String> {
    let frames = event["stack"].as_array().unwrap().iter();
    let own = frames.filter(|it| {
        it["language"] == "python" && (it["file"] == SCRIPT || it["file"] == "<string>")
    });
    own.map(|it| format!("{}:{}", it["symbol"].as_str().unwrap(), it["line"])).collect()
}

/// The system's, and those of the others that are here.
fn pythons(versions: &[&str]) -> Vec<String> {
    let others = versions.iter().map(|it| format!("{OTHERS}/{it}/bin/python{it}"));
    others.filter(|path| Path::new(path).exists()).chain([SYSTEM.into()]).collect()
}

fn assert_mostly_spinning(trace: &Trace, what: &str) {
    let samples = trace.all("sample", "cpu-clock");
    let in_thread: Vec<_> =
        samples.into_iter().filter(|it| it["pid"] != it["tid"]).map(own_frames).collect();
    let is_right = |frames: &&Vec<String>| matches!(&frames[..], [spin, burn] if burn == "burn:16" && (spin == "spin:11" || spin == "spin:12"));
    let right = in_thread.iter().filter(is_right).count();
    assert!(right >= 20 && right * 10 >= in_thread.len() * 9, "{what}: {in_thread:?}");
}

#[test]
fn samples_have_the_function_that_burns_the_cpu() {
    kernel_engine_only!();
    needs!(SYSTEM);
    for python in pythons(&["3.9", "3.12", "3.14"]) {
        let sampled = "cpu-clock/freq=500,call-graph=dwarf/";
        let trace = trace(&["--no-syscalls", "-e", sampled, &python, "-S", SCRIPT, "spin"]);
        assert_mostly_spinning(&trace, &python);
    }
    for options in ["-g", "--call-graph dwarf", "--call-graph dwarf --raw-stacks"] {
        let folder = Folder::new();
        folder.output(&format!("$R record -q -N -F 500 {options} {SYSTEM} -S {SCRIPT} spin"));
        assert_mostly_spinning(&folder.replay(""), options);
        assert!(folder.output("$R report --format folded --no-native").contains(";burn;spin "));
    }
}

#[test]
fn a_tracepoint_has_them() {
    kernel_engine_only!();
    needs!(SYSTEM);
    if !shell("printf '6.7\\n%s\\n' $(uname -r) | sort -CV").status.success() {
        return skip::skip("Linux 6.7");
    }
    let event = "signal:signal_generate/call-graph=dwarf/";
    let trace = trace(&["--no-syscalls", "-e", event, SYSTEM, "-S", SCRIPT, "signal"]);
    assert_eq!(own_frames(trace.all("tracepoint", "")[0]), ["signalled:21", "<module>:33"]);
}

#[test]
fn a_signal_has_them_and_no_native_leaves_only_them() {
    needs!(SYSTEM);
    let signal = |options: &[&str]| {
        let trace =
            trace(&[options, &["-k", "-e", "none", SYSTEM, "-S", SCRIPT, "signal"]].concat());
        trace.one("signal", "SIGUSR1").clone()
    };
    let [whole, only, first] =
        [&[][..], &["--no-native"], &["--no-native", "--max-stack", "1"]].map(signal);
    assert_eq!(own_frames(&whole), ["signalled:21", "<module>:33"]);
    assert!(symbols(&whole).contains(&"Py_BytesMain"));
    assert_eq!(
        (symbols(&only), &only["stack_end"]),
        (vec!["signalled", "<module>"], &json!("complete"))
    );
    assert_eq!((symbols(&first), &first["stack_end"]), (vec!["signalled"], &json!("max-stack")));
}

#[test]
fn a_second_interpreter_has_its_frames_only_on_the_thread_that_runs_it() {
    needs!(SYSTEM);
    for python in pythons(&["3.9", "3.10"]) {
        let trace = trace(&["-k", "-e", "getppid", &python, "-S", SCRIPT, "guest"]);
        let found: Vec<_> = trace.all("syscall", "getppid").into_iter().map(own_frames).collect();
        let expected = [&["guest:2", "<module>:3", "host:25", "<module>:37"][..], &["<module>:44"]];
        assert_eq!(found, expected, "{python}");
    }
}

#[test]
fn functions_of_one_name_stay_apart_and_a_library_shows_its_package() {
    needs!(SYSTEM);
    let folder = Folder::new();
    folder.output(&format!(
        r"mkdir -p one two site-packages/web
          for file in b one/a two/a site-packages/web/app; do echo 'import os
def run(): os.getppid()' > $file.py; done
          PYTHONPATH=.:site-packages $R record -q -N --call-graph dwarf -e getppid {SYSTEM} -c \
              'import b, one.a, two.a, web.app; [it.run() for it in (b, one.a, two.a, web.app)]'"
    ));
    let folded = folder.output("$R report --format folded --no-native");
    for label in [";run (b.py) 1", "/one/a.py) 1", "/two/a.py) 1", ";run (web/app.py) 1"] {
        assert!(folded.contains(label), "{folded}");
    }
    let text = folder.output("$R script --format text");
    assert!(
        text.contains(" run (python) b.py:2\n") && text.contains(" run (python) web/app.py:2\n"),
        "{text}"
    );
}

#[test]
fn a_runtime_that_cannot_be_read_gets_one_line() {
    needs!("perl");
    let said = trace(&["-k", "-e", "getppid", "perl", "-e", "getppid"]).run.stderr;
    assert_eq!(said.matches("stacks lack the Perl frames of ").count(), 1, "{said}");
}

#[test]
fn a_stack_through_unnamed_java_code_is_never_complete() {
    needs!("java");
    let trace = trace(&["--call-graph", "fp", "-e", "write", "java", "-version"]);
    let is_unnamed = |frame: &Value| frame["symbol"].is_null() && frame["module"].is_null();
    let mut through_java = trace.all("syscall", "write");
    through_java.retain(|call| call["stack"].as_array().unwrap().iter().any(is_unnamed));
    assert!(
        !through_java.is_empty() && through_java.iter().all(|call| call["stack_end"] != "complete")
    );
    assert!(trace.run.stderr.contains("they take call-graph=dwarf"), "{}", trace.run.stderr);
}
