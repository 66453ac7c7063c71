//! The one loop: records from a source pass through the model, the timeline and the filter, to the
//! observers.
//!
//! What depends on time, such as showing a call as unfinished, happens at ticks whose times follow
//! from the records alone. So a replay writes what the live trace wrote, however its records were
//! batched.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;

use super::Selection;
use crate::answers::Observer;
use crate::config::Config;
use crate::model::{Body, CallExit, Event, Kind, Pid, Record, Slots, Timestamp, Wants};
use crate::output::Output;
use crate::probe::Meaning;
use crate::requests::Traffic;
use crate::symbols::Environment;
use crate::system::{self, System};
use crate::timeline::{self, Criteria, Filter, Repeats, Sink, Timeline};
use crate::why::Explainer;

const TICK_NS: u64 = 20_000_000;
/// In a long silence the ticks thin out to this share of it, so that no gap takes long to cross.
const TICKS_PER_SILENCE: u64 = 64;

pub trait Source {
    /// Waits for the next records, and passes them to `each` in order.
    fn advance(&mut self, each: impl FnMut(&Record<'_>)) -> Result<Reach>;

    /// No more records are wanted.
    fn stop(&mut self);

    /// Returns what the user should know about the records' completeness.
    fn finish(self) -> Vec<String>;
}

/// The time up to which every record has been passed on.
pub enum Reach {
    SoFar(Timestamp),
    End(Timestamp),
}

/// What the stages work by.
pub struct Setup<'a> {
    pub config: &'a Config,
    pub selection: &'a Selection,
    pub criteria: Criteria,
    pub environment: Environment,
    pub has_attached: bool,
    pub excluded: Vec<Pid>,
    /// Only for a live trace. A recording holds the causes that were found then.
    pub explainer: Option<Explainer>,
    /// The same for requests.
    pub traffic: Option<Traffic>,
}

impl<'a> Setup<'a> {
    pub fn timeline_settings(&self) -> timeline::Settings<'a> {
        let Self { config, selection, .. } = *self;
        timeline::Settings {
            wants: config.wants(),
            calls: &selection.calls,
            probes: &selection.probes,
            signals: selection.signals,
            decoding: config.decoding,
            subjects: super::selection::subjects(config),
            excluded: self.excluded.clone(),
            presentation: selection.presentation(config),
        }
    }
}

pub struct Pipeline<'a, 'o> {
    settings: &'a timeline::Settings<'a>,
    next_tick: Timestamp,
    latest_record: Timestamp,
    repeats: Option<Repeats>,
    explainer: Option<Explainer>,
    traffic: Option<Traffic>,
    system: System<'a>,
    timeline: Timeline<'a>,
    audience: Audience<'a, 'o>,
}

impl<'a, 'o> Pipeline<'a, 'o> {
    pub fn new(
        setup: Setup<'a>,
        settings: &'a timeline::Settings<'a>,
        observers: Vec<&'o mut dyn Observer>,
        output: &'a RefCell<Output>,
    ) -> Self {
        let wants = settings.wants;
        let merges_samples = wants.contains(Wants::EVENTS) && !wants.contains(Wants::EACH_SAMPLE);
        Self {
            settings,
            next_tick: Timestamp(1),
            latest_record: Timestamp(0),
            repeats: merges_samples.then(Repeats::default),
            explainer: setup.explainer,
            traffic: setup.traffic,
            system: System::new(system::Settings {
                wants,
                captured: setup.selection.captured(),
                copy_limit: settings.decoding.limit,
                has_attached: setup.has_attached,
                pid_details: setup.config.events.qualifiers.pid_details,
                environment: Rc::new(setup.environment),
            }),
            timeline: Timeline::new(settings),
            audience: Audience {
                wants,
                has_begun: false,
                filter: Filter::new(setup.criteria),
                observers,
                output,
            },
        }
    }

