//! HotSpot's packed numbers, and the table of lines that is made of them.

/// A number takes up to five bytes. One of the 64 highest values says that another byte follows,
/// and each byte counts 64 times as much as the one before.
#[derive(Clone, Copy)]
pub enum Encoding {
    Plain,
    /// Every byte is one more than it counts for.
    WithoutZeros,
}

impl Encoding {
    pub fn unsigned(self, bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
        const FIRST_THAT_GOES_ON: u8 = 192;
        let mut sum = 0_u32;
        for place in 0..5 {
            let byte = bytes.next()?;
            let digit = byte.checked_sub(matches!(self, Self::WithoutZeros).into())?;
            sum = sum.wrapping_add(u32::from(digit) << (6 * place));
            if byte < FIRST_THAT_GOES_ON {
                break;
            }
        }
        Some(sum)
    }

    /// The lowest bit is the sign.
    fn signed(self, bytes: &mut impl Iterator<Item = u8>) -> Option<i32> {
        let folded = self.unsigned(bytes)?;
        Some((folded >> 1).cast_signed() ^ -(folded & 1).cast_signed())
    }

    /// The line of the bytecode at `index`. The table's rows need not be in order.
    pub fn line_of(self, index: u32, mut table: impl Iterator<Item = u8>) -> Option<u32> {
        const END: u8 = 0;
        const LONG_STEP: u8 = 0xff;
        let (mut start, mut line, mut best) = (0_u32, 0_u32, None);
        loop {
            let (index_step, line_step) = match table.next()? {
                END => return best.map(|(_, line)| line),
                LONG_STEP => (self.signed(&mut table)?, self.signed(&mut table)?),
                both => (i32::from(both >> 3), i32::from(both & 7)),
            };
            (start, line) =
                (start.wrapping_add_signed(index_step), line.wrapping_add_signed(line_step));
            if start == index {
                return Some(line);
            } else if start < index && best.is_none_or(|(earlier, _)| start >= earlier) {
                best = Some((start, line));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_high_byte_takes_the_next_one_with_it() {
        let read = |encoding: Encoding, bytes: &[u8]| encoding.unsigned(&mut bytes.iter().copied());
        assert_eq!(read(Encoding::Plain, &[191, 9]), Some(191));
        assert_eq!(read(Encoding::Plain, &[200, 2]), Some(200 + 2 * 64));
        assert_eq!(read(Encoding::WithoutZeros, &[200, 2]), Some(199 + 64));
        assert_eq!(read(Encoding::WithoutZeros, &[0]), None);
        assert_eq!(read(Encoding::Plain, &[200]), None);
    }

    #[test]
    fn a_bytecode_has_the_line_of_the_last_row_that_starts_no_later() {
        // Line 40 from bytecode 0, line 42 from 9, and back to line 41 from 4.
        let table = [0xff, 0, 80, 9 << 3 | 2, 0xff, 9, 1, 0];
        let line = |index| Encoding::Plain.line_of(index, table.into_iter());
        assert_eq!([0, 3, 4, 8, 9, 50].map(line), [40, 40, 41, 41, 42, 42].map(Some));
    }
}
