//! Values as the source has them. Each fixture's source holds what is expected here.

use crate::known_values::is_right;
use crate::support::*;

pub fn built(compiler: &str, source: &str) -> String {
    let flags = if compiler.contains("go build") { "-o values" } else { "-g -o values" };
    build(&format!("export GOCACHE=$PWD/../go-cache; {compiler} {flags} $F/{source}")) + "/values"
}

fn probed(program: &str, options: &[&str], functions: &str) -> Trace {
    let spec = functions
        .split(';')
        .map(|function| format!("uprobe:{program}:{function}"))
        .collect::<Vec<_>>()
        .join(",");
    let trace = trace(&[options, &["--no-syscalls", "-e", &spec, program]].concat());
    assert!(trace.run.status.success(), "{}", trace.run.stderr);
    trace
}

/// A call's arguments and its result, with what they point to in place of pointers.
pub fn call(trace: &Trace, function: &str) -> Value {
    let event = trace.one("return", &format!("probe_values:{function}"));
    let mut found = event["args"].as_object().unwrap().clone();
    found.insert("$retval".into(), event["value"].clone());
    found.extend(event["pointees"].as_object().cloned().unwrap_or_default());
    found.into()
}

/// Only ptrace reads a float that is in a register.
pub fn float(value: f64) -> Value {
    let reason = "it is in a vector register, which only --engine ptrace reads";
    if uses_ptrace() { json!(value) } else { json!({"unknown": true, "reason": reason}) }
}

/// As near as this JSON reader comes to it.
fn wide(number: impl ToString) -> Value {
    serde_json::from_str(&number.to_string()).unwrap()
}

fn record() -> Value {
    json!({
        "colour": "GREEN", "low": 5, "high": 300, "delta": -3, "half": 0x201, "bytes": [1, 2],
        "corner": {"x": 1, "y": 2}, "tag": "abcd", "name": "text", "grid": [[1, 2], [3, 4]],
    })
}

#[test]
fn c_structures_are_shown_wherever_they_are_passed() {
    needs!("clang");
    for compiler in
        ["gcc -O0", "gcc -O2 -fno-ipa-cp", "gcc -O2 -gdwarf-3", "clang -O0", "clang -O2"]
    {
        let trace = probed(
            &built(compiler, "values.c"),
            &[],
            "mixed/return/;record/return/;wide/return/;name/return/",
        );
        let mixed = |n| json!({"x": float(1.5), "y": float(-2.25), "n": n, "on": 1});
        assert_eq!(
            call(&trace, "mixed"),
            json!({"m": mixed(7), "d": float(0.5), "$retval": mixed(8)}),
            "{compiler}"
        );
        assert_eq!(
            call(&trace, "record"),
            json!({"r": record(), "after": 1, "$retval": {"a": 1, "b": 2, "c": 3}}),
            "{compiler}"
        );
        let huge = json!({"n": wide(-1_i128 << 100), "u": wide(1_u128 << 127), "$retval": wide(-1_i128 << 101)});
        assert_eq!(call(&trace, "wide").to_string(), huge.to_string(), "{compiler}");
        assert_eq!(call(&trace, "name")["$retval"], "first", "{compiler}");
        assert_eq!(
            trace.run.stderr.matches("--engine ptrace").count(),
            usize::from(!uses_ptrace())
        );
    }
    let trace = probed(&built("gcc -O2 -m32", "values.c"), &[], "record/return/;mixed/return/");
    assert_eq!(
        call(&trace, "record"),
        json!({"r": record(), "after": 1, "$retval": {"a": 1, "b": 2, "c": 3}})
    );
    assert_eq!(call(&trace, "mixed")["d"], 0.5);
}

