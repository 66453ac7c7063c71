//! Writing events out, one file per format. Depends on `model`, and on `os` to open files.

mod answers;
mod breakdown;
mod constants;
mod csv;
mod dump;
mod escape;
mod extras;
mod files;
mod json;
mod notation;
mod palette;
mod perf;
pub mod report;
mod strace;
mod summary;
mod text;
mod time;
mod tree;

use std::fs::File;
use std::io::{self, Write};

pub use breakdown::{BreakdownOptions, SummaryKey};
pub use constants::ConstantStyle;
pub use csv::Column;
pub use escape::HexMode;
pub use extras::Extras;
pub use files::ThreadFiles;
pub use perf::{Part, PerfLayout};
pub use strace::{ExactLayout, TableColumn, TableOptions};
pub use summary::SummaryOptions;
pub use time::TimeStyle;

use crate::model::{Answer, Clock, Durations, Event, Kind, Timestamp};

const FLUSH_SIZE: usize = 128 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One line per event, with its time, duration and thread
    #[default]
    Text,
    /// What `strace -f -o FILE` writes
    Strace,
    /// One JSON object per line
    Json,
    /// A header, then one row per event
    Csv,
    /// Each thread's calls, nested in braces, with their durations
    Tree,
}

#[derive(Clone, Default)]
pub struct Options {
    pub format: Format,
    /// Takes the place of the format.
    pub perf: Option<PerfLayout>,
    pub colour: bool,
    pub hex: HexMode,
    pub time: Option<TimeStyle>,
    /// Of each call's duration in strace's lines, where that is shown.
    pub duration_decimals: Option<u32>,
    pub result_column: usize,
    pub constants: ConstantStyle,
    pub extras: Extras,
    /// For strace mode, where it takes the place of the format.
    pub exact: Option<ExactLayout>,
    /// Takes the place of the summary.
    pub table: Option<TableOptions>,
    pub columns: Vec<Column>,
    pub show_events: bool,
    pub summary: Option<SummaryOptions>,
    /// Takes the place of the summary too.
    pub breakdown: Option<BreakdownOptions>,
    pub clock: Clock,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub events: u64,
    pub lost: u64,
}

/// Appends to a buffer, which cannot fail.
trait Formatter {
    fn event(&mut self, out: &mut Vec<u8>, event: &Event);

    /// Every event before `now` has been given.
    fn advance(&mut self, _out: &mut Vec<u8>, _now: Timestamp) {}

    fn before_summary(&mut self, _out: &mut Vec<u8>) {}

    fn summary(&mut self, out: &mut Vec<u8>, summary: &summary::Summary) {
        summary.write_tables(out);
    }

    fn end(&mut self, _out: &mut Vec<u8>, _totals: Totals) {}
}

pub enum Files {
    One(File),
    PerThread(ThreadFiles),
}

pub struct Output {
    files: Files,
    buffer: Vec<u8>,
    formatter: Box<dyn Formatter>,
    show_events: bool,
    /// Strace mode has messages even where no event is shown.
    formats_all: bool,
    summary: Option<summary::Summary>,
    table: Option<strace::Table>,
    breakdown: Option<breakdown::Breakdown>,
    answers: Vec<Answer>,
    answer_writer: answers::AnswerWriter,
    totals: Totals,
    /// The first failure to write. Nothing is written after it.
    error: Option<io::Error>,
}

impl Output {
    pub fn new(file: File, options: &Options) -> Self {
        Self::to(Files::One(file), options)
    }

    pub fn to(files: Files, options: &Options) -> Self {
        let formatter: Box<dyn Formatter> = match options.format {
            Format::Text => Box::new(text::Text::new(options)),
            Format::Tree => Box::new(tree::Tree::new(options)),
            Format::Strace => Box::new(strace::Strace::new(options)),
            Format::Json => Box::new(json::Json(options.clock)),
            Format::Csv => Box::new(csv::Csv::new(options)),
        };
        let in_layout = |layout| Box::new(perf::Perf::new(options, layout)) as _;
        let formatter = options.perf.clone().map_or(formatter, in_layout);
        let exact = |layout| Box::new(strace::Exact::new(options, layout)) as _;
        let formatter = options.exact.clone().map_or(formatter, exact);
        let table = options.table.clone().map(strace::Table::new);
        let summary = options
            .summary
            .filter(|_| table.is_none() && options.breakdown.is_none())
            .map(summary::Summary::new);
        Self {
            files,
            table,
            formats_all: options.exact.is_some(),
            buffer: Vec::new(),
            formatter,
            show_events: options.show_events,
            summary,
            breakdown: breakdown::Breakdown::new(options),
            answers: Vec::new(),
            answer_writer: answers::AnswerWriter::new(options),
            totals: Totals::default(),
            error: None,
        }
    }

