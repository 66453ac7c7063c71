//! A shell's quotes and backslashes, read and written without evaluating anything.

/// One word, which may be unfinished.
pub struct Word {
    pub value: String,
    /// The quote that is still open at its end.
    open: Option<char>,
    /// The end of the word as typed, which bash replaces: from an open quote or the last break on.
    replaced: String,
    ends_in_backslash: bool,
}

pub fn read(typed: &str, breaks: &str) -> Word {
    let (mut value, mut open, mut is_escaped) = (String::new(), None, false);
    let (mut after_break, mut after_quote) = (0, 0);
    for (at, c) in typed.char_indices() {
        match (open, c) {
            _ if is_escaped => {
                value.extend((open.is_some() && !"$`\"\\".contains(c)).then_some('\\'));
                value.push(c);
                is_escaped = false;
            }
            (None | Some('"'), '\\') => is_escaped = true,
            (None, '\'' | '"') => (open, after_quote) = (Some(c), at + 1),
            _ if open == Some(c) => open = None,
            _ => {
                value.push(c);
                if open.is_none() && breaks.contains(c) {
                    // These two stay with what follows them.
                    after_break = if "$@".contains(c) { at } else { at + c.len_utf8() };
                }
            }
        }
    }
    let replaced = typed[if open.is_some() { after_quote } else { after_break }..].into();
    Word { value, open, replaced, ends_in_backslash: is_escaped }
}

impl Word {
    /// What bash must insert for the word to become `value`, which starts as it does.
    pub fn continued(&self, value: &str) -> String {
        let mut text = self.replaced.clone();
        text.truncate(text.len() - usize::from(self.ends_in_backslash));
        text.reserve(value.len());
        for c in value[self.value.len()..].chars() {
            match (self.open, c) {
                _ if c.is_ascii_alphanumeric() || c == '_' => text.push(c),
                (Some('\''), '\'') => text.push_str(r"'\''"),
                // Between double quotes, a backslash before it would stay.
                (Some('"'), '!') => text.push_str(r#""\!""#),
                (Some('"'), '$' | '`' | '"' | '\\') => text.extend(['\\', c]),
                (None, _) if c.is_ascii() && !"-+./:,=%@".contains(c) => text.extend(['\\', c]),
                _ => text.push(c),
            }
        }
        // readline takes a quote at the end for the closing one, and then adds none.
        text.extend(self.open.filter(|&quote| text.ends_with(quote)));
        text
    }
}
