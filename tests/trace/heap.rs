//! `--heap`, on a program that knows what it leaks.

use std::collections::BTreeMap;
use std::process::Command;

use crate::support::*;

/// The bytes and blocks of each function of the fixture.
pub fn assert_exact(rows: &[Value], what: &str) {
    let mut found = BTreeMap::<_, [u64; 2]>::new();
    for row in select(rows, "allocation", "") {
        if let Some(site) =
            symbols(row).into_iter().find(|name| name.starts_with("by_") || *name == "churn")
        {
            let [bytes, blocks] = found.entry(site).or_default();
            (*bytes, *blocks) = (
                *bytes + row["bytes"].as_u64().unwrap(),
                *blocks + row["blocks"].as_u64().unwrap(),
            );
        }
    }
    let leaked = [
        ("by_malloc", [100_000, 100]),
        ("by_calloc", [77, 1]),
        ("by_large", [3 << 20, 1]),
        ("by_new", [131, 2]),
        ("by_aligned", [650, 2]),
        ("by_posix", [999, 1]),
        ("by_realloc", [1 << 18, 1]),
        ("by_mmap", [3 << 16, 2]),
        ("by_child", [4321, 1]),
    ];
    assert_eq!(found, leaked.into(), "{what}");
    assert_eq!(select(rows, "doubt", ""), [&Value::Null; 0], "{what}");
    assert!(symbols(select(rows, "allocation", "")[0]).contains(&"by_large"), "{what}");
}

pub fn built(flags: &str) -> String {
    build(&format!("g++ -O1 -fno-optimize-sibling-calls -pthread -o heap $F/heap.cpp {flags}"))
        + "/heap"
}

#[test]
fn what_is_left_is_exact_with_each_allocator() {
    needs!("g++");
    let libraries = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"];
    let others = libraries.map(|name| format!("-Wl,--no-as-needed -l:{name}"));
    for flags in ["", "-static"].into_iter().chain(others.iter().map(String::as_str)) {
        let found = trace(&["--heap", "--", &built(flags)]);
        assert_exact(&found.events, &format!("{flags} {}", found.run.stderr));
    }
}

#[test]
fn the_total_is_the_same_however_little_of_the_stacks_is_shown() {
    needs!("g++");
    let program = built("");
    let [whole, short, none] = ["-k", "--max-stack=1", "--no-native"].map(|option| {
        let found = trace(&["--heap", option, "--", &program]);
        let rows = select(&found.events, "allocation", "");
        rows.iter().map(|row| row["bytes"].as_u64().unwrap()).sum::<u64>()
    });
    assert_eq!((short, none), (whole, whole));
}

#[test]
fn a_recording_gives_the_same_answer() {
    needs!("g++");
    let folder = Folder::new();
    folder.run(&format!("$R record --heap -- {}", built("")));
    let replay = folder.replay("--heap");
    assert_exact(&replay.events, &replay.run.stderr);
    assert_eq!(replay.all("probe", "").len(), 0);
}

#[test]
fn what_a_process_had_before_its_exec_is_gone() {
    needs!("g++");
    let found = trace(&["--heap", "--", "env", "A=b", "true"]);
    assert!(
        found.all("allocation", "").iter().all(|row| row["comm"] != "env"),
        "{:?}",
        found.events
    );
    assert!(!trace(&["--heap", "--", "env", "--version"]).all("allocation", "").is_empty());
}

fn grower(compiler: &str) -> String {
    build(&format!("{compiler} -O1 -fno-optimize-sibling-calls -o growth $F/growth.c")) + "/growth"
}

/// The bytes and the blocks that were allocated under `function`.
fn left_by(rows: &[Value], function: &str) -> [u64; 2] {
    let rows = select(rows, "allocation", "")
        .into_iter()
        .filter(|row| symbols(row).iter().any(|name| name.ends_with(function)));
    let rows: Vec<_> = rows.collect();
    ["bytes", "blocks"].map(|key| rows.iter().map(|row| row[key].as_u64().unwrap()).sum())
}

#[test]
fn musl_s_allocator_is_found() {
    needs!("musl-gcc");
    for compiler in ["musl-gcc", "musl-gcc -static"] {
        let found = trace(&["--heap", "--", &grower(compiler), "1", "300", "0"]);
        let left = ["leak", "fill_cache", "churn"].map(|function| left_by(&found.events, function));
        assert_eq!(left, [[30_000, 300], [4 << 20, 1], [0, 0]], "{compiler}: {:?}", found.events);
    }
}

#[test]
fn rust_s_allocator_is_followed() {
    needs!("rustc");
    let source = "#[inline(never)] fn leak() { for size in [10, 200, 3000] { std::hint::black_box(vec![1_u8; size].leak()); } }
        #[inline(never)] fn grow() { let mut all = Vec::new(); for n in 0..1024_u32 { all.push(n) } std::hint::black_box(all.leak()); }
        fn main() { leak(); grow(); }";
    let folder = build(&format!("echo '{source}' | rustc -O -o leaker -"));
    let found = trace(&["--heap", "--", &(folder + "/leaker")]);
    assert_eq!(["::leak", "::grow"].map(|it| left_by(&found.events, it)), [[3210, 3], [4096, 1]]);
}

