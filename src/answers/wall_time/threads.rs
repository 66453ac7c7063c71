//! Each thread's time, and its critical path, from switch to switch.
//!
//! Where another thread has ended a wait, what that one's progress hung on takes the wait's place.
//! A child that is waited for most of its life brings its whole path along: of the jobs that `make`
//! waits for, only the last to end has held it up.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::path::Path;
use super::resources::{Resource, Subject};
use super::tables::{Part, PartId, ResourceId, StackId, State, Tables, Waker, Who, WhoId};
use crate::model::{Comm, Departure, Pid, Record, Resumption, Sleep, Slots, Tid, WakerKind};
use crate::system::System;

/// A thread that has ended is kept so long, since the one that it has woken may still be queued.
const KEPT_NS: u64 = 2_000_000_000;
const MOST_KEPT: usize = 4096;
const MOST_SUBJECTS: usize = 1 << 16;
const MOST_WAITS: usize = 500_000;

/// In nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub life: u64,
    pub queued: u64,
    /// The part of `queued` in which its cgroup had no quota left.
    pub throttled: u64,
    pub blocked: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub total: u64,
    pub count: u64,
}

/// A period of one thread, for a picture.
pub struct Stretch {
    pub part: PartId,
    pub start: u64,
    pub end: u64,
}

struct Wait {
    since: u64,
    resource: ResourceId,
    stack: Option<StackId>,
    is_futex: bool,
}

#[derive(Default)]
pub struct Thread {
    pub who: WhoId,
    pub pid: Pid,
    comm: Comm,
    is_outsider: bool,
    pub start: u64,
    pub end: Option<u64>,
    times: Times,
    pub path: Path,
    running: PartId,
    queued: PartId,
    /// All of its time before this is accounted for.
    resumed: u64,
    wait: Option<Wait>,
    descriptor: Option<ResourceId>,
    /// When it was last woken by a thread that sent its stack, and that stack.
    woken_from: Option<(u64, StackId)>,
    /// Who made it, and how long that one had waited for its children by then.
    parent: Option<(Tid, u64)>,
    waited_for_children: u64,
}

#[derive(Default)]
pub struct Threads {
    pub tables: Tables,
    pub by_id: FxHashMap<Tid, Thread>,
    /// Of the traced threads that have been closed.
    pub times: FxHashMap<WhoId, Times>,
    /// Those of the traced threads, with the stack of the waker.
    pub waits: FxHashMap<(PartId, Option<StackId>), Tally>,
    /// None unless a picture is drawn.
    pub stretches: Option<Vec<Stretch>>,
    ended: VecDeque<(Tid, u64)>,
    subjects: FxHashMap<Subject, ResourceId>,
    spliced: Vec<(u64, PartId)>,
}

impl Times {
    pub fn running(&self) -> u64 {
        self.life.saturating_sub(self.queued.saturating_add(self.blocked))
    }
}

impl Thread {
    pub fn is_asleep_before(&self, time: u64) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.since < time)
    }

    fn name(&mut self, who: Who, tables: &mut Tables) {
        (self.who, self.pid, self.comm) = (tables.add_who(who), who.pid, who.comm);
        self.running = tables.add_part(&Part::plain(self.who, State::Running));
        self.queued = tables.add_part(&Part::plain(self.who, State::Queued));
    }
}

impl Threads {
    /// Takes the place of any that has had its id.
    pub fn add(&mut self, who: Who, start: u64, is_outsider: bool) -> &mut Thread {
        self.close(who.tid, start);
        let mut thread = Thread { start, resumed: start, is_outsider, ..Thread::default() };
        thread.name(who, &mut self.tables);
        thread.path.push(start, thread.running);
        self.by_id.entry(who.tid).insert_entry(thread).into_mut()
    }

    pub fn fork(&mut self, who: Who, parent_tid: Tid, time: u64) {
        let parent = self.by_id.get_mut(&parent_tid);
        let inherited = parent.map(|parent| (parent.path.share(), parent.waited_for_children));
        let child = self.add(who, time, false);
        if let Some((path, waited)) = inherited {
            (child.path, child.parent) = (path, Some((parent_tid, waited)));
            child.path.push(time, child.running);
        }
    }

    /// Its time from `time` on goes under that name.
    pub fn rename(&mut self, who: Who, time: u64) {
        if let Some(thread) = self.by_id.get_mut(&who.tid)
            && (thread.comm != who.comm || self.tables.who(thread.who).tid != who.tid)
        {
            thread.name(who, &mut self.tables);
            if thread.wait.is_none() {
                thread.path.push(time.max(thread.resumed), thread.running);
            }
        }
    }

    pub fn end(&mut self, tid: Tid, time: u64) {
        if let Some(thread) = self.by_id.get_mut(&tid) {
            thread.end = Some(time.max(thread.resumed));
            self.ended.push_back((tid, time));
        }
    }

