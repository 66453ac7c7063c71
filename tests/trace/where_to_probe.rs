//! Finding a function and its parameters, however it was compiled and linked.

use std::process::Command;

use crate::support::*;
use crate::values::go_program;

/// Builds `prog` from the source, and traces it.
fn traced(compiler: &str, source: &str, options: &[&str]) -> Trace {
    let program =
        build(&format!("cat > prog.src <<'END'\n{source}\nEND\n{compiler} prog.src -w -g -o prog"))
            + "/prog";
    trace(&[&["--no-syscalls"], options, &[&program]].concat())
}

#[test]
fn a_parameter_is_shown_as_it_was_passed_or_not_at_all() {
    needs!("clang");
    let source = "
        volatile long sink, one = 1;
        #define F __attribute__((noinline))
        F void keep(long n) { sink = n; }
        F void f_added(int x) { x += 5; keep(x); sink++; }
        F void f_replaced(int x, int y) { x = y; y = 7; keep(x + y); sink++; }
        F static void f_swapped(int x, int y) { int t = x; x = y; y = t; keep(x - y); sink++; }
        F static void f_unused(int x, int y) { keep(y); sink++; }
        F static void f_constant(int x) { x += 6; keep(x); sink++; }
        F void f_dead(int x, int y) { x = sink; keep(x + y); sink++; }
        F __attribute__((ms_abi)) void f_other(int x, int y) { sink = x - y; }
        int main(void) {
            f_added(one), f_replaced(one, one + 1), f_swapped(one, one + 1), f_unused(one, one + 1);
            f_constant(1), f_dead(one, one + 1), f_other(one, one + 1);
        }";
    for compiler in ["gcc -O0", "gcc -O2", "clang -O0", "clang -O2"] {
        let trace = traced(&format!("{compiler} -xc"), source, &["-e", "probe_prog:f_*"]);
        assert_eq!(trace.all("probe", "").len(), 7, "{compiler}");
        for hit in trace.all("probe", "") {
            let must_be_known =
                compiler != "clang -O2" && !hit["name"].to_string().contains("unused");
            for (value, passed) in hit["args"].as_object().unwrap().values().zip(1..) {
                assert!(
                    *value == passed || (value["unknown"] == true && !must_be_known),
                    "{compiler}: {hit}"
                );
            }
        }
        assert_eq!(trace.one("probe", "probe_prog:f_added")["args"]["x"], 1, "{compiler}");
        assert_eq!(trace.one("probe", "probe_prog:f_unused")["args"]["y"], 2, "{compiler}");
    }
}

#[test]
fn a_result_that_the_optimiser_dropped_is_unknown_and_said_to_be_once() {
    needs!("clang");
    let source = "volatile long sink; static __attribute__((noinline)) int answer(long a) { sink = a; return 42; }
                  int main(void) { answer(sink), answer(sink + 1); }";
    for compiler in ["gcc -O2 -xc", "clang -O2 -xc"] {
        let trace = traced(compiler, source, &["-e", "probe_prog:answer/return/"]);
        assert_eq!(trace.column("return", "", "/value/unknown"), json!([true, true]), "{compiler}");
        let program = build(&format!("echo '{source}' | {compiler} - -g -o prog")) + "/prog";
        let mixed =
            rtrace(&["--format", "json", "-e", "probe_prog:answer/return/", &program]).stderr;
        assert_eq!(select(&parse_lines(&mixed), "return", "").len(), 2);
        assert_eq!(
            trace.run.stderr,
            "rtrace: probe_prog:answer shows ? in the result, since the optimiser may have stopped returning it\n"
        );
    }
}

#[test]
fn hidden_parameters_shift_no_others() {
    needs!("g++", "clang++");
    let source = "volatile long sink; struct Base { long v; };
                  struct Node : virtual Base { Node(long a, long b) { sink = a + b; } }; struct Leaf : Node { Leaf() : Node(3, 4) {} };
                  int main() { Node n(1, 2); Leaf l; }";
    for compiler in ["g++ -xc++", "clang++ -xc++"] {
        let trace = traced(compiler, source, &["-e", "probe_prog:Node::Node"]);
        assert_eq!(
            [trace.column("probe", "", "/args/a"), trace.column("probe", "", "/args/b")],
            [json!([1, 3]), json!([2, 4])],
            "{compiler}"
        );
    }
}

#[test]
fn a_loop_back_to_the_first_instruction_is_no_new_call() {
    needs!();
    let source = "struct node { struct node *next; } list[9], *volatile sink;
                  __attribute__((noinline)) struct node *last(struct node *n) { while (n->next) n = n->next; return n; }
                  int main(void) { for (int i = 0; i < 4; i++) list[i].next = &list[i + 1];
                                   for (int i = 0; i < 6; i++) sink = last(list + i); }";
    let count = |terms: &str, kind| {
        traced("gcc -O2 -xc", source, &["-e", &format!("probe_prog:last{terms}")])
            .all(kind, "")
            .len()
    };
    assert_eq!(
        [count("", "probe"), count("/return/", "return"), count("/period=2/", "probe")],
        [6, 6, 3]
    );
}