#[test]
fn after_attaching_only_what_is_new_counts() {
    let mut target = Running::start(Command::new(grower("cc")).args(["1", "50", "0", "wait"]));
    target.await_output("ready");
    let mut tracer = Running::start(Command::new(RTRACE).args([
        "--heap",
        "--format",
        "json",
        "-o",
        "-",
        "-p",
        &target.id(),
    ]));
    tracer.await_message("attached");
    target.finish();
    let rows = parse_lines(&tracer.finish());
    assert_eq!(
        ["leak", "main", "puts"].map(|it| left_by(&rows, it)),
        [[5000, 50], [5000 + (4 << 20), 51], [0, 0]]
    );
}

#[test]
fn what_keeps_growing_comes_before_what_is_large() {
    let found = trace(&["--heap", "--interval", "0.2", "--", &grower("cc"), "30", "5", "50000"]);
    let rows = found.all("allocation", "");
    assert!(
        symbols(rows[0]).contains(&"leak") && symbols(rows[1]).contains(&"fill_cache"),
        "{rows:?}"
    );
    assert!(rows[0]["grew"].as_u64().unwrap() >= 4 && rows[1]["grew"] == 1, "{rows:?}");
    assert!(found.all("growth", "").iter().all(|row| !symbols(row).contains(&"churn")));
    assert!(symbols(found.all("growth", "").last().unwrap()).contains(&"leak"));
}

#[test]
fn json_has_every_stack_that_grew() {
    let program = build("cc -O0 -o leak_sites $F/leak_sites.c") + "/leak_sites";
    let found = trace(&["--heap", "--interval", "0.2", "--", &program]);
    let rows = found.all("growth", "");
    assert_eq!(rows.iter().filter(|row| symbols(row).contains(&"descend")).count(), 24, "{rows:?}");
}

/// 2,000,000 bytes give 500 stacks, so a fifth is over four standard deviations.
#[test]
fn sampling_estimates_the_same_live_and_from_a_recording() {
    let folder = Folder::new();
    let live = folder.output(&format!(
        "$R --heap=4000 --record perf.data --format json -o - -- {} 1 20000 0",
        grower("cc")
    ));
    let (live, replayed) = (parse_lines(&live), folder.replay(""));
    let [bytes, blocks] = left_by(&live, "leak");
    assert!(bytes.abs_diff(2_000_000) < 400_000 && blocks * 100 == bytes, "{bytes} {blocks}");
    assert_eq!(left_by(&replayed.events, "leak"), [bytes, blocks]);
    assert_eq!((left_by(&live, "fill_cache"), left_by(&live, "churn")), ([4 << 20, 1], [0, 0]));
    assert!(select(&live, "allocation", "").iter().all(|row| row["estimated"] == true));
    let folded = folder.output("$R report --format folded");
    assert!(folded.contains(&format!(";main;leak;malloc {bytes}\n")), "{folded}");
}

#[test]
fn a_runtime_s_own_heap_is_shown_by_its_page_faults() {
    kernel_engine_only!();
    needs!("go");
    let source = "package main\nvar kept [][]byte\n//go:noinline\nfunc hoard() { b := make([]byte, 1<<16); for i := range b { b[i] = 1 }; kept = append(kept, b) }\nfunc main() { for i := 0; i < 400; i++ { hoard() } }";
    let folder = build(&format!("printf '{source}' > hoard.go; go build -o hoard hoard.go"));
    let found = trace(&["--heap", "--", &(folder + "/hoard")]);
    assert!(found.run.stderr.contains("Go keeps its objects"), "{}", found.run.stderr);
    let rows = found.all("touched", "");
    assert!(symbols(rows[0]).contains(&"main.hoard"), "{rows:?}");
}

#[test]
fn a_real_program_s_leak_is_what_heaptrack_finds() {
    needs!("heaptrack", "heaptrack_print");
    let (folder, command) = (Folder::new(), "sort -o /dev/null /etc/passwd");
    let theirs = folder.output(&format!(
        "heaptrack -o heap {command} >/dev/null 2>&1; heaptrack_print heap.* --flamegraph-cost-type leaked -F folded >/dev/null; cat folded"
    ));
    // It brings the C++ library along, which allocates as it starts.
    let own = theirs.lines().filter(|line| line.contains("__libc_start_main"));
    let theirs: u64 =
        own.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
    let ours = parse_lines(&folder.output(&format!("$R --heap --format json -o - {command}")));
    assert_eq!(left_by(&ours, "__libc_start_main")[0], theirs);
}
