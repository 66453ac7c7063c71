//! The entry points of the fuzzers in `fuzz/`. Each must return, whatever the bytes.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use clap::Parser;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::cli::{Action, Cli};
use crate::model::{FileAddress, Timestamp};
use crate::os::tracefs;
use crate::symbols::jit::{Dump, Table, Timing, add_map_lines};
use crate::{arch, commands, recording, spec};

fn file(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create(c"input", MFdFlags::MFD_CLOEXEC).expect("a memfd"));
    file.write_all(bytes).expect("room");
    file
}

pub fn requests(bytes: &[u8]) {
    crate::requests::testing::converse_at_random(bytes);
}

pub fn event_spec(bytes: &[u8]) {
    if let Ok(specs) = spec::parse(&String::from_utf8_lossy(bytes)) {
        let _ = spec::CallSelection::new(&specs, &Default::default(), true);
        let _ = spec::SignalSelection::new(&specs);
    }
}

/// The size chooses the command, so that a recording is a seed as it is.
pub fn perf_data(bytes: &[u8]) {
    const COMMANDS: [&str; 11] = [
        "script -F +srcline,+addr",
        "script --format text --with-summary",
        "script --format json -yy",
        "script --format strace -r",
        "script --format csv",
        "script -D",
        "report -g --children",
        "report --format flamegraph",
        "report --format folded",
        "report --format perfetto",
        "inject",
    ];
    let input = file(bytes);
    let command = COMMANDS[bytes.len() % COMMANDS.len()];
    let line = format!("rtrace {command} -o /dev/null -i /proc/self/fd/{}", input.as_raw_fd());
    let _ = match Cli::parse_from(line.split(' ')).subcommand {
        Some(Action::Script(args)) => commands::script::run(args),
        Some(Action::Report(args)) => commands::report::run(&args),
        Some(Action::Inject(args)) => commands::inject::run(&args),
        _ => Ok(()),
    };
}

pub fn jitdump(bytes: &[u8]) {
    let timing = Timing::Expected(Timestamp(0));
    let mut dump = Dump::new(file(bytes), "jit-1.dump".as_ref(), timing).expect("a file");
    let _ = dump.read(Timestamp(u64::MAX));
    let mut map = Table::default();
    add_map_lines(&mut map, Timestamp(0), bytes);
    for address in bytes.windows(8).take(512).map(crate::model::little_endian) {
        map.at(address, Timestamp(0)).map(|index| map.rivals(address, index));
        if let Some(index) = dump.table.near_time(address, Timestamp(address), false) {
            let _ = recording::jitted_elf(dump.table.get(index), &dump.details(index));
        }
    }
}

pub fn sdt_operand(bytes: &[u8]) {
    let symbol = |name: &str| (name.len() > 2).then_some(FileAddress(u64::MAX - name.len() as u64));
    let operand =
        arch::marker_operand(&String::from_utf8_lossy(bytes), 1 << (bytes.len() % 4), symbol);
    operand.map(|operand| tracefs::spell(&operand, 0));
}

/// The text is also the event's raw data.
pub fn trace_format(bytes: &[u8]) {
    if let Some(format) = tracefs::Format::parse(&String::from_utf8_lossy(bytes)) {
        format.decode(bytes);
        format.probed_address(bytes);
        format.print(bytes, &mut |_| Default::default());
    }
}
