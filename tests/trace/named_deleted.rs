//! The kernel adds " (deleted)" to the path of a deleted file, and a live file's name may end so too.

use std::process::Command;

use crate::support::*;

const ENGINES: [&str; 2] = ["kernel", "ptrace"];

fn last_part(path: &Value) -> &str {
    path.as_str().unwrap_or("?").rsplit('/').next().unwrap()
}

#[test]
fn descriptors_and_working_folders_are_deleted_only_if_they_are() {
    needs!();
    let program = fixture("named_deleted", "");
    for engine in ENGINES {
        let trace = trace(&["--engine", engine, "-y", "-e", "fsync,faccessat", &program]);
        let shown = |call: &Value| {
            let file = call["args"].as_object().unwrap().values().next().unwrap();
            (last_part(&file["path"]).to_owned(), file["deleted"] == true)
        };
        let shown: Vec<_> = trace.all("syscall", "").into_iter().map(shown).collect();
        let told = parse_lines(&trace.run.stdout);
        let told: Vec<_> =
            told.iter().map(|it| (last_part(&it[0]).to_owned(), it[1] == true)).collect();
        assert_eq!((shown.len(), shown), (10, told), "{engine}");
    }
}

/// `main (deleted)` waits for its input, and then calls getppid through `lib (deleted)`.
fn programs(flags: &str) -> Folder {
    let folder = Folder::new();
    folder.run(&format!(
        r#"cc -w -shared -fPIC {flags} -x c - -o 'lib (deleted)' <<<'int inner() {{ return getppid() < 0; }}'
        cc -w {flags} -x c - -x none "$PWD/lib (deleted)" -o 'main (deleted)' <<<'
            int outer() {{ return inner(); }}
            int main() {{ char byte; write(1, "ready\n", 6); read(0, &byte, 1); return outer(); }}'"#
    ));
    folder
}

/// The files of the frames of `inner` and `outer`.
fn files(call: &Value) -> [&str; 2] {
    ["inner", "outer"].map(|name| {
        let frame = call["stack"].as_array().unwrap().iter().find(|it| it["symbol"] == name);
        last_part(&frame.unwrap_or_else(|| panic!("no {name} in {call}"))["module"])
    })
}

#[test]
fn frames_keep_the_whole_names_of_their_files_live_and_replayed() {
    needs!();
    for flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let folder = programs(flags);
        let program = format!("{}/main (deleted)", folder.path().display());
        for engine in ENGINES {
            let live = trace(&["--engine", engine, "-k", "-e", "getppid", &program]);
            folder.run(&format!(
                "$R record --engine {engine} --call-graph dwarf -e getppid '{program}'"
            ));
            for trace in [live, folder.replay("")] {
                let found = files(trace.one("syscall", "getppid"));
                assert_eq!(found, ["lib (deleted)", "main (deleted)"], "{engine} {flags}");
            }
        }
    }
}

#[test]
fn a_running_program_is_probed_and_named_whether_it_is_deleted_or_only_called_so() {
    needs!();
    let cases = [
        ("main (deleted)", "true"),
        ("main (deleted)", "rm 'main (deleted)'"),
        // The copy has the same build-id, and the name that /proc shows.
        ("main", "rm main"),
    ];
    for (engine, (name, change)) in ENGINES.into_iter().flat_map(|it| cases.map(|case| (it, case)))
    {
        let folder = programs("");
        folder.run("cp 'main (deleted)' main");
        let mut target = Running::start(&mut Command::new(folder.path().join(name)));
        target.await_output("ready");
        folder.run(change);
        let events = "read,getppid,libcall:inner";
        let options = ["--engine", engine, "-k", "-e", events, "--format", "json", "-o", "-", "-p"];
        let mut tracer = Running::start(Command::new(RTRACE).args(options).arg(target.id()));
        tracer.await_output("\"read\"");
        target.finish();
        let events = parse_lines(&tracer.finish());
        let call = select(&events, "syscall", "getppid")[0];
        assert_eq!(files(call), ["lib (deleted)", name], "{engine}: {change}");
        assert!(events.iter().any(|it| it["name"] == "libcall:inner"), "{engine}: {change}");
    }
}
