//! Where events cannot be seen rtrace says so, and it gives no cause that is false.

use std::process::Command;

use crate::harm::{travel, waiting};
use crate::support::*;

const SDT: &str = "/usr/include/x86_64-linux-gnu/sys/sdt.h";

#[test]
fn a_semaphore_is_raised_and_lowered_under_every_linker() {
    needs!(SDT, "ld.lld", "mold");
    for linker in
        ["bfd", "lld", "mold", "lld -Wl,-z,norelro", "lld -Wl,-z,separate-loadable-segments"]
    {
        let caller =
            "void tick(int); int semaphore(void); int main(void) { tick(1); return !semaphore(); }";
        let folder = build(&format!(
            "cc='cc -O2 -w -pthread -fuse-ld={linker}'; $cc $F/silent.c -o own; $cc -no-pie $F/silent.c -o fixed
             $cc -DLIBRARY -shared -fPIC $F/silent.c -o libsilent.so
             echo '{caller}' | $cc -xc - -L. -lsilent -Wl,-rpath,$PWD -o caller"
        ));
        for (file, program) in [("own", "own"), ("fixed", "fixed"), ("libsilent.so", "caller")] {
            let (spec, script) =
                (format!("usdt:{folder}/{file}:app:tick"), format!("{folder}/{program} tick && :"));
            let trace = trace(&["--no-syscalls", "-e", &spec, "sh", "-c", &script]);
            assert_eq!(trace.column("probe", "", "/args/arg1"), json!([1]), "{linker} {file}");
            assert!(
                trace.run.status.success() && trace.run.stderr.is_empty(),
                "{}",
                trace.run.stderr
            );
        }
        let own = format!("{folder}/own");
        let ended = trace(&[
            "--no-syscalls",
            "--max-events",
            "1",
            "-e",
            "sdt_app:tick",
            &own,
            "tick",
            "wait",
        ]);
        assert_eq!((ended.all("probe", "").len(), &*ended.run.stdout), (1, "0\n"), "{linker}");
    }
}

#[test]
fn an_exec_from_a_second_thread_is_followed_without_a_warning() {
    needs!(SDT);
    let trace = trace(&["-e", "getppid,probe_silent:tick", &fixture("silent", ""), "exec", "200"]);
    assert_eq!((trace.all("probe", "").len(), &*trace.run.stderr), (200, ""));
}

#[test]
fn a_call_that_the_targets_own_filter_denies_is_shown_once() {
    needs!(SDT);
    let trace = trace(&["--seccomp-bpf", "-e", "chdir,getppid", &fixture("silent", ""), "denied"]);
    assert_eq!(
        trace.column("syscall", "chdir", "/args/path"),
        json!(["/own", "/thread", "/child"])
    );
    assert_eq!(trace.column("syscall", "chdir", "/errno"), json!(vec!["EPERM"; 3]));
    trace.one("syscall", "getppid");
}

/// Under ptrace the calls are hits. The kernel engine must say why they are not.
fn assert_hits_or_reason(mut target: Running, calls: usize, reason: &str) {
    let options =
        ["--format", "json", "-o", "-", "--no-syscalls", "-e", "probe_travel:probed", "-p"];
    let mut tracer = Running::start(Command::new(RTRACE).args(options).arg(target.id()));
    let notes = tracer.await_message("attached");
    target.finish();
    let hits = select(&parse_lines(&tracer.finish()), "probe", "").len();
    assert_eq!(
        (hits, notes.contains(reason)),
        if uses_ptrace() { (calls, false) } else { (0, true) },
        "{notes}"
    );
}

#[test]
fn code_that_was_moved_before_attaching_is_probed_or_explained() {
    needs!();
    assert_hits_or_reason(waiting(&["moved", "wait"]).0, 2, "moved that code");
}

