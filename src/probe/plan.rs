//! The events to show, and the sites and the sources that fire them.

use std::os::fd::{AsRawFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;

use super::{Location, Meaning, ProbeFile, Site};
use crate::fetch::Type;
use crate::model::{FileAddress, ProbeClass};
use crate::os::tracefs::Format;
use crate::spec::{CallGraph, Counter, EventConfig, Sampling};

#[derive(Default)]
pub struct Plan {
    pub events: Vec<ProbeEvent>,
    /// Our own probes, whose values a fetch program copies.
    pub sites: Vec<Site>,
    /// What the kernel has ready-made, and perf samples.
    pub sources: Vec<PerfSource>,
    /// For a plan with very many sites, the first instructions that a new process runs.
    pub process_starts: Vec<Location>,
    /// Where the lasting uprobes among `sources` are, each with the id of its trace event.
    pub lasting_places: Vec<(u64, Location)>,
}

pub struct ProbeEvent {
    pub name: Arc<str>,
    pub class: ProbeClass,
    pub function: Option<Arc<str>>,
    pub config: EventConfig,
    pub parameters: Vec<Parameter>,
    /// How many of those, from the end, are only for the filter.
    pub hidden_count: usize,
    pub shows_entry: bool,
    /// Set where its returns are shown.
    pub call: Option<TrackedCall>,
    /// It stands for a lasting probe, whose filter may also name the thread and the CPU.
    pub is_lasting: bool,
}

/// One of the values that an event shows.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub kind: Type,
    /// That of its slots.
    pub tag: u16,
}

pub struct TrackedCall {
    /// The function's start. In the kernel, the event's index.
    pub owner: FileAddress,
    /// None for a function that returns nothing.
    pub result: Option<Parameter>,
    /// What is read at the return.
    pub after: Vec<Parameter>,
    /// It ends with another event of its thread, wherever the stack then is.
    pub is_span: bool,
    /// For a tail call into a library, the return addresses at which a probe waits.
    pub seen_returns: Option<Vec<FileAddress>>,
}

impl TrackedCall {
    pub fn new(owner: FileAddress, result: Option<Parameter>, after: Vec<Parameter>) -> Self {
        Self { owner, result, after, is_span: false, seen_returns: None }
    }
}

/// What one perf event delivers, and how it is sampled.
pub struct PerfSource {
    pub feed: Feed,
    /// The index of the event that a sample is.
    pub event: usize,
    pub call_graph: Option<CallGraph>,
    pub sampling: Sampling,
    /// In the kernel's syntax.
    pub filter: Option<String>,
}

pub enum Feed {
    /// A tracepoint, or a probe that someone has defined.
    Defined(Rc<Format>),
    Counter(Counter),
}

impl ProbeEvent {
    pub fn new(name: &str, class: ProbeClass, config: EventConfig) -> Self {
        Self {
            name: name.into(),
            class,
            function: None,
            config,
            parameters: Vec::new(),
            hidden_count: 0,
            shows_entry: true,
            call: None,
            is_lasting: false,
        }
    }
}

impl Plan {
    /// Whether a BPF program is to copy an interpreter's frames for some of the samples.
    pub fn has_sampled_frames(&self) -> bool {
        self.sources.iter().any(PerfSource::is_counter_with_stack)
            || !self.tracepoints_with_frames().is_empty()
    }

    /// The ids of their trace events. Where the kernel skips a program it drops the event too, so
    /// there are none unless it counts that. It often skips one at a call of `syscalls`. And a copy
    /// is for the next sample, so every source of stacks must make its own.
    pub fn tracepoints_with_frames(&self) -> Vec<u64> {
        const MOST: usize = 16;
        let mut ids = Vec::new();
        for source in self.sources.iter().filter(|source| source.call_graph.is_some()) {
            match &source.feed {
                Feed::Defined(format) if format.is_probe() || format.name.starts_with("sys_e") => {
                    return Vec::new();
                }
                Feed::Defined(format) => ids.push(format.id),
                _ => {}
            }
        }
        tiny_sort::stable::sort(&mut ids);
        ids.dedup();
        if ids.len() <= MOST && crate::os::procfs::kernel_version() >= (6, 7) {
            ids
        } else {
            Vec::new()
        }
    }
}

impl PerfSource {
    pub fn is_counter_with_stack(&self) -> bool {
        matches!(self.feed, Feed::Counter(_)) && self.call_graph.is_some()
    }

    /// Whether it is a lasting probe, and so may be a uprobe.
    #[inline]
    pub fn is_probe(&self) -> bool {
        matches!(&self.feed, Feed::Defined(format) if format.is_probe())
    }
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.sites.is_empty() && self.sources.is_empty()
    }

    /// Whether any value is a pointer to code, whose name takes the process's mappings.
    pub fn shows_functions(&self) -> bool {
        self.events.iter().any(|event| {
            let at_return =
                event.call.iter().flat_map(|call| call.result.iter().chain(&call.after));
            event.parameters.iter().chain(at_return).any(|value| value.kind.has_function())
        })
    }

    pub fn has_sites_in_programs(&self) -> bool {
        self.sites.iter().any(|site| !site.location.is_in_kernel())
    }

    /// Those that have sites, each once.
    pub fn files(&self) -> Vec<Rc<ProbeFile>> {
        let mut files = Vec::new();
        for site in &self.sites {
            if let Location::User { file, .. } = &site.location
                && !files.iter().any(|known| Rc::ptr_eq(known, file))
            {
                files.push(file.clone());
            }
        }
        files
    }

    /// What a message calls a site in a program.
    pub fn name_of(&self, site: &Site) -> Option<Arc<str>> {
        let Location::User { file, .. } = &site.location else { return None };
        Some(match site.meaning {
            Meaning::Entry(event) => self.events[event].name.clone(),
            Meaning::LoopBack => format!("a loop in {}", file.name()).into(),
            Meaning::Plaintext => format!("the probe on TLS in {}", file.name()).into(),
            Meaning::Exit { .. } => format!("a return in {}", file.name()).into(),
        })
    }

    /// The same for the first one at an offset in the file that we have open as `handle`.
    pub fn name_at(&self, handle: RawFd, offset: u64) -> Option<Arc<str>> {
        let is_there = |site: &&Site| {
            let place = site.location.in_program();
            place.is_some_and(|(file, at)| (file.handle.as_raw_fd(), at) == (handle, offset))
        };
        self.name_of(self.sites.iter().find(is_there)?)
    }

    pub fn has_sites_in_kernel(&self) -> bool {
        self.sites.iter().any(|site| site.location.is_in_kernel())
    }

    /// A sample's address is named even where it has no stack.
    pub fn needs_mappings(&self) -> bool {
        !self.sources.is_empty() || self.sites.iter().any(|site| site.call_graph.is_some())
    }
}
