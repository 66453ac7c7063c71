//! Turns specs into places in a file or the kernel, and into a plan of what to fetch there.
//!
//! Depends on `abi`, `arch`, `binary`, `fetch`, `model`, `os` and `spec`.

mod allocators;
mod call_sites;
mod coverage;
mod debug;
mod delicate;
mod exits;
mod fingerprints;
mod folding;
mod function;
mod kernel;
pub mod lasting;
mod left_out;
mod libcall;
mod library;
mod loader_cache;
mod marker;
pub mod names;
mod namesakes;
mod notation;
mod pattern;
mod plaintext;
mod plan;
mod planner;
mod point;
mod process_starts;
mod program;
mod programs;
mod prototype_table;
mod prototypes;
mod replacement;
mod returns;
mod rustls;
mod site;
mod target;

use std::collections::HashMap;

use anyhow::{Context, Result, bail};

pub use allocators::{allocators, mark_allocations};
pub use coverage::Coverage;
pub use debug::variables_at;
pub use fingerprints::{Certainty, Fingerprints, REACH};
pub use library::{Files, ProbeFile};
pub use pattern::Pattern;
pub use plan::{Feed, Parameter, PerfSource, Plan, ProbeEvent, TrackedCall};
pub use planner::CONTEXT_FIELDS;
pub use program::{Candidate, Program};
pub use returns::{Exit, ExitKind};
pub use site::{Allocation, Location, Meaning, Site};
pub use target::{Target, find};

use crate::error::Failure;
use crate::fetch::values::Argument;
use crate::spec::{EventConfig, EventSpec, Terms};

/// `programs` are those that the traced processes run. With `requests`, their TLS libraries are probed too.
pub fn resolve(
    specs: &[EventSpec],
    global: &Terms,
    programs: &[Program],
    string_limit: usize,
    requests: Option<&EventConfig>,
) -> Result<Plan> {
    let mut files = Files::new(programs);
    let (mut left_out, specs) = left_out::LeftOut::split(specs, &mut files)?;
    let (mut wanted, mut span_ends) = (Vec::new(), HashMap::new());
    for spec in &specs {
        let found = target::find_defined(spec)?;
        for found in
            found.map_or_else(|| target::find_noting(spec, &mut files, &mut left_out), Ok)?
        {
            wanted.extend(replacement::if_unsafe(found, &mut files)?);
        }
        if let Some(text) = &spec.terms.until {
            let ends = span_end(text, &mut files)
                .with_context(|| format!("bad value for until: {text}"))?;
            span_ends.insert(text.clone(), ends);
        }
    }
    let lasting_places = wanted
        .iter()
        .flat_map(|found| replacement::places_in_programs(found, &mut files))
        .collect();
    let mut plan = planner::plan(wanted, span_ends, left_out, global, string_limit)?;
    if let Some(config) = requests {
        plan.sites.extend(plaintext::sites(&mut files, config.call_graph));
    }
    Ok(Plan { process_starts: process_starts::find(&plan, &mut files), lasting_places, ..plan })
}

fn span_end(text: &str, files: &mut Files<'_>) -> Result<Vec<Target>> {
    let mut ends = Vec::new();
    for spec in crate::spec::parse(text)? {
        ends.extend(find(&spec, files)?.into_iter().map(|found| found.target));
    }
    if ends.is_empty() || ends.iter().any(|end| end.location().is_none()) {
        bail!(Failure::usage("it must be a marker or a function"));
    }
    Ok(ends)
}
