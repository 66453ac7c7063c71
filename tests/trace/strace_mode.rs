//! strace mode, against strace itself. Only what strace 6.1 and 7.2 print alike is compared.

use std::process::Command;

use crate::decoding::STRACE;
use crate::support::*;

const CALLS: &str = "-e trace=chdir,write,writev,readv,lseek,fcntl,kill,exit_group";

/// Hides what differs between two runs: addresses, ids and times.
const STEADY: &str = "sed -E 's/0x[0-9a-f]{9,}/ADDRESS/g; s/\\[0000[0-9a-f]+\\]/[IP]/; s/[0-9:]{8}\\./TIME./; s/\\.[0-9]{6}\\b/.MICROS/g; s/(kill\\(|si_pid=|Process |^)[0-9]{2,}/\\1ID/g; s/^ID +/ID /; /ID/s/ +=/ =/'";

/// Runs a script in which `strace` is strace, and again with that a link to rtrace.
fn assert_alike(script: &str) {
    let habits = fixture("habits", "");
    let run = |link: &str| {
        let start = format!("unset RTRACE_ENGINE; cp {habits} .; {link}");
        shell(&format!("{start}; ({script}; echo status $?) 2>&1 | {STEADY}")).stdout
    };
    let theirs = run("true");
    assert!(theirs.lines().count() > 1, "{script}: {theirs}");
    assert_eq!(run("mkdir bin; ln -s $R bin/strace; PATH=$PWD/bin:$PATH"), theirs, "{script}");
}

#[test]
fn each_way_of_writing_a_call_is_straces() {
    needs!("strace");
    for options in [
        "",
        "-a 0",
        "-a60 -xx",
        "-X raw",
        "-Xverbose",
        "-y -s 4",
        "-yy",
        "-y -xx",
        "--decode-fds=dev",
        "-Y",
        "-in -tt -T",
        "--strings-in-hex=non-ascii-chars",
        "-e raw=lseek,writev",
        "-e verbose=!writev",
        "-e read=9 -e write=9",
        "-qq -e signal=!usr1",
        "-Z",
        "--status=unfinished,failed",
        "-P /dev/zero",
        "--tra-p=x",
        "--trace-p /dev/zero",
        "-e trace=/^.*v$,?nonesuch,chdir@64",
    ] {
        assert_alike(&format!("strace {CALLS} {options} ./habits"));
    }
}

#[test]
fn the_output_goes_where_straces_does() {
    needs!("strace");
    for script in [
        "strace -e chdir -o log ./habits; cat log",
        "strace -e chdir -f -o log ./habits; cat log",
        "echo old >log; strace -e chdir -A -o log ./habits; cat log",
        "strace -e chdir -o '|tac' ./habits",
        "strace -e chdir,exit_group -ff -e signal=STOP -o log ./habits family; cat log.* | sort",
        "strace -f -e none -e signal=STOP ./habits family 2>&1 | sed -E 's/pid +[0-9]+/pid/'",
        "strace -e exit_group -e signal=none ./habits family",
    ] {
        assert_alike(script);
    }
}

#[test]
fn the_summary_is_straces_table() {
    needs!("strace");
    assert_alike(&format!("strace {CALLS} -c -S name -U calls,errors ./habits"));
    assert_alike(&format!("strace {CALLS} -Cw -S none -U name,errors ./habits"));
    assert_alike("strace -c -e chdir ./habits 2>&1 | cut -c 31-");
}

