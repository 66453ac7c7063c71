//! The figures of one row of any summary.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::model::{DURATION_BITS, Durations, Event, Kind, Outcome};

/// Durations in nanoseconds.
#[derive(Default)]
pub struct Spread {
    count: u64,
    pub total: u64,
    pub shortest: Option<u64>,
    pub longest: u64,
    /// How many were rounded up to each value.
    buckets: FxHashMap<u64, u64>,
}

impl Spread {
    fn add(&mut self, Durations { count, total, shortest, longest }: Durations) {
        self.count += count;
        self.total = self.total.saturating_add(total);
        self.shortest = Some(self.shortest.map_or(shortest, |known| known.min(shortest)));
        self.longest = self.longest.max(longest);
        let dropped = bit_length(longest).saturating_sub(DURATION_BITS);
        *self.buckets.entry(longest | ((1 << dropped) - 1)).or_default() += count;
    }

    fn add_one(&mut self, nanos: u64) {
        self.add(Durations { count: 1, total: nanos, shortest: nanos, longest: nanos });
    }

    fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.total = self.total.saturating_add(other.total);
        self.shortest = self.shortest.into_iter().chain(other.shortest).min();
        self.longest = self.longest.max(other.longest);
        for (&bucket, count) in &other.buckets {
            *self.buckets.entry(bucket).or_default() += count;
        }
    }

    /// The total, the least, the mean, the 99th percentile and the most. None if nothing was timed.
    pub fn figures(&self) -> Option<[u64; 5]> {
        let mut seen = 0;
        let (p99, _) = BTreeMap::from_iter(&self.buckets).into_iter().find(|(_, count)| {
            seen += **count;
            seen * 100 >= self.count * 99
        })?;
        Some([
            self.total,
            self.shortest?,
            self.total / self.count,
            self.longest.min(*p99),
            self.longest,
        ])
    }

    /// By powers of two, without gaps: each one's least duration, the least of the next, and its count.
    pub fn histogram(&self) -> Vec<[u64; 3]> {
        let Some(shortest) = self.shortest else { return Vec::new() };
        let power = |nanos| bit_length(nanos).min(63);
        let count =
            |bits| self.buckets.iter().filter(|it| power(*it.0) == bits).map(|it| it.1).sum();
        (power(shortest)..=power(self.longest))
            .map(|bits| [1 << bits >> 1, 1 << bits, count(bits)])
            .collect()
    }
}

fn bit_length(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

#[derive(Default)]
pub struct Tally {
    pub calls: u64,
    pub errors: u64,
    pub errnos: BTreeMap<Cow<'static, str>, u64>,
    pub wall: Spread,
    /// What the kernel spent on the CPU, where that is measured.
    pub system: Spread,
    /// The part of the total that was in no timed event within. Only functions and spans have one.
    pub own: Option<u64>,
    pub bytes: Option<u64>,
}

impl Tally {
    /// `overhead` is taken off each duration.
    pub fn add(&mut self, event: &Event, is_counted: bool, overhead: u64) {
        let asked = event.call().and_then(|call| call.notes.asked.as_deref());
        let counted = asked.and_then(|asked| asked.counted);
        let calls = counted.map_or(is_counted.into(), |durations| durations.count);
        self.calls += calls;
        if let Some(Outcome::Failed(errno) | Outcome::Interrupted(errno)) =
            event.call().map(|it| &it.outcome)
        {
            self.errors += calls;
            *self.errnos.entry(errno.name.clone()).or_default() += calls;
        }
        if let Some(request) = event.request().filter(|request| request.has_failed) {
            self.errors += 1;
            *self
                .errnos
                .entry(request.status().map_or("no response".into(), Into::into))
                .or_default() += 1;
        }
        if let Some(durations) = counted {
            self.wall.add(durations);
        }
        if let Some(nanos) = asked.and_then(|asked| asked.system_time) {
            self.system.add_one(nanos.saturating_sub(overhead));
        }
        let Some(duration) = event.duration() else { return };
        self.wall.add_one(duration.saturating_sub(overhead));
        if let Kind::Return(returned) = &event.kind {
            add_to(&mut self.own, duration.saturating_sub(returned.time_within));
        }
    }

    pub fn sum<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = Self { own: Some(0), bytes: Some(0), ..Self::default() };
        for tally in all {
            (sum.calls, sum.errors) = (sum.calls + tally.calls, sum.errors + tally.errors);
            for (name, count) in &tally.errnos {
                *sum.errnos.entry(name.clone()).or_default() += count;
            }
            sum.wall.merge(&tally.wall);
            sum.system.merge(&tally.system);
            add_to(&mut sum.own, tally.own.unwrap_or(tally.wall.total));
            add_to(&mut sum.bytes, tally.bytes.unwrap_or(0));
        }
        sum
    }
}

pub fn add_to(sum: &mut Option<u64>, more: u64) {
    *sum = Some(sum.unwrap_or(0).saturating_add(more));
}

#[cfg(test)]
mod tests {
    use super::Spread;

    #[test]
    fn the_figures_are_those_of_the_durations() {
        let mut spread = Spread::default();
        (1..=1000).for_each(|micros| spread.add_one(micros * 1000));
        let [total, least, mean, p99, most] = spread.figures().unwrap();
        assert_eq!([total, least, mean, most], [500_500_000, 1000, 500_500, 1_000_000]);
        assert!((990_000..=999_900).contains(&p99), "{p99}");
        let histogram = spread.histogram();
        assert_eq!([histogram[0], histogram[10]], [[512, 1024, 1], [524_288, 1_048_576, 476]]);
    }
}
