//! What is the ptrace engine's own. The other tests run over it too, with RTRACE_ENGINE=ptrace.

use std::io::Write;
use std::process::Command;

use crate::support::*;

const NOBODY: &str =
    "setpriv --reuid 65534 --regid 65534 --clear-groups env -u RTRACE_ENGINE HOME=$PWD";

/// A folder that the user nobody may write to, with `$N` running a command as that user.
pub fn as_nobody(script: &str) -> Run {
    shell(&format!("cp $R rtrace; chmod 777 .; N=\"{NOBODY}\"; {script}"))
}

/// The kernel engine traces the ptrace engine, which traces the command.
#[test]
fn both_engines_decode_one_run_alike() {
    needs!("ip");
    let zoo = fixture("zoo", "");
    let compat = fixture("stacks", "-m32") + " signal";
    for (options, command) in [
        ("", &*zoo),
        ("-y", &zoo),
        ("-s 300", "ls -l /usr"),
        ("", "ip addr"),
        ("-yy", &zoo),
        ("-k", &compat),
    ] {
        let trace = format!("--format json {options} -o");
        let logs = shell_output(&format!(
            "$R --engine kernel {trace} outer $R --engine ptrace {trace} inner {command} > /dev/null; cat inner; echo @@@; cat outer"
        ));
        let [inner, outer] = [0, 1].map(|at| parse_lines(logs.split("@@@\n").nth(at).unwrap()));
        let pid = &inner[0]["pid"];
        let calls = |events: &[Value]| {
            let own = select(events, "syscall", "")
                .into_iter()
                .filter(|call| call["pid"] == *pid && call["tid"] == *pid);
            let begun = own.skip_while(|call| call["name"] != "execve").skip(1);
            begun
                .map(|call| {
                    json!([call["name"], call["args"], call["ret"], call["errno"], call["stack"]])
                })
                .collect::<Vec<_>>()
        };
        let (ours, theirs) = (calls(&inner), calls(&outer));
        assert!(ours.len() > 20 && ours.len() == theirs.len(), "{command}");
        ours.iter()
            .zip(&theirs)
            .for_each(|(ours, theirs)| assert_eq!(ours, theirs, "{options} {command}"));
    }
}

