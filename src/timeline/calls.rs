//! From the model's system calls to their events.

use rustc_hash::FxHashMap;

use super::Settings;
use crate::abi;
use crate::decode::syscall::{self, Invocation};
use crate::model::{
    CallEntry, CallExit, Durations, Event, Kind, Outcome, Slots, Stack, Syscall, Tid, Timestamp,
};
use crate::spec::{CallSet, EventConfig};
use crate::system::{Call, CallEnd, Copied, System};

/// A call is shown as unfinished after this long.
const BLOCKED_AFTER_NS: u64 = 150_000_000;

/// What is known of a call only at its entry. Most calls have none of it.
#[derive(Clone, Default)]
struct Surroundings {
    entered: Timestamp,
    depth: usize,
    stack: Option<Stack>,
    is_announced: bool,
}

pub struct Calls<'a> {
    settings: &'a Settings<'a>,
    surroundings: FxHashMap<Tid, Surroundings>,
    /// The thread that entered a call last.
    latest: Option<Tid>,
    /// How many calls left something out for want of room.
    pub without_room: u64,
}

impl<'a> Calls<'a> {
    pub fn new(settings: &'a Settings<'a>) -> Self {
        Self { settings, surroundings: FxHashMap::default(), latest: None, without_room: 0 }
    }

    fn config(&self, entry: &CallEntry<'_>) -> Option<&'a EventConfig> {
        self.settings.calls.get(entry.abi, entry.number)
    }

    pub fn enter(&mut self, call: &Call<'_>, depth: usize, system: &System<'_>) {
        self.latest = Some(call.tid);
        let graph = self.config(&call.entry).and_then(|config| config.call_graph);
        let stack = graph.and_then(|graph| {
            system.stack(call.pid, call.time, Copied::Call(call.entry.copied), graph)
        });
        let depth = depth + call.entry.depth;
        if depth > 0 || stack.is_some() {
            self.surroundings.insert(
                call.tid,
                Surroundings { entered: call.time, depth, stack, is_announced: false },
            );
        }
    }

    /// Those of an earlier call whose exit was lost are dropped.
    #[inline]
    fn take_surroundings(&mut self, call: &Call<'_>) -> Surroundings {
        let found =
            if self.surroundings.is_empty() { None } else { self.surroundings.remove(&call.tid) };
        found.filter(|found| found.entered == call.time).unwrap_or_default()
    }

    pub fn renumber(&mut self, former_tid: Tid, tid: Tid) {
        if let Some(surroundings) = self.surroundings.remove(&former_tid) {
            self.surroundings.insert(tid, surroundings);
        }
    }

    /// None for a call that is not shown.
    #[inline]
    pub fn end(&mut self, call: &Call<'_>, end: CallEnd<'_>, system: &System<'_>) -> Option<Event> {
        let surroundings = self.take_surroundings(call);
        let decoded = match end {
            CallEnd::Returned { time, exit, .. } => {
                self.without_room +=
                    u64::from(call.entry.copied.lacked_room() || exit.copied.lacked_room());
                let mut decoded = self.decode(&call.invocation(Some(exit), &system.machine))?;
                if !call.entry.entered_earlier && !exit.killed {
                    decoded.duration = Some(time.nanos_since(call.time));
                }
                decoded
            }
            CallEnd::NeverReturned => Syscall {
                outcome: Outcome::NeverReturned,
                ..self.decode(&call.invocation(None, &system.machine))?
            },
            // It may have ended long ago, and its exit been lost.
            CallEnd::Unseen if !surroundings.is_announced && call.time <= system.last_loss => {
                return None;
            }
            CallEnd::Unseen => self.decode(&call.invocation(None, &system.machine))?,
        };
        let kind = Kind::Syscall(Syscall { announced: surroundings.is_announced, ..decoded });
        Some(self.event(call, kind, surroundings))
    }

    #[inline]
    fn event(
        &self,
        call: &Call<'_>,
        kind: Kind,
        Surroundings { depth, stack, .. }: Surroundings,
    ) -> Event {
        // A line that may be split is begun before an exec changes the name.
        let is_begun = self.settings.presentation.splits_overtaken_calls;
        let comm = if is_begun { call.entry.comm } else { call.comm };
        let &Call { time, cpu, pid, tid, .. } = call;
        Event { time, cpu, pid, tid, comm, kind, depth, stack }
    }

    pub fn correct_as_trapped(&self, event: &mut Event, call: &Call<'_>, system: &System<'_>) {
        let Kind::Syscall(shown) = &mut event.kind else { return };
        let style = self.config(&call.entry).map(|config| config.style).unwrap_or_default();
        let unmade = syscall::decode_in_style(
            &call.invocation(None, &system.machine),
            self.settings.decoding,
            style,
        );
        (shown.args, shown.inputs, shown.duration) = (unmade.args, unmade.inputs, None);
        (shown.outcome, shown.notes.is_trapped) = (Outcome::NeverReturned, true);
    }

    /// One event for the calls that the kernel has counted, with their name and their error.
    pub fn counted(&self, entry: CallEntry<'_>, errno: u16, durations: Durations) -> Option<Event> {
        let exit = CallExit { result: -i64::from(errno), killed: false, copied: Slots::default() };
        let mut call = self.decode(&Invocation { exit: Some(exit), ..Invocation::begun(entry) })?;
        call.notes.asked.get_or_insert_default().counted = Some(durations);
        Some(Event::new(Kind::Syscall(call)))
    }

    /// Announces the call that was entered last, if another thread has a record.
    pub fn overtaken_by(&mut self, other: Tid, system: &System<'_>) -> Option<Event> {
        let tid = self.latest.take_if(|tid| *tid != other)?;
        self.announce(&system.call_of(tid)?, system)
    }

    /// Announces those that have been blocked for long, oldest first.
    pub fn blocked(&mut self, now: Timestamp, system: &System<'_>) -> Vec<Event> {
        let is_due = |call: &Call<'_>| {
            let has_waited =
                call.entry.entered_earlier || now.nanos_since(call.time) >= BLOCKED_AFTER_NS;
            has_waited && call.time > system.last_loss && !self.is_announced(call)
        };
        let mut due: Vec<_> = system.open_calls().filter(is_due).collect();
        due.sort_by_key(|call| (call.time, call.tid));
        due.iter().filter_map(|call| self.announce(call, system)).collect()
    }

