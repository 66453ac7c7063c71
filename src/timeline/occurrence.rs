//! From one occurrence of a planned event, live or recorded, to what is shown of it.

use crate::decode::value::{self, Reading};
use crate::fetch::values::{GOROUTINE, NO_RETURN, RESULT};
use crate::model::{Field, Kind, Probe, ProcessAddress, Record, Return, Slots, Timing, Value};
use crate::probe::{Parameter, Plan};
use crate::spec::Sampling;
use crate::system::System;

pub struct Occurrence<'a, 's> {
    pub plan: &'a Plan,
    /// Of the event.
    pub index: usize,
    /// The slots of the entry, and then those of any return.
    pub copied: Slots<'a>,
    /// The most bytes of a string, and items of a list, that are shown.
    pub limit: usize,
    pub record: &'a Record<'a>,
    pub system: &'a System<'s>,
}

impl Occurrence<'_, '_> {
    #[inline]
    fn value(&self, parameter: &Parameter) -> Value {
        let function_at = &|address| {
            let place = self.system.function_at(self.record.pid, self.record.time, address)?;
            let name = place.symbol.as_deref()?;
            (place.symbol_offset == Some(0)).then(|| String::from_utf8_lossy(name).into_owned())
        };
        value::decode(
            &parameter.kind,
            self.copied,
            parameter.tag,
            Reading { most_items: self.limit, function_at },
        )
    }

    fn fields(&self, parameters: &[Parameter]) -> Vec<Field> {
        let mut fields = Vec::with_capacity(parameters.len());
        for parameter in parameters {
            fields.push(Field::owned(&parameter.name, self.value(parameter)));
        }
        fields
    }

    /// With strings as long as they were copied, for a filter to judge.
    #[inline]
    pub fn arguments(&self) -> Vec<Field> {
        self.fields(&self.plan.events[self.index].parameters)
    }

    #[inline]
    pub fn probe(&self, address: ProcessAddress, mut args: Vec<Field>) -> Probe {
        let event = &self.plan.events[self.index];
        args.truncate(args.len() - event.hidden_count);
        args.iter_mut().for_each(|field| field.value.shorten(self.limit));
        Probe {
            name: event.name.clone(),
            class: event.class,
            address,
            function: event.function.clone(),
            args,
            index: self.index,
            period: event.config.sampling.map_or(1, Sampling::count),
            repeats: 0,
            place: None,
            printed: None,
            timing: match event.call {
                _ if self.copied.word(NO_RETURN).is_some() => Timing::Unpaired,
                Some(_) => Timing::Paired,
                None => Timing::Instant,
            },
            goroutine: self.copied.word(GOROUTINE),
        }
    }

    /// Without a duration, the function left by a tail call whose return cannot be seen.
    pub fn returned(&self, address: ProcessAddress, duration: Option<u64>) -> Kind {
        let event = &self.plan.events[self.index];
        let result = match &event.call {
            Some(call) if duration.is_some() => call.result.as_ref(),
            _ => None,
        };
        let mut value = result.map(|it| self.value(it));
        let mut after = event.call.as_ref().map_or_else(Vec::new, |call| self.fields(&call.after));
        // A call that failed has left nothing to read.
        after.retain(|field| duration.is_none() || field.value != Value::NOT_RECORDED);
        let values = after.iter_mut().map(|field| &mut field.value).chain(&mut value);
        values.for_each(|value| value.shorten(self.limit));
        Kind::Return(Box::new(Return {
            call: self.probe(address, self.arguments()),
            value,
            number: result.and_then(|it| value::number(&it.kind, self.copied, it.tag)),
            duration,
            handed_on: if duration.is_none() { self.copied.word(RESULT) } else { None },
            entry_shown: event.shows_entry,
            time_within: 0,
            after,
        }))
    }
}

/// Applies the filters, and the periods that come after a filter.
pub struct Sieve {
    /// How many occurrences of each event have passed its filter.
    passed: Vec<u64>,
}

impl Sieve {
    pub fn new(plan: &Plan) -> Self {
        Self { passed: vec![0; plan.events.len()] }
    }

    #[inline]
    pub fn admits(&mut self, plan: &Plan, index: usize, args: &[Field]) -> bool {
        let config = &plan.events[index].config;
        if config.filter.as_ref().is_some_and(|filter| filter.holds(args) != Some(true)) {
            return false;
        }
        self.passed[index] += 1;
        !matches!(config.sampling, Some(Sampling::Period(period)) if !self.passed[index].is_multiple_of(period))
    }
}
