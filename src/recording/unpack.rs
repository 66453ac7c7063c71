//! The records inside compressed records. Together those are one zstd stream, cut anywhere.

use anyhow::{Result, bail};
use zstd::stream::raw::{Decoder, Operation};

use crate::capture::wire;

/// Holds the largest record, wherever in the buffer the one before it ended.
const BUFFER_SIZE: usize = 256 << 10;

pub struct Unpacker {
    decoder: Decoder<'static>,
    packed: Vec<u8>,
    consumed: usize,
    buffer: Vec<u8>,
    /// The part of the buffer that has not been passed on.
    unread: std::ops::Range<usize>,
}

impl Unpacker {
    pub fn new() -> Result<Self> {
        let buffer = vec![0; BUFFER_SIZE];
        Ok(Self { decoder: Decoder::new()?, packed: Vec::new(), consumed: 0, buffer, unread: 0..0 })
    }

    /// Call once `prepare` has run dry.
    pub fn feed(&mut self, packed: &[u8]) {
        packed.clone_into(&mut self.packed);
        self.consumed = 0;
    }

    /// Whether a whole record is ready to be taken.
    pub fn prepare(&mut self) -> Result<bool> {
        loop {
            let unread = &self.buffer[self.unread.clone()];
            if unread.len() >= wire::HEADER {
                match wire::size(unread) {
                    size @ ..wire::HEADER => bail!("it unpacks to a record of size {size}"),
                    size if size <= unread.len() => return Ok(true),
                    _ => {}
                }
            }
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
            let room = &mut self.buffer[self.unread.end..];
            let status = match self.decoder.run_on_buffers(&self.packed[self.consumed..], room) {
                Ok(status) => status,
                Err(error) => bail!("it cannot be unpacked: {error}"),
            };
            self.consumed += status.bytes_read;
            self.unread.end += status.bytes_written;
            if status.bytes_read == 0 && status.bytes_written == 0 {
                return Ok(false);
            }
        }
    }

    pub fn take(&mut self) -> &[u8] {
        let start = self.unread.start;
        self.unread.start += wire::size(&self.buffer[start..]);
        &self.buffer[start..self.unread.start]
    }

    pub fn ends_in_a_record(&self) -> bool {
        !self.unread.is_empty()
    }
}
