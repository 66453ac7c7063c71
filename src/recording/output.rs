//! The file that a recording is written to. After each flush it is whole, for perf too.
//!
//! perf puts the features after the records, where a killed recorder never writes them. Only the
//! table of their places has to be there. So the features come first here, and each flush writes
//! the table anew after the records.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::geteuid;

use super::encode::{self, Put};
use super::header::{self, Header};
use super::kinds;
use super::pack::Packer;
use crate::error::Failure;
use crate::os::output_file;

const DEFAULT_NAME: &str = "perf.data";

pub struct RecordingFile {
    file: File,
    /// None for standard output.
    path: Option<PathBuf>,
    can_seek: bool,
}

impl RecordingFile {
    /// Only its owner can read a new file. An existing one becomes `.old`.
    pub fn create(path: &Path) -> Result<Self> {
        let failed = || format!("cannot write the recording to {}", path.display());
        // Anyone who can write in the folder knows the default name, and may have put a trap there.
        let is_default = path == DEFAULT_NAME;
        let is_stream = if is_default {
            let is_own_pipe = |found: fs::Metadata| {
                found.file_type().is_fifo() && found.uid() == geteuid().as_raw()
            };
            path.symlink_metadata().is_ok_and(|found| found.is_dir() || is_own_pipe(found))
        } else {
            path.metadata().is_ok_and(|found| !found.is_file())
                || (path.is_symlink() && (path.starts_with("/dev") || path.starts_with("/proc")))
        };
        let file = if path == "-" {
            io::stdout().as_fd().try_clone_to_owned().map(File::from)
        } else if is_stream {
            let no_link = if is_default { libc::O_NOFOLLOW } else { 0 };
            OpenOptions::new().append(true).custom_flags(libc::O_NOCTTY | no_link).open(path)
        } else {
            set_aside(path).and_then(|()| output_file::create_new(path))
        };
        let file = file.with_context(failed)?;
        if file.is_terminal() {
            return Err(Failure::usage("a recording is not text; send it to a file or a pipe"));
        }
        let path = (path != "-").then(|| path.to_owned());
        Ok(Self { file, can_seek: path.is_some() && !is_stream, path })
    }

    /// None for a pipe or a device.
    pub fn file_path(&self) -> Option<&Path> {
        if self.can_seek { self.path.as_deref() } else { None }
    }

    pub fn name(&self) -> String {
        self.path.as_ref().map_or("standard output".into(), |path| path.display().to_string())
    }
}

fn set_aside(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        // An empty file is not worth the older one that it would replace.
        Ok(found) if found.len() == 0 => fs::remove_file(path),
        Ok(_) => fs::rename(path, path.with_added_extension("old")),
        Err(_) => Ok(()),
    }
}

pub struct Output {
    destination: RecordingFile,
    /// Whole records that have not been written yet.
    pub buffer: Vec<u8>,
    /// Compresses each round.
    pub packer: Option<Packer>,
    /// None for a stream.
    sections: Option<Sections>,
    /// How many bytes are in the file, up to the end of its records.
    size: u64,
    /// The first failure to write. Nothing is written after it.
    error: Option<io::Error>,
}

struct Sections {
    entry_size: u64,
    events: [u64; 2],
    data_start: u64,
    /// Each one's offset and size.
    features: BTreeMap<u32, [u64; 2]>,
}

impl Sections {
    fn header(&self, data_end: u64) -> Vec<u8> {
        let mut bits = [0; 4];
        for feature in self.features.keys() {
            bits[*feature as usize / 64] |= 1 << (feature % 64);
        }
        let mut out = Vec::new();
        out.bytes(header::MAGIC)
            .words(&[header::FILE_HEADER_SIZE, self.entry_size])
            .words(&self.events);
        out.words(&[self.data_start, data_end - self.data_start, 0, 0]).words(&bits);
        out
    }

    fn table(&self) -> Vec<u8> {
        self.features.values().flatten().flat_map(|word| word.to_le_bytes()).collect()
    }
}

impl Output {
    /// Without a header, the records that follow must include those of a stream's.
    pub fn new(destination: RecordingFile, header: Option<&Header>) -> Self {
        let mut output = Self {
            destination,
            buffer: Vec::new(),
            packer: None,
            sections: None,
            size: 0,
            error: None,
        };
        match header {
            Some(header) if output.destination.can_seek => output.start_file(header),
            _ => output.start_stream(header),
        }
        output
    }

