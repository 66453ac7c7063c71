//! Turns specs into places in a file or the kernel, and into a plan of what to fetch there.
//!
//! Depends on `model`, `arch`, `binary`, `os`, `spec` and `fetch`.

mod coverage;
mod debug;
mod fingerprints;
mod folding;
mod function;
mod kernel;
pub mod lasting;
mod library;
mod loader_cache;
mod marker;
pub mod names;
mod namesakes;
mod notation;
mod pattern;
mod plan;
mod planner;
mod point;
mod program;
mod programs;
mod prototypes;
mod replacement;
mod returns;
mod site;
mod target;

use anyhow::Result;

pub use coverage::Coverage;
pub use debug::variables_at;
pub use fingerprints::{Certainty, Fingerprints, REACH};
pub use library::{Files, ProbeFile};
pub use pattern::Pattern;
pub use plan::{Feed, Parameter, Plan, ProbeEvent, Source, TrackedCall};
pub use planner::CONTEXT_FIELDS;
pub use program::{Candidate, Program};
pub use returns::{Exit, ExitKind};
pub use site::{Location, Meaning, Site};
pub use target::{Target, find};

use crate::fetch::values::Argument;
use crate::spec::{EventSpec, Terms};

/// `programs` are those that the traced processes run.
pub fn resolve(
    specs: &[EventSpec],
    global: &Terms,
    programs: &[Program],
    string_limit: usize,
) -> Result<Plan> {
    let mut files = Files::new(programs);
    let mut wanted = Vec::new();
    for spec in specs {
        for found in target::find_defined(spec)?.map_or_else(|| find(spec, &mut files), Ok)? {
            wanted.extend(replacement::if_it_fetches_strings(found, &mut files)?);
        }
    }
    planner::plan(wanted, global, string_limit)
}
