//! The sites at which calls end. Each has one site, however many events' calls end there.

use std::collections::HashMap;
use std::rc::Rc;

use super::programs::{self, ReadAtReturn};
use super::returns::{Exit, ExitKind};
use super::{Location, Meaning, ProbeEvent, ProbeFile, Site};
use crate::model::FileAddress;

#[derive(Default)]
pub(super) struct Exits {
    all: Vec<(Location, Exit, Vec<ReadAtReturn>)>,
    positions: HashMap<(*const ProbeFile, FileAddress, Turn), usize>,
}

/// The order in which the exits at one instruction fire.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Turn {
    AfterCall,
    Span(FileAddress),
    Function,
}

fn turn(exit: &Exit) -> Turn {
    match (&exit.kind, exit.owners.first()) {
        (ExitKind::AfterCall { .. }, _) => Turn::AfterCall,
        (ExitKind::SpanEnd, Some(owner)) => Turn::Span(*owner),
        _ => Turn::Function,
    }
}

fn file(location: &Location) -> Option<*const ProbeFile> {
    if let Location::User { file, .. } = location { Some(Rc::as_ptr(file)) } else { None }
}

impl Exits {
    pub fn add(&mut self, location: Location, exit: Exit, read: Option<&ReadAtReturn>) {
        if location.is_in_checked_code() {
            return;
        }
        let position = match &location {
            Location::User { file, address, .. } => {
                let key = (Rc::as_ptr(file), *address, turn(&exit));
                *self.positions.entry(key).or_insert(self.all.len())
            }
            Location::Kernel { .. } => self.all.len(),
        };
        let Some((_, known, reads)) = self.all.get_mut(position) else {
            return self.all.push((location, exit, read.into_iter().cloned().collect()));
        };
        let is_repeat = turn(&exit) != Turn::Function
            && exit.owners.iter().all(|owner| known.owners.contains(owner));
        if let ExitKind::AfterCall { is_landing: true, .. } = exit.kind {
            known.kind = exit.kind;
        }
        if !is_repeat {
            known.owners.extend(exit.owners);
            reads.extend(read.cloned());
        }
    }

    /// `entries` are the sites of the events' entries.
    pub fn into_sites(
        mut self,
        entries: &[Site],
        events: &[ProbeEvent],
        string_limit: usize,
    ) -> Vec<Site> {
        let mut tracked = HashMap::<_, usize>::new();
        for site in entries {
            if let Meaning::Entry(event) = site.meaning
                && let Some(call) = &events[event].call
            {
                *tracked.entry((file(&site.location), call.owner)).or_default() += 1;
            }
        }
        self.all.sort_by_key(|(_, exit, _)| turn(exit));
        let site = |(location, mut exit, reads): (Location, Exit, Vec<_>)| {
            exit.owners.sort();
            exit.owners.dedup();
            let calls_of = |owner: &FileAddress| tracked.get(&(file(&location), *owner));
            let own_calls = match turn(&exit) {
                Turn::Function => exit.owners.iter().filter_map(calls_of).sum(),
                _ => exit.owners.len().min(1),
            };
            Site {
                program: programs::exit(&location, &exit, &reads, string_limit),
                location,
                meaning: Meaning::Exit { exit, own_calls },
                call_graph: None,
                sampling: None,
                allocation: None,
            }
        };
        self.all.into_iter().map(site).collect()
    }
}
