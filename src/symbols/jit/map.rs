//! /tmp/perf-PID.map: a line for each piece of code, with its start, its size and its name.
//!
//! The lines have no times. One that was not there at our last look was written since, and that
//! tells the uses of an address apart.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use super::{Code, Owner, Table};
use crate::model::{Clock, Timestamp};

const CHUNK: usize = 256 << 10;
const LARGEST_MAP: u64 = 1 << 30;
/// A file's time comes from a clock that lags by up to a tick.
const CLOCK_LAG: Duration = Duration::from_millis(20);

pub struct MapFile {
    pub path: PathBuf,
    file: Option<File>,
    /// The end of the last whole line.
    offset: u64,
    last_look: Timestamp,
    /// Whether it ends in the middle of a line, as a buffered writer leaves it.
    pub is_behind: bool,
}

impl MapFile {
    pub fn has_been_seen(&self) -> bool {
        self.file.is_some()
    }

    /// No line of it is older than `since`.
    pub fn new(owner: &Owner, since: Timestamp) -> Self {
        let path = owner.map_path();
        Self { path, file: None, offset: 0, last_look: since, is_behind: false }
    }

    /// Passes on the whole lines that are new, with the earliest time at which they can have been
    /// written. `clock` is None for a file that no longer changes.
    pub fn read(
        &mut self,
        owner: &Owner,
        clock: Option<&Clock>,
        mut each: impl FnMut(Timestamp, &[u8]),
    ) -> io::Result<()> {
        let since = std::mem::replace(&mut self.last_look, clock.map_or(Timestamp(0), Clock::now));
        let file = match self.file.take().map_or_else(|| owner.open(&self.path), Ok) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        let found = file.metadata()?;
        let changed = found.modified()?;
        // It is opened again next time, since the process may yet replace it.
        if owner.started.is_some_and(|started| changed + CLOCK_LAG < started) {
            return Ok(());
        }
        if found.len() > LARGEST_MAP {
            return Err(io::Error::other("it is larger than 1 GiB"));
        }
        if found.len() < self.offset {
            self.offset = 0;
        }
        while self.offset < found.len() {
            let mut chunk = vec![0; CHUNK.min((found.len() - self.offset) as usize)];
            file.read_exact_at(&mut chunk, self.offset)?;
            let Some(end) = chunk.iter().rposition(|&byte| byte == b'\n') else {
                if chunk.len() == CHUNK {
                    return Err(io::Error::other("a line of it is longer than 256 KiB"));
                }
                break;
            };
            self.offset += end as u64 + 1;
            // The file's own time is that of its last line.
            let last = chunk[..end].iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            let written = match clock {
                Some(clock) if self.offset == found.len() => {
                    clock.timestamp(changed).clamp(since, self.last_look.max(since))
                }
                _ => since,
            };
            each(since, &chunk[..last]);
            each(written, &chunk[last..=end]);
        }
        self.is_behind = self.offset < found.len();
        self.file = (std::os::unix::fs::MetadataExt::nlink(&found) > 0).then_some(file);
        self.offset *= u64::from(self.file.is_some());
        Ok(())
    }
}

pub fn add_map_lines(table: &mut Table, since: Timestamp, lines: &[u8]) {
    for mut line in lines.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        let mut number = || {
            let digits = line.split_off(..line.iter().position(u8::is_ascii_whitespace)?)?;
            line = line.trim_ascii_start();
            let digits = str::from_utf8(digits).ok()?;
            u64::from_str_radix(digits.trim_start_matches("0x").trim_start_matches("0X"), 16).ok()
        };
        if let (Some(start), Some(size)) = (number(), number()) {
            table.add(Code { start, size, since, name: line.into(), ..Code::default() });
        }
    }
}
