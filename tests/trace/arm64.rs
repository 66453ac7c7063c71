//! rtrace for arm64, in a guest. scripts/test-arm64 builds it and runs these.
//!
//! The oracles are strace in the guest, and the same fixtures traced on this machine, which the
//! other tests compare with gdb.

use std::collections::HashMap;
use std::sync::OnceLock;

use crate::decoding::lines_of;
use crate::known_values::{Language, assert_known, generate};
use crate::support::*;
use crate::values::{assert_small_results, built, call};

const ENGINES: [&str; 2] = ["kernel", "ptrace"];
/// Without pointer authentication, with it, and unoptimised.
const BUILDS: [(&str, &str); 3] =
    [("plain", "-O2"), ("signed", "-O2 -mbranch-protection=standard"), ("unoptimised", "-O0")];

/// Each a fixture, its argument, and the options to trace it with.
const RUNS: [(&str, &str, &str); 12] = [
    ("odd_stacks", "alternate", "-k -e getppid"),
    ("stacks", "plain", "-k -e probe_stacks:leaf,getppid"),
    ("stacks", "signal", "-k -e probe_stacks:leaf,getppid"),
    ("stacks", "thread", "-k -e probe_stacks:leaf,getppid"),
    ("stacks", "deep", "-k -e probe_stacks:leaf,getppid"),
    ("stacks", "untouched", "-k -e probe_stacks:leaf,getppid"),
    ("stacks", "realigned", "-k -e probe_stacks:leaf,getppid"),
    ("stacks", "deep", "--call-graph fp -e probe_stacks:leaf,getppid"),
    ("functions", "all", "--no-syscalls -e probe_functions:typed"),
    ("functions", "all", "-e probe_functions:factorial/return/,getppid"),
    (
        "functions",
        "all",
        "--no-syscalls -e probe_functions:tail/return/,probe_functions:maybe_jump/return/,probe_functions:greeting%return",
    ),
    ("throws", "all", "--no-syscalls -e probe_throws:shop::guarded/return/"),
];

