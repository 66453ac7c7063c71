//! The blocks and the mappings that one process has, each with the place that allocated it.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::{Comm, Stack};

/// In one process. Any further ones share a site without a stack.
const MOST_SITES: usize = 1 << 18;

pub struct Site {
    pub comm: Comm,
    pub stack: Option<Stack>,
    pub is_mapping: bool,
    pub bytes: u64,
    pub blocks: u64,
}

/// Its size and its site's index, in one word, since there can be tens of millions.
#[derive(Clone, Copy)]
pub struct Block(u64);

impl Block {
    const SITE_BITS: u32 = MOST_SITES.ilog2() + 1;

    pub fn new(size: u64, site: usize) -> Self {
        Self(size.min(u64::MAX >> Self::SITE_BITS) << Self::SITE_BITS | site as u64)
    }

    fn size(self) -> u64 {
        self.0 >> Self::SITE_BITS
    }

    pub fn site(self) -> usize {
        self.0 as usize % (1 << Self::SITE_BITS)
    }
}

#[derive(Default)]
pub struct Ledger {
    sites: Vec<Site>,
    by_stack: FxHashMap<Vec<u8>, usize>,
    pub blocks: FxHashMap<u64, Block>,
    mappings: BTreeMap<u64, Block>,
}

impl Ledger {
    pub fn site(&mut self, comm: Comm, stack: Option<&Stack>, is_mapping: bool) -> usize {
        let identity = |stack: Option<&Stack>| {
            let mut bytes = stack.map(Stack::identity).unwrap_or_default();
            bytes.push(is_mapping.into());
            bytes
        };
        if let Some(&known) = self.by_stack.get(&identity(stack)) {
            return known;
        }
        let stack = if self.sites.len() < MOST_SITES { stack } else { None };
        *self.by_stack.entry(identity(stack)).or_insert_with(|| {
            self.sites.push(Site { comm, stack: stack.cloned(), is_mapping, bytes: 0, blocks: 0 });
            self.sites.len() - 1
        })
    }

    /// Returns the site of what was mapped at the range's start.
    pub fn unmap(&mut self, range: Range<u64>) -> Option<usize> {
        let earlier = self.mappings.range(..range.end).rev();
        let touched: Vec<_> = earlier
            .take_while(|(start, block)| **start + block.size() > range.start)
            .map(|(start, block)| (*start, *block))
            .collect();
        for &(start, block) in &touched {
            self.mappings.remove(&start);
            for rest in [start..range.start, range.end..start + block.size()] {
                self.map(rest, block.site());
            }
        }
        touched.last().filter(|(start, _)| *start <= range.start).map(|(_, block)| block.site())
    }

    pub fn map(&mut self, range: Range<u64>, site: usize) {
        if !range.is_empty() {
            self.mappings.insert(range.start, Block::new(range.end - range.start, site));
        }
    }

    /// Those that have anything left.
    pub fn into_sites(mut self) -> impl Iterator<Item = Site> {
        for block in self.blocks.values().chain(self.mappings.values()) {
            let site = &mut self.sites[block.site()];
            (site.bytes, site.blocks) = (site.bytes.saturating_add(block.size()), site.blocks + 1);
        }
        self.sites.into_iter().filter(|site| site.blocks > 0)
    }
}
