//! The clock that every timestamp of a trace comes from.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::time::{ClockId, clock_gettime};

use super::Timestamp;

#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    /// The one that the kernel stamps events by.
    pub id: libc::clockid_t,
    /// The one that times are shown on.
    pub asked: libc::clockid_t,
    /// How far the second ran ahead of the first, at the start.
    pub lead: i64,
    /// How far our time namespace runs ahead of the kernel, which stamps the events.
    skew: i64,
    /// The wall-clock time of this clock's zero, in nanoseconds since the epoch, or else zero.
    pub origin: i64,
}

impl Clock {
    /// BPF has no raw clock.
    pub fn new(asked: libc::clockid_t, stamped_by_bpf: bool) -> Self {
        // Trace events can have only these two. The others tick with the first, from another zero.
        let is_raw = asked == libc::CLOCK_MONOTONIC_RAW && !stamped_by_bpf;
        let id = if is_raw { asked } else { libc::CLOCK_MONOTONIC };
        let mut clock =
            Self { id, asked, lead: 0, skew: namespace_offset().unwrap_or(0), origin: 0 };
        clock.origin = read(libc::CLOCK_REALTIME) - clock.now().0 as i64;
        clock.lead = if asked == id { clock.skew } else { read(asked) - clock.now().0 as i64 };
        clock
    }

    /// That of a recording, which has no present time.
    pub fn recorded(id: libc::clockid_t, lead: i64, origin: i64) -> Self {
        Self { id, asked: id, lead, skew: 0, origin }
    }

    pub fn has_wall_time(&self) -> bool {
        self.origin != 0
    }

    pub fn timestamp(&self, wall_time: SystemTime) -> Timestamp {
        let since_epoch = wall_time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Timestamp((since_epoch.as_nanos() as u64).saturating_sub_signed(self.origin))
    }

    pub fn now(&self) -> Timestamp {
        Timestamp((read(self.id) - self.skew) as u64)
    }

    /// In nanoseconds, on the clock that was asked for.
    pub fn shown(&self, time: Timestamp) -> u64 {
        time.0.saturating_add_signed(self.lead)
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

fn namespace_offset() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut parts =
        offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
    let mut next = || parts.next()?.parse::<i64>().ok();
    next()?.checked_mul(1_000_000_000)?.checked_add(next()?)
}