#[test]
fn without_root_it_falls_back_says_so_once_and_still_does_the_main_job() {
    needs!("setpriv");
    let run = as_nobody(&format!(
        "cp {} storm; $N ./rtrace -e probe_libc:inet_pton/max-stack=2/,execve ./storm pton 1",
        fixture("storm", "")
    ));
    let lines: Vec<_> = run.stderr.lines().collect();
    assert!(
        lines[0].starts_with("rtrace: using ptrace") && run.stderr.matches("rtrace: ").count() == 1,
        "{}",
        run.stderr
    );
    assert!(
        lines[2].contains(r#"inet_pton(af: 10, src: "::1""#) && lines[4].contains(" work ("),
        "{}",
        run.stderr
    );
    let run = as_nobody(
        "$N sh -c 'sleep 100 & ./rtrace record -q -g -p $! sleep 0.3; kill $!; ./rtrace script; perf script'",
    );
    assert!(
        run.stdout.contains("clock_nanosleep: (") && run.stderr.is_empty(),
        "{}{}",
        run.stdout,
        run.stderr
    );
}

#[test]
fn without_root_a_process_that_changed_its_root_is_probed_and_completed() {
    needs!("setpriv", "pivot_root");
    let source = r#"#include <stdio.h>
        #include <unistd.h>
        int main(int count, char **words) {
            if (count > 1 && chroot(words[1])) return 1;
            puts("ready"), fflush(stdout);
            for (int round = 0; round < 3000; round++) usleep(10000);
        }"#;
    for start in [
        "--root=root /app",
        "-m --root=root /app",
        // Its libc is then not the copy in its root.
        "root/app root",
        "-m sh -c 'mount --bind root root; cd root; /sbin/pivot_root . lib64; exec ./static'",
    ] {
        let run = as_nobody(&format!(
            "mkdir root; echo '{source}' > app.c; cc app.c -o root/app; cc -static app.c -o root/static
             ldd root/app | grep -o '/[^ ]*' | xargs cp -L --parents -t root
             $N unshare -Ur {start} > ready & until [ -s ready ]; do kill -0 $!; sleep 0.02; done
             event=probe_{}:usleep; $N ./rtrace completions bash --cursor 4 -- rtrace -p $! -e ${{event%p}}
             $N ./rtrace --format json -o - --no-syscalls --max-events 1 -e $event -p $! || true; kill $!",
            if start.contains("static") { "static" } else { "libc" }
        ));
        let lines: Vec<_> = run.stdout.lines().collect();
        assert!(lines.len() > 2 && lines[1].ends_with("usleep"), "{start}: {}", run.stderr);
        assert_eq!(select(&parse_lines(lines[2]), "probe", "").len(), 1, "{start}: {}", run.stdout);
    }
}

#[test]
fn what_ptrace_cannot_do_is_refused_with_the_capability() {
    needs!("setpriv");
    for options in [
        "-e sched:sched_switch",
        "-e kprobe:schedule",
        "-e page-faults",
        "--engine kernel",
        "--engine ptrace -a",
        "--engine ptrace -e sched:*",
    ] {
        let run = as_nobody(&format!("set -f; $N ./rtrace {options} touch ran; echo $?; ls"));
        assert!(
            run.stdout == "1\nrtrace\n" && run.stderr.contains("CAP_BPF and CAP_PERFMON"),
            "{options}: {}",
            run.stderr
        );
    }
    assert!(as_nobody("$N ./rtrace -p $$; true").stderr.contains("it is not yours"));
    let run = shell("$R --engine ptrace -o /dev/null sh -c '$R --engine ptrace -p $$; true'");
    assert!(run.stderr.contains("traces it already"), "{}", run.stderr);
}

#[test]
fn a_remedy_names_every_capability_that_the_event_needs() {
    needs!("setpriv");
    for (arguments, needs_tracefs) in [
        ("-e sched:sched_switch true", true),
        ("--engine kernel -e probe_libc:exit true", true),
        ("doctor", true),
        ("-e page-faults true", false),
    ] {
        let text = as_nobody(&format!("$N ./rtrace {arguments} 2>&1")).stdout;
        assert!(text.contains("--cap-add BPF --cap-add PERFMON"), "{text}");
        assert_eq!(text.contains("--cap-add SYS_ADMIN"), needs_tracefs, "{text}");
    }
}

#[test]
fn the_doctor_agrees_with_what_then_happens() {
    needs!("setpriv");
    for (user, engine) in [
        ("env -u RTRACE_ENGINE", "the kernel engine"),
        ("$N", "ptrace"),
        ("env -u RTRACE_ENGINE unshare -Ur", "ptrace"),
    ] {
        let report = as_nobody(&format!("{user} ./rtrace doctor")).stdout;
        assert!(report.ends_with(&format!("--engine auto uses {engine}.\n")), "{report}");
        for (what, event) in [
            ("tracepoints", "sched:sched_switch"),
            ("kernel function probes", "kprobe:schedule"),
            ("cycles and", "cycles"),
        ] {
            let works = as_nobody(&format!("{user} ./rtrace -o /dev/null -e {event} true"))
                .status
                .success();
            assert!(
                report.contains(&format!("{} {what}", if works { "yes " } else { "no  " })),
                "{event}: {report}"
            );
        }
        assert!(engine != "ptrace" || report.contains("remedy: run rtrace as root"), "{report}");
    }
}

#[test]
fn a_setuid_program_gets_a_warning_from_either_engine() {
    needs!("setpriv", "setcap");
    let prepare = "cp /usr/bin/id setuid; cp setuid capable; cp setuid sealed; chmod 4755 setuid; chmod 711 sealed; setcap cap_net_raw+ep capable";
    for (command, output, warning) in [
        (
            "$N ./rtrace -e exit_group ./setuid -u",
            "65534",
            "setuid is setuid, but the kernel withholds",
        ),
        (
            "$N ./rtrace -e exit_group sh -c './capable -u'",
            "65534",
            "capable has file capabilities",
        ),
        ("$N ./rtrace -e exit_group ./sealed -u", "65534", "sealed may not be read"),
        (
            "$R --engine kernel -u nobody -k -e exit_group ./setuid -u",
            "0",
            "setuid is setuid, and the kernel ends perf events",
        ),
        (
            "$R --engine kernel -u nobody -k -e exit_group sh -c './setuid -u; :'",
            "0",
            "has gained privileges by running",
        ),
        (
            "$R --engine ptrace -u nobody -e exit_group,probe_libc:geteuid ./setuid -u",
            "0",
            "probe_libc:geteuid(",
        ),
    ] {
        let run = as_nobody(&format!("{prepare}; {command}"));
        assert!(
            run.stdout.trim() == output
                && run.stderr.contains(warning)
                && run.stderr.contains("exit_group(0)"),
            "{command}: {}{}",
            run.stdout,
            run.stderr
        );
    }
}

pub const STEPPED: &str = "probe_stepping:*_first/return/";

#[test]
fn every_hit_is_counted_once_among_threads_and_real_time_signals() {
    needs!();
    for flags in ["", "-O0", "-m32", "-static -fcf-protection"] {
        let program = fixture("stepping", flags);
        for mode in ["threads", "signals"] {
            let trace = trace(&["--engine", "ptrace", "-e", STEPPED, &program, mode]);
            assert!(trace.run.status.success(), "{flags} {mode}: {}", trace.run.stderr);
            let rounds = trace.run.stdout.trim().parse().unwrap_or(2000);
            for name in ["global_first", "call_first", "jump_first", "branch_first"]
                .map(|name| format!("probe_stepping:{name}"))
            {
                assert_eq!(
                    [trace.all("probe", &name).len(), trace.all("return", &name).len()],
                    [rounds; 2],
                    "{flags} {mode} {name}"
                );
            }
            assert_eq!(
                trace.all("signal", "SIGRT_5").len(),
                if mode == "signals" { 300 } else { 0 }
            );
        }
    }
}

const BUILDS_AND_FILTERS: [(&str, &[&str]); 4] = [
    ("", &["--engine", "ptrace"]),
    ("-m32", &["--engine", "ptrace"]),
    ("", &["--engine", "ptrace", "--seccomp-bpf"]),
    ("-m32", &["--engine", "ptrace", "--seccomp-bpf"]),
];

#[test]
fn a_hit_with_sigtrap_blocked_leaves_its_handler_and_the_masks_alone() {
    needs!();
    for (flags, options) in BUILDS_AND_FILTERS {
        let program = fixture("masks", flags);
        let trace = trace(&[options, &["-e", "probe_masks:probed,getppid", &program]].concat());
        assert!(trace.run.status.success(), "{flags} {options:?}: {}", trace.run.stderr);
        assert_eq!(trace.run.stdout, shell_output(&program));
        assert_eq!(trace.all("probe", "").len().to_string(), trace.run.stdout.trim());
        assert_eq!(trace.all("signal", "SIGTRAP").len(), 102);
    }
}

#[test]
fn detaching_leaves_sigtrap_blocked_where_it_was() {
    needs!();
    let mut target = Running::start(Command::new(fixture("masks", "")).arg("until-input"));
    target.await_output("ready");
    let id = target.id();
    for _ in 0..5 {
        shell_output(&format!(
            "$R --engine ptrace --max-events 200 -o /dev/null -e probe_masks:probed -p {id}"
        ));
    }
    target.0.stdin.as_mut().unwrap().write_all(b"x").unwrap();
    assert!(target.wait().success());
}

#[test]
fn a_hit_with_sigtrap_ignored_leaves_it_ignored() {
    needs!();
    for (flags, options) in BUILDS_AND_FILTERS {
        let program = fixture("ignorer", flags);
        let trace = trace(&[options, &["-e", "probe_ignorer:probed,getppid", &program]].concat());
        assert_eq!(trace.run.stdout, "ignored\n", "{flags} {options:?}: {}", trace.run.stderr);
        assert_eq!(trace.all("probe", "").len(), 9);
    }
    let inherited = shell_output(&format!(
        "trap '' TRAP; $R --engine ptrace -o trace -e probe_ignorer:probed {} again",
        fixture("ignorer", "")
    ));
    assert_eq!(inherited, "ignored\n");
}

#[test]
fn ignoring_sigtrap_discards_no_hit_of_another_thread() {
    needs!();
    let options = ["--engine", "ptrace", "-e", "probe_ignorer:probed,rt_sigaction"];
    let trace = trace(&[&options[..], &[&fixture("ignorer", ""), "race"]].concat());
    assert!(trace.run.status.success(), "{}", trace.run.stderr);
    assert_eq!(trace.all("probe", "").len().to_string(), trace.run.stdout.trim());
    let last = trace.all("syscall", "rt_sigaction").pop().unwrap().to_string();
    assert!(last.contains("SIG_IGN") && !last.contains("SIG_DFL"), "{last}");
}

#[test]
fn sigtrap_is_still_ignored_after_detaching() {
    needs!();
    for mode in ["spin", "wait"] {
        let mut target = Running::start(Command::new(fixture("ignorer", "")).arg(mode));
        target.await_output("ready");
        let id = target.id();
        let output = shell_output(&format!(
            "signals() {{ grep 'Sig[BIC]' /proc/{id}/status; }}; signals > before
             $R -q --engine ptrace --max-events 5 -o trace -e probe_ignorer:probed,getppid -p {id} 2>&1
             signals | cmp - before; kill -TRAP {id}; sleep 0.1; grep -c '^State:.[RS]' /proc/{id}/status"
        ));
        assert_eq!(output, "1\n");
    }
}

/// A checksum of the code of a process.
pub fn code_of(pid: &str) -> String {
    shell_output(&format!(
        "grep ' r-xp .*/' /proc/{pid}/maps | while IFS='- ' read start end rest; do
             dd if=/proc/{pid}/mem bs=4096 skip=$((0x$start / 4096)) count=$(((0x$end - 0x$start) / 4096)) status=none
         done | md5sum"
    ))
}

#[test]
fn detaching_from_busy_threads_restores_every_byte() {
    needs!();
    let mut target = Running::start(Command::new(fixture("stepping", "")).arg("until-input"));
    target.await_output("ready");
    let before = code_of(&target.id());
    for _ in 0..15 {
        let mut tracer = Running::start(Command::new(RTRACE).args([
            "--engine",
            "ptrace",
            "-c",
            "-e",
            STEPPED,
            "-p",
            &target.id(),
        ]));
        tracer.await_message("attached");
        assert_ne!(code_of(&target.id()), before);
        tracer.signal(libc::SIGINT);
        tracer.await_message("call_first");
        assert!(tracer.wait().success());
        assert_eq!(code_of(&target.id()), before);
    }
    target.0.stdin.as_mut().unwrap().write_all(b"x").unwrap();
    assert!(target.wait().success());
}

#[test]
fn a_seccomp_filter_spares_the_other_calls_and_outlasts_the_trace() {
    needs!("setpriv");
    // Each stop is a voluntary context switch.
    let script = "./storm getppid 20000 & wait; exec /usr/bin/time -f %w ./storm getppid 20000";
    let switches = |option: &str| {
        let run = as_nobody(&format!(
            "cp {} storm; $N ./rtrace -q {option} -o trace -k -e exit_group sh -c '{script}'; grep -c exit_group trace",
            fixture("storm", "")
        ));
        assert_eq!(run.stdout, "3\n", "{}", run.stderr);
        run.stderr.trim().parse::<u64>().unwrap()
    };
    assert!(switches("--seccomp-bpf") < 200 && switches("") > 40_000);
    let run = shell(
        "$R --engine ptrace --seccomp-bpf --max-events 1 -e openat sh -c 'sleep 0.3; head -c 4 /etc/passwd; exit 3'; echo $?",
    );
    assert!(
        run.stdout == "root3\n" && run.stderr.contains("needs rtrace until"),
        "{}{}",
        run.stdout,
        run.stderr
    );
}

fn state(pid: &str) -> String {
    shell(&format!("cut -d ' ' -f 3 /proc/{pid}/stat")).stdout.trim().to_lowercase()
}

#[test]
fn a_stopped_target_stays_stopped_until_it_is_continued_and_ctrl_z_stops_the_job() {
    needs!("perl");
    let folder = Folder::new();
    // Like an editor, it tidies up in a handler and then stops itself.
    let editor = r#"$| = 1; $SIG{TSTP} = sub { print "tidied\n"; kill STOP => $$; print "back\n"; exit 5 };
                    open(F, ">pid"); print F $$; close F; print "ready\n"; sleep 1 while 1"#;
    for to_group in [true, false] {
        let mut command = Command::new(RTRACE);
        command
            .args(["--engine", "ptrace", "-o", "/dev/null", "perl", "-e", editor])
            .current_dir(folder.path());
        let mut tracer =
            Running::start(std::os::unix::process::CommandExt::process_group(&mut command, 0));
        tracer.await_output("ready");
        let pid = folder.output("cat pid");
        let receiver = if to_group { -(tracer.0.id() as i32) } else { pid.parse().unwrap() };
        send(receiver, libc::SIGTSTP);
        tracer.await_output("tidied");
        eventually("the job stops", || {
            (state(&pid) == "t" && (!to_group || state(&tracer.id()) == "t")).then_some(())
        });
        std::thread::sleep(std::time::Duration::from_millis(300));
        assert_eq!((state(&pid), state(&tracer.id()) == "t"), ("t".into(), to_group));
        send(receiver, libc::SIGCONT);
        tracer.await_output("back");
        assert_eq!(tracer.wait().code(), Some(5));
    }
}

#[test]
fn a_command_that_ends_at_once_keeps_its_trace_and_status() {
    needs!("strace");
    // strace holds the main thread back until the command has ended.
    let output = shell_output(
        "strace -o /dev/null -e inject=pidfd_open,signalfd4:delay_enter=300000 $R --engine ptrace -o - -e exit_group sh -c 'exit 7' || echo status $?",
    );
    assert!(output.contains("exit_group(7)") && output.ends_with("status 7\n"), "{output}");
}
