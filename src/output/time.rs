//! The time at the start of a line.

use super::Append;
use crate::model::{Clock, LocalTime, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeStyle {
    TimeOfDay,
    PreciseTimeOfDay,
    SinceEpoch,
    SincePrevious,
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
            TimeStyle::SinceEpoch => out.fixed(wall.as_micros() as u64, 6, 0),
            TimeStyle::SincePrevious => {
                offset(out, time, self.previous.replace(time).unwrap_or(time), 6, 13)
            }
            TimeStyle::TimeOfDay | TimeStyle::PreciseTimeOfDay => {
                if self.second.0 != wall.as_secs() {
                    let text = LocalTime::at(wall.as_secs() as i64).map(|time| time.time_of_day());
                    self.second = (wall.as_secs(), text.unwrap_or_default());
                }
                out.text(&self.second.1);
                if self.style == TimeStyle::PreciseTimeOfDay {
                    out.format(format_args!(".{:06}", wall.subsec_micros()));
                }
            }
        }
    }
}

/// The microseconds from `origin`, with so many decimals. A call is shown when it ends but timed
/// from its start, so this can be negative.
pub fn offset(out: &mut Vec<u8>, time: Timestamp, origin: Timestamp, decimals: u32, width: usize) {
    let start = out.len();
    let micros = time.0.abs_diff(origin.0) / 1000;
    out.fixed(micros, decimals, width);
    if time < origin && micros > 0 {
        match out[start..].iter().rposition(|&byte| byte == b' ') {
            Some(space) => out[start + space] = b'-',
            None => out.insert(start, b'-'),
        }
    }
}