    fn is_announced(&self, call: &Call<'_>) -> bool {
        self.surroundings
            .get(&call.tid)
            .is_some_and(|it| it.entered == call.time && it.is_announced)
    }

    fn announce(&mut self, call: &Call<'_>, system: &System<'_>) -> Option<Event> {
        if self.is_announced(call) {
            return None;
        }
        let surroundings =
            Surroundings { entered: call.time, is_announced: true, ..self.take_surroundings(call) };
        self.surroundings.insert(call.tid, surroundings.clone());
        let decoded = self.decode(&call.invocation(None, &system.machine))?;
        Some(self.event(call, Kind::Unfinished(decoded), surroundings))
    }

    #[inline]
    fn decode(&self, invocation: &Invocation<'_>) -> Option<Syscall> {
        let CallEntry { abi, number, .. } = invocation.entry;
        let is_hidden_x32 = |traced: &CallSet| {
            abi::x32::call(abi, number).is_some() && !traced.contains(abi, number)
        };
        if self.settings.presentation.traced.is_some_and(is_hidden_x32) {
            return None;
        }
        decode(self.settings, invocation, self.config(&invocation.entry))
    }
}

/// None for a call that a filter hides.
#[inline]
pub fn decode(
    settings: &Settings<'_>,
    invocation: &Invocation<'_>,
    config: Option<&EventConfig>,
) -> Option<Syscall> {
    if !settings.subjects.passes(invocation)
        || (config.is_none() && settings.presentation.hides_unselected)
    {
        return None;
    }
    let style = config.map(|config| config.style).unwrap_or_default();
    let mut decoded = syscall::decode_in_style(invocation, settings.decoding, style);
    let Some(config) = config else { return Some(decoded) };
    if let Some(filter) = &config.filter
        && filter.holds_of_call(&decoded.args, invocation.exit.map(|exit| exit.result))
            != Some(true)
    {
        return None;
    }
    if let Some(name) = &config.name {
        decoded.name = name.clone().into();
    }
    Some(decoded)
}
