//! From a recording's header to the events that it holds, as if they had just been planned.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use perf_event_open_sys::bindings as perf;
use prost::Message;

use super::attr::{self, Attr};
use super::migrations::version1;
use super::notes::{self, Channel, Manifest, Request, Role, StoredParameter};
use super::{Input, header, tracing_data};
use crate::fetch::Type;
use crate::fetch::values::RESULT;
use crate::model::{Clock, FileAddress, HEAP_FAULTS, HeapCall, ProbeClass, Reason};
use crate::os::kallsyms;
use crate::os::tracefs::Format;
use crate::probe::{Feed, Parameter, PerfSource, Plan, ProbeEvent, TrackedCall};
use crate::spec::{
    COUNTERS, CallGraph, CallSelection, Counter, EventConfig, MOST_FRAMES, Sampling,
    SignalSelection,
};

/// The id of no clock, for the one that perf uses by default.
const SCHEDULER_CLOCK: libc::clockid_t = -1;

pub struct Catalog {
    /// An event and a source for each event of the header.
    pub plan: Plan,
    /// None for perf's recordings.
    pub request: Option<Request>,
    pub calls: CallSelection,
    /// Where more calls were recorded than are shown.
    pub captured: Option<CallSelection>,
    pub signals: SignalSelection,
    /// Of our format. Zero for perf's recordings.
    pub(super) version: u32,
    pub clock: Clock,
    pub kernel_build_id: Option<Vec<u8>>,
    /// Whether its kernel is the running one. None if its header does not say.
    pub same_kernel: Option<bool>,
    /// The length of the longest name of an event, system calls aside.
    pub name_width: usize,
    pub(super) attrs: Vec<Attr>,
    /// Empty for perf's recordings.
    pub(super) channels: Vec<Channel>,
    /// Whether copied registers are those of this kind of machine.
    pub(super) same_machine: bool,
}

impl Catalog {
    pub fn read(input: &mut Input) -> Result<Self> {
        let mut manifest = manifest(input)?;
        if let Some(old @ Manifest { version: 1, .. }) = &mut manifest {
            version1::upgrade(old, input)?;
        }
        let header = &input.header;
        let attrs: Vec<_> = header.events.iter().map(|event| Attr::parse(&event.attr)).collect();
        let recorded = header.build_ids().find(|(path, _)| *path == kallsyms::KERNEL.as_bytes());
        let kernel_build_id = match &manifest {
            Some(manifest) => Some(manifest.kernel_build_id.clone()).filter(|id| !id.is_empty()),
            None => recorded.and_then(|(_, identity)| identity.build_id().map(Vec::from)),
        };
        let running = nix::sys::utsname::uname()?;
        let fits = |feature, ours: &std::ffi::OsStr| {
            header.text(feature).is_none_or(|theirs| theirs == ours.as_bytes())
        };
        let same_kernel = match &kernel_build_id {
            Some(id) => Some(
                crate::model::FileIdentity::of_build(id).is_of(kallsyms::build_id().as_deref()),
            ),
            None => {
                header.text(header::KERNEL_RELEASE).map(|it| it == running.release().as_bytes())
            }
        };
        let clock = match &manifest {
            Some(found) => Clock::recorded(found.clock, found.clock_lead, found.clock_origin),
            None if attrs[0].flags & attr::USE_CLOCK == 0 => Clock::recorded(SCHEDULER_CLOCK, 0, 0),
            None => Clock::recorded(attrs[0].clock, 0, header.clock_origin().unwrap_or(0)),
        };
        let version = manifest.as_ref().map_or(0, |found| found.version);
        let damaged = || format!("{} is damaged: its events cannot be understood", input.name);
        let (calls, signals) = match &manifest {
            None => Ok((CallSelection::empty(), SignalSelection::ALL)),
            Some(found) => found.selection.read(),
        }
        .with_context(damaged)?;
        let captured =
            manifest.as_ref().and_then(|found| found.captured.as_ref()).map(|stored| stored.read());
        let captured = captured.transpose().with_context(damaged)?.map(|(calls, _)| calls);
        let types = manifest.as_ref().map(|found| found.types.types()).unwrap_or_default();
        let (request, channels) = manifest.map(|found| (found.request, found.channels)).unzip();
        let mut catalog = Self {
            plan: Plan::default(),
            request,
            calls,
            captured,
            signals,
            version,
            clock,
            kernel_build_id,
            same_kernel,
            name_width: 0,
            attrs,
            channels: channels.unwrap_or_default(),
            same_machine: fits(header::MACHINE, running.machine()),
        };
        catalog.plan_events(input, &types);
        Ok(catalog)
    }

    pub fn has_switches(&self) -> bool {
        self.captured.as_ref().is_some_and(|calls| calls.switches.is_some())
    }

    /// None unless it was recorded with `--heap`.
    pub fn bytes_per_stack(&self) -> Option<u64> {
        let is_of_heap = |name: &str| name == HEAP_FAULTS || HeapCall::of_event(name).is_some();
        let has_heap = self.plan.events.iter().any(|event| is_of_heap(&event.name));
        has_heap.then(|| self.request.as_ref().map_or(0, |request| request.bytes_per_stack))
    }

