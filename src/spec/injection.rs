//! The grammar of `-e inject=` and `-e fault=`.

use std::time::Duration;

use super::sets::CallSet;
use crate::abi::{self, Classes};
use crate::model::{Abi, parse_integer};

const LONGEST_POKE: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Injection {
    pub calls: CallSet,
    /// The call is not made, and gets this raw result.
    pub result: Option<i64>,
    /// The result is a `retval`, even if it has the number of an error.
    pub is_success: bool,
    /// A call without side effects that is made in its place.
    pub substitute: Option<&'static str>,
    pub signal: Option<i32>,
    pub at_entry: Interference,
    pub at_exit: Interference,
    pub when: Occasions,
}

/// What is done at one end of a call.
#[derive(Clone, Debug, Default)]
pub struct Interference {
    pub delay: Option<Duration>,
    /// The position of a pointer among the arguments, and the bytes to write behind it.
    pub pokes: Vec<(usize, Vec<u8>)>,
}

/// Which of a thread's calls of one kind are meant, counted from one.
#[derive(Clone, Copy, Debug)]
pub struct Occasions {
    first: u64,
    last: u64,
    step: u64,
}

impl Default for Occasions {
    fn default() -> Self {
        Self { first: 1, last: u64::MAX, step: 1 }
    }
}

impl Occasions {
    /// `FIRST[..LAST][+[STEP]]`
    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| text.parse::<u16>().ok().filter(|&n| n > 0).map(u64::from);
        let (range, step) = text.split_once('+').map_or((text, None), |(a, b)| (a, Some(b)));
        let (first, last) = match range.split_once("..") {
            Some((first, last)) => (number(first)?, number(last).filter(|&last| last < 0xffff)?),
            None if step.is_some() => (number(range)?, u64::MAX),
            None => (number(range)?, number(range)?),
        };
        let step = step.filter(|step| !step.is_empty()).map_or(Some(1), number)?;
        (first <= last).then_some(Self { first, last, step })
    }

    pub fn include(self, count: u64) -> bool {
        (self.first..=self.last).contains(&count) && (count - self.first).is_multiple_of(self.step)
    }
}

impl Injection {
    /// `qualifier` is `inject` or `fault`.
    pub fn parse(qualifier: &str, text: &str) -> Result<Self, String> {
        let invalid = || format!("invalid {qualifier} argument '{text}'");
        let (calls, actions) = text.split_once(':').unwrap_or((text, ""));
        let mut injection = Self { calls: CallSet::parse(calls)?, ..Self::default() };
        let is_fault = qualifier == "fault";
        for action in actions.split(':').map(str::trim).filter(|action| !action.is_empty()) {
            let (key, value) = action.split_once('=').ok_or_else(invalid)?;
            if is_fault && !matches!(key, "error" | "when") {
                return Err(invalid());
            }
            injection.add(key, value).ok_or_else(invalid)?;
        }
        if is_fault {
            injection.result.get_or_insert(-i64::from(libc::ENOSYS));
        }
        let interferes = |end: &Interference| end.delay.is_some() || !end.pokes.is_empty();
        let does_anything = injection.result.is_some()
            || injection.signal.is_some()
            || interferes(&injection.at_entry)
            || interferes(&injection.at_exit);
        if does_anything { Ok(injection) } else { Err(invalid()) }
    }

    /// None for an action that is wrong, or that has been given already.
    fn add(&mut self, key: &str, value: &str) -> Option<()> {
        match key {
            "when" => self.when = Occasions::parse(value)?,
            "error" => {
                let number = value.parse().ok().or_else(|| abi::errno::named(value));
                let number = number.filter(|number| (1..=4095).contains(number))?;
                set_once(&mut self.result, -i64::from(number))?
            }
            "retval" => {
                self.is_success = true;
                set_once(&mut self.result, parse_integer(value)? as i64)?
            }
            "signal" => {
                let number = value.parse().ok().or_else(|| abi::signal::named(value));
                let number = number.filter(|number| (1..=abi::signal::LAST).contains(number))?;
                set_once(&mut self.signal, number as i32)?
            }
            "syscall" => {
                let (_, call) = abi::calls(Abi::Native).find(|(_, call)| call.name == value)?;
                let name = call.classes.overlaps(Classes::PURE).then_some(call.name)?;
                set_once(&mut self.substitute, name)?
            }
            "delay_enter" => set_once(&mut self.at_entry.delay, parse_time(value)?)?,
            "delay_exit" => set_once(&mut self.at_exit.delay, parse_time(value)?)?,
            "poke_enter" if self.at_entry.pokes.is_empty() => self.at_entry.pokes = pokes(value)?,
            "poke_exit" if self.at_exit.pokes.is_empty() => self.at_exit.pokes = pokes(value)?,
            _ => return None,
        }
        Some(())
    }
}

fn set_once<T>(place: &mut Option<T>, value: T) -> Option<()> {
    place.replace(value).is_none().then_some(())
}

/// `@argN=HEX[,@argM=HEX...]`
fn pokes(text: &str) -> Option<Vec<(usize, Vec<u8>)>> {
    let mut pokes = Vec::new();
    for poke in text.split(',') {
        let (number, digits) = poke.strip_prefix("@arg")?.split_once('=')?;
        let position = number.parse::<usize>().ok().filter(|n| (1..=7).contains(n))? - 1;
        let byte = |pair: &[u8]| {
            let digit = |at: usize| char::from(*pair.get(at)?).to_digit(16);
            Some((digit(0)? << 4 | digit(1)?) as u8)
        };
        let bytes: Vec<_> = digits.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?;
        let is_repeated = pokes.iter().any(|(earlier, _)| *earlier == position);
        if is_repeated || !(1..=LONGEST_POKE).contains(&bytes.len()) {
            return None;
        }
        pokes.push((position, bytes));
    }
    Some(pokes)
}

/// Microseconds, or a time with a unit.
pub fn parse_time(text: &str) -> Option<Duration> {
    let units = [("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9), ("", 1e3)];
    let in_unit = |(unit, scale): &(&str, f64)| {
        Some(text.trim().strip_suffix(unit)?.parse::<f64>().ok()? * scale)
    };
    let nanos = units.iter().find_map(in_unit).filter(|nanos| (0.0..1e18).contains(nanos))?;
    Some(Duration::from_nanos(nanos as u64))
}
