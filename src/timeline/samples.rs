//! From perf's samples, and those of a recording, to their events.

use std::sync::Arc;

use super::Settings;
use super::occurrence::{Occurrence, Sieve};
use crate::model::{
    Event, Field, Kind, Privilege, Probe, ProcessAddress, Record, Sample, Slots, Value, Wants,
};
use crate::probe::{Feed, Plan};
use crate::system::{Copied, System};

pub struct Samples<'a> {
    plan: &'a Plan,
    string_limit: usize,
    wants: Wants,
    sieve: Sieve,
}

impl<'a> Samples<'a> {
    pub fn new(settings: &Settings<'a>) -> Self {
        Self {
            plan: settings.probes,
            string_limit: settings.decoding.limit,
            wants: settings.wants,
            sieve: Sieve::new(settings.probes),
        }
    }

    /// None if the event's filter turns it down.
    pub fn event(
        &mut self,
        record: &Record<'_>,
        sample: &Sample<'_>,
        system: &System<'_>,
    ) -> Option<Event> {
        let source = &self.plan.sources[sample.source];
        let period = sample.period.unwrap_or(source.sampling.count());
        let recorded = sample.noted.and_then(|noted| noted.call.as_ref());
        let copied = Slots(recorded.map_or(&[], |call| &call.copied));
        let limit = if recorded.is_some() { self.string_limit } else { usize::MAX };
        let occurrence =
            Occurrence { plan: self.plan, index: source.event, copied, limit, record, system };
        let address = match &source.feed {
            Feed::Defined(format) => {
                format.probed_address(sample.raw).map_or(sample.ip, ProcessAddress)
            }
            Feed::Counter(_) => sample.ip,
        };
        let place = match sample.privilege {
            Privilege::Kernel if address == sample.ip => {
                Some(system.kernel.borrow_mut().place(address.0))
            }
            Privilege::Elsewhere => None,
            _ => system.function_at(record.pid, record.time, address.0),
        };
        let mut kind = match recorded {
            Some(call) if call.is_return => occurrence.returned(address, call.duration),
            Some(_) => Kind::Probe(occurrence.probe(address, occurrence.arguments())),
            None => {
                let symbol = place.as_ref().and_then(|place| place.symbol.as_deref());
                let symbol = symbol.map(String::from_utf8_lossy);
                let args = arguments(&source.feed, sample, period, symbol.as_deref());
                if !self.sieve.admits(self.plan, source.event, &args) {
                    return None;
                }
                let function = symbol.as_deref().map(Arc::from);
                Kind::Probe(Probe { function, ..occurrence.probe(address, args) })
            }
        };
        if let Some(probe) = kind.probe_mut() {
            (probe.period, probe.place, probe.repeats) = (period, place, sample.repeats);
            if let (Feed::Defined(format), true) =
                (&source.feed, self.wants.contains(Wants::PRINTED_FORMATS))
            {
                probe.printed =
                    format.print(sample.raw, &mut |at| system.kernel.borrow_mut().place(at));
            }
        }
        let graph = if self.wants.contains(Wants::EVENTS) { source.call_graph } else { None };
        let copied = Copied::Sample { sample, is_probe: source.is_probe() };
        Some(Event {
            depth: sample.noted.map_or(0, |noted| noted.depth),
            stack: graph.and_then(|graph| system.stack(record.pid, record.time, copied, graph)),
            ..super::event(record, system.mappings.comm(record.tid), kind)
        })
    }
}

fn arguments(feed: &Feed, sample: &Sample<'_>, period: u64, symbol: Option<&str>) -> Vec<Field> {
    let first = match feed {
        Feed::Defined(format) => {
            let mut fields = format.decode(sample.raw);
            crate::decode::tracepoint::name_numbers(&format.name, &mut fields);
            return fields;
        }
        Feed::Counter(counter) if counter.has_address => {
            Field::new("address", Value::Address(sample.data_address))
        }
        Feed::Counter(_) => Field::new("period", Value::Uint(period)),
    };
    let symbol = symbol.map_or(Value::NOT_RECORDED, |name| Value::Name(name.to_owned().into()));
    vec![first, Field::new("ip", Value::Address(sample.ip.0)), Field::new("symbol", symbol)]
}
