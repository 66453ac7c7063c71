//! Appending text and numbers to a buffer, without the cost of `fmt` on the hot path.

use std::io::Write;

use super::escape;

pub trait Append {
    fn text(&mut self, text: &str);
    fn number(&mut self, number: impl itoa::Integer);
    fn hex(&mut self, number: u64);
    /// `value` divided by ten to the power of `decimals`, right-aligned in `width`.
    fn fixed(&mut self, value: u64, decimals: u32, width: usize);
    fn pad_to(&mut self, size: usize);
    fn format(&mut self, arguments: std::fmt::Arguments<'_>);
}

impl Append for Vec<u8> {
    #[inline]
    fn text(&mut self, text: &str) {
        self.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn number(&mut self, number: impl itoa::Integer) {
        self.text(itoa::Buffer::new().format(number));
    }

    fn hex(&mut self, number: u64) {
        self.text("0x");
        let digits = (number.max(1).ilog2() / 4 + 1) as usize;
        self.extend(
            (0..digits)
                .rev()
                .map(|digit| escape::HEX_DIGITS[(number >> (4 * digit)) as usize & 0xf]),
        );
    }

    #[inline]
    fn fixed(&mut self, mut value: u64, decimals: u32, width: usize) {
        let digits = value.checked_ilog10().unwrap_or(0).max(decimals) + 1;
        self.pad_to(self.len() + width.max(digits as usize + 1));
        for (index, place) in (0..=digits).zip(self.iter_mut().rev()) {
            if index == decimals {
                *place = b'.';
            } else {
                (*place, value) = (b'0' + (value % 10) as u8, value / 10);
            }
        }
    }

    #[inline]
    fn pad_to(&mut self, size: usize) {
        // A copy of a fixed size needs no call.
        while self.len() < size {
            self.extend_from_slice(&[b' '; 16]);
            self.truncate(size);
        }
    }

    fn format(&mut self, arguments: std::fmt::Arguments<'_>) {
        let _ = self.write_fmt(arguments);
    }
}
