//! The choices of what to show that can only be made once an event is decoded.

use rustc_hash::{FxHashMap, FxHashSet};

use super::exec_halves::ExecHalves;
use super::explained_only::ExplainedOnly;
use super::inner::InnerEvents;
use super::last::{LastEvents, Trigger};
use super::self_time::SelfTime;
use super::slow_calls::SlowCalls;
use super::unknowns::Explained;
use crate::model::{Ending, Event, Kind, Notice, Outcome, Statuses, Timestamp, Timing};

/// Which events of a recording are looked at. An empty list admits all.
#[derive(Clone, Default)]
pub struct Subset {
    pub names: Vec<wildmatch::WildMatch>,
    pub comms: Vec<String>,
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    pub cpus: Vec<u32>,
    /// In nanoseconds. A call belongs to the time of its entry.
    pub period: Option<std::ops::RangeInclusive<u64>>,
    pub only_probes: bool,
}

impl Subset {
    fn admits(&self, event: &Event) -> bool {
        let among = |list: &[u32], id: u32| list.is_empty() || list.contains(&id);
        let is_its_comm = |comm: &String| comm.as_bytes() == event.comm.as_bytes();
        among(&self.pids, event.pid.0)
            && among(&self.tids, event.tid.0)
            && among(&self.cpus, event.cpu)
            && (self.comms.is_empty() || self.comms.iter().any(is_its_comm))
            && (self.names.is_empty() || self.names.iter().any(|it| it.matches(event.name())))
            && self.period.as_ref().is_none_or(|period| period.contains(&event.time.0))
            && (!self.only_probes || event.probe().is_some() || event.request().is_some())
    }
}

#[derive(Clone, Default)]
pub struct Criteria {
    pub subset: Option<Subset>,
    pub statuses: Option<Statuses>,
    pub least_duration: Option<u64>,
    /// Whether all that happens inside a slow call is shown with it.
    pub with_inner: bool,
    /// Only so many events are shown before each trigger.
    pub last: Option<u64>,
    /// Beside a signal that kills, and the end.
    pub triggers: Vec<Trigger>,
    pub only_explained: bool,
    pub least_frames: usize,
    /// How many levels of calls are shown.
    pub most_levels: Option<usize>,
    pub not_before: Timestamp,
    pub switch_on: Option<String>,
    pub switch_off: Option<String>,
    /// Events that are captured only to work a switch.
    pub hidden: FxHashSet<String>,
    /// For each system call that is sampled, its period.
    pub periods: FxHashMap<String, u64>,
    /// How many more may be shown of each event that has a limit.
    pub limits: FxHashMap<String, u64>,
    /// Whether those are all the events that there are.
    pub all_limited: bool,
    /// The indices of the planned events whose returns are shown.
    pub with_returns: FxHashSet<usize>,
    pub most_events: Option<u64>,
    /// How many more system calls may be shown.
    pub most_calls: Option<u64>,
    pub hide_exits: bool,
    pub hide_superseded: bool,
    /// Whether a `?` gets a note.
    pub explains: bool,
}

impl Criteria {
    pub fn passes_all_calls(&self) -> bool {
        self.shows_unfinished()
            && self.least_frames == 0
            && self.most_levels.is_none()
            && self.not_before == Timestamp(0)
            && self.periods.is_empty()
            && self.limits.is_empty()
            && self.most_events.or(self.most_calls).is_none()
    }

    /// Not where only a call's end can tell whether it is shown.
    fn shows_unfinished(&self) -> bool {
        self.statuses.is_none()
            && self.least_duration.is_none()
            && self.last.is_none()
            && !self.only_explained
            && self.switch_on.is_none()
            && self.switch_off.is_none()
    }
}

pub struct Filter {
    judge: Judge,
    passes_all_calls: bool,
    self_time: SelfTime,
    held: Held,
    last: Option<LastEvents>,
}

/// The events that wait for a later one to decide on them.
enum Held {
    Nothing,
    Entries(SlowCalls),
    Inner(InnerEvents),
    Signals(ExplainedOnly),
    Execs(ExecHalves),
}

/// Decides on each event by itself.
struct Judge {
    criteria: Criteria,
    is_on: bool,
    explained: Explained,
    /// How often each sampled call has been made.
    made: FxHashMap<String, u64>,
    /// For each event with a limit, the thread and depth of its shown calls that are in progress.
    returns_due: FxHashMap<String, Vec<(crate::model::Tid, usize)>>,
}

