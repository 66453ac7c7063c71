//! Bytes from the target, written so that they stay text.

use super::Append;

pub const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

/// Which strings are written in hexadecimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HexMode {
    #[default]
    None,
    /// None, but a byte that needs an escape gets a hexadecimal one.
    Escapes,
    /// Those with a byte that is neither printable nor white space.
    Binary,
    All,
}

pub fn hex_byte(out: &mut Vec<u8>, byte: u8) {
    out.extend([HEX_DIGITS[usize::from(byte >> 4)], HEX_DIGITS[usize::from(byte & 0xf)]]);
}

/// Whether all are printable, and need no escape between quotes.
#[inline]
pub fn is_plain(bytes: &[u8]) -> bool {
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') & (*byte != b'"') & (*byte != b'\\');
    // Without an early exit, a chunk takes one step.
    let is_plain_chunk =
        |chunk: &[u8; 8]| chunk.iter().fold(true, |all, byte| all & is_plain(byte));
    match bytes.last_chunk() {
        Some(last) => is_plain_chunk(last) && bytes.as_chunks().0.iter().all(is_plain_chunk),
        None => bytes.iter().all(is_plain),
    }
}

/// The inside of a C string literal. Bytes in `reserved` are escaped too.
pub fn c_string(out: &mut Vec<u8>, bytes: &[u8], mode: HexMode, reserved: &[u8]) {
    let is_binary = |byte: &u8| !matches!(byte, b' '..=b'~' | b'\t'..=b'\r');
    if mode == HexMode::All || (mode == HexMode::Binary && bytes.iter().any(is_binary)) {
        for &byte in bytes {
            out.text("\\x");
            hex_byte(out, byte);
        }
        return;
    }
    if reserved.is_empty() && is_plain(bytes) {
        return out.raw(bytes);
    }
    for (index, &byte) in bytes.iter().enumerate() {
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            b'\t'..=b'\r' => out.extend([b'\\', b"tnvfr"[usize::from(byte - b'\t')]]),
            b' '..=b'~' if !reserved.contains(&byte) => out.push(byte),
            _ if mode == HexMode::Escapes => {
                out.text("\\x");
                hex_byte(out, byte);
            }
            _ => {
                // A short escape would swallow a digit that follows it.
                let in_full = matches!(bytes.get(index + 1), Some(b'0'..=b'7'));
                out.push(b'\\');
                out.extend((in_full || byte >= 0o100).then_some(b'0' + (byte >> 6)));
                out.extend((in_full || byte >= 0o10).then_some(b'0' + (byte >> 3 & 7)));
                out.push(b'0' + (byte & 7));
            }
        }
    }
}

/// A name that stands without quotes: letters of any script pass, and nothing else beyond ASCII.
pub fn name(out: &mut Vec<u8>, bytes: &[u8]) {
    if is_plain(bytes) {
        return out.raw(bytes);
    }
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let mut encoded = [0; 4];
            let encoded = character.encode_utf8(&mut encoded).as_bytes();
            match character {
                '\\' => out.text("\\\\"),
                _ if matches!(character, ' '..='~') || character.is_alphanumeric() => {
                    out.extend_from_slice(encoded)
                }
                _ => c_string(out, encoded, HexMode::All, b""),
            }
        }
        c_string(out, chunk.invalid(), HexMode::All, b"");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Reads C escapes as a compiler would.
    fn unescape(mut text: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        while let Some((&first, rest)) = text.split_first() {
            let octal =
                rest.iter().take(3).take_while(|digit| matches!(digit, b'0'..=b'7')).count();
            let number = |digits: &[u8], radix| {
                u8::from_str_radix(str::from_utf8(digits).unwrap(), radix).unwrap()
            };
            let (byte, used) = match (first, rest.first()) {
                (b'\\', Some(b'x')) => (number(&rest[1..3], 16), 3),
                (b'\\', _) if octal > 0 => (number(&rest[..octal], 8), octal),
                (b'\\', Some(letter)) => (
                    b"tnvfr"
                        .iter()
                        .position(|known| known == letter)
                        .map_or(*letter, |at| 9 + at as u8),
                    1,
                ),
                _ => (first, 0),
            };
            bytes.push(byte);
            text = &rest[used..];
        }
        bytes
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(1000))]

        #[test]
        fn a_string_is_printable_and_reads_back_whole(bytes in prop::collection::vec(prop_oneof![any::<u8>(), b'0'..=b'9', 0..32_u8], 0..24)) {
            for mode in [HexMode::None, HexMode::Binary, HexMode::All] {
                let mut out = Vec::new();
                c_string(&mut out, &bytes, mode, b"<>");
                prop_assert!(out.iter().all(|byte| matches!(byte, b' '..=b'~')));
                prop_assert_eq!(&unescape(&out), &bytes);
            }
        }

        #[test]
        fn a_name_holds_no_control_and_reads_back_whole(text in "[a\\\\é\u{1b}\u{9b}\u{202e}\n]{0,8}", tail in prop::collection::vec(any::<u8>(), 0..4)) {
            let (bytes, mut out) = ([text.as_bytes(), &tail].concat(), Vec::new());
            name(&mut out, &bytes);
            let is_dangerous = |c: char| c.is_control() || c == '\u{202e}';
            prop_assert!(!str::from_utf8(&out).unwrap().contains(is_dangerous));
            prop_assert_eq!(unescape(&out), bytes);
        }
    }
}