#[test]
fn a_cycle_or_a_wild_pointer_costs_only_its_own_value() {
    needs!();
    let trace = probed(&built("gcc -O0", "values.c"), &["--deref", "8"], "walk/deref=2/");
    let [cycle, wild, null] = trace.all("probe", "")[..] else { panic!("{:?}", trace.events) };
    let inner = json!({"id": 1, "next": cycle["args"]["n"], "note": cycle["pointees"]["n"]["next"]["note"]});
    assert_eq!(cycle["pointees"], json!({"n": {"id": 1, "next": inner, "note": "first"}}));
    assert_eq!(
        wild["pointees"],
        json!({"n": {"id": 2, "next": {"unreadable": "0x8"}, "note": {"unreadable": "0x10"}}})
    );
    assert_eq!((&null["args"], null.get("pointees")), (&json!({"n": null}), None));
    let deepest = probed(&built("gcc -O0", "values.c"), &["--deref", "8"], "walk/nr=1/");
    assert_eq!(deepest.one("probe", "").to_string().matches("\"id\":1").count(), 8);
    assert!(rtrace(&["--deref", "9", "true"]).stderr.contains("from 0 to 8"));
}

#[test]
fn args_after_and_filter_reach_into_values() {
    needs!();
    let program = built("gcc -O0", "values.c");
    let trace = probed(
        &program,
        &[],
        r#"record/args="r.delta r.half r.corner r.tag:bytes[2]"/;fill/args="*count",after="*out *count"/"#,
    );
    let expected = json!([{"delta": -3, "half": 0x201, "corner": {"x": 1, "y": 2}, "tag": {"hex": "6162"}}, {"*count": 0}]);
    assert_eq!(trace.column("probe", "", "/args"), expected);
    assert_eq!(
        trace.one("return", "")["after"],
        json!({"*out": {"a": 7, "b": 8, "c": 9}, "*count": 3})
    );
    let hits = |function: &str| probed(&program, &[], function).all("probe", "").len();
    assert_eq!(
        [r#"walk/filter="n->id == 2"/"#, r#"walk/filter="n.next.id == 1 || n == 0"/"#].map(hits),
        [1, 2]
    );
    assert_eq!(
        [
            r#"record/filter="r.delta < -2 && r.name == text"/"#,
            r#"record/filter="r.grid[1][0] != 3"/"#
        ]
        .map(hits),
        [1, 0]
    );
    let wrong = rtrace(&["-e", &format!("uprobe:{program}:walk/filter=n.ident == 2/"), &program]);
    assert!(
        wrong.status.code() == Some(2) && wrong.stderr.contains("no field ident"),
        "{}",
        wrong.stderr
    );
}

#[test]
fn cpp_strings_and_vectors_are_shown_from_both_libraries() {
    needs!("g++", "clang++");
    let compilers = [
        "g++ -O0",
        "g++ -O2 -fdebug-types-section -gdwarf-4",
        "clang++ -O2",
        "clang++ -O2 -stdlib=libc++",
    ];
    for compiler in compilers {
        let program = built(&format!("{compiler} -std=c++17"), "values.cc");
        let trace = probed(
            &program,
            &["-s", "50"],
            "join/return,name=probe_values:join/;lengths/return/;Item::total/return/;pass/return/;pack/return/",
        );
        let (long, words) = ("x".repeat(40), json!(["", "two", "y".repeat(30)]));
        let joined = json!({"first": "short", "second": long, "third": "a\0b", "$retval": format!("short{long}a\0b")});
        assert_eq!(call(&trace, "join"), joined, "{compiler}");
        assert_eq!(
            call(&trace, "lengths"),
            json!({"words": words, "$retval": [0, 3, 30]}),
            "{compiler}"
        );
        assert_eq!(
            call(&trace, "Item::total"),
            json!({"this": {"id": 7, "name": "pen"}, "count": 3, "$retval": 21}),
            "{compiler}"
        );
        assert_eq!(
            call(&trace, "pass"),
            json!({"owner": {"held": 40}, "n": 3, "$retval": {"held": 43}}),
            "{compiler}"
        );
        assert_eq!(
            Vec::from_iter(call(&trace, "pack").as_object().unwrap().values()),
            [3, 4, 5, 12],
            "{compiler}"
        );
        let hits = |filter| {
            probed(&program, &[], &format!("lengths/filter=\"{filter}\"/")).all("probe", "").len()
        };
        assert_eq!(["words[1] == two", "words[2] ~ *x"].map(hits), [1, 0], "{compiler}");
    }
}

#[test]
fn rust_values_are_shown_as_arguments_and_as_results() {
    needs!("rustc");
    let expected = json!({
        "text": "text", "string": "owned", "lists": [[1, 2], []], "tuple": {"0": 9, "1": 1},
        "triple": {"0": 1, "1": 2, "2": 3}, "small": {"0": 1, "1": 2, "2": 3}, "array": [1, 2, 3],
        "wide": wide(-1_i128 << 100), "none": "None", "some": {"Some": 200}, "niche": {"Some": "inside"},
        "no_string": "None", "flag": {"Some": 0}, "ok": {"Ok": 5}, "uneven": {"Err": 6},
        "error": {"Err": "failed"}, "dot": "Dot", "line": {"Line": [-1, 2]},
        "label": {"Label": {"text": "hi"}}, "boxed": {"0": 4, "1": 5},
        "request": {"id": 7, "path": "/index", "tags": ["a", "bc"], "parent": "None"},
    });
    for compiler in ["rustc", "rustc -O"] {
        let program = built(compiler, "values.rs");
        let trace = probed(&program, &[], "values::echo_*/return/;values::split/return/");
        assert_eq!(
            call(&trace, "values::split"),
            json!({"text": "12,3", "$retval": {"Ok": [12, 3]}}),
            "{compiler}"
        );
        for (name, value) in expected.as_object().unwrap() {
            let found = call(&trace, &format!("values::echo_{name}"));
            assert_eq!(
                found.to_string(),
                json!({"given": value, "$retval": value}).to_string(),
                "{compiler} {name}"
            );
        }
        let filters = [
            "request/filter=given.id == 7 && given.path ~ '*dex'",
            "some/filter=given.Some > 200",
            "dot/filter=given == Dot",
        ];
        let hits = |filter| {
            probed(&program, &[], &format!("values::echo_{filter}/")).all("probe", "").len()
        };
        assert_eq!(filters.map(hits), [1, 0, 1], "{compiler}");
    }
}

/// What each module of results.rs returns. Those with `c_` before the name return the same.
fn small_results() -> Value {
    let (pair, floats) = (json!({"0": -1, "1": 2}), json!({"0": 1.5, "1": 2.5}));
    json!({
        "pair": pair, "bytes": {"0": 1, "1": 2}, "floats": floats, "mixed": {"0": 1.5, "1": 2},
        "triple": {"0": 1, "1": 2, "2": 3}, "metres": {"0": 1.5}, "point": {"0": [1.5, 2.5]},
        "text": {"0": "text"}, "nested": {"0": pair}, "id": {"Some": {"0": 7}},
        "tuple": {"0": 1, "1": 2}, "either": {"Right": 7},
    })
}

/// The returns are those of every function in the modules of results.rs.
pub fn assert_small_results(returns: &[&Value], build: &str) {
    let (expected, mut faults) = (small_results(), Vec::new());
    for event in returns {
        let name = event["name"].as_str().unwrap();
        let (way, module) = name.rsplit("::").next().zip(name.rsplit("::").nth(1)).unwrap();
        let (found, expected) = (&event["value"], &expected[module.trim_start_matches("c_")]);
        let must_be_known = ["pair", "tuple", "id"].contains(&module) && !way.starts_with("c_");
        if !is_right(expected, found).unwrap_or(!must_be_known) {
            faults.push(format!("{name} = {found}"));
        }
    }
    assert!(faults.is_empty(), "{build}: {faults:#?}");
    // Each of 22 modules has six functions, and calls one of them twice more.
    assert_eq!(returns.len(), 22 * 8, "{build}");
}

#[test]
fn a_small_rust_result_is_never_read_by_the_wrong_convention() {
    needs!("rustc");
    for compiler in ["rustc", "rustc -O", "rustc -C opt-level=s"] {
        let program = built(compiler, "results.rs");
        let trace = probed(&program, &[], "results::*::*/return/");
        assert_small_results(&trace.all("return", ""), compiler);
    }
}

#[test]
fn a_rust_structure_on_the_stack_is_told_from_a_pointer_to_one() {
    needs!("rustc");
    for compiler in ["rustc", "rustc -O"] {
        let trace = probed(&built(compiler, "crowded.rs"), &[], "crowded::in_*::*s/return/");
        let functions = ["lends", "adds", "follows", "counts"];
        for name in functions.iter().flat_map(|it| [format!("rust::{it}"), format!("c::{it}")]) {
            let given = &call(&trace, &format!("crowded::in_{name}"))["given"];
            // To pass the pointer on takes the same code as to pass on the first field.
            let may_be_unknown = !["rust::adds", "c::lends"].contains(&&*name);
            let is_right = given["1"] == 8 && given["2"] == 9 && given["3"] == 10;
            assert!(
                is_right || (may_be_unknown && given["unknown"] == true),
                "{compiler} {name}: {given}"
            );
        }
    }
}

pub fn go_program(flags: &str) -> String {
    built(&format!("go build {flags}"), "values.go")
}

#[test]
fn a_go_argument_that_growing_the_stack_has_lost_is_unknown() {
    needs!("go");
    let trace = probed(&go_program(""), &[], "main.forget/return/;main.grow/return/");
    let (forgot, grown) = (call(&trace, "main.forget"), call(&trace, "main.grow"));
    assert!(forgot["ignored"]["unknown"] == true && forgot["$retval"] == 3, "{forgot}");
    assert_eq!([&grown["ignored"], &grown["scale"]], [&json!(78), &float(2.5)]);
}

#[test]
fn go_values_follow_its_own_convention() {
    needs!("go");
    let request = json!({"id": 7, "path": "/index", "tags": ["a", "bc"]});
    for flags in ["", "-gcflags=-N"] {
        let functions = r#"main.serve/return/;main.small/return/;main.fail/return/;main.same/return/;main.(*box).put/return,args="x n"/;main.(*request).read/args=*r,after=buffer:string[$retval]/"#;
        let trace = probed(&go_program(flags), &[], functions);
        let served = call(&trace, "main.serve");
        assert_eq!(
            [&served["r"], &served["grid"], &served["last"], &served["$retval"]],
            [&request, &json!([-1, 2]), &json!(1), &json!([6, null])],
            "{flags}"
        );
        assert_eq!(call(&trace, "main.small")["x"], 2, "{flags}");
        let failed = json!({"cause": {"s": "EOF"}, "detail": "main.request", "$retval": ["failed!", [1, 2], {"s": "no"}]});
        assert_eq!(call(&trace, "main.fail"), failed, "{flags}");
        assert_eq!(
            call(&trace, "main.same"),
            json!({"x": "text", "n": 1, "$retval": "text"}),
            "{flags}"
        );
        assert_eq!(
            call(&trace, "main.(*box).put"),
            json!({"x": 5, "n": 6, "$retval": null}),
            "{flags}"
        );
        let read = trace.one("return", "probe_values:main.(*request).read");
        assert_eq!(
            [&read["args"]["*r"], &read["after"]["buffer"]],
            [&request, &json!("/index")],
            "{flags}"
        );
    }
}

#[test]
fn text_csv_and_a_recording_show_the_same_values() {
    needs!("rustc", "go", "perf");
    let (folder, rust, go) = (Folder::new(), built("rustc", "values.rs"), go_program(""));
    let options = format!(
        "-s 2 -e 'uprobe:{rust}:values::echo_*/return/,uprobe:{go}:main.serve/return/' sh -c '{rust}; {go}'"
    );
    let text = folder.output(&format!("$R -o - --no-syscalls {options}"));
    for shown in [
        "(given: Some(200)) = Some(200)",
        "= Label {text: \"hi\"}",
        "= Line(-1, 2)",
        "= [1, 2, ...]",
        "= -1267650600228229401496703205376",
        " -> {id: 7, path: \"/i\"..., tags: [\"a\", \"bc\"], parent: None}",
        "= (6, nil)",
    ] {
        assert!(text.contains(shown), "{shown}\n{text}");
    }
    let csv = folder.output(&format!("$R -o - --format csv --fields args,ret {options}"));
    assert!(csv.contains("\"given=Line(-1, 2)\",\"Line(-1, 2)\"\n"), "{csv}");
    let replayed = folder
        .output(&format!("$R record -q {options}; perf script > by-perf; $R script --format text"));
    let values = |text: &str| -> Vec<String> {
        let lines = text.lines().filter_map(|line| line.split_once("probe_values:"));
        lines
            .map(|(_, rest)| rest.split(' ').filter(|word| !word.starts_with("0x")).collect())
            .collect()
    };
    assert_eq!((values(&replayed), values(&text).len()), (values(&text), 44));
    assert!(folder.output("cat by-perf").contains("given=\"te\"..."));
}

#[test]
fn libc_shows_buffers_flags_and_structures_with_or_without_debug_info() {
    needs!();
    let source = r#"
        #include <arpa/inet.h>
        #include <fcntl.h>
        #include <sys/stat.h>
        #include <unistd.h>
        int main(void) {
            struct sockaddr_in to = {AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}};
            struct stat found;
            char text[9];
            int file = open("file", O_RDWR | O_CREAT, 0600);
            write(file, "hello", 5), lseek(file, 1, SEEK_SET), read(file, text, 9), fstat(file, &found), fstat(-1, &found);
            return connect(socket(AF_INET, SOCK_DGRAM, 0), (void *)&to, sizeof to);
        }"#;
    for (flags, file) in [("-static", "./user"), ("", "/lib/x86_64-linux-gnu/libc.so.6")] {
        let spec = ["open", "write", "read", "fstat", "connect"]
            .map(|name| format!("uprobe:{file}:{name}/return/"))
            .join(",");
        let text = Folder::new().output(&format!(
            "echo '{source}' | cc -w {flags} -xc - -o user; $R -o - --no-syscalls -e {spec} ./user"
        ));
        for shown in [
            ": O_RDWR|O_CREAT) = 3",
            " -> \"hello\", ",
            "= 4 after {buf: \"ello\"}",
            "st_size=5",
            ") = -1\n",
            "sin_port=htons(9)",
        ] {
            assert!(text.contains(shown), "{shown}\n{text}");
        }
    }
}

