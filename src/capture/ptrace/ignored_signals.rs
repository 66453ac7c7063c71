//! Keeping a signal that the target ignores from failing the call that it is blocked in.
//!
//! The kernel discards such a signal as it is sent, unless the thread has a tracer. Then it wakes the
//! thread, and a call such as `epoll_wait` ends with EINTR. So we have the call made again, and end
//! it ourselves when its first time limit has passed.

use std::time::{Duration, Instant};

use nix::sys::signal::{SigEvent, SigevNotify};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use rustc_hash::FxHashMap;

use super::interruption::undo_interruption;
use super::sys;
use super::time_limits::{self, TimeLimit};
use super::tracer::Tracer;
use crate::arch::Registers;
use crate::model::{CallEntry, Tid};
use crate::os::procfs;

const INTERRUPTED: i64 = -(libc::EINTR as i64);
/// The kernel turns it into EINTR if a handler runs, and otherwise makes the call again.
const RESTART_WITHOUT_HANDLER: i64 = -514;

/// What is about to be delivered to a thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pending {
    /// Another thread may have taken the signal that woke it, though.
    Nothing,
    OnlyIgnored,
    Heeded,
}

impl Pending {
    /// `taken` is a signal that the thread has stopped for.
    pub fn for_thread(tid: Tid, taken: Option<i32>) -> Self {
        let bit = |signal: i32| 1_u64 << (signal - 1);
        let sets = procfs::signal_sets(tid, ["SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt"]);
        let Some([own, shared, blocked, ignored, caught]) = sets else { return Self::Heeded };
        let by_default = crate::abi::signal::IGNORED_BY_DEFAULT.map(bit);
        let ignored = ignored | (by_default.iter().sum::<u64>() & !caught);
        match ((own | shared) & !blocked) | taken.map_or(0, bit) {
            0 => Self::Nothing,
            due if due & !ignored == 0 => Self::OnlyIgnored,
            _ => Self::Heeded,
        }
    }
}

/// A call that is being made again.
#[derive(Clone, Copy)]
struct Restart {
    call: (u32, [u64; 6]),
    /// With the result that the call then has.
    deadline: Option<(Instant, i64)>,
    /// How many signals had been delivered when it was last restarted.
    signals: u64,
}

#[derive(Default)]
pub struct Restarts {
    by_thread: FxHashMap<Tid, Restart>,
    /// Interrupts the wait for stops, from the first deadline on.
    alarm: Option<Timer>,
}

impl Restarts {
    pub fn has(&self, tid: Tid) -> bool {
        !self.by_thread.is_empty() && self.by_thread.contains_key(&tid)
    }

    pub fn forget(&mut self, tid: Tid) {
        if self.has(tid) {
            self.by_thread.remove(&tid);
            self.set_alarm();
        }
    }

    /// Any other call than the restarted one is a handler's.
    pub fn on_entry(&mut self, tid: Tid, call: &CallEntry<'_>) {
        if self.has(tid) && self.by_thread[&tid].call != (call.number, call.registers) {
            self.forget(tid);
        }
    }

    /// Wakes the threads whose time is up.
    pub fn expire(&self) {
        let is_due =
            |restart: &Restart| restart.deadline.is_some_and(|(at, _)| at <= Instant::now());
        self.by_thread
            .iter()
            .filter(|(_, it)| is_due(it))
            .for_each(|(tid, _)| sys::interrupt(*tid));
    }

    fn set_alarm(&mut self) {
        // It repeats, since a signal that comes just before the wait does not end that.
        const REPEAT: Duration = Duration::from_millis(1);
        let deadlines = self.by_thread.values().filter_map(|restart| restart.deadline);
        self.alarm = deadlines.min().and_then(|(first, _)| {
            let (signal, thread_id) = (sys::WAKE_SIGNAL, sys::own_thread().0 as i32);
            let event =
                SigEvent::new(SigevNotify::SigevThreadId { signal, thread_id, si_value: 0 });
            let delay = first.saturating_duration_since(Instant::now()).max(REPEAT / 10);
            let times = Expiration::IntervalDelayed(delay.into(), REPEAT.into());
            let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event).ok()?;
            timer.set(times, TimerSetTimeFlags::empty()).ok().map(|()| timer)
        });
    }
}

impl Tracer<'_> {
    /// At a call's exit. Returns the result that the thread now has.
    pub fn spare_from_ignored(&mut self, tid: Tid, call: &CallEntry<'_>, result: i64) -> i64 {
        let spared = if result == INTERRUPTED { self.sparing_result(tid, call) } else { None };
        if spared != Some(RESTART_WITHOUT_HANDLER) {
            self.restarts.forget(tid);
        }
        let Some(spared) = spared else { return result };
        sys::set_result(tid, spared);
        if spared == RESTART_WITHOUT_HANDLER {
            // Only a thread that looks for signals acts on that result, and its own may be gone.
            sys::interrupt(tid);
        }
        spared
    }

    /// None if the call is to fail with EINTR.
    fn sparing_result(&mut self, tid: Tid, call: &CallEntry<'_>) -> Option<i64> {
        let pending = Pending::for_thread(tid, None);
        let earlier = self.restarts.by_thread.get(&tid).copied();
        match earlier {
            _ if pending == Pending::Heeded => return None,
            Some(Restart { deadline: Some((at, result)), .. }) if at <= Instant::now() => {
                return Some(result);
            }
            // No signal is behind it, so it would fail in this way for ever.
            Some(earlier) if pending == Pending::Nothing && earlier.signals == self.signals => {
                return None;
            }
            _ => {}
        }
        let entered = self.threads.get(&tid)?.entered;
        let restart = earlier.or_else(|| self.new_restart(tid, call, entered))?;
        self.restarts.by_thread.insert(tid, Restart { signals: self.signals, ..restart });
        self.restarts.set_alarm();
        Some(RESTART_WITHOUT_HANDLER)
    }

    fn new_restart(&self, tid: Tid, call: &CallEntry<'_>, entered: Instant) -> Option<Restart> {
        let deadline = match time_limits::of(self.threads.get(&tid)?.pid, tid, call)? {
            TimeLimit::None => None,
            TimeLimit::After(limit, result) => entered.checked_add(limit).map(|at| (at, result)),
        };
        Some(Restart { call: (call.number, call.registers), deadline, signals: self.signals })
    }

    /// At a signal's stop. A call that our seccomp filter lets pass has had no other.
    pub fn spare_unseen_call(&mut self, tid: Tid, signal: i32) {
        let Some(saved) = sys::registers(tid) else { return };
        let Some((number, registers)) = procfs::blocked_call(tid) else { return };
        if Pending::for_thread(tid, Some(signal)) != Pending::OnlyIgnored {
            return;
        }
        let call =
            CallEntry::bare(Registers::from_kernel(saved.as_kernel()).abi, number, registers);
        if saved.result() != INTERRUPTED {
            self.continue_transfer(tid, &call, saved.result());
        } else if let Some(restart) = self.new_restart(tid, &call, Instant::now()) {
            undo_interruption(tid, Some(registers[0]));
            self.restarts.by_thread.insert(tid, restart);
            self.restarts.set_alarm();
        }
    }
}
