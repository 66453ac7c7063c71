//! rtrace beside the least that any tracer must do in the kernel, which `floor.c` measures.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::RTRACE;
use super::timing::{count_lines, median, time};

const BUILD: &str = r#"
    bpftool btf dump file /sys/kernel/btf/vmlinux format c > vmlinux.h
    clang -O2 -g -target bpf -w -I. -c "$SOURCE/floor.bpf.c" -o floor.bpf.o
    bpftool gen skeleton floor.bpf.o > floor.skel.h
    cc -O2 -I. "$SOURCE/floor.c" -o floor -lbpf"#;

/// Each a mode of `storm`, the floor's argument, our options, and a text with how many lines have it.
const ROWS: [(&str, &str, &str, (&str, usize)); 3] = [
    ("getppid", "calls", "", ("getppid(", 2_000_000)),
    ("getppid", "count", "-c", (" 2000000 ", 1)),
    (
        "call",
        "$PWD/storm:0x$(nm storm | awk '/ probed$/ { print $1 }')",
        "--no-syscalls -e probe_storm:probed",
        ("probed(number: ", 2_000_000),
    ),
];

/// The floor's own figure, which leaves out its start and its end.
fn floor_time(folder: &Path, arguments: &str) -> Result<f64> {
    fs::write(folder.join("seconds"), "")?;
    time(folder, &format!("./floor {arguments} >> seconds"))?;
    let seconds = |line: &str| line.split(' ').nth(2)?.parse().ok();
    let printed = fs::read_to_string(folder.join("seconds"))?;
    Ok(median(printed.lines().map(seconds).collect::<Option<_>>().context("no seconds")?))
}

pub fn measure(folder: &Path) -> Result<()> {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/floor");
    let mut shell = Command::new("bash");
    let built = shell.args(["-ec", BUILD]).env("SOURCE", source).current_dir(folder).status()?;
    ensure!(built.success(), "cannot build the floor");
    for (mode, capture, options, (text, count)) in ROWS {
        let load = format!("./storm {mode} 2000000");
        let (untraced, floor) =
            (time(folder, &load)?, floor_time(folder, &format!("{capture} {load}"))?);
        let ours = time(folder, &format!("{RTRACE} {options} -o out -- {load}"))?;
        ensure!(count_lines(folder, text)? == count, "{load}: rtrace did not show every event");
        println!("floor, {load} with '{options}': untraced {untraced:.3} s, rtrace {ours:.3} s");
        println!("    floor: {floor:.3} s, and rtrace takes {:.2} times as long", ours / floor);
    }
    Ok(())
}
