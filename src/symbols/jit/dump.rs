//! jitdump files (tools/perf/Documentation/jitdump-specification.txt in Linux).

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::{Code, Owner, Table};
use crate::model::{Clock, Cursor, Timestamp, until_nul};

const MAGIC: u32 = 0x4a69_5444;
const FILE_HEADER: u64 = 40;
const RECORD_HEADER: u64 = 16;
/// The flag that says that the times are the processor's own ticks.
const PROCESSOR_TIME: u64 = 1;
/// What V8 puts in the header's padding.
const V8_MARK: u32 = 0xdead_beef;
/// V8 adds this to the address of each line, to suit a fault in perf's early ELF files.
const V8_LINE_SHIFT: u64 = 0x40;

const LOAD: u32 = 0;
const MOVE: u32 = 1;
const LINES: u32 = 2;
const UNWINDING: u32 = 4;

const LARGEST_RECORD: u32 = 64 << 20;
/// Holds a load record up to the end of the longest name that is kept.
const RECORD_START: u64 = 4096 + 64;
/// How far a dump's first time may lie outside the span in which we expect it.
const TIME_SLACK_NS: u64 = 60_000_000_000;
/// Line records that no load has followed yet.
const MOST_WAITING: usize = 1 << 16;

/// Whether the times in a dump can be compared with those of the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// They can if the first one is not long before this, when the file was mapped.
    Expected(Timestamp),
    Shared,
    /// They cannot, for this reason. Every entry then counts from time zero.
    Foreign(&'static str),
}

impl Timing {
    /// For a dump that was mapped at `time`, which is zero if that was before the trace.
    pub fn new(clock: &Clock, time: Timestamp) -> Self {
        match clock.id {
            libc::CLOCK_MONOTONIC => Self::Expected(time),
            _ => Self::Foreign("the trace is not timed by CLOCK_MONOTONIC (record with -k mono)"),
        }
    }
}

pub struct Dump {
    pub path: PathBuf,
    pub inode: u64,
    pub table: Table,
    pub timing: Timing,
    /// Whether it ends in the middle of a record, as a buffered writer leaves it.
    pub is_behind: bool,
    /// The time of its last record.
    pub reaches: Timestamp,
    file: File,
    /// Of the next record; zero until the header has been read.
    offset: u64,
    line_shift: u64,
    /// By the code's address.
    waiting_lines: FxHashMap<u64, u64>,
    waiting_unwinding: Option<u64>,
    /// From the number that the JIT gave a piece of code to its last entry in the table.
    by_number: FxHashMap<u64, usize>,
}

#[derive(Default)]
pub struct Details {
    pub code: Vec<u8>,
    /// By offset. Each holds up to the next.
    pub lines: Vec<Line>,
    pub unwinding: Option<Unwinding>,
}

pub struct Line {
    pub offset: u64,
    pub number: u32,
    pub file: std::rc::Rc<[u8]>,
}

/// `.eh_frame` and `.eh_frame_hdr`, made to lie in turn at the first multiple of eight after the code.
pub struct Unwinding {
    pub frames: Vec<u8>,
    pub index: Vec<u8>,
    /// Whether the JIT left room for them there.
    pub is_mapped: bool,
}

/// A JIT maps its dump, so that a profiler sees the name.
pub fn is_dump_name(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let rest = name.strip_prefix(b"jit-").and_then(|rest| rest.strip_suffix(b".dump"));
    rest.is_some_and(|rest| rest.first().is_some_and(u8::is_ascii_digit))
}

impl Dump {
    pub fn open(owner: &Owner, path: &Path, timing: Timing) -> io::Result<Self> {
        Self::new(owner.open(path)?, path, timing)
    }

