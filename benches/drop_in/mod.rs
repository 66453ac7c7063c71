//! Strace mode and the ptrace engine beside strace: with and without privilege, and on busy CPUs.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::RTRACE;
use super::timing::{count_lines, time, time_in_turns};

const FLOOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/drop_in/polling.c");
/// The capability is all that a user lacks of what root's ptrace engine uses.
const WITHOUT_PRIVILEGE: &str = "setpriv --bounding-set -sys_nice";

/// Each with a text that its trace must have, and on at least how many lines.
const STORM: Load = ("./storm getppid 100000", "getppid(", 100_000);
const FIND: Load = ("find /usr/include -size +9M", "getdents64(", 100);
const THREADS: Load = ("./storm getppid 25000 4", "getppid(", 100_000);
const NOTHING: Load = ("true", "exit_group(", 1);

type Load = (&'static str, &'static str, usize);

pub fn measure(folder: &Path) -> Result<()> {
    time(folder, &format!("cc -O2 {FLOOR} -o polling"))?;
    for load in [STORM, FIND, THREADS] {
        compare(folder, "as root", "", load, 5)?;
    }
    compare(folder, "as root", "", NOTHING, 21)?;
    for load in [STORM, FIND] {
        compare(folder, "without privilege", WITHOUT_PRIVILEGE, load, 5)?;
        let [theirs, floor] = ["strace -o out", "./polling"].map(|it| format!("{it} {}", load.0));
        let [(theirs, _), (floor, _)] = time_in_turns(folder, [&theirs, &floor], 3)?;
        println!(
            "    polling alone: {floor:.4} s; strace takes {:.2} times as long",
            theirs / floor
        );
    }
    let spin = |_| Command::new("yes").stdout(Stdio::null()).spawn();
    let cpus = std::thread::available_parallelism()?.get();
    let spinners = (0..cpus).map(spin).collect::<Result<Vec<_>, _>>()?;
    let outcome = [STORM, FIND].map(|load| compare(folder, "on busy CPUs", "", load, 5));
    for mut spinner in spinners {
        spinner.kill().and_then(|()| spinner.wait())?;
    }
    outcome.into_iter().collect()
}

fn compare(folder: &Path, how: &str, prefix: &str, load: Load, runs: usize) -> Result<()> {
    let (command, text, least) = load;
    let tracers =
        ["strace -f", &format!("{RTRACE} --engine ptrace"), &format!("{RTRACE} --strace -f")];
    let commands = tracers.map(|tracer| format!("{prefix} {tracer} -o out {command}"));
    let [(wall, cpu), engine, mode] =
        time_in_turns(folder, commands.each_ref().map(|it| &**it), runs)?;
    ensure!(count_lines(folder, text)? >= least, "{command}: rtrace did not show every call");
    println!("drop-in, {command}, {how}: strace {wall:.4} s, with {cpu:.4} s of CPU time");
    for (name, (ours, used)) in [("--engine ptrace", engine), ("strace mode", mode)] {
        let (speed, share) = (wall / ours, used / cpu);
        println!(
            "    {name}: {ours:.4} s; strace takes {speed:.2} times as long; {share:.2} of its CPU time"
        );
    }
    Ok(())
}