    /// All that came before any fault has been observed. Returns whether the observers ended the run,
    /// and not the source.
    pub fn run(mut self, mut source: impl Source) -> Result<bool> {
        let is_cut_short = self.pump(&mut source);
        if !matches!(is_cut_short, Ok(false)) {
            source.stop();
        }
        let finished = self.finish(source);
        is_cut_short.and_then(|is_cut_short| finished.map(|()| is_cut_short))
    }

    fn pump(&mut self, source: &mut impl Source) -> Result<bool> {
        loop {
            let reach = source.advance(|record| self.push(record))?;
            let (Reach::SoFar(now) | Reach::End(now)) = reach;
            self.tick_until(now);
            self.audience.observers.iter_mut().for_each(|observer| observer.pause(&self.system));
            self.audience.output.borrow_mut().flush();
            if matches!(reach, Reach::End(_)) {
                return Ok(false);
            } else if self.audience.is_done() {
                return Ok(true);
            }
        }
    }

    #[inline]
    pub fn push(&mut self, record: &Record<'_>) {
        if self.next_tick <= record.time {
            self.tick_until(record.time);
        }
        if self.audience.filter.is_exhausted() {
            return;
        }
        self.latest_record = self.latest_record.max(record.time);
        if self.repeats.as_ref().is_some_and(|repeats| repeats.must_release_before(record)) {
            self.release_repeats();
        }
        let plan = self.settings.probes;
        if let Some(traffic) = &mut self.traffic {
            let is_plaintext = matches!(&record.body, Body::Hit(hit) if plan.sites.get(hit.site).is_some_and(|site| matches!(site.meaning, Meaning::Plaintext)));
            if is_plaintext {
                traffic.observe_plaintext(record);
                return self.apply_requests(record.time);
            }
            traffic.observe(record, &self.system);
            self.apply_requests(record.time);
        }
        if let Some(explainer) = &mut self.explainer
            && let Some(slots) = explainer.explain(record, &self.system)
            && let Body::CallExit(exit) = record.body
        {
            let body = Body::CallExit(CallExit { copied: Slots(&slots), ..exit });
            self.apply(&Record { body, ..*record });
        } else if !self
            .repeats
            .as_mut()
            .is_some_and(|repeats| repeats.hold(record, plan, &self.system))
        {
            self.apply(record);
        }
    }

    fn apply_requests(&mut self, now: Timestamp) {
        while let Some(ended) = self.traffic.as_mut().and_then(Traffic::next_ended) {
            ended.into_record(now, |record| self.apply(record));
        }
    }

    fn release_repeats(&mut self) {
        if let Some(repeats) = &mut self.repeats {
            std::mem::take(repeats).release(|record| self.apply(record));
        }
    }

