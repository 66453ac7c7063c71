//! Times rtrace beside strace, perf trace and ltrace, each writing every event to a file, and
//! beside bare capture.
//!
//! Run as root: `cargo bench -- [PART OF A ROW'S NAME]`. With `RTRACE_BASELINE=/path/to/rtrace`, that
//! build is timed too, in place of the peers of the table's rows.

mod drop_in;
mod floor;
mod recordings;
mod servers;
mod timing;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use timing::{count_lines, time};

const RTRACE: &str = env!("CARGO_BIN_EXE_rtrace");
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/storm.c");
const PLANTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/wall_time.c");

const DEEP: &str =
    concat!("/usr/bin/python3 ", env!("CARGO_MANIFEST_DIR"), "/benches/deep.py 100000");

struct Row {
    name: &'static str,
    load: &'static str,
    /// Text that each wanted event's line has, and how many there must be in rtrace's output.
    expected: Option<(&'static str, usize)>,
    options: &'static str,
    /// Each peer's name, and its command up to the load.
    peers: &'static [(&'static str, &'static str)],
}

const STRACE: (&str, &str) = ("strace -f", "strace -f -o out");
const PERF_TRACE: (&str, &str) = ("perf trace", "perf trace -o out --");
/// The events of `perf sched record`, which would take them from the whole machine, from the load alone.
const PERF_SCHED: (&str, &str) = (
    "the events of perf sched",
    "perf record -q -m 1024 -c 1 -o sched.data -e sched:sched_switch,sched:sched_waking,\
     sched:sched_stat_runtime,sched:sched_migrate_task,sched:sched_process_fork,sched:sched_wakeup_new --",
);

const ROWS: &[Row] = &[
    Row {
        name: "getppid",
        load: "./storm getppid 1000000",
        expected: Some(("getppid(", 1_000_000)),
        options: "",
        peers: &[STRACE, PERF_TRACE],
    },
    Row {
        name: "open",
        load: "./storm open 1000000",
        expected: Some(("/dev/null", 1_000_000)),
        options: "",
        peers: &[STRACE, PERF_TRACE],
    },
    Row {
        name: "unselected",
        load: "./storm getppid 1000000",
        expected: None,
        options: "-e connect",
        peers: &[("perf trace", "perf trace -e connect -o out --")],
    },
    Row {
        name: "free",
        load: "./storm free 1000000",
        expected: Some(("probe_libc:free(", 1_000_000)),
        options: "--no-syscalls -e probe_libc:free",
        peers: &[
            (
                "perf probe and trace",
                "with_probe free perf trace --no-syscalls -e rtbench:free -o out --",
            ),
            ("ltrace", "ltrace -e free -o out"),
        ],
    },
    Row {
        name: "library calls",
        load: "./storm free 200000",
        expected: Some(("libcall:free(", 400_000)),
        options: "--no-syscalls -e libcall:*",
        peers: &[("ltrace", "ltrace -o out")],
    },
    Row {
        name: "hits with stacks",
        load: "./storm pton 25000 8",
        expected: Some(("probe_libc:inet_pton(", 200_000)),
        options: "--no-syscalls -k -e probe_libc:inet_pton",
        peers: &[(
            "perf probe and trace",
            "with_probe inet_pton perf trace --no-syscalls -e rtbench:inet_pton/call-graph=dwarf/ -o out --",
        )],
    },
    Row {
        name: "ptrace open",
        load: "./storm open 100000",
        expected: Some(("/dev/null", 100_000)),
        options: "--engine ptrace",
        peers: &[STRACE],
    },
    Row {
        name: "ptrace unselected",
        load: "./storm getppid 5000000",
        expected: None,
        options: "--engine ptrace --seccomp-bpf -e connect",
        peers: &[("strace -f --seccomp-bpf", "strace -f --seccomp-bpf -e connect -o out")],
    },
    Row {
        name: "ptrace free",
        load: "./storm free 100000",
        expected: Some(("probe_libc:free(", 100_000)),
        options: "--engine ptrace --no-syscalls -e probe_libc:free",
        peers: &[("ltrace", "ltrace -e free -o out")],
    },
    Row {
        name: "python stacks",
        load: "/usr/bin/python3 -c 'import asyncio, decimal, json'",
        expected: None,
        options: "-k",
        // The newer one is built without stacks.
        peers: &[("strace -k", "/usr/bin/strace -f -k -o out")],
    },
    Row {
        name: "python frames",
        load: DEEP,
        expected: Some(("level_1 (python)", 100_000)),
        options: "-k -e getppid",
        peers: &[(
            "--native-only",
            concat!(env!("CARGO_BIN_EXE_rtrace"), " --native-only -k -e getppid -o out"),
        )],
    },
    Row {
        name: "ptrace python frames",
        load: DEEP,
        expected: Some(("level_1 (python)", 100_000)),
        options: "--engine ptrace -k -e getppid",
        peers: &[(
            "--native-only",
            concat!(
                env!("CARGO_BIN_EXE_rtrace"),
                " --engine ptrace --native-only -k -e getppid -o out"
            ),
        )],
    },
    Row {
        name: "java frames",
        load: "java -cp . Deep 100000",
        expected: Some(("Deep.descend (java) Deep.java:16", 100_000)),
        options: "-k -e access",
        peers: &[(
            "--native-only",
            concat!(env!("CARGO_BIN_EXE_rtrace"), " --native-only -k -e access -o out"),
        )],
    },
    Row {
        name: "javascript frames",
        load: concat!("node ", env!("CARGO_MANIFEST_DIR"), "/benches/deep.js 100000"),
        expected: Some(("descend (javascript) deep.js:12", 100_000)),
        options: "-k -e getegid",
        peers: &[(
            "--native-only",
            concat!(env!("CARGO_BIN_EXE_rtrace"), " --native-only -k -e getegid -o out"),
        )],
    },
    Row {
        name: "causes",
        load: "./storm denied 100000",
        expected: Some(("cannot write to it", 100_000)),
        options: "--why",
        peers: &[("-Z", concat!(env!("CARGO_BIN_EXE_rtrace"), " -Z -o out"))],
    },
    Row {
        name: "flight recorder",
        load: "./storm open 1000000",
        expected: Some(("/dev/null", 499)),
        options: "--last 1000",
        peers: &[("a plain trace", concat!(env!("CARGO_BIN_EXE_rtrace"), " -o out"))],
    },
    Row {
        name: "heap",
        load: "./storm free 200000",
        expected: Some(("bytes not freed", 1)),
        options: "--heap",
        peers: &[("heaptrack", "heaptrack -o heap")],
    },
    Row {
        name: "heap, sampled",
        load: "./storm free 200000",
        expected: Some(("bytes not freed", 1)),
        options: "--heap=512k",
        peers: &[(
            "the same hits, counted",
            concat!(
                env!("CARGO_BIN_EXE_rtrace"),
                " -c --no-syscalls -e probe_libc:malloc/return/,probe_libc:free -o out"
            ),
        )],
    },
    Row {
        name: "wall time, waking each other",
        load: "./planter ping-pong 200000",
        expected: Some(("critical path", 1)),
        options: "--wall-time",
        peers: &[PERF_SCHED],
    },
    Row {
        name: "start to exit",
        load: "true",
        expected: Some(("exit_group(", 1)),
        options: "",
        peers: &[STRACE, PERF_TRACE],
    },
    Row {
        name: "ping",
        load: "ping -6 -c 1 ::1",
        expected: Some(("probe_libc:inet_pton(", 1)),
        options: "-e probe_libc:inet_pton/call-graph=dwarf/",
        peers: &[(
            "perf probe and trace",
            "with_probe inet_pton perf trace --syscalls -e rtbench:inet_pton/call-graph=dwarf/ -o out --",
        )],
    },
];

fn measure(folder: &Path, row: &Row) -> Result<()> {
    let untraced = time(folder, row.load)?;
    let ours = time(folder, &format!("{} {} -o out -- {}", RTRACE, row.options, row.load))?;
    ensure!(count_lines(folder, "!!! lost")? == 0, "{}: rtrace lost events", row.name);
    if let Some((text, count)) = row.expected {
        ensure!(
            count_lines(folder, text)? == count,
            "{}: rtrace did not show {count} events",
            row.name
        );
    }
    println!("{}: untraced {untraced:.4} s, rtrace {ours:.4} s", row.name);
    if std::env::var_os("RTRACE_BASELINE").is_some() {
        return Ok(());
    }
    for (name, command) in row.peers {
        let theirs = time(folder, &format!("{command} {}", row.load))?;
        println!("    {name}: {theirs:.4} s, {:.2} times as long", theirs / ours);
        // A peer that drops events saves time by it.
        if name.starts_with("perf")
            && let Some((text, _)) = row.expected
        {
            let function = text.trim_start_matches("probe_libc:").replace("/dev/null", "openat(");
            println!("        it shows {} events", count_lines(folder, &function)?);
        }
    }
    Ok(())
}

/// Short commands with no pause between them.
fn measure_back_to_back(folder: &Path) -> Result<()> {
    const RUNS: u32 = 20;
    let each = |tracer: &str| {
        let all =
            time(folder, &format!("for ((n = 0; n < {RUNS}; n++)); do {tracer} -o out true; done"));
        anyhow::Ok(all? / f64::from(RUNS))
    };
    let (ours, by_ptrace) = (each(RTRACE)?, each(&format!("{RTRACE} --engine ptrace"))?);
    let theirs = each("strace -f")?;
    println!(
        "back to back: rtrace {ours:.4} s, with ptrace {by_ptrace:.4} s, strace -f {theirs:.4} s"
    );
    Ok(())
}

/// What a process that is not traced pays while another one is.
fn measure_bystander(folder: &Path) -> Result<()> {
    let load = "./storm getppid 5000000";
    let alone = time(folder, load)?;
    let mut tracer =
        Command::new(RTRACE).args(["-o", "/dev/null", "cat"]).stdin(Stdio::piped()).spawn()?;
    let beside = time(folder, load);
    drop(tracer.stdin.take());
    tracer.wait()?;
    println!(
        "bystander: {:.2} µs added to each call of an untraced process",
        (beside? - alone) / 5.0
    );
    Ok(())
}

/// What a child that never hits the probe pays. A run with one child gives the fixed cost.
fn measure_children(folder: &Path) -> Result<()> {
    const CHILDREN: u32 = 10_000;
    let per_child = |tracer: &str| {
        let run = |count| time(folder, &format!("{tracer} ./storm fork {count}"));
        anyhow::Ok((run(CHILDREN + 1)? - run(1)?) * 1e6 / f64::from(CHILDREN))
    };
    let untraced = per_child("")?;
    println!("children: untraced {untraced:.0} µs for a fork and a wait");
    for options in ["--no-syscalls", "--no-syscalls -k", "", "-k"] {
        let ours = RTRACE;
        let traced = per_child(&format!("{ours} {options} -e probe_libc:inet_pton -o out --"))?;
        println!("    a probe, with '{options}': {:.2} times as long", traced / untraced);
    }
    Ok(())
}

fn measure_memory(folder: &Path) -> Result<()> {
    let forks =
        |count| format!("-k -e exit_group sh -c 'for i in $(seq {count}); do /bin/true; done'");
    let loads = [
        "./storm getppid 2000000",
        "./storm getppid 20000000",
        "-c ./storm getppid 2000000",
        "-c ./storm getppid 20000000",
        "--no-syscalls -e probe_storm:probed ./storm call 2000000",
        "--no-syscalls -e probe_storm:probed ./storm call 20000000",
        "true",
        "-e probe_libc:inet_pton/call-graph=dwarf/ ping -6 -c 1 ::1",
        "./storm open 1000000",
        "--no-syscalls -e probe_libc:free ./storm free 1000000",
        &forks(1000),
        &forks(10000),
    ];
    for load in loads {
        let script = format!("exec /usr/bin/time -f %M {} -o /dev/null {load}", RTRACE);
        let output = Command::new("sh").args(["-c", &script]).current_dir(folder).output()?;
        let text = String::from_utf8(output.stderr)?;
        println!(
            "memory: {} MB for {load}",
            text.trim().parse::<u64>().with_context(|| format!("{load}: {text}"))? / 1000
        );
    }
    Ok(())
}

/// The start of a trace with one probe, on a program made of many copies of one C++ file.
fn measure_large_program(folder: &Path) -> Result<()> {
    const BUILD: &str = r#"
        c++ -O2 -g -c "$SOURCE" -o heavy.o && objcopy -w -L '*heavy*' heavy.o
        echo 'int probed(int n) { return n; } int main(void) { return probed(0); }' | cc -g -c -xc - -o main.o
        debug_size() { size -A "$1" | awk '/^.debug/ && !/_str/ { sum += $2 } END { print sum }'; }
        c++ -fuse-ld=lld main.o $(yes heavy.o | head -n $((505000000 / $(debug_size heavy.o)))) -o large
        echo $(($(debug_size large) / 1000000))"#;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/heavy.cc");
    let built = Command::new("bash")
        .args(["-ec", BUILD])
        .env("SOURCE", source)
        .current_dir(folder)
        .output()?;
    ensure!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let ours = format!("{} --no-syscalls -e probe_large:probed -o out ./large", RTRACE);
    let whole = time(folder, &format!("/usr/bin/time -f %M -o memory {ours}"))?;
    ensure!(count_lines(folder, "probed(n: 0)")? == 1, "rtrace did not show the hit");
    let memory = fs::read_to_string(folder.join("memory"))?.trim().parse::<u64>()? / 1000;
    let size = String::from_utf8(built.stdout)?;
    println!(
        "large program: rtrace {whole:.3} s in {memory} MB, with {} MB of debug info",
        size.trim()
    );
    let theirs = time(folder, "gdb -q -batch -ex 'break probed' -ex run ./large")?;
    println!("    gdb: {theirs:.3} s, {:.1} times as long", theirs / whole);
    Ok(())
}

