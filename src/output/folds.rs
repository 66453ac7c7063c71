//! For the tree: holds requests back, to show those that are alike as one, under the request that they served.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::model::{Event, Stack, Tid, Timestamp};

/// How long a request waits for more of its kind.
const PATIENCE_NS: u64 = 200_000_000;
/// The same within a served request, which a filter may hide.
const PATIENCE_WITHIN_NS: u64 = 30_000_000_000;
const MOST_FOLDS: usize = 1 << 16;

/// Requests that read the same. Its event is the first, with the duration of them all.
pub struct Fold {
    pub event: Event,
    pub count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    /// One after the other in a thread.
    Repeats(Tid),
    /// Made for the served request with this id.
    Within(u64),
}

#[derive(Default)]
struct Held {
    folds: Vec<Fold>,
    places: FxHashMap<Vec<u8>, usize>,
    /// When the first has ended.
    since: Timestamp,
}

#[derive(Default)]
pub struct Folds {
    groups: BTreeMap<Group, Held>,
    count: usize,
}

fn identity(event: &Event) -> Vec<u8> {
    let mut bytes = event.stack.as_ref().map(Stack::identity).unwrap_or_default();
    if let Some(request) = event.request() {
        bytes.extend([request.protocol as u8, request.is_server.into(), request.has_failed.into()]);
        let texts =
            [Some(&request.name), request.status().as_ref(), Some(&request.answers.join(","))]
                .map(|it| it.cloned());
        bytes.extend(
            texts
                .into_iter()
                .flat_map(|text| text.unwrap_or_default().into_bytes().into_iter().chain([0])),
        );
        bytes.extend(request.text.iter().flatten());
    }
    bytes
}

impl Folds {
    /// Returns what can wait no longer.
    pub fn add(&mut self, event: &Event) -> Vec<Fold> {
        let parent = event.request().and_then(|request| request.parent);
        let (group, identity) =
            (parent.map_or(Group::Repeats(event.tid), Group::Within), identity(event));
        let is_new =
            self.groups.get(&group).is_none_or(|held| !held.places.contains_key(&identity));
        let mut due = Vec::new();
        if self.count >= MOST_FOLDS {
            due = self.take_due(Timestamp(u64::MAX));
        } else if is_new && parent.is_none() {
            due = self.take(group);
        }
        let held = self
            .groups
            .entry(group)
            .or_insert_with(|| Held { since: event.end_time(), ..Held::default() });
        let place = *held.places.entry(identity).or_insert(held.folds.len());
        match held.folds.get_mut(place) {
            Some(Fold { event: Event { kind: crate::model::Kind::Request(first), .. }, count }) => {
                first.duration = first
                    .duration
                    .zip(event.duration())
                    .map(|(sum, more)| sum.saturating_add(more));
                *count += 1;
            }
            _ => {
                held.folds.push(Fold { event: event.clone(), count: 1 });
                self.count += 1;
            }
        }
        due
    }

    fn take(&mut self, group: Group) -> Vec<Fold> {
        let mut folds = self.groups.remove(&group).unwrap_or_default().folds;
        self.count -= folds.len();
        tiny_sort::stable::sort_by_key(&mut folds, |fold| fold.event.time);
        folds
    }

    pub fn take_within(&mut self, served: u64) -> Vec<Fold> {
        self.take(Group::Within(served))
    }

    pub fn take_repeats(&mut self, tid: Tid) -> Vec<Fold> {
        self.take(Group::Repeats(tid))
    }

    pub fn take_due(&mut self, now: Timestamp) -> Vec<Fold> {
        let is_due = |(group, held): &(&Group, &Held)| {
            now.nanos_since(held.since)
                > if matches!(group, Group::Within(_)) { PATIENCE_WITHIN_NS } else { PATIENCE_NS }
        };
        let due: Vec<_> = self.groups.iter().filter(is_due).map(|(group, _)| *group).collect();
        let mut folds: Vec<_> = due.into_iter().flat_map(|group| self.take(group)).collect();
        tiny_sort::stable::sort_by_key(&mut folds, |fold| fold.event.time);
        folds
    }
}
