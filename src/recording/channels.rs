//! The events that a recording of ours declares: one for each kind of sample that it may hold.

use std::collections::HashMap;

use perf_event_open_sys::bindings as perf;

use super::attr::{self, Attr};
use super::header::{self, Described, Header};
use super::notes::{Channel, Content, StoredParameter};
use super::probe_format::{self, Shape};
use super::tracing_data;
use crate::arch;
use crate::capture::wire::Layout;
use crate::fetch::TypeIndex;
use crate::fetch::values::RESULT;
use crate::model::Clock;
use crate::probe::{Feed, Meaning, Parameter, PerfSource, Plan};
use crate::spec::{CallGraph, CallSelection, Sampling};

pub struct Declared {
    pub channel: Channel,
    pub attr: Attr,
    /// For a probe, what perf is shown.
    pub values: Vec<(String, Shape)>,
    /// What perf calls it.
    title: String,
}

#[derive(Default)]
pub struct Channels {
    /// Each one's id is its place, counted from one.
    pub all: Vec<Declared>,
    /// For each planned event, the places of its entries and of its returns.
    pub by_event: Vec<[Option<usize>; 2]>,
    /// For calls without a stack, with one by frame pointers, and with a dwarf one.
    pub call_entries: [Option<usize>; 3],
    pub call_exit: Option<usize>,
    pub types: TypeIndex,
    /// Whether dwarf stacks are stored as they were copied, and not unwound.
    pub keeps_copies: bool,
    /// Whether it has any that are unwound.
    pub unwinds: bool,
    /// The ids of the kernel's formats, which ours must avoid.
    taken: Vec<u64>,
    last_id: u16,
    clock: i32,
}

/// What probes must have in common to share a channel: that, their values and their kind of stack.
type ChannelKey = (Channel, Vec<(String, Shape)>, usize);

/// The place in `Channels::call_entries`.
pub fn stack_form(graph: Option<CallGraph>) -> usize {
    graph.map_or(0, |graph| if graph.frame_pointers { 1 } else { 2 })
}

impl Channels {
    /// `calls` is None where no thread is followed.
    pub fn new(
        plan: &Plan,
        calls: Option<&CallSelection>,
        clock: &Clock,
        keeps_copies: bool,
    ) -> Self {
        let id = |source: &PerfSource| {
            if let Feed::Defined(format) = &source.feed { Some(format.id) } else { None }
        };
        let mut channels = Self {
            by_event: vec![[None; 2]; plan.events.len()],
            taken: plan.sources.iter().filter_map(id).collect(),
            last_id: u16::MAX,
            clock: clock.asked,
            keeps_copies,
            ..Self::default()
        };
        let mut alike = HashMap::new();
        for site in &plan.sites {
            if let Meaning::Entry(event) = site.meaning {
                channels.add_probe(plan, event, site.call_graph, &mut alike);
            }
        }
        for source in &plan.sources {
            channels.add_ready_made(plan, source);
        }
        if let Some(calls) = calls {
            channels.add_calls(calls);
        }
        // The records of mappings and threads need an event to belong to.
        if channels.all.is_empty() {
            let (name, id) = ("dummy", perf::PERF_COUNT_SW_DUMMY.into());
            channels.add(Channel { name: name.into(), ..Channel::default() }, name, id, None);
            channels.all[0].attr.kind = perf::PERF_TYPE_SOFTWARE;
        }
        if let Some(first) = channels.all.first_mut() {
            first.attr.flags |= attr::MMAP
                | attr::MMAP2
                | attr::BUILD_ID
                | attr::COMM
                | attr::COMM_EXEC
                | attr::TASK;
        }
        channels
    }

    fn free_id(&mut self) -> u16 {
        let is_free = |id: &u16| !self.taken.contains(&u64::from(*id));
        self.last_id = (1..self.last_id).rfind(is_free).unwrap_or(0);
        self.last_id
    }

    fn add(
        &mut self,
        mut channel: Channel,
        title: &str,
        id: u64,
        graph: Option<CallGraph>,
    ) -> usize {
        let mut parts = perf::PERF_SAMPLE_IDENTIFIER
            | perf::PERF_SAMPLE_IP
            | perf::PERF_SAMPLE_TID
            | perf::PERF_SAMPLE_TIME
            | perf::PERF_SAMPLE_CPU
            | perf::PERF_SAMPLE_PERIOD
            | perf::PERF_SAMPLE_RAW;
        let dwarf = graph.filter(|graph| !graph.frame_pointers);
        let copied = dwarf.filter(|_| self.keeps_copies);
        self.unwinds |= dwarf.is_some() && !self.keeps_copies;
        parts |= graph.map_or(0, |_| perf::PERF_SAMPLE_CALLCHAIN);
        parts |= copied.map_or(0, |_| perf::PERF_SAMPLE_REGS_USER | perf::PERF_SAMPLE_STACK_USER);
        let layout = Layout {
            sample_type: parts.into(),
            sample_regs_user: copied.map_or(0, |_| arch::PERF_REGISTER_MASK),
            sample_id_all: true,
            ..Layout::default()
        };
        let attr = Attr {
            kind: perf::PERF_TYPE_TRACEPOINT,
            config: id,
            period: 1,
            flags: attr::USE_CLOCK,
            stack_size: copied.map_or(0, |graph| graph.stack_size),
            clock: self.clock,
            layout,
        };
        channel.max_frames = graph.map_or(0, |graph| graph.max_frames as u32);
        // perf prints it as it is.
        let title = crate::error::printable(title).replace('\n', " ");
        self.all.push(Declared { channel, attr, values: Vec::new(), title });
        self.all.len() - 1
    }

