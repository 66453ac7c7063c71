//! Stacks, against gdb's backtrace.

use crate::support::*;

/// Each frame's function and line, as gdb sees them at leaf's first instruction, up to `outermost`.
fn gdb_frames(program: &str, mode: &str, outermost: &str) -> Vec<(String, Option<u64>)> {
    let commands = "-ex 'handle SIGSEGV nostop pass' -ex 'set print frame-arguments none' -ex 'break *leaf' -ex run -ex bt";
    let output = shell_output(&format!("gdb -nx -batch {commands} --args {program} {mode}"));
    let frame = |line: &str| {
        let name = line.split(" (").next().unwrap().split_whitespace().last().unwrap();
        (name.to_owned(), line.rsplit_once(".c:").map(|(_, number)| number.parse().unwrap()))
    };
    let mut frames: Vec<_> = output
        .lines()
        .filter(|line| line.starts_with('#') && !line.contains("<signal handler"))
        .map(frame)
        .collect();
    frames.truncate(frames.iter().position(|(name, _)| name == outermost).unwrap() + 1);
    frames
}

fn hit(program: &str, mode: &str, terms: &str) -> Value {
    trace(&["--no-syscalls", "-e", &format!("uprobe:{program}:leaf/{terms}/"), program, mode])
        .one("probe", "")
        .clone()
}

/// `twin` is the same program with its debug info where gdb finds it.
fn assert_like_gdb(program: &str, twin: &str, mode: &str) {
    let expected = gdb_frames(twin, mode, if mode == "thread" { "thread_main" } else { "main" });
    let call = trace(&["-k", "-e", "getppid", program, mode]).one("syscall", "getppid").clone();
    for event in [hit(program, mode, "call-graph=dwarf"), call] {
        assert_eq!(event["stack_end"], "complete", "{program} {mode}: {event}");
        let frames = event["stack"].as_array().unwrap().iter();
        let own = frames
            .filter(|frame| frame["file"].as_str().is_some_and(|file| file.ends_with("stacks.c")));
        let found: Vec<_> = own
            .map(|frame| (frame["symbol"].as_str().unwrap().to_owned(), frame["line"].as_u64()))
            .collect();
        // The system call is made from a later line of leaf than its first.
        assert_eq!(
            (&found[0].0, &found[1..]),
            (&expected[0].0, &expected[1..]),
            "{program} {mode}"
        );
    }
}

#[test]
fn every_kind_of_frame_unwinds_as_in_gdb() {
    needs!("gdb");
    let program = fixture("stacks", "");
    for mode in ["plain", "big", "untouched", "realigned", "deep", "signal", "thread"] {
        assert_like_gdb(&program, &program, mode);
    }
}

#[test]
fn every_kind_of_program_unwinds_as_in_gdb() {
    needs!("gdb", "ld.lld", "mold", "ld.gold", "/usr/lib32/libc.so.6");
    let builds = [
        "-O0",
        "-no-pie",
        "-static",
        "-static-pie",
        "-fuse-ld=lld",
        "-fuse-ld=lld -no-pie",
        "-fuse-ld=mold",
        "-fuse-ld=gold",
        "-fno-asynchronous-unwind-tables",
        "-Wl,--build-id=none",
        "-gdwarf-4 -gz",
        "-m32",
    ];
    for flags in builds {
        let program = fixture("stacks", flags);
        assert_like_gdb(&program, &program, "signal");
    }
}

#[test]
fn separate_debug_files_give_the_same_names() {
    needs!("gdb", "dwz");
    let split = "objcopy --only-keep-debug --compress-debug-sections=zlib whole s.debug; objcopy -g --add-gnu-debuglink=s.debug whole stacks";
    let shrunk = |option| {
        format!(
            "cp whole a; cp whole b; dwz {option} -m common -r a b; objcopy --only-keep-debug a s.debug; objcopy -g --add-gnu-debuglink=s.debug whole stacks"
        )
    };
    for (flags, steps) in [
        ("", split.to_owned()),
        ("-Wl,--build-id=none", split.to_owned()),
        ("", shrunk("")),
        ("", shrunk("-5")),
    ] {
        let folder = build(&format!("cc -O2 -g -pthread {flags} $F/stacks.c -o whole; {steps}"));
        assert_like_gdb(&format!("{folder}/stacks"), &format!("{folder}/whole"), "plain");
    }
}

