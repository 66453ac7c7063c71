//! The running kernel's own memory, from /proc/kcore.

use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result};
use object::{Object, ObjectSegment, ReadCache};

pub struct KernelCode(ReadCache<File>);

impl KernelCode {
    /// A container has /dev/null there.
    pub fn open() -> Result<Self> {
        let file = ReadCache::new(File::open("/proc/kcore")?);
        object::File::parse(&file)?;
        Ok(Self(file))
    }

    pub fn read(&self, addresses: Range<u64>) -> Result<&[u8]> {
        let size = addresses.end.saturating_sub(addresses.start);
        let core = object::File::parse(&self.0)?;
        let offset = core.segments().find_map(|segment| {
            let within = addresses.start.checked_sub(segment.address())?;
            (within < segment.size()).then(|| segment.file_range().0 + within)
        });
        let bytes = offset.and_then(|at| object::ReadRef::read_bytes_at(&self.0, at, size).ok());
        bytes.context("/proc/kcore lacks the kernel's code")
    }
}
