//! Where each thread's time went between two of its stops, by the scheduler's own accounts.

use super::sys;
use super::tracer::Tracer;
use crate::capture::asleep;
use crate::model::{
    Body, Departure, Resumption, Sleep, SlotKind, Slots, Tid, Timestamp, WakerKind,
};
use crate::os::procfs;

/// What a call is blocked for less than this is taken to be the cost of its own stops.
const SHORTEST_WAIT_NS: u64 = 200_000;
const SHORTEST_WITH_STACK_NS: u64 = 1_000_000;

#[derive(Clone, Copy, Default)]
pub struct Account {
    time: Timestamp,
    running: u64,
    queued: u64,
}

impl Tracer<'_> {
    /// None unless switches are wanted.
    pub fn read_account(&self, tid: Tid) -> Option<Account> {
        self.setup.calls.switches.as_ref()?;
        let (running, queued) = procfs::scheduled_times(tid)?;
        Some(Account { time: self.setup.clock.now(), running, queued })
    }

    /// Reports all since the thread's last account as running, then blocked, then queued.
    pub fn settle_account(&mut self, tid: Tid, is_stopped: bool) {
        let Some(now) = self.read_account(tid) else { return };
        let is_ours = self.is_ours(tid);
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let Some(before) = thread.account.replace(now).filter(|_| !is_ours) else { return };
        let left = now.time.0.min(before.time.0 + now.running.saturating_sub(before.running));
        let woken = left.max(now.time.0.saturating_sub(now.queued.saturating_sub(before.queued)));
        let (pid, call) = (thread.pid, thread.call.map(|(call, _)| call));

        let mut copied = Vec::new();
        match call.filter(|_| woken - left >= SHORTEST_WAIT_NS) {
            Some(call) => {
                copied = asleep::sleep_slots((pid, tid), &call, Timestamp(left));
                if let Some(graph) = self.setup.calls.switch_stack()
                    && is_stopped
                    && woken - left >= SHORTEST_WITH_STACK_NS
                    && let Some(saved) = sys::registers(tid)
                {
                    self.copy_stack(&mut copied, tid, &saved, graph);
                }
            }
            None => {
                let sleep =
                    Sleep { since: left, departure: Departure::Traced as u8, ..Sleep::default() };
                Slots::append(&mut copied, SlotKind::Sleep, 0, bytemuck::bytes_of(&sleep));
            }
        }
        let (resumed, waker) = (now.time.0, WakerKind::Unseen as u8);
        let resumption = Resumption { left, woken, resumed, waker, ..Resumption::default() };
        Slots::append(&mut copied, SlotKind::Resumption, 0, bytemuck::bytes_of(&resumption));
        let comm = self.comm(tid, self.setup.clock.now());
        self.emit_now(tid, Body::Switch { comm, is_outsider: false, copied: Slots(&copied) });
    }

    pub fn settle_all_accounts(&mut self) {
        for tid in Vec::from_iter(self.threads.keys().copied()) {
            self.settle_account(tid, false);
        }
    }
}