    fn start_file(&mut self, header: &Header) {
        let mut out = vec![0; header::FILE_HEADER_SIZE as usize];
        let mut put = |bytes: &[u8]| {
            let start = out.len();
            out.bytes(bytes).resize((start + bytes.len()).next_multiple_of(8), 0);
            [start as u64, bytes.len() as u64]
        };
        let mut entries = Vec::new();
        for event in &header.events {
            entries.bytes(&event.attr).words(&put(bytemuck::cast_slice(&event.ids)));
        }
        let events = put(&entries);
        let features =
            header.features.iter().map(|(number, bytes)| (*number, put(bytes))).collect();
        self.size = out.len() as u64;
        let entry_size = (entries.len() / header.events.len().max(1)) as u64;
        self.sections = Some(Sections { entry_size, events, data_start: self.size, features });
        self.error = self.destination.file.write_all(&out).err();
    }

    fn start_stream(&mut self, header: Option<&Header>) {
        let out = self.buffer.bytes(header::MAGIC).word(header::PIPE_HEADER_SIZE);
        let Some(header) = header else { return };
        let fits = |size: usize| size + 16 <= encode::LARGEST_RECORD;
        for event in &header.events {
            if !fits(event.attr.len() + 8 * event.ids.len()) {
                self.error =
                    Some(io::Error::other("an event has too many ids for a pipe; write to a file"));
                return;
            }
            encode::record(out, kinds::ATTR, 0, |out| {
                out.bytes(&event.attr).words(&event.ids);
            });
        }
        let mut late = Vec::new();
        for (&feature, bytes) in &header.features {
            match feature {
                header::TRACING_DATA => {
                    let size = bytes.len().next_multiple_of(8);
                    encode::record(&mut late, kinds::TRACING_DATA, 0, |out| {
                        out.extend((size as u32).to_le_bytes())
                    });
                    late.bytes(bytes).extend(std::iter::repeat_n(0, size - bytes.len()));
                }
                header::BUILD_IDS => {}
                _ if fits(bytes.len()) => encode::record(out, kinds::FEATURE, 0, |out| {
                    out.word(feature.into()).bytes(bytes);
                }),
                _ => {}
            }
        }
        out.bytes(&late);
        for (path, identity) in header.build_ids() {
            let in_kernel =
                path.starts_with(b"[kernel") || path.windows(3).any(|part| part == b".ko");
            header::put_build_id(out, path, identity.build_id().unwrap_or_default(), in_kernel);
        }
    }

    pub fn is_stream(&self) -> bool {
        self.sections.is_none()
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    pub fn end_round(&mut self) {
        match self.packer.as_mut().map(|packer| packer.pack(&self.buffer)) {
            Some(Ok(packed)) => packed.clone_into(&mut self.buffer),
            Some(Err(error)) => _ = self.error.get_or_insert(error),
            None => {}
        }
        encode::record(&mut self.buffer, kinds::FINISHED_ROUND, 0, |_| {});
        self.flush();
    }

    pub fn flush(&mut self) {
        if self.error.is_none() && !self.buffer.is_empty() {
            let size = self.buffer.len() as u64;
            self.error = self.write().err();
            self.size += if self.error.is_none() { size } else { 0 };
        }
        self.buffer.clear();
    }

    fn write(&mut self) -> io::Result<()> {
        let mut file = &self.destination.file;
        let Some(sections) = &self.sections else { return file.write_all(&self.buffer) };
        let (end, table) = (self.size + self.buffer.len() as u64, sections.table());
        self.buffer.extend(&table);
        // The old table stays until all else is there, so a full disk leaves a whole file.
        let (over_table, beyond) = self.buffer.split_at(table.len());
        file.write_all_at(beyond, self.size + table.len() as u64)?;
        file.write_all_at(over_table, self.size)?;
        file.write_all_at(&sections.header(end), 0)
    }

    /// `build_ids` are records, which replace a file's feature. Returns the size.
    pub fn finish(&mut self, build_ids: &[u8]) -> Result<u64> {
        self.flush();
        let (file, name) = (&self.destination.file, self.destination.name());
        if let (Some(sections), None) = (&mut self.sections, &self.error) {
            let count =
                sections.features.keys().filter(|&&other| other != header::BUILD_IDS).count();
            let start = self.size + 16 * (count as u64 + 1);
            sections.features.insert(header::BUILD_IDS, [start, build_ids.len() as u64]);
            self.error = file
                .write_all_at(build_ids, start)
                .and_then(|()| file.write_all_at(&sections.table(), self.size))
                .and_then(|()| file.write_all_at(&sections.header(self.size), 0))
                .err();
        }
        let kept = self.size;
        self.error
            .take()
            .map_or(Ok(kept), Err)
            .with_context(|| format!("cannot write to {name} past offset {kept}"))
    }
}
