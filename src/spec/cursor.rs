//! A position in the text of one option, and errors that point into it.

use std::ops::Range;
use std::rc::Rc;

use unicode_width::UnicodeWidthStr;

use crate::error::Failure;

/// A stretch of an option's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    text: Rc<str>,
    range: Range<usize>,
}

impl Span {
    pub fn as_str(&self) -> &str {
        &self.text[self.range.clone()]
    }

    /// A usage error that shows the option with carets under this stretch.
    pub fn error(&self, message: impl AsRef<str>) -> anyhow::Error {
        let printable = |text: &str| text.replace(char::is_control, " ");
        let indent = " ".repeat(printable(&self.text[..self.range.start]).width());
        let carets = "^".repeat(printable(self.as_str()).width().max(1));
        Failure::usage(format!(
            "{}\n    {}\n    {indent}{carets}",
            message.as_ref(),
            printable(&self.text)
        ))
    }
}

#[derive(Clone)]
pub struct Cursor {
    text: Rc<str>,
    at: usize,
}

impl Cursor {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), at: 0 }
    }

    fn skip_spaces(&mut self) {
        self.at = self.text.len() - self.text[self.at..].trim_start().len();
    }

    pub fn rest(&self) -> &str {
        self.text[self.at..].trim_start()
    }

    pub fn is_done(&self) -> bool {
        self.rest().is_empty()
    }

    /// The next character, or the end.
    pub fn here(&mut self) -> Span {
        self.skip_spaces();
        let size = self.rest().chars().next().map_or(0, char::len_utf8);
        Span { text: self.text.clone(), range: self.at..self.at + size }
    }

    /// From where `start` begins up to the cursor.
    pub fn since(&self, start: &Span) -> Span {
        let end = self.text[..self.at].trim_end().len().max(start.range.start);
        Span { text: self.text.clone(), range: start.range.start..end }
    }

    /// Moves past `token` if it comes next, in any letter case.
    pub fn accept(&mut self, token: &str) -> bool {
        self.skip_spaces();
        let found =
            self.rest().get(..token.len()).is_some_and(|next| next.eq_ignore_ascii_case(token));
        self.at += if found { token.len() } else { 0 };
        found
    }

    /// The text up to one of `stops`, without the spaces around it.
    pub fn word(&mut self, stops: &[char]) -> Span {
        let start = self.here();
        self.at += self.rest().find(stops).unwrap_or(self.rest().len());
        self.since(&start)
    }

    /// A value that may hold slashes, and so runs up to a comma, less any slash at its end.
    pub fn value_with_slashes(&mut self) -> anyhow::Result<(String, Span)> {
        if self.rest().starts_with('"') {
            return self.value(&[]);
        }
        let start = self.here();
        let whole = self.rest().split(',').next().unwrap_or_default().trim_end();
        self.at += whole.strip_suffix('/').unwrap_or(whole).len();
        let span = self.since(&start);
        Ok((span.as_str().to_owned(), span))
    }

    /// The text up to the closing `quote`, which it moves past.
    pub fn rest_of_quote(&mut self, quote: char) -> Option<String> {
        let (inside, _) = self.text[self.at..].split_once(quote)?;
        self.at += inside.len() + quote.len_utf8();
        Some(inside.into())
    }

    /// A word, or text in double quotes, where `\"` is a quote and `\\` a backslash.
    pub fn value(&mut self, stops: &[char]) -> anyhow::Result<(String, Span)> {
        let start = self.here();
        if !self.accept("\"") {
            let word = self.word(stops);
            return Ok((word.as_str().to_owned(), word));
        }
        let mut value = String::new();
        let text = self.text.clone();
        let mut characters = text[self.at..].char_indices().peekable();
        while let Some((offset, character)) = characters.next() {
            match character {
                '"' => {
                    self.at += offset + 1;
                    return Ok((value, self.since(&start)));
                }
                '\\' => value.push(
                    characters.next_if(|(_, next)| "\"\\".contains(*next)).map_or('\\', |(_, c)| c),
                ),
                other => value.push(other),
            }
        }
        Err(start.error("this quote is never closed"))
    }
}
