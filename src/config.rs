//! All that one run is asked to do, as a plain value. Every command line comes to one of these,
//! and nothing below knows which it was.
//!
//! Depends on `answers`, `capture`, `decode`, `model`, `os`, `output`, `spec`, `target` and `timeline`.

use std::path::PathBuf;

use crate::answers::Question;
use crate::capture::Engine;
use crate::decode::syscall;
use crate::model::Wants;
use crate::os::output_file::Readers;
use crate::output;
use crate::spec::{Qualifiers, Terms};
use crate::target::{GroupName, Interruption, Launch, NamePattern};
use crate::timeline::Criteria;

#[derive(Clone, Default)]
pub struct Config {
    pub target: Target,
    pub events: Events,
    pub capture: Capturing,
    pub decoding: syscall::Options,
    pub filters: Filters,
    pub questions: Vec<Question>,
    pub recording: Option<Recording>,
    pub output: output::Options,
    pub destination: Destination,
    pub remarks: Remarks,
}

#[derive(Clone, Default)]
pub struct Target {
    pub command: Option<Launch>,
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    /// Whether the children that `pids` already have are attached to as well.
    pub descendants: bool,
    pub all: bool,
    pub uid: Option<u32>,
    pub cgroup: Option<GroupName>,
    pub name: Option<Box<NamePattern>>,
    pub cpus: Option<Vec<u32>>,
    pub ignores_new_children: bool,
    /// Otherwise a command beside `pids` only says how long to trace.
    pub traces_command_too: bool,
    pub interruption: Option<Interruption>,
}

/// Which events there are, before any filter.
#[derive(Clone, Default)]
pub struct Events {
    /// As `-e` takes them.
    pub specs: Vec<String>,
    pub no_syscalls: bool,
    pub io_uring: bool,
    pub requests: bool,
    /// What applies to every event that has no term of its own.
    pub terms: Terms,
    pub qualifiers: Qualifiers,
    pub native_only: bool,
    pub no_native: bool,
    /// Whether it is an event when a thread is attached, stopped or detached.
    pub reports_stops: bool,
    /// Whether a call is shown as unfinished as soon as another thread has an event.
    pub splits_overtaken_calls: bool,
}

#[derive(Clone, Default)]
pub struct Capturing {
    /// None leaves the choice to rtrace.
    pub engine: Option<Engine>,
    /// None for the monotonic clock.
    pub clock: Option<libc::clockid_t>,
    pub ring_size: Option<usize>,
    pub seccomp: bool,
    pub detaches_at_exec: bool,
    pub kills_on_exit: bool,
    /// The engine itself stops at the limit on calls, and rtrace does not wait for the command.
    pub leaves_at_call_limit: bool,
    /// Only the calls that threads are asleep in are wanted.
    pub is_snapshot: bool,
}

#[derive(Clone, Default)]
pub struct Filters {
    /// Those that need no knowledge of the selected events.
    pub criteria: Criteria,
    pub paths: Vec<PathBuf>,
    /// Whether a path must be spelled as the call spells it.
    pub paths_are_literal: bool,
    /// In nanoseconds.
    pub delay: Option<u64>,
    pub switch_on: Option<String>,
    pub switch_off: Option<String>,
    /// As `--on` takes them.
    pub triggers: Vec<String>,
    /// Fewer frames than a recording has.
    pub most_frames: Option<usize>,
    pub hides_stacks: bool,
}

#[derive(Clone, Default)]
pub struct Destination {
    /// None for standard error. `-` is standard output, and `|COMMAND` a command.
    pub path: Option<PathBuf>,
    pub appends: bool,
    pub is_file_per_thread: bool,
    pub readers: Readers,
    /// A trace that cannot be written still leaves the exit status to the command.
    pub is_expendable: bool,
    /// None for colour on a terminal only.
    pub colour: Option<bool>,
}

