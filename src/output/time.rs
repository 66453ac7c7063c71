//! The time at the start of a line.

use super::Append;
use crate::model::{Clock, LocalTime, Timestamp};

/// Each with how many decimals of a second it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeStyle {
    TimeOfDay(u32),
    SinceEpoch(u32),
    SincePrevious(u32),
}

impl TimeStyle {
    pub fn is_wall_time(self) -> bool {
        !matches!(self, Self::SincePrevious(_))
    }
}

pub struct Stamper {
    style: TimeStyle,
    clock: Clock,
    previous: Option<Timestamp>,
    /// The last second that was written, and its text.
    second: (u64, String),
}

impl Stamper {
    pub fn new(style: TimeStyle, clock: Clock) -> Self {
        Self { style, clock, previous: None, second: (0, String::new()) }
    }

    pub fn write(&mut self, out: &mut Vec<u8>, time: Timestamp) {
        let wall = self.clock.since_epoch(time);
        match self.style {
            TimeStyle::SinceEpoch(decimals) => seconds(out, wall.as_nanos() as u64, decimals, 0),
            TimeStyle::SincePrevious(decimals) => {
                let previous = self.previous.replace(time).unwrap_or(time);
                offset(out, time, previous, |out, nanos| seconds(out, nanos, decimals, 6))
            }
            TimeStyle::TimeOfDay(decimals) => {
                if self.second.0 != wall.as_secs() {
                    let text = LocalTime::at(wall.as_secs() as i64).map(|time| time.time_of_day());
                    self.second = (wall.as_secs(), text.unwrap_or_default());
                }
                out.text(&self.second.1);
                if decimals > 0 {
                    let fraction = wall.subsec_nanos() / 10_u32.pow(9 - decimals);
                    out.format(format_args!(".{fraction:0width$}", width = decimals as usize));
                }
            }
        }
    }
}

/// The whole seconds are right-aligned in `width`.
pub fn seconds(out: &mut Vec<u8>, nanos: u64, decimals: u32, width: usize) {
    let units = nanos / 10_u64.pow(9 - decimals);
    match decimals {
        0 => out.format(format_args!("{units:width$}")),
        _ => out.fixed(units, decimals, width + 1 + decimals as usize),
    }
}

/// The nanoseconds from `origin`, as `write` puts them. A call is shown when it ends but timed from
/// its start, so this can be negative.
pub fn offset(
    out: &mut Vec<u8>,
    time: Timestamp,
    origin: Timestamp,
    write: impl FnOnce(&mut Vec<u8>, u64),
) {
    let start = out.len();
    write(out, time.0.abs_diff(origin.0));
    if time < origin && out[start..].iter().any(|digit| matches!(digit, b'1'..=b'9')) {
        match out[start..].iter().rposition(|&byte| byte == b' ') {
            Some(space) => out[start + space] = b'-',
            None => out.insert(start, b'-'),
        }
    }
}
