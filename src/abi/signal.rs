//! Signal numbers.

use std::borrow::Cow;

use nix::sys::signal::Signal;

/// The kernel's first real-time signal. C libraries keep the first two or three for themselves.
const FIRST_REALTIME: u32 = 32;
pub const LAST: u32 = 64;

pub fn name(number: u32) -> Option<Cow<'static, str>> {
    match number {
        FIRST_REALTIME => Some(Cow::Borrowed("SIGRTMIN")),
        33..=LAST => Some(Cow::Owned(format!("SIGRT_{}", number - FIRST_REALTIME))),
        _ => Signal::try_from(number as i32).ok().map(|signal| Cow::Borrowed(signal.as_str())),
    }
}

pub fn name_or_number(number: u32) -> Cow<'static, str> {
    name(number).unwrap_or_else(|| Cow::Owned(number.to_string()))
}

/// In any letter case, with or without its `SIG`.
pub fn named(text: &str) -> Option<u32> {
    let text = text.trim().to_ascii_uppercase();
    let short = text.strip_prefix("SIG").unwrap_or(&text);
    (1..=LAST).find(|&number| name(number).is_some_and(|name| name[3..] == *short))
}

pub const IGNORED_BY_DEFAULT: [i32; 4] =
    [libc::SIGCHLD, libc::SIGURG, libc::SIGWINCH, libc::SIGCONT];
