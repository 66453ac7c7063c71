//! How long a command takes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::RTRACE;

/// A command runs three times, or fewer once it has had this many seconds.
const SECONDS_PER_COMMAND: f64 = 10.0;
/// Where `scripts/prepare-tests` puts it.
const NEWER_STRACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/strace/bin");

/// perf needs tracefs mounted, and a probe defined beforehand.
const PRELUDE: &str = r#"
    mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing
    export PERF_BUILDID_DIR=$PWD/cache
    with_probe() {
        perf probe -q -x "$(realpath "$(cc -print-file-name=libc.so.6)")" "rtbench:$1=$1"
        trap 'perf probe -q -d "rtbench:*"' EXIT
        "${@:2}"
    }
    start=$EPOCHREALTIME
"#;

/// The median of the command's wall-clock times, in seconds.
pub fn time(folder: &Path, command: &str) -> Result<f64> {
    if let Ok(baseline) = std::env::var("RTRACE_BASELINE")
        && command.contains(RTRACE)
    {
        return time_beside(folder, command, &baseline);
    }
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 && began.elapsed().as_secs_f64() < SECONDS_PER_COMMAND {
        times.push(time_once(folder, command)?);
    }
    Ok(median(times))
}

/// The two builds take turns, so that the machine's drift is the same for both. Ours is last, since
/// its output is checked.
fn time_beside(folder: &Path, command: &str, baseline: &str) -> Result<f64> {
    let (began, mut theirs, mut ours) = (Instant::now(), Vec::new(), Vec::new());
    while ours.len() < 3 || (ours.len() < 9 && began.elapsed().as_secs_f64() < SECONDS_PER_COMMAND)
    {
        theirs.push(time_once(folder, &command.replace(RTRACE, baseline))?);
        ours.push(time_once(folder, command)?);
    }
    let (theirs, ours) = (median(theirs), median(ours));
    let shown = command.replace(RTRACE, "rtrace");
    println!("  {:.2} times the baseline's {theirs:.4} s: {shown}", ours / theirs);
    Ok(ours)
}

fn time_once(folder: &Path, command: &str) -> Result<f64> {
    let script = format!("{PRELUDE}({command}) >/dev/null; echo $start $EPOCHREALTIME");
    let _ = fs::remove_file(folder.join("out"));
    // For some 50 ms after one tracer ends, the kernel makes the next one wait.
    std::thread::sleep(std::time::Duration::from_millis(300));
    let output = Command::new("unshare")
        .args(["-m", "bash", "-ec", &script])
        .env("LC_ALL", "C")
        .env("PATH", format!("{NEWER_STRACE}:{}", std::env::var("PATH")?))
        .current_dir(folder)
        .stdin(Stdio::null())
        .output()?;
    ensure!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout)?;
    let (start, end) = text.trim().split_once(' ').context("no times")?;
    Ok(end.parse::<f64>()? - start.parse::<f64>()?)
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

pub fn count_lines(folder: &Path, text: &str) -> Result<usize> {
    let lines = BufReader::new(File::open(folder.join("out"))?).split(b'\n').map_while(Result::ok);
    Ok(lines.filter(|line| String::from_utf8_lossy(line).contains(text)).count())
}

/// For each command, the medians of its wall-clock time and of all its processes' CPU time. They take turns.
pub fn time_in_turns<const N: usize>(
    folder: &Path,
    commands: [&str; N],
    runs: usize,
) -> Result<[(f64, f64); N]> {
    let used = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        anyhow::Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
    };
    let mut times = [(); N].map(|()| (Vec::new(), Vec::new()));
    for _ in 0..runs {
        for (command, (wall, cpu)) in commands.iter().zip(&mut times) {
            let before = used()?;
            wall.push(time_once(folder, command)?);
            cpu.push(used()? - before);
        }
    }
    Ok(times.map(|(wall, cpu)| (median(wall), median(cpu))))
}
