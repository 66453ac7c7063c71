//! Turns specs into places in files, and into a plan of what to fetch there.
//!
//! Depends on `model`, `arch`, `binary` and `spec`. No engine's syntax appears here.

mod function;
mod library;
mod loader_cache;
mod plan;

use anyhow::{Context, Result};

pub use library::{Candidate, Program};
pub use plan::*;

use crate::spec::{EventSpec, Selector, Terms};

/// `programs` are those that the traced processes run.
pub fn resolve(specs: &[EventSpec], global: &Terms, programs: &[Program]) -> Result<Plan> {
    let mut files = library::Files::new(programs);
    let mut found = Vec::new();
    for spec in specs {
        let Selector::Function { file, function } = &spec.selector else { continue };
        let places = function::find(&mut files, file, function)
            .with_context(|| format!("cannot probe {function}"))?;
        found.extend(places.into_iter().map(|place| (place, spec.terms.clone())));
    }
    Plan::new(found, global)
}
