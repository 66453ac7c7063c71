//! Finding functions, and fetching their arguments.

use crate::support::*;
use crate::values::float;

pub fn program(flags: &str) -> String {
    fixture("functions", &format!("$F/twin.c -fPIC -fno-semantic-interposition {flags}"))
}

/// The arguments of each hit of `function`, which may have terms.
fn hits(flags: &str, function: &str) -> Value {
    trace(&["--no-syscalls", "-e", &format!("probe_functions:{function}"), &program(flags)])
        .column("probe", "", "/args")
}

#[test]
fn parameters_are_shown_by_name_and_type() {
    needs!();
    for flags in ["", "-O0", "-gdwarf-4 -no-pie"] {
        let expected = json!([
            {"small": -1, "wide": 65535, "big": -(1_i64 << 40), "colour": "GREEN", "text": "some text", "real": float(1.5), "flag": 1, "pointer": null, "on_stack": -77},
            {"small": 1, "wide": 0, "big": 0, "colour": 3, "text": {"unreadable": "0x8"}, "real": float(0.0), "flag": 0, "pointer": "0x1234", "on_stack": 0},
        ]);
        assert_eq!(hits(flags, "typed").to_string(), expected.to_string(), "{flags}");
    }
}

#[test]
fn args_take_fields_globals_registers_and_memory() {
    needs!();
    let found = hits(
        "",
        r#"visit/args="point->y point->tag next=point->next->label x=point->next->x counter c=@counter:s32 raw=+4(%di):u32 l=+0(+8($arg1)):string"/"#,
    );
    assert_eq!(
        found[0],
        json!({"y": -2, "tag": "start", "next": "last", "x": 3, "counter": 41, "c": 41, "raw": u32::MAX - 1, "l": "first"})
    );
    // The second point has no next one.
    assert_eq!([&found[1]["next"]["unknown"], &found[1]["x"]["unknown"]], [true; 2]);
}

#[test]
fn libc_functions_have_prototypes_without_debug_info() {
    needs!();
    let trace = trace(&[
        "-e",
        "probe_storm:inet_pton/return/",
        &fixture("storm", "-static -g0"),
        "pton",
        "1",
    ]);
    let call = trace.one("return", "");
    assert_eq!(
        [&call["args"]["af"], &call["args"]["src"], &call["ret"]],
        [&json!(10), &json!("::1"), &json!(1)]
    );
}

#[test]
fn filters_and_periods_pick_hits() {
    needs!();
    assert_eq!(hits("", "factorial/filter=\"n > 1 && n != 3\"/"), json!([{"n": 2}]));
    assert_eq!(
        hits("", "typed/args=small text,filter=text ~ some*/"),
        json!([{"small": -1, "text": "some text"}])
    );
    assert_eq!(hits("", "typed/args=colour,filter=colour == GREEN/"), json!([{"colour": "GREEN"}]));
    // So small a ring would overflow, had the kernel not dropped the hits.
    let storm = fixture("storm", "");
    let none = trace(&[
        "-m",
        "1",
        "--no-syscalls",
        "-e",
        "probe_libc:inet_pton/filter=af == 2/",
        &storm,
        "pton",
        "20000",
    ]);
    assert_eq!((none.all("probe", "").len(), none.lost()), (0, 0));
    let some = trace(&[
        "-e",
        "probe_libc:inet_pton/period=100/,getppid/period=10/",
        "taskset",
        "-c",
        "0",
        "sh",
        "-c",
        &format!("{storm} getppid 99; exec {storm} pton 1000"),
    ]);
    assert_eq!([some.all("probe", "").len(), some.all("syscall", "").len()], [10, 10]);
    let opens = trace(&[
        "-e",
        "openat/filter=path ~ '*passwd' && ret >= 0/",
        "cat",
        "/etc/passwd",
        "/no/passwd",
    ]);
    assert_eq!(opens.column("syscall", "", "/args/path"), json!(["/etc/passwd"]));
}

#[test]
fn inlined_copies_and_static_namesakes_are_all_probed() {
    needs!();
    assert_eq!(hits("", "inlined"), json!([{"which": 1}, {"which": 2}]));
    assert_eq!(hits("", "twin"), json!([{"n": 1}, {"n": 2}]));
}

#[test]
fn a_source_line_can_be_probed_with_its_locals() {
    needs!();
    let line = include_str!("../fixtures/functions.c")
        .lines()
        .position(|line| line.contains("the probed line"))
        .unwrap()
        + 1;
    for flags in ["", "-O0"] {
        assert_eq!(
            hits(flags, &format!("functions.c:{line}/args=total/")),
            json!([{"total": 0}, {"total": 1}, {"total": 3}]),
            "{flags}"
        );
    }
}

#[test]
fn an_offset_must_be_an_instructions_start() {
    needs!();
    // push %rbp is one byte long, and the move after it three.
    assert_eq!(hits("-O0", "visit+4").as_array().unwrap().len(), 2);
    for (offset, message) in [(2, "inside the instruction that starts at +1"), (5000, "bytes long")]
    {
        let run = rtrace(&["-e", &format!("probe_functions:visit+{offset}"), &program("-O0")]);
        assert!(run.status.code() == Some(1) && run.stderr.contains(message), "{}", run.stderr);
    }
}

