//! What the model makes of the rarer ways to open, close and leave, and a replay beside its live trace.

use std::process::Command;

use crate::support::*;

/// Returns rtrace's rows, once their descriptors have been found equal to the program's own list.
fn leaks_as_listed(options: &[&str], way: &str) -> Trace {
    let program = fixture("openers", "");
    let trace = trace(&[&["--no-syscalls", "--leaks"], options, &["--", &program, way]].concat());
    let mut reported: Vec<_> =
        trace.all("leak", "").iter().map(|it| it["fd"].as_u64().unwrap()).collect();
    reported.sort();
    let listed: Vec<u64> = trace.run.stdout.lines().map(|line| line.parse().unwrap()).collect();
    assert!(!listed.is_empty());
    assert_eq!(reported, listed, "{way} {options:?}");
    trace
}

#[test]
fn an_ioctl_a_socket_option_and_a_message_open_descriptors() {
    needs!();
    let trace = leaks_as_listed(&[], "requests");
    let paths = trace.column("leak", "ioctl", "/path");
    assert!(paths[0].as_str().unwrap().starts_with("/dev/pts/"), "{paths}");
    assert!(trace.all("doubt", "").is_empty());
}

#[test]
fn io_uring_opens_and_closes_descriptors_and_ptrace_doubts_them() {
    needs!();
    let seen = leaks_as_listed(&["--engine", "kernel"], "ring");
    assert_eq!(seen.one("leak", "IORING_OP_OPENAT")["path"], "/dev/zero");
    assert!(seen.all("doubt", "").is_empty() && seen.all("uring", "").is_empty());
    let unseen =
        trace(&["--engine", "ptrace", "--no-syscalls", "--leaks", &fixture("openers", ""), "ring"]);
    assert!(unseen.one("doubt", "")["reason"].as_str().unwrap().contains("io_uring"));
}

#[test]
fn a_call_that_never_ran_opens_and_closes_nothing() {
    needs!();
    for way in ["denied", "trapped"] {
        leaks_as_listed(&[], way);
    }
    // The loader's own calls come first.
    for injection in ["close:error=EIO:when=3", "close:retval=0:when=3", "dup:retval=50:when=2"] {
        leaks_as_listed(&["--engine", "ptrace", "--inject", injection], "plain");
    }
}

fn tree(folder: &Folder, way: &str) -> Vec<String> {
    let probes = ["leaf", "handler", "interrupted", "work", "resume", "jumper", "roomy", "catcher"];
    let events = probes.map(|name| format!("probe_elsewhere:{name}/return/")).join(",");
    let program = fixture("elsewhere", "-O1");
    let live = folder.output(&format!(
        "$R --no-syscalls --format tree -e {events} --record perf.data -o - {program} {way}"
    ));
    assert_eq!(folder.output("$R script --format tree"), live);
    live.lines().map(|line| line.split_once("| ").unwrap().1.into()).collect()
}

#[test]
fn a_call_stays_open_while_a_handler_runs_on_another_stack() {
    needs!();
    for place in ["above", "beneath"] {
        let lines = tree(&Folder::new(), &format!("signal {place}"));
        let trimmed: Vec<_> = lines.iter().map(|line| line.trim()).collect();
        let expected = [
            "interrupted(n: 7) {",
            "handler(number: 10) {",
            "leaf(n: 10) = 10",
            "} = void /* handler */",
            "leaf(n: 7) = 7",
            "} = 7 /* interrupted */",
        ];
        assert_eq!(trimmed, expected, "{place}");
        assert_eq!(lines[4], "  leaf(n: 7) = 7", "{place}");
    }
}

#[test]
fn each_call_of_a_fiber_is_shown_once_and_returns() {
    needs!();
    for place in ["above", "beneath"] {
        let lines = tree(&Folder::new(), &format!("fibers {place}"));
        let count = |text: &str| lines.iter().filter(|line| line.contains(text)).count();
        let counts = [
            "work(n: 0)",
            "work(n: 1)",
            "= 0 /* work */",
            "= 1 /* work */",
            "resume(n: ",
            "no return",
        ]
        .map(count);
        assert_eq!(counts, [1, 1, 1, 1, 4, 0], "{place}: {lines:#?}");
    }
}

#[test]
fn a_call_that_a_jump_has_left_is_closed_whatever_its_frames_size() {
    needs!();
    let lines = tree(&Folder::new(), "jumps above");
    let count = |text: &str| lines.iter().filter(|line| line.contains(text)).count();
    assert_eq!(lines[2].trim(), "} /* jumper: no return seen */");
    let counts =
        ["jumper(n: ", "jumper: no return", "roomy(n: ", "roomy: no return", "/* catcher */"]
            .map(count);
    assert_eq!(counts, [3, 3, 2, 2, 3], "{lines:#?}");
}

