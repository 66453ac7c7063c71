//! The standard libraries' containers, against what each fixture prints of them by its own library.

use crate::support::*;

fn built(compiler: &str, extension: &str) -> String {
    let flags = if extension == "go" { "-o types" } else { "-g -o types" };
    let script =
        format!("export GOCACHE=$PWD/../go-cache; {compiler} {flags} $F/library_types.{extension}");
    build(&script) + "/types"
}

/// What the program prints, and each line of the trace from its first parenthesis on, without addresses.
fn lines(program: &str, options: &str, functions: &str) -> (String, Vec<String>) {
    let spec: Vec<_> = functions.split(' ').map(|it| format!("uprobe:{program}:{it}")).collect();
    let run = Folder::new().run(&format!(
        "$R -qq --no-syscalls {options} -e '{}' -o trace {program}
         sed -E '/--- SIG/d; s/^[^:]*:[^(]*//; s/0x[0-9a-f]+ -> //g' trace >&2",
        spec.join(",")
    ));
    (run.stdout, run.stderr.lines().map(Into::into).collect())
}

fn cpp_compilers() -> Vec<String> {
    let mut all = [
        "g++ -O0",
        "g++ -O1 -D_GLIBCXX_USE_CXX11_ABI=0",
        "clang++ -O0",
        "clang++ -O0 -stdlib=libc++",
    ]
    .map(String::from)
    .to_vec();
    all.extend(others("RTRACE_OTHER_CXX"));
    all
}

/// More compilers can be named in this variable, with a semicolon between each two.
fn others(variable: &str) -> Vec<String> {
    std::env::var(variable).iter().flat_map(|list| list.split(';')).map(Into::into).collect()
}

#[test]
fn cpp_containers_are_what_their_iterators_give() {
    needs!("clang++");
    for compiler in cpp_compilers() {
        let program = built(&format!("{compiler} -std=c++17"), "cc");
        let spec = format!("uprobe:{program}:*take<*");
        let trace = trace(&["--no-syscalls", "-s", "2000", "--deref", "2", "-e", &spec, &program]);
        let (shown, printed) =
            (trace.column("probe", "", "/pointees/value"), parse_lines(&trace.run.stdout));
        assert_eq!(
            shown.as_array().unwrap().len(),
            printed.len(),
            "{compiler}: {}",
            trace.run.stderr
        );
        for (index, printed) in printed.iter().enumerate() {
            assert_eq!(
                &shown[index],
                printed,
                "{compiler}: {}",
                trace.all("probe", "")[index]["name"]
            );
        }

        let (_, shown) = lines(&program, "", "greet%return run inspect");
        let expected = [
            r#"(who: "bob", times: nullopt, at: {x: 3, y: 4}) = "bob3""#,
            "(action: twice)",
            "(damaged: ?, broken: ?, after: 3)",
        ];
        assert_eq!(shown, expected, "{compiler}");
    }
}

#[test]
fn a_container_is_cut_filtered_and_replayed() {
    needs!();
    let (folder, program) = (Folder::new(), built("g++ -O0 -std=c++17", "cc"));
    let event = |terms| format!("-e 'uprobe:{program}:*take<*{terms}' {program} > printed");
    folder.run(&format!(
        "$R --no-syscalls -s 2 --record perf.data --format json -o live {}",
        event("")
    ));
    let replay = folder.replay("");
    assert_eq!(replay.run.stdout, folder.output("cat live"));
    let (shown, printed) =
        (replay.column("probe", "", "/pointees/value"), parse_lines(&folder.output("cat printed")));
    assert_eq!(shown[2], printed[2]);
    assert_eq!(shown[3], json!({"items": printed[3].as_array().unwrap()[..2], "truncated": true}));

    let nested = format!(
        "-e 'uprobe:{program}:*take<std::unordered_map<std::__cxx11*/filter=\"value.outer.inner == value\"/'"
    );
    let text = folder.run(&format!("$R -qq --no-syscalls {nested} {program} > /dev/null")).stderr;
    assert!(text.ends_with(" -> {\"outer\": {\"inner\": \"value\"}})\n"), "{text}");
}

/// rtrace names no structure, and shows a set as a list.
fn comparable(text: &str) -> String {
    let text = ["Point ", " "].iter().fold(text.to_owned(), |text, word| text.replace(word, ""));
    text.replace("()", "{}").replace('{', "[").replace('}', "]")
}

#[test]
fn rust_containers_are_what_debug_prints() {
    needs!("rustc");
    for compiler in
        ["rustc".into(), "rustc -O".into()].into_iter().chain(others("RTRACE_OTHER_RUSTC"))
    {
        let program = built(&format!("{compiler} --edition 2021"), "rs");
        let (printed, shown) = lines(&program, "-s 2000 --deref 3", "library_types::take*");
        assert_eq!(shown.len(), printed.lines().count(), "{compiler}");
        for (shown, printed) in shown.iter().zip(printed.lines()) {
            assert_eq!(comparable(shown), comparable(&format!("(value: {printed})")), "{compiler}");
        }
    }
    let (_, shown) = lines(
        &built("rustc --edition 2021", "rs"),
        "",
        "library_types::share%return library_types::fail%return",
    );
    let expected = [
        r#"(point: {x: 40, y: 0}, name: "ab") = Ok(42)"#,
        r#"(code: 13) = Err(Os {code: 13, kind: PermissionDenied, message: "Permission denied"})"#,
    ];
    assert_eq!(shown, expected);
}

