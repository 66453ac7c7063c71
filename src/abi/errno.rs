//! Error numbers.

use std::borrow::Cow;
use std::ffi::CStr;
use std::sync::OnceLock;

use crate::model::Errno;

/// Codes that stay inside the kernel, which then restarts the call or makes it fail with EINTR.
const RESTARTS: [(u32, &str, &str); 4] = [
    (512, "ERESTARTSYS", "To be restarted if SA_RESTART is set"),
    (513, "ERESTARTNOINTR", "To be restarted"),
    (514, "ERESTARTNOHAND", "To be restarted if no handler"),
    (516, "ERESTART_RESTARTBLOCK", "Interrupted by signal"),
];
pub const RESTART_BLOCK: u32 = 516;
const LAST_PUBLIC: u32 = 133;
/// Some of the kernel's own codes do reach programs.
const LAST_INTERNAL: u32 = 531;

/// The error in a call's raw result, if it is one.
#[inline]
pub fn of_result(result: i64) -> Option<u32> {
    (-4095..0).contains(&result).then(|| -result as u32)
}

pub fn is_restart(number: u32) -> bool {
    RESTARTS.iter().any(|(code, ..)| *code == number)
}

pub fn describe(number: u32) -> Errno {
    if let Some((_, name, meaning)) = RESTARTS.iter().find(|(code, ..)| *code == number) {
        return Errno { name: Cow::Borrowed(name), meaning };
    }
    let name = syscalls::Errno::new(number as i32).name();
    Errno {
        name: name.map_or_else(|| Cow::Owned(format!("errno {number}")), Cow::Borrowed),
        meaning: meanings().get(number as usize).map_or("Unknown error", String::as_str),
    }
}

/// In any letter case.
pub fn named(text: &str) -> Option<u32> {
    let mut numbers = (1..=LAST_PUBLIC).chain(RESTARTS[0].0..=LAST_INTERNAL);
    numbers.find(|&number| describe(number).name.eq_ignore_ascii_case(text.trim()))
}

fn meanings() -> &'static [String] {
    static MEANINGS: OnceLock<Vec<String>> = OnceLock::new();
    MEANINGS.get_or_init(|| {
        let meaning = |number: u32| {
            let mut text = [0_u8; 128];
            // SAFETY: the buffer is as long as stated.
            unsafe { libc::strerror_r(number as i32, text.as_mut_ptr().cast(), text.len()) };
            CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned()
        };
        (0..=LAST_INTERNAL).map(meaning).collect()
    })
}