const FORMATS: [&str; 5] = ["text", "strace", "json", "csv", "tree"];

/// It blocks, forks, runs another program, is signalled, and leaves a descriptor open.
const SCRIPT: &str = "exec 7</dev/null; sleep 0.17 & cat /nonexistent 2>&-; wait; kill -CHLD $$";

/// `shown` are the options that both commands take.
fn assert_replayed_alike(captured: &str, shown: &str) {
    for format in
        FORMATS.into_iter().filter(|&format| format != "csv" || !shown.contains("--histogram"))
    {
        let folder = Folder::new();
        let options = format!("--format {format} {shown}");
        let live = folder.output(&format!(
            "$R {captured} {options} --record perf.data -o - -- sh -c '{SCRIPT}'"
        ));
        assert!(live.lines().count() > 1, "{options}");
        assert_same(&folder.output(&format!("$R script {options}")), &live, &options);
    }
}

fn assert_same(replayed: &str, live: &str, options: &str) {
    let difference = replayed.lines().zip(live.lines()).find(|(replayed, live)| replayed != live);
    assert!(replayed == live, "{options}: {difference:#?}");
}

#[test]
fn a_replay_has_the_bytes_of_the_live_events() {
    needs!();
    assert_replayed_alike("-yy", "-tt");
    assert_replayed_alike("-k -e openat,wait4,clock_nanosleep,probe_libc:fork/return/", "");
    assert_replayed_alike(
        "--call-graph fp -e close,probe_libc:nanosleep/return/,probe_libc:kill",
        "--duration 0.001",
    );
}

#[test]
fn a_replay_has_the_bytes_of_the_live_summaries() {
    needs!();
    assert_replayed_alike("", "--summary --errno-summary");
    assert_replayed_alike("-e openat", "--summary-by path,errno,stack --histogram");
    assert_replayed_alike("", "--interval 0.03");
}

#[test]
fn a_replay_has_the_bytes_of_the_live_answers() {
    needs!();
    assert_replayed_alike("", "--no-syscalls --leaks --process-tree");
}

#[test]
fn a_replay_of_an_attached_trace_ends_as_that_did() {
    needs!();
    let folder = Folder::new();
    let mut target = Running::start(
        Command::new("sh")
            .args(["-c", "echo ready; read x; exec 7</dev/null; (exit 3); echo done; read x"]),
    );
    target.await_output("ready");
    let options = ["--format", "text", "--process-tree", "--leaks"];
    let mut command = Command::new(RTRACE);
    command.args(options).args(["--record", "perf.data", "-o", "live", "-p", &target.id()]);
    let mut tracer =
        Running::start(command.current_dir(folder.path()).env("PERF_BUILDID_DIR", folder.path()));
    tracer.await_message("attached");
    target.poke();
    target.await_output("done");
    let read_live = || std::fs::read_to_string(folder.path().join("live")).unwrap();
    eventually("the last read is blocked", || {
        read_live().split_once("done").filter(|(_, after)| after.contains("unfinished")).map(drop)
    });
    tracer.signal(libc::SIGINT);
    tracer.wait();
    assert!(read_live().contains("running  sh -c"), "{}", read_live());
    assert_same(&folder.output(&format!("$R script {}", options.join(" "))), &read_live(), "-p");
}

#[test]
fn a_replay_names_the_interfaces_that_its_machine_had_at_the_time() {
    needs!("python3");
    let source = "import fcntl, socket, struct
def bind():
    socket.socket(socket.AF_PACKET, socket.SOCK_RAW).bind((socket.if_indextoname(1), 0))
bind()
input()
fcntl.ioctl(socket.socket(), 0x8923, struct.pack('16s24s', b'lo', b'renamed'))
bind()";
    let folder = Folder::new();
    std::fs::write(folder.path().join("bind.py"), source).unwrap();
    let mut command = Command::new("unshare");
    command.args([
        "-n",
        RTRACE,
        "-e",
        "bind",
        "--record",
        "perf.data",
        "-o",
        "live",
        "python3",
        "bind.py",
    ]);
    let mut tracer =
        Running::start(command.current_dir(folder.path()).env("PERF_BUILDID_DIR", folder.path()));
    let read_live = || std::fs::read_to_string(folder.path().join("live")).ok();
    eventually("the first bind is shown", || read_live()?.contains("bind").then_some(()));
    tracer.finish();
    let live = folder.output("cat live");
    let names: Vec<_> = live
        .split("if_nametoindex(\"")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap())
        .collect();
    assert_eq!(names, ["lo", "renamed"]);
    assert_eq!(folder.output("$R script --format text"), live);
}
