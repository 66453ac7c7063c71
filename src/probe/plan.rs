//! The events to show, the sites that fire them, and the sources that capture those.

use std::fs::File;
use std::rc::Rc;

use anyhow::{Result, bail};

use super::function::Found;
use crate::model::FileOffset;
use crate::spec::{CallGraph, EventConfig, Terms};

pub const MOST_SITES: usize = 4096;

#[derive(Default)]
pub struct Plan {
    pub events: Vec<ProbeEvent>,
    pub sites: Vec<Site>,
    pub sources: Vec<Source>,
}

pub struct ProbeEvent {
    pub name: Rc<str>,
    pub function: Option<Rc<str>>,
    pub config: EventConfig,
}

/// One instruction with a probe on it.
pub struct Site {
    pub event: usize,
    pub file: Rc<File>,
    pub offset: FileOffset,
    pub fetches: Vec<Fetch>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fetch {
    /// The word on top of the stack, which at a function's entry is the return address.
    TopOfStack,
}

/// Sites that are sampled alike, and so need only one kernel event between them.
pub struct Source {
    pub sites: Vec<usize>,
    pub call_graph: Option<CallGraph>,
}

impl Plan {
    /// Where two specs found the same instruction, the later one's terms win.
    pub(super) fn new(found: Vec<(Found, Terms)>, global: &Terms) -> Result<Self> {
        if found.len() > MOST_SITES {
            bail!("cannot probe {} places: the limit is {MOST_SITES}", found.len());
        }
        let mut merged: Vec<(Found, Terms)> = Vec::new();
        for (place, terms) in found {
            match merged.iter_mut().find(|(known, _)| {
                Rc::ptr_eq(&known.file, &place.file) && known.offset == place.offset
            }) {
                Some(known) => *known = (place, terms.over(&known.1)),
                None => merged.push((place, terms)),
            }
        }
        let mut plan = Self::default();
        for (place, terms) in merged {
            let config = EventConfig::new(&terms, global);
            let call_graph = config.call_graph;
            let name = config.name.clone().unwrap_or(place.name).into();
            plan.events.push(ProbeEvent { name, function: Some(place.function.into()), config });
            let fetches = call_graph
                .filter(|graph| graph.frame_pointers)
                .map(|_| Fetch::TopOfStack)
                .into_iter()
                .collect();
            match plan.sources.iter_mut().find(|source| source.call_graph == call_graph) {
                Some(source) => source.sites.push(plan.sites.len()),
                None => plan.sources.push(Source { sites: vec![plan.sites.len()], call_graph }),
            }
            plan.sites.push(Site {
                event: plan.events.len() - 1,
                file: place.file,
                offset: place.offset,
                fetches,
            });
        }
        Ok(plan)
    }
}

impl Source {
    pub fn needs_mappings(&self) -> bool {
        self.call_graph.is_some()
    }
}
