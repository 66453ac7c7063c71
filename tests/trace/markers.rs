//! SDT markers, and the build-id cache that lists them.

use crate::support::*;
use crate::values::float;

const SDT_HEADER: &str = "/usr/include/x86_64-linux-gnu/sys/sdt.h";

#[test]
fn every_form_of_operand_is_read() {
    needs!(SDT_HEADER);
    for flags in ["", "-no-pie"] {
        let program = fixture("markers", flags);
        let trace = trace(&[
            "--no-syscalls",
            "-s",
            "4000",
            "-e",
            "sdt_demo:forms,%sdt_demo:twice/max-stack=1/",
            "-e",
            &format!("usdt:{program}:demo:guarded/args=arg1:string/"),
            &program,
        ]);
        let values: Vec<_> =
            trace.one("probe", "sdt_demo:forms")["args"].as_object().unwrap().values().collect();
        assert_eq!(json!(values), json!([-7, -42, 20, -30, -2, 0x12, 2.5, float(2.5)]));
        assert_eq!(trace.column("probe", "sdt_demo:twice", "/args/arg1"), json!([1, 2]));
        assert_eq!(
            trace.column("probe", "sdt_demo:twice", "/stack/0/symbol"),
            json!(["main", "main"])
        );
        assert_eq!(trace.one("probe", "sdt_demo:guarded")["args"]["arg1"], program);
    }
}

#[test]
fn the_markers_of_python_and_libstdcxx_are_found() {
    needs!("/usr/bin/python3", "c++");
    let python = trace(&[
        "-e",
        "sdt_python:import__find__load__start/args=arg1:string/",
        "/usr/bin/python3",
        "-c",
        "import colorsys",
    ]);
    assert_eq!(python.all("probe", "").last().unwrap()["args"]["arg1"], "colorsys");
    let program = format!("{}/throws", build("c++ -O2 -g $F/throws.cc -o throws"));
    let cpp =
        trace(&["-k", "--no-syscalls", "-e", "sdt_libstdcxx:throw,sdt_libstdcxx:catch", &program]);
    let (throw, catch) =
        (cpp.one("probe", "sdt_libstdcxx:throw"), cpp.one("probe", "sdt_libstdcxx:catch"));
    assert_eq!(
        (&throw["args"], symbols(throw)[1], symbols(catch)[1]),
        (&catch["args"], "shop::check", "shop::guarded")
    );
}

/// A script's start: three builds of `app`, added in turn, with their ids in `id1` to `id3`.
fn three_builds() -> String {
    let builds = ["-O1", "-O2", "-Os"].map(|flags| fixture("markers", flags)).join(" ");
    format!(
        "set -e; export PERF_BUILDID_DIR=$PWD/cache; n=0
         for build in {builds}; do
             cp $build app; $R buildid-cache --add app; n=$((n + 1))
             readelf -n app | awk '/Build ID/ {{ print $3 }}' > id$n
             touch -d \"$((10 - n)) days ago\" cache$PWD/app/$(cat id$n)
         done
         kept() {{ $R buildid-cache --list | while read -r id _; do grep -l $id id?; done | xargs; }}\n"
    )
}

#[test]
fn each_tool_reads_the_others_cache() {
    needs!("perf", SDT_HEADER);
    let script = format!(
        "set -e; cp {} app; $R --buildid-dir ours buildid-cache --add app; perf --buildid-dir $PWD/theirs buildid-cache --add app
         for cache in ours theirs; do
             diff <($R probe --cache --list --buildid-dir $cache) <(perf --buildid-dir $PWD/$cache probe --cache --list)
             diff <($R --buildid-dir $cache buildid-cache --list) <(perf --buildid-dir $PWD/$cache buildid-cache --list)
         done
         diff <(cd ours; find . -printf '%p %l\\n' | sort) <(cd theirs; find . -printf '%p %l\\n' | sort)
         cmp app ours/.build-id/*/*/elf; $R --buildid-dir ours probe --cache --list | tail -n +2",
        fixture("markers", "")
    );
    assert_eq!(
        shell_output(&script),
        "sdt_demo:guarded=guarded\nsdt_demo:twice=twice\nsdt_demo:forms=forms\n"
    );
}

#[test]
fn older_builds_are_kept_and_their_markers_listed_once() {
    needs!(SDT_HEADER);
    let script = "kept; $R probe --cache --list | grep -c '^/.*app (.*):$'; $R list sdt twice | wc -l
                  $R --no-syscalls -e sdt_demo:twice sh -c ./app 2>&1 | wc -l
                  $R buildid-cache --remove app >/dev/null; kept; rm app; $R buildid-cache --purge app | wc -l; find cache";
    assert_eq!(
        shell_output(&(three_builds() + script)),
        "id1 id2 id3\n3\n1\n2\nid1 id2\n2\ncache\n"
    );
}

#[test]
fn pruning_goes_by_count_age_or_size() {
    needs!(SDT_HEADER);
    for (rule, kept) in [
        ("--keep 1", "id3"),
        ("--older-than 204h", "id2 id3"),
        ("--max-size $(($(stat -c %s app) * 3 / 2))", "id3"),
        ("--keep 0 --dry-run", "id1 id2 id3"),
    ] {
        assert_eq!(
            shell_output(&format!(
                "{}$R buildid-cache --prune {rule} >/dev/null; kept",
                three_builds()
            ))
            .trim(),
            kept,
            "{rule}"
        );
    }
}

#[test]
fn nothing_outside_the_cache_is_touched() {
    needs!(SDT_HEADER);
    let script = "mkdir -p outside/abcd; echo keep > outside/abcd/elf; ln -s $PWD/outside cache/link; ln -sf $PWD/outside/abcd/elf cache$PWD/app/$(cat id1)/debug
                  $R buildid-cache --purge-all >/dev/null; kept; cat outside/abcd/elf
                  ln -s $PWD/outside cache/tmp; $R buildid-cache --add app 2>/dev/null || ls outside";
    assert_eq!(shell_output(&(three_builds() + script)), "\nkeep\nabcd\n");
}

#[test]
fn adding_beside_other_runs_leaves_whole_entries() {
    needs!(SDT_HEADER);
    let script = "for i in $(seq 8); do $R buildid-cache --add app & a=$!; $R buildid-cache --purge-all >/dev/null & wait $a $!; done
                  $R buildid-cache --add app; cmp app cache/.build-id/*/*/elf; find cache ! -type d | wc -l";
    assert_eq!(shell_output(&(three_builds() + script)), "3\n");
}

#[test]
fn a_file_that_cannot_be_cached_says_why() {
    needs!(SDT_HEADER);
    let damage = format!(
        "printf '\\10\\0\\0\\0\\377\\377\\0\\0\\3\\0\\0\\0stapsdt\\0' > note; objcopy --update-section .note.stapsdt=note {} file",
        fixture("markers", "")
    );
    let no_id = format!("cp {} file", fixture("markers", "-Wl,--build-id=none"));
    for (setup, message) in [
        ("echo text > file", "is not an ELF file"),
        (&no_id, "has no build-id"),
        (&damage, "damaged SDT notes"),
    ] {
        let run = shell(&format!(
            "{setup}; $R --buildid-dir cache buildid-cache --add file; echo $?; find cache ! -type d"
        ));
        assert!(
            run.stdout == "1\n" && run.stderr.contains(message),
            "{}{}",
            run.stdout,
            run.stderr
        );
    }
}
