//! `libcall:` shows the calls that a file makes into others, however it was linked.

use std::process::Command;

use crate::support::*;

const BUILDS: [&str; 8] = [
    "cc -O2 -Wl,-z,lazy",
    "cc -O0 -no-pie -fno-pie -Wl,-z,now",
    "cc -O2 -fno-plt",
    "clang -O2 -fno-plt",
    "cc -O2 -fcf-protection -Wl,-z,ibtplt",
    "cc -O2 -fuse-ld=lld",
    "cc -O2 -fuse-ld=mold -s",
    "cc -O2 -m32",
];

fn program(compiler: &str) -> String {
    build(&format!("{compiler} -w -fno-builtin -U_FORTIFY_SOURCE $F/imports.c -o imports"))
        + "/imports"
}

pub fn names(events: &[Value], kind: &str) -> String {
    let name = |event: &&Value| event["name"].as_str().unwrap().replace("libcall:", "");
    select(events, kind, "").iter().map(name).collect::<Vec<_>>().join(" ")
}

/// The events of `libcall:*` for the fixture.
pub fn assert_all_calls(events: &[Value], context: &str) {
    let start = "strdup setenv strlen getenv snprintf puts puts puts free _setjmp";
    // A compiler may work out the arguments in either order.
    let found = |kind| names(events, kind).replace("getenv strlen", "strlen getenv");
    assert_eq!(
        found("probe"),
        format!("{start} qsort longjmp vfork _exit waitpid exit"),
        "{context}"
    );
    assert_eq!(found("return"), format!("{start} vfork waitpid"), "{context}");
    let returned = |name: &str| select(events, "return", &format!("libcall:{name}"))[0];
    let strlen = returned("strlen");
    assert_eq!((&strlen["args"]["s"], &strlen["value"]), (&json!("seven"), &json!(5)), "{context}");
    assert_eq!(returned("getenv")["args"]["name"], "SHADE", "{context}");
    assert_eq!(returned("snprintf")["value"], "teal -5 1.5 se ff%! last 1".len(), "{context}");
}

#[test]
fn every_way_of_linking_gives_the_same_calls() {
    needs!("clang", "ld.lld", "mold");
    for compiler in BUILDS {
        let trace = trace(&["--no-syscalls", "-e", "libcall:*", &program(compiler)]);
        assert!(trace.run.status.success(), "{compiler}: {}", trace.run.stderr);
        assert_all_calls(&trace.events, compiler);
    }
}

#[test]
fn a_format_has_its_arguments_live_and_in_a_recording() {
    needs!();
    let (folder, program) = (Folder::new(), program(BUILDS[0]));
    folder.output(&format!("$R record -q -e libcall:snprintf {program}"));
    for trace in [trace(&["-e", "libcall:snprintf", &program]), folder.replay("")] {
        let mut found = trace.one("probe", "libcall:snprintf")["args"]["..."].clone();
        let float = found.as_array_mut().unwrap().remove(2);
        assert!(if uses_ptrace() { float == 1.5 } else { float["unknown"] == true }, "{float}");
        assert_eq!(found, json!(["teal", -5, 2, "se", 255, 33, "last", 1]));
    }
}

#[test]
fn the_sequence_is_that_of_ltrace() {
    needs!("ltrace");
    for command in ["/bin/ls /usr", "/usr/bin/sort /etc/passwd", "/bin/date -d @0"] {
        let folder = Folder::new();
        let expected = folder.output(&format!(
            "ltrace -o calls {command} >/dev/null; sed -nE 's/^([A-Za-z_0-9]+)\\(.*/\\1/p' calls"
        ));
        // sort looks for ignored signals, and ltrace does not hand down an ignored SIGINT.
        let ours = "env --default-signal=INT $R --format json -o json --no-syscalls -e 'libcall:*'";
        let json = folder.output(&format!("{ours} {command} >/dev/null; cat json"));
        let found = names(&parse_lines(&json), "probe");
        let program = command.split(' ').next().unwrap();
        // ltrace does not see the calls of a function whose address the program also takes.
        let unseen = shell_output(&format!("readelf -rW {program} | grep GLOB_DAT"));
        let same: Vec<_> =
            found.split(' ').filter(|name| !unseen.contains(&format!(" {name}@"))).collect();
        assert_eq!(same, expected.lines().collect::<Vec<_>>(), "{command}");
        assert!(same.len() > 20, "{command}");
    }
}

