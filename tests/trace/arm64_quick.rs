//! The one test for arm64 that CI runs. It has an unoptimised build, and a guest with only a shell
//! and the libraries that the cross compiler brings.

use crate::support::*;

#[test]
#[ignore = "run scripts/test-arm64 --quick"]
fn both_engines_do_the_main_job() {
    let compile = "env -u CPATH aarch64-linux-gnu-gcc -O2 -g -w -pthread";
    let folder = build(&format!(
        "{compile} $F/../../benches/storm.c -o storm; {compile} $F/patching.c -o patching"
    ));
    let script = |engine| {
        let events = "exit_group,probe_libc:inet_pton/call-graph=dwarf,max-stack=2/";
        format!("rtrace --engine {engine} --format json -o - -e {events} storm pton 2")
    };
    let (kernel, ptrace) = (script("kernel"), script("ptrace"));
    let outputs = guest::boot(
        &guest::QUICK_ARM64,
        &["storm", "patching"].map(|name| format!("{folder}/{name}")),
        &[
            ("machine", "uname -m"),
            ("patching", "patching"),
            ("kernel", &kernel),
            ("ptrace", &ptrace),
        ],
    );

    assert_eq!(outputs["machine"], "aarch64\n");
    guest::assert_sound(&outputs["patching"], &outputs["kernel-log"]);
    for engine in ["kernel", "ptrace"] {
        let events = parse_lines(&outputs[engine]);
        let (hits, calls) =
            (select(&events, "probe", ""), select(&events, "syscall", "exit_group"));
        assert_eq!((hits.len(), calls.len()), (2, 1), "{engine}: {events:?}");
        assert_eq!(calls[0]["args"], json!({"status": 0}), "{engine}");
        for hit in hits {
            assert_eq!(hit["args"]["src"], "::1", "{engine}: {hit}");
            assert_eq!(symbols(hit), ["inet_pton", "work"], "{engine}");
        }
    }
}
