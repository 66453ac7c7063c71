//! What a glob does without: the functions that are excluded, and those that cannot be probed.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::Result;

use super::library::{Files, ProbeFile};
use super::pattern::Pattern;
use crate::error::note;
use crate::spec::{EventSpec, Selector};

/// What a pattern is matched against.
enum Haystack {
    FunctionsOf(Vec<Rc<ProbeFile>>),
    LibraryCalls,
}

#[derive(Default)]
pub struct LeftOut {
    exclusions: Vec<(Haystack, Pattern)>,
    unsafe_functions: BTreeSet<String>,
    /// Those in code that the program checks.
    checked_functions: BTreeSet<String>,
    pub(super) inlined_copies: usize,
}

impl LeftOut {
    /// Also returns the specs to look for. Exclusions that are alone stand for all but themselves.
    pub(super) fn split(
        specs: &[EventSpec],
        files: &mut Files<'_>,
    ) -> Result<(Self, Vec<EventSpec>)> {
        let (exclusions, mut wanted): (Vec<_>, Vec<_>) =
            specs.iter().cloned().partition(|spec| spec.is_exclusion);
        let mut left_out = Self::default();
        if exclusions.is_empty() {
            return Ok((left_out, wanted));
        }
        let mut owners = |spec: &EventSpec| match &spec.selector {
            Selector::Function { file, .. } => {
                files.find(file).map(|found| Some(Haystack::FunctionsOf(found)))
            }
            Selector::LibraryCall { .. } => Ok(Some(Haystack::LibraryCalls)),
            _ => Ok(None),
        };
        let place = |found: &Haystack| match found {
            Haystack::FunctionsOf(all) => Some(Rc::as_ptr(&all[0])),
            Haystack::LibraryCalls => None,
        };
        let mut covered = BTreeSet::new();
        for spec in &wanted {
            covered.extend(owners(spec)?.as_ref().map(place));
        }
        for mut spec in exclusions {
            let (Some(owners), Some(name)) = (owners(&spec)?, spec.selector.function_mut()) else {
                continue;
            };
            let pattern = Pattern::new(&std::mem::replace(name, "*".into()));
            if covered.insert(place(&owners)) {
                wanted.push(EventSpec { is_exclusion: false, ..spec });
            }
            left_out.exclusions.push((owners, pattern));
        }
        Ok((left_out, wanted))
    }

    /// Whether a symbol of `file`, or without one a library call, is excluded.
    pub(super) fn excludes(&self, file: Option<&ProbeFile>, symbol: &[u8]) -> bool {
        self.exclusions.iter().any(|(owners, pattern)| {
            let is_for_it = match (owners, file) {
                (Haystack::FunctionsOf(owners), Some(file)) => {
                    owners.iter().any(|own| std::ptr::eq(&**own, file))
                }
                (Haystack::LibraryCalls, None) => true,
                _ => false,
            };
            is_for_it && pattern.matches(symbol).is_some()
        })
    }

    pub(super) fn add(&mut self, function: &str) {
        self.unsafe_functions.insert(function.into());
    }

    pub(super) fn add_checked(&mut self, function: &str) {
        self.checked_functions.insert(function.into());
    }

    /// In one line.
    pub fn report(&self) {
        let unsafe_functions = describe(&self.unsafe_functions, "that cannot be probed safely");
        let checked =
            describe(&self.checked_functions, "whose code the program checks for changes");
        let copies = self.inlined_copies;
        let copies = (copies > 0)
            .then(|| format!("{copies} inlined cop{}", if copies > 1 { "ies" } else { "y" }));
        let parts: Vec<_> = [unsafe_functions, checked, copies].into_iter().flatten().collect();
        if !parts.is_empty() {
            note(format_args!("leaving out {}", parts.join(" and ")));
        }
    }
}

/// None for no functions.
fn describe(functions: &BTreeSet<String>, reason: &str) -> Option<String> {
    const MOST_NAMED: usize = 5;
    let names: Vec<_> = functions.iter().take(MOST_NAMED).map(String::as_str).collect();
    let count = functions.len();
    let plural = if count > 1 { "s" } else { "" };
    let more = if count > MOST_NAMED { ", ..." } else { "" };
    (count > 0).then(|| format!("{count} function{plural} {reason} ({}{more})", names.join(", ")))
}