/// A short run of a program in which every function has probes on its entry and its returns.
fn measure_many_functions(folder: &Path) -> Result<()> {
    const BUILD: &str = r"
        { seq 20000 | sed 's/.*/int f&(int n) { return n + &; }/'
          echo 'int main(void) { return f1(0) + f20000(0) != 20001; }'; } | cc -g -xc - -o many";
    let built = Command::new("bash").args(["-ec", BUILD]).current_dir(folder).status()?;
    ensure!(built.success(), "cannot build a program with many functions");
    let options = "--no-syscalls -e 'probe_many:*/return/' -o out";
    let whole = time(folder, &format!("{} {options} ./many", RTRACE))?;
    ensure!(count_lines(folder, "f20000(n: 0) = 20000")? == 1, "rtrace did not show the return");
    println!("many functions: rtrace {whole:.3} s");
    Ok(())
}

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    // `cargo test --all-targets` runs this too, without the flag.
    if !args.iter().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let wanted: Vec<_> = args.iter().filter(|arg| !arg.starts_with('-')).collect();
    let folder = tempfile::tempdir()?;
    for (source, name) in [(SOURCE, "storm"), (PLANTER, "planter")] {
        let built = Command::new("cc")
            .args(["-O2", "-g", "-pthread", source, "-o", name])
            .current_dir(&folder)
            .status()?;
        ensure!(built.success(), "cannot build {source}");
    }
    let java = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/Deep.java");
    let compiled = Command::new("javac").arg("-d").arg(folder.path()).arg(java).status()?;
    ensure!(compiled.success(), "cannot build Deep.java");
    let is_wanted =
        |name: &str| wanted.is_empty() || wanted.iter().any(|part| name.contains(*part));
    ROWS.iter()
        .filter(|row| is_wanted(row.name))
        .try_for_each(|row| measure(folder.path(), row))?;
    if is_wanted("floor") && cfg!(target_arch = "x86_64") {
        floor::measure(folder.path())?;
    }
    if is_wanted("back to back") {
        measure_back_to_back(folder.path())?;
    }
    if is_wanted("bystander") {
        measure_bystander(folder.path())?;
    }
    if is_wanted("children") {
        measure_children(folder.path())?;
    }
    if is_wanted("large program") {
        measure_large_program(folder.path())?;
    }
    if is_wanted("many functions") {
        measure_many_functions(folder.path())?;
    }
    if is_wanted("reading") {
        recordings::measure_reading(folder.path())?;
    }
    if is_wanted("record size") {
        recordings::measure_size(folder.path())?;
    }
    if is_wanted("second core") {
        recordings::measure_second_core(folder.path())?;
    }
    if is_wanted("pgbench") {
        servers::measure_pgbench(folder.path())?;
    }
    if is_wanted("requests") {
        servers::measure_requests(folder.path())?;
    }
    if is_wanted("drop-in") {
        drop_in::measure(folder.path())?;
    }
    if is_wanted("memory") {
        measure_memory(folder.path())?;
    }
    Ok(())
}