impl Filter {
    pub fn new(criteria: Criteria) -> Self {
        Self {
            passes_all_calls: criteria.passes_all_calls(),
            self_time: SelfTime::default(),
            held: match criteria.least_duration {
                Some(least) if criteria.with_inner => Held::Inner(InnerEvents::new(least)),
                Some(least) => Held::Entries(SlowCalls::new(least)),
                None if criteria.only_explained => Held::Signals(ExplainedOnly::default()),
                None if criteria.statuses.is_some_and(|it| it.contains(Statuses::DETACHED)) => {
                    Held::Execs(ExecHalves::default())
                }
                None => Held::Nothing,
            },
            last: criteria.last.map(LastEvents::new),
            judge: Judge {
                is_on: criteria.switch_on.is_none(),
                criteria,
                explained: Explained::default(),
                made: FxHashMap::default(),
                returns_due: FxHashMap::default(),
            },
        }
    }

    /// Whether nothing more could be shown.
    #[inline]
    pub fn is_exhausted(&self) -> bool {
        let Judge { criteria, returns_due, .. } = &self.judge;
        criteria.most_events == Some(0)
            || criteria.most_calls == Some(0)
            || (criteria.all_limited
                && criteria.limits.values().all(|&left| left == 0)
                && returns_due.values().all(Vec::is_empty))
    }

    /// Counts the event towards its limits and its period, unless one of those leaves it out.
    pub fn is_within_limits(&mut self, event: &Event) -> bool {
        self.judge.is_within_limits(event)
    }

    /// Passes on what is to be shown, which may include earlier events that were held back.
    #[inline]
    pub fn push(&mut self, mut event: Event, show: &mut impl FnMut(Event)) {
        // It concerns a call that has been shown, or else is ignored.
        if matches!(event.kind, Kind::Notice(Notice::Suspension(_))) {
            return show(event);
        }
        if let Some(subset) = &self.judge.criteria.subset
            && !matches!(event.kind, Kind::Lost(_))
            && !subset.admits(&event)
        {
            return;
        }
        self.self_time.observe(&mut event);
        if self.passes_all_calls && matches!(event.kind, Kind::Syscall(_)) {
            return show(event);
        }
        let (is_wanted, is_long) = (self.judge.wants(&event), self.judge.is_long(&event));
        if let Some(last) = &mut self.last {
            let is_pulled = self.judge.criteria.triggers.iter().any(|it| it.is_pulled_by(&event));
            let show = &mut |event| self.judge.show(event, show);
            if is_pulled {
                last.release(show);
                return show(event);
            } else if let Kind::Exit(ending) = &event.kind
                && last.end(event.pid, ending, show)
            {
                return show(event);
            }
        }
        self.with_held(show, |held, mut pass| match held {
            Held::Entries(calls) => calls.push(event, is_wanted && is_long, &mut pass),
            Held::Inner(events) => events.push(event, is_wanted, is_long, &mut pass),
            Held::Signals(signals) if is_wanted => signals.push(event, &mut pass),
            Held::Execs(halves) => halves.push(event, is_wanted, &mut pass),
            Held::Nothing if is_wanted => pass(event),
            Held::Signals(_) | Held::Nothing => {}
        });
    }

    /// Every event before `now` has been pushed.
    pub fn advance(&mut self, now: Timestamp, show: &mut impl FnMut(Event)) {
        self.with_held(show, |held, mut pass| match held {
            Held::Entries(calls) => calls.advance(now, &mut pass),
            Held::Inner(events) => events.advance(now, &mut pass),
            Held::Signals(_) | Held::Execs(_) | Held::Nothing => {}
        });
    }

    pub fn finish(&mut self, show: &mut impl FnMut(Event)) {
        self.with_held(show, |held, mut pass| match held {
            Held::Entries(calls) => calls.finish(&mut pass),
            Held::Inner(events) => events.finish(&mut pass),
            Held::Signals(_) | Held::Execs(_) | Held::Nothing => {}
        });
        if let Some(last) = &mut self.last {
            last.release(&mut |event| self.judge.show(event, show));
        }
    }

    /// `work` is given the stages that follow.
    fn with_held(
        &mut self,
        show: &mut impl FnMut(Event),
        work: impl FnOnce(&mut Held, &mut dyn FnMut(Event)),
    ) {
        let show = &mut |event| self.judge.show(event, show);
        match &mut self.last {
            Some(last) => work(&mut self.held, &mut |event| last.push(event, show)),
            None => work(&mut self.held, show),
        }
    }
}

impl Judge {
    /// By every filter but that on durations.
    fn wants(&mut self, event: &Event) -> bool {
        if matches!(event.kind, Kind::Lost(_)) {
            return true;
        }
        let is_final = !matches!(event.kind, Kind::Unfinished(_));
        let named = |name: &Option<String>| is_final && name.as_deref() == Some(event.name());
        let was_on = self.is_on;
        self.is_on = if was_on {
            !named(&self.criteria.switch_off)
        } else {
            named(&self.criteria.switch_on)
        };
        (was_on || self.is_on) && self.matches(event)
    }

