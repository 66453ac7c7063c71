//! What Tab offers. The scripts in `completions/` pass on the command line and show the answer.
//!
//! It only reads, and what cannot be read offers nothing.

mod events;
mod kernel;
mod line;
mod quoting;
mod reply;
mod values;

use crate::cli::{self, Shell};
use line::{Line, WordUse};

/// A whole word that could stand at the cursor.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    text: String,
    help: String,
}

enum Answer {
    Offers(Vec<Offer>),
    /// The shell's own completion does these.
    Files,
    Folders,
    /// The command to trace starts at this word.
    Command(usize),
}

/// `words` are as typed, quotes and all, and the one at `cursor` ends at the cursor. bash also
/// tells the characters at which it `breaks` words.
pub fn complete(shell: Shell, words: &[String], cursor: usize, breaks: &str) -> Vec<String> {
    let typed = words.get(cursor).map_or("", String::as_str);
    let words: Vec<_> = words.iter().map(|word| quoting::read(word, "").value).collect();
    let word = words.get(cursor).map_or("", String::as_str);
    let mut definition = cli::definition();
    definition.build();
    let mut answer = answer(&Line::read(&definition, &words, cursor), word, cursor);
    if let Answer::Offers(offers) = &mut answer {
        offers.retain(|offer| offer.text.starts_with(word) && is_plain(&offer.text));
        offers.sort_unstable();
        offers.dedup_by(|a, b| a.text == b.text);
    }
    reply::lines(shell, answer, &quoting::read(typed, breaks))
}

fn answer(line: &Line<'_>, word: &str, cursor: usize) -> Answer {
    match line.place {
        WordUse::Option => Answer::Offers(options(line.command)),
        WordUse::Value { option, start } => match values::of(line, option, &word[start..]) {
            Answer::Offers(offers) => Answer::Offers(after(&word[..start], offers)),
            // Shells differ on whether a path can start in the middle of a word.
            answer if start > 0 => {
                let paths = values::paths(&word[start..], matches!(answer, Answer::Files));
                Answer::Offers(after(&word[..start], offers(paths)))
            }
            answer => answer,
        },
        WordUse::Command(start) => {
            let subcommands = line.command.get_subcommands().filter(|found| {
                line.may_be_subcommand && !found.is_hide_set() && found.get_name().starts_with(word)
            });
            let offer = |found: &clap::Command| described(found.get_name(), found.get_about());
            match subcommands.map(offer).collect::<Vec<_>>() {
                found if found.is_empty() || start != cursor => Answer::Command(start),
                found => Answer::Offers(found),
            }
        }
        WordUse::Nowhere => Answer::Offers(Vec::new()),
    }
}

fn options(command: &clap::Command) -> Vec<Offer> {
    let spellings = |option: &clap::Arg| {
        let equals = if option.is_require_equals_set() { "=" } else { "" };
        let long = option.get_long().map(|name| format!("--{name}{equals}"));
        let short = option.get_short().map(|letter| format!("-{letter}"));
        [long, short].map(|name| Some(described(name?, option.get_help())))
    };
    let shown = command.get_arguments().filter(|option| !option.is_hide_set());
    shown.flat_map(spellings).flatten().collect()
}

fn described(text: impl Into<String>, help: Option<impl ToString>) -> Offer {
    let help = help.map(|help| help.to_string()).filter(|help| is_plain(help));
    Offer { text: text.into(), help: help.unwrap_or_default() }
}

fn offers(texts: impl IntoIterator<Item = impl Into<String>>) -> Vec<Offer> {
    texts.into_iter().map(|text| Offer { text: text.into(), help: String::new() }).collect()
}

fn after(head: &str, mut offers: Vec<Offer>) -> Vec<Offer> {
    offers.iter_mut().for_each(|offer| offer.text.insert_str(0, head));
    offers
}

/// Names come from files that anyone could have made, and must not drive the terminal or reorder
/// what it shows.
fn is_plain(text: &str) -> bool {
    !text.contains(|c: char| {
        c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    })
}
