//! How two runs differ. It compares facts and not sequences, so the order of events makes no difference.

mod differences;
mod gatherer;
mod names;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use crate::model::Timestamp;
pub use gatherer::Gatherer;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Call,
    Program,
    Library,
    Environment,
    Identity,
    Status,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Topic {
    kind: Kind,
    /// The name of a program. All the processes that run it count as one.
    comm: String,
    subject: String,
}

#[derive(Clone, Default)]
struct Fact {
    values: BTreeSet<String>,
    /// When it last failed, or else when it first was so.
    time: Timestamp,
}

/// All that is compared of one run.
#[derive(Default)]
pub struct Run {
    facts: BTreeMap<Topic, Fact>,
    /// The names of the files that it made in the way that temporary ones are made.
    made: FxHashSet<String>,
    ids: FxHashSet<u32>,
    /// Whether it has let the kernel choose a port to listen on.
    has_chosen_ports: bool,
    /// The programs whose whole environment is known.
    with_environment: BTreeSet<String>,
    /// Why some facts are missing.
    doubts: Vec<String>,
}
