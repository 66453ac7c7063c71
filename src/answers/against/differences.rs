//! The facts in which two runs differ, with the likeliest cause of a failure first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::gatherer::SUCCESS;
use super::names::Plain;
use super::{Fact, Kind, Run, Topic};
use crate::answers::everyday::is_optional;
use crate::decode::environment::HIDDEN;
use crate::model::Timestamp;
use crate::output::{Answer, Append, Cells, Page, Role};

/// In text. The rows have them all.
const LISTED: usize = 12;
/// These say only which shell, login or parallel build a program ran in.
const EVER_NEW: [&str; 14] = [
    "_",
    "OLDPWD",
    "SHLVL",
    "MAKEFLAGS",
    "MFLAGS",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "SSH_TTY",
    "SSH_AUTH_SOCK",
    "TMUX_PANE",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "XDG_SESSION_ID",
    "SUDO_COMMAND",
];

/// How likely a difference is to be the cause, likeliest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    FailsOnlyHere,
    FailsAndIsNotTriedThere,
    Code,
    Environment,
    Identity,
    Status,
    /// What only one run got as far as.
    Consequence,
}

struct Difference {
    topic: Topic,
    here: Option<String>,
    there: Option<String>,
    rank: Rank,
    time: Timestamp,
}

pub struct Differences(Vec<Difference>);

impl Differences {
    pub fn new(here: &Run, there: &Run) -> Self {
        let (ours, theirs) = (plain_facts(here, there), plain_facts(there, here));
        let comms = |facts: &BTreeMap<Topic, Fact>| {
            facts.keys().map(|it| it.comm.clone()).collect::<BTreeSet<_>>()
        };
        let shared = &comms(&ours) & &comms(&theirs);
        let found: BTreeSet<_> = ours
            .iter()
            .filter(|(_, fact)| succeeds(fact))
            .map(|(topic, _)| last_name(topic))
            .collect();
        let mut all = Vec::new();
        for topic in ours.keys().chain(theirs.keys()).collect::<BTreeSet<_>>() {
            let (own, other) = (ours.get(topic), theirs.get(topic));
            let is_comparable = match topic.kind {
                Kind::Environment => {
                    [here, there].iter().all(|run| run.with_environment.contains(&topic.comm))
                }
                Kind::Identity | Kind::Status => own.is_some() && other.is_some(),
                Kind::Program => true,
                Kind::Library => shared.contains(&topic.comm),
                Kind::Call => {
                    shared.contains(&topic.comm) || own.is_some_and(|fact| !succeeds(fact))
                }
            };
            if is_comparable && own.map(|fact| &fact.values) != other.map(|fact| &fact.values) {
                let rank = rank(topic, own, other, found.contains(last_name(topic)));
                let time = own.or(other).map(|fact| fact.time).unwrap_or_default();
                all.push(Difference {
                    topic: topic.clone(),
                    here: own.map(shown),
                    there: other.map(shown),
                    rank,
                    time,
                });
            }
        }
        let failed = first_failure(&all);
        // What is inherited is told once, for the first program that has it.
        tiny_sort::stable::sort_by_key(&mut all, |it| it.time);
        let mut told = BTreeSet::new();
        all.retain(|it| {
            let Topic { kind, subject, .. } = &it.topic;
            matches!(kind, Kind::Call | Kind::Status)
                || told.insert((*kind, subject.clone(), it.here.clone(), it.there.clone()))
        });
        tiny_sort::stable::sort_by_key(&mut all, |it| {
            let nearness = matches!(it.rank, Rank::FailsOnlyHere | Rank::FailsAndIsNotTriedThere)
                .then_some((it.time <= failed, it.time));
            (it.rank, Reverse(nearness))
        });
        Self(all)
    }
}