const SCRIPTS: &[(&str, &str)] = &[
    ("machine", "uname -m; grep -c paca /proc/cpuinfo"),
    ("patching", "patching"),
    ("unit", "unit-tests -q --skip the_compiled_program --skip the_c_header"),
    ("ping", "for engine in kernel ptrace; do
                  rtrace --engine $engine --format json -o trace -e socket,probe_libc:inet_pton/call-graph=dwarf,max-stack=3/ -- /bin/iputils-ping -6 -c 1 ::1 > /dev/null; cat trace
              done"),
    ("strace", "rtrace -y --format strace -o ours -- strace -y -f -o theirs zoo > /dev/null 2>&1; cat theirs; echo ===; cat ours"),
    ("engines", "rtrace --format strace -o outer rtrace --engine ptrace --format strace -o inner zoo > /dev/null 2>&1; cat inner; echo ===; cat outer"),
    ("markers", "for engine in kernel ptrace; do rtrace --engine $engine --format json --no-syscalls -e sdt_demo:forms,sdt_demo:guarded markers; done"),
    ("stepping", "for engine in kernel ptrace; do for program in stepping-plain stepping-signed; do
                      rtrace --engine $engine -c --format csv --no-syscalls -e 'probe_stepping:*_first/return/' $program threads; echo status $?
                  done; done"),
    ("masks", "masks; rtrace --engine ptrace -o trace -e probe_masks:probed masks; grep -c probed trace"),
    ("ignorer", "rtrace --engine ptrace --seccomp-bpf -o trace -e probe_ignorer:probed,getppid ignorer; grep -c probed trace"),
    ("attach", "sleep 100 & sleep 1; for engine in kernel ptrace; do rtrace --engine $engine -q --format json -p $! true; done; kill $!"),
    ("patient", "patient 30 > said & until [ -s said ]; do sleep 1; done; rtrace --engine ptrace -q -o trace -p $!; tail -n 1 said; grep -c -m 1 recvmmsg trace"),
    ("record", "HOME=/tmp rtrace record -q --call-graph dwarf -e probe_stacks:leaf stacks-signed signal; HOME=/tmp rtrace script --format json"),
    ("kprobe", "rtrace --format json -k --no-syscalls -e 'kprobe:do_sys_openat2/return,args=path=$arg2:string/' storm open 1"),
    ("python", "printf 'import os\\ndef call():\\n    os.getppid()\\nsorted([1], key=lambda _: call())' > calls.py
                for engine in kernel ptrace; do rtrace --engine $engine -k --format json -o - -e getppid /usr/bin/python3.11 -S calls.py; done"),
    ("imports", "for engine in kernel ptrace; do for program in imports imports-direct; do
                     rtrace --engine $engine -q --format json -o trace --no-syscalls -e 'libcall:*' $program > /dev/null; cat trace
                 done; done"),
    ("bare", "rtrace -k --format json -e getppid stacks-bare deep"),
    ("ring", "rtrace --io-uring --format json -o trace ring"),
    ("ring-trace", "cat trace"),
    ("seccomp", "su guest -c 'rtrace -q --seccomp-bpf --format json -e getppid,probe_libc:strlen/nr=1/ storm getppid 3'"),
];

pub fn compile(compiler: &str, fixture: &str, flags: &str, name: &str) -> String {
    let (compiler, sources) = match fixture {
        "throws" => (compiler.replace("gcc", "g++"), "$F/throws.cc".into()),
        "functions" => (compiler.into(), "$F/functions.c $F/twin.c -fno-builtin".into()),
        "storm" => (compiler.into(), "$F/../../benches/storm.c".into()),
        _ => (compiler.into(), format!("$F/{fixture}.c")),
    };
    // Only sys/sdt.h is wanted from this machine's own headers.
    format!(
        "{}/{name}",
        build(&format!(
            "CPATH= {compiler} -g -w -pthread {flags} -idirafter $CPATH {sources} -o {name}"
        ))
    )
}

/// Each compiler, and what the names of its functions start with.
const GENERATED: [(&str, Language, &str); 6] = [
    ("CPATH= aarch64-linux-gnu-gcc -g -O0", Language::C, ""),
    ("CPATH= aarch64-linux-gnu-g++ -g -O2", Language::Cpp, ""),
    ("CPATH= clang -g -O2 --target=aarch64-linux-gnu", Language::C, ""),
    ("GOARCH=arm64 go build", Language::Go, "main."),
    (
        concat!("env ", env!("CARGO_MANIFEST_DIR"), "/target/arm64/rustc -g"),
        Language::Rust,
        "prog::",
    ),
    (
        concat!("env ", env!("CARGO_MANIFEST_DIR"), "/target/arm64/rustc -O -g"),
        Language::Rust,
        "prog::",
    ),
];

/// Each compiler for x86-64, that for arm64, a fixture and its functions.
const WRITTEN: [(&str, &str, &str, &str); 3] = [
    ("gcc -O0", "CPATH= aarch64-linux-gnu-gcc -O2", "values.c", "mixed record wide name"),
    ("g++ -O0", "CPATH= aarch64-linux-gnu-g++ -O0", "values.cc", "join lengths pass Item::total"),
    (
        "go build",
        "GOARCH=arm64 go build",
        "values.go",
        "main.serve main.fail main.same main.forget main.grow",
    ),
];

const RUST_LEVELS: [u8; 2] = [0, 3];

fn spec_of(program: &str, functions: &str) -> String {
    let one = |name| format!("uprobe:{program}:{name}/return,name=probe_values:{name}/");
    functions.split(' ').map(one).collect::<Vec<_>>().join(",")
}

/// Each with its name in the guest, and the probes for it.
fn programs_with_values() -> Vec<(String, String, String)> {
    let generated = GENERATED.iter().enumerate().map(|(index, (compiler, language, start))| {
        let name = format!("generated{index}");
        let spec = format!("uprobe:/bin/{name}:{start}fn_*/return/");
        (name, generate(compiler, *language).0, spec)
    });
    let written = WRITTEN.iter().enumerate().map(|(index, (_, compiler, source, functions))| {
        (
            format!("written{index}"),
            built(compiler, source),
            spec_of(&format!("/bin/written{index}"), functions),
        )
    });
    let results = RUST_LEVELS.iter().map(|level| {
        let rustc = concat!("env ", env!("CARGO_MANIFEST_DIR"), "/target/arm64/rustc");
        let program = built(&format!("{rustc} -C opt-level={level}"), "results.rs");
        (
            format!("results{level}"),
            program,
            format!("uprobe:/bin/results{level}:results::*::*/return/"),
        )
    });
    generated.chain(written).chain(results).collect()
}

fn run_name(engine: &str, build: &str, index: usize) -> String {
    format!("{engine}-{build}-{index}")
}

fn output(name: &str) -> &'static str {
    static OUTPUTS: OnceLock<HashMap<String, String>> = OnceLock::new();
    let boot = || {
        let cross =
            |fixture, flags, name: &str| compile("aarch64-linux-gnu-gcc", fixture, flags, name);
        let mut programs: Vec<_> =
            ["zoo", "markers", "masks", "ignorer", "storm", "patching", "patient", "ring"]
                .iter()
                .map(|name| cross(name, "-O2", name))
                .collect();
        // busybox has a ping of its own.
        programs.push(
            build(concat!(
                "cp ",
                env!("CARGO_MANIFEST_DIR"),
                "/target/arm64/root/bin/ping iputils-ping"
            )) + "/iputils-ping",
        );
        let bare =
            "-O2 -g0 -fomit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables";
        programs.push(cross("stacks", bare, "stacks-bare"));
        programs.push(cross("imports", "-O2 -fno-builtin", "imports"));
        programs.push(cross("imports", "-O2 -fno-builtin -fno-plt", "imports-direct"));
        let mut scripts = Vec::new();
        for (build, flags) in BUILDS {
            programs.extend(
                ["stacks", "odd_stacks", "functions", "throws", "stepping"]
                    .map(|name| cross(name, flags, &format!("{name}-{build}"))),
            );
            for (engine, (index, (fixture, argument, options))) in ENGINES
                .iter()
                .flat_map(|engine| RUNS.iter().enumerate().map(move |run| (engine, run)))
            {
                let script = format!(
                    "rtrace --engine {engine} -q --format json -o trace {options} {fixture}-{build} {argument} > /dev/null; cat trace"
                );
                scripts.push((run_name(engine, build, index), script));
            }
        }
        for (name, program, spec) in programs_with_values() {
            programs.push(build(&format!("cp {program} {name}")) + "/" + &name);
            for engine in ENGINES {
                let script = format!(
                    "rtrace --engine {engine} --format json -o trace -q -s 50 --no-syscalls -e '{spec}' {name}; cat trace"
                );
                scripts.push((format!("{engine}-{name}"), script));
            }
        }
        let scripts: Vec<_> = scripts
            .iter()
            .map(|(name, script)| (&**name, &**script))
            .chain(SCRIPTS.iter().copied())
            .collect();
        guest::boot(&guest::ARM64, &programs, &scripts)
    };
    &OUTPUTS.get_or_init(boot)[name]
}

/// What does not depend on the processor: of a stack, the fixture's own frames.
fn portable(events: &[Value]) -> Vec<Value> {
    let brief = |event: &Value| {
        let frames = event["stack"].as_array().into_iter().flatten();
        let own = frames
            .filter(|frame| frame["file"].as_str().is_some_and(|file| file.contains("/fixtures/")));
        let frames: Vec<_> = own.map(|frame| json!([frame["symbol"], frame["inlined"]])).collect();
        // A double is in memory only on some, and a string's address differs.
        let args: Vec<_> =
            event["args"].as_object().unwrap().iter().filter(|(name, _)| *name != "real").collect();
        json!([event["name"], args, event["value"], event["depth"], frames])
    };
    events
        .iter()
        .filter(|event| ["probe", "return", "syscall"].iter().any(|kind| event["type"] == *kind))
        .map(brief)
        .collect()
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn stacks_arguments_and_returns_are_those_of_x86_64() {
    assert!(output("machine").starts_with("aarch64\n2"), "{}", output("machine"));
    let mut faults = Vec::new();
    for (index, (fixture, argument, options)) in RUNS.iter().enumerate() {
        for (build, flags) in BUILDS {
            let program = compile(
                "gcc",
                fixture,
                &format!("{} -fno-omit-frame-pointer", &flags[..3]),
                fixture,
            );
            let expected = portable(
                &trace(&[options.split(' ').collect(), vec![&*program, *argument]].concat()).events,
            );
            assert!(!expected.is_empty());
            for name in ENGINES.map(|engine| run_name(engine, build, index)) {
                let events = parse_lines(output(&name));
                let is_whole = !options.starts_with("-k")
                    || events
                        .iter()
                        .all(|event| event["stack"].is_null() || event["stack_end"] == "complete");
                if portable(&events) != expected || !is_whole {
                    faults.push(format!(
                        "{name} (whole: {is_whole}):\n{}\n{}",
                        json!(portable(&events)),
                        json!(expected)
                    ));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn the_kernel_logs_no_fault() {
    guest::assert_sound(output("patching"), output("kernel-log"));
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn the_main_job_and_the_unit_tests_pass() {
    assert!(output("unit").contains("test result: ok."), "{}", output("unit"));
    let events = parse_lines(output("ping"));
    let hits = select(&events, "probe", "probe_libc:inet_pton");
    assert_eq!((hits.len(), select(&events, "syscall", "socket").len() % 2), (2, 0));
    for hit in hits {
        assert_eq!(
            (&hit["args"]["src"], symbols(hit)),
            (&json!("::1"), vec!["inet_pton", "text_to_binary_address", "gaih_inet"])
        );
    }
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn calls_decode_as_in_strace_and_alike_in_both_engines() {
    for script in ["strace", "engines"] {
        let (inner, outer) = output(script).split_once("===\n").unwrap();
        let (inner, outer) = (lines_of(inner), lines_of(outer));
        // The guest lacks the module by which strace learns a netlink socket's protocol. The others
        // differ on x86-64 too. Its strace is also older than the one whose format we follow.
        let is_compared = |line: &&String| {
            let changed = [" rseq(", " sendfile(", "data={u32="];
            let others = ["NLMSG_???", "SCM_RIGHTS", " times(", " ) = 0"];
            changed.iter().chain(&others).all(|text| !line.contains(text))
        };
        let missing: Vec<_> =
            inner.iter().filter(is_compared).filter(|line| !outer.contains(line)).collect();
        assert!(
            inner.len() > 100 && missing.len() * 100 <= inner.len(),
            "{script}: of {}: {missing:#?}",
            inner.len()
        );
    }
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn markers_and_stepping_work_in_both_engines() {
    let events = parse_lines(output("markers"));
    let values =
        |event: &&Value| event["args"].as_object().unwrap().values().cloned().collect::<Value>();
    let forms: Vec<_> = select(&events, "probe", "sdt_demo:forms").iter().map(values).collect();
    let expected = |last| json!([-7, -42, 20, -30, -2, 0xfe, 2.5, last]);
    assert_eq!(forms, [expected(crate::values::float(2.5)), expected(json!(2.5))]);
    assert_eq!(select(&events, "probe", "sdt_demo:guarded").len(), 2);
    let text = output("stepping");
    assert_eq!(
        [text.matches("_first,2000,0,").count(), text.matches("status 0").count()],
        [16, 4],
        "{text}"
    );
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn a_hit_with_sigtrap_blocked_leaves_its_handler_and_the_masks_alone() {
    let calls = shell_output(&fixture("masks", ""));
    assert_eq!(output("masks").split_whitespace().collect::<Vec<_>>(), [calls.trim(); 3]);
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn a_hit_with_sigtrap_ignored_leaves_it_ignored() {
    assert_eq!(output("ignorer").split_whitespace().collect::<Vec<_>>(), ["ignored", "9"]);
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn attaching_recording_kprobes_and_seccomp_work() {
    let events = parse_lines(output("attach"));
    assert_eq!(select(&events, "syscall", "clock_nanosleep").len(), 2, "{events:?}");
    let hit = &parse_lines(output("record"))[0];
    assert!(symbols(hit).contains(&"faults") && hit["stack_end"] == "complete", "{hit}");
    let events = parse_lines(output("kprobe"));
    let (entry, exit) =
        (select(&events, "probe", "").pop().unwrap(), select(&events, "return", "").pop().unwrap());
    assert!(
        entry["args"]["path"] == "/dev/null"
            && symbols(entry).contains(&"main")
            && exit["ret"] == 3,
        "{entry}\n{exit}"
    );
    let events = parse_lines(output("seccomp"));
    assert_eq!(
        [select(&events, "syscall", "getppid").len(), select(&events, "exit", "").len()],
        [3, 1]
    );
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn no_blocked_call_fails_because_ptrace_attaches() {
    assert_eq!(output("patient"), format!("{}1\n", crate::harm::PATIENT));
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn no_value_of_a_generated_program_is_false_and_most_are_known() {
    for (index, (compiler, language, _)) in GENERATED.iter().enumerate() {
        for engine in ENGINES {
            let events = parse_lines(output(&format!("{engine}-generated{index}")));
            assert_known(
                compiler,
                &generate(compiler, *language).1,
                &events,
                engine == "ptrace",
                90,
            );
        }
    }
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn a_small_rust_result_is_never_read_by_the_wrong_convention() {
    for level in RUST_LEVELS {
        let events = parse_lines(output(&format!("ptrace-results{level}")));
        let returns: Vec<_> = events.iter().filter(|event| event["type"] == "return").collect();
        assert_small_results(&returns, &format!("opt-level={level}"));
    }
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn values_are_those_of_x86_64() {
    for (index, (compiler, _, source, functions)) in WRITTEN.iter().enumerate() {
        let program = built(compiler, source);
        let mut trace = trace(&[
            "--engine",
            "ptrace",
            "-s",
            "50",
            "-e",
            &spec_of(&program, functions),
            &program,
        ]);
        // Only `name` has a pointer that is not followed.
        let calls = |trace: &Trace| -> Vec<_> {
            let known = |name| {
                if name == "name" {
                    call(trace, name)["$retval"].clone()
                } else {
                    call(trace, name)
                }
            };
            functions.split(' ').map(known).collect()
        };
        let here = calls(&trace);
        trace.events = parse_lines(output(&format!("ptrace-written{index}")));
        assert_eq!(calls(&trace), here, "{source}");
    }
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn python_frames_code_without_unwind_data_and_io_uring_work() {
    let events = parse_lines(output("python"));
    let interpreted = |call: &&Value| {
        let frames =
            call["stack"].as_array().unwrap().iter().filter(|it| it["language"] == "python");
        frames.map(|frame| json!([frame["symbol"], frame["line"]])).collect::<Value>()
    };
    let expected = json!([["call", 3], ["<lambda>", 4], ["<module>", 4]]);
    let found: Vec<_> = select(&events, "syscall", "").iter().map(interpreted).collect();
    assert_eq!(found, [expected.clone(), expected]);

    let [bare, described] =
        ["bare", &run_name("kernel", "plain", 4)].map(|name| parse_lines(output(name)));
    let functions = |events: &[Value]| {
        let frames = select(events, "syscall", "")[0]["stack"].as_array().unwrap().iter();
        frames
            .filter(|it| it["inlined"] == false)
            .map(|it| it["symbol"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(functions(&bare), functions(&described));

    let operations = parse_lines(output("ring-trace"));
    assert_eq!(crate::uring::completions(&operations), parse_lines(output("ring")));
}

#[test]
#[ignore = "run scripts/test-arm64"]
fn library_calls_are_shown_with_and_without_a_plt() {
    let events = parse_lines(output("imports"));
    let runs: Vec<_> = events.split_inclusive(|event| event["type"] == "end").collect();
    assert_eq!(runs.len(), 4);
    for (index, run) in runs.into_iter().enumerate() {
        crate::library_calls::assert_all_calls(run, &format!("run {index}"));
    }
}
