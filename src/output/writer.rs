//! Where all that observers make is written: lines, answers and warnings.

use std::fs::File;
use std::io::{self, Write};

use super::csv::Sheet;
use super::{Answer, Cells, Format, Options, Page, ThreadFiles, json};
use crate::model::Tid;

const FLUSH_SIZE: usize = 128 << 10;

#[derive(Clone, Copy, Default)]
pub struct Totals {
    /// Those that were shown.
    pub events: u64,
    pub lost: u64,
}

pub enum Files {
    One(File),
    PerThread(ThreadFiles),
    /// Another `Output` has them.
    Lent,
}

pub struct Output {
    pub options: Options,
    pub buffer: Vec<u8>,
    pub totals: Totals,
    /// They go to standard error once all else is written.
    pub warnings: Vec<String>,
    files: Files,
    sheet: Sheet,
    /// The first failure to write. Nothing is written after it.
    error: Option<io::Error>,
}

impl Output {
    pub fn new(files: Files, options: Options) -> Self {
        Self {
            sheet: Sheet::new(&options),
            options,
            buffer: Vec::new(),
            totals: Totals::default(),
            warnings: Vec::new(),
            files,
            error: None,
        }
    }

    /// One that writes in its place, until `take_back`.
    pub fn lend(&mut self) -> Self {
        Self::new(std::mem::replace(&mut self.files, Files::Lent), self.options.clone())
    }

    pub fn take_back(&mut self, lent: Self) {
        (self.files, self.buffer, self.error) = (lent.files, lent.buffer, lent.error);
        self.totals.events += lent.totals.events;
    }

    /// What is appended next goes to this thread's file, if each has one.
    #[inline]
    pub fn select_thread(&mut self, tid: Tid) {
        if matches!(&self.files, Files::PerThread(files) if files.current != Some(tid)) {
            self.flush();
            if let Files::PerThread(files) = &mut self.files {
                files.current = Some(tid);
            }
        }
    }

    pub fn answer(&mut self, answer: &dyn Answer) {
        match self.options.top {
            Some(most) => self.whole_answer(&super::top::Top(answer, most)),
            None => self.whole_answer(answer),
        }
    }

    /// For one that has applied `--top` itself.
    pub fn whole_answer(&mut self, answer: &dyn Answer) {
        match self.options.format {
            Format::Json => answer.rows(&mut |row| self.json_row(&row)),
            Format::Csv => match answer.table() {
                Some(table) => self.sheet.write_table(&mut self.buffer, &table),
                None => self.sheet.gather(answer),
            },
            _ => answer.write_text(&mut Page::new(&mut self.buffer, &self.options)),
        }
    }

    pub fn json_row(&mut self, row: &Cells<'_>) {
        json::row(&mut self.buffer, row);
        self.flush_if_full();
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    #[inline]
    pub fn flush_if_full(&mut self) {
        if self.buffer.len() >= FLUSH_SIZE {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if self.error.is_none() {
            self.error = self.write_buffer().err();
        }
        self.buffer.clear();
    }

    fn write_buffer(&mut self) -> io::Result<()> {
        let file = match &mut self.files {
            Files::One(file) => Some(file),
            Files::PerThread(files) => files.current_file()?,
            Files::Lent => None,
        };
        file.map_or(Ok(()), |file| write_all(file, &self.buffer))
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.sheet.write_gathered(&mut self.buffer);
        if self.options.format == Format::Json {
            let Totals { events, lost } = self.totals;
            json::row(
                &mut self.buffer,
                &Cells::row("end").with("events", events).with("lost", lost),
            );
        }
        self.flush();
        self.error.take().map_or(Ok(()), Err)
    }
}

/// It never fails: `finish` tells of the first error.
impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        self.flush_if_full();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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
