//! `--why`, on faults that are planted.

use crate::support::*;

const PYTHON: &str = "/usr/bin/python3";
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/why");

fn planting(program: &str, more: &str) -> Trace {
    let program = format!("{FIXTURES}/{program}");
    let found = trace(&[
        "--why",
        "-e",
        "%file,socket,bind,connect,getsockopt,recvfrom,%process,%creds,write,flock,fcntl,mmap,getppid",
        "--",
        PYTHON,
        "-B",
        &program,
        "trace.json",
        more,
    ]);
    assert!(found.run.status.success(), "{}", found.run.stderr);
    found
}

#[test]
fn each_planted_fault_is_given_its_cause_and_no_other_failure_is() {
    needs!(PYTHON);
    let found = planting("planted.py", "");
    let (planted, calls) = (parse_lines(&found.run.stdout), found.all("syscall", ""));
    assert!(planted.len() >= 60, "{}", planted.len());
    let mut wrong = Vec::new();
    for fault in planted {
        let last = calls
            .iter()
            .rfind(|call| call["pid"] == fault["pid"] && call.get("why").is_some())
            .unwrap();
        let why = &last["why"];
        if [&why["cause"], &why["subject"], &why["pid"]]
            != [&fault["cause"], &fault["subject"], &fault["holder"]]
        {
            wrong.push(format!("{fault}: {} {} {why}", last["name"], last["errno"]));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn in_random_trees_each_denial_is_blamed_on_a_file_whose_mending_changes_the_result() {
    needs!(PYTHON);
    let mended =
        parse_lines(&planting("random_trees.py", "300").run.stdout)[0]["mended"].as_u64().unwrap();
    assert!(mended > 100, "{mended}");
}

#[test]
fn a_cause_stands_under_its_call_and_a_replay_says_the_same() {
    needs!("setpriv");
    let folder = Folder::new();
    let live = folder.output(
        "unset LD_LIBRARY_PATH; chmod 755 .; mkdir -m 750 app; touch app/a.conf
        $R --why --record perf.data -o - -- setpriv --reuid 65534 --regid 65534 --clear-groups cat app/a.conf || true",
    );
    let call = r#"openat(AT_FDCWD, "app/a.conf", O_RDONLY) = -1 EACCES (Permission denied)"#;
    let why = format!(
        "why: {}/app is 0750 root:root, so nobody (65534) cannot search it",
        folder.path().display()
    );
    let lines: Vec<_> = live.lines().map(str::trim).collect();
    assert!(
        matches!(lines[..], [first, second, "", _, suspect, again]
        if first.ends_with(call) && suspect.ends_with(call) && second == why && again == why),
        "{live}"
    );
    assert_eq!(folder.output("$R script --why"), live);
}

#[test]
fn commands_that_succeed_are_blamed_for_nothing() {
    needs!("git", PYTHON);
    let said = shell_output(&format!(
        "git init -q .; echo 'int main() {{}}' >a.c
        $R --why -o why -- sh -c 'git status; {PYTHON} -c \"import json, ssl\"; cc a.c' >/dev/null; cat why"
    ));
    assert_eq!(said, "");
}

#[test]
fn the_failure_that_the_error_message_names_comes_first() {
    needs!(PYTHON);
    let python = "import json, os; os.path.exists('before')\ntry: open('wanted.ini')\nfinally: os.path.exists('after')";
    let cases: [(&[&str], &str); 4] = [
        (&[PYTHON, "-c", python], "wanted.ini"),
        (&["sh", "-c", "test -e before; ls / >/dev/null; cat wanted; test -e after"], "wanted"),
        (&["bash", "-c", "true; no-such-tool; exit 3"], "no-such-tool"),
        (&["sh", "-c", "echo '#include \"wanted.h\"' | cc -xc -c -"], "wanted.h"),
    ];
    for (command, name) in cases {
        let found = trace(&[&["--why", "--"], command].concat());
        let paths = found.column("suspect", "", "/args/path");
        assert!(
            matches!(&paths.as_array().unwrap()[..], [only] if only.as_str().unwrap().ends_with(name)),
            "{paths}"
        );
        assert_eq!(found.all("syscall", "").len(), 0);
    }
}

#[test]
fn a_signal_that_kills_has_its_stack_and_one_that_is_handled_is_not_shown() {
    needs!(PYTHON);
    let code = "import os, signal\nsignal.signal(10, print)\ndef doom(): os.kill(os.getpid(), 10); os.abort()\ndoom()";
    let found = trace(&["--why", "--", PYTHON, "-c", code]);
    assert_eq!(found.one("signal", "")["name"], "SIGABRT");
    assert!(symbols(found.one("signal", "")).contains(&"doom"));
}

#[test]
fn a_file_that_has_changed_since_the_call_is_not_blamed() {
    needs!(PYTHON);
    kernel_engine_only!();
    // rtrace is stopped until the fault has moved from the folder to the file.
    let code = "import os, signal, time
os.chmod('.', 0o755); os.mkdir('a', 0o700); os.mknod('a/b', 0o644)
os.kill(os.getppid(), signal.SIGSTOP); time.sleep(0.1)
os.seteuid(65534); os.access('a/b', os.R_OK, effective_ids=True); os.seteuid(0)
time.sleep(0.05); os.chmod('a', 0o755); os.chmod('a/b', 0o600)
os.kill(os.getppid(), signal.SIGCONT)";
    let found = trace(&["--why", "-e", "faccessat2", "--", PYTHON, "-c", code]);
    let call = found.one("syscall", "faccessat2");
    assert_eq!((&call["errno"], call.get("why")), (&json!("EACCES"), Some(&Value::Null)));
}

#[test]
fn a_message_that_names_no_failure_leaves_no_suspect() {
    needs!(PYTHON);
    let found = trace(&["--why", "--", PYTHON, "-c", "import no_such_module"]);
    assert_eq!(found.column("suspect", "", "/args"), json!([]));
}

#[test]
fn a_command_that_cannot_start_is_refused_with_the_cause() {
    needs!();
    let run =
        shell("echo 'int main() {}' | cc -xc - -Wl,--dynamic-linker=/lib/no-ld.so; $R ./a.out");
    assert!(run.stderr.contains("a.out is /lib/no-ld.so, which does not exist"), "{}", run.stderr);
}

/// Its server never answers. The kernel refuses another user at once, but would keep root waiting.
#[test]
fn a_file_system_that_hangs_is_not_looked_into() {
    needs!("/dev/fuse", "setpriv");
    let said = shell_output(
        "chmod 755 .; mkdir hung; unshare -m bash -c 'exec 9<>/dev/fuse
        mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 none hung
        timeout -s KILL 20 $R --why -e openat --format json -o - -- setpriv --reuid 65534 cat hung/file
        test $? = 1'",
    );
    let rows = parse_lines(&said);
    let call = rows.iter().find(|row| row["args"]["path"] == "hung/file").unwrap();
    assert_eq!((&call["errno"], &call["why"]), (&json!("EACCES"), &Value::Null));
}

#[test]
fn a_container_is_judged_by_its_own_files_after_it_has_ended() {
    needs!();
    let said = shell_output(
        r#"echo 'int main() { setuid(7); return open("/etc/../secret", 0) < 0; }' | cc -w -static -xc - -o app
        mkdir root; $R --why -o - -- unshare -m sh -c 'mount -t tmpfs -o mode=755 none root; cd root
            mkdir etc old; cp ../app .; echo inner:x:7:7:::: >etc/passwd; touch secret; chmod 600 secret
            pivot_root . old; exec /app' || true"#,
    );
    assert!(said.contains("why: /secret is 0600 0:0, so inner (7) cannot read it"), "{said}");
}