#[test]
fn a_debug_file_is_found_by_build_id() {
    needs!("/usr/lib/debug/.build-id");
    let trace =
        trace(&["-e", "probe_libc:inet_pton/max-stack=1/", &fixture("storm", ""), "pton", "1"]);
    assert!(trace.one("probe", "")["stack"][0]["file"].as_str().unwrap().ends_with("inet_pton.c"));
}

#[test]
fn a_debug_file_of_another_build_is_not_used() {
    needs!();
    let folder = build(
        "cc -O2 -g $F/stacks.c -o stacks; objcopy --only-keep-debug stacks s.debug; objcopy -g --add-gnu-debuglink=s.debug stacks; cc -O0 -g $F/stacks.c -o s.debug",
    );
    let event = hit(&format!("{folder}/stacks"), "plain", "max-stack=2");
    assert_eq!(
        (symbols(&event), &event["stack"][0]["line"]),
        (vec!["leaf", "middle"], &Value::Null)
    );
}

#[test]
fn mini_debug_info_names_a_stripped_programs_frames() {
    needs!("xz");
    let folder = build(
        "cc -O2 $F/stacks.c -o stacks; objcopy --only-keep-debug stacks mini; xz mini; strip stacks; objcopy --add-section .gnu_debugdata=mini.xz stacks",
    );
    assert_eq!(
        symbols(&hit(&format!("{folder}/stacks"), "plain", "max-stack=3")),
        ["leaf", "middle", "main"]
    );
}

#[test]
fn frame_pointers_give_the_direct_caller_once_and_stop_where_they_end() {
    needs!("gdb");
    for flags in ["-O0", "-fno-omit-frame-pointer", "-O0 -fcf-protection"] {
        let program = fixture("stacks", flags);
        let expected: Vec<_> =
            gdb_frames(&program, "deep", "main").into_iter().map(|(name, _)| name).collect();
        let event = hit(&program, "deep", "call-graph=fp");
        assert_eq!(symbols(&event)[..expected.len()], expected, "{flags}");
        let call = trace(&["--call-graph", "fp", "-e", "getppid", &program, "deep"]);
        assert_eq!(symbols(call.one("syscall", ""))[1..=expected.len()], expected, "{flags}");
    }
    // Without frame pointers, unwind data leads only as far as the top of the stack was copied.
    let program = fixture("stacks", "");
    let event = hit(&program, "deep", "call-graph=fp");
    let whole: Vec<_> =
        gdb_frames(&program, "deep", "main").into_iter().map(|(name, _)| name).collect();
    let found = symbols(&event);
    assert!((4..=whole.len()).contains(&found.len()) && found == whole[..found.len()], "{event}");
    assert_eq!(event["stack_end"], "no-unwind-info");
}

#[test]
fn code_without_unwind_data_is_crossed_by_its_frame_pointer_or_its_instructions() {
    needs!();
    for flags in ["-fno-omit-frame-pointer", "-fomit-frame-pointer"] {
        let program = fixture("stacks", &format!("-g0 -fno-asynchronous-unwind-tables {flags}"));
        let event = hit(&program, "plain", "call-graph=dwarf");
        assert_eq!(
            (&symbols(&event)[..3], &event["stack_end"]),
            (&["leaf", "middle", "main"][..], &json!("complete"))
        );
    }
}

#[test]
fn a_stack_passes_through_the_vdso_and_reaches_the_loaders_entry() {
    needs!();
    let trace = trace(&["-k", &fixture("stacks", ""), "vdso"]);
    let call = trace.one("syscall", "clock_gettime");
    assert_eq!(call["stack"][0]["module"], "[vdso]");
    assert!(symbols(call).contains(&"main"), "{call}");
    for call in &trace.all("syscall", "")[1..] {
        assert_eq!(call["stack_end"], "complete", "{call}");
    }
}

