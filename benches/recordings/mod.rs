//! Making recordings, and reading them.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::timing::{count_lines, time, time_in_turns};
use super::{DEEP, RTRACE, SOURCE};

/// Reads one recording of perf's with both tools, and then one with a tenth of its samples.
pub fn measure_reading(folder: &Path) -> Result<()> {
    let record = |count: u32| {
        let build = "cc -O2 -g -fno-omit-frame-pointer -pthread $STORM -o framed";
        let record = "with_probe free perf record -q -m 4096 -g -e rtbench:free";
        time(
            folder,
            &format!("STORM={SOURCE}; {build}; {record} -o {count}.data ./framed free {count}"),
        )
    };
    record(1_000_000).and_then(|_| record(100_000))?;
    let ours = RTRACE;
    for (command, perfs) in [
        ("script", "script"),
        ("report -g", "report --stdio --no-children -g --sort comm,dso,sym"),
        ("report", "report --stdio --no-children -g none --sort comm,dso,sym"),
    ] {
        let theirs = time(folder, &format!("perf {perfs} -i 1000000.data > out"))?;
        let tenth = time(folder, &format!("{ours} {command} -i 100000.data > out"))?;
        let whole = time(
            folder,
            &format!("/usr/bin/time -f %M -o memory {ours} {command} -i 1000000.data > out"),
        )?;
        let is_whole = count_lines(folder, "Samples: 1000000 of")? == 1
            || count_lines(folder, "rtbench:free")? == 1_000_000;
        ensure!(is_whole, "{command}: rtrace did not show a million samples");
        let memory = fs::read_to_string(folder.join("memory"))?.trim().parse::<u64>()? / 1000;
        println!(
            "{command}: rtrace {whole:.3} s in {memory} MB, {:.1} times as long as on a tenth",
            whole / tenth
        );
        println!("    perf: {theirs:.3} s, {:.1} times as long", theirs / whole);
    }
    Ok(())
}

/// What a dwarf stack of Python's takes in the file, on a shallow stack and in a start-up.
pub fn measure_size(folder: &Path) -> Result<()> {
    let start_up = "'libcall:*' /usr/bin/python3 -c 'import asyncio, decimal, json, unittest'";
    for (name, load) in [("shallow", &*format!("getppid {DEEP}")), ("start-up", start_up)] {
        let record = format!("{RTRACE} record -N -o stacks.data --call-graph dwarf -e {load}");
        let whole = time(folder, &format!("/usr/bin/time -f %M -o memory {record}"))?;
        let memory = fs::read_to_string(folder.join("memory"))?.trim().parse::<u64>()? / 1000;
        time(folder, &format!("{RTRACE} script -G --format text -i stacks.data > out"))?;
        ensure!(count_lines(folder, "!!! lost")? == 0, "{name}: rtrace lost events");
        let events = count_lines(folder, " python3/")? as u64;
        let each = fs::metadata(folder.join("stacks.data"))?.len() / events;
        println!(
            "record size, {name}: {events} events of {each} bytes, {whole:.2} s in {memory} MB"
        );
    }
    Ok(())
}

pub fn measure_second_core(folder: &Path) -> Result<()> {
    time(folder, &format!("{RTRACE} record -N -o calls.data -e getppid ./storm getppid 2000000"))?;
    for format in ["text", "json"] {
        let script = format!("{RTRACE} script --format {format} -i calls.data > out");
        let [one, two] = ["0", "0,1"].map(|cpus| format!("taskset -c {cpus} {script}"));
        let [(one, _), (two, _)] = time_in_turns(folder, [&one, &two], 3)?;
        ensure!(count_lines(folder, "getppid")? >= 2_000_000, "rtrace did not show every call");
        println!("second core, {format}: {two:.3} s, and {:.2} times as long on one", one / two);
    }
    Ok(())
}
