//! The static builds, each in a guest that has no library. Run scripts/build-static first, and
//! for arm64 scripts/test-arm64, and then `cargo test --test trace -- --ignored static_build`.

use crate::support::guest::{self, Machine};
use crate::support::*;

fn does_the_main_job(machine: &Machine, compiler: &str) {
    let source = "$F/../../benches/storm.c";
    let storm =
        build(&format!("{compiler} -O2 -g -w -static -pthread {source} -o storm")) + "/storm";
    let trace = "--format json -e exit_group,probe_storm:inet_pton/call-graph=dwarf,max-stack=3/ -- storm pton 2";
    let (as_root, as_guest) =
        (format!("rtrace --engine kernel {trace}"), format!("su guest -c 'rtrace -q {trace}'"));
    let scripts =
        [("libraries", "find / -xdev -name '*.so*'"), ("root", &as_root), ("guest", &as_guest)];
    let outputs = guest::boot(machine, &[storm], &scripts);
    assert_eq!(outputs["libraries"], "");
    for user in ["root", "guest"] {
        let events = parse_lines(&outputs[user]);
        let hits = select(&events, "probe", "");
        assert_eq!((hits.len(), select(&events, "syscall", "exit_group").len()), (2, 1), "{user}");
        assert_eq!(symbols(hits[0])[..2], ["inet_pton", "work"]);
        assert!(
            hits[0]["args"].as_object().unwrap().values().any(|value| value == "::1"),
            "{}",
            hits[0]
        );
    }
}

#[test]
#[ignore = "it needs scripts/build-static"]
fn for_x86_64() {
    does_the_main_job(&guest::BARE, "cc");
}

#[test]
#[ignore = "it needs scripts/build-static and scripts/test-arm64"]
fn for_aarch64() {
    does_the_main_job(&guest::BARE_ARM64, "env -u CPATH aarch64-linux-gnu-gcc");
}
