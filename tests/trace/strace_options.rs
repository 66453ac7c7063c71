//! strace's options as plain rtrace takes them, and the calls that only look as if they had run.

use crate::support::*;

#[test]
fn an_option_that_clashes_with_nothing_gives_straces_lines() {
    needs!("strace");
    let habits = fixture("habits", "");
    for options in [
        "--columns 20",
        "-X verbose",
        "-n -e signal=none --quiet=exit",
        "--raw=writev,lseek",
        "--verbose=none",
        "-e write=9",
        "--status=failed",
        "--decode-fds=path,dev",
        "--strings-in-hex=all",
        "-c -S name -U errors,calls",
    ] {
        let lines = |tracer: &str| {
            let calls = "-e 'trace=/^(chdir|writev|lseek)$' --signal=none";
            let steady = "sed -E 's/^[0-9]+ +//; s/0x[0-9a-f]{9,}/ADDRESS/; s/ +=/ =/'";
            shell_output(&format!("{tracer} -f -o log {calls} {options} {habits}; {steady} log"))
        };
        assert_eq!(lines("$R --format strace"), lines("strace"), "{options}");
    }
}

#[test]
fn each_thread_gets_a_file_of_its_own() {
    needs!();
    let script = format!(
        "$R -ff -o log -e exit_group {} family; grep -c exit_group log.* | cut -d: -f2",
        fixture("habits", "")
    );
    assert_eq!(shell_output(&script), "1\n1\n");
}

#[test]
fn a_path_matches_a_unix_socket_except_in_strace_mode() {
    needs!();
    let habits = fixture("habits", "");
    let trace = trace(&["-P", "wanted", &habits, "sockets"]);
    assert_eq!(trace.column("syscall", "", "/name"), json!(["bind", "connect"]));
    assert_eq!(shell_output(&format!("$R --strace -qq -P wanted {habits} sockets 2>&1")), "");
}

#[test]
fn a_call_that_seccomp_trapped_has_no_result_and_no_output() {
    needs!();
    let trace = trace(&["-e", "fstat,write", &fixture("habits", ""), "trapped"]);
    let (call, ran) =
        (*trace.all("syscall", "fstat").last().unwrap(), trace.one("syscall", "write"));
    assert_eq!((&call["trapped"], &call["ret"]), (&json!(true), &Value::Null));
    assert!(call["args"].as_object().unwrap().values().all(|value| !value.is_object()), "{call}");
    assert_eq!((&ran["trapped"], &ran["ret"]), (&Value::Null, &json!(1)));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_x32_call_has_its_name() {
    needs!();
    let trace = trace(&[&fixture("habits", ""), "x32"]);
    let arguments = trace.one("syscall", "dup")["args"].as_object().unwrap();
    assert_eq!(arguments.values().collect::<Vec<_>>(), [77]);
}

#[test]
fn a_cached_file_keeps_its_execute_bits() {
    needs!();
    let script = format!(
        "install -m 750 {} app; $R buildid-cache --add app >/dev/null; find cache -name elf -printf %m",
        fixture("habits", "")
    );
    assert_eq!(shell_output(&script), "750");
}
