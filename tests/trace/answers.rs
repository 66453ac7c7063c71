//! `--waits`, `--process-tree`, `--leaks` and `--descendants`, on programs that know the answer.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::*;

const ENGINES: [&str; 2] = ["kernel", "ptrace"];

/// The fixture, once all its threads have gone to sleep for good.
fn sleepers(folder: &Folder) -> Running {
    asleep(Command::new(fixture("waits", "")).current_dir(folder.path()))
}

pub fn asleep(command: &mut Command) -> Running {
    let mut target = Running::start(command);
    target.await_output("ready");
    let mut last = String::new();
    eventually("every thread sleeps", || {
        let now = switches(&target);
        (std::mem::replace(&mut last, now.clone()) == now && !now.contains("running")).then_some(())
    });
    target
}

fn release(sleepers: &mut Running) {
    send(sleepers.0.id() as i32, libc::SIGUSR1);
    sleepers.finish();
}

fn switches(target: &Running) -> String {
    shell_output(&format!("grep -hE '^State|ctxt' /proc/{}/task/*/status", target.id()))
}

#[test]
fn waits_names_the_unix_sockets_on_which_a_server_listens() {
    needs!("python3");
    let folder = Folder::new();
    let script = "import os, select, socket
ends = [socket.socket(socket.AF_UNIX) for _ in range(3)]
for end, name in zip(ends, ['door', f'\\0door{os.getpid()}', 'x' * 107]): end.bind(name); end.listen()
print('ready', flush=True); select.select(ends, [], [])";
    let target = asleep(Command::new("python3").args(["-c", script]).current_dir(folder.path()));
    let shown = rtrace(&["--waits", "-o", "-", "-p", &target.id()]).stdout;
    for name in ["door".into(), format!("@door{}", target.id()), "x".repeat(107)] {
        let line = format!("UNIX:[{name}] (holder unknown: anyone may connect)");
        assert!(shown.contains(&line), "{shown}");
    }
}

#[test]
fn waits_names_each_holder_and_guesses_none() {
    needs!();
    for engine in ENGINES {
        let folder = Folder::new();
        let mut target = sleepers(&folder);
        let before = switches(&target);
        let trace = trace(&["--engine", engine, "--waits", "-p", &target.id()]);
        assert!(switches(&target) == before, "a thread was woken");
        let waits = trace.all("wait", "");
        let of = |comm: &str| {
            let found = waits.iter().find(|wait| wait["comm"] == comm);
            *found.unwrap_or_else(|| panic!("{comm}: {}", trace.run.stderr))
        };
        let expected = [
            ("deposit", "mutex", "ledger", Some("audit")),
            ("audit", "mutex", "accounts", Some("deposit")),
            ("joiner", "thread", "", Some("deposit")),
            ("inheritor", "mutex", "urgent", Some("waits")),
            ("robust", "mutex", "sturdy", Some("waits")),
            ("heir", "mutex", "orphaned", None),
            ("reader", "rwlock", "written", Some("waits")),
            ("writer", "rwlock", "written", Some("waits")),
            ("starved", "rwlock", "shared", None),
            ("idler", "condition", "work", None),
            ("bare", "futex", "lookalike", None),
            ("flocker", "flock", "/whole", Some("peer")),
            ("posix", "posix-lock", "/ranges", Some("peer")),
            ("ofd", "ofd-lock", "/ranges", Some("peer")),
            ("piped", "pipe", "]", Some("peer")),
            ("fifoed", "fifo", "/fifo", Some("peer")),
            ("local", "socket", "]", Some("peer")),
            ("remote", "socket", "]", Some("peer")),
            ("parent", "child", "", Some("peer")),
            ("poller", "poll", "1 descriptor", Some("peer")),
            ("epoller", "epoll", "1 descriptor", Some("peer")),
        ];
        for (comm, kind, name, holder) in expected {
            let wait = of(comm);
            assert_eq!(wait["resource"]["kind"], kind, "{engine}: {wait}");
            assert!(wait["resource"]["name"].as_str().unwrap().ends_with(name), "{wait}");
            let holders = holder
                .map(of)
                .map(|it| json!([{"pid": it["pid"], "tid": it["tid"], "comm": it["comm"]}]));
            assert_eq!(wait["holders"], json!(holders), "{engine}: {wait}");
            assert!(symbols(wait).contains(&comm), "{engine}: {wait}");
        }
        assert!(symbols(of("peer")).contains(&"hold"));
        assert_eq!(of("poller")["watched"][0]["name"], of("piped")["resource"]["name"]);
        let cycle = json!([of("deposit")["tid"], of("audit")["tid"]]);
        assert_eq!(trace.one("deadlock", "")["tids"], cycle);
        release(&mut target);
    }
}

