//! Samples that differ only in their time and their values, held back and counted.
//!
//! A report needs neither, and most samples of a long recording repeat an earlier one. So each is
//! named once.

use std::hash::{BuildHasher, Hasher};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::model::{Body, Noted, Record, Sample};
use crate::probe::Plan;
use crate::system::System;

/// Of call chains and raw data.
const MOST_BYTES: usize = 8 << 20;

struct Held {
    /// Without its sample.
    record: Record<'static>,
    /// Without what it borrowed.
    sample: Sample<'static>,
    call_chain: Vec<u64>,
    raw: Vec<u8>,
    noted: Option<Noted>,
}

#[derive(Default)]
pub struct Repeats {
    held: Vec<Held>,
    by_hash: FxHashMap<u64, usize>,
    bytes: usize,
}

impl Repeats {
    /// Whether the record could change the names of the samples before it.
    pub fn must_release_before(&self, record: &Record<'_>) -> bool {
        self.bytes >= MOST_BYTES
            || !matches!(record.body, Body::Sample(_) | Body::CallEntry(_) | Body::CallExit(_))
    }

    /// Returns false for a record that must go its own way.
    #[inline]
    pub fn hold(&mut self, record: &Record<'_>, plan: &Plan, system: &System<'_>) -> bool {
        let Body::Sample(sample) = &record.body else { return false };
        let source = &plan.sources[sample.source];
        let is_copied = source.call_graph.is_some() && sample.registers.is_some();
        let has_slots =
            sample.noted.is_some_and(|noted| noted.call.is_some() || !noted.stack_slots.is_empty());
        // The names of JIT code depend on the time.
        if is_copied || has_slots || system.mappings.jitted.contains_key(&record.pid) {
            return false;
        }
        let call_chain = if source.call_graph.is_some() { sample.call_chain } else { &[] };
        let period = sample.period.unwrap_or(source.sampling.count());
        let key = |record: &Record<'_>, sample: &Sample<'_>| {
            (sample.source, sample.ip, record.pid, record.tid, record.cpu)
        };
        let mut hasher = FxBuildHasher.build_hasher();
        call_chain.iter().for_each(|entry| hasher.write_u64(*entry));
        let hash = FxBuildHasher.hash_one((key(record, sample), hasher.finish()));
        if let Some(held) = self.by_hash.get(&hash).map(|&index| &mut self.held[index]) {
            let is_same = key(&held.record, &held.sample) == key(record, sample)
                && held.call_chain == call_chain;
            if is_same {
                held.sample.repeats += 1;
                held.sample.period = held.sample.period.map(|sum| sum.saturating_add(period));
            }
            return is_same;
        }
        self.by_hash.insert(hash, self.held.len());
        self.bytes += size_of::<Held>() + size_of_val(call_chain) + sample.raw.len();
        let Sample { source, ip, privilege, data_address, has_call_sites, .. } = *sample;
        self.held.push(Held {
            record: Record { body: Body::Gone, ..*record },
            sample: Sample {
                source,
                ip,
                privilege,
                data_address,
                has_call_sites,
                period: Some(period),
                ..Sample::default()
            },
            call_chain: call_chain.into(),
            raw: sample.raw.into(),
            noted: sample.noted.cloned(),
        });
        true
    }

    pub fn release(self, mut each: impl FnMut(&Record<'_>)) {
        for Held { record, sample, call_chain, raw, noted } in self.held {
            let sample =
                Sample { call_chain: &call_chain, raw: &raw, noted: noted.as_ref(), ..sample };
            each(&Record { body: Body::Sample(sample), ..record });
        }
    }
}
