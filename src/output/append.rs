//! Appending text and numbers to a buffer, without the cost of `fmt` on the hot path.

use std::io::Write;

use super::escape;

pub trait Append {
    fn raw(&mut self, bytes: &[u8]);
    fn text(&mut self, text: &str);
    fn number(&mut self, number: impl itoa::Integer);
    fn hex(&mut self, number: u64);
    /// `value` divided by ten to the power of `decimals`, right-aligned in `width`.
    fn fixed(&mut self, value: u64, decimals: u32, width: usize);
    fn pad_to(&mut self, size: usize);
    fn format(&mut self, arguments: std::fmt::Arguments<'_>);
}

impl Append for Vec<u8> {
    /// `extend_from_slice` makes a call to see whether there is room, unless the build optimises across crates.
    #[inline]
    fn raw(&mut self, bytes: &[u8]) {
        if self.capacity() - self.len() < bytes.len() {
            self.reserve(bytes.len());
        }
        // SAFETY: there is room for them, and all are written before they count.
        unsafe {
            bytes.as_ptr().copy_to_nonoverlapping(self.as_mut_ptr().add(self.len()), bytes.len());
            self.set_len(self.len() + bytes.len());
        }
    }

    #[inline]
    fn text(&mut self, text: &str) {
        self.raw(text.as_bytes());
    }

    #[inline]
    fn number(&mut self, number: impl itoa::Integer) {
        self.text(itoa::Buffer::new().format(number));
    }

    #[inline]
    fn hex(&mut self, number: u64) {
        let count = number.max(1).ilog2() / 4 + 1;
        let (mut rest, mut text) = (number << (64 - 4 * count), *b"0x0000000000000000");
        for digit in &mut text[2..] {
            (*digit, rest) = (escape::HEX_DIGITS[(rest >> 60) as usize], rest << 4);
        }
        // A copy of a fixed size needs no call.
        self.raw(&text);
        self.truncate(self.len() - 16 + count as usize);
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
        while self.len() < size {
            self.raw(&[b' '; 16]);
            self.truncate(size);
        }
    }

    fn format(&mut self, arguments: std::fmt::Arguments<'_>) {
        let _ = self.write_fmt(arguments);
    }
}
