//! Which operations of io_uring the specs select.

use std::collections::BTreeMap;

use anyhow::Result;
use wildmatch::WildMatch;

use super::calls::{Matcher, check_terms, matcher};
use super::{CallSelection, EventConfig, EventSpec, Selector, Terms};
use crate::abi::{self, uring};
use crate::error::suggestion;
use crate::model::Abi;

const PREFIX: &str = "IORING_OP_";
/// Stands for the operations that are newer than our table, and for a completion of unknown kind.
const NAMELESS: &str = "IORING_OP_?";

pub fn is_operation(pattern: &str) -> bool {
    pattern.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
}

/// An operation goes by its own name, its classes, and the names of the calls that do the same.
fn codes(spec: &EventSpec, pattern: &str) -> Result<Vec<u32>> {
    let name_of = |code| uring::lookup(code).map(|row| row.name);
    if is_operation(pattern) {
        let name = pattern.to_ascii_uppercase();
        let glob = WildMatch::new(&name);
        let is_matched = |&code: &u32| glob.matches(name_of(code).unwrap_or(NAMELESS));
        let found: Vec<_> = (0..uring::CODES).filter(is_matched).collect();
        if found.is_empty() {
            let hint = suggestion(&name, (0..uring::CODES).filter_map(name_of));
            return Err(spec.span.error(format!("no operation of io_uring matches {name}{hint}")));
        }
        let covers: Matcher =
            Box::new(move |call| call.is_some_and(|call| glob.matches(call.name)));
        check_terms(spec, &covers)?;
        return Ok(found);
    }
    let covers = matcher(spec, pattern.split('@').next().unwrap_or(pattern))?;
    let calls: Vec<_> =
        abi::calls(Abi::Native).map(|(_, call)| call).filter(|call| covers(Some(call))).collect();
    let is_like_one = |code| calls.iter().any(|call| uring::calls_like(code).contains(&call.name));
    Ok((0..uring::CODES).filter(|&code| covers(uring::lookup(code)) || is_like_one(code)).collect())
}

impl CallSelection {
    /// By the same rules as calls.
    pub fn select_operations(&mut self, specs: &[EventSpec], global: &Terms) -> Result<()> {
        let mut chosen = None::<BTreeMap<u32, Terms>>;
        let all = || (0..uring::CODES).map(|code| (code, Terms::default())).collect();
        for spec in specs {
            let Selector::Calls { pattern, negated } = &spec.selector else { continue };
            let chosen =
                chosen.get_or_insert_with(|| if *negated { all() } else { BTreeMap::new() });
            for code in codes(spec, pattern)? {
                let earlier = chosen.remove(&code).unwrap_or_default();
                chosen.extend((!negated).then(|| (code, spec.terms.over(&earlier))));
            }
        }
        let configure = |(code, terms)| (code, EventConfig::new(&terms, global));
        self.operations = chosen.unwrap_or_else(all).into_iter().map(configure).collect();
        Ok(())
    }
}