#[test]
fn folded_functions_are_said_to_be_so_and_aliases_are_not() {
    needs!("clang", "ld.lld");
    let source = "volatile int v; __attribute__((noinline)) int alpha(int apples) { return v + apples; }
                  __attribute__((noinline)) unsigned beta(unsigned bananas) { return v + bananas; }
                  __attribute__((noinline)) int real(int n) { return v - n; } int alias(int) __attribute__((alias(\"real\")));
                  int main(void) { v = alpha(v - 1); v = beta(v); return alias(v) != 0; }";
    for linker in ["lld", "gold"] {
        let compiler = format!("clang -O2 -ffunction-sections -fuse-ld={linker} -Wl,--icf=all -xc");
        for (function, other, parameter) in
            [("alpha", "beta", "apples"), ("beta", "alpha", "bananas")]
        {
            let trace = traced(&compiler, source, &["-e", &format!("probe_prog:{function}")]);
            assert!(
                trace
                    .run
                    .stderr
                    .contains(&format!("{function} was folded into one body with {other},")),
                "{linker}: {}",
                trace.run.stderr
            );
            assert_eq!(
                trace.column("probe", "", &format!("/args/{parameter}/unknown")),
                json!([true, true]),
                "{linker}"
            );
        }
        let aliased = traced(&compiler, source, &["-e", "probe_prog:alias"]);
        assert_eq!(
            (aliased.column("probe", "", "/args/n"), &*aliased.run.stderr),
            (json!([-2]), "")
        );
    }
}

#[test]
fn the_aliases_and_the_resolvers_of_libc_are_not_taken_for_folded_functions() {
    needs!();
    let trace = trace(&[
        "--no-syscalls",
        "-e",
        "probe_libc:getp*id,probe_libc:bind,probe_libc:str*len,probe_libc:free",
        "true",
    ]);
    assert!(
        trace.run.status.success() && !trace.run.stderr.contains("folded"),
        "{}",
        trace.run.stderr
    );
}

#[test]
fn a_class_is_shown_from_the_unit_that_defines_it() {
    needs!("g++");
    let class = "namespace NAME { struct Shape { virtual void draw(); FIELDS; }; }";
    let [ours, other] = [("ours", "int sides = 3"), ("other", "long area")]
        .map(|(name, fields)| class.replace("NAME", name).replace("FIELDS", fields));
    let folder = build(&format!(
        "echo '{other} {ours} void other::Shape::draw() {{}} void ours::Shape::draw() {{}}' > shape.cc
         echo '{ours} void show(const ours::Shape &shape) {{}} int main() {{ show(ours::Shape()); }}' > main.cc
         g++ -g shape.cc main.cc -o prog"
    ));
    let trace = trace(&["-e", "probe_prog:show", &format!("{folder}/prog")]);
    assert_eq!(trace.one("probe", "")["pointees"], json!({"shape": {"sides": 3}}));
}

#[test]
fn split_dwarf_gives_values_lines_and_inlined_frames() {
    needs!("clang", "dwp");
    let source = "struct pair { int a, b; }; volatile int v; int getppid(void);
                  static inline __attribute__((always_inline)) void inner(int q) { v = q; getppid(); v++; }
                  __attribute__((noinline)) void leaf(struct pair p) { inner(p.a); }
                  int main(int n) { leaf((struct pair){n + 4, n}); v++; return 0; }";
    let packed = "-gdwarf-4 -gsplit-dwarf -c prog.c; cc prog.o -o prog; dwp -e prog; rm *.dwo";
    for steps in [
        "gcc -gsplit-dwarf -fdebug-types-section prog.c -o prog",
        "clang -gsplit-dwarf -c prog.c; cc prog.o -o prog",
        &format!("gcc -fdebug-types-section {packed}"),
    ] {
        let program =
            build(&format!("echo '{source}' > prog.c; {}", steps.replacen(' ', " -w -g -O2 ", 1)))
                + "/prog";
        let trace = trace(&[
            "-e",
            "getppid/max-stack=3/,probe_prog:leaf,probe_prog:inner,probe_prog:prog.c:4",
            &program,
        ]);
        assert_eq!(
            trace.one("probe", "probe_prog:leaf")["args"],
            json!({"p": {"a": 5, "b": 1}}),
            "{steps}"
        );
        assert_eq!(trace.one("probe", "probe_prog:inner")["args"], json!({"q": 5}), "{steps}");
        assert_eq!(trace.one("probe", "probe_prog:prog.c:4")["args"]["n"], 1, "{steps}");
        assert_eq!(symbols(trace.one("syscall", ""))[1..], ["inner", "leaf"], "{steps}");
    }
    let lost = build(&format!(
        "echo '{source}' > prog.c; gcc -w -g -O2 -gsplit-dwarf prog.c -o prog; rm *.dwo"
    )) + "/prog";
    let trace = trace(&["-e", "probe_prog:leaf", &lost]);
    assert!(
        trace.one("probe", "")["args"] == json!({}) && trace.run.stderr.contains(".dwo is gone"),
        "{}",
        trace.run.stderr
    );
}

#[test]
fn a_stripped_go_program_has_its_names_for_probes_stacks_and_completion() {
    needs!("go");
    let stack = |program: &str| {
        let trace = trace(&[
            "-k",
            "-e",
            "getppid,probe_values:main.leaf/return/,probe_values:main.same",
            program,
        ]);
        assert_eq!([trace.all("probe", "").len(), trace.all("return", "").len()], [2, 1]);
        let real = |event: &Value| -> Vec<String> {
            let frames =
                event["stack"].as_array().unwrap().iter().filter(|frame| frame["inlined"] == false);
            frames
                .map(|frame| frame["symbol"].as_str().unwrap().trim_end_matches(".abi0").into())
                .collect()
        };
        [trace.one("syscall", ""), trace.one("probe", "probe_values:main.leaf")].map(real)
    };
    let stripped = go_program("-ldflags='-s -w'");
    assert_eq!(stack(&stripped), stack(&go_program("")));
    assert_eq!(stack(&stripped)[1][..3], ["main.leaf", "main.main", "runtime.main"]);
    assert_eq!(shell_output(&format!("$R probe -x {stripped} -F 'main.se*'")), "main.serve\n");
}

#[test]
fn an_address_is_probed_only_where_an_instruction_starts() {
    needs!();
    let folder = build("cc -O0 -w $F/values.c -o full; strip full -o prog");
    let start = shell_output(&format!("nm {folder}/full | awk '$3 == \"walk\" {{ print $1 }}'"));
    let (start, program) =
        (u64::from_str_radix(start.trim(), 16).unwrap(), format!("{folder}/prog"));
    let spec = |address: u64, terms| format!("uprobe:{program}:{address:#x}{terms}");
    let trace = trace(&[
        "-e",
        &format!("{},{}", spec(start, "/return,args=$arg1/"), spec(start + 1, "")),
        &program,
    ]);
    assert_eq!(
        (trace.all("probe", "").len(), trace.column("return", "", "/ret")),
        (6, json!([0, 0, 0]))
    );
    // push %rbp is one byte long, and the move after it three.
    for (address, message) in
        [(start + 2, "no instruction starts there"), (0x10, "no code at that address")]
    {
        let run = rtrace(&["-e", &spec(address, ""), &program]);
        assert!(run.status.code() == Some(1) && run.stderr.contains(message), "{}", run.stderr);
    }
}

#[test]
fn the_markers_of_a_running_process_are_listed() {
    needs!("/usr/bin/python3", "readelf");
    let mut target =
        Running::start(Command::new("/usr/bin/python3").args(["-uc", "print('ready'); input()"]));
    target.await_output("ready");
    let listed = shell_output(&format!(
        "$R list sdt 'sdt_python:*' -p {} | awk '{{ print $1 }}'",
        target.id()
    ));
    assert_eq!(
        listed,
        shell_output(
            "readelf -n /usr/bin/python3 | awk '$1 == \"Name:\" { print \"sdt_python:\" $2 }' | LC_ALL=C sort -u"
        )
    );
    assert!(
        listed.contains("gc__start")
            && rtrace(&["list", "-p", "4194305"]).stderr.contains("no process")
    );
}

#[test]
fn inlined_copies_are_found_in_whichever_units_have_them() {
    needs!();
    let sources = "
        echo 'extern volatile int sink; static inline void put(int n) { sink = n; }
              static inline void report(int n) { sink += n; }' > both.h
        for n in 1 2; do echo \"#include \\\"both.h\\\"
              void f$n(void) { put(sink + $n); report(sink); }\" > $n.c; done
        echo 'volatile int sink; void f1(void), f2(void); void last_report(void) { sink++; }
              int main(void) { f1(); last_report(); f2(); }' > main.c";
    for flags in ["-O2", "-O2 -gdwarf-4", "-O2 -gz", "-O2 -flto"] {
        let program = build(&format!("{sources}; cc -g {flags} 1.c main.c 2.c -o prog")) + "/prog";
        let trace =
            trace(&["--no-syscalls", "-k", "-e", "probe_prog:put,probe_prog:report", &program]);
        let callers: Vec<_> =
            trace.all("probe", "").into_iter().map(|hit| symbols(hit)[..2].join(" ")).collect();
        assert_eq!(callers, ["put f1", "report f1", "put f2", "report f2"], "{flags}");
    }
}
