//! Records into compressed records, as `perf record -z` makes them: one zstd stream that never ends.

use std::io::{self, Write};

use zstd::stream::write::Encoder;

use super::encode::Put;
use super::header::{self, Header};
use super::kinds;
use crate::capture::wire;

const LEVEL: i32 = 1;
/// So much fits in one record even if it does not shrink.
const CHUNK_SIZE: usize = 60_000;

pub struct Packer(Encoder<'static, Vec<u8>>);

impl Packer {
    pub fn new(header: &mut Header) -> io::Result<Self> {
        const ZSTD: u32 = 1;
        // perf unpacks each record into a buffer of the last size, after what is left of the one before.
        let (version, ratio, buffer_size) = (0, 1, 128 << 10);
        let packer = Self(Encoder::new(Vec::new(), LEVEL)?);
        let feature = header.features.entry(header::COMPRESSION).or_default();
        feature.int(version).int(ZSTD).int(LEVEL as u32).int(ratio).int(buffer_size);
        Ok(packer)
    }

    pub fn pack(&mut self, records: &[u8]) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        for chunk in records.chunks(CHUNK_SIZE) {
            self.0.write_all(chunk)?;
            self.0.flush()?;
            let packed = std::mem::take(self.0.get_mut());
            // Unlike any other record it has no padding, which would be taken for more of the stream.
            let size = (wire::HEADER + packed.len()) as u32;
            out.int(kinds::COMPRESSED).int(size << 16).bytes(&packed);
        }
        Ok(out)
    }
}
