//! For `--last`: keeps the latest events, and shows them only when a trigger comes.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::abi::errno;
use crate::model::{Ending, Event, Kind, Outcome, Pid};
use crate::spec::Condition;

pub const MOST_LAST: u64 = 1_000_000;
const MOST_BYTES: usize = 1 << 30;
/// Others go on while a process dumps its core. For so many events, those before its signal stay.
const LONGEST_DEATH: u64 = 1 << 16;

#[derive(Clone)]
pub struct Trigger {
    pub names: FxHashSet<String>,
    pub condition: Option<Condition>,
}

impl Trigger {
    pub fn is_pulled_by(&self, event: &Event) -> bool {
        let is_one = event.is_occurrence() || matches!(event.kind, Kind::Signal { .. });
        if !is_one || !self.names.contains(event.name()) {
            return false;
        }
        let Some(condition) = &self.condition else { return true };
        let holds = match event.call() {
            Some(call) => condition.holds_of_call(&call.args, raw_result(&call.outcome)),
            None => condition.holds(event.args()),
        };
        holds == Some(true)
    }
}

fn raw_result(outcome: &Outcome) -> Option<i64> {
    match outcome.result() {
        (_, Some(name)) => errno::named(name).map(|number| -i64::from(number)),
        (number, None) => number,
    }
}

pub struct LastEvents {
    wanted: u64,
    /// Each with its number.
    events: VecDeque<(u64, Event)>,
    count: u64,
    bytes: usize,
    /// The number of the latest event that the limit on memory has pushed out.
    squeezed_out: Option<u64>,
    /// The number of each process's latest signal, for as long as that may turn out to kill it.
    signals: FxHashMap<Pid, (u64, String)>,
    /// The process whose death was the latest trigger. Its other threads are still to end.
    dying: Option<Pid>,
}

fn size(event: &Event) -> usize {
    size_of::<Event>() + event.heap_size()
}

impl LastEvents {
    pub fn new(wanted: u64) -> Self {
        Self {
            wanted,
            events: VecDeque::new(),
            count: 0,
            bytes: 0,
            squeezed_out: None,
            signals: Default::default(),
            dying: None,
        }
    }

    /// For an event that is to be shown if a trigger follows it.
    pub fn push(&mut self, event: Event, show: &mut impl FnMut(Event)) {
        match &event.kind {
            Kind::Lost(_) => return show(event),
            Kind::Signal { name, .. } => {
                _ = self.signals.insert(event.pid, (self.count, name.to_string()))
            }
            _ => {}
        }
        self.bytes += size(&event);
        self.events.push_back((self.count, event));
        self.count += 1;
        let mut first_trigger = self.count;
        if !self.signals.is_empty() {
            self.signals.retain(|_, (number, _)| self.count - *number < LONGEST_DEATH);
            first_trigger =
                self.signals.values().map(|(number, _)| *number).fold(self.count, u64::min);
        }
        while let Some(&(number, _)) = self.events.front() {
            let is_needed = number + self.wanted >= first_trigger;
            if is_needed && self.bytes <= MOST_BYTES {
                break;
            } else if is_needed {
                self.squeezed_out = Some(number);
            }
            self.pop();
        }
    }

    fn pop(&mut self) -> Option<Event> {
        let (_, event) = self.events.pop_front()?;
        self.bytes -= size(&event);
        Some(event)
    }

    /// Shows the wanted events before the one with this number, and gives up the earlier ones.
    fn release_before(&mut self, trigger: u64, show: &mut impl FnMut(Event)) {
        let first = trigger.saturating_sub(self.wanted);
        if let Some(squeezed_out) = self.squeezed_out.take_if(|number| *number >= first) {
            let time = self.events.front().map(|(_, event)| event.time).unwrap_or_default();
            show(Event { time, ..Event::new(Kind::Lost(squeezed_out + 1 - first)) });
        }
        while let Some(&(number, _)) = self.events.front().filter(|(number, _)| *number < trigger) {
            match self.pop() {
                Some(event) if number >= first => show(event),
                _ => {}
            }
        }
    }

    pub fn release(&mut self, show: &mut impl FnMut(Event)) {
        self.release_before(self.count, show);
    }

    /// For the end of a thread, shown or not. Returns whether it is a trigger.
    pub fn end(&mut self, pid: Pid, ending: &Ending, show: &mut impl FnMut(Event)) -> bool {
        let Ending::Killed { signal, .. } = ending else {
            self.signals.remove(&pid);
            return false;
        };
        match self.signals.remove(&pid) {
            Some((number, name)) if name == *signal => self.release_before(number, show),
            _ if self.dying != Some(pid) => self.release(show),
            _ => {}
        }
        self.dying = Some(pid);
        // What is left of it is its signal, and the calls that never returned.
        for (number, event) in std::mem::take(&mut self.events) {
            if event.pid == pid {
                self.bytes -= size(&event);
                show(event);
            } else {
                self.events.push_back((number, event));
            }
        }
        true
    }
}
