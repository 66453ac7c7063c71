//! Colour, where it is wanted.

use owo_colors::Style;

use super::Append;

#[derive(Clone, Copy)]
pub enum Role {
    Faint,
    Call,
    Probe,
    Text,
    Error,
    Signal,
    Symbol,
}

/// The escape sequences that start each role, and the one that ends any. All empty without colour.
#[derive(Clone, Default)]
pub struct Palette {
    starts: [String; 7],
    end: String,
}

impl Palette {
    /// Without the sequences that colour it. Text from the target has none left.
    pub fn visible_length(painted: &[u8]) -> usize {
        let mut parts = painted.split(|&byte| byte == 0x1b);
        let after_sequence =
            |part: &[u8]| part.splitn(2, |&byte| byte == b'm').nth(1).map_or(0, <[u8]>::len);
        parts.next().map_or(0, <[u8]>::len) + parts.map(after_sequence).sum::<usize>()
    }

    pub fn new(colour: bool) -> Self {
        if !colour {
            return Self::default();
        }
        let plain = Style::new();
        let styles = [
            plain.dimmed(),
            plain.bold(),
            plain.bold().magenta(),
            plain.green(),
            plain.red(),
            plain.yellow(),
            plain.cyan(),
        ];
        Self {
            starts: styles.map(|style| style.prefix_formatter().to_string()),
            end: styles[0].suffix_formatter().to_string(),
        }
    }

    #[inline]
    pub fn paint(&self, out: &mut Vec<u8>, role: Role, write: impl FnOnce(&mut Vec<u8>)) {
        if self.end.is_empty() {
            return write(out);
        }
        out.text(&self.starts[role as usize]);
        write(out);
        out.text(&self.end);
    }
}
