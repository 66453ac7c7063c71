//! Every event's stack, counted.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::trie::Trie;
use super::{Key, Options, Weight};
use crate::answers::Weighed;
use crate::answers::numbered::Numbered;
use crate::model::{Comm, Event, Pid, Place, Tid};
use crate::output::escape;

/// Past this many, further threads share a row, and further functions a name.
const MOST_NAMES: usize = 200_000;
const MOST_REMEMBERED: usize = 1 << 17;
pub const UNKNOWN: &str = "[unknown]";

/// Its texts are escaped.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Function {
    pub symbol: Arc<str>,
    /// The file's name without its folder.
    pub module: Arc<str>,
    pub inlined: bool,
    /// The whole path of interpreted code.
    pub source: Option<Arc<str>>,
}

/// What the events under one root have in common. An id is zero unless it is a key.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Root {
    pub event: u32,
    pub is_call: bool,
    pub comm: Comm,
    pub pid: Pid,
    pub tid: Tid,
}

#[derive(Default)]
pub struct Profile {
    /// Each path starts at the innermost frame.
    pub stacks: Trie,
    pub origins: Numbered<Root>,
    pub functions: Numbered<Function>,
    pub events: Vec<String>,
    event_numbers: FxHashMap<Vec<u8>, u32>,
    /// By a place's address in our memory, which holding it keeps from being reused.
    known: FxHashMap<*const Place, (Arc<Place>, u32)>,
    path: Vec<u32>,
    by_pid: bool,
    by_tid: bool,
    whole_stacks: bool,
    weight: Weight,
}

pub fn escaped(bytes: &[u8]) -> String {
    let mut out = Vec::new();
    escape::name(&mut out, bytes);
    String::from_utf8_lossy(&out).into_owned()
}

impl Function {
    /// For a tree or a picture, which has no column for the module.
    pub fn label(&self) -> String {
        match (&*self.symbol, &*self.module) {
            (UNKNOWN, module) if module.starts_with('[') => module.into(),
            (UNKNOWN, module) => format!("[{module}]"),
            (symbol, _) => symbol.into(),
        }
    }
}

impl Profile {
    pub fn new(options: &Options) -> Self {
        Self {
            by_pid: options.keys.contains(&Key::Pid),
            by_tid: options.keys.contains(&Key::Tid),
            whole_stacks: options.needs_stacks(),
            weight: options.weight,
            ..Self::default()
        }
    }

    pub fn is_full(&self) -> bool {
        self.stacks.is_full
            || self.origins.values.len().max(self.functions.values.len()) >= MOST_NAMES
    }

    pub fn add(&mut self, event: &Event) {
        let weight = match self.weight {
            Weight::Duration => event.duration(),
            Weight::WallTime | Weight::Heap => None,
            _ if !event.is_occurrence() => None,
            Weight::Samples => Some(event.occurrences()),
            Weight::Period => Some(event.probe().map_or(1, |probe| probe.period)),
        };
        let Some(weight) = weight else { return };
        let label = event.name().as_bytes();
        let &Event { pid, tid, comm, .. } = event;
        let (stack, count) = (event.stack.as_ref(), event.occurrences().max(1));
        let own = event.probe().and_then(|probe| probe.place.as_ref());
        self.add_weighed(
            &Weighed { pid, tid, comm, label, stack, count, weight },
            event.call().is_some(),
            own,
        );
    }

    /// `own` stands in for a stack without frames.
    pub(in crate::answers) fn add_weighed(
        &mut self,
        item: &Weighed<'_>,
        is_call: bool,
        own: Option<&Arc<Place>>,
    ) {
        let origin = Root {
            event: self.event_number(item.label),
            is_call,
            comm: item.comm,
            pid: if self.by_pid { item.pid } else { Pid(0) },
            tid: if self.by_tid { item.tid } else { Tid(0) },
        };
        let others = || Root { comm: Comm::new(b"[others]"), pid: Pid(0), tid: Tid(0), ..origin };
        let number = self.origins.number_within(&origin, MOST_NAMES);
        let root = self.stacks.root(number.unwrap_or_else(|| self.origins.number(&others())));
        let frames = item.stack.iter().flat_map(|stack| &stack.frames);
        let whole = self.whole_stacks;
        let mut places =
            frames.map(|frame| &frame.place).filter(|place| whole || !place.inlined).peekable();
        let has_frames = places.peek().is_some();
        let own = if has_frames { None } else { own };
        self.path.clear();
        for place in places.chain(own).take(if whole { usize::MAX } else { 1 }) {
            let function = self.function(place);
            self.path.push(function);
        }
        self.stacks.add(root, self.path.iter().copied(), item.count, item.weight);
    }

