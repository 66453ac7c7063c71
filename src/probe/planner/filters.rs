//! What a probe's filter needs to have fetched, and the filters that are refused.

use anyhow::Result;

use super::CONTEXT_FIELDS;
use crate::error::{Failure, suggestion};
use crate::fetch::domain;
use crate::probe::{Argument, ProbeEvent, Target};
use crate::spec::{Comparison, Condition, Domain, EventConfig};

/// The parts of variables that the filter names, beside the values that are shown.
pub fn only_for_filter(
    target: &Target,
    config: &EventConfig,
    shown: &[Argument],
    is_lasting: bool,
) -> Result<Vec<Argument>> {
    let mut hidden = Vec::<Argument>::new();
    let mut names: Vec<_> = shown.iter().map(|found| found.name.as_str()).collect();
    if is_lasting {
        names.extend(CONTEXT_FIELDS);
    }
    for comparison in config.filter.iter().flat_map(|filter| filter.comparisons()) {
        let (name, steps) = (comparison.name.as_str(), comparison.steps());
        if names.contains(&name) || (steps.len() == 1 && !name.starts_with('*')) {
            continue;
        }
        // The case of an enum and the item of a list are known only from the whole value.
        let is_part =
            shown.iter().any(|found| found.name == steps[0] && found.kind.has_part(&steps[1..]));
        match target.arguments(Some(name), config.deref) {
            Ok(found) => {
                hidden.extend(found.into_iter().map(|part| Argument { name: name.into(), ..part }))
            }
            Err(_) if is_part => {}
            Err(error) => return Err(error),
        }
        names.push(name);
    }
    check_names(config.filter.as_ref(), &names)?;
    Ok(hidden)
}

pub fn check_names(filter: Option<&Condition>, known: &[&str]) -> Result<()> {
    match filter
        .iter()
        .flat_map(|filter| filter.comparisons())
        .find(|found| !known.contains(&found.name.as_str()))
    {
        Some(Comparison { name, .. }) if known.is_empty() => Err(Failure::usage(format!(
            "the filter needs a value called {name}; fetch one with args="
        ))),
        Some(Comparison { name, .. }) => Err(Failure::usage(format!(
            "the filter can use {}, but not {name}{}",
            known.join(", "),
            suggestion(name, known)
        ))),
        None => Ok(()),
    }
}

/// A filter is for all the places of its event, and it is enough that one of them can match.
pub fn check_can_match(events: &[ProbeEvent]) -> Result<()> {
    let mut judged: Vec<&Condition> = Vec::new();
    for event in events {
        let Some(filter) = &event.config.filter else { continue };
        if judged.contains(&filter) {
            continue;
        }
        judged.push(filter);
        let obstacle = |event: &ProbeEvent| {
            filter.obstacle(&|name| {
                let parameter = event.parameters.iter().find(|parameter| parameter.name == name);
                vec![parameter.map_or(Domain::Any, |parameter| domain(&parameter.kind))]
            })
        };
        let mut places = events.iter().filter(|other| other.config.filter.as_ref() == Some(filter));
        if let Some(reason) = obstacle(event)
            && places.all(|place| obstacle(place).is_some())
        {
            return Err(Failure::usage(format!("cannot trace {}: {reason}", event.name)));
        }
    }
    Ok(())
}
