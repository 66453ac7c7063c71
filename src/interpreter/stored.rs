//! What a walker has found, as a recording holds it: an `Interpreter` slot of its own tag.
//!
//! Inside, the first slot has the indices of the frames, and each later one the meaning of one. So
//! the same place gives the same slot in every stack, and the file has it once.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Meaning, Walked, hotspot, v8};
use crate::model::{Place, Slot, SlotKind, Slots};

pub const TAG: u16 = 1;
/// Recordings store places in this list.
const LANGUAGES: [Option<&str>; 3] = [None, Some(hotspot::LANGUAGE), Some(v8::LANGUAGE)];
const MOST_REMEMBERED: usize = 1 << 16;

#[derive(Serialize, Deserialize)]
struct StoredPlace<'a> {
    language: u8,
    symbol: Option<&'a [u8]>,
    module: Option<&'a [u8]>,
    file: Option<&'a [u8]>,
    line: Option<u32>,
    inlined: bool,
}

type StoredMeaning<'a> = (bool, Vec<StoredPlace<'a>>);

impl Walked {
    /// The slot's bytes, with its header. Empty if there are no frames.
    pub fn to_stored(&self) -> Vec<u8> {
        let (mut inner, mut slot) = (Vec::new(), Vec::new());
        if self.0.is_empty() {
            return slot;
        }
        let indices: Vec<_> = self.0.iter().map(|(index, _)| *index).collect();
        Slots::append(&mut inner, SlotKind::Memory, 0, &encoded(&indices));
        for (_, Meaning { places, keeps_native }) in &self.0 {
            let stored: StoredMeaning<'_> =
                (*keeps_native, places.iter().map(|it| store(it)).collect());
            Slots::append(&mut inner, SlotKind::Memory, 0, &encoded(&stored));
        }
        Slot { tag: TAG, ..Slot::new(SlotKind::Interpreter, 0, &inner) }.append_to(&mut slot);
        slot
    }
}

fn encoded(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("numbers and bytes can be encoded")
}

fn store(place: &Place) -> StoredPlace<'_> {
    StoredPlace {
        language: LANGUAGES.iter().position(|known| *known == place.language).unwrap_or(0) as u8,
        symbol: place.symbol.as_deref(),
        module: place.module.as_deref(),
        file: place.file.as_deref(),
        line: place.line,
        inlined: place.inlined,
    }
}

#[derive(Default)]
pub struct Restorer(RefCell<FxHashMap<Vec<u8>, Meaning>>);

impl Restorer {
    pub fn restore(&self, copied: Slots<'_>) -> Option<Walked> {
        let mut slots = Slots(copied.tagged(SlotKind::Interpreter, TAG)?.data).iter();
        let indices: Vec<usize> = postcard::from_bytes(slots.next()?.data).ok()?;
        let meanings = indices.into_iter().zip(slots);
        let all = meanings.map(|(index, slot)| Some((index, self.meaning(slot.data)?)));
        all.collect::<Option<_>>().map(Walked)
    }

    fn meaning(&self, bytes: &[u8]) -> Option<Meaning> {
        let mut known = self.0.borrow_mut();
        if let Some(meaning) = known.get(bytes) {
            return Some(meaning.clone());
        } else if known.len() == MOST_REMEMBERED {
            known.clear();
        }
        let (keeps_native, places): StoredMeaning<'_> = postcard::from_bytes(bytes).ok()?;
        let restore = |place: StoredPlace<'_>| {
            Some(Arc::new(Place {
                language: *LANGUAGES.get(usize::from(place.language))?,
                symbol: place.symbol.map(Vec::from),
                module: place.module.map(Arc::from),
                file: place.file.map(Vec::from),
                line: place.line,
                inlined: place.inlined,
                ..Place::default()
            }))
        };
        let places = places.into_iter().map(restore).collect::<Option<_>>()?;
        Some(known.entry(bytes.into()).or_insert(Meaning { places, keeps_native }).clone())
    }
}
