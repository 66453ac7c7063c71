//! The entries that `getdents` returns.

use super::Decoder;
use super::memory::{Memory, Raw, string};
use crate::abi::Content;
use crate::abi::constants::file::ENTRY_TYPE;
use crate::model::{ByteStyle, Value};

const LONGEST_NAME: usize = 256;

impl<'a> Decoder<'a> {
    /// Unless it is shown whole, a listing is summed up by its number of entries.
    pub(super) fn directory(
        &self,
        content: Content,
        address: u64,
        size: usize,
        memory: Memory<'a>,
    ) -> Value {
        let Some(listing) = memory.exactly(address, size) else {
            let address = Value::Address(address);
            return if self.options.is_unabridged {
                address
            } else {
                address.commented("0+ entries".into())
            };
        };
        let is_wide = content == Content::Directory64;
        let word = if is_wide { 8 } else { self.word() };
        let name_at = 2 * word + 2 + usize::from(is_wide);
        let (mut rest, mut count, mut entries) = (listing, 0, Vec::new());
        let mut flaw = None;
        while rest.len() >= name_at {
            let length = Raw(rest).unsigned(2 * word, 2) as usize;
            if self.options.is_unabridged {
                entries.push(entry(Raw(rest), word, name_at, length));
            }
            count += 1;
            flaw = length_flaw(length, name_at, rest.len());
            rest = if length < name_at { &[] } else { Raw(rest).from(length) };
        }
        if !self.options.is_unabridged {
            let mut summary = Value::Address(address);
            if let Some(flaw) = &flaw {
                summary = summary.commented(format!("d_reclen {flaw}"));
            }
            let is_partial =
                !rest.is_empty() || flaw.is_some_and(|flaw| flaw.ends_with("underflow"));
            let more = if is_partial { "+" } else { "" };
            return summary.commented(format!("{count}{more} entries"));
        }
        entries.extend((!rest.is_empty()).then(|| Value::bytes(rest, false, ByteStyle::Binary)));
        Value::list(entries)
    }
}

/// What is wrong with an entry's length, where `left` bytes of the listing remain.
fn length_flaw(length: usize, name_at: usize, left: usize) -> Option<String> {
    if length < name_at {
        return Some(format!("{} bytes underflow", name_at - length));
    }
    (length > left).then(|| format!("{} bytes overflow", length - left))
}

/// The older form has its type in its last byte, and the newer one before its name.
fn entry(raw: Raw<'_>, word: usize, name_at: usize, length: usize) -> Value {
    let stated = Value::Uint(length as u64);
    let stated =
        length_flaw(length, name_at, raw.0.len()).into_iter().fold(stated, Value::commented);
    let mut fields = vec![
        ("d_ino", Value::Uint(raw.unsigned(0, word))),
        ("d_off", Value::Uint(raw.unsigned(word, word))),
        ("d_reclen", stated),
    ];
    let kind = |at| ("d_type", Value::constant(raw.unsigned(at, 1), &ENTRY_TYPE));
    let is_wide = name_at % 2 == 1;
    let name = raw.slice(name_at, length.saturating_sub(name_at + usize::from(!is_wide)));
    fields.extend(is_wide.then(|| kind(name_at - 1)));
    if !name.is_empty() {
        fields.push(("d_name", string(name, LONGEST_NAME.min(name.len() - 1))));
    }
    fields.extend(
        (!is_wide && (name_at + 1..=raw.0.len()).contains(&length)).then(|| kind(length - 1)),
    );
    Value::record(fields)
}
