//! Decoding, against strace on one and the same run, and against fixtures that know their calls.

use std::collections::{BTreeSet, HashMap};

use crate::support::*;

/// The release whose output is the aim.
pub const STRACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/strace/bin/strace");

/// Each line with its thread, with split calls joined and the padding before `=` removed.
pub fn lines_of(log: &str) -> Vec<String> {
    let (mut lines, mut unfinished) = (Vec::new(), HashMap::new());
    for (tid, text) in log.lines().filter_map(|line| line.split_once(' ')) {
        let mut text = text.trim_start().to_owned();
        if let Some((_, rest)) =
            text.strip_prefix("<... ").and_then(|rest| rest.split_once(" resumed>"))
        {
            text = unfinished.remove(tid).unwrap_or_default() + rest;
        }
        match (text.strip_suffix(" <unfinished ...>"), text.rsplit_once(" = ")) {
            (Some(start), _) => drop(unfinished.insert(tid, start.to_owned())),
            (_, Some((call, result))) => {
                lines.push(format!("{tid} {} = {result}", call.trim_end()))
            }
            _ => lines.push(format!("{tid} {text}")),
        }
    }
    lines
}

/// rtrace traces strace, which traces the command. Returns strace's line count and those we lack.
fn versus_strace(strace: &str, options: &str, setup: &str, command: &str) -> (usize, Vec<String>) {
    let logs = shell_output(&format!(
        "{setup}\n$R {options} --format strace -o ours -- {strace} {options} -f -o theirs {command} >/dev/null; cat theirs; echo @@@; cat ours"
    ));
    let (theirs, ours) = logs.split_once("@@@\n").unwrap();
    let mut ours = lines_of(ours).into_iter().fold(HashMap::new(), |mut counts, line| {
        *counts.entry(line).or_insert(0) += 1;
        counts
    });
    let mut theirs = lines_of(theirs);
    // These depend on the timing: CPU times, and the end of an exec that began under another id.
    theirs.retain(|line| !line.contains(" s */") && !line.ends_with(" ) = 0"));
    // strace names these counters in an order that newer kernels have left.
    theirs.retain(|line| !line.contains("IPSTATS_MIB_"));
    let total = theirs.len();
    theirs.retain(|line| {
        ours.get_mut(line).filter(|count| **count > 0).map(|count| *count -= 1).is_none()
    });
    (total, theirs)
}

fn assert_like_strace(options: &str, setup: &str, command: &str) {
    assert_like(STRACE, options, setup, command);
}

fn assert_like(strace: &str, options: &str, setup: &str, command: &str) {
    let (total, missing) = versus_strace(strace, options, setup, command);
    assert!(
        total > 30 && missing.len() * 100 <= total,
        "{options} {command}: {} of {total} differ:\n{}",
        missing.len(),
        missing.join("\n")
    );
}

#[test]
fn everyday_programs_decode_as_in_strace() {
    kernel_engine_only!();
    needs!("micromamba", "git", "make", "ping", "ip", "tar");
    assert_like_strace("", "", "ls -l /usr /dev");
    assert_like_strace("", "", "cat /etc/passwd");
    assert_like_strace(
        "",
        "git init -q; echo a > a; git add a",
        "git -c user.name=a -c user.email=a@example.org commit -m a",
    );
    assert_like_strace("", "mkdir d; echo a > d/a; ln -s a d/b", "tar czf d.tgz d");
    assert_like_strace("", "echo 'int main(){}' > a.c", "make CC=gcc a");
    assert_like_strace("", "", "ping -c 1 ::1");
    assert_like_strace("", "", "ip addr");
    assert_like_strace("", "mkdir d; touch d/a d/b d/c", "cp -a d e");
}

#[test]
fn runtimes_decode_as_in_strace() {
    kernel_engine_only!();
    needs!("micromamba", "/usr/bin/python3", "node", "java", "curl");
    assert_like_strace(
        "",
        "",
        "/usr/bin/python3 -c 'import asyncio, subprocess; subprocess.run(\"true\"); asyncio.run(asyncio.sleep(0.2))'",
    );
    assert_like_strace("", "", "node -e 'setTimeout(console.log, 200)'");
    assert_like_strace("", "", "java -version");
    let server =
        "/usr/bin/python3 -u -m http.server 0 --bind 127.0.0.1 > log 2>&1 & trap \"kill $!\" EXIT
                  until url=$(grep -o 'http://[0-9.:]*' log); do sleep 0.05; done";
    assert_like_strace("", server, "curl -s --noproxy '*' $url");
}

#[test]
fn a_wide_range_of_calls_decodes_as_in_strace() {
    kernel_engine_only!();
    needs!("micromamba");
    // Under -x, strace counts the NUL of a netlink string as a binary byte.
    for options in ["", "-s 3", "-s 300", "-x -e !recvmsg", "-xx -e !recvmsg"] {
        assert_like_strace(options, "", &fixture("zoo", ""));
    }
}

#[test]
fn descriptors_are_described_as_in_strace() {
    kernel_engine_only!();
    needs!("micromamba");
    assert_like_strace("-y", "", &fixture("zoo", ""));
    assert_like_strace("-yy", "", "ls -l /dev/null /etc");
}

