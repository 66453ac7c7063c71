//! A traced program does what it would have done untraced. Its fixture knows what that is.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use crate::ptrace::{STEPPED, as_nobody, code_of};
use crate::support::*;

const PROBED: &str = "probe_travel:probed";

pub fn travel() -> String {
    fixture("travel", "")
}

/// Also gives the id of the process that waits for input.
pub fn waiting(arguments: &[&str]) -> (Running, String) {
    let mut target = Running::start(Command::new(travel()).args(arguments));
    let id = target.await_output("ready").replace("ready ", "");
    (target, id)
}

/// It writes JSON to its standard output.
fn attached(spec: &str, id: &str) -> Running {
    let options = ["--format", "json", "-o", "-", "--no-syscalls", "-e", spec, "-p", id];
    let mut tracer = Running::start(Command::new(RTRACE).args(options));
    tracer.await_message("attached");
    tracer
}

fn assert_every_call_is_a_hit(spec: &str, mode: &str) -> Trace {
    let trace = trace(&["--no-syscalls", "-e", spec, &travel(), mode]);
    assert!(trace.run.status.success(), "{mode}: {}", trace.run.stderr);
    assert_eq!(trace.all("probe", PROBED).len().to_string(), trace.run.stdout.trim(), "{mode}");
    trace
}

#[test]
fn attaching_spares_every_process_that_shares_the_memory() {
    needs!();
    for (mode, to_child) in [("vfork", false), ("vfork", true), ("sharer", false), ("sharer", true)]
    {
        let (mut target, child) = waiting(&[mode]);
        let mut tracer = attached(PROBED, &if to_child { child } else { target.id() });
        assert_eq!(target.finish(), "2\n", "{mode}");
        assert!(!select(&parse_lines(&tracer.finish()), "probe", "").is_empty(), "{mode}");
    }
}

#[test]
fn a_child_is_followed_whatever_flags_make_it() {
    needs!();
    assert_eq!(assert_every_call_is_a_hit(PROBED, "clones").run.stdout, "7\n");
    let filtered = trace(&["--seccomp-bpf", "-e", "exit_group", &travel(), "clones"]);
    assert_eq!(filtered.column("syscall", "", "/args/status"), json!(vec![0; 9]));
}

#[test]
fn a_process_that_is_not_dumpable_and_its_children_run_on_without_root() {
    needs!("setpriv");
    let run = as_nobody(&format!(
        "cp {} travel; $N ./rtrace --no-syscalls -e {PROBED},probe_travel:calls_first ./travel undumpable",
        travel()
    ));
    assert!(run.status.success() && run.stdout == "1\n", "{}", run.stderr);
    assert!(
        run.stderr.contains("not dumpable") && run.stderr.contains(":probed("),
        "{}",
        run.stderr
    );
}

#[test]
fn code_that_is_mapped_twice_is_probed_in_both_places() {
    needs!();
    let trace = assert_every_call_is_a_hit(&format!("{PROBED},probe_travel:whereabouts"), "twice");
    assert_eq!(trace.all("probe", "probe_travel:whereabouts").len(), 1);
}

#[test]
fn a_program_that_moves_its_probed_code_lives() {
    needs!();
    if uses_ptrace() {
        assert_every_call_is_a_hit(PROBED, "moved");
        return;
    }
    let run = rtrace(&["--no-syscalls", "-e", PROBED, &travel(), "moved"]);
    assert!(run.status.success() && run.stderr.contains("has moved its code"), "{}", run.stderr);
}

#[test]
fn a_copied_breakpoint_is_a_hit_or_is_named_as_the_cause_of_the_trap() {
    needs!();
    if uses_ptrace() {
        assert_every_call_is_a_hit(PROBED, "copied");
        return;
    }
    // The shell's child is not the command, and a second probe is not the cause.
    let script = format!("ulimit -c 0; {} copied; echo $?", travel());
    let spec = format!("uprobe:{0}:whereabouts,uprobe:{0}:probed", travel());
    let run = rtrace(&["--no-syscalls", "-e", &spec, "sh", "-c", &script]);
    let is_named = run.stderr.contains("SIGTRAP from probe_travel:probed")
        && run.stderr.contains("--engine ptrace");
    assert!(run.stdout == "133\n" && is_named, "{}{}", run.stdout, run.stderr);
}

#[test]
fn detaching_takes_out_the_copies_that_were_not_hit_yet() {
    needs!();
    for mode in ["moved", "copied"] {
        let options =
            ["--engine", "ptrace", "-o", "/dev/null", "-e", PROBED, &travel(), mode, "wait"];
        let mut tracer = Running::start(Command::new(RTRACE).args(options));
        let id = tracer.await_output("ready").replace("ready ", "");
        tracer.signal(libc::SIGKILL);
        await_release(&id);
        drop(tracer.0.stdin.take());
        tracer.await_output("2");
    }
}

#[test]
fn node_runs_under_probes_with_and_without_large_pages() {
    needs!("node");
    let spec =
        "probe_node:Builtins_ArrayPrototypeJoin/return/,probe_node:v8::internal::Runtime_Throw";
    let script = "for (let i = 0; i < 3; i++) try { throw 1 } catch {}; console.log([6, 7].join())";
    for pages in ["--use-largepages=off", "--use-largepages=on"] {
        let options = ["--no-syscalls", "-e", spec, "node", pages, "-e", script];
        let trace = trace(&options);
        assert!(
            trace.run.status.success() && trace.run.stdout == "6,7\n",
            "{pages}: {}",
            trace.run.stderr
        );
        assert!(trace.all("probe", "probe_node:v8::internal::Runtime_Throw").len() >= 3, "{pages}");
        assert!(
            !trace.all("probe", "probe_node:Builtins_ArrayPrototypeJoin").is_empty(),
            "{pages}"
        );
    }
}