#[derive(Clone)]
pub struct Recording {
    /// `-` is standard output.
    pub path: PathBuf,
    /// Whether the target's files go to the build-id cache.
    pub uses_cache: bool,
    /// Whether dwarf stacks are stored as they were copied, and not unwound.
    pub keeps_copies: bool,
    /// Those that it must be able to answer later.
    pub questions: Vec<Question>,
}

/// What rtrace says on standard error, beside what goes wrong.
#[derive(Clone, Default)]
pub struct Remarks {
    pub attachment: Attachment,
    /// Nothing is said of what rtrace has chosen, or of what else it could show.
    pub omits_advice: bool,
    /// Nothing is said of what being traced does to the target.
    pub omits_side_effects: bool,
    pub verbosity: u8,
}

/// How the user is told that tracing is in effect.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Attachment {
    #[default]
    OneLine,
    LinePerProcess,
    Unsaid,
}

impl Config {
    /// The union of what the observers of this run want.
    pub fn wants(&self) -> Wants {
        let mut wants = self.wants_of(&self.questions);
        wants.set(Wants::TRAFFIC, self.events.requests);
        if self.recording.is_some() {
            wants |= Wants::RECORDS;
            // It stores the events that are let through.
            if self.filters.criteria.last.is_some() {
                wants |= Wants::EVENTS | Wants::EACH_CALL | Wants::EACH_SAMPLE;
            }
        }
        if self.recording.is_some() || self.capture.is_snapshot {
            wants |= Wants::ENTRIES | Wants::ARGUMENTS;
        }
        wants
    }

    /// The same, with what a replay will want.
    pub fn captured_wants(&self) -> Wants {
        self.wants() | self.wants_of(self.recording.as_ref().map_or(&[], |it| &it.questions))
    }

    fn wants_of(&self, questions: &[Question]) -> Wants {
        questions.iter().map(|question| question.wants(&self.output)).collect()
    }

    /// As `--heap` was given, for this run or for its recording. Zero for every stack.
    pub fn bytes_per_stack(&self) -> u64 {
        let recorded = self.recording.iter().flat_map(|recording| &recording.questions);
        let mut asked = self.questions.iter().chain(recorded);
        asked
            .find_map(|question| {
                if let Question::Heap(options) = question {
                    Some(options.bytes_per_stack)
                } else {
                    None
                }
            })
            .unwrap_or(0)
    }

    /// Whether requests come with their whole queries and headers, as `--no-abbrev` asks.
    pub fn shows_secrets(&self) -> bool {
        self.events
            .qualifiers
            .unabridged
            .contains(crate::model::Abi::Native, libc::SYS_sendto as u32)
    }

    pub fn omit_events(&mut self) {
        self.output.show_events = false;
        self.questions.retain(|question| !matches!(question, Question::Events));
    }
}

impl Target {
    pub fn attaches(&self) -> bool {
        !self.pids.is_empty() || !self.tids.is_empty()
    }

    pub fn is_system_wide(&self) -> bool {
        let only_cpus = self.cpus.is_some() && self.command.is_none() && !self.attaches();
        self.all || self.uid.is_some() || self.cgroup.is_some() || self.name.is_some() || only_cpus
    }

    pub fn is_daemonized(&self) -> bool {
        self.command.as_ref().is_some_and(|command| command.daemon.is_some())
    }
}

impl Capturing {
    pub fn clock(&self) -> libc::clockid_t {
        self.clock.unwrap_or(libc::CLOCK_MONOTONIC)
    }
}

impl Destination {
    pub fn at(path: &std::path::Path) -> Self {
        Self { path: Some(path.into()), ..Self::default() }
    }

    /// What follows the `|` or the `!` of `-o`.
    pub fn command(&self) -> Option<&std::ffi::OsStr> {
        use std::os::unix::ffi::OsStrExt;
        let [b'|' | b'!', command @ ..] = self.path.as_ref()?.as_os_str().as_bytes() else {
            return None;
        };
        Some(OsStrExt::from_bytes(command))
    }
}
