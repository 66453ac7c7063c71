//! A recording's header, then its records in the order in which they are stored.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::header::{self, Described, Header};
use super::unpack::Unpacker;
use super::{attr, kinds, notes};
use crate::capture::wire;
use crate::model::{Cursor, little_endian};

const READ_SIZE: usize = 64 << 10;
/// For all of a header's parts together, and for the data that follows one record.
const LARGEST_PART: u64 = 128 << 20;
const MOST_EVENTS: u64 = 1 << 16;

pub struct Input {
    pub name: String,
    pub header: Header,
    /// Whether its header is made of records, as when it was written to a pipe.
    pub is_stream: bool,
    pub modified: SystemTime,
    /// None for a pipe.
    pub size: Option<u64>,
    /// What is missing from it, once that is known.
    pub warning: Option<String>,
    /// The records that were read to find the header, each with its offset.
    pub(super) early: VecDeque<(u64, Vec<u8>)>,
    source: Stream,
    unpacker: Option<Unpacker>,
    current: Vec<u8>,
}

/// A window on the part of a file that holds records.
struct Stream {
    file: File,
    buffer: Vec<u8>,
    /// Where the unread bytes start in the buffer, and in the file.
    start: usize,
    offset: u64,
    /// Where the header says that the records end.
    end: Option<u64>,
}

/// With any data that follows it. A record that was compressed has the offset that follows its container.
pub struct Stored<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
}

impl Stream {
    /// Up to `size` unread bytes; fewer only at the end.
    #[inline(always)]
    fn peek(&mut self, size: usize) -> io::Result<&[u8]> {
        if self.buffer.len() - self.start < size {
            self.fill(size)?;
        }
        Ok(&self.buffer[self.start..self.buffer.len().min(self.start + size)])
    }

