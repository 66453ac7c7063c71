//! The unlinked files that hold what the backlog has no memory for.
//!
//! Batches are compressed. One stack is much like the last, and a new page of a file costs more.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use zstd::bulk::{Compressor, Decompressor};

/// One of the quickest, which only finds repeats.
const LEVEL: i32 = -4;
const DISK_LIMIT: u64 = 8 << 30;
/// A file is freed whole, once all of its batches have been read.
const FILE_SIZE: u64 = 16 << 20;

/// Where one batch is.
pub struct Extent {
    file: Arc<File>,
    offset: u64,
    /// In the file.
    pub size: usize,
    unpacked_size: usize,
}

impl Extent {
    pub fn read_into(self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let mut packed = vec![0; self.size];
        if bytes.capacity() < self.unpacked_size {
            // Growing it would copy it under a lock in malloc, which the real-time threads need too.
            bytes = Vec::with_capacity(self.unpacked_size);
        }
        (self.file.read_exact_at(&mut packed, self.offset))
            .and_then(|()| Decompressor::new()?.decompress_to_buffer(&packed, &mut bytes))
            .context("cannot read the backlog from its temporary file")?;
        Ok(bytes)
    }
}

#[derive(Default)]
pub struct SpillFiles {
    /// The file that has room, and its size.
    current: Option<(Arc<File>, u64)>,
    /// How much may be unread on disk.
    limit: Option<u64>,
    packer: Option<Compressor<'static>>,
    packed: Vec<u8>,
}

impl SpillFiles {
    /// None if the disk fails, or has no room beside the `unread` bytes that are there.
    pub fn write(&mut self, bytes: &[u8], unread: u64) -> Option<Extent> {
        // The target may need the same disk.
        let half_of_free = || {
            let space = nix::sys::statvfs::fstatvfs(temporary_file()?).ok()?;
            Some(space.blocks_available() * space.fragment_size() / 2)
        };
        let limit = *self.limit.get_or_insert_with(|| DISK_LIMIT.min(half_of_free().unwrap_or(0)));
        if self.packer.is_none() {
            self.packer = Compressor::new(LEVEL).ok();
        }
        self.packed.clear();
        self.packed.reserve(zstd::zstd_safe::compress_bound(bytes.len()));
        let size = self.packer.as_mut()?.compress_to_buffer(bytes, &mut self.packed).ok()?;
        if unread + size as u64 > limit {
            return None;
        }
        let (file, offset) = self.current.take().or_else(|| Some((temporary_file()?.into(), 0)))?;
        file.write_all_at(&self.packed, offset).ok()?;
        if offset + (size as u64) < FILE_SIZE {
            self.current = Some((file.clone(), offset + size as u64));
        }
        Some(Extent { file, offset, size, unpacked_size: bytes.len() })
    }
}

fn temporary_file() -> Option<File> {
    // /tmp is often in memory.
    match std::env::var_os("TMPDIR") {
        Some(folder) => tempfile::tempfile_in(folder).ok(),
        None => tempfile::tempfile_in("/var/tmp").or_else(|_| tempfile::tempfile()).ok(),
    }
}
