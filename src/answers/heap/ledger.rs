//! The blocks and the mappings that one process has, each with the place that allocated it.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::{Comm, Stack};

/// In one process. Any further ones share a site without a stack.
const MOST_SITES: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Memory {
    Blocks,
    Mappings,
    /// Pages that were first touched there, and may have been freed since.
    Touched,
}

#[derive(Clone)]
pub struct Site {
    pub comm: Comm,
    pub stack: Option<Stack>,
    pub memory: Memory,
    pub bytes: u64,
    pub blocks: u64,
    /// The most bytes that it has had at the end of an interval, and in how many that has risen.
    pub peak: u64,
    pub rises: u64,
}

/// Its size and its site's index, in one word, since there can be tens of millions.
#[derive(Clone, Copy)]
struct Block(u64);

impl Block {
    const SITE_BITS: u32 = MOST_SITES.ilog2() + 1;

    fn new(size: u64, site: usize) -> Self {
        Self(size.min(u64::MAX >> Self::SITE_BITS) << Self::SITE_BITS | site as u64)
    }

    fn size(self) -> u64 {
        self.0 >> Self::SITE_BITS
    }

    fn site(self) -> usize {
        self.0 as usize % (1 << Self::SITE_BITS)
    }
}

pub struct Ledger {
    pub sites: Vec<Site>,
    by_stack: FxHashMap<(Vec<u8>, Memory), usize>,
    blocks: FxHashMap<u64, Block>,
    mappings: BTreeMap<u64, Block>,
    /// A smaller block stands for as many as make up this size, since that is how seldom it is seen.
    bytes_per_stack: u64,
}

impl Ledger {
    pub fn new(bytes_per_stack: u64) -> Self {
        let (by_stack, blocks) = (FxHashMap::default(), FxHashMap::default());
        Self { sites: Vec::new(), by_stack, blocks, mappings: BTreeMap::new(), bytes_per_stack }
    }

    pub fn site(&mut self, comm: Comm, stack: Option<&Stack>, memory: Memory) -> usize {
        let mut key = (stack.map(Stack::identity).unwrap_or_default(), memory);
        let has_room = self.sites.len() < MOST_SITES || self.by_stack.contains_key(&key);
        if !has_room {
            key.0.clear();
        }
        *self.by_stack.entry(key).or_insert_with(|| {
            let stack = if has_room { stack.cloned() } else { None };
            self.sites.push(Site { comm, stack, memory, bytes: 0, blocks: 0, peak: 0, rises: 0 });
            self.sites.len() - 1
        })
    }

    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// Adds a block to its site's totals, or with a `sign` of -1 takes it off.
    fn count(&mut self, block: Block, sign: i64) {
        let site = &mut self.sites[block.site()];
        let bytes =
            block.size().max(if site.memory == Memory::Blocks { self.bytes_per_stack } else { 0 });
        let blocks = (bytes + block.size() / 2).checked_div(block.size()).unwrap_or(1);
        site.bytes = site.bytes.saturating_add_signed(sign * bytes as i64);
        site.blocks = site.blocks.saturating_add_signed(sign * blocks as i64);
    }

    pub fn allocate(&mut self, address: u64, size: u64, site: usize) {
        let block = Block::new(size, site);
        if let Some(replaced) = self.blocks.insert(address, block) {
            self.count(replaced, -1);
        }
        self.count(block, 1);
    }

    /// Returns its size and its site.
    pub fn free(&mut self, address: u64) -> Option<(u64, usize)> {
        let block = self.blocks.remove(&address)?;
        self.count(block, -1);
        Some((block.size(), block.site()))
    }

    /// Returns the site of what was mapped at the range's start.
    pub fn unmap(&mut self, range: Range<u64>) -> Option<usize> {
        let earlier = self.mappings.range(..range.end).rev();
        let touched: Vec<_> = earlier
            .take_while(|(start, block)| start.saturating_add(block.size()) > range.start)
            .map(|(start, block)| (*start, *block))
            .collect();
        for &(start, block) in &touched {
            self.mappings.remove(&start);
            self.count(block, -1);
            for rest in [start..range.start, range.end..start.saturating_add(block.size())] {
                self.map(rest, block.site());
            }
        }
        touched.last().filter(|(start, _)| *start <= range.start).map(|(_, block)| block.site())
    }

    pub fn map(&mut self, range: Range<u64>, site: usize) {
        if !range.is_empty() {
            let block = Block::new(range.end - range.start, site);
            self.mappings.insert(range.start, block);
            self.count(block, 1);
        }
    }
}
