//! Returns are paired with their calls, and never change what the target does.

use crate::functions::program;
use crate::support::*;

/// Each return as its name's last part, its first argument and its result.
fn returns(events: &str, command: &[&str]) -> (Value, Trace) {
    let trace = trace(&[&["-e", events], command].concat());
    let brief = |event: &&Value| {
        let first = event["args"].as_object().unwrap().values().next().cloned();
        json!([event["name"].as_str().unwrap().rsplit(':').next(), first, event["value"]])
    };
    (trace.all("return", "").iter().map(brief).collect(), trace)
}

#[test]
fn recursion_nests_with_the_calls_inside_it() {
    needs!();
    for flags in ["", "-O0"] {
        let (found, trace) =
            returns("probe_functions:factorial/return/,getppid", &[&program(flags)]);
        assert_eq!(found, json!([["factorial", 1, 1], ["factorial", 2, 2], ["factorial", 3, 6]]));
        let depths: Vec<_> =
            trace.events[..7].iter().map(|event| event["depth"].as_u64().unwrap_or(0)).collect();
        assert_eq!(depths, [0, 1, 2, 3, 2, 1, 0]);
        let (entry, exit) = (&trace.events[0], &trace.events[6]);
        assert_eq!(
            exit["duration_ns"].as_u64(),
            Some(exit["time_ns"].as_u64().unwrap() - entry["time_ns"].as_u64().unwrap())
        );
    }
    let text = rtrace(&["-e", "probe_functions:factorial/return/,getppid", &program("")]).stderr;
    let column = |part: &str| text.lines().find_map(|line| line.find(part)).unwrap();
    assert_eq!(column("getppid()"), column("probe_functions:factorial(n: 3) = 6") + 6, "{text}");
}

#[test]
fn a_result_has_its_type_and_can_be_shown_alone() {
    needs!();
    let (found, trace) = returns(
        "probe_functions:greeting%return/max-stack=2/,probe_functions:visit__return",
        &[&program("")],
    );
    assert_eq!(
        (&found[0][2], &found[2]),
        (&Value::Null, &json!(["greeting__return", null, "hello"]))
    );
    assert_eq!(
        (trace.all("probe", "").len(), symbols(trace.all("return", "")[2])),
        (0, vec!["greeting", "main"])
    );
}

#[test]
fn a_tail_call_returns_through_its_callee_or_is_marked() {
    needs!();
    let program = program("");
    assert_eq!(returns("probe_functions:tail/return/", &[&program]).0, json!([["tail", 1, -2]]));
    let both =
        returns("probe_functions:tail/return/,probe_functions:negate/return/", &[&program]).0;
    assert_eq!(both, json!([["negate", 2, -2], ["tail", 1, -2], ["negate", 10, -10]]));
    let (_, trace) = returns("probe_functions:tail_outside/return/", &[&program]);
    assert_eq!(
        [&trace.one("return", "")["ret"], &trace.one("return", "")["duration_ns"]],
        [&Value::Null; 2]
    );
}

#[test]
fn longjmp_leaves_no_call_to_mispair() {
    needs!();
    let (found, trace) = returns("probe_functions:maybe_jump/return/,getpgid", &[&program("")]);
    assert_eq!((found, trace.all("probe", "").len()), (json!([["maybe_jump", 0, 7]]), 3));
    assert!(trace.events.iter().all(|event| event.get("depth").is_none()));
    assert_eq!(
        returns("probe_functions:maybe_jump/return,filter=jump == 1/", &[&program("")]).0,
        json!([])
    );
}

#[test]
fn a_limit_counts_calls_and_keeps_their_returns() {
    needs!();
    assert_eq!(
        returns("probe_functions:factorial/return,nr=2/", &[&program("")]).0,
        json!([["factorial", 2, 2], ["factorial", 3, 6]])
    );
}

#[test]
fn an_exception_passes_through_and_stacks_beneath_are_whole() {
    needs!("c++");
    let program = format!("{}/throws", build("c++ -O2 -g $F/throws.cc -o throws"));
    let (found, trace) = returns(
        "probe_throws:shop::check/return/,probe_throws:shop::guarded/return/,getppid/call-graph=dwarf/",
        &[&program],
    );
    assert_eq!(trace.run.stdout, "-29\n");
    assert_eq!(
        found,
        json!([["guarded", -5, -1], ["check", 5, 5], ["guarded", 5, 6], ["check", "A", 65]])
    );
    for call in trace.all("syscall", "") {
        assert_eq!(
            (&symbols(call)[1..4], &call["stack_end"]),
            (&["shop::check", "shop::guarded", "main"][..], &json!("complete"))
        );
    }
}

#[test]
fn go_calls_are_counted_once_and_paired_while_their_stacks_move() {
    needs!("go");
    let program =
        format!("{}/grows", build("GOCACHE=$PWD/cache GOPATH=$PWD go build -o grows $F/grows.go"));
    let (found, trace) =
        returns("probe_grows:main.depth/return,call-graph=dwarf,stack-size=60000/", &[&program]);
    assert_eq!(
        (
            &*trace.run.stdout,
            trace.lost(),
            trace.all("probe", "").len(),
            found.as_array().unwrap().len()
        ),
        ("300\n", 0, 303, 303)
    );
    assert!(found.as_array().unwrap().iter().all(|call| call[1] == call[2]), "{found}");
    assert!(trace.all("probe", "").iter().all(|hit| hit["stack_end"] == "complete"));
}

#[test]
fn a_process_under_strict_seccomp_ends_as_it_does_untraced() {
    needs!();
    let (found, trace) = returns("probe_functions:tail/return/", &[&program(""), "seccomp"]);
    assert_eq!((found, trace.run.status.code()), (json!([["tail", -4, 3]]), Some(3)));
}

#[test]
fn a_register_is_a_result_only_where_the_code_shows_that() {
    needs!();
    let folder = Folder::new();
    let text = folder.run(
        "echo 'int count(int n) { return 3 * n; } double half(double x) { return x / 2; } int kept; void keep(int n) { kept = n; }
               int (*volatile other)(int) = count; int pass(int n) { return other(n) ; }' | cc -O1 -shared -fPIC -xc - -o libown.so
         echo 'int count(int), pass(int); double half(double), sin(double); void keep(int); volatile double x = 2; volatile int n;
               int main() { count(2), x = half(x), keep(5), n = pass(1), x = sin(x); }' | cc -O1 -xc - -L. -lown -lm -Wl,-rpath,$PWD -o own
         $R -qq --no-syscalls -e 'libcall:*' ./own",
    );
    let results: Vec<_> = text
        .stderr
        .lines()
        .filter_map(|line| line.split_once(" = ")?.1.split(' ').next())
        .collect();
    assert_eq!(
        results,
        ["0x6", "?", "?", "0x3", if uses_ptrace() { "0.8414709848078965" } else { "?" }],
        "{}",
        text.stderr
    );
}

#[test]
fn a_return_line_repeats_only_short_arguments() {
    needs!();
    let name = "A_NAME_THAT_IS_LONGER_THAN_ANYONE_WANTS_TO_READ_TWICE";
    let show = |event| {
        Folder::new()
            .run(&format!("$R -qq -s 99 --no-syscalls -e {event} env -u {name} true"))
            .stderr
    };
    let text = show("probe_libc:unsetenv/return/");
    assert!(text.matches(name).count() == 1 && text.contains("unsetenv(name: ...) = 0"), "{text}");
    assert!(show("'probe_libc:\"unsetenv\"%return'").contains(&format!("(name: \"{name}\") = 0")));
}
