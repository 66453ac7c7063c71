//! The three forms of line table. Each maps the offset of an instruction, in bytes, to how far
//! its line is from the function's first.

/// None where the instruction has no line, or the copy of the table ends before it.
pub fn distance(minor: u64, (table, is_whole): (&[u8], bool), offset: u64) -> Option<i64> {
    match minor {
        9 => by_steps(table, is_whole, offset),
        10 => by_ranges(table, offset),
        _ => by_locations(table, offset),
    }
}

/// Each pair moves on by some bytes, and then by some lines.
fn by_steps(table: &[u8], is_whole: bool, offset: u64) -> Option<i64> {
    let (mut start, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        start += u64::from(bytes);
        if start > offset {
            return Some(line);
        }
        line += i64::from(lines as i8);
    }
    is_whole.then_some(line)
}

/// Each pair is the size of a range, and the change of line that it brings.
fn by_ranges(table: &[u8], offset: u64) -> Option<i64> {
    const NO_LINE: i8 = i8::MIN;
    let (mut end, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        let has_line = lines as i8 != NO_LINE;
        end += u64::from(bytes);
        line += if has_line { i64::from(lines as i8) } else { 0 };
        if end > offset {
            return has_line.then_some(line);
        }
    }
    None
}

/// Only an entry's first byte has its top bit set. That byte holds its form and its size.
fn by_locations(table: &[u8], offset: u64) -> Option<i64> {
    const NO_LINE: u8 = 15;
    let (mut end, mut line) = (0, 0_i64);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        end += 2 * u64::from((entry[0] & 7) + 1);
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_number(&entry[1..])?,
            _ => 0,
        };
        if end > offset {
            return (form != NO_LINE).then_some(line);
        }
    }
    None
}

/// Six bits to a byte, the lowest first. The seventh says that more follow, and the sign is bit 0.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 64 == 0)?;
    let number = bytes[..=last].iter().rfold(0, |number, byte| number << 6 | i64::from(byte & 63));
    Some(if number & 1 == 1 { -(number >> 1) } else { number >> 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_was_cut_gives_no_line_past_its_end() {
        // Each has four bytes of code one line down, and then four more 100 lines further.
        let tables: [(u64, &[u8], usize); 3] = [
            (9, &[0, 1, 4, 100], 2),
            (10, &[4, 1, 4, 100], 2),
            (11, &[0xd9, 0, 0, 0xe9, 64 | 8, 3], 5),
        ];
        for (minor, table, cut) in tables {
            let lines = [2, 4].map(|offset| distance(minor, (table, true), offset));
            assert_eq!(lines, [Some(1), Some(101)], "3.{minor}");
            assert_eq!(distance(minor, (&table[..cut], false), 4), None, "3.{minor}");
        }
    }
}
