//! The text of the frames that have been written, since stacks repeat the same few places.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Append;
use crate::model::Place;

/// With this much text, all of it is forgotten.
const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct WrittenPlaces {
    /// By address. Holding the place keeps another from getting that address.
    known: FxHashMap<usize, (Arc<Place>, Box<[u8]>)>,
    size: usize,
}

impl WrittenPlaces {
    /// Appends what `write` has appended for this place before, or else calls it.
    pub fn append(
        &mut self,
        out: &mut Vec<u8>,
        place: &Arc<Place>,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        // One that only its frame holds cannot come again.
        if Arc::strong_count(place) == 1 {
            return write(out);
        }
        let address = Arc::as_ptr(place) as usize;
        if let Some((_, text)) = self.known.get(&address) {
            return out.raw(text);
        }
        if self.size > MOST_BYTES {
            *self = Self::default();
        }
        let start = out.len();
        write(out);
        self.size += out.len() - start;
        self.known.insert(address, (place.clone(), out[start..].into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_written_once_and_never_taken_for_one_that_was_freed() {
        let (mut written, mut out) = (WrittenPlaces::default(), Vec::new());
        for letter in *b"abc" {
            let place = Arc::new(Place::default());
            let _its_modules = place.clone();
            written.append(&mut out, &place, |out| out.push(letter));
            written.append(&mut out, &place, |out| out.push(b'?'));
        }
        assert_eq!(out, b"aabbcc");
    }

    #[test]
    fn what_is_kept_has_a_limit() {
        let mut written = WrittenPlaces::default();
        for _ in 0..100 {
            let write = |out: &mut Vec<u8>| out.resize(MOST_BYTES / 4, 0);
            let place = Arc::new(Place::default());
            written.append(&mut Vec::new(), &place.clone(), write);
        }
        assert!((1..=5).contains(&written.known.len()));
    }
}