    /// Closes the threads that have ended long enough ago, but for `kept`.
    pub fn forget_ended(&mut self, now: u64, kept: Option<Tid>) {
        while let Some(&(tid, time)) = self.ended.front()
            && (now.saturating_sub(time) > KEPT_NS || self.ended.len() > MOST_KEPT)
        {
            self.ended.pop_front();
            if Some(tid) != kept
                && self.by_id.get(&tid).is_some_and(|it| it.end == Some(time.max(it.resumed)))
            {
                self.close(tid, now);
            }
        }
    }

    /// Adds its times to the totals, and returns its path.
    pub fn close(&mut self, tid: Tid, now: u64) -> Option<Path> {
        let mut thread = self.by_id.remove(&tid)?;
        let end = thread.end.unwrap_or(now).max(thread.resumed);
        let left = thread.wait.as_ref().map_or(end, |wait| wait.since.min(end));
        self.draw(thread.running, thread.resumed, left);
        if let Some(wait) = thread.wait.take() {
            let part = self.blocked_part(&thread, &wait, Waker::NotYet);
            thread.path.push(left, part);
            self.count_wait(&mut thread, (part, None), left, end);
        }
        if !thread.is_outsider {
            let sum = self.times.entry(thread.who).or_default();
            sum.life = sum.life.saturating_add(end - thread.start);
            sum.queued = sum.queued.saturating_add(thread.times.queued);
            sum.throttled = sum.throttled.saturating_add(thread.times.throttled);
            sum.blocked = sum.blocked.saturating_add(thread.times.blocked);
        }
        Some(thread.path)
    }

    pub fn sleep(
        &mut self,
        record: &Record<'_>,
        sleep: &Sleep,
        copied: Slots<'_>,
        system: &System<'_>,
    ) {
        if sleep.departure() == Departure::Ended {
            return self.end(record.tid, record.time.0);
        }
        let described = Resource::of_descriptor(copied).map(|it| self.tables.add_resource(&it));
        let subject =
            Subject::of(sleep, record.pid, described.is_some() || sleep.has_same_descriptor != 0);
        let (named, stack) =
            (self.resource_of(subject, system), self.stack_of(record, copied, system));
        let Some(thread) = self.by_id.get_mut(&record.tid) else { return };
        thread.descriptor = described.or(thread.descriptor);
        let resource =
            if subject == Subject::Descriptor { thread.descriptor.unwrap_or(named) } else { named };
        let is_futex = matches!(subject, Subject::Futex { .. });
        thread.wait =
            Some(Wait { since: sleep.since.max(thread.resumed), resource, stack, is_futex });
    }

    fn resource_of(&mut self, subject: Subject, system: &System<'_>) -> ResourceId {
        // For a moment after each unlock, a mutex does not look like one.
        if let Subject::Futex { pid, address, is_mutex: false } = subject
            && let Some(&known) =
                self.subjects.get(&Subject::Futex { pid, address, is_mutex: true })
        {
            return known;
        }
        if self.subjects.len() >= MOST_SUBJECTS {
            self.subjects.clear();
        }
        *self
            .subjects
            .entry(subject)
            .or_insert_with(|| self.tables.add_resource(&subject.resource(system)))
    }

    /// After an exec, an address is another variable's.
    pub fn forget_addresses(&mut self, of: Pid) {
        self.subjects
            .retain(|subject, _| !matches!(subject, Subject::Futex { pid, .. } if *pid == of));
    }

    fn stack_of(
        &mut self,
        record: &Record<'_>,
        copied: Slots<'_>,
        system: &System<'_>,
    ) -> Option<StackId> {
        self.tables.add_stack(system.stack_of_switch(record, copied)?)
    }

    /// The record has the stack of a thread that has woken `sleeper` at that time.
    pub fn note_waking(
        &mut self,
        record: &Record<'_>,
        (sleeper, woken): (Tid, u64),
        copied: Slots<'_>,
        system: &System<'_>,
    ) {
        let stack = self.stack_of(record, copied, system);
        if let Some(thread) = self.by_id.get_mut(&sleeper) {
            thread.woken_from = stack.map(|stack| (woken, stack));
        }
    }

