//! Takes out of a text what is new in every run: ids, temporary names and chosen ports.

use std::net::SocketAddr;

use rustc_hash::FxHashSet;

use super::Run;

const FIRST_CHOSEN_PORT: u16 = 32768;
/// A lower id could as well be any other number.
pub const LOWEST_DISTINCT_ID: u32 = 100;

pub struct Plain<'a> {
    run: &'a Run,
    temporary: FxHashSet<&'a str>,
}

fn is_in_name(character: char) -> bool {
    !matches!(character, '/' | ' ' | ':' | '=' | ',' | '\'' | '"')
}

impl<'a> Plain<'a> {
    /// A name that both runs use is no temporary one.
    pub fn new(run: &'a Run, other: &Run) -> Self {
        let subjects = other.facts.keys().map(|topic| &topic.subject);
        let shared: FxHashSet<_> = subjects.flat_map(|subject| subject.split('/')).collect();
        Self {
            run,
            temporary: run
                .made
                .iter()
                .map(|name| &**name)
                .filter(|name| !shared.contains(name))
                .collect(),
        }
    }

    pub fn text(&self, text: &str) -> String {
        if let Ok(address) = text.parse::<SocketAddr>() {
            let is_chosen = self.run.has_chosen_ports && address.port() >= FIRST_CHOSEN_PORT;
            return if is_chosen {
                format!("{}*", text.trim_end_matches(|it: char| it.is_ascii_digit()))
            } else {
                text.into()
            };
        }
        let mut plain = String::new();
        for (is_name, part) in runs(text, is_in_name) {
            if is_name && self.temporary.contains(part) {
                plain.push('*');
                continue;
            }
            for (_, piece) in runs(part, |character| character.is_ascii_digit()) {
                let is_in_proc = plain.ends_with("/proc/") || plain.ends_with("/task/");
                let is_id = piece.parse().is_ok_and(|id| {
                    (is_in_proc || id >= LOWEST_DISTINCT_ID) && self.run.ids.contains(&id)
                });
                let is_descriptor = plain.ends_with("/fd/") || plain.ends_with("/fdinfo/");
                plain.push_str(if is_id || is_descriptor { "*" } else { piece });
            }
        }
        plain
    }
}

/// Cuts a text where the test's answer changes.
fn runs(mut text: &str, test: fn(char) -> bool) -> impl Iterator<Item = (bool, &str)> {
    std::iter::from_fn(move || {
        let passes = test(text.chars().next()?);
        let (run, rest) =
            text.split_at(text.find(|character| test(character) != passes).unwrap_or(text.len()));
        text = rest;
        Some((passes, run))
    })
}
