//! The clock that every timestamp of a trace comes from.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::time::{ClockId, clock_gettime};

use super::Timestamp;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub id: libc::clockid_t,
    /// How far our time namespace runs ahead of the kernel, which stamps the events.
    skew: i64,
    /// The wall-clock time of this clock's zero, in nanoseconds since the epoch.
    origin: i64,
}

impl Clock {
    pub fn new(id: libc::clockid_t) -> Self {
        let mut clock = Self { id, skew: namespace_offset(id).unwrap_or(0), origin: 0 };
        clock.origin = read(libc::CLOCK_REALTIME) - clock.now().0 as i64;
        clock
    }

    pub fn now(&self) -> Timestamp {
        Timestamp((read(self.id) - self.skew) as u64)
    }

    pub fn since_epoch(&self, time: Timestamp) -> Duration {
        Duration::from_nanos(time.0.saturating_add_signed(self.origin))
    }

    pub fn wall_time(&self, time: Timestamp) -> SystemTime {
        UNIX_EPOCH + self.since_epoch(time)
    }
}

fn read(id: libc::clockid_t) -> i64 {
    clock_gettime(ClockId::from_raw(id))
        .map_or(0, |time| time.tv_sec() * 1_000_000_000 + time.tv_nsec())
}

fn namespace_offset(id: libc::clockid_t) -> Option<i64> {
    let name = match id {
        libc::CLOCK_MONOTONIC | libc::CLOCK_MONOTONIC_RAW => "monotonic",
        libc::CLOCK_BOOTTIME => "boottime",
        _ => return None,
    };
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut parts = offsets.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace();
    let mut next = || parts.next()?.parse::<i64>().ok();
    next()?.checked_mul(1_000_000_000)?.checked_add(next()?)
}
