//! The summary with a row for each key, with histograms, or for each interval.

mod histogram;
mod keys;
mod write;

use rustc_hash::FxHashMap;

pub use keys::SummaryKey;

use super::notation::Notation;
use super::summary::{Summary, SummaryOptions};
use super::text::Text;
use super::{Append, Format, Options};
use crate::model::{Clock, Event, Kind, Stack, Tid, Timestamp, Value};
use histogram::Histogram;

/// Past this many rows, each event's other keys share one.
const MOST_KEYS: usize = 10_000;
/// A call that was left by a jump never returns, so no more are remembered of one thread.
const MOST_OPEN_CALLS: usize = 4096;

#[derive(Clone)]
pub struct BreakdownOptions {
    pub keys: Vec<SummaryKey>,
    pub has_histograms: bool,
    /// In nanoseconds.
    pub interval: Option<u64>,
}

/// One row.
struct Group {
    /// One for each key. None for the row that stands for all keys past the limit.
    values: Option<Vec<Option<Value>>>,
    stack: Option<Stack>,
    /// It has just this row.
    figures: Summary,
    bytes: Option<u64>,
    histogram: Histogram,
}

pub struct Breakdown {
    options: BreakdownOptions,
    summary: SummaryOptions,
    format: Format,
    clock: Clock,
    notation: Notation,
    text: Text,
    groups: FxHashMap<Vec<u8>, Group>,
    /// The depth and the stack of each thread's probe entries, for their returns, which have none.
    entries: FxHashMap<Tid, Vec<(usize, usize, Option<Stack>)>>,
    /// When the first interval began, and when the present one did.
    began: Option<(Timestamp, Timestamp)>,
    latest: Timestamp,
    lost: u64,
    has_header: bool,
    /// The arguments that no event has had so far.
    unmet: Vec<SummaryKey>,
}

impl Breakdown {
    pub fn new(options: &Options) -> Option<Self> {
        let own = options.breakdown.clone()?;
        let unmet = own.keys.iter().filter(|key| matches!(key, SummaryKey::Argument(_)));
        Some(Self {
            unmet: unmet.cloned().collect(),
            options: own,
            summary: options.summary?,
            format: options.format,
            clock: options.clock,
            notation: Notation::new(options, false),
            text: Text::new(options),
            groups: FxHashMap::default(),
            entries: FxHashMap::default(),
            began: None,
            latest: Timestamp(0),
            lost: 0,
            has_header: false,
        })
    }

    /// An event belongs to the interval in which it ends.
    pub fn add(&mut self, out: &mut Vec<u8>, event: &Event) {
        let duration = event.duration();
        let is_call = matches!(event.kind, Kind::Syscall(_));
        let since = duration.filter(|_| is_call).unwrap_or(0);
        self.advance(out, Timestamp(event.time.0.saturating_add(since)));
        match event.kind {
            Kind::Lost(count) => self.lost = self.lost.saturating_add(count),
            Kind::Exit(_) => drop(self.entries.remove(&event.tid)),
            _ => {}
        }
        if !event.is_occurrence() && duration.is_none() {
            return;
        }
        let has_stacks = self.options.keys.contains(&SummaryKey::Stack);
        let at_entry = has_stacks.then(|| self.stack_at_entry(event)).flatten();
        let stack = at_entry.as_ref().or(event.stack.as_ref()).filter(|_| has_stacks);
        self.unmet.retain(|key| key.value(event).is_none());
        let values: Vec<_> = self.options.keys.iter().map(|key| key.value(event)).collect();
        let mut identity = Vec::from(event.name());
        for value in &values {
            identity.push(0);
            value.iter().for_each(|value| self.notation.value(&mut identity, value));
        }
        identity.extend(stack.map(Stack::identity).unwrap_or_default());
        let has_room = self.groups.len() < MOST_KEYS || self.groups.contains_key(&identity);
        if !has_room {
            identity.truncate(event.name().len());
        }
        let group = self.groups.entry(identity).or_insert_with(|| Group {
            values: (has_room || values.is_empty()).then_some(values),
            stack: stack.filter(|_| has_room).cloned(),
            figures: Summary::new(self.summary),
            bytes: None,
            histogram: Histogram::default(),
        });
        group.figures.add(event);
        duration.into_iter().for_each(|nanos| group.histogram.add(nanos));
        if let Some(moved) = keys::bytes_moved(event) {
            group.bytes = Some(group.bytes.unwrap_or(0).saturating_add(moved));
        }
    }

    /// Remembers the stack of a probe's entry, and gives it back for its return.
    fn stack_at_entry(&mut self, event: &Event) -> Option<Stack> {
        let (probe, open) = (event.probe()?, self.entries.entry(event.tid).or_default());
        let is_same =
            |(depth, index, _): &(usize, usize, _)| (*depth, *index) == (event.depth, probe.index);
        let earlier = open.iter().rposition(is_same).map(|at| open.remove(at).2);
        if matches!(event.kind, Kind::Return(_)) {
            return earlier.flatten();
        } else if open.len() < MOST_OPEN_CALLS {
            open.push((event.depth, probe.index, event.stack.clone()));
        }
        None
    }

    /// Writes the present interval if it is over. Those in which nothing happens are left out.
    pub fn advance(&mut self, out: &mut Vec<u8>, now: Timestamp) {
        let Some(interval) = self.options.interval else { return };
        self.latest = self.latest.max(now);
        let (first, start) = *self.began.get_or_insert((now, now));
        let passed = now.nanos_since(start);
        if passed >= interval {
            self.write_interval(out, Timestamp(start.0 + interval));
            self.began = Some((first, Timestamp(now.0 - passed % interval)));
        }
    }

    fn write_interval(&mut self, out: &mut Vec<u8>, end: Timestamp) {
        let Some((first, start)) = self.began else { return };
        if self.groups.is_empty() && self.lost == 0 {
            return;
        }
        if !matches!(self.format, Format::Json | Format::Csv) {
            let [from, to] = [start, end].map(|time| time.nanos_since(first) as f64 / 1e9);
            out.format(format_args!("\nfrom {from:.3} s to {to:.3} s:"));
        }
        self.write(out, Some(end));
        self.groups.clear();
        self.lost = 0;
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) {
        if self.options.interval.is_some() {
            self.write_interval(out, self.latest);
        } else {
            self.write(out, None);
        }
        for key in &self.unmet {
            crate::error::note(format_args!("no event had an argument called {}", key.name()));
        }
    }
}