#[test]
fn an_exception_is_no_return() {
    needs!("g++");
    let source =
        "#include <string>\nint main(int count, char **) { std::string text; int caught = 0;
        for (int i = 0; i < 2; i++) try { text.reserve(i ? -count : 20); } catch (...) { caught++; }
        try { text.at(count + 5); } catch (...) { caught++; } return caught != 2; }";
    let folder = build(&format!("g++ -O2 -x c++ - -o throwing <<'END'\n{source}\nEND"));
    let trace = trace(&[
        "--no-syscalls",
        "-e",
        "libcall:*reserve*,libcall:*throw*",
        &(folder + "/throwing"),
    ]);
    assert!(trace.run.status.success(), "{}", trace.run.stderr);
    let counts = ["probe", "return"].map(|kind| trace.all(kind, "").len());
    assert_eq!(counts, [3, 1], "{:?}", trace.events);
}

#[test]
fn a_return_shows_nothing_that_the_caller_does_after_it() {
    let source = "#include <stdlib.h>\n#include <string.h>\nint main(void) { char text[8];
        strcpy(text, \"before\"); *(volatile char *)text = 'B'; volatile long size = labs(-7);
        return *(volatile char *)labs(size - 7); }";
    let folder = build(&format!("cc -O2 -fno-builtin -xc - -o after <<'END'\n{source}\nEND"));
    let events = "libcall:labs,libcall:strcpy/after=dest:string/";
    let trace = trace(&["--no-syscalls", "-e", events, &(folder + "/after")]);
    let returns = trace.all("return", "");
    assert_eq!(returns[0]["after"]["dest"], "before", "{:?}", trace.events);
    // The program dies of the last result.
    assert_eq!(returns[1..].iter().map(|event| &event["value"]).collect::<Vec<_>>(), [7, 0]);
}

#[test]
fn from_chooses_a_plug_in_whose_calls_to_itself_are_left_out() {
    needs!();
    let library = build("cc -O2 -g -shared -fPIC $F/plug_in.c -o libplug.so") + "/libplug.so";
    let event = format!("libcall:*/from={}/", library.replace("plug.so", "plug*"));
    let trace = trace(&["--no-syscalls", "-e", &event, &program(BUILDS[0]), &library]);
    assert_eq!(names(&trace.events, "return"), "getenv", "{}", trace.run.stderr);
}

#[test]
fn arguments_come_from_the_debug_info_of_the_library_or_are_left_out() {
    needs!();
    for (flags, expected) in [
        ("-g", json!({"a": 1, "b": 2, "c": 3, "d": 4, "e": 5, "f": 6, "g": 7, "h": 8})),
        ("-s", json!({})),
    ] {
        let folder = build(&format!(
            "cc -O2 {flags} -shared -fPIC $F/plug_in.c -o libplug.so
             echo 'long eighth(); int main() {{ return eighth(1L, 2L, 3L, 4L, 5L, 6L, 7L, 8L) - 8; }}' |
                 cc -O2 -x c - -L. -lplug -Wl,-rpath,$PWD -o user"
        ));
        let trace = trace(&["-e", "libcall:eighth", &(folder + "/user")]);
        let returned = trace.one("return", "libcall:eighth");
        assert_eq!((&returned["args"], &returned["value"]), (&expected, &json!(8)));
    }
}

#[test]
fn exclusions_stacks_and_attaching_work() {
    needs!();
    let program = program(BUILDS[0]);
    let found = |events: &str| trace(&["--no-syscalls", "-e", events, &program]);
    assert_eq!(names(&found("libcall:str*,libcall:!strdup").events, "probe"), "strlen");
    let rest = names(&found("libcall:!puts,!libcall:s*,libcall:!_*").events, "probe");
    assert_eq!(rest, "getenv free qsort longjmp vfork waitpid exit");
    assert_eq!(symbols(found("libcall:strlen/max-stack=2/").one("probe", "")), ["measure", "main"]);
    assert!(rtrace(&["-e", "libcall:strlem", &program]).stderr.contains("did you mean strlen"));

    let mut target = Running::start(Command::new(&program).arg("wait"));
    target.await_output("ready");
    let mut tracer =
        Running::start(Command::new(RTRACE).args(["-e", "libcall:strlen", "-p", &target.id()]));
    tracer.await_message("rtrace: ");
    target.finish();
    tracer.await_message("libcall:strlen(s: \"seven\") = 5");
}
