//! Tables that give names to numbers and bits.

/// `text` applies where the bits under `mask` equal `value`.
#[derive(Debug, PartialEq, Eq)]
pub struct Name {
    pub value: u64,
    pub mask: u64,
    pub text: &'static str,
}

impl Name {
    /// A constant or a flag. A zero names the absence of every flag.
    pub const fn plain(text: &'static str, value: u64) -> Self {
        Self { value, mask: if value == 0 { u64::MAX } else { value }, text }
    }

    /// Names no value. At the head of a table, it is what the table's names start with.
    pub const fn label(text: &'static str) -> Self {
        Self { value: u64::MAX, mask: 0, text }
    }
}

/// In printing order. A flag made of several bits comes before its parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Names(pub &'static [Name]);

impl Names {
    pub fn find(&self, value: u64) -> Option<&'static str> {
        self.0.iter().find(|name| name.value == value && name.mask != 0).map(|name| name.text)
    }

    /// Calls `each` with the name of every flag set in `bits`, and returns the bits left unnamed.
    #[inline]
    pub fn split(&self, bits: u64, mut each: impl FnMut(&'static str)) -> u64 {
        let mut named = 0;
        for name in self.0 {
            if bits & name.mask == name.value && named & name.mask == 0 {
                each(name.text);
                named |= name.mask;
            }
        }
        bits & !named
    }

    /// What stands for a value without a name. A label may place its question marks itself.
    pub fn unknown(&self) -> String {
        let prefix = self.prefix();
        if prefix.contains('?') { prefix.to_owned() } else { format!("{prefix}???") }
    }

    /// What the names start with, such as `AF_`.
    pub fn prefix(&self) -> &'static str {
        let (Some(first), Some(last)) = (self.0.first(), self.0.last()) else { return "" };
        if first.mask == 0 {
            return first.text;
        }
        let shared = first.text.bytes().zip(last.text.bytes()).take_while(|(a, b)| a == b).count();
        let end = first.text[..shared].rfind('_').or_else(|| first.text.find('_'));
        &first.text[..end.map_or(0, |at| at + 1)]
    }
}
