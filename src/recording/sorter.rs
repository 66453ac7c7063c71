//! A recording's stored records, in the order of their times.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use perf_event_open_sys::bindings as perf;

use super::attr::Attr;
use super::decode::Layouts;
use super::input::Stored;
use super::order::{Order, Release};
use super::{Catalog, Input, kinds};
use crate::capture::wire;
use crate::model::Timestamp;

/// Rounds are joined up to this size, so that a file of tiny ones costs no more than another.
const SMALLEST_ROUND: usize = 16 << 10;

/// Where a record is in the file. None for one that has no place in time, which comes as it is read.
pub type Place = Option<u64>;

pub struct Sorter {
    pub input: Input,
    layouts: Layouts,
    pub order: Order,
    newest: Timestamp,
    /// How many records there were of each kind that we do not know.
    pub unknown: BTreeMap<u32, u64>,
    /// What it holds that is not shown.
    pub unshown: BTreeSet<&'static str>,
}

/// The error for a record that is whole but makes no sense.
pub fn damage(name: &str, offset: u64, record: &[u8], fault: &anyhow::Error) -> anyhow::Error {
    let kind = kinds::name(wire::kind(record)).unwrap_or_default();
    anyhow!("{name} is damaged: the {kind} record at offset {offset} {fault:#}")
}

impl Sorter {
    pub fn new(input: Input, catalog: &Catalog) -> Self {
        Self {
            layouts: Layouts::new(&input),
            input,
            order: Order::default(),
            newest: Timestamp(0),
            unknown: BTreeMap::new(),
            unshown: catalog.attrs.iter().flat_map(Attr::unshown_content).collect(),
        }
    }

    /// Passes on the next records, and says whether more may follow. At a fault, all that came
    /// before it has been passed on.
    pub fn advance(&mut self, mut each: impl FnMut(Place, &[u8]) -> Result<()>) -> Result<bool> {
        let read = self.read_round(&mut each);
        let how = *read.as_ref().unwrap_or(&Release::All);
        self.order.release(how, |offset, record| each(Some(offset), record))?;
        read.map(|how| how != Release::All)
    }

    fn read_round(&mut self, each: &mut impl FnMut(Place, &[u8]) -> Result<()>) -> Result<Release> {
        const MOST_UNKNOWN: usize = 16;
        let (name, mut size) = (self.input.name.clone(), 0);
        while let Some(Stored { offset, bytes }) = self.input.next()? {
            let kind = wire::kind(bytes);
            size += bytes.len();
            match self.layouts.stamp(bytes).map_err(|fault| damage(&name, offset, bytes, &fault))? {
                Some(wire::Stamp { time, .. }) => {
                    // perf adds its totals at the end, without a time.
                    let is_total = kind == perf::PERF_RECORD_LOST_SAMPLES && time.0 == 0;
                    self.newest = self.newest.max(time);
                    self.order.push(if is_total { self.newest } else { time }, offset, bytes);
                }
                // The reader of a pipe should not wait for more than it must.
                None if kind == kinds::FINISHED_ROUND => {
                    if size >= SMALLEST_ROUND
                        || (self.input.size.is_none() && self.order.is_small())
                    {
                        return Ok(Release::Round);
                    }
                }
                None if kinds::name(kind).is_some() => {
                    self.unshown.extend(kinds::unshown_content(kind));
                    each(None, bytes)?
                }
                None => {
                    let is_listed =
                        self.unknown.len() < MOST_UNKNOWN || self.unknown.contains_key(&kind);
                    *self.unknown.entry(if is_listed { kind } else { u32::MAX }).or_default() += 1;
                }
            }
            if self.order.is_full() {
                return Ok(Release::Half);
            }
        }
        Ok(Release::All)
    }
}