    fn event_number(&mut self, name: &[u8]) -> u32 {
        let name = if self.events.len() < MOST_NAMES || self.event_numbers.contains_key(name) {
            name
        } else {
            b"[others]"
        };
        self.event_numbers.get(name).copied().unwrap_or_else(|| {
            self.event_numbers.insert(name.into(), self.events.len() as u32);
            self.events.push(escaped(name));
            self.events.len() as u32 - 1
        })
    }

    fn function(&mut self, place: &Arc<Place>) -> u32 {
        if let Some((_, number)) = self.known.get(&Arc::as_ptr(place)) {
            return *number;
        }
        let text =
            |bytes: Option<&[u8]>| bytes.map_or(UNKNOWN.into(), |bytes| escaped(bytes).into());
        let file =
            place.module.as_deref().and_then(|path| path.rsplit(|&byte| byte == b'/').next());
        let function = Function {
            symbol: text(place.symbol.as_deref()),
            module: text(place.language.map_or(file, |_| place.file_name())),
            inlined: place.inlined,
            source: place.language.and(place.file.as_deref()).map(|path| escaped(path).into()),
        };
        let number = self.functions.number_within(&function, MOST_NAMES).unwrap_or_else(|| {
            let (symbol, module) = (UNKNOWN.into(), "[others]".into());
            self.functions.number(&Function { symbol, module, inlined: false, source: None })
        });
        if self.known.len() == MOST_REMEMBERED {
            self.known.clear();
        }
        // A place that only its frame holds will not come again.
        if Arc::strong_count(place) > 1 {
            self.known.insert(Arc::as_ptr(place), (place.clone(), number));
        }
        number
    }

    /// Interpreted functions of one name get as much of their paths as tells them apart.
    fn function_labels(&self) -> Vec<String> {
        let mut counts = FxHashMap::<_, usize>::default();
        for found in self.functions.values.iter().filter(|found| found.source.is_some()) {
            for module in [None, Some(&found.module)] {
                *counts.entry((&found.symbol, module)).or_default() += 1;
            }
        }
        let label = |found: &Function| {
            let is_shared = |module| counts[&(&found.symbol, module)] > 1;
            match &found.source {
                Some(path) if is_shared(Some(&found.module)) => {
                    format!("{} ({path})", found.symbol)
                }
                Some(_) if is_shared(None) => format!("{} ({})", found.symbol, found.module),
                _ => found.label(),
            }
        };
        self.functions.values.iter().map(label).collect()
    }

    /// The stacks as a picture shows them: under one root, from the thread's name to the
    /// innermost frame. Where events of several names are mixed, each path ends in its own.
    pub fn outermost_first(&self) -> (Trie, Vec<String>) {
        let (mut trie, mut labels) = (Trie::default(), Numbered::default());
        let root = trie.root(labels.number(&"all".to_owned()));
        let functions: Vec<_> =
            self.function_labels().iter().map(|label| labels.number(label)).collect();
        self.stacks.paths(|origin, path, end| {
            let origin = &self.origins.values[origin as usize];
            let id = [origin.tid.0, origin.pid.0]
                .into_iter()
                .find(|&id| id != 0)
                .map(|id| format!("/{id}"));
            let thread =
                labels.number(&(escaped(origin.comm.as_bytes()) + &id.unwrap_or_default()));
            let event = (self.events.len() > 1)
                .then(|| labels.number(&format!("[{}]", self.events[origin.event as usize])));
            let frames = path.iter().rev().map(|function| functions[*function as usize]);
            trie.add(
                root,
                [thread].into_iter().chain(frames).chain(event),
                end.samples,
                end.weight,
            );
        });
        (trie, labels.values)
    }
}