    #[cold]
    fn fill(&mut self, size: usize) -> io::Result<()> {
        while self.buffer.len() - self.start < size {
            self.buffer.drain(..std::mem::take(&mut self.start));
            let filled = self.buffer.len();
            self.buffer.resize(filled + READ_SIZE, 0);
            let read = self.file.read(&mut self.buffer[filled..]);
            self.buffer.truncate(filled + *read.as_ref().unwrap_or(&0));
            if read? == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Goes on from a copy of the buffer and of all that the pipe still brings, which can seek.
    fn leave_pipe(&mut self) -> Result<()> {
        let copy = || {
            let mut copy = tempfile::tempfile()?;
            copy.write_all(&self.buffer)?;
            io::copy(&mut &self.file, &mut copy)?;
            copy.seek(SeekFrom::Start(self.buffer.len() as u64))?;
            io::Result::Ok(copy)
        };
        self.file = copy().context("cannot make a copy to seek in")?;
        Ok(())
    }

    fn take(&mut self, size: usize) -> &[u8] {
        self.start += size;
        self.offset += size as u64;
        &self.buffer[self.start - size..self.start]
    }

    /// The size of the next record, once all of it has been read. None where the file ends.
    fn prepare(&mut self) -> Result<Option<usize>> {
        let (offset, end) = (self.offset, self.end.unwrap_or(u64::MAX));
        let start = self.peek(wire::HEADER)?;
        let (kind, size) = (wire::kind(start), wire::size(start));
        if start.len() < wire::HEADER || offset >= end {
            return Ok(None);
        }
        ensure!(size >= wire::HEADER, "the record at offset {offset} has the size {size}");
        let record = self.peek(size)?;
        let (is_all_there, mut body) = (record.len() == size, wire::body(record));
        let following = match kind {
            kinds::TRACING_DATA => body.int().map(u64::from),
            kinds::AUXTRACE => body.word(),
            _ => None,
        };
        let whole = following.unwrap_or(0).saturating_add(size as u64);
        ensure!(
            whole <= LARGEST_PART.min(end - offset),
            "the record at offset {offset} has the size {whole}, which is more than there is room for"
        );
        let whole = whole as usize;
        let is_there = if whole == size {
            is_all_there
        } else {
            self.peek(whole).is_ok_and(|found| found.len() == whole)
        };
        Ok(is_there.then_some(whole))
    }
}

impl Input {
    /// `name` is what messages call it.
    pub fn open(file: File, name: &str) -> Result<Self> {
        let found = file.metadata()?;
        ensure!(
            !found.is_dir(),
            "{name} is a folder; rtrace cannot read what perf record --threads writes"
        );
        let mut input = Self {
            name: name.into(),
            header: Header::default(),
            is_stream: false,
            modified: match found.modified() {
                Ok(time) if found.is_file() => time,
                _ => SystemTime::now(),
            },
            size: found.is_file().then_some(found.len()),
            warning: None,
            early: VecDeque::new(),
            source: Stream { file, buffer: Vec::new(), start: 0, offset: 0, end: None },
            unpacker: None,
            current: Vec::new(),
        };
        let start = input.source.peek(header::PIPE_HEADER_SIZE as usize);
        let (magic, size) = identify(start.with_context(|| format!("cannot read {name}"))?, name)?;
        input.is_stream = size == header::PIPE_HEADER_SIZE;
        if input.is_stream {
            input.source.take(magic);
        } else {
            input.read_header().with_context(|| format!("{name} is damaged"))?;
        }
        input.read_early()?;
        ensure!(
            !input.header.features.contains_key(&header::DIRECTORY),
            "{name} is one part of what perf record --threads wrote, which rtrace cannot read"
        );
        match &input.warning {
            _ if !input.header.events.is_empty() => Ok(input),
            Some(warning) => bail!("{warning}, and describes no event before that"),
            None => bail!("{name} is damaged: it describes no event"),
        }
    }

    fn read_header(&mut self) -> Result<()> {
        // The header's parts lie all over the file.
        if self.size.is_none() {
            self.source.leave_pipe()?;
            self.size = Some(self.source.file.metadata()?.len());
        }
        let (file, file_size) = (&self.source.file, self.size.unwrap_or(0));
        let mut budget = LARGEST_PART;
        let mut part = |offset: u64, size: u64, what: &str| {
            ensure!(
                offset.checked_add(size).is_some_and(|end| end <= file_size),
                "it ends at offset {file_size}, and its {what} would take {size} bytes from offset {offset}"
            );
            budget = budget.checked_sub(size).context("its header is larger than 128 MiB")?;
            let mut bytes = vec![0; size as usize];
            file.read_exact_at(&mut bytes, offset)?;
            Ok(bytes)
        };
        let words = |bytes: &[u8]| bytes.chunks_exact(8).map(little_endian).collect::<Vec<_>>();
        let fixed = words(&part(0, header::FILE_HEADER_SIZE, "header")?);
        let [entry_size, events_at, events_size, data_at, data_size] =
            [2, 3, 4, 5, 6].map(|at| fixed[at]);
        ensure!(fixed[1] >= header::FILE_HEADER_SIZE, "its header has the size {}", fixed[1]);
        ensure!(
            (attr::SMALLEST as u64 + 16..=4096).contains(&entry_size)
                && events_size.is_multiple_of(entry_size),
            "its list of events has the size {events_size}, in entries of {entry_size}"
        );
        ensure!(events_size / entry_size <= MOST_EVENTS, "it has more than {MOST_EVENTS} events");
        for entry in
            part(events_at, events_size, "list of events")?.chunks_exact(entry_size as usize)
        {
            let (attr, place) = entry.split_at(entry.len() - 16);
            let ids = part(little_endian(&place[..8]), little_endian(&place[8..]), "list of ids")?;
            self.header.events.push(Described { attr: attr.into(), ids: words(&ids) });
        }
        let data_end = match data_at.checked_add(data_size) {
            Some(end) if data_at >= header::FILE_HEADER_SIZE => end,
            _ => bail!("its records would take {data_size} bytes from offset {data_at}"),
        };
        // The features follow the records, so a file that was never finished has none.
        let feature_count = if data_size == 0 { 0 } else { header::FEATURE_COUNT };
        let features =
            (0..feature_count).filter(|bit| fixed[9 + *bit as usize / 64] >> (bit % 64) & 1 == 1);
        for (place, feature) in (0..).zip(features) {
            let place =
                part(data_end.saturating_add(16 * place), 16, "").map(|place| words(&place));
            match place.and_then(|place| part(place[0], place[1], "")) {
                Ok(bytes) => drop(self.header.features.insert(feature, bytes)),
                Err(_) => {
                    self.warning = Some(format!(
                        "{} ends at offset {file_size}, without all of the names and build-ids that follow its records",
                        self.name
                    ))
                }
            }
        }
        // perf fills in the size last.
        if data_size == 0 {
            self.warning = Some(format!(
                "{} ends at offset {file_size}, and was never finished, so it lacks the names of its events and its build-ids",
                self.name
            ));
        }
        self.source.file.seek(SeekFrom::Start(data_at.min(file_size)))?;
        self.source.buffer.clear();
        (self.source.offset, self.source.end) = (data_at, (data_size > 0).then_some(data_end));
        Ok(())
    }

    /// Reads on past the records that describe the others.
    fn read_early(&mut self) -> Result<()> {
        let (is_stream, mut total) = (self.is_stream, 0);
        while let Some(Stored { offset, bytes }) = self.read_next()? {
            let (bytes, kind) = (bytes.to_vec(), wire::kind(bytes));
            total += bytes.len() as u64 + 64;
            let is_early = notes::is_early(&bytes)
                || (is_stream
                    && kind >= kinds::ATTR
                    && ![kinds::FINISHED_ROUND, kinds::EVENT_TYPE].contains(&kind));
            let is_sound = total <= LARGEST_PART && (!is_stream || self.absorb(&bytes).is_some());
            ensure!(
                is_sound,
                "{} is damaged: its header's record at offset {offset} has the wrong size",
                self.name
            );
            self.early.push_back((offset, bytes));
            if !is_early {
                break;
            }
        }
        Ok(())
    }

    fn absorb(&mut self, record: &[u8]) -> Option<()> {
        let mut body = wire::body(record);
        match wire::kind(record) {
            kinds::ATTR => {
                let size = Cursor(body.0.get(4..)?).int()? as usize;
                let attr = body.bytes(size.max(attr::SMALLEST))?.into();
                let ids = body.0.chunks_exact(8).map(little_endian).collect();
                self.header.events.push(Described { attr, ids });
                if self.header.events.len() as u64 > MOST_EVENTS {
                    return None;
                }
            }
            kinds::TRACING_DATA => {
                self.header
                    .features
                    .insert(header::TRACING_DATA, record[wire::size(record)..].into());
            }
            kinds::FEATURE => {
                let feature = body.word()?.min(header::FEATURE_COUNT.into()) as u32;
                self.header.features.insert(feature, body.0.into());
            }
            _ => {}
        }
        Some(())
    }

    pub fn is(&self, other: &std::fs::Metadata) -> bool {
        let is_same = |own: std::fs::Metadata| (own.dev(), own.ino()) == (other.dev(), other.ino());
        other.is_file() && self.source.file.metadata().is_ok_and(is_same)
    }

    /// How many of its bytes have been read.
    pub fn offset(&self) -> u64 {
        self.source.offset
    }

    /// The next record, with compressed ones unpacked. None at the end, or where it is cut off.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Stored<'_>>> {
        let Some((offset, bytes)) = self.early.pop_front() else { return self.read_next() };
        self.current = bytes;
        Ok(Some(Stored { offset, bytes: &self.current }))
    }

    /// Passes on the records after the early ones, as they are stored and up to any fault. They
    /// remain to be read.
    pub(super) fn preview(&mut self, mut each: impl FnMut(&[u8])) -> Result<()> {
        if self.size.is_none() {
            self.source.leave_pipe()?;
        }
        let source = &mut self.source;
        let position = source.file.stream_position()?;
        let mut ahead =
            Stream { file: source.file.try_clone()?, buffer: source.buffer.clone(), ..*source };
        while let Ok(Some(size)) = ahead.prepare() {
            each(ahead.take(size));
        }
        source.file.seek(SeekFrom::Start(position))?;
        Ok(())
    }

    fn read_next(&mut self) -> Result<Option<Stored<'_>>> {
        let damaged = |error: anyhow::Error| match error.downcast::<io::Error>() {
            Ok(error) => anyhow!("cannot read {}: {error}", self.name),
            Err(error) => anyhow!("{} is damaged: {error:#}", self.name),
        };
        loop {
            let offset = self.source.offset;
            let unpacked = self.unpacker.as_mut().map(Unpacker::prepare).transpose();
            let unpacked = unpacked
                .with_context(|| format!("the compressed record that ends at offset {offset}"));
            if unpacked.map_err(damaged)? == Some(true) {
                return Ok(self
                    .unpacker
                    .as_mut()
                    .map(|found| Stored { offset, bytes: found.take() }));
            }
            let Some(size) = self.source.prepare().map_err(damaged)? else {
                let is_whole = match self.source.end {
                    Some(end) => offset == end,
                    None => self.source.peek(1)?.is_empty(),
                };
                if !is_whole || self.unpacker.as_ref().is_some_and(Unpacker::ends_in_a_record) {
                    self.warning = Some(format!(
                        "{} is cut off at offset {offset}; all before that was read",
                        self.name
                    ));
                }
                return Ok(None);
            };
            let kind = wire::kind(self.source.peek(wire::HEADER)?);
            if ![kinds::COMPRESSED, kinds::COMPRESSED2].contains(&kind) {
                return Ok(Some(Stored { offset, bytes: self.source.take(size) }));
            }
            let mut body = wire::body(self.source.take(size));
            let packed = match kind {
                kinds::COMPRESSED => Some(body.0),
                _ => body.word().and_then(|size| body.bytes(size as usize)),
            };
            let packed =
                packed.with_context(|| format!("the record at offset {offset} is too short"));
            match &mut self.unpacker {
                Some(unpacker) => unpacker,
                none => none.insert(Unpacker::new()?),
            }
            .feed(packed.map_err(damaged)?);
        }
    }
}

