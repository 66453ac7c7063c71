//! An interpreter's frames, with each piece of them stored once.
//!
//! One event's copy has the name, the file and the line table of every function on its stack, and
//! the next event's has nearly the same.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::notes::{self, Role};
use crate::capture::wire::Stamp;
use crate::model::{Slot, SlotKind, Slots};

/// The writer and each reader hold all pieces. Those that come after so many bytes are not shared.
const BUDGET: usize = 16 << 20;
/// What a piece costs beside its bytes.
const OVERHEAD: usize = 96;

/// The bytes of a `Shared` slot. For each piece in turn, its number from one on, or zero if it is the
/// next of the slots that follow.
type Listed<'a> = (Vec<u32>, Slots<'a>);

#[derive(Default)]
pub struct Sharer {
    numbers: FxHashMap<Rc<[u8]>, u32>,
    all: Vec<Rc<[u8]>>,
    /// By number, the piece that last came after it. To compare with that is quicker than to hash.
    followers: FxHashMap<u32, u32>,
    size: usize,
}

impl Sharer {
    /// Adds what stands for an `Interpreter` slot to `slots`. New pieces go to `out`, as notes.
    pub fn shorten(&mut self, copy: Slot<'_>, slots: &mut Vec<u8>, out: &mut Vec<u8>) {
        let (mut numbers, mut unshared) = (Vec::with_capacity(copy.data.len() / 32), Vec::new());
        let mut last = 0;
        for slot in Slots(copy.data).iter() {
            let is_it =
                |number: &u32| Slots(&self.all[*number as usize - 1]).iter().next() == Some(slot);
            let number = self.followers.get(&last).copied().filter(is_it).or_else(|| {
                let start = unshared.len();
                slot.append_to(&mut unshared);
                let number = self.number_of(&unshared[start..], out)?;
                unshared.truncate(start);
                self.followers.insert(last, number);
                Some(number)
            });
            numbers.push(number.unwrap_or(0));
            last = number.unwrap_or(last);
        }
        let listed: Listed<'_> = (numbers, Slots(&unshared));
        let data = postcard::to_stdvec(&listed).expect("numbers and bytes can be encoded");
        Slot { kind: SlotKind::Shared, data: &data, ..copy }.append_to(slots);
    }

    fn number_of(&mut self, piece: &[u8], out: &mut Vec<u8>) -> Option<u32> {
        if let Some(&number) = self.numbers.get(piece) {
            return Some(number);
        } else if piece.len() > notes::PART_SIZE || self.size >= BUDGET {
            return None;
        }
        let (number, kept) = (self.all.len() as u32 + 1, Rc::<[u8]>::from(piece));
        self.numbers.insert(kept.clone(), number);
        self.all.push(kept);
        self.size += piece.len() + OVERHEAD;
        notes::write(out, &Stamp::default(), Role::Piece, piece);
        Some(number)
    }
}

#[derive(Default)]
pub struct Pieces {
    all: Vec<Box<[u8]>>,
    size: usize,
}

impl Pieces {
    /// In the order of the file.
    pub fn add(&mut self, piece: &[u8]) {
        if self.size < BUDGET {
            self.size += piece.len() + OVERHEAD;
            self.all.push(piece.into());
        }
    }

    /// Undoes `Sharer::shorten`.
    #[inline]
    pub fn restore(&self, slots: &mut Vec<u8>) -> Result<()> {
        if !Slots(slots).iter().any(|slot| slot.kind == SlotKind::Shared) {
            return Ok(());
        }
        let mut whole = Vec::with_capacity(slots.len());
        for slot in Slots(slots).iter() {
            if slot.kind == SlotKind::Shared {
                ensure!(whole.len() <= 2 * notes::LARGEST, "has too many frames");
                let data = self.joined(slot.data)?;
                Slot { kind: SlotKind::Interpreter, data: &data, ..slot }.append_to(&mut whole);
            } else {
                slot.append_to(&mut whole);
            }
        }
        *slots = whole;
        Ok(())
    }

    fn joined(&self, listed: &[u8]) -> Result<Vec<u8>> {
        const FAULT: &str = "has frames that cannot be read";
        let (numbers, unshared): Listed<'_> = postcard::from_bytes(listed).ok().context(FAULT)?;
        let (mut data, mut unshared) = (Vec::new(), unshared.iter());
        for number in numbers {
            match (number as usize).checked_sub(1) {
                Some(index) => data.extend_from_slice(self.all.get(index).context(FAULT)?),
                None => unshared.next().context(FAULT)?.append_to(&mut data),
            }
            ensure!(data.len() <= notes::LARGEST, FAULT);
        }
        Ok(data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::wire;

    #[test]
    fn copies_come_back_whole_also_past_the_budget() {
        let (mut sharer, mut pieces, mut short_sizes) =
            (Sharer::default(), Pieces::default(), Vec::new());
        for event in 0..600_u64 {
            let (mut copy, mut whole, mut out) = (Vec::new(), Vec::new(), Vec::new());
            Slots::append(&mut copy, SlotKind::Memory, event, &[1; 40_000]);
            Slots::append(&mut copy, SlotKind::Memory, 7, b"always the same");
            Slots::append(&mut whole, SlotKind::Value, event, &[]);
            let mut slots = whole.clone();
            let copy = Slot { tag: 3, ..Slot::new(SlotKind::Interpreter, 0, &copy) };
            copy.append_to(&mut whole);
            sharer.shorten(copy, &mut slots, &mut out);
            short_sizes.push(slots.len());
            while !out.is_empty() {
                let record: Vec<_> = out.drain(..wire::size(&out)).collect();
                pieces.add(notes::read(&record).unwrap().2);
            }
            pieces.restore(&mut slots).unwrap();
            assert!(slots == whole, "event {event}");
        }
        assert!(short_sizes[0] < 64 && short_sizes[599] > 40_000, "{short_sizes:?}");
    }
}
