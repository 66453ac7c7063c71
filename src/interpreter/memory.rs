//! A process's memory after the event, read a page at a time.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use crate::model::little_endian;

const PAGE: u64 = 4096;
const MOST_REMEMBERED: u64 = 16 << 20;
/// Lengths come from the target, and may be those of an object that has gone.
const LONGEST_COPY: u64 = 64 << 20;

pub trait Source {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()>;
}

/// A process's `mem`.
impl Source for File {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.read_exact_at(buffer, address).ok()
    }
}

pub struct Memory {
    source: Box<dyn Source>,
    page_size: u64,
    pages: RefCell<FxHashMap<u64, Option<Vec<u8>>>>,
}

impl Memory {
    pub fn new(source: Box<dyn Source>) -> Self {
        Self::in_pages_of(PAGE, source)
    }

    pub fn in_pages_of(page_size: u64, source: Box<dyn Source>) -> Self {
        Self { source, page_size, pages: RefCell::default() }
    }

    pub fn forget(&self) {
        self.pages.take();
    }

    fn fill(&self, mut address: u64, mut buffer: &mut [u8]) -> Option<()> {
        let (mut pages, size) = (self.pages.borrow_mut(), self.page_size);
        if pages.len() as u64 * size >= MOST_REMEMBERED {
            pages.clear();
        }
        while !buffer.is_empty() {
            let start = address - address % size;
            let page = pages.entry(start).or_insert_with(|| self.copy(start, size)).as_ref()?;
            let rest = &page[(address - start) as usize..];
            let part = buffer.split_off_mut(..rest.len().min(buffer.len()))?;
            part.copy_from_slice(&rest[..part.len()]);
            address = start.checked_add(size)?;
        }
        Some(())
    }

    /// As the bytes are now, whatever has been read of their page.
    pub fn copy(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.source.fill(address, &mut bytes).map(|()| bytes)
    }

    pub fn bytes(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        if size > LONGEST_COPY {
            return None;
        } else if size > 16 * PAGE {
            return self.copy(address, size);
        }
        let mut bytes = vec![0; size as usize];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    /// The unsigned field of up to eight bytes at `offset` in the structure at `base`.
    pub fn number(&self, base: u64, offset: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        self.fill(base.wrapping_add(offset), bytes.get_mut(..size)?)?;
        Some(little_endian(&bytes))
    }

    pub fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.number(base, offset, 8)
    }

    /// A signed 32-bit field, widened so that it can be added to an address.
    pub fn int(&self, base: u64, offset: u64) -> Option<u64> {
        Some(self.number(base, offset, 4)? as i32 as u64)
    }

    /// The bytes from `address` on, as far as they can be read.
    pub fn stream(&self, address: u64) -> impl Iterator<Item = u8> {
        (0..).map_while(move |offset| Some(self.number(address, offset, 1)? as u8))
    }

    /// A name that ends with a NUL.
    pub fn c_name(&self, address: u64) -> Vec<u8> {
        const LONGEST: usize = 256;
        self.stream(address).take(LONGEST).take_while(|&byte| byte != 0).collect()
    }
}
