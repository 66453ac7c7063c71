//! Compressed sections, each unpacked once however often its file is open.
//!
//! Probing and unwinding each open a file, and unpacking is most of what either costs.

use std::ops::Range;
use std::sync::Mutex;

use object::CompressedData;

use super::bytes::{Bytes, WeakBytes};

/// Holds on to nothing: a section goes with the last file that uses it.
static UNPACKED: Mutex<Vec<Unpacked>> = Mutex::new(Vec::new());

struct Unpacked {
    file: WeakBytes,
    /// Where in the file the packed bytes are.
    source: Range<usize>,
    data: WeakBytes,
}

/// `packed` is a part of `file`.
pub fn unpack(file: &Bytes, packed: CompressedData<'_>) -> Option<Bytes> {
    let reuse = |known: &Unpacked| {
        let is_same = known.file.upgrade()?.get(known.source.clone())? == packed.data;
        if is_same { known.data.upgrade() } else { None }
    };
    if let Some(data) = UNPACKED.lock().ok()?.iter().find_map(reuse) {
        return Some(data);
    }
    let data = Bytes::from(packed.decompress().ok()?.into_owned());
    let start = packed.data.as_ptr().addr().checked_sub(file.as_ptr().addr())?;
    let source = start..start + packed.data.len();
    let mut all = UNPACKED.lock().ok()?;
    all.retain(|known| known.file.upgrade().is_some());
    all.push(Unpacked { file: file.downgrade(), source, data: data.downgrade() });
    Some(data)
}

#[cfg(test)]
mod tests {
    use super::*;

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
