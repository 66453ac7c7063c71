//! What the unit tests share.

mod skip;
mod watchdog;

use proptest::test_runner::{Config, RngSeed};
pub use skip::skip;

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
