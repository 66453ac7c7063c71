//! Asking for the next stop again and again, where that is quicker than sleeping until it comes.
//!
//! Much of a stop's cost is waking the tracer's idle CPU. Polling saves that, but only if the stop
//! comes soon, and if the tracer and the target each have a CPU that nobody else wants.

use std::time::{Duration, Instant};

use crate::os::procfs;

/// A longer wait dwarfs the cost of sleeping through it.
const LONGEST_POLL: Duration = Duration::from_micros(100);
const LOAD_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub struct Polling {
    payoff: Payoff,
    is_allowed: bool,
    online_cpus: usize,
    pub has_spare_cpus: bool,
    next_look: Instant,
}

impl Polling {
    pub fn new() -> Self {
        // The second is the smaller under a quota, which polling would use up for the target too.
        let (ours, paid_for) = (procfs::allowed_cpu_count(), std::thread::available_parallelism());
        Self {
            payoff: Payoff::default(),
            is_allowed: ours >= 2 && paid_for.is_ok_and(|count| count.get() >= ours),
            online_cpus: procfs::cpus("online").map_or(0, |cpus| cpus.len()),
            has_spare_cpus: false,
            next_look: Instant::now(),
        }
    }

    /// `ask` is told whether to block. A signal that comes while we poll does not end the wait.
    pub fn wait<T>(
        &mut self,
        mut ask: impl FnMut(bool) -> nix::Result<Option<T>>,
    ) -> nix::Result<Option<T>> {
        if self.is_allowed && self.has_spare_cpus && self.payoff.is_worth_a_try() {
            let (mut found, mut began) = (ask(false)?, None);
            while found.is_none() && began.get_or_insert_with(Instant::now).elapsed() < LONGEST_POLL
            {
                found = ask(false)?;
            }
            self.payoff.note(found.is_some());
            if found.is_some() {
                self.look_at_load();
                return Ok(found);
            }
        }
        ask(true).inspect(|_| self.look_at_load())
    }

    /// Call while the thread that has stopped is still held, so that it does not count.
    fn look_at_load(&mut self) {
        let now = Instant::now();
        if self.is_allowed && now >= self.next_look {
            self.has_spare_cpus = procfs::runnable_count().is_some_and(|it| it < self.online_cpus);
            self.next_look = now + LOAD_INTERVAL;
        }
    }
}

/// Whether the recent polls have paid.
#[derive(Clone, Copy, Default)]
struct Payoff {
    /// Each poll that finds a stop adds one.
    credit: u32,
    /// How many waits are to go without a poll, and how many did so last time.
    rest: u32,
    last_rest: u32,
}

impl Payoff {
    /// A poll in vain wastes about as much time as so many others save.
    const COST_OF_A_MISS: u32 = 16;
    const MOST_CREDIT: u32 = 16 * Self::COST_OF_A_MISS;
    const LONGEST_REST: u32 = 1024;

    fn is_worth_a_try(&mut self) -> bool {
        let is_rested = self.rest == 0;
        self.rest = self.rest.saturating_sub(1);
        is_rested
    }

    fn note(&mut self, has_found: bool) {
        if has_found {
            self.credit = Self::MOST_CREDIT.min(self.credit + 1);
        } else if let Some(left) = self.credit.checked_sub(Self::COST_OF_A_MISS) {
            (self.credit, self.last_rest) = (left, 0);
        } else {
            self.last_rest = (2 * self.last_rest).clamp(1, Self::LONGEST_REST);
            (self.credit, self.rest) = (0, self.last_rest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 100,000 waits are polled for.
    fn polls(payoff: &mut Payoff, comes_soon: impl Fn(u32) -> bool) -> usize {
        let mut poll = |wait| payoff.is_worth_a_try().then(|| payoff.note(comes_soon(wait)));
        (0..100_000).filter_map(&mut poll).count()
    }

    #[test]
    fn polling_ends_where_it_does_not_pay_and_starts_again_where_it_does() {
        let mut payoff = Payoff::default();
        assert!(polls(&mut payoff, |_| false) < 200);
        assert!(polls(&mut payoff, |wait| wait % 100 != 0) > 98_000);
        // Each call blocks, though the next follows at once.
        assert!(polls(&mut payoff, |wait| wait % 2 == 0) < 400);
    }
}