#[test]
fn globs_versions_and_aliases_each_give_one_hit() {
    needs!();
    let storm = fixture("storm", "");
    for function in ["inet_pto?", "inet_pton@GLIBC_2.2.5", "inet_pton@@GLIBC_2.2.5"] {
        assert_eq!(
            trace(&["-e", &format!("probe_libc:{function}"), &storm, "pton", "3"])
                .all("probe", "")
                .len(),
            3,
            "{function}"
        );
    }
    assert_eq!(
        trace(&["-e", "probe_libc:free,probe_libc:__libc_free", &storm, "free", "3"])
            .all("probe", "")
            .len(),
        3
    );
    assert!(
        rtrace(&["-e", "probe_libc:inet_pton@V9", "true"])
            .stderr
            .contains("only in the versions GLIBC_2.2.5")
    );
}

#[test]
fn an_ifunc_is_probed_in_the_implementation_that_runs() {
    needs!();
    let program = program("-fno-builtin");
    let trace = trace(&[
        "-s",
        "9000",
        "-e",
        "probe_libc:strlen/return/,probe_libc:memset",
        &program,
        "strings",
    ]);
    assert_eq!(trace.column("return", "", "/ret"), json!([4000, 8000, 16000]));
    assert_eq!(trace.column("probe", "probe_libc:memset", "/args/n"), json!([4000, 8000, 16000]));
    let texts = trace.column("return", "", "/args/s");
    let cut = json!({"text": "x".repeat(9000), "truncated": true});
    assert!(texts == json!(["x".repeat(4000), "x".repeat(8000), cut]));
}

#[test]
fn a_function_that_is_elsewhere_is_found_or_pointed_to() {
    needs!();
    let storm = fixture("storm", "");
    assert_eq!(
        trace(&["-e", "probe_libpthread:pthread_create", &storm, "pton", "1", "3"])
            .all("probe", "")
            .len(),
        2
    );
    assert!(
        rtrace(&["-e", "probe_storm:inet_pton", &storm])
            .stderr
            .contains("write probe_libc:inet_pton")
    );
}

#[test]
fn rust_functions_are_found_by_their_paths() {
    needs!("rustc");
    let folder = build(
        "echo 'mod m { #[inline(never)] pub fn f<T: Copy>(v: T, n: u8) -> T { std::hint::black_box(n); v } } fn main() { m::f(-1_i32, 2); m::f(3_u64, 4); }' > app.rs; rustc -g app.rs",
    );
    let trace = trace(&["-e", "probe_app:app::m::f/return/", &format!("{folder}/app")]);
    assert_eq!(trace.column("return", "", "/args"), json!([{"v": -1, "n": 2}, {"v": 3, "n": 4}]));
    assert_eq!(trace.column("return", "", "/ret"), json!([-1, 3]));
}

#[test]
fn odd_paths_and_permissions_are_no_obstacle() {
    needs!();
    let folder =
        build("cc -O2 -shared -fPIC $F/plugin.c -o libplugin.so; cc -O2 -w $F/family.c -o family");
    let script = format!(
        "d=\"$PWD/a b #/$(printf 'x%.0s' {{1..200}})/$(printf 'y%.0s' {{1..200}})\"; mkdir -p \"$d\"; install -m 644 {folder}/libplugin.so \"$d\"
         LD_LIBRARY_PATH=$d $R --no-syscalls -e \"uprobe:$d/libplugin.so:plugin_hit\" {folder}/family dlopen 2>&1 | grep -c plugin_hit"
    );
    assert_eq!(shell_output(&script), "75\n");
}

#[test]
fn a_running_program_is_probed_even_if_its_file_was_replaced() {
    needs!();
    let script = format!(
        "cp {} stuck; mkfifo input; exec 3<>input; ./stuck <input >out & target=$!
         until grep -q ready out; do sleep 0.05; done; rm stuck; cp /bin/true stuck
         $R -k --no-syscalls -e uprobe:./stuck:hit -p $target 2>log &
         until grep -q rtrace: log; do sleep 0.05; done; echo >&3; wait; grep -cE ' (await_input|late) ' log",
        fixture("stuck", "")
    );
    assert_eq!(shell_output(&script), "2\n");
}

#[test]
fn many_probes_share_one_kernel_event_and_too_many_are_refused() {
    kernel_engine_only!();
    needs!();
    let run = rtrace(&[
        "--no-syscalls",
        "-o",
        "/dev/null",
        "-e",
        "probe_libc:xdr*,probe_libc:svc*,probe_libc:pthread_*attr*",
        "bash",
        "-c",
        &with_tracefs("grep rtrace_$1_ $T/dynamic_events").replace("$1", "'$PPID'"),
    ]);
    let names: std::collections::BTreeSet<_> =
        run.stdout.lines().map(|line| line.split(' ').next()).collect();
    assert!(
        run.stdout.lines().count() >= 200 && names.len() <= 3,
        "{} in {names:?}\n{}",
        run.stdout.lines().count(),
        run.stderr
    );
}