/// How many bytes `start` has, and the size of the header that it begins.
fn identify(start: &[u8], name: &str) -> Result<(usize, u64)> {
    let foreign: [(&[u8], &str); 8] = [
        (b"2ELIFREP", "was recorded on a big-endian machine, which rtrace cannot read"),
        (b"PERFFILE", "has the format of perf before Linux 3.4, which rtrace cannot read"),
        (b"\x7fELF", "is a program, not a recording"),
        (b"\x1f\x8b", "is packed with gzip; unpack it first"),
        (b"\x28\xb5\x2f\xfd", "is packed with zstd; unpack it first"),
        (b"\xfd7zXZ", "is packed with xz; unpack it first"),
        (b"DTiJ", "is a jitdump file, not a recording"),
        (b"\x17\x08Dtracing", "was made by trace-cmd, not by perf or rtrace"),
    ];
    match (start.split_first_chunk(), foreign.iter().find(|(magic, _)| start.starts_with(magic))) {
        _ if start.is_empty() => bail!("{name} is empty"),
        (_, Some((_, what))) => bail!("{name} {what}"),
        (Some((header::MAGIC, size @ [_, _, _, _, _, _, _, _])), _) => {
            Ok((start.len(), little_endian(size)))
        }
        _ if start.starts_with(header::MAGIC) || header::MAGIC.starts_with(start) => {
            bail!("{name} is cut off at offset {}, inside its header", start.len())
        }
        _ => bail!("{name} is not a recording: it does not start with PERFILE2"),
    }
}
