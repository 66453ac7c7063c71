//! Keeping each of many values once.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Gives each value a number.
pub struct Numbered<T> {
    pub values: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    pub fn number(&mut self, value: &T) -> u32 {
        self.numbers.get(value).copied().unwrap_or_else(|| {
            self.numbers.insert(value.clone(), self.values.len() as u32);
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }

    /// None for a new value, once there are `most`.
    pub fn number_within(&mut self, value: &T, most: usize) -> Option<u32> {
        if self.values.len() < most {
            Some(self.number(value))
        } else {
            self.numbers.get(value).copied()
        }
    }
}