#[test]
fn a_sockets_addresses_are_those_at_the_time_of_the_call() {
    needs!();
    let trace = trace(&["-yy", "-e", "getsockname,accept4,listen", &fixture("zoo", "")]);
    let port = &trace.all("syscall", "getsockname")[0]["args"]["addr"]["sin_port"];
    assert_eq!(
        trace.one("syscall", "listen")["args"]["sockfd"]["path"],
        format!("TCP:[127.0.0.1:{port}]")
    );
    let accept = trace.one("syscall", "accept4");
    assert_eq!(
        accept["ret_fd"]["path"],
        format!("TCP:[127.0.0.1:{port}->127.0.0.1:{}]", accept["args"]["addr"]["sin_port"])
    );
}

#[test]
fn a_32_bit_program_decodes_as_in_strace() {
    kernel_engine_only!();
    needs!("strace", "/usr/lib32/libc.so.6");
    // conda-forge's strace knows no 32-bit structures, and Debian's predates the form of these calls.
    let newer = "rseq,epoll_ctl,epoll_wait";
    assert_like(
        "strace",
        &format!("-e '!{newer}'"),
        "",
        &format!("{} open 60", fixture("storm", "-m32")),
    );
    assert_like(
        "strace",
        &format!("-e '!%net,%ipc,sigreturn,{newer}'"),
        "",
        &fixture("zoo", "-m32 -D_FILE_OFFSET_BITS=64"),
    );
}

#[test]
fn int_0x80_in_a_64_bit_program_uses_the_i386_table() {
    needs!();
    let trace = trace(&["-e", "getppid,semget", &fixture("edges", ""), "int80"]);
    assert_eq!(trace.one("syscall", "getppid")["ret"].to_string(), trace.run.stdout.trim());
}

#[test]
fn each_class_selects_the_calls_that_strace_selects() {
    needs!("strace");
    for class in [
        "file", "desc", "process", "net", "signal", "ipc", "memory", "creds", "%stat", "%statfs",
        "clock", "pure",
    ] {
        let names = |tracer: &str| -> BTreeSet<_> {
            let log = shell_output(&format!(
                "{tracer} -f -o log -e %{class} {}; cat log",
                fixture("zoo", "")
            ));
            lines_of(&log)
                .iter()
                .filter_map(|line| Some(line.split_once(' ')?.1.split_once('(')?.0.to_owned()))
                .filter(|name| !name.contains(' ') && !name.starts_with("syscall_"))
                .collect()
        };
        assert_eq!(names("$R --format strace"), names("strace"), "%{class}");
    }
}

#[test]
fn every_call_of_the_running_kernel_has_a_row() {
    needs!();
    let listing = shell_output(&with_tracefs("ls $T/events/syscalls"));
    // These are the names of the kernel's functions, where they differ from those of the calls.
    let call_of = |function: &str| match function {
        "umount" => "umount2".to_owned(),
        "newstat" | "newlstat" | "newfstat" | "newuname" => function[3..].to_owned(),
        other => other.to_owned(),
    };
    let names: Vec<_> =
        listing.lines().filter_map(|event| event.strip_prefix("sys_enter_")).map(call_of).collect();
    let run = rtrace(&["-e", &names.join(","), "-o", "/dev/null", "true"]);
    assert!(
        names.len() > 300 && run.status.success(),
        "{}",
        run.stderr.lines().next().unwrap_or_default()
    );
}

#[test]
fn strings_on_untouched_pages_and_against_unmapped_ones_are_read_or_marked() {
    needs!();
    let trace = trace(&["-e", "chdir,execve", &fixture("edges", ""), "pages"]);
    let paths = trace.column("syscall", "chdir", "/args/path");
    assert_eq!(
        [&paths[0], &paths[1], &paths[3]],
        [&json!("/untouched"), &json!("/edge"), &json!({"unreadable": "0x8"})]
    );
    assert!(paths[2]["unreadable"].is_string(), "{paths}");
    let exec = &trace.all("syscall", "execve")[1]["args"];
    assert_eq!([&exec["path"], &exec["argv"]], [&json!("/bin/true"), &json!(["zero", "one"])]);
}

#[test]
fn a_call_that_seccomp_refuses_is_shown() {
    needs!();
    let trace = trace(&["-e", "chdir", &fixture("edges", ""), "seccomp"]);
    let call = trace.one("syscall", "chdir");
    assert_eq!([&call["args"]["path"], &call["errno"]], ["/refused", "EDOM"]);
}

#[test]
fn a_second_threads_exec_takes_over_the_first_ones_id() {
    needs!();
    let trace = trace(&["-e", "execve", &fixture("zoo", "")]);
    let (exec, pid) = (trace.all("syscall", "execve")[1], &trace.events[0]["pid"]);
    assert_eq!([&exec["tid"], &exec["ret"], &exec["comm"]], [pid, &json!(0), &json!("true")]);
    assert_eq!(
        trace
            .all("exit", "")
            .iter()
            .filter(|end| end["args"]["superseded_by"].is_u64() && end["tid"] == *pid)
            .count(),
        1
    );
}

#[test]
fn a_first_thread_that_ends_early_gets_the_processs_status() {
    needs!();
    let trace = trace(&["-e", "none", &fixture("edges", ""), "leader-first"]);
    assert_eq!(trace.column("exit", "", "/args/status"), json!([7, 7]));
}

#[test]
fn a_fatal_signal_names_its_sender() {
    needs!();
    let trace = trace(&["-e", "kill", "sh", "-c", "sleep 100 & kill $!; wait"]);
    assert_eq!(
        trace.one("signal", "SIGTERM")["args"]["si_pid"],
        trace.one("syscall", "kill")["pid"]
    );
    assert_eq!(trace.all("exit", "")[0]["args"]["signal"], "SIGTERM");
}