#[test]
fn a_holder_that_has_a_tracer_has_its_stack_too() {
    needs!();
    let folder = Folder::new();
    let target = sleepers(&folder);
    let children = shell_output(&format!("cat /proc/{0}/task/{0}/children", target.id()));
    let peer = children.split_whitespace().last().unwrap();
    let _tracer = Running::start(Command::new(RTRACE).args(["--engine", "ptrace", "-p", peer]));
    eventually("the peer is traced", || {
        let status = std::fs::read_to_string(format!("/proc/{peer}/status")).ok()?;
        (!status.contains("TracerPid:\t0") && status.contains("State:\tS")).then_some(())
    });
    let trace = trace(&["--engine", "ptrace", "--waits", "-p", &target.id()]);
    assert!(trace.all("wait", "").iter().all(|wait| wait["stack"].is_array()));
    trace.one("deadlock", "");
}

#[test]
fn stacks_from_proc_are_those_of_the_kernel_engine() {
    needs!("python3");
    let source = "import threading, time
threading.Thread(target=lambda: time.sleep(99)).start(); print('ready', flush=True); input()";
    let folder = Folder::new();
    let mut python = Command::new("/usr/bin/python3");
    let mut unoptimised = Command::new(fixture("waits", "-O0"));
    for command in [python.args(["-c", source]), unoptimised.current_dir(folder.path())] {
        let target = asleep(command);
        let stacks = ENGINES.map(|engine| {
            let trace = trace(&["--engine", engine, "--waits", "-p", &target.id()]);
            let own = trace.all("wait", "").into_iter().filter(|it| it["pid"] == target.0.id());
            own.map(|wait| wait["stack"].clone()).collect::<Value>()
        });
        assert_eq!(stacks[0], stacks[1]);
        assert!(["python", "deposit"].iter().any(|name| stacks[0].to_string().contains(name)));
    }
}

#[test]
fn waits_shows_threads_with_the_same_stack_once() {
    needs!();
    let folder = Folder::new();
    let target = sleepers(&folder);
    let text = rtrace(&["--waits", "-p", &target.id()]).stderr;
    assert!(text.contains("\n3 threads: idler/"), "{text}");
    assert_eq!(text.matches(" wait for condition work (holder unknown").count(), 1, "{text}");
    let cycle = text.split_once("\ndeadlock:\n").unwrap().1;
    assert!(cycle.contains(" waits for mutex ledger, held by audit/"), "{text}");
}

#[test]
fn a_deadlock_is_followed_into_another_process() {
    needs!("flock");
    let folder = Folder::new();
    // Without -o, the inner one would inherit the outer one's lock.
    let words = ["-o", "lock", "flock", "lock", "true"];
    let outer = Running::start(Command::new("flock").args(words).current_dir(folder.path()));
    let inner = eventually("the inner one asks for the lock", || {
        let children = format!("/proc/{0}/task/{0}/children", outer.id());
        let inner: i32 = std::fs::read_to_string(children).ok()?.trim().parse().ok()?;
        let locks = std::fs::read_to_string("/proc/locks").ok()?;
        locks
            .lines()
            .any(|it| it.contains("->") && it.contains(&format!(" {inner} ")))
            .then_some(inner)
    });
    let trace = trace(&["--waits", "-p", &inner.to_string()]);
    send(inner, libc::SIGKILL);
    assert_eq!(trace.one("deadlock", "")["tids"], json!([inner, outer.0.id()]));
}

fn check_family(told: &str, trace: &Trace, has_cpu_times: bool) {
    let processes = trace.all("process", "");
    assert_eq!(processes.len(), 4, "{processes:?}");
    let of = |part: &str| {
        let line = told.lines().find_map(|line| line.strip_prefix(part)).unwrap();
        let ids: Vec<u32> = line.split_whitespace().map(|id| id.parse().unwrap()).collect();
        let process = *processes.iter().find(|process| process["pid"] == ids[0]).unwrap();
        assert!(part == "root" || process["ppid"] == ids[1], "{process}");
        process
    };
    let end = |part| json!([of(part)["status"], of(part)["signal"]]);
    let ends = json!(["root", "sleeper", "victim", "burner"].map(end));
    assert_eq!(ends, json!([[0, null], [3, null], [null, "SIGTERM"], [0, null]]));
    let argv = json!(["sleeper", "an argument that is longer than -s would show\u{1b}"]);
    assert_eq!([&of("sleeper")["argv"], &of("victim")["argv"]], [&argv, &argv]);
    let millis = |part, key: &str| of(part)[key].as_u64().unwrap() / 1_000_000;
    assert!(millis("sleeper", "wall_ns") >= 150);
    assert!(millis("root", "wall_ns") >= millis("sleeper", "wall_ns"));
    if has_cpu_times {
        assert!((190..290).contains(&millis("burner", "cpu_ns")), "{}", of("burner"));
        assert!(millis("root", "cpu_ns") < 100, "{}", of("root"));
    }
}

