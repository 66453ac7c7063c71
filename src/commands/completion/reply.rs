//! The answer as the scripts read it: a line that says what follows, then one line for each offer.

use super::quoting::Word;
use super::{Answer, Offer};
use crate::cli::Shell;

/// More must follow a word that ends so. fish has the same rule built in.
const STEM_ENDS: [char; 4] = [':', '=', '/', ','];

pub fn lines(shell: Shell, answer: Answer, word: &Word) -> Vec<String> {
    let offers = match answer {
        Answer::Offers(offers) => offers,
        Answer::Files => return vec!["files".into()],
        Answer::Folders => return vec!["folders".into()],
        Answer::Command(start) => return vec!["command".into(), start.to_string()],
    };
    let are_stems = offers.iter().all(|offer| offer.text.ends_with(STEM_ENDS));
    let listed_from = word.value.rfind(STEM_ENDS).map_or(0, |at| at + 1);
    let line = |Offer { text, help }: &Offer| match shell {
        Shell::Bash => word.continued(text),
        Shell::Fish => format!("{text}\t{help}"),
        Shell::Zsh if help.is_empty() => format!("{text}\t{}", &text[listed_from..]),
        Shell::Zsh => format!("{text}\t{:<22} -- {help}", &text[listed_from..]),
    };
    let kind = if are_stems { "stems" } else { "words" };
    [kind.into()].into_iter().chain(offers.iter().map(line)).collect()
}
