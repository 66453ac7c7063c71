//! The code that a JVM has made: which blob has an address, and which methods run there.

use std::ops::Range;

use super::layout::Layout;
use crate::interpreter::Memory;

const MOST_HEAPS: u64 = 8;
const DEEPEST_INLINING: usize = 256;

/// One range of the cache. Its map has a byte for each segment, which says how many to go back
/// towards the start of its block.
pub struct Heap {
    pub reserved: Range<u64>,
    segment_map: u64,
    segment_shift: u32,
}

pub struct Blob {
    pub address: u64,
    pub name: Vec<u8>,
    pub code: u64,
    /// With the return address. Zero for a blob of many small routines.
    pub frame_size: u64,
}

/// A method that runs at some address, and the index of its bytecode.
pub type Scope = (u64, u32);

impl Heap {
    pub fn all(memory: &Memory, layout: &Layout) -> Option<Vec<Self>> {
        let layout = &layout.heaps;
        let list = memory.word(layout.list_address, 0)?;
        let items = memory.word(list, layout.list_items)?;
        let read = |index: u64| {
            let heap = memory.word(items, 8 * index)?;
            Some(Self {
                reserved: memory.word(heap, layout.start)?..memory.word(heap, layout.end)?,
                segment_map: memory.word(heap, layout.segment_map)?,
                segment_shift: memory.int(heap, layout.segment_shift)? as u32 % 32,
            })
        };
        (0..memory.int(list, layout.list_length)?.min(MOST_HEAPS)).map(read).collect()
    }

    pub fn blob_at(&self, memory: &Memory, layout: &Layout, pc: u64) -> Option<Blob> {
        const FREE: u64 = 0xff;
        let mut segment = (pc - self.reserved.start) >> self.segment_shift;
        loop {
            match memory.number(self.segment_map, segment, 1)? {
                0 => break,
                FREE => return None,
                back => segment = segment.checked_sub(back)?,
            }
        }
        let block = self.reserved.start + (segment << self.segment_shift);
        let address = block.wrapping_add(layout.heaps.block_header_size);
        let is_used = memory.number(block, layout.heaps.block_is_used, 1)? != 0;
        if !is_used || pc.wrapping_sub(address) >= memory.int(address, layout.blob.size)? {
            return None;
        }
        let frame_words = memory.int(address, layout.blob.frame_words)?.cast_signed();
        Some(Blob {
            address,
            name: memory.c_name(memory.word(address, layout.blob.name)?),
            code: layout.blob.code.follow(memory, address)?,
            frame_size: 8 * frame_words.max(0).cast_unsigned(),
        })
    }
}

impl Blob {
    pub fn is_interpreter(&self) -> bool {
        self.name == b"Interpreter"
    }

    pub fn is_method(&self) -> bool {
        self.name == b"nmethod" || self.wraps_native_method()
    }

    pub fn wraps_native_method(&self) -> bool {
        self.name == b"native nmethod"
    }

    /// Whether a frame that returns to `pc` is to go on in the interpreter.
    pub fn deoptimises_at(&self, memory: &Memory, layout: &Layout, pc: u64) -> bool {
        layout.compiled.deoptimisers.iter().any(|it| it.follow(memory, self.address) == Some(pc))
    }

    /// Innermost first. The compiler notes them only where a thread can stop, as after a call.
    pub fn scopes_at(&self, memory: &Memory, layout: &Layout, pc: u64) -> Option<Vec<Scope>> {
        let (compiled, mut scopes) = (&layout.compiled, Vec::new());
        let data = compiled.scopes.follow(memory, self.address)?;
        let methods = compiled.metadata.follow(memory, self.address)?;
        let mut next = self.first_scope(memory, layout, pc).filter(|&offset| offset != 0)?;
        while next != 0 {
            let mut bytes = memory.stream(data.wrapping_add(next));
            let mut number = || layout.encoding.unsigned(&mut bytes);
            // Both are counted from one. A bytecode of zero stands for the method's entry.
            let (caller, method, bytecode) = (number()?, number()?, number()?);
            let method = memory.word(methods, 8 * u64::from(method.checked_sub(1)?))?;
            scopes.push((method, bytecode.saturating_sub(1)));
            if scopes.len() > DEEPEST_INLINING {
                return None;
            }
            next = caller.into();
        }
        let own = memory.word(self.address, compiled.method)?;
        (scopes.last()?.0 == own).then_some(scopes)
    }

    fn first_scope(&self, memory: &Memory, layout: &Layout, pc: u64) -> Option<u64> {
        let compiled = &layout.compiled;
        let first = compiled.sites.follow(memory, self.address)?;
        let size = compiled.sites_end.follow(memory, self.address)?.checked_sub(first)?;
        let wanted = pc.wrapping_sub(self.code).cast_signed();
        let (mut low, mut high) = (0, size / compiled.site_size);
        while low < high {
            let middle = low.midpoint(high);
            let site = first + middle * compiled.site_size;
            match memory.int(site, compiled.site_pc)?.cast_signed() {
                found if found < wanted => low = middle + 1,
                found if found > wanted => high = middle,
                _ => return memory.int(site, compiled.site_scope),
            }
        }
        None
    }
}
