//! A thread's memory, fetched ahead of a program that reads it.
//!
//! An interpreter's objects are scattered, but mostly the same from one event to the next. So one
//! system call reads the part of each page that the last event needed.

use std::cell::RefCell;
use std::ops::Range;

use super::memory::ThreadMemory;
use crate::fetch;

const PAGE: usize = 4096;
/// One system call takes no more than 1024 pieces.
const MOST_KEPT: usize = 512;

#[derive(Default)]
pub struct Pages {
    parts: Vec<Part>,
    /// The bytes of each part, at their offsets in its page.
    contents: Vec<[u8; PAGE]>,
    /// The part that was read last. The next read is mostly from it, or from one soon after it.
    last: usize,
}

struct Part {
    page: u64,
    held: Range<usize>,
    needed: Option<Range<usize>>,
}

/// The pages during one event.
pub struct Fetched<'a>(RefCell<&'a mut Pages>, ThreadMemory);

impl Pages {
    /// Forgets what the last event needed, as for one of another process.
    pub fn clear(&mut self) {
        self.parts.clear();
    }

    pub fn fetch(&mut self, memory: ThreadMemory) -> Fetched<'_> {
        self.parts.retain_mut(|part| part.needed.take().map(|needed| part.held = needed).is_some());
        self.parts.truncate(MOST_KEPT);
        self.contents.truncate(MOST_KEPT);
        let pieces = self.parts.iter().zip(&mut self.contents).map(|(part, bytes)| {
            (part.page + part.held.start as u64, &mut bytes[part.held.clone()])
        });
        let count = memory.read_pieces(pieces);
        self.parts.truncate(count);
        Fetched(RefCell::new(self), memory)
    }

    fn get(&mut self, memory: ThreadMemory, page: u64, wanted: Range<usize>) -> Option<&[u8]> {
        let (count, start) = (self.parts.len(), self.last.min(self.parts.len()));
        let found = (start..count).chain(0..start).find(|&index| self.parts[index].page == page);
        let index = found.unwrap_or(count);
        self.last = index;
        let holds = |part: &Part| part.held.start <= wanted.start && wanted.end <= part.held.end;
        if !self.parts.get(index).is_some_and(holds) {
            self.contents.resize(self.contents.len().max(index + 1), [0; PAGE]);
            if memory.read_pieces([(page, &mut self.contents[index][..])].into_iter()) == 0 {
                return None;
            }
            self.parts.extend(found.is_none().then_some(Part { page, held: 0..0, needed: None }));
            self.parts[index].held = 0..PAGE;
        }
        let (part, bytes) = (&mut self.parts[index], &self.contents[index]);
        let needed = part.needed.get_or_insert(wanted.clone());
        *needed = needed.start.min(wanted.start)..needed.end.max(wanted.end);
        Some(&bytes[wanted])
    }
}

impl fetch::Memory for Fetched<'_> {
    const IS_CHEAP: bool = true;

    #[inline]
    fn read_exact(&self, mut address: u64, mut buffer: &mut [u8]) -> bool {
        let mut pages = self.0.borrow_mut();
        while !buffer.is_empty() {
            let skipped = address as usize % PAGE;
            let (piece, rest) = buffer.split_at_mut(buffer.len().min(PAGE - skipped));
            // A load through a null pointer need not cost a system call.
            let page = Some(address - skipped as u64).filter(|&page| page != 0);
            let wanted = skipped..skipped + piece.len();
            let Some(bytes) = page.and_then(|page| pages.get(self.1, page, wanted)) else {
                return false;
            };
            piece.copy_from_slice(bytes);
            (address, buffer) = (address.wrapping_add(piece.len() as u64), rest);
        }
        true
    }

    fn describe(&self, _: i32) -> Option<Vec<u8>> {
        None
    }

    fn is_netlink(&self, _: i32) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;
    use crate::fetch::Memory;
    use crate::model::Tid;

    #[test]
    fn each_event_sees_the_memory_as_it_is_then() {
        let (mut pages, mut bytes) = (Pages::default(), vec![0_u8; 3 * PAGE]);
        let ranges = [100..108, 90..PAGE + 200, 2 * PAGE..2 * PAGE + 1, 100..108, 104..112];
        for (round, range) in ranges.into_iter().enumerate() {
            bytes.iter_mut().enumerate().for_each(|(at, byte)| *byte = (at / 3 + round) as u8);
            let address = black_box(&bytes)[range.clone()].as_ptr() as u64;
            let fetched = pages.fetch(ThreadMemory(Tid(std::process::id())));
            let mut read = vec![0; range.len()];
            assert!(!fetched.read_exact(PAGE as u64, &mut read));
            assert!(fetched.read_exact(address, &mut read));
            assert_eq!(read, bytes[range]);
        }
    }
}
