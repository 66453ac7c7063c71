//! Matching function names: plain, mangled or demangled, with or without a glob.

use anyhow::{Result, bail};
use wildmatch::WildMatch;

use crate::binary::readable_name;
use crate::model::{FileAddress, parse_integer};

/// The FUNCTION of an event, taken apart.
pub struct Form<'a> {
    pub name: &'a str,
    pub version: Option<&'a str>,
    pub offset: u64,
    pub line: Option<u64>,
    pub only_return: bool,
}

impl<'a> Form<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let stripped = text.strip_suffix("%return").or_else(|| text.strip_suffix("__return"));
        let mut form = Self {
            name: stripped.unwrap_or(text).trim(),
            version: None,
            offset: 0,
            line: None,
            only_return: stripped.is_some(),
        };
        let number_after = |name: &'a str, mark| {
            let (before, after) = name.rsplit_once(mark)?;
            Some((before.trim(), u64::try_from(parse_integer(after.trim())?).ok()?))
        };
        if let Some((name, offset)) = number_after(form.name, '+') {
            (form.name, form.offset) = (name, offset);
        } else if let Some((file, line)) = number_after(form.name, ':') {
            (form.name, form.line) = (file, Some(line));
        }
        if let Some((name, version)) = form.name.split_once('@')
            && form.line.is_none()
        {
            (form.name, form.version) = (name, Some(version.trim_start_matches('@')));
        }
        if form.only_return && (form.offset > 0 || form.line.is_some()) {
            bail!("only a whole function returns, not a line or an offset");
        }
        Ok(form)
    }

    /// Set where the name is an address in the file.
    pub fn address(&self) -> Option<FileAddress> {
        let digits = self.name.strip_prefix("0x").or_else(|| self.name.strip_prefix("0X"))?;
        Some(FileAddress(u64::from_str_radix(digits, 16).ok()?.checked_add(self.offset)?))
    }

    /// The name of the event for a function that matched.
    pub fn label(&self, function: &str) -> String {
        let version = self.version.map(|version| format!("@{version}"));
        let offset = (self.offset > 0).then(|| format!("+{}", self.offset));
        let parts =
            [Some(function.into()), version, offset, self.only_return.then(|| "__return".into())];
        parts.into_iter().flatten().collect()
    }
}

pub struct Pattern {
    text: String,
    glob: Option<WildMatch>,
    /// A word that any mangled form of a matching name holds.
    word: String,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let plain = without_templates(text);
        let last = plain.rsplit("::").next().unwrap_or_default();
        let is_word = last.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !last.starts_with("operator");
        // Go writes a method as (*T).name, and C++ has operator*.
        let is_glob = text.replace("(*", "").replace("operator*", "").contains(['*', '?']);
        // Classes of the standard library have short codes in place of their names.
        let word = if is_word && !text.starts_with("std::") { last } else { "" };
        Self { text: text.into(), glob: is_glob.then(|| WildMatch::new(text)), word: word.into() }
    }

    pub fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// The last part of the name, if every match has it as one word.
    pub fn word(&self) -> Option<&str> {
        Some(self.word.as_str()).filter(|word| !word.is_empty() && !self.is_glob())
    }

    pub fn fits(&self, name: &str) -> bool {
        self.glob.as_ref().map_or(name == self.text, |glob| glob.matches(name))
    }

    /// The name by which `symbol` matches, if it does.
    pub fn matches(&self, symbol: &[u8]) -> Option<String> {
        let raw =
            str::from_utf8(symbol).ok().filter(|raw| raw.contains(&self.word) || self.is_glob())?;
        let readable = readable_name(symbol);
        if self.fits(&readable) {
            return Some(readable);
        }
        (self.fits(raw)
            || (readable.contains(['<', '[']) && self.fits(&without_templates(&readable))))
        .then(|| if self.is_glob() { readable } else { self.text.clone() })
    }
}

/// `a<b>::c<d>` as `a::c`, and Go's `a.b[c]` as `a.b`.
fn without_templates(name: &str) -> String {
    let (name, operator) = name.split_at(name.find("operator").unwrap_or(name.len()));
    let mut depth = 0_usize;
    let outside = |&character: &char| {
        depth += usize::from(matches!(character, '<' | '['));
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(matches!(character, '>' | ']')));
        is_outside
    };
    let bare: String = name.chars().filter(outside).collect();
    // Rust writes a function's own parameters as ::<T>.
    let bare = bare.replace("::::", "::");
    format!("{}{operator}", if operator.is_empty() { bare.trim_end_matches("::") } else { &bare })
}