#[test]
fn node_lives_where_its_large_pages_cannot_be_foreseen() {
    needs!("node");
    let run = shell(
        "echo 'node --use-largepages=on -p 6*7' > start
         $R --no-syscalls -e uprobe:$(command -v node):v8::internal::Compiler::Compile sh start",
    );
    assert_eq!(run.stdout, "42\n", "{}", run.stderr);
}

#[test]
fn a_probe_on_a_system_call_instruction_is_refused() {
    needs!();
    let run = rtrace(&["-e", "probe_travel:in_kernel+5", &travel(), "twice"]);
    assert_eq!((run.status.code(), &*run.stdout), (Some(1), ""));
    assert!(run.stderr.contains("makes a system call"), "{}", run.stderr);
}

pub const PATIENT: &str = "EAGAIN EAGAIN EAGAIN EAGAIN 0 EAGAIN EAGAIN EAGAIN EINPROGRESS\n";

#[test]
fn no_blocked_call_fails_because_ptrace_attaches_or_detaches() {
    needs!();
    let start = |flags| {
        let mut target = Running::start(&mut Command::new(fixture("patient", flags)));
        target.await_output("ready");
        target
    };
    let mut untraced = start("");
    std::thread::scope(|scope| {
        for flags in ["", "-m32"] {
            scope.spawn(move || {
                let mut target = start(flags);
                let attach = format!("$R --engine ptrace -o trace -p {}", target.id());
                shell(&format!("{attach} true; {attach}"));
                assert_eq!(target.finish(), PATIENT, "{flags}");
            });
        }
    });
    assert_eq!(untraced.finish(), PATIENT);
}

#[test]
fn a_leak_check_works_or_is_warned_of_beforehand() {
    needs!();
    let source = "int main(int n, char **v) { return n > 1 && !__builtin_malloc(77); }";
    let program =
        build(&format!("echo '{source}' | cc -g -fsanitize=address -xc - -o checked")) + "/checked";
    for options in [&["-e", "probe_checked:main"][..], &["--no-inherit"]] {
        let clean = trace(&[options, &[&program]].concat());
        assert!(clean.run.status.success(), "{}", clean.run.stderr);
        let leaky = trace(&[options, &[&program, "leak"]].concat()).run.stderr;
        assert!(leaky.contains("77 byte(s) leaked"), "{leaky}");
    }
    let exits = trace(&["-e", "exit_group", &program]).column("syscall", "", "/args/status");
    assert_eq!(exits, json!([0]));
    let remedy = "LSAN_OPTIONS=detect_leaks=0";
    let filtered = rtrace(&["--engine", "ptrace", "--seccomp-bpf", "-e", "none", &program]).stderr;
    assert!(filtered.lines().next().unwrap().contains(remedy), "{filtered}");
    assert!(
        rtrace(&["--engine", "ptrace", "--seccomp-bpf", "-E", remedy, &program]).status.success()
    );
}

fn await_release(id: &str) {
    let status = || std::fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    eventually("the holder lets go", || status().contains("TracerPid:\t0\n").then_some(()));
}

#[test]
fn killing_rtrace_or_its_whole_job_leaves_an_attached_target_as_it_was() {
    needs!();
    let mut target = Running::start(Command::new(fixture("stepping", "")).arg("until-input"));
    target.await_output("ready");
    let (id, before) = (target.id(), code_of(&target.id()));
    for sign in [1, -1, 1, -1, 1] {
        // Nothing reads the trace, so rtrace is stuck, as one that gets killed is.
        let options = ["--engine", "ptrace", "-o", "-", "-e", STEPPED, "-p", &id];
        let mut tracer = Running::start(Command::new(RTRACE).args(options).process_group(0));
        tracer.await_output("_first");
        let holder = shell_output(&format!(
            "cd /proc/$(awk '/TracerPid/ {{ print $2 }}' /proc/{id}/status); cat cmdline comm"
        ));
        assert!(!holder.contains("rtrace"), "{holder}");
        send(sign * tracer.0.id() as i32, libc::SIGKILL);
        assert_eq!(tracer.wait().signal(), Some(libc::SIGKILL));
        await_release(&id);
        assert_eq!(code_of(&id), before);
    }
    target.finish();
}

#[test]
fn killing_rtrace_leaves_a_filtered_command_its_calls() {
    needs!();
    let options =
        ["--engine", "ptrace", "--seccomp-bpf", "-o", "/dev/null", "-e", PROBED, "-e", "write"];
    let mut tracer = Running::start(Command::new(RTRACE).args(options).args([&travel(), "wait"]));
    tracer.await_output("ready");
    tracer.signal(libc::SIGKILL);
    tracer.await_message("stays for that");
    drop(tracer.0.stdin.take());
    assert_eq!(tracer.await_output(""), "1");
}

#[test]
fn a_debugger_beside_the_kernel_engine_is_warned_of_and_the_target_is_whole() {
    needs!("gdb");
    kernel_engine_only!();
    let program = travel();
    let spec = format!("uprobe:{program}:probed");
    let gdb =
        ["gdb", "-q", "-batch", "-ex", "break *probed", "-ex", "run", "--args", &program, "wait"];
    let trace = trace(&[&["--no-syscalls", "-e", &spec][..], &gdb].concat());
    assert!(trace.run.stdout.contains("exited normally"), "{}", trace.run.stdout);
    assert!(trace.all("probe", "").len() == 1 && trace.run.stderr.contains("a debugger holds"));
}