    fn add_calls(&mut self, calls: &CallSelection) {
        let mut add = |content: Content, name: &str, format: fn(u16) -> String, graph| {
            let id = self.free_id();
            let channel = Channel {
                content: content.into(),
                name: name.into(),
                format: format(id),
                ..Channel::default()
            };
            Some(self.add(channel, name, id.into(), graph))
        };
        let mut entries = [None; 3];
        for graph in calls.iter().map(|(.., config)| config.call_graph) {
            if entries[stack_form(graph)].is_none() {
                entries[stack_form(graph)] = add(
                    Content::CallEntry,
                    "raw_syscalls:sys_enter",
                    probe_format::call_entry,
                    graph,
                );
            }
        }
        let exit = add(Content::CallExit, "raw_syscalls:sys_exit", probe_format::call_exit, None);
        (self.call_entries, self.call_exit) = (entries, exit);
    }

    fn add_ready_made(&mut self, plan: &Plan, source: &PerfSource) {
        let event = source.event;
        let (id, format) = match &source.feed {
            Feed::Defined(format) => (format.id, format.text.clone()),
            Feed::Counter(counter) => (counter.config.into(), String::new()),
        };
        let name = &*plan.events[event].name;
        let channel = Channel { name: name.into(), format, ..Channel::default() };
        let place = self.add(channel, name, id, source.call_graph);
        self.by_event[event][0] = Some(place);
        let attr = &mut self.all[place].attr;
        attr.period = source.sampling.count();
        attr.flags |=
            if matches!(source.sampling, Sampling::Frequency(_)) { attr::FREQUENCY } else { 0 };
        if let Feed::Counter(counter) = source.feed {
            attr.kind = if counter.is_hardware {
                perf::PERF_TYPE_HARDWARE
            } else {
                perf::PERF_TYPE_SOFTWARE
            };
            attr.layout.sample_type |=
                if counter.has_address { perf::PERF_SAMPLE_ADDR.into() } else { 0 };
        }
    }

    /// The places of one name, such as a function's inlined copies, share a channel if they can.
    fn add_probe(
        &mut self,
        plan: &Plan,
        index: usize,
        graph: Option<CallGraph>,
        alike: &mut HashMap<ChannelKey, usize>,
    ) {
        let event = &plan.events[index];
        let shapes = |parameters: &[Parameter]| -> Vec<_> {
            parameters.iter().map(|found| (found.name.clone(), Shape::of(&found.kind))).collect()
        };
        let mut store = |parameters: &[Parameter]| -> Vec<_> {
            let store = |Parameter { name, kind, tag }: &Parameter| StoredParameter {
                name: name.clone(),
                kind: self.types.add(kind),
                tag: (*tag).into(),
            };
            parameters.iter().map(store).collect()
        };
        let shown = &event.parameters[..event.parameters.len() - event.hidden_count];
        let (given, parameters) = (shapes(shown), store(shown));
        let after = store(event.call.as_ref().map_or(&[], |call| &call.after));
        let returned = event.call.as_ref().and_then(|call| call.result.as_ref());
        let result = returned.map(|found| self.types.add(&found.kind));
        let result_tag =
            returned.map(|found| found.tag).filter(|&tag| tag != RESULT).map(u32::from);
        let entry = event.shows_entry.then(|| (Content::Probe, given.clone(), graph));
        let exit = event.call.as_ref().map(|call| {
            let result =
                ("ret".into(), returned.map_or(Shape::Absent, |found| Shape::of(&found.kind)));
            let ending = [result, ("duration_ns".into(), Shape::Unsigned)];
            let values = [&given[..], &ending, &shapes(&call.after)].concat();
            if event.shows_entry {
                (Content::Return, values, None)
            } else {
                (Content::LoneReturn, values, graph)
            }
        });
        self.by_event[index] = [entry, exit].map(|wanted| {
            let (content, values, graph) = wanted?;
            let channel = Channel {
                content: content.into(),
                name: event.name.to_string(),
                function: event.function.as_deref().map(String::from),
                parameters: parameters.clone(),
                result,
                result_tag,
                after: after.clone(),
                max_frames: graph.map_or(0, |graph| graph.max_frames as u32),
                ..Channel::default()
            };
            let key = (channel.clone(), values.clone(), stack_form(graph));
            Some(*alike.entry(key).or_insert_with(|| {
                let is_unmarked = content != Content::Probe && !event.name.ends_with("__return");
                let title = format!("{}{}", event.name, if is_unmarked { "__return" } else { "" });
                let id = self.free_id();
                let short = title.split_once(':').map_or(&*title, |(_, short)| short);
                let format = probe_format::probe(short, id, &values);
                let place = self.add(Channel { format, ..channel }, &title, id.into(), graph);
                self.all[place].values = values;
                place
            }))
        });
    }

    pub fn header(&self) -> Header {
        let described = |(id, declared): (u64, &Declared)| Described {
            attr: declared.attr.to_bytes(),
            ids: vec![id],
        };
        let mut header =
            Header { events: (1..).zip(&self.all).map(described).collect(), ..Header::default() };
        header.set_names(self.all.iter().map(|declared| declared.title.as_str()));
        let group = |declared: &Declared| {
            probe_format::identifier(
                declared.title.split_once(':').map_or("rtrace", |(group, _)| group),
            )
        };
        let traced = self.all.iter().filter(|declared| !declared.channel.format.is_empty());
        let formats: Vec<_> =
            traced.map(|declared| (group(declared), &*declared.channel.format)).collect();
        if !formats.is_empty() {
            let formats = formats.iter().map(|(group, text)| (group.as_str(), *text));
            header.features.insert(header::TRACING_DATA, tracing_data::write(formats));
        }
        header
    }
}