    pub fn push(&mut self, event: &Event) {
        match event.kind {
            Kind::Lost(count) => self.totals.lost = self.totals.lost.saturating_add(count),
            _ => self.totals.events += u64::from(self.show_events),
        }
        if let Some(summary) = &mut self.summary {
            summary.add(event);
        }
        if let Some(breakdown) = &mut self.breakdown {
            breakdown.add(&mut self.buffer, event);
        }
        if let Some(table) = &mut self.table {
            table.add(event);
        }
        if matches!(&self.files, Files::PerThread(files) if files.current != Some(event.tid)) {
            self.switch_file(event);
        }
        if self.show_events || self.formats_all {
            self.formatter.event(&mut self.buffer, event);
        }
        if self.buffer.len() >= FLUSH_SIZE {
            self.flush();
        }
    }

    /// For calls like `example`, which only the summary needs.
    pub fn push_counted(&mut self, example: &Event, durations: Durations) {
        self.summary.iter_mut().for_each(|summary| summary.add_counted(example, durations));
    }

    /// A loss belongs to no thread, and is told in the file that is being written.
    fn switch_file(&mut self, event: &Event) {
        if !matches!(event.kind, Kind::Lost(_)) {
            self.flush();
            if let Files::PerThread(files) = &mut self.files {
                files.current = Some(event.tid);
            }
        }
    }

    /// Writes all that is due by `now`.
    pub fn advance(&mut self, now: Timestamp) {
        self.formatter.advance(&mut self.buffer, now);
        self.breakdown.iter_mut().for_each(|breakdown| breakdown.advance(&mut self.buffer, now));
        self.flush();
    }

    /// They are written at the end, after any summary.
    pub fn answer(&mut self, answers: Vec<Answer>) {
        self.answers.extend(answers);
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    pub fn flush(&mut self) {
        if self.error.is_none() {
            let file = match &mut self.files {
                Files::One(file) => Ok(Some(file)),
                Files::PerThread(files) => files.current_file(),
            };
            let write =
                |file: Option<&mut File>| file.map_or(Ok(()), |file| write_all(file, &self.buffer));
            self.error = file.and_then(write).err();
        }
        self.buffer.clear();
    }

    pub fn finish(&mut self) -> io::Result<Totals> {
        self.formatter.before_summary(&mut self.buffer);
        if let Some(table) = &self.table {
            table.write(&mut self.buffer);
        }
        if let Some(summary) = &self.summary {
            self.formatter.summary(&mut self.buffer, summary);
        }
        self.breakdown.iter_mut().for_each(|breakdown| breakdown.finish(&mut self.buffer));
        self.answers.iter().for_each(|answer| self.answer_writer.write(&mut self.buffer, answer));
        self.formatter.end(&mut self.buffer, self.totals);
        self.flush();
        self.error.take().map_or(Ok(self.totals), Err)
    }
}

/// The target shares our standard streams, and may have made them non-blocking.
fn write_all(file: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    use std::os::fd::AsFd;

    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) =>
            {
                let _ =
                    poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Appending text and numbers, without the cost of `fmt` on the hot path.
trait Append {
    fn text(&mut self, text: &str);
    fn number(&mut self, number: impl itoa::Integer);
    fn hex(&mut self, number: u64);
    /// `value` divided by ten to the power of `decimals`, right-aligned in `width`.
    fn fixed(&mut self, value: u64, decimals: u32, width: usize);
    fn pad_to(&mut self, size: usize);
    fn format(&mut self, arguments: std::fmt::Arguments<'_>);
}

impl Append for Vec<u8> {
    #[inline]
    fn text(&mut self, text: &str) {
        self.extend_from_slice(text.as_bytes());
    }

    fn number(&mut self, number: impl itoa::Integer) {
        self.text(itoa::Buffer::new().format(number));
    }

    fn hex(&mut self, number: u64) {
        self.text("0x");
        let digits = (number.max(1).ilog2() / 4 + 1) as usize;
        self.extend(
            (0..digits)
                .rev()
                .map(|digit| escape::HEX_DIGITS[(number >> (4 * digit)) as usize & 0xf]),
        );
    }

    #[inline]
    fn fixed(&mut self, mut value: u64, decimals: u32, width: usize) {
        let digits = value.checked_ilog10().unwrap_or(0).max(decimals) + 1;
        self.pad_to(self.len() + width.max(digits as usize + 1));
        for (index, place) in (0..=digits).zip(self.iter_mut().rev()) {
            if index == decimals {
                *place = b'.';
            } else {
                (*place, value) = (b'0' + (value % 10) as u8, value / 10);
            }
        }
    }

    #[inline]
    fn pad_to(&mut self, size: usize) {
        // A copy of a fixed size needs no call.
        while self.len() < size {
            self.extend_from_slice(&[b' '; 16]);
            self.truncate(size);
        }
    }

    fn format(&mut self, arguments: std::fmt::Arguments<'_>) {
        let _ = self.write_fmt(arguments);
    }
}
