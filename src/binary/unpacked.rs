//! Compressed sections, each unpacked once however often its file is open.
//!
//! Probing and unwinding each open a file, and unpacking is most of what either costs.

use std::io::Read;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, bail, ensure};
use object::{CompressedData, CompressionFormat};

use super::bytes::{Bytes, WeakBytes};

/// Debug information packs to a third or a tenth of its size, and only padding to much less.
const LARGEST_RATIO: u64 = 64;
/// A section may have this size whatever its ratio.
const ALWAYS_ALLOWED: u64 = 16 << 20;
const LARGEST_SECTION: u64 = 4 << 30;

/// Holds on to nothing: a section goes with the last file that uses it.
static UNPACKED: Mutex<Vec<Unpacked>> = Mutex::new(Vec::new());

struct Unpacked {
    file: WeakBytes,
    /// Where in the file the packed bytes are.
    source: Range<usize>,
    data: WeakBytes,
}

/// `packed` is a part of `file`.
pub fn unpack(file: &Bytes, packed: CompressedData<'_>) -> Result<Bytes> {
    let all = || UNPACKED.lock().unwrap_or_else(PoisonError::into_inner);
    let reuse = |known: &Unpacked| {
        let is_same = known.file.upgrade()?.get(known.source.clone())? == packed.data;
        if is_same { known.data.upgrade() } else { None }
    };
    if let Some(data) = all().iter().find_map(reuse) {
        return Ok(data);
    }
    let data = Bytes::from(decompress(packed)?);
    let start = packed.data.as_ptr().addr().wrapping_sub(file.as_ptr().addr());
    let source = start..start + packed.data.len();
    let mut all = all();
    all.retain(|known| known.file.upgrade().is_some());
    all.push(Unpacked { file: file.downgrade(), source, data: data.downgrade() });
    Ok(data)
}

/// For the child of a fork, which would otherwise count as having all of them.
///
/// # Safety
/// No section that has been unpacked may be read afterwards.
pub unsafe fn discard_unpacked() {
    /// No page is larger.
    const ALIGNMENT: usize = 64 << 10;
    let all = UNPACKED.lock().unwrap_or_else(PoisonError::into_inner);
    for data in all.iter().filter_map(|known| known.data.upgrade()) {
        let skipped = data.as_ptr().align_offset(ALIGNMENT);
        let pages = data.get(skipped..).unwrap_or_default();
        let size = pages.len() / ALIGNMENT * ALIGNMENT;
        // SAFETY: these pages hold nothing but the section, which the caller has given up.
        unsafe { libc::madvise(pages.as_ptr().cast_mut().cast(), size, libc::MADV_DONTNEED) };
    }
}

/// The most that `size` packed bytes may become.
fn allowance(size: usize) -> u64 {
    LARGEST_SECTION.min(ALWAYS_ALLOWED + LARGEST_RATIO * size as u64)
}

fn decompress(
    CompressedData { format, data, uncompressed_size: claimed }: CompressedData<'_>,
) -> Result<Vec<u8>> {
    let most = allowance(data.len());
    ensure!(
        claimed <= most,
        "it claims to unpack to {claimed} bytes, and the limit for its size is {most}"
    );
    let unpacked = match format {
        CompressionFormat::Zlib => read_at_most(flate2::bufread::ZlibDecoder::new(data), claimed)?,
        CompressionFormat::Zstandard => read_at_most(zstd::Decoder::with_buffer(data)?, claimed)?,
        _ => bail!("it is packed in an unknown way"),
    };
    ensure!(unpacked.len() as u64 == claimed, "it is shorter than it claims");
    Ok(unpacked)
}

/// For data in the xz format, which claims no size.
pub fn unpack_xz(packed: &[u8]) -> Result<Vec<u8>> {
    /// `xz -9` needs 65 MiB.
    const MOST_MEMORY: u64 = 128 << 20;
    let stream = liblzma::stream::Stream::new_stream_decoder(MOST_MEMORY, 0)?;
    read_at_most(liblzma::bufread::XzDecoder::new_stream(packed, stream), allowance(packed.len()))
}

/// Memory grows only with what the stream really holds.
fn read_at_most(stream: impl Read, most: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(most.min(ALWAYS_ALLOWED) as usize + 1);
    stream.take(most + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= most, "it unpacks to more than {most} bytes");
    bytes.shrink_to_fit();
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_claim_nor_a_stream_may_exceed_the_limit() {
        let data = &zstd::bulk::compress(&vec![0; 40 << 20], 1).unwrap();
        let format = CompressionFormat::Zstandard;
        let refusal = |uncompressed_size| {
            decompress(CompressedData { format, data, uncompressed_size }).unwrap_err().to_string()
        };
        assert!(refusal(40 << 20).starts_with("it claims"));
        assert_eq!(refusal(1000), "it unpacks to more than 1000 bytes");
    }

    #[test]
    fn a_section_is_unpacked_once_and_freed_with_its_last_user() {
        let text = b"the contents of a section";
        let packed = zstd::bulk::compress(text, 1).unwrap();
        let open = || {
            let file = Bytes::from([b"header", &packed[..]].concat());
            let (format, uncompressed_size) =
                (object::CompressionFormat::Zstandard, text.len() as u64);
            let data =
                unpack(&file, CompressedData { format, data: &file[6..], uncompressed_size });
            (file, data.unwrap())
        };
        let (first, second) = (open(), open());
        assert_eq!(&first.1[..], text);
        assert_eq!(first.1.as_ptr(), second.1.as_ptr());
        let held = [first.0.downgrade(), first.1.downgrade()];
        drop((first, second));
        assert!(held.iter().all(|bytes| bytes.upgrade().is_none()));
    }
}
