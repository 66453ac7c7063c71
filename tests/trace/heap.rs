//! `--heap`, on a program that knows what it leaks.

use std::collections::BTreeMap;

use crate::support::*;

/// The bytes and blocks of each function of the fixture.
fn assert_exact(rows: &[Value], what: &str) {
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

fn built(flags: &str) -> String {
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
