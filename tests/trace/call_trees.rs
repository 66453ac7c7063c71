//! Nested calls: the tree, what `--duration` and `--max-depth` leave of it, self time, spans, and
//! programs with very many functions.

use std::process::Command;

use crate::library_calls::names;
use crate::support::*;

const OWN: &str =
    "probe_phases:handle/return/,probe_phases:quick/return/,probe_phases:rest/return/";

/// What follows the bar in each line, with the arguments of system calls cut off.
fn outline(text: &str) -> String {
    let line =
        |line: &str| Some(line.split_once(" | ")?.1.split("(CLOCK").next()?.to_owned() + "\n");
    text.lines().filter_map(line).collect()
}

#[test]
fn a_tree_is_the_same_live_and_from_a_recording() {
    needs!();
    let (folder, program) = (Folder::new(), fixture("phases", ""));
    let whole = "quick(n: 0) = 1\nhandle(id: 7) {\n  quick(n: 7) = 8\n  rest(milliseconds: 400) {
    clock_nanosleep\n  } = 400 /* rest */\n  quick(n: 8) = 9\n} = 417 /* handle */\n";
    let without = |part: &[&str]| -> String {
        whole
            .split_inclusive('\n')
            .filter(|line| !part.iter().any(|part| line.contains(part)))
            .collect()
    };
    folder.output(&format!("$R record -q -e {OWN},clock_nanosleep {program}"));
    for (options, expected) in [
        ("", whole.into()),
        ("--duration 300", without(&["quick"])),
        ("--max-depth 1", "quick(n: 0) = 1\nhandle(id: 7) {\n} = 417 /* handle */\n".to_owned()),
    ] {
        let shown = outline(&folder.output(&format!("$R script --format tree {options}")));
        // A call that is blocked has a line as it waits, and another at its end.
        let settled =
            shown.replace("    clock_nanosleep\n    clock_nanosleep", "    clock_nanosleep");
        assert_eq!(settled.replace("+++ exited with 0 +++\n", ""), expected, "{options}");
    }
    let live = folder.output(&format!(
        "$R -qq --format tree --duration 300 -o /dev/stdout -e {OWN},clock_nanosleep {program}"
    ));
    assert_eq!(outline(&live), without(&["quick"]));
}

#[test]
fn a_fast_call_is_left_out_with_its_entry() {
    needs!();
    let events = format!("{OWN},probe_phases:begin");
    let trace =
        trace(&["--no-syscalls", "--duration", "300", "-e", &events, &fixture("phases", "")]);
    let found = |kind| names(&trace.events, kind).replace("probe_phases:", "");
    assert_eq!([found("probe"), found("return")], ["begin handle rest", "rest handle"]);
}

#[test]
fn self_time_is_the_total_less_the_calls_within() {
    needs!();
    let trace = trace(&["--no-syscalls", "-C", "-e", OWN, &fixture("phases", "")]);
    let nanos = |event: &Value, key: &str| event[key].as_u64().unwrap();
    let inner = trace.all("return", "").into_iter().filter(|event| event["depth"] == 1);
    let within: u64 = inner.map(|event| nanos(event, "duration_ns")).sum();
    let [handle, rest] =
        ["handle", "rest"].map(|name| trace.one("summary", &format!("probe_phases:{name}")));
    assert!(within >= 400_000_000);
    assert_eq!(nanos(handle, "self_ns"), nanos(handle, "total_ns") - within);
    assert_eq!(rest["self_ns"], rest["total_ns"]);
}

#[test]
fn until_makes_one_span_of_two_events() {
    needs!();
    let program = fixture("phases", "");
    let events =
        format!("probe_phases:begin/until=uprobe:{program}:finish/,probe_phases:quick/nr=1/");
    let trace = trace(&["--no-syscalls", "-e", &events, &program]);
    let [entry, within, end] = &trace.events[..3] else { unreachable!() };
    assert_eq!((&within["name"], &within["depth"]), (&json!("probe_phases:quick"), &json!(1)));
    assert_eq!((trace.one("return", ""), &end["args"]), (end, &json!({"round": 1})));
    let time = |event: &Value| event["time_ns"].as_u64().unwrap();
    assert_eq!(end["duration_ns"], time(end) - time(entry));
    let refused = rtrace(&["-e", "probe_phases:begin/until=read/", &program]).stderr;
    assert!(refused.contains("must be a marker or a function"), "{refused}");
}

