//! Strings and bytes objects, from copies that start at their lengths.

use super::layout::{ASCII, BYTES_DATA, COMPACT, LENGTH, Layout, STRING_STATE};
use crate::model::little_endian;

fn length(copy: &[u8]) -> Option<usize> {
    usize::try_from(little_endian(copy.get(..8)?)).ok()
}

/// As much of a bytes object's contents as was copied, and whether that is all.
pub fn bytes(copy: &[u8]) -> Option<(&[u8], bool)> {
    let (data, length) = (copy.get((BYTES_DATA - LENGTH) as usize..)?, length(copy)?);
    Some((&data[..length.min(data.len())], length <= data.len()))
}

/// A string's characters, and the size of each. None unless it is whole and in the usual form.
pub fn characters<'a>(copy: &'a [u8], layout: &Layout) -> Option<(&'a [u8], usize)> {
    let state = little_endian(copy.get((STRING_STATE - LENGTH) as usize..)?.get(..2)?)
        >> layout.string_shift;
    let size = (state >> 2 & 7) as usize;
    if state & COMPACT == 0 || ![1, 2, 4].contains(&size) {
        return None;
    }
    let start = layout.characters[usize::from(state & ASCII == 0)] - layout.header - LENGTH;
    Some((copy.get(start as usize..)?.get(..length(copy)?.checked_mul(size)?)?, size))
}

/// As UTF-8, but for the surrogates by which Python keeps the other bytes of a file's name.
pub fn encode((characters, size): (&[u8], usize)) -> Vec<u8> {
    let mut text = Vec::with_capacity(characters.len());
    for number in characters.chunks_exact(size).map(|bytes| little_endian(bytes) as u32) {
        match char::from_u32(number) {
            None if (0xdc80..=0xdcff).contains(&number) => text.push(number as u8),
            found => {
                let character = found.unwrap_or(char::REPLACEMENT_CHARACTER);
                text.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
    }
    text
}