    #[inline]
    fn apply(&mut self, record: &Record<'_>) {
        let Self { system, timeline, audience, .. } = self;
        if matches!(record.body, Body::CallEntry(_) | Body::Submission(_)) {
            audience.begin(record.time);
        }
        timeline.prepare(record, system, audience);
        system.apply(record, &mut |record: &Record<'_>,
                                   change: &system::Change<'_>,
                                   system: &System<'_>| {
            if audience.wants.contains(Wants::CHANGES) {
                audience.observers.iter_mut().for_each(|it| it.change(record, change, system));
            }
            timeline.change(record, change, system, audience)
        });
        if audience.wants.intersects(Wants::RECORDS | Wants::ENTRIES) {
            let depth = timeline.depth(record.tid);
            audience
                .observers
                .iter_mut()
                .for_each(|observer| observer.record(record, depth, system));
        }
        timeline.record(record, system, audience);
    }

    fn tick_until(&mut self, now: Timestamp) {
        while self.next_tick <= now && !self.audience.filter.is_exhausted() {
            let is_first = self.next_tick == Timestamp(1);
            self.tick(if is_first { now } else { self.next_tick });
            if self.next_tick == Timestamp(u64::MAX) {
                return;
            }
        }
    }

    fn tick(&mut self, now: Timestamp) {
        let silence = if self.latest_record == Timestamp(0) {
            0
        } else {
            now.nanos_since(self.latest_record)
        };
        let step = (silence / TICKS_PER_SILENCE).max(1).next_multiple_of(TICK_NS);
        self.next_tick = Timestamp(now.0.saturating_add(step));
        self.system.advance(now);
        if let Some(explainer) = &self.explainer {
            explainer.advance(now);
        }
        if let Some(traffic) = &mut self.traffic {
            traffic.advance(now);
            self.apply_requests(now);
        }
        self.timeline.advance(now, &self.system, &mut self.audience);
        self.audience.advance(now);
    }

    fn finish(mut self, source: impl Source) -> Result<()> {
        self.release_repeats();
        let remarks = self.traffic.as_mut().map(Traffic::finish).unwrap_or_default();
        self.apply_requests(self.system.now);
        let Self { mut system, mut timeline, mut audience, .. } = self;
        system.finish(&mut |record: &Record<'_>,
                            change: &system::Change<'_>,
                            system: &System<'_>| {
            timeline.change(record, change, system, &mut audience)
        });
        let warning = timeline.finish(&mut audience);
        let Audience { mut filter, mut observers, output, .. } = audience;
        filter.finish(&mut |event| show(event, &mut observers, output));
        // The kernel can take seconds to remove the probes, and the events need not wait for that.
        output.borrow_mut().flush();
        let warnings = source.finish();
        let output = &mut *output.borrow_mut();
        output.warnings.extend(warnings.into_iter().chain(remarks));
        let results: Vec<_> =
            observers.iter_mut().map(|observer| observer.finish(&system, output)).collect();
        output.warnings.extend(warning.into_iter().chain(system.warnings()));
        results.into_iter().collect()
    }
}

/// The last two stages.
struct Audience<'a, 'o> {
    wants: Wants,
    has_begun: bool,
    filter: Filter,
    observers: Vec<&'o mut dyn Observer>,
    output: &'a RefCell<Output>,
}

#[inline]
fn show(event: Event, observers: &mut [&mut dyn Observer], output: &RefCell<Output>) {
    let output = &mut *output.borrow_mut();
    if let Kind::Lost(count) = event.kind {
        output.totals.lost = output.totals.lost.saturating_add(count);
    }
    if let Some((last, others)) = observers.split_last_mut() {
        others.iter_mut().for_each(|observer| observer.event(&event, output));
        last.take(event, output);
    }
}

impl Audience<'_, '_> {
    #[inline]
    fn begin(&mut self, origin: Timestamp) {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.observers.iter_mut().for_each(|observer| observer.begin(origin));
        }
    }

    fn advance(&mut self, now: Timestamp) {
        self.filter.advance(now, &mut |event| show(event, &mut self.observers, self.output));
        let output = &mut *self.output.borrow_mut();
        self.observers.iter_mut().for_each(|observer| observer.advance(now, output));
    }

    fn is_done(&self) -> bool {
        self.filter.is_exhausted()
            || self.output.borrow().has_failed()
            || self.observers.iter().any(|observer| observer.is_done())
    }
}

impl Sink for Audience<'_, '_> {
    #[inline]
    fn event(&mut self, event: Event) {
        if !matches!(event.kind, Kind::Notice(_)) {
            self.begin(event.time);
        }
        if self.wants.contains(Wants::EVENTS) || matches!(event.kind, Kind::Lost(_)) {
            self.filter.push(event, &mut |event| show(event, &mut self.observers, self.output));
        }
    }

    fn hit(&mut self, event: &Event, record: &Record<'_>, copied: Slots<'_>, system: &System<'_>) {
        if self.wants.intersects(Wants::RECORDS | Wants::HEAP) {
            self.observers
                .iter_mut()
                .for_each(|observer| observer.hit(event, record, copied, system));
        }
    }
}
