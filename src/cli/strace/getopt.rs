//! Splitting a command line as getopt_long(3) does, with its messages. clap's rules and words differ.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    Value,
    /// Only after an `=`.
    OptionalValue,
}

/// A long option: its name, what it takes, and the key that it is known by.
pub type Long = (&'static str, Takes, &'static str);

pub struct Found {
    /// A short option's letter, or a long one's key.
    pub key: String,
    /// As messages name it.
    pub name: String,
    pub value: Option<OsString>,
}

pub struct Options<'a> {
    /// Each letter, with a colon after those that take a value.
    pub short: &'static str,
    pub long: &'static [Long],
    /// What is left once the options end.
    pub rest: &'a [OsString],
    /// The letters that are left of the present word.
    pub letters: &'a [u8],
}

impl Options<'_> {
    /// None at the first word that is no option.
    pub fn next(&mut self) -> Result<Option<Found>, String> {
        if self.letters.is_empty() {
            let Some((word, rest)) = self.rest.split_first() else { return Ok(None) };
            let [b'-', after @ ..] = word.as_bytes() else { return Ok(None) };
            if after.is_empty() {
                return Ok(None);
            }
            self.rest = rest;
            match after {
                b"-" => return Ok(None),
                [b'-', long @ ..] => return self.long(long).map(Some),
                letters => self.letters = letters,
            }
        }
        let letter = char::from(self.letters[0]);
        self.letters = &self.letters[1..];
        let place = if letter == ':' { None } else { self.short.find(letter) };
        let place = place.ok_or_else(|| format!("invalid option -- '{letter}'"))?;
        let mut value = None;
        if self.short[place + 1..].starts_with(':') {
            value = Some(match std::mem::take(&mut self.letters) {
                [] => self.word().ok_or(format!("option requires an argument -- '{letter}'"))?,
                attached => OsStr::from_bytes(attached).into(),
            });
        }
        Ok(Some(Found { key: letter.into(), name: format!("-{letter}"), value }))
    }

    fn word(&mut self) -> Option<OsString> {
        self.rest.split_off_first().cloned()
    }

    fn long(&mut self, word: &[u8]) -> Result<Found, String> {
        let mut parts = word.splitn(2, |&byte| byte == b'=');
        let typed = String::from_utf8_lossy(parts.next().unwrap_or_default());
        let mut value = parts.next().map(|value| OsStr::from_bytes(value).to_owned());
        let begun: Vec<_> = self.long.iter().filter(|long| long.0.starts_with(&*typed)).collect();
        let word = String::from_utf8_lossy(word);
        let &(name, takes, key) = match (begun.iter().find(|long| long.0 == typed), &begun[..]) {
            (Some(exact), _) => *exact,
            (None, []) => return Err(format!("unrecognized option '--{word}'")),
            (None, [first, others @ ..]) if others.iter().all(|other| other.2 == first.2) => *first,
            (None, all) => {
                let names: String = all.iter().map(|long| format!(" '--{}'", long.0)).collect();
                return Err(format!("option '--{word}' is ambiguous; possibilities:{names}"));
            }
        };
        if takes == Takes::Nothing && value.is_some() {
            return Err(format!("option '--{name}' doesn't allow an argument"));
        }
        if takes == Takes::Value && value.is_none() {
            value = Some(self.word().ok_or(format!("option '--{name}' requires an argument"))?);
        }
        Ok(Found { key: key.into(), name: format!("--{name}"), value })
    }
}