/// As Go's encoder has a map: an object whose keys are text.
fn as_object(value: &Value) -> Value {
    let Some(entries) = value.as_array().filter(|all| all.iter().all(Value::is_array)) else {
        return value.clone();
    };
    let key = |key: &Value| key.as_str().map_or_else(|| key.to_string(), Into::into);
    let object: serde_json::Map<_, _> =
        entries.iter().map(|entry| (key(&entry[0]), as_object(&entry[1]))).collect();
    assert_eq!(object.len(), entries.len(), "a key comes twice in {value}");
    object.into()
}

#[test]
fn go_maps_and_interfaces_have_their_values() {
    needs!("go");
    for compiler in ["go build".into(), "go build -buildmode=pie".into()]
        .into_iter()
        .chain(others("RTRACE_OTHER_GO"))
    {
        let program = built(&compiler, "go");
        let trace = trace(&[
            "--no-syscalls",
            "-s",
            "2000",
            "-e",
            &format!("uprobe:{program}:main.take*"),
            &program,
        ]);
        let shown: Vec<_> =
            trace.all("probe", "").iter().map(|it| as_object(&it["args"]["value"])).collect();
        assert_eq!(shown, parse_lines(&trace.run.stdout), "{compiler}");

        let held = [
            "int -> 4141",
            r#"string -> "text""#,
            "main.point -> {X: 1, Y: 2}",
            "*main.point -> {X: 3, Y: 4}",
            r#"[]string -> ["a", "b"]"#,
            "[2]bool -> [true, false]",
            r#"[]uint8 -> "bytes""#,
            "main.handle -> {target: NULL}",
            "*main.point -> NULL",
            "[]interface {} -> [float64 -> 1.5, nil]",
            "nil",
        ];
        assert_eq!(
            lines(&program, "--deref 1", "main.hold").1,
            held.map(|it| format!("(value: {it})")),
            "{compiler}"
        );

        let (_, shown) = lines(&program, "-s 64", "main.report main.send");
        let wrapped = r#"(err: *fmt.wrapError -> {msg: "saving: open /no/such: no such file or directory", err: *fs.PathError -> {Op: "open", Path: "/no/such", Err: syscall.Errno -> 2 /* No such file or directory */}})"#;
        assert_eq!(
            shown[..3],
            [r#"(err: *errors.errorString -> {s: "disk full"})"#, wrapped, "(err: nil)"],
            "{compiler}"
        );
        assert!(
            shown[3].starts_with("(err: *main.loop -> {next: *main.loop -> {next: "),
            "{}",
            shown[3]
        );
        assert_eq!(
            shown[4..],
            [
                r#"(data: "h\303\251llo\n", action: main.idle)"#,
                "(data: [1, 255], action: main.idle)"
            ]
        );
    }
    let program = built("go build", "go");
    let trace = trace(&[
        "--no-syscalls",
        "-e",
        &format!("uprobe:{program}:main.report,uprobe:{program}:main.send"),
        &program,
    ]);
    let [error, .., text, _] = trace.all("probe", "")[..] else { panic!("{}", trace.run.stderr) };
    assert_eq!(
        [&error["args"]["err"], &error["pointees"]["err"]],
        [&json!("*errors.errorString"), &json!({"s": "disk full"})]
    );
    assert_eq!(text["args"]["data"], json!("héllo\n".as_bytes()));
}

#[test]
fn go_with_cgo_has_its_values_and_its_names_when_stripped() {
    needs!("go");
    let source = r#"package main\nimport "C"\n//go:noinline\nfunc greet(s string, n int) int { return len(s) + n }\nfunc main() { greet("hello", 1) }\n"#;
    for compiler in ["go build".to_owned()].into_iter().chain(others("RTRACE_OTHER_GO")) {
        for (mode, linker) in [("exe", "bfd"), ("pie", "bfd"), ("pie", "lld")] {
            let command =
                format!("{compiler} -buildmode={mode} -ldflags=\"-extldflags=-fuse-ld={linker}");
            let folder = build(&format!(
                "export GOCACHE=$PWD/../go-cache CGO_ENABLED=1 CC=gcc; printf '{source}' > main.go
                 {command}\" -o whole main.go; {command} -s -w\" -o bare main.go"
            ));
            let (_, shown) = lines(&format!("{folder}/whole"), "", "main.greet%return");
            assert_eq!(shown, [r#"(s: "hello", n: 1) = 6"#], "{command}");
            assert_eq!(lines(&format!("{folder}/bare"), "", "main.greet").1, ["()"], "{command}");
        }
    }
}