#[test]
fn a_copy_that_is_too_short_says_so() {
    needs!();
    let program = fixture("stacks", "");
    let event = hit(&program, "big", "stack-size=8192");
    assert_eq!(
        (symbols(&event).last(), &event["stack_end"]),
        (Some(&"big_frame"), &json!("truncated"))
    );
    assert!(
        rtrace(&["-e", "getppid/stack-size=8K/", &program, "big"])
            .stderr
            .contains("[stack truncated")
    );
}

#[test]
fn max_stack_is_exact_and_the_term_wins() {
    needs!();
    let program = fixture("stacks", "");
    for (event, frames) in [
        ("probe_stacks:leaf", 4),
        ("probe_stacks:leaf/max-stack=3/", 3),
        ("probe_stacks:leaf/max-stack=9/", 9),
        ("probe_stacks:leaf/call-graph=no/", 0),
    ] {
        let text = rtrace(&[
            "--no-syscalls",
            "--max-stack",
            "4",
            "--call-graph",
            "dwarf",
            "-e",
            event,
            &program,
            "deep",
        ])
        .stderr;
        assert_eq!(text.lines().count(), 1 + frames, "{text}");
    }
    let trace = trace(&["-e", "getppid/max-stack=2/,exit_group", &program]);
    assert_eq!(
        (symbols(trace.one("syscall", "getppid")), &trace.one("syscall", "getppid")["stack_end"]),
        (vec!["syscall", "leaf"], &json!("max-stack"))
    );
    assert!(trace.one("syscall", "exit_group").get("stack").is_none());
}

#[test]
fn the_attributes_shown_are_those_asked_for() {
    kernel_engine_only!();
    needs!();
    let text = rtrace(&[
        "-vv",
        "--call-graph",
        "dwarf,4096",
        "-e",
        "probe_libc:inet_pton/max-stack=3/,probe_libc:getenv/call-graph=fp/,read/call-graph=no/",
        "-e",
        "sched:sched_process_exec/max-stack=5,stack-size=2048/",
        "true",
    ])
    .stderr;
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "probe_libc:inet_pton: call-graph=dwarf, stack-size=4096, max-stack=3",
        "probe_libc:getenv: call-graph=fp, max-stack=8192",
        "read: call-graph=no",
        "sched:sched_process_exec: call-graph=dwarf, stack-size=2048, max-stack=5",
        "sample_stack_user 2048",
        "sample_max_stack 5",
        "inherit 1 enable_on_exec 1",
        "REGS_USER|STACK_USER",
        "perf_event_open(pid",
        "perf rings of",
    ] {
        assert!(words.contains(expected), "{expected}: {text}");
    }
}

#[test]
fn names_are_demangled() {
    needs!("c++");
    let program = format!("{}/mangled", build("c++ -O2 -g $F/mangled.cc -o mangled"));
    assert_eq!(
        symbols(trace(&["-k", "-e", "getppid", &program]).one("syscall", ""))[1],
        "shop::Cart<long>::total"
    );
    let rust = trace(&["-k", "-e", "write", RTRACE, "--version"]);
    assert!(symbols(rust.all("syscall", "")[0]).contains(&"rtrace::main"));
}

#[test]
fn names_outlive_a_program_that_deletes_itself() {
    needs!();
    let output = shell_output(&format!(
        "cp {} gone; $R --format json -o - -k -e getppid ./gone vanish; test ! -e gone",
        fixture("stacks", "-DGONE")
    ));
    assert!(symbols(&parse_lines(&output)[0]).contains(&"middle"));
}