    pub fn new(file: File, path: &Path, timing: Timing) -> io::Result<Self> {
        Ok(Self {
            path: path.into(),
            inode: file.metadata()?.ino(),
            table: Table::default(),
            timing,
            is_behind: false,
            reaches: Timestamp(0),
            file,
            offset: 0,
            line_shift: 0,
            waiting_lines: FxHashMap::default(),
            waiting_unwinding: None,
            by_number: FxHashMap::default(),
        })
    }

    fn bytes(&self, offset: u64, size: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }

    /// Reads the whole records that are new. Those before a fault are kept. `now` is a time at
    /// which the JIT had made some code.
    pub fn read(&mut self, now: Timestamp) -> io::Result<()> {
        let end = self.file.metadata()?.len();
        if self.offset == 0 && end >= FILE_HEADER {
            let header = self.bytes(0, FILE_HEADER)?;
            self.take_header(Cursor(&header))
                .ok_or_else(|| io::Error::other("it is not a jitdump file of this machine's"))?;
        }
        while self.offset > 0 && self.offset + RECORD_HEADER <= end && !self.table.is_full() {
            let start = self.bytes(self.offset, RECORD_START.min(end - self.offset))?;
            let offset = self.offset;
            let damaged = || io::Error::other(format!("its record at byte {offset} is damaged"));
            let mut cursor = Cursor(&start);
            let (kind, size) = cursor.int().zip(cursor.int()).ok_or_else(damaged)?;
            // A writer that maps the file has made it long beforehand.
            if (kind, size) == (0, 0) {
                self.is_behind = false;
                return Ok(());
            } else if !(RECORD_HEADER as u32..=LARGEST_RECORD).contains(&size) {
                return Err(damaged());
            } else if offset + u64::from(size) > end {
                break;
            }
            let record = Cursor(&start[8..start.len().min(size as usize)]);
            self.take_record(kind, record, now).ok_or_else(damaged)?;
            self.offset += u64::from(size);
        }
        self.is_behind = self.offset != end || end == 0;
        Ok(())
    }

    fn take_header(&mut self, mut header: Cursor<'_>) -> Option<()> {
        let [magic, _version, size, _machine, padding, _pid] = [(); 6].map(|()| header.int());
        let (_time, flags) = (header.word()?, header.word()?);
        magic.filter(|&magic| magic == MAGIC)?;
        self.offset = size.map(u64::from).filter(|&size| size >= FILE_HEADER)?;
        self.line_shift = if padding == Some(V8_MARK) { V8_LINE_SHIFT } else { 0 };
        if flags & PROCESSOR_TIME != 0 {
            self.timing = Timing::Foreign("it is timed by the processor's counter");
        }
        Some(())
    }

    fn take_record(&mut self, kind: u32, mut record: Cursor<'_>, now: Timestamp) -> Option<()> {
        let time = record.word()?;
        if let (Timing::Expected(mapped), LOAD) = (self.timing, kind) {
            let range =
                mapped.0.saturating_sub(TIME_SLACK_NS)..=now.0.saturating_add(TIME_SLACK_NS);
            self.timing = match range.contains(&time) {
                true => Timing::Shared,
                false => Timing::Foreign("its times are not those of CLOCK_MONOTONIC in this run"),
            };
        }
        let since = Timestamp(if self.timing == Timing::Shared { time } else { 0 });
        self.reaches = self.reaches.max(since);
        match kind {
            LOAD => {
                let [_ids, _mapped_at, start, size, number] = [(); 5].map(|()| record.word());
                let (start, lines) = (start?, self.waiting_lines.remove(&start?));
                let records = [Some(self.offset), lines, self.waiting_unwinding.take()]
                    .map(|offset| offset.and_then(NonZeroU64::new));
                let name = until_nul(record.0).into();
                let code = Code { start, size: size?, since, until: None, name, records };
                self.by_number.extend(number.zip(self.table.add(code)));
            }
            MOVE => {
                let [_ids, _mapped_at, from, to, _size, number] = [(); 6].map(|()| record.word());
                let known = self.by_number.get(&number?).copied();
                let known = known.filter(|&index| Some(self.table.get(index).start) == from);
                if let Some(old) = known.or_else(|| self.table.at(from?, Timestamp(u64::MAX))) {
                    let moved =
                        Code { start: to?, since, until: None, ..self.table.get(old).clone() };
                    if self.timing == Timing::Shared {
                        self.table.end(old, since);
                    }
                    self.by_number.extend(number.zip(self.table.add(moved)));
                }
            }
            LINES => {
                if self.waiting_lines.len() >= MOST_WAITING {
                    self.waiting_lines.clear();
                }
                self.waiting_lines.insert(record.word()?, self.offset);
            }
            UNWINDING => self.waiting_unwinding = Some(self.offset),
            _ => {}
        }
        Some(())
    }

