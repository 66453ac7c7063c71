//! The items of a map, a list and their like, from the marks that fetch/walks has left.

use rustc_hash::{FxHashMap, FxHashSet};

use super::composite::{Composer, Object};
use crate::fetch::{Collection, Type};
use crate::model::{Reason, SlotKind, Slots, Value, WalkEnd};

pub struct Walk {
    addresses: Vec<u64>,
    end: WalkEnd,
}

/// By the identities of their containers.
pub type Walks = FxHashMap<u64, Walk>;

/// One walk can be inside another. Those that a full record has ended are cut.
fn walks(slots: Slots<'_>, tag: u16) -> Walks {
    let (mut done, mut open) = (Walks::default(), Vec::new());
    let mut close = |(identity, addresses): (Option<u64>, Vec<u64>), end| {
        if let Some(identity) = identity {
            done.entry(identity).or_insert(Walk { addresses, end });
        }
    };
    for slot in slots.iter().filter(|slot| slot.tag == tag) {
        match slot.kind {
            SlotKind::Walk => open.push((slot.was_read().then_some(slot.address), Vec::new())),
            SlotKind::Item => {
                if let Some((_, addresses)) = open.last_mut() {
                    addresses.push(slot.address);
                }
            }
            SlotKind::WalkEnd => {
                if let Some(walk) = open.pop() {
                    close(walk, WalkEnd::try_from(slot.address as u8).unwrap_or(WalkEnd::Broken));
                }
            }
            _ => {}
        }
    }
    for walk in open {
        close(walk, WalkEnd::Cut);
    }
    done
}

impl Composer<'_> {
    pub(super) fn collection(
        &self,
        collection: &Collection,
        object: Object<'_>,
    ) -> Result<Value, Reason> {
        let [first, second] =
            collection.identity.map(|offset| object.word(offset, collection.word));
        let identity = second?.wrapping_mul(Collection::MIXER).wrapping_add(first?);
        let all = self.walks.get_or_init(|| walks(self.slots, self.tag));
        let Walk { addresses, end } = all.get(&identity).ok_or(Reason::OverLimit)?;
        let entries = addresses.chunks_exact(1 + usize::from(collection.key.is_some()));
        // Links that lead in a circle come to an item twice.
        let has_room = collection.key.as_ref().unwrap_or(&collection.item).size() > 0;
        let is_repeating = has_room && FxHashSet::from_iter(entries.clone()).len() < entries.len();
        if *end == WalkEnd::Nil {
            return Ok(Value::nil());
        } else if *end == WalkEnd::Broken || is_repeating {
            return Err(Reason::Invalid);
        }
        let is_cut = *end == WalkEnd::Cut || entries.len() > self.reading.most_items;
        let mut items = Vec::new();
        for entry in entries.take(self.reading.most_items) {
            let item = self.item(&collection.item, entry[entry.len() - 1])?;
            items.push(match &collection.key {
                Some(key) => Value::Tuple(vec![self.item(key, entry[0])?, item]),
                None => item,
            });
        }
        Ok(if collection.key.is_some() {
            Value::Map(items, is_cut)
        } else {
            Value::Array(items, is_cut)
        })
    }

    fn item(&self, kind: &Type, address: u64) -> Result<Value, Reason> {
        self.count_part()?;
        match self.stored(kind, address) {
            Err(Value::Unreadable(_)) => Err(Reason::Invalid),
            Ok(value) | Err(value) => Ok(value),
        }
    }
}