    fn plan_events(&mut self, input: &Input, types: &[Type]) {
        // Our own channels have their formats with them.
        let formats = match input.header.features.get(&header::TRACING_DATA) {
            Some(bytes) if self.channels.is_empty() => tracing_data::read(bytes),
            _ => Vec::new(),
        };
        let formats: HashMap<_, _> =
            formats.into_iter().map(|(group, found)| (found.id, (group, Rc::new(found)))).collect();
        let titles = input.header.names().unwrap_or_default();
        let is_return = |found: &&Channel| {
            matches!(found.content(), notes::Content::Return | notes::Content::LoneReturn)
        };
        let returning: HashSet<_> =
            self.channels.iter().filter(is_return).map(|found| &found.name).collect();
        for (index, attr) in self.attrs.iter().enumerate() {
            let channel = self.channels.get(index);
            let (name, feed) = if attr.kind == perf::PERF_TYPE_TRACEPOINT {
                let ours = channel.and_then(|found| {
                    Some((String::new(), Rc::new(Format::parse(&found.format)?)))
                });
                let (name, format) = match ours.or_else(|| formats.get(&attr.config).cloned()) {
                    Some((group, format)) => (format!("{group}:{}", format.name), format),
                    None => (
                        format!("tracepoint:{}", attr.config),
                        Rc::new(Format::unknown(attr.config)),
                    ),
                };
                (name, Feed::Defined(format))
            } else {
                let (name, counter) = counter(attr);
                (name, Feed::Counter(counter))
            };
            let title = titles.get(index).unwrap_or(&name);
            let is_call = channel.is_some_and(|found| {
                matches!(found.content(), notes::Content::CallEntry | notes::Content::CallExit)
            });
            self.name_width = self.name_width.max(if is_call { 0 } else { title.len() });
            let class = match &feed {
                Feed::Defined(format) if format.is_probe() => ProbeClass::Probe,
                Feed::Defined(_) => ProbeClass::Tracepoint,
                Feed::Counter(_) => ProbeClass::Sample,
            };
            let name = channel.map_or(title, |found| &found.name);
            let mut event = ProbeEvent::new(name, class, EventConfig::default());
            if let Some(channel) = channel {
                describe_values(&mut event, channel, types);
                if !returning.contains(name) {
                    event.call = None;
                }
            }
            self.plan.events.push(event);
            let is_copied = attr.layout.has(perf::PERF_SAMPLE_REGS_USER)
                && attr.layout.has(perf::PERF_SAMPLE_STACK_USER);
            let call_graph =
                (is_copied || attr.layout.has(perf::PERF_SAMPLE_CALLCHAIN)).then(|| CallGraph {
                    frame_pointers: !is_copied,
                    stack_size: attr.stack_size,
                    max_frames: channel
                        .map_or(MOST_FRAMES, |found| MOST_FRAMES.min(found.max_frames as usize)),
                });
            let period = if attr.flags & attr::FREQUENCY == 0 { attr.period.max(1) } else { 1 };
            self.plan.sources.push(PerfSource {
                feed,
                event: index,
                call_graph,
                sampling: Sampling::Period(period),
                filter: None,
            });
        }
    }
}

fn describe_values(event: &mut ProbeEvent, channel: &Channel, types: &[Type]) {
    let kind = |place: u32| {
        types.get(place as usize).cloned().unwrap_or(Type::Unknown(Reason::NotRecorded))
    };
    let parameters = |stored: &[StoredParameter]| {
        let read = |found: &StoredParameter| Parameter {
            name: found.name.clone(),
            kind: kind(found.kind),
            tag: found.tag as u16,
        };
        stored.iter().map(read).collect()
    };
    event.function = channel.function.as_deref().map(Arc::from);
    event.shows_entry = channel.content() != notes::Content::LoneReturn;
    event.parameters = parameters(&channel.parameters);
    let tag = channel.result_tag.map_or(RESULT, |tag| tag as u16);
    let result =
        channel.result.map(|place| Parameter { name: String::new(), kind: kind(place), tag });
    event.call = Some(TrackedCall::new(FileAddress(0), result, parameters(&channel.after)));
}

fn counter(attr: &Attr) -> (String, Counter) {
    let kind = |found: &Counter| {
        if found.is_hardware { perf::PERF_TYPE_HARDWARE } else { perf::PERF_TYPE_SOFTWARE }
    };
    let known = COUNTERS
        .iter()
        .find(|found| (kind(found), found.config.into()) == (attr.kind, attr.config));
    let name = known.map_or_else(
        || format!("counter:{}:{:#x}", attr.kind, attr.config),
        |found| found.names[0].into(),
    );
    let has_address =
        attr.layout.has(perf::PERF_SAMPLE_ADDR) && known.is_none_or(|found| found.has_address);
    (name, Counter { names: &[], is_hardware: false, config: 0, is_rate: false, has_address })
}

fn manifest(input: &Input) -> Result<Option<Manifest>> {
    let (name, mut bytes) = (&input.name, Vec::new());
    for (_, role, part) in input.early.iter().filter_map(|(_, record)| notes::read(record)) {
        bytes.extend_from_slice(part);
        if role != Role::Manifest {
            continue;
        }
        ensure!(
            bytes.len() <= notes::LARGEST_MANIFEST,
            "{name} is damaged: its description is too large"
        );
        let manifest = Manifest::decode(&bytes[..])
            .with_context(|| format!("{name} is damaged: its description cannot be read"))?;
        if manifest.version > notes::VERSION {
            bail!(
                "{name} has version {} of the format, and this rtrace reads up to {}; use a newer one",
                manifest.version,
                notes::VERSION
            );
        } else if manifest.request.has_calls && manifest.machine != std::env::consts::ARCH {
            bail!(
                "{name} holds the system calls of {}; read it on such a machine",
                manifest.machine
            );
        }
        ensure!(
            manifest.channels.len() == input.header.events.len(),
            "{name} is damaged: its two lists of events differ"
        );
        return Ok(Some(manifest));
    }
    Ok(None)
}