/// So many functions that only return, one that no probe can go on, and a `main` that forks.
fn crowded(count: usize) -> String {
    let main = r#"#include <stdio.h>
        #include <sys/wait.h>
        #include <unistd.h>
        void f1(void), f2(void), f3(void), f4(void);
        int main(int count, char **arguments) {
            if (count > 1) return f4(), puts("ready"), fflush(stdout), getchar(), *(unsigned char *)f4 != 0x90;
            f1();
            if (!fork()) f2(), _exit(0);
            wait(0);
            if (!vfork()) execl("/bin/sh", "sh", "-c", "$0 again </dev/null; true", arguments[0], NULL);
            wait(0), f3();
        }"#;
    let function = r"f&: nop; ret; .globl f&; .type f&, @function; .size f&, 2";
    build(&format!(
        "seq {count} | sed 's/.*/{function}/' > many.s
         echo 'fault: ud2; .type fault, @function; .size fault, 2' >> many.s
         cc -O2 -Wl,-z,noexecstack many.s -x c - -o crowded <<'END'\n{main}\nEND"
    )) + "/crowded"
}

#[test]
fn thousands_of_functions_are_probed_in_every_child() {
    needs!();
    let trace = trace(&[
        "--no-syscalls",
        "-e",
        "probe_crowded:f*/return/,probe_crowded:!fr*",
        &crowded(5000),
    ]);
    assert_eq!(
        names(&trace.events, "return").replace("probe_crowded:", ""),
        "f1 f2 f4 f3",
        "{}",
        trace.run.stderr
    );
    assert_eq!(
        trace.run.stderr,
        "rtrace: leaving out 1 function that cannot be probed safely (fault)\n"
    );
}

#[test]
fn a_process_that_is_not_traced_gets_none_of_many_probes() {
    needs!();
    let program = crowded(5000);
    let mut tracer = Running::start(Command::new(RTRACE).args([
        "-e",
        "probe_crowded:f*/return/",
        &program,
        "wait",
    ]));
    tracer.await_output("ready");
    let mut bystander = Running::start(Command::new(&program).arg("wait"));
    bystander.await_output("ready");
    // It fails if it finds a breakpoint in its own code.
    bystander.finish();
    tracer.await_message("probe_crowded:f4()");
}

#[test]
fn too_many_places_are_refused() {
    needs!();
    let run = rtrace(&["-e", "probe_crowded:f*", &crowded(100_001)]);
    assert!(
        run.status.code() == Some(1) && run.stderr.contains("the limit is 100000"),
        "{}",
        run.stderr
    );
}

/// It has 5000 functions. Given a count, it waits for input and then forks so many children at once.
/// Without one, its first thread ends, and another waits. Each of them calls `f1`.
fn forking_crowd() -> String {
    let main = r#"#include <pthread.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        void f1(void);
        static void *late(void *first) { pthread_join((pthread_t)first, 0), puts("ready"), fflush(stdout), getchar(), f1(); }
        int main(int count, char **arguments) {
            pthread_t thread;
            if (count == 1) pthread_create(&thread, 0, late, (void *)pthread_self()), pthread_exit(0);
            puts("ready"), fflush(stdout), getchar();
            for (int n = atoi(arguments[1]); n > 0; n--) if (!fork()) f1(), _exit(0);
            while (wait(0) > 0) {}
            puts("done");
        }"#;
    build(&format!(
        "seq 5000 | sed 's/.*/f&: nop; ret; .globl f&; .type f&, @function; .size f&, 2/' > many.s
         cc -O2 -w -pthread -Wl,-z,noexecstack many.s -x c - -o crowd <<'END'\n{main}\nEND"
    )) + "/crowd"
}

#[test]
fn children_that_start_together_have_all_of_many_probes_even_while_rtrace_is_stopped() {
    needs!();
    let folder = Folder::new();
    let options = ["-o", "trace", "--no-syscalls", "-e", "probe_crowd:f*", &forking_crowd(), "12"];
    let mut tracer = Running::start(Command::new(RTRACE).args(options).current_dir(folder.path()));
    tracer.await_output("ready");
    tracer.signal(libc::SIGSTOP);
    drop(tracer.0.stdin.take());
    tracer.await_output("done");
    tracer.signal(libc::SIGCONT);
    assert!(tracer.wait().success());
    assert_eq!(folder.output("grep -c ':f1(' trace"), "12\n");
}

#[test]
fn many_probes_fire_in_a_process_whose_first_thread_has_ended() {
    needs!();
    let mut target = Running::start(&mut Command::new(forking_crowd()));
    target.await_output("ready");
    let options = ["--no-syscalls", "-e", "probe_crowd:f*", "-p", &target.id()];
    let mut tracer = Running::start(Command::new(RTRACE).args(options));
    tracer.await_message("attached");
    target.finish();
    tracer.await_message(":f1(");
}