    /// What follows a record's header.
    fn record(&self, offset: Option<NonZeroU64>) -> Option<Vec<u8>> {
        let offset = offset?.get();
        let size = Cursor(&self.bytes(offset + 4, 4).ok()?).int()?.min(LARGEST_RECORD);
        self.bytes(offset + RECORD_HEADER, u64::from(size).checked_sub(RECORD_HEADER)?).ok()
    }

    /// Read only when wanted, since few of a JIT's functions are ever on a traced stack.
    pub fn details(&self, index: usize) -> Details {
        let code = self.table.get(index);
        let [load, lines, unwinding] = code.records.map(|offset| self.record(offset));
        Details {
            code: load.and_then(|load| machine_code(&load, code.size)).unwrap_or_default(),
            lines: lines.and_then(|lines| self.lines(&lines, code)).unwrap_or_default(),
            unwinding: unwinding.and_then(|record| Unwinding::parse(&record)),
        }
    }

    fn lines(&self, record: &[u8], code: &Code) -> Option<Vec<Line>> {
        let read = |file| read_lines(record, code.size, self.line_shift, file);
        if self.line_shift != V8_LINE_SHIFT {
            return read(None);
        }
        // V8 11 writes freed memory in place of a script's name, but as many bytes as the name
        // has. The function's own name ends in ` SCRIPT:LINE:COLUMN`.
        let is_text = |line: &Line| {
            str::from_utf8(&line.file)
                .is_ok_and(|name| name.len() > 2 && !name.contains(char::is_control))
        };
        let named = code.name.rsplitn(3, |&byte| byte == b':').nth(2).unwrap_or_default();
        let mut scripts =
            (1..named.len()).filter(|&at| named[at - 1] == b' ').take(8).map(|at| &named[at..]);
        read(None)
            .filter(|lines| lines.iter().all(is_text))
            .or_else(|| scripts.find_map(|script| read(Some(script))))
    }
}

/// With `file`, each entry is taken to have that one, whatever is in its place.
fn read_lines(record: &[u8], code_size: u64, shift: u64, file: Option<&[u8]>) -> Option<Vec<Line>> {
    const SAME_FILE: &[u8] = b"\xff";
    let mut cursor = Cursor(record);
    let (start, count) = (cursor.word()?.wrapping_add(shift), cursor.word()?);
    let (mut lines, mut last) = (Vec::new(), std::rc::Rc::<[u8]>::default());
    for _ in 0..count {
        let (offset, number, _column) =
            (cursor.word()?.wrapping_sub(start), cursor.int()?, cursor.int()?);
        let name = match file {
            Some(file) => cursor.bytes(file.len() + 1).and(Some(file))?,
            None => cursor.c_string()?,
        };
        if name != SAME_FILE && *name != *last {
            last = name.into();
        }
        // An entry at the code's end only closes the last line.
        match offset.cmp(&code_size) {
            std::cmp::Ordering::Less => lines.push(Line { offset, number, file: last.clone() }),
            std::cmp::Ordering::Equal => {}
            std::cmp::Ordering::Greater => return None,
        }
    }
    lines.sort_by_key(|line| line.offset);
    Some(lines)
}