#[test]
fn a_damaged_library_costs_only_its_own_names() {
    needs!();
    let folder = build(
        "cc -O2 -g -shared -fPIC $F/plugin.c -o libplugin.so; cc -O2 -g $F/stacks.c -L. -Wl,--no-as-needed -lplugin -o stacks",
    );
    let whole = std::fs::read(format!("{folder}/libplugin.so")).unwrap();
    // All that follows the loaded part: symbols, DWARF and the section headers.
    let unloaded = whole.windows(4).position(|bytes| bytes == b"GCC:").unwrap();
    let mut seed = 1_u64;
    for round in 0..24 {
        let mut damaged = whole.clone();
        for _ in 0..4 << (round % 8) {
            seed = seed
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            damaged[unloaded + (seed >> 33) as usize % (whole.len() - unloaded)] =
                (seed >> 20) as u8;
        }
        damaged.truncate(if round == 0 { unloaded } else { whole.len() });
        let place = tempfile::tempdir().unwrap();
        std::fs::write(place.path().join("libplugin.so"), damaged).unwrap();
        let path = format!("LD_LIBRARY_PATH={}", place.path().display());
        let trace =
            trace(&["-E", &path, "-k", "-e", "getppid", &format!("{folder}/stacks"), "library"]);
        let call = trace.one("syscall", "");
        assert!(
            symbols(call).contains(&"middle") && symbols(call).contains(&"main"),
            "round {round}: {call}"
        );
    }
}

#[test]
fn hundreds_of_programs_keep_their_own_names_and_do_not_stay_open() {
    needs!();
    const PROGRAMS: usize = 400;
    // The last 64 threads to end are remembered, and so are the last 64 files to be mapped.
    const MOST_OPEN: usize = 128;
    let folder = Folder::new();
    let script = format!(
        "held() {{ until [ $(grep -c getppid trace) -gt $1 ]; do sleep 0.02; done
                   echo $(grep -c copy- /proc/$PPID/maps) $(wc -l < /proc/$PPID/maps) $(ls /proc/$PPID/fd | wc -l); }}
         for n in $(seq {PROGRAMS}); do ./copy-$n; [ $((n % 200)) = 0 ] && held $n; done; ./copy-1"
    );
    std::fs::write(folder.path().join("script"), script).unwrap();
    let output = folder.output(&format!(
        "for n in $(seq {PROGRAMS}); do objcopy --redefine-sym leaf=leaf_$n {} copy-$n; done
         $R --format json -o trace -k -e getppid sh script",
        fixture("stacks", "")
    ));
    let held: Vec<usize> = output.split_whitespace().map(|word| word.parse().unwrap()).collect();
    let [_, mappings_halfway, descriptors_halfway, copies, mappings, descriptors] = held[..] else {
        panic!("{output}")
    };
    assert!(
        (1..=MOST_OPEN).contains(&copies) && descriptors <= descriptors_halfway + 8,
        "{output}"
    );
    assert!(mappings < mappings_halfway + 100, "{output}");

    let events = parse_lines(&folder.output("cat trace"));
    // The first call is the shell's own, and the last is from a file that had been dropped.
    let calls = &select(&events, "syscall", "getppid")[1..];
    assert_eq!(calls.len(), PROGRAMS + 1);
    for (call, number) in calls.iter().zip((1..=PROGRAMS).chain([1])) {
        let leaf = format!("leaf_{number}");
        let expected = ["syscall", &leaf, "inner_inline", "outer_inline", "middle", "main"];
        assert!(symbols(call).starts_with(&expected) && call["stack_end"] == "complete", "{call}");
    }
}

#[test]
fn mappings_whose_records_were_lost_are_read_again() {
    kernel_engine_only!();
    needs!();
    let (program, library) = (fixture("overflow", ""), fixture("plugin", "-shared -fPIC"));
    let trace =
        trace(&["-e", "getuid,getgid,getsid/call-graph=dwarf/", &program, &library, "trace.json"]);
    assert!(trace.run.stderr.contains("records of mappings"), "{}", trace.run.stderr);
    let call = trace.one("syscall", "getsid");
    assert!(symbols(call).starts_with(&["syscall", "leaf", "plugin_call", "main"]), "{call}");
    assert_eq!(call["stack_end"], "complete");
}
