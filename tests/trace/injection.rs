//! `-e inject=` and `-e fault=`. The fixture prints what it saw, and strace does the same to it.

use crate::support::*;

/// What the fixture printed, and the trace.
fn tampered(tracer: &str, options: &str) -> String {
    let habits = fixture("habits", "");
    let calls = "-e trace=fchdir,getcwd,chdir";
    let script = format!(
        "mkdir y; {tracer} -o log {calls} {options} {habits} victim; grep -o ') .*' log | tr -s ' '"
    );
    shell(&script).stdout
}

#[test]
fn each_action_does_to_the_target_what_straces_does() {
    needs!("strace");
    for options in [
        "-e fault=fchdir",
        "-e fault=fchdir:error=ENOENT:when=2",
        "-e inject=fchdir:retval=0:when=2..3",
        "-e inject=fchdir:error=5:when=2+2",
        "-e inject=fchdir:error=EIO:when=1..5+3",
        "-e inject=fchdir:error=EIO:when=5+",
        "-e inject=getcwd:retval=42:syscall=getpid",
        "-e inject=getcwd:poke_exit=@arg1=616263",
        "-e inject=chdir:poke_enter=@arg1=7900:when=2",
        "-e inject=getcwd:retval=42:poke_exit=@arg1=61:delay_exit=1ms",
        "-e inject=chdir:signal=SIGTERM:when=2",
        "-e fault=chdir -P start",
        "-f --seccomp-bpf -e fault=fchdir:when=3",
    ] {
        let theirs = tampered("strace", options);
        assert!(theirs.contains(") ="), "{options}: {theirs}");
        assert_eq!(tampered("$R --strace", options), theirs, "{options}");
    }
}

#[test]
fn an_injected_call_is_marked_in_json_and_in_a_recording() {
    needs!();
    let habits = fixture("habits", "");
    let options = ["-e", "fchdir", "-e", "inject=fchdir:error=eNoEnT:when=2"];
    let live = trace(&[&options[..], &[&habits, "victim"]].concat());
    assert!(live.run.stdout.starts_with("9 2 9 9 9 9 "), "{}", live.run.stdout);
    let folder = Folder::new();
    folder.run(&format!("$R record {} {habits} victim", options.join(" ")));
    for trace in [live, folder.replay("")] {
        let marks = trace.column("syscall", "fchdir", "/injected");
        assert_eq!(marks, json!([null, true, null, null, null, null]));
        assert_eq!(trace.all("syscall", "fchdir")[1]["errno"], "ENOENT");
    }
}

#[test]
fn a_delay_holds_up_its_own_thread_alone() {
    needs!();
    let script = "env -C / true & sleep 0.1; mkdir made; wait";
    let trace =
        trace(&["-e", "chdir,mkdir*", "--inject", "chdir:delay_enter=3s", "sh", "-c", script]);
    let (delayed, other) = (trace.one("syscall", "chdir"), trace.all("syscall", "")[0]);
    assert!(delayed["duration_ns"].as_u64().unwrap() >= 3_000_000_000);
    assert!(other["name"].as_str().unwrap().starts_with("mkdir"), "{other}");
}

#[test]
fn a_delayed_thread_is_let_go_when_the_tracing_ends() {
    needs!();
    let script = "timeout 60 $R -o log --max-events 1 -e chdir,mkdir,mkdirat --inject chdir:delay_enter=1000s sh -c 'env -C / echo free & sleep 0.2; mkdir made; wait'";
    assert_eq!(shell_output(script), "free\n");
}

#[test]
fn the_kernel_engine_refuses_to_inject() {
    let run = shell("$R --engine kernel -e fault=read touch ran; ls");
    assert_eq!((&*run.stdout, &*run.stderr), ("", "rtrace: injection needs the ptrace engine\n"));
}

#[test]
fn the_exec_that_launches_the_command_is_spared_and_not_counted() {
    needs!();
    let inject = "inject=execve:error=EACCES:when=1";
    let run = rtrace(&["--strace", "-o", "/dev/null", "-e", inject, "env", "/bin/true"]);
    assert_eq!(run.status.code(), Some(126), "{}", run.stderr);
    assert!(run.stderr.starts_with("env: "), "{}", run.stderr);
}

#[test]
fn a_poke_writes_all_of_its_bytes_through_a_real_argument_or_none() {
    needs!();
    let source = r#"#include <stdio.h>
        #include <string.h>
        #include <sys/mman.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(void) {
            char bystander[] = "intact", *page = mmap(0, 8192, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            munmap(page + 4096, 4096), strcpy(page + 4093, "ok");
            syscall(SYS_fchdir, -1, bystander), chdir(page + 4093);
            printf("%s %s\n", bystander, page + 4093);
        }"#;
    let program = build(&format!("cc -w -xc - -o poked <<'END'\n{source}\nEND")) + "/poked";
    let (absent, long) =
        ("inject=fchdir:poke_enter=@arg2=58", "inject=chdir:poke_enter=@arg1=5858585858");
    let run = rtrace(&["-e", "chdir,fchdir", "-e", absent, "-e", long, &program]);
    assert_eq!(run.stdout, "intact ok\n");
    assert!(
        run.stderr.contains("fchdir has no argument 2") && run.stderr.contains("for all 5 bytes")
    );
    assert!(!run.stderr.contains("INJECTED"), "{}", run.stderr);
}