#[test]
fn the_plaintext_of_a_tls_connection_is_shown() {
    needs!("openssl", "curl", "gnutls-cli");
    let folder = Folder::new();
    folder.run(
        r#"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout key -out cert 2> log
           echo 'the secret page' > page
           openssl s_server -accept 127.0.0.1:0 -key key -cert cert -WWW > log 2>&1 & trap "kill $!" EXIT
           until port=$(grep -oP 'ACCEPT .*:\K\d+' log); do sleep 0.05; done
           $R -o openssl -s 200 --no-syscalls -e 'probe_libssl:SSL_read*/return/,probe_libssl:SSL_write*' -- \
               curl -sk --noproxy '*' https://127.0.0.1:$port/page
           { printf 'GET /page HTTP/1.0\r\n\r\n'; sleep 1; } | $R -o gnutls -s 200 --no-syscalls \
               -e 'probe_libgnutls:gnutls_record_recv/return/,probe_libgnutls:gnutls_record_send' -- \
               gnutls-cli --insecure -p $port 127.0.0.1 || true"#,
    );
    for library in ["openssl", "gnutls"] {
        let text = folder.output(&format!("cat {library}"));
        assert!(
            text.contains("-> \"GET /page HTTP/1.") && text.contains("the secret page\\n\"}"),
            "{text}"
        );
    }
}
