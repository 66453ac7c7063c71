//! The libraries that ldconfig has listed in `/etc/ld.so.cache`.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::model::{little_endian, until_nul};
use crate::os::Root;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER: usize = 48;
/// Flags, the offsets of the name and of the path, a version and hardware capabilities.
const ENTRY: usize = 24;
const LARGEST_CACHE: u64 = 64 << 20;

/// Each library's path, in the order in which the loader prefers them.
pub fn read(root: &Root) -> Vec<PathBuf> {
    let mut file = Vec::new();
    if let Ok(opened) = root.join("/etc/ld.so.cache").open() {
        let _ = opened.take(LARGEST_CACHE).read_to_end(&mut file);
    }
    // An older table may come first. Offsets count from the newer one's header.
    let table =
        &file[file.windows(MAGIC.len()).position(|bytes| bytes == MAGIC).unwrap_or(file.len())..];
    let count = table.get(MAGIC.len()..MAGIC.len() + 4).map_or(0, little_endian) as usize;
    let entries = table.get(HEADER..).unwrap_or_default().chunks_exact(ENTRY).take(count);
    let path = |entry: &[u8]| {
        Some(
            OsStr::from_bytes(until_nul(table.get(little_endian(&entry[8..12]) as usize..)?))
                .into(),
        )
    };
    entries.filter_map(path).collect()
}