    pub fn resume(
        &mut self,
        record: &Record<'_>,
        resumption: &Resumption,
        copied: Slots<'_>,
        system: &System<'_>,
    ) {
        let Some(slot) = self.by_id.get_mut(&record.tid) else { return };
        // It is taken out while it changes, so that it can consult its waker.
        let mut thread = std::mem::take(slot);
        let wait = thread.wait.take();
        let left = resumption.left.max(thread.resumed);
        let (woken, resumed) =
            (resumption.woken.max(left), resumption.resumed.max(resumption.woken).max(left));
        self.draw(thread.running, thread.resumed, left);
        if thread.is_outsider && resumption.left == 0 {
            if let Some(waker) = self.by_id.get_mut(&Tid(resumption.waker_tid)) {
                thread.path = waker.path.share();
            }
        } else if woken > left {
            let mut wait = wait.unwrap_or_else(|| {
                let resource = self.resource_of(Subject::UNKNOWN, system);
                Wait { since: left, resource, stack: None, is_futex: false }
            });
            (wait.since, wait.stack) =
                (left, wait.stack.or_else(|| self.stack_of(record, copied, system)));
            self.end_wait(&mut thread, record.tid, wait, resumption);
        }
        let throttled = resumption.throttled.min(resumed - woken);
        if throttled > 0 {
            let part = self.tables.add_part(&Part::plain(thread.who, State::Throttled));
            thread.path.push(woken, part);
            self.draw(part, woken, woken + throttled);
        }
        thread.path.push(woken + throttled, thread.queued);
        self.draw(thread.queued, woken + throttled, resumed);
        thread.path.push(resumed, thread.running);
        thread.path.keep_small(resumed);
        thread.times.queued += resumed - woken;
        thread.times.throttled += throttled;
        thread.resumed = resumed;
        self.by_id.insert(record.tid, thread);
    }

    fn end_wait(&mut self, thread: &mut Thread, tid: Tid, mut wait: Wait, resumption: &Resumption) {
        let (left, woken, kind) = (wait.since, resumption.woken, resumption.waker());
        let (waker_pid, waker_tid) = (Pid(resumption.waker_pid), Tid(resumption.waker_tid));
        let is_task = matches!(kind, WakerKind::Task | WakerKind::EndingTask) && waker_tid != tid;
        let comm = Comm::of_field(resumption.waker_comm);
        let known = self.by_id.get(&waker_tid).filter(|waker| is_task && waker.pid == waker_pid);
        let (is_known, parent) = (known.is_some(), known.and_then(|waker| waker.parent));
        let waker = match known {
            Some(waker) if waker.comm == comm => Waker::Thread(waker.who),
            _ if is_task || kind == WakerKind::Kernel => {
                Waker::Thread(self.tables.add_who(Who { pid: waker_pid, tid: waker_tid, comm }))
            }
            _ => Waker::without_thread(kind),
        };
        let has_ended = kind == WakerKind::EndingTask;
        if has_ended && wait.is_futex && waker_pid == thread.pid {
            wait.resource =
                self.tables.add_resource(&Resource::new("thread", waker_tid.to_string()));
        }
        let from =
            thread.woken_from.take().filter(|(time, _)| *time == woken).map(|(_, stack)| stack);
        let part = self.blocked_part(thread, &wait, waker);
        self.count_wait(thread, (part, from), left, woken);
        thread.path.push(left, part);

        let waited_before = parent.filter(|(parent, _)| *parent == tid).map(|(_, waited)| waited);
        if has_ended || waited_before.is_some() {
            thread.waited_for_children += woken - left;
        }
        let Some(waker) = self.by_id.get_mut(&waker_tid).filter(|_| is_known) else { return };
        let is_mostly_awaited = waited_before.is_some_and(|before| {
            thread.waited_for_children.saturating_sub(before)
                >= woken.saturating_sub(waker.start) / 2
        });
        if has_ended && is_mostly_awaited {
            thread.path = waker.path.share();
            return;
        }
        self.spliced.clear();
        self.spliced.extend(waker.path.between(left, woken).map(|(start, _, part)| (start, part)));
        for &(start, mut part) in self.spliced.iter().rev() {
            let plain = *self.tables.part(part);
            if plain.who == waker.who
                && plain.holds_up.is_none()
                && part != waker.queued
                && !has_ended
            {
                let stack = if part == waker.running { from } else { plain.stack };
                part =
                    self.tables.add_part(&Part { stack, holds_up: Some(wait.resource), ..plain });
            }
            thread.path.push(start, part);
        }
    }

    fn blocked_part(&mut self, thread: &Thread, wait: &Wait, waker: Waker) -> PartId {
        let plain = Part::plain(thread.who, State::Blocked);
        self.tables.add_part(&Part {
            resource: Some(wait.resource),
            waker: Some(waker),
            stack: wait.stack,
            ..plain
        })
    }

    fn count_wait(
        &mut self,
        thread: &mut Thread,
        mut key: (PartId, Option<StackId>),
        start: u64,
        end: u64,
    ) {
        thread.times.blocked += end - start;
        self.draw(key.0, start, end);
        if thread.is_outsider || start == end {
            return;
        }
        if self.waits.len() >= MOST_WAITS && !self.waits.contains_key(&key) {
            key.1 = None;
        }
        let tally = self.waits.entry(key).or_default();
        (tally.total, tally.count) = (tally.total.saturating_add(end - start), tally.count + 1);
    }

    fn draw(&mut self, part: PartId, start: u64, end: u64) {
        if let Some(stretches) = &mut self.stretches
            && start < end
        {
            stretches.push(Stretch { part, start, end });
        }
    }
}