fn machine_code(load: &[u8], size: u64) -> Option<Vec<u8>> {
    let mut cursor = Cursor(load);
    cursor.words(5)?;
    cursor.c_string()?;
    cursor.bytes(size as usize).map(Vec::from)
}

impl Unwinding {
    fn parse(record: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(record);
        let (size, index_size, mapped_size) = (cursor.word()?, cursor.word()?, cursor.word()?);
        let frames = cursor.bytes(size.checked_sub(index_size)? as usize)?.into();
        Some(Self {
            frames,
            index: cursor.bytes(index_size as usize)?.into(),
            is_mapped: mapped_size > 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn record(kind: u32, time: u64, words: &[u64], tail: &[u8]) -> Vec<u8> {
        let body = [bytemuck::cast_slice(words), tail].concat();
        [
            &kind.to_le_bytes()[..],
            &(16 + body.len() as u32).to_le_bytes(),
            &time.to_le_bytes(),
            &body,
        ]
        .concat()
    }

    /// One function of four bytes at 0x1000, whose second half is of line 7 in `file`.
    fn sample(padding: u32, shift: u64, file: &[u8]) -> Vec<u8> {
        let header = [MAGIC, 1, 40, 62, padding, 1, 0, 0, 0, 0].map(u32::to_le_bytes).concat();
        let entry = |offset: u64, line: u64| {
            [bytemuck::cast_slice(&[0x1000 + shift + offset, line]), file, b"\0"].concat()
        };
        let lines = record(LINES, 5, &[0x1000, 2], &[entry(0, 6), entry(2, 7)].concat());
        let load = record(LOAD, 5, &[0, 0x1000, 0x1000, 4, 1], b"JS:*f a b.js:1:1\0code");
        let moved = record(MOVE, 9, &[0, 0x2000, 0x1000, 0x2000, 4, 1], b"");
        [header, record(UNWINDING, 5, &[3, 1, 3], b"abc"), lines, load, moved].concat()
    }

    fn open(bytes: &[u8]) -> (Dump, io::Result<()>) {
        let mut file = tempfile::tempfile().expect("a temporary file");
        file.write_all(bytes).expect("room");
        let mut dump = Dump::new(file, Path::new("jit-1.dump"), Timing::Expected(Timestamp(0)))
            .expect("a file");
        let read = dump.read(Timestamp(5));
        (dump, read)
    }

    #[test]
    fn lines_survive_the_freed_memory_that_v8_writes_for_a_script_name() {
        let (dump, _) = open(&sample(V8_MARK, V8_LINE_SHIFT, b"\xab\0\x06\x01"));
        let lines: Vec<_> = dump
            .details(0)
            .lines
            .iter()
            .map(|line| (line.offset, line.number, line.file.to_vec()))
            .collect();
        assert_eq!(lines, [(0, 6, b"b.js".to_vec()), (2, 7, b"b.js".to_vec())]);
    }

    #[test]
    fn a_dump_cut_anywhere_gives_its_whole_records_and_no_fault() {
        let whole = sample(0, 0, b"x.c");
        for size in 0..=whole.len() {
            let (dump, read) = open(&whole[..size]);
            let found =
                [0x1000, 0x2000].map(|address| dump.table.at(address, Timestamp(10)).is_some());
            let moved = size == whole.len();
            assert_eq!(
                (read.is_ok(), found),
                (true, [size >= whole.len() - 64 && !moved, moved]),
                "{size}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(1500))]

        #[test]
        fn a_damaged_dump_gives_only_lines_inside_its_code(changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4)) {
            let mut bytes = sample(0, 0, b"x.c");
            changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            let (dump, _) = open(&bytes);
            for index in [0x1000, 0x2000].iter().filter_map(|&address| dump.table.near_time(address, Timestamp(7), false)) {
                prop_assert!(dump.details(index).lines.iter().all(|line| line.offset < dump.table.get(index).size));
            }
        }
    }
}