fn plain_facts(run: &Run, other: &Run) -> BTreeMap<Topic, Fact> {
    let (plain, mut facts) = (Plain::new(run, other), BTreeMap::<_, Fact>::new());
    for (Topic { kind, comm, subject }, fact) in &run.facts {
        if *kind == Kind::Environment && EVER_NEW.contains(&&**subject) {
            continue;
        }
        let topic = Topic { kind: *kind, comm: plain.text(comm), subject: plain.text(subject) };
        let merged = facts.entry(topic).or_default();
        merged.time = merged.time.max(fact.time);
        let is_exact = |value: &String| {
            matches!(kind, Kind::Identity | Kind::Status) || value.starts_with(HIDDEN)
        };
        merged.values.extend(fact.values.iter().map(|value| {
            let (text, build) = value.split_at(value.rfind(" (build ").unwrap_or(value.len()));
            if is_exact(value) { value.clone() } else { plain.text(text) + build }
        }));
    }
    // Whether a file was sought before it was made depends on who came first.
    for fact in facts.values_mut().filter(|fact| fact.values.contains(SUCCESS)) {
        fact.values.remove("ENOENT");
    }
    facts
}

fn succeeds(fact: &Fact) -> bool {
    fact.values.len() == 1 && fact.values.contains(SUCCESS)
}

fn last_name(topic: &Topic) -> &str {
    topic.subject.rsplit('/').next().unwrap_or_default()
}

/// `is_found` says whether a file of the same name was reached here all the same.
fn rank(topic: &Topic, here: Option<&Fact>, there: Option<&Fact>, is_found: bool) -> Rank {
    match (topic.kind, here, there) {
        (Kind::Call, Some(own), _) if succeeds(own) => Rank::Consequence,
        (Kind::Call, Some(_), Some(other)) if other.values.contains(SUCCESS) => Rank::FailsOnlyHere,
        (Kind::Call, Some(own), _) => {
            let is_absent = own.values.iter().all(|value| value.starts_with("ENOENT"));
            let is_a_search = (is_absent && is_found) || is_optional(topic.subject.as_ref());
            if is_a_search { Rank::Consequence } else { Rank::FailsAndIsNotTriedThere }
        }
        (Kind::Program | Kind::Library, Some(_), Some(_)) => Rank::Code,
        (Kind::Environment, ..) => Rank::Environment,
        (Kind::Identity, ..) => Rank::Identity,
        (Kind::Status, ..) => Rank::Status,
        _ => Rank::Consequence,
    }
}

/// When a process here first ended otherwise than there.
fn first_failure(all: &[Difference]) -> Timestamp {
    all.iter()
        .filter(|it| it.rank == Rank::Status)
        .map(|it| it.time)
        .min()
        .unwrap_or(Timestamp(u64::MAX))
}

fn shown(fact: &Fact) -> String {
    let values =
        fact.values.iter().map(|value| if value.starts_with(HIDDEN) { HIDDEN } else { value });
    values.collect::<Vec<_>>().join(", ")
}

impl Kind {
    fn label(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Program => "program",
            Self::Library => "library",
            Self::Environment => "environment",
            Self::Identity => "identity",
            Self::Status => "status",
        }
    }
}

impl Answer for Differences {
    fn rows(&self, each: &mut dyn FnMut(Cells<'_>)) {
        for Difference { topic, here, there, .. } in &self.0 {
            each(
                Cells::row("difference")
                    .with("kind", topic.kind.label())
                    .with("comm", &*topic.comm)
                    .with("subject", &*topic.subject)
                    .with("here", here.as_deref())
                    .with("there", there.as_deref()),
            );
        }
    }

    fn write_text(&self, page: &mut Page<'_>) {
        if self.0.is_empty() {
            page.text("the two runs differ in nothing\n");
        }
        let listed = page.listed(LISTED);
        for Difference { topic, here, there, .. } in self.0.iter().take(listed) {
            page.format(format_args!("{} of ", topic.kind.label()));
            page.name(topic.comm.as_bytes());
            if !matches!(topic.kind, Kind::Status | Kind::Program) {
                page.text(": ");
                page.paint(Role::Call, &topic.subject);
            }
            for (side, value) in [("here: ", here), ("there:", there)] {
                let absence =
                    if topic.kind == Kind::Environment { "(not set)" } else { "(not used)" };
                page.format(format_args!("\n    {side} "));
                page.name(value.as_deref().unwrap_or(absence).as_bytes());
            }
            page.push(b'\n');
        }
        if self.0.len() > listed {
            page.format(format_args!(
                "and {} more, which --format json lists\n",
                self.0.len() - listed
            ));
        }
    }
}
