//! The environment that a program started with, and the secrets that recordings leave out of it.

use memchr::memmem;

use crate::model::{Slot, SlotKind, SlotStatus, Slots};

const SECRET_WORDS: [&str; 13] = [
    "SECRET",
    "TOKEN",
    "PASS",
    "KEY",
    "CREDENTIAL",
    "AUTH",
    "PRIVATE",
    "COOKIE",
    "SESSION",
    "SIGNATURE",
    "SALT",
    "DSN",
    "WEBHOOK",
];
/// How some well-known kinds of keys start.
const SECRET_STARTS: [&str; 7] = ["-----BEGIN", "eyJ", "ghp_", "github_pat_", "sk-", "xox", "AKIA"];

/// What a secret is stored as. Two bytes of its hash follow, which tell whether it is the same in
/// another run, and fit countless other values too.
pub const HIDDEN: &str = "(secret)";

pub struct Environment<'a> {
    /// Each one's name and value.
    pub variables: Vec<(&'a [u8], &'a [u8])>,
    pub is_whole: bool,
}

pub fn is_among(slots: Slots<'_>) -> bool {
    slots.of_kind(SlotKind::Environment).next().is_some()
}

pub fn among(slots: Slots<'_>) -> Option<Environment<'_>> {
    let slot = slots.tagged(SlotKind::Environment, 0)?;
    let strings =
        slot.data.split_inclusive(|&byte| byte == 0).filter_map(|it| it.strip_suffix(&[0]));
    let variables = strings.filter_map(|string| {
        let at = memchr::memchr(b'=', string)?;
        Some((&string[..at], &string[at + 1..]))
    });
    Some(Environment { variables: variables.collect(), is_whole: slot.status == SlotStatus::Read })
}

fn looks_secret(name: &[u8], value: &[u8]) -> bool {
    let has = |text: &[u8], word: &str| {
        memmem::find(&text.to_ascii_uppercase(), word.as_bytes()).is_some()
    };
    let after_scheme = memmem::find(value, b"://").map(|at| &value[at..]).unwrap_or_default();
    let is_of_password = name.ends_with(b"_PWD") || name.ends_with(b"_PW");
    is_of_password
        || SECRET_WORDS.iter().any(|word| has(name, word))
        || SECRET_STARTS.iter().any(|start| value.starts_with(start.as_bytes()))
        || after_scheme.contains(&b'@')
        || ["PASSWORD=", "TOKEN=", "SECRET=", "KEY=", "PWD="].iter().any(|word| has(value, word))
}

/// The same slots, with each value that looks like a secret hidden.
pub fn without_secrets(slots: Slots<'_>) -> Vec<u8> {
    let mut kept = slots.without(&[SlotKind::Environment]);
    let Some(Environment { variables, is_whole }) = among(slots) else { return kept };
    let mut strings = Vec::new();
    for (name, value) in variables {
        strings.extend([name, b"="].concat());
        if !value.is_empty() && looks_secret(name, value) {
            let hash = sha1_smol::Sha1::from(value).digest().bytes();
            strings.extend(format!("{HIDDEN}{:02x}{:02x}", hash[0], hash[1]).bytes());
        } else {
            strings.extend(value);
        }
        strings.push(0);
    }
    let status = if is_whole { SlotStatus::Read } else { SlotStatus::Cut };
    Slot { status, ..Slot::new(SlotKind::Environment, 0, &strings) }.append_to(&mut kept);
    kept
}
