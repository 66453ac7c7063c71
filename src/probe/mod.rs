//! Turns specs into places in a file or the kernel, and into a plan of what to fetch there.
//!
//! Depends on `model`, `arch`, `binary`, `tracefs`, `spec` and `target`.

mod debug;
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
mod program;
mod prototypes;
mod returns;
mod site;
mod target;

use anyhow::Result;

pub use debug::variables_at;
pub use library::{Files, ProbeFile};
pub use namesakes::Namesakes;
pub use pattern::Pattern;
pub use plan::{Feed, Plan, ProbeEvent, Source};
pub use program::{Candidate, Program};
pub use returns::{Exit, ExitKind};
pub use site::{Argument, Location, MOST_INDEXED, Site};
pub use target::{Target, find};

use crate::spec::{EventSpec, Terms};

/// `programs` are those that the traced processes run.
pub fn resolve(specs: &[EventSpec], global: &Terms, programs: &[Program]) -> Result<Plan> {
    let mut files = Files::new(programs);
    let mut wanted = Vec::new();
    for spec in specs {
        wanted.extend(target::find_defined(spec)?.map_or_else(|| find(spec, &mut files), Ok)?);
    }
    Plan::new(wanted, global)
}