#[test]
fn the_process_tree_has_parents_commands_times_and_ends() {
    needs!();
    for engine in ENGINES {
        let kin = fixture("kin", "");
        let trace = trace(&["--engine", engine, "--no-syscalls", "--process-tree", &kin]);
        check_family(&trace.run.stdout, &trace, true);
        assert_eq!(trace.events.len(), 5, "{:?}", trace.events);
    }
}

#[test]
fn the_process_tree_comes_from_a_recording_too() {
    needs!();
    let folder = Folder::new();
    let told = folder.output(&format!("$R record -N -s 100 {}", fixture("kin", "")));
    check_family(&told, &folder.replay("--process-tree"), !uses_ptrace());
    let text = folder.output("$R script --no-syscalls --process-tree");
    let command = "sleeper 'an argument that is longer than -s would show\\x1b'";
    assert!(text.contains(&format!("  exit 3     {command}\n")), "{text}");
    assert!(text.contains(&format!("  SIGTERM      {command} (forked)\n")), "{text}");
    assert!(text.ends_with("4 processes, 2 failed\n"), "{text}");
    let cut = &folder.replay("--process-tree -s 4");
    assert!(
        cut.all("process", "")
            .iter()
            .any(|it| it["argv"][0] == json!({"text": "slee", "truncated": true}))
    );
    let partial = shell_in(folder.path(), "$R record -Nq -e read true; $R script --leaks");
    assert!(partial.stderr.contains("which was not recorded"), "{}", partial.stderr);
}

fn check_leaks(told: &str, trace: &Trace) {
    const PARTS: [&str; 5] = ["forgetful", "duplicator", "marker", "receiver", "parent"];
    let line = |leak: &&Value| {
        let opener = symbols(leak).into_iter().find(|name| PARTS.contains(name));
        format!("{} {} {}", leak["pid"], leak["fd"], opener.unwrap_or("?"))
    };
    let leaks = trace.all("leak", "");
    let found: BTreeSet<_> = leaks.iter().map(line).collect();
    assert_eq!(found, told.lines().map(String::from).collect());
    assert_eq!(leaks.len(), found.len());
    assert_eq!(trace.column("leak", "openat", "/path")[0], "/dev/null");
    assert_eq!(trace.one("leak", "recvmsg")["path"], "/dev/null");
    assert!(trace.all("doubt", "").is_empty());
}

#[test]
fn leaks_are_just_the_descriptors_that_stay_open_whatever_is_shown() {
    needs!();
    for engine in ENGINES {
        let leaks = fixture("leaks", "-O1");
        let trace = trace(&["--engine", engine, "--leaks", "-e", "openat", "-Z", &leaks]);
        check_leaks(&trace.run.stdout, &trace);
        let shown = trace.all("syscall", "");
        assert!(shown.iter().all(|call| call["name"] == "openat" && call["stack"].is_null()));
    }
}

#[test]
fn leaks_come_from_a_recording_too_and_are_grouped_by_stack() {
    needs!();
    let (folder, leaks) = (Folder::new(), fixture("leaks", "-O1"));
    let told = folder.output(&format!("$R record -N -y -s 64 --call-graph dwarf {leaks}"));
    check_leaks(&told, &folder.replay("--leaks"));
    let text = folder.output("$R script --no-syscalls --leaks");
    assert!(text.starts_with("\n3 descriptors from openat:\n    leaks/"), "{text}");
    assert!(text.ends_with(&format!("\n{} descriptors left open\n", told.lines().count())));
}

#[test]
fn descendants_attaches_to_the_children_that_already_run() {
    needs!();
    for engine in ENGINES {
        let folder = Folder::new();
        let mut target = sleepers(&folder);
        let options = ["--engine", engine, "--process-tree", "-e", "none", "-p", &target.id()];
        let alone = trace(&[&options[..], &["true"]].concat());
        let hint = "2 children that already run are not traced; add --descendants";
        assert!(alone.run.stderr.contains(hint), "{}", alone.run.stderr);
        let pause = ["-e", "pause,ppoll", "--descendants", "sleep", "0.1"];
        let all = trace(&[&options[..], &pause].concat());
        assert!(!all.run.stderr.contains("--descendants"));
        assert_eq!(all.column("process", "", "/comm"), json!(["waits", "bystander", "peer"]));
        assert_eq!(all.all("process", "")[2]["ppid"], target.0.id());
        assert!(all.all("syscall", "").iter().any(|call| call["comm"] == "peer"));
        release(&mut target);
    }
}

#[test]
fn an_answer_that_cannot_be_given_is_refused() {
    let refusals = [
        ("--waits true", "--waits needs a running process"),
        ("--descendants true", "--descendants needs -p"),
        ("--leaks --format csv true", "add --no-syscalls"),
        ("--leaks --no-inherit true", "must see every thread"),
    ];
    for (options, message) in refusals {
        let run = rtrace(&options.split(' ').collect::<Vec<_>>());
        assert!(run.status.code() == Some(2) && run.stderr.contains(message), "{}", run.stderr);
    }
}