#[test]
fn the_command_starts_and_ends_as_under_strace() {
    needs!("strace");
    for script in [
        "strace -e none sh -c 'exit 7'",
        "strace -e none -E A=b -E HOME sh -c 'echo $A$HOME' >out; cat out",
        "(strace -e none sh -c 'kill -TERM $$' 2>log; echo $?) 2>/dev/null; cat log",
        "strace -b execve -e execve -o log sh -c 'exec ./habits'; sed 's/[0-9]* vars//' log",
        "bash -c 'echo $$; exec strace -D -o /dev/null sh -c \"echo \\$\\$\"' | uniq -c | cut -c -7",
        "strace -e none -qq /etc/passwd",
        "strace -n -e none sh -c 'trap : USR1; kill -USR1 $$'",
        "strace $(printf %05000d 0)",
        "strace -y -e close sh -c 'exec 5</proc/self/ns/uts 5<&-' 2>&1 | grep -o '<uts.*' | uniq",
        "strace ./nonesuch 2>&1 | cut -d: -f3",
    ] {
        assert_alike(script);
    }
}

#[test]
fn a_bad_option_gets_straces_message() {
    needs!("strace");
    for options in [
        "",
        "-J",
        "--nonesuch",
        "-s",
        "-s -1 true",
        "--help=x",
        "-X x true",
        "-b x true",
        "-p x",
        "-e nonesuch true",
        "-e trace=/[ true",
        "-e 'trace=!' true",
        "-e read@77 true",
        "-e signal=x true",
        "-e status=x true",
        "-e read=x true",
        "-e inject=read true",
        "-e inject=read:error=1:retval=1 true",
        "-e fault=read:when=0 true",
        "-cC true",
        "-ff -c true",
        "-w true",
        "-c -U calls,count true",
        "-o /nonesuch/log true",
    ] {
        assert_alike(&format!("strace {options}"));
    }
}

#[test]
fn attaching_and_detaching_are_told_and_the_target_runs_on() {
    needs!();
    let mut target = Running::start(Command::new("sh").args(["-c", "echo ready; exec head -c 1"]));
    target.await_output("ready");
    let id = target.id();
    let waits = |call: &str| call.starts_with(&format!("{} 0x0 ", libc::SYS_read));
    eventually("it reads", || {
        std::fs::read_to_string(format!("/proc/{id}/syscall")).ok().filter(|call| waits(call))
    });
    let mut tracer =
        Running::start(Command::new(RTRACE).args(["--strace", "-p", &format!(" {id},\n")]));
    assert_eq!(tracer.await_message("attached"), format!("strace: Process {id} attached"));
    tracer.signal(libc::SIGINT);
    let rest = tracer.await_message("<detached");
    assert_eq!(rest, format!("read(0strace: Process {id} detached\n <detached ...>"));
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&tracer.wait()), Some(libc::SIGINT));
    assert_eq!(target.finish(), "x");
}

#[test]
fn the_options_that_strace_6_1_lacks_work_as_its_successors_describe_them() {
    needs!();
    let habits = fixture("habits", "");
    let lines =
        |options: &str| shell_output(&format!("$R --strace -a0 -e signal=none -qq {options} 2>&1"));
    assert_eq!(lines("-V").lines().next(), Some("strace -- version 7.2"));
    assert_eq!(lines("--argv0=other -e none sh -c 'echo $0'"), "other\n");
    assert_eq!(lines(&format!("--trace-fds=9 -e fcntl,chdir {habits}")), "fcntl(9, F_GETFD) = 0\n");
    assert_eq!(
        lines(&format!("--syscall-limit=1 -z -e chdir,fcntl,kill {habits}")),
        "fcntl(9, F_GETFD) = 0\n"
    );
    assert_eq!(lines(&format!("-N -e fcntl {habits}")), "fcntl(fd=9, cmd=F_GETFD) = 0\n");
    assert_eq!(lines("-u 1234:5678 -e none sh -c 'id -u; id -G'"), "1234\n5678\n");
}

#[test]
fn kill_on_exit_leaves_nothing_running() {
    needs!();
    let options =
        ["--strace", "--kill-on-exit", "-e", "none", "sh", "-c", "echo $$; exec sleep 100"];
    let mut tracer = Running::start(Command::new(RTRACE).args(options));
    let status = format!("/proc/{}/status", tracer.await_output(""));
    tracer.signal(libc::SIGKILL);
    let is_alive = || std::fs::read_to_string(&status).is_ok_and(|text| !text.contains("zombie"));
    let started = std::time::Instant::now();
    eventually("the target is killed", || (!is_alive()).then_some(()));
    assert!(started.elapsed().as_secs() < 90);
}

