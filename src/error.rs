//! What errors are made of: exit statuses, remedies, and help with misspelt names.

use std::fmt;

use nix::errno::Errno;

/// An error that sets rtrace's exit status.
#[derive(Debug)]
pub struct Failure {
    pub status: u8,
    pub message: String,
    /// The program that could not be started, and the error number.
    pub unstarted: Option<(std::path::PathBuf, i32)>,
}

impl Failure {
    pub const USAGE: u8 = 2;
    pub const CANNOT_RUN: u8 = 126;
    pub const NOT_FOUND: u8 = 127;

    pub fn usage(message: impl Into<String>) -> anyhow::Error {
        Self { status: Self::USAGE, message: message.into(), unstarted: None }.into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// `; did you mean a or b?` for the names nearest to `typed`, or nothing if none is near.
pub fn suggestion<S: AsRef<str>>(typed: &str, names: impl IntoIterator<Item = S>) -> String {
    const SHOWN: usize = 3;
    const LONGEST_COMPARED: usize = 200;
    let typed = typed.to_lowercase();
    let allowed = (typed.len() / 3).max(2);
    let distance = |name: &str| {
        let name = name.to_lowercase();
        let comparable =
            name.len().abs_diff(typed.len()) <= allowed && typed.len() <= LONGEST_COMPARED;
        let edits = comparable
            .then(|| strsim::osa_distance(&typed, &name))
            .filter(|&edits| edits <= allowed);
        edits.or_else(|| (typed.len() > 3 && name.contains(&typed)).then_some(allowed + name.len()))
    };
    let scored = |name: S| Some((distance(name.as_ref())?, name.as_ref().to_owned()));
    let mut near: Vec<_> = names.into_iter().filter_map(scored).collect();
    tiny_sort::stable::sort(&mut near);
    near.dedup();
    let best = near.first().map_or(0, |(distance, _)| *distance);
    let close = near.iter().filter(|(distance, _)| best > allowed || *distance <= best + 1);
    let names: Vec<_> = close.take(SHOWN).map(|(_, name)| name.as_str()).collect();
    match names.split_last() {
        None => String::new(),
        Some((only, [])) => format!("; did you mean {only}?"),
        Some((last, others)) => format!("; did you mean {} or {last}?", others.join(", ")),
    }
}

/// The same for a name that people shorten, so that one which holds it comes before any other.
pub fn completion<S: AsRef<str>>(typed: &str, names: &[S]) -> String {
    let lower = typed.to_lowercase();
    let longer = names.iter().map(S::as_ref).filter(|name| name.to_lowercase().contains(&lower));
    match longer.min_by_key(|name| name.len()) {
        Some(name) => format!("; did you mean {name}?"),
        None => suggestion(typed, names),
    }
}

/// Writes one message of rtrace's own to standard error, which may be closed or full.
pub fn note(message: impl fmt::Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(self::message(message).as_bytes());
}

/// The line that `note` writes.
pub fn message(text: impl fmt::Display) -> String {
    printable(&format!("{}: {text}\n", program_name()))
}

static OTHER_NAME: std::sync::OnceLock<String> = std::sync::OnceLock::new();

/// Has messages start with this name for the rest of this run.
pub fn go_by(name: String) {
    OTHER_NAME.get_or_init(|| name);
}

pub fn program_name() -> &'static str {
    OTHER_NAME.get().map_or("rtrace", String::as_str)
}

/// Messages quote names from the target's files, which must not drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() }
        })
        .collect()
}

/// The error's text, and its usual remedy where it has one.
pub fn explain(errno: Errno) -> String {
    let remedy = match errno {
        Errno::EPERM | Errno::EACCES => {
            "; run rtrace as root, and in a container give it CAP_SYS_ADMIN outside any user namespace"
        }
        Errno::ENOSYS => {
            "; the kernel needs CONFIG_BPF_SYSCALL and CONFIG_PERF_EVENTS, and no seccomp filter may hide them"
        }
        Errno::EMFILE => "; raise the limit on open files with `ulimit -n`",
        Errno::ENOMEM => "; ask for smaller rings with -m",
        _ => "",
    };
    format!("{}{remedy}", errno.desc())
}

/// An error number that is shown as `explain` has it.
#[derive(Debug)]
pub struct Explained(pub Errno);

impl std::fmt::Display for Explained {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&explain(self.0))
    }
}

impl std::error::Error for Explained {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_names_that_are_near() {
        let names = ["inet_pton", "inet_ntop", "malloc"];
        assert_eq!(suggestion("inet_ptn", names), "; did you mean inet_pton?");
        assert_eq!(suggestion("MALLOC", names), "; did you mean malloc?");
        assert_eq!(suggestion("pton", names), "; did you mean inet_pton?");
        assert_eq!(suggestion("frobnicate", names), "");
    }
}
