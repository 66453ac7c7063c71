//! Every hit is shown once, however the target spreads out.

use crate::support::*;

fn assert_exact(probe: &str, command: &[&str]) {
    let trace = trace(&[&["-e", probe, "-e", "sched_yield"], command].concat());
    let expected: usize = trace.run.stdout.trim().parse().unwrap();
    assert_eq!((trace.all("probe", "").len(), trace.lost()), (expected, 0), "{command:?}");
    if command[1] != "dlopen" {
        assert_eq!(trace.all("syscall", "sched_yield").len(), expected, "{command:?}");
    }
}

#[test]
fn hits_are_exact_across_threads_fork_vfork_and_exec() {
    needs!();
    for mode in ["threads", "grandchildren", "vfork", "orphan"] {
        assert_exact("probe_family:hit", &[&fixture("family", ""), mode]);
    }
}

#[test]
fn hits_are_exact_in_400_short_children() {
    needs!();
    let family = fixture("family", "");
    for _ in 0..3 {
        assert_exact(&format!("uprobe:{family}:hit"), &[&family, "children", "400"]);
    }
}

#[test]
fn hits_are_exact_in_a_library_that_is_loaded_and_unloaded() {
    needs!();
    let folder = build(
        "cc -O2 -shared -fPIC $F/plugin.c -o libplugin.so; cc -O2 -w $F/family.c -Wl,-rpath,'$ORIGIN' -o family",
    );
    assert_exact("probe_libplugin:plugin_hit", &[&format!("{folder}/family"), "dlopen"]);
}

#[test]
fn a_probe_comes_just_before_the_call_that_its_function_makes() {
    needs!();
    let trace = trace(&["-e", "probe_family:hit,sched_yield", &fixture("family", ""), "threads"]);
    let mut expects_probe = std::collections::HashMap::new();
    for event in
        trace.events.iter().filter(|event| event["type"] == "probe" || event["type"] == "syscall")
    {
        let expected = expects_probe.entry(event["tid"].as_u64()).or_insert(true);
        assert_eq!(event["type"] == "probe", *expected);
        *expected = !*expected;
    }
    assert_eq!(expects_probe.len(), 16);
}

#[test]
fn the_library_is_the_one_that_the_target_loads() {
    needs!("/usr/lib32/libc.so.6");
    for flags in ["", "-m32"] {
        assert_eq!(
            trace(&["-e", "probe_libc:inet_pton", &fixture("storm", flags), "pton", "3"])
                .all("probe", "")
                .len(),
            3
        );
    }
    let folder = build("cp $(cc -print-file-name=libc.so.6) .");
    let path = format!("LD_LIBRARY_PATH={folder}");
    let trace = trace(&[
        "-E",
        &path,
        "-e",
        "probe_libc:inet_pton/max-stack=1/",
        &fixture("storm", ""),
        "pton",
        "1",
    ]);
    assert_eq!(trace.one("probe", "")["stack"][0]["module"], format!("{folder}/libc.so.6"));
}

#[test]
fn no_inherit_leaves_children_and_threads_out() {
    needs!();
    let trace = trace(&[
        "--no-inherit",
        "-e",
        "probe_libc:inet_pton,exit",
        &fixture("storm", ""),
        "pton",
        "5",
        "4",
    ]);
    assert_eq!(
        [trace.all("probe", "").len(), trace.all("syscall", "").len(), trace.all("exit", "").len()],
        [5, 0, 1]
    );
}

fn program(source: &str) -> String {
    build(&format!("cc -O2 -w -pthread -xc - -o prog <<'END'\n{source}\nEND")) + "/prog"
}

#[test]
fn calls_are_exact_in_more_threads_than_have_a_seat() {
    needs!();
    let program = program(
        "#include <pthread.h>
        pthread_barrier_t gate;
        void *work(void *unused) {
            pthread_barrier_wait(&gate);
            for (int n = 0; n < 20; n++) getppid();
            pthread_barrier_wait(&gate);
        }
        int main(void) {
            pthread_t threads[1500];
            pthread_barrier_init(&gate, 0, 1500);
            for (int n = 0; n < 1500; n++) pthread_create(&threads[n], 0, work, 0);
            for (int n = 0; n < 1500; n++) pthread_join(threads[n], 0);
        }",
    );
    let shown = trace(&["-e", "getppid", &program]);
    assert_eq!((shown.all("syscall", "getppid").len(), shown.lost()), (30_000, 0));
    assert_eq!(trace(&["-c", &program]).one("summary", "getppid")["calls"], 30_000);
}

#[test]
fn under_ptrace_busy_threads_starve_no_other() {
    needs!();
    let program = program(
        "#include <pthread.h>
        _Atomic long made;
        void *spin(void *unused) {
            while (made++ < 40000) getppid();
        }
        int main(void) {
            pthread_t thread;
            for (int n = 0; n < 32; n++) pthread_create(&thread, 0, spin, 0);
            for (int n = 0; n < 100; n++) getuid();
            return made >= 40000;
        }",
    );
    assert!(rtrace(&["--engine", "ptrace", "-c", &program]).status.success());
}

#[test]
fn a_summary_of_calls_alone_has_their_errors_and_their_times() {
    needs!();
    let source = "
        #include <stdio.h>
        #include <time.h>
        #include <unistd.h>
        long now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * 1000000000 + t.tv_nsec; }
        int main(void) {
            for (int n = 0; n < 5000; n++) chdir(n % 5 == 0 ? \"/missing\" : n % 5 == 1 ? \"/dev/null\" : \"/\");
            long began = now();
            for (int n = 0; n < 200; n++) usleep(n == 0 ? 400000 : n < 4 ? 20000 : 500);
            printf(\"%ld\", now() - began);
        }";
    let trace = trace(&["-c", "--errno-summary", &program(source)]);
    let (moves, sleeps) = (trace.one("summary", "chdir"), trace.one("summary", "clock_nanosleep"));
    assert_eq!([&moves["calls"], &moves["errors"], &sleeps["calls"]], [5000, 2000, 200]);
    assert_eq!(moves["errnos"], json!({"ENOENT": 1000, "ENOTDIR": 1000}));
    assert_eq!(trace.one("summary", "exit_group")["calls"], 1);
    let [total, least, p99, most] =
        ["total_ns", "min_ns", "p99_ns", "max_ns"].map(|name| sleeps[name].as_u64().unwrap());
    assert!((558_000_000..=trace.run.stdout.parse().unwrap()).contains(&total), "{sleeps}");
    assert!(least >= 500_000 && least <= total / 200, "{sleeps}");
    assert!((20_000_000..=most).contains(&p99) && most >= 400_000_000, "{sleeps}");
}