#[test]
fn an_id_from_another_pid_namespace_is_translated() {
    needs!();
    let script = "$R --strace -f --pidns-translation -e getpid -o log unshare -pf sh -c true; grep '= 1 ' log";
    let line = shell_output(script);
    let id = line.split(' ').next().unwrap();
    assert!(line.ends_with(&format!("= 1 /* {id} in strace's PID NS */\n")), "{line}");
}

/// `start` is what comes before the tracer's name, and `rest` what follows it. Large numbers are hidden.
fn assert_like_newest(start: &str, rest: &str) {
    let relatives = fixture("relatives", "");
    let [theirs, ours] = [STRACE, "$R --strace"].map(|tracer| {
        let steady = "sed -E 's/^[^ ]*strace:/strace:/; s/0x[0-9a-f]{9,}|[0-9]{3,}/N/g; s/ +/ /g'";
        shell(&format!("unset RTRACE_ENGINE; cp {relatives} relatives; ({start} {tracer} {rest}) 2>&1 | {steady}")).stdout
    });
    assert!(theirs.lines().count() > 1, "{rest}: {theirs}");
    assert_eq!(ours, theirs, "{rest}");
}

#[test]
fn the_first_threads_exit_ends_its_line_while_another_thread_lives() {
    needs!("micromamba");
    assert_like_newest("", "-f -qq -e exit,chdir -o /dev/stdout ./relatives first-exits");
}

#[test]
fn each_half_of_a_second_threads_exec_has_a_status_of_its_own() {
    needs!("micromamba");
    for status in ["detached", "successful", "failed", "detached,successful", "all"] {
        let options = format!("-f -e execve --status={status} -o /dev/stdout");
        assert_like_newest("env -i", &format!("{options} ./relatives second-execs"));
    }
}

#[test]
fn the_descriptors_of_another_process_are_described() {
    needs!("micromamba");
    // Which of two files kcmp puts first is chance.
    let options = "-y -qq -e signal=none -e kcmp,pidfd_getfd";
    assert_like_newest("", &format!("{options} ./relatives descriptors 2>&1 | sed 's/= [12]$//'"));
}

#[test]
fn a_path_selects_neither_a_links_text_nor_a_select_that_is_refused() {
    needs!("micromamba");
    assert_like_newest("", "-P /dev/full ./relatives no-use");
}

#[test]
fn the_message_of_a_failed_exec_follows_its_line() {
    needs!("micromamba");
    assert_like_newest("echo >empty; chmod +x empty; env -i", "./empty");
}

#[test]
fn a_sleep_that_attaching_interrupts_is_resumed() {
    needs!("micromamba");
    let start = "sleep 2 & until grep -q nanosleep /proc/$!/wchan; do sleep .01; done;";
    assert_like_newest(start, "-e restart_syscall -p $!");
}

#[test]
fn an_id_of_an_inner_namespace_never_gets_the_name_of_an_outer_process() {
    needs!("micromamba");
    for option in ["-Y", "--pidns-translation"] {
        let calls = "-f -qq -e signal=none -e kill,ioctl -o /dev/stdout";
        assert_like_newest("", &format!("{option} {calls} ./relatives inner-ids"));
    }
    let program = fixture("relatives", "");
    let log = shell_output(&format!("$R --decode-pids=comm -e kill -o - {program} inner-ids"));
    // The kernel's engine may learn of the namespace only when the process has gone.
    assert!(log.contains("kill(1, 0)") || log.contains("kill(1<relatives"), "{log}");
    assert!(log.contains("kill(2, 0)"), "{log}");
}
