//! Durations, counted by powers of two.

use std::collections::BTreeMap;

use crate::output::Append;

const BAR_WIDTH: u64 = 40;

/// Keyed by how many bits a duration in nanoseconds has.
#[derive(Default)]
pub struct Histogram(BTreeMap<u32, u64>);

impl Histogram {
    pub fn add(&mut self, nanos: u64) {
        *self.0.entry((u64::BITS - nanos.leading_zeros()).min(63)).or_default() += 1;
    }

    /// Each one's least duration, the least of the next, and its count, without gaps.
    pub fn buckets(&self) -> impl Iterator<Item = [u64; 3]> {
        let ends = self.0.keys().next().zip(self.0.keys().next_back());
        let all = ends.into_iter().flat_map(|(&first, &last)| first..=last);
        all.map(|bits| [1 << bits >> 1, 1 << bits, self.0.get(&bits).copied().unwrap_or(0)])
    }

    pub fn draw(&self, out: &mut Vec<u8>) {
        let most = self.0.values().copied().max().unwrap_or(1);
        for [from, to, count] in self.buckets() {
            let bar = "#".repeat((count * BAR_WIDTH).div_ceil(most) as usize);
            let line = format!("    {:>9} to {:>9} {count:>9} {bar}", short(from), short(to));
            out.format(format_args!("{}\n", line.trim_end()));
        }
    }
}

fn short(nanos: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    match units.into_iter().find(|(size, _)| nanos as f64 >= *size) {
        Some((size, unit)) => format!("{:.1} {unit}", nanos as f64 / size),
        None => format!("{nanos} ns"),
    }
}
