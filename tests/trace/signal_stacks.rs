//! A signal shows where its thread was.

use crate::support::*;

const CRASH: &str = r"
#include <pthread.h>
#include <signal.h>
#include <unistd.h>
static void ignore(int number) {}
void fault(int *at) { *at = 1; }
void *worker(void *at) { fault(at); return 0; }
void waiter(void) { ualarm(20000, 20000); pause(); ualarm(0, 0); }
int main(void) {
    pthread_t thread;
    signal(SIGALRM, ignore), waiter();
    pthread_create(&thread, 0, worker, 0), pthread_join(thread, 0);
}";

fn crash(flags: &str) -> String {
    build(&format!("cc -g -w -pthread {flags} -x c - -o crash <<<'{}'", &CRASH[1..])) + "/crash"
}

fn assert_known_stacks(trace: &Trace) {
    let fault = trace.one("signal", "SIGSEGV");
    assert_eq!(symbols(fault)[..2], ["fault", "worker"]);
    assert_eq!((&fault["stack"][0]["line"], &fault["stack"][1]["line"]), (&json!(5), &json!(6)));
    let is_in_pause = |alarm: &&Value| symbols(alarm).windows(2).any(|it| it == ["waiter", "main"]);
    assert!(trace.all("signal", "SIGALRM").iter().any(is_in_pause), "{:?}", trace.events);
}

#[test]
fn a_crash_and_an_interrupted_call_have_their_stacks() {
    needs!();
    for flags in ["", "-m32", "-fomit-frame-pointer -static"] {
        assert_known_stacks(&trace(&["-k", "-e", "none", &crash(flags)]));
    }
    let short = trace(&["--call-graph", "fp", "--max-stack", "1", "-e", "none", &crash("")]);
    assert_eq!(symbols(short.one("signal", "SIGSEGV")), ["fault"]);
    let without = trace(&["-e", "pause/call-graph=dwarf/", &crash("")]);
    assert!(without.one("signal", "SIGSEGV")["stack"].is_null());
}

#[test]
fn a_recording_keeps_them() {
    needs!();
    for options in ["--call-graph dwarf", "--call-graph dwarf --raw-stacks"] {
        let folder = Folder::new();
        folder.run(&format!("$R record -q {options} {} || true", crash("")));
        assert_known_stacks(&folder.replay(""));
    }
}

#[test]
fn strace_mode_has_the_functions_that_strace_has() {
    needs!("/usr/bin/strace");
    let functions = |tracer: &str| {
        let trace = format!("{tracer} -f -k -e trace=none -e signal=SEGV -o log {}", crash(""));
        shell_output(&format!(
            "{trace} || true; grep -A2 -e '--- SIGSEGV' log | grep -o '([a-z]*+0x[0-9a-f]*)'"
        ))
    };
    let ours = functions("$R --strace");
    assert!(ours.starts_with("(fault+"), "{ours}");
    // strace names a caller by the address after its call.
    let names = |text: &str| {
        text.lines().map(|it| it.split('+').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(names(&ours), names(&functions("/usr/bin/strace")));
}