#[test]
fn a_file_that_was_copied_up_is_probed_or_explained() {
    needs!();
    let folder = Folder::new();
    let script = format!(
        "mkdir top; mount -t tmpfs none top; cd top; mkdir lower upper work merged; cp {} lower
         mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work merged; exec merged/travel wait",
        travel()
    );
    let mut target = Running::start(
        Command::new("unshare").args(["-m", "sh", "-ec", &script]).current_dir(folder.path()),
    );
    target.await_output("ready");
    folder.run(&format!("chmod 700 /proc/{}/cwd/merged/travel", target.id()));
    assert_hits_or_reason(target, 1, "copy-up");
}

#[test]
fn a_probe_in_a_file_that_nobody_mapped_says_so_and_an_idle_one_does_not() {
    needs!();
    let spec = format!("uprobe:{}:in_kernel", travel());
    let notes =
        |command: &[&str]| trace(&[&["--no-syscalls", "-e", &spec], command].concat()).run.stderr;
    let reason = format!(
        "rtrace: probe_travel:in_kernel never fired: no traced process was seen to map {}\n",
        travel()
    );
    assert_eq!(notes(&["true"]), reason);
    assert_eq!(notes(&[&travel(), "wait"]), "");
    let (target, _) = waiting(&["wait"]);
    assert_eq!(notes(&["-q", "-p", &target.id(), "true"]), "");
}

#[test]
fn a_signal_to_rtrace_and_then_to_its_group_is_one_request() {
    needs!();
    let target = Running::start(Command::new(fixture("storm", "")).args(["open", "1000000000"]));
    for delay in [0, 1, 5, 20, 100] {
        let mut tracer =
            Running::start(Command::new(RTRACE).args(["-c", "-o", "-", "-p", &target.id()]));
        tracer.await_message("attached");
        std::thread::sleep(std::time::Duration::from_millis(200));
        tracer.signal(libc::SIGTERM);
        std::thread::sleep(std::time::Duration::from_millis(delay));
        tracer.signal(libc::SIGTERM);
        tracer.await_output("total  ");
    }
}

#[test]
fn a_later_signal_ends_a_trace_that_nobody_reads() {
    needs!();
    let target = Running::start(Command::new(fixture("storm", "")).args(["open", "1000000000"]));
    let mut tracer = Running::start(Command::new(RTRACE).args(["-o", "-", "-p", &target.id()]));
    tracer.await_output("openat");
    eventually("the pipe is full", || {
        let waits_in = std::fs::read_to_string(format!("/proc/{}/wchan", tracer.id())).unwrap();
        waits_in.contains("pipe_write").then_some(())
    });
    tracer.signal(libc::SIGINT);
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(tracer.0.try_wait().unwrap().is_none());
    tracer.signal(libc::SIGINT);
    tracer.await_message("interrupted again");
    assert!(!tracer.wait().success());
}

#[test]
fn a_process_that_is_given_a_traced_ones_id_is_not_traced() {
    needs!();
    let script = format!(
        r#"mkfifo first second; {travel} wait < first > /dev/null & ended=$!; cat second & other=$!
           exec 3> first 4> second; until grep -q travel /proc/$ended/comm; do sleep 0.02; done
           $R --format json -o trace -e write,probe_travel:probed -p $ended,$other 3>&- 4>&- 2> notes &
           until grep -q attached notes; do sleep 0.02; done
           echo >&3; wait $ended; echo $((ended - 1)) > /proc/sys/kernel/ns_last_pid
           {travel} twice > /dev/null 4>&- & test $! = $ended; wait $!; exec 4>&-; wait; cat trace"#,
        travel = travel()
    );
    let events =
        parse_lines(&shell_output(&format!("unshare -pf --mount-proc bash -ec '{script}'")));
    let mut written =
        select(&events, "syscall", "write").into_iter().map(|call| &call["args"]["buf"]);
    assert_eq!((select(&events, "probe", "").len(), written.next_back()), (1, Some(&json!("1\n"))));
}
