//! A recording's records, in the order of their times.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use perf_event_open_sys::bindings as perf;

use super::attr::Attr;
use super::decode::Decoder;
use super::input::Stored;
use super::order::{Order, Release};
use super::{Catalog, Input, kinds};
use crate::capture::wire;
use crate::model::{Record, Timestamp};

/// Rounds are joined up to this size, so that a file of tiny ones costs no more than another.
const SMALLEST_ROUND: usize = 16 << 10;

pub struct Reader {
    input: Input,
    decoder: Decoder,
    order: Order,
    is_ours: bool,
    same_machine: bool,
    newest: Timestamp,
    /// How many records there were of each kind that we do not know.
    unknown: BTreeMap<u32, u64>,
    /// What it holds that is not shown.
    unshown: BTreeSet<&'static str>,
}

/// The error for a record that is whole but makes no sense.
pub fn damage(name: &str, offset: u64, record: &[u8], fault: &anyhow::Error) -> anyhow::Error {
    let kind = kinds::name(wire::kind(record)).unwrap_or_default();
    anyhow!("{name} is damaged: the {kind} record at offset {offset} {fault:#}")
}

impl Reader {
    /// Without `with_values`, the entries of our probes come as plain samples.
    pub fn new(input: Input, catalog: &Catalog, with_values: bool) -> Self {
        Self {
            decoder: Decoder::new(&input, catalog, with_values),
            input,
            order: Order::default(),
            is_ours: catalog.request.is_some(),
            same_machine: catalog.same_machine,
            newest: Timestamp(0),
            unknown: BTreeMap::new(),
            unshown: catalog.attrs.iter().flat_map(Attr::unshown_content).collect(),
        }
    }

    pub fn offset(&self) -> u64 {
        self.input.offset()
    }

    /// When the trace ended, once all has been read. Zero where that is not known.
    pub fn end(&self) -> Timestamp {
        self.decoder.ending.as_ref().map_or(Timestamp(0), |(time, _)| *time)
    }

    /// Passes on the next records, and says whether more may follow. At a fault, all that came
    /// before it has been passed on.
    pub fn advance(&mut self, mut each: impl FnMut(&Record<'_>)) -> Result<bool> {
        let read = self.read_round();
        let how = *read.as_ref().unwrap_or(&Release::All);
        let (decoder, name) = (&mut self.decoder, &self.input.name);
        self.order.release(how, |offset, record| {
            decoder.decode(record, &mut each).map_err(|fault| damage(name, offset, record, &fault))
        })?;
        if how == Release::All {
            self.decoder.finish(&mut each)?;
        }
        read.map(|how| how != Release::All)
    }

    fn read_round(&mut self) -> Result<Release> {
        const MOST_UNKNOWN: usize = 16;
        let (name, mut size) = (self.input.name.clone(), 0);
        while let Some(Stored { offset, bytes }) = self.input.next()? {
            let kind = wire::kind(bytes);
            size += bytes.len();
            match self
                .decoder
                .layouts
                .stamp(bytes)
                .map_err(|fault| damage(&name, offset, bytes, &fault))?
            {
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
                    self.decoder.learn(bytes)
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

    /// What the user should know about the recording's completeness, once all has been read.
    pub fn warnings(self) -> Vec<String> {
        let (name, offset) = (&self.input.name, self.input.offset());
        let unfinished = (self.is_ours && self.decoder.ending.is_none()).then(|| {
            format!("{name} ends at offset {offset}, and its recorder never finished it; all before that was read")
        });
        let late = self.order.late;
        let late = (late > 0).then(|| format!("{late} records are out of order, and their frames may be misnamed: the rounds of {name} are too large to sort"));
        let throttled = self
            .decoder
            .was_throttled
            .then(|| "the kernel paused sampling at times, because it took too long".into());
        let foreign = (!self.same_machine).then(|| {
            format!(
                "{name} is from another kind of machine, so its copied stacks cannot be unwound"
            )
        });
        let unknown = self
            .unknown
            .iter()
            .map(|(kind, count)| format!("passed over {count} records of the unknown kind {kind}"));
        let Decoder { unjoined, elsewhere, .. } = self.decoder;
        let unjoined = (unjoined > 0).then(|| format!("{unjoined} samples lack their program's frames, which the kernel deferred and {name} does not have"));
        let elsewhere = (elsewhere > 0).then(|| format!("{elsewhere} samples are of a virtual machine or its hypervisor, whose code is not named"));
        let unshown = self
            .unshown
            .iter()
            .map(|content| format!("{name} also holds {content}, which rtrace passes over"));
        let own = [
            self.input.warning.clone().or(unfinished),
            late,
            throttled,
            foreign,
            unjoined,
            elsewhere,
        ];
        own.into_iter()
            .flatten()
            .chain(unshown)
            .chain(unknown)
            .chain(self.decoder.ending.into_iter().flat_map(|(_, warnings)| warnings))
            .collect()
    }
}
