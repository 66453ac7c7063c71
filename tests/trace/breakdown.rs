//! `--summary-by`, `--histogram` and `--interval`.

use crate::support::*;

fn summary(options: &str, part: &str) -> Trace {
    let program = fixture("tallies", "-O1");
    trace(&options.split(' ').chain([&*program, part]).collect::<Vec<_>>())
}

/// The given parts of each row, sorted.
fn rows(trace: &Trace, name: &str, pointers: &[&str]) -> Value {
    let row = |row: &&Value| json!(pointers.iter().map(|it| row.pointer(it)).collect::<Vec<_>>());
    let mut rows: Vec<_> = trace.all("summary", name).iter().map(row).collect();
    rows.sort_by_key(Value::to_string);
    json!(rows)
}

#[test]
fn rows_are_by_path_peer_and_errno_with_their_bytes() {
    needs!();
    for engine in ["kernel", "ptrace"] {
        let by = |keys: &str| summary(&format!("--engine {engine} --summary-by {keys}"), "files");
        let trace = by("path,errno");
        let parts = ["/key/path", "/key/errno", "/calls", "/bytes"];
        let expected = json!([["/dev/full", "ENOSPC", 2, 0], ["/dev/null", null, 3, 300]]);
        assert_eq!(rows(&trace, "pwrite64", &parts), expected);
        let trace = by("peer");
        let peer = trace.run.stdout.trim();
        assert_eq!(rows(&trace, "connect", &["/key/peer"]), json!([[peer]]));
        assert_eq!(rows(&trace, "sendto", &["/key/peer", "/bytes"]), json!([[peer, 12]]));
    }
}

#[test]
fn a_probe_is_summed_by_argument_and_by_the_stack_of_its_entry() {
    needs!();
    let probe = format!("--no-syscalls -e uprobe:{}:charge/return/", fixture("tallies", "-O1"));
    let trace = summary(&format!("{probe} --summary-by stack,amount"), "calls");
    let parts = ["/key/stack/1/symbol", "/key/amount", "/calls"];
    assert_eq!(
        rows(&trace, "", &parts),
        json!([["often", 7, 5], ["seldom", 7, 1], ["seldom", 9, 1]])
    );
    assert!(trace.all("summary", "").iter().all(|row| row["total_ns"].is_u64()));
}

#[test]
fn keys_past_the_limit_share_a_row_and_the_total_stays_exact() {
    needs!();
    let trace = summary("-e lseek --summary-by offset", "keys");
    let all = trace.all("summary", "lseek");
    let rest: Vec<_> = all.iter().filter(|row| row["key"].is_null()).collect();
    assert_eq!((all.len(), rest.len(), &rest[0]["calls"]), (10_001, 1, &json!(50)));
}

#[test]
fn each_interval_has_its_own_calls_and_a_histogram_of_them() {
    needs!();
    let folder = Folder::new();
    folder.run(&format!("$R record -N -e clock_nanosleep {} naps", fixture("tallies", "-O1")));
    let options = "--histogram --interval 0.1";
    for trace in [summary(&format!("-e clock_nanosleep {options}"), "naps"), folder.replay(options)]
    {
        let all = trace.all("summary", "clock_nanosleep");
        assert_eq!(trace.column("summary", "", "/calls"), json!([1, 1, 1]));
        assert!(
            all.is_sorted_by(|a, b| a["interval_end_ns"].as_u64() < b["interval_end_ns"].as_u64())
        );
        for row in all {
            let (nanos, bucket) = (row["max_ns"].as_u64().unwrap(), &row["histogram"][0]);
            let from = 1_u64 << nanos.ilog2();
            assert!(nanos >= 150_000_000);
            assert_eq!(*bucket, json!({"from_ns": from, "to_ns": 2 * from, "count": 1}));
        }
    }
    let text = folder.output("$R script --histogram");
    assert!(text.contains(&format!(" {}\n", "#".repeat(40))), "{text}");
}

#[test]
fn the_rows_past_the_top_share_one_and_a_terminal_gets_a_screen() {
    let opens = "-e openat --summary-by path sh -c 'for n in $(seq 100); do true </missing/$n; done 2>/dev/null; true'";
    let calls = |top: &str| {
        let rows = parse_lines(&shell_output(&format!("$R --format json -o - {top} {opens}")));
        Vec::from_iter(select(&rows, "summary", "").iter().map(|it| it["calls"].as_u64().unwrap()))
    };
    let (all, top) = (calls(""), calls("--top 3"));
    assert!(all.len() > 100 && top.len() == 4, "{top:?}");
    assert_eq!(top.iter().sum::<u64>(), all.iter().sum::<u64>());

    let rows =
        trace(&["--process-tree", "--top", "2", "sh", "-c", "/bin/true; /bin/true; /bin/true; :"]);
    assert_eq!((rows.all("process", "").len(), &rows.one("rest", "")["count"]), (2, &json!(2)));

    needs!("script");
    let folder = Folder::new();
    for columns in [200, 80] {
        let command = format!("stty rows 24 cols {columns}; $R {opens}");
        std::fs::write(folder.path().join("command"), command).unwrap();
        let screen = folder.output("NO_COLOR=1 script -qec 'sh command' /dev/null </dev/null");
        let lines: usize = screen.lines().map(|line| line.len().div_ceil(columns).max(1)).sum();
        assert!((19..24).contains(&lines) && screen.contains("--top"), "{screen}");
    }
}
