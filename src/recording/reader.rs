//! A recording's records, decoded in the order of their times.

use anyhow::Result;

use super::ahead::Ahead;
use super::decode::Decoder;
use super::sorter::{Place, Sorter, damage};
use super::{Catalog, Input};
use crate::model::{Record, Timestamp};

enum Sorting {
    Here(Sorter),
    Ahead(Ahead),
}

pub struct Reader {
    name: String,
    sorting: Sorting,
    decoder: Decoder,
    is_ours: bool,
    same_machine: bool,
}

impl Reader {
    /// Without `with_values`, the entries of our probes come as plain samples.
    pub fn new(input: Input, catalog: &Catalog, with_values: bool, has_spare_cpu: bool) -> Self {
        let (name, decoder) = (input.name.clone(), Decoder::new(&input, catalog, with_values));
        let sorter = Sorter::new(input, catalog);
        let sorting = match has_spare_cpu.then(Ahead::spawn).flatten() {
            Some((ahead, lender)) => {
                let _ = lender.send(sorter);
                Sorting::Ahead(ahead)
            }
            None => Sorting::Here(sorter),
        };
        Self {
            name,
            sorting,
            decoder,
            is_ours: catalog.request.is_some(),
            same_machine: catalog.same_machine,
        }
    }

    pub fn offset(&self) -> u64 {
        match &self.sorting {
            Sorting::Here(sorter) => sorter.input.offset(),
            Sorting::Ahead(ahead) => ahead.offset,
        }
    }

    /// When the trace ended, once all has been read. Zero where that is not known.
    pub fn end(&self) -> Timestamp {
        self.decoder.ending.as_ref().map_or(Timestamp(0), |(time, _)| *time)
    }

    /// Passes on the next records, and says whether more may follow. At a fault, all that came
    /// before it has been passed on.
    pub fn advance(&mut self, mut each: impl FnMut(&Record<'_>)) -> Result<bool> {
        let mut is_damaged = false;
        let decode = |place: Place, record: &[u8]| {
            let Some(offset) = place else {
                self.decoder.learn(record);
                return Ok(());
            };
            self.decoder.decode(record, &mut each).map_err(|fault| {
                is_damaged = true;
                damage(&self.name, offset, record, &fault)
            })
        };
        let read = match &mut self.sorting {
            Sorting::Here(sorter) => sorter.advance(decode),
            Sorting::Ahead(ahead) => ahead.advance(decode),
        };
        if !is_damaged && !matches!(read, Ok(true)) {
            self.decoder.finish(&mut each)?;
        }
        read
    }

    /// What the user should know about the recording's completeness, once all has been read.
    pub fn warnings(self) -> Vec<String> {
        let (Sorting::Here(sorter) | Sorting::Ahead(Ahead { sorter: Some(sorter), .. })) =
            self.sorting
        else {
            return Vec::new();
        };
        let (name, offset) = (&self.name, sorter.input.offset());
        let unfinished = (self.is_ours && self.decoder.ending.is_none()).then(|| {
            format!("{name} ends at offset {offset}, and its recorder never finished it; all before that was read")
        });
        let late = sorter.order.late;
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
        let unknown = sorter
            .unknown
            .iter()
            .map(|(kind, count)| format!("passed over {count} records of the unknown kind {kind}"));
        let Decoder { unjoined, elsewhere, .. } = self.decoder;
        let unjoined = (unjoined > 0).then(|| format!("{unjoined} samples lack their program's frames, which the kernel deferred and {name} does not have"));
        let elsewhere = (elsewhere > 0).then(|| format!("{elsewhere} samples are of a virtual machine or its hypervisor, whose code is not named"));
        let unshown = sorter
            .unshown
            .iter()
            .map(|content| format!("{name} also holds {content}, which rtrace passes over"));
        let own = [
            sorter.input.warning.clone().or(unfinished),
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