    /// Unless a limit leaves it out. It may need a note.
    fn show(&mut self, mut event: Event, show: &mut impl FnMut(Event)) {
        if !self.is_within_limits(&event) {
            return;
        }
        if let Kind::Syscall(call) = &mut event.kind {
            call.announced &= self.criteria.shows_unfinished();
        }
        if self.criteria.explains {
            self.explained.explain(&event);
        }
        show(event);
    }

    fn is_within_limits(&mut self, event: &Event) -> bool {
        if self.criteria.most_events == Some(0) || self.criteria.most_calls == Some(0) {
            return false;
        }
        if matches!(event.kind, Kind::Lost(_)) {
            return true;
        }
        let is_final = !matches!(event.kind, Kind::Unfinished(_));
        let criteria = &mut self.criteria;
        if let Some(&period) = criteria.periods.get(event.name()) {
            let made = self.made.entry(event.name().into()).or_default();
            *made += u64::from(is_final);
            if !is_final || !made.is_multiple_of(period) {
                return false;
            }
        }
        match criteria.limits.get_mut(event.name()) {
            Some(left) if matches!(&event.kind, Kind::Return(returned) if returned.entry_shown) => {
                let Some(due) = self.returns_due.get_mut(event.name()) else { return false };
                let is_shown = *left > 0 || due.contains(&(event.tid, event.depth));
                due.retain(|&(tid, depth)| tid != event.tid || depth < event.depth);
                if !is_shown {
                    return false;
                }
            }
            Some(0) => return false,
            Some(left) => {
                *left -= u64::from(is_final);
                if event.probe().is_some_and(|probe| criteria.with_returns.contains(&probe.index))
                    && matches!(event.kind, Kind::Probe(_))
                {
                    self.returns_due
                        .entry(event.name().into())
                        .or_default()
                        .push((event.tid, event.depth));
                }
            }
            None => {}
        }
        criteria.most_events = criteria.most_events.map(|left| left - u64::from(is_final));
        if event.call().is_some() {
            criteria.most_calls = criteria.most_calls.map(|left| left - 1);
        }
        true
    }

    fn is_long(&self, event: &Event) -> bool {
        let Some(least) = self.criteria.least_duration else { return true };
        match &event.kind {
            // A call that never ended has no duration, but it was long if it was seen blocked.
            Kind::Syscall(call) | Kind::Operation(call) => {
                call.duration.map_or(call.announced, |duration| duration >= least)
            }
            Kind::Return(returned) => returned.duration >= Some(least),
            Kind::Request(exchange) => exchange.duration.unwrap_or(exchange.age) >= least,
            Kind::Probe(probe) => probe.timing != Timing::Unpaired,
            _ => true,
        }
    }

    fn matches(&self, event: &Event) -> bool {
        let criteria = &self.criteria;
        let fits_kind = match &event.kind {
            Kind::Syscall(call) | Kind::Operation(call) => {
                let status = match call.outcome {
                    Outcome::Returned { .. } => Statuses::SUCCESSFUL,
                    Outcome::Failed(_) | Outcome::Interrupted(_) => Statuses::FAILED,
                    Outcome::NeverReturned if call.notes.is_trapped => Statuses::FAILED,
                    Outcome::NeverReturned => Statuses::UNFINISHED,
                    Outcome::Pending => Statuses::DETACHED,
                };
                criteria.statuses.is_none_or(|wanted| wanted.contains(status))
            }
            Kind::Request(exchange) => {
                let status = match (exchange.has_failed, exchange.duration) {
                    (true, _) => Statuses::FAILED,
                    (false, Some(_)) => Statuses::SUCCESSFUL,
                    (false, None) => Statuses::UNFINISHED,
                };
                criteria.statuses.is_none_or(|wanted| wanted.contains(status))
            }
            Kind::Unfinished(_) => criteria.shows_unfinished(),
            Kind::Exit(Ending::Superseded { .. }) => !criteria.hide_superseded,
            Kind::Exit(_) => !criteria.hide_exits,
            _ => true,
        };
        let is_deep =
            event.stack.as_ref().is_none_or(|stack| stack.frames.len() >= criteria.least_frames);
        let is_hidden = !criteria.hidden.is_empty() && criteria.hidden.contains(event.name());
        let is_shallow = criteria.most_levels.is_none_or(|most| event.depth < most);
        fits_kind && is_deep && is_shallow && !is_hidden && event.time >= criteria.not_before
    }
}
